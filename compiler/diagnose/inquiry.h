// inquiry.h: one diagnosis in progress, and the steps that it goes through.
//
// Each `plumb_try_` function tests one kind of cause. If that fits, it concludes and returns true.
#ifndef PLUMB_DIAGNOSE_INQUIRY_H
#define PLUMB_DIAGNOSE_INQUIRY_H

#include <plumb/diagnose.h>

#include "diagnose/measure.h"
#include "import/import.h"
#include "reference/reference.h"

typedef struct plumb_launch_note {
  size_t index;
  const char *kernel;
  const char *const *nodes;
  size_t node_count;
} plumb_launch_note;

// A source value, as the module left it.
typedef struct plumb_snapshot {
  const char *name;
  plumb_tensor tensor;
  const plumb_launch_note *first_writer, *last_writer;
} plumb_snapshot;

// The snapshots of one name: a loop makes several.
typedef PLUMB_LIST(plumb_snapshot *) plumb_series;

typedef struct plumb_trace {
  plumb_arena *arena;
  plumb_table series, notes;  // By name, and by launch index.
  plumb_table tiled;          // For ref_allowance.
  bool has_tiles;
  plumb_series snapshots;
  PLUMB_LIST(const plumb_launch_note *) launches;  // In the order in which they ran.
} plumb_trace;

typedef PLUMB_LIST(plumb_subset) plumb_subsets;

// One of the function's results. All but the first two tensors are f64.
typedef struct plumb_answer {
  const char *name;
  plumb_tensor actual, expected;  // `expected` has no type if nothing is.
  plumb_tensor ours, golden, exact;
  bool differs;           // Beyond the tolerance, and not yet put down to rounding.
  plumb_subsets subsets;  // Empty until plumb_subsets_of.
} plumb_answer;

// The first value that was beyond its bound.
typedef struct plumb_fault {
  const plumb_judged_value *value;  // NULL if there is none.
  const char *detail;               // A clause that says how.
  const char *node;
  PLUMB_LIST(const char *) nodes;
  plumb_tensor actual, exact;  // f64, or with no type if their shapes differ.
} plumb_fault;

// A value that f16 cannot hold.
typedef struct plumb_overflow {
  const char *node;
  double exact;  // 0 if there is none.
} plumb_overflow;

typedef struct plumb_judgement {
  PLUMB_LIST(const plumb_judged_value *) values;
  plumb_fault fault;
  size_t faults;
  plumb_overflow overflow;  // The first that the implementation stored as an infinity.
  plumb_table given;        // The tensors that were judged once and put in place, by name.
} plumb_judgement;

typedef struct plumb_inquiry {
  plumb_builder *b;
  plumb_arena *arena;  // The builder's.
  plumb_diagnose_request request;
  plumb_compile_options options;
  plumb_import_request source;
  plumb_imported imported;
  MlirOperation function;
  ref_heap heap;
  const char *stage;

  plumb_trace trace;
  plumb_table occurrences;  // How often the reference computes each name.
  plumb_judgement module, golden;
  plumb_answer *answers;
  size_t answer_count;
  plumb_answer *lead;                  // The largest that differs.
  bool has_expected;                   // Otherwise the reference's results stand in.
  const plumb_tensor *plain, *single;  // The results in the declared types and in f32, once known.
  const plumb_tensor *bounds;          // Of the results' elements, from the inputs on, once known.
  const char *varying;                 // The first value that is not deterministic, if it is known.

  plumb_diagnosis *diagnosis;
  plumb_text explanation;
  PLUMB_LIST(const plumb_figure *) figures;
} plumb_inquiry;

// ---- inquiry.c ----
// A difference of fewer roundings than this is too slight to show what caused it.
enum { PLUMB_SLIGHT_ROUNDINGS = 256 };
void plumb_tell_progress(plumb_inquiry *q, size_t done, size_t total);
void plumb_begin_stage(plumb_inquiry *q, const char *stage);
void plumb_note_figure(plumb_inquiry *q, const char *subject, const char *name, double value);
void plumb_say(plumb_inquiry *q, const char *format, ...) PLUMB_PRINTF(2, 3);  // A sentence.
bool plumb_conclude(plumb_inquiry *q, plumb_verdict verdict);                  // Returns true.
bool plumb_is_tolerated(const plumb_inquiry *q, const plumb_tensor *actual,
                        const plumb_tensor *expected);
