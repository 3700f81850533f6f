#include "import/onnx/containers.h"

#include "import/formulas/axes.h"
#include "import/formulas/indexing.h"
#include "import/formulas/sizes.h"

bool plumb_is_sequence(onnx_value value) { return value.container && !value.container->absent; }

bool plumb_is_empty_list(const onnx_container *sequence) {
  return !sequence->stack.ptr && !sequence->items.count;
}

size_t plumb_nonzero_length(plumb_builder *b, const onnx_container *list) {
  if (!list->items.count) plumb_refuse(b, "the sequence is empty");
  return list->items.count;
}

int plumb_item_rank(plumb_builder *b, const onnx_container *sequence) {
  if (sequence->stack.ptr) return plumb_rank_of(b, sequence->stack) - 1;
  int rank = sequence->items.count ? plumb_rank_of(b, sequence->items.items[0]) : -1;
  for (size_t i = 1; i < sequence->items.count; i++)
    if (plumb_rank_of(b, sequence->items.items[i]) != rank) return -1;
  return rank;
}

// ---- Making stacks ----

static MlirValue shapes_of(plumb_builder *b, const onnx_container *stack) {
  if (stack->shapes.ptr) return stack->shapes;
  const plumb_shape *shape = plumb_shape_of(b, stack->stack);
  MlirValue item = plumb_dims_list(b, shape->rank - 1, shape->dims + 1);
  return plumb_broadcast(b, item,
                         &(plumb_shape){2, {shape->dims[0], plumb_dim_of(b, shape->rank - 1)}});
}

// It halves the stacks, so that the depth of the maxima is the logarithm of their number.
static plumb_dim largest_size(plumb_builder *b, size_t count, const onnx_container *stacks,
                              int axis) {
  if (count == 1) return plumb_size_of(b, stacks->stack, axis);
  plumb_dim first = largest_size(b, count / 2, stacks, axis);
  return plumb_dim_max(first, largest_size(b, count - count / 2, stacks + count / 2, axis));
}

static MlirValue padded(plumb_builder *b, MlirValue stack, plumb_shape shape) {
  plumb_dim zero = shape.dims[0] = plumb_dim_of(b, 0), low[PLUMB_RANK_LIMIT],
            high[PLUMB_RANK_LIMIT];
  for (int axis = 0; axis < shape.rank; axis++) {
    low[axis] = zero;
    high[axis] = axis ? plumb_dim_sub(shape.dims[axis], plumb_size_of(b, stack, axis)) : zero;
  }
  return plumb_pad(b, stack, low, high, plumb_like(b, stack, 0));
}

static onnx_container concat_stacks(plumb_builder *b, size_t count, const onnx_container *stacks) {
  plumb_shape shape = *plumb_shape_of(b, stacks->stack);
  onnx_container all = {0};
  for (size_t i = 0; i < count; i++) {
    if (plumb_type_of(b, stacks[i].stack) != plumb_type_of(b, stacks->stack))
      plumb_refuse(b, "the items of a sequence must have one type");
    if (plumb_rank_of(b, stacks[i].stack) != shape.rank)
      plumb_unsupported(b,
                        "the items of a sequence must have one rank, unless its length and the "
                        "positions in it are known at compile time; flatten them first");
    all.ragged |= stacks[i].ragged;
    for (int axis = 1; axis < shape.rank; axis++)
      if (plumb_size_of(b, stacks[i].stack, axis) != shape.dims[axis])
        all.ragged |= plumb_axis(axis - 1);
  }
  for (int axis = 1; axis < shape.rank; axis++)
    shape.dims[axis] = largest_size(b, count, stacks, axis);
  MlirValue *parts = PLUMB_NEW(b->arena, MlirValue, count);
  for (size_t i = 0; i < count; i++)
    parts[i] = all.ragged ? padded(b, stacks[i].stack, shape) : stacks[i].stack;
  all.stack = plumb_concat(b, count, parts, 0);
  if (!all.ragged) return all;
  for (size_t i = 0; i < count; i++) parts[i] = shapes_of(b, &stacks[i]);
  all.shapes = plumb_concat(b, count, parts, 0);
  return all;
}

onnx_container plumb_as_stack(plumb_builder *b, const onnx_container *sequence, plumb_axes ragged) {
  onnx_container stack = *sequence;
  if (!stack.stack.ptr) {
    size_t count = plumb_nonzero_length(b, sequence);
    onnx_container *rows = PLUMB_NEW(b->arena, onnx_container, count);
    for (size_t i = 0; i < count; i++)
      rows[i].stack = plumb_insert_axes(b, sequence->items.items[i], 0, 1);
    stack = concat_stacks(b, count, rows);
  }
  stack.ragged |= ragged;
  if (stack.ragged) stack.shapes = shapes_of(b, &stack);
  return stack;
}

