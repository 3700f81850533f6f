// term.h: arithmetic that may be nested, so that a math function reads like its formula.
//
// C does not say in which order arguments are evaluated, so a call that emits cannot be nested in
// another. A term is therefore only drafted. plumb_term_emit moves it into the kernel, operands
// first and from left to right, and what is never emitted is dropped.
//
// The short names are for this directory alone, and follow MLIR's `arith` where libc has not taken
// the name: `where` is select, and `mad` is x * y + z. All terms of a formula have the same lanes.
#ifndef PLUMB_CODEGEN_ELEMENT_TERM_H
#define PLUMB_CODEGEN_ELEMENT_TERM_H

#include <mlir-c/BuiltinTypes.h>

#include "codegen/code.h"
#include "codegen/element/precision.h"

typedef struct plumb_formula {
  plumb_code *code, draft;
} plumb_formula;

// A value, or a literal that takes its type from the other operands. One of them must be a value.
typedef struct term {
  plumb_formula *formula;  // NULL for a literal.
  MlirValue value;
  double real;
  uint64_t integer;
} term;

plumb_formula plumb_formula_begin(plumb_code *c);
// Emits the result and drops the rest.
MlirValue plumb_formula_end(term result);
// Emits into the code's current block. So a term that is used both within a loop or a branch and
// after it must be emitted before it.
MlirValue plumb_term_emit(term x);

static inline term term_of(plumb_formula *f, MlirValue value) { return (term){f, value}; }
static inline term real(double value) { return (term){.real = value}; }
static inline term integer(uint64_t value) { return (term){.integer = value}; }

// The literal as a value of the type of `model`. A value is returned as it is.
term plumb_term_like(term model, term literal);
term plumb_term_unary(const char *name, term x);
term plumb_term_binary(const char *for_floats, const char *for_integers, term x, term y);
term plumb_term_min_max(const char *for_floats, const char *for_integers, term x, term y);
term plumb_term_compare(plumb_relation relation, term x, term y);
term plumb_term_fma(term x, term y, term z);
term plumb_term_select(term condition, term x, term y);
term plumb_term_convert(const char *name, term x, MlirType element);
// The upper half of the unsigned product of two i32.
term plumb_term_mul_high(term x, term y);
// Emits the scalar that tells whether the condition holds in any lane.
MlirValue plumb_term_any(term condition);
term plumb_term_polynomial(const plumb_approximation *p, double scale, term x);
// division.c
term plumb_term_div(term x, term y);
term plumb_term_sqrt(term x);

int plumb_term_width(term x);  // Of an element, in bits.
MlirType plumb_term_integer_type(term x, int width);
MlirType plumb_term_float_type(term x, int width);

static inline term like(term model, double value) { return plumb_term_like(model, real(value)); }

// For floats and integers.
static inline term add(term x, term y) {
  return plumb_term_binary("arith.addf", "arith.addi", x, y);
}
static inline term sub(term x, term y) {
  return plumb_term_binary("arith.subf", "arith.subi", x, y);
}
static inline term mul(term x, term y) {
  return plumb_term_binary("arith.mulf", "arith.muli", x, y);
}
static inline term mad(term x, term y, term z) { return plumb_term_fma(x, y, z); }
static inline term where(term condition, term x, term y) {
  return plumb_term_select(condition, x, y);
}
static inline term less(term x, term y) { return plumb_term_compare(PLUMB_IS_LESS, x, y); }
static inline term less_equal(term x, term y) {
  return plumb_term_compare(PLUMB_IS_LESS_EQUAL, x, y);
}
static inline term equal(term x, term y) { return plumb_term_compare(PLUMB_IS_EQUAL, x, y); }
static inline term not_equal(term x, term y) {
  return plumb_term_compare(PLUMB_IS_NOT_EQUAL, x, y);
}
// These propagate NaN.
static inline term min(term x, term y) {
  return plumb_term_min_max("arith.minimumf", "arith.minsi", x, y);
}
static inline term max(term x, term y) {
  return plumb_term_min_max("arith.maximumf", "arith.maxsi", x, y);
}

// For integers and conditions.
static inline term andi(term x, term y) { return plumb_term_binary(NULL, "arith.andi", x, y); }
static inline term ori(term x, term y) { return plumb_term_binary(NULL, "arith.ori", x, y); }
static inline term xori(term x, term y) { return plumb_term_binary(NULL, "arith.xori", x, y); }
static inline term shl(term x, term y) { return plumb_term_binary(NULL, "arith.shli", x, y); }
static inline term shr(term x, term y) { return plumb_term_binary(NULL, "arith.shrui", x, y); }
static inline term sar(term x, term y) { return plumb_term_binary(NULL, "arith.shrsi", x, y); }
static inline term has_bits(term x, uint64_t mask) {
  return not_equal(andi(x, integer(mask)), integer(0));
}
static inline uint64_t low_bits(int count) {
  return count < 64 ? ((uint64_t)1 << count) - 1 : UINT64_MAX;
}
// Drops upper bits, or extends with zeros.
static inline term resize(term x, int width) {
  const char *name = width < plumb_term_width(x) ? "arith.trunci" : "arith.extui";
  return plumb_term_convert(name, x, plumb_term_integer_type(x, width));
}

// For floats.
static inline term divf(term x, term y) { return plumb_term_div(x, y); }
static inline term neg(term x) { return plumb_term_unary("arith.negf", x); }
static inline term absf(term x) { return plumb_term_unary("math.absf", x); }
static inline term square_root(term x) { return plumb_term_sqrt(x); }
static inline term polynomial(const plumb_approximation *p, term x) {
  return plumb_term_polynomial(p, 1, x);
}
static inline const plumb_precision *precision_of(term x) {
  return plumb_term_width(x) == 64 ? &plumb_f64_precision : &plumb_f32_precision;
}

// Between a float and the integer of its width.
static inline term bits_of(term x) {
  return plumb_term_convert("arith.bitcast", x, plumb_term_integer_type(x, plumb_term_width(x)));
}
static inline term from_bits(term x) {
  return plumb_term_convert("arith.bitcast", x, plumb_term_float_type(x, plumb_term_width(x)));
}
static inline term from_signed(term x) {
  return plumb_term_convert("arith.sitofp", x, plumb_term_float_type(x, plumb_term_width(x)));
}
static inline term sign_bit(term x) { return andi(bits_of(x), bits_of(like(x, -0.0))); }
// -y where x has its sign bit set, and else y.
static inline term times_sign(term y, term x) { return from_bits(xori(bits_of(y), sign_bit(x))); }

#endif
