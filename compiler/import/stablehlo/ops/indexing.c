// indexing.c: reading and writing windows at starts that are data. A gather moves a window back
// inside its operand, and a scatter drops the elements that lie outside.
#include "import/formulas/indexing.h"

#include "import/stablehlo/body.h"
#include "ir/ops.h"

enum { NO_AXIS = -1 };

// How the elements of a result, or of the updates, lie in an operand. On each axis of the operand,
// an element is at the start, if there is one, plus its own position along one axis, if any.
typedef struct placement {
  plumb_shape shape;
  MlirValue starts[PLUMB_RANK_LIMIT];  // As i64, ready to broadcast to `shape`.
  int along[PLUMB_RANK_LIMIT];
  plumb_axes window;  // The axes of `shape` that are not the indices'.
} placement;

// Gather and scatter have the same fields under different names.
typedef struct field_names {
  const char *attribute, *window, *dropped, *batching, *index_batching, *indexed;
} field_names;

static const field_names gather_fields = {"dimension_numbers",           "offset_dims",
                                          "collapsed_slice_dims",        "operand_batching_dims",
                                          "start_indices_batching_dims", "start_index_map"};
static const field_names scatter_fields = {
    "scatter_dimension_numbers",     "update_window_dims",
    "inserted_window_dims",          "input_batching_dims",
    "scatter_indices_batching_dims", "scatter_dims_to_operand_dims"};

static MlirValue as_index(plumb_builder *b, MlirValue x) {
  if (plumb_type_of(b, x) == PLUMB_U64) x = plumb_binary_with(b, PLUMB_MIN, x, 0x1p62);
  return plumb_cast(b, x, PLUMB_I64);
}

// The starts, along the last axis, and the axis that they lay along.
static MlirValue read_indices(const mlir_node *node, const field_names *names, MlirValue indices,
                              int *vector_axis) {
  plumb_builder *b = node->b;
  mlir_ints given = plumb_mlir_field(node, names->attribute, "index_vector_dim");
  int rank = plumb_rank_of(b, indices);
  *vector_axis =
      plumb_hlo_checked_axes(b, given, plumb_checked_rank(b, rank + 1), "index_vector_dim")
          .items[0];
  indices = as_index(b, indices);
  return *vector_axis == rank ? plumb_insert_axes(b, indices, rank, 1)
                              : plumb_move_axis(b, indices, *vector_axis, rank - 1);
}

// The window's sizes are left for the caller to fill in.
static placement read_placement(const mlir_node *node, const field_names *names, MlirValue x,
                                MlirValue indices) {
  plumb_builder *b = node->b;
  const char *name = names->attribute;
  int rank = plumb_rank_of(b, x), vector_axis, index_rank = plumb_rank_of(b, indices);
  indices = read_indices(node, names, indices, &vector_axis);
  hlo_axes batching = plumb_hlo_field_axes(node, name, names->batching, rank);
  hlo_axes partners = plumb_hlo_field_axes(node, name, names->index_batching, index_rank);
  hlo_axes indexed = plumb_hlo_field_axes(node, name, names->indexed, rank);
  hlo_axes dropped = plumb_hlo_field_axes(node, name, names->dropped, rank);
  hlo_axes kept = plumb_hlo_other_axes(batching.set | dropped.set, rank);
  int last = plumb_rank_of(b, indices) - 1;
  placement p = {{plumb_checked_rank(b, last + kept.count)}};
  hlo_axes window = plumb_hlo_field_axes(node, name, names->window, p.shape.rank);
  hlo_axes points = plumb_hlo_other_axes(p.window = window.set, p.shape.rank);
  if (window.count != kept.count || partners.count != batching.count ||
      partners.set & plumb_axis(vector_axis) || batching.set & (indexed.set | dropped.set))
    plumb_refuse(b, "attribute '%s' does not suit the operands' ranks", name);
  plumb_require_equal(b, plumb_size_of(b, indices, last), plumb_dim_of(b, indexed.count),
                      "the length of an index");
  for (int i = 0; i < last; i++) p.shape.dims[points.items[i]] = plumb_size_of(b, indices, i);
  for (int i = 0; i < dropped.count; i++) p.along[dropped.items[i]] = NO_AXIS;
  for (int i = 0; i < kept.count; i++) p.along[kept.items[i]] = window.items[i];
  for (int i = 0; i < batching.count; i++)
    p.along[batching.items[i]] =
        points.items[partners.items[i] - (partners.items[i] > vector_axis)];
  for (int i = 0; i < indexed.count; i++)
    p.starts[indexed.items[i]] =
        plumb_unsqueeze(b, plumb_at(b, indices, last, plumb_dim_of(b, i)), window.set);
  return p;
}

