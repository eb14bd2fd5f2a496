"""Which files `yarpgpu run` reads and writes. All of it is settled before the first is written."""

from __future__ import annotations

import itertools
import logging
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from PIL import Image

from yarpgpu.errors import ArgumentError

_log = logging.getLogger(__name__)


class Job(NamedTuple):
    """One `execute`."""

    inputs: tuple[Path, ...]
    output: Path


def plan(inputs: Sequence[Path], output: str, input_count: int, kind: str | None) -> list[Job]:
    """Return the jobs, with their output folder made. `kind` replaces the suffixes in that folder."""
    suffix = None if kind is None else _written_suffix(kind)
    groups = _group(inputs, input_count)
    target = Path(output)
    many = len(groups) > 1 or any(path.is_dir() for path in inputs)
    named_as_folder = target.is_dir() or output.endswith(("/", os.sep))
    if many and not named_as_folder and (target.exists() or target.suffix.lower() in {".npy", *_suffixes()}):
        raise ArgumentError(f"{output} names one file, but these inputs need a folder; give -o a folder")
    if many or named_as_folder:
        names = [group[-1].stem + (suffix or group[-1].suffix) for group in groups]
        jobs = [Job(group, target / name) for group, name in zip(groups, names, strict=True)]
    elif suffix not in (None, target.suffix.lower()):
        raise ArgumentError(f"--format {suffix} disagrees with -o {output}; leave --format out")
    else:
        jobs = [Job(groups[0], target)]
    _refuse_overwrites(jobs)
    folder = jobs[0].output.parent
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise ArgumentError(f"cannot make the folder {folder}: {error.strerror}; change -o") from error
    return jobs


def _written_suffix(kind: str) -> str:
    suffix = "." + kind.lower().removeprefix(".")
    if suffix != ".npy" and Image.registered_extensions().get(suffix) not in Image.SAVE:
        raise ArgumentError(f"--format {kind} cannot be written; use png, jpg, tiff, npy or the like")
    return suffix


def _group(inputs: Sequence[Path], input_count: int) -> list[tuple[Path, ...]]:
    if input_count == 2 and len(inputs) == 2 and all(path.is_dir() for path in inputs):
        # A file with no namesake is still paired, and so is reported like any that is missing.
        names = dict.fromkeys(file.name for folder in inputs for file in _images_in(folder))
        return [(inputs[0] / name, inputs[1] / name) for name in names]
    files = [file for path in inputs for file in (_images_in(path) if path.is_dir() else [path])]
    if input_count == 1:
        return [(file,) for file in dict.fromkeys(files)]
    if len(files) < 2:
        raise ArgumentError(f"this program takes two images, and {files[0]} is the only one; add another")
    return list(itertools.pairwise(files))


def _images_in(folder: Path) -> list[Path]:
    """In counting order, so that frame9 comes before frame10."""
    visible = [path for path in folder.iterdir() if not path.name.startswith(".")]
    suffixes = _suffixes()
    images = {path for path in visible if path.suffix.lower() in suffixes and not path.is_dir()}
    if not images:
        raise ArgumentError(f"the folder {folder} holds no images; name the files, or the folder they are in")
    if others := sorted(path.name for path in visible if path not in images):
        listed = ", ".join(others[:3]) + (f" and {len(others) - 3} more" if len(others) > 3 else "")
        _log.warning("in %s, skipped what is not named as an image: %s", folder, listed)
    return sorted(images, key=lambda path: (re.sub(r"\d+", lambda n: n[0].zfill(32), path.name), path.name))


def _suffixes() -> set[str]:
    """Those of still images. Pillow also lists formats that it only writes or only recognises."""
    undecoded = {"BUFR", "GRIB", "HDF5", "MPEG"}
    known = Image.registered_extensions()
    return {suffix for suffix, kind in known.items() if kind in Image.OPEN and kind not in undecoded} | {
        ".mpo"
    }


def _refuse_overwrites(jobs: list[Job]) -> None:
    sources = {_identity(path): path for job in jobs for path in job.inputs}
    writers: dict[object, Job] = {}
    for job in jobs:
        identity = _identity(job.output)
        if identity in sources:
            raise ArgumentError(f"{job.output} would overwrite the input {sources[identity]}; change -o")
        if (other := writers.setdefault(identity, job)) is not job:
            raise ArgumentError(
                f"{other.inputs[-1]} and {job.inputs[-1]} would both be written to {job.output}; "
                "rename one, or run them into separate folders"
            )


def _identity(path: Path) -> object:
    """What is equal for all the names of one file, whether or not it exists yet."""
    real = Path(os.path.realpath(path))
    try:
        status = real.stat()
    except OSError:
        return real
    return status.st_dev, status.st_ino
