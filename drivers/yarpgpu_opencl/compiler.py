"""Builds OpenCL C for one device, and describes the result.

A typedef or an enum among the parameters costs one more build, and a struct two. Division and square roots
are rounded correctly where the device offers that.
"""

from __future__ import annotations

import re
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from yarpgpu.driver import Code, Compiled, KernelInfo, ProgramError, SourceText
from yarpgpu_opencl import choice, cl, conditions, macros, members, signatures
from yarpgpu_opencl.scan import Scan

_TEXT = "<text>"
_NO_PARAMETERS = re.compile(
    r"""^[ \t]*\#.* | "(?:\\.|[^"\\\n]){0,4096}"  # Left as they are: directives and strings.
      | (\b(?:__)?kernel\b [^;{}\#]{0,500}? \(\s*) (?:void)? (\s*\)\s*[{;])""",
    re.MULTILINE | re.VERBOSE,
)
# NVIDIA reports up to this much local memory for a kernel that has none.
_LOCAL_MEMORY_NOISE = 16


class BuildError(ProgramError):
    """The message is the compiler's log."""


class ClCompiler:
    def __init__(self, context: Any, device: Any) -> None:
        self._context = context
        self._device = device
        self._options = b"-cl-kernel-arg-info -w"
        if device.single_fp_config & cl.device_fp_config.CORRECTLY_ROUNDED_DIVIDE_SQRT:
            self._options += b" -cl-fp32-correctly-rounded-divide-sqrt"  # As on the other drivers.
        self._last: tuple[str, Any] | None = None
        """What `compile` built, which `load` is about to ask for."""

    def compile(self, source: SourceText) -> Compiled:
        if (threads := source.declarations.get("threads", "exact")) not in ("exact", "rounded"):
            raise ProgramError(f"{source.name} declares threads {threads!r}; use exact or rounded")
        text = _whole_text(source)
        if choice.is_nvidia(self._device):
            text = _NO_PARAMETERS.sub(
                lambda m: f"{m[1]}int {signatures.FILLER}{m[2]}" if m[1] else m[0], text
            )
        data = text.encode("utf-8", "replace")
        text = data.decode()
        try:
            program = self.build(text)
        except BuildError as error:
            log = re.sub(r"(?m)^\(\): Warning: .*\n", "", str(error))  # NVIDIA has one for each kernel.
            log = re.sub(r"<kernel>:(\d+)", lambda found: _obey_lines(text, int(found[1])), log)
            log = re.sub(rf"{_TEXT}:(\d+)", lambda found: source.place(int(found[1])), log)
            raise ProgramError(f"{source.name} does not compile:\n{log}") from None
        self._last = text, program
        has_kernels = program.get_info(cl.program_info.NUM_KERNELS)
        kernels = cl.Program(program).all_kernels() if has_kernels else []
        compiled_text = conditions.active(source.bare_text, {kernel.function_name for kernel in kernels})
        kernels = [kernel for kernel in kernels if not kernel.function_name.startswith(conditions.MARK)]
        arguments = [signatures.arguments_of(kernel) for kernel in kernels]

        def run(probe: str, count: int) -> list[int] | None:
            return self._run(text + probe, count)

        names = {argument.type_name for each in arguments for argument in each if argument.is_supported}
        expand = partial(macros.expanded, run=self._run)
        defined = "\n".join([*_defines(source), compiled_text])
        types = members.with_fields(signatures.resolve(names, run), defined, run, expand)
        scan = Scan(compiled_text, source.defines)
        infos = []
        for kernel, each in zip(kernels, arguments, strict=True):
            # PoCL renames what has the name of a built-in function, such as a kernel called `step`.
            name = kernel.function_name.removeprefix("_cl_")
            indexing = scan.indexing(name)
            required = tuple(self._ask(kernel, "COMPILE_WORK_GROUP_SIZE"))
            local = self._ask(kernel, "LOCAL_MEM_SIZE")
            infos.append(
                KernelInfo(
                    kernel.function_name,
                    name,
                    signatures.parameters(each, types),
                    required_block=required if any(required) else None,
                    static_shared_bytes=local if local > _LOCAL_MEMORY_NOISE or scan.has_local(name) else 0,
                    indexing=replace(indexing, exact=False) if threads == "rounded" else indexing,
                )
            )
        code = Code(source.language, data, source.name, is_repeatable=b"printf" not in data)
        return Compiled(code, tuple(infos))

    def build(self, text: str, options: str = "") -> Any:
        if self._last and self._last[0] == text:
            return self._last[1]
        # `Program.build` would load a cached binary, which has no argument info, and warn of any log.
        program = cl._cl._Program(self._context, text)
        try:
            program._build(b" ".join([self._options, *options.encode().split()]), [self._device])
        except cl.Error as error:
            if error.code != cl.status_code.BUILD_PROGRAM_FAILURE:
                raise
            log = program.get_build_info(self._device, cl.program_build_info.LOG)
            raise BuildError(log.strip("\0 \n")) from None
        return program

    def _ask(self, kernel: Any, what: str) -> Any:
        return kernel.get_work_group_info(getattr(cl.kernel_work_group_info, what), self._device)

    def _run(self, text: str, count: int) -> list[int] | None:
        """The numbers that the probe in a text writes, or None where it does not compile."""
        try:
            kernel = cl.Kernel(self.build(text), signatures.PROBE)
        except BuildError:
            return None
        queue = cl.CommandQueue(self._context)  # Its own queue, so the probe waits for no kernel.
        answers = np.empty(count, np.uint32)
        buffer = cl.Buffer(self._context, cl.mem_flags.WRITE_ONLY, answers.nbytes)
        kernel.set_arg(0, buffer)
        cl.enqueue_nd_range_kernel(queue, kernel, (1,), (1,))
        cl.enqueue_copy(queue, answers, buffer)
        return list(map(int, answers))


def _obey_lines(text: str, line: int) -> str:
    """The place of a line by the #line directives before it, which NVIDIA's logs ignore."""
    file, number = "<kernel>", 1
    for earlier in text.split("\n")[: line - 1]:
        directive = re.fullmatch(r'#line (\d+)(?: "(.*)")?', earlier)
        file, number = (directive[2] or file, int(directive[1])) if directive else (file, number + 1)
    return f"{file}:{number}"


def _defines(source: SourceText) -> list[str]:
    return [f"#define {name} {value}" for name, value in source.defines.items()]


def _whole_text(source: SourceText) -> str:
    """The options are written into the text, so no value has to survive the parser of build options."""
    lines = [] if source.fmad else ["#pragma OPENCL FP_CONTRACT OFF"]
    lines += ['#line 1 "defines"', *_defines(source)]
    return "\n".join([*lines, f'#line 1 "{_TEXT}"', conditions.marked(source.text), ""])
