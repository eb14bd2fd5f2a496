"""Tells images, videos and cameras apart by their paths, and replaces files safely."""

from __future__ import annotations

import contextlib
import errno
import itertools
import logging
import os
import re
import shutil
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path

from PIL import Image

from yarpgpu.errors import ArgumentError, ImageError

_log = logging.getLogger(__name__)

unfinished: dict[Callable[[], object], None] = {}
"""Functions that tidy partial files. A process that exits without unwinding calls them, last first."""

RAW_SUFFIXES = frozenset({".raw", ".yuv", ".nv12", ".nv21", ".i420", ".yuyv", ".uyvy"})
WRITTEN_VIDEOS = (".mp4", ".m4v", ".mov", ".mkv", ".webm", ".ts", ".avi")
_VIDEOS = {
    *WRITTEN_VIDEOS,
    *(".264", ".265", ".3gp", ".asf", ".flv", ".h264", ".h265", ".hevc", ".ivf", ".m2ts", ".m2v", ".mjpeg"),
    *(".mjpg", ".mpeg", ".mpg", ".mts", ".mxf", ".nut", ".ogv", ".vob", ".wmv", ".y4m"),
}


def image_suffixes() -> set[str]:
    """The suffixes of still images. Pillow also lists formats that it only writes or only recognises."""
    undecoded = {"BUFR", "GRIB", "HDF5", "MPEG"}
    known = Image.registered_extensions()
    readable = set(Image.OPEN) - undecoded
    return {".mpo", *(suffix for suffix, kind in known.items() if kind in readable)}


def image_suffix(kind: str) -> str:
    """The suffix for `png` or `.PNG`, if `write_image` writes such files."""
    suffix = "." + kind.lower().removeprefix(".")
    if suffix not in {".npy", *RAW_SUFFIXES} and Image.registered_extensions().get(suffix) not in Image.SAVE:
        raise ArgumentError(f"the format {kind} cannot be written; use png, jpg, tiff, npy or the like")
    return suffix


def is_camera(path: Path) -> bool:
    return path.is_char_device() or bool(re.fullmatch(r"/dev/video\d+", str(path)))


def is_live(path: Path) -> bool:
    """Whether the path is a camera or a pipe, which gives its data once and may never end."""
    return is_camera(path) or path.is_fifo()


def is_video(path: Path, *, pipes: bool = True) -> bool:
    """`pipes` is the answer for a pipe whose suffix does not tell."""
    suffix = path.suffix.lower()
    if suffix in _VIDEOS:
        return not path.is_dir()
    return is_camera(path) or (pipes and path.is_fifo() and suffix not in image_suffixes())


def is_raw(path: Path) -> bool:
    return path.suffix.lower() in RAW_SUFFIXES and not path.is_dir()


def frames_in(folder: Path) -> list[Path]:
    """The images of a folder, or else its raw files."""
    suffixes = {path.suffix.lower() for path in visible(folder)}
    return images_in(folder, raw=bool(suffixes & RAW_SUFFIXES) and not suffixes & image_suffixes())


def images_in(folder: Path, *, raw: bool = False) -> list[Path]:
    """The raw files, or else the images. Only in a folder without others do .npy files count as images."""
    if raw:
        images = _listed(folder, set(RAW_SUFFIXES), "raw frames")
    else:
        images = _listed(folder, image_suffixes(), "an image") or _listed(folder, {".npy"}, "an image")
    if not images and raw != any(path.suffix.lower() in RAW_SUFFIXES for path in visible(folder)):
        what = f"no raw files ({', '.join(sorted(RAW_SUFFIXES))})" if raw else "raw files, which need a size"
        raise ArgumentError(f"the folder {folder} holds {what}")
    if not images:
        raise ArgumentError(f"the folder {folder} holds no images; name the files, or the folder they are in")
    return images


def videos_in(folder: Path) -> list[Path]:
    """The videos of a folder that holds no images."""
    suffixes = {path.suffix.lower() for path in visible(folder) if not path.is_dir()}
    return [] if suffixes & image_suffixes() else _listed(folder, _VIDEOS, "a video")


