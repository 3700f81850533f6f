// code.h: writes the `arith`, `vector` and `scf` operations that all kernels are made of.
//
// A value is a scalar or a one-dimensional vector. Where the two meet in one call, the scalar is
// broadcast. Indices are i64, or i32 on a GPU and on a 32-bit processor. Unless a name says
// otherwise, integers are taken as signed.
#ifndef PLUMB_CODEGEN_CODE_H
#define PLUMB_CODEGEN_CODE_H

#include <mlir-c/IR.h>
#include <stdbool.h>
#include <stdint.h>

typedef struct plumb_code {
  MlirContext context;
  MlirLocation loc;
  MlirBlock block;  // Operations are appended to it.
  bool has_fma;     // Without it, plumb_code_fma rounds twice.
  // Formulas use these instructions where they exist: floor, ceil and round, and f16 to and from
  // f32.
  bool has_rounding, has_f16_conversion;
  // As on Vulkan: division and sqrt may be a few ULP off, and an fma may round twice.
  bool has_approximate_math;
  bool multiplies_even_lanes;      // It has x86's pmuldq, which multiplies every second i32 to i64.
  const char *vector_constraints;  // For inline assembly that gives back its one vector.
  bool narrow_indices;             // Indices are i32.
  bool converts_saturating;        // Its conversion from f32 to i32 saturates, and gives 0 for NaN.
} plumb_code;

// Any operation with at most one result, whose `type` is null if it has none.
MlirOperation plumb_code_append(plumb_code *c, const char *name, MlirType type, int count,
                                const MlirValue *operands);
// The same, but these give its result. The second sets one of its attributes.
MlirValue plumb_code_op(plumb_code *c, const char *name, MlirType type, int count,
                        const MlirValue *operands);
MlirValue plumb_code_op_with(plumb_code *c, const char *name, MlirType type, int count,
                             const MlirValue *operands, const char *attribute, MlirAttribute value);
bool plumb_code_is_named(MlirOperation op, const char *name);

int plumb_code_lanes(MlirValue x);                      // 0 for a scalar.
MlirType plumb_code_element(MlirValue x);               // Its scalar type.
unsigned plumb_code_width(MlirType element);            // In bits.
MlirType plumb_code_type(MlirType element, int lanes);  // `element` itself for 0 lanes.

MlirType plumb_code_index_type(const plumb_code *c);
MlirValue plumb_code_index(plumb_code *c, int64_t value);
// Constants of any scalar or vector type. Either function serves both floats and integers.
MlirValue plumb_code_integer(plumb_code *c, MlirType type, int64_t value);
MlirValue plumb_code_real(plumb_code *c, MlirType type, double value);
// The vector 0, step, 2 * step, ... of an integer type.
MlirValue plumb_code_iota(plumb_code *c, MlirType element, int lanes, int64_t step);
// Whether x is a scalar integer constant, and its value.
bool plumb_code_is_constant(MlirValue x, int64_t *value);
// Whether x is a sum whose second term is such a constant, and its terms.
bool plumb_code_adds_constant(MlirValue x, MlirValue *rest, int64_t *addend);
// Whether x is a float constant, or a vector that repeats one, and its value.
bool plumb_code_is_real_constant(MlirValue x, double *value);

MlirValue plumb_code_splat(plumb_code *c, MlirValue x, int lanes);  // A vector, or 0 lanes: x.
MlirValue plumb_code_extract(plumb_code *c, MlirValue vector, int lane);
MlirValue plumb_code_from_elements(plumb_code *c, int count, const MlirValue *elements);
MlirValue plumb_code_slice(plumb_code *c, MlirValue vector, int first, int count);
// Lane i is lane picks[i] of x followed by y.
MlirValue plumb_code_shuffle(plumb_code *c, MlirValue x, MlirValue y, int count,
                             const int64_t *picks);
// Combines all the lanes of x by an `arith` operation, half against half.
MlirValue plumb_code_reduce_lanes(plumb_code *c, const char *name, MlirValue x);
MlirValue plumb_code_any(plumb_code *c, MlirValue condition);  // A scalar: whether a lane is true.

