#include "codegen/element/fft.h"

plumb_fft_body plumb_enter_fft_body(plumb_emitter *e) {
  plumb_builder *b = e->body.b;
  MlirOperation op = plumb_root_of(&e->body)->op;
  plumb_access result = e->body.accesses.items[e->body.store];
  MlirValue parts[] = {plumb_operand(op, 0), plumb_operand(op, 1)};
  plumb_fft_body fft;
  e->body = plumb_read_values(b, PLUMB_COMPLEX_PARTS, parts, fft.signal);
  fft.first_store = (int)e->body.accesses.count;
  for (int part = 0; part < PLUMB_COMPLEX_PARTS; part++) {
    plumb_access access = result;
    access.view.shape = e->body.space;
    for (int i = 0; i < access.view.shape.rank; i++)
      access.view.strides[i] = result.view.strides[i + 1];
    access.start = e->dim(e, plumb_dim_times(result.view.strides[0], part));
    PLUMB_PUSH(b->arena, e->body.accesses, access);
    MlirOperation table = plumb_producer(plumb_operand(op, PLUMB_COMPLEX_PARTS + (size_t)part));
    fft.roots[part] = (plumb_access){.pointer = (int)plumb_get_pointer(table),
                                     .type = result.type,
                                     .view = plumb_get_view(b, table)};
  }
  return fft;
}

void plumb_store_spectrum(plumb_emitter *e, const plumb_fft_body *fft, const plumb_point *p,
                          int part, MlirValue x) {
  int access = fft->first_store + part;
  e->store(e, &e->body.accesses.items[access], plumb_lanes_at(e, p, access), x);
}

plumb_complex plumb_complex_add(plumb_code *c, plumb_complex x, plumb_complex y) {
  MlirValue real = plumb_code_add(c, x.real, y.real);
  return (plumb_complex){real, plumb_code_add(c, x.imaginary, y.imaginary)};
}

plumb_complex plumb_complex_subtract(plumb_code *c, plumb_complex x, plumb_complex y) {
  MlirValue real = plumb_code_sub(c, x.real, y.real);
  return (plumb_complex){real, plumb_code_sub(c, x.imaginary, y.imaginary)};
}

plumb_complex plumb_complex_multiply(plumb_code *c, plumb_complex x, plumb_complex y) {
  MlirValue term = plumb_code_mul(c, x.imaginary, y.imaginary);
  term = plumb_code_op(c, "arith.negf", mlirValueGetType(term), 1, &term);
  MlirValue real = plumb_code_fma(c, x.real, y.real, term);
  term = plumb_code_mul(c, x.imaginary, y.real);
  return (plumb_complex){real, plumb_code_fma(c, x.real, y.imaginary, term)};
}
