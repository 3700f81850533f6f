// print.c: operations, their attributes and their types.
#include <mlir-c/BuiltinAttributes.h>

#include "ir/encoding/encoding.h"
#include "ir/encoding/panels.h"
#include "ir/text/printer.h"
#include "ir/text/text.h"

void plumb_print_quoted(plumb_text *text, const char *string) {
  plumb_print(text, "\"");
  for (const unsigned char *c = (const unsigned char *)string; *c; c++) {
    if (*c >= ' ' && *c <= '~' && *c != '"' && *c != '\\') plumb_append(text, c, 1);
    else plumb_print(text, "\\%02X", *c);
  }
  plumb_print(text, "\"");
}

static void print_type(plumb_printer *p, MlirValue x) {
  const plumb_shape *shape = plumb_shape_of(p->b, x);
  plumb_print(&p->text, "tensor<");
  for (int i = 0; i < shape->rank; i++) {
    bool is_static = plumb_dim_is_static(shape->dims[i]);
    if (!is_static) plumb_print(&p->text, "{");
    plumb_print_dim(p, shape->dims[i]);
    plumb_print(&p->text, is_static ? "x" : "}x");
  }
  plumb_print(&p->text, "%s", plumb_type_name(plumb_type_of(p->b, x)));
  const plumb_encoding *encoding = plumb_encoding_of(p->b, x);
  if (encoding) plumb_print(&p->text, ", %s", plumb_encoding_text(p->b->arena, encoding));
  plumb_panels panels = plumb_panels_of(p->b, x);
  if (panels.columns) plumb_print(&p->text, ", %s", plumb_panels_text(p->b->arena, panels));
  plumb_print(&p->text, ">");
}

static void print_value(plumb_printer *p, MlirValue x) {
  size_t *number = PLUMB_RECORD_FOR(&p->values, size_t, x.ptr);
  if (!*number) *number = ++p->value_count;
  plumb_print(&p->text, "%%%zu", *number - 1);
}

static void print_dims(plumb_printer *p, MlirAttribute attribute) {
  plumb_dims dims = plumb_dims_in(attribute);
  plumb_print(&p->text, "[");
  for (size_t i = 0; i < dims.count; i++) {
    if (i) plumb_print(&p->text, ", ");
    plumb_print_dim(p, dims.items[i]);
  }
  plumb_print(&p->text, "]");
}

static void print_attribute(plumb_printer *p, plumb_attribute_kind kind, MlirAttribute value) {
  switch (kind) {
    case PLUMB_ATTRIBUTE_DIM:
    case PLUMB_ATTRIBUTE_INT:
    case PLUMB_ATTRIBUTE_INPUT_DIM: plumb_print_dim(p, plumb_dims_in(value).items[0]); break;
    case PLUMB_ATTRIBUTE_DIMS:
    case PLUMB_ATTRIBUTE_INTS:
    case PLUMB_ATTRIBUTE_AXES:
    case PLUMB_ATTRIBUTE_INPUT_DIMS: print_dims(p, value); break;
    case PLUMB_ATTRIBUTE_TEXT:
    case PLUMB_ATTRIBUTE_NAME:
    case PLUMB_ATTRIBUTE_CHOICE: plumb_print_quoted(&p->text, plumb_string_in(value)); break;
    case PLUMB_ATTRIBUTE_TEXTS:
      plumb_print(&p->text, "[");
      for (intptr_t i = 0; i < mlirArrayAttrGetNumElements(value); i++) {
        if (i) plumb_print(&p->text, ", ");
        plumb_print_quoted(&p->text, plumb_string_in(mlirArrayAttrGetElement(value, i)));
      }
      plumb_print(&p->text, "]");
      break;
    case PLUMB_ATTRIBUTE_DATA: plumb_print_data(p, plumb_blob_in(value)); break;
    case PLUMB_ATTRIBUTE_REALS:
      plumb_print(&p->text, "[");
      plumb_print_elements(p, plumb_blob_in(value));
      plumb_print(&p->text, "]");
      break;
  }
}

// The source value that the result holds: its name, and then its shape, strides and offset if it
// lies in another layout.
static void print_origin(plumb_printer *p, MlirAttribute origin) {
  plumb_print(&p->text, " source ");
  plumb_print_quoted(&p->text, plumb_string_in(mlirArrayAttrGetElement(origin, 0)));
  for (intptr_t i = 1; i < mlirArrayAttrGetNumElements(origin); i++) {
    plumb_print(&p->text, " ");
    print_dims(p, mlirArrayAttrGetElement(origin, i));
  }
}

