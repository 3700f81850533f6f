// bit_functions.c: the functions of expressions that are exact, and so work in the operand's type.
#include "import/formulas/elementwise.h"
#include "import/formulas/expression.h"

static MlirValue bits_as(plumb_builder *b, MlirValue x, plumb_type narrowest) {
  int doublings = __builtin_ctzll(plumb_type_size(plumb_type_of(b, x)));
  return plumb_map(b, PLUMB_BITCAST, (plumb_type)(narrowest + doublings), &x);
}

static MlirValue as_signed(plumb_builder *b, MlirValue x) { return bits_as(b, x, PLUMB_I8); }
static MlirValue as_unsigned(plumb_builder *b, MlirValue x) { return bits_as(b, x, PLUMB_U8); }

const plumb_definition plumb_bit_functions[] = {
    {"signed", .emit = as_signed},
    {"unsigned", .emit = as_unsigned},
    {"is_nan", .emit = plumb_is_nan},
    {"is_inf", .emit = plumb_is_infinite},
    {"sign", .emit = plumb_sign},
    {"conj", "x: x"},
    {"copysign", "x, y: signed(y) < 0 ? -abs(x) : abs(x)"},
    // Adding a half before the floor would round up the float just below 0.5.
    {"round_away", "x: f = floor(abs(x)); copysign(abs(x) - f >= 0.5 ? f + 1 : f, x)"},
    // An integer that is ordered as IEEE 754's totalOrder orders the float.
    {"total_order", "x: s = signed(x); s ^ signed(unsigned(s >> width(x) - 1) >> 1)"},
    {"next_after",
     "x, y: u = unsigned(x); moved = bitcast((x < y) == (x > 0) ? u + 1 : u - 1, x);"
     "least = copysign(bitcast(cast(1, u), x), y);"
     "is_nan(x) | is_nan(y) ? nan : x == y ? y : x == 0 ? least : moved"},
    // Sums of ever wider fields. A mask is cut to the operand's width.
    {"count_ones",
     "x: u = unsigned(x); u = u - (u >> 1 & 0x5555555555555555);"
     "u = (u & 0x3333333333333333) + (u >> 2 & 0x3333333333333333);"
     "u = u + (u >> 4) & 0x0f0f0f0f0f0f0f0f;"
     "bitcast(u * 0x0101010101010101 >> width(x) - 8, x)"},
    {"leading_zeros",
     "x: u = unsigned(x); u = u | u >> 1; u = u | u >> 2; u = u | u >> 4; u = u | u >> 8;"
     "u = u | u >> 16; bitcast(count_ones(!(u | u >> 32)), x)"},
    // The upper half of the full product, from the products of the operands' halves.
    {"high_product",
     "x, y: u = unsigned(x); v = unsigned(y); half = width(x) / 2; mask = !cast(0, u) >> half;"
     "first = (u >> half) * (v & mask) + ((u & mask) * (v & mask) >> half);"
     "second = (u & mask) * (v >> half) + (first & mask);"
     "high = bitcast((u >> half) * (v >> half) + (first >> half) + (second >> half), x);"
     "high - (x < 0 ? y : 0) - (y < 0 ? x : 0)"},
    {NULL},
};
