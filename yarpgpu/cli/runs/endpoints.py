"""The kinds of source and sink that a pipeline file can name. Each is a function and a row of a table."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from yarpgpu.cli.common.arguments import parse_seconds, parse_size, parse_speed
from yarpgpu.cli.common.report import Failures
from yarpgpu.cli.runs import scripts
from yarpgpu.cli.runs.sections import IniSection, IniSetting
from yarpgpu.flow import Buffer, Component
from yarpgpu.flow.stages.functions import IterableSource
from yarpgpu.flow.stages.media import FolderSink, FolderSource, VideoSink, VideoSource
from yarpgpu.media import files
from yarpgpu.media.images import read_image
from yarpgpu.media.video import parse_rate
from yarpgpu.ros import BagSink, BagSource

_Number = TypeVar("_Number", int, float)


class EndpointContext(NamedTuple):
    """What a source or sink needs to know from outside its section."""

    type: str | None
    """The pixel type that a source must send or that a sink gets. None for data that is no picture."""
    failures: Failures
    frames: int | None = None
    seconds: float | None = None
    loop: bool = False
    speed: float | None = None
    exact: bool = False
    """True if the file names no type. A source must then refuse to drop bits or transparency."""


class Endpoint(NamedTuple):
    component: Component
    paths: tuple[Path, ...] = ()
    """The files that the component reads, or may overwrite."""
    is_live: bool = False


Maker = Callable[[IniSetting, IniSection, EndpointContext], Endpoint]
"""Gets the setting that names the kind, and takes its other settings out of the section."""


def _video_source(where: IniSetting, section: IniSection, context: EndpointContext) -> Endpoint:
    path = where.path
    if not path.exists() or path.is_dir():
        raise where.place(
            f"there is no {where.key} {path}; check the path, which starts at this file's folder"
        )
    source = VideoSource(
        path,
        context.type or "rgb",
        **_playing(section, context, is_live=files.is_live(path)),
        skip_damaged=section.flag("skip_damaged"),
        deinterlace=section.flag("deinterlace"),
        exact=context.exact,
        size=section.parsed("size", parse_size),
        fps=section.parsed("fps", parse_rate),
        format=section.text("format"),
        step=section.count("step"),
        on_error=context.failures,
    )
    return Endpoint(source, (path,), files.is_live(path))


def _folder_source(where: IniSetting, section: IniSection, context: EndpointContext) -> Endpoint:
    source = FolderSource(
        where.path,
        context.type,
        size=section.parsed("size", parse_size),
        step=section.count("step"),
        fps=section.parsed("fps", parse_rate) or 30,
        **_playing(section, context),
        exact=context.exact,
        on_error=context.failures,
    )
    suffixes = {".npy", *files.RAW_SUFFIXES, *files.image_suffixes()}
    images = (path for path in files.visible(where.path) if path.suffix.lower() in suffixes)
    return Endpoint(source, (where.path, *images))


def _bag_source(where: IniSetting, section: IniSection, context: EndpointContext) -> Endpoint:
    topic, info = section.text("topic"), section.text("info")
    options = {"info": info, "on_error": context.failures, **_playing(section, context)}
    source = BagSource(where.path, topic, context.type, exact=context.exact, **options)
    return Endpoint(source, (where.path,))


def _table_source(where: IniSetting, section: IniSection, context: EndpointContext) -> Endpoint:
    return Endpoint(IterableSource([read_image(where.path, context.type)], Buffer()), (where.path,))


def _playing(section: IniSection, context: EndpointContext, is_live: bool = False) -> dict[str, Any]:
    return {
        "frames": _least(section.count("frames"), context.frames),
        "seconds": _least(section.parsed("seconds", parse_seconds), context.seconds),
        "loop": section.flag("loop") or (context.loop and not is_live),
        "speed": next(filter(None, (context.speed, section.parsed("speed", parse_speed))), None),
    }


def _bag_sink(where: IniSetting, section: IniSection, context: EndpointContext) -> Endpoint:
    if context.type is None:
        raise where.place(
            "a bag holds pictures, but this sink gets planes or other data; write a folder of npy"
        )
    files.check_writable(where.path.parent)
    options: dict[str, Any] = {key: section.text(key) for key in ("topic", "format", "frame_id", "storage")}
    return Endpoint(BagSink(where.path, type=context.type, **options), (where.path,))


def _python_sink(where: IniSetting, section: IniSection, context: EndpointContext) -> Endpoint:
    return Endpoint(scripts.sink(where))


def _video_sink(where: IniSetting, section: IniSection, context: EndpointContext) -> Endpoint:
    if context.type is None:
        raise where.place(
            "a video holds pictures, but this sink gets planes or other data; write a folder of npy"
        )
    files.check_writable(where.path.parent)
    fps, codec, crf = section.parsed("fps", parse_rate), section.text("codec"), section.count("crf", 0)
    sink = VideoSink(
        where.path, type=context.type, fps=fps, codec=codec, crf=crf, exact=not section.flag("convert")
    )
    return Endpoint(sink, (where.path,))


def _folder_sink(where: IniSetting, section: IniSection, context: EndpointContext) -> Endpoint:
    suffix = section.parsed("format", files.image_suffix) or (".png" if context.type else ".npy")
    if context.type is None and suffix != ".npy":
        raise where.place(
            f"{suffix} holds pictures, but this sink gets planes or other data; write `format npy`"
        )
    files.check_writable(where.path)
    sink = FolderSink(where.path, suffix, type=context.type, skip_existing=section.flag("skip_existing"))
    return Endpoint(sink, tuple(files.written_over(where.path, suffix)))


def _port_source(where: IniSetting, section: IniSection, context: EndpointContext) -> Endpoint:
    from yarpgpu.yarp import PortSource

    if context.frames or context.seconds:
        raise where.place("--frames and --seconds do not end a port; leave them out, and end it with Ctrl-C")
    return Endpoint(PortSource(where.word, context.type or "rgb", **_port_options(section)), is_live=True)


def _port_sink(where: IniSetting, section: IniSection, context: EndpointContext) -> Endpoint:
    from yarpgpu.yarp import PortSink

    if context.type is None:
        raise where.place(
            "a port carries pictures, but this sink gets planes or other data; write a folder of npy"
        )
    return Endpoint(PortSink(where.word, context.type, **_port_options(section)))


def _port_options(section: IniSection) -> dict[str, Any]:
    carrier = section.text("carrier") or "tcp"
    return {"remote": section.text("remote"), "carrier": carrier, "strict": section.flag("strict")}


def _least(*limits: _Number | None) -> _Number | None:
    return min(filter(None, limits), default=None)


SOURCES: dict[str, Maker] = {
    "video": _video_source,
    "camera": _video_source,
    "folder": _folder_source,
    "port": _port_source,
    "bag": _bag_source,
    "table": _table_source,
}
SINKS: dict[str, Maker] = {
    "video": _video_sink,
    "folder": _folder_sink,
    "port": _port_sink,
    "bag": _bag_sink,
    "python": _python_sink,
}
