// products.c: contractions, and convolutions as contractions over windows.
//
// With errors e in the factors, and g for the rounding of a sum of that length, the bound of a
// result is the sum of (g|x| + (1 + g) ex) |y| + (1 + g)(|x| + ex) ey: two more products.
#include <math.h>

#include "reference/steps.h"

enum { BLOCK_ELEMENTS = 1 << 18 };  // Of the left operand, held at once.
// Of the sum of its terms' sizes: what Winograd's guard holds an element's error to.
static const double winograd_roundoff = 1e-5;

// A piece of one operand.
typedef struct factor {
  plumb_type type;
  const ref_format *rounding;
  plumb_number *numbers;
  double *sizes, *bounds;  // Only if the result has bounds.
} factor;

static factor new_factor(ref_run *r, const ref_array *x, int64_t count, bool bounded) {
  const ref_arithmetic *arithmetic = &r->request->arithmetic;
  factor f = {x->store->type};
  if (plumb_is_float(f.type) && (x->store->weight || !arithmetic->only_weights))
    f.rounding = arithmetic->factors;
  f.numbers = plumb_new_array(r->heap, f.type, 1, &count, false).store->numbers;
  if (!bounded) return f;
  const ref_store *more = plumb_new_array(r->heap, PLUMB_F64, 1, &count, true).store;
  f.sizes = &more->numbers->real;
  f.bounds = more->bounds;
  return f;
}

static void fill(const factor *f, ref_cursor *cursor, int64_t count) {
  plumb_read_next(cursor, count, f->numbers, f->bounds);
  for (int64_t i = 0; f->rounding && i < count; i++)
    f->numbers[i].real = plumb_round_to(f->rounding, f->numbers[i].real);
  bool is_float = plumb_is_float(f->type);
  for (int64_t i = 0; f->sizes && i < count; i++)
    f->sizes[i] = fabs(is_float ? f->numbers[i].real : plumb_as_real(f->type, f->numbers[i]));
}

// Makes the left factor's `bounds` what multiplies |y|, and its `sizes` what multiplies ey.
static void weigh(const factor *left, int64_t count, double roundoff) {
  for (int64_t i = 0; i < count; i++) {
    double size = left->sizes[i] + left->bounds[i];
    left->bounds[i] += roundoff * size;
    left->sizes[i] = (1 + roundoff) * size;
  }
}

typedef struct contraction {
  ref_function add;
  factor left, right;
  int64_t depth, columns;
  bool right_is_bounded;
  const ref_store *result;
} contraction;

// The block of rows in `left` times all of `rhs`, into the result from element `first` on.
static void multiply_block(const contraction *c, ref_array rhs, int64_t rows, int64_t first) {
  int last = rhs.rank - 1;
  for (int64_t column = 0; column < c->columns; column += REF_TILE_WIDTH) {
    int64_t width = rhs.shape[last] = plumb_least(REF_TILE_WIDTH, c->columns - column);
    ref_cursor cursor = plumb_cursor_on(&rhs);
    fill(&c->right, &cursor, c->depth * width);
    rhs.offset += width * rhs.strides[last];
    ref_product p = {
        c->left.numbers, c->right.numbers, c->result->numbers + first + column, rows, c->depth,
        width,           c->columns};
    if (c->add.to) plumb_multiply_reals(&p, plumb_accumulator_of(c->add.after) == &plumb_f32);
    else plumb_multiply_integers(&p);
    if (!c->result->bounds) continue;
    p.sums = c->result->bounds + first + column;
    p.lhs = c->left.bounds;
    p.rhs = c->right.sizes;
    plumb_multiply_reals(&p, false);
    p.lhs = c->left.sizes;
    p.rhs = c->right.bounds;
    if (c->right_is_bounded) plumb_multiply_reals(&p, false);
  }
}

static bool may_use_winograd(ref_run *r, MlirOperation op) {
  const ref_allowance *allowance = r->request->allowance;
  if (plumb_kind_of(r->b, op) != PLUMB_OP_CONV || !allowance->tiled) return false;
  size_t count;
  const char *const *nodes = plumb_nodes_in(r->b, mlirOperationGetLocation(op), &count);
  return count && *plumb_table_at_string(allowance->tiled, nodes[0]);
}

static double roundoff_of(ref_run *r, MlirOperation op, const ref_format *format, int64_t depth) {
  const ref_format *narrow = format == &plumb_f32 ? r->request->allowance->factors : NULL;
  double roundoff = plumb_sum_roundoff(format, depth);
  if (format && may_use_winograd(r, op)) roundoff = fmax(roundoff, winograd_roundoff);
  return roundoff + (narrow ? 3 * narrow->roundoff : 0);
}

