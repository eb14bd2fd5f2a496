// Rock, paper, scissors on a torus. automaton.py defines KINDS.
// Edit the rule while the window is open, and press r.

constexpr int THRESHOLD = 3; // A cell gives way to this many neighbours of the kind that beats it.

__global__ void step(int w, int h, const unsigned char* cells, unsigned char* next, unsigned* counts)
{
    // A block counts in shared memory first, so that few atomics compete for the totals.
    __shared__ unsigned tally[KINDS];
    int thread = threadIdx.y * blockDim.x + threadIdx.x;
    if (thread < KINDS) tally[thread] = 0;
    __syncthreads();

    int x = blockIdx.x * blockDim.x + threadIdx.x, y = blockIdx.y * blockDim.y + threadIdx.y;
    if (x < w && y < h) {
        const int columns[] = {x > 0 ? x - 1 : w - 1, x, x + 1 < w ? x + 1 : 0};
        const int rows[] = {y > 0 ? y - 1 : h - 1, y, y + 1 < h ? y + 1 : 0};
        int kind = cells[y * w + x], victor = (kind + 1) % KINDS, victors = 0;
        for (int row : rows)
            for (int column : columns) victors += cells[row * w + column] == victor;
        if (victors >= THRESHOLD) kind = victor;

        next[y * w + x] = kind;
        atomicAdd(&tally[kind], 1);
    }

    __syncthreads();
    if (thread < KINDS) atomicAdd(&counts[thread], tally[thread]);
}
