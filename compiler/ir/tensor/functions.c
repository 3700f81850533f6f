// functions.c: the table of scalar functions, and their evaluation on constants.
// Floats are computed by libm in double and rounded once, which for the basic operations gives the
// correctly rounded result in every narrower type.
#include "ir/tensor/functions.h"

#include <assert.h>
#include <math.h>
#include <string.h>

#include "ir/tensor/number.h"

enum { BITS = PLUMB_INTEGERS | PLUMB_BOOLEANS, ANY = PLUMB_NUMBERS | PLUMB_BOOLEANS };

const plumb_fn_info plumb_fns[PLUMB_FN_COUNT] = {
    [PLUMB_NEG] = {"neg", 1, PLUMB_NUMBERS, false, 1},
    [PLUMB_ABS] = {"abs", 1, PLUMB_NUMBERS, false, 1},
    [PLUMB_NOT] = {"not", 1, BITS, false, 1},
    [PLUMB_FLOOR] = {"floor", 1, PLUMB_FLOATS, false, 1},
    [PLUMB_CEIL] = {"ceil", 1, PLUMB_FLOATS, false, 1},
    [PLUMB_ROUND] = {"round", 1, PLUMB_FLOATS, false, 1},
    [PLUMB_SQRT] = {"sqrt", 1, PLUMB_FLOATS, false, 10},
    [PLUMB_EXP] = {"exp", 1, PLUMB_FLOATS, false, 16},
    [PLUMB_EXPM1] = {"expm1", 1, PLUMB_FLOATS, false, 22},
    [PLUMB_LOG] = {"log", 1, PLUMB_FLOATS, false, 35},
    [PLUMB_LOG1P] = {"log1p", 1, PLUMB_FLOATS, false, 45},
    [PLUMB_SIGMOID] = {"sigmoid", 1, PLUMB_FLOATS, false, 24},
    [PLUMB_TANH] = {"tanh", 1, PLUMB_FLOATS, false, 24},
    [PLUMB_ERF] = {"erf", 1, PLUMB_FLOATS, false, 24},
    [PLUMB_SIN] = {"sin", 1, PLUMB_FLOATS, false, 100},
    [PLUMB_COS] = {"cos", 1, PLUMB_FLOATS, false, 100},
    [PLUMB_TAN] = {"tan", 1, PLUMB_FLOATS, false, 110},
    [PLUMB_ASIN] = {"asin", 1, PLUMB_FLOATS, false, 35},
    [PLUMB_ACOS] = {"acos", 1, PLUMB_FLOATS, false, 35},
    [PLUMB_ATAN] = {"atan", 1, PLUMB_FLOATS, false, 30},
    [PLUMB_SINH] = {"sinh", 1, PLUMB_FLOATS, false, 40},
    [PLUMB_COSH] = {"cosh", 1, PLUMB_FLOATS, false, 26},
    [PLUMB_ASINH] = {"asinh", 1, PLUMB_FLOATS, false, 70},
    [PLUMB_ACOSH] = {"acosh", 1, PLUMB_FLOATS, false, 65},
    [PLUMB_ATANH] = {"atanh", 1, PLUMB_FLOATS, false, 55},
    [PLUMB_ADD] = {"add", 2, PLUMB_NUMBERS, false, 1},
    [PLUMB_SUB] = {"sub", 2, PLUMB_NUMBERS, false, 1},
    [PLUMB_MUL] = {"mul", 2, PLUMB_NUMBERS, false, 1},
    [PLUMB_DIV] = {"div", 2, PLUMB_NUMBERS, false, 6},
    [PLUMB_REM] = {"rem", 2, PLUMB_NUMBERS, false, 60},
    [PLUMB_POW] = {"pow", 2, PLUMB_NUMBERS, false, 100},
    [PLUMB_ATAN2] = {"atan2", 2, PLUMB_FLOATS, false, 45},
    [PLUMB_MIN] = {"min", 2, ANY, false, 1},
    [PLUMB_MAX] = {"max", 2, ANY, false, 1},
    [PLUMB_AND] = {"and", 2, BITS, false, 1},
    [PLUMB_OR] = {"or", 2, BITS, false, 1},
    [PLUMB_XOR] = {"xor", 2, BITS, false, 1},
    [PLUMB_SHIFT_LEFT] = {"shift_left", 2, PLUMB_INTEGERS, false, 2},
    [PLUMB_SHIFT_RIGHT] = {"shift_right", 2, PLUMB_INTEGERS, false, 2},
    [PLUMB_MUL_HIGH] = {"mul_high", 2, PLUMB_SIGNED, false, 4},
    [PLUMB_EQUAL] = {"equal", 2, ANY, true, 1},
    [PLUMB_NOT_EQUAL] = {"not_equal", 2, ANY, true, 1},
    [PLUMB_LESS] = {"less", 2, ANY, true, 1},
    [PLUMB_LESS_EQUAL] = {"less_equal", 2, ANY, true, 1},
    [PLUMB_SELECT] = {"select", 3, ANY, false, 1},
    [PLUMB_CAST] = {"cast", 1, ANY, false, 2},
    [PLUMB_BITCAST] = {"bitcast", 1, PLUMB_NUMBERS, false, 0},
};

