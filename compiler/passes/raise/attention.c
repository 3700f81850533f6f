// attention.c: replaces each matmul, softmax and matmul by an `attention` op. Every front end
// writes attention as those ops, so this one pass serves ONNX's attention operators and the graphs
// that PyTorch, Optimum and JAX export alike.
#include "passes/raise/attention.h"

#include <math.h>

#include "ir/remarks.h"
#include "ir/tensor/weights.h"
#include "passes/passes.h"

// Which attention a pass raises.
typedef enum selection {
  FOR_CPU,
  LONG_FOR_GPU,
  // These take any number of keys, if the kernel will run on tensor cores. The second is for when
  // --precision lets those multiply f32.
  HALVES_FOR_TENSOR_CORES,
  ALL_FOR_TENSOR_CORES
} selection;

// On a GPU, tiled matmuls beat an attention kernel that multiplies by FMAs, and up to this many
// keys their scores take at most 16 MB for each head. A thread of that kernel keeps a sixteenth of
// four rows' results in registers, which limits the size of a value.
enum { GPU_MAX_STORED_KEYS = 2048, GPU_MAX_VALUE_SIZE = 256 };
// Up to this many keys, a CPU does better to pack K and V and keep whole rows of scores in the
// cache, as the three-stage kernel does. On ViT's 197 keys and a Zen 3, that is a sixth faster.
enum { CPU_MAX_SHORT_KEYS = 512 };

// The order of the op's axes, [batch..., group, queries], among the rows of the match. -1 stands
// for a new axis of size 1.
typedef struct row_order {
  int count;
  int axes[PLUMB_RANK_LIMIT];
} row_order;

static int64_t size_bound(const plumb_attention_match *match, int axis) {
  return plumb_dim_range(match->query.view.shape.dims[axis]).high;
}

// Takes the longest of `axes`, and of equally long ones the last. Returns -1 if there is none.
static int take_longest(const plumb_attention_match *match, plumb_axes *axes) {
  int best = -1;
  for (int i = 0; i < match->query.view.shape.rank; i++)
    if (*axes & plumb_axis(i) && (best < 0 || size_bound(match, i) >= size_bound(match, best)))
      best = i;
  if (best >= 0) *axes ^= plumb_axis(best);
  return best;
}

// The queries and the group are axes over which both K and V are broadcast.
static row_order order_rows(const plumb_attention_match *match) {
  int rows = match->query.view.shape.rank - 1;
  plumb_axes shared = 0;
  for (int i = 0; i < rows; i++)
    if (!plumb_varies_along(match->key, i) && !plumb_varies_along(match->value, i))
      shared |= plumb_axis(i);
  int queries = take_longest(match, &shared), group = take_longest(match, &shared);
  row_order order = {0};
  for (int i = 0; i < rows; i++)
    if (i != group && i != queries) order.axes[order.count++] = i;
  order.axes[order.count++] = group;
  order.axes[order.count++] = queries;
  return order;
}

// x with the first `count` axes of the order, and then its own last `trailing` axes.
static plumb_viewed in_order(plumb_builder *b, plumb_viewed x, const row_order *order, int count,
                             int trailing) {
  plumb_view view = {.offset = x.view.offset};
  for (int i = 0; i < count + trailing; i++) {
    int axis = i < count ? order->axes[i] : x.view.shape.rank - (count + trailing - i);
    if (axis < 0) plumb_add_view_axis(b, &view, plumb_dim_of(b, 1), plumb_dim_of(b, 0));
    else plumb_add_view_axis(b, &view, x.view.shape.dims[axis], x.view.strides[axis]);
  }
  return (plumb_viewed){x.source, view};
}

static MlirValue for_scores(plumb_builder *b, plumb_viewed x, const row_order *order) {
  return plumb_emit_viewed(b, in_order(b, x, order, order->count, 1));
}

// An operand of a step, which may have been narrow.
static MlirValue term_of(plumb_builder *b, plumb_viewed x, const row_order *order) {
  x.source = plumb_cast(b, x.source, PLUMB_F32);
  return for_scores(b, x, order);
}

