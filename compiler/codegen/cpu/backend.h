// backend.h: from kernels in MLIR to one position-independent image.
//
// A kernel is made of `arith`, `scf` and `llvm` operations, those of `math` that are instructions,
// and those of `vector` that have a counterpart in LLVM: broadcast, extract, from_elements,
// shuffle, bitcast and reduction. The image runs at any address that is a multiple of 64.
#ifndef PLUMB_CODEGEN_CPU_BACKEND_H
#define PLUMB_CODEGEN_CPU_BACKEND_H

#include <mlir-c/IR.h>

#include "codegen/code.h"
#include "codegen/cpu/machine.h"
#include "codegen/llvm.h"
#include "codegen/variant.h"

// A writer that knows which instructions the machine has. Its block is still to be set.
plumb_code plumb_backend_code(const plumb_machine *machine, MlirContext context, MlirLocation loc);

typedef struct plumb_backend_job {
  const plumb_machine *machines;
  size_t machine_count, kernel_count;
  const char *const *names;  // Of each kernel's function.
  plumb_backend_form form;
  // Writes one kernel for one machine: a module whose only function is a `func.func` of that name.
  // The backend destroys it, and stops at a null one. Calls come one at a time and in a fixed
  // order, but from any thread.
  MlirModule (*emit)(void *user, size_t machine, size_t kernel);
  void *user;
  plumb_progress progress;  // May be empty.
} plumb_backend_job;

typedef struct plumb_image {
  plumb_bytes bytes;             // The image, or the text.
  plumb_module_kernel *kernels;  // With their entries, for an image.
} plumb_image;

// Compiles every kernel for every machine, on all cores, and fills one image for each machine.
// Returns NULL, or the sentence that says what failed. `emit` may use the arena too.
const char *plumb_backend_run(plumb_arena *arena, const plumb_backend_job *job,
                              plumb_image *images);

#endif
