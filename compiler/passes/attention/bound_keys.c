// bound_keys.c: works out which keys each query can see, so that the kernel skips the others.
//
// Causal masks, sliding windows and lengths all compare the key's position with something that does
// not depend on the key. Each such comparison that must hold for a key to be visible gives a bound:
//
//   select(key - query <= 0 and query - key < 128, 0, -inf)   query - 127 <= key < query + 1
//
// Any other mask that the heads share, such as one that is an input, is searched at run time for
// the first and the last key that it leaves visible.
//
// A hidden key still takes part in the formula: its value is multiplied by 0, and under an additive
// mask its score is added to the bias. So an infinity or a NaN in it reaches the result. To keep
// that result, the bounds of a head widen to all its keys unless its numbers are modest. A split op
// does without that check, which would read the very keys that it is meant to skip.
#include <math.h>

#include "ir/tensor/constants.h"
#include "passes/attention/viewed.h"
#include "passes/passes.h"

// A mask is a small expression. This ends the search of one that is not.
enum { MAX_VISITS = 256 };
// With no more keys than this, there is hardly a block to skip.
enum { FEW_KEYS = 96 };
// A score or a bias that is made of numbers below this cannot lift a hidden logit into view.
static const double modest = 1e9;

typedef struct bounder {
  plumb_builder *b;
  int visits_left;
  MlirValue begin, end;  // Null while there is no such bound. They broadcast to [..., queries, 1].
  PLUMB_LIST(plumb_viewed) addends;  // What is added to the bias after the mask has been applied.
} bounder;

static plumb_fn fn_of(bounder *s, plumb_viewed x) {
  bool is_map = plumb_maker_of(s->b, x.source) == PLUMB_OP_MAP && s->visits_left-- > 0;
  return is_map ? plumb_get_fn(s->b, plumb_producer(x.source)) : PLUMB_FN_COUNT;
}

// An integer that is `first` + `slope` * key.
typedef struct affine {
  MlirValue first;  // Of type i64, or null if the integer has no such form.
  int64_t slope;
} affine;

// 1 or -1 if x counts up or down, and otherwise 0. Positions of a static size may have been folded
// from an iota into a constant.
static int64_t step_of_sequence(plumb_builder *b, MlirValue x) {
  if (plumb_maker_of(b, x) != PLUMB_OP_CONSTANT) return plumb_maker_of(b, x) == PLUMB_OP_IOTA;
  const plumb_blob *blob = plumb_get_blob(plumb_producer(x));
  int64_t step = 0;
  for (int64_t i = 1; i < blob->count; i++) {
    int64_t before = plumb_number_load(blob->type, blob->data, i - 1).integer, difference;
    int64_t here = plumb_number_load(blob->type, blob->data, i).integer;
    if (__builtin_sub_overflow(here, before, &difference) || (i > 1 && difference != step))
      return 0;
    step = difference;
  }
  return step == 1 || step == -1 ? step : 0;
}

static affine affine_in_key(bounder *s, plumb_viewed x) {
  plumb_builder *b = s->b;
  plumb_type type = plumb_type_of(b, x.source);
  if (type != PLUMB_I64 && type != PLUMB_I32) return (affine){0};
  plumb_dim *stride = &x.view.strides[x.view.shape.rank - 1];
  int64_t step = plumb_dim_is_static(*stride) ? step_of_sequence(b, x.source) : 0;
  if (step || !plumb_varies_along(x, -1)) {
    int64_t slope = step * plumb_dim_value(*stride);
    *stride = plumb_dim_of(b, 0);
    return (affine){plumb_cast(b, plumb_emit_compactly(b, x), PLUMB_I64), slope};
  }
  plumb_fn fn = fn_of(s, x);
  if (fn == PLUMB_CAST) return affine_in_key(s, plumb_viewed_operand(b, x, 0));
  if (fn != PLUMB_ADD && fn != PLUMB_SUB) return (affine){0};
  affine left = affine_in_key(s, plumb_viewed_operand(b, x, 0));
  affine right = affine_in_key(s, plumb_viewed_operand(b, x, 1));
  if (!left.first.ptr || !right.first.ptr) return (affine){0};
  return (affine){plumb_binary(b, fn, left.first, right.first),
                  fn == PLUMB_ADD ? left.slope + right.slope : left.slope - right.slope};
}

static void tighten(plumb_builder *b, MlirValue *bound, plumb_fn fn, MlirValue limit) {
  *bound = bound->ptr ? plumb_binary(b, fn, *bound, limit) : limit;
}

