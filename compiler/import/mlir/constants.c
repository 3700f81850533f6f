// constants.c: the value of an attribute that holds elements.
#include <mlir-c/BuiltinAttributes.h>
#include <string.h>

#include "import/formulas/axes.h"
#include "import/mlir/scope.h"

// MLIR keeps an integer in the fewest whole bytes, and does not extend its sign.
static const void *widen_integers(plumb_builder *b, const mlir_type *type, const char *data,
                                  size_t count) {
  size_t bytes = (size_t)(type->bits + 7) / 8;
  uint64_t top = (uint64_t)1 << (type->bits - 1);
  uint64_t sign = plumb_type_kind(type->element) == PLUMB_SIGNED ? top : 0;
  void *wide = plumb_arena_array(b->arena, count, plumb_type_size(type->element));
  for (size_t i = 0; i < count; i++) {
    uint64_t bits = 0;
    memcpy(&bits, data + i * bytes, bytes);
    int64_t value = (int64_t)(((bits & (2 * top - 1)) ^ sign) - sign);
    plumb_number_store(type->element, wide, (int64_t)i, (plumb_number){.integer = value});
  }
  return wide;
}

static mlir_value read_complex(plumb_builder *b, const plumb_literal *literal) {
  int64_t count = literal->splat ? 1 : (int64_t)plumb_literal_count(b, literal);
  plumb_shape shape = plumb_static_shape(b, literal->rank, literal->sizes);
  plumb_shape pairs = plumb_static_shape(b, 2, (int64_t[]){count, 2});
  MlirValue both = plumb_constant(b, literal->type, &pairs, literal->data), halves[2];
  for (int i = 0; i < 2; i++) {
    MlirValue half = plumb_at(b, both, 1, plumb_dim_of(b, i));
    half = plumb_reshape(b, half, literal->splat ? &(plumb_shape){0} : &shape);
    halves[i] = plumb_broadcast(b, half, &shape);
  }
  return (mlir_value){halves[0], halves[1]};
}

static mlir_value read_elements(const mlir_node *node, MlirAttribute elements,
                                const mlir_type *type) {
  plumb_builder *b = node->b;
  size_t bytes = (size_t)(type->bits + 7) / 8 * (type->is_complex ? 2 : 1);
  plumb_literal literal =
      plumb_read_elements(b, node->scope->lowering->text, elements, type->element, bytes);
  if (type->is_complex) return read_complex(b, &literal);
  if (type->element != PLUMB_BOOL && (size_t)type->bits != 8 * plumb_type_size(type->element))
    literal.data =
        widen_integers(b, type, literal.data, literal.splat ? 1 : plumb_literal_count(b, &literal));
  return (mlir_value){plumb_literal_value(b, &literal)};
}

mlir_value plumb_mlir_constant(const mlir_node *node, MlirAttribute elements) {
  plumb_builder *b = node->b;
  mlir_type type = plumb_read_type(b, mlirAttributeGetType(elements));
  plumb_type held = plumb_held_element(b, &type);
  plumb_type computed = plumb_computed_type(node->scope->lowering->options, held);
  if (plumb_is_integer(elements))
    return (mlir_value){plumb_integer(b, computed, plumb_integer_of(elements))};
  if (mlirAttributeIsAFloat(elements))
    return (mlir_value){plumb_real(b, computed, mlirFloatAttrGetValueDouble(elements))};
  mlir_value value = read_elements(node, elements, &type);
  value.tensor = plumb_cast(b, value.tensor, computed);
  if (value.imaginary.ptr) value.imaginary = plumb_cast(b, value.imaginary, computed);
  return value;
}
