// dot.c: dot_general and the other operations that are linear in each of two operands.
#include "import/formulas/matmul.h"

#include "import/formulas/einsum.h"
#include "import/stablehlo/node.h"
#include "ir/ops.h"
#include "ir/tensor/dequantize.h"
#include "ir/tensor/weights.h"

typedef MlirValue bilinear_op(const mlir_node *node, MlirValue lhs, MlirValue rhs);

// The result's type, unless that would round an operand before it is multiplied.
static plumb_type working_type(plumb_builder *b, const mlir_node *node) {
  plumb_type type = plumb_mlir_result_element(node, 0);
  for (int i = 0; i < 2; i++) {
    plumb_type operand = plumb_type_of(b, node->in[i]);
    if (!plumb_is_float(operand) || operand == type) continue;
    type = operand == PLUMB_F64 || type == PLUMB_F64 ? PLUMB_F64 : PLUMB_F32;
  }
  return type == PLUMB_BOOL ? PLUMB_I32 : type;
}

// Multiplies each part of one operand by each part of the other.
static MlirValue multiply(plumb_builder *b, const mlir_node *node, bilinear_op *times) {
  plumb_type type = working_type(b, node);
  mlir_tensors lhs = plumb_hlo_tensors(node, 0, 1), rhs = plumb_hlo_tensors(node, 1, 1);
  if (lhs.count + rhs.count == 4 && plumb_type_size(type) == 2) type = PLUMB_F32;
  MlirValue parts[2] = {0};
  for (size_t i = 0; i < lhs.count; i++)
    for (size_t k = 0; k < rhs.count; k++) {
      MlirValue left = plumb_cast(b, lhs.items[i], type), *sum = &parts[(i + k) % 2];
      MlirValue term = times(node, left, plumb_cast(b, rhs.items[k], type));
      *sum = i + k == 2 ? plumb_sub(b, *sum, term) : plumb_add_optional(b, term, *sum);
    }
  size_t count = parts[1].ptr ? 2 : 1;
  for (size_t i = 0; i < count; i++)
    parts[i] = plumb_cast(b, parts[i], plumb_mlir_result_element(node, 0));
  return plumb_hlo_give_tensors(node, count, parts);
}

typedef struct dot_axes {
  hlo_axes batch, free, contracting;
} dot_axes;

static dot_axes read_dot_axes(const mlir_node *node, const char *name, const char *side,
                              MlirValue x) {
  plumb_builder *b = node->b;
  int rank = plumb_rank_of(b, x);
  dot_axes axes = {plumb_hlo_field_axes(
      node, name, plumb_format(b->arena, "%s_batching_dimensions", side), rank)};
  axes.contracting = plumb_hlo_field_axes(
      node, name, plumb_format(b->arena, "%s_contracting_dimensions", side), rank);
  axes.free = plumb_hlo_other_axes(axes.batch.set | axes.contracting.set, rank);
  return axes;
}

// Whether x is a weight: a constant, or a conversion and scaling of one.
static bool is_weight(plumb_builder *b, MlirValue x, int contracting) {
  if (plumb_is_dequantized(b, x))
    x = plumb_operand(plumb_producer(plumb_strip_views(b, x)), PLUMB_VALUES);
  MlirOperation op = plumb_producer(plumb_strip_views(b, x));
  bool weight = plumb_kind_of(b, op) == PLUMB_OP_MAP && contracting;
  for (size_t i = 0; weight && i < plumb_operand_count(op); i++)
    weight = is_weight(b, plumb_operand(op, i), contracting - 1);
  return weight || plumb_is_stored(b, plumb_strip_views(b, x));
}

static bool is_softmax(plumb_builder *b, MlirValue x, int contracting) {
  x = plumb_strip_views(b, x);
  MlirOperation op = plumb_producer(x);
  if (plumb_is_map(b, x, PLUMB_DIV) &&
      plumb_is_map(b, plumb_strip_views(b, plumb_operand(op, 0)), PLUMB_EXP))
    return true;
  for (size_t i = 0;
       contracting && plumb_kind_of(b, op) == PLUMB_OP_MAP && i < plumb_operand_count(op); i++)
    if (is_softmax(b, plumb_operand(op, i), contracting - 1)) return true;
  return false;
}