// Notes that a key is visible only if low + gap <= high.
static void require_order(bounder *s, plumb_viewed low, plumb_viewed high, int gap) {
  plumb_builder *b = s->b;
  affine x = affine_in_key(s, low), y = affine_in_key(s, high);
  if (!x.first.ptr || !y.first.ptr) return;
  if (x.slope - y.slope == 1)
    tighten(b, &s->end, PLUMB_MIN,
            plumb_binary_with(b, PLUMB_ADD, plumb_sub(b, y.first, x.first), 1 - gap));
  if (y.slope - x.slope == 1)
    tighten(b, &s->begin, PLUMB_MAX,
            plumb_binary_with(b, PLUMB_ADD, plumb_sub(b, x.first, y.first), gap));
}

static void require(bounder *s, plumb_viewed x, bool value);

// Notes that a key is visible only if x equals `constant`, or only if it does not. PyTorch writes
// a causal mask as tril(ones) == 0, where x selects between two constants.
static void require_equality(bounder *s, plumb_viewed x, double constant, bool is_equal) {
  plumb_builder *b = s->b;
  if (fn_of(s, x) != PLUMB_SELECT || !plumb_is_float(plumb_type_of(b, x.source))) return;
  for (size_t i = 1; i <= 2; i++) {
    plumb_number other;
    if (plumb_known_splat(b, plumb_viewed_operand(b, x, 3 - i).source, &other) &&
        (other.real == constant) != is_equal)
      require(s, plumb_viewed_operand(b, x, 0), i == 1);
  }
}

// Notes that a key is visible only if the boolean x has this value.
static void require(bounder *s, plumb_viewed x, bool value) {
  plumb_builder *b = s->b;
  plumb_fn fn = fn_of(s, x);
  if (fn == PLUMB_FN_COUNT || plumb_type_of(b, x.source) != PLUMB_BOOL) return;
  plumb_viewed operands[3] = {0};
  for (int i = 0; i < plumb_fns[fn].arity; i++) operands[i] = plumb_viewed_operand(b, x, (size_t)i);
  if (fn == PLUMB_NOT || fn == PLUMB_CAST) require(s, operands[0], value == (fn == PLUMB_CAST));
  if (fn == (value ? PLUMB_AND : PLUMB_OR))
    for (int i = 0; i < 2; i++) require(s, operands[i], value);
  if (fn == PLUMB_LESS || fn == PLUMB_LESS_EQUAL)
    require_order(s, operands[!value], operands[value], value == (fn == PLUMB_LESS));
  plumb_number constant;
  if ((fn == PLUMB_EQUAL || fn == PLUMB_NOT_EQUAL) &&
      plumb_known_splat(b, operands[1].source, &constant))
    require_equality(s, operands[0], constant.real, value == (fn == PLUMB_EQUAL));
  // A triangle of a boolean matrix is a select between that matrix and a constant.
  for (int i = 1; fn == PLUMB_SELECT && i <= 2; i++) {
    plumb_number other;
    if (!plumb_known_splat(b, operands[3 - i].source, &other) || other.integer == value) continue;
    require(s, operands[0], i == 1);
    require(s, operands[i], value);
  }
}

static bool is_widening(bounder *s, plumb_viewed x, plumb_fn fn) {
  return fn == PLUMB_CAST && plumb_type_of(s->b, x.source) == PLUMB_F32 &&
         plumb_is_attention_type(plumb_type_of(s->b, plumb_operand(plumb_producer(x.source), 0)));
}

typedef struct interval {
  double low, high;
} interval;

// The values that x may have. Those are known if it only selects among constants.
static interval values_of(bounder *s, plumb_viewed x) {
  plumb_number number;
  if (plumb_known_splat(s->b, x.source, &number) && !isnan(number.real))
    return (interval){number.real, number.real};
  plumb_fn fn = fn_of(s, x);
  if (is_widening(s, x, fn)) return values_of(s, plumb_viewed_operand(s->b, x, 0));
  if (fn != PLUMB_SELECT) return (interval){-INFINITY, INFINITY};
  interval first = values_of(s, plumb_viewed_operand(s->b, x, 1));
  interval second = values_of(s, plumb_viewed_operand(s->b, x, 2));
  return (interval){fmin(first.low, second.low), fmax(first.high, second.high)};
}

