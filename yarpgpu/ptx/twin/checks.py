"""Writes a twin's tests, and the code with which a thread that fails a test reports it and ends.

Most tests only compare an index with a limit from the host. The code that works out which test failed, and by
how much, comes after the kernel's own code and never jumps back.
"""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from yarpgpu.ptx.operands import names_in
from yarpgpu.ptx.printer import Printer, spell
from yarpgpu.ptx.syntax import TYPE_BITS, Operand, Register, Variable
from yarpgpu.ptx.twin.host import STOPPED, Limit, Site
from yarpgpu.ptx.twin.offsets import Form

LIMITS, SERIAL, REPORT = "yarpgpu_limits", "yarpgpu_serial", "yarpgpu_report"
"""Parameters of the twin."""
REPORTING = "$report"
"""The label of the code that writes the report, which ends the twin."""
_MOST_LIMITS = 128
_NULL_PAGE = 1 << 16
_ROUNDS_BETWEEN_POLLS = 1024


@dataclass(frozen=True)
class Test:
    """The bounds test of one access. `site.offset` counts from `value`."""

    site: Site
    value: Register
    """The address or, with `form`, its index."""
    form: Form | None
    space: str | None
    guard: Operand | None
    owners: tuple[int | str, ...]
    """The arrays and variables, one of which must contain the access."""
    is_aligned: bool
    """Whether the access is aligned whenever its only owner is."""
    is_open: bool
    """Whether the access may also lie in unknown memory, unless `pointer` lies in one of the owners."""
    pointer: Register | None

    @property
    def needs(self) -> list[Register]:
        return [
            name for name in names_in((self.value, self.guard, self.pointer)) if isinstance(name, Register)
        ]

    @property
    def kind(self) -> Hashable:
        # With several owners, two accesses may lie in two of them.
        is_exact = self.is_open or len(self.owners) > 1
        offset = self.site.offset if is_exact else self.site.offset % self.site.alignment
        return self.value, self.space, self.guard, self.owners, self.is_aligned, self.site.alignment, offset


@dataclass
class _Run:
    """The bytes that tests of one kind cover."""

    tests: Sequence[Test]

    @cached_property
    def start(self) -> int:
        return min(test.site.offset for test in self.tests)

    @cached_property
    def length(self) -> int:
        return max(test.site.offset + test.site.size for test in self.tests) - self.start