// JAX's einsum orders its operands as suits the result's axes. Kernels want weights on the right,
// where they are packed once, and the probabilities of an attention on the left.
static bool is_backwards(plumb_builder *b, MlirValue lhs, MlirValue rhs) {
  enum { DEPTH = 3 };
  if (is_weight(b, rhs, DEPTH)) return false;
  return is_weight(b, lhs, DEPTH) || (is_softmax(b, rhs, DEPTH) && !is_softmax(b, lhs, DEPTH));
}

// Removes the row axes of size 1, but keeps at least one. They would hide an attention pattern.
static MlirValue without_unit_rows(plumb_builder *b, MlirValue lhs, int first, int end) {
  for (int axis = end - 1; axis >= first && end - first > 1; axis--) {
    if (!plumb_dim_is(plumb_size_of(b, lhs, axis), 1)) continue;
    lhs = plumb_squeeze(b, lhs, plumb_axis(axis));
    end--;
  }
  return lhs;
}

// [batch..., the left operand's free axes..., the right one's...]
static MlirValue contract_in_order(plumb_builder *b, MlirValue lhs, dot_axes left, MlirValue rhs,
                                   dot_axes right) {
  int batch = left.batch.count, contracting = left.contracting.count,
      rows_end = batch + left.free.count;
  if (right.batch.count != batch || right.contracting.count != contracting)
    plumb_refuse(b, "its operands differ in the number of batching or contracting axes");
  lhs = plumb_hlo_arrange(b, lhs, 3, (hlo_axes[]){left.batch, left.free, left.contracting});
  rhs = plumb_hlo_arrange(b, rhs, 3, (hlo_axes[]){right.batch, right.contracting, right.free});
  if (!contracting) {
    lhs = plumb_insert_axes(b, lhs, rows_end, right.free.count);
    return plumb_mul(b, lhs, plumb_insert_axes(b, rhs, batch, left.free.count));
  }
  plumb_shape shape = {0};
  plumb_add_axes(b, &shape, plumb_shape_of(b, lhs), 0, rows_end);
  plumb_add_axes(b, &shape, plumb_shape_of(b, rhs), batch + contracting, plumb_rank_of(b, rhs));
  lhs = without_unit_rows(b, lhs, batch, rows_end);
  rhs = plumb_merge_axes(b, rhs, batch + contracting, plumb_rank_of(b, rhs));
  return plumb_reshape(b, plumb_contract(b, lhs, rhs, batch, contracting), &shape);
}

static MlirValue contract_axes(plumb_builder *b, MlirValue lhs, dot_axes left, MlirValue rhs,
                               dot_axes right) {
  if (!is_backwards(b, lhs, rhs)) return contract_in_order(b, lhs, left, rhs, right);
  MlirValue y = contract_in_order(b, rhs, right, lhs, left);
  for (int i = 0; i < right.free.count; i++)
    y = plumb_move_axis(b, y, left.batch.count, plumb_rank_of(b, y) - 1);
  return y;
}

static MlirValue dot_general(const mlir_node *node, MlirValue lhs, MlirValue rhs) {
  dot_axes left = read_dot_axes(node, "dot_dimension_numbers", "lhs", lhs);
  return contract_axes(node->b, lhs, left, rhs,
                       read_dot_axes(node, "dot_dimension_numbers", "rhs", rhs));
}

