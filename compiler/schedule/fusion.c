// fusion.c: decides which ops run as one kernel.
//
// A kernel is a *group* of ops with one result. Its *root* is the op that decides its loops, such
// as a matmul or a reduce; plumb_root_name lists them all. A group of elementwise ops alone has the
// root `map`. Ops are visited last to first. Each joins the group of its users if these rules allow
// it, and otherwise begins a group of its own, whose result is stored to memory.
//
//  1. All its users are in one group and in its own block. So no op is computed by two kernels,
//     and a group needs only one result.
//  2. Each user computes that operand in registers: it is a map, a reduce, a `balance_blocks`, a
//     gather that takes it as an index, an FFT that takes it as its signal, an attention that takes
//     it as its mask or bias, or a scatter that takes it as positions of a rank above 1. A scatter
//     fuses no gather, which might read the buffer that it updates. A matmul reads its operands
//     from memory, so it has no fused prologue.
//  3. No view lies between the op and a user, since a group has one iteration space. The exception
//     is the view that broadcasts a reduce's result back over its row, as in softmax. Maps may lie
//     between the reduce and that view, as the division of a mean does.
//  4. A reduce joins an elementwise group, or one that reduces the same axes of the same shape.
//     Softmax and layer norm thus become one kernel, which makes a pass over the row per reduce.
//  5. A matmul or a transform joins a purely elementwise group, which becomes its epilogue. Where
//     two matmuls meet in one add, the later is visited first and gets it. But matmuls of the
//     same int8 blocks share one epilogue, as the gate and up projections of a gated MLP do.
//  6. Maps between a matmul and a reduction fuse into the matmul, because the reduction would
//     compute them again in each pass. So such a map begins a group, which the matmul joins if rule
//     1 allows. That holds along a chain of maps, up to the first value with a user that is no map.
//     Two cheap maps are exempt: one that only widens a quantised value, and the square of a value
//     that is stored anyway.
//  7. A group stops growing at 200 ops or at a cost of 2,000 instructions. For a Winograd transform
//     or an FFT, whose maps are written out many times, the cost is limited to 200.
//  8. A root that is not a reduce, a matmul or a transform joins no group, and so has no epilogue.
//  9. Where two quantised matmuls meet in one group, the map that requantises the earlier does not
//     join it, so that the earlier stores int8 and not i32.
//
// Last, three groups that form matmul, reduction of its rows, matmul become the *stages* of one
// kernel, which passes a tile of rows from stage to stage without storing the whole matrix. That
// serves the attention that is no `attention` op: on short rows, or in f64. stage_rows.c joins
// other kernels into stages, after fusion.
//
// softmax(relu(x @ w + bias)) is two kernels. The div, sum, exp, sub and max form one group by
// rules 3 and 4. Rule 6 does not hold the sub back, since the relu is also used by the max, which
// is a reduce. The relu begins another group by rule 6, the add joins that, and the matmul joins it
// by rule 5.
//
// layer_norm(x @ w + residual) is two kernels in the same way. The sums for the mean and the
// variance form one group with all the maps after them. The add begins another by rule 6, and the
// matmul joins that. A matmul never joins a group that reduces, since its tasks need not hold whole
// rows.
#include "schedule/fusion.h"

#include "ir/tensor/attention.h"
#include "ir/tensor/fft.h"
#include "ir/tensor/weights.h"

// These bound a kernel's code, the time that LLVM takes over it, and the depth to which its emitter
// recurses. A transform's epilogue is written out for each element of a tile.
enum { MAX_GROUP_SIZE = 200, MAX_GROUP_COST = 2000, MAX_TRANSFORM_COST = 200 };

typedef struct op_facts {
  plumb_group *group;
  MlirOperation reduce;  // The one whose result this is an elementwise function of, if any.
  // The last matmul or transform whose epilogue this could be (rule 6), as its position in the
  // block from 1, or else 0.
  size_t matmul_position;
  bool only_feeds_maps;  // It has such a matmul, and passes that on to its users, all maps.
} op_facts;

