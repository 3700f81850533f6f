// verify_values.c: the invariants of the tensor dialect's operations on values.
#include <math.h>

#include "ir/encoding/balanced_blocks.h"
#include "ir/encoding/encoding.h"
#include "ir/encoding/int8_blocks.h"
#include "ir/encoding/scaled_blocks.h"
#include "ir/tensor/attention.h"
#include "ir/tensor/constants.h"
#include "ir/tensor/dequantize.h"
#include "ir/tensor/fft.h"
#include "ir/tensor/pack.h"
#include "ir/tensor/quantize.h"
#include "ir/verify.h"

static const plumb_shape *operand_shape(plumb_builder *b, MlirOperation op, size_t index) {
  return plumb_shape_of(b, plumb_operand(op, index));
}

static const plumb_shape *result_shape(plumb_builder *b, MlirOperation op) {
  return plumb_shape_of(b, plumb_result(op));
}

static plumb_type operand_type(plumb_builder *b, MlirOperation op, size_t index) {
  return plumb_type_of(b, plumb_operand(op, index));
}

static plumb_type result_type(plumb_builder *b, MlirOperation op) {
  return plumb_type_of(b, plumb_result(op));
}

static bool operands_have_result_shape(plumb_builder *b, MlirOperation op, size_t first) {
  for (size_t i = first; i < plumb_operand_count(op); i++)
    if (!plumb_same_shape(operand_shape(b, op, i), result_shape(b, op))) return false;
  return true;
}

// Whether the operands from `first` to `end` - 1 have elements of this type.
static bool operands_are(plumb_builder *b, MlirOperation op, size_t first, size_t end,
                         plumb_type type) {
  for (size_t i = first; i < end; i++)
    if (operand_type(b, op, i) != type) return false;
  return true;
}

static const char wrong_type[] = "has an operand or a result of the wrong element type";
static const char wrong_int8_block[] = "needs an int8_block of 16 or 32";

static const char *verify_element_types(plumb_builder *b, MlirOperation op) {
  return operands_are(b, op, 0, plumb_operand_count(op), result_type(b, op)) ? NULL : wrong_type;
}

static const char *verify_constant(plumb_builder *b, MlirOperation op) {
  bool fits = plumb_dim_is(plumb_count_of(b, plumb_result(op)), plumb_get_blob(op)->count);
  return fits ? NULL : "has data of another size than its type";
}

// Of a parameter or a prepared weight.
static const char *verify_absent_weight(plumb_builder *b, MlirOperation op) {
  const plumb_shape *shape = result_shape(b, op);
  bool is_parameter = plumb_kind_of(b, op) == PLUMB_OP_PARAMETER;
  if (is_parameter && shape->rank > PLUMB_MAX_RANK) return "has too high a rank";
  return plumb_shape_is_static(shape) ? NULL : "needs a static shape";
}

static const char *verify_sizes(plumb_builder *b, MlirOperation op) {
  bool fits =
      plumb_shape_is_static(result_shape(b, op)) &&
      plumb_dim_is(plumb_count_of(b, plumb_result(op)), (int64_t)plumb_get_values(op).count);
  return fits ? NULL : "needs a static shape, and one value for each element";
}

static const char *verify_seed(plumb_builder *b, MlirOperation op) {
  bool fits =
      result_type(b, op) == PLUMB_U64 &&
      plumb_dim_is(plumb_count_of(b, plumb_result(op)), sizeof(plumb_seed) / sizeof(uint64_t));
  return fits ? NULL : "must give two ui64";
}

static const char *verify_iota(plumb_builder *b, MlirOperation op) {
  bool fits = result_type(b, op) == PLUMB_I64 && result_shape(b, op)->rank == 1;
  return fits ? NULL : "must give a vector of i64";
}

