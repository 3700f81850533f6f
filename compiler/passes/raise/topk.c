// topk.c: finds a sort of which only the start or the end of each row is read, as in `sort(x)[:k]`
// or `argsort(x)[::-1][:k]`. Maps and gathers may lie between the sort and the slices, as they do
// when the sorted values are wanted. Those are then computed for just the k positions too.
#include "ir/ops.h"
#include "ir/tensor/views.h"
#include "passes/passes.h"

enum { MAX_FOLLOWERS = 32 };

// A slice, whose offset and strides each count either whole rows or positions within a row.
typedef struct slice {
  MlirOperation op;
  plumb_view in_rows, in_row;
} slice;

typedef struct match {
  plumb_builder *b;
  plumb_dim length;
  // For the sort's result, and for each that follows from it elementwise, the same for k positions.
  plumb_table shortened;
  int followers;
  PLUMB_LIST(slice) slices;
  plumb_dim begin, end;  // The positions that the slices read.
} match;

static plumb_dim whole_rows(plumb_dim distance, plumb_dim length, plumb_dim *rest) {
  if (!plumb_dim_is_static(distance) || !plumb_dim_is_static(length))
    return plumb_dim_divide(distance, length, rest);
  *rest = plumb_dim_like(length, plumb_dim_value(distance) % plumb_dim_value(length));
  return plumb_dim_like(length, plumb_dim_value(distance) / plumb_dim_value(length));
}

static bool add_slice(match *m, MlirOperation op) {
  plumb_view view = plumb_get_view(m->b, op);
  slice s = {.op = op, .in_rows = view, .in_row = view};
  s.in_rows.offset = whole_rows(view.offset, m->length, &s.in_row.offset);
  if (!plumb_dim_at_least(s.in_row.offset, 0)) {
    s.in_rows.offset = plumb_dim_plus(s.in_rows.offset, -1);
    s.in_row.offset = plumb_dim_add(s.in_row.offset, m->length);
  }
  plumb_dim begin = s.in_row.offset, end = plumb_dim_plus(begin, 1);
  for (int i = 0; i < view.shape.rank; i++) {
    s.in_rows.strides[i] = whole_rows(view.strides[i], m->length, &s.in_row.strides[i]);
    plumb_dim step = s.in_row.strides[i];
    if (!plumb_dim_is_static(step)) return false;
    plumb_dim reach = plumb_dim_mul(step, plumb_dim_plus(view.shape.dims[i], -1));
    if (plumb_dim_value(step) < 0) begin = plumb_dim_add(begin, reach);
    else end = plumb_dim_add(end, reach);
  }
  m->begin = m->slices.count ? plumb_dim_min(m->begin, begin) : begin;
  m->end = m->slices.count ? plumb_dim_max(m->end, end) : end;
  PLUMB_PUSH(m->b->arena, m->slices, s);
  return plumb_dim_at_least(begin, 0) && plumb_dim_at_most(end, m->length);
}

// Whether x is read only through slices of rows.
static bool find_slices(match *m, MlirValue x) {
  void **entry = plumb_table_at_pointer(&m->shortened, x.ptr);
  if (*entry) return true;
  *entry = (void *)x.ptr;  // Until it has been shortened.
  if (++m->followers > MAX_FOLLOWERS) return false;
  PLUMB_EACH_USE(use, x) {
    MlirOperation user = mlirOpOperandGetOwner(use);
    plumb_op_kind kind = plumb_kind_of(m->b, user);
    bool follows =
        kind == PLUMB_OP_MAP || (kind == PLUMB_OP_GATHER && mlirOpOperandGetOperandNumber(use) > 0);
    if (follows ? !find_slices(m, plumb_result(user))
                : kind != PLUMB_OP_VIEW || !add_slice(m, user))
      return false;
  }
  return true;
}

