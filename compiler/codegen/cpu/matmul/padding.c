// padding.c: a convolution whose padding is not stored (see ir/tensor/windows.h). Scratch holds one
// pixel of padding, which stands in for each that lies outside the image:
//
//   for each tap of the window
//     for each of the tile's rows: a[row] = its pixel is inside ? that pixel : the one in scratch
//     for each step along the channels: acc += a * b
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
  int pointer = plumb_pointer_of(plumb_producer(plumb_operand(m->gather, 0)));
  m->a_base = a_at(m, plumb_cpu_pointer(m->kernel, pointer), plumb_cpu_dim(m->kernel, start));
}

int64_t plumb_padding_pixel_size(const matmul *m) {
  return plumb_dim_value(m->tiling.k.shape.dims[m->tiling.k.shape.rank - 1]);
}

void plumb_fill_padding_pixel(const matmul *m) {
  plumb_cpu_kernel *k = m->kernel;
  plumb_type type = plumb_type_of(k->b, plumb_result(m->gather));
  MlirValue fill = plumb_working_constant(m->c, type, plumb_get_fill(k->b, m->gather));
  fill = plumb_to_stored(m->c, type, fill);
  plumb_dim channels = plumb_dim_of(k->b, plumb_padding_pixel_size(m) * m->kr);
  plumb_scope loop = plumb_cpu_loop(k, channels, 0, NULL);
  plumb_cpu_store(k, k->scratch, type, plumb_cpu_contiguous(k, loop.index, 0), fill);
  plumb_code_end(m->c, &loop);
}

void plumb_select_pixels(const matmul *m, tile *t, MlirValue a_offset) {
  plumb_code *c = m->c;
  plumb_view image = view_of(m, 0);
  for (int r = 0; r < t->mr; r++) {
    t->a[r] = a_at(m, t->a[r], a_offset);
    for (int axis = 0; axis < bound_count(m); axis++) {
      plumb_view view = view_of(m, 1 + axis);
      MlirValue position = plumb_flat_offset(&m->kernel->e, &view, m->m_axes, t->rows[r]);
      position = plumb_code_plus(c, position, plumb_dim_value(view.offset));
      for (int i = m->n_axis; i < view.shape.rank - 1; i++)
        position =
            plumb_code_add(c, position, times_dim(m, t->taps[i - m->n_axis], view.strides[i]));
      MlirValue size = plumb_cpu_dim(m->kernel, image.shape.dims[axis]);
      MlirValue is_inside = plumb_code_compare(c, PLUMB_IS_BELOW, position, size);
      t->a[r] = plumb_code_select(c, is_inside, t->a[r], m->kernel->scratch);
    }
  }
}
