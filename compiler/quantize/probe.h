// probe.h: the *probe* is a copy of the model that holds each layer in all the precisions that it
// might get. One more input selects among them, so a single compilation serves every measurement:
//
//   y = selection[layer] == int8 ? matmul in int8 : selection[layer] == int16 ? ... : matmul in f32
#ifndef PLUMB_QUANTIZE_PROBE_H
#define PLUMB_QUANTIZE_PROBE_H

#include "quantize/layers.h"

typedef unsigned plumb_precision_set;  // Bit i stands for plumb_layer_precision i.

// Each function of the probe takes the selection last, as i64 [layers] of plumb_layer_precision.
// With `emulates`, a narrow float is a rounding of the operands, which suits any processor.
MlirModule plumb_make_probe(plumb_builder *b, MlirModule module, const plumb_precision_set *offered,
                            bool emulates);

#endif