// The positions of x from `begin` to `end`, as a value for `user` to read.
static MlirValue shortened(match *m, MlirValue x, MlirOperation user) {
  plumb_builder *b = m->b;
  MlirValue known = {*plumb_table_at_pointer(&m->shortened, x.ptr)};
  plumb_dim k = plumb_dim_sub(m->end, m->begin);
  if (!known.ptr) {
    plumb_insert_before(b, user);
    return plumb_narrow(b, x, -1, m->begin, k);
  }
  if (known.ptr != x.ptr) return known;
  MlirOperation op = plumb_producer(x);
  MlirValue operands[PLUMB_RANK_LIMIT + 1];
  for (size_t i = 0; i < plumb_operand_count(op); i++)
    operands[i] = shortened(m, plumb_operand(op, i), op);
  plumb_shape shape = *plumb_shape_of(b, x);
  shape.dims[shape.rank - 1] = k;
  plumb_insert_before(b, op);
  known = plumb_result(plumb_clone_as(b, op, operands, plumb_type_of(b, x), &shape));
  *plumb_table_at_pointer(&m->shortened, x.ptr) = (void *)known.ptr;
  return known;
}

static MlirValue reversed(plumb_builder *b, MlirValue x) {
  plumb_dim n = plumb_size_of(b, x, -1);
  return plumb_slice(b, x, -1, plumb_dim_plus(n, -1), n, plumb_dim_of(b, -1));
}

// The last of equal elements end a stable sort, so they begin the opposite sort of the reversed
// row.
static MlirValue last_of_sort(plumb_builder *b, MlirValue x, plumb_dim k, bool descending) {
  MlirValue from_end = reversed(b, plumb_topk(b, reversed(b, x), k, !descending));
  return plumb_sub(b, plumb_size(b, PLUMB_I64, plumb_dim_plus(plumb_size_of(b, x, -1), -1)),
                   from_end);
}

static void raise_sort(plumb_builder *b, MlirOperation op, void *input_symbols) {
  if (plumb_kind_of(b, op) != PLUMB_OP_SORT) return;
  MlirValue x = plumb_operand(op, 0);
  match m = {.b = b, .length = plumb_size_of(b, x, -1), .shortened = {.arena = b->arena}};
  if (plumb_dim_is(m.length, 0) || !find_slices(&m, plumb_result(op)) || !m.slices.count) return;
  plumb_dim tail = plumb_dim_sub(m.length, m.begin);
  bool reads_end = m.end == m.length || plumb_dim_estimate(tail) < plumb_dim_estimate(m.end);
  plumb_dim k = reads_end ? tail : m.end;
  // A size that comes from data may not be known yet where the sort is.
  int known = *(const int *)input_symbols;
  if (m.length->latest && m.length->latest->number >= known) known = m.length->latest->number + 1;
  if (k == m.length || (k->latest && k->latest->number >= known)) return;

  if (reads_end) m.end = m.length;
  else m.begin = plumb_dim_of(b, 0);
  bool descending = plumb_get_descending(op);
  MlirValue order = reads_end ? last_of_sort(b, x, k, descending) : plumb_topk(b, x, k, descending);
  *plumb_table_at_pointer(&m.shortened, plumb_result(op).ptr) = (void *)order.ptr;
  for (size_t i = 0; i < m.slices.count; i++) {
    const slice *s = &m.slices.items[i];
    plumb_view view = s->in_row;
    view.offset =
        plumb_dim_add(plumb_dim_sub(view.offset, m.begin), plumb_dim_mul(s->in_rows.offset, k));
    for (int axis = 0; axis < view.shape.rank; axis++)
      view.strides[axis] =
          plumb_dim_add(view.strides[axis], plumb_dim_mul(s->in_rows.strides[axis], k));
    MlirValue source = shortened(&m, plumb_operand(s->op, 0), s->op);
    plumb_insert_before(b, s->op);
    mlirValueReplaceAllUsesOfWith(plumb_result(s->op), plumb_apply_view(b, source, &view));
  }
}

void plumb_raise_topk(plumb_builder *b, MlirOperation function) {
  // The views from which a slice was composed would count as readers of whole rows.
  plumb_erase_unused(b, function);
  plumb_walk(b, function, raise_sort, &(int){(int)plumb_get_symbols(function).count});
  plumb_erase_unused(b, function);
}
