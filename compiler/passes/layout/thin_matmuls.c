// thin_matmuls.c: turns a thin matmul into a sum of products, which a reduction's kernel computes
// from the operands as they lie.
//
// The matmul's kernel reads the right operand packed, and runs its vectors along the columns. With
// few rows, packing an operand that is no weight takes several times as long as multiplying by it.
// With few columns, most SIMD lanes idle.
#include "ir/ops.h"
#include "ir/tensor/control.h"
#include "ir/tensor/pack.h"
#include "ir/tensor/views.h"
#include "ir/tensor/weights.h"
#include "passes/layout/pack.h"
#include "passes/passes.h"

enum {
  // So many rows share each load of the right operand in a column reduction.
  MAX_ROWS = 8,
  // A row reduction shares no load. It computes each result alone, so it also needs a long K.
  MAX_DOT_PRODUCTS = 2,
  MIN_DOT_LENGTH = 32,
  // So many columns would fill at most half of an AVX2 vector.
  MAX_COLUMNS = 4,
  MIN_VECTOR_AXIS = 16,
  // Split-K gives each of sixteen cores a piece, where the pieces repay a second launch.
  MAX_PIECES = 16,
  MIN_PIECE = 128,
  MIN_SPLIT_COLUMNS = 512,
  // A right operand of so many elements repays a branch, whose matmul can have no fused epilogue.
  MIN_BRANCH_ELEMENTS = 1 << 16,
};

// The axes of a matmul: [batch..., M..., K...] times [batch..., K..., N].
typedef struct matmul_axes {
  int batch, first_k, rank;  // The last two are of the left operand.
} matmul_axes;

// A size that has no typical value is taken to be as large as it may be.
static int64_t expected(plumb_dim size) {
  return plumb_dim_estimate_or(size, plumb_dim_range(size).high);
}

// Whether one of `axes` has adjacent elements, and at least `length` of them.
static bool has_run(plumb_builder *b, MlirValue x, plumb_axes axes, int64_t length) {
  plumb_view view;
  (void)plumb_split_view(b, x, &view);
  for (int i = 0; i < view.shape.rank; i++)
    if (axes & plumb_axis(i) && plumb_dim_is(view.strides[i], 1) &&
        expected(view.shape.dims[i]) >= length)
      return true;
  return false;
}

// A weight is packed before any run, and an operand from outside a loop before the loop.
static bool is_packed_for_each_use(plumb_builder *b, MlirOperation op) {
  MlirValue leaf = plumb_strip_views(b, plumb_operand(op, 1));
  if (plumb_is_weight(b, leaf) || plumb_maker_of(b, leaf) == PLUMB_OP_DEQUANTIZE) return false;
  MlirBlock block = mlirOperationGetBlock(op);
  for (; block.ptr != plumb_block_of(leaf).ptr; block = plumb_parent_block(block))
    if (plumb_kind_of(b, mlirBlockGetParentOperation(block)) == PLUMB_OP_LOOP) return false;
  return true;
}

// Sums over K in the space [batch..., M..., K..., N], or with N before M if `is_n_outer`. The
// result has the type of the accumulators.
static MlirValue sum_of_products(plumb_builder *b, MlirValue lhs, MlirValue rhs, matmul_axes axes,
                                 bool is_n_outer) {
  plumb_type wide = plumb_accumulator_for(plumb_type_of(b, lhs));
  lhs = plumb_unsqueeze(b, lhs, plumb_axis(axes.rank));
  rhs = plumb_unsqueeze(b, rhs, plumb_axis_range(axes.batch, axes.first_k));
  int n = is_n_outer ? axes.batch : axes.rank;
  lhs = plumb_move_axis(b, lhs, -1, n);
  rhs = plumb_move_axis(b, rhs, -1, n);
  // Casts that follow the broadcasts are fused into the reduction.
  plumb_shape space = plumb_broadcast_shapes(b, plumb_shape_of(b, lhs), plumb_shape_of(b, rhs));
  lhs = plumb_cast(b, plumb_broadcast(b, lhs, &space), wide);
  rhs = plumb_cast(b, plumb_broadcast(b, rhs, &space), wide);
  plumb_axes k = plumb_axis_range(axes.first_k, axes.rank) << is_n_outer;
  MlirValue y = plumb_reduce(b, PLUMB_ADD, plumb_mul(b, lhs, rhs), k);
  return plumb_squeeze(b, plumb_move_axis(b, y, n, -1), k >> is_n_outer);
}

