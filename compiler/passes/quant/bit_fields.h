// bit_fields.h: reads weights of 2 or 4 bits from the bytes in which a model stores them.
// Evaluating the shift and the mask that split those bytes would take six times their memory.
#ifndef PLUMB_PASSES_QUANT_BIT_FIELDS_H
#define PLUMB_PASSES_QUANT_BIT_FIELDS_H

#include "ir/tensor/tensor.h"

// A matrix whose rows each begin on a byte. The first of a byte's elements is in its low bits.
typedef struct plumb_bit_fields {
  const uint8_t *bytes;
  int bits;
  int64_t row_bytes;
} plumb_bit_fields;

// Recognises such a matrix in x, as plumb_split_digits writes it. `bytes` is NULL if x is none.
plumb_bit_fields plumb_bit_fields_of(plumb_builder *b, MlirValue x);
// Writes `count` elements of a row from `first` on, each as a byte.
void plumb_read_bit_fields(const plumb_bit_fields *fields, int64_t row, int64_t first,
                           int64_t count, uint8_t *to);

#endif
