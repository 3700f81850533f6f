// algebra.c: factorisations and triangular systems, as a loop over rows.
#include "import/formulas/indexing.h"
#include "import/formulas/statistics.h"
#include "import/stablehlo/node.h"
#include "ir/tensor/control.h"

static plumb_complex transposed(plumb_builder *b, plumb_complex z) {
  int rank = plumb_rank_of(b, z.real);
  return plumb_hlo_move_axis(b, z, rank - 1, rank - 2);
}

// One row or column, which keeps its axis.
static plumb_complex line_of(plumb_builder *b, plumb_complex z, int axis, plumb_dim index) {
  z.real = plumb_narrow(b, z.real, axis, index, plumb_dim_of(b, 1));
  if (z.imaginary.ptr) z.imaginary = plumb_narrow(b, z.imaginary, axis, index, plumb_dim_of(b, 1));
  return z;
}

enum { ROWS = -2, COLUMNS = -1 };

static plumb_complex positions_on(plumb_builder *b, plumb_complex z, int axis) {
  return (plumb_complex){plumb_positions(b, z.real, plumb_rank_of(b, z.real) + axis)};
}

// Carries z through one step for each of its rows. Narrow floats are carried as f32.
static plumb_complex eliminate(plumb_builder *b, plumb_complex z, plumb_complex matrix,
                               plumb_complex (*step)(plumb_builder *b, plumb_complex z,
                                                     plumb_complex matrix, plumb_dim j)) {
  plumb_dim order = plumb_size_of(b, z.real, ROWS);
  plumb_require_equal(b, plumb_size_of(b, matrix.real, ROWS), order,
                      "the number of the matrix's rows");
  plumb_require_equal(b, plumb_size_of(b, matrix.real, COLUMNS), order,
                      "the number of its columns");
  if (plumb_dim_is(plumb_count_of(b, z.real), 0)) return z;
  MlirValue parts[] = {plumb_widen(b, z.real), z.imaginary};
  size_t count = z.imaginary.ptr ? 2 : 1;
  plumb_region loop = plumb_loop_begin(b, order, false, count, parts);
  for (size_t i = 0; i < count; i++) parts[i] = loop.values[i];
  plumb_complex next = step(b, (plumb_complex){parts[0], parts[1]}, matrix, loop.counter);
  plumb_loop_end(b, &loop, 0, (MlirValue[]){next.real, next.imaginary});
  for (size_t i = 0; i < count; i++) parts[i] = plumb_cast_like(b, loop.values[i], z.real);
  return (plumb_complex){parts[0], parts[1]};
}

// Finishes column j, and takes its outer product off the columns after it.
static plumb_complex factor_column(plumb_builder *b, plumb_complex z, plumb_complex original,
                                   plumb_dim j) {
  (void)original;
  plumb_complex column = line_of(b, z, COLUMNS, j);
  column = plumb_express_complex(b, "column, (pivot, zero): column / sqrt(pivot)",
                                 (plumb_complex[]){column, line_of(b, column, ROWS, j)});
  plumb_complex i = positions_on(b, z, ROWS), k = positions_on(b, z, COLUMNS);
  plumb_complex row = transposed(b, column), at = {plumb_size(b, PLUMB_I64, j)};
  return plumb_express_complex(b,
                               "z, column, row, i, k, j:"
                               "i < k ? 0 : k < j ? z : k == j ? column : z - column * conj(row)",
                               (plumb_complex[]){z, column, row, i, k, at});
}

static plumb_complex cholesky(plumb_builder *b, plumb_complex a, bool lower) {
  if (lower) return eliminate(b, a, a, factor_column);
  (void)plumb_size_of(b, a.real, ROWS);
  return transposed(b, cholesky(b, transposed(b, a), true));
}

// Finishes row j of the solution of a lower system, and takes it off the rows after it.
static plumb_complex substitute_row(plumb_builder *b, plumb_complex z, plumb_complex a,
                                    plumb_dim j) {
  plumb_complex row = line_of(b, z, ROWS, j), column = line_of(b, a, COLUMNS, j);
  plumb_complex pivot = line_of(b, column, ROWS, j), i = positions_on(b, z, ROWS);
  plumb_complex at = {plumb_size(b, PLUMB_I64, j)};
  return plumb_express_complex(b,
                               "z, row, column, pivot, i, j: row = row / cast(pivot, z);"
                               "i < j ? z : i == j ? row : z - cast(column, z) * row",
                               (plumb_complex[]){z, row, column, pivot, i, at});
}

