// ops.c: making, walking and erasing operations.
#include "ir/ops.h"

#include <mlir-c/BuiltinTypes.h>
#include <string.h>

#include "ir/constants.h"

typedef struct op_info {
  const char *name;
  bool pure;
  int regions;
} op_info;

static const op_info ops[PLUMB_OP_KIND_COUNT] = {
    [PLUMB_OP_NONE] = {""},
    [PLUMB_OP_FUNCTION] = {"plumb_tensor.function", .regions = 1},
    [PLUMB_OP_INPUT] = {"plumb_tensor.input"},
    [PLUMB_OP_CONSTANT] = {"plumb_tensor.constant", true},
    [PLUMB_OP_SIZES] = {"plumb_tensor.sizes", true},
    [PLUMB_OP_SEED] = {"plumb_tensor.seed", true},
    [PLUMB_OP_IOTA] = {"plumb_tensor.iota", true},
    [PLUMB_OP_VIEW] = {"plumb_tensor.view", true},
    [PLUMB_OP_MAP] = {"plumb_tensor.map", true},
    [PLUMB_OP_REDUCE] = {"plumb_tensor.reduce", true},
    [PLUMB_OP_SCAN] = {"plumb_tensor.scan", true},
    [PLUMB_OP_SORT] = {"plumb_tensor.sort", true},
    [PLUMB_OP_CONCAT] = {"plumb_tensor.concat", true},
    [PLUMB_OP_PAD] = {"plumb_tensor.pad", true},
    [PLUMB_OP_GATHER] = {"plumb_tensor.gather", true},
    [PLUMB_OP_SCATTER] = {"plumb_tensor.scatter", true},
    [PLUMB_OP_CONTRACT] = {"plumb_tensor.contract", true},
    [PLUMB_OP_CONV] = {"plumb_tensor.conv", true},
    [PLUMB_OP_TRANSFORM] = {"plumb_tensor.transform", true},
    [PLUMB_OP_BIND] = {"plumb_tensor.bind"},
    [PLUMB_OP_CHECK] = {"plumb_tensor.check"},
    [PLUMB_OP_CHECKED] = {"plumb_tensor.checked", true},
    [PLUMB_OP_ASSERT] = {"plumb_tensor.assert"},
    [PLUMB_OP_IF] = {"plumb_tensor.if", .regions = 2},
    [PLUMB_OP_LOOP] = {"plumb_tensor.loop", .regions = 1},
    [PLUMB_OP_WHILE] = {"plumb_tensor.while"},
    [PLUMB_OP_YIELD] = {"plumb_tensor.yield"},
    [PLUMB_DISPATCH_KERNEL] = {"plumb_dispatch.kernel", .regions = 1},
    [PLUMB_DISPATCH_LOAD] = {"plumb_dispatch.load", true},
    [PLUMB_DISPATCH_INDEX] = {"plumb_dispatch.index", true},
    [PLUMB_DISPATCH_STORE] = {"plumb_dispatch.store"},
    [PLUMB_DISPATCH_PROGRAM] = {"plumb_dispatch.program", .regions = 1},
    [PLUMB_DISPATCH_BUFFER] = {"plumb_dispatch.buffer"},
    [PLUMB_DISPATCH_ALLOCATE] = {"plumb_dispatch.allocate"},
    [PLUMB_DISPATCH_RESULT] = {"plumb_dispatch.result"},
    [PLUMB_DISPATCH_LAUNCH] = {"plumb_dispatch.launch"},
    [PLUMB_DISPATCH_BARRIER] = {"plumb_dispatch.barrier"},
    [PLUMB_DISPATCH_READ] = {"plumb_dispatch.read"},
    [PLUMB_DISPATCH_ASSIGN] = {"plumb_dispatch.assign"},
    [PLUMB_DISPATCH_CHECK] = {"plumb_dispatch.check"},
    [PLUMB_DISPATCH_ASSERT] = {"plumb_dispatch.assert"},
    [PLUMB_DISPATCH_IF] = {"plumb_dispatch.if", .regions = 2},
    [PLUMB_DISPATCH_LOOP] = {"plumb_dispatch.loop", .regions = 1},
    [PLUMB_DISPATCH_WHILE] = {"plumb_dispatch.while"},
};

MlirOperation plumb_create_op(plumb_builder *b, plumb_op_kind kind, size_t operand_count,
                              const MlirValue *operands, size_t result_count,
                              const MlirType *results) {
  for (size_t i = 0; i < operand_count; i++)
    if (!operands[i].ptr) plumb_refuse(b, "a required operand is missing");
  plumb_count_operation(b);
  MlirOperationState state = mlirOperationStateGet(plumb_ref(ops[kind].name), b->loc);
  if (operand_count) mlirOperationStateAddOperands(&state, (intptr_t)operand_count, operands);
  if (result_count) mlirOperationStateAddResults(&state, (intptr_t)result_count, results);
  for (int i = 0; i < ops[kind].regions; i++) {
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
  const op_info **known = (const op_info **)plumb_table_at_pointer(&b->kinds, name.ptr);
  for (int kind = PLUMB_OP_KIND_COUNT - 1; !*known; kind--)
    if (!kind || strcmp(ops[kind].name, mlirIdentifierStr(name).data) == 0) *known = &ops[kind];
  return (plumb_op_kind)(*known - ops);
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
  (void)mlirOperationRemoveDiscardableAttributeByName(copy, plumb_ref("source"));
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
    if (strcmp(mlirIdentifierStr(attribute.name).data, "source") != 0)
      plumb_append(key, &attribute, sizeof attribute);
  }
}

bool plumb_is_pure(plumb_builder *b, MlirOperation op) { return ops[plumb_kind_of(b, op)].pure; }

static bool is_dead(plumb_builder *b, MlirOperation op) {
  return plumb_is_pure(b, op) && !mlirValueGetFirstUse(plumb_result(op)).ptr;
}

void plumb_erase_if_dead(plumb_builder *b, MlirOperation op) {
  if (!is_dead(b, op)) return;
  PLUMB_LIST(MlirOperation) suspects = {0};
  PLUMB_PUSH(b->arena, suspects, op);
  plumb_table erased = {.arena = b->arena};  // One that was used twice is suspected twice.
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

plumb_view plumb_spread_view(plumb_builder *b, MlirOperation reduce) {
  plumb_view spread = plumb_view_dense(&b->symbols, plumb_shape_of(b, plumb_result(reduce)));
  spread.shape = *plumb_shape_of(b, plumb_operand(reduce, 0));
  plumb_axes axes = plumb_get_axes(reduce);
  for (int i = 0; i < spread.shape.rank; i++)
    if (axes & plumb_axis(i)) spread.strides[i] = plumb_dim_of(b, 0);
  return spread;
}

bool plumb_is_map(plumb_builder *b, MlirValue x, plumb_fn fn) {
  return plumb_maker_of(b, x) == PLUMB_OP_MAP && plumb_get_fn(b, plumb_producer(x)) == fn;
}
