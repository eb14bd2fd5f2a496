"""Rock, paper, scissors as a cellular automaton: in a live window or, with -o, as a GIF."""

import itertools
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageDraw, ImageFont

import yarpgpu
from common import Array, command_line, opened, positive, write_animation

KERNEL = Path(__file__).with_suffix(".cu")
KINDS = {"rock": (24, 44, 92), "paper": (250, 226, 170), "scissors": (36, 170, 176)}
PANEL_HEIGHT, SMALLEST_WIDTH = 52, 480
FONT = ImageFont.load_default(15)


class Frame(NamedTuple):
    step: int
    cells: Array
    counts: Array
    """A row for each step since the last frame, and a column for each kind."""


class Automaton:
    def __init__(self, gpu: yarpgpu.IGPUDevice, cells: Array, kernel: Path = KERNEL) -> None:
        self.gpu = gpu
        self.program = gpu.load(kernel, defines={"KINDS": len(KINDS)})
        self.cells = yarpgpu.PingPong(gpu, cells)

    def advance(self, steps: int) -> yarpgpu.DeviceArray:
        """Start some steps, and return the array that will hold the counts of each."""
        (h, w), step = self.cells.current.shape, self.program["step"]
        counts = self.gpu.zeros((steps, len(KINDS)), np.uint32)
        for row in counts:
            step(w, h, self.cells.current, self.cells.next, row, threads=(w, h), block=(32, 8))
            self.cells.swap()
        return counts

    def frames(self, steps: int) -> Iterator[Frame]:
        """The device works on each frame while the caller draws the one before."""
        counts = self.advance(steps)
        for step in itertools.count(steps, steps):
            coming_cells, coming_counts = self.cells.current.numpy_async(), counts.numpy_async()
            counts = self.advance(steps)
            yield Frame(step, coming_cells.result(), coming_counts.result())


def random_cells(width: int, height: int) -> Array:
    return np.random.default_rng(0).integers(0, len(KINDS), (height, width), np.uint8)


def draw(frame: Frame, zoom: int, status: str = "") -> Image.Image:
    """The cells, over a panel with their counts."""
    cells = Image.fromarray(frame.cells.repeat(zoom, 0).repeat(zoom, 1))
    cells.putpalette([value for colour in KINDS.values() for value in colour])
    picture = Image.new("RGB", (max(cells.width, SMALLEST_WIDTH), cells.height + PANEL_HEIGHT), "#0c0e16")
    picture.paste(cells)
    pen, top = ImageDraw.Draw(picture), cells.height + 6
    for column, ((name, colour), count) in enumerate(zip(KINDS.items(), frame.counts[-1], strict=True)):
        left = 10 + column * picture.width // len(KINDS)
        pen.rectangle((left, top + 3, left + 12, top + 15), colour, outline="gray")
        pen.text((left + 20, top), f"{name} {count:,}", "white", FONT)
    pen.text((10, top + 22), f"step {frame.step:,}    {status}", "silver", FONT)
    return picture


def show(automaton: Automaton, steps: int, zoom: int, limit: int | None, watch: bool) -> None:
    try:
        import pygame
    except ImportError:
        raise SystemExit("The window needs pygame: pip install 'yarpgpu[examples]', or use -o") from None

    notice, notice_ends = "", 0.0

    def announce(text: str, error: Exception | None = None) -> None:
        nonlocal notice, notice_ends
        notice, notice_ends = text, time.monotonic() + 4
        print(error or text, file=sys.stderr)

    def report(error: Exception) -> None:
        announce("the edit is broken: see the terminal", error)

    if watch:
        automaton.program.watch(on_error=report)
    clock = pygame.time.Clock()
    try:
        pygame.display.init()
        if pygame.display.get_driver() == "offscreen":  # SDL's last resort, which nobody could see or close.
            raise pygame.error("there is no display")
        pygame.display.set_caption("Rock, paper, scissors")
        for frame in itertools.islice(automaton.frames(steps), limit):
            hint = notice if time.monotonic() < notice_ends else "r reloads the kernel, q quits"
            picture = draw(frame, zoom, f"{clock.get_fps():.0f} frames/s    {hint}")
            window = pygame.display.get_surface() or pygame.display.set_mode(picture.size)
            window.blit(pygame.image.frombytes(picture.tobytes(), picture.size, "RGB"), (0, 0))
            pygame.display.flip()
            clock.tick(60)
            for event in pygame.event.get():
                key = event.key if event.type == pygame.KEYDOWN else None
                if event.type == pygame.QUIT or key in (pygame.K_q, pygame.K_ESCAPE):
                    return
                if key == pygame.K_r:
                    try:
                        automaton.program.reload()
                        announce("reloaded")
                    except yarpgpu.ProgramError as error:
                        report(error)
    except pygame.error as error:
        raise SystemExit(f"No window opens: {error}. Use -o to write a GIF") from None
    finally:
        pygame.quit()


def main() -> None:
    parser = command_line(__doc__, None, size="480x270")
    parser.add_argument("--zoom", type=positive, default=2, help="pixels along each side of a cell")
    parser.add_argument("--steps", type=positive, default=1, help="steps for each frame")
    parser.add_argument("--frames", type=positive, help="stop after this many; a GIF has 200 otherwise")
    parser.add_argument("--skip", type=positive, help="frames to leave out at the start of a GIF")
    parser.add_argument("--kernel", type=Path, default=KERNEL, help="another rule")
    parser.add_argument("--watch", action="store_true", help="reload the kernel whenever it is saved")
    options = parser.parse_args()
    with opened(options.device) as gpu:
        automaton = Automaton(gpu, random_cells(*options.size), options.kernel)
        if options.output:
            first = options.skip or 0
            frames = itertools.islice(automaton.frames(options.steps), first, first + (options.frames or 200))
            write_animation(options.output, [draw(frame, options.zoom) for frame in frames])
        else:
            show(automaton, options.steps, options.zoom, options.frames, options.watch)


if __name__ == "__main__":
    main()
