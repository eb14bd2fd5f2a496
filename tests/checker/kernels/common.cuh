// The line above each kernel gives its blocks, its threads, and what is wrong with it. A kernel with a fault
// is built twice: with FAULTY it has the fault, and without it is correct. "here" marks the lines to report.
#ifdef FAULTY
#define MEND(...)
#define EITHER(faulty, correct) faulty
#else
#define MEND(...) __VA_ARGS__
#define EITHER(faulty, correct) correct
#endif

// `in` has n random numbers below 1000, `out` has n zeros, and `raw` has n ints that nothing has set.
#define KERNEL(name) extern "C" __global__ void name(const int* in, int* out, int* raw, int n)
#define T ((int)threadIdx.x)
#define I ((int)(blockIdx.x * blockDim.x + threadIdx.x))
#define LANE (T % 32)
#define FULL 0xffffffffu
