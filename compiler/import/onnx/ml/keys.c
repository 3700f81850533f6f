#include "import/onnx/ml/keys.h"

#include <math.h>
#include <string.h>

plumb_type plumb_key_type(plumb_type type) { return type == PLUMB_F64 ? PLUMB_I64 : PLUMB_I32; }

int64_t plumb_floor_key(plumb_type type, double value) {
  if (type == PLUMB_F64) {
    int64_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits < 0 ? -(bits & INT64_MAX) : bits;
  }
  float nearest = (float)value;
  int32_t bits;
  memcpy(&bits, &nearest, sizeof bits);
  return (int64_t)(bits < 0 ? -(bits & INT32_MAX) : bits) - (nearest > value);
}

int64_t plumb_ceil_key(plumb_type type, double value) { return -plumb_floor_key(type, -value); }

MlirValue plumb_keys_of(plumb_builder *b, MlirValue x, MlirValue missing) {
  plumb_type type = plumb_type_of(b, x), key = plumb_key_type(type);
  MlirValue bits = plumb_map(b, PLUMB_BITCAST, key, &x);
  MlirValue magnitude = plumb_binary(
      b, PLUMB_AND, bits, plumb_integer(b, key, key == PLUMB_I64 ? INT64_MAX : INT32_MAX));
  MlirValue is_negative = plumb_binary_with(b, PLUMB_LESS, bits, 0);
  MlirValue keys = plumb_select(b, is_negative, plumb_unary(b, PLUMB_NEG, magnitude), magnitude);
  MlirValue infinity = plumb_integer(b, key, plumb_floor_key(type, INFINITY));
  return plumb_select(b, plumb_binary(b, PLUMB_LESS, infinity, magnitude), missing, keys);
}
