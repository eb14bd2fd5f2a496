// Enough of the runtime's interface that usual host code can be read, so that its launches instantiate templates.
// Nothing here is ever called. A host function that needs more is left out of the compilation.
#pragma once
#include <float.h>
#include <limits.h>
#include <math.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/types.h>

#define CUDA_VERSION CUDART_VERSION
#define __CUDA_RUNTIME_H__

typedef enum cudaError {
    cudaSuccess, cudaErrorInvalidValue, cudaErrorMemoryAllocation, cudaErrorInitializationError,
    cudaErrorInvalidConfiguration = 9, cudaErrorInvalidPitchValue = 12, cudaErrorInvalidDevicePointer = 17,
    cudaErrorNoDevice = 100, cudaErrorInvalidDevice, cudaErrorNotReady = 600, cudaErrorLaunchFailure = 719,
    cudaErrorNotSupported = 801, cudaErrorUnknown = 999
} cudaError_t;
enum cudaMemcpyKind {
    cudaMemcpyHostToHost, cudaMemcpyHostToDevice, cudaMemcpyDeviceToHost, cudaMemcpyDeviceToDevice, cudaMemcpyDefault
};
typedef struct CUstream_st* cudaStream_t;
typedef struct CUevent_st* cudaEvent_t;
typedef struct cudaArray* cudaArray_t;
typedef cudaStream_t CUstream;
typedef unsigned long long CUdeviceptr, CUtexObject, CUsurfObject;
struct cudaPitchedPtr { void* ptr; size_t pitch, xsize, ysize; };
struct cudaExtent { size_t width, height, depth; };
struct cudaPos { size_t x, y, z; };
struct cudaDeviceProp {
    char name[256];
    size_t totalGlobalMem, totalConstMem, sharedMemPerBlock, sharedMemPerBlockOptin, sharedMemPerMultiprocessor;
    int major, minor, warpSize, regsPerBlock, multiProcessorCount, maxThreadsPerBlock, maxThreadsPerMultiProcessor;
    int maxThreadsDim[3], maxGridSize[3];
};
enum cudaFuncAttribute { cudaFuncAttributeMaxDynamicSharedMemorySize = 8, cudaFuncAttributePreferredSharedMemoryCarveout };
enum cudaFuncCache { cudaFuncCachePreferNone, cudaFuncCachePreferShared, cudaFuncCachePreferL1, cudaFuncCachePreferEqual };

const char* cudaGetErrorString(cudaError_t);
const char* cudaGetErrorName(cudaError_t);
#define __Y_CALL(name) template <class... Any> cudaError_t cuda##name(const Any&...);
__Y_CALL(GetLastError) __Y_CALL(PeekAtLastError) __Y_CALL(DeviceSynchronize) __Y_CALL(ThreadSynchronize)
__Y_CALL(GetDevice) __Y_CALL(SetDevice) __Y_CALL(GetDeviceCount) __Y_CALL(DeviceReset)
__Y_CALL(Malloc) __Y_CALL(MallocHost) __Y_CALL(MallocManaged) __Y_CALL(MallocPitch) __Y_CALL(MallocAsync)
__Y_CALL(Free) __Y_CALL(FreeHost) __Y_CALL(FreeAsync) __Y_CALL(Memset) __Y_CALL(MemsetAsync) __Y_CALL(Memset2D)
__Y_CALL(Memcpy) __Y_CALL(MemcpyAsync) __Y_CALL(Memcpy2D) __Y_CALL(Memcpy2DAsync) __Y_CALL(GetSymbolAddress)
__Y_CALL(MemcpyToSymbol) __Y_CALL(MemcpyToSymbolAsync) __Y_CALL(MemcpyFromSymbol)
__Y_CALL(GetDeviceProperties) __Y_CALL(FuncSetAttribute) __Y_CALL(FuncSetCacheConfig) __Y_CALL(DeviceSetCacheConfig)
__Y_CALL(StreamCreate) __Y_CALL(StreamDestroy) __Y_CALL(StreamSynchronize) __Y_CALL(StreamWaitEvent)
__Y_CALL(EventCreate) __Y_CALL(EventDestroy) __Y_CALL(EventRecord) __Y_CALL(EventSynchronize) __Y_CALL(EventElapsedTime)
