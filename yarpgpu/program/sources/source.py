"""A CUDA source file with the headers that it includes, apart from where they lay on disk.

Compilers get a copy of these files under names chosen here. So the cache key is exactly what is compiled,
a portable cubin can carry all of it, no path reaches a build, and no user's text reaches nvcc's shell.
"""

from __future__ import annotations

import os
import re
import sys
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

from yarpgpu.base.limits import HEADER_REREAD_LINES, HEADER_REREADS, TEXT_SIZE, read_file, too_large
from yarpgpu.errors import ProgramError
from yarpgpu.program.sources.flags import parse as parse_flags
from yarpgpu.program.sources.inputs import Inputs

MAIN_FILE = "main.cu"
_STAGED_SOURCE = "yarpgpu-source.cu"
_CAN_LINK = sys.platform != "win32"  # There, only administrators and developers may.

_INCLUDE = re.compile(
    r"""(?: ^[ \t]*(?:/\*.*?\*/[ \t]*)?\#[ \t]*include\b | __has_include[ \t]*\( )
        [ \t]* (?: "([^"\n]+)" | <([^>\n]{1,4096})> | (\w+)(?![^\n/]*\)) | \S )""",
    re.VERBOSE | re.MULTILINE,
)
_DEFINED = re.compile(r"\bdefine\b(?:\s|\\|/\*.*?\*/)+(\w+)")
_ARCHITECTURE_MACROS = ("__CUDA_ARCH", "_PTX_ARCH", "NV_IF_", "NV_DISPATCH_TARGET")
_HEADER_SUFFIXES = (".h", ".hpp", ".cuh", ".inc", ".inl")
_MACRO_NAME = re.compile(r"[A-Za-z_]\w*(?:\([\w, .]*\))?", re.ASCII)


