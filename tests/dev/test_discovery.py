"""Plugins as pip leaves them: real dist-info folders on the path."""

import sys
import zipfile

import pytest
from click.testing import CliRunner

import yarpgpu
from yarpgpu import DeviceDriver, DeviceError, Drivers, PolyDriver
from yarpgpu.cli import main

GOOD = """
from yarpgpu import DeviceDriver

class Lamp(DeviceDriver):
    def open(self, config):
        self.name = config["device"]

    def close(self):
        pass
"""


@pytest.fixture
def install(tmp_path, monkeypatch):
    def write(folder, entries, **modules):
        (tmp_path / folder).mkdir()
        text = f"[yarpgpu.drivers]\n{entries}\n".encode() if isinstance(entries, str) else entries
        (tmp_path / folder / "entry_points.txt").write_bytes(text)
        for name, source in modules.items():
            (tmp_path / f"{name}.py").write_text(source)
        monkeypatch.syspath_prepend(tmp_path)
        return tmp_path / folder / "entry_points.txt"

    write("good-1.0.dist-info", "lamp = plugin_good:Lamp\nbulb = plugin_good:Lamp", plugin_good=GOOD)
    yield write
    for name in [name for name in sys.modules if name.startswith("plugin_")]:
        del sys.modules[name]


def listing():
    result = CliRunner().invoke(main, ["devices"])
    assert result.exit_code == 0, result.output
    return {line.split()[0]: " ".join(line.split()[1:]) for line in result.output.splitlines()}


def check_others_work():
    assert PolyDriver("lamp").isValid()
    yarpgpu.open().close()
    assert listing()["cpu"].startswith("opens")


def test_plugin_is_imported_late_and_may_have_an_alias(install):
    assert {"bulb", "cpu", "cuda", "fallback", "lamp"} <= set(Drivers.factory().names())
    yarpgpu.open("cpu").close()
    assert "plugin_good" not in sys.modules
    assert PolyDriver("Bulb").view(DeviceDriver).name == "lamp"
    rows = listing()
    assert (rows["lamp"], rows["bulb"]) == ("opens Lamp", "alias another name for lamp")
    assert rows["fallback"] == "alias another name for cpu"
    assert rows["auto"].startswith(f"opens picks {yarpgpu.open().name}: ")


def test_the_list_gives_languages_and_opens_no_wrapper(install):
    source = '''
from yarpgpu.driver import Wrapper

class Spy(Wrapper):
    """Watches.

    And more."""

    def open(self, config):
        raise SystemExit("opened")
'''
    install("spy-1.0.dist-info", "spy = plugin_spy:Spy", plugin_spy=source)
    rows = listing()
    assert rows["spy"] == "wraps (subdevice NAME): Watches"
    assert rows["isolated"].startswith("wraps") and rows["nvidia"] == "alias another name for opengl"
    assert rows["cpu"].endswith("; runs CUDA")


def test_on_a_terminal_long_rows_fold_under_their_column(capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "72")
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    main(["devices"], standalone_mode=False)
    lines = capsys.readouterr().out.splitlines()
    first, second = next(lines[i : i + 2] for i, line in enumerate(lines) if line.startswith("isolated"))
    assert len(first) <= 72 and len(second) - len(second.lstrip()) == first.index("(subdevice")


@pytest.mark.parametrize(
    ("source", "reason"),
    [
        ("import vendor_library", "No module named 'vendor_library'"),
        ("def (", "SyntaxError"),
        ("raise SystemExit('no licence')", "no licence"),
        ("", "has no attribute 'Lamp'"),
        ("Lamp = 3", "must be a class derived"),
        ("from yarpgpu.driver import Driver\nclass Lamp(Driver): contract = 0", "written for version 0"),
    ],
)
def test_broken_plugin_is_reported_and_harms_no_other(install, caplog, source, reason):
    install("bad-1.0.dist-info", "bad = plugin_bad:Lamp", plugin_bad=source)
    assert reason in str(PolyDriver("bad").error)
    check_others_work()
    assert caplog.text.count(reason) == 1
    assert reason in listing()["bad"]


@pytest.mark.parametrize(
    ("source", "reason"),
    [
        ("from yarpgpu.driver import Driver\nclass Lamp(Driver): pass", "abstract"),
        (GOOD.replace("pass", "1 / 0"), "fails to close"),
    ],
)
def test_faulty_driver_does_not_end_the_listing(install, source, reason):
    install("bad-1.0.dist-info", "bad = plugin_bad:Lamp", plugin_bad=source)
    assert reason in listing()["bad"]
    check_others_work()


def test_name_clash_picks_no_winner(install):
    install("one-1.0.dist-info", "twin = plugin_one:Lamp", plugin_one=GOOD)
    install("two-1.0.dist-info", "Twin = plugin_two:Lamp\nown = plugin_two:Lamp", plugin_two=GOOD)
    with pytest.raises(DeviceError, match=r"claimed by plugin_one:Lamp \(package one\) and .*package two"):
        Drivers.factory().find("twin")
    assert PolyDriver("own").isValid()
    check_others_work()


def test_one_package_seen_twice_is_no_clash(install):
    install("my_lamps-2.0.dist-info", "desk = plugin_good:Lamp")
    install("My.Lamps.egg-info", "desk = plugin_good:Lamp")
    install("bundle-1.0.dist-info", "desk = plugin_good:Lamp")
    assert PolyDriver("desk").isValid()
    assert Drivers.factory().names().count("desk") == 1


@pytest.mark.parametrize(
    "text",
    [
        b"no header",
        b"[console_scripts]\nno equals sign",
        b"[console_scripts]\na = b:c\na = b:d",
        b"[console_scripts]\ncaf\xe9 = b:c",
        b"[yarpgpu.drivers]\nodd = 100% wrong",
    ],
)
def test_malformed_neighbour_is_named_once_and_hides_nothing(install, caplog, text):
    files = [install(f"{name}-1.0.dist-info", text) for name in ("aaa", "zzz")]
    check_others_work()
    assert [caplog.text.count(str(file)) for file in files] == [1, 1]
    assert str(files[0]) in str(PolyDriver("absent").error)


def test_plugin_in_a_zip(install, tmp_path, monkeypatch):
    with zipfile.ZipFile(tmp_path / "app.zip", "w") as archive:
        archive.writestr("zipped-1.dist-info/entry_points.txt", "[yarpgpu.drivers]\nzip = plugin_zip:Lamp")
        archive.writestr("plugin_zip.py", GOOD)
    monkeypatch.syspath_prepend(tmp_path / "app.zip")
    assert PolyDriver("zip").isValid()
