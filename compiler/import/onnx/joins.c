// joins.c: where the two sides of a fork become one path again. See forks.h.
#include <string.h>

#include "import/onnx/containers.h"
#include "import/onnx/forks.h"
#include "ir/ops.h"

// Sizes that both sides know alike are written again after the `if`, so that they stay known.
static bool are_same_sizes(plumb_builder *b, MlirValue x, MlirValue y) {
  if (!mlirTypeEqual(mlirValueGetType(x), mlirValueGetType(y))) return false;
  const plumb_dim *first = plumb_known_dims(b, x), *second = plumb_known_dims(b, y);
  if (!first || !second) return false;
  size_t count = (size_t)plumb_dim_value(plumb_count_of(b, x));
  return !memcmp((const void *)first, (const void *)second, count * sizeof *first);
}

static bool is_known(plumb_builder *b, MlirValue x) {
  return plumb_maker_of(b, plumb_strip_views(b, x)) == PLUMB_OP_CONSTANT || plumb_known_dims(b, x);
}

static bool join_losslessly(plumb_builder *b, onnx_value x, onnx_value y) {
  if (x.container || x.tensor.ptr == y.tensor.ptr || are_same_sizes(b, x.tensor, y.tensor))
    return true;
  for (int axis = 0; axis < plumb_rank_of(b, x.tensor); axis++) {
    plumb_dim first = plumb_size_of(b, x.tensor, axis), second = plumb_size_of(b, y.tensor, axis);
    if (first != second && plumb_dim_is_static(first) && plumb_dim_is_static(second)) return false;
  }
  return !is_known(b, x.tensor) || !is_known(b, y.tensor);
}

static bool can_be_stacked_alike(plumb_builder *b, onnx_value x, onnx_value y) {
  if (!plumb_is_sequence(x) || !plumb_is_sequence(y)) return false;
  int first = plumb_item_rank(b, x.container), second = plumb_item_rank(b, y.container);
  if (plumb_is_empty_list(x.container)) first = second;
  if (plumb_is_empty_list(y.container)) second = first;
  return first == second && first >= 0;
}

bool plumb_can_join(plumb_builder *b, onnx_value x, onnx_value y, onnx_join join) {
  if (plumb_have_same_layout(b, x, y))
    return join != ONNX_JOIN_LOSSLESS || join_losslessly(b, x, y);
  return join == ONNX_JOIN_STACKING && can_be_stacked_alike(b, x, y);
}

// Makes value `index` a stack on both sides, with the same axes ragged.
static void stack_alike(plumb_builder *b, const onnx_paths *fork, size_t index) {
  onnx_value *values[] = {&fork->sides[0]->values[index], &fork->sides[1]->values[index]};
  int full = plumb_is_empty_list(values[0]->container), other = !full;
  onnx_container stacks[2];
  plumb_if_enter(b, &fork->branch, full);
  stacks[full] = plumb_as_stack(b, values[full]->container, 0);
  plumb_shape item = plumb_item_shape(b, &stacks[full], fork->outer_symbols);
  plumb_if_enter(b, &fork->branch, other);
  stacks[other] = plumb_is_empty_list(values[other]->container)
                      ? plumb_empty_stack(b, plumb_type_of(b, stacks[full].stack), &item)
                      : plumb_as_stack(b, values[other]->container, 0);
  for (int side = 0; side < 2; side++) {
    plumb_if_enter(b, &fork->branch, side);
    *values[side] =
        plumb_container_value(b, plumb_as_stack(b, &stacks[side], stacks[!side].ragged));
  }
}

