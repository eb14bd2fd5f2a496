"""The disk cache, with real processes, modes and file systems."""

import logging
import os
import shutil
import signal
import stat
import subprocess
import sys
import time
from pathlib import Path

import pytest

import yarpgpu
from yarpgpu.base import cache
from yarpgpu_cpu import jit

NAME = cache.key("an entry")
HOST = jit.host()

# Prints whether the result is right, and whether it took the compiler.
RUN = """
import sys, numpy, yarpgpu
image = numpy.arange(600, dtype="uint8").reshape(10, 20, 3)
with yarpgpu.open("(device cpu) (threads 1)") as gpu:
    is_right = numpy.array_equal(gpu.execute(gpu.load("bgr"), image), image[..., ::-1])
print(is_right, "compiled" if "yarpgpu_cpu.compiler" in sys.modules else "cached")
"""


@pytest.fixture
def home(tmp_path, monkeypatch):
    """The cache's folder, which does not exist yet."""
    monkeypatch.setenv("YARPGPU_CACHE", str(tmp_path / "cache"))
    monkeypatch.delenv("YARPGPU_CACHE_MIB", raising=False)
    return tmp_path / "cache"


@pytest.fixture(scope="module")
def filled(tmp_path_factory):
    """By two processes that compile at once."""
    folder = tmp_path_factory.mktemp("filled")
    runs = [start(RUN, YARPGPU_CACHE=str(folder)) for _ in range(2)]
    assert [finish(run).split()[0] for run in runs] == ["True"] * 2
    return folder


@pytest.fixture
def warm(home, filled):
    """The cache as a run of RUN leaves it."""
    return shutil.copytree(filled, home)


def start(script, *arguments, before=(), **environment):
    return subprocess.Popen(
        [*before, sys.executable, "-c", script, *arguments],
        env=os.environ | environment,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )


def finish(process):
    """All that it printed, on both streams."""
    return process.communicate(timeout=300)[0].strip()


def on_a_disk_of_its_own(folder, options):
    """The start of a command that sees a new file system at `folder`."""
    before = ["unshare", "-rm", "sh", "-c", 'mount -t tmpfs -o "$1" none "$2" && shift 2 && exec "$@"']
    before += ["sh", f"mode=700,{options}", folder]
    if not shutil.which("unshare") or subprocess.run([*before, "true"], capture_output=True).returncode:
        pytest.skip("this machine gives no mount namespace")
    return before


def size_of(folder):
    return sum(file.stat().st_size for file in folder.iterdir())


def test_it_is_private_under_any_umask(home):
    before = os.umask(0)
    try:
        cache.write(NAME, b"code")
    finally:
        os.umask(before)
    assert [stat.S_IMODE(path.stat().st_mode) for path in (home, *home.iterdir())] == [0o700, 0o600]
    assert cache.read(NAME) == b"code"


def give_away(path):
    try:
        os.chown(path, os.geteuid() + 1, -1)
    except OSError:
        pytest.skip("only root can give a file to another user")


OPENINGS = {"group": lambda p: p.chmod(0o770), "all": lambda p: p.chmod(0o1707), "owner": give_away}


@pytest.mark.parametrize("opening", OPENINGS)
def test_a_folder_that_others_can_write_is_not_used(home, opening, caplog):
    cache.write(NAME, b"code")
    OPENINGS[opening](home)
    mode = home.stat().st_mode
    assert cache.read(NAME) is None
    cache.write(cache.key("another"), b"code")
    assert [path.name for path in home.iterdir()] == [NAME] and home.stat().st_mode == mode
    (warning,) = (record.message for record in caplog.records if record.levelno == logging.WARNING)
    assert str(home) in warning and "YARPGPU_CACHE" in warning


def swap_for(make):
    def swap(path):
        make(path, path.rename(path.with_name("elsewhere")))

    return swap


def rename_another(path):
    cache.write(other := cache.key("another"), b"other code")
    path.with_name(other).replace(path)


