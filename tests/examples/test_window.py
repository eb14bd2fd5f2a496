"""The automaton's live window, on SDL's dummy display."""

import shutil
import time

import numpy as np
import pytest

import automaton
from examples import references

pygame = pytest.importorskip("pygame")

START = automaton.random_cells(48, 30)
COLOURS = np.array(list(automaton.KINDS.values()))


@pytest.fixture
def kernel(tmp_path):
    return shutil.copyfile(automaton.KERNEL, tmp_path / "rule.cu")


@pytest.fixture
def window(gpu, kernel, monkeypatch):
    """Shows the window, calls `act` with the screens so far after each frame, and returns them."""

    def show(act, limit, watch=False):
        screens, flip = [], pygame.display.flip

        def look():
            flip()
            screens.append(pygame.surfarray.array3d(pygame.display.get_surface()).swapaxes(0, 1))
            act(screens)

        monkeypatch.setattr(pygame.display, "flip", look)
        automaton.show(automaton.Automaton(gpu, START, kernel), 1, 1, limit, watch)
        return screens

    monkeypatch.setenv("SDL_VIDEODRIVER", "dummy")
    return show


def press(key):
    pygame.event.post(pygame.event.Event(pygame.KEYDOWN, key=key))


def set_threshold(kernel, text):
    kernel.write_text(automaton.KERNEL.read_text().replace("THRESHOLD = 3", f"THRESHOLD = {text}"))


def shows(screen, cells):
    return np.array_equal(screen[:30, :48], COLOURS[cells])


@pytest.mark.parametrize("key", [pygame.K_q, pygame.K_ESCAPE, None])
def test_it_runs_until_it_is_closed(window, key):
    def act(screens):
        if len(screens) == 3:
            press(key) if key else pygame.event.post(pygame.event.Event(pygame.QUIT))

    screens = window(act, limit=10)
    assert len(screens) == 3 and shows(screens[-1], references.automaton(START, 3)[0])


def test_the_panel_has_the_counts_and_the_frame_rate(window, monkeypatch):
    texts, text = [], automaton.ImageDraw.ImageDraw.text

    def note(pen, place, words, *style):
        texts.append(words)
        text(pen, place, words, *style)

    monkeypatch.setattr(automaton.ImageDraw.ImageDraw, "text", note)
    screens = window(lambda _: None, limit=4)
    rock, paper, scissors = references.automaton(START, 4)[1][-1]
    assert texts[-4:-1] == [f"rock {rock}", f"paper {paper}", f"scissors {scissors}"]
    assert texts[-1].startswith("step 4 ") and "frames/s" in texts[-1]
    assert not np.array_equal(screens[0][30:], screens[-1][30:])


def test_r_reloads_and_a_broken_edit_changes_nothing(window, kernel, capsys):
    def act(screens):
        if edit := {2: "oops", 5: "2"}.get(len(screens)):
            set_threshold(kernel, edit)
            press(pygame.K_r)

    screens = window(act, limit=9)
    before, _ = references.automaton(START, 6)  # Step 6 had begun when frame 5 was drawn.
    assert shows(screens[5], before)
    assert shows(screens[8], references.automaton(before, 3, threshold=2)[0])
    assert not shows(screens[8], references.automaton(before, 3)[0])
    printed = capsys.readouterr().err
    assert "rule.cu" in printed and "oops" in printed and printed.endswith("reloaded\n")


def test_watch_needs_no_key(window, kernel):
    deadline = time.monotonic() + 60

    def all_alike(screen):
        return len(np.unique(screen[:30, :48, 0])) == 1

    def act(screens):
        if len(screens) == 2:
            kernel.write_text(kernel.read_text().replace("next[y * w + x] = kind", "next[y * w + x] = 0"))
        if all_alike(screens[-1]) or time.monotonic() > deadline:
            press(pygame.K_q)

    screens = window(act, limit=None, watch=True)
    assert not all_alike(screens[1]) and all_alike(screens[-1])


@pytest.mark.parametrize("driver", ["none-such", "offscreen"])
def test_no_display_is_a_message(window, monkeypatch, driver):
    monkeypatch.setenv("SDL_VIDEODRIVER", driver)
    with pytest.raises(SystemExit, match="Use -o"):
        window(lambda _: None, limit=1)
