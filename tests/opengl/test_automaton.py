"""The automaton as a compute shader, and drawn by OpenGL from the device's memory."""

import shutil

import numpy as np
import pytest

import automaton
import automaton_gl
import yarpgpu
from examples import references

START = automaton.random_cells(49, 31)
COLOURS = np.array(list(automaton.KINDS.values()))


def options(line, *more):
    return automaton_gl.options_parser().parse_args([*line.split(), *map(str, more)])


def expected_picture(step, zoom):
    cells, counts = references.automaton(START, step)
    return np.asarray(automaton.draw(automaton.Frame(step, cells, counts), zoom))


def check_film(device):
    import moderngl

    with yarpgpu.Meter() as meter:
        pictures = automaton_gl.film(moderngl, START, options("--steps 3 --frames 4 --device", device))
    assert np.array_equal(pictures, [expected_picture(step, 2) for step in (3, 6, 9, 12)])
    assert meter.downloaded == 12 * 3 * 4  # The counts alone.


def test_every_step_and_count_is_right(gl):
    frames = automaton.Automaton(gl, START).frames(5)
    first, second = next(frames), next(frames)
    cells, counts = references.automaton(START, 10)
    assert np.array_equal(second.cells, cells) and np.array_equal([*first.counts, *second.counts], counts)


@pytest.fixture(params=["drawn", "plotted"])
def painting(gl, request, monkeypatch):
    if request.param == "drawn":
        request.getfixturevalue("draws")
    else:
        monkeypatch.setattr(automaton_gl, "draws_well", lambda renderer: False)


def test_the_shaders_cells_are_painted_from_their_buffer(painting):
    check_film("opengl")


def test_the_cuda_kernels_cells_are_painted_from_an_opengl_buffer(painting, cuda_config, compile_on):
    check_film(cuda_config)


@pytest.mark.parametrize("renderer", ["NVIDIA H200/PCIe/SSE2", "NVIDIA H100L-94C/PCIe/SSE2"])
def test_the_window_refuses_a_gpu_whose_draws_hang(context, renderer):
    context.info["GL_RENDERER"] = renderer
    with pytest.raises(SystemExit, match=f"may never finish on {renderer}.*--draw-anyway"):
        automaton_gl.Painter(context, START, options(""))
    automaton_gl.Painter(context, START, options("--draw-anyway"))  # It draws only in `paint`.


def test_the_window_reloads_and_quits(draws, tmp_path, monkeypatch, capsys):
    import moderngl

    pygame = pytest.importorskip("pygame")
    rule, screens = shutil.copyfile(automaton.SHADER, tmp_path / "rule.comp"), []

    def look():
        screen = moderngl.get_context().screen
        screens.append(np.frombuffer(screen.read(), np.uint8).reshape(screen.height, -1, 3)[::-1][:31, :49])
        if edit := {2: "oops", 4: "2"}.get(len(screens)):
            rule.write_text(automaton.SHADER.read_text().replace("THRESHOLD = 3", f"THRESHOLD = {edit}"))
        if key := pygame.K_r if edit else pygame.K_q if len(screens) == 7 else None:
            pygame.event.post(pygame.event.Event(pygame.KEYDOWN, key=key))

    # SDL draws this window with EGL, off any screen.
    monkeypatch.setenv("SDL_VIDEODRIVER", "offscreen")
    monkeypatch.setenv("SDL_VIDEO_X11_FORCE_EGL", "0")
    monkeypatch.setattr(pygame.display, "get_driver", lambda: "x11")
    monkeypatch.setattr(pygame.display, "flip", look)
    monkeypatch.setattr(moderngl._store, "default_context", None)
    automaton_gl.show(moderngl, START, options("--device opengl --zoom 1 --frames 20 --kernel", rule))

    before, _ = references.automaton(START, 4)
    assert len(screens) == 7 and np.array_equal(screens[3], COLOURS[before])
    assert np.array_equal(screens[6], COLOURS[references.automaton(before, 3, threshold=2)[0]])
    printed = capsys.readouterr().err
    assert "rule.comp:5" in printed and printed.endswith("reloaded\n")
