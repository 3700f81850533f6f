// algebra.c: factorisations and triangular systems, as a loop over rows.
//
// The algorithms are left-looking: a step reads the rows that are finished, and writes only its
// own, by a scatter that updates the loop's matrix in place. So no step copies the matrix, and its
// work is a matrix-vector product with the finished part.
//
// A large matrix goes by panels of rows, as in LAPACK. One matmul takes the finished part off a
// whole panel, which is then a small problem of the same kind.
#include "import/formulas/indexing.h"
#include "import/formulas/matmul.h"
#include "import/formulas/statistics.h"
#include "import/stablehlo/node.h"
#include "ir/tensor/control.h"

enum { ROWS = -2, COLUMNS = -1 };
// A higher panel makes the matmuls more efficient, and leaves more of the work to single rows.
enum { PANEL_HEIGHT = 24, MIN_PANELS = 4 };

// The positions from `begin` up to `end` of an axis.
typedef struct span {
  plumb_dim begin, end;
} span;

static span only(plumb_dim j) { return (span){j, plumb_dim_plus(j, 1)}; }
static span before(plumb_dim j) { return (span){plumb_dim_like(j, 0), j}; }

static MlirValue part_of(plumb_builder *b, MlirValue x, span rows, span columns) {
  x = plumb_narrow(b, x, ROWS, rows.begin, plumb_dim_sub(rows.end, rows.begin));
  return plumb_narrow(b, x, COLUMNS, columns.begin, plumb_dim_sub(columns.end, columns.begin));
}

static plumb_complex block_of(plumb_builder *b, plumb_complex z, span rows, span columns) {
  z.real = part_of(b, z.real, rows, columns);
  if (z.imaginary.ptr) z.imaginary = part_of(b, z.imaginary, rows, columns);
  return z;
}

static plumb_complex with_elements(plumb_builder *b, plumb_complex z, MlirValue positions,
                                   plumb_complex values) {
  plumb_axes all = plumb_all_axes(b, positions);
  z.real = plumb_scatter_apart(b, PLUMB_SELECT, z.real, positions, values.real, all);
  if (z.imaginary.ptr)
    z.imaginary =
        plumb_scatter_apart(b, PLUMB_SELECT, z.imaginary, positions, values.imaginary, all);
  return z;
}

static plumb_complex with_block(plumb_builder *b, plumb_complex z, span rows, span columns,
                                plumb_complex block) {
  return with_elements(b, z, part_of(b, plumb_element_positions(b, z.real), rows, columns), block);
}

static plumb_complex transposed(plumb_builder *b, plumb_complex z) {
  int rank = plumb_rank_of(b, z.real);
  return plumb_hlo_move_axis(b, z, rank - 1, rank - 2);
}

static plumb_complex positions_on(plumb_builder *b, plumb_complex z, int axis) {
  return (plumb_complex){plumb_positions(b, z.real, plumb_rank_of(b, z.real) + axis)};
}

// z - Σ x y, where the sum runs along `axis`.
static plumb_complex minus_products(plumb_builder *b, plumb_complex z, plumb_complex x,
                                    plumb_complex y, int axis) {
  plumb_complex sum = plumb_express_complex(b, "x, y: x * y", (plumb_complex[]){x, y});
  plumb_axes axes = plumb_axis(plumb_rank_of(b, sum.real) + axis);
  sum.real = plumb_reduce(b, PLUMB_ADD, sum.real, axes);
  if (sum.imaginary.ptr) sum.imaginary = plumb_reduce(b, PLUMB_ADD, sum.imaginary, axes);
  return plumb_express_complex(b, "z, sum: z - sum", (plumb_complex[]){z, sum});
}

// z - x y, for matrices.
static plumb_complex minus_matmul(plumb_builder *b, plumb_complex z, plumb_complex x,
                                  plumb_complex y) {
  if (plumb_dim_is(plumb_size_of(b, x.real, ROWS), 1))
    return minus_products(b, z, transposed(b, x), y, ROWS);
  plumb_complex product = plumb_complex_product(b, plumb_matmul, x, y);
  return plumb_express_complex(b, "z, product: z - product", (plumb_complex[]){z, product});
}

// How many rows each step takes. A dynamic matrix may be large, unless it has a typical size.
static int64_t panel_height(plumb_dim rows) {
  int64_t usual = plumb_dim_estimate_or(rows, plumb_dim_range(rows).high);
  return usual >= (int64_t)MIN_PANELS * PANEL_HEIGHT ? PANEL_HEIGHT : 1;
}

