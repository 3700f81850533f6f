#include "import/syntax/parse.h"

#include <mlir-c/BuiltinAttributes.h>
#include <mlir-c/BuiltinTypes.h>
#include <mlir-c/Diagnostics.h>
#include <mlir-c/Dialect/Func.h>
#include <string.h>

#include "bridge/resources.h"
#include "import/syntax/generic.h"

// MLIR calls a text in memory "-". Any other file's name comes from a `loc` in the text.
static bool is_in_text(MlirLocation loc) {
  return mlirLocationIsAFileLineColRange(loc) &&
         mlirStringRefEqual(mlirIdentifierStr(mlirLocationFileLineColRangeGetFilename(loc)),
                            plumb_ref("-"));
}

static MlirLogicalResult keep_first_error(MlirDiagnostic diagnostic, void *user) {
  plumb_text *error = user;
  if (error->length || mlirDiagnosticGetSeverity(diagnostic) != MlirDiagnosticError)
    return mlirLogicalResultSuccess();
  MlirLocation loc = mlirDiagnosticGetLocation(diagnostic);
  if (is_in_text(loc))
    plumb_print(error, "line %d: ", mlirLocationFileLineColRangeGetStartLine(loc));
  mlirDiagnosticPrint(diagnostic, plumb_append_ref, error);
  return mlirLogicalResultSuccess();
}

static void destroy_context(void *context) { mlirContextDestroy((MlirContext){context}); }
static void destroy_module(void *module) { mlirModuleDestroy((MlirModule){module}); }

static MlirModule parse_module(plumb_builder *b, MlirStringRef source, const plumb_syntax *syntax) {
  MlirContext context = mlirContextCreateWithThreading(false);
  plumb_arena_defer(b->arena, destroy_context, context.ptr);
  mlirContextSetAllowUnregisteredDialects(context, true);
  mlirDialectHandleLoadDialect(mlirGetDialectHandle__func__(), context);
  for (size_t i = 0; syntax->dialects[i]; i++)
    mlirDialectHandleLoadDialect(syntax->dialects[i](), context);
  plumb_text error = {.arena = b->arena};
  MlirDiagnosticHandlerID handler =
      mlirContextAttachDiagnosticHandler(context, keep_first_error, &error, NULL);
  MlirModule module = mlirModuleCreateParse(context, source);
  mlirContextDetachDiagnosticHandler(context, handler);
  const char *message = plumb_string(&error);
  if (mlirModuleIsNull(module)) plumb_refuse(b, "%.*s", (int)strcspn(message, "\n"), message);
  plumb_arena_defer(b->arena, destroy_module, (void *)module.ptr);
  return module;
}

plumb_parsed_text plumb_parse_text(plumb_builder *b, plumb_bytes text, const plumb_syntax *syntax) {
  plumb_text generic = plumb_rewrite_text(b, text, syntax->tables);
  plumb_parsed_text parsed = {
      parse_module(b, mlirStringRefCreate(plumb_string(&generic), generic.length), syntax)};
  for (const char *at = generic.data, *end = at + generic.length; at < end;) {
    const char *line_end = memchr(at, '\n', (size_t)(end - at));
    line_end = line_end ? line_end + 1 : end;
    PLUMB_PUSH(b->arena, parsed.lines, (plumb_scanner){at, line_end});
    at = line_end;
  }
  return parsed;
}

bool plumb_is_bytecode(plumb_bytes model) {
  return model.size >= 4 && !memcmp(model.data, "ML\xefR", 4);
}

// The copy ends in the zero that MLIR expects.
plumb_parsed_text plumb_parse_bytecode(plumb_builder *b, plumb_bytes bytecode,
                                       const plumb_syntax *syntax) {
  const char *copy = plumb_arena_copy(b->arena, bytecode.data, bytecode.size);
  return (plumb_parsed_text){parse_module(b, mlirStringRefCreate(copy, bytecode.size), syntax)};
}