// Folds the steps into the op's scale, soft cap, mask and bias. False if they have no such form.
static bool fold_steps(plumb_builder *b, const plumb_attention_match *match, const row_order *order,
                       plumb_attention_op *attention) {
  MlirValue *x = attention->operands, mask = {0}, bias = {0};
  for (size_t i = 0; i < match->steps.count; i++) {
    const plumb_score_step *step = &match->steps.items[i];
    bool is_bare = !bias.ptr && attention->softcap == 0;
    plumb_number factor;
    if (step->fn == PLUMB_TANH) {
      if (!is_bare) return false;
      attention->softcap = 1;
    } else if (step->fn == PLUMB_ADD || step->fn == PLUMB_SUB) {
      MlirValue term = term_of(b, step->operand, order);
      if (step->fn == PLUMB_SUB) term = plumb_unary(b, PLUMB_NEG, term);
      bias = bias.ptr ? plumb_add(b, bias, term) : term;
    } else if (step->fn == PLUMB_SELECT) {
      MlirValue keep = for_scores(b, step->condition, order);
      MlirValue fill = term_of(b, step->operand, order);
      if (!step->keeps_if) keep = plumb_unary(b, PLUMB_NOT, keep);
      mask = mask.ptr ? plumb_binary(b, PLUMB_AND, mask, keep) : keep;
      bias = plumb_select(b, keep, bias.ptr ? bias : plumb_like(b, fill, 0), fill);
    } else if (plumb_known_splat(b, step->operand.source, &factor) && isnormal(factor.real)) {
      double *scale = attention->softcap == 0 ? &attention->scale : &attention->softcap;
      *scale = step->fn == PLUMB_MUL ? *scale * factor.real : *scale / factor.real;
      if (bias.ptr) bias = plumb_binary_with(b, step->fn, bias, factor.real);
    } else {
      // A factor that is known only at run time, but is the same for all keys, scales the query.
      if (!is_bare || plumb_varies_along(step->operand, -1)) return false;
      plumb_viewed factors = in_order(b, step->operand, order, order->count, 1);
      factors.view.shape = *plumb_shape_of(b, x[PLUMB_QUERY]);
      factors.view.strides[order->count] = plumb_dim_of(b, 0);
      MlirValue query = plumb_cast(b, x[PLUMB_QUERY], PLUMB_F32);
      MlirValue scale = plumb_cast(b, plumb_emit_viewed(b, factors), PLUMB_F32);
      x[PLUMB_QUERY] = plumb_binary(b, step->fn, query, scale);
    }
  }
  plumb_shape scores = *plumb_shape_of(b, x[PLUMB_QUERY]);
  scores.dims[order->count] = plumb_size_of(b, x[PLUMB_KEY], order->count - 2);
  x[PLUMB_MASK] = plumb_broadcast(b, mask.ptr ? mask : plumb_integer(b, PLUMB_BOOL, 1), &scores);
  x[PLUMB_BIAS] = plumb_broadcast(b, bias.ptr ? bias : plumb_real(b, PLUMB_F32, 0), &scores);
  return isnormal((float)attention->scale) && isfinite((float)attention->softcap);
}

// Puts the axes of the op's result back as the matmul had them.
static MlirValue restore_axes(plumb_builder *b, MlirValue y, const plumb_attention_match *match,
                              const row_order *order, plumb_shape shape) {
  plumb_view whole = plumb_whole_view(b, y), view = match->query.view;
  int last = view.shape.rank - 1;
  for (int i = 0; i < order->count; i++)
    if (order->axes[i] >= 0) view.strides[order->axes[i]] = whole.strides[i];
  view.shape.dims[last] = whole.shape.dims[order->count];
  view.strides[last] = whole.strides[order->count];
  view.offset = whole.offset;
  y = plumb_apply_view(b, y, &view);
  if (!match->is_transposed) return plumb_reshape(b, y, &shape);
  last = shape.rank - 1;
  shape.dims[last - 1] = shape.dims[last];
  shape.dims[last] = whole.shape.dims[order->count];
  return plumb_move_axis(b, plumb_reshape(b, y, &shape), last, last - 1);
}

static bool is_weight(plumb_builder *b, plumb_viewed x) {
  plumb_op_kind kind = plumb_maker_of(b, plumb_strip_views(b, x.source));
  return kind == PLUMB_OP_DEQUANTIZE || plumb_is_weight(b, x.source);
}

// The most keys (-2) or elements of a value (-1) that there may be.
static int64_t value_bound(const plumb_attention_match *match, int axis) {
  const plumb_shape *value = &match->value.view.shape;
  return plumb_dim_range(value->dims[value->rank + axis]).high;
}

static bool gains_on_cpu(const plumb_attention_match *match, const row_order *order) {
  const plumb_shape *value = &match->value.view.shape;
  plumb_dim keys = value->dims[value->rank - 2];
  int group = order->axes[order->count - 2], queries = order->axes[order->count - 1];
  bool is_grouped = group >= 0 && size_bound(match, group) > 1;
  bool is_self_attention = queries >= 0 && value->dims[queries] == keys;
  return is_grouped || !is_self_attention || plumb_dim_range(keys).high > CPU_MAX_SHORT_KEYS;
}

// Whether op rounds the result of a matmul, and is all that reads it.
static bool rounds_matmul(plumb_builder *b, MlirOperation op) {
  if (plumb_kind_of(b, op) != PLUMB_OP_MAP || plumb_get_fn(b, op) != PLUMB_CAST) return false;
  MlirValue x = plumb_operand(op, 0);
  return plumb_maker_of(b, x) == PLUMB_OP_CONTRACT && plumb_type_of(b, x) == PLUMB_F32 &&
         plumb_only_user(x).ptr && plumb_block_of(x).ptr == mlirOperationGetBlock(op).ptr &&
         plumb_is_attention_type(plumb_type_of(b, plumb_result(op)));
}

