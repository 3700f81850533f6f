// constants.c: the value of an attribute that holds elements.
#include <mlir-c/BuiltinAttributes.h>
#include <string.h>

#include "import/formulas/axes.h"
#include "import/mlir/scope.h"
#include "import/syntax/generic.h"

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

// MLIR gives each a byte, however few bits it has.
static const void *widen_floats(plumb_builder *b, const plumb_narrow_float *format,
                                const uint8_t *data, size_t count) {
  double values[UINT8_MAX + 1];
  for (int i = 0; i <= UINT8_MAX; i++)
    values[i] = plumb_decode_narrow_float(format, i % (1 << format->bits));
  void *wide = plumb_arena_array(b->arena, count, plumb_type_size(PLUMB_BF16));
  for (size_t i = 0; i < count; i++)
    plumb_number_store(PLUMB_BF16, wide, (int64_t)i, (plumb_number){.real = values[data[i]]});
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

// The elements of a global or of a constant op may be a weight. Those of any other attribute are
// not.
static bool may_be_weight(const mlir_node *node, const mlir_type *type) {
  const char *op = plumb_op_name(node->source), *last = strrchr(op, '.');
  bool is_constant = last && plumb_word_position(".constant .const", last) >= 0;
  bool is_plain =
      type->element == PLUMB_BOOL || (size_t)type->bits == 8 * plumb_type_size(type->element);
  return (is_constant || strstr(op, "global") || !node->op) && is_plain && !type->is_complex;
}

// A weight is named after its global, or its resource, or else the op. Scalars and wide integers
// are mostly a part of the program, and stay embedded unless they are a global.
static void name_weight(const mlir_node *node, plumb_literal *literal) {
  const char *global = plumb_string_of(plumb_attribute_of(node->source, "global"));
  size_t count = plumb_literal_count(node->b, literal);
  bool is_quantized = literal->type != PLUMB_BOOL && literal->rank > 1 && count > 1 &&
                      plumb_type_size(literal->type) <= sizeof(int16_t);
  bool is_trained = plumb_is_float(literal->type) ? *global || count > 1 : is_quantized;
  literal->stays_embedded = !is_trained;
  const char *own = node->name + strlen(node->scope->prefix);
  if (*global) literal->name = global;
  else if (!literal->name && is_trained && !literal->splat) literal->name = own + (*own == '%');
}

static mlir_value read_elements(const mlir_node *node, MlirAttribute elements,
                                const mlir_type *type) {
  plumb_builder *b = node->b;
  size_t bytes = (size_t)(type->bits + 7) / 8 * (type->is_complex ? 2 : 1);
  plumb_literal literal =
      plumb_read_elements(b, node->scope->lowering->text, elements, type->element, bytes);
  bool is_weight = may_be_weight(node, type);
  if (literal.scope && !is_weight)
    plumb_unsupported(b, "parameter '%s' cannot be an attribute, or have the type %s", literal.name,
                      type->text);
  if (!is_weight) literal.name = NULL;
  else if (!node->op) literal.stays_embedded = true;  // It is the initial value of a variable.
  else if (!literal.scope) name_weight(node, &literal);
  if (type->is_complex) return read_complex(b, &literal);
  size_t count = literal.splat ? 1 : plumb_literal_count(b, &literal);
  if (type->narrow_float) literal.data = widen_floats(b, type->narrow_float, literal.data, count);
  else if (type->element != PLUMB_BOOL && (size_t)type->bits != 8 * plumb_type_size(type->element))
    literal.data = widen_integers(b, type, literal.data, count);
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
