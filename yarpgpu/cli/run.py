"""`yarpgpu run`. A run on one image imports nothing that serves video, folders or pipelines."""

from __future__ import annotations

import contextlib
import logging
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click

import yarpgpu
from yarpgpu.cli.common.arguments import parse_seconds, parse_size, parse_speed
from yarpgpu.cli.common.options import ChainCommand, checked, load_recipe
from yarpgpu.cli.common.recipe import Option, Recipe
from yarpgpu.cli.common.report import Failures, progress
from yarpgpu.cli.common.signals import Signals
from yarpgpu.cli.common.watching import Watching
from yarpgpu.cli.runs import bags, stills
from yarpgpu.cli.runs.inputs import point_to_kit
from yarpgpu.cli.runs.jobs import Choices, Clip, Job, Needs, is_given, plan
from yarpgpu.dev.polydriver import as_property
from yarpgpu.errors import ArgumentError, DeviceError, Error
from yarpgpu.media import files
from yarpgpu.plugins.opening import IMAGE_KEYS

_log = logging.getLogger(__name__)


def _parse_rate(text: str) -> Any:
    from yarpgpu.media.video import parse_rate

    return parse_rate(text)


@click.command("run", cls=ChainCommand)
@click.argument("program", metavar="PROG")
@click.argument("inputs", metavar="INPUT...", nargs=-1)
@click.option(
    "-o",
    "--output",
    "outputs",
    metavar="OUTPUT",
    multiple=True,
    help="An image, a video, a bag or a folder. Several results get numbers, unless each has its own -o.",
)
@click.option("--input-size", callback=checked(parse_size), metavar="WxH", help="The size of raw frames.")
@click.option(
    "--input-step", type=click.IntRange(1), metavar="N", help="The bytes in a padded row of raw frames."
)
@click.option(
    "--format",
    "kind",
    metavar="SUFFIX",
    help="In a folder: png, npy, mp4..., or mcap or db3 for a ROS 2 bag. Default: as each input.",
)
@click.option("--skip-existing", is_flag=True, help="Leave the results that exist already.")
@click.option(
    "--convert",
    is_flag=True,
    help="Drop the transparency and the bits that the program or the video cannot take.",
)
@click.option(
    "--threads",
    type=click.IntRange(1, 256),
    metavar="N",
    help="How many images are decoded, and encoded, at once. At most N + 1 inputs and N + 1 results wait in "
    "memory. It has no effect with --ray. Default: the cores, up to 16.",
)
@click.option("--ray", metavar="ADDRESS", help="Share the images among a Ray cluster; local starts one.")
@click.option("--frames", type=click.IntRange(1), metavar="N", help="End a video after so many frames.")
@click.option(
    "--seconds",
    callback=checked(parse_seconds),
    metavar="S",
    help="End a video this long after its first frame's timestamp.",
)
@click.option(
    "--fps",
    callback=checked(_parse_rate),
    metavar="RATE",
    help="The rate of a camera, or of images that become a video (30). 30000/1001 works too.",
)
@click.option(
    "--codec",
    metavar="NAME",
    help="FFmpeg's encoder, such as libx265 or the lossless ffv1. For a bag: jpeg, png or compressedDepth.",
)
@click.option("--crf", type=click.IntRange(0, 63), metavar="N", help="The encoder's loss: lower is better.")
@click.option("--skip-damaged", is_flag=True, help="Take what can be decoded of a damaged video.")
@click.option("--deinterlace", is_flag=True, help="Make whole frames of an interlaced video.")
@click.option(
    "--camera-size", callback=checked(parse_size), metavar="WxH", help="The size to ask a camera for."
)
@click.option("--camera-format", metavar="NAME", help="The format to ask a camera for, such as mjpeg.")
@click.option(
    "--topic",
    "topics",
    metavar="NAME",
    multiple=True,
    help="A bag's image topic, if it has several. Give one for each input of the program.",
)
@click.option("--output-topic", metavar="NAME", help="The topic in a new bag. Default: as the input.")
@click.option("--loop", is_flag=True, help="Play the input again and again, until Ctrl-C.")
@click.option(
    "--speed",
    metavar="X",
    help="Play the input at X times its own pace. A program that has a parameter speed gets this instead.",
)
def command(
    program: str,
    inputs: tuple[str, ...],
    outputs: tuple[str, ...],
    device: str | Path,
    options: list[Option],
    watching: Watching,
    speed: str | None,
    **keywords: Any,
) -> None:
    """Run programs on images, folders, videos, ROS bags or a camera.

    PROG is a file, a shipped program's name such as bw, an operation such as 'median(5)', or a chain such as
    gaussian,sobel or 'convert(nv12, rgb) | letterbox(640, 640) | mine.cu'. A program with two inputs runs on
    each frame and the next or, given two folders or videos, on the frames that match.

    `yarpgpu run PIPELINE.ini` runs a whole pipeline. `yarpgpu run edge.cu clip.mp4 --loop --preview` needs no
    -o, and shows each edit of edge.cu as it is saved.
    """
    chosen, failures = Choices(speed=None, **keywords), Failures()
    with Signals(patient=chosen.ray is not None) as signals:
        if program.lower().endswith(".ini"):
            from yarpgpu.cli.runs.pipeline import run_pipeline

            others = chosen._replace(frames=None, seconds=None, loop=False)
            if any(map(is_given, (*inputs, *outputs, *options, *others))):
                raise click.UsageError(
                    "a pipeline takes only --device, --frames, --seconds, --loop, --speed, --preview and "
                    f"--trace; put the rest in {program}"
                )
            source = click.get_current_context().get_parameter_source("device")
            given = None if source is click.core.ParameterSource.DEFAULT else device
            run_pipeline(Path(program), given, _paced(chosen, speed), watching, failures, signals)
        elif not inputs or not (outputs or watching.is_on):
            raise click.UsageError(
                "Missing option '-o' / '--output'." if inputs else "Missing argument 'INPUT...'."
            )
        elif "" in (*inputs, *outputs):  # Path("") is the working folder.
            raise click.UsageError("an INPUT or the OUTPUT is empty; give a path")
        else:
            with _open(device, chosen.ray) as gpu:
                paths = [Path(name) for name in inputs]
                recipe, chosen = _load(gpu, program, options, paths[0], chosen, speed)
                _log.info("running %s on %s: %s", recipe.name, gpu.name, gpu.capabilities.description)
                if watching.is_on or _is_played(paths, outputs, chosen):
                    from yarpgpu.cli.runs.played import play

                    play(gpu, recipe, paths, outputs, chosen, watching, failures, signals)
                else:
                    work = _plan(recipe, inputs, outputs, chosen)
                    if work:
                        point_to_kit(recipe, work[0].inputs[0])
                    jobs = [job for job in work if isinstance(job, Job)]
                    _run_jobs(gpu, recipe, jobs, device, chosen, failures)
                    clips = [clip for clip in work if isinstance(clip, Clip)]
                    _run_clips(gpu, recipe, clips, chosen, failures, signals)
    if failures.any:
        raise click.exceptions.Exit(1)


