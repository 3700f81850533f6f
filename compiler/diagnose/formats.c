// formats.c: the precision that a result really has. A model in f16 often returns f32.
#include "diagnose/session.h"

static void note_format(plumb_builder *b, MlirOperation op, void *user) {
  const ref_format **narrowest = user;
  if (plumb_kind_of(b, op) != PLUMB_OP_MAP && plumb_kind_of(b, op) != PLUMB_OP_CONTRACT) return;
  const ref_format *format = plumb_format_of(plumb_type_of(b, plumb_result(op)));
  // A matmul that may quantise its activations keeps as many bits as bf16 does.
  if (plumb_kind_of(b, op) == PLUMB_OP_CONTRACT && plumb_has_int8_block(op)) format = &plumb_bf16;
  if (format && format->precision < (*narrowest)->precision) *narrowest = format;
}

const ref_format *plumb_narrowest_format(plumb_session *session,
                                         const plumb_result_values *result) {
  const ref_format *allowed =
      plumb_format_named(plumb_model_describe(session->request.model)->precision);
  const ref_format *narrowest = plumb_format_of(result->actual.type);
  if (allowed && allowed->precision < narrowest->precision && allowed != &plumb_f32)
    narrowest = allowed;
  plumb_walk(session->b, session->function, note_format, &narrowest);
  session->b->loc = mlirLocationUnknownGet(session->b->context);
  return narrowest;
}

const ref_format *plumb_result_format(plumb_session *session, const plumb_result_values *result) {
  plumb_builder *b = session->b;
  const ref_format *narrowest = plumb_format_of(result->actual.type);
  MlirOperation yield = mlirBlockGetTerminator(plumb_body(session->function, 0));
  MlirOperation op = plumb_producer(plumb_operand(yield, (size_t)(result - session->results)));
  while (narrowest && op.ptr) {
    plumb_op_kind kind = plumb_kind_of(b, op);
    if (kind != PLUMB_OP_VIEW && (kind != PLUMB_OP_MAP || plumb_get_fn(b, op) != PLUMB_CAST)) break;
    const ref_format *format = plumb_format_of(plumb_type_of(b, plumb_operand(op, 0)));
    if (!format) break;
    if (format->precision < narrowest->precision) narrowest = format;
    op = plumb_producer(plumb_operand(op, 0));
  }
  return narrowest;
}
