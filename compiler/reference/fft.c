// fft.c: the discrete Fourier transform, in f64. It splits a length by its smallest factor, and so
// computes a prime one by the definition.
#include <math.h>

#include "ir/tensor/fft.h"
#include "reference/evaluate.h"

// A correct implementation may go through three transforms of up to four times the length, as
// Bluestein's algorithm does. This allows for those, in roundings for each doubling of the length.
enum { ROUNDINGS_PER_LEVEL = 16 };

typedef struct complex_number {
  double real, imaginary;
} complex_number;

typedef struct unit_roots {
  int64_t count;
  complex_number *items;  // exp(-2πi j / count).
} unit_roots;

static complex_number *new_row(ref_run *r, int64_t length) {
  int64_t shape[] = {length, PLUMB_COMPLEX_PARTS};
  return (complex_number *)plumb_new_array(r->heap, PLUMB_F64, 2, shape, false).store->numbers;
}

// Transforms the n elements of x into y. They are as far apart as the roots of a transform of
// that length are. `spare` has room for n more.
static void transform(const unit_roots *roots, const complex_number *x, int64_t n,
                      complex_number *y, complex_number *spare) {
  int64_t step = roots->count / n, radix = 2;
  if (n == 1) {
    *y = *x;
    return;
  }
  while (n % radix) radix++;
  int64_t rest = n / radix;
  for (int64_t j = 0; j < radix; j++) transform(roots, x + j * step, rest, spare + j * rest, y);
  for (int64_t k = 0; k < n; k++) {
    y[k] = spare[k % rest];
    for (int64_t j = 1; j < radix; j++) {
      complex_number term = spare[j * rest + k % rest], root = roots->items[j * k % n * step];
      y[k].real += term.real * root.real - term.imaginary * root.imaginary;
      y[k].imaginary += term.real * root.imaginary + term.imaginary * root.real;
    }
  }
}

// Reads the next row of both parts. Any of its elements may reach any frequency in full, so they
// all have one bound, which this returns.
static double read_row(ref_cursor *parts, int64_t length, double roundoff, complex_number *row) {
  double bound = 0;
  for (int64_t j = 0; j < length; j++) {
    plumb_number x[PLUMB_COMPLEX_PARTS];
    for (int part = 0; part < PLUMB_COMPLEX_PARTS; part++) {
      double own;
      plumb_read_next(&parts[part], 1, &x[part], &own);
      bound += own + roundoff * (fabs(x[part].real) + own);
    }
    row[j] = (complex_number){.real = x[0].real, .imaginary = x[1].real};
  }
  return bound;
}

ref_array plumb_eval_fft(ref_run *r, MlirOperation op) {
  ref_array y = plumb_result_array(r, op, true), spectrum = plumb_trailing_axes(&y, 1);
  if (!plumb_array_count(&y)) return y;
  int axis = (int)plumb_get_axis(op);
  ref_cursor parts[PLUMB_COMPLEX_PARTS];
  for (size_t part = 0; part < PLUMB_COMPLEX_PARTS; part++) {
    ref_array x = plumb_operand_array(r, op, part), rows = plumb_with_axis_last(&x, axis);
    parts[part] = plumb_cursor_on(&rows);
  }
  int64_t length = plumb_operand_array(r, op, 0).shape[axis], kept = spectrum.shape[axis];
  unit_roots roots = {.count = length, .items = new_row(r, length)};
  for (int64_t j = 0; j < length; j++) {
    double angle = -2 * M_PI * (double)j / (double)length;
    roots.items[j] = (complex_number){.real = cos(angle), .imaginary = sin(angle)};
  }
  ref_function store = plumb_scalar_function(r, PLUMB_ADD, y.store->type, y.store->type);
  double roundoff = ROUNDINGS_PER_LEVEL * log2(2 * (double)length) * store.to->roundoff;
  // A transform may be computed as matmuls, which may be asked to round their operands.
  const ref_bound_options *options = r->request->bound_options;
  if (options && options->matmul_operands && store.to == &plumb_f32)
    roundoff += ROUNDINGS_PER_LEVEL * options->matmul_operands->roundoff;

  complex_number *row = new_row(r, length), *result = new_row(r, length);
  complex_number *spare = new_row(r, length);
  spectrum = plumb_with_axis_last(&spectrum, axis);
  ref_cursor out = plumb_cursor_on(&spectrum);
  for (int64_t left = plumb_array_count(&spectrum); left > 0; left -= kept) {
    double bound = read_row(parts, length, roundoff, row);
    transform(&roots, row, length, result, spare);
    for (int64_t k = 0; k < kept; k++) {
      int64_t at = plumb_next_offset(&out);
      double values[] = {result[k].real, result[k].imaginary};
      for (int part = 0; part < PLUMB_COMPLEX_PARTS; part++, at += y.strides[0]) {
        y.store->numbers[at] = plumb_round_result(&store, (plumb_number){.real = values[part]});
        if (y.store->bounds) y.store->bounds[at] = bound;
      }
    }
  }
  return y;
}
