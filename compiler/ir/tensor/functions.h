// functions.h: the scalar functions that a `map` applies, and their meaning on constants.
//
// Every function is total. Floats follow IEEE 754 and C's Annex F. Integers wrap, and take their
// signedness from their type. Operands share one type, except for select's condition.
#ifndef PLUMB_IR_TENSOR_FUNCTIONS_H
#define PLUMB_IR_TENSOR_FUNCTIONS_H

#include <plumb/runtime.h>
#include <stdbool.h>
#include <stdint.h>

typedef enum plumb_fn {
  PLUMB_NEG,
  PLUMB_ABS,
  PLUMB_NOT,  // Bitwise, which for booleans is logical. So are and, or and xor.
  PLUMB_FLOOR,
  PLUMB_CEIL,
  PLUMB_ROUND,  // Ties go to even.
  PLUMB_SQRT,
  PLUMB_EXP,
  PLUMB_EXPM1,
  PLUMB_LOG,
  PLUMB_LOG1P,
  PLUMB_SIGMOID,
  PLUMB_TANH,
  PLUMB_ERF,
  PLUMB_SIN,
  PLUMB_COS,
  PLUMB_TAN,
  PLUMB_ASIN,
  PLUMB_ACOS,
  PLUMB_ATAN,
  PLUMB_SINH,
  PLUMB_COSH,
  PLUMB_ASINH,
  PLUMB_ACOSH,
  PLUMB_ATANH,
  PLUMB_ADD,
  PLUMB_SUB,
  PLUMB_MUL,
  PLUMB_DIV,  // Integers: toward zero; x / 0 has all bits set, and the smallest / -1 wraps.
  PLUMB_REM,  // Has the sign of the dividend, like fmod. Integers: x % 0 is x.
  PLUMB_POW,  // Integers: a negative exponent gives the real power, truncated; 0 to it gives 0.
  PLUMB_ATAN2,
  PLUMB_MIN,  // A NaN wins. Zeros of either sign are equal. False is below true.
  PLUMB_MAX,
  PLUMB_AND,
  PLUMB_OR,
  PLUMB_XOR,
  PLUMB_SHIFT_LEFT,   // The amount is unsigned, and may exceed the width.
  PLUMB_SHIFT_RIGHT,  // Arithmetic for signed types.
  PLUMB_MUL_HIGH,     // The upper half of the product. That of two i64 first wraps to 64 bits.
  PLUMB_EQUAL,
  PLUMB_NOT_EQUAL,
  PLUMB_LESS,
  PLUMB_LESS_EQUAL,
  PLUMB_SELECT,
  // To a float: nearest, ties to even. Float to integer: toward zero, saturating, NaN to 0. Between
  // integers: wraps. To a boolean: whether it is not zero.
  PLUMB_CAST,
  PLUMB_BITCAST,  // Between types of one size.
  PLUMB_FN_COUNT
} plumb_fn;

// Kinds of element type, as bits.
enum { PLUMB_FLOATS = 1, PLUMB_SIGNED = 2, PLUMB_UNSIGNED = 4, PLUMB_BOOLEANS = 8 };
enum {
  PLUMB_INTEGERS = PLUMB_SIGNED | PLUMB_UNSIGNED,
  PLUMB_NUMBERS = PLUMB_FLOATS | PLUMB_INTEGERS
};
int plumb_type_kind(plumb_type type);
bool plumb_is_float(plumb_type type);

typedef struct plumb_fn_info {
  const char *name;  // "shift_left".
  int arity;
  int kinds;      // The operand types that it takes.
  bool compares;  // The result is boolean.
  int cost;       // Roughly, in vector instructions.
} plumb_fn_info;
extern const plumb_fn_info plumb_fns[PLUMB_FN_COUNT];

// One element: `real` for floats, and else `integer`, extended by its type's signedness.
typedef union plumb_number {
  double real;
  int64_t integer;
} plumb_number;

// Element `index` of an array of `type`, at any alignment. Storing rounds or wraps.
plumb_number plumb_number_load(plumb_type type, const void *data, int64_t index);
void plumb_number_store(plumb_type type, void *data, int64_t index, plumb_number number);
// fn of `operands`, rounded or wrapped to `result`. `type` is the type of the last operand.
plumb_number plumb_evaluate(plumb_fn fn, plumb_type result, plumb_type type,
                            const plumb_number *operands);
// The same for `count` integers or pairs of them, and faster. False if it is not a common case.
bool plumb_evaluate_integers(plumb_fn fn, plumb_type result, plumb_type type, int64_t count,
                             const plumb_number *x, const plumb_number *y, plumb_number *out);
// The e with fn(e, x) == x, for add, mul, min, max, and, or and xor.
plumb_number plumb_identity(plumb_fn fn, plumb_type type);

#endif
