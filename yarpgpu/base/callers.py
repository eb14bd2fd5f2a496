"""Who a device call is made for, where several threads work as one."""

from __future__ import annotations

import threading
from contextvars import ContextVar

working_for: ContextVar[threading.Thread | None] = ContextVar("working_for", default=None)


def caller() -> threading.Thread:
    """The current thread, or the one thread that stands for all those of its pipeline."""
    return working_for.get() or threading.current_thread()