@dataclass(frozen=True)
class Source:
    """Folders and headers have relative names, which start with the number of a real folder tree."""

    file_name: str
    text: str
    defines: dict[str, str]
    fmad: bool
    folders: list[str]
    """The source's own folder, then the include folders."""
    headers: dict[str, str]
    trees: list[str] = field(default_factory=list)
    """The real trees' paths, set only if `#include MACRO` hides some headers. Such a source is not cached."""
    flags: list[str] = field(default_factory=list)
    """For the compiler, as `flags.parse` spells them."""

    def file_names(self) -> list[str]:
        return [self.file_name, *map(self._shown, self.headers)]

    def texts(self) -> dict[str, str]:
        """Each file's text, by the name that compilers report. A name that two files share is left out."""
        names = list(map(_spelled, self.file_names()))
        counts = Counter(names)
        texts = zip(names, (self.text, *self.headers.values()), strict=True)
        return {name: text for name, text in texts if counts[name] == 1}

    def with_texts(self, texts: Mapping[str, str]) -> Source:
        headers = {name: texts.get(_spelled(self._shown(name)), text) for name, text in self.headers.items()}
        return replace(self, text=texts.get(_spelled(self.file_name), self.text), headers=headers)

    def may_hold(self, header: str) -> bool:
        """False if an #include of this name surely finds none of the source's headers."""
        return any(name.endswith("/" + header.rpartition("/")[2]) for name in self.headers)

    def mentions(self, word: str) -> bool:
        return any(word in text for text in (self.text, *self.headers.values(), *self.defines.values()))

    def depends_on_gpu(self) -> bool:
        """Whether the source tests its architecture. NVIDIA's headers do not count."""
        return any(map(self.mentions, _ARCHITECTURE_MACROS))

    def may_have_templates(self) -> bool:
        """Whether the source may hold a kernel template, even if it compiles to no kernel."""
        return bool(self.trees) or (self.mentions("template") and self.mentions("__global__"))

    def with_options(self, defines: Mapping[str, str], fmad: bool, flags: Iterable[str]) -> Source:
        merged = list(parse_flags([*self.flags, *flags]).flags)
        return replace(self, defines={**self.defines, **defines}, fmad=self.fmad and fmad, flags=merged)

    def with_lines(self, file_name: str, lines: Iterable[str]) -> Source:
        # With nvcc, a last line may end in a backslash, which takes the next.
        return replace(self, text="\n".join([self.text, "", f'#line 1 "{file_name}"', *lines]))

    def to_json(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> Source:
        source = cls(*(stored[key] for key in ("file_name", "text", "defines", "fmad", "folders", "headers")))
        for name in (*source.folders, *source.headers):
            if not re.match(r"\d+(/|$)", name) or ".." in Path(name).parts:
                raise ValueError(f"{name!r} is no name for a header")
        return source.with_options({}, True, stored.get("flags", ()))

    def stage(self, into: Path) -> list[str]:
        """Write MAIN_FILE and all that it includes. Returns the include folders, relative to `into`."""
        folders = self.folders
        if not self.trees:
            for folder in (*self.folders, *map(os.path.dirname, self.headers)):
                (into / folder).mkdir(parents=True, exist_ok=True)
            for name, text in self.headers.items():
                _write(into / name, _line_directive(self._shown(name)) + text)
        elif _CAN_LINK:
            self._link_trees(into)
        else:  # The source's real folder is searched as the first include folder.
            places = (folder.partition("/") for folder in folders)
            folders = [".", *(f"{self.trees[int(tree)]}/{within}" for tree, _, within in places)]
        home, *others = (
            link_folder(into, f"include{n}" if n else "source", each) for n, each in enumerate(folders)
        )
        _write(into / home / _STAGED_SOURCE, _line_directive(self.file_name) + self.text)
        defines = "".join(f"#define {name} {value}\n" for name, value in self.defines.items())
        _write(into / MAIN_FILE, f'{_line_directive("defines")}{defines}#include "{home}/{_STAGED_SOURCE}"')
        return others

    def _link_trees(self, into: Path) -> None:
        """Link to the real files. The folders that lead to the source are created, so that they can be
        written.
        """
        (into / self.folders[0]).mkdir(parents=True)
        links = {into / str(number): Path(tree) for number, tree in enumerate(self.trees)}
        while links:
            link, real = links.popitem()
            if link.exists():
                links |= {link / entry.name: entry for entry in real.iterdir()}
            elif link.name != _STAGED_SOURCE:
                link.symlink_to(real)

    def _shown(self, header: str) -> str:
        """A header's name in messages: from the source's folder, or else from the top of its tree."""
        tree, _, within = header.partition("/")
        if tree != self.folders[0].split("/")[0]:
            return within
        return os.path.relpath(header, self.folders[0]).replace(os.sep, "/")


def link_folder(into: Path, name: str, folder: str | Path) -> str:
    """Give a folder a fixed name for a compiler that runs in `into`. Returns the path to hand it."""
    if not _CAN_LINK:
        return Path(folder).as_posix()
    (into / name).symlink_to(folder)
    return name


def decode(data: bytes) -> str:
    """Source as text. Bytes that are not UTF-8, as in a Latin-1 comment, reach the compiler unchanged."""
    return data.decode("utf-8-sig", "surrogateescape").replace("\r\n", "\n")


def macros(defines: Mapping[str, object] | None) -> dict[str, str]:
    """Check `defines`, and spell its values as C does. None stands for 1, as with a bare -DNAME."""
    if not isinstance(defines, Mapping | None):
        raise ProgramError(f"defines is {defines!r}. Give a dict, such as {{'N': 8}}.")
    spelled = {}
    for name, value in (defines or {}).items():
        if not isinstance(name, str) or not _MACRO_NAME.fullmatch(name):
            raise ProgramError(f"{name!r} in defines is not a macro name. Use letters, digits and _.")
        text = "1" if value is None else str(value)
        if not isinstance(value, str):
            text = {"True": "true", "False": "false"}.get(text, text)
        if re.search(r"[\n\r\0]|\\\s*\Z", text):
            raise ProgramError(
                f"the define {name} is {text!r}. Give one line that does not end in a backslash."
            )
        spelled[name] = text
    return spelled


def parse_define_options(options: Iterable[str]) -> dict[str, str | None]:
    """Read the values of -D options: NAME or NAME=VALUE."""
    parts = (option.partition("=") for option in options)
    return {name: value if equals else None for name, equals, value in parts}


def gather(
    text: str,
    path: Path,
    defines: Mapping[str, str],
    fmad: bool,
    include_dirs: Iterable[str | os.PathLike[str]],
    inputs: Inputs | None = None,
) -> Source:
    """Collect the headers of `text`, which lies at `path`.

    NVRTC does not list what it includes, so this follows every #include, whatever #if it is under. One that
    is not found is the toolkit's, or else the compiler will report it.
    """
    folders = include_folders(path, include_dirs)
    found: dict[Path, str] = {}
    reader = HeaderReader(path.name, text)
    reached, included_macros = set(folders), set()
    waiting = [(text, folders[0])]
    while waiting:
        content, home = waiting.pop()
        for quoted, angled, macro in _INCLUDE.findall(content):
            if not (name := quoted or angled):
                included_macros.add(macro)
            base, header = find_header(name, [home, *folders[1:]] if quoted else folders[1:], inputs)
            if not base or not header:
                continue
            reached.add(Path(os.path.commonpath([base, header])) if name[0] != "/" else header.parent)
            if header not in found:
                found[header] = reader.read(header)
                waiting.append((found[header], header.parent))
    tops = {top for top in reached if not reached.intersection(top.parents)}
    trees = list(dict.fromkeys(next(t for t in tops if p.is_relative_to(t)) for p in (*folders, *found)))

    def relative(real: Path) -> str:
        number, tree = next((n, tree) for n, tree in enumerate(trees) if real.is_relative_to(tree))
        return (str(number) / real.relative_to(tree)).as_posix()

    headers = {relative(header): content for header, content in found.items()}
    # Libraries such as Eigen have `#include PLUGIN` for macros that hardly anyone defines.
    defined = (name for each in (text, *found.values()) for name in _DEFINED.findall(each))
    is_whole = not included_macros or included_macros.isdisjoint(["", *defines, *defined])
    if inputs and not is_whole:
        # A macro may name any header, so those in the folders that are searched all count.
        for folder in folders:
            for header in folder.glob("*.*"):
                if header.suffix in _HEADER_SUFFIXES:
                    inputs.note(header)
    real_trees = [] if is_whole else list(map(str, trees))
    return Source(path.name, text, dict(defines), fmad, list(map(relative, folders)), headers, real_trees)


def include_folders(path: Path, include_dirs: Iterable[str | os.PathLike[str]]) -> list[Path]:
    """The source's own folder, then the others."""
    folders = [path.parent.resolve(), *(Path(folder).resolve() for folder in include_dirs)]
    for folder in folders[1:]:
        if not folder.is_dir():
            raise ProgramError(f"the include folder {folder} does not exist. Check its path.")
    return folders


def find_header(
    name: str, folders: list[Path], inputs: Inputs | None
) -> tuple[Path, Path] | tuple[None, None]:
    for folder in folders:
        header = os.path.normpath(folder / name)
        if inputs:
            inputs.note(Path(header))
        if os.path.isfile(header):  # noqa: PTH113 (Path.is_file raises for a name that is too long)
            return folder, Path(header)
    return None, None


class HeaderReader:
    """Reads the headers of one source, within the limits for all of them together."""

    def __init__(self, name: str, text: str) -> None:
        self._name = name
        self._size, self._rereads, self._reread_lines = len(text), 0, 0
        self._seen: set[tuple[int, int]] = set()

    def read(self, path: Path) -> str:
        try:
            status = path.stat()
            self._size += status.st_size
            if self._size > TEXT_SIZE:
                raise too_large(f"{self._name}, with {path} and its other headers,", TEXT_SIZE)
            text = decode(read_file(path, TEXT_SIZE))
        except OSError as error:
            raise ProgramError(f"cannot read the header {path}: {error.strerror}.") from None
        if (status.st_dev, status.st_ino) in self._seen:
            self._rereads += 1
            self._reread_lines += text.count("\n")
            if self._rereads > HEADER_REREADS or self._reread_lines > HEADER_REREAD_LINES:
                raise ProgramError(
                    f"{self._name} reads headers such as {path.name} again more than {HEADER_REREADS:,} "
                    f"times, or for over {HEADER_REREAD_LINES:,} lines. Include each once, by one name."
                )
        self._seen.add((status.st_dev, status.st_ino))
        return text


def _line_directive(name: str) -> str:
    return f'#line 1 "{_spelled(name)}"\n'


def _spelled(name: str) -> str:
    # The name ends up in a PTX string, in which ptxas takes no escaped quote.
    return re.sub(r'["\\\x00-\x1f\ud800-\udfff]', "_", name)


def _write(path: Path, text: str) -> None:
    path.write_bytes(text.encode("utf-8", "surrogateescape") + b"\n")
