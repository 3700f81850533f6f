#include "import/syntax/parse.h"

#include <mlir-c/BuiltinAttributes.h>
#include <mlir-c/Diagnostics.h>
#include <mlir-c/Dialect/Func.h>
#include <string.h>

#include "import/syntax/text_limits.h"
#include "import/syntax/unknown_ops.h"
#include "ir/ops.h"
#include "support/fatal.h"

// MLIR calls a text in memory "-". Any other file's name comes from a `loc` in the text.
static bool is_in_text(MlirLocation loc) {
  return mlirLocationIsAFileLineColRange(loc) &&
         mlirStringRefEqual(mlirIdentifierStr(mlirLocationFileLineColRangeGetFilename(loc)),
                            plumb_ref("-"));
}

// An ONNX node need have no name, and torch-mlir then writes `loc("")`.
static bool is_named(MlirLocation loc) {
  if (!mlirLocationIsAName(loc)) return false;
  MlirStringRef name = mlirIdentifierStr(mlirLocationNameGetName(loc));
  return name.length && *name.data;
}

typedef struct parse_error {
  plumb_text message;
  unsigned line, column;
} parse_error;

static MlirLogicalResult keep_first_error(MlirDiagnostic diagnostic, void *user) {
  parse_error *error = user;
  if (error->message.length || mlirDiagnosticGetSeverity(diagnostic) != MlirDiagnosticError)
    return mlirLogicalResultSuccess();
  MlirLocation loc = mlirDiagnosticGetLocation(diagnostic);
  if (is_in_text(loc)) {
    error->line = (unsigned)mlirLocationFileLineColRangeGetStartLine(loc);
    error->column = (unsigned)mlirLocationFileLineColRangeGetStartColumn(loc);
  }
  mlirDiagnosticPrint(diagnostic, plumb_append_ref, &error->message);
  return mlirLogicalResultSuccess();
}

static plumb_scanner from_line(plumb_scanner text, unsigned line) {
  for (const char *end; --line && (end = memchr(text.at, '\n', (size_t)(text.end - text.at)));)
    text.at = end + 1;
  return text;
}

// An error in a part of a line that was rewritten is reported where the rewriting began.
static _Noreturn void refuse_parse(plumb_builder *b, const parse_error *error,
                                   plumb_scanner original, plumb_scanner generic) {
  const char *message = plumb_string(&error->message);
  int length = (int)strcspn(message, "\n");
  if (plumb_is_bytecode((plumb_bytes){original.at, (size_t)(original.end - original.at)}))
    plumb_refuse(b,
                 "the file is damaged, or else is bytecode of another version than MLIR 22, which "
                 "that version's mlir-opt or tosa-opt can print as text (%.*s)",
                 length, message);
  if (!error->line) plumb_refuse(b, "%.*s", length, message);
  original = from_line(original, error->line);
  generic = from_line(generic, error->line);
  unsigned column = 1;
  while (column < error->column && column <= original.end - original.at &&
         original.at[column - 1] == generic.at[column - 1])
    column++;
  plumb_refuse(b, "line %u:%u: %.*s", error->line, column, length, message);
}

static void destroy_context(void *context) { mlirContextDestroy((MlirContext){context}); }
static void destroy_module(void *module) { mlirModuleDestroy((MlirModule){module}); }

static MlirModule parse_module(plumb_builder *b, plumb_bytes original, MlirStringRef source,
                               const plumb_syntax *syntax) {
  MlirContext context = mlirContextCreateWithThreading(false);
  plumb_arena_defer(b->arena, destroy_context, context.ptr);
  mlirContextSetAllowUnregisteredDialects(context, true);
  mlirDialectHandleLoadDialect(mlirGetDialectHandle__func__(), context);
  for (size_t i = 0; syntax->dialects[i]; i++)  // Each is loaded when it is first used.
    mlirDialectHandleRegisterDialect(syntax->dialects[i](), context);
  parse_error error = {.message.arena = b->arena};
  MlirDiagnosticHandlerID handler =
      mlirContextAttachDiagnosticHandler(context, keep_first_error, &error, NULL);
  bool is_bytecode = plumb_is_bytecode(original);
  if (is_bytecode) plumb_begin_guarded_read(source.length);
  MlirModule module = mlirModuleCreateParse(context, source);
  if (is_bytecode) plumb_end_guarded_read();
  mlirContextDetachDiagnosticHandler(context, handler);
  if (mlirModuleIsNull(module)) {
    if (!is_bytecode) plumb_refuse_unknown_ops(b, original, syntax, (int)error.line);
    refuse_parse(b, &error, plumb_scan_text(original),
                 (plumb_scanner){source.data, source.data + source.length});
  }
  plumb_arena_defer(b->arena, destroy_module, (void *)module.ptr);
  return module;
}

typedef PLUMB_LIST(MlirOperation) op_list;

static void list_definers(plumb_arena *arena, MlirOperation op, op_list *ops) {
  if (mlirOperationGetNumResults(op)) PLUMB_PUSH(arena, *ops, op);
  for (MlirRegion region = mlirOperationGetFirstRegion(op); region.ptr;
       region = mlirRegionGetNextInOperation(region))
    for (MlirBlock block = mlirRegionGetFirstBlock(region); block.ptr;
         block = mlirBlockGetNextInRegion(block))
      PLUMB_EACH_OP(inner, block) { list_definers(arena, inner, ops); }
}

