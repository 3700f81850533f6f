#include "passes/attention/viewed.h"

plumb_viewed plumb_compose_viewed(plumb_builder *b, plumb_viewed x) {
  while (plumb_maker_of(b, x.source) == PLUMB_OP_VIEW) {
    plumb_view inner;
    MlirValue source = plumb_split_view(b, x.source, &inner);
    if (!plumb_view_compose(&x.view, &inner, &x.view)) break;
    x.source = source;
  }
  return x;
}

plumb_viewed plumb_viewed_whole(plumb_builder *b, MlirValue x) {
  plumb_viewed whole;
  whole.source = plumb_split_view(b, x, &whole.view);
  return plumb_compose_viewed(b, whole);
}

plumb_viewed plumb_viewed_operand(plumb_builder *b, plumb_viewed x, size_t index) {
  x.source = plumb_operand(plumb_producer(x.source), index);
  return plumb_compose_viewed(b, x);
}

MlirValue plumb_emit_viewed(plumb_builder *b, plumb_viewed x) {
  return plumb_apply_view(b, x.source, &x.view);
}

MlirValue plumb_emit_compactly(plumb_builder *b, plumb_viewed x) {
  for (int i = 0; i < x.view.shape.rank; i++)
    if (!plumb_varies_along(x, i)) x.view.shape.dims[i] = plumb_dim_of(b, 1);
  return plumb_emit_viewed(b, x);
}

bool plumb_varies_along(plumb_viewed x, int axis) {
  if (axis < 0) axis += x.view.shape.rank;
  return !plumb_dim_is(x.view.strides[axis], 0) && !plumb_dim_is(x.view.shape.dims[axis], 1);
}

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

void plumb_clone_masks(plumb_builder *b, size_t count, MlirValue *masks) {
  copier c = {.b = b};
  for (size_t i = 0; i < count; i++) masks[i] = copy_of(&c, plumb_viewed_whole(b, masks[i]));
}
