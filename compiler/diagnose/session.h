// session.h: the state of one diagnosis, and the steps that it goes through.
//
// Three sets of values are compared: Plumb's (`ours`), the user's expected or golden ones
// (`theirs`), and those of the f64 reference interpreter (`exact`). A *naive evaluation* is the
// reference again, rounding to the model's own types after every operation. Its error shows how
// much rounding alone explains.
//
// Each `plumb_try_` function tests one kind of cause. If that fits, it sets the verdict and returns
// true. reach_verdict in diagnose.c calls them in order.
#ifndef PLUMB_DIAGNOSE_SESSION_H
#define PLUMB_DIAGNOSE_SESSION_H

#include <plumb/diagnose.h>

#include "diagnose/measure.h"
#include "import/import.h"
#include "reference/reference.h"

typedef struct plumb_launch_record {
  size_t index;
  const char *kernel;
  const char *const *nodes;
  size_t node_count;
} plumb_launch_record;

// A value of the source model, as the module computed it.
typedef struct plumb_snapshot {
  const char *name;
  plumb_tensor tensor;
  const plumb_launch_record *first_writer, *last_writer;
} plumb_snapshot;

// The snapshots of one value. A value inside a loop has one for each iteration.
typedef PLUMB_LIST(plumb_snapshot *) plumb_series;

typedef struct plumb_trace {
  plumb_arena *arena;
  plumb_table series, records;  // By name, and by launch index.
  plumb_table winograd_nodes;   // The nodes that a Winograd kernel computes.
  bool uses_winograd;
  plumb_series snapshots;
  PLUMB_LIST(const plumb_launch_record *) launches;  // In the order in which they ran.
} plumb_trace;

typedef PLUMB_LIST(plumb_subset) plumb_subsets;

// One of the function's results, according to each side.
typedef struct plumb_result_values {
  const char *name;
  plumb_tensor actual, expected;     // In their own types. `expected` has none if it was not given.
  plumb_tensor ours, theirs, exact;  // `actual`, `expected` and the reference's result, in f64.
  bool differs;           // It is beyond the tolerance, and rounding has not explained it.
  plumb_subsets subsets;  // Empty until plumb_subsets_of.
} plumb_result_values;

// The first value that was beyond its bound.
typedef struct plumb_fault {
  const plumb_judged_value *value;  // NULL if there is none.
  const char *detail;               // A clause that describes the difference.
  const char *node;
  PLUMB_LIST(const char *) nodes;
  plumb_tensor actual, exact;  // f64, or with no type if their shapes differ.
} plumb_fault;

// A value that f16 cannot hold.
typedef struct plumb_overflow {
  const char *node;
  double exact;  // 0 if there is none.
} plumb_overflow;

// By name, a summary of each value of one evaluation: see drift.c. A zeroed one is empty.
typedef plumb_table plumb_sketches;

typedef struct plumb_value_report {
  plumb_sketches sketches;
  PLUMB_LIST(const plumb_judged_value *) values;
  plumb_fault fault;
  size_t faults;
  plumb_overflow overflow;  // The first value that was stored as an infinity.
  plumb_table given;        // By name: the observed tensors that replaced the reference's.
} plumb_value_report;

// One of the model's inputs or results, in the module.
typedef struct plumb_port_binding {
  const plumb_tensor_info *info;
  size_t position;  // Among the module's own, which its variables follow.
  bool is_variable;
} plumb_port_binding;
typedef PLUMB_LIST(plumb_port_binding) plumb_port_bindings;

