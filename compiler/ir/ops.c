// ops.c: making, walking and erasing operations.
#include "ir/ops.h"

#include <mlir-c/BuiltinTypes.h>
#include <string.h>

#include "ir/tensor/constants.h"

const plumb_op_schema plumb_op_schemas[PLUMB_OP_KIND_COUNT] = {
    [PLUMB_OP_NONE] = {.name = "", .attributes = (const plumb_attribute_schema[]){{0}}},
#include <op_schemas.inc>
};

MlirOperation plumb_create_op(plumb_builder *b, plumb_op_kind kind, size_t operand_count,
                              const MlirValue *operands, size_t result_count,
                              const MlirType *results) {
  for (size_t i = 0; i < operand_count; i++)
    if (!operands[i].ptr) plumb_refuse(b, "a required operand is missing");
  plumb_count_operation(b);
  MlirOperationState state = mlirOperationStateGet(plumb_ref(plumb_op_schemas[kind].name), b->loc);
  if (operand_count) mlirOperationStateAddOperands(&state, (intptr_t)operand_count, operands);
  if (result_count) mlirOperationStateAddResults(&state, (intptr_t)result_count, results);
  for (int i = 0; i < plumb_op_schemas[kind].regions; i++) {
    MlirRegion region = mlirRegionCreate();
    mlirRegionAppendOwnedBlock(region, mlirBlockCreate(0, NULL, NULL));
    mlirOperationStateAddOwnedRegions(&state, 1, &region);
  }
  MlirOperation op = mlirOperationCreate(&state);
  mlirBlockInsertOwnedOperationBefore(b->block, b->before, op);
  return op;
}

MlirOperation plumb_create_statement(plumb_builder *b, plumb_op_kind kind, size_t operand_count,
                                     const MlirValue *operands) {
  return plumb_create_op(b, kind, operand_count, operands, 0, NULL);
}

MlirOperation plumb_create_value(plumb_builder *b, plumb_op_kind kind, size_t operand_count,
                                 const MlirValue *operands, plumb_type type,
                                 const plumb_shape *shape) {
  MlirType result = plumb_tensor_type(b, type, shape);
  return plumb_create_op(b, kind, operand_count, operands, 1, &result);
}

void plumb_insert_before(plumb_builder *b, MlirOperation op) {
  b->block = mlirOperationGetBlock(op);
  b->before = op;
  b->loc = mlirOperationGetLocation(op);
}

void plumb_insert_at_end(plumb_builder *b, MlirBlock block) {
  b->block = block;
  b->before = (MlirOperation){0};
}

plumb_op_kind plumb_kind_of(plumb_builder *b, MlirOperation op) {
  if (!op.ptr) return PLUMB_OP_NONE;
  MlirIdentifier name = mlirOperationGetName(op);
  const plumb_op_schema **known =
      (const plumb_op_schema **)plumb_table_at_pointer(&b->cache.kinds, name.ptr);
  for (int kind = PLUMB_OP_KIND_COUNT - 1; !*known; kind--)
    if (!kind || strcmp(plumb_op_schemas[kind].name, mlirIdentifierStr(name).data) == 0)
      *known = &plumb_op_schemas[kind];
  return (plumb_op_kind)(*known - plumb_op_schemas);
}

MlirOperation plumb_producer(MlirValue x) {
  return x.ptr && mlirValueIsAOpResult(x) ? mlirOpResultGetOwner(x) : (MlirOperation){0};
}

MlirBlock plumb_block_of(MlirValue x) {
  MlirOperation op = plumb_producer(x);
  return op.ptr ? mlirOperationGetBlock(op) : mlirBlockArgumentGetOwner(x);
}

plumb_op_kind plumb_maker_of(plumb_builder *b, MlirValue x) {
  return plumb_kind_of(b, plumb_producer(x));
}

MlirValue plumb_operand(MlirOperation op, size_t index) {
  return mlirOperationGetOperand(op, (intptr_t)index);
}

size_t plumb_operand_count(MlirOperation op) { return (size_t)mlirOperationGetNumOperands(op); }
MlirValue plumb_result(MlirOperation op) { return mlirOperationGetResult(op, 0); }
int plumb_region_count(MlirOperation op) { return (int)mlirOperationGetNumRegions(op); }

