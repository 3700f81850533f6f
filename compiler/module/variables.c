// variables.c: what a module says about its state.
#include <string.h>

#include "ir/tensor/constants.h"
#include "ir/tensor/entry.h"
#include "module/describe.h"

// The axis is static if every function that reads the variable fixes it at the same size, whether
// that was declared or its operators demand it. A dynamic axis takes the first name that it has.
static plumb_module_dimension variable_dimension(plumb_builder *b, const plumb_variable *variable,
                                                 int axis) {
  plumb_module_dimension dynamic = {-1, -1, "?"};
  plumb_dim size = NULL;
  bool varies = false;
  for (size_t i = variable->accesses.count; i-- > 0;) {
    const plumb_state_access *access = &variable->accesses.items[i];
    if (!access->before.ptr) continue;
    plumb_dim own = plumb_size_of(b, access->before, axis);
    varies |= !plumb_dim_is_static(own) || (size && !plumb_dim_is(size, plumb_dim_value(own)));
    size = own;
    plumb_dims symbols = plumb_get_axis_symbols(plumb_producer(access->before));
    if (symbols.count && symbols.items[axis]->latest)
      dynamic.expression = symbols.items[axis]->latest->declared;
  }
  return varies || !size ? dynamic : (plumb_module_dimension){plumb_dim_value(size), -1};
}

static void check_written_size(plumb_builder *b, const plumb_state_access *access, int axis,
                               int64_t declared) {
  if (!access->after.ptr || !plumb_is_first_version(access->function)) return;
  plumb_dim size = plumb_size_of(b, access->after, axis);
  bool is_decided = plumb_dim_is_static(size) || axis == access->cache_axis;
  if (declared >= 0 && is_decided && !plumb_dim_is(size, declared))
    plumb_refuse(b,
                 "'%s' cannot be kept as state, because its axis %d has a fixed size of %lld but "
                 "its next value has %s; export the model with a dynamic size there",
                 access->variable, axis, (long long)declared, plumb_dim_text(size));
}

// A variable that the model itself declares has an initial value.
static void take_initial_value(plumb_builder *b, MlirOperation input, plumb_module_variable *out) {
  out->starts_undefined &= !plumb_has_sizes(input);
  if (!plumb_has_value(input)) return;
  const plumb_blob *blob = plumb_get_blob(input);
  size_t bytes = (size_t)blob->count * plumb_type_size(blob->type);
  out->initial_word_count = (bytes + sizeof(uint32_t) - 1) / sizeof(uint32_t);
  out->initial_words =
      memcpy(PLUMB_NEW(b->arena, uint32_t, out->initial_word_count), blob->data, bytes);
}

static bool start_alike(MlirOperation first, MlirOperation second) {
  plumb_dims sizes = plumb_get_sizes(first), other_sizes = plumb_get_sizes(second);
  bool are_alike =
      plumb_has_value(first) == plumb_has_value(second) && sizes.count == other_sizes.count;
  for (size_t i = 0; are_alike && i < sizes.count; i++)
    are_alike = plumb_dim_is(sizes.items[i], plumb_dim_value(other_sizes.items[i]));
  if (!are_alike || !plumb_has_value(first)) return are_alike;
  const plumb_blob *blob = plumb_get_blob(first);
  size_t bytes = (size_t)blob->count * plumb_type_size(blob->type);
  return memcmp(blob->data, plumb_get_blob(second)->data, bytes) == 0;
}

// Globals of one name that start differently were never meant to be one variable.
static void check_initial_values(plumb_builder *b, const plumb_state_accesses *accesses) {
  MlirOperation first = {0};
  for (size_t i = 0; i < accesses->count; i++) {
    if (!accesses->items[i].before.ptr) continue;
    MlirOperation input = plumb_producer(accesses->items[i].before);
    if (!first.ptr) first = input;
    else if (!start_alike(first, input))
      plumb_refuse(b,
                   "the models would share the variable '%s', but give it different initial "
                   "values; rename it in one of them, or compile them apart",
                   accesses->items[i].variable);
  }
}

plumb_module_variable plumb_describe_variable(plumb_builder *b, const plumb_variable *variable) {
  const plumb_state_access *first = variable->accesses.items,
                           *end = first + variable->accesses.count;
  MlirValue like = first->before.ptr ? first->before : first->after;
  int rank = plumb_rank_of(b, like);
  plumb_module_dimension *dimensions = PLUMB_NEW(b->arena, plumb_module_dimension, (size_t)rank);
  for (int axis = 0; axis < rank; axis++) dimensions[axis] = variable_dimension(b, variable, axis);
  bool is_cache = first->cache_axis != PLUMB_NO_CACHE_AXIS, is_updated = false;
  b->loc = mlirLocationUnknownGet(b->context);
  check_initial_values(b, &variable->accesses);
  for (const plumb_state_access *access = first; access < end; access++) {
    is_updated |= access->before.ptr && access->after.ptr && !plumb_is_passed_through(access);
    for (int axis = 0; axis < rank; axis++)
      check_written_size(b, access, axis, dimensions[axis].value);
  }
  plumb_module_variable described = {.name = first->variable,
                                     .type = plumb_type_of(b, like),
                                     .dimensions = dimensions,
                                     .rank = (size_t)rank,
                                     .is_cache = is_cache,
                                     .cache_axis = is_cache ? (uint32_t)first->cache_axis : 0,
                                     .is_recurrent = is_updated && !is_cache,
                                     .starts_undefined = !is_updated};
  if (first->before.ptr) take_initial_value(b, plumb_producer(first->before), &described);
  return described;
}

