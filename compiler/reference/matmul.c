// matmul.c: matmuls (the `contract` operation), and convolutions as matmuls over a view of windows.
//
//   for each batch and each block of rows    read once; threads take these
//     for each panel of columns              likewise; threads take these if the blocks are few
//       result = lhs * rhs                   microkernel.c
//
// Let ex and ey be the error bounds of the operands x and y, and g the relative error of a sum of K
// terms. The bound of a result is then Σ (g|x| + (1 + g) ex) |y| + (1 + g)(|x| + ex) ey, which
// takes two more matmuls.
#include <float.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "ir/encoding/int8_blocks.h"
#include "ir/encoding/scaled_blocks.h"
#include "reference/evaluate.h"
#include "support/fatal.h"
#include "support/parallel.h"

// A block of the left operand has about this many elements, so that it stays in L2. But each block
// reads the whole right operand again, so it has at least this many rows. If there are MANY_ROWS,
// the right operand is first copied into a form that is quick to read.
enum { BLOCK_ELEMENTS = 1 << 15, MIN_BLOCK_ROWS = 64, MANY_ROWS = 512 };
enum { MAX_COPIED_ELEMENTS = 1 << 23 };
// The error that Winograd's run-time guard allows, relative to the sum of an element's absolute
// terms.
static const double winograd_roundoff = 1e-5;
// The product of two blocks' scales may underflow, and it multiplies up to 2^30 for each term.
static const double scale_underflow = 0x1p-119;

typedef struct operand {
  ref_array array;
  const ref_format *rounding;
} operand;

typedef struct matmul {
  ref_function add;
  ref_sum_type sum_type;
  operand left, right;
  const ref_store *result;
  int batch_axes;
  int64_t rows, k_size, columns;
  int64_t block_rows, blocks;  // A task takes one block of rows of one matrix,
  int64_t shares;              // and one of this many shares of the panels.
  int64_t int8_block;          // Or 0.
  bool quantizes;
  double roundoff;
  // Scaled blocks may move an element by this share of the largest in its row or column, or of
  // `least_maximum` if that is larger.
  double block_error, least_maximum;
  bool is_narrowed;  // It has a `precision`.
} matmul;

// A block of one operand, read into f64 or i64.
typedef struct operand_block {
  plumb_number *numbers;
  double *sizes, *bounds;  // Only if the result has bounds.
} operand_block;

static operand_block new_block(const matmul *c, int64_t count) {
  size_t parts = c->result->bounds ? 3 : 1;
  operand_block f = {.numbers = plumb_need(calloc((size_t)count, parts * sizeof(plumb_number)))};
  if (!c->result->bounds) return f;
  f.sizes = &f.numbers[count].real;
  f.bounds = f.sizes + count;
  return f;
}

static void load_block(const operand_block *f, const operand *x, ref_cursor *cursor,
                       int64_t count) {
  if (f->bounds && !x->array.store->bounds) memset(f->bounds, 0, (size_t)count * sizeof(double));
  plumb_read_next(cursor, count, f->numbers, x->array.store->bounds ? f->bounds : NULL);
  plumb_round_all(x->rounding, count, f->numbers);
  if (!f->sizes) return;
  plumb_type type = x->array.store->type;
  if (plumb_is_float(type))
    for (int64_t i = 0; i < count; i++) f->sizes[i] = fabs(f->numbers[i].real);
  else
    for (int64_t i = 0; i < count; i++) f->sizes[i] = fabs(plumb_as_real(type, f->numbers[i]));
}

// Converts the numbers to f32 where they lie, a chunk at a time.
static void pack_as_f32(plumb_number *numbers, int64_t count) {
  float chunk[REF_CHUNK];
  for (int64_t first = 0; first < count; first += REF_CHUNK) {
    int64_t length = plumb_min_i64(count - first, REF_CHUNK);
    for (int64_t i = 0; i < length; i++) chunk[i] = (float)numbers[first + i].real;
    memcpy((float *)numbers + first, chunk, (size_t)length * sizeof *chunk);
  }
}

