"""Records a GPU's answers. From tests/, with ptxas on PATH and a GPU of compute capability 9.0:

    python -m referee.record

It calls the CUDA driver directly, so that the answers owe nothing to the code under test.
"""

import argparse
import re
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path

import numpy as np
from referee import answers, kernels
from referee.cases import all_cases, batches
from referee.operands import operands


@cache
def assemble(ptx):
    """A cubin, or else the lines that ptxas objects to."""
    with tempfile.TemporaryDirectory() as folder:
        source, cubin = Path(folder, "cases.ptx"), Path(folder, "cases.cubin")
        source.write_text(ptx)
        command = ["ptxas", "-arch=sm_90", "--fmad=false", source, "-o", cubin]
        done = subprocess.run(command, capture_output=True, text=True)
        if not done.returncode:
            return cubin.read_bytes(), []
    lines = [
        ptx.splitlines()[int(number) - 1]
        for number in re.findall(r"line (\d+); (?:error|fatal)", done.stderr)
    ]
    if not lines:
        raise RuntimeError(done.stderr)
    return None, lines


def accepted(cases):
    """Those that ptxas takes."""
    while objections := "\n".join(assemble(kernels.kernel(cases))[1]):
        remaining = [case for case in cases if case.text + ";" not in objections]
        if remaining == cases:
            raise RuntimeError(f"ptxas refuses the code around the cases:\n{objections}")
        cases = remaining
    return cases


class Gpu:
    def __init__(self):
        from cuda.bindings import driver

        self.driver = driver
        self.call("cuInit", 0)
        device = self.call("cuDeviceGet", 0)
        self.call("cuCtxSetCurrent", self.call("cuDevicePrimaryCtxRetain", device))
        self.name = self.call("cuDeviceGetName", 100, device).split(b"\0")[0].decode()

    def call(self, name, *arguments):
        status, *results = getattr(self.driver, name)(*arguments)
        if int(status):
            raise RuntimeError(f"{name}: {status!r}")
        return results[0] if results else None

    def launch(self, ptx, operands, results, count, grid, block):
        module = self.call("cuModuleLoadData", assemble(ptx)[0])
        source, target = (self.call("cuMemAlloc", array.nbytes) for array in (operands, results))
        self.call("cuMemcpyHtoD", source, operands.ctypes.data, operands.nbytes)
        values = np.array([int(source), int(target), count], np.uint64)
        pointers = np.array([values.ctypes.data + 8 * index for index in range(3)], np.uint64)
        function = self.call("cuModuleGetFunction", module, b"run")
        self.call("cuLaunchKernel", function, *grid, 1, block, 1, 1, 0, 0, pointers.ctypes.data, 0)
        self.call("cuMemcpyDtoH", results.ctypes.data, target, results.nbytes)
        for address in (source, target):
            self.call("cuMemFree", address)
        self.call("cuModuleUnload", module)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--output", default=answers.PATH)
    parser.add_argument("--depth", type=int, default=1, help="multiplies the number of random operands")
    options = parser.parse_args()
    gpu, results = Gpu(), {}
    with ThreadPoolExecutor() as pool:
        for batch in filter(None, pool.map(accepted, batches(all_cases(), 64))):
            tables = [operands(case, options.depth) for case in batch]
            results.update(zip(batch, kernels.run(gpu.launch, batch, tables), strict=True))
    version = subprocess.run(["ptxas", "--version"], capture_output=True, text=True, check=True).stdout
    about = {
        "gpu": gpu.name,
        "driver": gpu.call("cuDriverGetVersion"),
        "ptxas": re.search(r"V([\d.]+)", version)[1],
        "depth": options.depth,
    }
    refused = [case.text for case in all_cases() if case not in results]
    answers.save(options.output, about, results, refused)
    print(f"{about}: recorded {len(results)} statements; ptxas refused {len(refused)}")


if __name__ == "__main__":
    main()
