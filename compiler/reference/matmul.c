// matmul.c: matmuls (the `contract` operation), and convolutions as matmuls over a view of windows.
//
//   for each batch
//     for each block of rows                 read into f64 once
//       for each REF_TILE_WIDTH columns      likewise
//         result += lhs * rhs                microkernel.c
//
// Let ex and ey be the error bounds of the operands x and y, and g the relative error of a sum of K
// terms. The bound of a result is then Σ (g|x| + (1 + g) ex) |y| + (1 + g)(|x| + ex) ey, which
// takes two more matmuls.
#include <math.h>

#include "ir/encoding/int8_blocks.h"
#include "reference/evaluate.h"

enum { BLOCK_ELEMENTS = 1 << 18 };  // How much of the left operand is read at once.
// The error that Winograd's run-time guard allows, relative to the sum of an element's absolute
// terms.
static const double winograd_roundoff = 1e-5;

// A block of one operand, read into f64 or i64.
typedef struct operand_block {
  plumb_type type;
  const ref_format *rounding;
  plumb_number *numbers;
  double *sizes, *bounds;  // Only if the result has bounds.
} operand_block;

static operand_block new_block(ref_run *r, const ref_array *x, int64_t count, bool bounded) {
  const ref_arithmetic *arithmetic = &r->request->arithmetic;
  operand_block f = {x->store->type};
  if (plumb_is_float(f.type) && (x->store->weight || !arithmetic->only_weights))
    f.rounding = arithmetic->matmul_operands;
  f.numbers = plumb_new_array(r->heap, f.type, 1, &count, false).store->numbers;
  if (!bounded) return f;
  const ref_store *more = plumb_new_array(r->heap, PLUMB_F64, 1, &count, true).store;
  f.sizes = &more->numbers->real;
  f.bounds = more->bounds;
  return f;
}

static void load_block(const operand_block *f, ref_cursor *cursor, int64_t count) {
  plumb_read_next(cursor, count, f->numbers, f->bounds);
  for (int64_t i = 0; f->rounding && i < count; i++)
    f->numbers[i].real = plumb_round_to(f->rounding, f->numbers[i].real);
  bool is_float = plumb_is_float(f->type);
  for (int64_t i = 0; f->sizes && i < count; i++)
    f->sizes[i] = fabs(is_float ? f->numbers[i].real : plumb_as_real(f->type, f->numbers[i]));
}

// Applies a matmul's `int8_block` to one block of its left operand. A run that imitates narrow
// arithmetic quantises it. Any other only widens the bounds by half a step, since a target may
// quantise or not.
static void quantize_block(ref_run *r, const operand_block *left, int64_t first, int64_t end) {
  double largest = 0;
  for (int64_t i = first; i < end; i++)
    largest = fmax(largest, fabs(left->numbers[i].real) + (left->bounds ? left->bounds[i] : 0));
  double scale = largest / PLUMB_INT8_BLOCK_LIMIT;
  for (int64_t i = first; i < end && scale > 0; i++) {
    if (left->bounds) left->bounds[i] += scale / 2;
    if (r->request->arithmetic.computed)
      left->numbers[i].real = rint(left->numbers[i].real / scale) * scale;
  }
}

static void quantize_rows(ref_run *r, const operand_block *left, int64_t rows, int64_t k_size,
                          int64_t block) {
  for (int64_t end = k_size; end <= rows * k_size; end += k_size)
    for (int64_t first = end - k_size; first < end; first += block)
      quantize_block(r, left, first, plumb_min_i64(first + block, end));
}

// Turns the left block's `bounds` into the coefficient of |y| in the formula above, and its `sizes`
// into that of ey.
static void scale_for_bounds(const operand_block *left, int64_t count, double roundoff) {
  for (int64_t i = 0; i < count; i++) {
    double size = left->sizes[i] + left->bounds[i];
    left->bounds[i] += roundoff * size;
    left->sizes[i] = (1 + roundoff) * size;
  }
}

