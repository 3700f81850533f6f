// keys.h: floats as integers that have the same order. Both zeros have the key 0, and neighbouring
// floats have neighbouring keys, so `x < t` is `key(x) <= key(t) - 1`. Comparing keys is also exact
// on a GPU that flushes subnormals.
#ifndef PLUMB_IMPORT_ONNX_ML_KEYS_H
#define PLUMB_IMPORT_ONNX_ML_KEYS_H

#include "ir/tensor/tensor.h"

// The keys of f64 are i64, and those of f32 are i32.
plumb_type plumb_key_type(plumb_type type);
// The key of the largest float of `type` that is at most `value`, and of the smallest that is at
// least `value`, which must not be NaN.
int64_t plumb_floor_key(plumb_type type, double value);
int64_t plumb_ceil_key(plumb_type type, double value);
// The keys of x, which is f32 or f64, with `missing` in place of each NaN.
MlirValue plumb_keys_of(plumb_builder *b, MlirValue x, MlirValue missing);

#endif
