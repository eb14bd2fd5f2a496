"""What a wheel holds. .ci/check-install goes on to install one, which takes the network."""

import configparser
import fnmatch
from pathlib import Path

ROOT = Path(__file__).parents[1]
FOLDERS = {"yarpgpu": ROOT / "yarpgpu", "yarpgpu.progs": ROOT / "progs"}
FOLDERS |= {path.parent.name: path.parent for path in ROOT.glob("drivers/*/__init__.py")}

setup = configparser.ConfigParser()
setup.read(ROOT / "setup.cfg")


def test_every_package_is_listed():
    found = {
        ".".join((name, *path.parent.relative_to(folder).parts))
        for name, folder in FOLDERS.items()
        for path in folder.rglob("*.py")
    }
    assert found == set(setup["options"]["packages"].split())


def test_every_data_file_is_shipped():
    patterns = ["*.py", *setup["options.package_data"]["*"].replace(",", " ").split()]
    files = (path for folder in FOLDERS.values() for path in folder.rglob("*") if path.is_file())
    left_out = [
        path
        for path in files
        if "__pycache__" not in path.parts and not any(fnmatch.fnmatch(path.name, p) for p in patterns)
    ]
    assert left_out == []
