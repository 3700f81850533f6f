// formulas.h: the functions that are more than one instruction. docs/math.md states their errors.
//
// They serve f32 and f64, scalars and vectors, and use no integer wider than their float. They rely
// on each operation being rounded as written: a target must not reassociate them.
#ifndef PLUMB_CODEGEN_ELEMENT_FORMULAS_H
#define PLUMB_CODEGEN_ELEMENT_FORMULAS_H

#include "codegen/element/pair.h"
#include "ir/tensor/functions.h"

// exponential.c
term plumb_formula_exp(term x);
term plumb_formula_exp_of_nonpositive(term x);
term plumb_formula_rough_exp(term x);
term plumb_formula_exp_of_pair(pair x);
term plumb_formula_expm1(term x);
term plumb_formula_sigmoid(term x);
term plumb_formula_tanh(term x);
term plumb_formula_erf(term x);
term plumb_formula_sinh(term x);
term plumb_formula_cosh(term x);

// logarithm.c
term plumb_formula_log(term x);
term plumb_formula_log1p(term x);
term plumb_formula_asinh(term x);
term plumb_formula_acosh(term x);
term plumb_formula_atanh(term x);
term plumb_formula_pow(term x, term y);

// trigonometry.c
term plumb_formula_sin(term x);
term plumb_formula_cos(term x);
term plumb_formula_tan(term x);
term plumb_formula_asin(term x);
term plumb_formula_acos(term x);
term plumb_formula_atan(term x);
term plumb_formula_atan2(term y, term x);

// rounding.c
term plumb_formula_floor(term x);
term plumb_formula_ceil(term x);
term plumb_formula_round(term x);
term plumb_formula_fmod(term x, term y);

// integer.c: any function of integers or booleans but a cast. A unary one ignores y.
term plumb_formula_on_integers(plumb_fn fn, bool is_signed, term x, term y);

// convert.c
term plumb_formula_to_working(plumb_type type, term stored);
term plumb_formula_to_stored(plumb_type type, term working);
term plumb_formula_cast(plumb_type result, plumb_type type, term x);
term plumb_formula_bitcast(plumb_type result, plumb_type type, term x);

#endif