// The rows of step number `step`.
static span panel_at(plumb_dim step, int64_t height, plumb_dim rows) {
  if (height == 1) return only(step);
  plumb_dim begin = plumb_dim_times(step, height);
  plumb_dim left = plumb_dim_sub(rows, begin);
  return (span){begin, plumb_dim_add(begin, plumb_dim_min(left, plumb_dim_like(rows, height)))};
}

static plumb_complex cast_like(plumb_builder *b, plumb_complex z, MlirValue other) {
  z.real = plumb_cast_like(b, z.real, other);
  if (z.imaginary.ptr) z.imaginary = plumb_cast_like(b, z.imaginary, other);
  return z;
}

// A loop that carries z, with narrow floats as f32. It makes z the value within a step.
static plumb_region begin_steps(plumb_builder *b, plumb_dim count, plumb_complex *z) {
  MlirValue parts[] = {plumb_widen(b, z->real), z->imaginary};
  plumb_region loop = plumb_loop_begin(b, count, false, z->imaginary.ptr ? 2 : 1, parts);
  z->real = loop.values[0];
  if (z->imaginary.ptr) z->imaginary = loop.values[1];
  return loop;
}

// Returns z after the last step. The `stacked` values of all the steps follow it in `loop->values`.
static plumb_complex end_steps(plumb_builder *b, plumb_region *loop, plumb_complex z, size_t count,
                               const MlirValue *stacked) {
  MlirValue next[4] = {z.real, z.imaginary};
  for (size_t i = 0; i < count; i++) next[loop->count + i] = stacked[i];
  plumb_loop_end(b, loop, count, next);
  z.real = loop->values[0];
  if (z.imaginary.ptr) z.imaginary = loop->values[1];
  return z;
}

static void require_order(plumb_builder *b, plumb_complex matrix, plumb_dim order) {
  plumb_require_equal(b, plumb_size_of(b, matrix.real, ROWS), order,
                      "the number of the matrix's rows");
  plumb_require_equal(b, plumb_size_of(b, matrix.real, COLUMNS), order,
                      "the number of its columns");
}

// The first rows of the upper factor U of a = Uᴴ U, from those of `a`, of which it reads only the
// upper triangle.
static plumb_complex upper_cholesky(plumb_builder *b, plumb_complex a, int64_t height) {
  plumb_dim n = plumb_size_of(b, a.real, ROWS), zero = plumb_dim_of(b, 0);
  plumb_complex i = positions_on(b, a, ROWS), k = positions_on(b, a, COLUMNS);
  plumb_complex u = plumb_express_complex(b, "a, i, k: k < i ? 0 : a", (plumb_complex[]){a, i, k});
  plumb_region loop = begin_steps(b, plumb_dim_ceil_div(n, height), &u);
  span rows = panel_at(loop.counter, height, n), done = before(rows.begin);
  span rest = {rows.begin, plumb_size_of(b, a.real, COLUMNS)};
  plumb_complex above = transposed(b, block_of(b, u, done, rows)),
                panel = block_of(b, u, rows, rest);
  if (above.imaginary.ptr) above = plumb_express_complex(b, "x: conj(x)", &above);
  panel = minus_matmul(b, panel, above, block_of(b, u, done, rest));
  if (height > 1) {
    panel = upper_cholesky(b, panel, 1);
  } else {
    plumb_complex pivot = {part_of(b, panel.real, only(zero), only(zero))};
    panel =
        plumb_express_complex(b, "row, pivot: row / sqrt(pivot)", (plumb_complex[]){panel, pivot});
  }
  return cast_like(b, end_steps(b, &loop, with_block(b, u, rows, rest, panel), 0, NULL), a.real);
}

static plumb_complex cholesky(plumb_builder *b, plumb_complex a, bool lower) {
  plumb_dim n = plumb_size_of(b, a.real, ROWS);
  require_order(b, a, n);
  if (plumb_dim_is(plumb_count_of(b, a.real), 0)) return a;
  if (!lower) return upper_cholesky(b, a, panel_height(n));
  return transposed(b, upper_cholesky(b, transposed(b, a), panel_height(n)));
}

typedef struct system_form {
  bool left, lower, unit_diagonal, transposed, conjugated;
} system_form;

