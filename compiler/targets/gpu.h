// gpu.h: what the targets for GPUs share. They have the same emitters, and so the same passes.
#ifndef PLUMB_TARGETS_GPU_H
#define PLUMB_TARGETS_GPU_H

#include "codegen/gpu/kernels.h"
#include "targets/target.h"

extern const plumb_pipeline_step plumb_gpu_tensor_passes[], plumb_gpu_dispatch_passes[];

#endif