const char *plumb_root_name(plumb_op_kind kind) {
  static const char *const names[PLUMB_OP_KIND_COUNT] = {[PLUMB_OP_MAP] = "map",
                                                         [PLUMB_OP_REDUCE] = "reduce",
                                                         [PLUMB_OP_CONTRACT] = "contract",
                                                         [PLUMB_OP_SCAN] = "scan",
                                                         [PLUMB_OP_SORT] = "sort",
                                                         [PLUMB_OP_TOPK] = "topk",
                                                         [PLUMB_OP_FFT] = "fft",
                                                         [PLUMB_OP_QUANTIZE_BLOCKS] = "quantize",
                                                         [PLUMB_OP_BALANCE_BLOCKS] = "balance",
                                                         [PLUMB_OP_SCALE_BLOCKS] = "scale_blocks",
                                                         [PLUMB_OP_SCATTER] = "scatter",
                                                         [PLUMB_OP_TRANSFORM] = "winograd",
                                                         [PLUMB_OP_ATTENTION] = "flash_attention"};
  return names[kind];
}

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

// Notes, first op to last, which reduce and which matmul each op is an elementwise function of.
static void note_producers(plumb_fusion *f, MlirOperation op, size_t position) {
  plumb_op_kind kind = plumb_kind_of(f->b, op);
  op_facts *facts = facts_of(f, op);
  if (kind == PLUMB_OP_REDUCE) facts->reduce = op;
  if (takes_epilogue(kind)) facts->matmul_position = position;
  for (size_t i = 0; kind == PLUMB_OP_MAP && i < plumb_operand_count(op); i++) {
    const op_facts *before = facts_of(f, plumb_producer(plumb_operand(op, i)));
    if (before->reduce.ptr) facts->reduce = before->reduce;
    if (before->matmul_position > facts->matmul_position && before->only_feeds_maps)
      facts->matmul_position = before->matmul_position;
  }
  facts->only_feeds_maps = facts->matmul_position && only_feeds_maps(f->b, plumb_result(op));
}

// Whether `view` broadcasts the result of a reduce like `row` back over the reduced axes.
static bool broadcasts_row(plumb_builder *b, MlirOperation view, MlirOperation row) {
  if (!row.ptr) return false;
  plumb_view broadcast = plumb_reduce_broadcast_view(b, row);
  plumb_view actual = plumb_get_view(b, view);
  return plumb_same_view(&actual, &broadcast);
}

// Rule 2: whether the user can compute this operand in registers.
static bool takes_producers(plumb_builder *b, MlirOpOperand use) {
  plumb_op_kind kind = plumb_kind_of(b, mlirOpOperandGetOwner(use));
  unsigned index = mlirOpOperandGetOperandNumber(use);
  // A scatter of single elements is a scalar loop, so its positions are better computed as vectors.
  if (kind == PLUMB_OP_SCATTER)
    return index == 1 && plumb_rank_of(b, mlirOpOperandGetValue(use)) > 1;
  return kind == PLUMB_OP_MAP || kind == PLUMB_OP_REDUCE || kind == PLUMB_OP_BALANCE_BLOCKS ||
         (kind == PLUMB_OP_GATHER && index > 0) ||
         (kind == PLUMB_OP_FFT && index < PLUMB_COMPLEX_PARTS) ||
         (kind == PLUMB_OP_ATTENTION && (index == PLUMB_MASK || index == PLUMB_BIAS));
}

// Rules 1 to 3: returns the one group that holds every user of op's result, or NULL. It looks
// through broadcasts of `row`, and sets `*broadcast` if it meets one.
static plumb_group *group_of_users(plumb_fusion *f, MlirOperation op, MlirOperation row,
                                   bool *broadcast) {
  plumb_group *common = NULL;
  PLUMB_EACH_USE(use, plumb_result(op)) {
    MlirOperation user = mlirOpOperandGetOwner(use);
    plumb_group *group = takes_producers(f->b, use) ? plumb_group_of(f, user) : NULL;
    if (mlirOperationGetBlock(user).ptr != mlirOperationGetBlock(op).ptr) return NULL;
    if (plumb_kind_of(f->b, user) == PLUMB_OP_VIEW && broadcasts_row(f->b, user, row)) {
      group = group_of_users(f, user, (MlirOperation){0}, broadcast);
      *broadcast = true;
    }
    if (!group || (common && group != common)) return NULL;
    common = group;
  }
  return common;
}

