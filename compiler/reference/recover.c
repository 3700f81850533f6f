// recover.c: a kernel may write a value straight into a concatenated or padded buffer, which a
// trace shows only under the buffer's name. This file recovers the value from it.
#include "reference/evaluate.h"

enum { MAX_VISITS = 200 };

typedef struct search {
  ref_run *r;
  ref_finder *find;
  int visits;
  MlirOperation holder;
} search;

static bool has_known_shape(const ref_run *r, MlirValue x) {
  const plumb_atom *latest = plumb_count_of(r->b, x)->latest;
  return !latest || latest->number < r->known_symbols;
}

// The dense array of x's shape that gives `elements` when read through `view`, which must be a
// bijection.
static ref_array invert_view(ref_run *r, MlirValue x, const plumb_view *view,
                             const ref_array *elements) {
  MlirOperation op = plumb_producer(x);
  ref_array shape_only = plumb_runtime_shape(r, op, x);
  ref_array whole =
      plumb_new_array(r->heap, plumb_type_of(r->b, x), shape_only.rank, shape_only.shape, false);
  ref_array through = plumb_view_array(r, op, &whole, view);
  plumb_copy_array(&through, elements);
  return whole;
}

static ref_array part_of(ref_run *r, MlirOperation op, size_t index, const ref_array *whole) {
  ref_array shape_only = plumb_runtime_shape(r, op, plumb_operand(op, index));
  plumb_dim low[PLUMB_RANK_LIMIT] = {0};
  if (plumb_kind_of(r->b, op) == PLUMB_OP_PAD)
    return plumb_subarray(r, whole, &shape_only, plumb_get_low(op).items);
  int axis = (int)plumb_get_axis(op);
  low[axis] = plumb_dim_of(r->b, 0);
  for (size_t i = 0; i < index; i++)
    low[axis] = plumb_dim_add(low[axis], plumb_size_of(r->b, plumb_operand(op, i), axis));
  return plumb_subarray(r, whole, &shape_only, low);
}

static bool find_in_users(search *s, MlirValue x, ref_array *out);

static bool find_whole(search *s, MlirValue x, ref_array *out) {
  ref_run *r = s->r;
  if (s->visits++ > MAX_VISITS || !has_known_shape(r, x)) return false;
  plumb_origin origin = plumb_get_origin(r->b, x);
  ref_array found;
  if (!origin.name || !s->find(r->request->user, origin.name, &found))
    return find_in_users(s, x, out);
  if (found.store->type != plumb_type_of(r->b, x) || found.rank != origin.view.shape.rank)
    return false;
  for (int i = 0; i < found.rank; i++)
    if (found.shape[i] != plumb_runtime_size(r, origin.view.shape.dims[i])) return false;
  *out = invert_view(r, x, &origin.view, &found);
  return true;
}

static bool find_in_users(search *s, MlirValue x, ref_array *out) {
  plumb_builder *b = s->r->b;
  PLUMB_EACH_USE(use, x) {
    MlirOperation user = mlirOpOperandGetOwner(use);
    size_t index = mlirOpOperandGetOperandNumber(use);
    plumb_op_kind kind = plumb_kind_of(b, user);
    if (mlirOperationGetBlock(user).ptr != mlirOperationGetBlock(plumb_producer(x)).ptr) continue;
    ref_array whole;
    if (kind == PLUMB_OP_VIEW) {
      plumb_view view = plumb_get_view(b, user);
      int order[PLUMB_RANK_LIMIT];
      if (!plumb_view_is_bijection(&view, plumb_count_of(b, x), order) ||
          !find_whole(s, plumb_result(user), &whole))
        continue;
      *out = invert_view(s->r, x, &view, &whole);
      return true;
    }
    bool holds = kind == PLUMB_OP_CONCAT || (kind == PLUMB_OP_PAD && index == 0);
    if (!holds || !find_whole(s, plumb_result(user), &whole)) continue;
    *out = part_of(s->r, user, index, &whole);
    s->holder = user;
    return true;
  }
  return false;
}

MlirOperation plumb_recover_value(const ref_observation *observed, ref_finder *find,
                                  ref_array *out) {
  ref_run *r = observed->run;
  ref_array found;
  search s = {r, find};
  if (!find_in_users(&s, observed->value, &found) || !s.holder.ptr) return (MlirOperation){0};
  plumb_origin origin = plumb_get_origin(r->b, observed->value);
  *out = plumb_view_array(r, plumb_producer(observed->value), &found, &origin.view);
  return s.holder;
}
