// ptx.h: the kernels of a dispatch module as PTX, for NVIDIA's driver to finish.
#ifndef PLUMB_CODEGEN_PTX_PTX_H
#define PLUMB_CODEGEN_PTX_PTX_H

#include "codegen/gpu/kernels.h"
#include "codegen/llvm.h"

// Ampere brought `cp.async`, larger shapes of `mma`, and bf16 and tf32 for it.
enum { PLUMB_OLDEST_CUDA_ARCH = 75, PLUMB_AMPERE_ARCH = 80 };

typedef struct plumb_ptx_request {
  int arch;  // The oldest GPU that must run it: 80 for sm_80.
  plumb_gpu_capabilities gpu;
  plumb_backend_form form;
  plumb_progress progress;
} plumb_ptx_request;

// Appends a variant for `arch`. From sm_80 on, one whose launches overlap comes before it.
void plumb_generate_ptx(plumb_builder *b, MlirModule dispatches, const plumb_ptx_request *request,
                        plumb_variants *variants);

// lower.c
// A line of PTX that begins with this is an instruction from sm_90 on, and a comment before.
#define PLUMB_FROM_SM_90 "// sm_90: "
// Gives the kernel its parameters, and rewrites the kernel dialect as LLVM's.
void plumb_lower_to_nvptx(const plumb_gpu_unit *unit, int arch);

#endif
