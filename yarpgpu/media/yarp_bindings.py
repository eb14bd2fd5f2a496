"""Finds YARP's Python bindings, and tells their objects from others."""

from __future__ import annotations

import ctypes
import functools
import sys
from typing import Any

from yarpgpu.errors import SetupError

_INSTALL = (
    "install conda-forge's yarp-python: `conda install -c conda-forge yarp-python`, or "
    "`.ci/install-yarp VENV` in a clone"
)


def load() -> Any:
    """The module `yarp`, or a SetupError that says how to get it."""
    try:
        import yarp
    except Exception as error:  # PyPI's package of that name may fail in any way.
        raise SetupError(f"YARP's Python bindings do not import ({error}); {_INSTALL}") from error
    if not hasattr(yarp, "BufferedPortImageRgb"):
        place = getattr(yarp, "__file__", None) or next(iter(yarp.__path__))
        raise SetupError(
            f"`import yarp` finds {place}, which is not YARP's bindings. PyPI's yarp is an unrelated "
            f"package: `pip uninstall yarp`, and {_INSTALL}"
        )
    return yarp


class _Bytes(ctypes.Structure):
    """As in yarp/os/Bytes.h. The bindings give only a pointer to one."""

    _fields_ = (("data", ctypes.c_void_p), ("length", ctypes.c_size_t))


_ExpectBlock = ctypes.CFUNCTYPE(ctypes.c_bool, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_size_t)
_EXPECT_BLOCK = 2
"""Its place in the virtual table. In the headers of YARP 3.1 to 4.0, it follows the destructor's two."""
_libc = functools.cache(lambda: ctypes.CDLL(None))


def envelope_of(connection: Any) -> Any:
    """The envelope of a ConnectionReader's current message, as a yarp.Bottle, or None.

    `Port.getEnvelope` would give the last envelope from any of the port's connections.
    """
    pointer = connection.readEnvelope()
    pointer.disown()  # The bindings cannot free it, and would print so for every message.
    span = _Bytes.from_address(int(pointer))
    text = ctypes.string_at(span.data, span.length) if span.length else b""
    _libc().free(ctypes.byref(span))
    envelope = load().Bottle(text.decode(errors="replace"))
    return envelope if envelope.size() else None


def read_block(connection: Any, address: int, size: int) -> bool:
    """Call `ConnectionReader.expectBlock`, which through the bindings could only fill a copy of a string.

    The call goes through the object's virtual table, so `check_reading` must come first.
    """
    this = int(connection.this)
    return bool(ctypes.POINTER(_ExpectBlock).from_address(this)[_EXPECT_BLOCK](this, address, size))


def check_reading() -> None:
    """Raise SetupError unless YARP's version, or the method's symbol, shows that `read_block` is safe."""
    yarp = load()
    version = getattr(yarp, "YARP_VERSION_MAJOR", 0), getattr(yarp, "YARP_VERSION_MINOR", 0)
    if (3, 1) <= version <= (4, 0):
        return
    symbol = (ctypes.c_char_p * 4)()  # A Dl_info, whose third field is the name.

    def look(self: Any, connection: Any) -> bool:
        method = ctypes.POINTER(ctypes.c_void_p).from_address(int(connection.this))[_EXPECT_BLOCK]
        _libc().dladdr(ctypes.c_void_p(method), symbol)
        return True

    yarp.Portable.copyPortable(yarp.Bottle("1"), type("Probe", (yarp.PortReader,), {"read": look})())
    if not (symbol[2] or b"").endswith(b"11expectBlockEPcm"):
        raise SetupError(
            f"yarpgpu cannot read ports with YARP {getattr(yarp, 'YARP_VERSION', 'of this version')}, whose "
            "ConnectionReader has another layout; run `conda install -c conda-forge yarp-python=3.12`"
        )


def is_a(value: object, name: str) -> bool:
    """Whether `value` is of YARP's class `name`. This never imports the bindings."""
    return isinstance(value, getattr(sys.modules.get("yarp"), name, ()))
