// maps.c: elementwise operations.
#include "ir/ops.h"
#include "ir/tensor/constants.h"
#include "ir/tensor/views.h"

static void check_types(plumb_builder *b, plumb_fn fn, const MlirValue *operands) {
  const plumb_fn_info *info = &plumb_fns[fn];
  plumb_type type = plumb_type_of(b, operands[info->arity - 1]);
  if (fn == PLUMB_SELECT && plumb_type_of(b, operands[0]) != PLUMB_BOOL)
    plumb_refuse(b, "the condition is %s, not boolean",
                 plumb_type_name(plumb_type_of(b, operands[0])));
  for (int i = fn == PLUMB_SELECT; i < info->arity; i++)
    if (plumb_type_of(b, operands[i]) != type)
      plumb_refuse(b, "the operands of '%s' have different types, %s and %s", info->name,
                   plumb_type_name(plumb_type_of(b, operands[i])), plumb_type_name(type));
  if (!(info->kinds & plumb_type_kind(type)))
    plumb_refuse(b, "'%s' is not defined on %s", info->name, plumb_type_name(type));
}

bool plumb_is_splat_of(plumb_builder *b, MlirValue x, double value) {
  plumb_number number;
  if (!plumb_known_splat(b, x, &number)) return false;
  return plumb_is_float(plumb_type_of(b, x)) ? number.real == value
                                             : (double)number.integer == value;
}

// Identities that hold for every value, signed zeros and NaN included; and the powers that are
// as accurate when multiplied out.
static MlirValue simplify(plumb_builder *b, plumb_fn fn, plumb_type result, const MlirValue *x) {
  bool whole = !plumb_is_float(result);
  if ((fn == PLUMB_CAST || fn == PLUMB_BITCAST) && plumb_type_of(b, x[0]) == result) return x[0];
  if ((fn == PLUMB_MUL || fn == PLUMB_DIV || fn == PLUMB_POW) && plumb_is_splat_of(b, x[1], 1))
    return x[0];
  if (fn == PLUMB_MUL && plumb_is_splat_of(b, x[0], 1)) return x[1];
  if ((fn == PLUMB_ADD || fn == PLUMB_SUB) && whole && plumb_is_splat_of(b, x[1], 0)) return x[0];
  if (fn == PLUMB_ADD && whole && plumb_is_splat_of(b, x[0], 0)) return x[1];
  if (fn == PLUMB_SELECT && plumb_is_splat_of(b, x[0], 1)) return x[1];
  if (fn == PLUMB_SELECT && plumb_is_splat_of(b, x[0], 0)) return x[2];
  if (fn == PLUMB_POW && plumb_is_splat_of(b, x[1], 2)) return plumb_mul(b, x[0], x[0]);
  if (fn == PLUMB_POW && plumb_is_splat_of(b, x[1], 3))
    return plumb_mul(b, plumb_mul(b, x[0], x[0]), x[0]);
  return (MlirValue){0};
}

// The axes along which every operand is broadcast.
static plumb_axes repeating_axes(plumb_builder *b, int count, const MlirValue *operands) {
  plumb_axes axes = plumb_axis_range(0, plumb_rank_of(b, operands[0]));
  for (int k = 0; k < count; k++) {
    plumb_view view;
    if (plumb_split_view(b, operands[k], &view).ptr == operands[k].ptr) return 0;
    for (int i = 0; i < view.shape.rank; i++)
      if (!plumb_dim_is(view.strides[i], 0) || plumb_dim_is(view.shape.dims[i], 1))
        axes &= ~plumb_axis(i);
  }
  return axes;
}

static plumb_shape common_shape(plumb_builder *b, int count, const MlirValue *operands) {
  plumb_shape shape = *plumb_shape_of(b, operands[0]);
  for (int i = 1; i < count; i++)
    shape = plumb_broadcast_shapes(b, &shape, plumb_shape_of(b, operands[i]));
  return shape;
}

MlirOperation plumb_create_elementwise(plumb_builder *b, plumb_op_kind kind, int count,
                                       const MlirValue *operands, plumb_type result) {
  plumb_shape shape = common_shape(b, count, operands);
  MlirValue x[3] = {{0}};
  for (int i = 0; i < count; i++) x[i] = plumb_broadcast(b, operands[i], &shape);
  return plumb_create_value(b, kind, (size_t)count, x, result, &shape);
}

MlirValue plumb_map(plumb_builder *b, plumb_fn fn, plumb_type result, const MlirValue *operands) {
  int count = plumb_fns[fn].arity;
  check_types(b, fn, operands);
  plumb_shape shape = common_shape(b, count, operands);
  if (fn == PLUMB_BITCAST &&
      plumb_type_size(result) != plumb_type_size(plumb_type_of(b, operands[0])))
    plumb_refuse(b, "a bit cast needs two types of one size");
  if (plumb_dim_is(plumb_shape_count(&b->symbols, &shape), 0))
    return plumb_filled(b, result, &shape, (plumb_number){0});
  MlirValue x[3] = {{0}};
  for (int i = 0; i < count; i++) x[i] = plumb_broadcast(b, operands[i], &shape);
  MlirValue simpler = simplify(b, fn, result, x);
  if (simpler.ptr) return simpler;
  plumb_axes repeating = repeating_axes(b, count, x);
  if (repeating) {
    for (int i = 0; i < count; i++) x[i] = plumb_without_broadcast(b, x[i], repeating);
    return plumb_broadcast(b, plumb_map(b, fn, result, x), &shape);
  }
  MlirOperation op = plumb_create_value(b, PLUMB_OP_MAP, (size_t)count, x, result, &shape);
  plumb_set_fn(op, fn);
  return plumb_fold_small(b, op);
}

MlirValue plumb_unary(plumb_builder *b, plumb_fn fn, MlirValue x) {
  return plumb_map(b, fn, plumb_type_of(b, x), &x);
}

MlirValue plumb_binary(plumb_builder *b, plumb_fn fn, MlirValue x, MlirValue y) {
  plumb_type result = plumb_fns[fn].compares ? PLUMB_BOOL : plumb_type_of(b, x);
  return plumb_map(b, fn, result, (MlirValue[]){x, y});
}

MlirValue plumb_binary_with(plumb_builder *b, plumb_fn fn, MlirValue x, double y) {
  return plumb_binary(b, fn, x, plumb_like(b, x, y));
}

MlirValue plumb_add(plumb_builder *b, MlirValue x, MlirValue y) {
  return plumb_binary(b, PLUMB_ADD, x, y);
}

MlirValue plumb_sub(plumb_builder *b, MlirValue x, MlirValue y) {
  return plumb_binary(b, PLUMB_SUB, x, y);
}

MlirValue plumb_mul(plumb_builder *b, MlirValue x, MlirValue y) {
  return plumb_binary(b, PLUMB_MUL, x, y);
}

MlirValue plumb_div(plumb_builder *b, MlirValue x, MlirValue y) {
  return plumb_binary(b, PLUMB_DIV, x, y);
}

MlirValue plumb_select(plumb_builder *b, MlirValue condition, MlirValue x, MlirValue y) {
  return plumb_map(b, PLUMB_SELECT, plumb_type_of(b, x), (MlirValue[]){condition, x, y});
}

MlirValue plumb_cast(plumb_builder *b, MlirValue x, plumb_type type) {
  return plumb_map(b, PLUMB_CAST, type, &x);
}