// Finds the conditions under which the bias hides a key.
static void bound_by_bias(bounder *s, plumb_viewed bias) {
  plumb_builder *b = s->b;
  plumb_fn fn = fn_of(s, bias);
  if (is_widening(s, bias, fn)) bound_by_bias(s, plumb_viewed_operand(b, bias, 0));
  for (size_t i = 1; fn == PLUMB_SELECT && i <= 2; i++) {
    if (values_of(s, plumb_viewed_operand(b, bias, 3 - i)).high > PLUMB_HIDDEN_LOGIT) continue;
    require(s, plumb_viewed_operand(b, bias, 0), i == 1);
    bound_by_bias(s, plumb_viewed_operand(b, bias, i));
  }
  for (size_t i = 0; fn == PLUMB_ADD && i < 2; i++) {
    plumb_viewed addend = plumb_viewed_operand(b, bias, 1 - i);
    bool is_modest = values_of(s, addend).high <= modest;
    // One that is the same for all queries, such as a padding mask, is cheap to check at run time.
    if (!is_modest && plumb_varies_along(addend, -2)) continue;
    if (!is_modest) PLUMB_PUSH(b->arena, s->addends, addend);
    bound_by_bias(s, plumb_viewed_operand(b, bias, i));
  }
}

// Whether all of x along its last `count` axes is below `modest`, which a NaN is not.
static MlirValue is_all_modest(plumb_builder *b, MlirValue x, int count) {
  int rank = plumb_rank_of(b, x);
  x = plumb_cast(b, x, PLUMB_F32);
  MlirValue max = plumb_reduce(b, PLUMB_MAX, x, plumb_axis_range(rank - count, rank));
  return plumb_binary_with(b, PLUMB_LESS, max, modest);
}

// Whether the K and V of each head are modest, as [batch..., group or 1, queries or 1, 1].
static MlirValue has_modest_keys(plumb_builder *b, const plumb_attention_op *attention) {
  // The axis that will be the queries' has size 0 if there are none, so that a decoding step
  // launches nothing here.
  plumb_dim queries = plumb_size_of(b, attention->operands[PLUMB_QUERY], -2);
  plumb_dim has_queries = plumb_dim_less(plumb_dim_of(b, 0), queries);
  MlirValue all = {0};
  for (int i = PLUMB_KEY; i <= PLUMB_VALUE; i++) {
    MlirValue x = attention->operands[i];
    int axis = plumb_rank_of(b, x) - 2;
    x = plumb_unsqueeze(b, x, plumb_axis(axis));
    plumb_view once = plumb_whole_view(b, x);
    once.shape.dims[axis] = has_queries;
    once.strides[axis] = plumb_count_of(b, x);  // Not 0, or the `abs` would sink beneath the view.
    x = plumb_apply_view(b, x, &once);
    tighten(b, &all, PLUMB_AND, is_all_modest(b, plumb_unary(b, PLUMB_ABS, x), 2));
  }
  plumb_view view = plumb_whole_view(b, all);
  int last = view.shape.rank - 1;
  view.shape.dims[last - 2] = plumb_dim_of(b, 1);
  view.shape.dims[last - 1] = queries;
  view.strides[last - 1] = plumb_dim_of(b, 0);
  return plumb_apply_view(b, all, &view);
}

// The bias, once for all the heads that share it, in a form that fuses into a reduction of its
// rows. CSE then makes one such reduction serve all the layers.
static MlirValue compact_bias(plumb_builder *b, const plumb_attention_op *attention) {
  MlirValue bias = plumb_emit_compactly(b, plumb_viewed_whole(b, attention->operands[PLUMB_BIAS]));
  plumb_clone_masks(b, 1, &bias);
  return bias;
}

// A search reads the mask once more, which is little beside the work of several heads. For a
// prompt, a mask that is the same for all queries is padding, which seldom hides enough to repay
// the checks.
static bool is_worth_searching(bounder *s, const plumb_attention_op *attention) {
  plumb_viewed bias = plumb_viewed_whole(s->b, attention->operands[PLUMB_BIAS]);
  if (values_of(s, bias).low > PLUMB_HIDDEN_LOGIT) return false;
  bool is_shared = false;
  for (int i = 0; i < bias.view.shape.rank - 2; i++)
    is_shared |= !plumb_varies_along(bias, i) && !plumb_dim_is(bias.view.shape.dims[i], 1);
  return is_shared && plumb_varies_along(bias, -1) &&
         (attention->splits || plumb_varies_along(bias, -2));
}

