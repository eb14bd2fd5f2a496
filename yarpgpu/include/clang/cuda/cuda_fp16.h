// IEEE's 16-bit floats.
#pragma once

#define __Y_H __half
#define __Y_H2 __half2
#define __Y_NUMBER _Float16
#define __Y_NAMED(before, after) before##half##after
#include "../builtin/short_floats.h"

typedef __half half;
typedef __half2 half2;
#define CUDART_INF_FP16 __ushort_as_half(0x7c00)
#define CUDART_MAX_NORMAL_FP16 __ushort_as_half(0x7bff)
