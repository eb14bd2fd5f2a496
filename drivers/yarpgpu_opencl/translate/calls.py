"""The calls that are left in the end: `printf` and `assert`. Any other is refused."""

from __future__ import annotations

import re
from collections.abc import Iterator

from yarpgpu.driver import name_of
from yarpgpu.ptx.operands import CallOperands, results
from yarpgpu.ptx.syntax import Address, Function, Instruction, Integer, Module, Operand, Symbol
from yarpgpu_opencl.translate.control.frames import OVERFLOW, STACK_BYTES
from yarpgpu_opencl.translate.host import Features, Stop
from yarpgpu_opencl.translate.instructions.table import Untranslatable
from yarpgpu_opencl.translate.places import Places
from yarpgpu_opencl.translate.variables import initial_bytes

_CONVERSION = re.compile(r"%([-+ #0]*\d*(?:\.\d*)?)(hh|h|ll|l|z|j|t|)(.?)", re.DOTALL)


class Calls:
    def __init__(self, module: Module, flat: Function, places: Places, device: Features) -> None:
        self._module, self._flat, self._places, self._device = module, flat, places, device
        self.stops: list[Stop] = []

    def instruction(self, at: Instruction) -> str:
        call = CallOperands.of(at)
        if call.name == "vprintf":
            return self._print(call)
        if call.name == "__assertfail":
            text, file, line = (
                self._text(call.arguments[0]),
                self._text(call.arguments[1]),
                self._origin(call.arguments[2]),
            )
            what = f"failed the assertion `{text}`" if text else "failed an assertion"
            return self._stop(Stop(what, file, line.value if isinstance(line, Integer) else None))
        raise Untranslatable(name_of(call.name) if call.name else "a call through a pointer")

    def trap(self, at: Instruction) -> str:
        file = self._module.files.get(at.source.file) if at.source else None
        what = (
            f"overflowed its stack of {STACK_BYTES} bytes" if OVERFLOW in at.modifiers else "executed a trap"
        )
        return self._stop(Stop(what, file, at.source.line if at.source else None))

    def _stop(self, stop: Stop) -> str:
        self.stops.append(stop)
        return f"stop(status, {len(self.stops)});"

    def _print(self, call: CallOperands) -> str:
        template, list_ = self._text(call.arguments[0]), call.arguments[1]
        if template is None or not isinstance(list_, Symbol):
            raise Untranslatable("printf with a format that is not a literal")
        start = (
            f"local_memory + (*(any_ulong*)(local_memory + {self._places.address_of(list_)}) - LOCAL_WINDOW)"
        )
        values: list[str] = []
        end = 0

        def convert(found: re.Match[str]) -> str:
            nonlocal end
            layout, length, kind = found.groups()
            if kind == "%":
                return "%%"
            if not kind or kind not in "diouxXcfFeEgGaA":
                raise Untranslatable(f"printf with {found[0]}")
            is_whole = kind in "diouxXc"
            size = 4 if is_whole and length in ("", "h", "hh") else 8
            end += -end % size + size
            value = f"*(any_{'uint' if size == 4 else 'ulong'}*)({start} + {end - size})"
            if is_whole:
                values.append(value)
                return f"%{layout}{'l' if size == 8 else length}{kind}"
            narrowed = f"as_float((uint)real_converted({value}, F64, RN, F32))"
            values.append(f"as_double({value})" if self._device.doubles else narrowed)
            return f"%{layout}{kind}"

        literal = "".join(_escaped(_CONVERSION.sub(convert, template)))
        text = f"printf({', '.join([f'{chr(34)}{literal}{chr(34)}', *values])});"
        for result in call.results:
            if isinstance(result, Symbol):
                text += f" *(any_uint*)(local_memory + {self._places.address_of(result)}) = {len(values)};"
        return text

    def _text(self, argument: Operand) -> str | None:
        """The string literal that a call's parameter points to."""
        origin = self._origin(argument)
        if isinstance(origin, Symbol) and (variable := self._module.variables.get(origin.name)):
            return (
                initial_bytes(self._module, variable)[origin.offset :]
                .partition(b"\0")[0]
                .decode("utf-8", "replace")
            )
        return None

    def _origin(self, value: Operand) -> Operand | None:
        """The operand of which a parameter or a register is a copy, if there is only one."""
        instructions = self._flat.instructions
        given = [
            e.operands[1]
            for e in instructions
            if e.opcode == "st" and isinstance(value, Symbol) and e.operands[0] == Address(value, 0)
        ]
        for _ in instructions:
            if len(given) != 1 or isinstance(given[0], Symbol | Integer):
                break
            writers = [each for each in instructions if given[0] in results(each)]
            given = [each.operands[1] for each in writers if each.opcode in ("mov", "cvta")] * (
                len(writers) == 1
            )
        return given[0] if len(given) == 1 else None


def _escaped(text: str) -> Iterator[str]:
    for byte in text.encode():
        yield chr(byte) if 32 <= byte < 127 and chr(byte) not in '"\\?' else f"\\{byte:03o}"
