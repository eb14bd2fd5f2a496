// 16-bit floats with the range of a float.
#pragma once
#include "cuda_fp16.h"

#define __Y_H __nv_bfloat16
#define __Y_H2 __nv_bfloat162
#define __Y_NUMBER __bf16
#define __Y_NAMED(before, after) before##bfloat16##after
#include "../builtin/short_floats.h"

typedef __nv_bfloat16 nv_bfloat16;
typedef __nv_bfloat162 nv_bfloat162;
#define CUDART_INF_BF16 __ushort_as_bfloat16(0x7f80)
#define CUDART_MAX_NORMAL_BF16 __ushort_as_bfloat16(0x7f7f)