class Checks:
    """`addresses` has the `[parameter]` that holds each pointer, and each variable of the original module."""

    def __init__(
        self, printer: Printer, variables: Mapping[str, Variable], addresses: Mapping[int | str, str]
    ) -> None:
        self._printer, self._variables, self._addresses = printer, variables, addresses
        self.lines: list[str] = []
        self._apart: list[str] = []
        self._to = self.lines
        self.limits: dict[Limit, int] = {}
        self.owners: dict[int | str, int] = {}
        self.sites: list[list[Site]] = []
        self._reported = [printer.new_register(type_) for type_ in ("b32", "b32", "b64", "b64")]
        """The test, the owner, the offset and the size."""

    def check(self, groups: Sequence[Sequence[Test]]) -> None:
        """Go on only if all these accesses are good."""
        runs, number = [_Run(tests) for tests in groups], len(self.sites)
        good = self._compute("pred", "mov.pred", 1)
        for run in runs:
            guard, passes = self._printer.guard(run.tests[0].guard), self._quick(run) or self._in_full(run)[0]
            self._say(f"{guard}and.pred {good}, {good}, {passes};")
        self._say(f"@!{good} bra $failed{number};")
        self._to = self._apart
        self._say(f"$failed{number}:")
        for run in runs:
            passes, *details = self._in_full(run)
            for register, bits, value in zip(
                self._reported, (32, 32, 64, 64), (len(self.sites), *details), strict=True
            ):
                self._say(f"mov.b{bits} {register}, {value};")
            if run is not runs[-1]:
                bad = self._compute("pred", "mov.pred", 0)
                self._say(f"{self._printer.guard(run.tests[0].guard)}not.pred {bad}, {passes};")
                self._say(f"@{bad} bra {REPORTING};")
            self.sites.append([test.site._replace(offset=test.site.offset - run.start) for test in run.tests])
        self._say(f"bra {REPORTING};")
        self._to = self.lines

    def poll(self) -> None:
        """In a loop that may wait for another thread, exit once any thread has failed a test."""
        rounds = self._printer.new_register("b32")
        self.lines.insert(0, f"mov.b32 {rounds}, 0;")
        self._say(f"add.u32 {rounds}, {rounds}, 1;")
        is_due = self._compute(
            "pred", "setp.eq.u32", self._compute("b32", "and.b32", rounds, _ROUNDS_BETWEEN_POLLS - 1), 0
        )
        stopped = self._compute("b32", "mov.b32", 0)
        self._say(f"@{is_due} ld.volatile.global.u32 {stopped}, [{STOPPED}];")
        self._say(f"@{self._compute('pred', 'setp.ne.u32', stopped, 0)} exit;")

    def finish(self, ending: str) -> list[str]:
        """Return all the code. Only one thread writes to the host's memory, and the first report is kept."""
        self._say("ret;", *self._apart, f"{REPORTING}:")
        earlier = self._compute("b32", "atom.global.exch.b32", f"[{STOPPED}]", 1)
        self._say(f"@{self._compute('pred', 'setp.ne.u32', earlier, 0)} exit;")
        report = self._compute("b64", "ld.param.u64", f"[{REPORT}]")
        earlier = self._compute("b32", "ld.volatile.u32", f"[{report}]")
        self._say(f"@{self._compute('pred', 'setp.ne.u32', earlier, 0)} {ending};")
        places = [
            self._compute("b32", "mov.u32", f"%{name}.{axis}") for name in ("tid", "ctaid") for axis in "xyz"
        ]
        words = [self._compute("b32", "ld.param.u32", f"[{LIMITS}]"), *self._reported[:2], *places]
        wide = [*self._reported[2:], self._compute("b64", "ld.param.u64", f"[{SERIAL}]")]
        self._say(*(f"st.volatile.u32 [{report}+{4 + 4 * at}], {word};" for at, word in enumerate(words)))
        self._say(*(f"st.volatile.u64 [{report}+{40 + 8 * at}], {word};" for at, word in enumerate(wide)))
        self._say("membar.sys;", f"st.volatile.u32 [{report}], 1;", "membar.sys;", f"{ending};")
        return self.lines

    def _quick(self, run: _Run) -> str | None:
        test, alignment = run.tests[0], run.tests[0].site.alignment
        if test.is_open or len(test.owners) > 1 or not test.is_aligned or len(self.limits) >= _MOST_LIMITS:
            return None
        value, pointer = self._printer.operand(test.value), test.owners[0]
        if isinstance(pointer, str):
            return None
        if form := test.form:
            stride, is_narrow = form.stride or 1, form.is_signed or not form.stride
            first = -(run.start // stride) if form.stride else 0
            first = first if is_narrow else max(first, 0)
            if run.start + first * stride < 0 or abs(first) >= 2**31:
                return None
            # An unsigned index can have 2**32 good values, which is one more than 32 bits can say.
            bits, most = (32, 2**31 - first) if is_narrow else (64, 2**64 - 1)
            limit = Limit(pointer, run.start + first * stride + run.length, stride, alignment, most)
            index = self._compute(
                f"b{bits}", f"sub.s{bits}", value if is_narrow else self._widen(value, 32, "u"), first
            )
            return self._compute("pred", f"setp.lt.u{bits}", index, self._limit(limit, bits))
        address = self._compute("b64", "add.s64", value, run.start)
        offset = self._compute("b64", "sub.s64", address, self._base(pointer, test.space, 64))
        return self._compute(
            "pred", "setp.lt.u64", offset, self._limit(Limit(pointer, run.length, 1, alignment), 64)
        )

    def _in_full(self, run: _Run) -> tuple[str, str, str, str]:
        """Whether the run is good; and the owner, offset and size to report if not."""
        test = run.tests[0]
        address, bits = self._address(run)
        good = self._compute("pred", "mov.pred", 0)
        owner, offset, size = "-1", self._widen(address, bits, "u"), "0"
        nearest, is_known = "-1", good
        for each in test.owners:
            base, its_size = self._base(each, test.space, bits), self._size(each, bits)
            its_offset = self._compute(f"b{bits}", f"sub.s{bits}", address, base)
            good = self._compute("pred", "or.pred", good, self._fits(its_offset, run.length, its_size, bits))
            details = (
                str(self.owners.setdefault(each, len(self.owners))),
                self._widen(its_offset, bits, "s"),
                self._widen(its_size, bits, "u"),
            )
            if len(test.owners) == 1 and not test.is_open:
                owner, offset, size = details
                break
            if test.pointer:
                start = self._compute("b64", "sub.s64", self._printer.operand(test.pointer), base)
                is_meant = self._compute("pred", "setp.lt.u64", start, its_size)
                is_known = self._compute("pred", "or.pred", is_known, is_meant)
            else:
                beyond = self._compute("b64", "sub.s64", *details[1:])
                distance = self._compute(
                    "b64", "max.s64", self._compute("b64", "not.b64", details[1]), beyond
                )
                distance = self._compute("b64", "max.s64", distance, 0)
                is_meant = self._compute("pred", "setp.lt.u64", distance, nearest)
                nearest = self._compute("b64", "min.u64", distance, nearest)
            owner, offset, size = (
                self._compute(f"b{width}", f"selp.b{width}", new, old, is_meant)
                for width, new, old in zip((32, 64, 64), details, (owner, offset, size), strict=True)
            )
        if test.is_open:
            lowest = _NULL_PAGE if test.space in (None, "global") else 0
            is_elsewhere = self._compute("pred", f"setp.ge.and.u{bits}", address, lowest, f"!{is_known}")
            good = self._compute("pred", "or.pred", good, is_elsewhere)
        if test.site.alignment > 1 and not (test.is_aligned and isinstance(test.owners[0], str)):
            rest = self._compute(f"b{bits}", f"and.b{bits}", address, test.site.alignment - 1)
            good = self._compute("pred", f"setp.eq.and.u{bits}", rest, 0, good)
        return good, owner, offset, size

    def _address(self, run: _Run) -> tuple[str, int]:
        test = run.tests[0]
        value, bits, start = self._printer.operand(test.value), TYPE_BITS[test.value.type], run.start
        if form := test.form:
            base, bits = self._base(test.owners[0], test.space, 64), 64
            value = self._compute("b64", f"mad.wide.{'us'[form.is_signed]}32", value, form.stride, base)
        return self._compute(f"b{bits}", f"add.s{bits}", value, start), bits

    def _fits(self, offset: str, length: int, size: str, bits: int) -> str:
        if size.isdigit():
            return self._compute("pred", f"setp.lt.u{bits}", offset, max(int(size) - length + 1, 0))
        starts_inside = self._compute("pred", f"setp.lt.u{bits}", offset, size)
        rest = self._compute(f"b{bits}", f"sub.u{bits}", size, offset)
        return self._compute("pred", f"setp.ge.and.u{bits}", rest, length, starts_inside)

    def _base(self, owner: int | str, space: str | None, bits: int) -> str:
        if owner in self._addresses:
            return self._compute("b64", "ld.param.u64", self._addresses[owner])
        variable = self._variables[str(owner)]
        base = self._compute(f"b{bits}", f"mov.u{bits}", spell(variable.name))
        return base if space else self._compute(f"b{bits}", f"cvta.{variable.space}.u{bits}", base)

    def _size(self, owner: int | str, bits: int) -> str:
        if isinstance(owner, int):
            return self._limit(Limit(owner), 64)
        if self._variables[owner].count:
            return str(self._variables[owner].size)
        size = self._compute("b32", "mov.u32", "%dynamic_smem_size")
        return self._widen(size, 32, "u") if bits == 64 else size

    def _limit(self, limit: Limit, bits: int) -> str:
        slot = 1 + self.limits.setdefault(limit, len(self.limits))
        return self._compute(f"b{bits}", f"ld.param.u{bits}", f"[{LIMITS}+{8 * slot}]")

    def _widen(self, value: str, bits: int, kind: str) -> str:
        return (
            value if bits == 64 or value.isdigit() else self._compute("b64", f"cvt.{kind}64.{kind}32", value)
        )

    def _compute(self, type_: str, spelling: str, *operands: str | int) -> str:
        result = self._printer.new_register(type_)
        self._say(f"{spelling} {result}, {', '.join(map(str, operands))};")
        return result

    def _say(self, *lines: str) -> None:
        self._to += lines
