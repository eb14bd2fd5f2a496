// Swaps red and blue: RGB becomes BGR, and BGR becomes RGB.

extern "C" __device__ const char yarpgpu_input[] = "rgb";
extern "C" __device__ const char yarpgpu_output[] = "rgb";
extern "C" __device__ const char yarpgpu_access[] = "streaming";

extern "C" __global__ void FragmentProgram(int w, int h, const unsigned char* in, unsigned char* out)
{
    size_t pixels = (size_t)w * h, stride = (size_t)blockDim.x * gridDim.x;
    for (size_t i = (size_t)blockIdx.x * blockDim.x + threadIdx.x; i < pixels; i += stride) {
        unsigned char r = in[3 * i], g = in[3 * i + 1], b = in[3 * i + 2];
        out[3 * i] = b;
        out[3 * i + 1] = g;
        out[3 * i + 2] = r;
    }
}
