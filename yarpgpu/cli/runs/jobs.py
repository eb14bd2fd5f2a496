"""Decides which files `yarpgpu run` reads and writes, before any is written."""

from __future__ import annotations

import itertools
import os
from collections.abc import Sequence
from fractions import Fraction
from pathlib import Path
from typing import Any, NamedTuple

from yarpgpu.cli.runs import bags
from yarpgpu.errors import ArgumentError
from yarpgpu.media import files
from yarpgpu.media.images import Raw

_ANIMATIONS = (".gif", ".apng")


class Choices(NamedTuple):
    """The options of `yarpgpu run`."""

    kind: str | None
    skip_existing: bool
    convert: bool
    threads: int | None
    ray: str | None
    frames: int | None
    seconds: float | None
    fps: Fraction | None
    codec: str | None
    crf: float | None
    skip_damaged: bool
    deinterlace: bool
    camera_size: tuple[int, ...] | None
    camera_format: str | None
    input_type: str | None
    input_size: tuple[int, ...] | None
    input_step: int | None
    flags: str
    topics: tuple[str, ...]
    output_topic: str | None
    loop: bool
    speed: float | None

    @property
    def raw(self) -> Raw:
        return Raw(self.input_size or (), self.input_step, self.input_type)

    def check(self, *rules: tuple[Sequence[str], object, str]) -> None:
        """Refuse options that would do nothing. A rule has their names, whether they apply, and to what."""
        for names, applies, what in rules:
            for name in names:
                if is_given(getattr(self, name)) and not applies:
                    option = "topic" if name == "topics" else name.replace("_", "-")
                    raise ArgumentError(f"--{option} is only for {what}; leave it out")


def is_given(value: object) -> bool:
    return value is not None and value is not False and value not in ("", ())


class Job(NamedTuple):
    """Results that each go into one image file."""

    inputs: tuple[Path, ...]
    output: Path
    others: tuple[Any, ...] = ()
    """A job for each further output of the chain."""

    @property
    def outputs(self) -> list[Path]:
        return [each.output for each in (self, *self.others)]


class Clip(NamedTuple):
    """A sequence of results, from video or into it."""

    inputs: tuple[Path, ...]
    """One video; a video or an image for each input of the chain; or all that `groups` names."""
    output: Path
    frame_suffix: str | None = None
    """If set, the output is a folder with one such file for each frame."""
    groups: Sequence[tuple[Path, ...]] = ()
    """The images for each result, where the input is no video."""
    others: tuple[Any, ...] = ()
    """A clip for each further output of the chain."""

    @property
    def makes_video(self) -> bool:
        return not self.frame_suffix and self.output.suffix.lower() in files.WRITTEN_VIDEOS


class Needs(NamedTuple):
    """What a chain asks of its files."""

    inputs: int
    outputs: int
    takes_sequence: bool
    suffix: str | None
    """For results in a folder, if the input's own format would not hold them."""


def plan(
    inputs: Sequence[Path], outputs: Sequence[str], needs: Needs, kind: str | None, limited: bool
) -> list[Job | Clip]:
    """Match inputs with outputs. `kind` is --format, and `limited` says that --frames or --seconds is given.

    A folder's hidden files are left out, and a file that is named twice is read once. Missing output folders
    are made later, by the run.
    """
    outputs = one_for_each(outputs, needs.outputs)
    if not needs.takes_sequence and len(inputs) != needs.inputs:
        raise ArgumentError(
            f"this program takes {needs.inputs} inputs of different types, and got {len(inputs)}; "
            "give a file, a folder or a video for each"
        )
    plans = [_plan_one(inputs, output, needs, kind, limited) for output in outputs]
    if len({tuple(map(type, each)) for each in plans}) > 1:
        raise ArgumentError("some outputs are videos and others are not; give -o one kind")
    _refuse_overwrites([*itertools.chain(*plans)])
    return [first._replace(others=tuple(others)) for first, *others in zip(*plans, strict=True)]


def one_for_each(outputs: Sequence[str], count: int) -> Sequence[str]:
    if len(outputs) == 1 < count:
        return [_numbered(outputs[0], number) for number in range(1, count + 1)]
    if len(outputs) != count:
        raise ArgumentError(f"-o is given {len(outputs)} times for {count}; give it once, or for each")
    return outputs


