// pair.h: numbers of twice the precision, as the sum of two floats that are never added.
#ifndef PLUMB_CODEGEN_ELEMENT_PAIR_H
#define PLUMB_CODEGEN_ELEMENT_PAIR_H

#include "codegen/element/term.h"

typedef struct pair {
  term high, low;
} pair;

static inline pair pair_of(term x) { return (pair){x, like(x, 0)}; }
static inline pair pair_like(term model, const double parts[2]) {
  return (pair){like(model, parts[0]), like(model, parts[1])};
}

// Knuth's sum: `low` is the rounding error of `high`.
static inline pair exact_sum(term x, term y) {
  term high = add(x, y), from_y = sub(high, x);
  return (pair){high, add(sub(x, sub(high, from_y)), sub(y, from_y))};
}

// Halves of the significand, whose products need no rounding.
static inline pair halves(term x) {
  uint64_t upper = ~low_bits(precision_of(x)->fraction / 2 + 1);
  term high = from_bits(andi(bits_of(x), integer(upper)));
  return (pair){high, sub(x, high)};
}

static inline pair exact_product(term x, term y) {
  term high = mul(x, y);
  const plumb_code *c = x.formula->code;
  if (c->has_fma && !c->has_approximate_math) return (pair){high, mad(x, y, neg(high))};
  pair a = halves(x), b = halves(y);
  term error = mad(a.high, b.low, mad(a.high, b.high, neg(high)));
  return (pair){high, mad(a.low, b.low, mad(a.low, b.high, error))};
}

static inline pair pair_add(pair x, pair y) {
  pair sum = exact_sum(x.high, y.high);
  return (pair){sum.high, add(sum.low, add(x.low, y.low))};
}

static inline pair pair_mul(pair x, pair y) {
  pair product = exact_product(x.high, y.high);
  return (pair){product.high, mad(x.high, y.low, mad(x.low, y.high, product.low))};
}

static inline pair pair_div(term x, pair y) {
  term high = divf(x, y.high);
  pair back = exact_product(high, y.high);
  term rest = mad(neg(high), y.low, sub(sub(x, back.high), back.low));
  return (pair){high, divf(rest, y.high)};
}

#endif
