#include "import/mlir/scope.h"

#include <mlir-c/BuiltinTypes.h>
#include <string.h>

#include "import/mlir/globals.h"
#include "ir/ops.h"

// A node's lists of operands and results end in this many null entries, so that a lowering can read
// an optional one without a test.
enum { SPARE_ENTRIES = 8 };

bool plumb_is_terminator(MlirOperation op) {
  const char *dot = strrchr(plumb_op_name(op), '.');
  intptr_t ways = mlirOperationGetNumSuccessors(op);
  const char *names = ways == 2 ? "cond_br" : ways ? "br" : "return yield assuming_yield";
  return dot && ways <= 2 && plumb_word_position(names, dot + 1) >= 0;
}

static void locate_as(const mlir_lowering *l, MlirOperation op, plumb_text_position position) {
  plumb_builder *b = l->b;
  b->loc = plumb_node_location(b, position.name, plumb_op_name(op),
                               plumb_line_location(b, position.line, position.column));
}

static plumb_text_position place_of(const mlir_lowering *l, MlirOperation op) {
  plumb_text_position position = plumb_position_of(l->b, l->text, mlirOperationGetLocation(op));
  if (!position.name) position.name = plumb_op_name(op);
  return position;
}

const char *plumb_locate_op(const mlir_lowering *l, MlirOperation op) {
  plumb_text_position position = place_of(l, op);
  locate_as(l, op, position);
  return position.name;
}

static void define(mlir_scope *scope, MlirValue source, mlir_value value) {
  *plumb_table_at_pointer(&scope->values, source.ptr) =
      plumb_arena_copy(scope->values.arena, &value, sizeof value);
}

const mlir_value *plumb_mlir_look_up(mlir_scope *scope, MlirValue source) {
  const mlir_value *value = NULL;
  for (; scope && !value; scope = scope->outer)
    value = *plumb_table_at_pointer(&scope->values, source.ptr);
  return value;
}

static mlir_values look_up_operands(mlir_scope *scope, MlirOperation op) {
  plumb_builder *b = scope->lowering->b;
  size_t count = plumb_operand_count(op);
  mlir_values operands = {count, PLUMB_NEW(b->arena, mlir_value, count + SPARE_ENTRIES)};
  for (size_t i = 0; i < count; i++) {
    const mlir_value *value = plumb_mlir_look_up(scope, plumb_operand(op, i));
    if (!value) plumb_refuse(b, "operand %zu is used before it is defined", i);
    operands.items[i] = *value;
  }
  return operands;
}

static void check_operands(const mlir_node *node) {
  const mlir_op *op = node->op;
  bool more = op->takes & MLIR_MORE;
  if (more ? node->input_count < op->operands : node->input_count != op->operands)
    plumb_refuse(node->b, "it needs %s%zu operand%s, but has %zu", more ? "at least " : "",
                 op->operands, op->operands == 1 ? "" : "s", node->input_count);
  for (size_t i = 0; i < node->input_count; i++) {
    if (!node->in[i].ptr && !(op->takes & MLIR_TUPLES))
      plumb_refuse(node->b, "operand %zu must be a tensor", i);
    if (node->operands[i].imaginary.ptr && !(op->takes & (MLIR_COMPLEX | MLIR_EACH_HALF)))
      plumb_unsupported(node->b, "operand %zu cannot be complex", i);
  }
}

static mlir_node bind_node(mlir_scope *scope, MlirOperation op) {
  mlir_lowering *l = scope->lowering;
  plumb_arena *arena = l->b->arena;
  plumb_text_position position = place_of(l, op);
  position.name =
      plumb_unique_name(&l->names, plumb_format(arena, "%s%s", scope->prefix, position.name));
  locate_as(l, op, position);
  mlir_values operands = look_up_operands(scope, op);
  mlir_node node = {
      l->b,           *plumb_table_at_pointer(&l->rows, op.ptr), op, position.name, scope,
      operands.count, (size_t)mlirOperationGetNumResults(op)};
  node.operands = operands.items;
  node.in = PLUMB_NEW(arena, MlirValue, node.input_count + SPARE_ENTRIES);
  node.out = PLUMB_NEW(arena, mlir_value, node.output_count + SPARE_ENTRIES);
  for (size_t i = 0; i < node.input_count; i++) node.in[i] = node.operands[i].tensor;
  return node;
}

static MlirValue fit_to_declared(const mlir_node *node, MlirValue x, const mlir_type *declared) {
  plumb_builder *b = node->b;
  plumb_shape shape = *plumb_shape_of(b, x);
  if (plumb_type_of(b, x) != plumb_held_element(b, declared))
    plumb_refuse(b, "its result is declared as %s, but its operands give %s", declared->text,
                 plumb_type_name(plumb_type_of(b, x)));
  if (declared->rank == PLUMB_UNKNOWN) return x;
  if (declared->rank != shape.rank)
    plumb_refuse(b, "its result is declared with rank %d, but its operands give the shape %s",
                 declared->rank, plumb_shape_text(b->arena, &shape));
  for (int axis = 0; axis < shape.rank; axis++)
    if (declared->sizes[axis] != PLUMB_UNKNOWN)
      shape.dims[axis] = plumb_dim_of(b, declared->sizes[axis]);
  return plumb_expect_shape(b, x, &shape, "the result");
}

