// cuda.h: the part of NVIDIA's driver interface that Plumb uses, declared here so that building
// needs no toolkit, and the state of the CUDA device. Names in comments are those of NVIDIA's
// header.
#ifndef PLUMB_DEVICES_CUDA_CUDA_H
#define PLUMB_DEVICES_CUDA_CUDA_H

#include "devices/gpu/driver.h"

enum {
  CU_OUT_OF_MEMORY = 2,
  CU_CAPABILITY_MAJOR = 75,  // Attributes of a device.
  CU_CAPABILITY_MINOR = 76,
  CU_MOST_SHARED_BYTES = 97,
  CU_DYNAMIC_SHARED_BYTES = 8,  // An attribute of a function.
  CU_LOG_BUFFER = 5,            // Options of the compiler.
  CU_LOG_BUFFER_SIZE = 6,
  CU_INPUT_PTX = 1,
  CU_NON_BLOCKING = 1,  // A stream that does not wait for the application's default one.
  CU_HOST_MEMORY = 1,
  CU_DEVICE_MEMORY = 2,
  CU_PROGRAMMATIC = 1,  // Both the port and the type of an edge.
};

typedef struct cu_kernel_node {  // CUDA_KERNEL_NODE_PARAMS_v2
  void *function;
  unsigned grid[3], block[3], shared_bytes;
  void **parameters, **extra;
  void *kernel, *context;
} cu_kernel_node;

typedef struct cu_copy_end {
  size_t x, y, z, level;
  int memory_type;
  void *host;
  uint64_t device;
  void *array, *reserved;
  size_t pitch, height;
} cu_copy_end;

typedef struct cu_copy_node {  // CUDA_MEMCPY3D_v2
  cu_copy_end from, to;
  size_t width, height, depth;
} cu_copy_node;

typedef struct cu_fill_node {  // CUDA_MEMSET_NODE_PARAMS_v1
  uint64_t address;
  size_t pitch;
  unsigned value, element_size;
  size_t width, height;
} cu_fill_node;

typedef struct cu_edge {  // CUgraphEdgeData
  unsigned char from_port, to_port, type, reserved[5];
} cu_edge;

