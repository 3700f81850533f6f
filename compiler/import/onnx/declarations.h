// declarations.h: what --keep-declarations adds to a module's metadata.
//
// A module's signature has the shapes that the compiler has worked out. A program that was written
// for ONNX Runtime may depend on the names that the model gave to their dimensions instead:
//   {"dimensions": {"present": ["batch", null, "past + sequence", null]}, "properties": ["author"]}
// The properties are those of the metadata that come from the model's `metadata_props`. With
// --parameters, "initializers" lists the names that a file could have replaced.
#ifndef PLUMB_IMPORT_ONNX_DECLARATIONS_H
#define PLUMB_IMPORT_ONNX_DECLARATIONS_H

#include "import/onnx/graph.h"

// Call it before anything has changed the model's ports or added to its metadata.
void plumb_keep_declarations(plumb_builder *b, onnx_model *model);

#endif
