"""The cpu driver: compiles a CUDA kernel's PTX to vector code for the host, and checks every access.

Each line imports only from the lines below it:

    driver, preparing, module   the `Driver`; from a launch's arguments to a variant; a loaded PTX module
    compiler, dump              the list of passes; start reading here
    checking                    finds races, unset reads and misused barriers
    emit                        from the plan to LLVM IR
    transform, analysis         passes that change the graph; passes that record facts about it
    translate                   from PTX to the graph
    plan, graph                 what the passes work on
    instructions, runtime       arithmetic instructions; memory, threads and faults
    jit, idioms, llvm           compiling and writing LLVM IR
    binary, addresses           the compiler's input and output; the addresses that kernels see

Every fast path is guarded. Where a guard or a bounds check fails, the runtime makes the access lane by lane.
So if `(optimize false)` changes the result of a kernel without races, the driver has a bug.
"""

from yarpgpu_cpu.driver import CpuDriver

__all__ = ["CpuDriver"]
