// transpose_matmuls.c: computes (A B)ᵀ as Bᵀ Aᵀ where the model's result is that transpose and K is
// short, as in the first layer of a network for audio. Packing Aᵀ then moves far fewer elements
// than transposing the result would.
#include "ir/ops.h"
#include "ir/tensor/views.h"
#include "passes/layout/pack.h"
#include "passes/passes.h"

enum {
  // N must be this many times K. Packing may copy each element twice, and gathers its lanes.
  MIN_COLUMNS_PER_K = 8,
  MIN_ROWS = 4 * PLUMB_PANEL,  // They become columns, and are padded to whole panels.
  MAX_EPILOGUE = 16,
};

// Whether x, after its epilogue, is a result whose last axis is x's last but one.
static bool is_returned_transposed(plumb_builder *b, MlirValue x) {
  plumb_dim columns = plumb_size_of(b, x, -1);
  for (int step = 0; step < MAX_EPILOGUE && mlirValueGetFirstUse(x).ptr; step++) {
    MlirOperation user = mlirOpOperandGetOwner(mlirValueGetFirstUse(x));
    plumb_op_kind kind = plumb_kind_of(b, user);
    if (kind != PLUMB_OP_MAP && kind != PLUMB_OP_VIEW) return false;
    x = plumb_result(user);
    if (kind == PLUMB_OP_MAP) continue;
    plumb_view view = plumb_get_view(b, user);
    return view.shape.rank && view.strides[view.shape.rank - 1] == columns &&
           plumb_kind_of(b, plumb_only_user(x)) == PLUMB_OP_YIELD;
  }
  return false;
}

// The last axis of M becomes N, and any others join the batch.
static void rewrite(plumb_builder *b, MlirOperation op, void *has_changed) {
  if (!plumb_needs_packing(b, op) || plumb_type_of(b, plumb_result(op)) != PLUMB_F32) return;
  MlirValue lhs = plumb_operand(op, 0), rhs = plumb_operand(op, 1);
  const plumb_shape *left = plumb_shape_of(b, lhs);
  int batch = (int)plumb_get_batch(op), k_rank = (int)plumb_get_depth(op);
  int m = left->rank - k_rank - 1;
  plumb_dim k = plumb_shape_product(&b->symbols, left, plumb_axis_range(m + 1, left->rank));
  if (m < batch || plumb_maker_of(b, plumb_strip_views(b, rhs)) == PLUMB_OP_DEQUANTIZE ||
      plumb_dim_estimate(plumb_size_of(b, rhs, -1)) / MIN_COLUMNS_PER_K < plumb_dim_estimate(k) ||
      plumb_dim_estimate_or(left->dims[m], MIN_ROWS) < MIN_ROWS ||
      !is_returned_transposed(b, plumb_result(op)))
    return;
  plumb_shape shape = *left;
  shape.dims[m] = plumb_size_of(b, rhs, -1);
  rhs = plumb_unsqueeze(b, plumb_move_axis(b, rhs, -1, batch), plumb_axis_range(batch, m));
  rhs = plumb_broadcast(b, rhs, &shape);
  MlirValue y = plumb_contract(b, rhs, plumb_move_axis(b, lhs, m, -1), m, k_rank);
  plumb_replace(b, op, plumb_move_axis(b, y, m, -1));
  *(bool *)has_changed = true;
}

void plumb_transpose_matmuls(plumb_builder *b, MlirOperation function) {
  bool has_changed = false;
  plumb_walk(b, function, rewrite, &has_changed);
  // The epilogue must take the new order of axes to stay fused.
  if (has_changed) plumb_sink_views(b, function);
}