static void print_location(plumb_printer *p, MlirLocation loc) {
  size_t count;
  const plumb_node *nodes = plumb_nodes_at(p->b, loc, &count);
  for (size_t i = 0; i < count; i++) {
    plumb_print(&p->text, i ? ", " : " loc(");
    plumb_print_quoted(&p->text, nodes[i].name);
    plumb_print(&p->text, "(");
    plumb_print_quoted(&p->text, nodes[i].op);
    plumb_print(&p->text, ")");
  }
  if (count) plumb_print(&p->text, ")");
}

static void print_operation(plumb_printer *p, MlirOperation op, int depth);

static void print_region(plumb_printer *p, MlirBlock block, int depth) {
  intptr_t count = mlirBlockGetNumArguments(block);
  for (intptr_t i = 0; i < count; i++) {
    plumb_print(&p->text, i ? ", " : " (");
    print_value(p, mlirBlockGetArgument(block, i));
    plumb_print(&p->text, ": ");
    print_type(p, mlirBlockGetArgument(block, i));
  }
  plumb_print(&p->text, count ? ") {\n" : " {\n");
  PLUMB_EACH_OP(op, block) { print_operation(p, op, depth + 1); }
  plumb_print(&p->text, "%*s}", 2 * depth, "");
}

// %results = name "subject"(%operands) attribute value ... : types loc(nodes) {regions}
static void print_operation(plumb_printer *p, MlirOperation op, int depth) {
  plumb_op_kind kind = plumb_kind_of(p->b, op);
  intptr_t results = mlirOperationGetNumResults(op);
  plumb_print(&p->text, "%*s", 2 * depth, "");
  for (intptr_t i = 0; i < results; i++) {
    print_value(p, mlirOperationGetResult(op, i));
    plumb_print(&p->text, i + 1 < results ? ", " : " = ");
  }
  plumb_print(&p->text, "%s", plumb_op_schemas[kind].name);
  const plumb_attribute_schema *subject = plumb_subject_of(kind);
  if (subject) {
    plumb_print(&p->text, " ");
    print_attribute(p, subject->kind, plumb_get(op, subject->name));
  }
  for (size_t i = 0; i < plumb_operand_count(op); i++) {
    plumb_print(&p->text, i ? ", " : "(");
    print_value(p, plumb_operand(op, i));
  }
  if (plumb_operand_count(op)) plumb_print(&p->text, ")");
  PLUMB_EACH_ATTRIBUTE(attribute, kind) {
    MlirAttribute value = plumb_get(op, attribute->name);
    if (!value.ptr || attribute == subject) continue;
    plumb_print(&p->text, " %s ", attribute->name);
    print_attribute(p, attribute->kind, value);
  }
  if (plumb_origin_attr(op).ptr) print_origin(p, plumb_origin_attr(op));
  for (intptr_t i = 0; i < results; i++) {
    plumb_print(&p->text, i ? ", " : " : ");
    print_type(p, mlirOperationGetResult(op, i));
  }
  if (p->in_full) print_location(p, mlirOperationGetLocation(op));
  for (int region = 0; region < plumb_region_count(op); region++)
    print_region(p, plumb_body(op, region), depth);
  plumb_print(&p->text, "\n");
}

const char *plumb_print_ir(plumb_builder *b, const plumb_ir_file *file, bool in_full) {
  plumb_table empty = {.arena = b->arena};
  plumb_printer p = {
      .b = b, .text.arena = b->arena, .in_full = in_full, .atoms = empty, .groups = empty};
  for (size_t i = 0; i < file->metadata.count; i++) {
    plumb_print(&p.text, "metadata ");
    plumb_print_quoted(&p.text, file->metadata.items[i].key);
    plumb_print(&p.text, " = ");
    plumb_print_quoted(&p.text, file->metadata.items[i].value);
    plumb_print(&p.text, "\n");
  }
  plumb_collect_symbols(&p, file->module);
  PLUMB_EACH_OP(op, mlirModuleGetBody(file->module)) {
    plumb_declare_symbols(&p, op);
    p.values = empty;
    p.value_count = 0;
    print_operation(&p, op, 0);
  }
  return plumb_string(&p.text);
}
