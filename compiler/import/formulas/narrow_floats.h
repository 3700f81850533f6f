// narrow_floats.h: the floats of 8 bits and fewer. The IR has no type for them. Each of their
// values is exactly a bf16, so they are held as that, and only the import remembers the difference.
#ifndef PLUMB_IMPORT_FORMULAS_NARROW_FLOATS_H
#define PLUMB_IMPORT_FORMULAS_NARROW_FLOATS_H

#include "ir/builder.h"

// Which bit patterns are not numbers.
typedef enum plumb_specials {
  PLUMB_ALL_FINITE,
  PLUMB_IEEE_SPECIALS,
  PLUMB_NAN_IS_ALL_ONES,
  PLUMB_NAN_IS_NEGATIVE_ZERO,
} plumb_specials;

typedef struct plumb_narrow_float {
  const char *name;  // As MLIR spells it.
  // A format with no mantissa holds only powers of two. It has no sign and no zero either.
  int bits, mantissa, bias;
  double largest;
  plumb_specials specials;
} plumb_narrow_float;

enum {
  PLUMB_F8E4M3FN,
  PLUMB_F8E4M3FNUZ,
  PLUMB_F8E4M3B11FNUZ,
  PLUMB_F8E4M3,
  PLUMB_F8E5M2,
  PLUMB_F8E5M2FNUZ,
  PLUMB_F8E3M4,
  PLUMB_F8E8M0FNU,
  PLUMB_F6E2M3FN,
  PLUMB_F6E3M2FN,
  PLUMB_F4E2M1FN,
  PLUMB_NARROW_FLOAT_COUNT
};
extern const plumb_narrow_float plumb_narrow_floats[PLUMB_NARROW_FLOAT_COUNT];

double plumb_decode_narrow_float(const plumb_narrow_float *format, int pattern);
// The nearest value of the format, with ties to even, as bf16. Unless it is to `saturate`, a value
// that is too large becomes an infinity or a NaN, if the format has one.
MlirValue plumb_round_to_narrow_float(plumb_builder *b, MlirValue x,
                                      const plumb_narrow_float *format, bool saturate);
// Between the values and their bit patterns as u8. A NaN loses its payload.
MlirValue plumb_narrow_float_from_bits(plumb_builder *b, MlirValue bits,
                                       const plumb_narrow_float *format);
MlirValue plumb_narrow_float_to_bits(plumb_builder *b, MlirValue x,
                                     const plumb_narrow_float *format);

#endif