// Checks a tuple against its declared type. That bounds its size, however often it holds another
// tuple.
static void check_tuples(plumb_builder *b, mlir_value value, MlirType declared) {
  size_t count = mlirTypeIsATuple(declared) ? (size_t)mlirTupleTypeGetNumTypes(declared) : 0;
  if (value.count != count)
    plumb_refuse(b, "it declares a tuple of %zu items, but gives %zu", count, value.count);
  for (size_t i = 0; i < count; i++)
    check_tuples(b, value.items[i], mlirTupleTypeGetType(declared, (intptr_t)i));
}

static mlir_value finish_result(const mlir_node *node, size_t index) {
  plumb_builder *b = node->b;
  mlir_value value = node->out[index];
  mlir_type declared = plumb_mlir_result_type(node, index);
  check_tuples(b, value, mlirValueGetType(mlirOperationGetResult(node->source, (intptr_t)index)));
  if (!declared.is_tensor) return value;
  if (!value.tensor.ptr || declared.is_complex != (value.imaginary.ptr != NULL))
    plumb_refuse(b, "it does not give a result %zu of type %s", index, declared.text);
  const char *name =
      node->output_count > 1 ? plumb_format(b->arena, "%s#%zu", node->name, index) : node->name;
  value.tensor = fit_to_declared(node, value.tensor, &declared);
  if (declared.is_complex) {
    value.imaginary = fit_to_declared(node, value.imaginary, &declared);
    plumb_name_value(b, value.imaginary, plumb_format(b->arena, "%s/imaginary", name));
    name = plumb_format(b->arena, "%s/real", name);
  }
  plumb_name_value(b, value.tensor, name);
  return value;
}

void plumb_mlir_lower_row(const mlir_node *node) {
  plumb_builder *b = node->b;
  node->out[0].tensor = node->op->lower(b, node);
  if (!(node->op->takes & MLIR_EACH_HALF) || !node->operands[0].imaginary.ptr) return;
  for (size_t i = 0; i < node->input_count; i++)
    if (node->operands[i].imaginary.ptr) node->in[i] = node->operands[i].imaginary;
  node->out[0].imaginary = plumb_expect_shape(b, node->op->lower(b, node),
                                              plumb_shape_of(b, node->out[0].tensor), "the result");
}

static void lower_operation(mlir_scope *scope, MlirOperation op) {
  plumb_builder *b = scope->lowering->b;
  mlir_node node = bind_node(scope, op);
  MlirLocation loc = b->loc;
  plumb_count_operation(b);
  check_operands(&node);
  plumb_check_stores(&node);
  if (mlirOperationGetNumSuccessors(op)) plumb_refuse(b, "it cannot branch");
  const mlir_dialect *dialect = scope->lowering->dialect;
  (dialect->lower ? dialect->lower : plumb_mlir_lower_row)(&node);
  b->loc = loc;
  for (size_t i = 0; i < node.output_count; i++)
    define(scope, mlirOperationGetResult(op, (intptr_t)i), finish_result(&node, i));
}

mlir_values plumb_lower_operations(mlir_scope *scope, MlirBlock block, mlir_values arguments) {
  plumb_builder *b = scope->lowering->b;
  MlirLocation caller = b->loc;
  plumb_count_operation(b);  // The terminator, which may be all that the block has.
  size_t needed = (size_t)mlirBlockGetNumArguments(block);
  if (arguments.count != needed)
    plumb_refuse(b, "its body takes %zu arguments, but gets %zu", needed, arguments.count);
  for (size_t i = 0; i < needed; i++)
    define(scope, mlirBlockGetArgument(block, (intptr_t)i), arguments.items[i]);
  MlirOperation op = mlirBlockGetFirstOperation(block);
  for (; op.ptr && !plumb_is_terminator(op); op = mlirOperationGetNextInBlock(op))
    lower_operation(scope, op);
  b->loc = caller;
  if (op.ptr && mlirOperationGetNextInBlock(op).ptr)
    plumb_refuse(b, "a block must end with its one return or branch");
  return op.ptr ? look_up_operands(scope, op) : (mlir_values){0};
}

mlir_values plumb_lower_block(mlir_scope scope, MlirBlock block, mlir_values arguments) {
  scope.values = (plumb_table){.arena = scope.lowering->b->arena};
  return plumb_lower_blocks(&scope, block, arguments);
}

MlirBlock plumb_first_block(plumb_builder *b, MlirOperation op, int region) {
  if (region >= plumb_region_count(op)) plumb_refuse(b, "it lacks region %d", region);
  MlirBlock block = mlirRegionGetFirstBlock(mlirOperationGetRegion(op, region));
  if (!block.ptr) plumb_refuse(b, "its body is missing");
  return block;
}
