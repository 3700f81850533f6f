// types.h: the types that an MLIR model declares, in Plumb's terms.
#ifndef PLUMB_IMPORT_MLIR_TYPES_H
#define PLUMB_IMPORT_MLIR_TYPES_H

#include "import/formulas/narrow_floats.h"
#include "import/signature.h"

typedef struct mlir_type {
  // What holds an element: the next wider integer for i4 or i48, i64 for `index`, the storage of a
  // quantised type, bf16 for a narrow float, and each half of a complex one. PLUMB_NO_TYPE if
  // nothing does.
  plumb_type element;
  int bits;  // Of an element, or of a half, as declared.
  bool is_complex, is_quantized;
  const plumb_narrow_float *narrow_float;  // Set for a float of 8 bits or fewer.
  bool is_signless;      // iN or `index`, as opposed to siN, uiN and quantised types.
  bool is_tensor;        // Or a scalar. False for a tuple, a token or a dialect's own type.
  int rank;              // Or PLUMB_UNKNOWN,
  const int64_t *sizes;  // as any of these may be.
  const char *text;      // The element type as written, or the whole type if it has none.
} mlir_type;

mlir_type plumb_read_type(plumb_builder *b, MlirType type);
// Refuses a type whose elements nothing holds.
plumb_type plumb_held_element(plumb_builder *b, const mlir_type *type);
// x as the type, in the type that holds that. An integer such as i4 saturates and wraps at its own
// width, and not at its holder's.
MlirValue plumb_mlir_convert(plumb_builder *b, MlirValue x, const mlir_type *type);

#endif