// Applies a matmul's `int8_block` to one block of its left operand. A run that imitates narrow
// arithmetic quantises it. Any other only widens the bounds by half a step, since a target may
// quantise or not.
static void quantize_block(const matmul *c, const operand_block *left, int64_t first, int64_t end) {
  double largest = 0;
  for (int64_t i = first; i < end; i++)
    largest = fmax(largest, fabs(left->numbers[i].real) + (left->bounds ? left->bounds[i] : 0));
  double scale = largest / PLUMB_INT8_BLOCK_LIMIT;
  for (int64_t i = first; i < end && scale > 0; i++) {
    if (left->bounds)
      left->bounds[i] += fmax(scale, PLUMB_SMALLEST_BLOCK_MAXIMUM / PLUMB_INT8_BLOCK_LIMIT) / 2;
    if (c->quantizes) left->numbers[i].real = rint(left->numbers[i].real / scale) * scale;
  }
}

// Widens the bounds of the K elements from `first` on, which lie `stride` apart.
static void allow_for_scaled_blocks(const matmul *c, const operand_block *f, int64_t first,
                                    int64_t stride, double largest) {
  if (!f->sizes) return;
  int64_t end = first + c->k_size * stride;
  for (int64_t i = first; i < end; i += stride) largest = fmax(largest, f->sizes[i] + f->bounds[i]);
  // bf16's instructions take a denormal for 0.
  double error = fmax(c->block_error * fmax(largest, PLUMB_SMALLEST_BLOCK_MAXIMUM), FLT_MIN);
  for (int64_t i = first; i < end; i += stride) f->bounds[i] += error;
}

// Afterwards the block's `bounds` are the coefficient of |y| in the formula above, and its `sizes`
// are that of ey.
static void load_rows(const matmul *c, const operand_block *left, int64_t first_row, int64_t rows) {
  int64_t count = rows * c->k_size;
  ref_cursor cursor = plumb_cursor_at(&c->left.array, first_row * c->k_size);
  load_block(left, &c->left, &cursor, count);
  for (int64_t row = 0; c->is_narrowed && row < rows; row++)
    allow_for_scaled_blocks(c, left, row * c->k_size, 1, c->least_maximum);
  for (int64_t end = c->k_size; c->int8_block && end <= count; end += c->k_size)
    for (int64_t first = end - c->k_size; first < end; first += c->int8_block)
      quantize_block(c, left, first, plumb_min_i64(first + c->int8_block, end));
  if (c->sum_type == REF_SUM_F32) pack_as_f32(left->numbers, count);
  double roundoff = c->roundoff;
  for (int64_t i = 0; left->bounds && i < count; i++) {
    double size = left->sizes[i] + left->bounds[i];
    left->bounds[i] += roundoff * size;
    left->sizes[i] = (1 + roundoff) * size;
  }
}

// The rows in `left` times the panel in `right`, into the result from element `first` on.
static void multiply_panel(const matmul *c, const operand_block *left, const operand_block *right,
                           ref_matmul_tile p, int64_t first) {
  p.lhs = left->numbers;
  p.rhs = right->numbers;
  p.acc = c->result->numbers + first;
  plumb_multiply_tile(&p, c->sum_type);
  if (!c->result->bounds) return;
  p.lhs = left->bounds;
  p.rhs = right->sizes;
  p.acc = (plumb_number *)c->result->bounds + first;
  plumb_multiply_tile(&p, REF_SUM_F64);
  if (!c->right.array.store->bounds && !c->is_narrowed) return;
  p.lhs = left->sizes;
  p.rhs = right->bounds;
  p.adds = true;
  plumb_multiply_tile(&p, REF_SUM_F64);
}

static void store_sums(const matmul *c, int64_t first, int64_t count) {
  plumb_number *sums = c->result->numbers + first;
  plumb_round_results(&c->add, count, sums);
  if (!c->result->bounds || !c->add.to) return;
  double *bounds = c->result->bounds + first;
  double underflow = plumb_rounding_error(plumb_accumulator_of(c->add.to), (double)c->k_size, 0);
  if (c->is_narrowed || c->int8_block) underflow += (double)c->k_size * scale_underflow;
  for (int64_t i = 0; i < count; i++)
    bounds[i] = plumb_bound_of_stored(c->add.to, sums[i].real, bounds[i] + underflow);
}

