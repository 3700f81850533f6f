#include "import/mlir/types.h"

#include <math.h>
#include <mlir-c/BuiltinTypes.h>
#include <stdlib.h>

#include "import/formulas/elementwise.h"
#include "import/formulas/expression.h"
#include "import/syntax/generic.h"
#include "import/syntax/parse.h"
#include "ir/tensor/functions.h"

// "i8", "si8", "ui8", or "u8" as quantised types spell it.
static void read_integer(plumb_token name, mlir_type *type) {
  static const plumb_type holders[][2] = {
      {PLUMB_I8, PLUMB_U8}, {PLUMB_I16, PLUMB_U16}, {PLUMB_I32, PLUMB_U32}, {PLUMB_I64, PLUMB_U64}};
  size_t letters = plumb_token_begins(name, "si") || plumb_token_begins(name, "ui") ? 2 : 1;
  if (letters == 1 && !plumb_token_begins(name, "i") && !plumb_token_begins(name, "u")) return;
  long bits = strtol(name.start + letters, NULL, 10);
  if (bits < 2 || bits > 64) return;
  type->element = holders[(bits > 8) + (bits > 16) + (bits > 32)][*name.start == 'u'];
  type->bits = (int)bits;
}

static void read_narrow_float(plumb_token name, mlir_type *type) {
  for (size_t i = 0; i < PLUMB_NARROW_FLOAT_COUNT; i++) {
    if (!plumb_token_is(name, plumb_narrow_floats[i].name)) continue;
    type->narrow_float = &plumb_narrow_floats[i];
    type->element = PLUMB_BF16;
    type->bits = type->narrow_float->bits;
  }
}

static void read_element(mlir_type *type, plumb_scanner text) {
  plumb_token name = plumb_next_token(&text);
  type->is_complex = plumb_token_is(name, "complex");
  type->is_quantized = plumb_token_is(name, "!quant.uniform");
  if (type->is_complex || type->is_quantized) {
    (void)plumb_next_token(&text);
    name = plumb_next_token(&text);
  }
  type->element = plumb_token_is(name, "index") ? PLUMB_I64 : plumb_type_named(name);
  type->bits = type->element == PLUMB_BOOL ? 1 : 8 * (int)plumb_type_size(type->element);
  if (!type->element) read_integer(name, type);
  if (!type->is_complex && !type->is_quantized) read_narrow_float(name, type);
  type->is_signless =
      plumb_type_kind(type->element) == PLUMB_SIGNED && !type->is_quantized && *name.start == 'i';
  if (type->is_complex && !plumb_is_float(type->element)) type->element = PLUMB_NO_TYPE;
}

static const int64_t *read_sizes(plumb_builder *b, MlirType tensor, int rank) {
  int64_t *sizes = PLUMB_NEW(b->arena, int64_t, (size_t)rank);
  for (int axis = 0; axis < rank; axis++) {
    sizes[axis] = mlirShapedTypeIsDynamicDim(tensor, axis) ? PLUMB_UNKNOWN
                                                           : mlirShapedTypeGetDimSize(tensor, axis);
    if (sizes[axis] > PLUMB_MAX_ELEMENTS)
      plumb_unsupported(b, "a declared size is beyond the limit of 2^48 elements");
  }
  return sizes;
}

// Read from the printed form, which is the same whether or not the type's dialect is loaded.
mlir_type plumb_read_type(plumb_builder *b, MlirType type) {
  bool is_tensor = mlirTypeIsATensor(type);
  mlir_type read = {.text =
                        plumb_type_text(b, is_tensor ? mlirShapedTypeGetElementType(type) : type)};
  read_element(&read, plumb_scan_string(read.text));
  read.is_tensor = is_tensor || read.element;
  if (!is_tensor) return read;
  read.rank = mlirShapedTypeHasRank(type) ? (int)mlirShapedTypeGetRank(type) : PLUMB_UNKNOWN;
  if (read.rank > PLUMB_RANK_LIMIT)
    plumb_unsupported(b, "a tensor has rank %d, and the limit is %d", read.rank, PLUMB_RANK_LIMIT);
  if (read.rank > 0) read.sizes = read_sizes(b, type, read.rank);
  return read;
}

plumb_type plumb_held_element(plumb_builder *b, const mlir_type *type) {
  if (!type->element) plumb_unsupported(b, "values of type %.80s are not supported", type->text);
  return type->element;
}

MlirValue plumb_mlir_convert(plumb_builder *b, MlirValue x, const mlir_type *type) {
  if (type->narrow_float) return plumb_round_to_narrow_float(b, x, type->narrow_float, false);
  MlirValue y = plumb_cast(b, x, plumb_held_element(b, type));
  int spare = 8 * (int)plumb_type_size(type->element) - type->bits;
  if (spare <= 0 || type->element == PLUMB_BOOL) return y;
  if (!plumb_is_float(plumb_type_of(b, x)))
    return plumb_express(b, "y, spare: y << spare >> spare",
                         (MlirValue[]){y, plumb_like(b, y, spare)});
  bool is_signed = plumb_type_kind(type->element) == PLUMB_SIGNED;
  double end = ldexp(1, type->bits - is_signed);
  return plumb_clamp(b, y, is_signed ? -end : 0, end - 1);
}
