#include "import/onnx/elements.h"

#include "import/formulas/elementwise.h"

static const onnx_element elements[] = {
    {"unknown"},
    {"float", PLUMB_F32},
    {"uint8", PLUMB_U8},
    {"int8", PLUMB_I8},
    {"uint16", PLUMB_U16},
    {"int16", PLUMB_I16},
    {"int32", PLUMB_I32},
    {"int64", PLUMB_I64},
    {"string"},
    {"bool", PLUMB_BOOL},
    {"float16", PLUMB_F16},
    {"double", PLUMB_F64},
    {"uint32", PLUMB_U32},
    {"uint64", PLUMB_U64},
    {"complex64"},
    {"complex128"},
    {"bfloat16", PLUMB_BF16},
    {"float8e4m3fn", PLUMB_BF16, 8, .narrow_float = &plumb_narrow_floats[PLUMB_F8E4M3FN]},
    {"float8e4m3fnuz", PLUMB_BF16, 8, .narrow_float = &plumb_narrow_floats[PLUMB_F8E4M3FNUZ]},
    {"float8e5m2", PLUMB_BF16, 8, .narrow_float = &plumb_narrow_floats[PLUMB_F8E5M2]},
    {"float8e5m2fnuz", PLUMB_BF16, 8, .narrow_float = &plumb_narrow_floats[PLUMB_F8E5M2FNUZ]},
    {"uint4", PLUMB_U8, 4, 0, 15},
    {"int4", PLUMB_I8, 4, -8, 7},
    {"float4e2m1", PLUMB_BF16, 4, .narrow_float = &plumb_narrow_floats[PLUMB_F4E2M1FN]},
    {"float8e8m0"},
    {"uint2", PLUMB_U8, 2, 0, 3},
    {"int2", PLUMB_I8, 2, -2, 1},
    {"float6e2m3"},
    {"float6e3m2"},
};

const onnx_element *plumb_onnx_element(int64_t code) {
  return &elements[(uint64_t)code < PLUMB_COUNT(elements) ? code : 0];
}

int plumb_onnx_code(plumb_type type) {
  int code = 0;
  while (elements[code].type != type) code++;
  return code;
}

static plumb_number decode(const onnx_element *element, int pattern) {
  if (element->narrow_float)
    return (plumb_number){.real = plumb_decode_narrow_float(element->narrow_float, pattern)};
  return (plumb_number){.integer =
                            pattern > element->high ? pattern - (1 << element->bits) : pattern};
}

void *plumb_unpack_narrow(plumb_arena *arena, const onnx_element *element, const void *packed,
                          size_t count) {
  plumb_number meanings[256];
  int patterns = 1 << element->bits;
  for (int pattern = 0; pattern < patterns; pattern++) meanings[pattern] = decode(element, pattern);
  void *data = plumb_arena_array(arena, count, plumb_type_size(element->type));
  for (size_t i = 0, bit = 0; i < count; i++, bit += (size_t)element->bits) {
    int pattern = (((const uint8_t *)packed)[bit / 8] >> bit % 8) & (patterns - 1);
    plumb_number_store(element->type, data, (int64_t)i, meanings[pattern]);
  }
  return data;
}

MlirValue plumb_cast_to_narrow(plumb_builder *b, MlirValue x, const onnx_element *element,
                               bool saturate) {
  if (element->narrow_float)
    return plumb_round_to_narrow_float(b, x, element->narrow_float, saturate);
  // Integers keep their low bits, and shifting back extends the sign.
  MlirValue byte = plumb_cast(b, plumb_cast(b, x, PLUMB_I64), element->type);
  MlirValue high = plumb_binary_with(b, PLUMB_SHIFT_LEFT, byte, 8 - element->bits);
  return plumb_binary_with(b, PLUMB_SHIFT_RIGHT, high, 8 - element->bits);
}
