// rescale.h: the `rescale` operation, with which an integer-only model multiplies by a real factor:
//
//   result = i32((i64(source) * multiplier + 2^(shift - 1)) >> shift)
//
// So ties are rounded up. With `double_round`, a shift above 31 rounds as gemmlowp does: first to
// 31 bits, and then with ties away from zero. It is an operation of its own because the ranges of
// its operands usually let it be computed in 32 bits.
#ifndef PLUMB_IR_TENSOR_RESCALE_H
#define PLUMB_IR_TENSOR_RESCALE_H

#include "ir/tensor/tensor.h"

typedef struct plumb_rescaling {
  MlirValue source;             // The operation takes i32, and its maps any integer type.
  MlirValue multiplier, shift;  // They are i64, and broadcast against the source.
  bool double_round;
} plumb_rescaling;

MlirValue plumb_rescale(plumb_builder *b, plumb_rescaling r);
plumb_rescaling plumb_rescaling_of(MlirOperation rescale);
MlirValue plumb_rescale_as_maps(plumb_builder *b, plumb_rescaling r);

// The i64 that is added before the shift, by the sign of the source. The two are one value unless
// the rescale rounds twice.
typedef struct plumb_rounding_term {
  MlirValue if_negative, otherwise;
} plumb_rounding_term;
plumb_rounding_term plumb_rounding_term_of(plumb_builder *b, plumb_rescaling r);
// The term for each element of `source`.
MlirValue plumb_select_term(plumb_builder *b, MlirValue source, plumb_rounding_term term);

#endif
