// variant.h: what code generation gives the writer of a module, for any target.
#ifndef PLUMB_CODEGEN_VARIANT_H
#define PLUMB_CODEGEN_VARIANT_H

#include "ir/ops.h"
#include "module/description.h"

// A limit that a kernel's code puts on a dynamic size. A run fails if `slack` is negative.
typedef struct plumb_launch_check {
  plumb_dim size, slack;
  const char *message;  // It has a hole, "{}", for the size.
} plumb_launch_check;
typedef PLUMB_LIST(plumb_launch_check) plumb_launch_checks;

// What a launch must pass to one kernel.
typedef struct plumb_kernel_call {
  plumb_dim work, scratch;
  PLUMB_LIST(plumb_dim) integers;
  uint32_t kernel;  // Its number in the variant.
  // The same dispatch, written for other sizes. For any sizes, at most one of them has work.
  const struct plumb_kernel_call *alternative;
  bool wants_estimates;  // The runtime paces its launches by their arithmetic and their bytes.
  plumb_table *checks;   // Maps each launch to the plumb_launch_checks that precede it, or is NULL.
} plumb_kernel_call;

typedef struct plumb_variant_code {
  plumb_module_variant variant;  // All but its programs. If text was asked for, that is its image.
  MlirModule dispatches;
  plumb_kernel_call *calls;  // In the order of their kernels.
} plumb_variant_code;

typedef PLUMB_LIST(plumb_variant_code) plumb_variants;

typedef struct plumb_progress {
  void (*report)(void *user, size_t done, size_t total);
  void *user;
} plumb_progress;

#endif