// A GPU may round the weights if the model multiplies them in the narrow type of Q, K and V, or if
// both matmuls have a precision that allows it.
static plumb_layer_precision gpu_precision(plumb_builder *b, MlirOperation matmul,
                                           const plumb_attention_match *match,
                                           const plumb_attention_op *attention) {
  plumb_type type = plumb_type_of(b, plumb_result(matmul));
  if (type != PLUMB_F32 && type == plumb_multiplied_type(b, attention))
    return plumb_precision_of_float(type);
  plumb_layer_precision precision = plumb_layer_precision_of(matmul);
  return precision == plumb_layer_precision_of(match->scores) ? precision : PLUMB_LAYER_F32;
}

// Builds the op's operands. If no kernel can compute it, this returns the reason instead.
static const char *describe(plumb_builder *b, const plumb_attention_match *match,
                            const row_order *order, bool on_gpu, plumb_attention_op *attention) {
  if (!plumb_is_attention_type(attention->type))
    return "Attention skips no masked keys and may store its scores, since it is in f64.";
  if (on_gpu && value_bound(match, -1) > GPU_MAX_VALUE_SIZE)
    return "Attention stores its scores, since a GPU thread has too few registers for values of "
           "this size.";
  int batch = order->count - 2;
  MlirValue *x = attention->operands;
  x[PLUMB_QUERY] = for_scores(b, match->query, order);
  x[PLUMB_KEY] = plumb_emit_viewed(b, in_order(b, match->key, order, batch, 2));
  x[PLUMB_VALUE] = plumb_emit_viewed(b, in_order(b, match->value, order, batch, 2));
  if (fold_steps(b, match, order, attention)) return NULL;
  return "Attention skips no masked keys and may store its scores, since more is done to them than "
         "a scale, a soft cap, a bias and a mask.";
}

// `op` is the second matmul, or the cast that rounds its result, which the kernel can do too.
// Returns the new op, or a null one.
static MlirOperation raise_attention(plumb_builder *b, MlirOperation op, selection which) {
  MlirOperation matmul = rounds_matmul(b, op) ? plumb_producer(plumb_operand(op, 0)) : op;
  plumb_attention_match match;
  // A softmax between two layers of weights is better served by matmuls that read them packed.
  if (!plumb_match_attention(b, matmul, &match) || is_weight(b, match.key) ||
      is_weight(b, match.value))
    return (MlirOperation){0};
  row_order order = order_rows(&match);
  plumb_layer_precision precision = plumb_layer_precision_of(matmul);
  if ((which == FOR_CPU && precision != PLUMB_LAYER_INT16 && !gains_on_cpu(&match, &order)) ||
      (which == LONG_FOR_GPU && value_bound(&match, -2) <= GPU_MAX_STORED_KEYS))
    return (MlirOperation){0};
  plumb_attention_op attention = {
      .type = plumb_type_of(b, plumb_result(op)), .scale = 1, .zeroed_rows = match.zeroed_rows};
  bool needs_tensor_cores = which == HALVES_FOR_TENSOR_CORES || which == ALL_FOR_TENSOR_CORES;
  const char *obstacle = describe(b, &match, &order, which != FOR_CPU, &attention);
  if (obstacle) {
    // What tensor cores leave is seen again, by the pass for long attention.
    if (!needs_tensor_cores) plumb_remark_slow_path(b, op, obstacle);
    return (MlirOperation){0};
  }
  attention.precision = which == FOR_CPU ? precision : gpu_precision(b, matmul, &match, &attention);
  if ((needs_tensor_cores && !plumb_has_mma_heads(b, &attention)) ||
      (which == HALVES_FOR_TENSOR_CORES && plumb_multiplied_type(b, &attention) == PLUMB_F32))
    return (MlirOperation){0};
  b->loc = match.sources;
  MlirValue y = plumb_create_attention(b, &attention);
  plumb_replace(b, op, restore_axes(b, y, &match, &order, *plumb_shape_of(b, plumb_result(op))));
  return plumb_producer(y);
}

static void visit(plumb_builder *b, MlirOperation op, void *which) {
  if (plumb_kind_of(b, op) != PLUMB_OP_CONTRACT ||
      !rounds_matmul(b, plumb_only_user(plumb_result(op))))
    (void)raise_attention(b, op, *(selection *)which);
}

MlirOperation plumb_as_attention(plumb_builder *b, MlirOperation matmul) {
  plumb_set_layer_precision(matmul, PLUMB_LAYER_INT16);
  plumb_insert_before(b, matmul);
  MlirOperation attention = raise_attention(b, matmul, FOR_CPU);
  return attention.ptr ? attention : matmul;
}

static void raise_all(plumb_builder *b, MlirOperation function, selection which) {
  plumb_walk(b, function, visit, &which);
  plumb_erase_unused(b, function);
}

void plumb_raise_attention(plumb_builder *b, MlirOperation function) {
  raise_all(b, function, FOR_CPU);
}

void plumb_raise_long_attention(plumb_builder *b, MlirOperation function) {
  raise_all(b, function, LONG_FOR_GPU);
}

void plumb_raise_half_attention(plumb_builder *b, MlirOperation function) {
  raise_all(b, function, HALVES_FOR_TENSOR_CORES);
}

void plumb_raise_rounded_attention(plumb_builder *b, MlirOperation function) {
  raise_all(b, function, ALL_FOR_TENSOR_CORES);
}
