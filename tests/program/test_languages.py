"""Programs in a language that only a driver reads, with a driver that compiles by looking."""

import dataclasses

import pytest

import yarpgpu
from yarpgpu import Drivers, ProgramError
from yarpgpu.contract.languages import LanguageError
from yarpgpu.driver import Code, Compiled, KernelInfo, Language, Target
from yarpgpu.program import build
from yarpgpu_cpu import CpuDriver

VERSE = Language("verse", "Verse", (".verse", ".poem"), r"\bstanza\b")


class VerseDriver(CpuDriver):
    auto_priority = None
    languages = (VERSE,)
    seen = None

    def open(self, config):
        super().open(config)
        target = Target(("verse",), "reciter")
        self.capabilities = dataclasses.replace(self.capabilities, target=target, compiles=self.languages)

    def compile(self, source):
        VerseDriver.seen = source
        names = source.bare_text.split("stanza ")[1:]
        kernels = tuple(KernelInfo(name.split()[0], name.split()[0], ()) for name in names)
        return Compiled(Code("verse", source.text.encode(), source.name), kernels)

    def load(self, code):
        return code

    def unload(self, module):
        pass


@pytest.fixture
def reciter(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Drivers.factory().add("verse", VerseDriver)
    with yarpgpu.open("(device verse)") as device:
        yield device
    Drivers.factory().remove("verse")


def test_the_driver_gets_one_text_and_the_places_of_its_lines(reciter, tmp_path):
    (tmp_path / "lib").mkdir()
    (tmp_path / "lib/a.h").write_text('#pragma once\n#include "a.h"\nstanza inner\n')
    text = (
        '#include <a.h> // why\n/*\n#include <a.h>\n*/\n#pragma yarpgpu input "rgb"\nstanza outer // \xe9\n'
    )
    (tmp_path / "K.POEM").write_bytes(b"\xef\xbb\xbf" + text.replace("\n", "\r\n").encode("latin-1"))
    program = reciter.load("K.POEM", defines={"N": 2}, include_dirs=["lib"], fmad=False)
    source = VerseDriver.seen
    assert list(program) == ["inner", "outer"] and program.origin == "source"
    assert (source.defines, source.fmad, source.declarations) == ({"N": "2"}, False, {"input": "rgb"})
    lines = enumerate(source.text.split("\n"), 1)
    assert [source.place(number) for number, line in lines if "stanza" in line] == ["lib/a.h:3", "K.POEM:6"]

    (tmp_path / "lib/a.h").write_text("stanza edited\n")
    program.reload()
    assert list(program) == ["edited", "outer"]


def test_a_long_comment_does_not_end_a_macro(reciter):
    reciter.compile("#define SUM 1 /* one\n */ + 2\nstanza k")
    first_line = VerseDriver.seen.text.replace("\\\n", "").split("\n")[0]
    assert first_line.split() == ["#define", "SUM", "1", "+", "2"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b" \n", "is empty"),
        ("stanza k".encode("utf-16"), "Save it as UTF-8"),
        (b"\x89PNG\0", "not a text file"),
        (b"// stanza k", "has no kernel"),
        (b"#pragma yarpgpu input\nstanza k", r"k\.verse:1: .*a key and a value"),
        (b"#if A\n#pragma yarpgpu input rgb\n#endif\nstanza k", r"k\.verse:2: .*under an #if"),
        (b"#pragma yarpgpu input rgb\n#pragma yarpgpu input mono", r"k\.verse:2: .*'rgb' and as 'mono'"),
    ],
    ids=range(7),
)
def test_a_bad_file(reciter, tmp_path, content, message):
    (tmp_path / "k.verse").write_bytes(content)
    with pytest.raises(ProgramError, match=message) as raised:
        reciter.load("k.verse")
    assert not isinstance(raised.value, LanguageError)


def test_a_device_that_lacks_a_language_names_the_drivers_that_have_it(reciter, tmp_path):
    (tmp_path / "k.verse").write_text("stanza k")
    with yarpgpu.open("(device cpu)") as cpu:
        for attempt in (lambda: cpu.load("k.verse"), lambda: cpu.compile("stanza k")):
            with pytest.raises(LanguageError, match=r"Verse.*Open \(device verse\)\.$"):
                attempt()
    with pytest.raises(
        LanguageError, match=r"verse\) runs V.*cpu\) or .*cuda\) or .*opencl\) or .*opengl\)\.$"
    ):
        reciter.load("bw")
    with pytest.raises(ProgramError, match=r"'k\.txt' is no program for \(device verse\), which runs Verse"):
        reciter.load("k.txt")


def test_only_cuda_is_built(reciter):
    with pytest.raises(ProgramError, match="needs no build: verse compiles it"):
        build("k.verse")


def test_a_computation_takes_the_variant_that_the_device_runs(reciter):
    class Names(yarpgpu.Compute):
        source = "__global__ void cuda() {}", "stanza verse"

        def compute(self, gpu, program):
            return list(program)

    assert Names().run(reciter) == ["verse"]


@pytest.mark.parametrize("languages", [("ptx", "cubin"), property(lambda self: ["English"])])
def test_a_driver_may_mean_another_thing_by_languages(reciter, languages):
    Drivers.factory().add("older", type("Older", (CpuDriver,), {"languages": languages}))
    try:
        with pytest.raises(LanguageError, match=r"Open \(device cpu\) or \(device cuda\) or \(device opencl"):
            reciter.load("bw.cu")
    finally:
        Drivers.factory().remove("older")


def test_a_driver_that_forgets_compiles_is_told_so(reciter, tmp_path, monkeypatch):
    (tmp_path / "k.verse").write_text("stanza k")
    monkeypatch.setattr(VerseDriver, "open", CpuDriver.open)
    with yarpgpu.open("verse") as device:
        for attempt in (lambda: device.load("k.verse"), lambda: device.compile("stanza k")):
            with pytest.raises(
                LanguageError, match=r"verse lists in `languages` but not in `Capabilities\.c"
            ):
                attempt()
