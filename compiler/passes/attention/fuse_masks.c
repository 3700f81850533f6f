// fuse_masks.c: gives each attention op its own copy of the maps that compute its mask and bias.
//
// A model computes one [queries, keys] mask and broadcasts it to every head of every layer. Fusion
// would store it, since it has several users and lies behind a view. In the copy, the views have
// sunk to the operands that vary along only one of the two axes, so the maps fuse into the
// attention kernel and nothing quadratic is stored. No CSE may follow, since it would merge the
// copies.
#include "passes/attention/viewed.h"
#include "passes/passes.h"

// Each head evaluates the copy again, so beyond about this many instructions it is better stored.
enum { MAX_COPIED_COST = 48 };

typedef struct copy {
  plumb_viewed original;
  MlirValue value;
} copy;

typedef struct copier {
  plumb_builder *b;
  PLUMB_LIST(copy) copies;  // The mask and the bias often share a condition.
  int cost;
} copier;

static MlirValue copy_of(copier *c, plumb_viewed x) {
  plumb_builder *b = c->b;
  for (size_t i = 0; i < c->copies.count; i++) {
    const copy *known = &c->copies.items[i];
    if (known->original.source.ptr == x.source.ptr &&
        plumb_same_view(&known->original.view, &x.view))
      return known->value;
  }
  MlirOperation op = plumb_producer(x.source);
  if (plumb_kind_of(b, op) != PLUMB_OP_MAP || !plumb_varies_along(x, -1) ||
      !plumb_varies_along(x, -2) || c->cost >= MAX_COPIED_COST)
    return plumb_emit_viewed(b, x);
  c->cost += 1 + plumb_fns[plumb_get_fn(b, op)].cost / 2;
  MlirValue operands[3];
  for (size_t i = 0; i < plumb_operand_count(op); i++)
    operands[i] = copy_of(c, plumb_viewed_operand(b, x, i));
  MlirValue y =
      plumb_result(plumb_clone_as(b, op, operands, plumb_type_of(b, x.source), &x.view.shape));
  PLUMB_PUSH(b->arena, c->copies, (copy){x, y});
  return y;
}

static void fuse_masks(plumb_builder *b, MlirOperation op, void *unused) {
  (void)unused;
  if (plumb_kind_of(b, op) != PLUMB_OP_ATTENTION) return;
  copier c = {.b = b};
  for (int i = PLUMB_MASK; i <= PLUMB_BIAS; i++)
    mlirOperationSetOperand(op, i,
                            copy_of(&c, plumb_viewed_whole(b, plumb_operand(op, (size_t)i))));
}

void plumb_fuse_attention_masks(plumb_builder *b, MlirOperation function) {
  plumb_walk(b, function, fuse_masks, NULL);
  plumb_erase_unused(b, function);
}