static const plumb_shape *shape_before(plumb_builder *b, MlirOperation reduce) {
  return plumb_shape_of(b, plumb_operand(reduce, 0));
}

// Rule 4: makes the group iterate over the rows that `row` reduces, and returns whether it can.
static bool adopt_row(plumb_builder *b, plumb_group *group, MlirOperation row) {
  if (!group->row.ptr && group->root == PLUMB_OP_MAP) group->row = row;
  return group->row.ptr && plumb_get_axes(group->row) == plumb_get_axes(row) &&
         plumb_same_shape(shape_before(b, group->row), shape_before(b, row));
}

static bool is_quantized(plumb_builder *b, MlirValue x) {
  plumb_type type = plumb_type_of(b, x);
  return plumb_type_kind(type) & PLUMB_INTEGERS && plumb_type_size(type) <= 2;
}

// Whether op only widens a quantised value, or subtracts its zero point.
static bool dequantizes(plumb_builder *b, MlirOperation op) {
  MlirValue y = plumb_result(op), x = plumb_operand(op, 0);
  plumb_number zero;
  if (plumb_is_map(b, y, PLUMB_SUB) && plumb_known_splat(b, plumb_operand(op, 1), &zero)) {
    y = x;
    x = plumb_is_map(b, y, PLUMB_CAST) ? plumb_operand(plumb_producer(y), 0) : y;
  }
  return plumb_is_map(b, y, PLUMB_CAST) && is_quantized(b, x) && !is_quantized(b, y);
}

// Whether op squares a value that has other users too, as in RMS norm. That value is stored anyway,
// so the square could not join its matmul, and would be a kernel of its own.
static bool squares_stored_value(plumb_builder *b, MlirOperation op) {
  MlirValue x = plumb_operand(op, 0);
  if (!plumb_is_map(b, plumb_result(op), PLUMB_MUL) || plumb_operand(op, 1).ptr != x.ptr)
    return false;
  PLUMB_EACH_USE(use, x) {
    if (mlirOpOperandGetOwner(use).ptr != op.ptr) return true;
  }
  return false;
}

// Rule 5: whether two matmuls multiply the same int8 blocks by weights of one encoding and shape.
static bool is_sibling(plumb_builder *b, MlirOperation op, MlirOperation other) {
  return other.ptr && plumb_operand(op, 0).ptr == plumb_operand(other, 0).ptr &&
         plumb_maker_of(b, plumb_operand(op, 0)) == PLUMB_OP_QUANTIZE_BLOCKS &&
         mlirTypeEqual(mlirValueGetType(plumb_operand(op, 1)),
                       mlirValueGetType(plumb_operand(other, 1)));
}

static bool can_join(plumb_fusion *f, MlirOperation op, plumb_group *group, bool broadcast) {
  plumb_op_kind kind = plumb_kind_of(f->b, op);
  const op_facts *facts = facts_of(f, op);
  bool has_tiles = kind == PLUMB_OP_TRANSFORM || group->root == PLUMB_OP_TRANSFORM ||
                   group->root == PLUMB_OP_FFT;
  int max_cost = has_tiles ? MAX_TRANSFORM_COST : MAX_GROUP_COST;
  if (group->size >= MAX_GROUP_SIZE || group->cost >= max_cost) return false;
  if (kind == PLUMB_OP_REDUCE || broadcast) return adopt_row(f->b, group, facts->reduce);
  if (takes_epilogue(kind))
    return (group->root == PLUMB_OP_MAP && !group->row.ptr) || is_sibling(f->b, op, group->matmul);
  // Rule 9. Only one of two int8 matmuls can fuse the add that joins them. The other is requantised
  // in its own kernel, so that it stores int8 and not i32 accumulators, which are four times the
  // traffic.
  if (facts->matmul_position &&
      facts->matmul_position < facts_of(f, group->exit)->matmul_position &&
      is_quantized(f->b, plumb_result(op)))
    return false;
  // Rule 6. Widening a quantised value is exempt: it is cheap, and the matmul then stores int8.
  // So is the square in an RMS norm.
  // A gather in a scatter's kernel might read its target, which then could not be updated in place.
  if (kind != PLUMB_OP_MAP) return kind == PLUMB_OP_GATHER && group->root != PLUMB_OP_SCATTER;
  return !facts->matmul_position || !group->row.ptr || dequantizes(f->b, op) ||
         squares_stored_value(f->b, op);
}

