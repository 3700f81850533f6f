// direct.c: the fallback of Winograd's convolution. After the output transform has stored a tile,
// this stores its flagged pixels again, from direct sums:
//
//   if any pixel of the tile is flagged
//     for each panel of 16 output channels                its weights stay in cache
//       for each group of 4 pixels that has a flag
//         for each tap, for each input channel
//           acc[4][16] += x[pixels + tap, channel] * w[tap, channel, panel]
//         epilogue(acc)
#include "codegen/cpu/emitters.h"
#include "codegen/element/apply.h"

enum { TAPS = 3 };
// Four rows of a panel are eight AVX2 accumulators, which hide the latency of two FMA units.
enum { GROUP = 4 };

typedef struct operand {
  MlirValue base;
  plumb_view view;
  plumb_type type;
} operand;

typedef struct fallback {
  plumb_cpu_kernel *k;
  const int *axes;  // Of the result: a tile's rows and columns.
  int outputs;      // Along each of those.
  operand tile;     // [n, tile row, tile column, i, j, channel], moved to this tile.
  operand flags;    // [n, tile row, tile column, pixel], likewise.
  operand weights;  // [panel, rows, columns, channel, PLUMB_PANEL], of f32, f16 or bf16.
} fallback;

static operand read_operand(plumb_cpu_kernel *k, size_t index) {
  MlirOperation load = plumb_producer(plumb_operand(plumb_root_of(&k->e.body)->op, index));
  return (operand){plumb_cpu_pointer(k, (int)plumb_get_pointer(load)), plumb_get_view(k->b, load),
                   plumb_type_of(k->b, plumb_result(load))};
}

static void move_to_tile(plumb_cpu_kernel *k, operand *x, plumb_type type, MlirValue tile) {
  MlirValue offset = plumb_flat_offset(&k->e, &x->view, plumb_axis_range(0, 3), tile);
  x->base = plumb_cpu_address(k, x->base, type, offset);
}

// `offset`, moved by `steps` along an axis of x.
static MlirValue moved(plumb_cpu_kernel *k, MlirValue offset, const operand *x, int axis,
                       MlirValue steps) {
  MlirValue stride = plumb_cpu_dim(k, x->view.strides[axis]);
  return plumb_code_add(k->c, offset, plumb_code_mul(k->c, steps, stride));
}

static plumb_scope if_any_is_flagged(const fallback *f, MlirValue first, int count) {
  plumb_code *c = f->k->c;
  MlirValue flags =
      plumb_cpu_load(f->k, f->flags.base, PLUMB_BOOL, plumb_cpu_contiguous(f->k, first, count));
  MlirValue zero = plumb_code_integer(c, plumb_code_element(flags), 0);
  return plumb_code_if(c, plumb_code_any(c, plumb_code_compare(c, PLUMB_IS_NOT_EQUAL, flags, zero)),
                       0, NULL);
}

// Adds one tap's terms to `totals`. They are summed apart, which keeps the chain of roundings
// short.
static void add_tap(const fallback *f, const MlirValue *pixels, MlirValue weights,
                    MlirValue *totals) {
  plumb_cpu_kernel *k = f->k;
  MlirValue sums[GROUP];
  for (int n = 0; n < GROUP; n++) sums[n] = plumb_code_real(k->c, mlirValueGetType(totals[n]), 0);
  plumb_scope channels = plumb_cpu_loop(k, f->tile.view.shape.dims[5], GROUP, sums);
  plumb_lanes row = plumb_cpu_contiguous(k, moved(k, weights, &f->weights, 3, channels.index),
                                         plumb_code_lanes(totals[0]));
  MlirValue w = plumb_cpu_load(k, f->weights.base, f->weights.type, row);
  w = plumb_to_working(k->c, f->weights.type, w);
  for (int n = 0; n < GROUP; n++) {
    plumb_lanes at = plumb_cpu_contiguous(k, moved(k, pixels[n], &f->tile, 5, channels.index), 0);
    sums[n] = plumb_code_fma(k->c, plumb_cpu_load(k, f->tile.base, PLUMB_F32, at), w, sums[n]);
  }
  plumb_code_end(k->c, &channels);
  for (int n = 0; n < GROUP; n++) totals[n] = plumb_code_add(k->c, totals[n], sums[n]);
}