typedef struct matmul {
  ref_function add;
  operand_block left, right;
  int64_t k_size, columns;
  bool right_is_bounded;
  const ref_store *result;
} matmul;

// The block of rows in `left` times all of `rhs`, into the result from element `first` on.
static void multiply_block(const matmul *c, ref_array rhs, int64_t rows, int64_t first) {
  int last = rhs.rank - 1;
  for (int64_t column = 0; column < c->columns; column += REF_TILE_WIDTH) {
    int64_t width = rhs.shape[last] = plumb_min_i64(REF_TILE_WIDTH, c->columns - column);
    ref_cursor cursor = plumb_cursor_on(&rhs);
    load_block(&c->right, &cursor, c->k_size * width);
    rhs.offset += width * rhs.strides[last];
    ref_matmul_tile p = {.lhs = c->left.numbers,
                         .rhs = c->right.numbers,
                         .acc = c->result->numbers + first + column,
                         .rows = rows,
                         .k_size = c->k_size,
                         .width = width,
                         .acc_stride = c->columns};
    if (c->add.to) plumb_multiply_reals(&p, plumb_accumulator_of(c->add.after) == &plumb_f32);
    else plumb_multiply_integers(&p);
    if (!c->result->bounds) continue;
    p.acc = c->result->bounds + first + column;
    p.lhs = c->left.bounds;
    p.rhs = c->right.sizes;
    plumb_multiply_reals(&p, false);
    p.lhs = c->left.sizes;
    p.rhs = c->right.bounds;
    if (c->right_is_bounded) plumb_multiply_reals(&p, false);
  }
}

static bool may_use_winograd(ref_run *r, MlirOperation op) {
  const ref_bound_options *bound_options = r->request->bound_options;
  if (plumb_kind_of(r->b, op) != PLUMB_OP_CONV || !bound_options->winograd_nodes) return false;
  size_t count;
  const char *const *nodes = plumb_nodes_in(r->b, mlirOperationGetLocation(op), &count);
  return count && *plumb_table_at_string(bound_options->winograd_nodes, nodes[0]);
}

static double roundoff_of(ref_run *r, MlirOperation op, const ref_format *format, int64_t k_size) {
  const ref_format *narrow =
      format == &plumb_f32 ? r->request->bound_options->matmul_operands : NULL;
  double roundoff = plumb_sum_roundoff(format, k_size);
  if (format && may_use_winograd(r, op)) roundoff = fmax(roundoff, winograd_roundoff);
  return roundoff + (narrow ? 3 * narrow->roundoff : 0);
}

// Fills the dense y. `batch` and `k_axes` count axes, as in plumb_contract.
static void batch_matmul(ref_run *r, MlirOperation op, const ref_array *y, const ref_array *lhs,
                         const ref_array *rhs, int batch, int k_axes) {
  if (!plumb_array_count(y) || !plumb_array_count(lhs)) return;
  bool bounded = y->store->bounds != NULL;
  matmul c = {plumb_scalar_function(r, PLUMB_ADD, y->store->type, y->store->type),
              .k_size = plumb_span(rhs, batch, batch + k_axes),
              .columns = rhs->shape[rhs->rank - 1], .right_is_bounded = rhs->store->bounds != NULL,
              .result = y->store};
  int64_t rows = plumb_span(lhs, batch, lhs->rank - k_axes);
  int64_t block = plumb_min_i64(rows, (BLOCK_ELEMENTS / c.k_size / 64 + 1) * 64);
  c.left = new_block(r, lhs, (block + REF_TILE_ROWS) * c.k_size, bounded);
  c.right = new_block(r, rhs, (c.k_size + 1) * REF_TILE_WIDTH, bounded);
  ref_cursor cursor = plumb_cursor_on(lhs);
  ref_array matrix = plumb_trailing_axes(rhs, batch);
  for (int64_t index = 0; index < plumb_span(lhs, 0, batch); index++) {
    matrix.offset = plumb_offset_at(rhs, batch, index);
    for (int64_t row = 0; row < rows; row += block) {
      int64_t count = plumb_min_i64(block, rows - row);
      load_block(&c.left, &cursor, count * c.k_size);
      if (plumb_has_int8_block(op) && c.add.to)
        quantize_rows(r, &c.left, count, c.k_size, plumb_get_int8_block(op));
      if (bounded)
        scale_for_bounds(&c.left, count * c.k_size, roundoff_of(r, op, c.add.to, c.k_size));
      multiply_block(&c, matrix, count, (index * rows + row) * c.columns);
    }
  }
  double underflow = c.add.to ? plumb_rounding_error(plumb_accumulator_of(c.add.to), 1, 0) : 0;
  for (int64_t i = 0, count = plumb_array_count(y); i < count; i++) {
    plumb_number sum = y->store->numbers[i] = plumb_round_result(&c.add, y->store->numbers[i]);
    if (bounded)
      y->store->bounds[i] = plumb_bound_of_stored(
          c.add.to, sum.real, y->store->bounds[i] + (double)c.k_size * underflow);
  }
}

