// sink_views.c: two rules, for each operation in turn. If its leading operand is read out of memory
// order, the operation's axes are permuted to match. If that operand is then only a reshape, the
// operation takes the shape beneath it. Either way a view follows the result, for its users to
// sink.
#include "ir/ops.h"
#include "ir/tensor/views.h"
#include "ir/tensor/weights.h"
#include "passes/passes.h"
#include "passes/quant/lookup_tables.h"

enum { LONGEST_ROW_FORMULA = 8, SHORTEST_RUN = 8, LONGEST_ENDING = 16 };

typedef struct sinker {
  plumb_builder *b;
  plumb_table ages;  // The position of each value's producer in the walk.
  size_t clock;
} sinker;

static size_t *age_of(sinker *s, MlirValue x) {
  return PLUMB_RECORD_FOR(&s->ages, size_t, plumb_strip_views(s->b, x).ptr);
}

static bool is_computed_in_full(plumb_builder *b, MlirValue x) {
  plumb_op_kind leaf = plumb_maker_of(b, plumb_strip_views(b, x));
  if (plumb_is_weight(b, x) || leaf == PLUMB_OP_DEQUANTIZE || leaf == PLUMB_OP_SIZES ||
      leaf == PLUMB_OP_IOTA)
    return false;
  plumb_view view;
  (void)plumb_split_view(b, x, &view);
  for (int i = 0; i < view.shape.rank; i++)
    if (plumb_dim_is(view.strides[i], 0) && !plumb_dim_is(view.shape.dims[i], 1)) return false;
  return true;
}

// The operand that was computed last, and so is the one to fuse with.
static MlirValue leader_of(sinker *s, MlirOperation op) {
  MlirValue leader = {0};
  for (size_t i = 0; i < plumb_part_count(s->b, op); i++) {
    MlirValue x = plumb_operand(op, i);
    if (is_computed_in_full(s->b, x) && (!leader.ptr || *age_of(s, x) > *age_of(s, leader)))
      leader = x;
  }
  return leader;
}

static MlirValue permuted_pad(plumb_builder *b, MlirOperation op, MlirValue x, const int *order) {
  plumb_dim low[PLUMB_RANK_LIMIT], high[PLUMB_RANK_LIMIT];
  for (int i = 0; i < plumb_rank_of(b, x); i++) {
    low[i] = plumb_get_low(op).items[order[i]];
    plumb_dim added =
        plumb_dim_sub(plumb_size_of(b, plumb_result(op), order[i]), plumb_size_of(b, x, i));
    high[i] = plumb_dim_sub(added, low[i]);
  }
  return plumb_pad(b, x, low, high, plumb_operand(op, 1));
}

static bool is_elementwise(plumb_op_kind kind) {
  return kind == PLUMB_OP_MAP || kind == PLUMB_OP_SUBTRACT_ZERO_POINT;
}

// The elementwise `op`, on operands of another shape.
static MlirValue reapplied(plumb_builder *b, MlirOperation op, const MlirValue *x) {
  plumb_type type = plumb_type_of(b, plumb_result(op));
  if (plumb_kind_of(b, op) == PLUMB_OP_MAP) return plumb_map(b, plumb_get_fn(b, op), type, x);
  return plumb_result(plumb_clone_as(b, op, x, type, plumb_shape_of(b, x[0])));
}