// Whole windows, at the starts that are the operands from `first` on.
static placement read_starts(const mlir_node *node, size_t first, const plumb_shape *shape) {
  plumb_builder *b = node->b;
  placement p = {*shape};
  if (node->input_count - first != (size_t)shape->rank ||
      plumb_rank_of(b, node->in[0]) != shape->rank)
    plumb_refuse(b, "it needs a start and a size for each axis");
  for (int axis = 0; axis < shape->rank; axis++) {
    p.starts[axis] = as_index(b, plumb_mlir_input_of_rank(node, first + (size_t)axis, 0));
    p.along[axis] = axis;
  }
  return p;
}

static plumb_dim extent_on(plumb_builder *b, const placement *p, int axis) {
  return p->along[axis] == NO_AXIS ? plumb_dim_of(b, 1) : p->shape.dims[p->along[axis]];
}

// The last start on an axis at which the window fits.
static plumb_dim last_start(plumb_builder *b, const placement *p, MlirValue x, int axis) {
  plumb_dim size = plumb_size_of(b, x, axis), extent = extent_on(b, p, axis);
  if (p->along[axis] != NO_AXIS) plumb_require_at_most(b, extent, size, "the size of the window");
  return plumb_dim_sub(size, extent);
}

static MlirValue clamped(plumb_builder *b, MlirValue start, plumb_dim last) {
  if (plumb_dim_is(last, 0)) return plumb_integer(b, PLUMB_I64, 0);
  return plumb_binary_with_size(b, PLUMB_MIN, plumb_binary_with(b, PLUMB_MAX, start, 0), last);
}

static plumb_dim known_start(plumb_builder *b, MlirValue start) {
  const plumb_dim *known =
      plumb_dim_is(plumb_count_of(b, start), 1) ? plumb_known_dims(b, start) : NULL;
  return known ? *known : NULL;
}

static MlirValue coordinates_on(plumb_builder *b, const placement *p, int axis) {
  if (p->along[axis] == NO_AXIS)
    return p->starts[axis].ptr ? p->starts[axis] : plumb_integer(b, PLUMB_I64, 0);
  MlirValue steps = plumb_iota(b, extent_on(b, p, axis));
  return plumb_add_optional(b, plumb_along(b, steps, p->along[axis], p->shape.rank),
                            p->starts[axis]);
}

// An axis whose start is known needs no index: it is a stride of the view that is gathered from.
static MlirValue gather_windows(plumb_builder *b, MlirValue x, placement *p) {
  if (plumb_dim_is(plumb_shape_count(&b->symbols, &p->shape), 0))
    return plumb_full(b, plumb_type_of(b, x), 0, &p->shape);
  plumb_view old;
  MlirValue source = plumb_split_view(b, x, &old), indices[PLUMB_RANK_LIMIT];
  plumb_view view = {.offset = old.offset};
  plumb_dim zero = plumb_dim_of(b, 0), strides[PLUMB_RANK_LIMIT];
  for (int i = 0; i < p->shape.rank; i++) strides[i] = zero;
  for (int axis = 0; axis < old.shape.rank; axis++) {
    plumb_dim last = last_start(b, p, x, axis), start = zero;
    if (p->starts[axis].ptr) {
      MlirValue inside = clamped(b, p->starts[axis], last);
      start = known_start(b, inside);
      if (p->along[axis] != NO_AXIS) p->starts[axis] = inside;  // The gather clamps a lone index.
    }
    if (start) {
      plumb_require_at_least(b, last, 0, "the last start");
      view.offset = plumb_dim_add(view.offset, plumb_dim_mul(start, old.strides[axis]));
      if (p->along[axis] != NO_AXIS) strides[p->along[axis]] = old.strides[axis];
      continue;
    }
    indices[view.shape.rank] = coordinates_on(b, p, axis);
    view.strides[view.shape.rank] = old.strides[axis];
    plumb_add_axis(b, &view.shape, old.shape.dims[axis]);
  }
  int count = view.shape.rank;
  plumb_add_axes(b, &view.shape, &p->shape, 0, p->shape.rank);
  for (int i = 0; i < p->shape.rank; i++) view.strides[count + i] = strides[i];
  return plumb_gather(b, plumb_apply_view(b, source, &view), count, indices);
}

static MlirValue lower_gather(plumb_builder *b, const mlir_node *node) {
  MlirValue x = node->in[0];
  int rank = plumb_rank_of(b, x);
  placement p = read_placement(node, &gather_fields, x, node->in[1]);
  const plumb_dim *sizes = plumb_hlo_list(node, 2, "slice_sizes", rank, -1);
  for (int axis = 0; axis < rank; axis++) {
    plumb_require_at_least(b, sizes[axis], 0, "the size of the window");
    if (p.along[axis] != NO_AXIS && p.window & plumb_axis(p.along[axis]))
      p.shape.dims[p.along[axis]] = sizes[axis];
  }
  return gather_windows(b, x, &p);
}

static MlirValue lower_dynamic_slice(plumb_builder *b, const mlir_node *node) {
  int rank = plumb_rank_of(b, node->in[0]);
  plumb_shape shape =
      plumb_static_shape(b, rank, plumb_mlir_exact_ints(node, "slice_sizes", rank, 0, 0));
  placement p = read_starts(node, 1, &shape);
  return gather_windows(b, node->in[0], &p);
}