onnx_container plumb_empty_stack(plumb_builder *b, plumb_type type, const plumb_shape *item) {
  plumb_shape shape = {1, {plumb_dim_of(b, 0)}};
  plumb_axes ragged = 0;
  for (int axis = 0; axis < item->rank; axis++) {
    plumb_add_axis(b, &shape, item->dims[axis] ? item->dims[axis] : shape.dims[0]);
    if (!item->dims[axis]) ragged |= plumb_axis(axis);
  }
  onnx_container empty = {.stack = plumb_broadcast(b, plumb_integer(b, type, 0), &shape)};
  return plumb_as_stack(b, &empty, ragged);
}

plumb_shape plumb_item_shape(plumb_builder *b, const onnx_container *stack, int symbols) {
  plumb_shape item = {plumb_item_rank(b, stack)};
  for (int axis = 0; axis < item.rank; axis++) {
    plumb_dim size = plumb_size_of(b, stack->stack, axis + 1);
    if (!(stack->ragged & plumb_axis(axis)) && (!size->latest || size->latest->number < symbols))
      item.dims[axis] = size;
  }
  return item;
}

onnx_container plumb_stack_of_parts(plumb_builder *b, MlirValue x, int axis, MlirValue starts,
                                    MlirValue lengths, plumb_dim width) {
  MlirValue offsets = plumb_iota(b, width);
  MlirValue positions = plumb_add(b, plumb_insert_axes(b, starts, 1, 1), offsets);
  onnx_container parts = {
      .stack = plumb_move_axis(b, plumb_take_clamped(b, x, positions, axis), axis, 0),
      .ragged = plumb_axis(axis)};
  MlirValue axes = plumb_iota(b, plumb_dim_of(b, plumb_rank_of(b, x)));
  MlirValue is_split = plumb_binary_with(b, PLUMB_EQUAL, axes, axis), whole = shapes_of(b, &parts);
  parts.shapes = plumb_select(b, is_split, plumb_insert_axes(b, lengths, 1, 1), whole);
  return parts;
}

onnx_container plumb_concat_sequences(plumb_builder *b, const onnx_container *x,
                                      const onnx_container *y) {
  onnx_container second = plumb_as_stack(b, y, 0);
  if (plumb_is_empty_list(x)) return second;
  return concat_stacks(b, 2, (onnx_container[]){plumb_as_stack(b, x, 0), second});
}

onnx_container plumb_take_items(plumb_builder *b, const onnx_container *stack,
                                MlirValue positions) {
  onnx_container taken = *stack;
  taken.stack = plumb_take_clamped(b, stack->stack, positions, 0);
  if (stack->ragged) taken.shapes = plumb_take_clamped(b, stack->shapes, positions, 0);
  return taken;
}

// ---- Reading stacks ----

// The first `size` elements of the axis, where `size` comes from data.
static MlirValue without_padding(plumb_builder *b, MlirValue x, int axis, plumb_dim size) {
  return plumb_narrow(b, x, axis, plumb_dim_of(b, 0),
                      plumb_dim_min(size, plumb_size_of(b, x, axis)));
}

MlirValue plumb_item_at(plumb_builder *b, const onnx_container *sequence, MlirValue position) {
  onnx_container stack = plumb_as_stack(b, sequence, 0);
  MlirValue item = plumb_take(b, stack.stack, position, 0);
  if (!stack.ragged) return item;
  MlirValue shape = plumb_take(b, stack.shapes, position, 0);
  for (int axis = 0; axis < plumb_rank_of(b, item); axis++)
    if (stack.ragged & plumb_axis(axis))
      item = without_padding(b, item, axis,
                             plumb_as_size(b, plumb_list_entry(b, shape, axis), "item_size"));
  return item;
}

// The stack's tensor, with no padding on `axes`, on which the items must agree.
static MlirValue trimmed(plumb_builder *b, const onnx_container *stack, plumb_axes axes) {
  MlirValue x = stack->stack;
  for (int axis = 0; axis < plumb_item_rank(b, stack); axis++) {
    if (!(axes & plumb_axis(axis))) continue;
    MlirValue sizes = plumb_at(b, stack->shapes, 1, plumb_dim_of(b, axis));
    MlirValue largest =
        plumb_binary_with(b, PLUMB_MAX, plumb_reduce(b, PLUMB_MAX, sizes, plumb_axis(0)), 0);
    MlirValue smallest =
        plumb_binary(b, PLUMB_MIN, plumb_reduce(b, PLUMB_MIN, sizes, plumb_axis(0)), largest);
    plumb_dim size = plumb_as_size(b, largest, "item_size");
    plumb_require_equal(b, plumb_as_size(b, smallest, "item_size"), size,
                        plumb_format(b->arena, "the size of an item's axis %d", axis));
    x = without_padding(b, x, axis + 1, size);
  }
  return x;
}

