// What the tools that compile have in common: the flags that shape a module, and the call.
#ifndef PLUMB_TOOLS_COMPILATION_COMPILATION_H
#define PLUMB_TOOLS_COMPILATION_COMPILATION_H

#include <plumb/compiler.h>

#include "cli/flags.h"

typedef struct tool_compile_flags {
  tool_list targets, cpus, cpu_features, dims, input_shapes, typical_dims, state, last_positions;
  const char *tile_class, *triple, *cuda_arch, *vulkan_features, *precision, *state_type;
  const char *weights, *rescale_rounding;
  bool demote_i64, demote_f64, strip;
} tool_compile_flags;
extern const tool_flag tool_compile_flag_table[];

// Those of plumb-compile and plumb-opt that concern passes.
typedef struct tool_pass_flags {
  tool_list print_after, disabled;
  bool time, with_weights;
} tool_pass_flags;
extern const tool_flag tool_pass_flag_table[];
// Has the passes log to standard error.
void tool_apply_pass_flags(const tool_pass_flags *flags, plumb_compile_options *options);

// The options that the flags ask for, with progress on a terminal. From here on, the compiler's
// fatal failures end the tool as its own do.
plumb_compile_options tool_compile_options(const tool_compile_flags *flags);

// It fills a tool_list with OPERAND=FILE, for each model that the Python package has converted.
extern const tool_flag tool_converted_flag_table[];
// The model at `path`, or standard input for "-", or its conversion under that name. If it is
// damaged bytecode, reading it ends the tool.
plumb_source tool_source_at(const char *path, tool_list converted);
// The same for one MODEL, or for any number of NAME=MODEL. Returns the first of the list.
const plumb_source *tool_sources_named(tool_list operands, tool_list converted);

// A failure ends the tool with the compiler's message and, below it, its notes.
void tool_compile(plumb_source source, plumb_compile_options options, plumb_sink output);

#endif
