// buffer_views.c: where each value lives. A choice here affects only speed: whoever needs a value
// in another place or layout than it was given launches a copy.
#include "ir/tensor/constants.h"
#include "ir/tensor/views.h"
#include "schedule/outliner.h"

static const plumb_place *keep(plumb_outliner *o, plumb_place place) {
  return plumb_arena_copy(o->b->arena, &place, sizeof place);
}

const plumb_place **plumb_place_slot(plumb_outliner *o, MlirValue x) {
  return (const plumb_place **)plumb_table_at_pointer(&o->places, x.ptr);
}

const plumb_place *plumb_new_buffer(plumb_outliner *o, plumb_buffer_kind kind, size_t number,
                                    MlirValue x) {
  plumb_builder *b = o->b;
  MlirType type = mlirValueGetType(x);
  b->block = kind == PLUMB_BUFFER_ARENA ? o->block : plumb_body(o->program, 0);
  b->before = mlirBlockGetFirstOperation(b->block);
  MlirOperation op = plumb_create_op(b, PLUMB_DISPATCH_BUFFER, 0, NULL, 1, &type);
  plumb_set_buffer_kind(op, kind);
  plumb_set_number(b, op, (int64_t)number);
  plumb_set_origin(b, plumb_result(op), plumb_get_origin(b, x));
  return keep(o, (plumb_place){plumb_result(op), plumb_whole_view(b, x)});
}

const plumb_place *plumb_new_temporary(plumb_outliner *o, MlirValue x) {
  return plumb_new_buffer(o, PLUMB_BUFFER_ARENA, 0, x);
}

const plumb_place *plumb_places_of_parts(plumb_builder *b, MlirOperation op,
                                         const plumb_place *whole) {
  plumb_place *parts = PLUMB_NEW(b->arena, plumb_place, plumb_part_count(b, op)), next = *whole;
  plumb_view *view = &next.view;
  plumb_dims low = plumb_get_low(op);
  for (size_t i = 0; i < low.count; i++)
    view->offset = plumb_dim_add(view->offset, plumb_dim_mul(low.items[i], view->strides[i]));
  for (size_t i = 0, axis = (size_t)plumb_get_axis(op); i < plumb_part_count(b, op); i++) {
    if (i)
      view->offset =
          plumb_dim_add(view->offset, plumb_dim_mul(view->shape.dims[axis], view->strides[axis]));
    view->shape = *plumb_shape_of(b, plumb_operand(op, i));
    parts[i] = next;
  }
  return parts;
}

typedef struct chooser {
  plumb_outliner *o;
  plumb_table wishes;
} chooser;

static const plumb_place **wish_for(chooser *c, MlirValue x) {
  return (const plumb_place **)plumb_table_at_pointer(&c->wishes, x.ptr);
}

// The first wish is that of the last user.
static void wish(chooser *c, MlirValue x, const plumb_place *place) {
  if (!*wish_for(c, x)) *wish_for(c, x) = place;
}

static bool is_known(plumb_dim x, int horizon) {
  return !x->latest || x->latest->number <= horizon;
}

static bool suits(plumb_builder *b, MlirValue x, const plumb_place *place, int horizon) {
  const plumb_shape *whole = plumb_shape_of(b, place->buffer);
  for (int i = 0; i < whole->rank; i++)
    if (!is_known(whole->dims[i], horizon)) return false;
  if (!is_known(place->view.offset, horizon)) return false;
  if (plumb_view_is_dense(&place->view)) return true;
  PLUMB_EACH_USE(use, x) {
    MlirOperation user = mlirOpOperandGetOwner(use);
    if (plumb_kind_of(b, user) != PLUMB_OP_VIEW) continue;
    plumb_view view = plumb_get_view(b, user);
    if (!plumb_view_compose(&view, &place->view, &view)) return false;
  }
  return plumb_maker_of(b, x) != PLUMB_OP_SCATTER;
}

bool plumb_reads_panels(MlirOperation contract, size_t index) {
  return index == 1 && plumb_get_panel(contract) > 1;
}

