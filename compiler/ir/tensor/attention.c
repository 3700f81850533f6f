#include "ir/tensor/attention.h"

#include <math.h>
#include <string.h>

#include "ir/encoding/scaled_blocks.h"
#include "ir/tensor/constants.h"
#include "ir/tensor/views.h"

static const char *const zeroed_rows_names[PLUMB_ZEROED_ROWS_COUNT] = {
    [PLUMB_ZERO_NO_ROWS] = "none",
    [PLUMB_ZERO_MASKED_ROWS] = "masked",
    [PLUMB_ZERO_NAN_ROWS] = "nan"};

static MlirAttribute real_attribute(plumb_builder *b, double value) {
  return plumb_blob_attribute(b, (plumb_blob){.type = PLUMB_F64, .count = 1, .data = &value});
}

static bool is_one_real(MlirAttribute attribute) {
  return plumb_blob_in(attribute)->count == 1 && plumb_blob_in(attribute)->data;
}

static double real_in(MlirAttribute attribute) {
  return plumb_number_load(PLUMB_F64, plumb_blob_in(attribute)->data, 0).real;
}

static plumb_shape result_shape(plumb_builder *b, const plumb_attention_op *attention) {
  plumb_shape shape = *plumb_shape_of(b, attention->operands[PLUMB_QUERY]);
  plumb_dim size = plumb_size_of(b, attention->operands[PLUMB_VALUE], -1);
  shape.dims[shape.rank - 1] = attention->splits ? attention->splits : size;
  if (attention->splits) plumb_add_axis(b, &shape, plumb_dim_plus(size, PLUMB_PARTIAL_STATISTICS));
  return shape;
}

MlirValue plumb_create_attention(plumb_builder *b, const plumb_attention_op *attention) {
  size_t count =
      attention->operands[PLUMB_KEYS_BEGIN].ptr ? PLUMB_ATTENTION_OPERANDS : PLUMB_KEYS_BEGIN;
  plumb_shape shape = result_shape(b, attention);
  plumb_type type = attention->splits ? PLUMB_F32 : attention->type;
  MlirOperation op =
      plumb_create_value(b, PLUMB_OP_ATTENTION, count, attention->operands, type, &shape);
  plumb_set(op, "score_scale", real_attribute(b, attention->scale));
  if (attention->softcap != 0) plumb_set(op, "softcap", real_attribute(b, attention->softcap));
  plumb_set_zeroed_rows(op, zeroed_rows_names[attention->zeroed_rows]);
  if (attention->splits) plumb_set_splits(b, op, attention->splits);
  plumb_set_layer_precision(op, attention->precision);
  return plumb_result(op);
}

plumb_attention_op plumb_read_attention(plumb_builder *b, MlirOperation op) {
  plumb_attention_op attention = {.type = plumb_type_of(b, plumb_result(op)),
                                  .scale = real_in(plumb_score_scale_attr(op)),
                                  .precision = plumb_layer_precision_of(op)};
  for (size_t i = 0; i < plumb_operand_count(op); i++) attention.operands[i] = plumb_operand(op, i);
  if (plumb_has_softcap(op)) attention.softcap = real_in(plumb_softcap_attr(op));
  if (plumb_has_splits(op)) attention.splits = plumb_get_splits(op);
  while (attention.zeroed_rows < PLUMB_ZEROED_ROWS_COUNT &&
         strcmp(zeroed_rows_names[attention.zeroed_rows], plumb_get_zeroed_rows(op)) != 0)
    attention.zeroed_rows++;
  return attention;
}

static bool has_type(plumb_builder *b, MlirValue x, plumb_type type, const plumb_shape *shape) {
  return plumb_type_of(b, x) == type && plumb_same_shape(plumb_shape_of(b, x), shape);
}

bool plumb_is_attention_type(plumb_type type) {
  return type == PLUMB_F32 || type == PLUMB_F16 || type == PLUMB_BF16;
}

static bool holds_floats(plumb_builder *b, MlirValue x, const plumb_shape *shape) {
  return plumb_is_attention_type(plumb_type_of(b, x)) && has_type(b, x, plumb_type_of(b, x), shape);
}

