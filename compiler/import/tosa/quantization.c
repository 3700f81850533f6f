// quantization.c: the operations that take the place of floats in an integer model.
#include "import/formulas/quantization.h"

#include "import/formulas/fixed_point.h"
#include "import/formulas/indexing.h"
#include "import/mlir/scope.h"
#include "import/tosa/ops.h"
#include "ir/tensor/single_rounding.h"

// INEXACT_ROUND allows any result that is near, so it is taken as SINGLE_ROUND.
static bool rounds_twice(const mlir_node *node, MlirValue source) {
  plumb_rescales single = plumb_singly_rounded(node->scope->lowering->options->rescale_rounding);
  if (single & plumb_class_of_rescaled(node->b, source)) return false;
  return plumb_mlir_int(node, "double_round", 0) ||
         plumb_mlir_choice(node, "rounding_mode", "SINGLE_ROUND DOUBLE_ROUND INEXACT_ROUND") == 1;
}

// One for each channel, or one for all.
static MlirValue factor_of(const mlir_node *node, size_t index, const char *name) {
  plumb_builder *b = node->b;
  MlirValue list = plumb_tosa_list(node, index, name);
  if (plumb_dim_is(plumb_count_of(b, list), 1)) return plumb_reshape(b, list, &(plumb_shape){0});
  if (!plumb_mlir_int(node, "per_channel", 0))
    plumb_refuse(b, "it is not per channel, so '%s' must have one element", name);
  return plumb_expect_shape(b, list, &(plumb_shape){1, {plumb_size_of(b, node->in[0], -1)}}, name);
}

// A signless type that a flag declares unsigned has a zero point of the same signless type.
static MlirValue zero_point_of(const mlir_node *node, size_t index, const char *name,
                               bool is_unsigned) {
  MlirValue zero = plumb_tosa_scalar(node, index, name);
  return zero.ptr && is_unsigned ? plumb_as_unsigned(node->b, zero) : zero;
}

static bool is_unsigned(const mlir_node *node, const char *flag, plumb_type type) {
  return plumb_mlir_int(node, flag, 0) || plumb_type_kind(type) == PLUMB_UNSIGNED;
}

static MlirValue lower_rescale(plumb_builder *b, const mlir_node *node) {
  MlirValue x = node->in[0];
  plumb_type from = plumb_type_of(b, x), to = plumb_mlir_result_element(node, 0);
  if (!(plumb_type_kind(from) & PLUMB_INTEGERS) || !(plumb_type_kind(to) & PLUMB_INTEGERS))
    plumb_refuse(b, "it takes and gives integers");
  bool from_unsigned = is_unsigned(node, "input_unsigned", from);
  bool to_unsigned = is_unsigned(node, "output_unsigned", to);
  if (from_unsigned) x = plumb_as_unsigned(b, x);
  x = plumb_less_zero_point(b, x, zero_point_of(node, 3, "input_zp", from_unsigned),
                            plumb_type_size(from) > 4 ? PLUMB_I64 : PLUMB_I32);
  MlirValue multiplier = factor_of(node, 1, "multiplier"), shift = factor_of(node, 2, "shift");
  bool twice = rounds_twice(node, x) && plumb_mlir_int(node, "scale32", 1);
  x = plumb_scale_fixed(b, x, multiplier, shift, twice);
  x = plumb_plus_zero_point(b, x, zero_point_of(node, 4, "output_zp", to_unsigned),
                            to_unsigned ? plumb_bits_type(to) : to);
  return plumb_cast(b, x, to);
}

static MlirValue lower_apply_scale(plumb_builder *b, const mlir_node *node) {
  return plumb_scale_fixed(b, node->in[0], node->in[1], node->in[2],
                           rounds_twice(node, node->in[0]));
}

static MlirValue look_up(plumb_builder *b, MlirValue table, MlirValue index) {
  return plumb_take_clamped(b, table, plumb_cast(b, index, PLUMB_I64), 0);
}

// 16 bits interpolate: the high nine pick two neighbours, and the result has seven more.
static MlirValue lower_table(plumb_builder *b, const mlir_node *node) {
  plumb_type type = plumb_type_of(b, node->in[0]);
  if (type != PLUMB_I8 && type != PLUMB_I16) plumb_refuse(b, "its operand must be i8 or i16");
  plumb_shape entries = {1, {plumb_dim_of(b, type == PLUMB_I8 ? 256 : 513)}};
  MlirValue table = plumb_expect_shape(b, node->in[1], &entries, "the table");
  MlirValue x = plumb_cast(b, node->in[0], PLUMB_I32);
  if (type == PLUMB_I8) return look_up(b, table, plumb_plus(b, x, 128));
  table = plumb_cast(b, table, PLUMB_I32);
  MlirValue index = plumb_plus(b, plumb_binary_with(b, PLUMB_SHIFT_RIGHT, x, 7), 256);
  MlirValue base = look_up(b, table, index);
  MlirValue slope = plumb_sub(b, look_up(b, table, plumb_plus(b, index, 1)), base);
  MlirValue rise = plumb_mul(b, slope, plumb_binary_with(b, PLUMB_AND, x, 127));
  return plumb_add(b, plumb_times(b, base, 128), rise);
}

const mlir_op plumb_tosa_quantization[] = {
    {"tosa.apply_scale", lower_apply_scale, 3},
    {"tosa.rescale", lower_rescale, 1, MLIR_MORE},
    {"tosa.table", lower_table, 2},
    {NULL},
};