def _numbered(output: str, number: int) -> str:
    target = Path(output)
    if target.is_dir() or output.endswith(("/", os.sep)) or not names_a_file(target):
        return f"{target / str(number)}/"
    return str(target.with_stem(f"{target.stem}-{number}"))


def _plan_one(
    inputs: Sequence[Path], output: str, needs: Needs, kind: str | None, limited: bool
) -> list[Job | Clip]:
    suffix = None if kind is None else _written_suffix(kind)
    target = Path(output)
    named_as_folder = target.is_dir() or output.endswith(("/", os.sep))
    work: list[Job | Clip]
    if not named_as_folder and target.suffix.lower() in files.WRITTEN_VIDEOS:
        work, is_file = [_to_video(inputs, target, needs)], True
    else:
        work, is_file = _to_files(inputs, target, named_as_folder, needs, suffix, limited)
    if is_file and suffix not in (None, target.suffix.lower()):
        raise ArgumentError(f"--format {suffix} disagrees with -o {output}; leave --format out")
    return work


def _written_suffix(kind: str) -> str:
    suffix = "." + kind.lower().removeprefix(".")
    return suffix if suffix in files.WRITTEN_VIDEOS else files.image_suffix(kind)


def _to_video(inputs: Sequence[Path], target: Path, needs: Needs) -> Clip:
    only = inputs[0]
    # A single input with no still image's suffix must be a video.
    if len(inputs) == 1 and not only.is_dir() and only.suffix.lower() not in _still_suffixes():
        return Clip((only,), target)
    if not any(map(files.is_video, inputs)):
        groups = _group(inputs, needs)
        return Clip(tuple(dict.fromkeys(itertools.chain(*groups))), target, groups=groups)
    if not _is_set(inputs, needs.inputs):
        raise ArgumentError(f"{target} names one video, but these inputs need a folder; give -o a folder")
    return Clip(tuple(inputs), target)


def _to_files(
    inputs: Sequence[Path],
    target: Path,
    named_as_folder: bool,
    needs: Needs,
    suffix: str | None,
    limited: bool,
) -> tuple[list[Job | Clip], bool]:
    """The work, and whether `target` is one file."""
    # A pipe with no suffix counts as one image, unless the options only make sense for a video.
    pipes = (
        limited or suffix in files.WRITTEN_VIDEOS or (not suffix and (named_as_folder or not target.suffix))
    )
    found = {
        path: files.videos_in(path) if path.is_dir() else [path] * files.is_video(path, pipes=pipes)
        for path in inputs
    }
    if any(found.values()) and _is_set(inputs, needs.inputs):
        videos, groups = [tuple(inputs)], []
    else:
        videos = [(video,) for video in dict.fromkeys(itertools.chain(*found.values()))]
        stills = [path for path in inputs if not found[path]]
        groups = _group(stills, needs) if stills else []
    many = len(groups) + len(videos) > 1 or any(path.is_dir() for path in inputs)
    # One raw file is a recording, if its frames are to be counted or parted.
    if len(inputs) == 1 and files.is_raw(inputs[0]) and needs.inputs == 1:
        if named_as_folder or not names_a_file(target):
            return [Clip(groups[0], target, suffix or needs.suffix or ".png", groups)], False
        if limited:
            return [Clip(groups[0], target, None, groups)], True
    if not named_as_folder and (not (many or videos) or names_a_file(target)):
        if many:
            raise ArgumentError(f"{target} names one file, but these inputs need a folder; give -o a folder")
        return [Clip(videos[0], target) if videos else Job(groups[0], target)], True
    if groups and suffix in files.WRITTEN_VIDEOS:
        raise ArgumentError(f"--format {suffix} is for videos; to make one of images, give -o out{suffix}")
    suffix = suffix or needs.suffix
    jobs = [Job(group, target / _name_for(group, inputs, needs, suffix)) for group in groups]
    return [*jobs, *(_into_folder(video, target, suffix, many) for video in videos)], False


