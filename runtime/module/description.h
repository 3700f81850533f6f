// description.h: everything that a module says, as plain data. The compiler fills it in and the
// writer serialises it; the reader gives it back. runtime/schema/module.fbs defines the meaning of
// each field. The writer ignores the fields marked "derived", and works them out for itself.
#ifndef PLUMB_MODULE_DESCRIPTION_H
#define PLUMB_MODULE_DESCRIPTION_H

#include <plumb/runtime.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#include "program/instructions.h"

typedef struct plumb_bytes {
  const void *data;
  size_t size;
} plumb_bytes;

// Where some bytes lie in their section of the module.
typedef struct plumb_module_segment {
  uint64_t offset, size;
} plumb_module_segment;

// A constant, one of the function's symbols, or (for results only) an expression over them.
typedef struct plumb_module_dimension {
  int64_t value;           // -1 unless constant.
  int32_t symbol;          // -1 unless exactly one of the function's symbols.
  const char *expression;  // As text; NULL if constant.
} plumb_module_dimension;

typedef struct plumb_module_tensor {
  const char *name;
  plumb_type type;
  plumb_type source_type;  // What the model declared: differs from `type` after a demotion.
  const plumb_module_dimension *dimensions;
  size_t rank;
  bool is_signed;
} plumb_module_tensor;

// One tensor of a state.
typedef struct plumb_module_variable {
  const char *name;
  plumb_type type;
  const plumb_module_dimension *dimensions;
  size_t rank;
  bool is_cache;
  uint32_t cache_axis;
  bool is_recurrent, starts_undefined;
  const uint32_t *initial_words;
  size_t initial_word_count;
} plumb_module_variable;

// Its name, type and shape. None of its dimensions is a symbol.
static inline plumb_module_tensor plumb_variable_tensor(const plumb_module_variable *v) {
  return (plumb_module_tensor){v->name,       v->type, v->type,
                               v->dimensions, v->rank, .is_signed = true};
}

// A variable that a function reads.
typedef struct plumb_module_state_input {
  uint32_t variable;
  const plumb_module_dimension *dimensions, *initial_dimensions;
  size_t rank, initial_rank;
} plumb_module_state_input;

// A variable that a function writes, and the name of that result in the source model.
typedef struct plumb_module_state_result {
  uint32_t variable;
  const char *name;
} plumb_module_state_result;

typedef struct plumb_module_function {
  const char *name;
  const plumb_module_tensor *inputs, *results;
  size_t input_count, result_count;
  const char *const *symbols;  // Each is a dimension of at least one input.
  size_t symbol_count;
  const char *const *conditions;  // The entry checks as text, such as "length <= 512".
  size_t condition_count;
  const char *const *state_symbols;  // Numbered after `symbols`. The last is the capacity.
  size_t state_symbol_count;         // 0 unless the function uses state.
  const plumb_module_state_input *state_inputs;
  size_t state_input_count;
  const uint32_t *growing_symbols;
  size_t growing_symbol_count;
  const plumb_module_state_result *state_results;
  size_t state_result_count;
} plumb_module_function;

// The registers that hold values when a program starts.
static inline size_t plumb_all_symbol_count(const plumb_module_function *function) {
  return function->symbol_count + function->state_symbol_count;
}

// Axes of one name have a symbol each unless the model relates them, but users see the name once.
static inline bool plumb_is_first_of_name(const plumb_module_function *function, size_t symbol) {
  for (size_t i = 0; i < symbol; i++)
    if (strcmp(function->symbols[i], function->symbols[symbol]) == 0) return false;
  return true;
}

// Memory that a program addresses: input, result, weight segment or arena segment number `index`.
typedef struct plumb_module_buffer {
  plumb_buffer_kind kind;
  uint32_t index;
} plumb_module_buffer;

// One pointer of a launch. `offset`, `begin` and `end` are registers that hold byte counts from the
// buffer's start: the kernel gets buffer + offset, and touches nothing outside [begin, end).
typedef struct plumb_module_binding {
  uint32_t buffer, offset, begin, end;
  bool written;
} plumb_module_binding;

typedef enum plumb_algorithm {
  PLUMB_ALGORITHM_UNSTATED,
  PLUMB_ALGORITHM_DIRECT,
  PLUMB_ALGORITHM_WINOGRAD,
} plumb_algorithm;

enum { PLUMB_ESTIMATE_OPERATIONS, PLUMB_ESTIMATE_BYTES, PLUMB_ESTIMATES };

typedef struct plumb_module_launch {
  uint32_t kernel;
  uint32_t work;     // Register: the number of independent work items, which may be 0.
  uint32_t scratch;  // Register: the bytes of scratch that each thread needs, which may be 0.
  const plumb_module_binding *bindings;
  size_t binding_count;
  const uint32_t *integers;  // Registers.
  size_t integer_count;
  plumb_algorithm algorithm;
  const uint32_t *estimates;  // Registers: none, or PLUMB_ESTIMATES of them.
  size_t estimate_count;
} plumb_module_launch;

// The sentence of a failed check. Each "{}" stands for the value of the next register.
typedef struct plumb_module_message {
  const char *text;
  const uint32_t *values;
  size_t value_count;
} plumb_module_message;