bool plumb_is_scalable_head(plumb_dim head_size) {
  int64_t size = plumb_dim_is_static(head_size) ? plumb_dim_value(head_size) : 0;
  return size > 0 && size <= PLUMB_LONGEST_SCALED_BLOCK && size % plumb_k_group_of(PLUMB_I16) == 0;
}

bool plumb_has_scaled_operands(plumb_builder *b, const plumb_attention_op *attention) {
  return plumb_type_of(b, attention->operands[PLUMB_QUERY]) == PLUMB_I16;
}

// Of an op whose operands have the right ranks.
static bool has_fitting_operands(plumb_builder *b, const plumb_attention_op *attention) {
  const MlirValue *x = attention->operands;
  const plumb_shape *query = plumb_shape_of(b, x[PLUMB_QUERY]);
  int last = query->rank - 1;
  plumb_shape key = *query;
  key.dims[last - 2] = plumb_size_of(b, x[PLUMB_KEY], -2);
  key.dims[last - 1] = query->dims[last];
  key.dims[--key.rank] = NULL;
  plumb_shape value = key;
  value.dims[last - 1] = plumb_size_of(b, x[PLUMB_VALUE], -1);
  if (!plumb_has_scaled_operands(b, attention))
    return holds_floats(b, x[PLUMB_QUERY], query) && holds_floats(b, x[PLUMB_KEY], &key) &&
           holds_floats(b, x[PLUMB_VALUE], &value);
  value.dims[last - 2] = plumb_dim_times(plumb_dim_ceil_div(key.dims[last - 2], PLUMB_KEY_BLOCK),
                                         PLUMB_KEY_BLOCK + plumb_trailer_of(PLUMB_I16));
  return !attention->splits && !plumb_check_scaled_block(b, x[PLUMB_QUERY]) &&
         has_type(b, x[PLUMB_KEY], PLUMB_I16, &key) &&
         has_type(b, x[PLUMB_VALUE], PLUMB_I16, &value);
}

const char *plumb_verify_attention(plumb_builder *b, MlirOperation op) {
  size_t count = plumb_operand_count(op);
  if (count != PLUMB_KEYS_BEGIN && count != PLUMB_ATTENTION_OPERANDS)
    return "needs both bounds of the keys, or neither";
  if (!is_one_real(plumb_score_scale_attr(op)) ||
      (plumb_has_softcap(op) && !is_one_real(plumb_softcap_attr(op))))
    return "needs one number as its scale, and at most one as its soft cap";
  plumb_attention_op attention = plumb_read_attention(b, op);
  if (attention.zeroed_rows == PLUMB_ZEROED_ROWS_COUNT)
    return "needs \"none\", \"masked\" or \"nan\" as its zeroed rows";
  if (attention.splits && !plumb_dim_at_least(attention.splits, 1))
    return "needs at least one split";
  const MlirValue *x = attention.operands;
  plumb_shape shape = *plumb_shape_of(b, x[PLUMB_QUERY]);
  int last = shape.rank - 1;
  if (shape.rank < 3 || shape.rank >= PLUMB_RANK_LIMIT || plumb_rank_of(b, x[PLUMB_KEY]) != last ||
      plumb_rank_of(b, x[PLUMB_VALUE]) != last)
    return "has operands of the wrong rank";
  if (!has_fitting_operands(b, &attention))
    return "needs f32, f16 or bf16 queries, keys and values whose shapes agree";
  shape.dims[last] = plumb_size_of(b, x[PLUMB_KEY], -2);
  if (!has_type(b, x[PLUMB_MASK], PLUMB_BOOL, &shape) ||
      !has_type(b, x[PLUMB_BIAS], PLUMB_F32, &shape))
    return "needs a boolean mask and an f32 bias in the shape of its scores";
  shape.rank--;
  for (size_t i = PLUMB_KEYS_BEGIN; i < count; i++)
    if (!has_type(b, x[i], PLUMB_I64, &shape)) return "needs i64 bounds for each query";
  shape = result_shape(b, &attention);
  bool fits = holds_floats(b, plumb_result(op), &shape) &&
              (!attention.splits || attention.type == PLUMB_F32);
  return fits ? NULL : "has a result of the wrong type";
}