// Refutes what it can: a symbolic view may rely on a check that the prover does not see.
static const char *verify_view(plumb_builder *b, MlirOperation op) {
  if (plumb_verify_strides(b, op)) return plumb_verify_strides(b, op);
  if (verify_element_types(b, op)) return wrong_type;
  plumb_view view = plumb_get_view(b, op);
  if (plumb_has_steps(op) && (plumb_get_steps(op).count != (size_t)view.shape.rank ||
                              operand_shape(b, op, 0)->rank != view.shape.rank))
    return "needs one step for each axis of its source";
  // The distance from the first element to the furthest on each side. A double does not wrap.
  double extent[2] = {0, 0};
  for (int i = 0; i < view.shape.rank; i++) {
    int64_t least = plumb_dim_range(view.shape.dims[i]).low;
    if (least < 1 || !plumb_dim_is_static(view.strides[i])) return NULL;
    int64_t stride = plumb_dim_value(view.strides[i]);
    extent[stride > 0] += fabs((double)stride) * (double)(least - 1);
  }
  plumb_range offset = plumb_dim_range(view.offset);
  int64_t most = plumb_dim_range(plumb_count_of(b, plumb_operand(op, 0))).high;
  bool is_outside =
      (double)offset.high < extent[0] || (double)offset.low + extent[1] >= (double)most;
  return is_outside ? "reads outside its source" : NULL;
}

static const char *verify_map(plumb_builder *b, MlirOperation op) {
  plumb_fn fn = plumb_get_fn(b, op);
  size_t count = plumb_operand_count(op);
  if (fn == PLUMB_FN_COUNT) return "has an unknown function";
  if (count != (size_t)plumb_fns[fn].arity) return "has the wrong operand count";
  plumb_type type = operand_type(b, op, count - 1), result = result_type(b, op);
  if (!(plumb_fns[fn].kinds & plumb_type_kind(type)) ||
      !operands_are(b, op, fn == PLUMB_SELECT, count, type) ||
      (fn == PLUMB_SELECT && operand_type(b, op, 0) != PLUMB_BOOL))
    return "has an operand of the wrong element type";
  bool fits = fn == PLUMB_BITCAST
                  ? plumb_type_size(result) == plumb_type_size(type)
                  : fn == PLUMB_CAST || result == (plumb_fns[fn].compares ? PLUMB_BOOL : type);
  if (!fits) return "has a result of the wrong element type";
  return operands_have_result_shape(b, op, 0) ? NULL : "has an operand of another shape";
}

// Of a reduce, a scan or a scatter.
static const char *verify_combiner(plumb_builder *b, MlirOperation op) {
  plumb_fn fn = plumb_get_fn(b, op);
  bool is_associative = fn == PLUMB_ADD || fn == PLUMB_MUL || fn == PLUMB_MIN || fn == PLUMB_MAX ||
                        fn == PLUMB_AND || fn == PLUMB_OR || fn == PLUMB_XOR;
  if (!is_associative && (fn != PLUMB_SELECT || plumb_kind_of(b, op) != PLUMB_OP_SCATTER))
    return "cannot combine with this function";
  bool fits = plumb_fns[fn].kinds & plumb_type_kind(result_type(b, op)) &&
              operand_type(b, op, 0) == result_type(b, op);
  return fits ? NULL : wrong_type;
}

static const char *verify_same_shape(plumb_builder *b, MlirOperation op) {
  bool same = plumb_same_shape(operand_shape(b, op, 0), result_shape(b, op));
  return same ? NULL : "must keep its operand's shape";
}

static const char *verify_reduce(plumb_builder *b, MlirOperation op) {
  plumb_shape shape = *operand_shape(b, op, 0);
  plumb_axes axes = plumb_get_axes(op);
  if (!axes || axes >> shape.rank) return "needs some axes of its operand";
  for (int i = 0; i < shape.rank; i++)
    if (axes & plumb_axis(i)) shape.dims[i] = plumb_dim_of(b, 1);
  if (!plumb_same_shape(&shape, result_shape(b, op))) return "must keep reduced axes as 1";
  return verify_combiner(b, op);
}

static const char *verify_scan(plumb_builder *b, MlirOperation op) {
  if ((uint64_t)plumb_get_axis(op) >= (uint64_t)result_shape(b, op)->rank) return "needs an axis";
  return verify_same_shape(b, op) ? verify_same_shape(b, op) : verify_combiner(b, op);
}

static const char *verify_sort(plumb_builder *b, MlirOperation op) {
  if (!result_shape(b, op)->rank) return "needs an axis";
  return result_type(b, op) == PLUMB_I64 ? verify_same_shape(b, op) : wrong_type;
}

static const char *verify_topk(plumb_builder *b, MlirOperation op) {
  plumb_shape shape = *operand_shape(b, op, 0);
  if (!shape.rank || shape.rank != result_shape(b, op)->rank) return "needs an axis";
  plumb_dim k = plumb_size_of(b, plumb_result(op), -1);
  if (plumb_dim_range(k).low > plumb_dim_range(shape.dims[shape.rank - 1]).high)
    return "takes more elements than a row has";
  shape.dims[shape.rank - 1] = k;
  if (!plumb_same_shape(&shape, result_shape(b, op))) return "must change no other axis";
  return result_type(b, op) == PLUMB_I64 ? NULL : wrong_type;
}