typedef struct plumb_session {
  plumb_builder *b;
  plumb_arena *arena;  // The builder's.
  plumb_diagnose_request request;
  plumb_compile_options options;
  plumb_import_request source;
  plumb_imported imported;
  MlirOperation function;
  MlirOperation narrowed;               // See narrowing.c. It is null until it is needed.
  const plumb_function_info *compiled;  // The same function in the module.
  plumb_port_bindings input_ports, result_ports;
  // For a function that uses state: itself and the request's inputs, before any state was rounded.
  MlirOperation as_exported;
  const plumb_tensor *given_inputs;
  size_t given_input_count;
  ref_heap heap;
  const char *stage;

  plumb_trace trace;
  plumb_table occurrences;  // How often the reference computes each name.
  plumb_value_report module, golden;
  plumb_result_values *results;
  size_t result_count;
  plumb_result_values *primary;  // The largest result that differs.
  bool has_expected;             // Otherwise the reference's results stand in.
  // The naive evaluation's results, and the same in f32. NULL until they are needed.
  const plumb_tensor *naive, *in_f32;
  bool has_tried_naive;
  // The worst-case error of each element of each result. NULL until it is needed.
  const plumb_tensor *bounds;
  const char *varying;  // The first value that is not deterministic, if it is known.

  PLUMB_LIST(plumb_value_drift) computed;  // The named values that depend on an input, in order.
  plumb_sketches exact_sketches, naive_sketches, *shown_sketches;
  const double *signs;  // For the sketches.

  plumb_diagnosis *diagnosis;
  plumb_text explanation;
  PLUMB_LIST(const plumb_figure *) figures;
  PLUMB_LIST(plumb_ruled_out *) ruled_out;
} plumb_session;

// ---- session.c ----
// A difference of fewer roundings than this is too small to show what caused it.
enum { PLUMB_NEGLIGIBLE_ROUNDINGS = 256 };
void plumb_show_progress(plumb_session *session, size_t done, size_t total);
void plumb_begin_stage(plumb_session *session, const char *stage);
void plumb_add_figure(plumb_session *session, const char *name, double value,
                      const char *description);
// Records in words why a cause does not fit. A later reason for the same cause replaces it.
void plumb_rule_out(plumb_session *session, const char *cause, const char *format, ...)
    PLUMB_PRINTF(3, 4);
void plumb_explain(plumb_session *session, const char *format, ...)
    PLUMB_PRINTF(2, 3);                                              // A sentence.
bool plumb_conclude(plumb_session *session, plumb_verdict verdict);  // Returns true.
bool plumb_is_tolerated(const plumb_session *session, const plumb_tensor *actual,
                        const plumb_tensor *expected);
// Whether the result differs, and `ours`, `theirs` and `exact` do not all have the same shape.
bool plumb_shapes_disagree(const plumb_result_values *a);
void plumb_choose_primary_result(plumb_session *session);
// Whether `candidate` reproduces the expected values: it must remove nearly all of Plumb's
// difference from them, among the small elements as well as the large.
bool plumb_reproduces(const plumb_result_values *result, const plumb_tensor *candidate);
const char *plumb_node_of(plumb_builder *b, MlirOperation op);  // Or NULL.
// The counter for a name, which starts at 0.
size_t *plumb_count_in(plumb_table *counts, const char *name);
// Runs the reference with another implementation's arithmetic. Returns the results in f64, or NULL
// if the run fails or changes their shapes.
const plumb_tensor *plumb_emulate(plumb_session *session, const char *stage,
                                  ref_arithmetic arithmetic, ref_outcome *outcome);
// The same, with more choices.
typedef struct plumb_emulation {
  const char *stage;
  ref_arithmetic arithmetic;
  MlirOperation function;      // If set, it runs instead of the session's,
  const plumb_tensor *inputs;  // and likewise these.
  plumb_sketches *sketches;    // If set, it is filled.
  // If set, it may change each named value. It returns true for one that the model does not have.
  bool (*adjust)(void *user, const ref_observation *observed);
  void *user;
} plumb_emulation;
const plumb_tensor *plumb_run_emulation(plumb_session *session, const plumb_emulation *emulation,
                                        ref_outcome *outcome);