static void run_task(const matmul *c, const operand_block *left, const operand_block *right,
                     int64_t task) {
  int64_t share = task % c->shares, block = task / c->shares % c->blocks;
  int64_t batch = task / c->shares / c->blocks, first_row = batch * c->rows + block * c->block_rows;
  int64_t panels = (c->columns + REF_PANEL - 1) / REF_PANEL;
  int64_t start = panels * share / c->shares * REF_PANEL;
  int64_t end = plumb_min_i64(panels * (share + 1) / c->shares * REF_PANEL, c->columns);
  ref_matmul_tile p = {.rows = plumb_min_i64(c->block_rows, c->rows - block * c->block_rows),
                       .k_size = c->k_size,
                       .acc_stride = c->columns};
  load_rows(c, left, first_row, p.rows);
  ref_array panel = plumb_trailing_axes(&c->right.array, c->batch_axes);
  int64_t matrix = plumb_offset_at(&c->right.array, c->batch_axes, batch);
  for (int64_t column = start; column < end; column += REF_PANEL) {
    p.width = panel.shape[panel.rank - 1] = plumb_min_i64(REF_PANEL, end - column);
    panel.offset = matrix + column * panel.strides[panel.rank - 1];
    ref_cursor cursor = plumb_cursor_on(&panel);
    load_block(right, &c->right, &cursor, c->k_size * p.width);
    for (int64_t i = 0; c->is_narrowed && i < p.width; i++)
      allow_for_scaled_blocks(c, right, i, p.width, 0);
    if (c->sum_type == REF_SUM_F32) pack_as_f32(right->numbers, c->k_size * p.width);
    multiply_panel(c, left, right, p, first_row * c->columns + column);
  }
  for (int64_t row = first_row; row < first_row + p.rows; row++)
    store_sums(c, row * c->columns + start, end - start);
}

static void run_tasks(void *shared, ref_range piece) {
  const matmul *c = shared;
  operand_block left = new_block(c, (c->block_rows + REF_TILE_ROWS) * c->k_size);
  operand_block right = new_block(c, (c->k_size + 1) * REF_PANEL);
  for (int64_t task = piece.first; task < piece.end; task++) run_task(c, &left, &right, task);
  free(left.numbers);
  free(right.numbers);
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
  plumb_type planned = plumb_float_type_of(plumb_layer_precision_of(op));
  if (planned != PLUMB_F32) narrow = plumb_format_of(planned);
  double roundoff = plumb_sum_roundoff(format, k_size);
  if (format && may_use_winograd(r, op)) roundoff = fmax(roundoff, winograd_roundoff);
  return roundoff + (narrow ? 3 * narrow->roundoff : 0);
}

// Winograd's transforms mix the pixels of a tile, so an output also has errors of the size of
// pixels beyond its own window.
static void set_block_error(ref_run *r, MlirOperation op, matmul *c) {
  c->block_error = plumb_scaled_block_error(plumb_layer_precision_of(op));
  c->is_narrowed = plumb_layer_precision_of(op) != PLUMB_LAYER_F32;
  if (c->block_error == 0 || !may_use_winograd(r, op)) return;
  ref_array x = plumb_operand_array(r, op, 0);
  c->least_maximum = plumb_max_magnitude(&x, INFINITY);
}

static operand operand_of(const ref_run *r, const ref_array *x) {
  const ref_arithmetic *arithmetic = &r->request->arithmetic;
  bool rounds = plumb_is_float(x->store->type) && (x->store->weight || !arithmetic->only_weights);
  return (operand){.array = *x, .rounding = rounds ? arithmetic->matmul_operands : NULL};
}

static int64_t ceil_div(int64_t x, int64_t y) { return (x + y - 1) / y; }

