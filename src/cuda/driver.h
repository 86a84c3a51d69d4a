/* The part of the CUDA driver that the library uses, declared here so that building needs no toolkit.
 * Names are those of cuda.h, and tests/test_declarations.py holds every one against it. */
#pragma once

#include "parts/tensor_map.h"

#include "warpknit.h"

typedef int CUdevice;
typedef unsigned long long CUdeviceptr;
typedef struct CUctx_st *CUcontext;
typedef struct CUmod_st *CUmodule;
typedef struct CUfunc_st *CUfunction;
typedef struct CUstream_st *CUstream;
typedef struct CUevent_st *CUevent;
typedef struct CUgraph_st *CUgraph;
typedef struct CUgraphExec_st *CUgraphExec;
typedef tensor_map CUtensorMap;

typedef enum {
    CUDA_SUCCESS = 0,
    CUDA_ERROR_INVALID_VALUE = 1,
    CUDA_ERROR_OUT_OF_MEMORY = 2,
    CUDA_ERROR_NOT_INITIALIZED = 3,
    CUDA_ERROR_STUB_LIBRARY = 34,
    CUDA_ERROR_NO_DEVICE = 100,
    CUDA_ERROR_INVALID_IMAGE = 200,
    CUDA_ERROR_INVALID_CONTEXT = 201,
    CUDA_ERROR_NO_BINARY_FOR_GPU = 209,
    CUDA_ERROR_INVALID_PTX = 218,
    CUDA_ERROR_UNSUPPORTED_PTX_VERSION = 222,
    CUDA_ERROR_NOT_FOUND = 500,
    CUDA_ERROR_SYSTEM_DRIVER_MISMATCH = 803
} CUresult;

typedef enum {
    CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK = 1,
    CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT = 16,
    CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE = 38,
    CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR = 39,
    CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR = 75,
    CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR = 76,
    CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR = 81,
    CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN = 97
} CUdevice_attribute;

typedef enum {
    CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK = 0,
    CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES = 1,
    CU_FUNC_ATTRIBUTE_LOCAL_SIZE_BYTES = 3,
    CU_FUNC_ATTRIBUTE_NUM_REGS = 4,
    CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES = 8
} CUfunction_attribute;

typedef enum { CU_JIT_ERROR_LOG_BUFFER = 5, CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES = 6 } CUjit_option;

typedef enum {
    CU_POINTER_ATTRIBUTE_MEMORY_TYPE = 2,
    CU_POINTER_ATTRIBUTE_IS_MANAGED = 8,
    CU_POINTER_ATTRIBUTE_RANGE_START_ADDR = 11,
    CU_POINTER_ATTRIBUTE_RANGE_SIZE = 12
} CUpointer_attribute;

enum { CU_MEMHOSTALLOC_PORTABLE = 1 };
typedef enum { CU_MEMORYTYPE_HOST = 1, CU_MEMORYTYPE_DEVICE = 2 } CUmemorytype;
typedef enum { CU_STREAM_NON_BLOCKING = 1 } CUstream_flags;
typedef enum { CU_EVENT_DEFAULT = 0 } CUevent_flags;
typedef enum { CU_STREAM_CAPTURE_STATUS_NONE = 0, CU_STREAM_CAPTURE_STATUS_ACTIVE = 1 } CUstreamCaptureStatus;

typedef enum {
    CU_STREAM_CAPTURE_MODE_GLOBAL = 0,
    CU_STREAM_CAPTURE_MODE_THREAD_LOCAL = 1,
    CU_STREAM_CAPTURE_MODE_RELAXED = 2
} CUstreamCaptureMode;

typedef enum {
    CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION = 4,
    CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION = 6
} CUlaunchAttributeID;

typedef struct {
    CUlaunchAttributeID id;
    union {
        _Alignas(8) char pad[64];
        struct {
            unsigned x, y, z;
        } clusterDim;
        int programmaticStreamSerializationAllowed;
    } value;
} CUlaunchAttribute;

typedef struct {
    unsigned gridDimX, gridDimY, gridDimZ;
    unsigned blockDimX, blockDimY, blockDimZ;
    unsigned sharedMemBytes;
    CUstream hStream;
    CUlaunchAttribute *attrs;
    unsigned numAttrs;
} CUlaunchConfig;

typedef enum {
    CU_TENSOR_MAP_DATA_TYPE_UINT8 = 0,
    CU_TENSOR_MAP_DATA_TYPE_UINT16 = 1,
    CU_TENSOR_MAP_DATA_TYPE_UINT32 = 2
} CUtensorMapDataType;

