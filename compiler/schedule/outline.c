// outline.c: writes a group as a kernel, and launches it. A kernel knows neither its buffers nor
// its offsets into them, so equal layers share one.
#include "ir/encoding/balanced_blocks.h"
#include "ir/encoding/panels.h"
#include "ir/tensor/attention.h"
#include "ir/tensor/constants.h"
#include "ir/tensor/fft.h"
#include "ir/tensor/views.h"
#include "ir/tensor/windows.h"
#include "schedule/outliner.h"

enum {
  MAX_INLINE_SIZES = 32
};  // A longer `sizes` op is written to memory in pieces of this length.

typedef struct kernel_builder {
  plumb_outliner *o;
  const plumb_group *group;  // Or NULL.
  MlirOperation kernel;
  plumb_table values;  // Inside the kernel, by the value outside.
  PLUMB_LIST(MlirValue) buffers;
  PLUMB_LIST(plumb_dim) offsets;
  MlirLocation sources;
  PLUMB_LIST(MlirValue) query_tiles;  // The buffers that pass from one stage to the next.
} kernel_builder;

// Finding an operand may launch a copy, which moves the builder.
static plumb_builder *inside(kernel_builder *d) {
  plumb_insert_at_end(d->o->b, plumb_body(d->kernel, 0));
  return d->o->b;
}

static kernel_builder begin_kernel(plumb_outliner *o, const plumb_group *group) {
  o->b->block = mlirModuleGetBody(o->module);
  o->b->before = o->program;
  MlirOperation kernel = plumb_create_statement(o->b, PLUMB_DISPATCH_KERNEL, 0, NULL);
  return (kernel_builder){o, group, kernel, {.arena = o->b->arena}};
}

static void set_strides(plumb_builder *b, MlirOperation op, plumb_view view) {
  for (int i = 0; i < view.shape.rank; i++)
    if (plumb_dim_is(view.shape.dims[i], 1)) view.strides[i] = plumb_dim_of(b, 0);
  plumb_set_strides(b, op, (size_t)view.shape.rank, view.strides);
}

static void bind_pointer(kernel_builder *d, MlirOperation op, const plumb_buffer_view *location) {
  plumb_builder *b = d->o->b;
  set_strides(b, op, location->view);
  for (size_t i = 0; i < d->query_tiles.count; i++) {
    if (d->query_tiles.items[i].ptr != location->buffer.ptr) continue;
    plumb_set_local(b, op, (int64_t)i);
    return;
  }
  plumb_set_pointer(b, op, (int64_t)d->buffers.count);
  PLUMB_PUSH(b->arena, d->buffers, location->buffer);
  PLUMB_PUSH(b->arena, d->offsets, location->view.offset);
}

static MlirValue load(kernel_builder *d, const plumb_buffer_view *location) {
  plumb_builder *b = inside(d);
  plumb_type type = plumb_type_of(b, location->buffer);
  MlirOperation op =
      plumb_create_value(b, PLUMB_DISPATCH_LOAD, 0, NULL, type, &location->view.shape);
  bind_pointer(d, op, location);
  return plumb_result(op);
}

static MlirValue index_of(kernel_builder *d, plumb_view view) {
  plumb_builder *b = inside(d);
  MlirOperation op = plumb_create_value(b, PLUMB_DISPATCH_INDEX, 0, NULL, PLUMB_I64, &view.shape);
  set_strides(b, op, view);
  plumb_set_offset(b, op, view.offset);
  return plumb_result(op);
}

// Evaluates a view of a `sizes` op without memory, as a chain of selects on the element's index.
static MlirValue select_sizes(kernel_builder *d, plumb_type type, plumb_dims values,
                              const plumb_view *view) {
  plumb_builder *b = inside(d);
  MlirValue y = {0}, position = values.count > 1 ? index_of(d, *view) : y;
  plumb_view uniform = *view;
  for (int i = 0; i < view->shape.rank; i++) uniform.strides[i] = plumb_dim_of(b, 0);
  for (size_t i = 0; i < values.count; i++) {
    uniform.offset = values.items[i];
    MlirValue value = index_of(d, uniform);
    y = i ? plumb_select(b, plumb_binary_with(b, PLUMB_EQUAL, position, (double)i), value, y)
          : value;
  }
  return plumb_cast(b, y, type);
}

// Empty unless x is sizes.
static plumb_dims sizes_in(plumb_builder *b, MlirValue x) {
  bool is_sizes = plumb_maker_of(b, x) == PLUMB_OP_SIZES;
  return is_sizes ? plumb_get_values(plumb_producer(x)) : (plumb_dims){0};
}

