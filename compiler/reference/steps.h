// steps.h: what the files of the interpreter share. Each step computes one kind of operation.
#ifndef PLUMB_REFERENCE_STEPS_H
#define PLUMB_REFERENCE_STEPS_H

#include "reference/reference.h"

typedef struct ref_run {
  plumb_builder *b;
  ref_heap *heap;
  const ref_request *request;
  ref_outcome outcome;
  plumb_table values, symbols;
  size_t inputs_taken;
  int known_symbols;  // Those numbered below this have had a value.
  bool astray;
  jmp_buf escape;
} ref_run;

// Ends the run, with this as its failure.
_Noreturn void plumb_abandon_run(ref_run *r, MlirOperation op, const char *cause);
int64_t plumb_size_now(ref_run *r, plumb_dim size);
ref_array plumb_operand_array(ref_run *r, MlirOperation op, size_t index);
// The shape that x has now, with no store.
ref_array plumb_outline_of(ref_run *r, MlirOperation op, MlirValue x);
// Zeros like op's result. It has bounds if an operand has, or if `rounds` and bounds are wanted.
ref_array plumb_result_array(ref_run *r, MlirOperation op, bool rounds);
ref_array plumb_view_array(ref_run *r, MlirOperation op, const ref_array *x,
                           const plumb_view *view);

typedef ref_array ref_step(ref_run *r, MlirOperation op);
ref_step plumb_step_constant, plumb_step_sizes, plumb_step_iota, plumb_step_view, plumb_step_concat,
    plumb_step_pad, plumb_step_gather, plumb_step_scatter, plumb_step_map, plumb_step_reduce,
    plumb_step_scan, plumb_step_sort, plumb_step_contract, plumb_step_conv;
// The part of `whole` that has x's shape and starts at low[k], or at 0 if that is NULL, on axis k.
ref_array plumb_room_in(ref_run *r, const ref_array *whole, const ref_array *x,
                        const plumb_dim *low);

// A scalar function, with its types and the run's arithmetic.
typedef struct ref_function {
  plumb_fn fn;
  plumb_type type, result;           // `type` is that of the last operand.
  const ref_format *from, *to;       // Their formats, if they are floats.
  const ref_format *before, *after;  // What operands and results are rounded to, if anything.
  bool reflexive;                    // Its two operands are one value, and so share their error.
} ref_function;
ref_function plumb_scalar_function(const ref_run *r, plumb_fn fn, plumb_type result,
                                   plumb_type type);
plumb_number plumb_call(const ref_function *f, const plumb_number *x);
// A result that was computed otherwise, as the run's arithmetic would keep it.
plumb_number plumb_settle(const ref_function *f, plumb_number y);
// The bound of y = f(x), given those of x.
double plumb_bound_of_call(const ref_function *f, const plumb_number *x, const double *bounds,
                           plumb_number y);
// What a sum of `count` terms can lose, in any order, for each unit of their absolute sum.
double plumb_sum_roundoff(const ref_format *format, int64_t count);
// The bound of a sum that is stored, given the bound that it had in its accumulator.
double plumb_bound_of_stored(const ref_format *format, double sum, double bound);

// Makes infinities of what a computed f16 value cannot hold, if the run's arithmetic says so.
void plumb_overflow_f16(ref_run *r, MlirOperation op, const ref_array *y);
// Computes a map under the run's rule for ties, if that concerns it.
bool plumb_bend_ties(ref_run *r, MlirOperation op, const ref_array *y);
// The same for the run's rule for rescales.
bool plumb_round_once(ref_run *r, MlirOperation op, const ref_array *y);

// sums[i * pitch + j] += lhs[i * depth + k] * rhs[k * width + j], for each k in order. Up to
// REF_TILE_ROWS - 1 rows after lhs, and REF_TILE_WIDTH elements after rhs, are read and not used.
enum { REF_TILE_ROWS = 4, REF_TILE_WIDTH = 8 };
typedef struct ref_product {
  const void *lhs, *rhs;
  void *sums;
  int64_t rows, depth, width, pitch;  // The width is at most REF_TILE_WIDTH.
} ref_product;
void plumb_multiply_reals(const ref_product *p, bool add_in_f32);
void plumb_multiply_integers(const ref_product *p);

#endif