static double sigmoid(double x) { return x < 0 ? exp(x) / (1 + exp(x)) : 1 / (1 + exp(-x)); }

// glibc's double forms are off by 8 ULP for a huge angle next to a multiple of pi / 2.
static double sine(double x) { return (double)sinl(x); }
static double cosine(double x) { return (double)cosl(x); }
static double tangent(double x) { return (double)tanl(x); }

static double (*const unary[PLUMB_FN_COUNT])(double) = {
    [PLUMB_ABS] = fabs,    [PLUMB_FLOOR] = floor, [PLUMB_CEIL] = ceil,       [PLUMB_ROUND] = rint,
    [PLUMB_SQRT] = sqrt,   [PLUMB_EXP] = exp,     [PLUMB_EXPM1] = expm1,     [PLUMB_LOG] = log,
    [PLUMB_LOG1P] = log1p, [PLUMB_TANH] = tanh,   [PLUMB_SIGMOID] = sigmoid, [PLUMB_ERF] = erf,
    [PLUMB_SIN] = sine,    [PLUMB_COS] = cosine,  [PLUMB_TAN] = tangent,     [PLUMB_ASIN] = asin,
    [PLUMB_ACOS] = acos,   [PLUMB_ATAN] = atan,   [PLUMB_SINH] = sinh,       [PLUMB_COSH] = cosh,
    [PLUMB_ASINH] = asinh, [PLUMB_ACOSH] = acosh, [PLUMB_ATANH] = atanh,
};

static double on_reals(plumb_fn fn, double x, double y) {
  switch (fn) {
    case PLUMB_NEG: return -x;
    case PLUMB_ADD: return x + y;
    case PLUMB_SUB: return x - y;
    case PLUMB_MUL: return x * y;
    case PLUMB_DIV: return x / y;
    case PLUMB_REM: return fmod(x, y);
    case PLUMB_POW: return pow(x, y);
    case PLUMB_ATAN2: return atan2(x, y);
    case PLUMB_MIN: return x < y || isnan(x) ? x : y;
    case PLUMB_MAX: return x > y || isnan(x) ? x : y;
    default: assert(unary[fn]); return unary[fn](x);
  }
}

static bool is_below(uint64_t x, uint64_t y, bool is_signed) {
  return is_signed ? (int64_t)x < (int64_t)y : x < y;
}

static uint64_t quotient(uint64_t x, uint64_t y, bool is_signed) {
  if (y == 0) return UINT64_MAX;
  if (!is_signed) return x / y;
  return y == UINT64_MAX ? -x : (uint64_t)((int64_t)x / (int64_t)y);
}

