// apply.c: finds the formula of each function, and emits it.
#include "codegen/element/apply.h"

#include <assert.h>

#include "codegen/element/formulas.h"
#include "codegen/llvm.h"

enum { MAX_PAIRED_LANES = 128 };

MlirType plumb_stored_type(plumb_code *c, plumb_type type) {
  if (type == PLUMB_F32) return mlirF32TypeGet(c->context);
  if (type == PLUMB_F64) return mlirF64TypeGet(c->context);
  return mlirIntegerTypeGet(c->context, 8 * (unsigned)plumb_type_size(type));
}

MlirType plumb_working_type(plumb_code *c, plumb_type type) {
  if (type == PLUMB_BOOL) return mlirIntegerTypeGet(c->context, 1);
  return plumb_stored_type(c, type == PLUMB_F16 || type == PLUMB_BF16 ? PLUMB_F32 : type);
}

MlirValue plumb_to_working(plumb_code *c, plumb_type type, MlirValue stored) {
  plumb_formula f = plumb_formula_begin(c);
  return plumb_formula_end(plumb_formula_to_working(type, term_of(&f, stored)));
}

MlirValue plumb_to_stored(plumb_code *c, plumb_type type, MlirValue working) {
  plumb_formula f = plumb_formula_begin(c);
  return plumb_formula_end(plumb_formula_to_stored(type, term_of(&f, working)));
}

MlirValue plumb_working_constant(plumb_code *c, plumb_type type, plumb_number number) {
  MlirType working = plumb_working_type(c, type);
  if (plumb_is_float(type)) return plumb_code_real(c, working, number.real);
  return plumb_code_integer(c, working, number.integer);
}

static const struct {
  term (*unary)(term);
  term (*binary)(term, term);
} on_floats[PLUMB_FN_COUNT] = {
    [PLUMB_NEG] = {neg},
    [PLUMB_ABS] = {absf},
    [PLUMB_FLOOR] = {plumb_formula_floor},
    [PLUMB_CEIL] = {plumb_formula_ceil},
    [PLUMB_ROUND] = {plumb_formula_round},
    [PLUMB_SQRT] = {square_root},
    [PLUMB_EXP] = {plumb_formula_exp},
    [PLUMB_EXPM1] = {plumb_formula_expm1},
    [PLUMB_LOG] = {plumb_formula_log},
    [PLUMB_LOG1P] = {plumb_formula_log1p},
    [PLUMB_SIGMOID] = {plumb_formula_sigmoid},
    [PLUMB_TANH] = {plumb_formula_tanh},
    [PLUMB_ERF] = {plumb_formula_erf},
    [PLUMB_SIN] = {plumb_formula_sin},
    [PLUMB_COS] = {plumb_formula_cos},
    [PLUMB_TAN] = {plumb_formula_tan},
    [PLUMB_ASIN] = {plumb_formula_asin},
    [PLUMB_ACOS] = {plumb_formula_acos},
    [PLUMB_ATAN] = {plumb_formula_atan},
    [PLUMB_SINH] = {plumb_formula_sinh},
    [PLUMB_COSH] = {plumb_formula_cosh},
    [PLUMB_ASINH] = {plumb_formula_asinh},
    [PLUMB_ACOSH] = {plumb_formula_acosh},
    [PLUMB_ATANH] = {plumb_formula_atanh},
    [PLUMB_ADD] = {.binary = add},
    [PLUMB_SUB] = {.binary = sub},
    [PLUMB_MUL] = {.binary = mul},
    [PLUMB_DIV] = {.binary = divf},
    [PLUMB_REM] = {.binary = plumb_formula_fmod},
    [PLUMB_POW] = {.binary = plumb_formula_pow},
    [PLUMB_ATAN2] = {.binary = plumb_formula_atan2},
    [PLUMB_MIN] = {.binary = min},
    [PLUMB_MAX] = {.binary = max},
    [PLUMB_EQUAL] = {.binary = equal},
    [PLUMB_NOT_EQUAL] = {.binary = not_equal},
    [PLUMB_LESS] = {.binary = less},
    [PLUMB_LESS_EQUAL] = {.binary = less_equal},
};

static term formula(plumb_fn fn, plumb_type result, plumb_type type, term x, term y) {
  if (fn == PLUMB_CAST) return plumb_formula_cast(result, type, x);
  if (fn == PLUMB_BITCAST) return plumb_formula_bitcast(result, type, x);
  int kind = plumb_type_kind(type);
  assert(plumb_fns[fn].kinds & kind);
  if (kind != PLUMB_FLOATS) return plumb_formula_on_integers(fn, kind == PLUMB_SIGNED, x, y);
  return on_floats[fn].unary ? on_floats[fn].unary(x) : on_floats[fn].binary(x, y);
}

