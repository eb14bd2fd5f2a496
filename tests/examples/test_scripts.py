"""The examples as people run them."""

import runpy
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import automaton
from examples import references

EXAMPLES = Path(automaton.__file__).parent


@pytest.fixture
def script(monkeypatch, tmp_path, capsys):
    """Runs an example as `__main__`, from another folder, and returns what it printed."""

    def run(line, device="cpu"):
        name, *arguments = line.split()
        monkeypatch.setattr(sys, "argv", [name, *arguments, "--device", device])
        runpy.run_path(str(EXAMPLES / name), run_name="__main__")
        return capsys.readouterr().out

    monkeypatch.chdir(tmp_path)
    return run


def test_add(script, device_config):
    assert script("add.py 40 2.5", device_config) == "40 + 2.5 = 42.5\n"


@pytest.mark.parametrize(
    ("line", "says", "file", "size", "frames"),
    [
        ("arithmetic.py --size 60x40", "2,400 sums and products; 0 differ", "arithmetic.png", (256, 44), 1),
        ("fft.py --size 50x32", "50 transforms of 64 points", "fft.png", (50, 32), 1),
        ("mandelbrot.py --size 64x36 --centre=-0.6+0j --span 4", "", "mandelbrot.png", (64, 36), 1),
        ("raytracer.py --size 64x36 -o a.gif", "80 frames of 64x36", "a.gif", (64, 36), 80),
        ("raytracer.py --size 64x36 --frames 3", "3 frames", "raytracer.webp", (64, 36), 3),
        ("caustic.py --size 64x36 --cells 50", "120,000 photons", "caustic.png", (64, 36), 1),
    ],
)
def test_script_draws(script, device_config, line, says, file, size, frames):
    assert says in script(line, device_config)
    with Image.open(file) as picture:
        assert picture.size == size and getattr(picture, "n_frames", 1) == frames
        assert np.asarray(picture.convert("L")).std() > 10


def test_automaton_writes_a_gif(script, device_config):
    script("automaton.py --size 48x30 --zoom 1 --steps 2 --skip 3 --frames 6 -o cells.gif", device_config)
    cells, _ = references.automaton(automaton.random_cells(48, 30), 18)
    with Image.open("cells.gif") as gif:
        assert gif.n_frames == 6
        gif.seek(5)
        drawn = np.asarray(gif.convert("RGB"))[:30, :48]
    assert abs(drawn - np.array(list(automaton.KINDS.values()))[cells]).max() <= 8  # A GIF has 256 colours.


@pytest.mark.parametrize(
    ("line", "device", "message"),
    [
        ("add.py", "abacus", "abacus"),
        ("mandelbrot.py", "abacus", "abacus"),
        ("fft.py --size 8x6", "cpu", "power of two"),
        ("automaton.py --size 8x8 --frames 2 -o a.jpg", "cpu", "a.jpg; use .gif"),
        ("automaton.py --size 8x8 --frames 2 -o nowhere/a.gif", "cpu", "nowhere/a.gif"),
        ("automaton.py --kernel none.cu", "cpu", "none.cu"),
    ],
)
def test_a_failure_is_a_message(script, line, device, message):
    with pytest.raises(SystemExit, match=message):
        script(line, device)


@pytest.mark.parametrize("options", ["--size 640", "--size 0x4", "--frames 0"])
def test_a_bad_option_is_named(script, capsys, options):
    with pytest.raises(SystemExit):
        script(f"raytracer.py {options}")
    assert f"{options.split()[1]!r} is not a" in capsys.readouterr().err