typedef enum {
    CU_TENSOR_MAP_SWIZZLE_NONE = 0,
    CU_TENSOR_MAP_SWIZZLE_32B = 1,
    CU_TENSOR_MAP_SWIZZLE_64B = 2,
    CU_TENSOR_MAP_SWIZZLE_128B = 3
} CUtensorMapSwizzle;

typedef enum { CU_TENSOR_MAP_INTERLEAVE_NONE = 0 } CUtensorMapInterleave;
typedef enum { CU_TENSOR_MAP_L2_PROMOTION_L2_128B = 2 } CUtensorMapL2promotion;
typedef enum { CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE = 0 } CUtensorMapFloatOOBfill;

/* X(name, exported symbol, parameters...). Each returns a CUresult, and every driver from CUDA 12.0 on has
 * them all; that is why cuEventElapsedTime is not the _v2 of later headers. */
#define WK_DRIVER_FUNCTIONS(X)                                                                               \
    X(cuInit, cuInit, unsigned)                                                                              \
    X(cuDriverGetVersion, cuDriverGetVersion, int *)                                                         \
    X(cuGetErrorName, cuGetErrorName, CUresult, const char **)                                               \
    X(cuGetErrorString, cuGetErrorString, CUresult, const char **)                                           \
    X(cuDeviceGetCount, cuDeviceGetCount, int *)                                                             \
    X(cuDeviceGet, cuDeviceGet, CUdevice *, int)                                                             \
    X(cuDeviceGetName, cuDeviceGetName, char *, int, CUdevice)                                               \
    X(cuDeviceGetAttribute, cuDeviceGetAttribute, int *, CUdevice_attribute, CUdevice)                       \
    X(cuDeviceTotalMem, cuDeviceTotalMem_v2, size_t *, CUdevice)                                             \
    X(cuDevicePrimaryCtxRetain, cuDevicePrimaryCtxRetain, CUcontext *, CUdevice)                             \
    X(cuDevicePrimaryCtxRelease, cuDevicePrimaryCtxRelease_v2, CUdevice)                                     \
    X(cuCtxGetCurrent, cuCtxGetCurrent, CUcontext *)                                                         \
    X(cuCtxPushCurrent, cuCtxPushCurrent_v2, CUcontext)                                                      \
    X(cuCtxPopCurrent, cuCtxPopCurrent_v2, CUcontext *)                                                      \
    X(cuCtxGetDevice, cuCtxGetDevice, CUdevice *)                                                            \
    X(cuMemGetInfo, cuMemGetInfo_v2, size_t *, size_t *)                                                     \
    X(cuMemAlloc, cuMemAlloc_v2, CUdeviceptr *, size_t)                                                      \
    X(cuMemFree, cuMemFree_v2, CUdeviceptr)                                                                  \
    X(cuMemAllocAsync, cuMemAllocAsync, CUdeviceptr *, size_t, CUstream)                                     \
    X(cuMemFreeAsync, cuMemFreeAsync, CUdeviceptr, CUstream)                                                 \
    X(cuMemHostAlloc, cuMemHostAlloc, void **, size_t, unsigned)                                             \
    X(cuMemFreeHost, cuMemFreeHost, void *)                                                                  \
    X(cuPointerGetAttributes, cuPointerGetAttributes, unsigned, CUpointer_attribute *, void **, CUdeviceptr) \
    X(cuMemcpyHtoDAsync, cuMemcpyHtoDAsync_v2, CUdeviceptr, const void *, size_t, CUstream)                  \
    X(cuMemcpyDtoHAsync, cuMemcpyDtoHAsync_v2, void *, CUdeviceptr, size_t, CUstream)                        \
    X(cuMemcpyDtoDAsync, cuMemcpyDtoDAsync_v2, CUdeviceptr, CUdeviceptr, size_t, CUstream)                   \
    X(cuStreamCreate, cuStreamCreate, CUstream *, unsigned)                                                  \
    X(cuStreamDestroy, cuStreamDestroy_v2, CUstream)                                                         \
    X(cuStreamSynchronize, cuStreamSynchronize, CUstream)                                                    \
    X(cuStreamWaitEvent, cuStreamWaitEvent, CUstream, CUevent, unsigned)                                     \
    X(cuStreamIsCapturing, cuStreamIsCapturing, CUstream, CUstreamCaptureStatus *)                           \
    X(cuStreamBeginCapture, cuStreamBeginCapture_v2, CUstream, CUstreamCaptureMode)                          \
    X(cuStreamEndCapture, cuStreamEndCapture, CUstream, CUgraph *)                                           \
    X(cuThreadExchangeStreamCaptureMode, cuThreadExchangeStreamCaptureMode, CUstreamCaptureMode *)           \
    X(cuGraphInstantiate, cuGraphInstantiateWithFlags, CUgraphExec *, CUgraph, unsigned long long)           \
    X(cuGraphLaunch, cuGraphLaunch, CUgraphExec, CUstream)                                                   \
    X(cuGraphExecDestroy, cuGraphExecDestroy, CUgraphExec)                                                   \
    X(cuGraphDestroy, cuGraphDestroy, CUgraph)                                                               \
    X(cuEventCreate, cuEventCreate, CUevent *, unsigned)                                                     \
    X(cuEventDestroy, cuEventDestroy_v2, CUevent)                                                            \
    X(cuEventRecord, cuEventRecord, CUevent, CUstream)                                                       \
    X(cuEventSynchronize, cuEventSynchronize, CUevent)                                                       \
    X(cuEventElapsedTime, cuEventElapsedTime, float *, CUevent, CUevent)                                     \
    X(cuModuleLoadData, cuModuleLoadData, CUmodule *, const void *)                                          \
    X(cuModuleLoadDataEx, cuModuleLoadDataEx, CUmodule *, const void *, unsigned, CUjit_option *, void **)   \
    X(cuModuleUnload, cuModuleUnload, CUmodule)                                                              \
    X(cuModuleGetFunction, cuModuleGetFunction, CUfunction *, CUmodule, const char *)                        \
    X(cuFuncGetAttribute, cuFuncGetAttribute, int *, CUfunction_attribute, CUfunction)                       \
    X(cuFuncSetAttribute, cuFuncSetAttribute, CUfunction, CUfunction_attribute, int)                         \
    X(cuOccupancyMaxActiveBlocksPerMultiprocessor, cuOccupancyMaxActiveBlocksPerMultiprocessor, int *,       \
      CUfunction, int, size_t)                                                                               \
    X(cuLaunchKernelEx, cuLaunchKernelEx, const CUlaunchConfig *, CUfunction, void **, void **)              \
    X(cuTensorMapEncodeTiled, cuTensorMapEncodeTiled, CUtensorMap *, CUtensorMapDataType, uint32_t, void *,  \
      const uint64_t *, const uint64_t *, const uint32_t *, const uint32_t *, CUtensorMapInterleave,         \
      CUtensorMapSwizzle, CUtensorMapL2promotion, CUtensorMapFloatOOBfill)                                   \
    X(cuTensorMapEncodeIm2col, cuTensorMapEncodeIm2col, CUtensorMap *, CUtensorMapDataType, uint32_t,        \
      void *, const uint64_t *, const uint64_t *, const int *, const int *, uint32_t, uint32_t,              \
      const uint32_t *, CUtensorMapInterleave, CUtensorMapSwizzle, CUtensorMapL2promotion,                   \
      CUtensorMapFloatOOBfill)                                                                               \
    X(cuTensorMapReplaceAddress, cuTensorMapReplaceAddress, CUtensorMap *, void *)

