"""A kernel that copies a few words to page-locked memory.

A copy between two kernels hands the stream to the copy engine and back, which leaves the GPU idle for
longer than this kernel runs.
"""

from __future__ import annotations

import struct

LARGEST = 4096
"""Bytes: a word for each thread of one block."""

PTX = b"""
.version 6.0
.target sm_50
.address_size 64
.visible .entry small_read(.param .u64 destination, .param .u64 source)
{
    .reg .b32 %word, %thread;
    .reg .b64 %to, %from;
    ld.param.u64 %to, [destination];
    ld.param.u64 %from, [source];
    mov.u32 %thread, %tid.x;
    mad.wide.u32 %to, %thread, 4, %to;
    mad.wide.u32 %from, %thread, 4, %from;
    ld.global.b32 %word, [%from];
    st.global.b32 [%to], %word;
    ret;
}
"""

pack = struct.Struct("<QQ").pack