// Each function's name, the suffix of its symbol, and its parameters. All return an error code.
// Where there is a suffix, the bare symbol is an older function that must not be called.
#define CU_FUNCTIONS(X)                                                                          \
  X(cuInit, "", unsigned)                                                                        \
  X(cuGetErrorString, "", int, const char **)                                                    \
  X(cuDeviceGetCount, "", int *)                                                                 \
  X(cuDeviceGet, "", int *, int)                                                                 \
  X(cuDeviceGetName, "", char *, int, int)                                                       \
  X(cuDeviceGetAttribute, "", int *, int, int)                                                   \
  X(cuDevicePrimaryCtxRetain, "", void **, int)                                                  \
  X(cuDevicePrimaryCtxRelease, "_v2", int)                                                       \
  X(cuCtxPushCurrent, "_v2", void *)                                                             \
  X(cuCtxPopCurrent, "_v2", void **)                                                             \
  X(cuMemAlloc, "_v2", uint64_t *, size_t)                                                       \
  X(cuMemFree, "_v2", uint64_t)                                                                  \
  X(cuMemHostAlloc, "", void **, size_t, unsigned)                                               \
  X(cuMemFreeHost, "", void *)                                                                   \
  X(cuLinkCreate, "_v2", unsigned, int *, void **, void **)                                      \
  X(cuLinkAddData, "_v2", void *, int, void *, size_t, const char *, unsigned, int *, void **)   \
  X(cuLinkComplete, "", void *, void **, size_t *)                                               \
  X(cuLinkDestroy, "", void *)                                                                   \
  X(cuModuleLoadData, "", void **, const void *)                                                 \
  X(cuModuleGetFunction, "", void **, void *, const char *)                                      \
  X(cuModuleUnload, "", void *)                                                                  \
  X(cuFuncSetAttribute, "", void *, int, int)                                                    \
  X(cuStreamCreate, "", void **, unsigned)                                                       \
  X(cuStreamSynchronize, "", void *)                                                             \
  X(cuStreamDestroy, "_v2", void *)                                                              \
  X(cuEventCreate, "", void **, unsigned)                                                        \
  X(cuEventElapsedTime, "", float *, void *, void *)                                             \
  X(cuEventDestroy, "_v2", void *)                                                               \
  X(cuMemcpyHtoDAsync, "_v2", uint64_t, const void *, size_t, void *)                            \
  X(cuMemcpyDtoHAsync, "_v2", void *, uint64_t, size_t, void *)                                  \
  X(cuMemcpyDtoDAsync, "_v2", uint64_t, uint64_t, size_t, void *)                                \
  X(cuMemsetD8Async, "", uint64_t, unsigned char, size_t, void *)                                \
  X(cuLaunchKernel, "", void *, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned,      \
    unsigned, void *, void **, void **)                                                          \
  X(cuGraphCreate, "", void **, unsigned)                                                        \
  X(cuGraphAddKernelNode, "_v2", void **, void *, void *const *, size_t, const cu_kernel_node *) \
  X(cuGraphAddMemcpyNode, "", void **, void *, void *const *, size_t, const cu_copy_node *,      \
    void *)                                                                                      \
  X(cuGraphAddMemsetNode, "", void **, void *, void *const *, size_t, const cu_fill_node *,      \
    void *)                                                                                      \
  X(cuGraphAddEventRecordNode, "", void **, void *, void *const *, size_t, void *)               \
  X(cuGraphInstantiateWithFlags, "", void **, void *, unsigned long long)                        \
  X(cuGraphLaunch, "", void *, void *)                                                           \
  X(cuGraphDestroy, "", void *)                                                                  \
  X(cuGraphExecDestroy, "", void *)                                                              \
  /* Plumb can do without these last two. The second came with CUDA 12.3. */                     \
  X(cuGraphExecKernelNodeSetParams, "_v2", void *, void *, const cu_kernel_node *)               \
  X(cuGraphAddDependencies, "_v2", void *, void *const *, void *const *, const cu_edge *, size_t)

#define CU_FIELD(name, suffix, ...) int (*(name))(__VA_ARGS__);
typedef struct cu_functions {
  CU_FUNCTIONS(CU_FIELD)
} cu_functions;

typedef struct plumb_cuda {
  plumb_gpu base;
  void *library;
  cu_functions cu;
  int device;
  void *context;  // The device's primary one, which the application may use too.
  bool overlap;   // The variant's kernels may start before those that they depend on have ended.
} plumb_cuda;

enum { PLUMB_CUDA_MODULE, PLUMB_CUDA_FUNCTION };  // A kernel's handles.

typedef struct plumb_cuda_recording {
  void *instance;
  void *graph;                      // Kept only if it has nodes to update, which live in it.
  plumb_heap_buffer growing_nodes;  // Their handles.
} plumb_cuda_recording;

typedef struct plumb_cuda_stream {
  void *stream;
  void *events[2];  // Recorded before and after a timed launch.
  plumb_cuda_recording recordings[PLUMB_GPU_RECORDINGS + 1];  // The last is the one that is timed.
} plumb_cuda_stream;

// The driver's code as a status. Its message is "CUDA could not", then `what`, then the cause.
plumb_status plumb_cuda_check(const plumb_cuda *cuda, int code, const char *what,
                              plumb_error *error);

plumb_status plumb_cuda_open_stream(plumb_gpu *gpu, void *stream, plumb_error *error);
void plumb_cuda_close_stream(plumb_gpu *gpu, void *stream);
plumb_status plumb_cuda_record(plumb_gpu *gpu, void *stream, size_t slot, plumb_gpu_list list,
                               plumb_error *error);
plumb_status plumb_cuda_update(plumb_gpu *gpu, void *stream, size_t slot, plumb_gpu_list list,
                               plumb_error *error);
plumb_status plumb_cuda_replay(plumb_gpu *gpu, void *stream, size_t slot, plumb_error *error);
plumb_status plumb_cuda_perform(plumb_gpu *gpu, void *stream, plumb_gpu_list list,
                                uint64_t *nanoseconds, plumb_error *error);

#endif