static MlirValue permuted(plumb_builder *b, MlirOperation op, const int *order) {
  plumb_op_kind kind = plumb_kind_of(b, op);
  size_t count = plumb_part_count(b, op);
  MlirValue *x = PLUMB_NEW(b->arena, MlirValue, count), y;
  for (size_t i = 0; i < count; i++) x[i] = plumb_transpose(b, plumb_operand(op, i), order);
  int back[PLUMB_RANK_LIMIT] = {0};
  plumb_axes axes = 0;
  for (int i = 0; i < plumb_rank_of(b, x[0]); i++) {
    back[order[i]] = i;
    if (plumb_get_axes(op) & plumb_axis(order[i])) axes |= plumb_axis(i);
  }
  plumb_fn fn = plumb_get_fn(b, op);
  if (is_elementwise(kind)) y = reapplied(b, op, x);
  else if (kind == PLUMB_OP_REDUCE) y = plumb_reduce(b, fn, x[0], axes);
  else if (kind == PLUMB_OP_SCAN)
    y = plumb_scan_along(b, fn, x[0], back[plumb_ordered_axis(b, op)]);
  else if (kind == PLUMB_OP_PAD) y = permuted_pad(b, op, x[0], order);
  else y = plumb_concat(b, count, x, back[plumb_get_axis(op)]);
  return plumb_transpose(b, y, back);
}

static MlirValue reshaped_map(plumb_builder *b, MlirOperation op, const plumb_view *beneath) {
  plumb_view views[3];
  MlirValue x[3] = {{0}};
  size_t count = plumb_operand_count(op);
  for (size_t i = 0; i < count; i++) {
    x[i] = plumb_split_view(b, plumb_operand(op, i), &views[i]);
    if (!plumb_view_compose(beneath, &views[i], &views[i])) return (MlirValue){0};
  }
  for (size_t i = 0; i < count; i++) x[i] = plumb_apply_view(b, x[i], &views[i]);
  return reapplied(b, op, x);
}

// The result, broadcast back and then reshaped, repeats along just the axes to reduce beneath.
static bool find_axes_beneath(plumb_builder *b, MlirOperation op, const plumb_view *beneath,
                              plumb_axes *axes) {
  plumb_view broadcast = plumb_reduce_broadcast_view(b, op);
  plumb_dim length = plumb_shape_product(&b->symbols, &broadcast.shape, plumb_get_axes(op));
  if (!plumb_view_compose(beneath, &broadcast, &broadcast)) return false;
  *axes = 0;
  for (int i = 0; i < broadcast.shape.rank; i++)
    if (plumb_dim_is(broadcast.strides[i], 0)) *axes |= plumb_axis(i);
  return plumb_shape_product(&b->symbols, &broadcast.shape, *axes) == length;
}

// A map stays with the reduce that it is fused with, if that cannot take the shape beneath too.
static bool is_held_by_reduce(plumb_builder *b, MlirOperation map, const plumb_view *beneath) {
  MlirOperation user = plumb_only_user(plumb_result(map));
  plumb_axes axes;
  return plumb_kind_of(b, user) == PLUMB_OP_REDUCE && !find_axes_beneath(b, user, beneath, &axes);
}

static MlirValue reshaped(plumb_builder *b, MlirOperation op, MlirValue source) {
  plumb_view beneath = plumb_whole_view(b, source), whole = plumb_whole_view(b, plumb_result(op));
  MlirValue y = {0};
  if (is_elementwise(plumb_kind_of(b, op)) && !is_held_by_reduce(b, op, &beneath))
    y = reshaped_map(b, op, &beneath);
  plumb_axes axes;
  if (plumb_kind_of(b, op) == PLUMB_OP_REDUCE && find_axes_beneath(b, op, &beneath, &axes))
    y = plumb_reduce(b, plumb_get_fn(b, op), source, axes);
  return y.ptr ? plumb_apply_view(b, y, &whole) : y;
}

// A copy is there to end a chain of views.
static bool takes_any_layout(plumb_builder *b, MlirOperation op) {
  plumb_op_kind kind = plumb_kind_of(b, op);
  if (kind == PLUMB_OP_MAP && plumb_get_fn(b, op) == PLUMB_CAST)
    return plumb_type_of(b, plumb_result(op)) != plumb_type_of(b, plumb_operand(op, 0));
  return is_elementwise(kind) || kind == PLUMB_OP_REDUCE || kind == PLUMB_OP_CONCAT ||
         kind == PLUMB_OP_PAD || kind == PLUMB_OP_SCAN;
}

