// reference.h: the reference interpreter, which runs a function of the tensor dialect as imported.
//
// Floats are computed in f64 and integers exactly. A float is first rounded to its declared type
// where it is cast, compared, sorted or rounded to an integer, and it overflows where f32 would.
// Nothing here is shared with code generation.
#ifndef PLUMB_REFERENCE_REFERENCE_H
#define PLUMB_REFERENCE_REFERENCE_H

#include "ir/ops.h"
#include "ir/tensor/single_rounding.h"
#include "reference/array.h"

// How `round` treats its operand.
typedef enum ref_ties {
  REF_TIES_TO_EVEN,  // As specified.
  REF_TIES_AWAY,
  REF_TIES_UP,
  REF_TIES_TOWARD_ZERO,
  REF_TRUNCATE,
  REF_RECIPROCAL,      // A quotient to be rounded is a product with the divisor's reciprocal.
  REF_ROUND_TWICE,     // A scaled sum is rounded after a fixed-point product, and after a shift.
  REF_FLIP_NEAR_TIES,  // A value within f32's error of a tie is rounded the other way.
} ref_ties;

// The class of the rescale whose rounding term `op` selects. It is PLUMB_NO_RESCALES for any other
// operation.
plumb_rescales plumb_class_of_rescale(plumb_builder *b, MlirOperation op);

// Departures from exact arithmetic, to imitate another implementation. All zeros is none.
typedef struct ref_arithmetic {
  // Round each result to its type, or to this if that is narrower, and add sums in order.
  const ref_format *computed;
  const ref_format *stored;  // Round inputs, constants and the source nodes' results to this.
  const ref_format *matmul_operands;  // Round the operands of matmuls to this.
  bool
      only_weights;  // `stored` and `matmul_operands` spare whatever a node computes from an input.
  bool overflows;    // Every f16 value that does not fit becomes infinite, as if each were stored.
  ref_ties ties;
  bool spares_near_ties;  // `ties` does not apply to values within f32's error of a tie.
  uint64_t seed;          // Picks half of the near-ties to flip. 0 flips them all.
  plumb_rescales round_once;
} ref_arithmetic;

// What to allow for in the bounds, beyond any order of sums and fused multiply-adds.
typedef struct ref_bound_options {
  const ref_format *matmul_operands;  // Matmuls may round their operands to this.
  plumb_table *winograd_nodes;        // The convolution nodes that use Winograd's algorithm.
} ref_bound_options;

typedef struct ref_observation {
  MlirValue value;
  const char *name;  // Of the source value; NULL for a result of the function.
  size_t result;
  ref_array array;   // In the source's layout. A named one may be overwritten.
  bool may_diverge;  // A size or a branch has depended on a value that rounding could change.
  struct ref_run *run;
} ref_observation;

// An operand of the operation that has just computed the value.
ref_array plumb_observed_operand(const ref_observation *observed, size_t index);

// Gives another implementation's value of this name, if there is one. `user` is the request's.
typedef bool ref_finder(void *user, const char *name, ref_array *out);
// Recovers a named value from a later concat or pad that holds it unchanged, and whose result
// `find` has. Returns that operation, or a null one.
MlirOperation plumb_recover_value(const ref_observation *observed, ref_finder *find,
                                  ref_array *out);

typedef struct ref_request {
  MlirOperation function;
  const plumb_tensor *inputs;  // One for each argument.
  ref_arithmetic arithmetic;
  const ref_bound_options *bound_options;  // If set, every element carries a bound.
  // Called for each computed source value that has elements, and then for each result.
  void (*observe)(void *user, const ref_observation *observed);
  void (*progress)(void *user, size_t done, size_t total);
  void *user;
  plumb_seed seed;
} ref_request;

typedef struct ref_outcome {
  const char *failure;  // Why the function could not be run to its end, or NULL.
  // How many values `ties` or `overflows` changed, or how many rescales `round_once` did, and the
  // first operation at which that happened.
  int64_t changed;
  MlirOperation first_changed;
  double first_overflow;
} ref_outcome;

// Arrays live in `heap`, which is empty afterwards. The callbacks may allocate in it.
ref_outcome plumb_interpret(plumb_builder *b, ref_heap *heap, const ref_request *request);

#endif
