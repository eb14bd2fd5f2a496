"""Every exception and warning that yarpgpu raises."""

from __future__ import annotations


class Error(Exception):
    """Base of all yarpgpu errors. The message gives the place, the offending value and the next step."""


class ConfigError(Error):
    """A configuration cannot be parsed, or holds a value that makes no sense."""

    def __init__(self, message: str, *, line: int | None = None, column: int | None = None) -> None:
        super().__init__(message)
        self.line = line
        """Counted from 1, like `column`. Both are None unless the fault is in a text."""
        self.column = column


class DeviceError(Error):
    """A device does not open, is closed, or refuses an operation."""


class SetupError(DeviceError):
    """The hardware is present, but the software that drives it is missing or broken.

    `(device auto)` warns about this failure, where it only logs others.
    """


class ProgramError(Error):
    """A program cannot be found, read, compiled or run by this device."""


class ArgumentError(Error):
    """A call was refused before anything was launched."""


class ImageError(Error):
    """An image file cannot be read or written."""


class KernelFault(Error):
    """A kernel failed while it ran. An attribute is None where the driver cannot tell."""

    def __init__(
        self,
        message: str,
        *,
        kernel: str | None = None,
        block: tuple[int, int, int] | None = None,
        thread: tuple[int, int, int] | None = None,
        argument: str | None = None,
        offset: int | None = None,
        file: str | None = None,
        line: int | None = None,
        idle: bool = False,
    ) -> None:
        super().__init__(message)
        self.kernel = kernel
        self.block = block
        self.thread = thread
        self.argument = argument
        """The parameter or variable whose bounds were overrun."""
        self.offset = offset
        """Bytes from the start of `argument`; negative before it."""
        self.file = file
        self.line = line
        self.idle = idle
        """No kernel was under way: the worker of `isolated` ended for another reason."""


class YarpgpuWarning(UserWarning):
    """The call went ahead, but probably not as the caller meant it."""
