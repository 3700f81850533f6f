// lower.h: from the graph to the tensor dialect, one node at a time.
#ifndef PLUMB_IMPORT_ONNX_LOWER_H
#define PLUMB_IMPORT_ONNX_LOWER_H

#include "import/import.h"
#include "import/onnx/graph.h"

plumb_imported plumb_lower_onnx(plumb_builder *b, onnx_model *model,
                                const plumb_import_request *request);

#endif
