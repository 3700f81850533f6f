// describe.c: gathers the functions, weights and variants of a module.
#include "module/describe.h"

#include <string.h>

#include "ir/tensor/constants.h"
#include "program/planning.h"
#include "schedule/dispatches.h"

// Weights are told apart by their size and this many of their first bytes, before all are compared.
enum { WEIGHT_KEY_BYTES = 256 };

typedef struct weight_list {
  PLUMB_LIST(plumb_bytes) all;
  // For each, the first of its target with the same bytes. Programs use only those, so that a GPU
  // holds one copy of what several versions of a function have each packed.
  PLUMB_LIST(uint32_t) originals;
  size_t first;        // Each target numbers its own from 0.
  plumb_table by_key;  // Of this target: one more than the number of the first with each key.
  plumb_table absent;  // The same for those that have no bytes until the module opens.
  plumb_parameter_list parameters;
  plumb_initializer_list initializers;  // Of this target. At first, those that have no program.
} weight_list;

static uint32_t original_of(weight_list *weights, size_t number) {
  plumb_bytes bytes = weights->all.items[number];
  uint64_t key[] = {
      bytes.size,
      plumb_hash(bytes.data, bytes.size < WEIGHT_KEY_BYTES ? bytes.size : WEIGHT_KEY_BYTES)};
  size_t *known = plumb_table_record(&weights->by_key, key, sizeof key, sizeof *known);
  if (!*known) *known = number + 1;
  const void *earlier = weights->all.items[*known - 1].data;
  bool is_same = earlier == bytes.data || memcmp(earlier, bytes.data, bytes.size) == 0;
  return (uint32_t)(is_same ? *known - 1 : number);
}

// One more than the number of the weight for a parameter, or else for a prepared value. 0 if it has
// none yet.
static size_t *absent_weight(weight_list *weights, bool is_parameter, int64_t number) {
  int64_t key[] = {is_parameter, number};
  return plumb_table_record(&weights->absent, key, sizeof key, sizeof(size_t));
}

static uint32_t original_of_absent(plumb_builder *b, weight_list *weights, MlirOperation op,
                                   size_t number) {
  bool is_parameter = plumb_has_parameter(op);
  int64_t identity =
      is_parameter ? plumb_parameter_number(b, &weights->parameters, op) : plumb_get_prepared(op);
  size_t *known = absent_weight(weights, is_parameter, identity);
  if (!*known && is_parameter)
    plumb_add_plain_initializer(b, &weights->initializers, op, (uint32_t)identity,
                                (uint32_t)number);
  if (!*known) *known = number + 1;
  return (uint32_t)*known - 1;
}

static void collect_weight(plumb_builder *b, MlirOperation op, void *user) {
  weight_list *weights = user;
  if (plumb_kind_of(b, op) != PLUMB_DISPATCH_BUFFER ||
      plumb_get_buffer_kind(plumb_result(op)) != PLUMB_BUFFER_WEIGHT)
    return;
  size_t number = weights->first + (size_t)plumb_get_number(op);
  while (weights->all.count <= number) {
    PLUMB_PUSH(b->arena, weights->all, (plumb_bytes){0});
    PLUMB_PUSH(b->arena, weights->originals, 0);
  }
  if (!plumb_has_value(op)) {
    weights->originals.items[number] = original_of_absent(b, weights, op, number);
    return;
  }
  size_t size = (size_t)plumb_dim_value(plumb_bytes_of(b, plumb_result(op)));
  weights->all.items[number] = (plumb_bytes){plumb_get_blob(op)->data, size};
  weights->originals.items[number] = original_of(weights, number);
}

// Adds what the variant's programs need of the runtime to what its kernels need of the device.
static void add_program_features(plumb_builder *b, plumb_module_variant *variant, size_t count) {
  bool asserts = false, draws = false, has_state = false;
  for (const plumb_module_program *p = variant->programs; p < variant->programs + count; p++) {
    for (size_t i = 0; i < p->instruction_count; i++)
      asserts |= p->instructions[i].opcode == PLUMB_DO_ASSERT;
    for (size_t i = 0; i < p->buffer_count; i++) {
      draws |= p->buffers[i].kind == PLUMB_BUFFER_SEED;
      has_state |= plumb_is_state_buffer(p->buffers[i].kind);
    }
  }
  const char **features = PLUMB_NEW(b->arena, const char *, variant->feature_count + 4);
  for (size_t i = 0; i < variant->feature_count; i++) features[i] = variant->features[i];
  if (asserts) features[variant->feature_count++] = PLUMB_FEATURE_ASSERT;
  if (draws) features[variant->feature_count++] = PLUMB_FEATURE_SEED;
  if (has_state) features[variant->feature_count++] = PLUMB_FEATURE_VARIABLES;
  if (variant->initializer_count) features[variant->feature_count++] = PLUMB_FEATURE_PARAMETERS;
  variant->features = features;
}

static plumb_algorithm algorithm_of(plumb_builder *b, MlirOperation kernel) {
  PLUMB_EACH_OP(op, plumb_body(kernel, 0)) {
    if (plumb_kind_of(b, op) == PLUMB_OP_TRANSFORM) return PLUMB_ALGORITHM_WINOGRAD;
  }
  return PLUMB_ALGORITHM_DIRECT;
}

