// caches.c: finds the variables that functions only append to. Each step of a decoder then writes
// its new keys and values, and not the whole KV cache again.
#include "ir/remarks.h"
#include "ir/shape/versions.h"
#include "ir/tensor/state.h"
#include "passes/passes.h"

// The axis of the concat, if the next value is concat(previous value, new positions).
static int appended_axis(plumb_builder *b, const plumb_state_access *access) {
  int axis = PLUMB_NO_CACHE_AXIS;
  MlirValue x = access->after;
  for (; x.ptr && plumb_maker_of(b, x) == PLUMB_OP_CONCAT;
       x = plumb_operand(plumb_producer(x), 0)) {
    int along = (int)plumb_get_axis(plumb_producer(x));
    if (axis != PLUMB_NO_CACHE_AXIS && along != axis) return PLUMB_NO_CACHE_AXIS;
    axis = along;
  }
  return x.ptr == access->before.ptr ? axis : PLUMB_NO_CACHE_AXIS;
}

// In a version for an empty cache the concat has been folded away, but nothing is overwritten.
static bool starts_empty(plumb_builder *b, const plumb_state_access *access, int axis) {
  plumb_shape emptied = *plumb_shape_of(b, access->after);
  emptied.dims[axis] = plumb_dim_of(b, 0);
  return plumb_same_shape(&emptied, plumb_shape_of(b, access->before));
}

static bool suits_cache(plumb_builder *b, const plumb_state_access *access, int axis) {
  if (access->before.ptr && plumb_has_value(plumb_producer(access->before))) return false;
  if (!access->after.ptr || plumb_is_passed_through(access)) return true;
  if (!plumb_is_known_at_entry(access->function, plumb_size_of(b, access->after, axis)))
    return false;
  return !access->before.ptr || appended_axis(b, access) == axis || starts_empty(b, access, axis);
}

// A hidden state is small and changes whole. One that grows, or of which a scatter changes a part,
// is likely to be a KV cache.
static void remark_if_it_is_copied(plumb_builder *b, const plumb_state_access *access) {
  if (!access->before.ptr || !access->after.ptr) return;
  if (!plumb_same_shape(plumb_shape_of(b, access->before), plumb_shape_of(b, access->after)) ||
      plumb_maker_of(b, plumb_strip_views(b, access->after)) == PLUMB_OP_SCATTER)
    plumb_remark_slow_path(b, plumb_producer(access->after),
                           "a variable of the state is written whole by each run, because its next "
                           "value is not a concat that begins with its previous one");
}

static void find_cache(plumb_builder *b, const plumb_state_accesses *accesses) {
  int axis = PLUMB_NO_CACHE_AXIS;
  for (size_t i = 0; axis == PLUMB_NO_CACHE_AXIS && i < accesses->count; i++)
    axis = appended_axis(b, &accesses->items[i]);
  bool is_cache = axis != PLUMB_NO_CACHE_AXIS;
  for (size_t i = 0; is_cache && i < accesses->count; i++)
    is_cache = suits_cache(b, &accesses->items[i], axis);
  for (size_t i = 0; i < accesses->count; i++)
    if (is_cache) plumb_mark_cache(b, &accesses->items[i], axis);
    else remark_if_it_is_copied(b, &accesses->items[i]);
}

void plumb_find_caches(plumb_builder *b, MlirOperation module) {
  plumb_variables variables = plumb_variables_of(b, mlirModuleFromOperation(module));
  for (size_t i = 0; i < variables.all.count; i++) find_cache(b, &variables.all.items[i]->accesses);
}
