// text.c: from torch-ONNX text, as torch-mlir's importer writes it, to the graph.
#include <mlir-c/BuiltinAttributes.h>
#include <mlir-c/BuiltinTypes.h>
#include <stdlib.h>
#include <string.h>

#include "import/onnx/elements.h"
#include "import/onnx/read/read.h"
#include "import/syntax/generic.h"
#include "import/syntax/parse.h"
#include "ir/ops.h"

typedef struct reader {
  plumb_builder *b;
  plumb_parsed_text text;
  MlirOperation function;
  plumb_table names;    // Of values.
  plumb_table taken;    // The names that this function has used.
  plumb_table globals;  // Their operations, by name.
} reader;

// The rest of `string` if it begins with `prefix`, and else NULL.
static const char *after(const char *string, const char *prefix) {
  return strncmp(string, prefix, strlen(prefix)) ? NULL : string + strlen(prefix);
}

// Sibling regions reuse names, and a `loc` may give one to several operations.
static const char *define(reader *r, MlirValue value, const char *wanted) {
  const char *name = plumb_unique_name(&r->taken, wanted);
  *plumb_table_at_pointer(&r->names, value.ptr) = (void *)name;
  return name;
}

static plumb_scanner torch_type(MlirValue value) {
  MlirType type = mlirValueGetType(value);
  MlirStringRef text = mlirTypeIsAOpaque(type) ? mlirOpaqueTypeGetData(type) : plumb_ref("");
  return (plumb_scanner){text.data, text.data + text.length};
}

static bool is_none(MlirValue value) {
  return plumb_token_is(plumb_peek_token(torch_type(value)), "none");
}

static const char *name_of(reader *r, MlirValue value) {
  if (is_none(value)) return "";
  const char *name = *plumb_table_at_pointer(&r->names, value.ptr);
  if (!name) plumb_refuse(r->b, "an operand is used before it is defined");
  return name;
}

// "vtensor<[1,?,3],f32>", or "vtensor<*,f32>" if the rank is unknown.
static onnx_port read_port(reader *r, MlirValue value) {
  onnx_port port = {{name_of(r, value), PLUMB_UNKNOWN}};
  plumb_scanner type = torch_type(value);
  plumb_token token = plumb_next_token(&type);
  if (!plumb_token_is(token, "vtensor")) {
    port.container = plumb_token_is(token, "list") ? "a sequence" : "not a !torch.vtensor";
    return port;
  }
  PLUMB_LIST(plumb_declared_dim) dims = {0};
  while ((token = plumb_next_token(&type)).length) {
    char first = *token.start;
    if (first == '?') PLUMB_PUSH(r->b->arena, dims, (plumb_declared_dim){PLUMB_UNKNOWN});
    else if (first >= '0' && first <= '9')
      PLUMB_PUSH(r->b->arena, dims, (plumb_declared_dim){strtoll(token.start, NULL, 10)});
    else if (first == ']')
      port.declared = (plumb_port){port.declared.name, (int)dims.count, dims.items};
    else if (first == '-') plumb_refuse(r->b, "'%s' has a negative dimension", port.declared.name);
    else if (first >= 'a' && first <= 'z') port.element = plumb_onnx_code(plumb_type_named(token));
  }
  return port;
}

static onnx_attribute_kind scalar_kind(MlirAttribute a) {
  if (mlirAttributeIsAString(a)) return ONNX_STRING;
  return plumb_is_integer(a) ? ONNX_INT : mlirAttributeIsAFloat(a) ? ONNX_FLOAT : ONNX_OTHER;
}

static onnx_attribute read_scalars(reader *r, const char *name, MlirAttribute value) {
  bool is_list = mlirAttributeIsAArray(value);
  size_t count = is_list ? (size_t)mlirArrayAttrGetNumElements(value) : 1;
  int64_t *ints = PLUMB_NEW(r->b->arena, int64_t, count);
  float *floats = PLUMB_NEW(r->b->arena, float, count);
  const char **strings = PLUMB_NEW(r->b->arena, const char *, count);
  onnx_attribute_kind kind = ONNX_INT;
  for (size_t i = 0; i < count; i++) {
    MlirAttribute item = is_list ? mlirArrayAttrGetElement(value, (intptr_t)i) : value;
    if (!i) kind = scalar_kind(item);
    if (!kind || kind != scalar_kind(item)) return (onnx_attribute){name};
    if (kind == ONNX_INT) ints[i] = plumb_integer_of(item);
    if (kind == ONNX_FLOAT) floats[i] = (float)mlirFloatAttrGetValueDouble(item);
    strings[i] = plumb_string_of(item);
  }
  if (is_list) kind += ONNX_INTS - ONNX_INT;
  return (onnx_attribute){name, NULL, kind, count, ints, floats, strings};
}

static onnx_attribute read_attribute(reader *r, const char *name, MlirAttribute value) {
  if (!mlirAttributeIsAElements(value) && !mlirAttributeIsADenseResourceElements(value))
    return read_scalars(r, name, value);
  plumb_literal literal = plumb_read_literal(r->b, &r->text, value);
  return (onnx_attribute){name, .kind = ONNX_TENSOR,
                          .tensor = {"", plumb_onnx_code(literal.type), literal}};
}