// The weight that each result of an initialiser becomes. A later pass may have left one unread.
static const uint32_t *weights_prepared_by(plumb_builder *b, weight_list *weights,
                                           MlirOperation program) {
  plumb_dims prepared = plumb_get_prepares(program);
  uint32_t *numbers = PLUMB_NEW(b->arena, uint32_t, prepared.count);
  for (size_t i = 0; i < prepared.count; i++) {
    size_t *known = absent_weight(weights, false, plumb_dim_value(prepared.items[i]));
    if (!*known) {
      PLUMB_PUSH(b->arena, weights->originals, (uint32_t)weights->all.count);
      PLUMB_PUSH(b->arena, weights->all, (plumb_bytes){0});
      *known = weights->all.count;
    }
    numbers[i] = (uint32_t)*known - 1;
  }
  return numbers;
}

static plumb_initializer_list describe_initializers(plumb_builder *b, MlirModule dispatches,
                                                    plumb_table *kernels, weight_list *weights) {
  plumb_initializer_list all = {0};
  PLUMB_EACH_OP(op, mlirModuleGetBody(dispatches)) {
    if (!plumb_has_prepares(op)) continue;
    const uint32_t *numbers = weights_prepared_by(b, weights, op);
    plumb_program_source source = {.programs = &op,
                                   .kernels = kernels,
                                   .originals = weights->originals.items,
                                   .first_weight = weights->first};
    PLUMB_PUSH(b->arena, all, plumb_describe_initializer(b, source, &weights->parameters, numbers));
  }
  for (size_t i = 0; i < weights->initializers.count; i++)
    PLUMB_PUSH(b->arena, all, weights->initializers.items[i]);
  plumb_order_initializers(b, &all, &weights->parameters);
  return all;
}

static bool is_entry_point(MlirOperation function) {
  return plumb_is_first_version(function) && !plumb_has_prepares(function);
}

static plumb_module_variant describe_variant(plumb_builder *b, const plumb_module_source *source,
                                             const plumb_variant_code *code, weight_list *weights) {
  PLUMB_LIST(plumb_module_program) programs = {0};
  plumb_table kernels = {.arena = b->arena};
  const plumb_kernel_call *call = code->calls;
  PLUMB_EACH_OP(op, mlirModuleGetBody(code->dispatches)) {
    if (plumb_kind_of(b, op) == PLUMB_DISPATCH_KERNEL)
      *PLUMB_RECORD_FOR(&kernels, plumb_kernel_facts, plumb_label_attr(op).ptr) =
          (plumb_kernel_facts){call++, plumb_cost_of(b, op), algorithm_of(b, op)};
  }
  MlirOperation next = mlirBlockGetFirstOperation(mlirModuleGetBody(code->dispatches));
  PLUMB_EACH_OP(function, mlirModuleGetBody(source->tensors)) {
    if (!is_entry_point(function)) continue;
    plumb_entry_point entry = plumb_read_entry_point(b, function);
    MlirOperation *versions = PLUMB_NEW(b->arena, MlirOperation, entry.versions.count);
    for (size_t i = 0; i < entry.versions.count; next = mlirOperationGetNextInBlock(next))
      if (plumb_kind_of(b, next) == PLUMB_DISPATCH_PROGRAM) versions[i++] = next;
    plumb_program_source program = {
        &entry, versions, &kernels, weights->originals.items, weights->first, source->strip};
    PLUMB_PUSH(b->arena, programs, plumb_describe_program(b, &program));
  }
  plumb_module_variant variant = code->variant;
  variant.programs = programs.items;
  plumb_initializer_list initializers =
      describe_initializers(b, code->dispatches, &kernels, weights);
  variant.initializers = initializers.items;
  variant.initializer_count = initializers.count;
  add_program_features(b, &variant, programs.count);
  return variant;
}

plumb_module_description plumb_describe_module(plumb_builder *b,
                                               const plumb_module_source *source) {
  PLUMB_LIST(plumb_module_function) functions = {0};
  PLUMB_LIST(plumb_module_variant) variants = {0};
  PLUMB_LIST(plumb_module_variable) variables = {0};
  weight_list weights = {.parameters.numbers.arena = b->arena};
  plumb_variables state = plumb_variables_of(b, source->tensors);
  for (size_t i = 0; i < state.all.count; i++)
    PLUMB_PUSH(b->arena, variables, plumb_describe_variable(b, state.all.items[i]));
  PLUMB_EACH_OP(function, mlirModuleGetBody(source->tensors)) {
    if (!is_entry_point(function)) continue;
    plumb_entry_point entry = plumb_read_entry_point(b, function);
    plumb_module_function signature = plumb_describe_function(b, function);
    plumb_describe_use_of_state(b, &entry, &state, &signature);
    PLUMB_PUSH(b->arena, functions, signature);
  }
  for (size_t i = 0; i < source->variants.count; i++) {
    const plumb_variant_code *code = &source->variants.items[i];
    if (!i || code->dispatches.ptr != code[-1].dispatches.ptr) {
      weights.first = weights.all.count;
      weights.by_key = weights.absent = (plumb_table){.arena = b->arena};
      weights.initializers = (plumb_initializer_list){0};
      plumb_walk(b, mlirModuleGetOperation(code->dispatches), collect_weight, &weights);
    }
    PLUMB_PUSH(b->arena, variants, describe_variant(b, source, code, &weights));
  }
  for (size_t i = 0; i < source->named_weight_count; i++)
    if (source->named_weights[i].is_embedded)
      PLUMB_PUSH(b->arena, weights.parameters.all, source->named_weights[i]);
  return (plumb_module_description){.parameters = weights.parameters.all.items,
                                    .parameter_count = weights.parameters.all.count,
                                    .functions = functions.items,
                                    .function_count = functions.count,
                                    .weights = weights.all.items,
                                    .weight_count = weights.all.count,
                                    .variants = variants.items,
                                    .variant_count = variants.count,
                                    .variables = variables.items,
                                    .variable_count = variables.count};
}