// The first version of the function: in `module`, or in a new copy of the module as it was
// imported.
MlirOperation plumb_function_in(plumb_session *session, MlirModule module);
MlirOperation plumb_copy_function(plumb_session *session);
// The value of the flag --NAME with which the module was compiled, or NULL.
const char *plumb_module_flag(plumb_session *session, const char *name);
void plumb_run_reference(plumb_session *session);
// The worst-case rounding error of each element of a result. In a deep model it is infinite.
const double *plumb_bounds_of(plumb_session *session, const plumb_result_values *result);
// Whether any operation of the function, at any depth, passes the test.
bool plumb_has_operation(plumb_session *session, bool (*test)(plumb_builder *b, MlirOperation op));

// ---- state.c ----
// Makes variables of the function's inputs and results that are variables in the module.
void plumb_adopt_state(plumb_session *session, MlirOperation function);
// Binds the ports, and puts the request's tensors in their order. The signatures must agree.
void plumb_order_ports(plumb_session *session);
bool plumb_try_state_type(plumb_session *session);
// Runs once, from a new state. A variable that is missing among `inputs` becomes its initial value.
// `results` may be NULL.
plumb_status plumb_run_step(plumb_session *session, plumb_arena *arena, plumb_model *model,
                            plumb_context *context, plumb_tensor *inputs, plumb_tensor *results,
                            plumb_error *error);

// ---- runs.c ----
typedef struct plumb_trial {
  plumb_model *model;
  uint64_t flags;
  size_t overtaking;
  int repeats;                 // Runs to make before the one that counts.
  const plumb_tensor *inputs;  // NULL for the request's.
  plumb_trace *trace;          // If set, it is filled, and the run is serial.
} plumb_trial;
// The results, in `arena`. If the run fails: NULL, and `status` and `error` say why.
typedef struct plumb_trial_results {
  const plumb_tensor *tensors;
  plumb_status status;
  plumb_error error;
} plumb_trial_results;
plumb_trial_results plumb_run_trial(plumb_session *session, plumb_arena *arena, plumb_trial trial);
// A copy of the array of the request's inputs, which shares their elements.
plumb_tensor *plumb_copy_inputs(plumb_session *session, plumb_arena *arena);
// Whether the module reproduces the expected values of the primary result on these inputs.
bool plumb_inputs_give_expected(plumb_session *session, const plumb_tensor *inputs);

// ---- drift.c ----
void plumb_sketch_value(plumb_session *session, plumb_sketches *sketches, const char *name,
                        const ref_array *x);
// A value's RMS distance from the f64 reference's, over that value's RMS. NaN if it is not known.
double plumb_drift_of(plumb_session *session, plumb_sketches *sketches, const char *name);
bool plumb_holds_masks(plumb_session *session, const char *name);  // Of -1e9 or beyond.
// The first node whose value has more NaNs than the reference's, or NULL.
const char *plumb_first_nan(plumb_session *session, plumb_sketches *sketches);
// Chooses the emulation that the diagnosis shows beside the module. By default it is the naive one.
void plumb_show_drift(plumb_session *session, const char *emulation, plumb_sketches *sketches);
void plumb_publish_drift(plumb_session *session);

// ---- formats.c ----
// The narrowest of the result's type, which must be a float, and those that the model computes in.
const ref_format *plumb_narrowest_format(plumb_session *session, const plumb_result_values *result);
// The result's type, or a narrower one from which it is only cast. NULL if it is no float.
const ref_format *plumb_result_format(plumb_session *session, const plumb_result_values *result);

// ---- similarity.c ----
void plumb_measure_similarity(plumb_session *session, const plumb_result_values *a);

// ---- quantization_loss.c ----
typedef PLUMB_LIST(plumb_layer_error *) plumb_layer_errors;
// With `only_if_clear`, it declines expected values that may also come from the quantised model.
bool plumb_try_quantization_loss(plumb_session *session, bool only_if_clear);
// Ranks the layers, names the first few, concludes and returns true.
bool plumb_conclude_quantization_loss(plumb_session *session, plumb_layer_errors layers);

