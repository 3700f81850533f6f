// draft.h: small modules for the runtime's tests, made by the real writer. A kernel in
// their images is a jump to a C function of the test, so the sanitizers see what it does.
#ifndef PLUMB_TESTS_SUPPORT_DRAFT_H
#define PLUMB_TESTS_SUPPORT_DRAFT_H

// clang-format off
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <cmocka.h>
// clang-format on
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "devices/cpu/processor.h"
#include "module/writer.h"

#define COUNT(array) (sizeof(array) / sizeof *(array))
#define UNUSED __attribute__((unused))
#define KERNEL_PARAMETERS                                                             \
  void *const *pointers UNUSED, const int64_t *integers UNUSED, int64_t begin UNUSED, \
      int64_t end UNUSED, void *scratch UNUSED

enum { MAX_LAUNCHES = 128, LENGTH = 0, ZERO = 1 };  // Register 0 is the symbol "length".

typedef struct trampoline {
  uint32_t code[2];
  plumb_kernel_function *target;
} trampoline;

// A module under construction. Its function takes x: length x f32, and gives y of the same shape.
typedef struct draft {
  plumb_module_description description;
  plumb_module_function function;
  plumb_module_tensor inputs[2], results[2];
  plumb_module_variant variants[3];
  plumb_module_program program;
  plumb_instruction instructions[8 * MAX_LAUNCHES];
  plumb_module_launch launches[MAX_LAUNCHES];
  plumb_module_binding bindings[MAX_LAUNCHES][3];
  uint32_t integers[MAX_LAUNCHES], lists[2];
  plumb_module_kernel kernels[MAX_LAUNCHES];
  trampoline image[MAX_LAUNCHES];
  plumb_bytes weights[3];
  uint32_t bytes;  // The register that holds 4 * length.
  unsigned char *file;
  size_t file_size;
} draft;

enum { X, Y, WEIGHT, ARENA };  // The program's buffers. A second input or result comes after.

size_t emit(draft *d, plumb_opcode opcode, uint32_t a, uint32_t b, uint32_t c);

uint32_t compute(draft *d, plumb_opcode opcode, uint32_t b, uint32_t c);

uint32_t constant(draft *d, int64_t value);

void barrier(draft *d);

// The kernel gets `to`, `from` and the weight, and one integer.
plumb_module_launch *launch(draft *d, plumb_kernel_function *kernel, uint32_t work, uint32_t to,
                            uint32_t from, uint32_t integer);

// A cmocka setup. The program so far declares y, and an arena of the same size.
int start_draft(void **state);

int end_draft(void **state);

#define DRAFT_TEST(name) cmocka_unit_test_setup_teardown(name, start_draft, end_draft)

void write_draft(draft *d);

plumb_model *open_draft(draft *d, size_t threads);

plumb_context *open_context(plumb_model *model, uint64_t flags);

plumb_tensor floats(float *data, int64_t length);

plumb_status run_floats(plumb_model *model, float *x, float *y, int64_t length, plumb_error *error);

void assert_error_contains(const plumb_error *error, const char *words);

void save(const char *path, const char *mode, const void *data, size_t size);

// Writes the draft to a new file, which a mkstemp pattern names.
void save_draft(draft *d, char *path_pattern);

// What a shell command prints, which lasts until the next call. It finds `path` in $FILE.
const char *output_of(const char *command, const char *path);

// to = 3 * from + 1, by way of the weight.
void affine(KERNEL_PARAMETERS);

// y = 9 * x + 4, through the arena.
void affine_twice(draft *d);

typedef struct allocation_counts {
  size_t calls, failing_call, held;
} allocation_counts;

// Counts allocations, and fails the call whose number is `failing_call`.
plumb_allocator counted_allocator(allocation_counts *counts);

// Recomputes the checksums of a module whose contents were edited.
void update_checksums(void *file);

#endif
