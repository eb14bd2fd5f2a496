"""The file of recorded answers: xz around a line of JSON, then each case's values and flags as raw bytes."""

import json
import lzma
from pathlib import Path
from typing import NamedTuple

import numpy as np
from referee.cases import width
from referee.kernels import has_flag

PATH = Path(__file__).with_name("answers.xz")


class Answers(NamedTuple):
    about: dict
    """The GPU, its driver and ptxas, and the `depth` of the operands."""
    results: dict
    """For each statement, a row of values and a row of flags."""
    refused: list
    """Statements that ptxas does not take for sm_90."""


def save(path, about, results, refused):
    """`results` maps each Case to its rows."""
    index, chunks = [], []
    for case, (values, flags) in results.items():
        size = max(1, width(case.lowering.results[0]) // 8)
        index.append([case.text, len(values), size, has_flag(case)])
        # Bytes of like significance lie together, which compresses much better.
        chunks.append(values.astype(f"<u{size}").view(np.uint8).reshape(-1, size).T.tobytes())
        chunks.append(flags.astype(np.uint8).tobytes() * has_flag(case))
    head = json.dumps({"about": about, "refused": refused, "index": index}).encode()
    Path(path).write_bytes(lzma.compress(b"".join([head, b"\n", *chunks])))


def load(path=PATH):
    line, _, rest = lzma.decompress(Path(path).read_bytes()).partition(b"\n")
    head, data, results = json.loads(line), np.frombuffer(rest, np.uint8), {}
    for text, count, size, flagged in head["index"]:
        planes, flags, data = np.split(data, [count * size, count * (size + flagged)])
        results[text] = rows = np.zeros((2, count), np.uint64)
        rows[0] = planes.reshape(size, count).T.copy().view(f"<u{size}").ravel()
        rows[1, : len(flags)] = flags
    return Answers(head["about"], results, head["refused"])
