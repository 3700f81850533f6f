// msl.h: the kernels of a dispatch module as source in the Metal Shading Language, by way of
// SPIR-V.
#ifndef PLUMB_CODEGEN_MSL_MSL_H
#define PLUMB_CODEGEN_MSL_MSL_H

#include "codegen/gpu/kernels.h"

// Appends one variant. In a listing, each kernel has its name above it.
void plumb_generate_msl(plumb_builder *b, MlirModule dispatches, const plumb_gpu_capabilities *gpu,
                        bool is_listing, plumb_progress progress, plumb_variants *variants);

// cross.c
extern const bool plumb_has_spirv_cross;
// The source, from malloc and with a closing zero beyond its size. Empty on failure.
plumb_bytes plumb_msl_from_spirv(plumb_bytes spirv);

#endif
