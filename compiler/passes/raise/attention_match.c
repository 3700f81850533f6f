// attention_match.c: recognises attention, backwards from its second matmul:
//
//   weights @ value
//   weights = exp(logits - max) / sum, perhaps with some rows replaced by zeros
//   logits  = scales, biases, masks and a soft cap, in any order, applied to query @ key^T
//
// Casts between f32, f16 and bf16 may lie between any two of these, and are dropped: the op
// computes in f32, as a fused kernel does. So may views, so every value is seen in the space of the
// weights. Where a view does not compose with that space, an axis of the space is split until it
// does, and the match begins again. That is how K and V that were repeated for each query head
// (repeat_kv) turn into a broadcast over a group axis.
#include <math.h>

#include "ir/encoding/panels.h"
#include "passes/raise/attention.h"

enum { MAX_SCORE_STEPS = 8, MAX_SPLIT_AXES = 4 };

// An axis of the space becomes [size / factor, factor].
typedef struct axis_split {
  int axis;
  plumb_dim factor;
} axis_split;

typedef struct matcher {
  plumb_builder *b;
  plumb_attention_match *match;
  int keys;  // The last axis of the space.
  PLUMB_LIST(MlirOperation) replaced;
  axis_split wanted;  // The split that the next attempt should make, if it has a factor.
} matcher;

static plumb_view with_split(plumb_view view, axis_split split) {
  for (int i = view.shape.rank++; i > split.axis; i--) {
    view.shape.dims[i] = view.shape.dims[i - 1];
    view.strides[i] = view.strides[i - 1];
  }
  view.shape.dims[split.axis] = plumb_dim_floor_div(view.shape.dims[split.axis], split.factor);
  view.strides[split.axis] = plumb_dim_mul(view.strides[split.axis], split.factor);
  view.shape.dims[split.axis + 1] = split.factor;
  return view;
}

// Composes two views, or else notes a split of one of the row axes after which they would compose.
static bool compose(matcher *m, const plumb_view *outer, const plumb_view *inner, plumb_view *out) {
  if (plumb_view_compose(outer, inner, out)) return true;
  for (int axis = 0; axis < m->keys && !m->wanted.factor; axis++)
    for (int i = 0; i < inner->shape.rank && !m->wanted.factor; i++) {
      axis_split split = {axis, inner->shape.dims[i]};
      plumb_dim size = outer->shape.dims[axis], rest;
      if (split.factor == size || plumb_dim_range(split.factor).high < 2) continue;
      plumb_dim count = plumb_dim_divide(size, split.factor, &rest);
      if (!plumb_dim_is(rest, 0)) continue;
      plumb_view finer = with_split(*outer, split), unused;
      if (finer.shape.dims[axis] == count && plumb_view_compose(&finer, inner, &unused))
        m->wanted = split;
    }
  return false;
}

// A cast that rounds an operand of the attention must stay, since the rounded value is the operand.
static bool is_dropped_cast(plumb_builder *b, MlirValue x, bool is_replaced) {
  if (!plumb_is_map(b, x, PLUMB_CAST)) return false;
  plumb_type from = plumb_type_of(b, plumb_operand(plumb_producer(x), 0)), to = plumb_type_of(b, x);
  return from != to && plumb_is_attention_type(from) &&
         (is_replaced ? plumb_is_attention_type(to) : to == PLUMB_F32);
}

// Looks through the views and casts that made x. If `is_replaced`, they and the op beneath them are
// among the ops that the attention op makes dead.
static plumb_viewed look_through(matcher *m, plumb_viewed x, bool is_replaced) {
  for (;;) {
    if (is_replaced) PLUMB_PUSH(m->b->arena, m->replaced, plumb_producer(x.source));
    if (is_dropped_cast(m->b, x.source, is_replaced)) {
      x.source = plumb_operand(plumb_producer(x.source), 0);
      continue;
    }
    if (plumb_maker_of(m->b, x.source) != PLUMB_OP_VIEW) return x;
    plumb_view inner;
    MlirValue source = plumb_split_view(m->b, x.source, &inner);
    if (!compose(m, &x.view, &inner, &x.view)) return x;
    x.source = source;
  }
}

