// White where a pixel's gray, (r + g + b) / 3, is at least `level`, and black elsewhere.

extern "C" __device__ const char yarpgpu_input[] = "rgb";
extern "C" __device__ const char yarpgpu_output[] = "rgb";
extern "C" __device__ const char yarpgpu_access[] = "streaming";
extern "C" __device__ const char yarpgpu_default_args[] = "128";

extern "C" __global__ void FragmentProgram(int level, int w, int h, const unsigned char* in,
                                           unsigned char* out)
{
    size_t pixels = (size_t)w * h, stride = (size_t)blockDim.x * gridDim.x;
    for (size_t i = (size_t)blockIdx.x * blockDim.x + threadIdx.x; i < pixels; i += stride) {
        int gray = (in[3 * i] + in[3 * i + 1] + in[3 * i + 2]) / 3;
        out[3 * i] = out[3 * i + 1] = out[3 * i + 2] = gray >= level ? 255 : 0;
    }
}