static uint64_t power(uint64_t x, uint64_t y, bool is_signed) {
  // The powers of 1 and -1 depend only on the exponent's last bit, whatever its sign.
  if (is_below(y, 0, is_signed) && x != 1 && x != UINT64_MAX) return 0;
  uint64_t product = 1;
  for (; y; y >>= 1, x *= x)
    if (y & 1) product *= x;
  return product;
}

static uint64_t shift_right(uint64_t x, uint64_t y, bool is_signed) {
  uint64_t fill = is_below(x, 0, is_signed) ? UINT64_MAX : 0;
  return y < 64 ? ((x ^ fill) >> y) ^ fill : fill;
}

// Operands are extended to 64 bits, and the caller wraps the result.
static inline __attribute__((always_inline)) uint64_t on_integers(plumb_fn fn, uint64_t x,
                                                                  uint64_t y, bool is_signed) {
  switch (fn) {
    case PLUMB_NEG: return -x;
    case PLUMB_ABS: return is_below(x, 0, is_signed) ? -x : x;
    case PLUMB_NOT: return ~x;
    case PLUMB_ADD: return x + y;
    case PLUMB_SUB: return x - y;
    case PLUMB_MUL:
    case PLUMB_MUL_HIGH: return x * y;
    case PLUMB_DIV: return quotient(x, y, is_signed);
    case PLUMB_REM: return x - quotient(x, y, is_signed) * y;
    case PLUMB_POW: return power(x, y, is_signed);
    case PLUMB_MIN: return is_below(x, y, is_signed) ? x : y;
    case PLUMB_MAX: return is_below(x, y, is_signed) ? y : x;
    case PLUMB_AND: return x & y;
    case PLUMB_OR: return x | y;
    case PLUMB_XOR: return x ^ y;
    case PLUMB_SHIFT_LEFT: return y < 64 ? x << y : 0;
    default: assert(fn == PLUMB_SHIFT_RIGHT); return shift_right(x, y, is_signed);
  }
}

static bool compare(plumb_fn fn, int kind, plumb_number x, plumb_number y) {
  bool equal = kind == PLUMB_FLOATS ? x.real == y.real : x.integer == y.integer;
  if (fn == PLUMB_EQUAL || fn == PLUMB_NOT_EQUAL) return equal == (fn == PLUMB_EQUAL);
  bool less =
      kind == PLUMB_FLOATS ? x.real < y.real : is_below(x.integer, y.integer, kind == PLUMB_SIGNED);
  return less || (equal && fn == PLUMB_LESS_EQUAL);
}

static plumb_number saturate(plumb_type result, double x) {
  if (isnan(x)) return (plumb_number){0};
  plumb_number low = plumb_identity(PLUMB_MAX, result), high = plumb_identity(PLUMB_MIN, result);
  if (x <= (double)low.integer) return low;
  if (x >= (double)(uint64_t)high.integer) return high;
  return (plumb_number){.integer = x < 0 ? (int64_t)x : (int64_t)(uint64_t)x};
}

// The bits that a double cannot hold are ORed into a sticky bit, so that they still break ties.
static double to_real(plumb_type result, uint64_t x, bool is_signed) {
  bool negative = is_below(x, 0, is_signed);
  uint64_t size = negative ? -x : x;
  if (result != PLUMB_F64 && size >> 53 && size % 2048) size = (size - size % 2048) | 2048;
  return negative ? -(double)size : (double)size;
}

static plumb_number cast(plumb_type result, int kind, plumb_number x) {
  if (result == PLUMB_BOOL)
    return (plumb_number){.integer = kind == PLUMB_FLOATS ? x.real != 0 : x.integer != 0};
  if (kind == PLUMB_FLOATS && !plumb_is_float(result)) return saturate(result, x.real);
  if (kind != PLUMB_FLOATS && plumb_is_float(result))
    x.real = to_real(result, x.integer, kind == PLUMB_SIGNED);
  return plumb_number_round(result, x);
}

