// fusion.c: one walk forward notes what each value descends from. One walk backward then lets each
// operation join the group of its users, if they all lie in one, or begin a group of its own.
#include "schedule/fusion.h"

// These bound a kernel's code, the time that LLVM takes over it, and the depth to which its emitter
// recurses. A transform's epilogue is written out for each element of a tile.
enum { LARGEST_GROUP = 200, COSTLIEST_GROUP = 2000, COSTLIEST_TILE_EPILOGUE = 200 };

typedef struct op_facts {
  plumb_group *group;
  MlirOperation row;  // The reduce whose result this is an elementwise function of, if any.
  size_t epilogue;    // If it can follow contractions in their kernels, the position of the last.
  bool only_feeds_maps;
} op_facts;

static op_facts *facts_of(plumb_fusion *f, MlirOperation op) {
  return PLUMB_RECORD_FOR(&f->facts, op_facts, op.ptr);
}

plumb_group *plumb_group_of(plumb_fusion *fusion, MlirOperation op) {
  return facts_of(fusion, op)->group;
}

static bool only_feeds_maps(plumb_builder *b, MlirValue x) {
  PLUMB_EACH_USE(use, x) {
    if (plumb_kind_of(b, mlirOpOperandGetOwner(use)) != PLUMB_OP_MAP) return false;
  }
  return true;
}

static bool takes_epilogue(plumb_op_kind kind) {
  return kind == PLUMB_OP_CONTRACT || kind == PLUMB_OP_TRANSFORM;
}

static void trace_descent(plumb_fusion *f, MlirOperation op, size_t position) {
  plumb_op_kind kind = plumb_kind_of(f->b, op);
  op_facts *facts = facts_of(f, op);
  if (kind == PLUMB_OP_REDUCE) facts->row = op;
  if (takes_epilogue(kind)) facts->epilogue = position;
  for (size_t i = 0; kind == PLUMB_OP_MAP && i < plumb_operand_count(op); i++) {
    const op_facts *before = facts_of(f, plumb_producer(plumb_operand(op, i)));
    if (before->row.ptr) facts->row = before->row;
    if (before->epilogue > facts->epilogue && before->only_feeds_maps)
      facts->epilogue = before->epilogue;
  }
  facts->only_feeds_maps = facts->epilogue && only_feeds_maps(f->b, plumb_result(op));
}

// Whether `view` spreads the result of a reduce like `row` back over the reduced axes.
static bool spreads_row(plumb_builder *b, MlirOperation view, MlirOperation row) {
  if (!row.ptr) return false;
  plumb_view spread = plumb_spread_view(b, row);
  plumb_view actual = plumb_get_view(b, view);
  return plumb_same_view(&actual, &spread);
}

static bool takes_producers(plumb_builder *b, MlirOpOperand use) {
  plumb_op_kind kind = plumb_kind_of(b, mlirOpOperandGetOwner(use));
  return kind == PLUMB_OP_MAP || kind == PLUMB_OP_REDUCE ||
         (kind == PLUMB_OP_GATHER && mlirOpOperandGetOperandNumber(use) > 0);
}

// The one group that holds every user of op's result, looking through views that spread `row`.
static plumb_group *group_of_users(plumb_fusion *f, MlirOperation op, MlirOperation row,
                                   bool *spread) {
  plumb_group *common = NULL;
  PLUMB_EACH_USE(use, plumb_result(op)) {
    MlirOperation user = mlirOpOperandGetOwner(use);
    plumb_group *group = takes_producers(f->b, use) ? plumb_group_of(f, user) : NULL;
    if (mlirOperationGetBlock(user).ptr != mlirOperationGetBlock(op).ptr) return NULL;
    if (plumb_kind_of(f->b, user) == PLUMB_OP_VIEW && spreads_row(f->b, user, row)) {
      group = group_of_users(f, user, (MlirOperation){0}, spread);
      *spread = true;
    }
    if (!group || (common && group != common)) return NULL;
    common = group;
  }
  return common;
}

static const plumb_shape *shape_before(plumb_builder *b, MlirOperation reduce) {
  return plumb_shape_of(b, plumb_operand(reduce, 0));
}

// Has the group work on the rows that `row` reduces, if it can.
static bool adopt_row(plumb_builder *b, plumb_group *group, MlirOperation row) {
  if (!group->row.ptr && group->root == PLUMB_OP_MAP) group->row = row;
  return group->row.ptr && plumb_get_axes(group->row) == plumb_get_axes(row) &&
         plumb_same_shape(shape_before(b, group->row), shape_before(b, row));
}

static bool is_code(plumb_builder *b, MlirValue x) {
  plumb_type type = plumb_type_of(b, x);
  return plumb_type_kind(type) & PLUMB_INTEGERS && plumb_type_size(type) <= 2;
}

// Whether op only widens a code, or takes its zero point off.
static bool decodes(plumb_builder *b, MlirOperation op) {
  MlirValue y = plumb_result(op), x = plumb_operand(op, 0);
  plumb_number zero;
  if (plumb_is_map(b, y, PLUMB_SUB) && plumb_known_splat(b, plumb_operand(op, 1), &zero)) {
    y = x;
    x = plumb_is_map(b, y, PLUMB_CAST) ? plumb_operand(plumb_producer(y), 0) : y;
  }
  return plumb_is_map(b, y, PLUMB_CAST) && is_code(b, x) && !is_code(b, y);
}

