// int8_matmuls.c: matmuls of two 8-bit quantised operands. With sums along K,
//   Σ (x - zx)(w - zw) = Σ x w - zx Σ (w - zw) - zw Σ x,
// so the processor multiplies the values as they are stored, and the rest joins the epilogue. For
// weights the second term is a constant, and the third is usually zero. Both sides wrap modulo
// 2^32.
#include <stdlib.h>

#include "ir/tensor/constants.h"
#include "ir/tensor/quantize.h"
#include "ir/tensor/ranges.h"
#include "ir/tensor/views.h"
#include "ir/tensor/weights.h"
#include "passes/layout/pack.h"
#include "passes/passes.h"
#include "passes/weights/fold_weights.h"
#include "support/fatal.h"

enum { TOP_BIT = 128 };

// Flipping the top bit turns i8 into u8 or back, and moves the zero point by 128.
static MlirValue flipped_zero_point(plumb_builder *b, MlirValue zero, plumb_type type) {
  return plumb_binary_with(b, PLUMB_ADD, zero, type == PLUMB_U8 ? TOP_BIT : -TOP_BIT);
}

// The zero point of the operand as `type`, with size 1 along K; or a null value if it varies there.
static MlirValue zero_point_of(plumb_builder *b, plumb_int8_operand operand, plumb_axes k_axes,
                               plumb_type type) {
  MlirValue zero = operand.zero_point;
  if (!zero.ptr)
    zero = plumb_filled(b, PLUMB_I32, plumb_shape_of(b, operand.values), (plumb_number){0});
  zero = plumb_without_repeats(b, zero, k_axes);
  return zero.ptr && plumb_type_of(b, operand.values) != type ? flipped_zero_point(b, zero, type)
                                                              : zero;
}

static bool is_all_zero(plumb_builder *b, MlirValue x) {
  return plumb_range_is_within(plumb_range_of(b, x), 0, 0);
}

static MlirValue as_signed(plumb_builder *b, MlirValue values) {
  if (plumb_type_of(b, values) == PLUMB_I8) return values;
  MlirValue flipped = plumb_binary_with(b, PLUMB_XOR, plumb_strip_views(b, values), TOP_BIT);
  flipped = plumb_map(b, PLUMB_BITCAST, PLUMB_I8, &flipped);
  return plumb_under_same_views(b, values, flipped);
}

// Sums each column of constant weights. Constant folding would first widen them all to i32.
static MlirValue sum_weights(plumb_builder *b, MlirValue values, plumb_axes k_axes) {
  plumb_shape shape = *plumb_shape_of(b, values);
  size_t k = (size_t)plumb_dim_value(plumb_shape_product(&b->symbols, &shape, k_axes));
  for (int i = 0; i < shape.rank; i++)
    if (k_axes & plumb_axis(i)) shape.dims[i] = plumb_dim_of(b, 1);
  size_t count = (size_t)plumb_dim_value(plumb_shape_count(&b->symbols, &shape));
  size_t columns = (size_t)plumb_dim_value(shape.dims[shape.rank - 1]);
  uint8_t bias = plumb_type_of(b, values) == PLUMB_I8 ? TOP_BIT : 0;
  plumb_elements elements = plumb_read_constant(b, values);
  const uint8_t *next = (const uint8_t *)elements.data;
  uint32_t *sums = plumb_need(calloc(count, sizeof *sums));
  for (uint32_t *row = sums; row < sums + count; row += columns)
    for (size_t term = 0; term < k; term++, next += columns)
      for (size_t i = 0; i < columns; i++) row[i] += (uint32_t)(next[i] ^ bias) - bias;
  free(elements.owned);
  return plumb_owned_constant(b, PLUMB_I32, &shape, sums);
}

// The sums along K of the values as `type`.
static MlirValue sum_along_k(plumb_builder *b, MlirValue values, plumb_axes k_axes, plumb_type type,
                             MlirValue k) {
  bool is_weight = plumb_is_constant(b, values) &&
                   plumb_last_axis(k_axes) < plumb_rank_of(b, values) - 1 &&
                   plumb_can_afford(b, (double)plumb_bytes_to_read(b, values));
  MlirValue sums = is_weight ? sum_weights(b, values, k_axes)
                             : plumb_reduce(b, PLUMB_ADD, plumb_cast(b, values, PLUMB_I32), k_axes);
  if (plumb_type_of(b, values) == type) return sums;
  return plumb_add(b, sums, plumb_mul(b, flipped_zero_point(b, plumb_like(b, sums, 0), type), k));
}