size_t plumb_part_count(plumb_builder *b, MlirOperation op) {
  return plumb_kind_of(b, op) == PLUMB_OP_PAD ? 1 : plumb_operand_count(op);
}

MlirBlock plumb_body(MlirOperation op, int region) {
  return mlirRegionGetFirstBlock(mlirOperationGetRegion(op, region));
}

MlirBlock plumb_parent_block(MlirBlock block) {
  return mlirOperationGetBlock(mlirBlockGetParentOperation(block));
}

bool plumb_is_top_level(plumb_builder *b, MlirBlock block) {
  return plumb_kind_of(b, mlirBlockGetParentOperation(block)) == PLUMB_OP_FUNCTION;
}

MlirOperation plumb_function_of(plumb_builder *b, MlirOperation op) {
  while (plumb_kind_of(b, op) != PLUMB_OP_FUNCTION) op = mlirOperationGetParentOperation(op);
  return op;
}

MlirBlock plumb_enclosing_branch(plumb_builder *b, MlirBlock block) {
  while (block.ptr && plumb_kind_of(b, mlirBlockGetParentOperation(block)) != PLUMB_OP_IF)
    block = plumb_parent_block(block);
  return block;
}

plumb_branch_key plumb_key_of_branch(MlirBlock branch) {
  MlirOperation op = mlirBlockGetParentOperation(branch);
  return (plumb_branch_key){.location = (uintptr_t)mlirOperationGetLocation(op).ptr,
                            .region = branch.ptr != plumb_body(op, 0).ptr};
}

MlirOperation plumb_only_user(MlirValue x) {
  MlirOpOperand use = mlirValueGetFirstUse(x);
  bool alone = use.ptr && !mlirOpOperandGetNextUse(use).ptr;
  return alone ? mlirOpOperandGetOwner(use) : (MlirOperation){0};
}

void plumb_walk(plumb_builder *b, MlirOperation parent,
                void (*visit)(plumb_builder *b, MlirOperation op, void *user), void *user) {
  for (int region = 0; region < plumb_region_count(parent); region++) {
    PLUMB_EACH_OP(op, plumb_body(parent, region)) {
      plumb_walk(b, op, visit, user);
      plumb_insert_before(b, op);
      visit(b, op, user);
    }
  }
}

MlirOperation plumb_clone(plumb_builder *b, MlirOperation op, const MlirValue *operands) {
  MlirOperation copy = mlirOperationClone(op);
  for (size_t i = 0; i < plumb_operand_count(op); i++)
    mlirOperationSetOperand(copy, (intptr_t)i, operands[i]);
  (void)mlirOperationRemoveDiscardableAttributeByName(copy, plumb_ref(PLUMB_ORIGIN_ATTRIBUTE));
  mlirOperationSetLocation(copy, b->loc);
  mlirBlockInsertOwnedOperationBefore(b->block, b->before, copy);
  return copy;
}

MlirOperation plumb_clone_as(plumb_builder *b, MlirOperation op, const MlirValue *operands,
                             plumb_type type, const plumb_shape *shape) {
  MlirOperation copy = plumb_clone(b, op, operands);
  mlirValueSetType(plumb_result(copy), plumb_tensor_type(b, type, shape));
  return copy;
}

// Names, types and attributes are all interned, so their addresses identify them.
void plumb_append_identity(plumb_text *key, MlirOperation op) {
  const void *head[] = {mlirOperationGetName(op).ptr, NULL};
  if (mlirOperationGetNumResults(op)) head[1] = mlirValueGetType(plumb_result(op)).ptr;
  plumb_append(key, (const void *)head, sizeof head);
  for (intptr_t i = 0, count = mlirOperationGetNumAttributes(op); i < count; i++) {
    MlirNamedAttribute attribute = mlirOperationGetAttribute(op, i);
    if (strcmp(mlirIdentifierStr(attribute.name).data, PLUMB_ORIGIN_ATTRIBUTE) != 0)
      plumb_append(key, &attribute, sizeof attribute);
  }
}

