// elements.c: the elements of a parsed constant.
#include <mlir-c/BuiltinAttributes.h>
#include <mlir-c/BuiltinTypes.h>
#include <string.h>

#include "bridge/reading.h"
#include "import/syntax/generic.h"
#include "import/syntax/parse.h"
#include "import/syntax/weights.h"

// They may be one element for all, and may pack booleans eight to a byte.
static void read_bytes(plumb_builder *b, plumb_bytes given, size_t bytes, plumb_literal *literal) {
  size_t count = plumb_literal_count(b, literal);
  literal->data = given.data;
  if (given.size == count * bytes) return;
  if (literal->type == PLUMB_BOOL && given.size == (count + 7) / 8) {
    bool *values = PLUMB_NEW(b->arena, bool, count);
    for (size_t i = 0; i < count; i++)
      values[i] = ((const uint8_t *)given.data)[i / 8] >> i % 8 & 1;
    literal->data = values;
    return;
  }
  literal->splat = true;
  if (given.size != bytes)
    plumb_refuse(b, "the constant has %zu bytes, but its type needs %zu", given.size,
                 count * bytes);
}

// MLIR parses a blob that is missing or has the wrong length without complaint.
static void read_resource(plumb_builder *b, const plumb_parsed_text *text, MlirAttribute resource,
                          size_t bytes, plumb_literal *literal) {
  MlirStringRef blob = plumb_resource_blob(resource);
  const char *name = plumb_copy_ref(b, plumb_resource_name(resource));
  const plumb_bytes *taken = plumb_taken_weight(&text->weights, name);
  size_t needed = bytes * plumb_literal_count(b, literal);
  literal->data = needed ? blob.data : "";
  if (taken) read_bytes(b, *taken, bytes, literal);
  if (taken || !needed) return;
  literal->name = name;
  if (!blob.data)
    plumb_refuse(b,
                 "the text lacks the weights of resource '%s'; print it in full, with no "
                 "large_elements_limit and no --mlir-elide-* flag",
                 name);
  if (blob.length != needed)
    plumb_refuse(b, "resource '%s' has %zu bytes, but its type needs %zu", name, blob.length,
                 needed);
}

// MLIR's bytecode reader does not compare a constant's length with its type either.
static void read_dense(plumb_builder *b, MlirAttribute dense, size_t bytes,
                       plumb_literal *literal) {
  MlirStringRef given = plumb_dense_bytes(dense);
  literal->data = "";
  if (!plumb_literal_count(b, literal)) return;
  if (!given.data) plumb_refuse(b, "a constant of this type must be written in hexadecimal");
  literal->splat = mlirDenseElementsAttrIsSplat(dense) && given.length == bytes;
  if (literal->splat) literal->data = given.data;
  else read_bytes(b, (plumb_bytes){given.data, given.length}, bytes, literal);
}

bool plumb_is_named_parameter(MlirAttribute a) {
  if (!a.ptr || !mlirAttributeIsAOpaque(a)) return false;
  MlirStringRef text = mlirOpaqueAttrGetData(a);
  plumb_scanner scanner = {text.data, text.data + text.length};
  return plumb_token_is(plumb_peek_token(scanner), "parameter.named");
}

static const char *parameter_string(plumb_builder *b, MlirAttribute parameter, plumb_token token) {
  MlirAttribute string = {0};
  if (plumb_token_begins(token, "\""))
    string =
        mlirAttributeParseGet(mlirAttributeGetContext(parameter),
                              plumb_ref(plumb_arena_copy(b->arena, token.start, token.length)));
  if (!string.ptr || !mlirAttributeIsAString(string))
    plumb_refuse(b, "a parameter must be named as <\"scope\"::\"name\"> or <\"name\">");
  return plumb_copy_ref(b, mlirStringAttrGetValue(string));
}

// IREE's #stream.parameter.named<"scope"::"name">, or its #flow one. The scope may be left out.
static void read_parameter(plumb_builder *b, MlirAttribute parameter, plumb_literal *literal) {
  MlirStringRef text = mlirOpaqueAttrGetData(parameter);
  plumb_scanner scanner = {text.data, text.data + text.length};
  plumb_token tokens[6];  // parameter.named < "scope" : : "name"
  for (size_t i = 0; i < PLUMB_COUNT(tokens); i++) tokens[i] = plumb_next_token(&scanner);
  bool has_scope = plumb_token_is(tokens[3], ":");
  literal->scope = has_scope ? parameter_string(b, parameter, tokens[2]) : "";
  literal->name = parameter_string(b, parameter, tokens[has_scope ? 5 : 2]);
}

plumb_literal plumb_read_elements(plumb_builder *b, const plumb_parsed_text *text,
                                  MlirAttribute elements, plumb_type element, size_t bytes) {
  MlirType type = mlirAttributeGetType(elements);
  bool resource = mlirAttributeIsADenseResourceElements(elements);
  bool parameter = plumb_is_named_parameter(elements) && mlirTypeIsARankedTensor(type);
  if ((!resource && !parameter && !mlirAttributeIsADenseElements(elements)) ||
      !mlirShapedTypeHasStaticShape(type))
    plumb_unsupported(b, "a constant must be dense and have a static shape");
  plumb_literal literal = {element, (int)mlirShapedTypeGetRank(type)};
  int64_t *sizes = PLUMB_NEW(b->arena, int64_t, (size_t)literal.rank);
  for (int axis = 0; axis < literal.rank; axis++)
    sizes[axis] = mlirShapedTypeGetDimSize(type, axis);
  literal.sizes = sizes;
  if (parameter) read_parameter(b, elements, &literal);
  else if (resource) read_resource(b, text, elements, bytes, &literal);
  else read_dense(b, elements, bytes, &literal);
  return literal;
}

plumb_literal plumb_read_literal(plumb_builder *b, const plumb_parsed_text *text,
                                 MlirAttribute elements) {
  const char *name =
      plumb_type_text(b, mlirShapedTypeGetElementType(mlirAttributeGetType(elements)));
  plumb_type type = plumb_type_named(plumb_peek_token(plumb_scan_string(name)));
  if (!type) plumb_unsupported(b, "constants of type %s are not supported", name);
  return plumb_read_elements(b, text, elements, type, plumb_type_size(type));
}
