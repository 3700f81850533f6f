// labels.h: a module has no strings and no maps, but a classifier's results often are those.
#ifndef PLUMB_IMPORT_ONNX_ML_LABELS_H
#define PLUMB_IMPORT_ONNX_ML_LABELS_H

#include "import/onnx/graph.h"

// Rewrites an ordered entry graph, so that an output of string labels gives their indices, and the
// output of a ZipMap its tensor. The metadata "labels.OUTPUT" lists the labels in JSON. Refuses a
// node that would compute on either.
void plumb_index_labels(plumb_builder *b, onnx_model *model, onnx_graph *graph);

#endif