static const char *verify_scatter(plumb_builder *b, MlirOperation op) {
  if (operand_type(b, op, 1) != PLUMB_I64 || operand_type(b, op, 2) != result_type(b, op))
    return wrong_type;
  if (!plumb_same_shape(operand_shape(b, op, 1), operand_shape(b, op, 2)))
    return "needs one position for each update";
  if (plumb_get_axes(op) >> operand_shape(b, op, 2)->rank)
    return "has an axis that its updates lack";
  return verify_same_shape(b, op) ? verify_same_shape(b, op) : verify_combiner(b, op);
}

static const char *verify_transform(plumb_builder *b, MlirOperation op) {
  if (plumb_operand_count(op) != 1 && plumb_operand_count(op) != 4)
    return "needs tiles, flags and weights for a fallback";
  plumb_shape shape = *operand_shape(b, op, 0);
  plumb_axes axes = plumb_get_axes(op);
  if (__builtin_popcount(axes) != 2 || axes >> shape.rank ||
      shape.rank != result_shape(b, op)->rank)
    return "needs two axes of its operand";
  for (int i = 0; i < shape.rank; i++) {
    if (!(axes & plumb_axis(i))) continue;
    plumb_dim size = result_shape(b, op)->dims[i];
    if (!plumb_dim_is(plumb_dim_mul(size, shape.dims[i]),
                      plumb_blob_in(plumb_matrix_attr(op))->count))
      return "has a matrix of the wrong size";
    shape.dims[i] = size;
  }
  return plumb_same_shape(&shape, result_shape(b, op)) ? NULL : "must change no other axis";
}

static const char *verify_concat(plumb_builder *b, MlirOperation op) {
  plumb_shape shape = *result_shape(b, op);
  int64_t axis = plumb_get_axis(op);
  if (axis < 0 || axis >= shape.rank || !plumb_operand_count(op)) return "needs parts, and an axis";
  plumb_dim rest = shape.dims[axis];
  for (size_t i = 0; i < plumb_operand_count(op); i++) {
    if (operand_shape(b, op, i)->rank != shape.rank) return "has parts that do not line up";
    shape.dims[axis] = operand_shape(b, op, i)->dims[axis];
    if (!plumb_same_shape(&shape, operand_shape(b, op, i))) return "has parts that do not line up";
    rest = plumb_dim_sub(rest, shape.dims[axis]);
  }
  if (!plumb_dim_is(rest, 0)) return "has parts that do not add up to its result";
  return verify_element_types(b, op);
}

static const char *verify_pad(plumb_builder *b, MlirOperation op) {
  const plumb_shape *inner = operand_shape(b, op, 0), *shape = result_shape(b, op);
  plumb_dims low = plumb_get_low(op);
  if (inner->rank != shape->rank || operand_shape(b, op, 1)->rank ||
      low.count != (size_t)shape->rank)
    return "needs a scalar, and one amount for each axis";
  for (int i = 0; i < shape->rank; i++) {
    plumb_dim room = plumb_dim_sub(shape->dims[i], inner->dims[i]);
    plumb_range before = plumb_dim_range(low.items[i]);
    if (before.high < 0 || before.low > plumb_dim_range(room).high)
      return "has a source that does not fit in its result";
  }
  return verify_element_types(b, op);
}

static const char *verify_gather(plumb_builder *b, MlirOperation op) {
  const plumb_shape *source = operand_shape(b, op, 0), *shape = result_shape(b, op);
  size_t count = plumb_operand_count(op);
  if (count < 2 || (size_t)source->rank != count - 1 + (size_t)shape->rank)
    return "needs a source with an axis for each index and for each of the result's";
  for (int i = 0; i < shape->rank; i++)
    if (source->dims[count - 1 + (size_t)i] != shape->dims[i])
      return "needs a source whose shape ends in the result's";
  if (operand_type(b, op, 0) != result_type(b, op) || !operands_are(b, op, 1, count, PLUMB_I64))
    return wrong_type;
  if (plumb_has_fill(op) &&
      plumb_kind_of(b, mlirOperationGetParentOperation(op)) != PLUMB_DISPATCH_KERNEL)
    return "may have a fill only within a kernel";
  if (plumb_dim_is(plumb_count_of(b, plumb_operand(op, 0)), 0) &&
      plumb_dim_at_least(plumb_count_of(b, plumb_result(op)), 1))
    return "takes elements from an empty source";
  return operands_have_result_shape(b, op, 1) ? NULL : "has indices of another shape";
}

