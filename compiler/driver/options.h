// options.h: the caller's options, checked and given their defaults.
#ifndef PLUMB_DRIVER_OPTIONS_H
#define PLUMB_DRIVER_OPTIONS_H

#include <plumb/compiler.h>

#include "codegen/cpu/machine.h"
#include "ir/builder.h"

// In the order in which the pipeline reaches them.
typedef enum plumb_emit {
  PLUMB_EMIT_IMPORTED,
  PLUMB_EMIT_TENSOR,
  PLUMB_EMIT_DISPATCH,
  PLUMB_EMIT_LLVM,
  PLUMB_EMIT_ASM,
  PLUMB_EMIT_PTX,
  PLUMB_EMIT_SPIRV,
  PLUMB_EMIT_MSL,
  PLUMB_EMIT_MODULE,  // From here on, none is text.
  PLUMB_EMIT_OBJECT,
  PLUMB_EMIT_STANDALONE,
  PLUMB_EMIT_COUNT
} plumb_emit;

typedef enum plumb_target {
  PLUMB_TARGET_CPU,
  PLUMB_TARGET_CUDA,
  PLUMB_TARGET_VULKAN,
  PLUMB_TARGET_METAL,
  PLUMB_TARGET_COUNT
} plumb_target;

typedef struct plumb_settings {
  plumb_compile_options options;
  plumb_emit emit;
  plumb_target targets[PLUMB_TARGET_COUNT];  // Each once.
  size_t target_count;
  int cuda_arch;
  bool is_vulkan_baseline;
  plumb_machine *machines;
  size_t machine_count;
} plumb_settings;

const char *plumb_target_name(plumb_target target);

// Copies a struct that begins with its size, from a caller built against any version of the header.
void plumb_read_sized(plumb_builder *b, const char *name, const void *given, void *ours,
                      size_t size);
plumb_settings plumb_read_options(plumb_builder *b, const plumb_compile_options *options);
// The options that affect a module, as a command line.
const char *plumb_settings_text(plumb_builder *b, const plumb_settings *settings);

#endif
