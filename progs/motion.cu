// The absolute difference of two frames, channel by channel: black where nothing changed.

extern "C" __device__ const char yarpgpu_input[] = "rgb";
extern "C" __device__ const char yarpgpu_output[] = "rgb";
extern "C" __device__ const char yarpgpu_access[] = "streaming";

extern "C" __global__ void FragmentProgram(int w, int h, const unsigned char* before,
                                           const unsigned char* after, unsigned char* out)
{
    size_t pixels = (size_t)w * h, stride = (size_t)blockDim.x * gridDim.x;
    for (size_t i = (size_t)blockIdx.x * blockDim.x + threadIdx.x; i < pixels; i += stride) {
        int r = abs(after[3 * i] - before[3 * i]);
        int g = abs(after[3 * i + 1] - before[3 * i + 1]);
        int b = abs(after[3 * i + 2] - before[3 * i + 2]);
        out[3 * i] = r;
        out[3 * i + 1] = g;
        out[3 * i + 2] = b;
    }
}