// One reduction finds the largest -key and the largest key that are visible. Two would share the
// mask, and so store it.
static void search_bias(bounder *s, const plumb_attention_op *attention) {
  plumb_builder *b = s->b;
  plumb_dim keys = plumb_size_of(b, attention->operands[PLUMB_BIAS], -1);
  MlirValue bias = compact_bias(b, attention);
  int rank = plumb_rank_of(b, bias);
  MlirValue signs = plumb_binary_with(b, PLUMB_MUL, plumb_iota(b, plumb_dim_of(b, 2)), 2);
  signs = plumb_binary_with(b, PLUMB_SUB, signs, 1);
  signs = plumb_unsqueeze(b, signs, plumb_axis_range(1, rank + 1));
  MlirValue positions = plumb_mul(b, signs, plumb_iota(b, keys));
  MlirValue is_hidden = plumb_binary_with(b, PLUMB_LESS_EQUAL, bias, PLUMB_HIDDEN_LOGIT);
  MlirValue none = plumb_size(b, PLUMB_I64, plumb_dim_times(keys, -1));
  positions = plumb_select(b, is_hidden, none, positions);
  plumb_clone_masks(b, 1, &positions);
  MlirValue extremes = plumb_reduce(b, PLUMB_MAX, positions, plumb_axis(rank)), found[2];
  for (int i = 0; i < 2; i++) {
    found[i] = plumb_narrow(b, extremes, 0, plumb_dim_of(b, i), plumb_dim_of(b, 1));
    found[i] = plumb_squeeze(b, found[i], plumb_axis(0));
  }
  s->begin = plumb_unary(b, PLUMB_NEG, found[0]);
  s->end = plumb_binary_with(b, PLUMB_ADD, found[1], 1);
  s->addends.count = 0;
}

// Whether the bias leaves each query some key.
static MlirValue sees_some_key(plumb_builder *b, const plumb_attention_op *attention) {
  MlirValue bias = compact_bias(b, attention);
  MlirValue max = plumb_reduce(b, PLUMB_MAX, bias, plumb_axis(plumb_rank_of(b, bias) - 1));
  return plumb_binary(b, PLUMB_LESS, plumb_like(b, max, PLUMB_VISIBLE_LOGIT), max);
}

// Whether hidden keys leave the result as it is. It broadcasts to [batch..., group, queries, 1].
static MlirValue may_skip(bounder *s, const plumb_attention_op *attention) {
  plumb_builder *b = s->b;
  MlirValue may = attention->splits ? sees_some_key(b, attention) : has_modest_keys(b, attention);
  for (size_t i = 0; i < s->addends.count; i++)
    may = plumb_binary(b, PLUMB_AND, may,
                       is_all_modest(b, plumb_emit_compactly(b, s->addends.items[i]), 1));
  return may;
}

static void bound_keys(plumb_builder *b, MlirOperation op, void *few_keys) {
  if (plumb_kind_of(b, op) != PLUMB_OP_ATTENTION) return;
  plumb_attention_op attention = plumb_read_attention(b, op);
  plumb_shape rows = *plumb_shape_of(b, attention.operands[PLUMB_BIAS]);
  int last = rows.rank - 1;
  plumb_dim keys = rows.dims[last];
  if (plumb_dim_range(keys).high <= *(int *)few_keys) return;
  bounder s = {.b = b, .visits_left = MAX_VISITS};
  bound_by_bias(&s, plumb_viewed_whole(b, attention.operands[PLUMB_BIAS]));
  if (!s.begin.ptr && !s.end.ptr) {
    if (!is_worth_searching(&s, &attention)) return;
    search_bias(&s, &attention);
  }

  MlirValue may = may_skip(&s, &attention);
  rows.dims[last] = plumb_dim_of(b, 1);
  for (int i = PLUMB_KEYS_BEGIN; i <= PLUMB_KEYS_END; i++) {
    MlirValue found = i == PLUMB_KEYS_BEGIN ? s.begin : s.end;
    MlirValue bound = plumb_size(b, PLUMB_I64, i == PLUMB_KEYS_BEGIN ? plumb_dim_of(b, 0) : keys);
    if (found.ptr) bound = plumb_select(b, may, found, bound);
    attention.operands[i] = plumb_squeeze(b, plumb_broadcast(b, bound, &rows), plumb_axis(last));
  }
  plumb_replace(b, op, plumb_create_attention(b, &attention));
}

void plumb_bound_attention_keys(plumb_builder *b, MlirOperation function) {
  plumb_walk(b, function, bound_keys, &(int){FEW_KEYS});
  plumb_erase_unused(b, function);
}

void plumb_bound_long_attention_keys(plumb_builder *b, MlirOperation function) {
  plumb_walk(b, function, bound_keys, &(int){PLUMB_GPU_FEW_KEYS});
  plumb_erase_unused(b, function);
}