// Gives how many pieces K is cut into. Threads then share a wide right operand by its rows, each of
// which they read whole, and not by short parts of every row.
static int64_t k_pieces(plumb_builder *b, MlirOperation op, int64_t rows) {
  MlirValue rhs = plumb_operand(op, 1);
  plumb_dim k = plumb_size_of(b, rhs, -2);
  if (rows > 2 || plumb_get_batch(op) || plumb_get_depth(op) != 1 ||
      expected(plumb_size_of(b, rhs, -1)) < MIN_SPLIT_COLUMNS ||
      !has_run(b, rhs, plumb_axis(1), 1) ||
      plumb_rank_of(b, plumb_operand(op, 0)) + 2 > PLUMB_RANK_LIMIT)
    return 1;
  int64_t pieces = expected(k) / MIN_PIECE;
  if (pieces > MAX_PIECES) pieces = MAX_PIECES;
  while (pieces > 1 && plumb_dim_is_static(k) && plumb_dim_value(k) % pieces) pieces--;
  return pieces > 1 ? pieces : 1;
}

// Makes the pieces of the axis K a new first axis. It leaves out what remains after them.
static MlirValue pieces_first(plumb_builder *b, MlirValue x, int k, int64_t pieces) {
  plumb_view view;
  MlirValue source = plumb_split_view(b, x, &view);
  view.shape.dims[k] = plumb_dim_floor_div(view.shape.dims[k], plumb_dim_of(b, pieces));
  plumb_add_view_axis(b, &view, plumb_dim_of(b, pieces),
                      plumb_dim_mul(view.strides[k], view.shape.dims[k]));
  return plumb_move_axis(b, plumb_apply_view(b, source, &view), -1, 0);
}

// A sum of products in so many pieces, and for a dynamic K over the few elements after them.
static MlirValue split_k(plumb_builder *b, MlirValue lhs, MlirValue rhs, int64_t pieces) {
  int rank = plumb_rank_of(b, lhs);
  matmul_axes whole = {.first_k = rank - 1, .rank = rank};
  MlirValue left = pieces_first(b, lhs, rank - 1, pieces), right = pieces_first(b, rhs, 0, pieces);
  MlirValue y = sum_of_products(
      b, left, right, (matmul_axes){.batch = 1, .first_k = rank, .rank = rank + 1}, false);
  y = plumb_squeeze(b, plumb_reduce(b, PLUMB_ADD, y, plumb_axis(0)), plumb_axis(0));
  plumb_dim done = plumb_dim_times(plumb_size_of(b, left, -1), pieces);
  plumb_dim rest = plumb_dim_sub(plumb_size_of(b, rhs, 0), done);
  if (plumb_dim_is(rest, 0)) return y;
  left = plumb_narrow(b, lhs, rank - 1, done, rest);
  right = plumb_narrow(b, rhs, 0, done, rest);
  return plumb_add(b, y, sum_of_products(b, left, right, whole, false));
}

// Whether the rows may be few or many, and the right operand is a large input, such as a database
// of embeddings. Packing that is a copy in any case, which the branch for many rows can make.
static bool suits_branch(plumb_builder *b, MlirOperation op, plumb_dim rows) {
  MlirValue rhs = plumb_operand(op, 1);
  return !plumb_dim_has_typical_size(rows) && plumb_dim_range(rows).low <= MAX_ROWS &&
         plumb_dim_range(rows).high > MAX_ROWS && !plumb_get_batch(op) &&
         plumb_get_depth(op) == 1 &&
         plumb_maker_of(b, plumb_strip_views(b, rhs)) == PLUMB_OP_INPUT &&
         expected(plumb_count_of(b, rhs)) >= MIN_BRANCH_ELEMENTS;
}

