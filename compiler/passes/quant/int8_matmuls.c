// int8_matmuls.c: products of 8-bit codes. With sums along the depth,
//   Σ (x - zx)(w - zw) = Σ x w - zx Σ (w - zw) - zw Σ x,
// so the processor multiplies the bytes as they are stored, and the rest joins the epilogue. For
// weights, the second term is a constant and the third is mostly zero. All of it wraps alike.
#include <stdlib.h>

#include "ir/tensor/constants.h"
#include "ir/tensor/views.h"
#include "passes/layout/pack.h"
#include "passes/passes.h"
#include "passes/quant/narrow.h"
#include "passes/weights/fold_weights.h"
#include "support/fatal.h"

enum { TOP_BIT = 128 };

// What a zero point becomes when the top bits of its codes are flipped, to make them of `type`.
static MlirValue flipped_zero(plumb_builder *b, MlirValue zero, plumb_type type) {
  return plumb_binary_with(b, PLUMB_ADD, zero, type == PLUMB_U8 ? TOP_BIT : -TOP_BIT);
}

// With size 1 along the depth, or a null value if it varies there.
static MlirValue zero_of(plumb_builder *b, plumb_codes codes, plumb_axes depth, plumb_type type) {
  MlirValue zero = codes.zero;
  if (!zero.ptr)
    zero = plumb_filled(b, PLUMB_I32, plumb_shape_of(b, codes.bytes), (plumb_number){0});
  zero = plumb_without_repeats(b, zero, depth);
  return zero.ptr && plumb_type_of(b, codes.bytes) != type ? flipped_zero(b, zero, type) : zero;
}

static bool is_all_zero(plumb_builder *b, MlirValue x) {
  x = plumb_strip_views(b, x);
  if (plumb_maker_of(b, x) != PLUMB_OP_CONSTANT) return false;
  const plumb_blob *blob = plumb_get_blob(plumb_producer(x));
  for (int64_t i = 0; i < blob->count; i++)
    if (plumb_number_load(blob->type, blob->data, i).integer) return false;
  return true;
}

static MlirValue as_signed(plumb_builder *b, MlirValue bytes) {
  if (plumb_type_of(b, bytes) == PLUMB_I8) return bytes;
  MlirValue flipped = plumb_binary_with(b, PLUMB_XOR, plumb_strip_views(b, bytes), TOP_BIT);
  flipped = plumb_map(b, PLUMB_BITCAST, PLUMB_I8, &flipped);
  return plumb_under_same_views(b, bytes, flipped);
}

// Constant folding would first widen all the weights.
static MlirValue sum_weights(plumb_builder *b, MlirValue bytes, plumb_axes depth) {
  plumb_shape shape = *plumb_shape_of(b, bytes);
  size_t terms = (size_t)plumb_dim_value(plumb_shape_product(&b->symbols, &shape, depth));
  for (int i = 0; i < shape.rank; i++)
    if (depth & plumb_axis(i)) shape.dims[i] = plumb_dim_of(b, 1);
  size_t count = (size_t)plumb_dim_value(plumb_shape_count(&b->symbols, &shape));
  size_t columns = (size_t)plumb_dim_value(shape.dims[shape.rank - 1]);
  uint8_t bias = plumb_type_of(b, bytes) == PLUMB_I8 ? TOP_BIT : 0;
  plumb_elements elements = plumb_read_constant(b, bytes);
  const uint8_t *next = (const uint8_t *)elements.data;
  uint32_t *sums = plumb_need(calloc(count, sizeof *sums));
  for (uint32_t *row = sums; row < sums + count; row += columns)
    for (size_t term = 0; term < terms; term++, next += columns)
      for (size_t i = 0; i < columns; i++) row[i] += (uint32_t)(next[i] ^ bias) - bias;
  free(elements.owned);
  return plumb_owned_constant(b, PLUMB_I32, &shape, sums);
}