// For floats and integers alike. On scalar integers they fold constants, x + 0, x * 1 and x * 0.
MlirValue plumb_code_add(plumb_code *c, MlirValue x, MlirValue y);
MlirValue plumb_code_sub(plumb_code *c, MlirValue x, MlirValue y);
MlirValue plumb_code_mul(plumb_code *c, MlirValue x, MlirValue y);
MlirValue plumb_code_fma(plumb_code *c, MlirValue x, MlirValue y, MlirValue z);  // x * y + z.
MlirValue plumb_code_less(plumb_code *c, MlirValue x, MlirValue y);
MlirValue plumb_code_equal(plumb_code *c, MlirValue x, MlirValue y);
MlirValue plumb_code_select(plumb_code *c, MlirValue condition, MlirValue x, MlirValue y);
// A binary `arith` operation by its full name, such as "arith.andi".
MlirValue plumb_code_binary(plumb_code *c, const char *name, MlirValue x, MlirValue y);
// `arith.cmpi` or `arith.cmpf`. Only "not equal" holds for a NaN.
typedef enum plumb_relation {
  PLUMB_IS_EQUAL,
  PLUMB_IS_NOT_EQUAL,
  PLUMB_IS_LESS,
  PLUMB_IS_LESS_EQUAL,
  PLUMB_IS_BELOW,  // This and the next take integers as unsigned.
  PLUMB_IS_BELOW_EQUAL,
} plumb_relation;
MlirValue plumb_code_compare(plumb_code *c, plumb_relation relation, MlirValue x, MlirValue y);
// A conversion by its full name, such as "arith.extsi". It is x if x already has that element type.
MlirValue plumb_code_convert(plumb_code *c, const char *name, MlirValue x, MlirType element);

// Rounds x * factor + whole, which are f32, to an integer n below 2^22 in magnitude, and gives the
// i32 PLUMB_ROUNDER_BITS + n. Unlike a conversion, that is defined for a NaN.
enum { PLUMB_ROUNDER_BITS = 0x4b400000 };
MlirValue plumb_code_round_to_bits(plumb_code *c, MlirValue x, MlirValue factor, MlirValue whole);
// Each lane of x and y is an i32 that holds two i16. This gives their dot product in each lane.
MlirValue plumb_code_dot_i16(plumb_code *c, MlirValue x, MlirValue y);

// For indices, folding constants. The divisions need x >= 0 and y > 0.
MlirValue plumb_code_plus(plumb_code *c, MlirValue x, int64_t y);
MlirValue plumb_code_times(plumb_code *c, MlirValue x, int64_t y);
MlirValue plumb_code_quotient(plumb_code *c, MlirValue x, MlirValue y);
MlirValue plumb_code_remainder(plumb_code *c, MlirValue x, MlirValue y);
MlirValue plumb_code_min(plumb_code *c, MlirValue x, MlirValue y);
MlirValue plumb_code_max(plumb_code *c, MlirValue x, MlirValue y);

// Appends a `func.func` that takes the arguments of `entry`, its first block, and returns nothing.
MlirOperation plumb_add_kernel_function(MlirModule module, const char *name, MlirBlock entry);
// Gives the function the type of its first block's arguments.
void plumb_type_kernel_function(MlirOperation function);

// A loop or a branch that is being written. Never return between its begin and its end.
typedef struct plumb_scope {
  MlirOperation op;
  MlirBlock outer;
  MlirValue index;    // Of a counted loop.
  int count;          // Of carried values or results.
  MlirValue *values;  // The caller's array.
} plumb_scope;

// for (index = begin; index < end; index += step), carrying `values`. The array is updated in
// place: begin replaces the initial values by the current ones, and end takes the next ones from it
// and leaves the final ones. `count` may be 0.
plumb_scope plumb_code_for(plumb_code *c, MlirValue begin, MlirValue end, MlirValue step, int count,
                           MlirValue *values);
// if (condition) ... else ..., where `values` is updated in the same way: each branch starts from
// the values before the `if`, and may replace them. plumb_code_else is optional.
plumb_scope plumb_code_if(plumb_code *c, MlirValue condition, int count, MlirValue *values);
void plumb_code_else(plumb_code *c, plumb_scope *scope);
// while (...), likewise: write the condition, call plumb_code_do with it, then write the body.
plumb_scope plumb_code_while(plumb_code *c, int count, MlirValue *values);
void plumb_code_do(plumb_code *c, plumb_scope *scope, MlirValue condition);
void plumb_code_end(plumb_code *c, plumb_scope *scope);

#endif
