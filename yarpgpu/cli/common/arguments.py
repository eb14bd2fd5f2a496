"""Gives a program the values that a command line or a pipeline file holds for it."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

import yarpgpu
from yarpgpu.compute.memory.values import convert_array
from yarpgpu.compute.program import state_of
from yarpgpu.config.values import Bottle, plain
from yarpgpu.errors import ArgumentError, ConfigError
from yarpgpu.program.signatures.names import matches

NAMED = re.compile(r"([A-Za-z_][\w:]*)\s*=(.*)", re.DOTALL)


def parameter_names(program: yarpgpu.Program) -> list[str | None]:
    """The names of the kernel's extra parameters, with None for each that the program does not name."""
    fragment = state_of(program).fragment
    return [fragment.parameters[index].name for index in fragment.roles.extras]


def names_of(program: yarpgpu.Program) -> list[str]:
    variables = state_of(program).code.revision.executable.variables
    return [*filter(None, parameter_names(program)), *(variable.name for variable in variables)]


def has_name(program: yarpgpu.Program, name: str) -> bool:
    return name in parameter_names(program) or _has_variable(program, name)


def apply(
    gpu: yarpgpu.IGPUDevice, program: yarpgpu.Program, arguments: Sequence[str], size: Sequence[int]
) -> yarpgpu.Program:
    """Set the variables and bind the arguments, so that a mistake is reported once and not for each file."""
    fragment, names = state_of(program).fragment, parameter_names(program)
    if size and not fragment.sized_by_arguments:
        raise ArgumentError(f"the output of {program.name} has the size of its input; leave --size out")
    placed: dict[int, Any] = dict(enumerate(size, len(names) - 2))
    unnamed = []
    for text in arguments:
        if not (match := NAMED.fullmatch(text)):
            unnamed.append(numbers(text))
        elif match[1] in names and not _has_variable(program, match[1]):
            if size and names.index(match[1]) >= len(names) - 2:
                raise ArgumentError(f"{program.name} got both --size and {match[1]}; keep one")
            placed[names.index(match[1])] = numbers(match[2])
        else:
            gpu.setargument(program, match[1], numbers(match[2]))
    if not placed and not unnamed and (fragment.default_args or not names):
        return program

    free = [index for index in range(len(names)) if index not in placed]
    placed |= zip(free, unnamed, strict=False)
    if not unnamed:
        placed = dict(enumerate(fragment.default_args[: len(names)])) | placed
    if len(placed) < len(names):
        how = "--size WxH for the last two, and --arg for others" if fragment.sized_by_arguments else "--arg"
        raise ArgumentError(
            f"{program.name} is {fragment.kernel.signature}, and got {len(placed)} of the {len(names)} "
            f"extra values; give them with {how}"
        )
    return program.bind(args=[*(placed[index] for index in range(len(names))), *unnamed[len(free) :]])


def check(gpu: yarpgpu.IGPUDevice, program: yarpgpu.Program, text: str) -> None:
    """Check one argument by itself, so that a pipeline file's error can point at its line."""
    names = parameter_names(program)
    if not (match := NAMED.fullmatch(text)):
        numbers(text)
    elif match[1] in names and not _has_variable(program, match[1]):
        fragment = state_of(program).fragment
        fragment.converters[fragment.roles.extras[names.index(match[1])]](numbers(match[2]))
    else:
        gpu.setargument(program, match[1], numbers(match[2]))


def numbers(text: str) -> Any:
    """One number, or a list of them for a vector or an array, after an optional type: `float32:1.5`.

    A .npy file stands for its array.
    """
    if is_table(text):
        return yarpgpu.read_image(Path(text.strip()).expanduser(), None)
    if match := re.fullmatch(r"\s*(u?int(?:8|16|32|64)|float(?:16|32|64)):([^:]*)", text):
        return convert_array(numbers(match[2]), np.dtype(match[1]), "--arg")[()]
    try:
        # Strip leading zeros, which a Bottle would read as octal.
        values = [plain(value) for value in Bottle(re.sub(r"(?<![\w.])0+(?=[0-9])", "", text.strip("()[] ")))]
    except ConfigError:
        values = []
    if not values or not all(isinstance(value, int | float) for value in values):
        raise ArgumentError(f"the value {text!r} is not a number; give one, or a list such as 1,2,3")
    return values[0] if len(values) == 1 else values


def is_table(text: str) -> bool:
    return text.strip().lower().endswith(".npy")


def parse_size(text: str) -> tuple[int, ...]:
    if not (match := re.fullmatch(r"([1-9][0-9]{0,8}) *[xX\u00d7, ] *([1-9][0-9]{0,8})", text.strip())):
        raise ValueError(f"{text!r} is not a width and a height, such as 640x480")
    return int(match[1]), int(match[2])


def parse_seconds(text: str) -> float:
    with contextlib.suppress(ValueError):
        if 0 < float(text) < 1e9:
            return float(text)
    raise ValueError(f"{text!r} is not a number of seconds above 0, such as 2.5")


def parse_speed(text: str) -> float:
    with contextlib.suppress(ValueError):
        return parse_seconds(text)
    raise ValueError(f"{text!r} is not a speed above 0; 1 is the recording's own pace, and 2 twice as fast")


def _has_variable(program: yarpgpu.Program, name: str) -> bool:
    return bool(matches(name, state_of(program).code.revision.executable.variables))
