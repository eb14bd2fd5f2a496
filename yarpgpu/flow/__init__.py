"""Pipelines: components with named ports, between which frames stay on the device."""

from yarpgpu.flow.engine.frame import Frame
from yarpgpu.flow.parts.ports import Buffer, Bundle, Item, Message, Relay
from yarpgpu.flow.parts.stats import LinkStats, StageStats, Stats
from yarpgpu.flow.pipeline import Pipeline
from yarpgpu.flow.stages.component import Component
from yarpgpu.flow.stages.media import FolderSink, FolderSource, VideoSink, VideoSource
from yarpgpu.flow.stages.subevents import SubEvents
from yarpgpu.flow.stages.tuning import Parameter

__all__ = [
    "Buffer",
    "Bundle",
    "Component",
    "FolderSink",
    "FolderSource",
    "Frame",
    "Item",
    "LinkStats",
    "Message",
    "Parameter",
    "Pipeline",
    "Relay",
    "StageStats",
    "Stats",
    "SubEvents",
    "VideoSink",
    "VideoSource",
]
