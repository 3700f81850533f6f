// initializers.c: the parameters of a module, and the initialisers that make weights of them.
#include <stdlib.h>

#include "ir/tensor/weights.h"
#include "module/describe.h"
#include "parameters/files.h"
#include "program/planning.h"

static plumb_module_tensor describe_buffer(plumb_builder *b, MlirOperation buffer) {
  const plumb_shape *shape = plumb_shape_of(b, plumb_result(buffer));
  plumb_module_dimension *dimensions =
      PLUMB_NEW(b->arena, plumb_module_dimension, (size_t)shape->rank);
  for (int i = 0; i < shape->rank; i++)
    dimensions[i] =
        (plumb_module_dimension){.value = plumb_dim_value(shape->dims[i]), .symbol = -1};
  return (plumb_module_tensor){.type = plumb_type_of(b, plumb_result(buffer)),
                               .dimensions = dimensions,
                               .rank = (size_t)shape->rank};
}

uint32_t plumb_parameter_number(plumb_builder *b, plumb_parameter_list *list,
                                MlirOperation buffer) {
  const void *key[] = {plumb_scope_attr(buffer).ptr, plumb_parameter_attr(buffer).ptr,
                       mlirValueGetType(plumb_result(buffer)).ptr};
  size_t *known = plumb_table_record(&list->numbers, (const void *)key, sizeof key, sizeof *known);
  if (*known) return (uint32_t)*known - 1;
  plumb_module_tensor tensor = describe_buffer(b, buffer);
  plumb_module_parameter parameter = {.scope = plumb_scope_of(buffer),
                                      .name = plumb_get_parameter(buffer),
                                      .type = tensor.type,
                                      .dimensions = tensor.dimensions,
                                      .rank = tensor.rank};
  PLUMB_PUSH(b->arena, list->all, parameter);
  *known = list->all.count;
  return (uint32_t)*known - 1;
}

void plumb_add_plain_initializer(plumb_builder *b, plumb_initializer_list *list,
                                 MlirOperation buffer, uint32_t parameter, uint32_t weight) {
  plumb_module_tensor result = describe_buffer(b, buffer);
  plumb_module_initializer init = {
      .parameters = plumb_arena_copy(b->arena, &parameter, sizeof parameter),
      .parameter_count = 1,
      .results = plumb_arena_copy(b->arena, &result, sizeof result),
      .result_count = 1,
      .weights = plumb_arena_copy(b->arena, &weight, sizeof weight),
      .weight_count = 1};
  PLUMB_PUSH(b->arena, *list, init);
}

plumb_module_initializer plumb_describe_initializer(plumb_builder *b, plumb_program_source source,
                                                    plumb_parameter_list *list,
                                                    const uint32_t *weights) {
  MlirOperation op = *source.programs;
  plumb_module_initializer init = {.weights = weights, .program_count = 1};
  init.result_count = init.weight_count = plumb_get_prepares(op).count;
  PLUMB_EACH_OP(buffer, plumb_body(op, 0)) { init.parameter_count += plumb_has_parameter(buffer); }
  uint32_t *parameters = PLUMB_NEW(b->arena, uint32_t, init.parameter_count);
  plumb_module_tensor *results = PLUMB_NEW(b->arena, plumb_module_tensor, init.result_count);
  PLUMB_EACH_OP(buffer, plumb_body(op, 0)) {
    if (plumb_kind_of(b, buffer) != PLUMB_DISPATCH_BUFFER) continue;
    if (plumb_has_parameter(buffer))
      parameters[plumb_get_number(buffer)] = plumb_parameter_number(b, list, buffer);
    if (plumb_get_buffer_kind(plumb_result(buffer)) == PLUMB_BUFFER_RESULT)
      results[plumb_get_number(buffer)] = describe_buffer(b, buffer);
  }
  // It has one version and no symbols, and nothing watches it run.
  source.entry = &(plumb_entry_point){.versions.count = 1, .axes = &(plumb_axis_sizes){0}};
  source.strip = true;
  plumb_module_program program = plumb_describe_program(b, &source);
  init.parameters = parameters;
  init.results = results;
  init.programs = plumb_arena_copy(b->arena, &program, sizeof program);
  return init;
}

typedef struct ranked {
  double staged_bytes;
  size_t position;
  plumb_module_initializer init;
} ranked;

static int compare_ranks(const void *left, const void *right) {
  const ranked *x = left, *y = right;
  if (x->staged_bytes != y->staged_bytes) return x->staged_bytes > y->staged_bytes ? -1 : 1;
  return (x->position > y->position) - (x->position < y->position);
}

// The runtime stages the inputs of each program in turn. It has the most memory to spare at first.
void plumb_order_initializers(plumb_builder *b, plumb_initializer_list *list,
                              const plumb_parameter_list *parameters) {
  ranked *all = PLUMB_NEW(b->arena, ranked, list->count);
  for (size_t i = 0; i < list->count; i++) {
    all[i] = (ranked){.position = i, .init = list->items[i]};
    for (size_t k = 0; all[i].init.program_count && k < all[i].init.parameter_count; k++) {
      const plumb_module_parameter *p = &parameters->all.items[all[i].init.parameters[k]];
      all[i].staged_bytes += (double)plumb_static_tensor(p->type, p->dimensions, p->rank).size;
    }
  }
  if (list->count) qsort(all, list->count, sizeof *all, compare_ranks);
  for (size_t i = 0; i < list->count; i++) list->items[i] = all[i].init;
}
