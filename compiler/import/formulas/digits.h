// digits.h: several low-bit values in one unsigned integer, the least significant first.
#ifndef PLUMB_IMPORT_FORMULAS_DIGITS_H
#define PLUMB_IMPORT_FORMULAS_DIGITS_H

#include "ir/tensor/views.h"

// Each element of the last axis becomes its `count` lowest digits.
MlirValue plumb_split_digits(plumb_builder *b, MlirValue x, int64_t radix, int count);
// Each `count` elements of the last axis become one. Zeros complete the last group.
MlirValue plumb_join_digits(plumb_builder *b, MlirValue x, int64_t radix, int count);

#endif
