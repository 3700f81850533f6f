// padding.c: a convolution whose padding is not stored (see ir/tensor/windows.h). Scratch holds one
// pixel of padding, which stands in for each that lies outside the image:
//
//   for each tap of the window
//     for each of the tile's rows: a[row] = its pixel is inside ? that pixel : the one in scratch
//     for each step along the channels: acc += a * b
//
// In an image of few channels, the last axis of K runs across pixels, and so across the border.
// There each row panel is first copied to scratch with its padding, and multiplied from there:
//
//   for each of the panel's rows, for each run along the last axis of K
//     if both its ends are inside: copy it by k-groups
//     else for each element: copy it if it is inside, and else the padding
#include "codegen/cpu/matmul/matmul.h"
#include "codegen/element/apply.h"
#include "ir/tensor/windows.h"

static int bound_count(const matmul *m) { return (int)plumb_operand_count(m->gather) - 1; }

static plumb_view view_of(const matmul *m, int operand) {
  return plumb_get_view(m->kernel->b, plumb_producer(plumb_operand(m->gather, (size_t)operand)));
}

// A is addressed as if the image went on in all directions. No address outside it is ever read.
void plumb_read_padded_windows(matmul *m) {
  plumb_view image = view_of(m, 0);
  int count = bound_count(m);
  plumb_dim start = plumb_dim_of(m->kernel->b, 0);
  m->a = (plumb_view){.shape = view_of(m, 1).shape, .offset = start};
  for (int i = 0; i < m->a.shape.rank; i++) m->a.strides[i] = image.strides[count + i];
  for (int axis = 0; axis < count; axis++) {
    plumb_view position = view_of(m, 1 + axis);
    start = plumb_dim_add(start, plumb_dim_mul(position.offset, image.strides[axis]));
    for (int i = 0; i < m->a.shape.rank; i++)
      m->a.strides[i] =
          plumb_dim_add(m->a.strides[i], plumb_dim_mul(position.strides[i], image.strides[axis]));
  }
  int last = m->a.shape.rank - 1;
  m->copies_windows = !plumb_dim_is(m->a.strides[last], 1);
  for (int axis = 0; axis < count; axis++)
    m->copies_windows |= !plumb_dim_is(view_of(m, 1 + axis).strides[last], 0);
  int pointer = plumb_pointer_of(plumb_producer(plumb_operand(m->gather, 0)));
  MlirValue base = plumb_cpu_pointer(m->kernel, pointer);
  m->a_base = a_at(m, base, plumb_cpu_dim(m->kernel, start));
}

// In k-groups. If windows are copied, only one element of it is read.
static int64_t padding_pixel_size(const matmul *m) {
  return m->copies_windows ? 1
                           : plumb_dim_value(m->tiling.k.shape.dims[m->tiling.k.shape.rank - 1]);
}

int64_t plumb_window_steps(const matmul *m) {
  return plumb_dim_value(plumb_shape_count(&m->kernel->b->symbols, &m->tiling.k.shape));
}

// The copied windows follow the pixel.
int64_t plumb_padding_scratch_size(const matmul *m) {
  return padding_pixel_size(m) + (m->copies_windows ? m->tiling.mr * plumb_window_steps(m) : 0);
}

void plumb_fill_padding_pixel(const matmul *m) {
  plumb_cpu_kernel *k = m->kernel;
  plumb_type type = plumb_type_of(k->b, plumb_result(m->gather));
  MlirValue fill = plumb_working_constant(m->c, type, plumb_get_fill(k->b, m->gather));
  fill = plumb_to_stored(m->c, type, fill);
  plumb_dim channels = plumb_dim_of(k->b, padding_pixel_size(m) * m->kr);
  plumb_scope loop = plumb_cpu_loop(k, channels, 0, NULL);
  plumb_cpu_store(k, k->scratch, type, plumb_cpu_contiguous(k, loop.index, 0), fill);
  plumb_code_end(m->c, &loop);
}

// Whether an element of A is within one bound of the image. `taps` has its position along each axis
// of K. The last of those counts only if windows are copied.
static MlirValue is_inside(const matmul *m, MlirValue row, const MlirValue *taps, int axis) {
  plumb_code *c = m->c;
  plumb_view view = view_of(m, 1 + axis);
  MlirValue position = plumb_flat_offset(&m->kernel->e, &view, m->m_axes, row);
  position = plumb_code_plus(c, position, plumb_dim_value(view.offset));
  for (int i = m->n_axis; i < view.shape.rank - !m->copies_windows; i++)
    position = plumb_code_add(c, position, times_dim(m, taps[i - m->n_axis], view.strides[i]));
  MlirValue size = plumb_cpu_dim(m->kernel, view_of(m, 0).shape.dims[axis]);
  return plumb_code_compare(c, PLUMB_IS_BELOW, position, size);
}