// An axis starts as large as an input's axis of the same name, as a batch does, or as the one that
// runs give it. Otherwise it starts at 1 if runs keep it or broadcast it, and at 0 if they add to
// it.
static plumb_module_dimension initial_size(plumb_builder *b, const plumb_module_function *function,
                                           const plumb_state_access *access, int axis,
                                           plumb_module_dimension declared) {
  if (declared.value >= 0) return declared;
  plumb_dims stated = plumb_get_sizes(plumb_producer(access->before));
  if (stated.count) return (plumb_module_dimension){plumb_dim_value(stated.items[axis]), -1};
  if (axis == access->cache_axis) return (plumb_module_dimension){0, -1};
  plumb_dim size = plumb_size_of(b, access->before, axis);
  plumb_dim next = access->after.ptr ? plumb_size_of(b, access->after, axis) : size;
  const plumb_atom *atom = plumb_dim_as_atom(next);
  const char *names[] = {declared.expression,
                         atom && atom->kind == PLUMB_ATOM_SYMBOL ? atom->declared : NULL};
  for (size_t k = 0; k < PLUMB_COUNT(names) && names[k]; k++)
    for (size_t i = 0; i < function->symbol_count; i++)
      if (strcmp(function->symbols[i], names[k]) == 0)
        return (plumb_module_dimension){-1, (int32_t)i};
  bool is_kept = next == size || (atom && atom->kind == PLUMB_ATOM_BROADCAST);
  return (plumb_module_dimension){is_kept, -1};
}

// The signature's symbols that grow in the first version.
static void list_growing_symbols(plumb_builder *b, const plumb_entry_point *entry,
                                 plumb_module_function *function) {
  plumb_dims growing = plumb_growing_symbols(b, entry->versions.items[0]);
  PLUMB_LIST(uint32_t) numbers = {0};
  for (size_t i = 0; i < entry->symbols.count; i++) {
    plumb_dim size = entry->axes[0].items[entry->symbols.items[i]->latest->number].size;
    for (size_t k = 0; k < growing.count; k++)
      if (growing.items[k] == size) PLUMB_PUSH(b->arena, numbers, (uint32_t)i);
  }
  function->growing_symbols = numbers.items;
  function->growing_symbol_count = numbers.count;
}

static void list_state_results(plumb_builder *b, const plumb_entry_point *entry,
                               plumb_variables *variables, plumb_module_function *function) {
  MlirOperation first = entry->versions.items[0];
  PLUMB_LIST(plumb_module_state_result) results = {0};
  for (size_t i = 0; i < plumb_result_count_of(first); i++) {
    const char *variable = plumb_variable_of_result(first, i);
    if (!variable) continue;
    plumb_module_state_result result = {(uint32_t)plumb_find_variable(variables, variable)->number,
                                        plumb_label_of_result(first, i)};
    PLUMB_PUSH(b->arena, results, result);
  }
  function->state_results = results.items;
  function->state_result_count = results.count;
}

void plumb_describe_use_of_state(plumb_builder *b, const plumb_entry_point *entry,
                                 plumb_variables *variables, plumb_module_function *function) {
  if (!entry->state.count) return;
  PLUMB_LIST(const char *) names = {0};
  for (size_t i = entry->input_symbol_count; i < entry->symbols.count; i++)
    PLUMB_PUSH(b->arena, names, entry->symbols.items[i]->latest->declared);
  const char *capacity = PLUMB_CAPACITY_NAME;
  PLUMB_PUSH(b->arena, names, capacity);
  function->state_symbols = names.items;
  function->state_symbol_count = names.count;

  PLUMB_LIST(plumb_module_state_input) inputs = {0};
  for (size_t i = 0; i < entry->state.count && entry->state.items[i].before.ptr; i++) {
    const plumb_state_access *access = &entry->state.items[i];
    plumb_module_tensor declared = plumb_describe_input(b, entry, plumb_producer(access->before));
    plumb_module_dimension *initial = PLUMB_NEW(b->arena, plumb_module_dimension, declared.rank);
    for (int axis = 0; axis < (int)declared.rank; axis++)
      initial[axis] = initial_size(b, function, access, axis, declared.dimensions[axis]);
    plumb_module_state_input input = {
        .variable = (uint32_t)plumb_find_variable(variables, access->variable)->number,
        .dimensions = declared.dimensions,
        .initial_dimensions = initial,
        .rank = declared.rank,
        .initial_rank = declared.rank};
    PLUMB_PUSH(b->arena, inputs, input);
  }
  function->state_inputs = inputs.items;
  function->state_input_count = inputs.count;
  list_state_results(b, entry, variables, function);
  list_growing_symbols(b, entry, function);
}