static const char *verify_elementwise(plumb_builder *b, MlirOperation op, bool has_right_types) {
  if (!has_right_types) return wrong_type;
  return operands_have_result_shape(b, op, 0) ? NULL : "has an operand of another shape";
}

static const char *verify_dequantize(plumb_builder *b, MlirOperation op) {
  plumb_type type = result_type(b, op);
  return verify_elementwise(
      b, op,
      plumb_is_narrow_type(operand_type(b, op, PLUMB_VALUES)) && plumb_is_float(type) &&
          type != PLUMB_F64 &&
          operands_are(b, op, PLUMB_ZERO_POINT, PLUMB_DEQUANTIZE_OPERANDS, PLUMB_F32));
}

static const char *verify_quantize(plumb_builder *b, MlirOperation op) {
  plumb_type source = operand_type(b, op, 0);
  bool is_clamped = plumb_has_min(op) && plumb_has_max(op) &&
                    plumb_dim_is_static(plumb_get_min(op)) &&
                    plumb_dim_is_static(plumb_get_max(op)) &&
                    plumb_dim_value(plumb_get_min(op)) <= plumb_dim_value(plumb_get_max(op));
  if (!is_clamped && (plumb_has_min(op) || plumb_has_max(op)))
    return "needs a constant min and max in that order, or neither";
  return verify_elementwise(b, op,
                            plumb_is_float(source) && operand_type(b, op, 1) == source &&
                                operand_type(b, op, 2) == plumb_zero_point_type(source) &&
                                plumb_type_kind(result_type(b, op)) & PLUMB_INTEGERS);
}

static const char *verify_subtract_zero_point(plumb_builder *b, MlirOperation op) {
  return verify_elementwise(b, op,
                            plumb_is_int8_type(operand_type(b, op, 0)) &&
                                operand_type(b, op, 1) == PLUMB_I32 &&
                                result_type(b, op) == PLUMB_I32);
}

static const char *verify_rescale(plumb_builder *b, MlirOperation op) {
  return verify_elementwise(b, op,
                            operand_type(b, op, 0) == PLUMB_I32 &&
                                operands_are(b, op, 1, 3, PLUMB_I64) &&
                                result_type(b, op) == PLUMB_I32);
}

static const char *verify_quantize_blocks(plumb_builder *b, MlirOperation op) {
  plumb_shape shape = *result_shape(b, op);
  int64_t block = plumb_get_int8_block(op);
  if (!plumb_is_int8_block(block)) return wrong_int8_block;
  if (operand_type(b, op, 0) != PLUMB_F32 || result_type(b, op) != PLUMB_U8) return wrong_type;
  if (shape.rank < 2 || !plumb_dim_is(shape.dims[shape.rank - 1], block + PLUMB_INT8_TRAILER_BYTES))
    return "must give whole blocks";
  shape.dims[--shape.rank] = NULL;
  shape.dims[shape.rank - 1] = plumb_dim_times(shape.dims[shape.rank - 1], block);
  return plumb_same_shape(&shape, operand_shape(b, op, 0)) ? NULL : "must give whole blocks";
}

// Of a contraction whose left operand has the right rank for its result.
static const char *verify_encoded_operand(plumb_builder *b, MlirOperation op) {
  const plumb_encoding *e = plumb_encoding_of(b, plumb_operand(op, 1));
  const plumb_shape *left = operand_shape(b, op, 0), *right = operand_shape(b, op, 1);
  int batch = (int)plumb_get_batch(op);
  plumb_dim k = plumb_shape_product(
      &b->symbols, left, plumb_axis_range(left->rank - (int)plumb_get_depth(op), left->rank));
  if (e->k_group > 1) {
    int64_t block = plumb_get_int8_block(op);
    if (!block || block > e->block || batch || plumb_get_depth(op) != 2 ||
        !plumb_dim_is(left->dims[left->rank - 1], block + PLUMB_INT8_TRAILER_BYTES))
      return "has weights in k-groups, and so needs no batch and a left operand in int8 blocks";
    k = plumb_dim_times(left->dims[left->rank - 2], block);
  }
  plumb_dim columns = plumb_size_of(b, plumb_result(op), -1);
  if (right->dims[batch] != plumb_dim_ceil_div(columns, e->panel) ||
      right->dims[batch + 1] != plumb_dim_ceil_div(k, e->block))
    return "has an encoded operand whose panels or blocks do not fit";
  plumb_type type = operand_type(b, op, 0);
  bool is_narrow = e->panel == 1 && (type == PLUMB_F16 || type == PLUMB_BF16);
  bool fits = e->k_group > 1 ? type == PLUMB_U8 : type == PLUMB_F32 || is_narrow;
  return fits && result_type(b, op) == PLUMB_F32 ? NULL : wrong_type;
}