// A `loc` takes the place of an operation's line and column. They are found again by order: the
// n-th operation that has results follows the n-th `=` after a value's name.
static void restore_positions(plumb_builder *b, const plumb_parsed_text *text) {
  MlirContext context = mlirModuleGetContext(text->module);
  PLUMB_LIST(MlirLocation) positions = {0};
  for (size_t line = 0; line < text->lines.count; line++)
    for (plumb_scanner s = text->lines.items[line]; s.at < s.end;) {
      if (!plumb_pass_definition(&s)) continue;
      unsigned column = (unsigned)(plumb_peek_token(s).start - text->lines.items[line].at) + 1;
      PLUMB_PUSH(b->arena, positions,
                 mlirLocationFileLineColGet(context, plumb_ref("-"), (unsigned)line + 1, column));
    }
  op_list ops = {0};
  list_definers(b->arena, mlirModuleGetOperation(text->module), &ops);
  for (size_t i = 0; ops.count == positions.count && i < ops.count; i++) {
    MlirLocation given = mlirOperationGetLocation(ops.items[i]), position = positions.items[i];
    if (mlirLocationIsAName(given))
      position =
          mlirLocationNameGet(context, mlirIdentifierStr(mlirLocationNameGetName(given)), position);
    mlirOperationSetLocation(ops.items[i], position);
  }
}

plumb_parsed_text plumb_parse_text(plumb_builder *b, plumb_bytes text, const plumb_syntax *syntax) {
  plumb_rewriter rewritten = plumb_rewrite_text(b, text, syntax);
  plumb_text generic = rewritten.out;
  plumb_check_text_limits(b, (plumb_scanner){generic.data, generic.data + generic.length});
  plumb_parsed_text parsed = {
      parse_module(b, text, mlirStringRefCreate(plumb_string(&generic), generic.length), syntax),
      .weights = rewritten.weights};
  for (const char *at = generic.data, *end = at + generic.length; at < end;) {
    const char *line_end = memchr(at, '\n', (size_t)(end - at));
    line_end = line_end ? line_end + 1 : end;
    PLUMB_PUSH(b->arena, parsed.lines, (plumb_scanner){at, line_end});
    at = line_end;
  }
  if (strstr(plumb_string(&generic), "loc(")) restore_positions(b, &parsed);
  return parsed;
}

bool plumb_is_bytecode(plumb_bytes model) {
  return model.size >= 4 && !memcmp(model.data, "ML\xefR", 4);
}

// An operation that its location does not name goes by its number, as it is in text.
static void number_operations(plumb_builder *b, MlirOperation function) {
  op_list ops = {0};
  list_definers(b->arena, function, &ops);
  for (size_t i = 0; i < ops.count; i++) {
    MlirLocation given = mlirOperationGetLocation(ops.items[i]);
    MlirContext context = mlirLocationGetContext(given);
    if (is_named(given)) continue;
    MlirStringRef name = plumb_ref(plumb_format(b->arena, "%%%zu", i));
    mlirOperationSetLocation(ops.items[i], mlirLocationNameGet(context, name, given));
  }
}

// The copy ends in the zero that MLIR expects.
plumb_parsed_text plumb_parse_bytecode(plumb_builder *b, plumb_bytes bytecode,
                                       const plumb_syntax *syntax) {
  const char *copy = plumb_arena_copy(b->arena, bytecode.data, bytecode.size);
  MlirModule module = parse_module(b, bytecode, mlirStringRefCreate(copy, bytecode.size), syntax);
  PLUMB_EACH_OP(function, mlirModuleGetBody(module)) { number_operations(b, function); }
  return (plumb_parsed_text){module};
}

// An argument's location is its name, and an operation's follows the name of its results.
static const char *name_at(plumb_builder *b, plumb_scanner line, unsigned column) {
  if (!column || column > (size_t)(line.end - line.at)) return NULL;
  const char *start = line.at + column - 1;
  while (start > line.at && *start != '%') start--;
  plumb_token name = plumb_peek_token((plumb_scanner){start, line.end});
  return *start == '%' ? plumb_arena_copy(b->arena, name.start, name.length) : NULL;
}

plumb_text_position plumb_position_of(plumb_builder *b, const plumb_parsed_text *text,
                                      MlirLocation loc) {
  plumb_text_position position = {0};
  if (is_named(loc)) position.name = mlirIdentifierStr(mlirLocationNameGetName(loc)).data;
  if (mlirLocationIsAName(loc)) loc = mlirLocationNameGetChildLoc(loc);
  if (!is_in_text(loc)) return position;
  position.line = (unsigned)mlirLocationFileLineColRangeGetStartLine(loc);
  position.column = (unsigned)mlirLocationFileLineColRangeGetStartColumn(loc);
  if (!position.name && position.line && position.line <= text->lines.count)
    position.name = name_at(b, text->lines.items[position.line - 1], position.column);
  return position;
}

const char *plumb_argument_name(plumb_builder *b, const plumb_parsed_text *text,
                                MlirValue argument) {
  const char *name = plumb_position_of(b, text, mlirValueGetLocation(argument)).name;
  if (name && *name == '%') name++;
  return name && *name ? name
                       : plumb_format(b->arena, "arg%td", mlirBlockArgumentGetArgNumber(argument));
}

plumb_type plumb_type_named(plumb_token name) {
  if (plumb_token_begins(name, "si")) name = (plumb_token){name.start + 1, name.length - 1};
  for (plumb_type type = PLUMB_BOOL; type <= PLUMB_F64; type++)
    if (plumb_token_is(name, plumb_type_name(type))) return type;
  return PLUMB_NO_TYPE;
}
