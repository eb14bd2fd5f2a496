// The camera kit's device code. It needs C++17 and no other header. docs/vision.md shows how to use it.
//
// A *source* is a picture that is computed where it is read: a struct with a size, `w` and `h`, a pixel type `P`,
// and `read<N>(x, rows)`, which gives N pixels from column x of each of the rows. An operation is a source that
// holds another. So a chain is one nested struct, and runs as one kernel with the rounding of each step kept.
//
// Integers are computed in fixed point, or with float operations whose rounding is spelled out. Every device
// therefore gives the same bytes, whatever the compiler may fuse.
#pragma once

#pragma push_macro("DEVICE")
#pragma push_macro("EACH")
#undef DEVICE
#undef EACH
#define DEVICE __device__ __forceinline__
#define EACH(i, count) _Pragma("unroll") for (int i = 0; i < (count); i++)

#include "vision/image.cuh"
#include "vision/filters.cuh"
#include "vision/colour.cuh"
#include "vision/geometry.cuh"
#include "vision/output.cuh"
#include "vision/measure.cuh"
#include "vision/boxes.cuh"

#pragma pop_macro("EACH")
#pragma pop_macro("DEVICE")
