// variables.c: what a module says about its state.
#include <string.h>

#include "module/describe.h"

// The size that a reader fixes for the axis, or else the first reader's name for it.
static plumb_module_dimension variable_dimension(plumb_builder *b, const plumb_variable *variable,
                                                 int axis) {
  plumb_module_dimension dimension = {-1, -1, "?"};
  for (size_t i = variable->accesses.count; i-- > 0;) {
    MlirValue x = variable->accesses.items[i].before;
    if (!x.ptr) continue;
    plumb_dims axes = plumb_get_axis_symbols(plumb_producer(x));
    plumb_dim size = axes.count ? axes.items[axis] : plumb_size_of(b, x, axis);
    if (plumb_dim_is_static(size)) return (plumb_module_dimension){plumb_dim_value(size), -1};
    dimension.expression = size->latest->declared;
  }
  return dimension;
}

static void check_written_size(plumb_builder *b, const plumb_state_access *access, int axis,
                               int64_t declared) {
  if (!access->after.ptr || !plumb_is_first_version(access->function)) return;
  plumb_dim size = plumb_size_of(b, access->after, axis);
  if (declared >= 0 && plumb_dim_is_static(size) && !plumb_dim_is(size, declared))
    plumb_refuse(b,
                 "'%s' cannot be kept as state, because its axis %d has a fixed size of %lld but "
                 "its next value has %s; export the model with a dynamic size there",
                 access->variable, axis, (long long)declared, plumb_dim_text(size));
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
  for (const plumb_state_access *access = first; access < end; access++) {
    is_updated |= access->before.ptr && access->after.ptr && !plumb_is_passed_through(access);
    for (int axis = 0; axis < rank; axis++)
      check_written_size(b, access, axis, dimensions[axis].value);
  }
  return (plumb_module_variable){.name = first->variable,
                                 .type = plumb_type_of(b, like),
                                 .dimensions = dimensions,
                                 .rank = (size_t)rank,
                                 .is_cache = is_cache,
                                 .cache_axis = is_cache ? (uint32_t)first->cache_axis : 0,
                                 .is_recurrent = is_updated && !is_cache,
                                 .starts_undefined = !is_updated};
}

// An axis starts as large as an input's axis of the same name, as a batch does. Otherwise it starts
// at 1 if runs keep it or broadcast it, and at 0 if they add to it.
static plumb_module_dimension initial_size(plumb_builder *b, const plumb_module_function *function,
                                           const plumb_state_access *access, int axis,
                                           plumb_module_dimension declared) {
  if (declared.value >= 0) return declared;
  if (axis == access->cache_axis) return (plumb_module_dimension){0, -1};
  for (size_t i = 0; i < function->symbol_count; i++)
    if (strcmp(function->symbols[i], declared.expression) == 0)
      return (plumb_module_dimension){-1, (int32_t)i};
  plumb_dim size = plumb_size_of(b, access->before, axis);
  plumb_dim next = access->after.ptr ? plumb_size_of(b, access->after, axis) : size;
  const plumb_atom *atom = plumb_dim_as_atom(next);
  bool is_kept = next == size || (atom && atom->kind == PLUMB_ATOM_BROADCAST);
  return (plumb_module_dimension){is_kept, -1};
}

// Notes the names of the sizes in x, which are those of a batch, or of a step's new positions.
static void note_names(plumb_table *names, plumb_dim x) {
  plumb_symbol_list symbols = plumb_dim_symbols_in(x);
  for (size_t i = 0; i < symbols.count; i++)
    *plumb_table_at_string(names, symbols.items[i]->declared) = names;
}

static bool is_only_a_last_axis(const plumb_module_function *function, size_t symbol) {
  for (size_t i = 0; i < function->input_count; i++)
    for (size_t axis = 0; axis + 1 < function->inputs[i].rank; axis++)
      if (function->inputs[i].dimensions[axis].symbol == (int32_t)symbol) return false;
  return true;
}

// The lengths of the caches grow from step to step, and so does an attention mask. Its length is
// taken to be any last axis of the inputs that sizes neither a variable nor what a step appends.
static void find_growing_symbols(plumb_builder *b, const plumb_entry_point *entry,
                                 plumb_module_function *function) {
  bool *is_length = PLUMB_NEW(b->arena, bool, entry->symbols.count), has_cache = false;
  plumb_table steady = {.arena = b->arena};
  const plumb_module_state_input *input = function->state_inputs;
  for (size_t i = 0; i < function->state_input_count; i++, input++) {
    const plumb_state_access *access = &entry->state.items[i];
    for (int axis = 0; axis < (int)input->rank; axis++) {
      plumb_dim size = plumb_size_of(b, access->before, axis);
      if (axis != access->cache_axis) note_names(&steady, size);
      else if (access->after.ptr)
        note_names(&steady, plumb_dim_sub(plumb_size_of(b, access->after, axis), size));
      if (axis == access->cache_axis && input->dimensions[axis].symbol >= 0)
        has_cache = is_length[input->dimensions[axis].symbol] = true;
    }
  }
  PLUMB_LIST(uint32_t) growing = {0};
  for (size_t i = 0; has_cache && i < entry->symbols.count; i++)
    if (is_length[i] || (i < function->symbol_count && is_only_a_last_axis(function, i) &&
                         !*plumb_table_at_string(&steady, function->symbols[i])))
      PLUMB_PUSH(b->arena, growing, (uint32_t)i);
  function->growing_symbols = growing.items;
  function->growing_symbol_count = growing.count;
}

void plumb_describe_use_of_state(plumb_builder *b, const plumb_entry_point *entry,
                                 plumb_variables *variables, plumb_module_function *function) {
  if (!entry->state.count) return;
  PLUMB_LIST(const char *) names = {0};
  for (size_t i = entry->input_symbol_count; i < entry->symbols.count; i++)
    PLUMB_PUSH(b->arena, names, entry->symbols.items[i]->latest->declared);
  PLUMB_PUSH(b->arena, names, "state.capacity");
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
  find_growing_symbols(b, entry, function);
}
