// strip.c: the innermost loops of a product, which sum each tile of a strip in registers.
#include "codegen/cpu/matmul/matmul.h"
#include "codegen/element/apply.h"

enum { MOST_UNROLLED = 7 };

static int carried(const product *p, const tile *t) {
  return t->rows * t->vectors + p->t.prefetches;
}

static void multiply(const product *p, tile *t, MlirValue left, MlirValue right) {
  plumb_cpu_kernel *k = p->k;
  MlirValue columns[PLUMB_MOST_TILE_VECTORS];
  for (int v = 0; v < t->vectors; v++) {
    MlirValue y = plumb_cpu_load(k, t->right[v], p->lane_type, plumb_cpu_run(k, right, p->t.lanes));
    columns[v] = plumb_part_of_lanes(p, y, p->right_type, 0);
  }
  for (int r = 0; r < t->rows; r++) {
    MlirValue x = plumb_load_left(p, left_at(p, t->left[r], left), 0);
    x = plumb_part_of_lanes(p, x, p->left_type, 0);
    MlirValue *sums = &t->sums[(ptrdiff_t)r * t->vectors];
    for (int v = 0; v < t->vectors; v++) sums[v] = plumb_add_products(p, sums[v], x, columns[v]);
  }
}

static void multiply_several(const product *p, tile *t, MlirValue left, MlirValue right,
                             int count) {
  plumb_dim stride = p->t.depth.strides[p->t.depth.shape.rank - 1];
  for (int i = 0; i < count; i++) {
    MlirValue here = plumb_code_add(p->c, left, scaled(p, index_of(p, i), stride));
    multiply(p, t, here, plumb_code_plus(p->c, right, (int64_t)i * PLUMB_PANEL));
  }
}

// Sums over `count` steps of depth axis `axis`, and over all of the axes after it.
static void sum_axis(const product *p, const strip *s, tile *t, int axis, MlirValue count,
                     MlirValue left, MlirValue right) {
  plumb_code *c = p->c;
  const plumb_view *depth = &p->t.depth;
  bool innermost = axis == depth->shape.rank - 1;
  int unroll = innermost ? p->t.unroll : 1;
  int64_t known;
  if (innermost && plumb_code_is_constant(count, &known) &&
      known <= (p->t.unroll > 1 ? MOST_UNROLLED : 1)) {
    plumb_prefetch_in_sum(p, s, t, index_of(p, 0));
    multiply_several(p, t, left, right, (int)known);
    return;
  }
  plumb_dim inner =
      plumb_shape_product(&p->k->b->symbols, &depth->shape, ~plumb_axis_range(0, axis + 1));
  plumb_dim rest;
  (void)plumb_dim_divide(depth->shape.dims[axis], plumb_dim_of(p->k->b, unroll), &rest);
  MlirValue begin = index_of(p, 0);
  for (int step = unroll; step; step = step > 1 && !plumb_dim_is(rest, 0) ? 1 : 0) {
    MlirValue by = index_of(p, step), end = count;
    if (!plumb_dim_is(rest, 0)) end = plumb_code_mul(c, plumb_code_quotient(c, count, by), by);
    plumb_scope loop = plumb_code_for(c, begin, end, by, carried(p, t), t->sums);
    MlirValue x = plumb_code_add(c, left, scaled(p, loop.index, depth->strides[axis]));
    MlirValue y =
        plumb_code_add(c, right, scaled(p, loop.index, plumb_dim_times(inner, PLUMB_PANEL)));
    if (innermost && step == unroll) plumb_prefetch_in_sum(p, s, t, loop.index);
    if (innermost) multiply_several(p, t, x, y, step);
    else sum_axis(p, s, t, axis + 1, plumb_cpu_dim(p->k, depth->shape.dims[axis + 1]), x, y);
    plumb_code_end(c, &loop);
    begin = end;
  }
}

static plumb_lanes place_of_sum(const product *p, const tile *t, int sum) {
  int64_t offset = sum / t->vectors * p->t.block_columns + (int64_t)(sum % t->vectors) * p->t.lanes;
  return plumb_cpu_run(p->k, index_of(p, offset), p->t.lanes);
}

static void keep_sums(const product *p, const strip *s, tile *t, MlirValue column) {
  plumb_code *c = p->c;
  int count = t->rows * t->vectors;
  MlirValue sums = at(p, s->sums, plumb_code_sub(c, column, s->columns.begin));
  if (s->is_first.ptr) {
    plumb_scope branch = plumb_code_if(c, s->is_first, count, t->sums);
    plumb_code_else(c, &branch);
    for (int i = 0; i < count; i++)
      t->sums[i] =
          plumb_code_add(c, t->sums[i], plumb_cpu_load(p->k, sums, p->type, place_of_sum(p, t, i)));
    plumb_code_end(c, &branch);
  }
  for (int i = 0; i < count; i++)
    plumb_cpu_store(p->k, sums, p->type, place_of_sum(p, t, i), t->sums[i]);
}

