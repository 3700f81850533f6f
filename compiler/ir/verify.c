// verify.c: the invariants of both dialects. A bad model is refused before it breaks one, so a
// failure here is a fault in Plumb. Each verifier returns NULL, or what is wrong.
#include "bridge/dialects.h"
#include "ir/constants.h"
#include "ir/ops.h"

typedef const char *verifier(plumb_builder *b, MlirOperation op);

static const plumb_shape *operand_shape(plumb_builder *b, MlirOperation op, size_t index) {
  return plumb_shape_of(b, plumb_operand(op, index));
}

static const plumb_shape *result_shape(plumb_builder *b, MlirOperation op) {
  return plumb_shape_of(b, plumb_result(op));
}

static bool operands_have_result_shape(plumb_builder *b, MlirOperation op, size_t first) {
  for (size_t i = first; i < plumb_operand_count(op); i++)
    if (!plumb_same_shape(operand_shape(b, op, i), result_shape(b, op))) return false;
  return true;
}

static const char *verify_constant(plumb_builder *b, MlirOperation op) {
  bool fits = plumb_dim_is(plumb_count_of(b, plumb_result(op)), plumb_get_blob(op)->count);
  return fits ? NULL : "has data of another size than its type";
}

static const char *verify_strides(plumb_builder *b, MlirOperation op) {
  bool fits = plumb_get_dims(op, "strides").count == (size_t)plumb_get_view(b, op).shape.rank;
  return fits ? NULL : "needs one stride for each axis";
}

// Refutes what it can: a symbolic view may rely on a check that the prover does not see.
static const char *verify_view(plumb_builder *b, MlirOperation op) {
  if (verify_strides(b, op)) return verify_strides(b, op);
  plumb_view view = plumb_get_view(b, op);
  plumb_dim ends[] = {view.offset, view.offset}, count = plumb_count_of(b, plumb_operand(op, 0));
  for (int i = 0; i < view.shape.rank; i++) {
    if (plumb_dim_range(view.shape.dims[i]).low < 1 || !plumb_dim_is_static(view.strides[i]))
      return NULL;
    plumb_dim *end = &ends[plumb_dim_value(view.strides[i]) > 0];
    *end =
        plumb_dim_add(*end, plumb_dim_mul(view.strides[i], plumb_dim_plus(view.shape.dims[i], -1)));
  }
  bool outside = plumb_dim_range(ends[0]).high < 0 ||
                 plumb_dim_range(ends[1]).low >= plumb_dim_range(count).high;
  return outside ? "reads outside its source" : NULL;
}

static const char *verify_map(plumb_builder *b, MlirOperation op) {
  plumb_fn fn = plumb_get_fn(b, op);
  if (fn == PLUMB_FN_COUNT) return "has an unknown function";
  if (plumb_operand_count(op) != (size_t)plumb_fns[fn].arity) return "has the wrong operand count";
  plumb_type type = plumb_type_of(b, plumb_operand(op, plumb_operand_count(op) - 1));
  plumb_type result = plumb_fns[fn].compares ? PLUMB_BOOL : type;
  if (fn != PLUMB_CAST && fn != PLUMB_BITCAST && plumb_type_of(b, plumb_result(op)) != result)
    return "has a result of the wrong element type";
  return operands_have_result_shape(b, op, 0) ? NULL : "has an operand of another shape";
}

static const char *verify_same_shape(plumb_builder *b, MlirOperation op) {
  bool same = plumb_same_shape(operand_shape(b, op, 0), result_shape(b, op));
  return same ? NULL : "must keep its operand's shape";
}

static const char *verify_reduce(plumb_builder *b, MlirOperation op) {
  plumb_shape shape = *operand_shape(b, op, 0);
  for (int i = 0; i < shape.rank; i++)
    if (plumb_get_axes(op) & plumb_axis(i)) shape.dims[i] = plumb_dim_of(b, 1);
  return plumb_same_shape(&shape, result_shape(b, op)) ? NULL : "must keep reduced axes as 1";
}