// Returns the operation that now does op's work.
static MlirOperation replace(sinker *s, MlirOperation op, MlirValue y) {
  if (!y.ptr) return op;
  MlirValue made = plumb_strip_views(s->b, y);
  plumb_replace(s->b, op, y);
  *age_of(s, made) = s->clock;
  return plumb_producer(made);
}

// The view through which op reads its leader, and the value beneath; or a null value.
static MlirValue viewed_leader(sinker *s, MlirOperation op, plumb_view *view) {
  if (!takes_any_layout(s->b, op)) return (MlirValue){0};
  MlirValue leader = leader_of(s, op);
  if (plumb_maker_of(s->b, leader) != PLUMB_OP_VIEW) return (MlirValue){0};
  plumb_insert_before(s->b, op);
  return plumb_split_view(s->b, leader, view);
}

// What the reduce read that x is an elementwise function of, or a null value.
static MlirValue reduced_operand(plumb_builder *b, MlirValue x, int depth) {
  MlirOperation op = plumb_producer(plumb_strip_views(b, x));
  plumb_op_kind kind = plumb_kind_of(b, op);
  MlirValue found = kind == PLUMB_OP_REDUCE ? plumb_operand(op, 0) : (MlirValue){0};
  for (size_t i = 0; kind == PLUMB_OP_MAP && depth && !found.ptr && i < plumb_operand_count(op);
       i++)
    found = reduced_operand(b, plumb_operand(op, i), depth - 1);
  return found;
}

// A map with no leader, such as a row's inverse deviation times a column's scale, takes the shape
// of the rows that it is broadcast over, so that it can join their kernel.
static void follow_rows(sinker *s, MlirOperation op) {
  plumb_builder *b = s->b;
  if (plumb_kind_of(b, op) != PLUMB_OP_MAP || leader_of(s, op).ptr) return;
  MlirValue x = plumb_result(op), rows = reduced_operand(b, x, LONGEST_ROW_FORMULA);
  if (!rows.ptr || plumb_count_of(b, rows) != plumb_count_of(b, x) ||
      plumb_same_shape(plumb_shape_of(b, rows), plumb_shape_of(b, x)))
    return;
  plumb_insert_before(b, op);
  (void)replace(s, op, reshaped(b, op, rows));
}

// A table lookup is made in the shape beneath its index, like a map.
static MlirValue reshaped_lookup(plumb_builder *b, MlirOperation op) {
  plumb_view view;
  MlirValue index = plumb_operand(op, 1), source = plumb_split_view(b, index, &view);
  if (source.ptr == index.ptr || plumb_count_of(b, source) != plumb_count_of(b, index))
    return (MlirValue){0};
  MlirValue table = plumb_table_of(b, op);
  return table.ptr ? plumb_apply_view(b, plumb_look_up(b, table, source), &view) : table;
}

// How a gather moves through its source: an axis on which an index varies counts as the indexed
// one. False unless it reads runs of adjacent elements, along an axis on which no index varies.
static bool walk_of_gather(plumb_builder *b, MlirOperation op, plumb_view *walk) {
  int count = (int)plumb_operand_count(op) - 1;
  plumb_view source, index;
  (void)plumb_split_view(b, plumb_operand(op, 0), &source);
  *walk = plumb_whole_view(b, plumb_result(op));
  bool reads_runs = false;
  for (int i = 0; i < walk->shape.rank; i++) {
    walk->strides[i] = source.strides[count + i];
    bool varies = false;
    for (int k = 0; k < count && !varies; k++) {
      (void)plumb_split_view(b, plumb_operand(op, (size_t)k + 1), &index);
      varies = !plumb_dim_is(index.strides[i], 0);
      if (varies) walk->strides[i] = source.strides[k];
    }
    if (plumb_dim_is(walk->shape.dims[i], 1)) continue;
    if (plumb_dim_is(walk->strides[i], 0)) return false;
    reads_runs |= !varies && plumb_dim_is(walk->strides[i], 1) &&
                  plumb_dim_estimate(walk->shape.dims[i]) >= SHORTEST_RUN;
  }
  return reads_runs;
}

