// elements.h: compiles one scalar function into a loop over arrays, and runs it.
#ifndef PLUMB_TESTS_ELEMENTS_H
#define PLUMB_TESTS_ELEMENTS_H

#include "codegen/cpu/backend.h"
#include "ir/tensor/functions.h"

typedef struct element_case {
  plumb_fn fn;
  plumb_type result, type;
  bool is_special;  // For exp: the form for x <= 0. Otherwise: the last operand is `constant`.
  double constant;
} element_case;

// out[i] = fn(x[i], y[i]). `count` is a multiple of 16.
typedef void element_kernel(const void *x, const void *y, void *out, int64_t count);

// A context that is prepared for the backend, and lasts as long as the arena.
MlirContext element_context(plumb_arena *arena);
// A module with a function of the type element_kernel, and a writer in its empty body.
MlirModule element_function(plumb_code *c, const char *name);
MlirValue element_result(plumb_code *c, element_case test, MlirValue *operands);  // As stored.
MlirModule element_module(plumb_code *c, const char *name, element_case test, int lanes);
// An executable copy of the image, which lasts as long as the arena.
char *element_load(plumb_arena *arena, plumb_bytes image);

// Compiles every case for every class of machine, and checks it on those that this one can stand
// in for.
typedef void element_check(element_case test, element_kernel *kernel, const char *machine);
void for_each_machine(const element_case *cases, size_t count, element_check *check);
// Likewise as SPIR-V, on lavapipe. There a kernel's `count` is a multiple of 64.
void on_vulkan(const element_case *cases, size_t count, element_check *check);

uint64_t element_random(uint64_t *state);

#endif