// Fills the dense y. `batch` and `depth` count axes, as in plumb_contract.
static void contract(ref_run *r, MlirOperation op, const ref_array *y, const ref_array *lhs,
                     const ref_array *rhs, int batch, int depth) {
  if (!plumb_array_count(y) || !plumb_array_count(lhs)) return;
  bool bounded = y->store->bounds != NULL;
  contraction c = {plumb_scalar_function(r, PLUMB_ADD, y->store->type, y->store->type),
                   .depth = plumb_span(rhs, batch, batch + depth),
                   .columns = rhs->shape[rhs->rank - 1],
                   .right_is_bounded = rhs->store->bounds != NULL, .result = y->store};
  int64_t rows = plumb_span(lhs, batch, lhs->rank - depth);
  int64_t block = plumb_least(rows, (BLOCK_ELEMENTS / c.depth / 64 + 1) * 64);
  c.left = new_factor(r, lhs, (block + REF_TILE_ROWS) * c.depth, bounded);
  c.right = new_factor(r, rhs, (c.depth + 1) * REF_TILE_WIDTH, bounded);
  ref_cursor cursor = plumb_cursor_on(lhs);
  ref_array matrix = plumb_trailing_axes(rhs, batch);
  for (int64_t index = 0; index < plumb_span(lhs, 0, batch); index++) {
    matrix.offset = plumb_place_at(rhs, batch, index);
    for (int64_t row = 0; row < rows; row += block) {
      int64_t count = plumb_least(block, rows - row);
      fill(&c.left, &cursor, count * c.depth);
      if (bounded) weigh(&c.left, count * c.depth, roundoff_of(r, op, c.add.to, c.depth));
      multiply_block(&c, matrix, count, (index * rows + row) * c.columns);
    }
  }
  double underflow = c.add.to ? plumb_rounding_error(plumb_accumulator_of(c.add.to), 1, 0) : 0;
  for (int64_t i = 0, count = plumb_array_count(y); i < count; i++) {
    plumb_number sum = y->store->numbers[i] = plumb_settle(&c.add, y->store->numbers[i]);
    if (bounded)
      y->store->bounds[i] = plumb_bound_of_stored(
          c.add.to, sum.real, y->store->bounds[i] + (double)c.depth * underflow);
  }
}

ref_array plumb_step_contract(ref_run *r, MlirOperation op) {
  ref_array y = plumb_result_array(r, op, true);
  ref_array lhs = plumb_operand_array(r, op, 0), rhs = plumb_operand_array(r, op, 1);
  contract(r, op, &y, &lhs, &rhs, (int)plumb_get_batch(op), (int)plumb_get_depth(op));
  return y;
}

static ref_array padded_input(ref_run *r, MlirOperation op, const plumb_window *window) {
  ref_array x = plumb_operand_array(r, op, 0), outline = x;
  plumb_dim low[PLUMB_RANK_LIMIT] = {0};
  for (int i = 0; i < window->rank; i++) {
    low[i + 1] = window->low[i];
    outline.shape[i + 1] += plumb_size_now(r, plumb_dim_add(window->low[i], window->high[i]));
  }
  ref_array padded =
      plumb_new_array(r->heap, x.store->type, x.rank, outline.shape, x.store->bounds);
  ref_array room = plumb_room_in(r, &padded, &x, low);
  plumb_copy_array(&room, &x);
  return padded;
}

// Groups are the batch: [groups, n, spatial..., taps..., channels] times
// [groups, taps..., channels, outputs].
ref_array plumb_step_conv(ref_run *r, MlirOperation op) {
  plumb_window window = plumb_get_window(op);
  int rank = window.rank;
  ref_array y = plumb_result_array(r, op, true), weights = plumb_operand_array(r, op, 1);
  ref_array x = padded_input(r, op, &window);
  int64_t groups = plumb_get_groups(op);
  int64_t channels = weights.shape[rank], outputs = weights.shape[rank + 1] / groups;
  ref_array lhs = {x.store}, rhs = {weights.store, .offset = weights.offset}, sums = {y.store};
  plumb_append_axis(&lhs, groups, channels);
  plumb_append_axis(&rhs, groups, outputs * weights.strides[rank + 1]);
  plumb_append_axis(&sums, groups, outputs);
  for (int i = 0; i <= rank; i++) {
    plumb_append_axis(&lhs, y.shape[i], x.strides[i] * (i ? window.strides[i - 1] : 1));
    plumb_append_axis(&rhs, weights.shape[i], weights.strides[i]);
    plumb_append_axis(&sums, y.shape[i], y.strides[i]);
  }
  for (int i = 0; i < rank; i++)
    plumb_append_axis(&lhs, weights.shape[i], x.strides[i + 1] * window.dilations[i]);
  plumb_append_axis(&lhs, channels, 1);
  plumb_append_axis(&rhs, outputs, weights.strides[rank + 1]);
  plumb_append_axis(&sums, outputs, 1);
  ref_array by_group =
      groups == 1 ? y
                  : plumb_new_array(r->heap, y.store->type, sums.rank, sums.shape, y.store->bounds);
  contract(r, op, &by_group, &lhs, &rhs, 1, rank + 1);
  if (groups > 1) plumb_copy_array(&sums, &by_group);
  return y;
}