static plumb_viewed operand_of(matcher *m, plumb_viewed map, size_t index, bool is_replaced) {
  map.source = plumb_operand(plumb_producer(map.source), index);
  return look_through(m, map, is_replaced);
}

static plumb_viewed inner_operand(matcher *m, plumb_viewed map, size_t index) {
  return operand_of(m, map, index, true);
}

static plumb_viewed outer_operand(matcher *m, plumb_viewed map, size_t index) {
  return operand_of(m, map, index, false);
}

static bool is_map(const matcher *m, plumb_viewed x, plumb_fn fn) {
  return plumb_is_map(m->b, x.source, fn);
}

static bool is_same(plumb_viewed x, plumb_viewed y) {
  return x.source.ptr == y.source.ptr && plumb_same_view(&x.view, &y.view);
}

static bool operand_is(const matcher *m, plumb_viewed map, size_t index, double value) {
  return plumb_is_splat_of(m->b, plumb_operand(plumb_producer(map.source), index), value);
}

// Whether `row` is the reduction of x over the keys by `fn`, broadcast back over them.
static bool is_row_reduction(matcher *m, plumb_viewed row, plumb_fn fn, plumb_viewed x) {
  plumb_builder *b = m->b;
  // JAX takes the maximum of the row's and of its initial value.
  for (size_t i = 0; i < 2 && fn == PLUMB_MAX && is_map(m, row, PLUMB_MAX); i++)
    if (operand_is(m, row, i, -INFINITY)) row = inner_operand(m, row, 1 - i);
  MlirOperation reduce = plumb_producer(row.source);
  if (plumb_kind_of(b, reduce) != PLUMB_OP_REDUCE || plumb_get_fn(b, reduce) != fn ||
      plumb_varies_along(row, m->keys) || __builtin_popcount(plumb_get_axes(reduce)) != 1)
    return false;
  int axis = plumb_last_axis(plumb_get_axes(reduce));
  plumb_viewed reduced = {.source = plumb_operand(reduce, 0)};
  plumb_view first_elements = plumb_whole_view(b, reduced.source);
  plumb_dim size = first_elements.shape.dims[axis], stride = first_elements.strides[axis];
  first_elements.shape.dims[axis] = plumb_dim_of(b, 1);
  if (size != row.view.shape.dims[m->keys] ||
      !compose(m, &row.view, &first_elements, &reduced.view))
    return false;
  reduced.view.strides[m->keys] = stride;
  return is_same(look_through(m, reduced, true), x);
}

static bool match_softmax(matcher *m, plumb_viewed weights, plumb_viewed *logits) {
  if (!is_map(m, weights, PLUMB_DIV)) return false;
  plumb_viewed exp = inner_operand(m, weights, 0);
  if (!is_map(m, exp, PLUMB_EXP) ||
      !is_row_reduction(m, inner_operand(m, weights, 1), PLUMB_ADD, exp))
    return false;
  plumb_viewed shifted = inner_operand(m, exp, 0);
  if (!is_map(m, shifted, PLUMB_SUB)) return false;
  *logits = inner_operand(m, shifted, 0);
  return is_row_reduction(m, inner_operand(m, shifted, 1), PLUMB_MAX, *logits);
}

// Matches a softmax, or select(is_nan(softmax) or max == -inf, 0, softmax).
static bool match_weights(matcher *m, plumb_viewed weights, plumb_viewed *logits) {
  if (!is_map(m, weights, PLUMB_SELECT)) return match_softmax(m, weights, logits);
  plumb_viewed softmax = inner_operand(m, weights, 2), condition = inner_operand(m, weights, 0);
  if (!operand_is(m, weights, 1, 0) || !match_softmax(m, softmax, logits)) return false;
  if (is_map(m, condition, PLUMB_NOT_EQUAL)) {
    m->match->zeroed_rows = PLUMB_ZERO_NAN_ROWS;
    return is_same(inner_operand(m, condition, 0), softmax) &&
           is_same(inner_operand(m, condition, 1), softmax);
  }
  m->match->zeroed_rows = PLUMB_ZERO_MASKED_ROWS;
  return is_map(m, condition, PLUMB_EQUAL) && operand_is(m, condition, 1, -INFINITY) &&
         is_row_reduction(m, inner_operand(m, condition, 0), PLUMB_MAX, *logits);
}