// The sums along the depth of the codes as `type`.
static MlirValue sum_codes(plumb_builder *b, MlirValue bytes, plumb_axes depth, plumb_type type,
                           MlirValue terms) {
  bool is_weight = plumb_is_constant(b, bytes) &&
                   plumb_last_axis(depth) < plumb_rank_of(b, bytes) - 1 &&
                   plumb_can_afford(b, (double)plumb_bytes_to_read(b, bytes));
  MlirValue sums = is_weight ? sum_weights(b, bytes, depth)
                             : plumb_reduce(b, PLUMB_ADD, plumb_cast(b, bytes, PLUMB_I32), depth);
  if (plumb_type_of(b, bytes) == type) return sums;
  return plumb_add(b, sums, plumb_mul(b, flipped_zero(b, plumb_like(b, sums, 0), type), terms));
}

typedef struct axes {
  plumb_axes left_depth, right_depth, rows, columns;  // The last two are the result's.
} axes;

static MlirValue for_each_row(plumb_builder *b, MlirValue x, const axes *a) {
  return plumb_unsqueeze(b, plumb_squeeze(b, x, a->left_depth), a->columns);
}

static MlirValue for_each_column(plumb_builder *b, MlirValue x, const axes *a) {
  return plumb_unsqueeze(b, plumb_squeeze(b, x, a->right_depth), a->rows);
}

static axes axes_of(plumb_builder *b, MlirOperation op) {
  int batch = (int)plumb_get_batch(op), depth = (int)plumb_get_depth(op);
  int last = plumb_rank_of(b, plumb_result(op)) - 1;
  return (axes){plumb_axis_range(last, last + depth), plumb_axis_range(batch, batch + depth),
                plumb_axis_range(batch, last), plumb_axis(last)};
}

static void rewrite(plumb_builder *b, MlirOperation op, void *user) {
  plumb_type wanted = *(const plumb_type *)user;  // Of the left bytes. A GPU takes either.
  if (!plumb_is_unpacked_product(b, op) || !plumb_get_depth(op)) return;
  plumb_codes x = plumb_codes_of(b, plumb_operand(op, 0));
  plumb_codes w = plumb_codes_of(b, plumb_operand(op, 1));
  if (!x.bytes.ptr || !w.bytes.ptr) return;
  plumb_type type = wanted ? wanted : plumb_type_of(b, x.bytes);
  axes a = axes_of(b, op);
  MlirValue zx = zero_of(b, x, a.left_depth, type), zw = zero_of(b, w, a.right_depth, PLUMB_I8);
  // Sums of two operands that change would cost more than bytes gain over pairs of i16.
  if (!zx.ptr || !zw.ptr || (!is_all_zero(b, zw) && !plumb_is_constant(b, w.bytes))) return;
  MlirValue terms = plumb_size(
      b, PLUMB_I32, plumb_shape_product(&b->symbols, plumb_shape_of(b, x.bytes), a.left_depth));
  MlirOperation product =
      (wanted ? plumb_multiply_lanes : plumb_multiply_lines)(b, op, x.bytes, as_signed(b, w.bytes));
  if (plumb_type_of(b, x.bytes) != type) plumb_set_flips(b, product, 1);
  MlirValue y = plumb_result(product);
  if (!is_all_zero(b, zx)) {
    MlirValue sums = sum_codes(b, w.bytes, a.right_depth, PLUMB_I8, terms);
    sums = for_each_column(b, plumb_sub(b, sums, plumb_mul(b, zw, terms)), &a);
    y = plumb_sub(b, y, plumb_mul(b, for_each_row(b, zx, &a), sums));
  }
  if (!is_all_zero(b, zw)) {
    MlirValue sums = for_each_row(b, sum_codes(b, x.bytes, a.left_depth, type, terms), &a);
    y = plumb_sub(b, y, plumb_mul(b, for_each_column(b, zw, &a), sums));
  }
  plumb_replace(b, op, y);
}

static void multiply_bytes(plumb_builder *b, MlirOperation function, plumb_type left) {
  plumb_walk(b, function, rewrite, &left);
  plumb_erase_unused(b, function);
}

void plumb_multiply_unsigned_bytes(plumb_builder *b, MlirOperation function) {
  multiply_bytes(b, function, PLUMB_U8);
}

void plumb_multiply_signed_bytes(plumb_builder *b, MlirOperation function) {
  multiply_bytes(b, function, PLUMB_I8);
}

void plumb_multiply_stored_bytes(plumb_builder *b, MlirOperation function) {
  multiply_bytes(b, function, PLUMB_NO_TYPE);
}