static onnx_graph *read_graph(reader *r, const char *name, MlirRegion region);

// The importer writes the graphs in the alphabetical order of their attributes' names.
static void read_regions(reader *r, MlirOperation op, onnx_source_node *node) {
  intptr_t count = mlirOperationGetNumRegions(op);
  for (intptr_t i = 0; i < count; i++) {
    const char *name = count != 2 ? "body" : i ? "then_branch" : "else_branch";
    onnx_graph *graph = read_graph(r, name, mlirOperationGetRegion(op, i));
    PLUMB_PUSH(r->b->arena, node->attributes,
               (onnx_attribute){name, .kind = ONNX_GRAPH, .graph = graph});
  }
}

static int read_opset(reader *r, MlirOperation op) {
  MlirAttribute version = plumb_attribute_of(op, "torch.onnx_meta.version");
  if (!plumb_is_integer(version))
    version = plumb_attribute_of(r->function, "torch.onnx_meta.opset_version");
  if (!plumb_is_integer(version))
    plumb_refuse(r->b, "the function has no torch.onnx_meta.opset_version");
  return plumb_integer_of(version) > 0 && plumb_integer_of(version) < INT32_MAX
             ? (int)plumb_integer_of(version)
             : 0;
}

// The `op` of a node that calls the function.
static const char *function_key(reader *r, const char *name) {
  return plumb_format(r->b->arena, "@%s", name);
}

// In generic form, the operator is an attribute.
static const char *operator_of(reader *r, MlirOperation op) {
  if (plumb_op_is(op, "std.call"))
    return function_key(r, plumb_string_of(plumb_attribute_of(op, "callee")));
  const char *name = plumb_op_is(op, "torch.operator")
                         ? plumb_string_of(plumb_attribute_of(op, "name"))
                         : plumb_op_name(op);
  return after(name, "onnx.") ? after(name, "onnx.") : name;
}

static onnx_source_node read_node(reader *r, MlirOperation op) {
  plumb_builder *b = r->b;
  plumb_text_position position = plumb_position_of(b, &r->text, mlirOperationGetLocation(op));
  onnx_source_node node = {position.name ? position.name : plumb_op_name(op), operator_of(r, op),
                           .line = position.line, .column = position.column};
  b->loc = plumb_source_location(b, &node);
  node.opset = read_opset(r, op);
  for (intptr_t i = 0; i < mlirOperationGetNumOperands(op); i++)
    PLUMB_PUSH(b->arena, node.inputs, name_of(r, mlirOperationGetOperand(op, i)));
  for (intptr_t i = 0; i < mlirOperationGetNumAttributes(op); i++) {
    MlirNamedAttribute a = mlirOperationGetAttribute(op, i);
    const char *key = after(plumb_copy_ref(b, mlirIdentifierStr(a.name)), "torch.onnx.");
    if (key) PLUMB_PUSH(b->arena, node.attributes, read_attribute(r, key, a.attribute));
  }
  read_regions(r, op, &node);
  for (intptr_t i = 0, count = mlirOperationGetNumResults(op); i < count; i++) {
    MlirValue result = mlirOperationGetResult(op, i);
    define(r, result, count == 1 ? node.name : plumb_format(b->arena, "%s#%d", node.name, (int)i));
    PLUMB_PUSH(b->arena, node.outputs, name_of(r, result));
  }
  return node;
}

static void read_arguments(reader *r, MlirBlock block, onnx_graph *graph) {
  for (intptr_t i = 0; i < mlirBlockGetNumArguments(block); i++) {
    MlirValue argument = mlirBlockGetArgument(block, i);
    define(r, argument, plumb_argument_name(r->b, &r->text, argument));
    PLUMB_PUSH(r->b->arena, graph->inputs, read_port(r, argument));
  }
}

// iree-import-onnx --externalize-params writes an initializer as a global, which is loaded and
// then converted. Only the converted type says whether its integers are signed.
static onnx_tensor read_global(reader *r, MlirOperation conversion) {
  plumb_builder *b = r->b;
  plumb_text_position at = plumb_position_of(b, &r->text, mlirOperationGetLocation(conversion));
  b->loc = plumb_line_location(b, at.line, at.column);
  bool is_whole =
      plumb_operand_count(conversion) == 1 && mlirOperationGetNumResults(conversion) == 1;
  MlirOperation load = is_whole ? plumb_producer(plumb_operand(conversion, 0)) : (MlirOperation){0};
  if (!load.ptr || !plumb_op_is(load, "util.global.load"))
    plumb_unsupported(b, "only a global can be converted from a builtin tensor");
  const char *name = plumb_string_of(plumb_attribute_of(load, "global"));
  MlirOperation global = {*plumb_table_at_string(&r->globals, name)};
  MlirAttribute value =
      global.ptr ? plumb_attribute_of(global, "initial_value") : (MlirAttribute){0};
  if (!value.ptr || !mlirTypeIsARankedTensor(mlirAttributeGetType(value)))
    plumb_refuse(b, "the global '%s' is not defined as a tensor", name);
  onnx_tensor tensor = {.name = define(r, plumb_result(conversion), name),
                        .literal = plumb_read_literal(b, &r->text, value)};
  if (!tensor.literal.scope) tensor.literal.name = name;
  tensor.element = read_port(r, plumb_result(conversion)).element;
  plumb_type type = plumb_onnx_element(tensor.element)->type;
  if (plumb_type_size(type) != plumb_type_size(tensor.literal.type) ||
      (plumb_is_float(type) && type != tensor.literal.type))
    plumb_refuse(b, "the global '%s' is converted to another element type", name);
  tensor.literal.type = type;
  return tensor;
}