// Whether a kernel loads x, and does not work it out from positions.
static bool is_in_memory(plumb_builder *b, MlirValue x) {
  plumb_view view;
  plumb_number number;
  MlirValue source = plumb_split_view(b, x, &view);
  if (plumb_maker_of(b, source) == PLUMB_OP_SIZES)
    return sizes_in(b, source).count > MAX_INLINE_SIZES;
  return plumb_maker_of(b, source) != PLUMB_OP_IOTA && !plumb_known_splat(b, x, &number);
}

static bool views_fused_pad(plumb_builder *b, MlirValue x) {
  return plumb_is_fused_pad(b, plumb_producer(plumb_strip_views(b, x)));
}

// Gathers the windows x from the pad's source, with an index for each axis that has padding.
static MlirValue gather_windows(kernel_builder *d, MlirValue x) {
  plumb_builder *b = d->o->b;
  MlirOperation pad = plumb_producer(plumb_strip_views(b, x));
  const plumb_buffer_view *image = plumb_locate(d->o, plumb_operand(pad, 0));
  int rank = image->view.shape.rank;
  if (d->group->root == PLUMB_OP_CONTRACT && !plumb_dim_is(image->view.strides[rank - 1], 1))
    image = plumb_locate_dense(d->o, plumb_operand(pad, 0));
  const plumb_view *positions = plumb_positions_in_pad(b, x);
  plumb_axes padded = plumb_padded_axes(b, pad);
  plumb_buffer_view table = {image->buffer, {.offset = image->view.offset}};
  MlirValue operands[PLUMB_RANK_LIMIT + 1];
  int count = 0;
  for (int axis = 0; axis < rank; axis++) {
    if (!(padded & plumb_axis(axis))) continue;
    plumb_add_view_axis(b, &table.view, image->view.shape.dims[axis], image->view.strides[axis]);
    operands[++count] = index_of(d, positions[axis]);
  }
  const plumb_shape *shape = plumb_shape_of(b, x);
  for (int i = 0; i < shape->rank; i++)
    plumb_add_view_axis(b, &table.view, shape->dims[i], plumb_dim_of(b, 0));
  for (int axis = 0; axis < rank; axis++) {
    if (padded & plumb_axis(axis)) continue;
    plumb_dim stride = image->view.strides[axis], *strides = table.view.strides + count;
    table.view.offset =
        plumb_dim_add(table.view.offset, plumb_dim_mul(positions[axis].offset, stride));
    for (int i = 0; i < shape->rank; i++)
      strides[i] = plumb_dim_add(strides[i], plumb_dim_mul(positions[axis].strides[i], stride));
  }
  operands[0] = load(d, &table);
  MlirOperation gather = plumb_create_value(inside(d), PLUMB_OP_GATHER, (size_t)count + 1, operands,
                                            plumb_type_of(b, x), shape);
  plumb_number fill;
  (void)plumb_known_splat(b, plumb_operand(pad, 1), &fill);
  plumb_set_fill(b, gather, fill);
  return plumb_result(gather);
}

static MlirValue clone_value(kernel_builder *d, MlirValue x);

// Scales and zero points differ from layer to layer. As data, they let the layers share a kernel.
static bool is_scale(const kernel_builder *d, MlirOperation op, MlirValue x) {
  plumb_fn fn = plumb_get_fn(d->o->b, op);
  plumb_number number;
  return d->group->quantizes && plumb_known_splat(d->o->b, x, &number) &&
         (fn == PLUMB_ADD || fn == PLUMB_SUB || fn == PLUMB_MUL || fn == PLUMB_MUL_HIGH ||
          fn == PLUMB_DIV);
}

// Returns the operand's buffer view if the op must read it from memory, and NULL if it may be
// fused.
static const plumb_buffer_view *memory_for(kernel_builder *d, MlirOperation op, size_t index) {
  plumb_outliner *o = d->o;
  plumb_op_kind kind = plumb_kind_of(o->b, op);
  MlirValue x = plumb_operand(op, index);
  if (kind == PLUMB_OP_SCATTER && !index) return plumb_locate(o, plumb_result(op));
  if (kind == PLUMB_OP_TRANSFORM && index)  // Its flags and weights are read as vectors.
    return index == 1 ? plumb_locate(o, x) : plumb_locate_dense(o, x);
  if (kind == PLUMB_OP_FFT) return index < PLUMB_COMPLEX_PARTS ? NULL : plumb_locate_dense(o, x);
  if (kind == PLUMB_OP_ATTENTION)
    return index == PLUMB_MASK || index == PLUMB_BIAS ? NULL : plumb_locate(o, x);
  if (kind == PLUMB_OP_CONTRACT && !views_fused_pad(o->b, x)) {
    if (plumb_reads_panels(o->b, op, index)) return plumb_locate_panels(o, x);
    return index >= PLUMB_BALANCED_LHS ? plumb_locate_dense(o, x) : plumb_locate(o, x);
  }
  return (kind == PLUMB_OP_GATHER && !index) || is_scale(d, op, x) ? plumb_locate(o, x) : NULL;
}