static MlirValue vector_bitcast(plumb_code *c, MlirValue x, plumb_type type, int lanes) {
  return plumb_code_op(c, "vector.bitcast", plumb_code_type(plumb_stored_type(c, type), lanes), 1,
                       &x);
}

// Interleaves the odd lanes of x with those of y.
static MlirValue odd_lanes(plumb_code *c, MlirValue x, MlirValue y) {
  int lanes = plumb_code_lanes(x);
  int64_t picks[MAX_PAIRED_LANES];
  for (int i = 0; i < lanes; i++) picks[i] = (i | 1) + i % 2 * lanes;
  return plumb_code_shuffle(c, x, y, lanes, picks);
}

// Sign-extends the even or the odd lanes to i64. LLVM would hoist a plain extension out of a loop
// and then miss the widening multiply, but it keeps this form beside its product.
static MlirValue every_other_lane(plumb_code *c, MlirValue x, bool odd) {
  x = vector_bitcast(c, odd ? odd_lanes(c, x, x) : x, PLUMB_I64, plumb_code_lanes(x) / 2);
  MlirValue bits = plumb_code_integer(c, mlirValueGetType(x), 32);
  return plumb_code_binary(c, "arith.shrsi", plumb_code_binary(c, "arith.shli", x, bits), bits);
}

static MlirValue mul_high_by_halves(plumb_code *c, MlirValue x, MlirValue y) {
  MlirValue products[2];
  for (int odd = 0; odd < 2; odd++) {
    MlirValue factor = every_other_lane(c, x, odd);
    factor = plumb_code_mul(c, factor, every_other_lane(c, y, odd));
    products[odd] = vector_bitcast(c, factor, PLUMB_I32, plumb_code_lanes(x));
  }
  return odd_lanes(c, products[0], products[1]);
}

// From f32 to an integer of 8 or 16 bits. On Arm this is a conversion and one SSAT or USAT.
static MlirValue convert_saturating(plumb_code *c, plumb_type result, MlirValue x) {
  MlirType i32 = plumb_stored_type(c, PLUMB_I32);
  int64_t count = (int64_t)1 << 8 * plumb_type_size(result);
  int64_t low = plumb_type_kind(result) == PLUMB_SIGNED ? -count / 2 : 0;
  x = plumb_llvm_intrinsic(c, "llvm.fptosi.sat", plumb_code_type(i32, plumb_code_lanes(x)), 1, &x);
  x = plumb_code_max(c, x, plumb_code_integer(c, i32, low));
  x = plumb_code_min(c, x, plumb_code_integer(c, i32, low + count - 1));
  return plumb_code_convert(c, "arith.trunci", x, plumb_stored_type(c, result));
}

MlirValue plumb_apply(plumb_code *c, plumb_fn fn, plumb_type result, plumb_type type,
                      const MlirValue *operands) {
  if (fn == PLUMB_SELECT) return plumb_code_select(c, operands[0], operands[1], operands[2]);
  MlirValue last = operands[plumb_fns[fn].arity - 1];
  MlirValue x = plumb_code_splat(c, operands[0], plumb_code_lanes(last));
  MlirValue y = plumb_code_splat(c, last, plumb_code_lanes(x));
  int lanes = plumb_code_lanes(x);
  if (fn == PLUMB_MUL_HIGH && type == PLUMB_I32 && c->multiplies_even_lanes && lanes &&
      lanes % 4 == 0 && lanes <= MAX_PAIRED_LANES)
    return mul_high_by_halves(c, x, y);
  if (fn == PLUMB_CAST && type == PLUMB_F32 && c->converts_saturating &&
      plumb_type_kind(result) & PLUMB_INTEGERS && plumb_type_size(result) < sizeof(int32_t))
    return convert_saturating(c, result, x);
  plumb_formula f = plumb_formula_begin(c);
  return plumb_formula_end(formula(fn, result, type, term_of(&f, x), term_of(&f, y)));
}

MlirValue plumb_apply_exp_of_nonpositive(plumb_code *c, MlirValue x) {
  plumb_formula f = plumb_formula_begin(c);
  return plumb_formula_end(plumb_formula_exp_of_nonpositive(term_of(&f, x)));
}

MlirValue plumb_apply_rough_exp(plumb_code *c, MlirValue x) {
  plumb_formula f = plumb_formula_begin(c);
  return plumb_formula_end(plumb_formula_rough_exp(term_of(&f, x)));
}
