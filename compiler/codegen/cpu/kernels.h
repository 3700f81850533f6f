// kernels.h: the kernels of a dispatch module as code for each processor.
#ifndef PLUMB_CODEGEN_CPU_KERNELS_H
#define PLUMB_CODEGEN_CPU_KERNELS_H

#include "codegen/cpu/backend.h"
#include "codegen/variant.h"

typedef struct plumb_cpu_request {
  const plumb_machine *machines;
  size_t machine_count;
  plumb_backend_form form;
  plumb_progress progress;
} plumb_cpu_request;

// Appends a variant for each machine that needs code of its own.
void plumb_generate_cpu_code(plumb_builder *b, MlirModule dispatches,
                             const plumb_cpu_request *request, plumb_variants *variants);

#endif
