// expression.h: elementwise formulas written as text, on real and complex tensors alike:
//
//     "x, y: m = max(abs(x), abs(y)); m == 0 ? 0 : (x + y) / m"
//
// That is the parameters, any assignments, and the result. The operators and their precedence are
// C's, and `!` is bitwise. `(p, q)` makes a complex number, or on the left takes one apart. A
// number takes the type of what it meets, or else that of the first parameter.
//
// A function is a scalar function of ir/tensor/functions.h, a definition from the tables below, the
// name of a type to cast to, or one of width(x), cast(x, like) and bitcast(x, like).
#ifndef PLUMB_IMPORT_FORMULAS_EXPRESSION_H
#define PLUMB_IMPORT_FORMULAS_EXPRESSION_H

#include "import/formulas/fourier.h"

// The text is Plumb's own, so a mistake in it is an assertion. An operand is complex if it has an
// imaginary part.
plumb_complex plumb_express_complex(plumb_builder *b, const char *text,
                                    const plumb_complex *arguments);
MlirValue plumb_express(plumb_builder *b, const char *text, const MlirValue *arguments);

// A function that expressions can call. It has one of the three forms.
typedef struct plumb_definition {
  const char *name, *text;
  MlirValue (*emit)(plumb_builder *b, MlirValue x);
  long double (*smooth)(long double x);  // Approximated by a polynomial from `low` to `high`.
  double low, high;
} plumb_definition;

// Each ends in an empty row. The last two compute f16 and bf16 in f32, and the last is used when
// any argument is complex.
extern const plumb_definition plumb_bit_functions[], plumb_special_functions[],
    plumb_complex_functions[];

#endif