// x with one more axis, of the groups, which is zero where the ragged axis is outside the group.
static MlirValue masked_by_group(plumb_builder *b, MlirValue x, int ragged, MlirValue sizes) {
  if (plumb_rank_of(b, sizes) != 1)
    plumb_unsupported(b, "the sizes of its groups must be one list");
  MlirValue facts[4] = {plumb_insert_axes(b, x, plumb_rank_of(b, x), 1)};
  facts[1] = plumb_cast(b, sizes, PLUMB_I64);
  facts[2] = plumb_scan(b, PLUMB_ADD, facts[1]);
  facts[3] = plumb_positions(b, facts[0], ragged);
  return plumb_express(b, "x, size, end, i: i >= end - size & i < end ? x : 0", facts);
}

// Groups of rows each have a matrix of their own, and groups of K a result of their own.
static MlirValue ragged_dot(const mlir_node *node, MlirValue lhs, MlirValue rhs) {
  plumb_builder *b = node->b;
  const char *name = "ragged_dot_dimension_numbers";
  int rank = plumb_rank_of(b, lhs);
  dot_axes left = read_dot_axes(node, name, "lhs", lhs),
           right = read_dot_axes(node, name, "rhs", rhs);
  hlo_axes ragged = plumb_hlo_field_axes(node, name, "lhs_ragged_dimensions", rank);
  hlo_axes matrices =
      plumb_hlo_field_axes(node, name, "rhs_group_dimensions", plumb_rank_of(b, rhs));
  if (ragged.count != 1) plumb_refuse(b, "it needs one ragged axis");
  if (ragged.set & left.batch.set) return contract_axes(b, lhs, left, rhs, right);
  lhs = masked_by_group(b, lhs, ragged.items[0], node->in[2]);
  hlo_axes groups = {1, {rank}, plumb_axis(rank)};
  if (ragged.set & left.contracting.set) {
    left.free = plumb_hlo_joined_axes(b, 2, (hlo_axes[]){groups, left.free});
    return plumb_move_axis(b, contract_axes(b, lhs, left, rhs, right), left.batch.count, 0);
  }
  left.contracting = plumb_hlo_joined_axes(b, 2, (hlo_axes[]){groups, left.contracting});
  right.contracting = plumb_hlo_joined_axes(b, 2, (hlo_axes[]){matrices, right.contracting});
  right.free = plumb_hlo_other_axes(right.batch.set | right.contracting.set, plumb_rank_of(b, rhs));
  return contract_axes(b, lhs, left, rhs, right);
}

static MlirValue dot(const mlir_node *node, MlirValue lhs, MlirValue rhs) {
  return plumb_matmul(node->b, lhs, rhs);
}

static const char *equation_of(const mlir_node *node) {
  return plumb_string_of(plumb_mlir_attribute(node, "einsum_config"));
}

static MlirValue einsum(const mlir_node *node, MlirValue lhs, MlirValue rhs) {
  return plumb_einsum(node->b, equation_of(node), 2, (MlirValue[]){lhs, rhs});
}

static MlirValue lower_unary_einsum(plumb_builder *b, const mlir_node *node) {
  return plumb_einsum(b, equation_of(node), 1, node->in);
}

enum { DOT, DOT_GENERAL, RAGGED_DOT, EINSUM, CONVOLUTION };

static MlirValue lower_product(plumb_builder *b, const mlir_node *node) {
  static bilinear_op *const products[] = {dot, dot_general, ragged_dot, einsum,
                                          plumb_hlo_convolution};
  return multiply(b, node, products[node->op->variant]);
}

const mlir_op plumb_hlo_dot_ops[] = {
    {"dot", lower_product, 2, MLIR_COMPLEX, DOT},
    {"dot_general", lower_product, 2, MLIR_COMPLEX, DOT_GENERAL},
    {"ragged_dot", lower_product, 3, MLIR_COMPLEX, RAGGED_DOT},
    {"einsum", lower_product, 2, MLIR_COMPLEX, EINSUM},
    {"unary_einsum", lower_unary_einsum, 1, MLIR_EACH_HALF},
    {"convolution", lower_product, 2, MLIR_COMPLEX, CONVOLUTION},
    {"dynamic_conv", lower_product, 3, MLIR_COMPLEX, CONVOLUTION},
    {NULL},
};
