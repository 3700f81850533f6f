// fft.c: Fourier transforms that fit in the cache, by Stockham's algorithm. Each SIMD lane has a
// row of its own, so no butterfly shuffles, and every radix and length vectorises alike.
//
//   for each vector of rows                          threads take these
//     gather the rows into scratch, transposing squares in registers if they lie along memory
//     for each radix r of the length n, where s is the product of the radices before it
//       for p in 0 .. n / (r s), for q in 0 .. s
//         y[q + s (r p + j)] = w^(s p j) * Σ_i x[q + s p + i n / r] exp(-2πi i j / r)
//       exchange x and y, which are the halves of scratch
//     store the frequencies that are wanted, in the same way as the rows were gathered
//
// passes/algorithms/fft.c makes such transforms of any other, with enough rows to fill the lanes.
#include "codegen/element/fft.h"

#include <math.h>

#include "codegen/cpu/emitters.h"
#include "codegen/element/apply.h"

enum { MAX_LANES = 16, PARTS = PLUMB_COMPLEX_PARTS };
// A rough count of instructions for each vector, which only decides the size of a task.
enum { POINT_COST = 60 };

typedef struct transformer {
  plumb_cpu_kernel *k;
  plumb_code *c;
  plumb_type type;
  int axis, across, lanes;  // The lanes are `across`, which is -1 if there is just one row.
  plumb_dim length, rows;   // The sizes of those two axes.
  plumb_fft_body fft;
  MlirValue roots[PARTS];  // Pointers.
} transformer;

// Element j of a half of scratch is a vector of real parts, and then one of imaginary parts.
static MlirValue element(const transformer *t, MlirValue half, MlirValue j) {
  return plumb_cpu_address(t->k, half, t->type,
                           plumb_code_times(t->c, j, (int64_t)PARTS * t->lanes));
}

static plumb_lanes part_lanes(const transformer *t, int part, int lanes) {
  return plumb_cpu_contiguous(t->k, plumb_code_index(t->c, (int64_t)part * t->lanes), lanes);
}

static plumb_complex load(const transformer *t, MlirValue address) {
  MlirValue real = plumb_cpu_load(t->k, address, t->type, part_lanes(t, 0, t->lanes));
  return (plumb_complex){real, plumb_cpu_load(t->k, address, t->type, part_lanes(t, 1, t->lanes))};
}

static void store(const transformer *t, MlirValue address, plumb_complex x) {
  plumb_cpu_store(t->k, address, t->type, part_lanes(t, 0, t->lanes), x.real);
  plumb_cpu_store(t->k, address, t->type, part_lanes(t, 1, t->lanes), x.imaginary);
}

// sum + x * factor, where a sum with null parts is zero.
static plumb_complex accumulate(plumb_code *c, plumb_complex sum, plumb_complex x, double factor) {
  MlirValue scale = plumb_code_real(c, mlirValueGetType(x.real), factor);
  if (!sum.real.ptr) {
    sum.real = plumb_code_mul(c, x.real, scale);
    sum.imaginary = plumb_code_mul(c, x.imaginary, scale);
    return sum;
  }
  sum.real = plumb_code_fma(c, x.real, scale, sum.real);
  sum.imaginary = plumb_code_fma(c, x.imaginary, scale, sum.imaginary);
  return sum;
}

// Frequencies j and r - j are even - i odd and even + i odd.
static void mirror(plumb_code *c, plumb_complex even, plumb_complex odd, plumb_complex *low,
                   plumb_complex *high) {
  low->real = plumb_code_add(c, even.real, odd.imaginary);
  low->imaginary = plumb_code_sub(c, even.imaginary, odd.real);
  high->real = plumb_code_sub(c, even.real, odd.imaginary);
  high->imaginary = plumb_code_add(c, even.imaginary, odd.real);
}