// What one binding of a launch holds: the whole value in [begin, end), row-major in `shape`.
typedef struct plumb_module_value {
  const char *name;    // The source value, or "" for one that the compiler made.
  const char *layout;  // How it differs from the source value, or "" if it does not.
  plumb_type type;
  const uint32_t *shape;  // Registers, which hold their values whenever the launch runs.
  size_t rank;
  const char *shape_text;  // Symbolic: "[batch, length, 384]".
  bool scratch;            // It only joins launches that are judged as one.
  // With a layout, registers: an offset, then a size and a stride for each axis of the source
  // value.
  const uint32_t *view;
  size_t view_length;
} plumb_module_value;

// The value table's row for one launch.
typedef struct plumb_module_provenance {
  const char *const *nodes;  // Source nodes, in the model's order.
  size_t node_count;
  const plumb_module_value *values;  // One for each binding.
  uint32_t operations, bytes;        // Registers: arithmetic done, and memory read and written.
  size_t value_count;                // Derived.
} plumb_module_provenance;

// Registers are i64. At entry the first ones hold the function's symbols, and the others zero.
typedef struct plumb_module_program {
  uint32_t register_count;
  const plumb_instruction *instructions;
  size_t instruction_count;
  const plumb_module_buffer *buffers;
  size_t buffer_count;
  const plumb_module_launch *launches;
  const plumb_module_provenance *provenance;  // One for each launch, or NULL when stripped.
  size_t launch_count;
  const plumb_module_message *messages;
  size_t message_count;
  const uint32_t *lists;  // Runs of registers that instructions point into.
  size_t list_length;
  size_t provenance_count;  // Derived.
} plumb_module_program;

// Every Vulkan device lets a descriptor span so many bytes, and a kernel counts bytes in 32 bits.
enum { PLUMB_WINDOW_BYTES = 1 << 27, PLUMB_MAX_WINDOWS = 32 };

typedef struct plumb_module_kernel {
  const char *name;
  uint64_t entry;  // Its offset in the image.
  // The rest are for GPUs, where each kernel is a unit of its own.
  uint64_t size;                   // Its length in the image.
  uint32_t threads, shared_bytes;  // Of each workgroup.
  const uint32_t *descriptors;     // For Vulkan and Metal: one for each pointer.
  size_t descriptor_count;
  bool takes_first_workgroup;  // As its last integer, so a launch of it can be divided.
  const uint32_t *windows;     // For Vulkan: the descriptor that each further one continues.
  size_t window_count;
} plumb_module_kernel;

// Makes weights from parameters when the module opens.
typedef struct plumb_module_initializer {
  const uint32_t *parameters;  // Its inputs, as indices into the module's parameters.
  size_t parameter_count;
  const plumb_module_tensor *results;
  size_t result_count;
  const uint32_t *weights;  // For each result, the weight that it becomes.
  size_t weight_count;
  const plumb_module_program *programs;  // One, or none if its result is its parameter unchanged.
  size_t program_count;
} plumb_module_initializer;

typedef struct plumb_module_variant {
  const char *name;             // "x86-64-v3".
  const char *target;           // "cpu".
  const char *architecture;     // "x86_64" or "aarch64".
  const char *const *features;  // LLVM's names for what the machine must have: "avx2".
  size_t feature_count;
  plumb_bytes image;  // Position-independent code and read-only data, entered at its kernels.
  const plumb_module_kernel *kernels;
  size_t kernel_count;
  const plumb_module_program *programs;  // One for each function.
  size_t program_count;                  // Derived.
  plumb_module_segment image_segment;    // Derived.
  const char *linked_symbol;  // If set, the code is not in `image` but in the application.
  uint64_t linked_checksum;
  const plumb_module_initializer *initializers;
  size_t initializer_count;
} plumb_module_variant;

typedef struct plumb_module_property {
  const char *key, *value;
} plumb_module_property;

// A weight that has a name, by which a parameter file can give its value.
typedef struct plumb_module_parameter {
  const char *scope, *name;
  plumb_type type;
  const plumb_module_dimension *dimensions;  // All are constants.
  size_t rank;
  bool is_embedded;   // Its value is compiled in, and a file may only repeat it.
  uint64_t checksum;  // Of that value.
} plumb_module_parameter;

static inline plumb_module_tensor plumb_tensor_of_parameter(const plumb_module_parameter *p) {
  return (plumb_module_tensor){p->name, p->type, p->type, p->dimensions, p->rank};
}

typedef struct plumb_module_description {
  const char *compiler_version, *compiler_flags, *precision;
  const char *source_name, *source_hash;  // The hash is "blake3:" and hexadecimal digits.
  const plumb_module_property *metadata;  // The model's own.
  size_t metadata_count;
  const plumb_module_function *functions;
  size_t function_count;
  const plumb_bytes *weights;  // The writer stores equal ones once.
  size_t weight_count;
  const plumb_module_variant *variants;  // Best first: the runtime takes the first that can run.
  size_t variant_count;
  const plumb_module_segment *weight_segments;  // Derived.
  const char *graph_hash;
  const plumb_module_variable *variables;
  size_t variable_count;
  const plumb_module_parameter *parameters;
  size_t parameter_count;
  const char *precision_plan;
} plumb_module_description;

// The rank that a `result` instruction gives to a result or a variable.
static inline size_t plumb_rank_of_buffer(const plumb_module_description *contents,
                                          const plumb_module_function *function,
                                          plumb_module_buffer buffer) {
  return buffer.kind == PLUMB_BUFFER_RESULT ? function->results[buffer.index].rank
                                            : contents->variables[buffer.index].rank;
}

#endif