// The group is whole rows of the tile, from `first_row` on. `s` is at a panel of output channels.
static void convolve_group(const fallback *f, const plumb_sweep *s, MlirValue first_row) {
  plumb_cpu_kernel *k = f->k;
  plumb_code *c = k->c;
  MlirType type = plumb_code_type(plumb_working_type(c, PLUMB_F32), s->point.lanes);
  MlirValue totals[GROUP], pixels[GROUP], zero = plumb_code_index(c, 0);
  for (int n = 0; n < GROUP; n++) totals[n] = plumb_code_real(c, type, 0);
  MlirValue panel = plumb_code_quotient(c, s->index, plumb_code_index(c, PLUMB_PANEL));
  MlirValue weights = moved(k, zero, &f->weights, 0, panel);
  const plumb_dim *taps = &f->weights.view.shape.dims[1];
  plumb_scope rows = plumb_cpu_loop(k, taps[0], GROUP, totals);
  plumb_scope columns = plumb_cpu_loop(k, taps[1], GROUP, totals);
  weights = moved(k, weights, &f->weights, 1, rows.index);
  weights = moved(k, weights, &f->weights, 2, columns.index);
  // A kernel with only two taps along an axis lacks the first.
  MlirValue top = plumb_code_add(c, first_row, rows.index);
  top = plumb_code_plus(c, top, TAPS - plumb_dim_value(taps[0]));
  MlirValue left = plumb_code_plus(c, columns.index, TAPS - plumb_dim_value(taps[1]));
  for (int n = 0; n < GROUP; n++) {
    pixels[n] = moved(k, zero, &f->tile, 3, plumb_code_plus(c, top, n / f->outputs));
    pixels[n] = moved(k, pixels[n], &f->tile, 4, plumb_code_plus(c, left, n % f->outputs));
  }
  add_tap(f, pixels, weights, totals);
  plumb_code_end(c, &columns);
  plumb_code_end(c, &rows);
  for (int n = 0; n < GROUP; n++) {
    plumb_point p =
        plumb_advance(&k->e, &s->point, f->axes[0], plumb_code_plus(c, first_row, n / f->outputs));
    p = plumb_shift(&k->e, &p, f->axes[1], n % f->outputs);
    p.values[k->e.body.root] = totals[n];
    plumb_store_at(&k->e, &p, k->e.body.result);
  }
}

void plumb_convolve_flagged_pixels(plumb_cpu_kernel *k, const plumb_point *corner, MlirValue tile,
                                   const int axes[2]) {
  plumb_code *c = k->c;
  const plumb_shape *space = &k->e.body.space;
  fallback f = {.k = k, .axes = axes, .outputs = (int)plumb_dim_value(space->dims[axes[0]])};
  f.tile = read_operand(k, 1);
  f.flags = read_operand(k, 2);
  f.weights = read_operand(k, 3);
  move_to_tile(k, &f.flags, PLUMB_BOOL, tile);
  int pixels = f.outputs * f.outputs;
  plumb_scope tile_fails = if_any_is_flagged(&f, plumb_code_index(c, 0), pixels);
  move_to_tile(k, &f.tile, PLUMB_F32, tile);
  plumb_interval outputs = plumb_whole_axis(k, space->rank - 1);
  for (plumb_sweep s = plumb_sweep_over(corner, outputs, PLUMB_PANEL, 0, NULL);
       plumb_sweep_next(k, &s);) {
    plumb_scope groups = plumb_cpu_loop(k, plumb_dim_of(k->b, pixels / GROUP), 0, NULL);
    plumb_scope group_fails =
        if_any_is_flagged(&f, plumb_code_times(c, groups.index, GROUP), GROUP);
    convolve_group(&f, &s, plumb_code_times(c, groups.index, GROUP / f.outputs));
    plumb_code_end(c, &group_fails);
    plumb_code_end(c, &groups);
  }
  plumb_code_end(c, &tile_fails);
}