// Solves a x = rhs by forward substitution, or by backward substitution if `a` is upper.
static plumb_complex substitute(plumb_builder *b, plumb_complex a, plumb_complex rhs, bool upper,
                                bool unit_diagonal, int64_t height) {
  plumb_dim n = plumb_size_of(b, rhs.real, ROWS);
  plumb_complex x = rhs;
  plumb_region loop = begin_steps(b, plumb_dim_ceil_div(n, height), &x);
  span rows = panel_at(loop.counter, height, n), all = before(plumb_size_of(b, rhs.real, COLUMNS));
  if (upper) rows = (span){plumb_dim_sub(n, rows.end), plumb_dim_sub(n, rows.begin)};
  span solved = upper ? (span){rows.end, n} : before(rows.begin);
  plumb_complex weights = cast_like(b, block_of(b, a, rows, solved), x.real);
  plumb_complex panel = block_of(b, x, rows, all), diagonal = block_of(b, a, rows, rows);
  panel = minus_matmul(b, panel, weights, block_of(b, x, solved, all));
  if (height > 1) {
    panel = substitute(b, diagonal, panel, upper, unit_diagonal, 1);
  } else if (!unit_diagonal) {
    diagonal = cast_like(b, diagonal, x.real);
    panel = plumb_express_complex(b, "row, pivot: row / pivot", (plumb_complex[]){panel, diagonal});
  }
  return cast_like(b, end_steps(b, &loop, with_block(b, x, rows, all, panel), 0, NULL), rhs.real);
}

