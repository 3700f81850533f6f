// cuda.c: NVIDIA's driver, its devices, their memory and their kernels.
#include "devices/cuda/cuda.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "support/fail.h"

enum { TURING = 75, FIRST_TO_OVERLAP = 90, SHARED_BYTES_UNASKED = 48 << 10 };

static const char library_name[] = PLUMB_OS_LIBRARY("libcuda.so.1", "nvcuda.dll", "libcuda.dylib");

static const char *cause_of(const plumb_cuda *cuda, int code) {
  const char *cause = NULL;
  return cuda->cu.cuGetErrorString(code, &cause) || !cause ? "an unknown error" : cause;
}

plumb_status plumb_cuda_check(const plumb_cuda *cuda, int code, const char *what,
                              plumb_error *error) {
  if (!code) return PLUMB_OK;
  return plumb_fail(error, code == CU_OUT_OF_MEMORY ? PLUMB_OUT_OF_MEMORY : PLUMB_DEVICE_ERROR,
                    "CUDA could not %s: %s (error %d)", what, cause_of(cuda, code), code);
}

// The first function that the library must have and lacks, or NULL.
static const char *find_functions(plumb_cuda *cuda) {
#define CU_SYMBOL(name, suffix, ...) #name suffix "\0"
  const char *name = CU_FUNCTIONS(CU_SYMBOL);
  for (char *field = (char *)&cuda->cu; *name; field += sizeof(void *)) {
    const char *next = name + strlen(name) + 1;
    void *function = plumb_os_find_symbol(cuda->library, name);
    if (!function && field < (char *)&cuda->cu.cuGraphExecKernelNodeSetParams) return name;
    memcpy(field, (const void *)&function, sizeof function);
    name = next;
  }
  return NULL;
}

static bool connect(plumb_gpu *gpu, plumb_error *why) {
  plumb_cuda *cuda = (plumb_cuda *)gpu;
  cuda->library = plumb_os_open_library(library_name);
  if (!cuda->library) {
    plumb_error_append(why, "needs NVIDIA's driver, and this machine has no %s", library_name);
    return false;
  }
  const char *missing = find_functions(cuda);
  if (missing) {
    plumb_error_append(why, "needs a driver for CUDA 12 or later, and this one lacks %s", missing);
    return false;
  }
  int count = 0, code = cuda->cu.cuInit(0);
  if (!code) code = cuda->cu.cuDeviceGetCount(&count);
  if (code)
    plumb_error_append(why, "needs an NVIDIA GPU, and the driver says: %s (error %d)",
                       cause_of(cuda, code), code);
  gpu->device_count = count;
  return !code;
}

// 0 if the driver will not say.
static int attribute(const plumb_cuda *cuda, long ordinal, int which) {
  int device = 0, value = 0;
  if (!cuda->cu.cuDeviceGet(&device, (int)ordinal))
    cuda->cu.cuDeviceGetAttribute(&value, which, device);
  return value;
}

static int generation(const plumb_cuda *cuda, long ordinal) {
  return 10 * attribute(cuda, ordinal, CU_CAPABILITY_MAJOR) +
         attribute(cuda, ordinal, CU_CAPABILITY_MINOR);
}

static void describe(plumb_gpu *gpu, long ordinal, plumb_gpu_info *info) {
  const plumb_cuda *cuda = (plumb_cuda *)gpu;
  char name[200] = "";
  int device = 0;
  if (!cuda->cu.cuDeviceGet(&device, (int)ordinal))
    cuda->cu.cuDeviceGetName(name, sizeof name - 1, device);
  snprintf(info->description, sizeof info->description, "%s, sm_%d", name,
           generation(cuda, ordinal));
  info->kind = PLUMB_GPU_DISCRETE;
}

// PTX runs on later GPUs too, unless its architecture has a suffix, as sm_90a has.
static bool runs_on(const char *architecture, int generation) {
  if (strncmp(architecture, "sm_", 3) != 0) return false;
  char *suffix = NULL;
  long oldest = strtol(architecture + 3, &suffix, 10);
  return *suffix ? generation == oldest : generation >= oldest;
}

static bool supports(plumb_gpu *gpu, long ordinal, plumb_error *why) {
  const plumb_cuda *cuda = (plumb_cuda *)gpu;
  const plumb_module_variant *variant = gpu->variant;
  int has = generation(cuda, ordinal);
  size_t missing = 0;
  if (!runs_on(variant->architecture, has)) plumb_error_need(why, &missing, variant->architecture);
  if (missing && has == TURING) gpu->remedy = "--cuda-arch=sm_75";
  for (size_t i = 0; i < variant->feature_count; i++)
    if (!plumb_is_program_feature(variant->features[i]) &&
        (strcmp(variant->features[i], "overlap") != 0 || has < FIRST_TO_OVERLAP))
      plumb_error_need(why, &missing, variant->features[i]);
  uint32_t shared = 0;
  for (size_t i = 0; i < variant->kernel_count; i++)
    if (variant->kernels[i].shared_bytes > shared) shared = variant->kernels[i].shared_bytes;
  if (shared > (uint32_t)attribute(cuda, ordinal, CU_MOST_SHARED_BYTES)) {
    plumb_error_need(why, &missing, "");
    plumb_error_append(why, "%" PRIu32 " bytes of shared memory", shared);
  }
  return !missing;
}

