"""ROS 1 and ROS 2 bags, as the ends of a pipeline. `rosbags` is imported only when a bag opens."""

from __future__ import annotations

from yarpgpu.ros.messages import BagStamp
from yarpgpu.ros.sink import BagSink
from yarpgpu.ros.source import BagSource

__all__ = ["BagSink", "BagSource", "BagStamp"]