static const char *verify_transform(plumb_builder *b, MlirOperation op) {
  if (plumb_operand_count(op) != 1 && plumb_operand_count(op) != 4)
    return "needs tiles, flags and weights for a fallback";
  plumb_shape shape = *operand_shape(b, op, 0);
  for (int i = 0; i < shape.rank; i++)
    if (plumb_get_axes(op) & plumb_axis(i)) shape.dims[i] = result_shape(b, op)->dims[i];
  bool fits =
      plumb_get_dims(op, "axes").count == 2 && plumb_same_shape(&shape, result_shape(b, op));
  return fits ? NULL : "must change two axes and no other";
}

static const char *verify_concat(plumb_builder *b, MlirOperation op) {
  plumb_shape shape = *result_shape(b, op);
  int axis = (int)plumb_get_int(op, "axis");
  plumb_dim rest = shape.dims[axis];
  for (size_t i = 0; i < plumb_operand_count(op); i++) {
    shape.dims[axis] = operand_shape(b, op, i)->dims[axis];
    if (!plumb_same_shape(&shape, operand_shape(b, op, i))) return "has parts that do not line up";
    rest = plumb_dim_sub(rest, shape.dims[axis]);
  }
  return plumb_dim_is(rest, 0) ? NULL : "has parts that do not add up to its result";
}

static const char *verify_pad(plumb_builder *b, MlirOperation op) {
  int rank = result_shape(b, op)->rank;
  bool fits = operand_shape(b, op, 0)->rank == rank && operand_shape(b, op, 1)->rank == 0 &&
              plumb_get_dims(op, "low").count == (size_t)rank;
  return fits ? NULL : "needs a scalar, and one amount for each axis";
}

static const char *verify_gather(plumb_builder *b, MlirOperation op) {
  const plumb_shape *source = operand_shape(b, op, 0), *shape = result_shape(b, op);
  int indexed = (int)plumb_operand_count(op) - 1;
  for (int i = 0; i < shape->rank; i++)
    if (source->rank != indexed + shape->rank || source->dims[indexed + i] != shape->dims[i])
      return "needs a source whose shape ends in the result's";
  return operands_have_result_shape(b, op, 1) ? NULL : "has indices of another shape";
}

static const char *verify_contract(plumb_builder *b, MlirOperation op) {
  const plumb_shape *left = operand_shape(b, op, 0), *right = operand_shape(b, op, 1);
  const plumb_shape *shape = result_shape(b, op);
  int batch = (int)plumb_get_int(op, "batch"), depth = (int)plumb_get_int(op, "depth");
  int packed = plumb_get_int(op, "panel") > 0, rows_end = left->rank - depth;
  int64_t bytes = (int64_t)plumb_type_size(plumb_type_of(b, plumb_operand(op, 0)));
  int grouped = plumb_get_int(op, "panel") > 1 && bytes < PLUMB_LANE_BYTES;
  if (right->rank != batch + packed + depth + 1 + grouped || shape->rank != rows_end + 1)
    return "has operands of the wrong rank";
  for (int i = 0; i < rows_end; i++)
    if (shape->dims[i] != left->dims[i] || (i < batch && right->dims[i] != left->dims[i] &&
                                            !(packed && plumb_dim_is(right->dims[i], 1))))
      return "has batch or row axes that differ";
  for (int i = 0; i < depth && !plumb_get_int(op, "bits"); i++)
    if (left->dims[rows_end + i] !=
        plumb_dim_times(right->dims[batch + packed + i],
                        grouped && i == depth - 1 ? PLUMB_LANE_BYTES / bytes : 1))
      return "has depths that differ";
  return NULL;
}

static const char *verify_conv(plumb_builder *b, MlirOperation op) {
  int rank = plumb_get_window(op).rank;
  const plumb_shape *input = operand_shape(b, op, 0), *weights = operand_shape(b, op, 1);
  if (input->rank != rank + 2 || weights->rank != rank + 2) return "has operands of the wrong rank";
  plumb_dim channels = plumb_dim_times(weights->dims[rank], plumb_get_int(op, "groups"));
  return channels == input->dims[rank + 1] ? NULL : "has weights for another number of channels";
}

