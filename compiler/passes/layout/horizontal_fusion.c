// horizontal_fusion.c: matmuls of one left operand with several weights, such as attention's
// queries, keys and values, become one matmul with the weights concatenated. That is one launch,
// which can use larger tiles. Their epilogues are fused too, since nothing fuses across a slice.
#include "ir/tensor/constants.h"
#include "ir/tensor/layer_precision.h"
#include "ir/tensor/views.h"
#include "ir/tensor/weights.h"
#include "passes/layout/pack.h"
#include "passes/passes.h"
#include "passes/quant/narrow.h"

enum { MAX_SIBLINGS = 8, COLUMN_MULTIPLE = 16 };

typedef struct group {
  plumb_builder *b;
  size_t count;
  MlirValue tails[MAX_SIBLINGS];  // Of each sibling, as far as its epilogue has been fused.
  MlirValue fused;
} group;

static bool is_weight(plumb_builder *b, MlirValue x) {
  plumb_view view;
  return plumb_is_stored(b, plumb_split_view(b, x, &view));
}

// The same weight, where the builder can use it, with size 1 along `axes`; or else a null value.
static MlirValue weight_here(plumb_builder *b, MlirValue x, plumb_axes axes) {
  if (!is_weight(b, x)) return (MlirValue){0};
  plumb_view view;
  MlirValue source = plumb_split_view(b, x, &view);
  MlirOperation constant = plumb_producer(source);
  MlirOperation first = mlirBlockGetFirstOperation(b->block);
  if (plumb_block_of(source).ptr == b->block.ptr && constant.ptr != first.ptr)
    mlirOperationMoveBefore(constant, first);
  return plumb_without_repeats(b, plumb_apply_view(b, source, &view), axes);
}

static MlirValue concat_columns(const group *f, const MlirValue *parts) {
  return plumb_concat(f->b, f->count, parts, plumb_rank_of(f->b, parts[0]) - 1);
}

static MlirOperation next_map(const group *f, size_t sibling) {
  MlirOperation user = plumb_only_user(f->tails[sibling]);
  bool follows = plumb_kind_of(f->b, user) == PLUMB_OP_MAP &&
                 mlirOperationGetBlock(user).ptr == f->b->block.ptr;
  return follows ? user : (MlirOperation){0};
}

// What a sibling adds to each column, or multiplies it by. If its next operation is not `fn`, this
// is the identity element.
static MlirValue term_of(group *f, size_t sibling, plumb_fn fn) {
  plumb_builder *b = f->b;
  MlirValue tail = f->tails[sibling];
  MlirOperation map = next_map(f, sibling);
  plumb_shape row = *plumb_shape_of(b, tail);
  if (map.ptr && plumb_get_fn(b, map) == fn) {
    f->tails[sibling] = plumb_result(map);
    MlirValue other = plumb_operand(map, plumb_operand(map, 0).ptr == tail.ptr);
    return weight_here(b, other, plumb_axis_range(0, row.rank - 1));
  }
  for (int i = 0; i + 1 < row.rank; i++) row.dims[i] = plumb_dim_of(b, 1);
  return plumb_broadcast(b, plumb_like(b, tail, fn == PLUMB_ADD ? -0.0 : 1), &row);
}

// Returns false if part of an epilogue would have to run after the slices, as a kernel of its own.
static bool fuse_epilogues(group *f) {
  for (size_t lead = 0; lead < f->count; lead++)
    for (MlirOperation map; (map = next_map(f, lead)).ptr;) {
      plumb_fn fn = plumb_get_fn(f->b, map);
      if (fn != PLUMB_ADD && fn != PLUMB_MUL) return false;
      MlirValue terms[MAX_SIBLINGS];
      for (size_t i = 0; i < f->count; i++) {
        terms[i] = term_of(f, i, fn);
        if (!terms[i].ptr) return false;
      }
      f->fused = plumb_binary(f->b, fn, f->fused, concat_columns(f, terms));
    }
  return true;
}

static bool can_fuse(plumb_builder *b, MlirOperation op) {
  if (!plumb_needs_packing(b, op) || plumb_get_batch(op)) return false;
  MlirValue weight = plumb_operand(op, 1);
  return plumb_is_float(plumb_type_of(b, weight)) && is_weight(b, weight) &&
         plumb_shape_is_static(plumb_shape_of(b, weight)) &&
         plumb_only_user(plumb_result(op)).ptr &&
         plumb_dim_value(plumb_size_of(b, weight, -1)) % COLUMN_MULTIPLE == 0;
}

static void fuse(group f) {
  plumb_builder *b = f.b;
  MlirOperation first = plumb_producer(f.tails[0]);
  if (f.count < 2) return;
  plumb_insert_before(b, first);
  MlirValue weights[MAX_SIBLINGS];
  for (size_t i = 0; i < f.count; i++) {
    MlirOperation op = plumb_producer(f.tails[i]);
    weights[i] = weight_here(b, plumb_operand(op, 1), 0);
    if (i) b->loc = plumb_join_locations(b->loc, mlirOperationGetLocation(op));
  }
  f.fused = plumb_contract(b, plumb_operand(first, 0), concat_columns(&f, weights), 0,
                           (int)plumb_get_depth(first));
  plumb_inherit_precision(b, f.fused, first);
  if (!fuse_epilogues(&f)) return;
  plumb_dim start = plumb_dim_of(b, 0);
  for (size_t i = 0; i < f.count; i++) {
    plumb_dim columns = plumb_size_of(b, f.tails[i], -1);
    plumb_insert_before(b, plumb_producer(f.tails[i]));
    MlirValue part = plumb_narrow(b, f.fused, plumb_rank_of(b, f.fused) - 1, start, columns);
    plumb_replace(b, plumb_producer(f.tails[i]), part);
    start = plumb_dim_add(start, columns);
  }
}

typedef struct finder {
  plumb_table open;  // The last group of each left operand, block and number of K axes.
  PLUMB_LIST(group *) groups;
} finder;

static void find_group(plumb_builder *b, MlirOperation op, void *user) {
  finder *f = user;
  if (!can_fuse(b, op)) return;
  const void *key[] = {plumb_operand(op, 0).ptr, b->block.ptr, plumb_depth_attr(op).ptr,
                       plumb_precision_attr(op).ptr};
  group **own = (group **)plumb_table_at(&f->open, (const void *)key, sizeof key);
  if (!*own || (*own)->count == MAX_SIBLINGS) {
    *own = plumb_arena_copy(b->arena, &(group){b}, sizeof(group));
    PLUMB_PUSH(b->arena, f->groups, *own);
  }
  (*own)->tails[(*own)->count++] = plumb_result(op);
}

// Fusing erases later operations, so it cannot be done during a walk.
void plumb_horizontal_fusion(plumb_builder *b, MlirOperation function) {
  finder f = {{.arena = b->arena}};
  plumb_erase_unused(b, function);
  plumb_walk(b, function, find_group, &f);
  while (f.groups.count--) fuse(*f.groups.items[f.groups.count]);
  plumb_erase_unused(b, function);
}