typedef struct axes {
  plumb_axes left_k, right_k, rows, columns;  // The last two are the result's.
} axes;

static MlirValue for_each_row(plumb_builder *b, MlirValue x, const axes *a) {
  return plumb_unsqueeze(b, plumb_squeeze(b, x, a->left_k), a->columns);
}

static MlirValue for_each_column(plumb_builder *b, MlirValue x, const axes *a) {
  return plumb_unsqueeze(b, plumb_squeeze(b, x, a->right_k), a->rows);
}

static axes axes_of(plumb_builder *b, MlirOperation op) {
  int batch = (int)plumb_get_batch(op), k_rank = (int)plumb_get_depth(op);
  int last = plumb_rank_of(b, plumb_result(op)) - 1;
  return (axes){plumb_axis_range(last, last + k_rank), plumb_axis_range(batch, batch + k_rank),
                plumb_axis_range(batch, last), plumb_axis(last)};
}

typedef struct packing {
  plumb_type left;  // PLUMB_NO_TYPE if the target takes either.
  MlirOperation (*matmul)(plumb_builder *b, MlirOperation op, MlirValue lhs, MlirValue rhs);
} packing;

static void pack(plumb_builder *b, MlirOperation op, void *user) {
  const packing *wanted = user;
  if (!plumb_needs_packing(b, op) || !plumb_get_depth(op)) return;
  plumb_int8_operand x = plumb_int8_operand_of(b, plumb_operand(op, 0));
  plumb_int8_operand w = plumb_int8_operand_of(b, plumb_operand(op, 1));
  if (!x.values.ptr || !w.values.ptr) return;
  plumb_type type = wanted->left ? wanted->left : plumb_type_of(b, x.values);
  axes a = axes_of(b, op);
  MlirValue zx = zero_point_of(b, x, a.left_k, type), zw = zero_point_of(b, w, a.right_k, PLUMB_I8);
  // Summing both operands on every run would cost more than 8 bits gain over pairs of i16.
  if (!zx.ptr || !zw.ptr || (!is_all_zero(b, zw) && !plumb_is_weight(b, w.values))) return;
  MlirValue k = plumb_size(b, PLUMB_I32,
                           plumb_shape_product(&b->symbols, plumb_shape_of(b, x.values), a.left_k));
  MlirOperation matmul = wanted->matmul(b, op, x.values, as_signed(b, w.values));
  if (plumb_type_of(b, x.values) != type) plumb_set_flips(b, matmul, 1);
  MlirValue y = plumb_result(matmul);
  if (!is_all_zero(b, zx)) {
    MlirValue sums = sum_along_k(b, w.values, a.right_k, PLUMB_I8, k);
    sums = for_each_column(b, plumb_sub(b, sums, plumb_mul(b, zw, k)), &a);
    y = plumb_sub(b, y, plumb_mul(b, for_each_row(b, zx, &a), sums));
  }
  if (!is_all_zero(b, zw)) {
    MlirValue sums = for_each_row(b, sum_along_k(b, x.values, a.left_k, type, k), &a);
    y = plumb_sub(b, y, plumb_mul(b, for_each_column(b, zw, &a), sums));
  }
  plumb_replace(b, op, y);
}

static void pack_all(plumb_builder *b, MlirOperation function, packing wanted) {
  plumb_walk(b, function, pack, &wanted);
  plumb_erase_unused(b, function);
}

void plumb_pack_u8_matmuls(plumb_builder *b, MlirOperation function) {
  pack_all(b, function, (packing){PLUMB_U8, plumb_k_grouped_matmul});
}

void plumb_pack_i8_matmuls(plumb_builder *b, MlirOperation function) {
  pack_all(b, function, (packing){PLUMB_I8, plumb_k_grouped_matmul});
}

void plumb_pack_gpu_int8_matmuls(plumb_builder *b, MlirOperation function) {
  pack_all(b, function, (packing){PLUMB_NO_TYPE, plumb_gpu_matmul});
}

void plumb_pack_gpu_signed_matmuls(plumb_builder *b, MlirOperation function) {
  pack_all(b, function, (packing){PLUMB_I8, plumb_gpu_matmul});
}
