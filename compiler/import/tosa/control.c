// control.c: branches, loops and variables.
#include "import/mlir/control.h"

#include <string.h>

#include "import/mlir/scope.h"
#include "import/tosa/ops.h"
#include "ir/ops.h"

// A region may ignore the operands, and read them from outside.
static mlir_values arguments_for(const mlir_node *node, int region) {
  bool takes_any = mlirBlockGetNumArguments(plumb_mlir_block(node, region));
  return plumb_mlir_operands(node, takes_any ? 1 : node->input_count);
}

static MlirValue lower_if(plumb_builder *b, const mlir_node *node) {
  (void)b;
  mlir_values if_true = arguments_for(node, 0), if_false = arguments_for(node, 1);
  return plumb_mlir_give(node, plumb_mlir_if(node, node->in[0], if_true, if_false));
}

static MlirValue lower_while(plumb_builder *b, const mlir_node *node) {
  (void)b;
  return plumb_mlir_give(node, plumb_mlir_while(node, (mlir_counter){0}));
}

static const char *variable_of(plumb_builder *b, MlirOperation op) {
  MlirAttribute name = plumb_attribute_of(op, "name");
  return plumb_string_of(b, name.ptr ? name : plumb_attribute_of(op, "sym_name"));
}

typedef struct search {
  plumb_builder *b;
  const char *name;
  MlirOperation declaration;
  bool is_written;
} search;

static MlirWalkResult note_mention(MlirOperation op, void *user) {
  search *s = user;
  const char *kind = plumb_op_name(op);
  if (!strstr(kind, "tosa.variable") || strcmp(variable_of(s->b, op), s->name) != 0)
    return MlirWalkResultAdvance;
  if (plumb_op_is(op, "tosa.variable")) s->declaration = op;
  s->is_written |= strstr(kind, "write") != NULL;
  return MlirWalkResultAdvance;
}

// A model is immutable, so nothing that one run writes is there for the next.
static MlirValue initial_value(const mlir_node *node, const char *name) {
  search s = {node->b, name};
  mlirOperationWalk(mlirModuleGetOperation(node->scope->lowering->text->module), note_mention, &s,
                    MlirWalkPreOrder);
  if (s.is_written)
    plumb_unsupported(node->b,
                      "variable '%s' keeps its value from run to run, and a module has no state; "
                      "make it an input and a result",
                      name);
  MlirAttribute value = {0};
  if (s.declaration.ptr) value = plumb_attribute_of(s.declaration, "initial_value");
  if (!value.ptr) plumb_refuse(node->b, "variable '%s' has no value", name);
  return plumb_mlir_constant(node, value).tensor;
}

static MlirValue lower_read(plumb_builder *b, const mlir_node *node) {
  const char *name = variable_of(b, node->source);
  MlirValue written = {*plumb_table_at_string(&node->scope->lowering->state, name)};
  return written.ptr ? written : initial_value(node, name);
}

static MlirValue lower_write(plumb_builder *b, const mlir_node *node) {
  if (plumb_kind_of(b, mlirBlockGetParentOperation(b->block)) != PLUMB_OP_FUNCTION)
    plumb_unsupported(b, "a variable cannot be written in a branch or a loop");
  *plumb_table_at_string(&node->scope->lowering->state, variable_of(b, node->source)) =
      (void *)node->in[0].ptr;
  return (MlirValue){0};
}

// Older files declare variables inside their functions.
static MlirValue lower_declaration(plumb_builder *b, const mlir_node *node) {
  (void)b;
  return node->in[0];
}

const mlir_op plumb_tosa_control[] = {
    {"tosa.cond_if", lower_if, 1, MLIR_MORE},
    {"tosa.variable", lower_declaration},
    {"tosa.variable.read", lower_read},
    {"tosa.variable.write", lower_write, 1},
    {"tosa.variable_read", lower_read},
    {"tosa.variable_write", lower_write, 1},
    {"tosa.while_loop", lower_while, 0, MLIR_MORE},
    {NULL},
};
