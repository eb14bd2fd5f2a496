"""Inputs and outputs for the kernels under test."""

import numpy as np


def noise(shape, dtype=np.int32, below=1000):
    return np.random.default_rng(7).integers(0, below, shape).astype(dtype)


def blank(shape, dtype=np.int32):
    """Filled with -1, so that a missing store shows."""
    return np.full(shape, -1).astype(dtype)