bool plumb_is_pure(plumb_builder *b, MlirOperation op) {
  return plumb_op_schemas[plumb_kind_of(b, op)].is_pure;
}

static bool is_dead(plumb_builder *b, MlirOperation op) {
  return plumb_is_pure(b, op) && !mlirValueGetFirstUse(plumb_result(op)).ptr;
}

void plumb_erase_if_dead(plumb_builder *b, MlirOperation op) {
  if (!is_dead(b, op)) return;
  PLUMB_LIST(MlirOperation) suspects = {0};
  PLUMB_PUSH(b->arena, suspects, op);
  // An operation that was used twice is in the worklist twice.
  plumb_table erased = {.arena = b->arena};
  while (suspects.count) {
    op = suspects.items[--suspects.count];
    void **gone = plumb_table_at_pointer(&erased, op.ptr);
    if (*gone || !is_dead(b, op)) continue;
    *gone = b;
    for (size_t i = 0; i < plumb_operand_count(op); i++)
      PLUMB_PUSH(b->arena, suspects, plumb_producer(plumb_operand(op, i)));
    if (plumb_kind_of(b, op) == PLUMB_OP_CONSTANT) plumb_release_constant(b, op);
    if (op.ptr == b->before.ptr) b->before = mlirOperationGetNextInBlock(op);
    mlirOperationDestroy(op);
  }
}

void plumb_erase_unused(plumb_builder *b, MlirOperation parent) {
  for (int region = 0; region < plumb_region_count(parent); region++) {
    PLUMB_EACH_OP(op, plumb_body(parent, region)) {
      plumb_erase_unused(b, op);
      plumb_erase_if_dead(b, op);
    }
  }
}

void plumb_replace(plumb_builder *b, MlirOperation op, MlirValue value) {
  plumb_set_origin(b, value, plumb_get_origin(b, plumb_result(op)));
  mlirValueReplaceAllUsesOfWith(plumb_result(op), value);
  plumb_erase_if_dead(b, op);
}

MlirValue plumb_split_view(plumb_builder *b, MlirValue x, plumb_view *view) {
  bool is_view = plumb_maker_of(b, x) == PLUMB_OP_VIEW;
  *view = is_view ? plumb_get_view(b, plumb_producer(x))
                  : plumb_view_dense(&b->symbols, plumb_shape_of(b, x));
  return is_view ? plumb_operand(plumb_producer(x), 0) : x;
}

MlirValue plumb_strip_views(plumb_builder *b, MlirValue x) {
  while (plumb_maker_of(b, x) == PLUMB_OP_VIEW) x = plumb_operand(plumb_producer(x), 0);
  return x;
}

plumb_view plumb_reduce_broadcast_view(plumb_builder *b, MlirOperation reduce) {
  plumb_view broadcast = plumb_view_dense(&b->symbols, plumb_shape_of(b, plumb_result(reduce)));
  broadcast.shape = *plumb_shape_of(b, plumb_operand(reduce, 0));
  plumb_axes axes = plumb_get_axes(reduce);
  for (int i = 0; i < broadcast.shape.rank; i++)
    if (axes & plumb_axis(i)) broadcast.strides[i] = plumb_dim_of(b, 0);
  return broadcast;
}

bool plumb_is_map(plumb_builder *b, MlirValue x, plumb_fn fn) {
  return plumb_maker_of(b, x) == PLUMB_OP_MAP && plumb_get_fn(b, plumb_producer(x)) == fn;
}

void plumb_append_body_identity(plumb_text *key, MlirOperation kernel) {
  plumb_table starts = {.arena = key->arena};
  PLUMB_EACH_OP(op, plumb_body(kernel, 0)) {
    *PLUMB_RECORD_FOR(&starts, size_t, op.ptr) = key->length;
    plumb_append_identity(key, op);
    for (size_t i = 0; i < plumb_operand_count(op); i++) {
      const void *producer = plumb_producer(plumb_operand(op, i)).ptr;
      plumb_append(key, PLUMB_RECORD_FOR(&starts, size_t, producer), sizeof(size_t));
    }
  }
}