// Gives `address` if that element is inside, and else the address of the padding.
static MlirValue or_padding(const matmul *m, MlirValue address, MlirValue row,
                            const MlirValue *taps) {
  for (int axis = 0; axis < bound_count(m); axis++)
    address = plumb_code_select(m->c, is_inside(m, row, taps, axis), address, m->kernel->scratch);
  return address;
}

void plumb_select_pixels(const matmul *m, tile *t, MlirValue a_offset) {
  for (int r = 0; r < t->mr; r++)
    t->a[r] = or_padding(m, a_at(m, t->a[r], a_offset), t->rows[r], t->taps);
}

// Copies one run along the last axis of K. It overwrites that axis's entry of `taps`.
static void copy_run(const matmul *m, MlirValue from, MlirValue to, MlirValue row,
                     MlirValue *taps) {
  plumb_cpu_kernel *k = m->kernel;
  plumb_code *c = m->c;
  int last = m->tiling.k.shape.rank - 1;
  plumb_dim length = m->a.shape.dims[m->n_axis + last], stride = m->a.strides[m->n_axis + last];
  const int64_t ends[] = {0, plumb_dim_value(length) - 1};
  MlirValue is_whole = {0};
  for (size_t i = 0; i < PLUMB_COUNT(ends); i++) {
    taps[last] = index_of(m, ends[i]);
    for (int axis = 0; axis < bound_count(m); axis++) {
      MlirValue test = is_inside(m, row, taps, axis);
      is_whole = is_whole.ptr ? plumb_code_binary(c, "arith.andi", is_whole, test) : test;
    }
  }
  plumb_scope branch = plumb_code_if(c, is_whole, 0, NULL);
  plumb_scope groups = plumb_cpu_loop(k, m->tiling.k.shape.dims[last], 0, NULL);
  MlirValue first = plumb_code_times(c, groups.index, m->kr);
  plumb_lanes lanes = {.offset = times_dim(m, first, stride), .stride = stride, .count = m->kr};
  MlirValue x = plumb_cpu_load(k, from, m->a_type, lanes);
  plumb_cpu_store(k, to, m->a_type, plumb_cpu_contiguous(k, first, m->kr), x);
  plumb_code_end(c, &groups);

  plumb_code_else(c, &branch);
  plumb_scope elements = plumb_cpu_loop(k, length, 0, NULL);
  taps[last] = elements.index;
  MlirValue address = or_padding(m, a_at(m, from, times_dim(m, elements.index, stride)), row, taps);
  x = plumb_cpu_load(k, address, m->a_type, plumb_cpu_contiguous(k, index_of(m, 0), 0));
  plumb_cpu_store(k, to, m->a_type, plumb_cpu_contiguous(k, elements.index, 0), x);
  plumb_code_end(c, &elements);
  plumb_code_end(c, &branch);
}

row_panel plumb_copy_windows(const matmul *m, const row_panel *panel) {
  plumb_code *c = m->c;
  const plumb_view *k = &m->tiling.k;
  int last = k->shape.rank - 1;
  row_panel copied = *panel;
  copied.a = acc_at(m, m->kernel->scratch, index_of(m, padding_pixel_size(m)));
  copied.kc = index_of(m, plumb_window_steps(m));
  MlirValue zero = index_of(m, 0), taps[PLUMB_RANK_LIMIT];
  plumb_scope rows = plumb_code_for(c, zero, panel->rows, index_of(m, 1), 0, NULL);
  MlirValue row = plumb_code_add(c, panel->first_row, rows.index), run = rows.index;
  MlirValue from = a_at(m, panel->a, plumb_flat_offset(&m->kernel->e, &m->a, m->m_axes, row));
  plumb_scope loops[PLUMB_RANK_LIMIT];
  for (int i = 0; i < last; i++) {
    loops[i] = plumb_cpu_loop(m->kernel, k->shape.dims[i], 0, NULL);
    taps[i] = loops[i].index;
    from = a_at(m, from, times_dim(m, taps[i], k->strides[i]));
    run = plumb_code_add(c, times_dim(m, run, k->shape.dims[i]), taps[i]);
  }
  copy_run(m, from, acc_at(m, copied.a, times_dim(m, run, k->shape.dims[last])), row, taps);
  for (int i = last - 1; i >= 0; i--) plumb_code_end(c, &loops[i]);
  plumb_code_end(c, &rows);
  return copied;
}
