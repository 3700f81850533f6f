// layers.h: the matmuls, convolutions and attentions of a simplified module, whose precisions can
// be chosen one by one.
#ifndef PLUMB_QUANTIZE_LAYERS_H
#define PLUMB_QUANTIZE_LAYERS_H

#include "ir/tensor/layer_precision.h"

typedef struct plumb_layer {
  // Its source node's, made printable. It has a number after it if an earlier layer has the same,
  // and the function's name before it if the module has several.
  const char *name;
  const char *function;
  // One for each version of its function that has it. That of an attention is its second matmul.
  PLUMB_LIST(MlirOperation) ops;
} plumb_layer;

typedef PLUMB_LIST(plumb_layer) plumb_layers;

// In the module's order. A copy of the module has the same list.
plumb_layers plumb_find_layers(plumb_builder *b, MlirModule module);
// Those of one version of a function, with `prefix` before their names.
plumb_layers plumb_find_layers_of(plumb_builder *b, MlirOperation version, const char *prefix);
void plumb_mark_layer(const plumb_layer *layer, plumb_layer_precision precision);

#endif