static void assign_group(plumb_fusion *f, MlirOperation op) {
  plumb_builder *b = f->b;
  plumb_op_kind kind = plumb_kind_of(b, op);
  bool elementwise = kind == PLUMB_OP_MAP || kind == PLUMB_OP_GATHER;
  if (!elementwise && !plumb_root_name(kind)) return;
  bool broadcast = false;
  plumb_group *group = group_of_users(f, op, facts_of(f, op)->reduce, &broadcast);
  if (!group || !can_join(f, op, group, broadcast)) {
    group = PLUMB_NEW(b->arena, plumb_group, 1);
    *group = (plumb_group){op, PLUMB_OP_MAP};
    if (kind == PLUMB_OP_REDUCE) group->row = op;
  }
  group->size++;
  group->reductions += kind == PLUMB_OP_REDUCE;
  // Each reduce that is already in the group may compute this op again in its own pass.
  if (kind == PLUMB_OP_MAP)
    group->cost += plumb_fns[plumb_get_fn(b, op)].cost * (group->reductions + 1);
  if (!elementwise) group->root = kind;
  if (kind == PLUMB_OP_CONTRACT) group->matmul = op;
  if (plumb_is_map(b, plumb_result(op), PLUMB_CAST))
    group->quantizes |= is_quantized(b, plumb_result(op)) || is_quantized(b, plumb_operand(op, 0));
  facts_of(f, op)->group = group;
}

// Whether op is one matmul for each head. Its right operand must not be a weight, because one tile
// of rows is too little work to repay fetching a weight from memory.
static bool multiplies_heads(plumb_builder *b, MlirOperation op) {
  return plumb_kind_of(b, op) == PLUMB_OP_CONTRACT && plumb_get_depth(op) == 1 &&
         plumb_get_batch(op) == plumb_rank_of(b, plumb_result(op)) - 2 &&
         !plumb_is_weight(b, plumb_operand(op, 1));
}

static bool fits_in_tile(const plumb_fusion *f, MlirValue scores) {
  return plumb_dim_range(plumb_size_of(f->b, scores, -1)).high <= f->limits.row_length &&
         plumb_type_size(plumb_type_of(f->b, scores)) <= f->limits.element_bytes;
}

// If op is the first matmul of a staged attention, links the three groups. `weights` are the
// attention weights here, such as a softmax's result, and `mix` multiplies them by the values.
static void link_stages(plumb_fusion *f, MlirOperation op) {
  plumb_builder *b = f->b;
  plumb_group *scores = plumb_group_of(f, op);
  if (!multiplies_heads(b, op) || scores->previous_stage) return;
  bool broadcast = false;
  plumb_group *rows = group_of_users(f, scores->exit, (MlirOperation){0}, &broadcast);
  if (!rows || rows->root != PLUMB_OP_REDUCE || rows->previous_stage) return;
  MlirValue weights = plumb_result(rows->exit);
  MlirOperation mix = plumb_only_user(weights);
  const plumb_shape *space = shape_before(b, rows->row);
  if (plumb_get_axes(rows->row) != plumb_axis(space->rank - 1) ||
      !plumb_same_shape(space, plumb_shape_of(b, plumb_result(scores->exit))) ||
      !plumb_same_shape(space, plumb_shape_of(b, weights)) || !multiplies_heads(b, mix) ||
      !fits_in_tile(f, plumb_result(scores->exit)) || !fits_in_tile(f, weights) ||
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
    note_producers(f, op, ops.count);
  }
  for (size_t i = ops.count; i > 0; i--) assign_group(f, ops.items[i - 1]);
  for (size_t i = 0; i < ops.count; i++) link_stages(f, ops.items[i]);
}

plumb_fusion plumb_fuse(plumb_builder *b, MlirOperation function, plumb_query_tile_limits limits) {
  plumb_fusion fusion = {b, {.arena = b->arena}, limits};
  fuse_block(&fusion, plumb_body(function, 0));
  return fusion;
}
