// evaluate.h: what the files of the interpreter share. Each evaluator computes one kind of
// operation.
#ifndef PLUMB_REFERENCE_EVALUATE_H
#define PLUMB_REFERENCE_EVALUATE_H

#include "reference/reference.h"

typedef struct ref_run {
  plumb_builder *b;
  ref_heap *heap;
  const ref_request *request;
  ref_outcome outcome;
  plumb_table values, symbols;
  size_t inputs_taken;
  int known_symbols;  // Those numbered below this have had a value.
  bool may_diverge;
  jmp_buf escape;
} ref_run;

// Ends the run, with this as its failure.
_Noreturn void plumb_abandon_run(ref_run *r, MlirOperation op, const char *cause);
int64_t plumb_runtime_size(ref_run *r, plumb_dim size);
ref_array plumb_operand_array(ref_run *r, MlirOperation op, size_t index);
// The shape that x has now, with no store.
ref_array plumb_runtime_shape(ref_run *r, MlirOperation op, MlirValue x);
// A new array like op's result, for its evaluator to fill. It has bounds if an operand has, or if
// `rounds` and bounds are wanted.
ref_array plumb_result_array(ref_run *r, MlirOperation op, bool rounds);
ref_array plumb_view_array(ref_run *r, MlirOperation op, const ref_array *x,
                           const plumb_view *view);

typedef ref_array ref_evaluator(ref_run *r, MlirOperation op);
ref_evaluator plumb_eval_constant, plumb_eval_sizes, plumb_eval_iota, plumb_eval_view,
    plumb_eval_concat, plumb_eval_pad, plumb_eval_gather, plumb_eval_scatter, plumb_eval_map,
    plumb_eval_reduce, plumb_eval_scan, plumb_eval_sort, plumb_eval_fft, plumb_eval_contract,
    plumb_eval_conv;
// The part of `whole` that has x's shape and starts at low[k], or at 0 if that is NULL, on axis k.
ref_array plumb_subarray(ref_run *r, const ref_array *whole, const ref_array *x,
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
// Up to REF_CHUNK elements of each operand, and their bounds. An operand that the function lacks is
// all zeros.
typedef struct ref_operands {
  int64_t count;
  const plumb_number *x[3];
  const double *bounds[3];
} ref_operands;
void plumb_call_all(const ref_function *f, const ref_operands *in, plumb_number *y);
// Rounds or wraps results in place, as the run's arithmetic would store them.
void plumb_round_results(const ref_function *f, int64_t count, plumb_number *y);
// The bounds of y = f(x), given those of x.
void plumb_bound_calls(const ref_function *f, const ref_operands *in, const plumb_number *y,
                       double *bounds);
// The same three for one element.
plumb_number plumb_call(const ref_function *f, const plumb_number *x);
plumb_number plumb_round_result(const ref_function *f, plumb_number y);
double plumb_bound_of_call(const ref_function *f, const plumb_number *x, const double *bounds,
                           plumb_number y);
// The worst relative error of a sum of `count` terms, in any order, against the sum of their
// magnitudes.
double plumb_sum_roundoff(const ref_format *format, int64_t count);
// The bound of a sum that is stored, given the bound that it had in its accumulator.
double plumb_bound_of_stored(const ref_format *format, double sum, double bound);

// Makes infinities of what a computed f16 value cannot hold, if the run's arithmetic says so.
void plumb_overflow_f16(ref_run *r, MlirOperation op, const ref_array *y);
// Computes a map under the run's rule for ties. False if the rule does not apply to it.
bool plumb_apply_tie_rule(ref_run *r, MlirOperation op, const ref_array *y);
// The same for the run's rule for rescales.
bool plumb_round_once(ref_run *r, MlirOperation op, const ref_array *y);

// acc[i * acc_stride + j] is the sum of lhs[i * k_size + k] * rhs[k * width + j], over each k in
// order. Up to REF_TILE_ROWS - 1 rows after lhs, and REF_PANEL elements after rhs, are read and not
// used.
enum { REF_TILE_ROWS = 8, REF_PANEL = 16 };
typedef enum ref_sum_type { REF_SUM_F64, REF_SUM_F32, REF_SUM_I64 } ref_sum_type;
typedef struct ref_matmul_tile {
  const void *lhs, *rhs;  // Their elements have the type of the sum.
  plumb_number *acc;
  int64_t rows, k_size, width, acc_stride;  // The width is at most REF_PANEL.
  bool adds;                                // The sums are added to `acc`, and do not replace it.
} ref_matmul_tile;
void plumb_multiply_tile(const ref_matmul_tile *p, ref_sum_type type);

#endif
