"""`--preview` and `--trace`, and waiting for a pipeline."""

from __future__ import annotations

import contextlib
import logging
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from yarpgpu.cli.common.report import progress
from yarpgpu.cli.common.signals import Signals
from yarpgpu.errors import ArgumentError
from yarpgpu.media import files

if TYPE_CHECKING:
    from yarpgpu.flow import Pipeline

_log = logging.getLogger(__name__)

_REFRESH_SECONDS = 0.2


class Watching(NamedTuple):
    is_shown: bool
    port: int
    trace: Path | None

    @property
    def is_on(self) -> bool:
        return self.is_shown or self.trace is not None

    def check_trace(self, others: Iterable[Path]) -> None:
        """`--trace` with its name forgotten would take an input's."""
        if self.trace is None:
            return
        if files.identity(self.trace) in map(files.identity, others):
            raise ArgumentError(
                f"--trace would overwrite {self.trace}, which the run uses; name a .json file"
            )
        if self.trace.is_file() and self.trace.suffix.lower() != ".json":
            raise ArgumentError(f"--trace would overwrite {self.trace}; name a .json file")

    @contextlib.contextmanager
    def showing(self, pipe: Pipeline, types: Mapping[str, str]) -> Iterator[Callable[[], None]]:
        """Serves any page, and yields a function that logs each refused edit once."""
        said: dict[str, str] = {}

        def report() -> None:
            nonlocal said
            before, said = said, {stage: str(error) for stage, error in pipe.errors().items()}
            for error in {*said.values()} - {*before.values()}:
                _log.warning("%s", error)

        if not self.is_shown:
            yield lambda: None
            return
        from yarpgpu.preview import Preview

        with Preview(pipe, port=self.port, types=types):
            yield report

    def run(self, pipe: Pipeline, signals: Signals, *, is_live: bool, types: Mapping[str, str]) -> None:
        """A signal ends a live pipeline in good order, and abandons any other."""
        with (
            signals.winding_down(pipe.stop if is_live else None),
            self.showing(pipe, types) as report,
            progress("frame") as bar,
            pipe,
        ):
            ended, before = False, None
            while not ended:
                ended = pipe.wait(_REFRESH_SECONDS)
                counts = [stage.frames for stage in pipe.stats().stages.values()]
                bar.update(max(counts) - bar.n)
                if counts != before:
                    signals.advance()
                before = counts
                report()
