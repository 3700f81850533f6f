// targets.h: the stages that differ from device to device.
#ifndef PLUMB_DRIVER_TARGETS_H
#define PLUMB_DRIVER_TARGETS_H

#include "codegen/variant.h"
#include "driver/options.h"
#include "schedule/dispatches.h"

typedef struct plumb_target_stages {
  // The passes that bring simplified tensors into the forms that the target's emitters take.
  const char *(*passes)(plumb_builder *b, const plumb_settings *settings);
  plumb_band_limits (*attention_limits)(const plumb_settings *settings);
  const char *dispatch_passes;  // Those that then make dispatches.
  void (*generate)(plumb_builder *b, const plumb_settings *settings, MlirModule dispatches,
                   plumb_progress progress, plumb_variants *variants);
  const char *comment;  // What begins one in the text of its kernels.
} plumb_target_stages;

extern const plumb_target_stages plumb_stages_of[PLUMB_TARGET_COUNT];

#endif