plumb_number plumb_evaluate(plumb_fn fn, plumb_type result, plumb_type type,
                            const plumb_number *operands) {
  // Folding a scale into weights comes here for every element.
  if (type == PLUMB_F32 && fn == PLUMB_MUL)
    return (plumb_number){.real = (float)(operands[0].real * operands[1].real)};
  if (type == PLUMB_F32 && fn == PLUMB_ADD)
    return (plumb_number){.real = (float)(operands[0].real + operands[1].real)};

  int kind = plumb_type_kind(type);
  plumb_number x = operands[0], y = operands[plumb_fns[fn].arity - 1];
  if (fn == PLUMB_SELECT) return x.integer ? operands[1] : y;
  if (fn == PLUMB_CAST) return cast(result, kind, x);
  if (fn == PLUMB_BITCAST) return plumb_number_from_bits(result, plumb_number_bits(type, x));
  if (plumb_fns[fn].compares) return (plumb_number){.integer = compare(fn, kind, x, y)};
  if (kind == PLUMB_FLOATS)
    return plumb_number_round(result, (plumb_number){.real = on_reals(fn, x.real, y.real)});
  uint64_t bits = on_integers(fn, x.integer, y.integer, kind == PLUMB_SIGNED);
  if (fn == PLUMB_MUL_HIGH)
    bits = shift_right(bits, type == PLUMB_I64 ? 32 : 8 * plumb_type_size(type), true);
  return plumb_number_from_bits(result, kind == PLUMB_BOOLEANS ? bits & 1 : bits);
}

#define FOR_EACH_PAIR(fn)                                                          \
  case fn:                                                                         \
    for (int64_t i = 0; i < count; i++)                                            \
      out[i].integer = (int64_t)on_integers(fn, x[i].integer, y[i].integer, true); \
    break

bool plumb_evaluate_integers(plumb_fn fn, plumb_type result, plumb_type type, int64_t count,
                             const plumb_number *x, const plumb_number *y, plumb_number *out) {
  if (plumb_type_kind(type) != PLUMB_SIGNED) return false;
  for (int64_t i = 0; fn == PLUMB_LESS && i < count; i++)
    out[i].integer = x[i].integer < y[i].integer;
  if (plumb_type_kind(result) != PLUMB_SIGNED) return fn == PLUMB_LESS;
  switch (fn) {
    FOR_EACH_PAIR(PLUMB_ADD);
    FOR_EACH_PAIR(PLUMB_SUB);
    FOR_EACH_PAIR(PLUMB_MUL);
    FOR_EACH_PAIR(PLUMB_MIN);
    FOR_EACH_PAIR(PLUMB_MAX);
    FOR_EACH_PAIR(PLUMB_AND);
    FOR_EACH_PAIR(PLUMB_SHIFT_LEFT);
    FOR_EACH_PAIR(PLUMB_SHIFT_RIGHT);
    case PLUMB_CAST: memcpy(out, x, (size_t)count * sizeof *x); break;
    default: return false;
  }
  int spare = 64 - 8 * (int)plumb_type_size(result);
  for (int64_t i = 0; spare && i < count; i++)
    out[i].integer = (int64_t)((uint64_t)out[i].integer << spare) >> spare;
  return true;
}

plumb_number plumb_identity(plumb_fn fn, plumb_type type) {
  if (plumb_is_float(type)) {
    if (fn == PLUMB_MIN || fn == PLUMB_MAX)
      return (plumb_number){.real = fn == PLUMB_MIN ? INFINITY : -INFINITY};
    return (plumb_number){.real = fn == PLUMB_MUL};
  }
  bool is_signed = plumb_type_kind(type) == PLUMB_SIGNED;
  uint64_t lowest = is_signed ? (uint64_t)1 << (8 * plumb_type_size(type) - 1) : 0;
  switch (fn) {
    case PLUMB_MAX: return plumb_number_from_bits(type, lowest);
    case PLUMB_MIN: return plumb_number_from_bits(type, ~lowest);
    case PLUMB_AND: return plumb_number_from_bits(type, UINT64_MAX);
    default: return (plumb_number){.integer = fn == PLUMB_MUL};
  }
}
