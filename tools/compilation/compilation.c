// From flags to a call of the compiler, which alone validates their values.
#include "compilation/compilation.h"

#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "cli/input.h"
#include "cli/progress.h"
#include "compilation/bytecode_guard.h"
#include "driver/options.h"
#include "support/fatal.h"

#define FIELD(name) offsetof(tool_compile_flags, name)
const tool_flag tool_compile_flag_table[] = {
    {"target", TOOL_SET, FIELD(targets), "NAME[,NAME]", "the devices to compile for (cpu)",
     .value_at = plumb_option_value},
    {"cpu", TOOL_SET, FIELD(cpus), "NAME[,NAME]", "LLVM processor names, host or (portable)"},
    {"cpu-features", TOOL_SET, FIELD(cpu_features), "+F,-G", "add to or take from each processor"},
    {"tile-class", TOOL_TEXT, FIELD(tile_class), "CLASS",
     "tile for this class of processor (its own)", .value_at = plumb_option_value},
    {"triple", TOOL_TEXT, FIELD(triple), "TRIPLE",
     "an architecture, alone or as in aarch64-linux-gnu (this one)",
     .value_at = plumb_option_value},
    {"cuda-arch", TOOL_TEXT, FIELD(cuda_arch), "sm_NN",
     "the oldest GPU that the PTX runs on: (sm_80) or later"},
    {"vulkan-features", TOOL_TEXT, FIELD(vulkan_features), "SET",
     "baseline is what every Vulkan device has (default)", .value_at = plumb_option_value},
    {"dim", TOOL_LIST, FIELD(dims), "NAME=N", "fix a dynamic dimension"},
    {"input-shape", TOOL_LIST, FIELD(input_shapes), "INPUT=1x128", "fix an input's shape"},
    {"typical-dim", TOOL_LIST, FIELD(typical_dims), "NAME=N",
     "tune for this size of a dynamic dimension"},
    {"state", TOOL_SET, FIELD(state), "INPUT=RESULT",
     "keep that result, and feed it to the next run; * is any text"},
    {"state-type", TOOL_TEXT, FIELD(state_type), "TYPE",
     "store float state in this type (as declared)", .value_at = plumb_option_value},
    {"last-position", TOOL_LIST, FIELD(last_positions), "RESULT",
     "compute only the last position of a sequence"},
    {"precision", TOOL_TEXT, FIELD(precision), "NAME",
     "what f32 matmuls may be narrowed to (strict)", .value_at = plumb_option_value},
    {"weights", TOOL_TEXT, FIELD(weights), "TYPE", "round weights to this type, and store them so",
     .value_at = plumb_option_value},
    {"rescale-rounding", TOOL_TEXT, FIELD(rescale_rounding), "RULE",
     "which of TOSA's rescales round once (tosa: none)", .value_at = plumb_option_value},
    {"demote-i64", TOOL_SWITCH, FIELD(demote_i64), NULL, "make i64 arguments and results i32"},
    {"demote-f64", TOOL_SWITCH, FIELD(demote_f64), NULL, "make every f64 an f32"},
    {"strip", TOOL_SWITCH, FIELD(strip), NULL, "leave out the names that profiles and traces use"},
    {0},
};

#define PASS_FIELD(name) offsetof(tool_pass_flags, name)
const tool_flag tool_pass_flag_table[] = {
    {"print-after", TOOL_SET, PASS_FIELD(print_after), "PASS",
     "print the IR after each run of a pass; plumb-opt --list-passes has the names"},
    {"disable-pass", TOOL_SET, PASS_FIELD(disabled), "PASS",
     "skip an optimisation pass, named likewise"},
    {"time-passes", TOOL_SWITCH, PASS_FIELD(time), NULL, "say where compiling takes its time"},
    {"with-weights", TOOL_SWITCH, PASS_FIELD(with_weights), NULL,
     "print IR in full, so that it can be compiled"},
    {0},
};

static const char *comma_separated(tool_list list) {
  return list.count ? tool_join(list, ",") : NULL;
}

static bool write_log(void *user, const void *data, size_t length) {
  (void)user;
  tool_progress_end();
  return fwrite(data, 1, length, stderr) == length;
}

void tool_apply_pass_flags(const tool_pass_flags *flags, plumb_compile_options *options) {
  options->flags |= (flags->time ? PLUMB_COMPILE_TIME_PASSES : 0) |
                    (flags->with_weights ? PLUMB_COMPILE_WITH_WEIGHTS : 0);
  options->print_after = comma_separated(flags->print_after);
  options->disable_passes = comma_separated(flags->disabled);
  options->log = (plumb_sink){.write = write_log};
}

static void show_progress(void *user, const char *stage, size_t done, size_t total) {
  (void)user;
  tool_progress(stage, done, total);
}

