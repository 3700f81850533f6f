// What every part of the CUDA simulator uses: the driver's result codes, reports and lists.
#ifndef SIMULATOR_COMMON_H
#define SIMULATOR_COMMON_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#define RESULTS(X)                                                                            \
  X(SUCCESS, 0, "no error")                                                                   \
  X(ERROR_INVALID_VALUE, 1, "invalid argument")                                               \
  X(ERROR_OUT_OF_MEMORY, 2, "out of memory")                                                  \
  X(ERROR_NOT_INITIALIZED, 3, "initialization error")                                         \
  X(ERROR_NO_DEVICE, 100, "no CUDA-capable device is detected")                               \
  X(ERROR_INVALID_DEVICE, 101, "invalid device ordinal")                                      \
  X(ERROR_INVALID_CONTEXT, 201, "invalid device context")                                     \
  X(ERROR_INVALID_PTX, 218, "a PTX JIT compilation failed")                                   \
  X(ERROR_UNSUPPORTED_PTX_VERSION, 222, "the PTX was compiled with an unsupported toolchain") \
  X(ERROR_INVALID_HANDLE, 400, "invalid resource handle")                                     \
  X(ERROR_NOT_FOUND, 500, "named symbol not found")                                           \
  X(ERROR_NOT_READY, 600, "device not ready")                                                 \
  X(ERROR_ILLEGAL_ADDRESS, 700, "an illegal memory access was encountered")                   \
  X(ERROR_MISALIGNED_ADDRESS, 716, "misaligned address")                                      \
  X(ERROR_LAUNCH_FAILED, 719, "unspecified launch failure")                                   \
  X(ERROR_NOT_SUPPORTED, 801, "operation not supported")                                      \
  X(ERROR_UNKNOWN, 999, "unknown error")

#define RESULT_ENUMERATOR(name, code, text) name = (code),
typedef enum { RESULTS(RESULT_ENUMERATOR) } result;

// Every byte of fresh memory and registers: a NaN in every float type.
enum { POISON = 0xFF };

#define COUNT(array) (sizeof(array) / sizeof *(array))
#define MIN(a, b) ((a) < (b) ? (a) : (b))
#define MAX(a, b) ((a) > (b) ? (a) : (b))

static inline uint64_t round_up(uint64_t n, uint64_t step) { return (n + step - 1) / step * step; }

// Prints a line on standard error.
void report(const char *format, ...) __attribute__((format(printf, 1, 2)));

// The simulator's own memory, which comes from malloc. These abort when there is none.
void *zeroed(size_t size);
void *duplicate(const void *bytes, size_t size);
void *grow_for_one_more(void *items, size_t count, size_t item_size);

// A growing array, empty when zeroed. Its owner frees `items`.
#define LIST(type)  \
  struct {          \
    type *items;    \
    uint32_t count; \
  }
#define APPEND(list, ...)                                                              \
  ((list).items = grow_for_one_more((list).items, (list).count, sizeof *(list).items), \
   (list).items[(list).count] = (__VA_ARGS__), (list).count++)
#define EACH(item, list)                                                                        \
  for (__typeof__(*(list).items) *(item) = (list).items; (item) != (list).items + (list).count; \
       (item)++)

typedef LIST(uint32_t) indices;

#endif
