// elements.h: ONNX's element types. Those that Plumb lacks, such as int4 and float8, are *narrow*:
// their values are held exactly in a wider type, and only the import remembers the difference.
#ifndef PLUMB_IMPORT_ONNX_ELEMENTS_H
#define PLUMB_IMPORT_ONNX_ELEMENTS_H

#include "import/formulas/narrow_floats.h"

typedef struct onnx_element {
  const char *name;
  plumb_type type;   // That holds it, or PLUMB_NO_TYPE if none does.
  int bits;          // This and the rest are set only for narrow types.
  double low, high;  // Of an integer.
  const plumb_narrow_float *narrow_float;
} onnx_element;

// Never NULL: an unknown code has no type.
const onnx_element *plumb_onnx_element(int64_t code);
int plumb_onnx_code(plumb_type type);

// Narrow elements, packed as in a file, in the type that holds them.
void *plumb_unpack_narrow(plumb_arena *arena, const onnx_element *element, const void *packed,
                          size_t count);
// x converted to the element type, in the type that holds that.
MlirValue plumb_cast_to_narrow(plumb_builder *b, MlirValue x, const onnx_element *element,
                               bool saturate);

#endif