// A view under another, or packed for a contraction, is needed dense.
static bool is_needed_dense(plumb_builder *b, MlirValue x) {
  MlirOpOperand use = mlirValueGetFirstUse(x);
  plumb_op_kind user = plumb_kind_of(b, plumb_only_user(x));
  return user == PLUMB_OP_VIEW ||
         (user == PLUMB_OP_CONTRACT &&
          plumb_reads_panels(mlirOpOperandGetOwner(use), mlirOpOperandGetOperandNumber(use)));
}

// Has the producer beneath a view store through it.
static void pass_wish_down(chooser *c, MlirOperation op) {
  plumb_builder *b = c->o->b;
  MlirValue x = plumb_result(op), source = plumb_operand(op, 0);
  plumb_view view = plumb_get_view(b, op), inverse;
  MlirValue leaf = plumb_strip_views(b, source);
  if (plumb_maker_of(b, leaf) == PLUMB_OP_CONSTANT ||
      !plumb_view_invert(&view, plumb_shape_of(b, source), &inverse))
    return;
  const plumb_place *place = *wish_for(c, x);
  if (!place && is_needed_dense(b, x) && !plumb_view_is_dense(&view) && plumb_only_user(source).ptr)
    place = plumb_new_temporary(c->o, x);
  if (place && plumb_view_compose(&inverse, &place->view, &inverse))
    wish(c, source, keep(c->o, (plumb_place){place->buffer, inverse}));
}

// A buffer is named for the whole value that it holds, or else for the first part that has a name.
static void name_buffer(plumb_builder *b, MlirValue x, const plumb_place *place) {
  plumb_origin origin = plumb_get_origin(b, x);
  if (origin.name && plumb_view_compose(&origin.view, &place->view, &origin.view))
    plumb_set_origin(b, place->buffer, origin);
}

// The operation of `block` at which a user reads its operands, which may be fused into a later one.
static MlirOperation launcher_of(plumb_outliner *o, MlirOperation user, MlirBlock block) {
  while (mlirOperationGetBlock(user).ptr != block.ptr) user = mlirOperationGetParentOperation(user);
  const plumb_group *group = plumb_group_of(&o->fusion, user);
  while (group && group->next_stage) group = group->next_stage;
  return group ? group->exit : user;
}

// Whether all reads of x, but as the scatter's target, are over when the scatter begins.
static bool is_spent_at(plumb_outliner *o, MlirValue x, MlirOperation scatter) {
  PLUMB_EACH_USE(use, x) {
    MlirOperation user = mlirOpOperandGetOwner(use);
    if (user.ptr == scatter.ptr && !mlirOpOperandGetOperandNumber(use)) continue;
    bool is_over = plumb_kind_of(o->b, user) == PLUMB_OP_VIEW
                       ? is_spent_at(o, plumb_result(user), scatter)
                       : mlirOperationIsBeforeInBlock(
                             launcher_of(o, user, mlirOperationGetBlock(scatter)), scatter);
    if (!is_over) return false;
  }
  return true;
}

// A scatter updates a loop's own buffer where it lies, if it can. A loop that fills one row in each
// step would otherwise copy all the rows twice. Of the block's values, only its arguments and the
// results of earlier such scatters have a place yet.
static void try_in_place(plumb_outliner *o, MlirOperation scatter) {
  MlirValue target = plumb_operand(scatter, 0);
  const plumb_place *place = *plumb_place_slot(o, target);
  if (place && plumb_block_of(target).ptr == mlirOperationGetBlock(scatter).ptr &&
      is_spent_at(o, target, scatter))
    *plumb_place_slot(o, plumb_result(scatter)) = place;
}

