// read.h: the two readers of ONNX. Weights point into the file or into the builder's arena.
#ifndef PLUMB_IMPORT_ONNX_READ_READ_H
#define PLUMB_IMPORT_ONNX_READ_READ_H

#include "import/import.h"
#include "import/onnx/graph.h"

onnx_model *plumb_read_onnx(plumb_builder *b, const plumb_import_request *request);
onnx_model *plumb_read_torch_onnx(plumb_builder *b, plumb_bytes text);

#endif
