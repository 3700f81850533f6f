// buffer_views.c: where each value lives. A choice here affects only speed: whoever needs a value
// in another buffer or layout than it was given launches a copy.
#include "ir/encoding/panels.h"
#include "ir/tensor/constants.h"
#include "ir/tensor/views.h"
#include "ir/tensor/weights.h"
#include "ir/tensor/windows.h"
#include "schedule/outliner.h"

static const plumb_buffer_view *keep(plumb_outliner *o, plumb_buffer_view location) {
  return plumb_arena_copy(o->b->arena, &location, sizeof location);
}

const plumb_buffer_view **plumb_location_of(plumb_outliner *o, MlirValue x) {
  return (const plumb_buffer_view **)plumb_table_at_pointer(&o->locations, x.ptr);
}

const plumb_buffer_view *plumb_new_unnamed_buffer(plumb_outliner *o, plumb_buffer_kind kind,
                                                  size_t number, MlirType type) {
  plumb_builder *b = o->b;
  b->block = kind == PLUMB_BUFFER_ARENA ? o->block : plumb_body(o->program, 0);
  b->before = mlirBlockGetFirstOperation(b->block);
  MlirOperation op = plumb_create_op(b, PLUMB_DISPATCH_BUFFER, 0, NULL, 1, &type);
  plumb_set_buffer_kind(op, kind);
  plumb_set_number(b, op, (int64_t)number);
  return keep(o, (plumb_buffer_view){plumb_result(op), plumb_whole_view(b, plumb_result(op))});
}

const plumb_buffer_view *plumb_new_buffer(plumb_outliner *o, plumb_buffer_kind kind, size_t number,
                                          MlirValue x) {
  const plumb_buffer_view *whole = plumb_new_unnamed_buffer(o, kind, number, mlirValueGetType(x));
  plumb_set_origin(o->b, whole->buffer, plumb_get_origin(o->b, x));
  return whole;
}

const plumb_buffer_view *plumb_new_temporary(plumb_outliner *o, MlirValue x) {
  return plumb_new_buffer(o, PLUMB_BUFFER_ARENA, 0, x);
}

