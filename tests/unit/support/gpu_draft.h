// gpu_draft.h: the modules of draft.h on a GPU. Their kernel is written by hand in PTX, GLSL and
// MSL, so that the devices are tested apart from the compiler. ctest points them at stand-ins for
// hardware.
#ifndef PLUMB_TESTS_SUPPORT_GPU_DRAFT_H
#define PLUMB_TESTS_SUPPORT_GPU_DRAFT_H

#include "draft.h"

extern const char *gpu_target;  // "cuda", "vulkan" or "metal".

typedef struct gpu_form {
  size_t extra_integers;   // They come before the launch's own.
  bool shared_descriptor;  // For the source and the weight.
} gpu_form;

// Makes the first variant one for `gpu_target`, and writes the draft. Every kernel becomes
// to = weight[0] * from + weight[1] + integer, with one workgroup for each element.
void write_for_gpu(draft *d, gpu_form form);

plumb_status open_on_gpu(const draft *d, const plumb_allocator *allocator, plumb_model **out,
                         plumb_error *error);

// Writes in the plainest form, and opens.
plumb_model *gpu_model(draft *d);

// Compiles MLIR text to a stripped module for `gpu_target`, and opens that.
plumb_model *compiled_for_gpu(const char *text);

// Runs x = 0, 1, 2 ... in the context, or the model's own if it is NULL. True if y = a * x + b.
bool gives_line(plumb_model *model, plumb_context *context, int64_t length, float a, float b);

#endif