// Whether it differs, and not all of its three forms have one shape.
bool plumb_has_rival_shapes(const plumb_answer *a);
void plumb_choose_lead(plumb_inquiry *q);
// Whether `candidate` leaves a negligible part of the difference from the expected values, among
// the small elements as among the large.
bool plumb_reproduces(const plumb_answer *answer, const plumb_tensor *candidate);
const char *plumb_node_of(plumb_builder *b, MlirOperation op);  // Or NULL.
size_t *plumb_count_in(plumb_table *counts, const char *name);  // At first 0.
// The results in f64 under other arithmetic, or NULL if it fails or changes their shapes.
const plumb_tensor *plumb_emulate(plumb_inquiry *q, const char *stage, ref_arithmetic arithmetic,
                                  ref_outcome *outcome);
void plumb_find_exact_answers(plumb_inquiry *q);
// The worst-case rounding error of each element of a result. In a deep model it is infinite.
const double *plumb_bounds_of(plumb_inquiry *q, const plumb_answer *answer);
// Whether any operation of the function, at any depth, passes the test.
bool plumb_has_operation(plumb_inquiry *q, bool (*test)(plumb_builder *b, MlirOperation op));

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
plumb_trial_results plumb_run_trial(plumb_inquiry *q, plumb_arena *arena, plumb_trial trial);

// ---- judge.c ----
enum { PLUMB_FOREIGN_FACTOR = 4 };  // Another runtime's floats get this many times Plumb's bounds.
// The absolute error that another runtime may have besides, in any element of this f64 tensor.
double plumb_foreign_leeway(const ref_format *format, const plumb_tensor *exact);
void plumb_judge_module(plumb_inquiry *q);
void plumb_judge_golden_values(plumb_inquiry *q);

// ---- staleness.c ----
// Whether the module was compiled from another model than the request's.
bool plumb_is_stale(plumb_inquiry *q);
bool plumb_blame_stale_module(plumb_inquiry *q);  // Says so, concludes and returns true.
// Concludes if the signatures differ and the module is stale, and refuses if they differ otherwise.
bool plumb_try_changed_signature(plumb_inquiry *q, const plumb_function_info *compiled);

// ---- overflow.c ----
bool plumb_try_overflow(plumb_inquiry *q);
void plumb_state_overflow(plumb_inquiry *q);  // Names one that is not the verdict's cause.

bool plumb_try_nondeterminism(plumb_inquiry *q);
bool plumb_try_rounding(plumb_inquiry *q);
bool plumb_try_slips(plumb_inquiry *q);
bool plumb_try_quantization(plumb_inquiry *q);
bool plumb_try_precision(plumb_inquiry *q);

// ---- subsets.c ----
// The whole of a result first, then its smaller elements, and the same of its well-conditioned
// ones.
const plumb_subsets *plumb_subsets_of(plumb_inquiry *q, const plumb_answer *answer);
// The largest of those subsets that holds neither masks nor ill-conditioned elements.
plumb_subset plumb_ordinary_elements(plumb_inquiry *q, const plumb_answer *answer);
// Whether the expected values' error in those is half their size, which no cause makes benign.
bool plumb_expected_is_unrelated(plumb_inquiry *q, const plumb_answer *answer);

// ---- rounding.c ----
bool plumb_quantizes(plumb_inquiry *q);  // Whether the function rounds floats to whole numbers.
// The result of a plain evaluation in the model's own types, or NULL if that fails.
const plumb_tensor *plumb_plain_result(plumb_inquiry *q, const plumb_answer *answer);
// How far rounding alone takes these elements of a result from the exact ones.
plumb_distance plumb_rounding_noise(plumb_inquiry *q, const plumb_answer *answer, plumb_subset s);
// Whether both sides are within a small multiple of that.
bool plumb_is_only_rounded_in(plumb_inquiry *q, const plumb_answer *answer, plumb_subset s);
// Whether each expected element is within its own worst-case bound, or no farther from the exact
// one than that element is in one of the `count` emulations.
bool plumb_expected_is_within_bounds(plumb_inquiry *q, const plumb_answer *answer,
                                     const plumb_tensor *const *emulations, size_t count);

// ---- tolerance.c ----
// Sets and states a tolerance that covers both sides' distances from the exact results.
void plumb_justify_tolerance(plumb_inquiry *q);

const plumb_reproducer *plumb_make_reproducer(plumb_inquiry *q);

#endif
