"""A stage's program with the stage's own values, and how either changes between two frames.

Each change makes a new program to execute, checks that its results still fit the stage's ring, and puts it
in place under the device's lock. A frame holds that lock for the whole stage.
"""

from __future__ import annotations

import contextlib
import inspect
import operator
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from functools import partial, reduce
from pathlib import PurePath
from typing import Any, NamedTuple

import numpy as np

from yarpgpu.compute.code.loaded import Edit, LiveCode
from yarpgpu.compute.code.watch import watch_of
from yarpgpu.compute.interface import IGPUDevice, session_of
from yarpgpu.compute.launch.plan import Layout
from yarpgpu.compute.memory.values import element_dtype, pack_variable
from yarpgpu.compute.program import AnyProgram, Program, parts_of, state_of
from yarpgpu.contract import VariableInfo
from yarpgpu.errors import ArgumentError, Error, ProgramError


class Parameter(NamedTuple):
    """Something that `Pipeline.set` can change."""

    name: str
    """Where two parts of a chain share a name, it starts with the part's, as in "gaussian.size"."""
    type: str
    """As the source spells it, in C or in Python."""
    value: Any
    """None if it has none yet."""


class _Made(NamedTuple):
    """One step of an operation, with the call that made it."""

    work: AnyProgram
    maker: partial[Any] | None

    def parameters(self) -> dict[str, tuple[str, Any]]:
        if not self.maker:
            return {}
        signature = inspect.signature(self.maker.func).parameters
        return {name: (str(signature[name].annotation), value) for name, value in self.maker.keywords.items()}

    def changed(self, values: Mapping[str, Any]) -> _Made:
        assert self.maker
        maker = partial(self.maker, **values)
        return _Made(maker(), maker)


class _Loaded:
    """A program as it was at one moment. `work` has its extra values bound."""

    def __init__(self, given: Program, own: Mapping[str, Any]) -> None:
        self.given, self.state = given, state_of(given)
        self.code = code = self.state.code
        self.revision, self.reloads = code.revision, code.reloads
        self.standing, self.names = self.state.standing_extras(), self.state.extra_names
        self.own = {name: value for name, value in own.items() if name in self.names}
        """The values that were set for this stage alone."""
        self.values = (
            self.state.extras_with(self.own, self.standing[: len(self.names)]) if own else self.standing
        )
        self.work = Program(self.state.bound(args=tuple(self.values)))

    def parameters(self) -> dict[str, tuple[str, Any]]:
        fragment, values = self.state.fragment, dict(zip(self.names, self.values, strict=False))
        kinds = [fragment.parameters[index].type for index in fragment.roles.extras]
        found = {name: (_spelling(each), each) for name, each in self.variables().items()}
        return found | {
            name: (kind.spelling if kind else "", values.get(name))
            for name, kind in zip(self.names, kinds, strict=True)
        }

    def variables(self) -> dict[str, VariableInfo]:
        return {
            each.name: each
            for each in self.revision.executable.variables
            if each.type and not each.type.const and each.name not in self.names
            if not each.name.startswith("yarpgpu_")
        }

    def changed(self, values: Mapping[str, Any]) -> _Loaded:
        return _Loaded(self.given, {**self.own, **values})

    def followed(self) -> _Loaded:
        """After a reload, values stay with their names. After `setargument`, the newer value wins."""
        state = self.state
        standing, names, own = state.standing_extras(), state.extra_names, self.own
        if names != self.names:
            positional = len(standing)
            if standing is self.standing:
                defaults = dict(zip(names, state.fragment.default_args, strict=False))
                own, positional = defaults | dict(zip(self.names, self.values, strict=False)), 0
            for name in names[positional : len(names) - len(state.fragment.sizing)]:
                if name not in own:
                    raise ArgumentError(f"{state.name}: {name} has no value; declare yarpgpu_default_args")
        elif self.reloads == self.code.reloads:
            pairs = zip(names, self.standing, standing, strict=False)
            newer = [name for name, old, new in pairs if old is not new]
            own = {name: value for name, value in own.items() if name not in newer}
        return _Loaded(self.given, own)