// An argument's location is its name, and an operation's follows the name of its results.
static const char *name_at(plumb_builder *b, plumb_scanner line, unsigned column) {
  if (!column || column > (size_t)(line.end - line.at)) return NULL;
  const char *start = line.at + column - 1;
  while (start > line.at && *start != '%') start--;
  plumb_token name = plumb_peek_token((plumb_scanner){start, line.end});
  return *start == '%' ? plumb_arena_copy(b->arena, name.start, name.length) : NULL;
}

plumb_text_place plumb_place_of(plumb_builder *b, const plumb_parsed_text *text, MlirLocation loc) {
  plumb_text_place place = {0};
  if (mlirLocationIsAName(loc))
    place.name = plumb_copy_ref(b, mlirIdentifierStr(mlirLocationNameGetName(loc)));
  if (!is_in_text(loc)) return place;
  place.line = (unsigned)mlirLocationFileLineColRangeGetStartLine(loc);
  place.column = (unsigned)mlirLocationFileLineColRangeGetStartColumn(loc);
  if (place.line && place.line <= text->lines.count)
    place.name = name_at(b, text->lines.items[place.line - 1], place.column);
  return place;
}

plumb_type plumb_type_named(plumb_token name) {
  if (plumb_token_begins(name, "si")) name = (plumb_token){name.start + 1, name.length - 1};
  for (plumb_type type = PLUMB_BOOL; type <= PLUMB_F64; type++)
    if (plumb_token_is(name, plumb_type_name(type))) return type;
  return PLUMB_NO_TYPE;
}

// MLIR parses a blob that is missing or has the wrong length without complaint.
static const void *read_resource(plumb_builder *b, MlirAttribute resource, size_t bytes) {
  MlirStringRef blob = plumb_resource_blob(resource);
  const char *name = plumb_copy_ref(b, plumb_resource_name(resource));
  if (!bytes) return "";
  if (!blob.data) plumb_refuse(b, "the text lacks the weights of resource '%s'", name);
  if (blob.length != bytes)
    plumb_refuse(b, "resource '%s' has %zu bytes, but its type needs %zu", name, blob.length,
                 bytes);
  return blob.data;
}

// MLIR packs them eight to a byte.
static const void *read_booleans(plumb_builder *b, MlirAttribute dense, size_t count) {
  bool *values = PLUMB_NEW(b->arena, bool, count);
  for (size_t i = 0; i < count; i++)
    values[i] = mlirDenseElementsAttrGetBoolValue(dense, (intptr_t)i);
  return values;
}

plumb_literal plumb_read_elements(plumb_builder *b, MlirAttribute elements, plumb_type element,
                                  size_t bytes) {
  MlirType type = mlirAttributeGetType(elements);
  bool resource = mlirAttributeIsADenseResourceElements(elements);
  if ((!resource && !mlirAttributeIsADenseElements(elements)) ||
      !mlirShapedTypeHasStaticShape(type))
    plumb_unsupported(b, "a constant must be dense and have a static shape");
  plumb_literal literal = {element, (int)mlirShapedTypeGetRank(type)};
  int64_t *sizes = PLUMB_NEW(b->arena, int64_t, (size_t)literal.rank);
  for (int axis = 0; axis < literal.rank; axis++)
    sizes[axis] = mlirShapedTypeGetDimSize(type, axis);
  literal.sizes = sizes;
  size_t count = plumb_literal_count(b, &literal);
  literal.splat = !resource && count && mlirDenseElementsAttrIsSplat(elements);
  if (resource) literal.data = read_resource(b, elements, count * bytes);
  else if (literal.type == PLUMB_BOOL || !count)
    literal.data = read_booleans(b, elements, literal.splat ? 1 : count);
  else literal.data = mlirDenseElementsAttrGetRawData(elements);
  return literal;
}

plumb_literal plumb_read_literal(plumb_builder *b, MlirAttribute elements) {
  const char *name =
      plumb_type_text(b, mlirShapedTypeGetElementType(mlirAttributeGetType(elements)));
  plumb_type type = plumb_type_named(plumb_peek_token(plumb_scan_string(name)));
  if (!type) plumb_unsupported(b, "constants of type %s are not supported", name);
  return plumb_read_elements(b, elements, type, plumb_type_size(type));
}