plumb_type plumb_multiplied_type(plumb_builder *b, const plumb_attention_op *attention) {
  plumb_type allowed = plumb_float_type_of(attention->precision);
  if (allowed != PLUMB_F32) return allowed;
  plumb_type type = plumb_type_of(b, attention->operands[PLUMB_QUERY]);
  for (int i = PLUMB_KEY; i <= PLUMB_VALUE; i++)
    if (plumb_type_of(b, attention->operands[i]) != type) return PLUMB_F32;
  return type;
}

bool plumb_has_mma_heads(plumb_builder *b, const plumb_attention_op *attention) {
  for (int i = PLUMB_KEY; i <= PLUMB_VALUE; i++) {
    plumb_dim size = plumb_size_of(b, attention->operands[i], -1);
    if (!plumb_dim_is_static(size) || plumb_dim_is(size, 0) ||
        plumb_dim_value(size) > PLUMB_MAX_MMA_HEAD)
      return false;
  }
  return true;
}

static plumb_dim key_count(plumb_builder *b, const plumb_attention_op *attention) {
  return plumb_size_of(b, attention->operands[PLUMB_BIAS], -1);
}

plumb_dim plumb_split_length(plumb_builder *b, const plumb_attention_op *attention) {
  plumb_dim keys = key_count(b, attention), splits = attention->splits;
  return splits ? plumb_dim_floor_div(plumb_dim_add(keys, plumb_dim_plus(splits, -1)), splits)
                : keys;
}

// exp(x - max), which is 0 and not NaN where both are -inf.
static MlirValue exp_below(plumb_builder *b, MlirValue x, MlirValue max) {
  MlirValue is_masked = plumb_binary_with(b, PLUMB_EQUAL, max, -INFINITY);
  MlirValue shift = plumb_select(b, is_masked, plumb_like(b, max, 0), max);
  return plumb_unary(b, PLUMB_EXP, plumb_sub(b, x, shift));
}

// The sum of a row's weights is at least 1, unless it is NaN, or 0 because the row is masked.
static MlirValue divisor_of(plumb_builder *b, const plumb_attention_op *attention, MlirValue sum) {
  plumb_dim one = plumb_dim_of(b, 1);
  plumb_dim floor = attention->zeroed_rows == PLUMB_ZERO_NO_ROWS
                        ? plumb_dim_less(key_count(b, attention), one)
                        : one;
  return plumb_binary(b, PLUMB_MAX, sum, plumb_size(b, PLUMB_F32, floor));
}

// Each split gets a share, which is a softmax of the statistics, and the values are summed by
// those.
MlirValue plumb_merge_splits(plumb_builder *b, const plumb_attention_op *attention,
                             MlirValue partials) {
  int last = plumb_rank_of(b, partials) - 1;
  plumb_axes splits = plumb_axis(last - 1);
  plumb_dim size = plumb_size_of(b, attention->operands[PLUMB_VALUE], -1), one = plumb_dim_of(b, 1);
  MlirValue values = plumb_narrow(b, partials, last, plumb_dim_of(b, 0), size);
  MlirValue max = plumb_narrow(b, partials, last, plumb_dim_plus(size, PLUMB_PARTIAL_MAX), one);
  MlirValue sum = plumb_narrow(b, partials, last, plumb_dim_plus(size, PLUMB_PARTIAL_SUM), one);
  MlirValue rescale = exp_below(b, max, plumb_reduce(b, PLUMB_MAX, max, splits));
  sum = plumb_reduce(b, PLUMB_ADD, plumb_mul(b, sum, rescale), splits);
  MlirValue shares = plumb_div(b, rescale, divisor_of(b, attention, sum));
  shares = plumb_broadcast(b, shares, plumb_shape_of(b, values));
  MlirValue terms = plumb_mul(b, values, shares);
  if (attention->zeroed_rows == PLUMB_ZERO_NAN_ROWS) {
    MlirValue is_nan = plumb_binary(b, PLUMB_NOT_EQUAL, shares, shares);
    terms = plumb_select(b, is_nan, plumb_like(b, terms, 0), terms);
  }
  MlirValue y = plumb_cast(b, plumb_reduce(b, PLUMB_ADD, terms, splits), attention->type);
  return plumb_squeeze(b, y, splits);
}

