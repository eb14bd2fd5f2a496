"""What came out of a launch that fits: the shapes of the outputs, and how well they were filled."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence

import numpy as np

from yarpgpu.base.hostmemory import Array
from yarpgpu.rehearsal.finding import ShapeTerms
from yarpgpu.rehearsal.proposals.rules import Idea
from yarpgpu.rehearsal.proposals.scenes import Scene
from yarpgpu.rehearsal.terms import times, value
from yarpgpu.rehearsal.verdicts import reading
from yarpgpu.rehearsal.verdicts.fitting import Fit, Fitter, span
from yarpgpu.rehearsal.verdicts.outputs import Clues, identify
from yarpgpu.rehearsal.verdicts.question import Setting
from yarpgpu.rehearsal.verdicts.shapes import MOSTLY, Image


class Outcome:
    def __init__(
        self, setting: Setting, fitter: Fitter, idea: Idea, fit: Fit, group: Sequence[Scene]
    ) -> None:
        self.setting, self.fitter, self.idea, self.fit, self.group = setting, fitter, idea, fit, group
        self.roles, self.rules, self.frame = setting.roles, setting.rules, setting.frame
        self.elements = dict(zip(self.roles.outputs, setting.elements, strict=True))
        self.response = self.respond(as_planar=self.frame.is_planar)
        self.reads_all = reading.reads_all(fit)
        self.found = list(map(self._identify, self.roles.outputs, setting.stated))
        self.fills = list(map(self._fill, self.roles.outputs, self.found))
        self.is_natural = all(isinstance(each, Image) and each.is_natural for each in self.found)
        self.is_complete = self.reads_all or max(self.fills) > MOSTLY
        """It was seen to go over a whole frame."""

    @property
    def is_tidy(self) -> bool:
        return self.reads_all and min(self.fills) == 1 and not self.idea.extent.is_probe

    @property
    def fills_images(self) -> bool:
        pairs = zip(self.fills, self.found, strict=True)
        return all(share > MOSTLY for share, each in pairs if isinstance(each, Image))

    @functools.cached_property
    def fewer_channels(self) -> tuple[int, int] | None:
        question = self.setting.question
        if question.knows_layout and not question.outline:
            return None
        return reading.fewer_channels(self.fitter, self.fit)

    def respond(self, *, as_planar: bool) -> reading.Response:
        dtypes = {index: element.dtype for index, element in self.elements.items()}
        return reading.Response(self.fitter, self.fit, dtypes, as_planar=as_planar)

    def _identify(self, index: int, stated: list[Image] | None) -> Image | ShapeTerms | None:
        if index in self.roles.inputs:
            return Image("w", "h", *self.setting.real.given[index][1:3])
        if stated and len(stated) == 1:
            return stated[0]
        footprints = [trial.footprints[index] for trial in self.fit.trials[: len(self.group)]]
        blocks = tuple(("/", axis.count, axis.step) for axis in self.fit.rule.axes[::-1] if axis.count != 1)
        clues = Clues(
            functools.partial(self.response.signal, index),
            functools.partial(self._writers, index),
            blocks * self._is_per_block(index),
            self.reads_all or footprints[0].read is None,
            functools.partial(self.response.stays, index),
        )
        return identify(self.group, footprints, self.elements[index], clues)

    def _is_per_block(self, index: int) -> bool:
        seen = self.fit.trials[0].footprints[index]
        grid, block = self.fit.rule.shape(self.group[0].sizes)
        if seen.is_counted and not seen.is_scattered:
            return math.prod(grid) > 1
        if seen.writers is None or not 0 < len(seen.writers) <= 4096 * math.prod(grid):
            return seen.writers is None and self.rules.is_tiled
        blocks = (seen.writers[seen.writers > 0] - 1) // math.prod(block) % math.prod(grid)
        return math.prod(block) > 1 and len(set(blocks.tolist())) == math.prod(grid)

    def _writers(self, index: int) -> Array | None:
        """For each element, x + y of the thread that wrote it, where threads lie as the pixels do."""
        writers = self.fit.trials[0].footprints[index].writers
        if writers is None or set(self.idea.places[:2]) != {"x", "y"} or self.rules.reads_grid:
            return None
        grid, block = self.fit.rule.shape(self.group[0].sizes)
        writers = writers[:: self.elements[index].dtype.itemsize]
        _, high, wide, _, y, x = np.unravel_index(
            (writers - 1) % np.prod((*grid, *block)), (*grid[::-1], *block[::-1])
        )
        return np.where(writers > 0, wide * block[0] + x + high * block[1] + y, np.nan)

    def _fill(self, index: int, found: Image | ShapeTerms | None) -> float:
        """How far into an output it writes, as a share; 1 only if it writes every byte."""
        if found is None:
            return 0
        shares, length = [], times(*(found.shape if isinstance(found, Image) else found))
        for scene, trial in zip(self.fit.scenes, self.fit.trials, strict=True):
            total = self.elements[index].dtype.itemsize * max(1, value(length, scene.sizes))
            written = trial.footprints[index].written[:total]
            shares.append(1 if len(written) == total and written.all() else min(0.99, span(written) / total))
        return min(shares)