static const char *verify_assert(plumb_builder *b, MlirOperation op) {
  MlirValue subject = plumb_operand(op, 0);
  bool fits = plumb_type_of(b, subject) == PLUMB_I64 && plumb_dim_is(plumb_count_of(b, subject), 1);
  return fits ? NULL : "needs one i64";
}

static const char *verify_loop(plumb_builder *b, MlirOperation op) {
  (void)b;
  MlirOperation yield = mlirBlockGetTerminator(plumb_body(op, 0));
  if (!yield.ptr || plumb_operand_count(yield) != (size_t)mlirOperationGetNumResults(op))
    return "must yield one value for each result";
  for (size_t i = 0; i < plumb_operand_count(op); i++)
    if (!plumb_get(op, "within").ptr && !mlirTypeEqual(mlirValueGetType(plumb_operand(op, i)),
                                                       mlirValueGetType(plumb_operand(yield, i))))
      return "changes the type of a carried value";
  return NULL;
}

static const char *verify_kernel(plumb_builder *b, MlirOperation op) {
  plumb_op_kind last = PLUMB_OP_NONE;
  PLUMB_EACH_OP(inner, plumb_body(op, 0)) {
    last = plumb_kind_of(b, inner);
    if (last == PLUMB_OP_CONV || last == PLUMB_OP_CONCAT || last == PLUMB_OP_PAD ||
        plumb_region_count(inner))
      return "holds an operation that no emitter takes";
  }
  return last == PLUMB_DISPATCH_STORE ? NULL : "must end with a store";
}

static const char *verify_launch(plumb_builder *b, MlirOperation op) {
  size_t count = plumb_operand_count(op);
  if (!count || plumb_get_dims(op, "offsets").count != count)
    return "needs one offset for each buffer";
  for (size_t i = 0; i < count; i++)
    if (plumb_maker_of(b, plumb_operand(op, i)) != PLUMB_DISPATCH_BUFFER)
      return "has an operand that is no buffer";
  plumb_buffer_kind kind = plumb_get_buffer_kind(plumb_operand(op, count - 1));
  bool read_only = kind != PLUMB_BUFFER_RESULT && kind != PLUMB_BUFFER_ARENA;
  return read_only ? "writes to an input or a weight" : NULL;
}

static verifier *const verifiers[PLUMB_OP_KIND_COUNT] = {
    [PLUMB_OP_CONSTANT] = verify_constant,
    [PLUMB_OP_VIEW] = verify_view,
    [PLUMB_OP_MAP] = verify_map,
    [PLUMB_OP_REDUCE] = verify_reduce,
    [PLUMB_OP_SCAN] = verify_same_shape,
    [PLUMB_OP_SORT] = verify_same_shape,
    [PLUMB_OP_CONCAT] = verify_concat,
    [PLUMB_OP_PAD] = verify_pad,
    [PLUMB_OP_GATHER] = verify_gather,
    [PLUMB_OP_SCATTER] = verify_same_shape,
    [PLUMB_OP_CONTRACT] = verify_contract,
    [PLUMB_OP_CONV] = verify_conv,
    [PLUMB_OP_TRANSFORM] = verify_transform,
    [PLUMB_OP_ASSERT] = verify_assert,
    [PLUMB_OP_LOOP] = verify_loop,
    [PLUMB_DISPATCH_KERNEL] = verify_kernel,
    [PLUMB_DISPATCH_LOAD] = verify_strides,
    [PLUMB_DISPATCH_INDEX] = verify_strides,
    [PLUMB_DISPATCH_STORE] = verify_strides,
    [PLUMB_DISPATCH_LAUNCH] = verify_launch,
};

const char *plumb_verify_op(void *owner, MlirOperation op) {
  verifier *verify = verifiers[plumb_kind_of(owner, op)];
  return verify ? verify(owner, op) : NULL;
}
