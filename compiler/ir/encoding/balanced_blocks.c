#include "ir/encoding/balanced_blocks.h"

#include "ir/encoding/panels.h"

int64_t plumb_balanced_block(plumb_builder *b, MlirValue balanced) {
  return plumb_dim_value(plumb_size_of(b, balanced, -1)) - PLUMB_BALANCED_TRAILER;
}

plumb_shape plumb_balanced_shape(plumb_builder *b, const plumb_shape *lhs, int k_rank,
                                 int64_t block) {
  int first_k = lhs->rank - k_rank, last = lhs->rank - 1;
  plumb_dim runs = plumb_shape_product(&b->symbols, lhs, plumb_axis_range(first_k, last));
  return (plumb_shape){3,
                       {plumb_dim_mul(runs, plumb_dim_ceil_div(lhs->dims[last], block)),
                        plumb_shape_product(&b->symbols, lhs, plumb_axis_range(0, first_k)),
                        plumb_dim_of(b, block + PLUMB_BALANCED_TRAILER)}};
}

static bool is_f32_of_shape(plumb_builder *b, MlirValue x, const plumb_shape *shape) {
  return plumb_type_of(b, x) == PLUMB_F32 && plumb_same_shape(plumb_shape_of(b, x), shape);
}

const char *plumb_check_balanced(plumb_builder *b, MlirValue balanced, MlirValue lhs,
                                 int64_t k_rank) {
  const plumb_shape *left = plumb_shape_of(b, lhs);
  if (plumb_type_of(b, lhs) != PLUMB_F32 || k_rank < 1 || k_rank > left->rank)
    return "can only balance f32 along at least one K axis";
  for (int i = left->rank - (int)k_rank; i < left->rank; i++)
    if (!plumb_dim_is_static(left->dims[i]) || plumb_dim_value(left->dims[i]) < 1)
      return "can only balance along K axes that are static and not empty";
  int64_t block = plumb_rank_of(b, balanced) == 3 ? plumb_balanced_block(b, balanced) : 0;
  if (block < PLUMB_SHORTEST_BALANCED || block > PLUMB_LONGEST_BALANCED ||
      block % PLUMB_BALANCED_UNIT)
    return "needs balanced blocks whose length is a multiple of 16, from 96 to 256";
  plumb_shape shape = plumb_balanced_shape(b, left, (int)k_rank, block);
  return is_f32_of_shape(b, balanced, &shape) ? NULL : "has balanced blocks that do not fit";
}

const char *plumb_check_fast_product(plumb_builder *b, MlirOperation contract) {
  MlirValue rhs = plumb_operand(contract, 1);
  if (plumb_operand_count(contract) != PLUMB_BALANCED_END || plumb_get_batch(contract) ||
      plumb_panels_of(b, rhs).columns != PLUMB_PANEL)
    return "takes three balanced operands or none, and those only with panels and no batch";
  MlirValue balanced = plumb_operand(contract, PLUMB_BALANCED_LHS);
  const char *fault =
      plumb_check_balanced(b, balanced, plumb_operand(contract, 0), plumb_get_depth(contract));
  if (fault) return fault;
  plumb_dim blocks = plumb_size_of(b, balanced, 0);
  plumb_shape factors = {2, {blocks, plumb_dim_of(b, plumb_balanced_block(b, balanced))}};
  plumb_shape columns = {3, {blocks, plumb_size_of(b, rhs, 0), plumb_dim_of(b, PLUMB_PANEL)}};
  bool fit = is_f32_of_shape(b, plumb_operand(contract, PLUMB_BALANCED_FACTORS), &factors) &&
             is_f32_of_shape(b, plumb_operand(contract, PLUMB_BALANCED_COLUMNS), &columns);
  return fit ? NULL : "has factors or column scales that do not fit";
}