// The transform of `radix` values, in place. The radix is 2, 4 or odd.
static void butterfly(plumb_code *c, int radix, plumb_complex *x) {
  plumb_complex sums[PLUMB_MAX_FFT_RADIX] = {0}, differences[PLUMB_MAX_FFT_RADIX] = {0};
  if (radix % 2 == 0) {
    for (int i = 0; i < radix / 2; i++) {
      sums[i] = plumb_complex_add(c, x[i], x[i + radix / 2]);
      differences[i] = plumb_complex_subtract(c, x[i], x[i + radix / 2]);
    }
    if (radix == 2) {
      x[0] = sums[0];
      x[1] = differences[0];
      return;
    }
    x[0] = plumb_complex_add(c, sums[0], sums[1]);
    x[2] = plumb_complex_subtract(c, sums[0], sums[1]);
    mirror(c, differences[0], differences[1], &x[1], &x[3]);
    return;
  }
  // Inputs i and r - i have equal cosines and opposite sines, which halves the work.
  plumb_complex first = x[0];
  for (int i = 1; i <= radix / 2; i++) {
    sums[i] = plumb_complex_add(c, x[i], x[radix - i]);
    differences[i] = plumb_complex_subtract(c, x[i], x[radix - i]);
    x[0] = plumb_complex_add(c, x[0], sums[i]);
  }
  for (int j = 1; j <= radix / 2; j++) {
    plumb_complex even = first, odd = {0};
    for (int i = 1; i <= radix / 2; i++) {
      double angle = 2 * M_PI * (i * j % radix) / radix;
      even = accumulate(c, even, sums[i], cos(angle));
      odd = accumulate(c, odd, differences[i], sin(angle));
    }
    mirror(c, even, odd, &x[j], &x[radix - j]);
  }
}

// What one pass hands to the next.
enum { SOURCE, DESTINATION, STRIDE, STATE_SIZE };

// The last pass has only p = 0, whose twiddle factors are all 1.
static void emit_pass(const transformer *t, int radix, bool is_last, MlirValue *state) {
  plumb_code *c = t->c;
  MlirValue zero = plumb_code_index(c, 0), stride = state[STRIDE], from = state[SOURCE];
  MlirValue span =
      plumb_cpu_dim(t->k, plumb_dim_floor_div(t->length, plumb_dim_of(t->k->b, radix)));
  plumb_scope outer = plumb_code_for(c, zero, span, stride, 0, NULL);  // Its index is s p.
  plumb_complex twiddles[PLUMB_MAX_FFT_RADIX] = {0}, x[PLUMB_MAX_FFT_RADIX] = {0};
  for (int j = 1; j < radix && !is_last; j++) {
    plumb_lanes power = plumb_cpu_contiguous(t->k, plumb_code_times(c, outer.index, j), 0);
    twiddles[j].real = plumb_cpu_load(t->k, t->roots[0], t->type, power);
    twiddles[j].imaginary = plumb_cpu_load(t->k, t->roots[1], t->type, power);
  }
  plumb_scope inner = plumb_code_for(c, zero, stride, plumb_code_index(c, 1), 0, NULL);
  MlirValue in = element(t, from, plumb_code_add(c, outer.index, inner.index));
  MlirValue out = element(t, state[DESTINATION],
                          plumb_code_add(c, plumb_code_times(c, outer.index, radix), inner.index));
  for (int i = 0; i < radix; i++) x[i] = load(t, element(t, in, plumb_code_times(c, span, i)));
  butterfly(c, radix, x);
  for (int j = 0; j < radix; j++) {
    if (j && !is_last) x[j] = plumb_complex_multiply(c, x[j], twiddles[j]);
    store(t, element(t, out, plumb_code_times(c, stride, j)), x[j]);
  }
  plumb_code_end(c, &inner);
  plumb_code_end(c, &outer);
  state[SOURCE] = state[DESTINATION];
  state[DESTINATION] = from;
  state[STRIDE] = plumb_code_times(c, stride, radix);
}

// Transforms the first half of scratch, and returns the half that holds the result.
static MlirValue emit_passes(const transformer *t) {
  plumb_code *c = t->c;
  MlirValue length = plumb_cpu_dim(t->k, t->length), state[STATE_SIZE] = {[SOURCE] = t->k->scratch};
  state[DESTINATION] = element(t, t->k->scratch, length);
  state[STRIDE] = plumb_code_index(c, 1);
  if (plumb_dim_is_static(t->length)) {
    for (int64_t left = plumb_dim_value(t->length); left > 1;) {
      int radix = left % 4 ? 2 : 4;
      while (left % radix) radix++;
      left /= radix;
      emit_pass(t, radix, left == 1, state);
    }
    return state[SOURCE];
  }
  plumb_scope fours = plumb_code_while(c, STATE_SIZE, state);
  MlirValue next = plumb_code_times(c, state[STRIDE], 4);
  plumb_code_do(c, &fours, plumb_code_compare(c, PLUMB_IS_LESS_EQUAL, next, length));
  emit_pass(t, 4, false, state);
  plumb_code_end(c, &fours);
  plumb_scope two = plumb_code_if(c, plumb_code_less(c, state[STRIDE], length), STATE_SIZE, state);
  emit_pass(t, 2, true, state);
  plumb_code_end(c, &two);
  return state[SOURCE];
}

// The copy of some rows from the signal to a half of scratch, or from there to the result.
typedef struct transfer {
  const transformer *t;
  bool stores;
  MlirValue half, count;  // Of the elements in each row.
} transfer;