def _name_for(group: tuple[Path, ...], inputs: Sequence[Path], needs: Needs, suffix: str | None) -> str:
    if needs.takes_sequence:
        return group[-1].stem + (suffix or (".png" if files.is_raw(group[-1]) else group[-1].suffix))
    # The result may be as deep as any of the inputs.
    deep = (path.suffix for path in group if path.suffix.lower() in (".tif", ".tiff", ".pfm"))
    lead = next((file for file, given in zip(group, inputs, strict=True) if given.is_dir()), group[0])
    return lead.stem + (suffix or next(deep, ".png"))


def _into_folder(inputs: tuple[Path, ...], folder: Path, suffix: str | None, many: bool) -> Clip:
    """One video becomes its frames and several stay videos, unless `suffix` says otherwise."""
    video = next(filter(files.is_video, reversed(inputs)))
    if suffix is None:
        own = video.suffix if video.suffix.lower() in files.WRITTEN_VIDEOS else ".mp4"
        suffix = own if many else ".png"
    if suffix.lower() in files.WRITTEN_VIDEOS:
        return Clip(inputs, folder / (video.stem + suffix))
    return Clip(inputs, folder / video.stem if many else folder, suffix)


def _is_set(inputs: Sequence[Path], input_count: int) -> bool:
    """Whether these are the several inputs of a program, and at least one is a video."""
    return (
        input_count == len(inputs) > 1
        and any(map(files.is_video, inputs))
        and not any(map(Path.is_dir, inputs))
    )


def names_a_file(target: Path) -> bool:
    return (
        target.exists()
        or files.is_video(target)
        or target.suffix.lower() in {".npy", *bags.SUFFIXES, *files.RAW_SUFFIXES, *files.image_suffixes()}
    )


def _still_suffixes() -> set[str]:
    return {".npy", *files.RAW_SUFFIXES, *files.image_suffixes().difference(_ANIMATIONS)}


def _group(inputs: Sequence[Path], needs: Needs) -> list[tuple[Path, ...]]:
    count = needs.inputs
    if not needs.takes_sequence or (count == len(inputs) > 1 and all(path.is_dir() for path in inputs)):
        return _matched(inputs)
    images = [file for path in inputs for file in (files.frames_in(path) if path.is_dir() else [path])]
    if count == 1:
        return [(file,) for file in dict.fromkeys(images)]
    if len(images) < count:
        given = f"{images[0]} is the only one" if len(images) == 1 else f"got {len(images)}"
        raise ArgumentError(
            f"this program takes {'two' if count == 2 else count} images, and {given}; add another"
        )
    return [tuple(images[start : start + count]) for start in range(len(images) - count + 1)]


def _matched(inputs: Sequence[Path]) -> list[tuple[Path, ...]]:
    """The folders' files of one name, or else of one stem. An input that is a file goes with them all."""
    listed = {path: files.frames_in(path) for path in inputs if path.is_dir()}
    stems = {folder: {file.stem: file for file in found} for folder, found in listed.items()}

    def partner(path: Path, file: Path) -> Path:
        if path not in listed:
            return path
        # A file that only one folder has is still paired, so that its missing partner gets reported.
        same = path / file.name
        return same if same.exists() else stems[path].get(file.stem, same)

    groups = (tuple(partner(path, file) for path in inputs) for file in itertools.chain(*listed.values()))
    return list(dict.fromkeys(groups)) or [tuple(inputs)]


def _refuse_overwrites(work: Sequence[Job | Clip]) -> None:
    sources = {files.identity(path): path for job in work for path in job.inputs}
    writers: dict[object, Job | Clip] = {}
    for job in work:
        frames = files.written_over(job.output, job.frame_suffix)[1:] if isinstance(job, Clip) else []
        for path in (job.output, *(frame for frame in frames if frame.stem.isdigit())):
            if source := sources.get(files.identity(path)):
                raise ArgumentError(f"{path} would overwrite the input {source}; change -o")
        if (other := writers.setdefault(files.identity(job.output), job)) is not job:
            raise ArgumentError(
                f"{other.inputs[-1]} and {job.inputs[-1]} would both be written to {job.output}; "
                "rename one, or run them into separate folders"
            )