static bool is_plain_matmul(plumb_builder *b, MlirOperation op) {
  return plumb_kind_of(b, op) == PLUMB_OP_CONTRACT && plumb_get_depth(op) == 1 &&
         !plumb_is_packed_matmul(b, op) && plumb_is_float(plumb_type_of(b, plumb_result(op))) &&
         plumb_rank_of(b, plumb_result(op)) + MAX_SPLIT_AXES + 4 <= PLUMB_RANK_LIMIT;
}

// The lines of one operand of a matmul, as [space..., K], for a view of the matmul's result.
static bool operand_lines(matcher *m, plumb_viewed product, size_t side, plumb_viewed *lines) {
  MlirOperation matmul = plumb_producer(product.source);
  lines->source = plumb_operand(matmul, side);
  plumb_view whole = plumb_whole_view(m->b, lines->source);
  plumb_view starts = plumb_whole_view(m->b, product.source);
  int batch = (int)plumb_get_batch(matmul), columns = starts.shape.rank - 1;
  int depth = side ? batch : columns;
  for (int i = 0; i <= columns; i++)
    starts.strides[i] = i < depth ? whole.strides[i] : plumb_dim_of(m->b, 0);
  if (side) starts.strides[columns] = whole.strides[batch + 1];
  if (!compose(m, &product.view, &starts, &lines->view)) return false;
  plumb_add_view_axis(m->b, &lines->view, whole.shape.dims[depth], whole.strides[depth]);
  return true;
}

// PyTorch scales the query and the key, not the scores. On a repeated key, the multiplication would
// hide the repetition, and on any key it would copy the cache, so it becomes a step on the scores.
static plumb_viewed without_scale(matcher *m, plumb_viewed x) {
  x = look_through(m, x, false);
  for (size_t i = 0; i < 2 && is_map(m, x, PLUMB_MUL); i++) {
    plumb_viewed factor = outer_operand(m, x, i);
    plumb_number number;
    bool is_scale = plumb_known_splat(m->b, factor.source, &number)
                        ? isnormal(number.real)
                        : !plumb_axes_stepped_by(&factor.view);
    if (!is_scale) continue;
    factor.view.shape.rank = m->keys + 1;
    PLUMB_PUSH(m->b->arena, m->match->steps, (plumb_score_step){PLUMB_MUL, factor});
    return outer_operand(m, x, 1 - i);
  }
  return x;
}

static bool match_query_and_key(matcher *m, plumb_viewed scores) {
  plumb_viewed lines[2];
  if (!operand_lines(m, scores, 0, &lines[0]) || !operand_lines(m, scores, 1, &lines[1]))
    return false;
  bool is_key_first = plumb_varies_along(lines[0], m->keys);
  plumb_viewed query = lines[is_key_first], key = lines[!is_key_first];
  if (plumb_varies_along(query, m->keys)) return false;
  query.view.shape.dims[m->keys] = query.view.shape.dims[m->keys + 1];
  query.view.strides[m->keys] = query.view.strides[m->keys + 1];
  query.view.shape.rank--;
  m->match->query = without_scale(m, query);
  m->match->key = without_scale(m, key);
  return true;
}

// Whether operand `index` of a map is one that the scores can take in a plumb_score_step.
static bool may_carry_scores(plumb_fn fn, size_t index) {
  switch (fn) {
    case PLUMB_ADD:
    case PLUMB_MUL: return true;
    case PLUMB_SUB:
    case PLUMB_DIV:
    case PLUMB_TANH: return index == 0;
    case PLUMB_SELECT: return index > 0;
    default: return false;
  }
}

// Searches the operands of the maps that made x for a path to a matmul, and lists the steps on it.
static bool match_logits(matcher *m, plumb_viewed x, int steps_left) {
  MlirOperation op = plumb_producer(x.source);
  if (is_plain_matmul(m->b, op)) {
    m->match->scores = op;
    return match_query_and_key(m, x);
  }
  if (plumb_kind_of(m->b, op) != PLUMB_OP_MAP || !steps_left) return false;
  plumb_score_step step = {.fn = plumb_get_fn(m->b, op)};
  size_t count = plumb_operand_count(op), replaced = m->replaced.count;
  for (size_t i = 0; i < count; i++) {
    m->replaced.count = replaced;
    if (!may_carry_scores(step.fn, i) || !match_logits(m, inner_operand(m, x, i), steps_left - 1))
      continue;
    if (step.fn == PLUMB_SELECT) {
      step.condition = outer_operand(m, x, 0);
      step.keeps_if = i == 1;
      step.operand = outer_operand(m, x, step.keeps_if ? 2 : 1);
    } else if (count == 2) {
      step.operand = outer_operand(m, x, 1 - i);
    }
    PLUMB_PUSH(m->b->arena, m->match->steps, step);
    return true;
  }
  return false;
}