// Each split sees the logits with the keys of the other splits hidden.
static MlirValue partial_results(plumb_builder *b, const plumb_attention_op *attention,
                                 MlirValue logits, MlirValue value) {
  int keys = plumb_rank_of(b, logits), batch = keys - 3;
  MlirValue length = plumb_size(b, PLUMB_I64, plumb_split_length(b, attention));
  MlirValue owner = plumb_div(b, plumb_iota(b, key_count(b, attention)), length);
  MlirValue split = plumb_unsqueeze(b, plumb_iota(b, attention->splits), plumb_axis(1));
  MlirValue is_own = plumb_binary(b, PLUMB_EQUAL, owner, split);
  logits = plumb_unsqueeze(b, logits, plumb_axis(keys - 1));
  logits = plumb_select(b, is_own, logits, plumb_like(b, logits, -INFINITY));

  MlirValue max = plumb_reduce(b, PLUMB_MAX, logits, plumb_axis(keys));
  MlirValue weights = exp_below(b, logits, max);
  MlirValue sum = plumb_reduce(b, PLUMB_ADD, weights, plumb_axis(keys));
  MlirValue values = plumb_contract(b, weights, value, batch, 1);
  return plumb_concat(b, 1 + PLUMB_PARTIAL_STATISTICS, (MlirValue[]){values, max, sum}, keys);
}

static MlirValue softmax(plumb_builder *b, MlirValue logits, plumb_zeroed_rows zeroed_rows) {
  plumb_axes keys = plumb_axis(plumb_rank_of(b, logits) - 1);
  MlirValue max = plumb_reduce(b, PLUMB_MAX, logits, keys);
  MlirValue weights = plumb_unary(b, PLUMB_EXP, plumb_sub(b, logits, max));
  weights = plumb_div(b, weights, plumb_reduce(b, PLUMB_ADD, weights, keys));
  if (zeroed_rows == PLUMB_ZERO_NO_ROWS) return weights;
  MlirValue is_zeroed = zeroed_rows == PLUMB_ZERO_NAN_ROWS
                            ? plumb_binary(b, PLUMB_NOT_EQUAL, weights, weights)
                            : plumb_binary_with(b, PLUMB_EQUAL, max, -INFINITY);
  return plumb_select(b, is_zeroed, plumb_like(b, weights, 0), weights);
}

MlirValue plumb_decompose_attention(plumb_builder *b, const plumb_attention_op *attention) {
  MlirValue x[PLUMB_ATTENTION_OPERANDS];
  for (int i = 0; i < PLUMB_KEYS_BEGIN; i++) {
    x[i] = attention->operands[i];
    if (i <= PLUMB_VALUE) x[i] = plumb_cast(b, x[i], PLUMB_F32);
  }
  int batch = plumb_rank_of(b, x[PLUMB_KEY]) - 2;
  MlirValue key = plumb_move_axis(b, x[PLUMB_KEY], batch, batch + 1);
  MlirValue scores = plumb_contract(b, x[PLUMB_QUERY], key, batch, 1);
  scores = plumb_binary_with(b, PLUMB_MUL, scores, attention->scale);
  if (attention->softcap != 0)
    scores =
        plumb_binary_with(b, PLUMB_MUL, plumb_unary(b, PLUMB_TANH, scores), attention->softcap);
  scores = plumb_select(b, x[PLUMB_MASK], scores, plumb_like(b, scores, 0));
  MlirValue logits = plumb_add(b, scores, x[PLUMB_BIAS]);
  if (attention->splits) return partial_results(b, attention, logits, x[PLUMB_VALUE]);
  MlirValue weights = softmax(b, logits, attention->zeroed_rows);
  MlirValue y = plumb_contract(b, weights, x[PLUMB_VALUE], batch, 1);
  if (plumb_maker_of(b, y) == PLUMB_OP_CONTRACT)
    plumb_set_layer_precision(plumb_producer(y), attention->precision);
  return plumb_cast(b, y, attention->type);
}