@pytest.mark.parametrize(
    "spoil",
    [
        *OPENINGS.values(),
        swap_for(Path.symlink_to),
        swap_for(lambda path, _: os.mkfifo(path)),
        rename_another,
        lambda path: path.write_bytes(b""),
        lambda path: os.truncate(path, 1 << 40),
    ],
    ids=[*OPENINGS, "link", "pipe", "renamed", "empty", "huge"],
)
def test_an_entry_that_cannot_be_trusted_is_replaced(home, spoil):
    cache.write(NAME, b"code")
    spoil(home / NAME)
    assert cache.read(NAME) is None
    cache.write(NAME, b"new code")
    assert cache.read(NAME) == b"new code"


def test_corrupt_entries_are_compiled_again(warm):
    for entry in warm.iterdir():
        data = bytearray(entry.read_bytes())
        data[len(data) // 2] ^= 1
        entry.write_bytes(data)
    assert not any(cache.read(entry.name) for entry in warm.iterdir())
    assert finish(start(RUN)) == "True compiled"
    assert all(cache.read(entry.name) for entry in warm.iterdir())


def test_it_stays_within_its_size_and_keeps_what_is_used(home, monkeypatch):
    monkeypatch.setenv("YARPGPU_CACHE_MIB", "1")
    cache.write(NAME, b"code")
    (home / f"{NAME[0]}-notes.txt").write_text("not the cache's")
    for number in range(400):
        os.utime(home / NAME, (0, 0))
        assert cache.read(NAME) == b"code"
        cache.write(name := cache.key(str(number)), bytes(10_000))
        os.utime(home / name, (number + 1, number + 1))
    assert 0.8 * 2**20 < size_of(home) <= 2**20
    assert cache.read(cache.key("0")) is None and cache.read(cache.key("399"))
    assert (home / f"{NAME[0]}-notes.txt").exists()
    cache.write(name := cache.key("larger than a share"), bytes(70_000))
    assert cache.read(name) is None and cache.read(NAME)


def test_the_number_of_entries_is_bounded_too(home):
    home.mkdir(0o700)
    for number in range(600):
        (home / f"{NAME[0]}{number:063x}").touch()
        os.utime(home / f"{NAME[0]}{number:063x}", (number, number))
    cache.write(NAME, b"code")
    assert len(list(home.iterdir())) == 8192 // 16 and cache.read(NAME) == b"code"


@pytest.mark.parametrize(("size", "expected"), [("0", None), ("lots", b"code"), (" 2 ", b"code")])
def test_sizes_as_people_give_them(home, monkeypatch, caplog, size, expected):
    monkeypatch.setenv("YARPGPU_CACHE_MIB", size)
    cache.write(NAME, b"code")
    assert cache.read(NAME) == expected
    assert ("whole number of MiB" in caplog.text) == (size == "lots")


def test_concurrent_writers_never_show_a_wrong_entry(home):
    script = """
import os, random, sys
from yarpgpu.base import cache
print(flush=True), input()
hits = 0
for _ in range(300):
    number = random.randrange(20)
    name = "0" + cache.key(str(number))[1:]
    cache.write(name, bytes([number]) * random.randrange(1, 20_000))
    found = cache.read(name)
    assert found is None or set(found) == {number}
    hits += found is not None
print(hits)
"""
    writers = [start(script, YARPGPU_CACHE_MIB="1") for _ in range(3)]
    for writer in writers:
        assert writer.stdout.readline() == "\n"
    for writer in writers:
        print(file=writer.stdin, flush=True)
    assert all(int(finish(writer)) > 100 for writer in writers)
    assert size_of(home) <= 2**20 // 16 and not list(home.glob("*.partial"))


def test_processes_that_compile_at_once_leave_a_cache_that_works(warm):
    assert finish(start(RUN)) == "True cached"


def test_a_kill_in_mid_write_leaves_the_old_entry_and_no_lasting_litter(home):
    cache.write(NAME, b"old code")
    # The kernel ends the process when the file reaches this size.
    script = """
import resource, signal, sys
from yarpgpu.base import cache
signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
resource.setrlimit(resource.RLIMIT_FSIZE, (5000, 5000))
cache.write(sys.argv[1], bytes(100_000))
"""
    assert (finish(killed := start(script, NAME)), killed.returncode) == ("", -signal.SIGXFSZ)
    (litter,) = home.glob("*.partial")
    assert litter.stat().st_size == 5000 and cache.read(NAME) == b"old code"
    cache.write(cache.key("another"), b"code")
    assert litter.exists()  # Its writer might be alive.
    os.utime(litter, (time.time() - 61,) * 2)
    cache.write(cache.key("another"), b"code")
    assert not litter.exists()


def test_a_full_disk_only_costs_time(home):
    home.mkdir()
    script = f"{RUN}import os; print([n for n in os.listdir({str(home)!r}) if 'partial' in n])"
    assert finish(start(script, before=on_a_disk_of_its_own(home, "size=4k"))) == "True compiled\n[]"


def test_a_read_only_home_only_costs_time(tmp_path):
    environment = {"HOME": str(tmp_path), "YARPGPU_CACHE": "", "XDG_CACHE_HOME": ""}
    script = f"{RUN}print(yarpgpu.base.cache.folder())"
    output = finish(start(script, before=on_a_disk_of_its_own(tmp_path, "ro"), **environment))
    assert output == f"True compiled\n{tmp_path}/.cache/yarpgpu"


def test_a_folder_that_cannot_be_made_only_costs_time(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for folder in ("/dev/null/cache", "~no-such-user/cache"):
        monkeypatch.setenv("YARPGPU_CACHE", folder)
        cache.write(NAME, b"code")
        assert cache.read(NAME) is None
    assert not list(tmp_path.iterdir())


def test_a_read_only_cache_is_still_read(home):
    cache.write(NAME, b"code")
    os.utime(home / NAME, (0, 0))
    (home / NAME).chmod(0o400)
    home.chmod(0o500)
    assert cache.read(NAME) == b"code"


def test_a_cache_from_another_processor_is_not_run(warm):
    # Every processor of a family runs the code for its oldest member.
    elsewhere = """
import llvmlite.binding as llvm
llvm.get_host_cpu_name = lambda: "x86-64" if "x86" in llvm.get_process_triple() else "cortex-a35"
llvm.get_host_cpu_features = llvm.targets.FeatureMap
"""
    before = len(list(warm.iterdir()))
    assert finish(start(elsewhere + RUN)) == "True compiled"
    assert len(list(warm.iterdir())) > before
    assert finish(start(RUN)) == "True cached"


def test_a_cache_from_another_yarpgpu_is_not_run(warm, tmp_path):
    shutil.copytree(Path(jit.__file__).parent, tmp_path / "yarpgpu_cpu")
    with (tmp_path / "yarpgpu_cpu" / "emit" / "memory.py").open("a") as file:
        file.write("# Another release.\n")
    assert finish(start(RUN, PYTHONPATH=str(tmp_path))) == "True compiled"


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("yarpgpu_cpu.jit.host", lambda: (*HOST[:2], HOST[2].replace("+", "-", 1))),
        ("llvmlite.binding.llvm_version_info", (99, 0, 0)),
        ("llvmlite.__version__", "99.0"),
        ("sys.version", "4.0"),
    ],
    ids=["features", "LLVM", "llvmlite", "Python"],
)
def test_cpu_code_is_keyed_by_all_that_made_it(monkeypatch, name, value):
    before = jit.compiler_key.__wrapped__()
    monkeypatch.setattr(name, value)
    assert jit.compiler_key.__wrapped__() != before


def test_compiled_source_is_not_taken_from_another_yarpgpu(home, compile_on, monkeypatch):
    with yarpgpu.open("(device cpu)") as device:
        counts = []
        for release in ("one", "one", "two"):
            monkeypatch.setattr(cache, "code_key", lambda *_, release=release: release)
            compile_on(device, "__global__ void k(int* x) { *x = 1; }")
            counts.append(len(list(home.iterdir())))
    assert counts[0] == counts[1] < counts[2]