static MlirValue clone_member(kernel_builder *d, MlirOperation op) {
  plumb_outliner *o = d->o;
  plumb_op_kind kind = plumb_kind_of(o->b, op);
  MlirValue operands[PLUMB_RANK_LIMIT + 1];
  for (size_t i = 0; i < plumb_operand_count(op); i++) {
    const plumb_buffer_view *location = memory_for(d, op, i);
    operands[i] = location ? load(d, location) : clone_value(d, plumb_operand(op, i));
    if (location && plumb_panel_of(o->b, plumb_operand(op, i)))
      mlirValueSetType(operands[i], mlirValueGetType(plumb_operand(op, i)));
  }
  MlirLocation loc = mlirOperationGetLocation(op);
  if (kind != PLUMB_OP_VIEW)
    d->sources = d->sources.ptr ? plumb_join_locations(d->sources, loc) : loc;
  return plumb_result(plumb_clone(inside(d), op, operands));
}

static MlirValue clone_uncached(kernel_builder *d, MlirValue x) {
  plumb_builder *b = d->o->b;
  plumb_view view;
  plumb_number number;
  MlirValue source = plumb_split_view(b, x, &view);
  if (d->group && plumb_group_of(&d->o->fusion, plumb_producer(source)) == d->group)
    return clone_member(d, plumb_producer(x));
  if (d->group && views_fused_pad(b, x)) return gather_windows(d, x);
  if (is_in_memory(b, x)) return load(d, plumb_locate(d->o, x));
  if (plumb_known_splat(b, x, &number))
    return plumb_filled(inside(d), plumb_type_of(b, x), &view.shape, number);
  if (plumb_maker_of(b, source) == PLUMB_OP_IOTA) return index_of(d, view);
  return select_sizes(d, plumb_type_of(b, x), sizes_in(b, source), &view);
}

static MlirValue clone_value(kernel_builder *d, MlirValue x) {
  void **slot = plumb_table_at_pointer(&d->values, x.ptr);
  if (!*slot) *slot = (void *)clone_uncached(d, x).ptr;
  return (MlirValue){*slot};
}

static MlirOperation store(kernel_builder *d, MlirValue value, const plumb_buffer_view *to) {
  MlirOperation op = plumb_create_statement(inside(d), PLUMB_DISPATCH_STORE, 1, &value);
  bind_pointer(d, op, to);
  return op;
}

// Returns the table entry for the kernel's name. Two kernels share an entry exactly when their
// bodies are equal, which is how equal layers come to share a kernel.
static void **name_for(plumb_outliner *o, MlirOperation kernel) {
  plumb_text *key = &o->key;
  key->length = 0;
  plumb_append_body_identity(key, kernel);
  return plumb_table_at(&o->kernels, key->data, key->length);
}

static void launch(kernel_builder *d, const char *root) {
  plumb_outliner *o = d->o;
  plumb_builder *b = o->b;
  plumb_kernel_arguments given = plumb_generalize_kernel(o, d->kernel);
  void **name = name_for(o, d->kernel);
  if (*name) {
    mlirOperationDestroy(d->kernel);
  } else {
    *name = plumb_format(b->arena, "%s_%zu", root, o->kernel_count++);
    plumb_set_label(d->kernel, *name);
    plumb_set_root(d->kernel, root);
  }
  plumb_insert_at_end(b, o->block);
  MlirOperation op =
      plumb_create_statement(b, PLUMB_DISPATCH_LAUNCH, d->buffers.count, d->buffers.items);
  plumb_set_kernel(op, *name);
  plumb_set_offsets(b, op, d->offsets.count, d->offsets.items);
  if (given.arguments.count) {
    plumb_set_parameters(b, op, given.parameters.count, given.parameters.items);
    plumb_set_arguments(b, op, given.arguments.count, given.arguments.items);
  }
  if (d->sources.ptr) mlirOperationSetLocation(op, d->sources);
}

