#include "ir/tensor/state.h"

#include <mlir-c/BuiltinAttributes.h>

#include "ir/shape/versions.h"

static MlirOperation yield_of(MlirOperation function) {
  return mlirBlockGetTerminator(plumb_body(function, 0));
}

const char *plumb_variable_of_result(MlirOperation function, size_t index) {
  MlirAttribute names = plumb_variables_attr(yield_of(function));
  if (!names.ptr) return NULL;
  const char *name = plumb_string_in(mlirArrayAttrGetElement(names, (intptr_t)index));
  return *name ? name : NULL;
}

void plumb_store_results_in(plumb_builder *b, MlirOperation function,
                            const char *const *variables) {
  MlirOperation yield = yield_of(function);
  size_t count = plumb_operand_count(yield), stored = 0;
  MlirAttribute *names = PLUMB_NEW(b->arena, MlirAttribute, count);
  for (size_t i = 0; i < count; i++) {
    names[i] = mlirStringAttrGet(b->context, plumb_ref(variables[i] ? variables[i] : ""));
    stored += variables[i] != NULL;
  }
  if (stored) plumb_set(yield, "variables", mlirArrayAttrGet(b->context, (intptr_t)count, names));
}

void plumb_mark_cache(plumb_builder *b, const plumb_state_access *access, int axis) {
  if (access->before.ptr) plumb_set_cache_axis(b, plumb_producer(access->before), axis);
  if (!access->after.ptr) return;
  MlirOperation yield = yield_of(access->function);
  plumb_dims old = plumb_get_cache_axes(yield);
  size_t count = plumb_operand_count(yield);
  plumb_dim *axes = PLUMB_NEW(b->arena, plumb_dim, count);
  for (size_t i = 0; i < count; i++)
    axes[i] = old.count ? old.items[i] : plumb_dim_of(b, PLUMB_NO_CACHE_AXIS);
  axes[access->result] = plumb_dim_of(b, axis);
  plumb_set_cache_axes(b, yield, count, axes);
}

static int cache_axis_of_input(MlirOperation input) {
  return plumb_has_cache_axis(input) ? (int)plumb_get_cache_axis(input) : PLUMB_NO_CACHE_AXIS;
}

static int cache_axis_of_result(MlirOperation yield, size_t index) {
  plumb_dims axes = plumb_get_cache_axes(yield);
  return axes.count ? (int)plumb_dim_value(axes.items[index]) : PLUMB_NO_CACHE_AXIS;
}

plumb_state_accesses plumb_state_accesses_of(plumb_builder *b, MlirOperation function) {
  plumb_state_accesses accesses = {0};
  plumb_table reads = {.arena = b->arena};  // One more than each read's position in the list.
  PLUMB_EACH_OP(op, plumb_body(function, 0)) {
    if (plumb_kind_of(b, op) != PLUMB_OP_INPUT || !plumb_has_variable(op)) continue;
    plumb_state_access read = {plumb_get_variable(op), cache_axis_of_input(op), function,
                               .before = plumb_result(op)};
    PLUMB_PUSH(b->arena, accesses, read);
    *PLUMB_RECORD_FOR(&reads, size_t, read.variable) = accesses.count;
  }
  MlirOperation yield = yield_of(function);
  for (size_t i = 0; i < plumb_operand_count(yield); i++) {
    const char *name = plumb_variable_of_result(function, i);
    if (!name) continue;
    size_t read = *PLUMB_RECORD_FOR(&reads, size_t, name);  // MLIR interns the names.
    plumb_state_access write = {name, cache_axis_of_result(yield, i), function,
                                .after = plumb_operand(yield, i), .result = i};
    if (read && accesses.items) {
      accesses.items[read - 1].after = write.after;
      accesses.items[read - 1].result = i;
    } else {
      PLUMB_PUSH(b->arena, accesses, write);
    }
  }
  return accesses;
}

static void note_names(plumb_table *names, plumb_dim x) {
  plumb_symbol_list symbols = plumb_dim_symbols_in(x);
  for (size_t i = 0; i < symbols.count; i++)
    *plumb_table_at_string(names, symbols.items[i]->declared) = names;
}

// The lengths of the caches grow, and so does an attention mask. Its length is taken to be any size
// that is only ever the last axis of an input, and that is no part of what a step appends.
plumb_dims plumb_growing_symbols(plumb_builder *b, MlirOperation function) {
  plumb_table lengths = {.arena = b->arena}, steady_names = lengths;
  plumb_state_accesses accesses = plumb_state_accesses_of(b, function);
  for (size_t i = 0; i < accesses.count && accesses.items[i].before.ptr; i++) {
    const plumb_state_access *access = &accesses.items[i];
    for (int axis = 0; axis < plumb_rank_of(b, access->before); axis++) {
      plumb_dim size = plumb_size_of(b, access->before, axis);
      if (axis != access->cache_axis) {
        note_names(&steady_names, size);
        continue;
      }
      if (!plumb_dim_is_static(size)) *plumb_table_at_pointer(&lengths, size) = &lengths;
      if (access->after.ptr)
        note_names(&steady_names, plumb_dim_sub(plumb_size_of(b, access->after, axis), size));
    }
  }
  if (!lengths.count) return (plumb_dims){0};
  PLUMB_EACH_OP(op, plumb_body(function, 0)) {
    if (plumb_kind_of(b, op) != PLUMB_OP_INPUT || plumb_has_variable(op)) continue;
    for (int axis = 0; axis + 1 < plumb_rank_of(b, plumb_result(op)); axis++)
      note_names(&steady_names, plumb_size_of(b, plumb_result(op), axis));
  }
  PLUMB_LIST(plumb_dim) growing = {0};
  plumb_dims symbols = plumb_get_symbols(function);
  for (const plumb_dim *x = symbols.items; x < symbols.items + symbols.count; x++)
    if (*plumb_table_at_pointer(&lengths, *x) ||
        !*plumb_table_at_string(&steady_names, (*x)->latest->declared))
      PLUMB_PUSH(b->arena, growing, *x);
  return (plumb_dims){growing.count, growing.items};
}

