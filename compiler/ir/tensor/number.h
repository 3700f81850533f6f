// number.h: one element and its bits in memory. A NaN keeps its payload, so bitcasts are exact.
#ifndef PLUMB_IR_TENSOR_NUMBER_H
#define PLUMB_IR_TENSOR_NUMBER_H

#include "ir/tensor/functions.h"

// Rounds a float to nearest, ties to even. Only the type's low bits of the result have a meaning.
uint64_t plumb_number_bits(plumb_type type, plumb_number number);
// Ignores the bits that the type does not have.
plumb_number plumb_number_from_bits(plumb_type type, uint64_t bits);
// What storing the number and loading it again would give.
plumb_number plumb_number_round(plumb_type type, plumb_number number);

// The IR has no complex types: such a tensor becomes real, with a last axis of 2.
plumb_tensor plumb_as_pairs(plumb_tensor x);

#endif
