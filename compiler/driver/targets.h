// targets.h: the stages that differ from device to device.
#ifndef PLUMB_DRIVER_TARGETS_H
#define PLUMB_DRIVER_TARGETS_H

#include "codegen/variant.h"
#include "driver/options.h"
#include "tensor/passes.h"

typedef struct plumb_target_stages {
  // Brings simplified tensors into the forms that the target's emitters take, and makes dispatches.
  MlirModule (*dispatch)(plumb_builder *b, const plumb_settings *settings, MlirModule tensors);
  void (*generate)(plumb_builder *b, const plumb_settings *settings, MlirModule dispatches,
                   plumb_progress progress, plumb_variants *variants);
  const char *comment;  // What begins one in the text of its kernels.
} plumb_target_stages;

extern const plumb_target_stages plumb_stages_of[PLUMB_TARGET_COUNT];

// Runs each pass, up to a NULL, on every function, and verifies the result.
void plumb_run_passes(plumb_builder *b, MlirModule module, plumb_pass *const *passes);

#endif
