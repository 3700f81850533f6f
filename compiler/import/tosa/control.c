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

typedef struct variable {
  MlirAttribute initial_value;
  bool is_written;  // Anywhere in the module.
  MlirValue value;  // That this run has written.
} variable;

static const char *variable_name(MlirOperation op) {
  MlirAttribute name = plumb_attribute_of(op, "name");
  return plumb_string_of(name.ptr ? name : plumb_attribute_of(op, "sym_name"));
}

static variable *variable_in(plumb_table *variables, MlirOperation op) {
  const char *name = variable_name(op);
  return plumb_table_record(variables, name, strlen(name), sizeof(variable));
}

static MlirWalkResult note_mention(MlirOperation op, void *variables) {
  const char *kind = plumb_op_name(op);
  if (!strstr(kind, "tosa.variable")) return MlirWalkResultAdvance;
  variable *v = variable_in(variables, op);
  if (plumb_op_is(op, "tosa.variable")) v->initial_value = plumb_attribute_of(op, "initial_value");
  v->is_written |= strstr(kind, "write") != NULL;
  return MlirWalkResultAdvance;
}

static variable *variable_of(const mlir_node *node) {
  mlir_lowering *l = node->scope->lowering;
  if (!l->state.count)
    mlirOperationWalk(mlirModuleGetOperation(l->text->module), note_mention, &l->state,
                      MlirWalkPreOrder);
  return variable_in(&l->state, node->source);
}

// A model is immutable, so nothing that one run writes is there for the next.
static MlirValue lower_read(plumb_builder *b, const mlir_node *node) {
  const variable *v = variable_of(node);
  const char *name = variable_name(node->source);
  if (v->value.ptr) return v->value;
  if (v->is_written)
    plumb_unsupported(b,
                      "variable '%s' keeps its value from run to run, and a module has no state; "
                      "make it an input and a result",
                      name);
  if (!v->initial_value.ptr) plumb_refuse(b, "variable '%s' has no value", name);
  return plumb_mlir_constant(node, v->initial_value).tensor;
}

static MlirValue lower_write(plumb_builder *b, const mlir_node *node) {
  if (plumb_kind_of(b, mlirBlockGetParentOperation(b->block)) != PLUMB_OP_FUNCTION)
    plumb_unsupported(b, "a variable cannot be written in a branch or a loop");
  variable_of(node)->value = node->in[0];
  return (MlirValue){0};
}

const mlir_op plumb_tosa_control[] = {
    {"tosa.cond_if", lower_if, 1, MLIR_MORE},
    {"tosa.variable", plumb_mlir_lower_nothing},  // Older files declare them inside functions.
    {"tosa.variable.read", lower_read},
    {"tosa.variable.write", lower_write, 1},
    {"tosa.variable_read", lower_read},
    {"tosa.variable_write", lower_write, 1},
    {"tosa.while_loop", lower_while, 0, MLIR_MORE},
    {NULL},
};