ref_array plumb_eval_contract(ref_run *r, MlirOperation op) {
  ref_array y = plumb_result_array(r, op, true);
  ref_array lhs = plumb_operand_array(r, op, 0), rhs = plumb_operand_array(r, op, 1);
  batch_matmul(r, op, &y, &lhs, &rhs, (int)plumb_get_batch(op), (int)plumb_get_depth(op));
  return y;
}

static ref_array padded_input(ref_run *r, MlirOperation op, const plumb_window *window) {
  ref_array x = plumb_operand_array(r, op, 0), shape_only = x;
  plumb_dim low[PLUMB_RANK_LIMIT] = {0};
  for (int i = 0; i < window->rank; i++) {
    low[i + 1] = window->low[i];
    shape_only.shape[i + 1] +=
        plumb_runtime_size(r, plumb_dim_add(window->low[i], window->high[i]));
  }
  ref_array padded =
      plumb_new_array(r->heap, x.store->type, x.rank, shape_only.shape, x.store->bounds);
  ref_array part = plumb_subarray(r, &padded, &x, low);
  plumb_copy_array(&part, &x);
  return padded;
}

// Groups are the batch: [groups, n, spatial..., taps..., channels] times
// [groups, taps..., channels, outputs].
ref_array plumb_eval_conv(ref_run *r, MlirOperation op) {
  plumb_window window = plumb_get_window(op);
  int rank = window.rank;
  ref_array y = plumb_result_array(r, op, true), weights = plumb_operand_array(r, op, 1);
  ref_array x = padded_input(r, op, &window);
  int64_t groups = plumb_get_groups(op);
  int64_t channels = weights.shape[rank], outputs = weights.shape[rank + 1] / groups;
  ref_array lhs = {x.store}, rhs = {weights.store, .offset = weights.offset}, acc = {y.store};
  plumb_append_axis(&lhs, groups, channels);
  plumb_append_axis(&rhs, groups, outputs * weights.strides[rank + 1]);
  plumb_append_axis(&acc, groups, outputs);
  for (int i = 0; i <= rank; i++) {
    plumb_append_axis(&lhs, y.shape[i], x.strides[i] * (i ? window.strides[i - 1] : 1));
    plumb_append_axis(&rhs, weights.shape[i], weights.strides[i]);
    plumb_append_axis(&acc, y.shape[i], y.strides[i]);
  }
  for (int i = 0; i < rank; i++)
    plumb_append_axis(&lhs, weights.shape[i], x.strides[i + 1] * window.dilations[i]);
  plumb_append_axis(&lhs, channels, 1);
  plumb_append_axis(&rhs, outputs, weights.strides[rank + 1]);
  plumb_append_axis(&acc, outputs, 1);
  ref_array by_group =
      groups == 1 ? y
                  : plumb_new_array(r->heap, y.store->type, acc.rank, acc.shape, y.store->bounds);
  batch_matmul(r, op, &by_group, &lhs, &rhs, 1, rank + 1);
  if (groups > 1) plumb_copy_array(&acc, &by_group);
  return y;
}
