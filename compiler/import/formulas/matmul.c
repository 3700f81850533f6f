#include "import/formulas/matmul.h"

#include "import/formulas/axes.h"

static plumb_shape batch_of(plumb_builder *b, MlirValue x) {
  plumb_shape batch = *plumb_shape_of(b, x);
  batch.rank -= 2;
  return batch;
}

static MlirValue with_batch(plumb_builder *b, MlirValue x, plumb_shape batch) {
  plumb_add_axes(b, &batch, plumb_shape_of(b, x), plumb_rank_of(b, x) - 2, plumb_rank_of(b, x));
  return plumb_broadcast(b, x, &batch);
}

MlirValue plumb_matmul(plumb_builder *b, MlirValue lhs, MlirValue rhs) {
  int left = plumb_rank_of(b, lhs), right = plumb_rank_of(b, rhs);
  if (!left || !right) plumb_refuse(b, "the operands of a matmul cannot have rank 0");
  if (right == 1) {
    MlirValue column = plumb_matmul(b, lhs, plumb_unsqueeze(b, rhs, plumb_axis(1)));
    return plumb_squeeze(b, column, plumb_axis(left - 1));
  }
  if (left == 1) {
    MlirValue row = plumb_matmul(b, plumb_unsqueeze(b, lhs, plumb_axis(0)), rhs);
    return plumb_squeeze(b, row, plumb_axis(right - 2));
  }
  // If the right operand has no batch, the left one's batch is just more rows.
  if (right == 2) return plumb_contract(b, lhs, rhs, 0, 1);
  plumb_shape left_batch = batch_of(b, lhs), right_batch = batch_of(b, rhs);
  plumb_shape batch = plumb_broadcast_shapes(b, &left_batch, &right_batch);
  lhs = with_batch(b, lhs, batch);
  return plumb_contract(b, lhs, with_batch(b, rhs, batch), batch.rank, 1);
}

MlirValue plumb_swap_last_axes(plumb_builder *b, MlirValue x) {
  int rank = plumb_rank_of(b, x);
  return plumb_move_axis(b, x, rank - 1, rank - 2);
}