static bool joins(plumb_fusion *f, MlirOperation op, plumb_group *group, bool spread) {
  plumb_op_kind kind = plumb_kind_of(f->b, op);
  const op_facts *facts = facts_of(f, op);
  bool has_tiles = kind == PLUMB_OP_TRANSFORM || group->root == PLUMB_OP_TRANSFORM;
  int most = has_tiles ? COSTLIEST_TILE_EPILOGUE : COSTLIEST_GROUP;
  if (group->size >= LARGEST_GROUP || group->cost >= most) return false;
  if (kind == PLUMB_OP_REDUCE || spread) return adopt_row(f->b, group, facts->row);
  if (takes_epilogue(kind)) return group->root == PLUMB_OP_MAP && !group->row.ptr;
  // Where two products meet, the one that cannot have the kernel had better store codes than sums.
  if (facts->epilogue && facts->epilogue < facts_of(f, group->exit)->epilogue &&
      is_code(f->b, plumb_result(op)))
    return false;
  // A row kernel would compute an epilogue again in each of its passes, but reads codes as such.
  return kind == PLUMB_OP_GATHER ||
         (kind == PLUMB_OP_MAP && (!facts->epilogue || !group->row.ptr || decodes(f->b, op)));
}

static void place(plumb_fusion *f, MlirOperation op) {
  plumb_builder *b = f->b;
  plumb_op_kind kind = plumb_kind_of(b, op);
  bool elementwise = kind == PLUMB_OP_MAP || kind == PLUMB_OP_GATHER;
  if (!elementwise && kind != PLUMB_OP_REDUCE && !takes_epilogue(kind) && kind != PLUMB_OP_SCAN &&
      kind != PLUMB_OP_SORT && kind != PLUMB_OP_SCATTER)
    return;
  bool spread = false;
  plumb_group *group = group_of_users(f, op, facts_of(f, op)->row, &spread);
  if (!group || !joins(f, op, group, spread)) {
    group = PLUMB_NEW(b->arena, plumb_group, 1);
    *group = (plumb_group){op, PLUMB_OP_MAP};
    if (kind == PLUMB_OP_REDUCE) group->row = op;
  }
  group->size++;
  group->reductions += kind == PLUMB_OP_REDUCE;
  // Its users have joined before it, and each reduce among them may compute it in a pass of its
  // own.
  if (kind == PLUMB_OP_MAP)
    group->cost += plumb_fns[plumb_get_fn(b, op)].cost * (group->reductions + 1);
  if (!elementwise) group->root = kind;
  if (plumb_is_map(b, plumb_result(op), PLUMB_CAST))
    group->quantizes |= is_code(b, plumb_result(op)) || is_code(b, plumb_operand(op, 0));
  facts_of(f, op)->group = group;
}

// One matrix product for each head, whose right operand is not a weight: a band of rows could not
// repay fetching one.
static bool multiplies_heads(plumb_builder *b, MlirOperation op) {
  return plumb_kind_of(b, op) == PLUMB_OP_CONTRACT && plumb_get_depth(op) == 1 &&
         plumb_get_batch(op) == plumb_rank_of(b, plumb_result(op)) - 2 &&
         plumb_maker_of(b, plumb_strip_views(b, plumb_operand(op, 1))) != PLUMB_OP_CONSTANT;
}

static bool has_room_for(const plumb_fusion *f, MlirValue scores) {
  return plumb_dim_range(plumb_size_of(f->b, scores, -1)).high <= f->limits.row_length &&
         plumb_type_size(plumb_type_of(f->b, scores)) <= f->limits.element_bytes;
}

static void find_attention(plumb_fusion *f, MlirOperation op) {
  plumb_builder *b = f->b;
  plumb_group *scores = plumb_group_of(f, op);
  if (!multiplies_heads(b, op) || scores->previous_stage) return;
  bool spread = false;
  plumb_group *rows = group_of_users(f, scores->exit, (MlirOperation){0}, &spread);
  if (!rows || rows->root != PLUMB_OP_REDUCE || rows->previous_stage) return;
  MlirValue weights = plumb_result(rows->exit);
  MlirOperation mix = plumb_only_user(weights);
  const plumb_shape *space = shape_before(b, rows->row);
  if (plumb_get_axes(rows->row) != plumb_axis(space->rank - 1) ||
      !plumb_same_shape(space, plumb_shape_of(b, plumb_result(scores->exit))) ||
      !plumb_same_shape(space, plumb_shape_of(b, weights)) || !multiplies_heads(b, mix) ||
      !has_room_for(f, plumb_result(scores->exit)) || !has_room_for(f, weights) ||
      plumb_operand(mix, 0).ptr != weights.ptr ||
      mlirOperationGetBlock(mix).ptr != mlirOperationGetBlock(op).ptr)
    return;
  scores->next_stage = rows;
  rows->previous_stage = scores;
  rows->next_stage = plumb_group_of(f, mix);
  rows->next_stage->previous_stage = rows;
}

static void fuse_block(plumb_fusion *f, MlirBlock block) {
  PLUMB_LIST(MlirOperation) ops = {0};
  PLUMB_EACH_OP(op, block) {
    for (int region = 0; region < plumb_region_count(op); region++)
      fuse_block(f, plumb_body(op, region));
    PLUMB_PUSH(f->b->arena, ops, op);
    trace_descent(f, op, ops.count);
  }
  for (size_t i = ops.count; i > 0; i--) place(f, ops.items[i - 1]);
  for (size_t i = 0; i < ops.count; i++) find_attention(f, ops.items[i]);
}

plumb_fusion plumb_fuse(plumb_builder *b, MlirOperation function, plumb_band_limits limits) {
  plumb_fusion fusion = {b, {.arena = b->arena}, limits};
  fuse_block(&fusion, plumb_body(function, 0));
  return fusion;
}