static const char *verify_pack(plumb_builder *b, MlirOperation op) {
  plumb_panels panels = plumb_panels_of(b, plumb_result(op));
  const plumb_shape *source = operand_shape(b, op, 0);
  if (!panels.columns || plumb_panel_of(b, plumb_operand(op, 0)))
    return "must turn a plain array into panels";
  int grouped = panels.group > 0;
  int64_t batch = plumb_get_batch(op);
  if (batch < 0 || batch >= source->rank - grouped ||
      result_shape(b, op)->rank != source->rank + 1 + grouped)
    return "has an operand of the wrong rank";
  plumb_shape shape = plumb_packed_shape(b, source, (int)batch, panels);
  if (!plumb_same_shape(&shape, result_shape(b, op)))
    return "has panels that do not fit its operand";
  return verify_element_types(b, op);
}

// Of a contraction whose other axes fit.
static const char *verify_panels(plumb_builder *b, MlirOperation op, plumb_panels panels) {
  int bytes = (int)plumb_type_size(operand_type(b, op, 0));
  bool needs_group = panels.columns > 1 && bytes < PLUMB_LANE_BYTES;
  if (panels.group != (needs_group ? PLUMB_LANE_BYTES / bytes : 0))
    return "has panels whose group does not suit its left operand";
  plumb_dim count = plumb_dim_ceil_div(plumb_size_of(b, plumb_result(op), -1), panels.columns);
  return operand_shape(b, op, 1)->dims[plumb_get_batch(op)] == count ? NULL
                                                                     : "has columns that differ";
}

static const char *verify_matrices(plumb_builder *b, MlirOperation op) {
  const plumb_shape *left = operand_shape(b, op, 0), *right = operand_shape(b, op, 1);
  const plumb_shape *shape = result_shape(b, op);
  if ((uint64_t)plumb_get_batch(op) > (uint64_t)left->rank ||
      (uint64_t)plumb_get_depth(op) > (uint64_t)(left->rank - plumb_get_batch(op)))
    return "has more batch and depth axes than its left operand";
  if (plumb_has_int8_block(op) && !plumb_is_int8_block(plumb_get_int8_block(op)))
    return wrong_int8_block;
  int batch = (int)plumb_get_batch(op), depth = (int)plumb_get_depth(op);
  plumb_panels panels = plumb_panels_of(b, plumb_operand(op, 1));
  int packed = plumb_is_packed_matmul(b, op), grouped = panels.group > 0;
  int rows_end = left->rank - depth;
  bool is_encoded = plumb_encoding_of(b, plumb_operand(op, 1));
  if (right->rank != batch + (is_encoded ? 3 : packed + depth + 1 + grouped) ||
      shape->rank != rows_end + 1)
    return "has operands of the wrong rank";
  for (int i = 0; i < rows_end; i++)
    if (shape->dims[i] != left->dims[i] || (i < batch && right->dims[i] != left->dims[i] &&
                                            !(packed && plumb_dim_is(right->dims[i], 1))))
      return "has batch or row axes that differ";
  if (is_encoded) return verify_encoded_operand(b, op);
  for (int i = 0; i < depth; i++)
    if (left->dims[rows_end + i] != plumb_dim_times(right->dims[batch + packed + i],
                                                    grouped && i == depth - 1 ? panels.group : 1))
      return "has depths that differ";
  if (packed) return verify_panels(b, op, panels);
  if (plumb_has_flips(op)) return "must be packed to have flips";
  if (shape->dims[rows_end] != right->dims[batch + depth]) return "has columns that differ";
  return result_type(b, op) == PLUMB_BOOL ? wrong_type : verify_element_types(b, op);
}