def _load(
    gpu: yarpgpu.IGPUDevice,
    program: str,
    options: list[Option],
    first: Path,
    chosen: Choices,
    speed: str | None,
) -> tuple[Recipe, Choices]:
    camera = bags.camera_of(first, next(iter(chosen.topics), None), "--topic")
    if speed is not None:
        with contextlib.suppress(click.UsageError):  # No step has a parameter of that name.
            own = [*options, Option(None, "speed", speed)]
            return load_recipe(gpu, program, own, chosen.flags, camera), chosen
    return load_recipe(gpu, program, options, chosen.flags, camera), _paced(chosen, speed)


def _paced(chosen: Choices, speed: str | None) -> Choices:
    try:
        return chosen if speed is None else chosen._replace(speed=parse_speed(speed))
    except ValueError as error:
        raise click.BadParameter(str(error), param_hint="'--speed'") from None


def _is_played(inputs: Sequence[Path], outputs: Sequence[str], chosen: Choices) -> bool:
    """Whether the run needs a pipeline."""
    asked = chosen.loop, chosen.speed, chosen.topics, chosen.output_topic
    has_bag = any(bags.is_output(each, chosen.kind) for each in outputs) or any(map(bags.is_bag, inputs))
    return has_bag or any(asked)


def _open(device: str | Path, ray: str | None) -> yarpgpu.IGPUDevice:
    try:
        return yarpgpu.open(device)
    except DeviceError:
        if ray is None:
            raise
    # Only Ray's workers need this device. Any other can check the chain, given the same image settings.
    config = as_property(device)
    return yarpgpu.open({key: config[key] for key in config if key.casefold() in IMAGE_KEYS})


