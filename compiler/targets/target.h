// target.h: a target is a row of data: its name, its precisions, its passes and its code generator.
// Each has a file in this folder, and the driver runs them all in the same way.
#ifndef PLUMB_TARGETS_TARGET_H
#define PLUMB_TARGETS_TARGET_H

#include "codegen/cpu/machine.h"
#include "codegen/gpu/kernels.h"
#include "codegen/variant.h"
#include "ir/tensor/layer_precision.h"

typedef enum plumb_matmul_precision {
  PLUMB_PRECISION_STRICT,
  PLUMB_PRECISION_TF32,
  PLUMB_PRECISION_F16,
  PLUMB_PRECISION_BF16,
  PLUMB_PRECISION_COUNT
} plumb_matmul_precision;

// What the user's options ask of a target.
typedef struct plumb_target_options {
  plumb_matmul_precision precision;  // Strict, if this target lacks the one that was asked for.
  plumb_backend_form form;
  plumb_machine *machines;  // For the CPU.
  size_t machine_count;
  bool is_standalone;
  int cuda_arch;
  bool is_vulkan_baseline;
  bool needs_signed_bytes;  // As in plumb_target.
  plumb_progress progress;
  bool attends_on_tensor_cores;  // As in plumb_target.
} plumb_target_options;

// How many times as fast as in f32 a target multiplies in each precision, or 0 if it lacks that
// one.
typedef struct plumb_layer_speeds {
  double in[PLUMB_LAYER_PRECISION_COUNT];
  bool is_cpu;  // A CPU narrows only attention, and layers that have weights.
  bool has_add_pipes;
} plumb_layer_speeds;

// One step of a pipeline: a name from passes/table.c, and the options that it is for.
typedef struct plumb_pipeline_step {
  const char *pass;
  bool (*applies)(const plumb_target_options *options);  // NULL for all of them.
} plumb_pipeline_step;

typedef struct plumb_target {
  const char *name;   // As in --target.
  const char *title;  // As in a sentence.
  bool has_precision[PLUMB_PRECISION_COUNT];
  bool needs_signed_bytes;  // A GPU's matrix units may be unable to multiply u8 by i8.
  // For --max-error. It is NULL if no layer can be narrowed.
  plumb_layer_speeds (*layer_speeds)(const plumb_target_options *options);

  // These bring simplified tensors into the forms that the emitters take, and then make dispatches
  // of them. Each list ends with an empty step.
  const plumb_pipeline_step *tensor_passes, *dispatch_passes;
  // What the least of its devices can do. It is NULL for the CPU.
  plumb_gpu_capabilities (*gpu_capabilities)(const plumb_target_options *options);
  // Its fragments have a known layout, so an attention can keep its weights in registers.
  bool attends_on_tensor_cores;
  double launch_microseconds;  // What one more launch adds on a GPU, with the barrier before it.
  // Appends the target's variants.
  void (*generate)(plumb_builder *b, const plumb_target_options *options, MlirModule dispatches,
                   plumb_variants *variants);

  const char *own_emit;  // The value of --emit that only this target has.
  bool uses_llvm;        // Otherwise it has no --emit=llvm.
  const char *comment;   // What begins a comment in a listing of its kernels.
} plumb_target;

extern const plumb_target plumb_cpu_target, plumb_cuda_target, plumb_vulkan_target,
    plumb_metal_target;

#endif
