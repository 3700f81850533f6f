// layout.c: Generated from schema/module.fbs by schema/generate_layout.py. Do not edit.
// clang-format off
#include "module/layout_rows.h"

static const plumb_schema_field dimension[] = {
    NUMBER(dimension, value, 8),
    NUMBER(dimension, symbol, 4),
    STRING(dimension, expression),
    {0},
};
static const plumb_schema_field tensor[] = {
    STRING(tensor, name),
    NUMBER(tensor, type, 1),
    NUMBER(tensor, source_type, 1),
    TABLES(tensor, dimensions, rank, DIMENSION),
    FLAG(tensor, is_signed),
    {0},
};
static const plumb_schema_field variable[] = {
    STRING(variable, name),
    NUMBER(variable, type, 1),
    TABLES(variable, dimensions, rank, DIMENSION),
    FLAG(variable, is_cache),
    NUMBER(variable, cache_axis, 4),
    FLAG(variable, is_recurrent),
    FLAG(variable, starts_undefined),
    WORDS(variable, initial_words, initial_word_count),
    {0},
};
static const plumb_schema_field state_input[] = {
    NUMBER(state_input, variable, 4),
    TABLES(state_input, dimensions, rank, DIMENSION),
    TABLES(state_input, initial_dimensions, initial_rank, DIMENSION),
    {0},
};
static const plumb_schema_field state_result[] = {
    NUMBER(state_result, variable, 4),
    STRING(state_result, name),
    {0},
};
static const plumb_schema_field function[] = {
    STRING(function, name),
    TABLES(function, inputs, input_count, TENSOR),
    TABLES(function, results, result_count, TENSOR),
    STRINGS(function, symbols, symbol_count),
    STRINGS(function, conditions, condition_count),
    STRINGS(function, state_symbols, state_symbol_count),
    TABLES(function, state_inputs, state_input_count, STATEINPUT),
    WORDS(function, growing_symbols, growing_symbol_count),
    TABLES(function, state_results, state_result_count, STATERESULT),
    {0},
};
static const plumb_schema_field buffer[] = {
    NUMBER(buffer, kind, 1),
    NUMBER(buffer, index, 4),
    {0},
};
static const plumb_schema_field binding[] = {
    NUMBER(binding, buffer, 4),
    NUMBER(binding, offset, 4),
    NUMBER(binding, begin, 4),
    NUMBER(binding, end, 4),
    FLAG(binding, written),
    {0},
};
static const plumb_schema_field launch[] = {
    NUMBER(launch, kernel, 4),
    NUMBER(launch, work, 4),
    NUMBER(launch, scratch, 4),
    TABLES(launch, bindings, binding_count, BINDING),
    WORDS(launch, integers, integer_count),
    NUMBER(launch, algorithm, 1),
    WORDS(launch, estimates, estimate_count),
    {0},
};
static const plumb_schema_field message[] = {
    STRING(message, text),
    WORDS(message, values, value_count),
    {0},
};
static const plumb_schema_field value[] = {
    STRING(value, name),
    STRING(value, layout),
    NUMBER(value, type, 1),
    WORDS(value, shape, rank),
    STRING(value, shape_text),
    FLAG(value, scratch),
    WORDS(value, view, view_length),
    {0},
};
static const plumb_schema_field provenance[] = {
    STRINGS(provenance, nodes, node_count),
    TABLES(provenance, values, value_count, VALUE),
    NUMBER(provenance, operations, 4),
    NUMBER(provenance, bytes, 4),
    {0},
};
static const plumb_schema_field program[] = {
    NUMBER(program, register_count, 4),
    WORDS(program, instructions, instruction_count),
    TABLES(program, buffers, buffer_count, BUFFER),
    TABLES(program, launches, launch_count, LAUNCH),
    TABLES(program, provenance, provenance_count, PROVENANCE),
    TABLES(program, messages, message_count, MESSAGE),
    WORDS(program, lists, list_length),
    {0},
};
static const plumb_schema_field kernel[] = {
    STRING(kernel, name),
    NUMBER(kernel, entry, 8),
    NUMBER(kernel, size, 8),
    NUMBER(kernel, threads, 4),
    NUMBER(kernel, shared_bytes, 4),
    WORDS(kernel, descriptors, descriptor_count),
    FLAG(kernel, takes_first_workgroup),
    WORDS(kernel, windows, window_count),
    {0},
};
static const plumb_schema_field initializer[] = {
    WORDS(initializer, parameters, parameter_count),
    TABLES(initializer, results, result_count, TENSOR),
    WORDS(initializer, weights, weight_count),
    TABLES(initializer, programs, program_count, PROGRAM),
    {0},
};
static const plumb_schema_field variant[] = {
    STRING(variant, name),
    STRING(variant, target),
    STRING(variant, architecture),
    STRINGS(variant, features, feature_count),
    NUMBER(variant, image_segment.offset, 8),
    NUMBER(variant, image_segment.size, 8),
    TABLES(variant, kernels, kernel_count, KERNEL),
    TABLES(variant, programs, program_count, PROGRAM),
    STRING(variant, linked_symbol),
    NUMBER(variant, linked_checksum, 8),
    TABLES(variant, initializers, initializer_count, INITIALIZER),
    {0},
};
static const plumb_schema_field property[] = {
    STRING(property, key),
    STRING(property, value),
    {0},
};
static const plumb_schema_field segment[] = {
    NUMBER(segment, offset, 8),
    NUMBER(segment, size, 8),
    {0},
};
static const plumb_schema_field parameter[] = {
    STRING(parameter, scope),
    STRING(parameter, name),
    NUMBER(parameter, type, 1),
    TABLES(parameter, dimensions, rank, DIMENSION),
    FLAG(parameter, is_embedded),
    NUMBER(parameter, checksum, 8),
    {0},
};
static const plumb_schema_field description[] = {
    STRING(description, compiler_version),
    STRING(description, compiler_flags),
    STRING(description, precision),
    STRING(description, source_name),
    STRING(description, source_hash),
    TABLES(description, metadata, metadata_count, PROPERTY),
    TABLES(description, functions, function_count, FUNCTION),
    TABLES(description, weight_segments, weight_count, SEGMENT),
    TABLES(description, variants, variant_count, VARIANT),
    STRING(description, graph_hash),
    TABLES(description, variables, variable_count, VARIABLE),
    TABLES(description, parameters, parameter_count, PARAMETER),
    STRING(description, precision_plan),
    {0},
};

