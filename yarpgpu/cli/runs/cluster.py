"""`yarpgpu run --ray`: jobs on a cluster's workers, which read and write the files themselves."""

from __future__ import annotations

import contextlib
import functools
import tempfile
from collections.abc import Callable, Generator, Sequence
from pathlib import Path

import yarpgpu
from yarpgpu.base.messages import warn
from yarpgpu.cli.common.recipe import Recipe
from yarpgpu.cli.runs import stills
from yarpgpu.cli.runs.jobs import Job
from yarpgpu.dev.polydriver import as_property
from yarpgpu.errors import ArgumentError
from yarpgpu.media.images import Raw
from yarpgpu.ray import pool
from yarpgpu.ray.parcel import Parcel, with_senders_paths
from yarpgpu.steps import ChainStep


def run_jobs(
    address: str,
    steps: Sequence[ChainStep],
    device: str | Path,
    jobs: Sequence[Job],
    convert: bool,
    raw: Raw | None = None,
) -> Generator[tuple[Job, str | None], None, None]:
    """Yield each job, in any order, with None or with what went wrong. Closing this ends the work."""
    parcels = {step.program: Parcel.pack(step.program) for step in steps if step.values is None}
    config = as_property(device).toString()
    items = list(map(_absolute, jobs))
    with _marker_in(items[0].output.parent) as marker, pool.joined(address):
        prepare = functools.partial(_prepare, steps, parcels, Path(marker.name), convert, raw=raw)
        with contextlib.closing(pool.spread(items, config, prepare)) as outcomes:
            for index, outcome in outcomes:
                job = jobs[index]
                if isinstance(outcome, pool.Died):
                    outcome = (
                        f"{' and '.join(map(str, job.inputs))}: each worker that took it died; "
                        "run it without --ray to see why"
                    )
                yield job, outcome


def _absolute(job: Job) -> Job:
    inputs = tuple(path.absolute() for path in job.inputs)
    return Job(inputs, job.output.absolute(), tuple(map(_absolute, job.others)))


def _marker_in(folder: Path) -> tempfile._TemporaryFileWrapper[bytes]:
    """A file by which each worker checks that it sees the same output folder as the command."""
    try:
        return tempfile.NamedTemporaryFile(prefix=".yarpgpu-", dir=folder)
    except OSError as error:
        raise ArgumentError(f"cannot write in {folder}: {error.strerror}; change -o") from error


def _prepare(
    steps: Sequence[ChainStep],
    parcels: dict[str, Parcel],
    marker: Path,
    convert: bool,
    gpu: yarpgpu.IGPUDevice,
    is_mixed: bool,
    raw: Raw | None = None,
) -> Callable[[Job], str | None]:
    if not marker.exists():
        raise ArgumentError(
            f"{marker.parent} is not the folder that the command sees; keep the inputs and the output on "
            "storage that every node mounts at the same path"
        )
    for name in (name for name, parcel in parcels.items() if is_mixed and parcel.may_fuse()):
        warn(
            f"{name} may fuse multiplies and adds on a GPU, so its results may differ slightly between the "
            "workers; run its source, or build it with `yarpgpu build --no-fmad`"
        )
    # With fmad, a result would depend on whether a GPU or a core happened to compute it.
    recipe = Recipe(gpu, steps, load=lambda s: parcels[s.program].load(gpu, fmad=False, options=s.flags))

    def do(job: Job) -> str | None:
        errors: list[object] = []
        stills.run_one(recipe, job, errors.append, convert, raw)
        return None if errors[0] is None else with_senders_paths(str(errors[0]))

    return do
