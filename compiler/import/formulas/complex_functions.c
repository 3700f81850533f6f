// complex_functions.c: the functions of expressions on complex numbers. The branch cuts, and the
// forms that keep them right for signed zeros, are those of W. Kahan, "Branch Cuts for Complex
// Elementary Functions" (1987).
#include "import/formulas/expression.h"

const plumb_definition plumb_complex_functions[] = {
    {"neg", "(a, b): (-a, -b)"},
    {"conj", "(a, b): (a, -b)"},
    {"times_i", "(a, b): (-b, a)"},
    {"over_i", "(a, b): (b, -a)"},
    {"abs", "(a, b): hypot(a, b)"},
    {"sign", "(a, b): r = hypot(a, b); r == 0 ? (a, b) : (a / r, b / r)"},
    {"add", "(a, b), (c, d): (a + c, b + d)"},
    {"sub", "(a, b), (c, d): (a - c, b - d)"},
    {"mul", "(a, b), (c, d): (a * c - b * d, a * d + b * c)"},
    // Smith's method, in which no square can overflow.
    {"div",
     "(a, b), (c, d): flat = abs(c) >= abs(d); most = flat ? c : d; least = flat ? d : c;"
     "r = least == 0 ? least : least / most; scale = most + least * r;"
     "((flat ? a + b * r : a * r + b) / scale, (flat ? b - a * r : b * r - a) / scale)"},

    // The order is that of the real parts, and then of the imaginary ones.
    {"equal", "(a, b), (c, d): a == c & b == d"},
    {"not_equal", "(a, b), (c, d): a != c | b != d"},
    {"less", "(a, b), (c, d): a < c | a == c & b < d"},
    {"less_equal", "(a, b), (c, d): a < c | a == c & b <= d"},
    {"min", "x, y: x < y | x != x ? x : y"},
    {"max", "x, y: x > y | x != x ? x : y"},

    // exp(a) alone may overflow where the product does not.
    {"exp",
     "(a, b): root = exp(a / 2);"
     "root == 0 ? (0, 0) : (root * cos(b) * root, b == 0 ? b : root * sin(b) * root)"},
    {"expm1",
     "(a, b): s = sin(b / 2); (p, q) = exp((a, b));"
     "(a > 1 ? p - 1 : expm1(a) * cos(b) - 2 * s * s, q)"},
    {"log",
     "(a, b): most = max(abs(a), abs(b)); least = min(abs(a), abs(b));"
     "ratio = least == most ? 1 : least / most; near = most > 0.5 & most < 2;"
     "excess = near ? (most - 1) * (most + 1) + least * least : ratio * ratio;"
     "((near ? 0 : log(most)) + log1p(excess) / 2, atan2(b, a))"},
    {"log1p",
     "(a, b): (p, q) = log((1 + a, b));"
     "(max(abs(a), abs(b)) < 0.5 ? log1p(a * (2 + a) + b * b) / 2 : p, q)"},
    {"sqrt",
     "(a, b): t = is_inf(b) ? inf : sqrt(abs(a) / 2 + hypot(a / 2, b / 2));"
     "u = t == 0 | is_inf(b) ? t : abs(b) / (2 * t);"
     "(a >= 0 ? t : u, copysign(a >= 0 ? u : t, b))"},
    {"pow", "x, (c, d): c == 0 & d == 0 ? 1 : x == 0 & c > 0 ? 0 : exp((c, d) * log(x))"},
    {"cbrt", "x: pow(x, 1 / 3)"},
    {"sigmoid", "(a, b): e = exp(a < 0 ? (a, b) : (-a, -b)); (a < 0 ? e : 1) / (1 + e)"},

    {"sinh", "(a, b): (sinh(a) * cos(b), b == 0 ? b : cosh(a) * sin(b))"},
    {"cosh", "(a, b): (cosh(a) * cos(b), b == 0 ? b : sinh(a) * sin(b))"},
    {"tanh",
     "(a, b): t = tan(b); c = 1 + t * t; s = sinh(a); d = 1 + c * s * s;"
     "abs(a) > 20 ? (sign(a), 4 * t / c * exp(-2 * abs(a))) : (c * cosh(a) * s / d, t / d)"},
    {"sin", "x: over_i(sinh(times_i(x)))"},
    {"cos", "x: cosh(times_i(x))"},
    {"tan", "x: over_i(tanh(times_i(x)))"},

    {"asin",
     "(a, b): (p, q) = sqrt((1 - a, -b)); (r, s) = sqrt((1 + a, b));"
     "(atan2(a, p * r - q * s), asinh(p * s - q * r))"},
    {"acos",
     "(a, b): (p, q) = sqrt((1 - a, -b)); (r, s) = sqrt((1 + a, b));"
     "(2 * atan2(p, r), asinh(q * r - p * s))"},
    {"acosh",
     "(a, b): (p, q) = sqrt((a - 1, b)); (r, s) = sqrt((a + 1, b));"
     "(asinh(p * r + q * s), 2 * atan2(q, r))"},
    {"atanh", "x: (p, q) = log1p(x) - log1p(-x); (p / 2, q / 2)"},
    {"asinh", "x: over_i(asin(times_i(x)))"},
    {"atan", "x: over_i(atanh(times_i(x)))"},
    {"atan2", "y, x: over_i(log((x + times_i(y)) / sqrt(x * x + y * y)))"},
    {NULL},
};