// Fills the dense y. `batch` and `k_axes` count axes, as in plumb_contract.
static void batch_matmul(ref_run *r, MlirOperation op, const ref_array *y, const ref_array *lhs,
                         const ref_array *rhs, int batch, int k_axes) {
  if (!plumb_array_count(y) || !plumb_array_count(lhs)) {
    plumb_clear_array(y);
    return;
  }
  matmul c = {.add = plumb_scalar_function(r, PLUMB_ADD, y->store->type, y->store->type),
              .left = operand_of(r, lhs),
              .right = operand_of(r, rhs),
              .result = y->store,
              .batch_axes = batch,
              .rows = plumb_span(lhs, batch, lhs->rank - k_axes),
              .k_size = plumb_span(rhs, batch, batch + k_axes),
              .columns = rhs->shape[rhs->rank - 1],
              .quantizes = r->request->arithmetic.computed};
  if (!c.add.to) c.sum_type = REF_SUM_I64;
  else if (plumb_accumulator_of(c.add.after) == &plumb_f32) c.sum_type = REF_SUM_F32;
  if (plumb_has_int8_block(op) && c.add.to) c.int8_block = plumb_get_int8_block(op);
  if (y->store->bounds) {
    c.roundoff = roundoff_of(r, op, c.add.to, c.k_size);
    set_block_error(r, op, &c);
  }
  if (c.rows >= MANY_ROWS && plumb_array_count(rhs) <= MAX_COPIED_ELEMENTS)
    c.right.array = plumb_dense_copy(r->heap, rhs);
  c.blocks = c.rows < MANY_ROWS ? 1 : ceil_div(c.rows, BLOCK_ELEMENTS / c.k_size + MIN_BLOCK_ROWS);
  c.block_rows =
      plumb_min_i64(c.rows, ceil_div(ceil_div(c.rows, c.blocks), REF_TILE_ROWS) * REF_TILE_ROWS);
  c.blocks = ceil_div(c.rows, c.block_rows);
  int64_t blocks = plumb_span(lhs, 0, batch) * c.blocks, panels = ceil_div(c.columns, REF_PANEL);
  // Counting the cores is a system call, which the many small matmuls of a loop are spared.
  int64_t cost = c.block_rows * c.k_size * panels + c.k_size * c.columns;
  c.shares = cost < BLOCK_ELEMENTS
                 ? 1
                 : plumb_min_i64(panels, ceil_div((int64_t)plumb_count_cores(), blocks));
  plumb_parallel_for(blocks * c.shares, cost / c.shares, run_tasks, &c);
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
  if (plumb_array_count(&shape_only) == plumb_array_count(&x))
    return plumb_dense_array(r->heap, &x);
  ref_array padded =
      plumb_new_array(r->heap, x.store->type, x.rank, shape_only.shape, x.store->bounds);
  plumb_clear_array(&padded);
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
  ref_array lhs = {x.store, .offset = x.offset}, rhs = {weights.store, .offset = weights.offset},
            acc = {y.store};
  plumb_append_axis(&lhs, groups, channels * x.strides[rank + 1]);
  plumb_append_axis(&rhs, groups, outputs * weights.strides[rank + 1]);
  plumb_append_axis(&acc, groups, outputs);
  for (int i = 0; i <= rank; i++) {
    plumb_append_axis(&lhs, y.shape[i], x.strides[i] * (i ? window.strides[i - 1] : 1));
    plumb_append_axis(&rhs, weights.shape[i], weights.strides[i]);
    plumb_append_axis(&acc, y.shape[i], y.strides[i]);
  }
  for (int i = 0; i < rank; i++)
    plumb_append_axis(&lhs, weights.shape[i], x.strides[i + 1] * window.dilations[i]);
  plumb_append_axis(&lhs, channels, x.strides[rank + 1]);
  plumb_append_axis(&rhs, outputs, weights.strides[rank + 1]);
  plumb_append_axis(&acc, outputs, 1);
  ref_array by_group =
      groups == 1 ? y
                  : plumb_new_array(r->heap, y.store->type, acc.rank, acc.shape, y.store->bounds);
  batch_matmul(r, op, &by_group, &lhs, &rhs, 1, rank + 1);
  if (groups > 1) plumb_copy_array(&acc, &by_group);
  return y;
}