bool plumb_join_sides(plumb_builder *b, onnx_paths *fork, size_t count, onnx_join join) {
  if (fork->sides[0]->sides[0] || fork->sides[1]->sides[0]) return false;
  const onnx_value *x = fork->sides[0]->values, *y = fork->sides[1]->values;
  for (size_t i = 0; i < count; i++)
    if (!plumb_can_join(b, x[i], y[i], join)) return false;
  onnx_tensors first = {0}, second = {0};
  for (size_t i = 0; i < count; i++) {
    if (!plumb_have_same_layout(b, x[i], y[i])) stack_alike(b, fork, i);
    plumb_add_tensors_of(b, &first, x[i]);
    plumb_add_tensors_of(b, &second, y[i]);
  }
  // The `if` yields only the tensors that differ.
  bool *differs = PLUMB_NEW(b->arena, bool, first.count);
  MlirValue *taken = PLUMB_NEW(b->arena, MlirValue, first.count);
  MlirValue *otherwise = PLUMB_NEW(b->arena, MlirValue, first.count);
  size_t yielded = 0;
  for (size_t i = 0; i < first.count; i++) {
    differs[i] = first.items[i].ptr != second.items[i].ptr &&
                 !are_same_sizes(b, first.items[i], second.items[i]);
    if (!differs[i]) continue;
    taken[yielded] = first.items[i];
    otherwise[yielded++] = second.items[i];
  }
  plumb_if_enter(b, &fork->branch, 0);
  plumb_if_else(b, &fork->branch, yielded, taken);
  plumb_if_end(b, &fork->branch, otherwise);
  const MlirValue *next = fork->branch.values;
  for (size_t i = 0; i < first.count; i++) {
    MlirValue each = first.items[i];
    if (differs[i]) first.items[i] = *next++;
    else if (each.ptr != second.items[i].ptr)
      first.items[i] = plumb_sizes(b, plumb_type_of(b, each), plumb_shape_of(b, each),
                                   plumb_known_dims(b, each));
  }
  next = first.items;
  fork->values = PLUMB_NEW(b->arena, onnx_value, count);
  for (size_t i = 0; i < count; i++) fork->values[i] = plumb_value_from(b, x[i], &next);
  fork->sides[0] = fork->sides[1] = NULL;
  return true;
}

void plumb_join_paths(plumb_builder *b, onnx_paths *paths, size_t count, onnx_join join) {
  if (!paths->sides[0]) return;
  for (int side = 0; side < 2; side++) plumb_join_paths(b, paths->sides[side], count, join);
  (void)plumb_join_sides(b, paths, count, join);
}

static bool has_declared_ranks(plumb_builder *b, const onnx_paths *paths, const onnx_graph *graph) {
  if (paths->sides[0])
    return has_declared_ranks(b, paths->sides[0], graph) ||
           has_declared_ranks(b, paths->sides[1], graph);
  for (size_t i = 0; i < graph->outputs.count; i++) {
    MlirValue x = paths->values[i].tensor;
    int declared = graph->outputs.items[i].declared.rank;
    if (x.ptr && declared != PLUMB_UNKNOWN && plumb_rank_of(b, x) != declared) return false;
  }
  return true;
}

// The side to give up, of a fork among `paths` that cannot join, or -1 if nothing says which.
static int spare_side(plumb_builder *b, const onnx_paths *paths, const onnx_paths *fork,
                      const onnx_graph *graph) {
  if (fork->kind == ONNX_FORK_SQUEEZE) return 0;  // The size is 1.
  if (fork->kind == ONNX_FORK_TRIP) return 1;     // The loop ends before its ranks have settled.
  for (int side = 0; side < 2 && has_declared_ranks(b, paths, graph); side++)
    if (!has_declared_ranks(b, fork->sides[side], graph)) return side;
  return -1;
}

onnx_value *plumb_close_paths(plumb_builder *b, onnx_paths *paths, const onnx_graph *graph) {
  MlirLocation caller = b->loc;
  plumb_join_paths(b, paths, graph->outputs.count, ONNX_JOIN_STACKING);
  b->loc = caller;
  if (!paths->sides[0]) return paths->values;
  const onnx_paths *fork = paths;
  while (fork->sides[0]->sides[0] || fork->sides[1]->sides[0])
    fork = fork->sides[!fork->sides[0]->sides[0]];
  const onnx_value *x = fork->sides[0]->values, *y = fork->sides[1]->values;
  size_t index = 0;
  while (plumb_can_join(b, x[index], y[index], ONNX_JOIN_STACKING)) index++;
  const onnx_port *port = &graph->outputs.items[index];
  int spare = spare_side(b, paths, fork, graph);
  plumb_if_enter(b, &fork->branch, spare > 0);
  // The refusal falls on that side, so the next attempt has a check in place of the fork.
  if (spare >= 0) plumb_refuse(b, "the rank of output '%s' would vary", port->declared.name);
  plumb_insert_before(b, fork->branch.op);
  plumb_unsupported(b,
                    "output '%s' differs in type or rank between the two branches; declare its "
                    "rank, or fix the sizes that decide the branch with --input-shape or --dim",
                    port->declared.name);
}