static plumb_complex reversed(plumb_builder *b, plumb_complex z, int axis) {
  z.real = plumb_reverse(b, z.real, axis);
  if (z.imaginary.ptr) z.imaginary = plumb_reverse(b, z.imaginary, axis);
  return z;
}

typedef struct system_form {
  bool left, lower, unit_diagonal, transposed, conjugated;
} system_form;

// Every form is brought to that of a lower matrix on the left.
static plumb_complex solve(plumb_builder *b, plumb_complex a, plumb_complex rhs, system_form how) {
  if (plumb_rank_of(b, a.real) < 2 || plumb_rank_of(b, rhs.real) != plumb_rank_of(b, a.real) ||
      !a.imaginary.ptr != !rhs.imaginary.ptr)
    plumb_refuse(b, "it needs two matrices of one rank and type");
  if (how.conjugated) a = plumb_express_complex(b, "a: conj(a)", &a);
  if (how.unit_diagonal) {
    plumb_complex rows = positions_on(b, a, ROWS), columns = positions_on(b, a, COLUMNS);
    a = plumb_express_complex(b, "a, i, k: i == k ? 1 : a", (plumb_complex[]){a, rows, columns});
  }
  bool flips = how.transposed == how.left, upper = how.lower == flips;
  if (flips) a = transposed(b, a);
  if (!how.left) rhs = transposed(b, rhs);
  if (upper) a = reversed(b, reversed(b, a, ROWS), COLUMNS);
  plumb_complex x = eliminate(b, upper ? reversed(b, rhs, ROWS) : rhs, a, substitute_row);
  if (upper) x = reversed(b, x, ROWS);
  return how.left ? x : transposed(b, x);
}

static MlirValue lower_cholesky(plumb_builder *b, const mlir_node *node) {
  return plumb_hlo_give(
      node, cholesky(b, plumb_hlo_operand(node, 0), plumb_mlir_int(node, "lower", false)));
}

static MlirValue lower_triangular_solve(plumb_builder *b, const mlir_node *node) {
  int transpose = plumb_mlir_choice(node, "transpose_a", "NO_TRANSPOSE TRANSPOSE ADJOINT");
  system_form how = {plumb_mlir_int(node, "left_side", false), plumb_mlir_int(node, "lower", false),
                     plumb_mlir_int(node, "unit_diagonal", false), transpose > 0, transpose == 2};
  return plumb_hlo_give(node,
                        solve(b, plumb_hlo_operand(node, 0), plumb_hlo_operand(node, 1), how));
}

// On a CPU, JAX calls LAPACK instead, with its options as letters.
static int64_t letter_of(const mlir_node *node, const char *name) {
  mlir_ints letter = plumb_mlir_field(node, "mhlo.backend_config", name);
  if (letter.count != 1) plumb_refuse(node->b, "the option '%s' is missing", name);
  return letter.items[0];
}

// The second result is not 0 if the matrix is not positive definite.
static MlirValue lower_potrf(plumb_builder *b, const mlir_node *node) {
  plumb_complex factor = cholesky(b, plumb_hlo_operand(node, 0), letter_of(node, "uplo") == 'L');
  int rank = plumb_rank_of(b, factor.real);
  plumb_axes matrix = plumb_axis_range(rank - 2, rank);
  MlirValue failed = plumb_reduce(b, PLUMB_OR, plumb_is_nan(b, factor.real), matrix);
  node->out[1].tensor =
      plumb_cast(b, plumb_squeeze(b, failed, matrix), plumb_mlir_result_element(node, 1));
  return plumb_hlo_give(node, factor);
}

static MlirValue lower_trsm(plumb_builder *b, const mlir_node *node) {
  int64_t transpose = letter_of(node, "trans_x");
  int64_t side = letter_of(node, "side"), half = letter_of(node, "uplo");
  system_form how = {side == 'L', half == 'L', letter_of(node, "diag") == 'U', transpose != 'N',
                     transpose == 'C'};
  plumb_complex x[] = {solve(b, plumb_hlo_operand(node, 0), plumb_hlo_operand(node, 1), how),
                       plumb_hlo_operand(node, 2)};
  // Older versions pass a factor, and dynamic shapes the result's shape.
  bool is_scaled = x[1].real.ptr && plumb_is_float(plumb_type_of(b, x[1].real));
  return plumb_hlo_give(node,
                        is_scaled ? plumb_express_complex(b, "x, factor: x * factor", x) : x[0]);
}

