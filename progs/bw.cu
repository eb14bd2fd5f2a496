// Black and white: each channel becomes (r + g + b) / 3.

extern "C" {
__device__ const char yarpgpu_input[] = "rgb";
__device__ const char yarpgpu_output[] = "rgb";
__device__ const char yarpgpu_access[] = "streaming";
}

extern "C" __global__ void FragmentProgram(int w, int h, const unsigned char* in, unsigned char* out) {
    for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < w * h; i += gridDim.x * blockDim.x) {
        unsigned char gray = (in[3 * i] + in[3 * i + 1] + in[3 * i + 2]) / 3;
        out[3 * i] = out[3 * i + 1] = out[3 * i + 2] = gray;
    }
}
