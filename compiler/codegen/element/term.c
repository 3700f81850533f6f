// term.c: terms are written into a block of their own, from which they are moved when emitted.
#include "codegen/element/term.h"

#include <assert.h>

plumb_formula plumb_formula_begin(plumb_code *c) {
  plumb_formula f = {.code = c, .draft = *c};
  f.draft.block = mlirBlockCreate(0, NULL, NULL);
  return f;
}

MlirValue plumb_formula_end(term result) {
  MlirValue value = plumb_term_emit(result);
  mlirBlockDestroy(result.formula->draft.block);
  return value;
}

MlirValue plumb_term_emit(term x) {
  if (!mlirValueIsAOpResult(x.value)) return x.value;
  MlirOperation op = mlirOpResultGetOwner(x.value);
  if (!mlirBlockEqual(mlirOperationGetBlock(op), x.formula->draft.block)) return x.value;
  for (intptr_t i = 0; i < mlirOperationGetNumOperands(op); i++)
    plumb_term_emit(term_of(x.formula, mlirOperationGetOperand(op, i)));
  mlirOperationRemoveFromParent(op);
  mlirBlockAppendOwnedOperation(x.formula->code->block, op);
  return x.value;
}

static plumb_code *draft(term x) {
  assert(x.formula);
  return &x.formula->draft;
}

static bool is_float(term x) { return mlirTypeIsAFloat(plumb_code_element(x.value)); }

term plumb_term_like(term model, term literal) {
  if (literal.formula) return literal;
  plumb_code *c = draft(model);
  MlirType type = mlirValueGetType(model.value);
  assert(is_float(model) ? literal.integer == 0 : literal.real == 0);
  if (is_float(model)) return term_of(model.formula, plumb_code_real(c, type, literal.real));
  return term_of(model.formula, plumb_code_integer(c, type, (int64_t)literal.integer));
}

static void give_types(term *x, term *y) {
  *x = plumb_term_like(*y, *x);
  *y = plumb_term_like(*x, *y);
}

term plumb_term_unary(const char *name, term x) {
  MlirType type = mlirValueGetType(x.value);
  x.value = plumb_code_op(draft(x), name, type, 1, &x.value);
  return x;
}

term plumb_term_binary(const char *for_floats, const char *for_integers, term x, term y) {
  give_types(&x, &y);
  x.value = plumb_code_binary(draft(x), is_float(x) ? for_floats : for_integers, x.value, y.value);
  return x;
}

// With the sign of zero left open, x86 needs only one instruction where an operand is a constant.
term plumb_term_min_max(const char *for_floats, const char *for_integers, term x, term y) {
  term result = plumb_term_binary(for_floats, for_integers, x, y);
  if (!is_float(result)) return result;
  MlirStringRef flags = mlirStringRefCreateFromCString("#arith.fastmath<nsz>");
  mlirOperationSetInherentAttributeByName(mlirOpResultGetOwner(result.value),
                                          mlirStringRefCreateFromCString("fastmath"),
                                          mlirAttributeParseGet(draft(result)->context, flags));
  return result;
}

term plumb_term_compare(plumb_relation relation, term x, term y) {
  give_types(&x, &y);
  return term_of(x.formula, plumb_code_compare(draft(x), relation, x.value, y.value));
}

term plumb_term_fma(term x, term y, term z) {
  give_types(&x, &y);
  give_types(&x, &z);
  return term_of(x.formula, plumb_code_fma(draft(x), x.value, y.value, z.value));
}

term plumb_term_select(term condition, term x, term y) {
  give_types(&x, &y);
  return term_of(x.formula, plumb_code_select(draft(x), condition.value, x.value, y.value));
}

term plumb_term_convert(const char *name, term x, MlirType element) {
  return term_of(x.formula, plumb_code_convert(draft(x), name, x.value, element));
}

term plumb_term_mul_high(term x, term y) {
  give_types(&x, &y);
  MlirOperationState state =
      mlirOperationStateGet(mlirStringRefCreateFromCString("arith.mului_extended"), draft(x)->loc);
  MlirType type = mlirValueGetType(x.value);
  mlirOperationStateAddOperands(&state, 2, (MlirValue[]){x.value, y.value});
  mlirOperationStateAddResults(&state, 2, (MlirType[]){type, type});
  MlirOperation op = mlirOperationCreate(&state);
  mlirBlockAppendOwnedOperation(draft(x)->block, op);
  return term_of(x.formula, mlirOperationGetResult(op, 1));
}

MlirValue plumb_term_any(term condition) {
  return plumb_code_any(condition.formula->code, plumb_term_emit(condition));
}

static term horner(const double *coefficients, int count, double scale, term x) {
  term first = real(coefficients[0] * scale);
  return count == 1 ? first : mad(x, horner(coefficients + 1, count - 1, scale, x), first);
}

// One level of Estrin's scheme costs a multiplication, and halves the chain of dependent
// operations.
static term estrin(const double *coefficients, int count, double scale, term x, term square) {
  if (count <= 2) return horner(coefficients, count, scale, x);
  return mad(square, estrin(coefficients + 2, count - 2, scale, x, square),
             horner(coefficients, 2, scale, x));
}

term plumb_term_polynomial(const plumb_approximation *p, double scale, term x) {
  if (p->count <= 5) return horner(p->coefficients, p->count, scale, x);
  return estrin(p->coefficients, p->count, scale, x, mul(x, x));
}

int plumb_term_width(term x) { return (int)plumb_code_width(plumb_code_element(x.value)); }

MlirType plumb_term_integer_type(term x, int width) {
  return mlirIntegerTypeGet(draft(x)->context, (unsigned)width);
}

MlirType plumb_term_float_type(term x, int width) {
  MlirContext context = draft(x)->context;
  if (width == 16) return mlirF16TypeGet(context);
  return width == 32 ? mlirF32TypeGet(context) : mlirF64TypeGet(context);
}