// numpy.take, but with the first `batch` axes of the indices matched to the operand's.
static MlirValue lower_index_select(plumb_builder *b, const mlir_node *node) {
  const plumb_shape *data = plumb_shape_of(b, node->in[0]), *index = plumb_shape_of(b, node->in[1]);
  int axis = plumb_mlir_axis(node, "dim", data->rank);
  int64_t given = plumb_mlir_int(node, "batch_dims", 0);
  int batch = given == index->rank ? index->rank
              : given              ? plumb_wrap_axis(b, given, index->rank)
                                   : 0;
  if (batch > axis) plumb_refuse(b, "its batch axes must come before axis %d", axis);
  placement p = {0};
  plumb_add_axes(b, &p.shape, data, 0, axis);
  plumb_add_axes(b, &p.shape, index, batch, index->rank);
  int trailing = p.shape.rank;
  plumb_add_axes(b, &p.shape, data, axis + 1, data->rank);
  for (int i = 0; i < data->rank; i++)
    p.along[i] = i < axis ? i : i == axis ? NO_AXIS : trailing + i - axis - 1;
  p.starts[axis] =
      plumb_unsqueeze(b, as_index(b, node->in[1]),
                      plumb_axis_range(batch, axis) | plumb_axis_range(trailing, p.shape.rank));
  return gather_windows(b, node->in[0], &p);
}

// Row-major, or -1 where one of the `unsure` axes leaves x.
static MlirValue positions_in(plumb_builder *b, MlirValue x, const placement *p,
                              plumb_axes unsure) {
  MlirValue coordinates[PLUMB_RANK_LIMIT] = {0};
  for (int axis = 0; axis < plumb_rank_of(b, x); axis++)
    coordinates[axis] = coordinates_on(b, p, axis);
  return plumb_flat_positions(b, x, coordinates, unsure);
}

static MlirValue lower_dynamic_update_slice(plumb_builder *b, const mlir_node *node) {
  MlirValue x = node->in[0], update = node->in[1];
  placement p = read_starts(node, 2, plumb_shape_of(b, update));
  if (plumb_same_shape(&p.shape, plumb_shape_of(b, x))) return update;
  for (int axis = 0; axis < p.shape.rank; axis++)
    p.starts[axis] = clamped(b, p.starts[axis], last_start(b, &p, x, axis));
  return plumb_scatter_apart(b, PLUMB_SELECT, x, positions_in(b, x, &p, 0), update,
                             plumb_axis_range(0, p.shape.rank));
}

static MlirValue lower_scatter(plumb_builder *b, const mlir_node *node) {
  size_t count = node->input_count / 2;
  mlir_tensors targets = plumb_hlo_tensors(node, 0, count);
  mlir_tensors updates = plumb_hlo_tensors(node, count + 1, count);
  if (node->input_count % 2 == 0 || updates.count != targets.count)
    plumb_refuse(b, "it needs one update for each target");
  MlirValue x = targets.items[0];
  placement p = read_placement(node, &scatter_fields, x, node->in[count]);
  plumb_axes unsure = 0;
  for (int i = 0; i < p.shape.rank; i++)
    if (p.window & plumb_axis(i)) p.shape.dims[i] = plumb_size_of(b, updates.items[0], i);
  for (int axis = 0; axis < plumb_rank_of(b, x); axis++) {
    (void)last_start(b, &p, x, axis);
    if (p.starts[axis].ptr) unsure |= plumb_axis(axis);
  }
  plumb_hlo_expect_shapes(b, targets, plumb_shape_of(b, x), "a target");
  plumb_hlo_expect_shapes(b, updates, &p.shape, "an update");
  const hlo_body *body = plumb_hlo_read_body(node, 0, 2 * targets.count, targets.count);
  plumb_axes points = plumb_axis_range(0, p.shape.rank) & ~p.window;
  MlirValue positions = positions_in(b, x, &p, unsure);
  return plumb_hlo_give_tensors(
      node, targets.count,
      plumb_hlo_scatter(body, targets.items, positions, updates.items,
                        plumb_mlir_int(node, "unique_indices", 0) ? 0 : points));
}

const mlir_op plumb_hlo_indexing_ops[] = {
    {"gather", lower_gather, 2, MLIR_EACH_HALF},
    {"dynamic_gather", lower_gather, 3, MLIR_EACH_HALF},
    {"dynamic_slice", lower_dynamic_slice, 1, MLIR_EACH_HALF | MLIR_MORE},
    {"torch_index_select", lower_index_select, 2, MLIR_EACH_HALF},
    {"dynamic_update_slice", lower_dynamic_update_slice, 2, MLIR_EACH_HALF | MLIR_MORE},
    {"scatter", lower_scatter, 3, MLIR_COMPLEX | MLIR_MORE},
    {NULL},
};
