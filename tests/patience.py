import os

PATIENCE = float(os.environ.get("YARPGPU_TEST_PATIENCE", "120"))
"""Seconds to wait for a process that starts CUDA. `make sanitize` allows more."""