static void sum_tile(const product *p, const strip *s, tile *t, MlirValue column, int vectors) {
  plumb_code *c = p->c;
  MlirValue panel = plumb_code_quotient(c, column, index_of(p, PLUMB_PANEL));
  MlirValue right = scaled(p, panel, p->panel_stride);
  if (p->t.lanes * p->t.vectors < PLUMB_PANEL)
    right = plumb_code_add(c, right, plumb_code_remainder(c, column, index_of(p, PLUMB_PANEL)));
  MlirValue first = right_at(p, s->right, right);
  t->vectors = vectors;
  t->column = column;
  plumb_prefetch_before_sum(p, s, t);
  for (int v = 0; v < vectors; v++) {
    plumb_dim panels = plumb_dim_times(p->panel_stride, v * p->t.lanes / PLUMB_PANEL);
    t->right[v] = right_at(
        p, first, plumb_cpu_dim(p->k, plumb_dim_plus(panels, v * p->t.lanes % PLUMB_PANEL)));
  }
  MlirType type = plumb_code_type(plumb_working_type(c, p->type), p->t.lanes);
  MlirValue zero = plumb_code_integer(c, type, 0), start = index_of(p, 0);
  for (int i = 0; i < t->rows * vectors; i++) t->sums[i] = zero;
  t->sums[(ptrdiff_t)t->rows * vectors] = s->ahead;
  sum_axis(p, s, t, p->t.slab_axis, s->steps, start, start);
  if (p->in_registers) plumb_finish_tile(p, t);
  else keep_sums(p, s, t, column);
}

// Whole tiles, and then what is left: one narrower tile, or if its width is not known, single
// panels.
static void sum_strip(const product *p, const strip *s, int rows) {
  plumb_code *c = p->c;
  tile t = {rows};
  for (int r = 0; r < rows; r++) {
    MlirValue row = index_of(p, r);
    if (!plumb_dim_is_static(p->t.height) && r == rows - 1)
      row = plumb_code_min(c, row, plumb_code_plus(c, s->height, -1));
    MlirValue offset = plumb_code_times(c, row, p->left_pitch);
    row = plumb_code_add(c, s->first_row, row);
    if (!p->left_pitch) offset = plumb_flat_offset(&p->k->e, &p->left, p->row_axes, row);
    t.left[r] = left_at(p, s->left, offset);
    if (p->in_registers) t.starts[r] = plumb_advance_flat(&p->k->e, &s->matrix, p->row_axes, row);
  }
  plumb_dim columns = p->k->e.body.space.dims[p->column_axis];
  int lanes = p->t.lanes, width = lanes * p->t.vectors,
      rest = width > PLUMB_PANEL ? PLUMB_PANEL : 0;
  if (plumb_dim_is_static(columns))
    rest = (int)((plumb_dim_value(columns) + lanes - 1) / lanes * lanes % width);
  MlirValue step = index_of(p, width), end = s->columns.end;
  if (rest) {
    end = plumb_code_plus(c, end, (plumb_dim_is_static(columns) ? lanes : PLUMB_PANEL) - 1);
    end = plumb_code_mul(c, plumb_code_quotient(c, end, step), step);
  }
  if (!rest || plumb_dim_range(columns).high > rest) {
    plumb_scope loop = plumb_code_for(c, s->columns.begin, end, step, 0, NULL);
    sum_tile(p, s, &t, loop.index, p->t.vectors);
    plumb_code_end(c, &loop);
  }
  if (!rest) return;
  plumb_scope loop = plumb_code_for(c, end, s->columns.end, index_of(p, rest), 0, NULL);
  sum_tile(p, s, &t, loop.index, rest / lanes);
  plumb_code_end(c, &loop);
}

static void sum_strip_of_any_height(const product *p, const strip *s, int choice) {
  if (choice == p->t.height_count - 1) {
    sum_strip(p, s, p->t.heights[choice]);
    return;
  }
  MlirValue taller = plumb_code_less(p->c, index_of(p, p->t.heights[choice + 1]), s->height);
  plumb_scope branch = plumb_code_if(p->c, taller, 0, NULL);
  sum_strip(p, s, p->t.heights[choice]);
  plumb_code_else(p->c, &branch);
  sum_strip_of_any_height(p, s, choice + 1);
  plumb_code_end(p->c, &branch);
}

void plumb_sum_strip(const product *p, const strip *s) { sum_strip_of_any_height(p, s, 0); }