// Every form is brought to that of a matrix on the left.
static plumb_complex solve(plumb_builder *b, plumb_complex a, plumb_complex rhs, system_form how) {
  if (plumb_rank_of(b, a.real) < 2 || plumb_rank_of(b, rhs.real) != plumb_rank_of(b, a.real) ||
      !a.imaginary.ptr != !rhs.imaginary.ptr)
    plumb_refuse(b, "it needs two matrices of one rank and type");
  if (how.conjugated) a = plumb_express_complex(b, "a: conj(a)", &a);
  bool flips = how.transposed == how.left, upper = how.lower == flips;
  if (flips) a = transposed(b, a);
  if (!how.left) rhs = transposed(b, rhs);
  plumb_dim n = plumb_size_of(b, rhs.real, ROWS);
  require_order(b, a, n);
  // With one column, a panel's matmul would do no better than its rows do.
  int64_t height = plumb_dim_is(plumb_size_of(b, rhs.real, COLUMNS), 1) ? 1 : panel_height(n);
  if (!plumb_dim_is(plumb_count_of(b, rhs.real), 0))
    rhs = substitute(b, a, rhs, upper, how.unit_diagonal, height);
  return how.left ? rhs : transposed(b, rhs);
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

// The rows of z at `index`, which has one for each matrix.
static plumb_complex rows_at(plumb_builder *b, plumb_complex z, MlirValue index) {
  int rows = plumb_rank_of(b, z.real) + ROWS;
  z.real = plumb_take_along_clamped(b, z.real, index, rows);
  if (z.imaginary.ptr) z.imaginary = plumb_take_along_clamped(b, z.imaginary, index, rows);
  return z;
}

static plumb_complex copy_of(plumb_builder *b, plumb_complex z) {
  z.real = plumb_copy_of(b, z.real);
  if (z.imaginary.ptr) z.imaginary = plumb_copy_of(b, z.imaginary);
  return z;
}

// Step j of Crout's algorithm, which finishes column j of L and row j of U. It exchanges row j with
// the one from there on that is largest in that column. `facts` gets that row, counted from 1, and
// whether the pivot is zero. The products with the rows before `first` have been taken off already.
static plumb_complex crout_step(plumb_builder *b, plumb_complex z, plumb_dim first, plumb_dim j,
                                MlirValue *facts) {
  plumb_dim zero = plumb_dim_of(b, 0), width = plumb_size_of(b, z.real, COLUMNS);
  span below = {j, plumb_size_of(b, z.real, ROWS)}, right = {plumb_dim_plus(j, 1), width};
  span pending = {first, j};
  // Every row reads the column of U, so that is first made contiguous.
  plumb_complex upper = copy_of(b, transposed(b, block_of(b, z, pending, only(j))));
  plumb_complex column = block_of(b, z, below, only(j));
  column = minus_products(b, column, block_of(b, z, below, pending), upper, COLUMNS);
  MlirValue sizes = plumb_express_complex(b, "(a, b): abs(a) + abs(b)", &column).real;
  MlirValue distance =
      plumb_arg_extreme(b, PLUMB_MAX, sizes, plumb_rank_of(b, sizes) + ROWS, false);
  plumb_complex pivot = rows_at(b, column, distance),
                top = block_of(b, column, only(zero), only(zero));
  plumb_complex i = positions_on(b, column, ROWS);
  column = plumb_express_complex(b,
                                 "column, top, pivot, i, p: x = i == p ? top : column;"
                                 "i == 0 ? pivot : pivot == 0 ? x : x / pivot",
                                 (plumb_complex[]){column, top, pivot, i, {distance}});
  facts[0] = plumb_cast(b, plumb_binary_with_size(b, PLUMB_ADD, distance, right.begin), PLUMB_I32);
  facts[1] = plumb_express_complex(b, "pivot: i32(pivot == 0)", &pivot).real;

  plumb_complex displaced = copy_of(b, block_of(b, z, only(j), before(width)));
  plumb_complex chosen = rows_at(b, block_of(b, z, below, before(width)), distance);
  plumb_complex lower = transposed(b, block_of(b, chosen, only(zero), pending));
  plumb_complex row = block_of(b, chosen, only(zero), right);
  row = minus_products(b, row, block_of(b, z, pending, right), lower, ROWS);

  MlirValue positions = part_of(b, plumb_element_positions(b, z.real), only(j), before(width));
  positions = plumb_add(b, positions, plumb_binary_with_size(b, PLUMB_MUL, distance, width));
  z = with_elements(b, z, positions, displaced);
  z = with_block(b, z, only(j), before(j), block_of(b, chosen, only(zero), before(j)));
  z = with_block(b, z, only(j), right, row);
  return with_block(b, z, below, only(j), column);
}

// If step j ends a panel, one matmul takes that panel off all the rest of the matrix. In the other
// steps the block is empty, so they need no branch, which would copy the matrix.
static plumb_complex update_rest(plumb_builder *b, plumb_complex z, span panel, plumb_dim j) {
  plumb_dim next = plumb_dim_plus(j, 1), ends = plumb_dim_equal(next, panel.end);
  span rest[2];
  for (int i = 0; i < 2; i++) {
    plumb_dim left = plumb_dim_sub(plumb_size_of(b, z.real, i ? COLUMNS : ROWS), next);
    rest[i] = (span){next, plumb_dim_add(next, plumb_dim_mul(ends, left))};
  }
  plumb_complex block = block_of(b, z, rest[0], rest[1]), lower = block_of(b, z, rest[0], panel);
  block = minus_matmul(b, block, lower, block_of(b, z, panel, rest[1]));
  return with_block(b, z, rest[0], rest[1], block);
}

// Gives the factors in one matrix, the rows that were swapped counted from 1, and whether it is
// singular.
static MlirValue lower_getrf(plumb_builder *b, const mlir_node *node) {
  plumb_complex z = plumb_hlo_operand(node, 0);
  plumb_dim rows = plumb_size_of(b, z.real, ROWS);
  int batch = plumb_rank_of(b, z.real) - 2;
  plumb_dim steps = plumb_dim_min(rows, plumb_size_of(b, z.real, COLUMNS));
  plumb_region loop = begin_steps(b, steps, &z);
  int64_t height = panel_height(steps);
  plumb_dim j = loop.counter, first = plumb_dim_of(b, 0);
  if (height > 1) first = plumb_dim_times(plumb_dim_floor_div(j, plumb_dim_of(b, height)), height);
  MlirValue of_step[2];
  z = crout_step(b, z, first, j, of_step);
  if (height > 1) z = update_rest(b, z, (span){first, plumb_dim_plus(first, height)}, j);
  (void)end_steps(b, &loop, z, PLUMB_COUNT(of_step), of_step);
  MlirValue *facts = loop.values + loop.count;
  facts[1] = plumb_reduce(b, PLUMB_OR, facts[1], plumb_axis(0));
  facts[0] = plumb_move_axis(b, plumb_squeeze(b, facts[0], plumb_axis_range(batch + 1, batch + 3)),
                             0, batch);
  facts[1] = plumb_squeeze(b, facts[1], plumb_axis(0) | plumb_axis_range(batch + 1, batch + 3));
  return plumb_hlo_give_tensors(node, loop.count + 2, loop.values);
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
