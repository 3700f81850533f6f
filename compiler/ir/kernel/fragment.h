// fragment.h: the kernel dialect's type for the operands of matrix units.
//
// A *fragment* is a small matrix that lies in the registers of a warp, which is 32 consecutive
// threads. An accumulator has 16 x 16 elements. A and B each have 16 rows that run along 8 words of
// K. A back end covers that shape with the instructions that its device has.
#ifndef PLUMB_IR_KERNEL_FRAGMENT_H
#define PLUMB_IR_KERNEL_FRAGMENT_H

#include "bridge/dialects.h"
#include "ir/builder.h"

enum { PLUMB_WARP_SIZE = 32, PLUMB_FRAGMENT_ROWS = 16, PLUMB_FRAGMENT_K = 8 };
// Of each thread. An operand's registers are words, and an accumulator's are its elements.
enum { PLUMB_OPERAND_REGISTERS = 4, PLUMB_ACCUMULATOR_REGISTERS = 8 };

typedef enum plumb_fragment_use { PLUMB_A, PLUMB_B, PLUMB_ACCUMULATOR } plumb_fragment_use;

typedef struct plumb_fragment {
  plumb_fragment_use use;
  plumb_type element;
} plumb_fragment;

static inline MlirType plumb_fragment_type(MlirContext context, plumb_fragment f) {
  return plumb_wrap_fragment(context, (int)f.use, (int)f.element);
}

static inline bool plumb_is_fragment(MlirValue x) {
  int use, element;
  return plumb_unwrap_fragment(mlirValueGetType(x), &use, &element);
}

static inline plumb_fragment plumb_fragment_of(MlirValue x) {
  int use = 0, element = 0;
  (void)plumb_unwrap_fragment(mlirValueGetType(x), &use, &element);
  return (plumb_fragment){.use = (plumb_fragment_use)use, .element = (plumb_type)element};
}

#endif