bool plumb_grows_with(plumb_dim size, plumb_dims growing) {
  plumb_symbol_list symbols = growing.count ? plumb_dim_symbols_in(size) : (plumb_symbol_list){0};
  for (size_t i = 0; i < symbols.count; i++)
    for (size_t k = 0; k < growing.count; k++)
      if (symbols.items[i]->dim == growing.items[k]) return true;
  return false;
}

static bool may_be_alike(plumb_builder *b, MlirValue x, MlirValue y) {
  return plumb_type_of(b, x) == plumb_type_of(b, y) && plumb_rank_of(b, x) == plumb_rank_of(b, y);
}

static const char *type_text(plumb_builder *b, MlirValue x) {
  return plumb_format(b->arena, "%s of rank %d", plumb_type_name(plumb_type_of(b, x)),
                      plumb_rank_of(b, x));
}

static void check_agreement(plumb_builder *b, const plumb_state_access *first,
                            const plumb_state_access *access) {
  MlirValue like = first->before.ptr ? first->before : first->after;
  MlirValue values[] = {access->before, access->after};
  b->loc = mlirLocationUnknownGet(b->context);
  for (size_t i = 0; i < PLUMB_COUNT(values); i++)
    if (values[i].ptr && !may_be_alike(b, like, values[i]))
      plumb_refuse(b, "'%s' cannot be kept as state, because it is both %s and %s",
                   access->variable, type_text(b, like), type_text(b, values[i]));
  if (first->cache_axis != access->cache_axis)
    plumb_refuse(b, "the uses of the variable '%s' disagree about its cache axis",
                 access->variable);
}

plumb_variables plumb_variables_of(plumb_builder *b, MlirModule module) {
  plumb_variables variables = {.by_name.arena = b->arena};
  PLUMB_EACH_OP(function, mlirModuleGetBody(module)) {
    plumb_state_accesses accesses = plumb_state_accesses_of(b, function);
    for (size_t i = 0; i < accesses.count; i++) {
      void **known = plumb_table_at_string(&variables.by_name, accesses.items[i].variable);
      if (!*known) {
        *known = plumb_arena_copy(b->arena, &(plumb_variable){.number = variables.all.count},
                                  sizeof(plumb_variable));
        PLUMB_PUSH(b->arena, variables.all, *known);
      }
      plumb_variable *variable = *known;
      PLUMB_PUSH(b->arena, variable->accesses, accesses.items[i]);
      check_agreement(b, &variable->accesses.items[0], &accesses.items[i]);
    }
  }
  return variables;
}

plumb_variable *plumb_find_variable(plumb_variables *variables, const char *name) {
  return *plumb_table_at_string(&variables->by_name, name);
}

// Appending in place stays within the buffer only if no other size changes, and if the new length
// can be compared with the capacity before anything is written.
static const char *verify_cache(plumb_builder *b, const plumb_state_access *access) {
  MlirValue x = access->after.ptr ? access->after : access->before;
  int axis = access->cache_axis, rank = plumb_rank_of(b, x);
  if (axis < 0 || axis >= rank) return "has a cache axis that its variable lacks";
  if (!plumb_is_known_at_entry(access->function, plumb_size_of(b, x, axis)))
    return "has a cache whose length depends on data";
  if (!access->before.ptr) return NULL;
  bool fits = may_be_alike(b, x, access->before);
  for (int i = 0; fits && i < rank; i++)
    fits = i == axis || plumb_size_of(b, x, i) == plumb_size_of(b, access->before, i);
  return fits ? NULL : "changes more of a cache than its length";
}

const char *plumb_verify_state(plumb_builder *b, MlirOperation function) {
  MlirOperation yield = yield_of(function);
  size_t count = plumb_operand_count(yield);
  MlirAttribute names = plumb_variables_attr(yield);
  if ((names.ptr && (size_t)mlirArrayAttrGetNumElements(names) != count) ||
      (plumb_has_cache_axes(yield) && plumb_get_cache_axes(yield).count != count))
    return "needs one variable and one cache axis for each result";
  plumb_table written = {.arena = b->arena}, accessed = written;
  for (size_t i = 0; i < count; i++) {
    const char *name = plumb_variable_of_result(function, i);
    if (name && (*PLUMB_RECORD_FOR(&written, int, name))++) return "writes a variable twice";
  }
  plumb_state_accesses accesses = plumb_state_accesses_of(b, function);
  for (size_t i = 0; i < accesses.count; i++) {
    const plumb_state_access *access = &accesses.items[i];
    if ((*PLUMB_RECORD_FOR(&accessed, int, access->variable))++) return "reads a variable twice";
    const char *fault = access->cache_axis == PLUMB_NO_CACHE_AXIS ? NULL : verify_cache(b, access);
    if (fault) return fault;
  }
  return NULL;
}
