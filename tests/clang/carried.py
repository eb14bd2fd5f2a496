"""Clang's output, carried in a folder from a machine that has Clang to one that has only a GPU."""

import contextlib
import gzip
import json
import pickle

import pytest

from yarpgpu.program.compilers import CompileError, CompilerJob
from yarpgpu.program.compilers.clang import Clang
from yarpgpu.program.sources.architecture import Architecture


class CarriedClang(Clang):
    """Given the real Clang, it keeps each answer, and that for sm_`gpu`. Given None, it repeats them."""

    identity, label = "carried", "Clang"

    def __init__(self, real, folder, gpu):
        self.real, self.folder, self.gpu = real, folder, Architecture(gpu)
        folder.mkdir(exist_ok=True)

    def may_have(self, header):
        return self._answer(header, lambda: self.real.may_have(header))

    def compile(self, source, job):
        if self.real and job.architecture != self.gpu:
            with contextlib.suppress(CompileError):
                self.compile(source, CompilerJob(self.gpu))
        question = json.dumps([str(job.architecture), source.to_json()])
        return self._answer(question, lambda: self.real.compile(source, job))

    def _answer(self, question, ask):
        path = self.folder / self.key(question)
        if not path.exists():
            if not self.real:
                pytest.fail(f"{self.folder} lacks this output of Clang. Make it again from this commit.")
            try:
                answer = ask()
            except CompileError as error:
                answer = str(error)
            path.write_bytes(gzip.compress(pickle.dumps(answer), 3))
        answer = pickle.loads(gzip.decompress(path.read_bytes()))
        if isinstance(answer, str):
            raise CompileError(answer)
        return answer
