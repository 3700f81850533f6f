// options.h: the caller's options, checked and given their defaults.
#ifndef PLUMB_DRIVER_OPTIONS_H
#define PLUMB_DRIVER_OPTIONS_H

#include <plumb/compiler.h>

#include "ir/builder.h"
#include "support/for_tools.h"
#include "targets/target.h"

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
} plumb_emit;

typedef struct plumb_settings {
  plumb_compile_options options;
  plumb_emit emit;
  PLUMB_LIST(const plumb_target *) targets;  // Each is listed once.
  plumb_target_options target_options;
  const char *weight_passes;  // Those that --weights adds after the model is simplified, or NULL.
} plumb_settings;

// Copies a struct that begins with its size, from a caller built against any version of the header.
void plumb_read_sized(plumb_builder *b, const char *name, const void *given, void *ours,
                      size_t size);
plumb_settings plumb_read_options(plumb_builder *b, const plumb_compile_options *options);
// The values of an option that has a fixed set of them, for --help. `flag` has no dashes, and NULL
// is past the last value.
PLUMB_FOR_TOOLS const char *plumb_option_value(const char *flag, size_t index);
// The options that affect a module, as a command line.
const char *plumb_settings_text(plumb_builder *b, const plumb_settings *settings);

#endif