def visible(folder: Path) -> list[Path]:
    try:
        return [path for path in folder.iterdir() if not path.name.startswith(".")]
    except OSError as error:
        raise ArgumentError(f"cannot list the folder {folder}: {error.strerror}; check the path") from error


def _listed(folder: Path, suffixes: set[str], kind: str) -> list[Path]:
    entries = visible(folder)
    found = {path for path in entries if path.suffix.lower() in suffixes and not path.is_dir()}
    if found and (others := sorted(path.name for path in entries if path not in found)):
        listed = ", ".join(others[:3]) + (f" and {len(others) - 3} more" if len(others) > 3 else "")
        _log.warning("in %s, skipped the files that are not named as %s: %s", folder, kind, listed)
    return in_counting_order(found)


def in_counting_order(paths: Iterable[Path]) -> list[Path]:
    """So that frame9 comes before frame10."""
    return sorted(paths, key=lambda path: (re.sub(r"\d+", lambda n: n[0].zfill(32), path.name), path.name))


def identity(path: Path) -> object:
    """A value that is equal for all the names of one file, whether or not the file exists yet."""
    real = Path(os.path.realpath(path))
    try:
        status = real.stat()
    except OSError:
        return real
    return status.st_dev, status.st_ino


def refuse_overwrite(path: Path, inputs: Mapping[object, Path]) -> None:
    """`inputs` are keyed by their `identity`."""
    if source := inputs.get(identity(path)):
        raise ImageError(f"{path} would overwrite the input {source}; choose another name")


def written_over(output: Path, frame_suffix: str | None) -> list[Path]:
    """The output and, if it is a folder for frames, the files in it that frames may replace."""
    if not (frame_suffix and output.is_dir()):
        return [output]
    return [output, *(path for path in visible(output) if path.suffix == frame_suffix)]


def make_folder(folder: Path) -> None:
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise ArgumentError(f"cannot make the folder {folder}: {error.strerror}; choose another") from error


def check_writable(folder: Path) -> None:
    """Refuse a read-only folder. For a missing folder, check its nearest parent that exists."""
    nearest = next(path for path in (folder, *folder.absolute().parents) if os.path.lexists(path))
    if nearest.is_dir() and not os.access(nearest, os.W_OK | os.X_OK):
        raise ArgumentError(f"cannot write in {folder}: {nearest} is read-only; choose another folder")


def is_full(error: object) -> bool:
    """Whether an error says that the disk takes no more files."""
    return getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT, errno.EROFS)


def write_remedy(error: OSError) -> str:
    if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
        return "make room, or write to another disk"
    return "check the path and its permissions"


class Replacement:
    """A hidden file that replaces `path`, or the target of that link, once it has been written."""

    def __init__(self, path: Path) -> None:
        self._path, self._final = path, Path(os.path.realpath(path))
        self.partial = self._final.with_name(f".yarpgpu-{os.urandom(8).hex()}{path.suffix.lower()}")
        if self._final.exists() and not self._final.is_file():
            raise ImageError("it is a folder or a special file; choose another name")
        if self._final.exists() and not os.access(self._final, os.W_OK):  # A rename would ignore the mode.
            raise PermissionError(errno.EACCES, "the file is read-only")

    def commit(self) -> None:
        with contextlib.suppress(FileNotFoundError):
            shutil.copymode(self._final, self.partial)
        self.partial.replace(self._final)

    def keep_beside(self) -> Path:
        """Keep the unfinished file under a name that is free, and return that path."""
        final = self._final
        others = (final.with_stem(f"{final.stem}-unfinished-{n}") for n in itertools.count(1))
        free = next(path for path in itertools.chain([final], others) if not os.path.lexists(path))
        try:
            self.partial.rename(free)
        except OSError:
            return self.partial
        return self._path if free == final else free

    def discard(self) -> None:
        with contextlib.suppress(OSError):
            self.partial.unlink()


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield the hidden file of a `Replacement`, which is committed unless the block fails."""
    replacement = Replacement(path)
    unfinished[replacement.discard] = None
    try:
        yield replacement.partial
        replacement.commit()
    finally:
        replacement.discard()
        del unfinished[replacement.discard]