static plumb_complex row_at(plumb_builder *b, plumb_complex z, MlirValue index) {
  int rows = plumb_rank_of(b, z.real) + ROWS;
  index =
      plumb_broadcast(b, index, plumb_shape_of(b, line_of(b, z, ROWS, plumb_dim_of(b, 0)).real));
  z.real = plumb_take_along_clamped(b, z.real, index, rows);
  if (z.imaginary.ptr) z.imaginary = plumb_take_along_clamped(b, z.imaginary, index, rows);
  return z;
}

// Swaps row j with the one below it that is largest in column j, and eliminates that column.
static plumb_complex pivot_column(plumb_builder *b, plumb_complex z, plumb_dim j,
                                  MlirValue *chosen) {
  plumb_complex i = positions_on(b, z, ROWS), k = positions_on(b, z, COLUMNS),
                at = {plumb_size(b, PLUMB_I64, j)};
  plumb_complex sizes = plumb_express_complex(b, "(a, b), i, j: i < j ? -1 : abs(a) + abs(b)",
                                              (plumb_complex[]){line_of(b, z, COLUMNS, j), i, at});
  *chosen = plumb_arg_extreme(b, PLUMB_MAX, sizes.real, plumb_rank_of(b, z.real) + ROWS, false);
  plumb_complex row = row_at(b, z, *chosen);
  z = plumb_express_complex(b, "z, old, row, i, j, p: i == j ? row : i == p ? old : z",
                            (plumb_complex[]){z, line_of(b, z, ROWS, j), row, i, at, {*chosen}});
  plumb_complex column = line_of(b, z, COLUMNS, j);
  return plumb_express_complex(
      b,
      "z, column, row, pivot, i, k, j: factor = pivot == 0 ? column : column / pivot;"
      "i <= j | k < j ? z : k == j ? factor : z - factor * row",
      (plumb_complex[]){z, column, row, line_of(b, row, COLUMNS, j), i, k, at});
}

// Gives the factors in one matrix, the rows that were swapped counted from 1, and whether it is
// singular.
static MlirValue lower_getrf(plumb_builder *b, const mlir_node *node) {
  mlir_tensors parts = plumb_hlo_tensors(node, 0, 1);
  plumb_dim rows = plumb_size_of(b, node->in[0], ROWS);
  int batch = plumb_rank_of(b, node->in[0]) - 2;
  plumb_region loop =
      plumb_loop_begin(b, plumb_dim_min(rows, plumb_size_of(b, node->in[0], COLUMNS)), false,
                       parts.count, parts.items);
  MlirValue chosen, next[4];
  plumb_complex z = {loop.values[0], parts.count == 2 ? loop.values[1] : (MlirValue){0}};
  z = pivot_column(b, z, loop.counter, &chosen);
  plumb_complex pivot = line_of(b, line_of(b, z, ROWS, loop.counter), COLUMNS, loop.counter);
  next[0] = z.real;
  next[1] = z.imaginary;
  next[parts.count] = plumb_express(b, "p: i32(p + 1)", &chosen);
  next[parts.count + 1] = plumb_express_complex(b, "pivot: i32(pivot == 0)", &pivot).real;
  plumb_loop_end(b, &loop, 2, next);
  MlirValue *facts = loop.values + parts.count;
  facts[1] = plumb_reduce(b, PLUMB_OR, facts[1], plumb_axis(0));
  facts[0] = plumb_move_axis(b, plumb_squeeze(b, facts[0], plumb_axis_range(batch + 1, batch + 3)),
                             0, batch);
  facts[1] = plumb_squeeze(b, facts[1], plumb_axis(0) | plumb_axis_range(batch + 1, batch + 3));
  return plumb_hlo_give_tensors(node, parts.count + 2, loop.values);
}

#define LAPACK(routine, ...)                                   \
  {"custom_call @lapack_s" routine "_ffi", __VA_ARGS__},       \
      {"custom_call @lapack_d" routine "_ffi", __VA_ARGS__},   \
      {"custom_call @lapack_c" routine "_ffi", __VA_ARGS__}, { \
    "custom_call @lapack_z" routine "_ffi", __VA_ARGS__        \
  }

const mlir_op plumb_hlo_algebra_ops[] = {
    {"cholesky", lower_cholesky, 1, MLIR_COMPLEX},
    {"triangular_solve", lower_triangular_solve, 2, MLIR_COMPLEX},
    LAPACK("potrf", lower_potrf, 1, MLIR_COMPLEX | MLIR_MORE),
    LAPACK("getrf", lower_getrf, 1, MLIR_COMPLEX | MLIR_MORE),
    LAPACK("trsm", lower_trsm, 2, MLIR_COMPLEX | MLIR_MORE),
    {NULL},
};