plumb_compile_options tool_compile_options(const tool_compile_flags *flags) {
  plumb_on_fatal(tool_end_early);
  return (plumb_compile_options){
      .size = sizeof(plumb_compile_options),
      .flags = (flags->demote_i64 ? PLUMB_COMPILE_DEMOTE_I64 : 0) |
               (flags->demote_f64 ? PLUMB_COMPILE_DEMOTE_F64 : 0) |
               (flags->strip ? PLUMB_COMPILE_STRIP : 0),
      .target = comma_separated(flags->targets),
      .cpu = comma_separated(flags->cpus),
      .cpu_features = comma_separated(flags->cpu_features),
      .tile_class = flags->tile_class,
      .triple = flags->triple,
      .cuda_arch = flags->cuda_arch,
      .vulkan_features = flags->vulkan_features,
      .precision = flags->precision,
      .weights = flags->weights,
      .rescale_rounding = flags->rescale_rounding,
      .dims = flags->dims.items,
      .dim_count = flags->dims.count,
      .input_shapes = flags->input_shapes.items,
      .input_shape_count = flags->input_shapes.count,
      .typical_dims = flags->typical_dims.items,
      .typical_dim_count = flags->typical_dims.count,
      .state = comma_separated(flags->state),
      .state_type = flags->state_type,
      .last_positions = flags->last_positions.items,
      .last_position_count = flags->last_positions.count,
      .progress = show_progress,
  };
}

const tool_flag tool_converted_flag_table[] = {
    {"converted", TOOL_LIST, 0, "MODEL=/FILE", "read MODEL from FILE, which its converter wrote"},
    {0},
};

// NULL if it has none. Requiring an absolute path lets the operand hold "=" too.
static const char *conversion_of(const char *operand, tool_list converted) {
  for (size_t i = 0; i < converted.count; i++) {
    const char *rest = tool_after(converted.items[i], operand);
    if (rest && tool_after(rest, "=/")) return rest + 1;
  }
  return NULL;
}

static plumb_source source_from(const char *path, const char *conversion) {
  bool is_stdin = strcmp(path, "-") == 0;
  plumb_source source = {.size = sizeof source, .path = is_stdin ? "<stdin>" : path};
  tool_guard_bytecode(source.path);
  if (!is_stdin && !conversion) return source;
  tool_bytes bytes = tool_read_file(conversion ? conversion : path);
  source.data = bytes.data;
  source.length = bytes.length;
  source.base_folder =
      conversion ? tool_copy_text(conversion, (size_t)(strrchr(conversion, '/') - conversion) + 1)
                 : ".";
  return source;
}

plumb_source tool_source_at(const char *path, tool_list converted) {
  return source_from(path, conversion_of(path, converted));
}

// The length of NAME in NAME=MODEL, or 0. A file's own name may hold "=" too.
static size_t length_of_name(const char *operand) {
  size_t length = strcspn(operand, "=/");
  return operand[length] == '=' && access(operand, F_OK) != 0 ? length : 0;
}

const plumb_source *tool_sources_named(tool_list operands, tool_list converted) {
  plumb_source *sources = tool_allocate(operands.count, sizeof *sources);
  tool_list paths = {0};
  bool has_stdin = false;
  for (size_t i = 0; i < operands.count; i++) {
    const char *operand = operands.items[i];
    size_t length = length_of_name(operand);
    if (!length && operands.count > 1)
      tool_fail("'%s' has no name; give each of several models as NAME=MODEL", operand);
    const char *path = length ? operand + length + 1 : operand;
    bool is_stdin = strcmp(path, "-") == 0;
    if (is_stdin && has_stdin) tool_fail("only one model can come from standard input");
    has_stdin |= is_stdin;
    sources[i] = source_from(path, conversion_of(operand, converted));
    sources[i].function = length ? tool_copy_text(operand, length) : NULL;
    sources[i].next = i + 1 < operands.count ? &sources[i + 1] : NULL;
    tool_list_add(&paths, sources[i].path);
  }
  tool_guard_bytecode(tool_join(paths, " or "));
  return sources;
}

static bool keep_note(void *pieces, const void *data, size_t length) {
  tool_list_add(pieces, tool_copy_text(data, length));
  return true;
}

void tool_compile(plumb_source source, plumb_compile_options options, plumb_sink output) {
  tool_list pieces = {0};
  options.notes = (plumb_sink){keep_note, &pieces};
  tool_progress("compiling", 0, 0);
  plumb_error error;
  plumb_status status = plumb_compile(&source, &options, output, &error);
  tool_progress_end();
  if (status == PLUMB_OK) return;
  tool_list notes = tool_split(tool_join(pieces, ""), "\n");
  tool_fail_with_details(error.message, notes.items, notes.count);
}