static onnx_graph *read_graph(reader *r, const char *name, MlirRegion region) {
  onnx_graph *graph = PLUMB_NEW(r->b->arena, onnx_graph, 1);
  graph->name = name;
  MlirBlock block = mlirRegionGetFirstBlock(region);
  if (mlirBlockIsNull(block) || !mlirBlockIsNull(mlirBlockGetNextInRegion(block)))
    plumb_refuse(r->b, "'%s' must have exactly one block", name);
  read_arguments(r, block, graph);
  for (MlirOperation op = mlirBlockGetFirstOperation(block); !mlirOperationIsNull(op);
       op = mlirOperationGetNextInBlock(op)) {
    const char *kind = plumb_op_name(op);
    if (!strcmp(kind, "func.return") || !strcmp(kind, "torch.operator_terminator")) {
      for (intptr_t i = 0; i < mlirOperationGetNumOperands(op); i++)
        PLUMB_PUSH(r->b->arena, graph->outputs, read_port(r, mlirOperationGetOperand(op, i)));
    } else if (!strcmp(kind, "torch_c.from_builtin_tensor")) {
      PLUMB_PUSH(r->b->arena, graph->initializers, read_global(r, op));
    } else if (strcmp(kind, "torch.constant.none") != 0 && strcmp(kind, "util.global.load") != 0) {
      PLUMB_PUSH(r->b->arena, graph->nodes, read_node(r, op));
    }
  }
  return graph;
}

static void read_metadata(reader *r, onnx_model *model) {
  static const char *const keys[] = {"producer_name", "producer_version"};
  for (size_t i = 0; i < PLUMB_COUNT(keys); i++) {
    const char *attribute = plumb_format(r->b->arena, "torch.onnx_meta.%s", keys[i]);
    const char *value = plumb_string_of(plumb_attribute_of(r->function, attribute));
    if (*value) PLUMB_PUSH(r->b->arena, model->metadata, (plumb_module_property){keys[i], value});
  }
}

// A public function is an entry, and a private one is what the importer makes of an ONNX function.
static void read_function(reader *r, onnx_model *model) {
  plumb_builder *b = r->b;
  MlirRegion body = mlirOperationGetRegion(r->function, 0);
  if (mlirBlockIsNull(mlirRegionGetFirstBlock(body))) return;
  r->taken = (plumb_table){.arena = b->arena};
  b->loc = mlirLocationUnknownGet(b->context);
  const char *name = plumb_string_of(plumb_attribute_of(r->function, "sym_name"));
  onnx_function function = {read_graph(r, name, body)};
  if (!strcmp(plumb_string_of(plumb_attribute_of(r->function, "sym_visibility")), "private")) {
    *plumb_table_at_string(&model->functions, function_key(r, name)) =
        plumb_arena_copy(b->arena, &function, sizeof function);
    return;
  }
  if (!model->entries.count) read_metadata(r, model);
  PLUMB_PUSH(b->arena, model->entries, function.body);
}

onnx_model *plumb_read_torch_onnx(plumb_builder *b, plumb_bytes text) {
  reader r = {b,
              plumb_parse_text(b, text,
                               &(plumb_syntax){{plumb_torch_syntax, plumb_companion_syntax,
                                                plumb_builtin_syntax}}),
              .names.arena = b->arena, .globals.arena = b->arena};
  PLUMB_EACH_OP(op, mlirModuleGetBody(r.text.module)) {
    if (plumb_op_is(op, "util.global"))
      *plumb_table_at_string(&r.globals, plumb_string_of(plumb_attribute_of(op, "sym_name"))) =
          op.ptr;
  }
  onnx_model *model = PLUMB_NEW(b->arena, onnx_model, 1);
  model->functions.arena = b->arena;
  for (r.function = mlirBlockGetFirstOperation(mlirModuleGetBody(r.text.module));
       !mlirOperationIsNull(r.function); r.function = mlirOperationGetNextInBlock(r.function))
    if (!strcmp(plumb_op_name(r.function), "func.func")) read_function(&r, model);
  b->loc = mlirLocationUnknownGet(b->context);
  if (!model->entries.count) plumb_refuse(b, "the text has no public function");
  return model;
}