class Tuned:
    program: AnyProgram
    """What the next frame runs."""
    fills_output = False
    launch_key: object = None
    """Equal while a graph of the program stays right. None if an array among its values may change."""

    def __init__(self, work: AnyProgram) -> None:
        self.name, self.program = work.name, work
        self.watches = False
        self._parts: list[_Made | _Loaded] = []
        for part in parts_of(work):
            if isinstance(part, Program):
                self._parts.append(_Loaded(part, {}))
            else:
                steps = part.steps() if hasattr(part, "steps") else [(part, None)]
                self._parts += [_Made(*step) for step in steps]
        self.part_count = len(self._parts)
        stems = [PurePath(part.work.name).stem for part in self._parts]
        self.part_names = [
            stem + (str(count + 1) if (count := stems[:at].count(stem)) else "")
            for at, stem in enumerate(stems)
        ]
        self._loaded = [part for part in self._parts if isinstance(part, _Loaded)]
        self._input_count = work.input_count
        self._fixed: tuple[list[Layout], Any] | None = None
        """The inputs and the results, once the rings are made for them."""
        self._watched: list[Program] = []
        self._errors: dict[LiveCode, tuple[object, Error]] = {}
        """Each error, with the state of the files that caused it."""

    @property
    def codes(self) -> list[LiveCode]:
        return [part.code for part in self._loaded]

    @property
    def error(self) -> Error | None:
        return next((error for code, (at, error) in list(self._errors.items()) if at is code.inputs), None)

    def note(self, code: LiveCode, error: Error) -> None:
        self._errors[code] = code.inputs, error.with_traceback(None)

    def begin(self) -> None:
        for part in self._loaded:
            part.state.runners.add(self)
            if self.watches and not watch_of(part.code):
                self._watched.append(part.given)
                part.given.watch(partial(_tell_runners, part.state.runners, part.code))

    def end(self) -> None:
        for part in self._loaded:
            part.state.runners.discard(self)
            part.state.series.pending = ()
        while self._watched:
            self._watched.pop().unwatch()

    def fix(self, gpu: IGPUDevice, inputs: list[Layout]) -> Any:
        """The results for these inputs, which no later change may alter."""
        with session_of(gpu).lock:
            self._install([part.followed() if isinstance(part, _Loaded) else part for part in self._parts])
            self._fixed = inputs, self.program.result_for(*inputs[0])
            return self._fixed[1]

    def refresh(self) -> Tuned:
        """Take up any reload or `setargument`, or else note why not. Needs the device's lock."""
        for part in self._loaded:
            if part.reloads != part.code.reloads or part.state.standing_extras() is not part.standing:
                self._follow()
                break
        return self

    def parameters(self, gpu: IGPUDevice, only: int | None) -> list[Parameter]:
        """`only` is the index of a part. Reading a variable waits for the device."""
        with session_of(gpu).lock if self._loaded else contextlib.nullcontext():
            found = []
            for name, (at, _, kind, value) in self.refresh()._listing(only).items():
                if isinstance(value, VariableInfo) and isinstance(part := self._parts[at], _Loaded):
                    is_known = element_dtype(value.type) is not None
                    value = part.given.variable(value.symbol) if is_known else None
                found.append(Parameter(name, kind, value.item() if isinstance(value, np.generic) else value))
            return found

    def set(self, gpu: IGPUDevice, only: int | None, values: Mapping[str, Any]) -> None:
        """One thread at a time. An operation is made and compiled while frames go on."""
        changes = self._sorted(only, values)
        made = {at: part.changed(changes[at]) for at in changes if isinstance(part := self._parts[at], _Made)}
        if made and self._fixed:
            trial = _assembled([made.get(at, part) for at, part in enumerate(self._parts)])
            if len(changes) == len(made):
                self._check(trial)
                _compile(gpu, trial, self._fixed[0])
        with session_of(gpu).lock:
            session_of(gpu).check_open()
            changes, parts, assignments = self.refresh()._sorted(only, values), [*self._parts], []
            for at, own in changes.items():
                parts[at] = made.get(at) or parts[at].changed(own)
                if isinstance(part := parts[at], _Loaded):
                    for name in own.keys() & (variables := part.variables()).keys():
                        pack_variable(own[name], variables[name], None, f"{self.name}, variable {name}")
                        assignments.append(
                            partial(part.code.set_variable, variables[name].symbol, own[name], None)
                        )
            self._install(parts)
            for assign in assignments:
                assign()

    def _follow(self) -> None:
        try:
            self._install([part.followed() if isinstance(part, _Loaded) else part for part in self._parts])
        except (ArgumentError, ProgramError) as error:
            if not self._fixed:
                return  # `fix` raises it, unless a later change mends it.
            for part in self._loaded:
                code = part.code
                if part.reloads != code.reloads and code.revision is not part.revision:
                    code.commit(Edit(part.revision, code.revision))
                    self.note(code, ProgramError(f"{error}\nThe pipeline keeps the old code."))
                elif part.state.standing_extras() is not part.standing:
                    self.note(code, error)
                    part.own = dict(zip(part.names, part.values, strict=False))
                part.reloads, part.standing = code.reloads, part.state.standing_extras()
            self.launch_key = self.launch_key and object()

    def _install(self, parts: list[_Made | _Loaded]) -> None:
        program = _assembled(parts)
        self._check(program)
        self._parts, self._loaded = parts, [part for part in parts if isinstance(part, _Loaded)]
        self.program, self.fills_output = program, program.fills_output
        self.launch_key = None if program.launch_key is None else object()
        self._errors = {
            code: each for code, each in self._errors.items() if isinstance(each[1], ProgramError)
        }

    def _check(self, program: AnyProgram) -> None:
        if program.input_count != self._input_count:
            raise ArgumentError(
                f"{self.name} would take {program.input_count} inputs, but is given {self._input_count}; "
                "build another pipeline"
            )
        if self._fixed and (results := program.result_for(*self._fixed[0][0])) != self._fixed[1]:
            raise ArgumentError(
                f"{self.name} would give {results}, and its ring holds {self._fixed[1]}; a running pipeline "
                "keeps its sizes, so build another"
            )

    def _each(self, only: int | None) -> Iterator[tuple[int, str, str, Any]]:
        for at, part in enumerate(self._parts):
            if only in (None, at):
                yield from ((at, name, *rest) for name, rest in part.parameters().items())

    def _listing(self, only: int | None) -> dict[str, tuple[int, str, str, Any]]:
        found = list(self._each(only))
        counts = Counter(each[1] for each in found)
        return {each[1] if counts[each[1]] == 1 else self._full_name(*each[:2]): each for each in found}

    def _full_name(self, at: int, name: str) -> str:
        return f"{self.part_names[at]}.{name}"

    def _sorted(self, only: int | None, values: Mapping[str, Any]) -> dict[int, dict[str, Any]]:
        """The values of each part, by its index."""
        listing = self._listing(only)
        known = listing | {self._full_name(*each[:2]): each for each in listing.values()}
        changes: dict[int, dict[str, Any]] = {}
        for name, value in values.items():
            if name not in known:
                if meant := [full for full, each in listing.items() if each[1] == name]:
                    raise ArgumentError(
                        f"{self.name} has several parameters {name!r}; name {' or '.join(meant)}"
                    )
                there_are = f"it has {', '.join(listing)}" if listing else "it has none"
                raise ArgumentError(f"{self.name} has no parameter {name!r}; {there_are}")
            at, own_name = known[name][:2]
            changes.setdefault(at, {})[own_name] = value.copy() if isinstance(value, np.ndarray) else value
        return changes


def _assembled(parts: Sequence[_Made | _Loaded]) -> AnyProgram:
    return reduce(operator.or_, [part.work for part in parts])


def _compile(gpu: IGPUDevice, work: AnyProgram, inputs: Sequence[Layout]) -> None:
    """Run the operations on zeros. A user's program may keep state, so it is not run."""
    waiting = [*inputs]
    for part in parts_of(work):
        given = waiting[: part.input_count]
        if not isinstance(part, Program):
            gpu.execute(part, *[gpu.zeros(*each) for each in given])
        results = part.result_for(*given[0])
        waiting[: part.input_count] = [results] if isinstance(results, Layout) else results


def _spelling(variable: VariableInfo) -> str:
    return (variable.type.spelling if variable.type else "") + "".join(f"[{n}]" for n in variable.shape or ())


def _tell_runners(runners: set[object], code: LiveCode, error: Error) -> None:
    for runner in list(runners):
        if isinstance(runner, Tuned):
            runner.note(code, error)
