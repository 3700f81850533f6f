// format.h: which format a model is in, told from its content.
#ifndef PLUMB_IMPORT_FORMAT_H
#define PLUMB_IMPORT_FORMAT_H

#include "ir/builder.h"
#include "module/description.h"

typedef enum plumb_model_format {
  PLUMB_FORMAT_ONNX,
  PLUMB_FORMAT_TORCH_ONNX,
  PLUMB_FORMAT_STABLEHLO,  // Or MHLO.
  PLUMB_FORMAT_TOSA,       // Text or bytecode.
  PLUMB_FORMAT_IR,         // Plumb's own, as text.
} plumb_model_format;

// The file without a byte-order mark. UTF-16, which PowerShell's `>` writes, becomes UTF-8.
plumb_bytes plumb_decoded_model(plumb_builder *b, plumb_bytes file);
// Refuses anything else, saying what it seems to be.
plumb_model_format plumb_detect_format(plumb_builder *b, plumb_bytes model);

#endif
