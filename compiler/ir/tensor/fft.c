#include "ir/tensor/fft.h"

#include "ir/ops.h"
#include "ir/tensor/constants.h"
#include "ir/tensor/views.h"

static MlirValue imaginary_part(plumb_builder *b, plumb_complex x) {
  if (x.imaginary.ptr) return x.imaginary;
  return plumb_filled(b, plumb_type_of(b, x.real), plumb_shape_of(b, x.real), (plumb_number){0});
}

plumb_complex plumb_exchange_parts(plumb_builder *b, plumb_complex x) {
  return (plumb_complex){.real = imaginary_part(b, x), .imaginary = x.real};
}

plumb_complex plumb_complex_product(plumb_builder *b,
                                    MlirValue (*times)(plumb_builder *, MlirValue, MlirValue),
                                    plumb_complex x, plumb_complex y) {
  plumb_complex z = {.real = times(b, x.real, y.real)};
  if (!y.imaginary.ptr) return z;
  z.imaginary = times(b, x.real, y.imaginary);
  if (!x.imaginary.ptr) return z;
  z.real = plumb_sub(b, z.real, times(b, x.imaginary, y.imaginary));
  z.imaginary = plumb_add(b, z.imaginary, times(b, x.imaginary, y.real));
  return z;
}

static MlirValue part_of(plumb_builder *b, MlirValue both, int part) {
  MlirValue one = plumb_narrow(b, both, 0, plumb_dim_of(b, part), plumb_dim_of(b, 1));
  return plumb_squeeze(b, one, plumb_axis(0));
}

plumb_complex plumb_fft(plumb_builder *b, plumb_complex x, int axis, plumb_dim count,
                        const plumb_complex *roots) {
  plumb_type type = plumb_type_of(b, x.real);
  const plumb_shape *signal = plumb_shape_of(b, x.real);
  plumb_shape shape = {1, {plumb_dim_of(b, PLUMB_COMPLEX_PARTS)}};
  for (int i = 0; i < signal->rank; i++)
    plumb_add_axis(b, &shape, i == axis ? count : signal->dims[i]);
  MlirValue both;
  if (plumb_dim_is(plumb_shape_count(&b->symbols, &shape), 0) ||
      plumb_dim_is(signal->dims[axis], 0)) {
    both = plumb_filled(b, type, &shape, (plumb_number){0});
  } else {
    MlirValue operands[2 * PLUMB_COMPLEX_PARTS] = {x.real, imaginary_part(b, x)};
    if (roots) {
      operands[2] = roots->real;
      operands[3] = roots->imaginary;
    }
    MlirOperation op = plumb_create_value(b, PLUMB_OP_FFT, roots ? 4 : 2, operands, type, &shape);
    plumb_set_axis(b, op, axis);
    both = plumb_result(op);
  }
  MlirValue real = part_of(b, both, 0);
  return (plumb_complex){.real = real, .imaginary = part_of(b, both, 1)};
}

const char *plumb_verify_fft(plumb_builder *b, MlirOperation op) {
  const plumb_shape *signal = plumb_shape_of(b, plumb_operand(op, 0));
  const plumb_shape *shape = plumb_shape_of(b, plumb_result(op));
  plumb_type type = plumb_type_of(b, plumb_result(op));
  size_t count = plumb_operand_count(op);
  if ((uint64_t)plumb_get_axis(op) >= (uint64_t)signal->rank) return "needs an axis";
  int axis = (int)plumb_get_axis(op);
  if (count != 2 && count != 4) return "needs both parts of its roots";
  plumb_shape table = {1, {signal->dims[axis]}};
  for (size_t i = 0; i < count; i++) {
    MlirValue x = plumb_operand(op, i);
    if (plumb_type_of(b, x) != type || (type != PLUMB_F32 && type != PLUMB_F64))
      return "needs operands and a result that are all f32 or all f64";
    if (!plumb_same_shape(plumb_shape_of(b, x), i < PLUMB_COMPLEX_PARTS ? signal : &table))
      return "has an operand of another shape";
  }
  if (shape->rank != signal->rank + 1 || !plumb_dim_is(shape->dims[0], PLUMB_COMPLEX_PARTS))
    return "needs a first axis of 2 in its result";
  for (int i = 0; i < signal->rank; i++)
    if (i != axis && shape->dims[i + 1] != signal->dims[i]) return "must change no other axis";
  bool fits = plumb_dim_range(shape->dims[axis + 1]).low <= plumb_dim_range(table.dims[0]).high;
  return fits ? NULL : "gives more frequencies than its axis has elements";
}