static void write_stages(kernel_builder *d, const plumb_group *group, const plumb_buffer_view *to) {
  if (group->previous_stage) {
    const plumb_buffer_view *query_tile =
        plumb_locate(d->o, plumb_result(group->previous_stage->exit));
    PLUMB_PUSH(d->o->b->arena, d->query_tiles, query_tile->buffer);
    write_stages(d, group->previous_stage, query_tile);
  }
  d->group = group;
  d->values = (plumb_table){.arena = d->o->b->arena};
  (void)store(d, clone_value(d, plumb_result(group->exit)), to);
}

void plumb_launch_group(plumb_outliner *o, const plumb_group *group, const plumb_buffer_view *to) {
  // A scatter updates its result in place.
  if (group->root == PLUMB_OP_SCATTER) plumb_launch_copy(o, plumb_operand(group->exit, 0), to);
  kernel_builder d = begin_kernel(o, group);
  write_stages(&d, group, to);
  launch(&d, group->previous_stage ? "staged_attention" : plumb_root_name(group->root));
}

void plumb_launch_move(plumb_outliner *o, const plumb_buffer_view *from,
                       const plumb_buffer_view *to) {
  if (from->buffer.ptr == to->buffer.ptr && plumb_same_view(&from->view, &to->view)) return;
  kernel_builder d = begin_kernel(o, NULL);
  (void)store(&d, load(&d, from), to);
  launch(&d, "map");
}

static void launch_long_sizes(plumb_outliner *o, MlirValue x, const plumb_buffer_view *dense) {
  plumb_builder *b = o->b;
  plumb_dims all = sizes_in(b, x);
  for (size_t first = 0; first < all.count; first += MAX_INLINE_SIZES) {
    size_t left = all.count - first;
    plumb_dims some = {left < MAX_INLINE_SIZES ? left : MAX_INLINE_SIZES, all.items + first};
    plumb_shape shape = {1, {plumb_dim_of(b, (int64_t)some.count)}};
    plumb_buffer_view part = {dense->buffer, plumb_view_dense(&b->symbols, &shape)};
    kernel_builder d = begin_kernel(o, NULL);
    MlirValue value = select_sizes(&d, plumb_type_of(b, x), some, &part.view);
    part.view.offset = plumb_dim_plus(dense->view.offset, (int64_t)first);
    (void)store(&d, value, &part);
    launch(&d, "map");
  }
}

// A view of a view that does not compose, such as a reshaped transpose, would be copied once to be
// located and once more to `to`. If the outer view can be inverted, this gives the inner one, and
// where to copy that instead.
static MlirValue without_outer_view(plumb_outliner *o, MlirValue x, const plumb_buffer_view *to,
                                    plumb_buffer_view *inverse) {
  plumb_builder *b = o->b;
  plumb_view view;
  MlirValue source = plumb_split_view(b, x, &view);
  *inverse = *to;
  bool can_invert = plumb_maker_of(b, source) == PLUMB_OP_VIEW && !*plumb_location_of(o, x) &&
                    plumb_view_invert(&view, plumb_shape_of(b, source), &inverse->view) &&
                    plumb_view_compose(&inverse->view, &to->view, &inverse->view);
  return can_invert ? source : (MlirValue){0};
}

void plumb_launch_copy(plumb_outliner *o, MlirValue x, const plumb_buffer_view *to) {
  plumb_buffer_view inverse;
  MlirValue inner = without_outer_view(o, x, to, &inverse);
  if (inner.ptr) {
    plumb_launch_copy(o, inner, &inverse);
  } else if (sizes_in(o->b, x).count > MAX_INLINE_SIZES && plumb_view_is_dense(&to->view)) {
    launch_long_sizes(o, x, to);
  } else if (is_in_memory(o->b, x)) {
    plumb_launch_move(o, plumb_locate(o, x), to);
  } else {
    kernel_builder d = begin_kernel(o, NULL);
    (void)store(&d, clone_value(&d, x), to);
    launch(&d, "map");
  }
}

void plumb_launch_halo_fill(plumb_outliner *o, MlirOperation pad, const plumb_buffer_view *to) {
  kernel_builder d = begin_kernel(o, NULL);
  MlirValue value = clone_value(&d, plumb_operand(pad, 1));
  MlirOperation op = store(&d, plumb_broadcast(inside(&d), value, &to->view.shape), to);
  const plumb_shape *box = plumb_shape_of(o->b, plumb_operand(pad, 0));
  plumb_set(op, "low", plumb_low_attr(pad));
  plumb_set_inside(o->b, op, (size_t)box->rank, box->dims);
  launch(&d, "halo");
}
