// single_rounding.h: the rescales in which other runtimes round once, although a TOSA model asks
// them to round twice. TOSA's converters round twice wherever TFLite did, and its successors, such
// as LiteRT, no longer do in some layers.
//
// --rescale-rounding applies these choices, and plumb-diagnose tries them.
#ifndef PLUMB_IR_TENSOR_SINGLE_ROUNDING_H
#define PLUMB_IR_TENSOR_SINGLE_ROUNDING_H

#include "ir/tensor/tensor.h"

// Classes of rescales, by what they follow. These are bits.
typedef enum plumb_rescales {
  PLUMB_NO_RESCALES = 0,
  PLUMB_AFTER_DENSE = 1,  // A matmul with no batch, or a convolution of single pixels.
  PLUMB_AFTER_CONV = 2,   // Any other convolution.
  PLUMB_ELSEWHERE = 4,
} plumb_rescales;
// The class of a rescale that has this source.
plumb_rescales plumb_class_of_rescaled(plumb_builder *b, MlirValue source);

typedef struct plumb_single_rounding {
  const char *name;  // A value of --rescale-rounding.
  plumb_rescales rescales;
  const char *where;  // For a sentence.
} plumb_single_rounding;
enum { PLUMB_SINGLE_ROUNDING_COUNT = 3 };
extern const plumb_single_rounding plumb_single_roundings[PLUMB_SINGLE_ROUNDING_COUNT];
// The rescales that round once under this name. NULL and any other name have none.
plumb_rescales plumb_singly_rounded(const char *name);

#endif
