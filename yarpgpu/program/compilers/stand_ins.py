"""Stand-ins for the standard headers that device code commonly includes. NVRTC comes with none.

Its maths, `printf`, `malloc`, `memcpy` and `size_t` are built in, so most only have to exist.
"""

import ctypes


def _macros(**values: object) -> str:
    return "".join(f"#ifndef {name}\n#define {name} {value}\n#endif\n" for name, value in values.items())


def _in_std(names: str) -> str:
    return "namespace std {" + "".join(f" using ::{name};" for name in names.split()) + " }"


# int64_t is `long long`, as CCCL's headers have it under NVRTC; `long` would clash with them.
_INTEGERS = {8: "char", 16: "short", 32: "int", 64: "long long"}
_INTEGER_TYPES = {
    f"{u}int{kind}{bits}_t": f"{'unsigned' if u else 'signed'} {name}"
    for bits, name in _INTEGERS.items()
    for u in ("", "u")
    for kind in ("", "_least")
} | {
    "intptr_t": "long long",
    "uintptr_t": "unsigned long long",
    "intmax_t": "long long",
    "uintmax_t": "unsigned long long",
}
_STDINT = "".join(f"typedef {type_} {name};\n" for name, type_ in _INTEGER_TYPES.items()) + _macros(
    **{f"INT{bits}_MAX": 2 ** (bits - 1) - 1 for bits in _INTEGERS},
    **{f"INT{bits}_MIN": f"(-INT{bits}_MAX - 1)" for bits in _INTEGERS},
    **{f"UINT{bits}_MAX": f"{2**bits - 1}{'U' * (bits >= 32)}" for bits in _INTEGERS},
    SIZE_MAX="UINT64_MAX",
)
_ULONG_MAX = ctypes.c_ulong(-1).value  # NVRTC's `long` is the host's.
_LIMITS = _macros(
    CHAR_BIT=8, SCHAR_MIN="(-128)", SCHAR_MAX=127, UCHAR_MAX=255,
    SHRT_MIN="(-32768)", SHRT_MAX=32767, USHRT_MAX=65535,
    INT_MIN="(-INT_MAX - 1)", INT_MAX=2**31 - 1, UINT_MAX=f"{2**32 - 1}U",
    LONG_MIN="(-LONG_MAX - 1)", LONG_MAX=f"{_ULONG_MAX // 2}L", ULONG_MAX=f"{_ULONG_MAX}UL",
    LLONG_MIN="(-LLONG_MAX - 1)", LLONG_MAX=f"{2**63 - 1}LL", ULLONG_MAX=f"{2**64 - 1}ULL",
)  # fmt: skip
_FLOAT = _macros(
    FLT_MIN="0x1p-126f", FLT_MAX="0x1.fffffep127f", FLT_EPSILON="0x1p-23f",
    DBL_MIN="0x1p-1022", DBL_MAX="0x1.fffffffffffffp1023", DBL_EPSILON="0x1p-52",
)  # fmt: skip
_MATH = _macros(
    INFINITY="__int_as_float(0x7f800000)", NAN="__int_as_float(0x7fc00000)",
    HUGE_VALF="INFINITY", HUGE_VAL="((double)INFINITY)",
    M_E=2.718281828459045, M_LOG2E=1.4426950408889634, M_LOG10E=0.4342944819032518,
    M_LN2=0.6931471805599453, M_LN10=2.302585092994046, M_PI=3.141592653589793, M_PI_2="(M_PI / 2)",
    M_PI_4="(M_PI / 4)", M_1_PI=0.3183098861837907, M_2_PI="(M_1_PI * 2)", M_2_SQRTPI=1.1283791670955126,
    M_SQRT2=1.4142135623730951, M_SQRT1_2="(M_SQRT2 / 2)",
)  # fmt: skip
_MATH_FUNCTIONS = """abs acos acosh asin asinh atan atan2 atanh cbrt ceil copysign cos cosh erf erfc exp exp2
    expm1 fabs floor fma fmax fmin fmod frexp hypot isfinite isinf isnan ldexp lgamma log log10 log1p log2
    lrint lround modf nearbyint pow rint round signbit sin sinh sqrt tan tanh tgamma trunc"""

# Each C header: its text, and the names that its C++ twin puts in std.
_C_HEADERS = {
    "assert": ("#ifdef NDEBUG\n#undef assert\n#define assert(condition) ((void)0)\n#endif", ""),
    "float": (_FLOAT, ""),
    "inttypes": ("#include <stdint.h>", " ".join(_INTEGER_TYPES)),
    "limits": (_LIMITS, ""),
    "math": (_MATH, _MATH_FUNCTIONS),
    "stdbool": ("", ""),
    "stddef": ("", "size_t ptrdiff_t"),
    "stdint": (_STDINT, " ".join(_INTEGER_TYPES)),
    "stdio": ("", "printf size_t"),
    "stdlib": ("", "abs malloc free size_t"),
    "string": ("", "memcpy memset size_t"),
}

STAND_INS = {f"{name}.h": text for name, (text, _) in _C_HEADERS.items()} | {
    f"c{name}": f"#include <{name}.h>\n{_in_std(names)}" for name, (_, names) in _C_HEADERS.items()
}