MlirValue plumb_stack_sequence(plumb_builder *b, const onnx_container *sequence) {
  if (sequence->stack.ptr) return trimmed(b, sequence, sequence->ragged);
  onnx_container equal = {0};
  const MlirValue *items = sequence->items.items;
  for (size_t i = 0; i < sequence->items.count; i++) {
    MlirValue item =
        plumb_expect_shape(b, items[i], plumb_shape_of(b, items[0]), "an item to be stacked");
    PLUMB_PUSH(b->arena, equal.items, item);
  }
  return plumb_as_stack(b, &equal, 0).stack;
}

MlirValue plumb_concat_items(plumb_builder *b, const onnx_container *stack, int axis) {
  MlirValue x = plumb_move_axis(b, trimmed(b, stack, stack->ragged & ~plumb_axis(axis)), 0, axis);
  MlirValue all = plumb_merge_axes(b, x, axis, axis + 2);
  if (!(stack->ragged & plumb_axis(axis))) return all;
  MlirValue sizes = plumb_narrow(b, stack->shapes, 1, plumb_dim_of(b, axis), plumb_dim_of(b, 1));
  MlirValue is_inside =
      plumb_binary(b, PLUMB_LESS, plumb_iota(b, plumb_size_of(b, x, axis + 1)), sizes);
  return plumb_take_clamped(b, all, plumb_true_positions(b, plumb_flatten(b, is_inside)), axis);
}

// ---- Crossing the edge of a region ----

static bool have_same_type_and_rank(plumb_builder *b, MlirValue x, MlirValue y) {
  if (!x.ptr || !y.ptr) return x.ptr == y.ptr;
  return plumb_type_of(b, x) == plumb_type_of(b, y) && plumb_rank_of(b, x) == plumb_rank_of(b, y);
}

bool plumb_have_same_layout(plumb_builder *b, onnx_value x, onnx_value y) {
  if (!x.container || !y.container)
    return x.container == y.container && x.narrow == y.narrow &&
           have_same_type_and_rank(b, x.tensor, y.tensor);
  const onnx_container *first = x.container, *second = y.container;
  if (first->absent != second->absent || first->ragged != second->ragged ||
      first->items.count != second->items.count)
    return false;
  for (size_t i = 0; i < first->items.count; i++)
    if (!have_same_type_and_rank(b, first->items.items[i], second->items.items[i])) return false;
  return have_same_type_and_rank(b, first->stack, second->stack);
}

void plumb_add_tensors_of(plumb_builder *b, onnx_tensors *tensors, onnx_value value) {
  const onnx_container *container = value.container;
  if (!container) {
    if (value.tensor.ptr) PLUMB_PUSH(b->arena, *tensors, value.tensor);
    return;
  }
  for (size_t i = 0; i < container->items.count; i++)
    PLUMB_PUSH(b->arena, *tensors, container->items.items[i]);
  if (container->stack.ptr) PLUMB_PUSH(b->arena, *tensors, container->stack);
  if (container->ragged) PLUMB_PUSH(b->arena, *tensors, container->shapes);
}

onnx_value plumb_container_value(plumb_builder *b, onnx_container container) {
  return (onnx_value){.container = plumb_arena_copy(b->arena, &container, sizeof container)};
}

onnx_value plumb_value_from(plumb_builder *b, onnx_value like, const MlirValue **next) {
  if (!like.container) return like.tensor.ptr ? (onnx_value){*(*next)++, like.narrow} : like;
  onnx_container made = {like.container->absent, .ragged = like.container->ragged};
  for (size_t i = 0; i < like.container->items.count; i++, ++*next)
    PLUMB_PUSH(b->arena, made.items, **next);
  if (like.container->stack.ptr) made.stack = *(*next)++;
  if (made.ragged) {
    // The region has given the two tensors a symbol each for the one length.
    plumb_shape shape = {
        2, {plumb_size_of(b, made.stack, 0), plumb_dim_of(b, plumb_item_rank(b, &made))}};
    made.shapes = plumb_expect_shape(b, *(*next)++, &shape, "the shapes of a sequence");
  }
  return plumb_container_value(b, made);
}
