// stage_padding.c: pads an image one plane at a time, for a pooling or a depthwise convolution
// whose channels come first. The padded plane is then a local, which stays in a CPU's cache, where
// the whole padded image would be written to memory and read again.
//
//   for each plane                            threads take these
//     local = the plane, and then its halo
//     result = reduce(windows of local)
#include <string.h>

#include "schedule/stager.h"

// In elements. A plane fits half of a small L2, and a smaller image stays in L2 as a whole.
enum { MAX_PLANE = 1 << 15, MIN_IMAGE = 1 << 16 };
enum { MIN_PLANES = 32 };  // Fewer would leave cores idle.
enum { COPY, HALO, WINDOWS, STAGES };

static bool read_chain(plumb_stager *s, MlirOperation op, plumb_stage *stages) {
  static const char *const roots[STAGES] = {"map", "halo", "reduce"};
  for (int i = 0; i < STAGES; i++, op = mlirOperationGetNextInBlock(op))
    if (!plumb_read_stage(s, op, &stages[i]) ||
        strcmp(plumb_get_root(stages[i].kernel), roots[i]) != 0)
      return false;
  return true;
}

static const plumb_stage_access *store_of(const plumb_stage *each) {
  return &each->accesses.items[each->accesses.count - 1];
}

// The leading axes that have no halo, but for those of size 1.
static plumb_shape planes_of(const plumb_stage *halo) {
  plumb_dims inside = plumb_get_inside(store_of(halo)->op);
  plumb_shape planes = {0};
  for (int i = 0; i < halo->space.rank && inside.items[i] == halo->space.dims[i]; i++)
    if (!plumb_dim_is(inside.items[i], 1)) planes.dims[planes.rank++] = inside.items[i];
  return planes;
}

// Whether the stages are all that use the image, and each keeps to its own plane of that.
static bool works_by_plane(plumb_builder *b, const plumb_chain *c, const plumb_local *image) {
  size_t uses = 0, pointers = 0;
  for (const plumb_stage *each = c->stages; each < c->stages + STAGES; each++) {
    plumb_axes outer = plumb_row_axes_of(each, c->rows.rank);
    plumb_view own = plumb_view_along(&(plumb_view){.shape = each->space}, outer);
    bool writes_image = store_of(each)->buffer.ptr == image->buffer.ptr;
    if (!plumb_same_shape(&own.shape, &c->rows) || outer & each->reduced ||
        writes_image == (each == &c->stages[WINDOWS]))
      return false;
    pointers += each->accesses.count;
    for (const plumb_stage_access *a = each->accesses.items; a <= store_of(each); a++) {
      // A transposition's vectors would run across the planes.
      plumb_view across = plumb_view_along(&a->view, outer << a->first_axis);
      bool varies_within =
          plumb_axes_stepped_by(&a->view) >> a->first_axis & ~outer & ~each->reduced;
      if (varies_within && plumb_dim_is(across.strides[across.shape.rank - 1], 1)) return false;
      if (a->buffer.ptr != image->buffer.ptr) continue;
      if (!plumb_stays_in_row(b, a, outer, &c->rows, image->size)) return false;
      uses++;
    }
  }
  PLUMB_EACH_USE(use, image->buffer) {
    if (uses-- == 0) return false;
  }
  return pointers <= PLUMB_MAX_STAGED_POINTERS;
}

// Joins the three launches that begin at `op`, if they suit. Returns the next operation.
static MlirOperation join_from(plumb_stager *s, MlirOperation op) {
  plumb_builder *b = s->b;
  plumb_stage stages[STAGES];
  if (!read_chain(s, op, stages)) return mlirOperationGetNextInBlock(op);
  MlirOperation after = mlirOperationGetNextInBlock(stages[WINDOWS].launch);
  plumb_chain c = {.stages = stages, .count = STAGES, .rows = planes_of(&stages[HALO])};
  plumb_local image = {.buffer = store_of(&stages[HALO])->buffer};
  plumb_dim count = plumb_count_of(b, image.buffer),
            planes = plumb_shape_count(&b->symbols, &c.rows), rest;
  if (plumb_dim_estimate(planes) < MIN_PLANES || plumb_dim_estimate(count) < MIN_IMAGE)
    return after;
  image.size = plumb_dim_divide(count, planes, &rest);
  if (!plumb_dim_is(rest, 0) || plumb_dim_range(image.size).high > MAX_PLANE ||
      plumb_type_size(plumb_type_of(b, image.buffer)) > sizeof(float) ||
      plumb_get_buffer_kind(image.buffer) != PLUMB_BUFFER_ARENA || !works_by_plane(b, &c, &image))
    return after;
  PLUMB_PUSH(b->arena, c.locals, image);
  plumb_join_chain(s, &c);
  return after;
}

void plumb_stage_padding(plumb_builder *b, MlirOperation dispatches) {
  plumb_stage_launches(b, dispatches, join_from);
}