static const char *verify_contract(plumb_builder *b, MlirOperation op) {
  const char *fault = verify_matrices(b, op);
  if (!fault && plumb_multiplies_scaled_blocks(b, op))
    fault = plumb_check_scaled_block(b, plumb_operand(op, 0));
  return fault || !plumb_allows_fast_product(b, op) ? fault : plumb_check_fast_product(b, op);
}

static const char *verify_balance_blocks(plumb_builder *b, MlirOperation op) {
  return plumb_check_balanced(b, plumb_result(op), plumb_operand(op, 0), plumb_get_depth(op));
}

static bool is_small_and_positive(plumb_dim x) {
  return plumb_dim_is_static(x) && plumb_dim_value(x) >= 1 && plumb_dim_value(x) <= INT32_MAX;
}

static const char *verify_conv(plumb_builder *b, MlirOperation op) {
  const plumb_shape *input = operand_shape(b, op, 0), *weights = operand_shape(b, op, 1);
  const plumb_shape *shape = result_shape(b, op);
  plumb_dims strides = plumb_get_strides(op), dilations = plumb_get_dilations(op);
  plumb_dims low = plumb_get_low(op), high = plumb_get_high(op);
  size_t rank = strides.count;
  if ((size_t)input->rank != rank + 2 || weights->rank != input->rank ||
      shape->rank != input->rank || dilations.count != rank || low.count != rank ||
      high.count != rank)
    return "has operands or attributes of the wrong rank";
  plumb_dim groups = plumb_dim_of(b, plumb_get_groups(op));
  if (!is_small_and_positive(groups) ||
      plumb_dim_mul(weights->dims[rank], groups) != input->dims[rank + 1])
    return "has weights for another number of channels";
  if (shape->dims[0] != input->dims[0] || shape->dims[rank + 1] != weights->dims[rank + 1])
    return "has a result with another batch or other channels";
  for (size_t i = 0; i < rank; i++)
    if (!is_small_and_positive(strides.items[i]) || !is_small_and_positive(dilations.items[i]))
      return "needs strides and dilations from 1 to 2^31 - 1";
  return result_type(b, op) == PLUMB_BOOL ? wrong_type : verify_element_types(b, op);
}

plumb_verifier *const plumb_value_verifiers[PLUMB_OP_KIND_COUNT] = {
    [PLUMB_OP_CONSTANT] = verify_constant,
    [PLUMB_OP_PARAMETER] = verify_absent_weight,
    [PLUMB_OP_PREPARED] = verify_absent_weight,
    [PLUMB_OP_SIZES] = verify_sizes,
    [PLUMB_OP_SEED] = verify_seed,
    [PLUMB_OP_IOTA] = verify_iota,
    [PLUMB_OP_VIEW] = verify_view,
    [PLUMB_OP_MAP] = verify_map,
    [PLUMB_OP_REDUCE] = verify_reduce,
    [PLUMB_OP_SCAN] = verify_scan,
    [PLUMB_OP_SORT] = verify_sort,
    [PLUMB_OP_TOPK] = verify_topk,
    [PLUMB_OP_FFT] = plumb_verify_fft,
    [PLUMB_OP_CONCAT] = verify_concat,
    [PLUMB_OP_PAD] = verify_pad,
    [PLUMB_OP_GATHER] = verify_gather,
    [PLUMB_OP_SCATTER] = verify_scatter,
    [PLUMB_OP_PACK] = verify_pack,
    [PLUMB_OP_CONTRACT] = verify_contract,
    [PLUMB_OP_QUANTIZE_BLOCKS] = verify_quantize_blocks,
    [PLUMB_OP_BALANCE_BLOCKS] = verify_balance_blocks,
    [PLUMB_OP_SCALE_BLOCKS] = plumb_verify_scale_blocks,
    [PLUMB_OP_CONV] = verify_conv,
    [PLUMB_OP_TRANSFORM] = verify_transform,
    [PLUMB_OP_DEQUANTIZE] = verify_dequantize,
    [PLUMB_OP_QUANTIZE] = verify_quantize,
    [PLUMB_OP_SUBTRACT_ZERO_POINT] = verify_subtract_zero_point,
    [PLUMB_OP_RESCALE] = verify_rescale,
    [PLUMB_OP_ATTENTION] = plumb_verify_attention,
};