// Chooses when the model runs between a sum of products for at most `few` rows, and what suits
// more. A column reduction shares its loads among a fixed number of rows, so its left operand is
// padded.
static MlirValue by_rows(plumb_builder *b, MlirOperation op, plumb_dim rows, int64_t few) {
  MlirValue operands[] = {plumb_operand(op, 0), plumb_operand(op, 1)};
  if (few > MAX_ROWS) return plumb_result(plumb_clone(b, op, operands));
  bool reduces_columns = has_run(b, operands[1], plumb_axis(1), 1);
  if (!reduces_columns) few = MAX_ROWS;
  if (plumb_dim_range(rows).low > few) return by_rows(b, op, rows, few * MAX_ROWS);
  plumb_region branch = plumb_if_begin(b, plumb_dim_less(rows, plumb_dim_of(b, few + 1)));
  plumb_shape flat = {2, {rows, plumb_size_of(b, operands[0], -1)}};
  MlirValue x = plumb_reshape(b, operands[0], &flat);
  if (reduces_columns) x = plumb_padded_to(b, x, 0, plumb_dim_of(b, few));
  int64_t pieces = k_pieces(b, op, few);
  MlirValue y = pieces > 1
                    ? split_k(b, x, operands[1], pieces)
                    : sum_of_products(b, x, operands[1], (matmul_axes){.first_k = 1, .rank = 2},
                                      !reduces_columns);
  y = plumb_cast(b, plumb_narrow(b, y, 0, plumb_dim_of(b, 0), rows),
                 plumb_type_of(b, plumb_result(op)));
  y = plumb_reshape(b, y, plumb_shape_of(b, plumb_result(op)));
  plumb_if_else(b, &branch, 1, &y);
  y = by_rows(b, op, rows, few * MAX_ROWS);
  plumb_if_end(b, &branch, &y);
  return branch.values[0];
}

static void rewrite(plumb_builder *b, MlirOperation op, void *has_changed) {
  if (!plumb_needs_packing(b, op) || !plumb_is_float(plumb_type_of(b, plumb_result(op)))) return;
  MlirValue lhs = plumb_operand(op, 0), rhs = plumb_operand(op, 1);
  const plumb_shape *left = plumb_shape_of(b, lhs);
  matmul_axes axes = {.batch = (int)plumb_get_batch(op),
                      .first_k = left->rank - (int)plumb_get_depth(op),
                      .rank = left->rank};
  if (axes.rank == PLUMB_RANK_LIMIT || axes.first_k == axes.rank) return;
  plumb_axes m = plumb_axis_range(axes.batch, axes.first_k);
  plumb_axes k = plumb_axis_range(axes.first_k, axes.rank);
  int n = plumb_rank_of(b, rhs) - 1;
  plumb_dim row_count = plumb_shape_product(&b->symbols, left, m);
  int64_t rows = expected(row_count);
  int64_t columns = expected(plumb_size_of(b, rhs, n));

  bool suits_few_rows = is_packed_for_each_use(b, op) &&
                        (has_run(b, rhs, plumb_axis(n), MIN_VECTOR_AXIS) ||
                         (has_run(b, rhs, plumb_axis_range(axes.batch, n), MIN_DOT_LENGTH) &&
                          has_run(b, lhs, k, MIN_DOT_LENGTH)));
  bool is_plain = plumb_maker_of(b, plumb_strip_views(b, rhs)) != PLUMB_OP_DEQUANTIZE;
  bool runs_along_m = columns <= MAX_COLUMNS && is_plain && has_run(b, lhs, m, MIN_VECTOR_AXIS);
  bool runs_along_k = columns <= MAX_DOT_PRODUCTS && is_plain && rows > MAX_ROWS &&
                      has_run(b, lhs, k, MIN_DOT_LENGTH * columns);
  if (!(suits_few_rows && rows <= MAX_ROWS) && !runs_along_m && !runs_along_k) {
    if (!suits_few_rows || !suits_branch(b, op, row_count)) return;
    plumb_replace(b, op, by_rows(b, op, row_count, 1));
    *(bool *)has_changed = true;
    return;
  }
  int64_t pieces = k_pieces(b, op, rows);
  MlirValue y =
      pieces > 1 ? split_k(b, lhs, rhs, pieces) : sum_of_products(b, lhs, rhs, axes, runs_along_m);
  plumb_replace(b, op, plumb_cast(b, y, plumb_type_of(b, plumb_result(op))));
  *(bool *)has_changed = true;
}

void plumb_reduce_thin_matmuls(plumb_builder *b, MlirOperation function) {
  bool has_changed = false;
  plumb_walk(b, function, rewrite, &has_changed);
  // The users of a new reduction must take its shape to be fused with it.
  if (has_changed) plumb_sink_views(b, function);
}