static MlirValue signal_at(const transformer *t, plumb_point *p, int part) {
  return plumb_code_splat(t->c, plumb_value_at(&t->k->e, p, t->fft.signal[part]), p->lanes);
}

// Moves the elements from `begin` on, of one row or of a vector of them, whose lanes in scratch
// begin at `half`.
static void move_elements(const transfer *m, const plumb_point *row, MlirValue half,
                          MlirValue begin) {
  const transformer *t = m->t;
  plumb_scope loop = plumb_code_for(t->c, begin, m->count, plumb_code_index(t->c, 1), 0, NULL);
  plumb_point p = plumb_advance(&t->k->e, row, t->axis, loop.index);
  MlirValue address = element(t, half, loop.index);
  for (int part = 0; part < PARTS; part++) {
    plumb_lanes lanes = part_lanes(t, part, p.lanes);
    if (m->stores)
      plumb_store_spectrum(&t->k->e, &t->fft, &p, part,
                           plumb_cpu_load(t->k, address, t->type, lanes));
    else plumb_cpu_store(t->k, address, t->type, lanes, signal_at(t, &p, part));
  }
  plumb_code_end(t->c, &loop);
}

// Moves all the whole squares of a vector of rows, and returns the position at which they end.
static MlirValue move_squares(const transfer *m, const plumb_point *rows) {
  const transformer *t = m->t;
  plumb_code *c = t->c;
  plumb_emitter *e = &t->k->e;
  MlirValue zero = plumb_code_index(c, 0), step = plumb_code_index(c, t->lanes);
  MlirValue end = plumb_code_mul(c, plumb_code_quotient(c, m->count, step), step);
  plumb_scope loop = plumb_code_for(c, zero, end, step, 0, NULL);
  plumb_point corner = plumb_advance(e, rows, t->axis, loop.index), points[MAX_LANES];
  MlirValue addresses[MAX_LANES], square[MAX_LANES] = {{0}};
  for (int i = 0; i < t->lanes; i++) {
    points[i] = plumb_shift(e, &corner, t->across, i);
    points[i] = plumb_vectorize(e, &points[i], t->axis, t->lanes, (MlirValue){0});
    addresses[i] = element(t, m->half, plumb_code_plus(c, loop.index, i));
  }
  for (int part = 0; part < PARTS; part++) {
    plumb_lanes lanes = part_lanes(t, part, t->lanes);
    for (int i = 0; i < t->lanes; i++)
      square[i] = m->stores ? plumb_cpu_load(t->k, addresses[i], t->type, lanes)
                            : signal_at(t, &points[i], part);
    plumb_transpose_vectors(c, square, t->lanes);
    for (int i = 0; i < t->lanes; i++) {
      if (m->stores) plumb_store_spectrum(&t->k->e, &t->fft, &points[i], part, square[i]);
      else plumb_cpu_store(t->k, addresses[i], t->type, lanes, square[i]);
    }
  }
  plumb_code_end(c, &loop);
  return end;
}

// How many of the loads, or of the stores, are contiguous along an axis.
static int contiguous_accesses(const transformer *t, bool stores, int axis) {
  const plumb_fused *body = &t->k->e.body;
  int count = 0;
  for (size_t i = 0; i < body->accesses.count; i++)
    count += ((int)i >= t->fft.first_store) == stores &&
             plumb_dim_is(body->accesses.items[i].view.strides[axis], 1);
  return count;
}

static void move_vector_of_rows(const transfer *m, const plumb_point *rows) {
  const transformer *t = m->t;
  bool transposes =
      contiguous_accesses(t, m->stores, t->axis) > contiguous_accesses(t, m->stores, t->across);
  MlirValue done = transposes ? move_squares(m, rows) : plumb_code_index(t->c, 0);
  plumb_point vector = plumb_vectorize(&t->k->e, rows, t->across, t->lanes, (MlirValue){0});
  move_elements(m, &vector, m->half, done);
}

// There are too few rows to fill a vector. The other lanes are zeroed, since whatever scratch held
// might be denormal, and slow.
static void move_each_row(const transfer *m, const plumb_point *rows) {
  const transformer *t = m->t;
  if (!m->stores) {
    plumb_scope loop = plumb_cpu_loop(t->k, t->length, 0, NULL);
    MlirValue address = element(t, m->half, loop.index);
    MlirType vector = plumb_code_type(plumb_stored_type(t->c, t->type), t->lanes);
    MlirValue zero = plumb_code_real(t->c, vector, 0);
    store(t, address, (plumb_complex){zero, zero});
    plumb_code_end(t->c, &loop);
  }
  plumb_scope loop = plumb_cpu_loop(t->k, t->rows, 0, NULL);
  plumb_point row = plumb_advance(&t->k->e, rows, t->across < 0 ? t->axis : t->across, loop.index);
  MlirValue lane = plumb_cpu_address(t->k, m->half, t->type, loop.index);
  move_elements(m, &row, lane, plumb_code_index(t->c, 0));
  plumb_code_end(t->c, &loop);
}