// ---- compare_values.c ----
enum {
  PLUMB_OTHER_RUNTIME_FACTOR = 4
};  // Another runtime's floats get this many times Plumb's bounds.
// The absolute error that another runtime may add to any element of this f64 tensor.
double plumb_other_runtime_atol(const ref_format *format, const plumb_tensor *exact);
void plumb_compare_module_values(plumb_session *session);
void plumb_compare_golden_values(plumb_session *session);
// The `node` of each value, and the `error` that it adds to the values before it. The values are
// the tensors in `emulated`, by name, or if that is NULL the module's.
plumb_layer_errors plumb_measure_added_errors(plumb_session *session, plumb_table *emulated);

// ---- narrowing.c ----
// The function that the module's values are judged against. It is the session's, unless the module
// has a precision plan or rounded weights.
MlirOperation plumb_narrowed_function(plumb_session *session);
// Refuses a module whose weights may have been rounded from another graph than the session's.
void plumb_require_same_weights(plumb_session *session);
bool plumb_try_narrowing(plumb_session *session);
void plumb_mention_narrowing(plumb_session *session);  // Reports the loss, whatever the verdict.

// ---- staleness.c ----
// Whether the module was compiled from another model than the request's.
bool plumb_is_stale(plumb_session *session);
bool plumb_conclude_stale_module(plumb_session *session);  // Says so, concludes and returns true.
// Concludes if the signatures differ and the module is stale, and refuses if they differ otherwise.
bool plumb_try_changed_signature(plumb_session *session, const plumb_function_info *compiled);

// ---- overflow.c ----
bool plumb_try_overflow(plumb_session *session);
void plumb_mention_overflow(plumb_session *session);  // Reports an overflow that is not the cause.

bool plumb_try_nondeterminism(plumb_session *session);
bool plumb_try_rounding(plumb_session *session);
bool plumb_try_common_mistakes(plumb_session *session);
bool plumb_try_preprocessing(plumb_session *session);
bool plumb_try_instability(plumb_session *session);
bool plumb_try_quantization(plumb_session *session);
bool plumb_try_precision(plumb_session *session);

// ---- subsets.c ----
// The subsets that a result is tested on: all its elements, then ever smaller ones, and then the
// same among its well-conditioned elements.
const plumb_subsets *plumb_subsets_of(plumb_session *session, const plumb_result_values *result);
// The largest of those subsets that holds neither masks nor ill-conditioned elements.
plumb_subset plumb_ordinary_elements(plumb_session *session, const plumb_result_values *result);
// Whether the expected values' error in the ordinary elements is over half their magnitude. No
// benign cause explains that.
bool plumb_expected_is_unrelated(plumb_session *session, const plumb_result_values *result);
// Whether, in every subset, the expected values are within `factor` times as far from `origin` as
// `emulated` is.
bool plumb_is_covered(plumb_session *session, const plumb_result_values *result,
                      const plumb_tensor *origin, const plumb_tensor *emulated, double factor);

// ---- rounding.c ----
// Whether an error is so small, or so far above the values, that those are only what is left of a
// zero.
bool plumb_is_meant_to_be_zero(double error, double size);
// Whether the function rounds floats to whole numbers.
bool plumb_quantizes(plumb_session *session);
// The result of a naive evaluation in the model's own types, or NULL if that fails.
const plumb_tensor *plumb_naive_result(plumb_session *session, const plumb_result_values *result);
// How far rounding alone takes these elements of a result from the exact ones.
plumb_distance plumb_rounding_noise(plumb_session *session, const plumb_result_values *result,
                                    plumb_subset s);
// Whether the errors of both sides are within a small multiple of that noise.
bool plumb_is_rounding_error_in(plumb_session *session, const plumb_result_values *result,
                                plumb_subset s);
// Whether each expected element is within its own worst-case bound, or no farther from the exact
// one than that element is in one of the `count` emulations.
bool plumb_expected_is_within_bounds(plumb_session *session, const plumb_result_values *result,
                                     const plumb_tensor *const *emulations, size_t count);

// ---- tolerance.c ----
// Finds a tolerance that covers the errors of both sides, and adds it to the explanation.
void plumb_suggest_tolerance(plumb_session *session);

const plumb_reproducer *plumb_make_reproducer(plumb_session *session);

#endif