// Whether x becomes a result with no operation on the way that cares for its layout.
static bool is_nearly_a_result(plumb_builder *b, MlirValue x) {
  for (int step = 0; step < LONGEST_ENDING; step++) {
    MlirOpOperand use = mlirValueGetFirstUse(x);
    plumb_op_kind user = use.ptr ? plumb_kind_of(b, mlirOpOperandGetOwner(use)) : PLUMB_OP_NONE;
    if (user != PLUMB_OP_MAP && user != PLUMB_OP_VIEW && user != PLUMB_OP_GATHER)
      return user == PLUMB_OP_YIELD;
    x = plumb_result(mlirOpOperandGetOwner(use));
  }
  return false;
}

// Resizing, sampling and reflecting an image keep its channels last.
static MlirValue permuted_gather(plumb_builder *b, MlirOperation op) {
  plumb_view walk;
  int order[PLUMB_RANK_LIMIT] = {0}, back[PLUMB_RANK_LIMIT] = {0},
      of_source[PLUMB_RANK_LIMIT] = {0};
  if (plumb_is_weight(b, plumb_operand(op, 0)) || !walk_of_gather(b, op, &walk) ||
      !plumb_view_memory_order(&walk, order) || is_nearly_a_result(b, plumb_result(op)))
    return (MlirValue){0};
  int count = (int)plumb_operand_count(op) - 1;
  for (int i = 0; i < count + walk.shape.rank; i++)
    of_source[i] = i < count ? i : count + order[i - count];
  for (int i = 0; i < walk.shape.rank; i++) back[order[i]] = i;
  MlirValue x[PLUMB_RANK_LIMIT + 1];
  for (int k = 0; k <= count; k++)
    x[k] = plumb_transpose(b, plumb_operand(op, (size_t)k), k ? order : of_source);
  op = plumb_clone_as(b, op, x, plumb_type_of(b, x[0]), plumb_shape_of(b, x[1]));
  return plumb_transpose(b, plumb_result(op), back);
}

static void sink(plumb_builder *b, MlirOperation op, void *user) {
  sinker *s = user;
  s->clock++;
  if (plumb_kind_of(b, op) == PLUMB_OP_VIEW) {
    MlirValue y = plumb_compose_views(b, op);
    if (y.ptr) plumb_replace(b, op, y);
    return;
  }
  for (intptr_t i = 0; i < mlirOperationGetNumResults(op); i++)
    *age_of(s, mlirOperationGetResult(op, i)) = s->clock;
  if (plumb_kind_of(b, op) == PLUMB_OP_GATHER) {
    MlirValue y = reshaped_lookup(b, op);
    (void)replace(s, op, y.ptr ? y : permuted_gather(b, op));
    return;
  }
  plumb_view view;
  int order[PLUMB_RANK_LIMIT] = {0};
  if (viewed_leader(s, op, &view).ptr && plumb_view_memory_order(&view, order))
    op = replace(s, op, permuted(b, op, order));
  MlirValue source = viewed_leader(s, op, &view);
  if (source.ptr && plumb_view_is_dense(&view) && plumb_dim_is(view.offset, 0) &&
      plumb_count_of(b, source) == plumb_shape_count(&b->symbols, &view.shape))
    (void)replace(s, op, reshaped(b, op, source));
  else if (!source.ptr) follow_rows(s, op);
}

void plumb_sink_views(plumb_builder *b, MlirOperation function) {
  plumb_erase_unused(b, function);
  sinker s = {b, {.arena = b->arena}};
  plumb_walk(b, function, sink, &s);
  plumb_erase_unused(b, function);
}
