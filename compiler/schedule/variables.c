// variables.c: the buffers of the state.
//
// A cache's buffer has the capacity in place of its length, and its value is a view of that. Its
// next value is a longer view of the same buffer. So the concat that makes it finds its first part
// in place, and the producer of the other part stores straight into the cache. Any other variable's
// next value has a buffer of its own, which the runtime swaps in when the run has succeeded.
#include "schedule/scheduler.h"

static plumb_dim capacity_of(plumb_scheduler *s) {
  plumb_outliner *o = &s->o;
  if (!plumb_has_capacity(o->program)) {
    const plumb_atom *sibling = o->symbols.count ? o->symbols.items[0]->latest : NULL;
    plumb_set_capacity(o->b, o->program,
                       plumb_dim_outer_symbol(&o->b->symbols, sibling, PLUMB_CAPACITY_NAME,
                                              (plumb_range){1, PLUMB_MAX_DIMENSION}));
  }
  return plumb_get_capacity(o->program);
}

static const plumb_buffer_view *with_shape_of(plumb_builder *b, const plumb_buffer_view *whole,
                                              MlirValue x) {
  plumb_buffer_view part = *whole;
  part.view.shape = *plumb_shape_of(b, x);
  return plumb_arena_copy(b->arena, &part, sizeof part);
}

static const plumb_buffer_view *new_buffer(plumb_scheduler *s, const plumb_state_access *access,
                                           plumb_buffer_kind kind, MlirValue x) {
  plumb_builder *b = s->o.b;
  size_t number = plumb_find_variable(&s->variables, access->variable)->number;
  if (access->cache_axis == PLUMB_NO_CACHE_AXIS) return plumb_new_buffer(&s->o, kind, number, x);
  plumb_shape shape = *plumb_shape_of(b, x);
  shape.dims[access->cache_axis] = capacity_of(s);
  MlirType type = plumb_tensor_type(b, plumb_type_of(b, x), &shape);
  return with_shape_of(b, plumb_new_unnamed_buffer(&s->o, kind, number, type), x);
}

void plumb_place_variables(plumb_scheduler *s, MlirOperation function,
                           const plumb_buffer_view **results) {
  plumb_dims growing = plumb_growing_symbols(s->o.b, function);
  if (growing.count) plumb_set_growing(s->o.b, s->o.program, growing.count, growing.items);
  plumb_state_accesses accesses = plumb_state_accesses_of(s->o.b, function);
  for (size_t i = 0; i < accesses.count; i++) {
    const plumb_state_access *access = &accesses.items[i];
    const plumb_buffer_view *value = NULL;
    if (access->before.ptr) {
      value = new_buffer(s, access, PLUMB_BUFFER_STATE, access->before);
      *plumb_location_of(&s->o, access->before) = value;
    }
    if (!access->after.ptr || plumb_is_passed_through(access)) continue;
    results[access->result] = value && access->cache_axis != PLUMB_NO_CACHE_AXIS
                                  ? with_shape_of(s->o.b, value, access->after)
                                  : new_buffer(s, access, PLUMB_BUFFER_NEXT_STATE, access->after);
  }
}