const plumb_schema_field *plumb_schema_fields(plumb_schema_table table) {
  static const plumb_schema_field *const tables[PLUMB_SCHEMA_TABLE_COUNT] = {
      [PLUMB_SCHEMA_DIMENSION] = dimension,
      [PLUMB_SCHEMA_TENSOR] = tensor,
      [PLUMB_SCHEMA_VARIABLE] = variable,
      [PLUMB_SCHEMA_STATEINPUT] = state_input,
      [PLUMB_SCHEMA_STATERESULT] = state_result,
      [PLUMB_SCHEMA_FUNCTION] = function,
      [PLUMB_SCHEMA_BUFFER] = buffer,
      [PLUMB_SCHEMA_BINDING] = binding,
      [PLUMB_SCHEMA_LAUNCH] = launch,
      [PLUMB_SCHEMA_MESSAGE] = message,
      [PLUMB_SCHEMA_VALUE] = value,
      [PLUMB_SCHEMA_PROVENANCE] = provenance,
      [PLUMB_SCHEMA_PROGRAM] = program,
      [PLUMB_SCHEMA_KERNEL] = kernel,
      [PLUMB_SCHEMA_INITIALIZER] = initializer,
      [PLUMB_SCHEMA_VARIANT] = variant,
      [PLUMB_SCHEMA_PROPERTY] = property,
      [PLUMB_SCHEMA_SEGMENT] = segment,
      [PLUMB_SCHEMA_PARAMETER] = parameter,
      [PLUMB_SCHEMA_MODULE] = description,
  };
  return tables[table];
}