/* These came with CUDA 12.4. */
#define WK_NEWER_DRIVER_FUNCTIONS(X)                                                            \
    X(cuModuleGetFunctionCount, cuModuleGetFunctionCount, unsigned *, CUmodule)                 \
    X(cuModuleEnumerateFunctions, cuModuleEnumerateFunctions, CUfunction *, unsigned, CUmodule) \
    X(cuFuncGetName, cuFuncGetName, const char **, CUfunction)                                  \
    X(cuFuncGetParamInfo, cuFuncGetParamInfo, CUfunction, size_t, size_t *, size_t *)

typedef struct {
#define X(name, symbol, ...) CUresult (*name)(__VA_ARGS__); /* NOLINT(bugprone-macro-parentheses) */
    WK_DRIVER_FUNCTIONS(X)
    WK_NEWER_DRIVER_FUNCTIONS(X)
#undef X
    bool has_newer_functions;
    int version; /* 13000 for CUDA 13.0; 0 if there is no driver */
    _Atomic int gpus;
    const char *_Atomic advice; /* why no GPU can be used; NULL if one can */
} wk_cuda_driver;

/* Filled by wk_driver_load(). Once that has succeeded it changes only in a forked child, whose calls all
 * fail. */
extern wk_cuda_driver wk_driver;

/* WK_ERR_MISSING, with the advice as its message, unless there is a GPU to use. */
wk_status wk_driver_load(void);

void wk_driver_set_error(const char *function, CUresult result) __attribute__((cold));

static inline wk_status wk_driver_check(const char *function, CUresult result)
{
    if (result == CUDA_SUCCESS)
        return WK_OK;
    wk_driver_set_error(function, result);
    return result == CUDA_ERROR_OUT_OF_MEMORY ? WK_ERR_OUT_OF_MEMORY : WK_ERR_DEVICE;
}

/* Calls a driver function and gives a wk_status. */
#define WK_CU(function, ...) wk_driver_check(#function, wk_driver.function(__VA_ARGS__))