def _plan(recipe: Recipe, inputs: Sequence[str], outputs: Sequence[str], chosen: Choices) -> list[Job | Clip]:
    needs = Needs(recipe.input_count, recipe.output_count, recipe.takes_sequence, recipe.usual_suffix)
    limited = bool(chosen.frames or chosen.seconds)
    work = plan([Path(name) for name in inputs], outputs, needs, chosen.kind, limited)
    suffixes = {(getattr(job, "frame_suffix", None) or job.output.suffix).lower() for job in work}
    if recipe.makes_data and suffixes - {".npy", ".raw"}:
        what = "planes" if recipe.planar or recipe.ends_in("tensor") else "a table"
        raise ArgumentError(
            f"{recipe.steps[-1].program} makes {what}, which no picture format holds; "
            "write a .npy file, or a folder with --format npy"
        )
    clips = [clip for clip in work if isinstance(clip, Clip)]
    has_camera = any(files.is_camera(path) for clip in clips if not clip.groups for path in clip.inputs)
    chosen.check(
        (("frames", "seconds"), clips, "video"),
        (("skip_damaged", "deinterlace"), any(not clip.groups for clip in clips), "reading video"),
        (("codec", "crf"), any(clip.makes_video for clip in clips), "writing video"),
        (
            ("fps",),
            has_camera or any(clip.groups for clip in clips),
            "cameras, and images that become a video",
        ),
        (("camera_size", "camera_format"), has_camera, "cameras"),
        (
            ("input_type", "input_size", "input_step"),
            any(files.is_raw(path) for job in work for path in job.inputs),
            "raw files, such as .nv12, .yuv and .raw",
        ),
        (("ray",), not clips, "images and folders of them"),
    )
    for clip in (each for first in clips for each in (first, *first.others)):
        if not (clip.makes_video or clip.frame_suffix or files.is_raw(clip.output)) and (
            chosen.frames != 1 or files.is_video(clip.output)
        ):
            raise ArgumentError(
                f"{clip.output} cannot take the frames of {clip.inputs[-1]}; give -o a folder or one of "
                f"{', '.join(files.WRITTEN_VIDEOS)}, or an image and --frames 1"
            )
    wanted = [
        job
        for job in work
        if not (chosen.skip_existing and all(each.output.is_file() for each in (job, *job.others)))
    ]
    for folder in dict.fromkeys(_folder_of(each) for job in wanted for each in (job, *job.others)):
        files.check_writable(folder)
    if len(wanted) < len(work):
        click.echo(f"Skipped {len(work) - len(wanted)} of {len(work)} files, which exist already", err=True)
    return wanted


def _folder_of(job: Job | Clip) -> Path:
    if isinstance(job, Clip) and job.frame_suffix:
        return job.output
    return (Path(os.path.realpath(job.output)) if job.output.is_symlink() else job.output).parent


def _stops_all(error: object) -> bool:
    return files.is_full(getattr(error, "__cause__", None))


def _run_jobs(
    gpu: yarpgpu.IGPUDevice,
    recipe: Recipe,
    jobs: list[Job],
    device: str | Path,
    chosen: Choices,
    failures: Failures,
) -> None:
    if not jobs:
        return
    for output in jobs[0].outputs:
        files.make_folder(output.parent)
    written = 0
    with progress("file", len(jobs)) as bar:

        def done(error: object) -> None:
            nonlocal written
            if error is None:
                written += 1
            elif len(jobs) > 1 and _stops_all(error):
                raise Error(f"{error}, then go on with --skip-existing")
            else:
                failures(error)
            bar.update()

        if chosen.ray is not None:
            from yarpgpu.cli.runs.cluster import run_jobs

            gpu.close()  # A worker on this machine needs its memory.
            outcomes = run_jobs(chosen.ray, recipe.steps, device, jobs, chosen.convert, chosen.raw)
            with contextlib.closing(outcomes):
                for _, error in outcomes:
                    done(error)
        elif len(jobs) == 1:
            stills.run_one(recipe, jobs[0], done, chosen.convert, chosen.raw)
        else:
            stills.run_many(recipe, jobs, done, chosen.convert, chosen.raw, chosen.threads)
    if len(jobs) > 1:
        folder = click.format_filename(jobs[0].output.parent)
        click.echo(f"Wrote {written} of {len(jobs)} files to {folder}", err=True)


def _run_clips(
    gpu: yarpgpu.IGPUDevice,
    recipe: Recipe,
    clips: list[Clip],
    chosen: Choices,
    failures: Failures,
    signals: Signals,
) -> None:
    if not clips:
        return
    from yarpgpu.cli.runs.clips import run_clip
    from yarpgpu.media import video

    if any(not clip.groups or each.makes_video for clip in clips for each in (clip, *clip.others)):
        video.require()
    for clip in clips:
        try:
            count = run_clip(gpu, recipe, clip, chosen, failures, signals)
        except Error as error:
            if _stops_all(error):
                raise
            failures(stills.excused(error, [clip.output] if clip.groups else clip.inputs))
        else:
            frames = "1 frame" if count == 1 else f"{count} frames"
            click.echo(f"Wrote {frames} to {click.format_filename(clip.output)}", err=True)