// If the model also returns the weights, say, they must be computed anyway.
static bool replaced_ops_die(matcher *m, MlirOperation matmul) {
  plumb_table members = {.arena = m->b->arena};
  *plumb_table_at_pointer(&members, matmul.ptr) = m;
  for (size_t i = 0; i < m->replaced.count; i++)
    *plumb_table_at_pointer(&members, m->replaced.items[i].ptr) = m;
  m->match->sources = mlirOperationGetLocation(matmul);
  for (size_t i = 0; i < m->replaced.count; i++) {
    MlirOperation op = m->replaced.items[i];
    if (mlirOperationGetBlock(op).ptr != mlirOperationGetBlock(matmul).ptr) return false;
    PLUMB_EACH_USE(use, plumb_result(op)) {
      if (!*plumb_table_at_pointer(&members, mlirOpOperandGetOwner(use).ptr)) return false;
    }
    if (plumb_kind_of(m->b, op) != PLUMB_OP_VIEW)
      m->match->sources = plumb_join_locations(mlirOperationGetLocation(op), m->match->sources);
  }
  return true;
}

static plumb_viewed with_last_axes_swapped(plumb_viewed x) {
  int order[PLUMB_RANK_LIMIT], last = x.view.shape.rank - 1;
  for (int i = 0; i <= last; i++) order[i] = i;
  order[last] = last - 1;
  order[last - 1] = last;
  x.view = plumb_view_permute(&x.view, order);
  return x;
}

// `weights` is [batch..., rows..., keys], and `value` is [batch..., keys, size].
static bool match_operands(plumb_builder *b, MlirOperation matmul, plumb_viewed weights,
                           plumb_viewed value, plumb_attention_match *match) {
  int batch = value.view.shape.rank - 2, keys = weights.view.shape.rank - 1;
  plumb_view values = weights.view;
  for (int i = 0; i < keys; i++)
    values.strides[i] = i < batch ? value.view.strides[i] : plumb_dim_of(b, 0);
  values.strides[keys] = value.view.strides[batch];
  plumb_add_view_axis(b, &values, value.view.shape.dims[batch + 1], value.view.strides[batch + 1]);
  for (int splits = 0;; splits++) {
    *match = (plumb_attention_match){0};
    matcher m = {.b = b, .match = match, .keys = keys + splits};
    plumb_viewed logits;
    bool is_found = match_weights(&m, look_through(&m, weights, true), &logits) &&
                    match_logits(&m, logits, MAX_SCORE_STEPS);
    if (is_found) match->value = look_through(&m, (plumb_viewed){value.source, values}, false);
    if (!m.wanted.factor || splits == MAX_SPLIT_AXES)
      return is_found && replaced_ops_die(&m, matmul);
    weights.view = with_split(weights.view, m.wanted);
    values = with_split(values, m.wanted);
  }
}

bool plumb_match_attention(plumb_builder *b, MlirOperation matmul, plumb_attention_match *match) {
  if (!is_plain_matmul(b, matmul)) return false;
  plumb_viewed lhs = {.source = plumb_operand(matmul, 0)};
  plumb_viewed rhs = {.source = plumb_operand(matmul, 1)};
  lhs.view = plumb_whole_view(b, lhs.source);
  rhs.view = plumb_whole_view(b, rhs.source);
  if (match_operands(b, matmul, lhs, rhs, match)) return true;
  if (lhs.view.shape.rank != rhs.view.shape.rank ||
      !match_operands(b, matmul, with_last_axes_swapped(rhs), with_last_axes_swapped(lhs), match))
    return false;
  match->is_transposed = true;
  return true;
}