static plumb_status open_device(plumb_gpu *gpu, const plumb_options *options, plumb_error *error) {
  (void)options;
  plumb_cuda *cuda = (plumb_cuda *)gpu;
  gpu->max_buffer_bytes = UINT64_MAX;
  gpu->can_update = cuda->cu.cuGraphExecKernelNodeSetParams;
  for (size_t i = 0; i < gpu->variant->feature_count; i++)
    cuda->overlap |= strcmp(gpu->variant->features[i], "overlap") == 0;
  void *context = NULL;
  int code = cuda->cu.cuDeviceGet(&cuda->device, (int)gpu->ordinal);
  if (!code) code = cuda->cu.cuDevicePrimaryCtxRetain(&context, cuda->device);
  if (!code) cuda->context = context;
  return plumb_cuda_check(cuda, code, "open the GPU", error);
}

static void close_device(plumb_gpu *gpu) {
  plumb_cuda *cuda = (plumb_cuda *)gpu;
  if (cuda->context) cuda->cu.cuDevicePrimaryCtxRelease(cuda->device);
  plumb_os_close_library(cuda->library);
}

// If this fails, so does the next call, which reports it.
static void enter(const plumb_gpu *gpu) {
  const plumb_cuda *cuda = (const plumb_cuda *)gpu;
  cuda->cu.cuCtxPushCurrent(cuda->context);
}

static void leave(const plumb_gpu *gpu) {
  void *context = NULL;
  ((const plumb_cuda *)gpu)->cu.cuCtxPopCurrent(&context);
}

static plumb_status allocate(plumb_gpu *gpu, uint64_t size, bool staging, plumb_gpu_memory *memory,
                             plumb_error *error) {
  const plumb_cuda *cuda = (plumb_cuda *)gpu;
  void *host = NULL;
  uint64_t address = 0;
  int code = staging ? cuda->cu.cuMemHostAlloc(&host, (size_t)size, 0)
                     : cuda->cu.cuMemAlloc(&address, (size_t)size);
  if (!code) *memory = (plumb_gpu_memory){.handle = address, .host = host};
  char what[64];
  snprintf(what, sizeof what, "allocate %" PRIu64 " bytes of %s memory", size,
           staging ? "pinned" : "device");
  return plumb_cuda_check(cuda, code, what, error);
}

static void release(plumb_gpu *gpu, const plumb_gpu_memory *memory) {
  const plumb_cuda *cuda = (plumb_cuda *)gpu;
  if (memory->host) cuda->cu.cuMemFreeHost(memory->host);
  if (memory->handle) cuda->cu.cuMemFree(memory->handle);
}

// The linker is used because it compiles on many threads at once, and loading PTX does not.
static int compile(const plumb_cuda *cuda, const plumb_device_kernel *kernel, void **module,
                   plumb_error *log) {
  int options[] = {CU_LOG_BUFFER, CU_LOG_BUFFER_SIZE};
  void *values[] = {log->message, (void *)(uintptr_t)(sizeof log->message - 1)};
  void *linker = NULL, *binary = NULL;
  size_t size = 0;
  int code = cuda->cu.cuLinkCreate(2, options, values, &linker);
  if (code) return code;
  code = cuda->cu.cuLinkAddData(linker, CU_INPUT_PTX, (void *)kernel->code.data, kernel->code.size,
                                kernel->source->name, 0, NULL, NULL);
  if (!code) code = cuda->cu.cuLinkComplete(linker, &binary, &size);
  if (!code) code = cuda->cu.cuModuleLoadData(module, binary);
  cuda->cu.cuLinkDestroy(linker);
  return code;
}

static plumb_status build(plumb_gpu *gpu, plumb_device_kernel *kernel, plumb_error *error) {
  const plumb_cuda *cuda = (plumb_cuda *)gpu;
  const plumb_module_kernel *source = kernel->source;
  if (((const char *)kernel->code.data)[kernel->code.size - 1])
    return plumb_fail(error, PLUMB_INVALID_MODEL, "the kernel %s is malformed", source->name);
  plumb_error log = {0};
  void *module = NULL, *function = NULL;
  int code = compile(cuda, kernel, &module, &log);
  if (!code) kernel->handles[PLUMB_CUDA_MODULE] = (uintptr_t)module;
  if (!code) code = cuda->cu.cuModuleGetFunction(&function, module, source->name);
  if (!code && source->shared_bytes > SHARED_BYTES_UNASKED)
    code =
        cuda->cu.cuFuncSetAttribute(function, CU_DYNAMIC_SHARED_BYTES, (int)source->shared_bytes);
  kernel->handles[PLUMB_CUDA_FUNCTION] = (uintptr_t)function;
  char what[256];
  snprintf(what, sizeof what, "compile the kernel %s", source->name);
  plumb_status status = plumb_cuda_check(cuda, code, what, error);
  if (code && *log.message)
    plumb_error_append(error, ": %.*s", (int)strcspn(log.message, "\n"), log.message);
  return status;
}

static void destroy(plumb_gpu *gpu, const plumb_device_kernel *kernel) {
  void *module = (void *)(uintptr_t)kernel->handles[PLUMB_CUDA_MODULE];
  if (module) ((plumb_cuda *)gpu)->cu.cuModuleUnload(module);
}

const plumb_gpu_driver plumb_cuda_driver = {
    .device = PLUMB_GPU_DEVICE("cuda", true),
    .gpu_size = sizeof(plumb_cuda),
    .stream_size = sizeof(plumb_cuda_stream),
    .connect = connect,
    .describe = describe,
    .supports = supports,
    .open = open_device,
    .close = close_device,
    .enter = enter,
    .leave = leave,
    .allocate = allocate,
    .release = release,
    .build = build,
    .destroy = destroy,
    .open_stream = plumb_cuda_open_stream,
    .close_stream = plumb_cuda_close_stream,
    .record = plumb_cuda_record,
    .update = plumb_cuda_update,
    .replay = plumb_cuda_replay,
    .perform = plumb_cuda_perform,
};