static void move_rows(const transfer *m, const plumb_point *rows) {
  const transformer *t = m->t;
  plumb_range range = plumb_dim_range(t->rows);
  if (range.low >= t->lanes) {
    move_vector_of_rows(m, rows);
  } else if (range.high < t->lanes) {
    move_each_row(m, rows);
  } else {
    MlirValue count = plumb_cpu_dim(t->k, t->rows);
    plumb_scope few = plumb_code_if(
        t->c, plumb_code_less(t->c, count, plumb_code_index(t->c, t->lanes)), 0, NULL);
    move_each_row(m, rows);
    plumb_code_else(t->c, &few);
    move_vector_of_rows(m, rows);
    plumb_code_end(t->c, &few);
  }
}

// The lanes go to the axis that fills the most of them, and best to one that is contiguous.
static void choose_lanes(transformer *t) {
  const plumb_fused *body = &t->k->e.body;
  int64_t best = 0;
  t->lanes = t->k->facts.vector_bytes / (int)plumb_type_size(t->type);
  t->across = -1;
  t->rows = plumb_dim_of(t->k->b, 1);
  for (int axis = 0; axis < body->space.rank; axis++) {
    if (!(plumb_live_axes(body) & ~plumb_axis(t->axis) & plumb_axis(axis))) continue;
    int64_t size = plumb_dim_estimate_or(body->space.dims[axis], t->lanes);
    bool is_contiguous = contiguous_accesses(t, false, axis) || contiguous_accesses(t, true, axis);
    int64_t score = (size < t->lanes ? size : t->lanes) * (is_contiguous ? 3 : 2);
    if (score < best) continue;
    best = score;
    t->across = axis;
    t->rows = body->space.dims[axis];
  }
  while (t->lanes > 2 && t->lanes > plumb_dim_range(t->rows).high) t->lanes /= 2;
}

void plumb_emit_fft(plumb_cpu_kernel *k) {
  plumb_code *c = k->c;
  const plumb_step root = *plumb_root_of(&k->e.body);
  transformer t = {.k = k, .c = c, .type = root.type, .axis = (int)plumb_get_axis(root.op)};
  plumb_dim kept = k->e.body.space.dims[t.axis + 1];
  t.fft = plumb_enter_fft_body(&k->e);
  for (int part = 0; part < PARTS; part++)
    t.roots[part] = plumb_cpu_pointer(k, t.fft.roots[part].pointer);
  choose_lanes(&t);
  const plumb_fused *body = &k->e.body;
  t.length = body->space.dims[t.axis];
  int64_t element_bytes = (int64_t)plumb_type_size(t.type) * PARTS * t.lanes;
  k->call.scratch = plumb_dim_times(t.length, 2 * element_bytes);

  plumb_axes outer = plumb_live_axes(body) & ~plumb_axis(t.axis);
  if (t.across >= 0) outer &= ~plumb_axis(t.across);
  plumb_dim vectors = plumb_dim_ceil_div(t.rows, t.lanes);
  plumb_scope loop = plumb_parallel_loop(k, plumb_dim_mul(plumb_count_along(body, outer), vectors),
                                         plumb_dim_times(t.length, POINT_COST));
  MlirValue flat = loop.index;
  MlirValue first = plumb_code_times(c, plumb_split_index(&k->e, &flat, vectors), t.lanes);
  plumb_point rows = plumb_origin_point(&k->e);
  rows = plumb_advance_flat(&k->e, &rows, outer, flat);
  if (t.across >= 0) {
    // The last vector steps back to end with the axis, and stores some rows again.
    plumb_dim last = plumb_dim_max(plumb_dim_plus(t.rows, -t.lanes), plumb_dim_of(k->b, 0));
    rows = plumb_advance(&k->e, &rows, t.across, plumb_code_min(c, first, plumb_cpu_dim(k, last)));
  }
  move_rows(&(transfer){.t = &t, .half = k->scratch, .count = plumb_cpu_dim(k, t.length)}, &rows);
  MlirValue half = emit_passes(&t);
  move_rows(&(transfer){.t = &t, .stores = true, .half = half, .count = plumb_cpu_dim(k, kept)},
            &rows);
  plumb_code_end(c, &loop);
}
