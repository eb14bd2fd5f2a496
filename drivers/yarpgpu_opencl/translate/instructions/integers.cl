// What integers.py calls. With constant operands, a compiler folds each of these to a few instructions.

INLINE ulong bits_below(uint count) { return count < 64 ? (1ul << count) - 1 : ~0ul; }

INLINE long bits_signed(long word, uint start, uint count)
{
    if (!count) return 0;
    uint above = 64 - min(count, 64u);
    return (long)((ulong)(word >> min(start, 63u)) << above) >> above;
}

INLINE ulong bits_inserted(ulong field, ulong word, uint start, uint count)
{
    ulong mask = start < 64 ? bits_below(count) << start : 0;
    return (field << start & mask) | (word & ~mask);
}

INLINE ulong bits_reversed(ulong word)
{
    ulong mask = ~0ul;
#pragma unroll
    for (int step = 32; step; step /= 2) {
        mask ^= mask << step;
        word = (word >> step & mask) | (word << step & ~mask);
    }
    return word;
}

INLINE uint bits_by_table(uint a, uint b, uint c, uint table)
{
    uint result = 0;
#pragma unroll
    for (int row = 0; row < 8; row++)
        if (table >> row & 1) result |= (row & 4 ? a : ~a) & (row & 2 ? b : ~b) & (row & 1 ? c : ~c);
    return result;
}

INLINE uint bits_permuted(uint low, uint high, uint picks)
{
    uint result = 0;
#pragma unroll
    for (int n = 0; n < 4; n++) {
        uint pick = picks >> 4 * n, byte = (pick & 4 ? high : low) >> 8 * (pick & 3) & 255;
        result |= (pick & 8 ? (byte >> 7) * 255 : byte) << 8 * n;
    }
    return result;
}

// The place of the nth set bit from `start`, which is downwards for a negative n.
INLINE uint bits_nth_set(uint word, uint start, int n)
{
    if (n == INT_MIN) return 0;
    if (!n) return start < 32 && word >> start & 1 ? start : ~0u;
    for (int step = n < 0 ? -1 : 1; start < 32; start += step)
        if (word >> start & 1 && !(n -= step)) return start;
    return ~0u;
}

INLINE ulong bits_sum(ulong a, ulong b, bool one, int width, bool sets_carry, bool* carry)
{
    ulong sum = a + b + one;
    if (sets_carry) *carry = width == 32 ? sum >> 32 : sum < a || (one && sum == a);
    return sum;
}
