// What the driver says about itself, its errors and its one device, which resembles an H100.
#include <stdio.h>

#include "driver.h"

#define RESULT_ROW(name, code, text) {name, "CUDA_" #name, text},
static const struct {
  result code;
  const char *name, *text;
} results[] = {RESULTS(RESULT_ROW)};

static result explain(result code, bool by_name, const char **out) {
  *out = NULL;
  for (size_t i = 0; i < COUNT(results); i++)
    if (results[i].code == code) *out = by_name ? results[i].name : results[i].text;
  return *out ? SUCCESS : ERROR_INVALID_VALUE;
}

API cuGetErrorName(result code, const char **out) { return explain(code, true, out); }
API cuGetErrorString(result code, const char **out) { return explain(code, false, out); }

API cuDriverGetVersion(int *out) {
  ENTER(NOTHING);
  *out = 13000;
  return SUCCESS;
}

API cuDeviceGetCount(int *out) {
  ENTER(DRIVER);
  *out = 1;
  return SUCCESS;
}

API cuDeviceGet(int *out, int ordinal) {
  ENTER(DRIVER);
  *out = 0;
  return ordinal ? ERROR_INVALID_DEVICE : SUCCESS;
}

API cuDeviceGetName(char *out, int size, int device) {
  ENTER(DRIVER);
  if (size <= 0) return ERROR_INVALID_VALUE;
  snprintf(out, size, "Plumb CUDA simulator");
  return device ? ERROR_INVALID_DEVICE : SUCCESS;
}

API cuDeviceGetAttribute(int *out, int attribute, int device) {
  ENTER(DRIVER);
  const int known[][2] = {
      {1, MAX_THREADS},           // Threads in a block,
      {2, MAX_THREADS},           // and along its x,
      {3, MAX_THREADS},           // y
      {4, 64},                    // and z.
      {5, INT32_MAX},             // Blocks along a grid's x,
      {6, 65535},                 // y
      {7, 65535},                 // and z.
      {8, DEFAULT_SHARED_LIMIT},  // Shared memory of a block.
      {10, LANES},                // Warp size.
      {12, 65536},                // Registers of a block.
      {16, 132},                  // Multiprocessors.
      {18, 0},                    // Whether it is integrated.
      {19, 1},                    // Whether it can map host memory.
      {38, 50 << 20},             // L2 cache.
      {39, 2048},                 // Threads on a multiprocessor.
      {41, 1},                    // Unified addressing.
      {75, architecture() / 10},  // Compute capability.
      {76, architecture() % 10},
      {81, SHARED_LIMIT + 1024},  // Shared memory of a multiprocessor,
      {97, SHARED_LIMIT},         // and of a block that asks for it.
  };
  if (device) return ERROR_INVALID_DEVICE;
  for (size_t i = 0; i < COUNT(known); i++) {
    if (known[i][0] != attribute) continue;
    *out = known[i][1];
    return SUCCESS;
  }
  report("device attribute %d is not simulated", attribute);
  return ERROR_INVALID_VALUE;
}

// The names without _v2 are an API with 32-bit sizes, which the primary context does not serve.
#define OBSOLETE(name) \
  API name(void) { return ERROR_INVALID_CONTEXT; }
// clang-format off
OBSOLETE(cuMemAlloc) OBSOLETE(cuMemFree) OBSOLETE(cuMemAllocHost) OBSOLETE(cuMemGetInfo)
OBSOLETE(cuMemcpyHtoD) OBSOLETE(cuMemcpyDtoH) OBSOLETE(cuMemcpyDtoD) OBSOLETE(cuMemsetD8)
OBSOLETE(cuMemcpyHtoDAsync) OBSOLETE(cuMemcpyDtoHAsync) OBSOLETE(cuMemcpyDtoDAsync)
OBSOLETE(cuMemsetD16) OBSOLETE(cuMemsetD32) OBSOLETE(cuMemHostGetDevicePointer)
    // clang-format on

    API cuDeviceTotalMem(unsigned *out, int device) {
  ENTER(DRIVER);
  *out = UINT32_MAX;
  return device ? ERROR_INVALID_DEVICE : SUCCESS;
}