static void choose(chooser *c, MlirOperation op, int horizon) {
  plumb_builder *b = c->o->b;
  plumb_op_kind kind = plumb_kind_of(b, op);
  const plumb_group *group = plumb_group_of(&c->o->fusion, op);
  bool assembles = kind == PLUMB_OP_CONCAT || kind == PLUMB_OP_PAD;
  if (kind == PLUMB_OP_VIEW) pass_wish_down(c, op);
  if (!assembles && !(group && group->exit.ptr == op.ptr)) return;
  MlirValue x = plumb_result(op);
  const plumb_place **chosen = plumb_place_slot(c->o, x), *place = *wish_for(c, x);
  if (*chosen) return;
  if (place && suits(b, x, place, horizon)) name_buffer(b, x, place);
  else place = plumb_new_temporary(c->o, x);
  *chosen = place;
  if (!assembles) return;
  const plumb_place *parts = plumb_places_of_parts(b, op, place);
  for (size_t i = 0; i < plumb_part_count(b, op); i++) wish(c, plumb_operand(op, i), &parts[i]);
}

// The last symbol that is known once `op` has run.
static int horizon_after(MlirOperation op, int horizon) {
  plumb_dims made = plumb_get_dims(op, plumb_region_count(op) ? "symbols" : "symbol");
  return made.count ? made.items[made.count - 1]->latest->number : horizon;
}

void plumb_choose_places(plumb_outliner *o, MlirBlock block, const plumb_place *const *results,
                         int horizon) {
  typedef struct step {
    MlirOperation op;
    int horizon;
  } step;
  PLUMB_LIST(step) steps = {0};
  PLUMB_EACH_OP(op, block) {
    PLUMB_PUSH(o->b->arena, steps, (step){op, horizon});
    horizon = horizon_after(op, horizon);
    if (plumb_kind_of(o->b, op) == PLUMB_OP_SCATTER) try_in_place(o, op);
  }
  chooser c = {o, {.arena = o->b->arena}};
  MlirOperation yield = mlirBlockGetTerminator(block);
  for (size_t i = 0; i < plumb_operand_count(yield); i++)
    wish(&c, plumb_operand(yield, i), results[i]);
  while (steps.count--) choose(&c, steps.items[steps.count].op, steps.items[steps.count].horizon);
}

// A copy that one block has made may not exist in another.
static const plumb_place **in_this_block(plumb_outliner *o, plumb_table *table, MlirValue x) {
  const void *key[] = {x.ptr, o->block.ptr};
  return (const plumb_place **)plumb_table_at(table, (const void *)key, sizeof key);
}

static const plumb_place *copied(plumb_outliner *o, MlirValue x) {
  const plumb_place **copy = in_this_block(o, &o->copies, x);
  if (*copy) return *copy;
  const plumb_place *to = plumb_new_temporary(o, x);
  plumb_launch_copy(o, x, to);
  return *copy = to;
}

const plumb_place *plumb_locate(plumb_outliner *o, MlirValue x) {
  plumb_builder *b = o->b;
  const plumb_place **known = plumb_place_slot(o, x);
  plumb_op_kind kind = plumb_maker_of(b, x);
  if (!*known && kind == PLUMB_OP_CONSTANT) {
    *known = plumb_new_buffer(o, PLUMB_BUFFER_WEIGHT, o->weight_count++, x);
    plumb_set(plumb_producer((*known)->buffer), "value", plumb_value_attr(plumb_producer(x)));
  }
  if (*known) return *known;
  if (kind != PLUMB_OP_VIEW) return copied(o, x);  // An iota, or sizes.
  // A copy locates its source again, which would be exponential in a chain of views.
  known = in_this_block(o, &o->views, x);
  if (*known) return *known;
  plumb_place place;
  MlirValue source = plumb_split_view(b, x, &place.view);
  const plumb_place *beneath = plumb_locate(o, source);
  if (!plumb_view_compose(&place.view, &beneath->view, &place.view)) {
    beneath = plumb_locate_dense(o, source);
    place.view.offset = plumb_dim_add(place.view.offset, beneath->view.offset);
  }
  place.buffer = beneath->buffer;
  return *known = keep(o, place);
}

const plumb_place *plumb_locate_dense(plumb_outliner *o, MlirValue x) {
  const plumb_place *place = plumb_locate(o, x);
  return plumb_view_is_dense(&place->view) ? place : copied(o, x);
}
