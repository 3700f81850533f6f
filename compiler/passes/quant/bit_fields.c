#include "passes/quant/bit_fields.h"

#include "ir/ops.h"
#include "ir/tensor/constants.h"
#include "ir/tensor/views.h"

// Whether `shifts` is 0, bits, 2 * bits and so on along its last axis, and repeats along the
// others.
static bool counts_bits(plumb_builder *b, MlirValue shifts, int bits) {
  int last = plumb_rank_of(b, shifts) - 1, count = 8 / bits;
  if (last < 0 || !plumb_dim_is(plumb_size_of(b, shifts, last), count)) return false;
  shifts = plumb_without_repeats(b, shifts, plumb_axis_range(0, last));
  const plumb_number *numbers = shifts.ptr ? plumb_known_numbers(b, shifts) : NULL;
  for (int64_t i = 0; numbers && i < count; i++)
    if (numbers[i].integer != i * bits) return false;
  return numbers != NULL;
}

// The bytes of a constant, if x reads them in order and repeats each along its last axis.
static const uint8_t *repeated_bytes(plumb_builder *b, MlirValue x) {
  plumb_view view;
  MlirValue source = plumb_split_view(b, x, &view);
  if (plumb_maker_of(b, source) != PLUMB_OP_CONSTANT || !plumb_is_constant(b, x) ||
      !plumb_dim_is(view.strides[--view.shape.rank], 0) || !plumb_view_is_dense(&view))
    return NULL;
  const uint8_t *bytes = plumb_get_blob(plumb_producer(source))->data;
  return bytes + plumb_dim_value(view.offset);
}

// x is a view of (bytes >> shifts) & mask.
plumb_bit_fields plumb_bit_fields_of(plumb_builder *b, MlirValue x) {
  plumb_view view;
  plumb_number mask;
  MlirValue masked = plumb_split_view(b, x, &view);
  if (plumb_type_of(b, x) != PLUMB_U8 || view.shape.rank != 2 ||
      !plumb_is_map(b, masked, PLUMB_AND) ||
      !plumb_known_splat(b, plumb_operand(plumb_producer(masked), 1), &mask) ||
      (mask.integer != 0x3 && mask.integer != 0xf))
    return (plumb_bit_fields){0};
  int bits = mask.integer == 0x3 ? 2 : 4;
  MlirValue shifted = plumb_operand(plumb_producer(masked), 0);
  int64_t row_bits = plumb_dim_value(view.strides[0]) * bits;
  if (!plumb_dim_is(view.offset, 0) || !plumb_dim_is(view.strides[1], 1) || row_bits % 8 ||
      !plumb_is_map(b, shifted, PLUMB_SHIFT_RIGHT) ||
      !counts_bits(b, plumb_operand(plumb_producer(shifted), 1), bits))
    return (plumb_bit_fields){0};
  return (plumb_bit_fields){.bytes = repeated_bytes(b, plumb_operand(plumb_producer(shifted), 0)),
                            .bits = bits,
                            .row_bytes = row_bits / 8};
}

void plumb_read_bit_fields(const plumb_bit_fields *fields, int64_t row, int64_t first,
                           int64_t count, uint8_t *to) {
  const uint8_t *from = fields->bytes + row * fields->row_bytes;
  int bits = fields->bits;
  for (int64_t i = 0, bit = first * bits; i < count; i++, bit += bits)
    to[i] = from[bit / 8] >> bit % 8 & ((1 << bits) - 1);
}
