// Plumb's diagnosis: why a module's results differ from those expected.
//
// It runs the module as compiled, and interprets the source model in f64 beside it. What
// compiler.h says of failures and threads holds here too. Structs that a diagnosis hands out are
// reached through pointers, belong to it, and may gain fields at their ends.
#ifndef PLUMB_DIAGNOSE_H
#define PLUMB_DIAGNOSE_H

#include <plumb/compiler.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef enum plumb_verdict {
  PLUMB_VERDICT_MATCH = 0,
  PLUMB_VERDICT_ROUNDING = 1,
  PLUMB_VERDICT_GOLDEN_PRECISION = 2,
  PLUMB_VERDICT_QUANTIZATION_STEP = 3,
  PLUMB_VERDICT_GOLDEN_WRONG = 4,
  PLUMB_VERDICT_UNEXPLAINED = 5,
  PLUMB_VERDICT_NONDETERMINISTIC = 6,
  PLUMB_VERDICT_MISCOMPILE = 7,
  PLUMB_VERDICT_STALE_MODULE = 8,
  PLUMB_VERDICT_OVERFLOW = 9,
  PLUMB_VERDICT_QUANTIZATION_LOSS = 10,
  PLUMB_VERDICT_UNSTABLE = 11,
} plumb_verdict;

// Bits of plumb_diagnose_request.flags.
enum {
  PLUMB_DIAGNOSE_REPRODUCER = 1,
  // Run nothing, and need no tensors: the verdict is PLUMB_VERDICT_STALE_MODULE if the module's
  // inputs and results are no longer the model's, and otherwise PLUMB_VERDICT_MATCH.
  PLUMB_DIAGNOSE_SIGNATURE_ONLY = 2,
};

// Everything here is borrowed for the length of the call.
typedef struct plumb_diagnose_request {
  size_t size;  // sizeof(plumb_diagnose_request).
  uint64_t flags;
  const plumb_source *source;
  const plumb_compile_options *options;  // As the module was compiled; also for progress. Or NULL.
  plumb_model *model;                    // The module to judge.
  plumb_model *rethreaded;               // The same with another number of threads, or NULL.
  const char *function;                  // NULL for the default.
  // For a function that uses state, its `state_inputs` may follow its inputs, and its
  // `state_results` the expected results. A variable with no type has its initial value.
  const plumb_tensor *inputs;
  size_t input_count;
  // One for each result, or none. One with no type is not judged. With none at all, the golden
  // values of the results' names are expected, or else the reference's.
  const plumb_tensor *expected;
  size_t expected_count;
  // Whether a result is within tolerance. NULL asks for equal values.
  bool (*matches)(void *user, const plumb_tensor *actual, const plumb_tensor *expected);
  // If set: another runtime's value of this source name, or NULL if there is none.
  const plumb_tensor *(*golden)(void *user, const char *name);
  void *user;
  uint64_t seed;  // Random operators draw as in the first run of a context with this seed.
} plumb_diagnose_request;

// One value, against the reference on the same inputs.
typedef struct plumb_judged_value {
  const char *name, *node;  // The source value, and the node that gives it.
  const char *kernel;       // Of the dispatch that writes it, or "".
  int64_t dispatch;         // Its index, or -1.
  double error, bound;      // Of the element that is worst against its bound.
  // Elements: all, those beyond their bound, and those whose bound exceeds every value.
  int64_t count, beyond, unbounded;
} plumb_judged_value;

typedef struct plumb_figure {
  const char *name;  // Such as "tf32_correlation".
  double value;
  const char *description;  // The same in words.
} plumb_figure;

// How alike a result and its expected values are. Masks are left out of the first three figures.
typedef struct plumb_similarity {
  const char *result;
  double cosine;
  double relative_error, sqnr;  // The RMS difference over the expected RMS, and the same in dB.
  // The rows along the last axis: how many there are, the share whose largest element is in the
  // same place, and the share of their five largest that are. A share that does not apply is NaN.
  int64_t rows;
  double top1, top5;
} plumb_similarity;

// The error that has accumulated in one value: its RMS distance from the f64 reference's value,
// over that value's RMS. It is an estimate, and is NaN where an evaluation lacks the value.
typedef struct plumb_value_drift {
  const char *name, *node;
  double actual, golden, emulated;  // In the module, the golden values, and the `emulation`.
} plumb_value_drift;

// The RMS error that narrow types add in one layer, relative to the values that they hold.
typedef struct plumb_layer_error {
  const char *node;
  const char *quantizer;        // The node that quantises its activations, or NULL.
  double error;                 // In all, from the next two.
  double weights, activations;  // NaN for a precision plan, whose kernels round both at once.
  double saturated;             // The share of its activations that lie beyond their type's range.
} plumb_layer_error;

// A cause that was tried, and does not fit.
typedef struct plumb_ruled_out {
  const char *cause, *reason;  // In words.
} plumb_ruled_out;

// A small ONNX model with inputs, and the one result that it should give.
typedef struct plumb_reproducer {
  const char *note;   // What it holds and whether it shows the fault, or why there is no model.
  const void *model;  // Or NULL.
  size_t length;
  const plumb_tensor *const *inputs;
  size_t input_count;
  const plumb_tensor *expected;
  bool confirmed;  // It was compiled and run, and showed the fault.
} plumb_reproducer;

// A string that does not apply is NULL.
typedef struct plumb_diagnosis {
  plumb_verdict verdict;
  const char *verdict_name;  // "golden-precision".
  bool benign;               // Nothing needs fixing.
  const char *explanation;
  const char *node;          // The source node to look at first,
  const char *const *nodes;  // among all those that the fault may lie in.
  size_t node_count;
  const char *kernel;       // Of the dispatch at fault,
  int64_t dispatch;         // and its index, or -1.
  const char *precision;    // Of the expected values: "tf32", "f16" or "bf16".
  const char *cause;        // The mistake, rounding rule or perturbation that was shown to matter.
  const char *golden_node;  // The first node at which the golden values diverge from the reference.
  double tolerance;         // An absolute tolerance that passes these results, or 0.
  const plumb_figure *const *figures;
  size_t figure_count;
  // The module's values and the golden ones, each in the model's order.
  const plumb_judged_value *const *values, *const *golden_values;
  size_t value_count, golden_value_count;
  // The value that the verdict rests on, and what it was compared with: f64 tensors of one shape.
  const char *focus;
  const plumb_tensor *focus_actual, *focus_expected;
  const plumb_tensor *const *reference;  // The reference's results, rounded to their types.
  size_t result_count;
  const plumb_reproducer *reproducer;  // If it was asked for.
  bool focus_is_reference;  // `focus_expected` holds the reference's values, and not expected ones.
  const plumb_similarity *similarity;  // NULL if the difference is not finite.
  const plumb_ruled_out *const *ruled_out;
  size_t ruled_out_count;
  const plumb_value_drift *const *drift;  // In the model's order.
  size_t drift_count;
  const char *emulation;                   // What their `emulated` is of, in words.
  const plumb_layer_error *const *layers;  // For a quantisation loss, the largest error first.
  size_t layer_count;
} plumb_diagnosis;

// Every verdict is a success. `error` may be NULL.
PLUMB_API plumb_status plumb_diagnose(const plumb_diagnose_request *request, plumb_diagnosis **out,
                                      plumb_error *error);
PLUMB_API void plumb_diagnosis_close(plumb_diagnosis *diagnosis);  // Accepts NULL.

#ifdef __cplusplus
}
#endif
#endif