const plumb_buffer_view *plumb_subviews_of_parts(plumb_builder *b, MlirOperation op,
                                                 const plumb_buffer_view *whole) {
  plumb_buffer_view *parts = PLUMB_NEW(b->arena, plumb_buffer_view, plumb_part_count(b, op)),
                    next = *whole;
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

typedef struct destination_chooser {
  plumb_outliner *o;
  plumb_table hints;
} destination_chooser;

static const plumb_buffer_view **hint_for(destination_chooser *c, MlirValue x) {
  return (const plumb_buffer_view **)plumb_table_at_pointer(&c->hints, x.ptr);
}

// Records where a user would like x to be stored. Users are visited last to first, and the first
// hint wins.
static void add_hint(destination_chooser *c, MlirValue x, const plumb_buffer_view *location) {
  if (!*hint_for(c, x)) *hint_for(c, x) = location;
}

static bool is_known(plumb_dim x, int horizon) {
  return !x->latest || x->latest->number <= horizon;
}

static bool accepts_hint(plumb_builder *b, MlirValue x, const plumb_buffer_view *location,
                         int horizon) {
  const plumb_shape *whole = plumb_shape_of(b, location->buffer);
  for (int i = 0; i < whole->rank; i++)
    if (!is_known(whole->dims[i], horizon)) return false;
  if (!is_known(location->view.offset, horizon)) return false;
  if (plumb_view_is_dense(&location->view)) return true;
  PLUMB_EACH_USE(use, x) {
    MlirOperation user = mlirOpOperandGetOwner(use);
    if (plumb_kind_of(b, user) != PLUMB_OP_VIEW) continue;
    plumb_view view = plumb_get_view(b, user);
    if (!plumb_view_compose(&view, &location->view, &view)) return false;
  }
  return plumb_maker_of(b, x) != PLUMB_OP_SCATTER;
}

bool plumb_reads_panels(plumb_builder *b, MlirOperation contract, size_t index) {
  return index == 1 && plumb_panel_of(b, plumb_operand(contract, 1)) > 1;
}

// A view must be dense in memory if its one user is another view, or a matmul that reads panels.
static bool is_needed_dense(plumb_builder *b, MlirValue x) {
  MlirOpOperand use = mlirValueGetFirstUse(x);
  plumb_op_kind user = plumb_kind_of(b, plumb_only_user(x));
  return user == PLUMB_OP_VIEW ||
         (user == PLUMB_OP_CONTRACT &&
          plumb_reads_panels(b, mlirOpOperandGetOwner(use), mlirOpOperandGetOperandNumber(use)));
}

// The view of `memory` that has its axis in reverse order.
static plumb_view reversed(plumb_view memory, int axis) {
  plumb_dim last = plumb_dim_plus(memory.shape.dims[axis], -1);
  memory.offset = plumb_dim_add(memory.offset, plumb_dim_mul(memory.strides[axis], last));
  memory.strides[axis] = plumb_dim_times(memory.strides[axis], -1);
  return memory;
}

// A reverse scan is a scan between two reversals. It stores backwards as fast as forwards, so it
// can take the destination of the second.
static void hint_reverse_scan(destination_chooser *c, MlirOperation op) {
  plumb_builder *b = c->o->b;
  MlirValue source = plumb_operand(op, 0);
  const plumb_buffer_view *location = *hint_for(c, plumb_result(op));
  if (!location || plumb_maker_of(b, source) != PLUMB_OP_SCAN) return;
  int axis = plumb_ordered_axis(b, plumb_producer(source));
  plumb_view view = plumb_get_view(b, op), reversal = reversed(plumb_whole_view(b, source), axis);
  if (plumb_same_view(&view, &reversal))
    add_hint(c, source,
             keep(c->o, (plumb_buffer_view){location->buffer, reversed(location->view, axis)}));
}

// Turns the destination hint of a view into one for its source, so that the producer stores through
// the inverse view and no copy is needed.
static void propagate_hint(destination_chooser *c, MlirOperation op) {
  plumb_builder *b = c->o->b;
  MlirValue x = plumb_result(op), source = plumb_operand(op, 0);
  plumb_view view = plumb_get_view(b, op), inverse;
  MlirValue leaf = plumb_strip_views(b, source);
  hint_reverse_scan(c, op);
  if (plumb_is_stored(b, leaf) || !plumb_view_invert(&view, plumb_shape_of(b, source), &inverse))
    return;
  const plumb_buffer_view *location = *hint_for(c, x);
  if (!location && is_needed_dense(b, x) && !plumb_view_is_dense(&view) &&
      plumb_only_user(source).ptr)
    location = plumb_new_temporary(c->o, x);
  if (location && plumb_view_compose(&inverse, &location->view, &inverse))
    add_hint(c, source, keep(c->o, (plumb_buffer_view){location->buffer, inverse}));
}

// A buffer is named for the whole value that it holds, or else for the first part that has a name.
static void name_buffer(plumb_builder *b, MlirValue x, const plumb_buffer_view *location) {
  plumb_origin origin = plumb_get_origin(b, x);
  if (origin.name && plumb_view_compose(&origin.view, &location->view, &origin.view))
    plumb_set_origin(b, location->buffer, origin);
}

// The operation of `block` at which a user reads its operands, which may be fused into a later one.
static MlirOperation launcher_of(plumb_outliner *o, MlirOperation user, MlirBlock block) {
  while (mlirOperationGetBlock(user).ptr != block.ptr) user = mlirOperationGetParentOperation(user);
  const plumb_group *group = plumb_group_of(&o->fusion, user);
  while (group && group->next_stage) group = group->next_stage;
  return group ? group->exit : user;
}

// Whether the scatter is the last use of x: every other read has finished when it begins.
static bool is_dead_after(plumb_outliner *o, MlirValue x, MlirOperation scatter) {
  PLUMB_EACH_USE(use, x) {
    MlirOperation user = mlirOpOperandGetOwner(use);
    if (user.ptr == scatter.ptr && !mlirOpOperandGetOperandNumber(use)) continue;
    bool is_over = plumb_kind_of(o->b, user) == PLUMB_OP_VIEW || plumb_is_fused_pad(o->b, user)
                       ? is_dead_after(o, plumb_result(user), scatter)
                       : mlirOperationIsBeforeInBlock(
                             launcher_of(o, user, mlirOperationGetBlock(scatter)), scatter);
    if (!is_over) return false;
  }
  return true;
}

// A scatter updates a loop's own buffer where it lies, if it can. A loop that fills one row in each
// step would otherwise copy all the rows twice. Of the block's values, only its arguments and the
// results of earlier such scatters have a buffer yet.
static void try_in_place(plumb_outliner *o, MlirOperation scatter) {
  MlirValue target = plumb_operand(scatter, 0);
  const plumb_buffer_view *location = *plumb_location_of(o, target);
  if (location && plumb_block_of(target).ptr == mlirOperationGetBlock(scatter).ptr &&
      is_dead_after(o, target, scatter))
    *plumb_location_of(o, plumb_result(scatter)) = location;
}

// The branches of an `if` store a result where it is wanted, unless they decide its size.
static void choose_for_branches(destination_chooser *c, MlirOperation op, int horizon) {
  for (intptr_t i = 0; !plumb_get_symbols(op).count && i < mlirOperationGetNumResults(op); i++) {
    MlirValue x = mlirOperationGetResult(op, i);
    const plumb_buffer_view *location = *hint_for(c, x);
    if (location && plumb_view_is_dense(&location->view) &&
        accepts_hint(c->o->b, x, location, horizon))
      *plumb_location_of(c->o, x) = location;
  }
}

static void choose(destination_chooser *c, MlirOperation op, int horizon) {
  plumb_builder *b = c->o->b;
  plumb_op_kind kind = plumb_kind_of(b, op);
  const plumb_group *group = plumb_group_of(&c->o->fusion, op);
  bool assembles = kind == PLUMB_OP_CONCAT || (kind == PLUMB_OP_PAD && !plumb_is_fused_pad(b, op));
  if (kind == PLUMB_OP_VIEW) propagate_hint(c, op);
  if (kind == PLUMB_OP_IF) choose_for_branches(c, op, horizon);
  if (!assembles && !(group && group->exit.ptr == op.ptr)) return;
  MlirValue x = plumb_result(op);
  const plumb_buffer_view **chosen = plumb_location_of(c->o, x), *location = *hint_for(c, x);
  if (*chosen) return;
  if (location && accepts_hint(b, x, location, horizon)) name_buffer(b, x, location);
  else location = plumb_new_temporary(c->o, x);
  *chosen = location;
  if (!assembles) return;
  const plumb_buffer_view *parts = plumb_subviews_of_parts(b, op, location);
  for (size_t i = 0; i < plumb_part_count(b, op); i++) add_hint(c, plumb_operand(op, i), &parts[i]);
}

// The last symbol that is known once `op` has run.
static int horizon_after(MlirOperation op, int horizon) {
  int bound = plumb_has_symbol(op) ? plumb_get_symbol(op)->latest->number : -1;
  if (bound >= 0) return bound;
  plumb_dims made = plumb_get_symbols(op);
  return made.count ? made.items[made.count - 1]->latest->number : horizon;
}

void plumb_choose_destinations(plumb_outliner *o, MlirBlock block,
                               const plumb_buffer_view *const *results, int horizon) {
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
  destination_chooser c = {o, {.arena = o->b->arena}};
  MlirOperation yield = mlirBlockGetTerminator(block);
  for (size_t i = 0; i < plumb_operand_count(yield); i++)
    add_hint(&c, plumb_operand(yield, i), results[i]);
  while (steps.count--) choose(&c, steps.items[steps.count].op, steps.items[steps.count].horizon);
}

// A copy that one block has made may not exist in another.
static const plumb_buffer_view **in_this_block(plumb_outliner *o, plumb_table *table, MlirValue x) {
  const void *key[] = {x.ptr, o->block.ptr};
  return (const plumb_buffer_view **)plumb_table_at(table, (const void *)key, sizeof key);
}

static const plumb_buffer_view *copied(plumb_outliner *o, MlirValue x) {
  const plumb_buffer_view **copy = in_this_block(o, &o->copies, x);
  if (*copy) return *copy;
  const plumb_buffer_view *to = plumb_new_temporary(o, x);
  plumb_launch_copy(o, x, to);
  return *copy = to;
}

void plumb_name_parameter(const plumb_buffer_view *location, MlirOperation parameter) {
  MlirOperation buffer = plumb_producer(location->buffer);
  plumb_set_parameter(buffer, plumb_get_label(parameter));
  if (plumb_has_scope(parameter)) plumb_set_scope(buffer, plumb_get_scope(parameter));
}

static const plumb_buffer_view *new_weight(plumb_outliner *o, MlirValue x) {
  const plumb_buffer_view *location =
      plumb_new_buffer(o, PLUMB_BUFFER_WEIGHT, o->weight_count++, x);
  MlirOperation op = plumb_producer(x), buffer = plumb_producer(location->buffer);
  plumb_op_kind kind = plumb_kind_of(o->b, op);
  if (kind == PLUMB_OP_PARAMETER) plumb_name_parameter(location, op);
  else if (kind == PLUMB_OP_PREPARED) plumb_set_prepared(o->b, buffer, plumb_get_number(op));
  else plumb_set(buffer, "value", plumb_value_attr(op));
  return location;
}

const plumb_buffer_view *plumb_locate(plumb_outliner *o, MlirValue x) {
  plumb_builder *b = o->b;
  const plumb_buffer_view **known = plumb_location_of(o, x);
  plumb_op_kind kind = plumb_maker_of(b, x);
  if (!*known && plumb_is_stored(b, x)) *known = new_weight(o, x);
  if (*known) return *known;
  if (kind != PLUMB_OP_VIEW) return copied(o, x);  // An iota, or sizes.
  // A copy locates its source again, which would be exponential in a chain of views.
  known = in_this_block(o, &o->views, x);
  if (*known) return *known;
  plumb_buffer_view location;
  MlirValue source = plumb_split_view(b, x, &location.view);
  const plumb_buffer_view *beneath = plumb_locate(o, source);
  if (!plumb_view_compose(&location.view, &beneath->view, &location.view)) {
    beneath = plumb_locate_dense(o, source);
    location.view.offset = plumb_dim_add(location.view.offset, beneath->view.offset);
  }
  location.buffer = beneath->buffer;
  return *known = keep(o, location);
}

const plumb_buffer_view *plumb_locate_dense(plumb_outliner *o, MlirValue x) {
  const plumb_buffer_view *location = plumb_locate(o, x);
  return plumb_view_is_dense(&location->view) ? location : copied(o, x);
}

// A kernel loads each k-group as one aligned word, and the caller's tensors are aligned only to
// their elements. An operand that happens to lie in panels already may therefore need a copy.
const plumb_buffer_view *plumb_locate_panels(plumb_outliner *o, MlirValue x) {
  const plumb_buffer_view *location = plumb_locate_dense(o, x);
  int group = plumb_panels_of(o->b, x).group;
  if (!group) return location;
  plumb_buffer_kind kind = plumb_get_buffer_kind(location->buffer);
  plumb_dim rest;
  (void)plumb_dim_divide(location->view.offset, plumb_dim_of(o->b, group), &rest);
  bool is_aligned =
      kind != PLUMB_BUFFER_INPUT && kind != PLUMB_BUFFER_RESULT && plumb_dim_is(rest, 0);
  return is_aligned ? location : copied(o, x);
}
