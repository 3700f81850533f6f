// session.c: what every step of a diagnosis uses: the explanation, the evidence, and runs of the
// reference.
#include "diagnose/session.h"

#include <math.h>
#include <string.h>

#include "ir/module.h"
#include "ir/shape/versions.h"

#define NEGLIGIBLE_FRACTION 0.02
enum { STORED_ROUNDINGS = 4 };

void plumb_show_progress(plumb_session *session, size_t done, size_t total) {
  if (session->options.progress)
    session->options.progress(session->options.progress_user, session->stage, done, total);
}

void plumb_begin_stage(plumb_session *session, const char *stage) {
  session->stage = stage;
  plumb_show_progress(session, 0, 0);
}

void plumb_add_figure(plumb_session *session, const char *name, double value,
                      const char *description) {
  plumb_figure *figure = PLUMB_NEW(session->arena, plumb_figure, 1);
  *figure = (plumb_figure){.name = name, .value = value, .description = description};
  PLUMB_PUSH(session->arena, session->figures, figure);
}

void plumb_rule_out(plumb_session *session, const char *cause, const char *format, ...) {
  size_t i = 0;
  while (i < session->ruled_out.count && strcmp(session->ruled_out.items[i]->cause, cause) != 0)
    i++;
  if (i == session->ruled_out.count)
    PLUMB_PUSH(session->arena, session->ruled_out, PLUMB_NEW(session->arena, plumb_ruled_out, 1));
  va_list arguments;
  va_start(arguments, format);
  *session->ruled_out.items[i] =
      (plumb_ruled_out){.cause = cause, .reason = plumb_vformat(session->arena, format, arguments)};
  va_end(arguments);
}

void plumb_explain(plumb_session *session, const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  const char *sentence = plumb_vformat(session->arena, format, arguments);
  va_end(arguments);
  plumb_print(&session->explanation, "%s%s", session->explanation.length ? " " : "", sentence);
}

bool plumb_conclude(plumb_session *session, plumb_verdict verdict) {
  static const char *const names[] = {
      "match",        "rounding",    "golden-precision",  "quantization-step",
      "golden-wrong", "unexplained", "nondeterministic",  "miscompile",
      "stale-module", "overflow",    "quantization-loss", "unstable"};
  session->diagnosis->verdict = verdict;
  session->diagnosis->verdict_name = names[verdict];
  session->diagnosis->benign = verdict <= PLUMB_VERDICT_QUANTIZATION_STEP;
  return true;
}

bool plumb_is_tolerated(const plumb_session *session, const plumb_tensor *actual,
                        const plumb_tensor *expected) {
  if (session->request.matches)
    return session->request.matches(session->request.user, actual, expected);
  if (actual->type != expected->type || !plumb_have_same_shape(actual, expected)) return false;
  if (!plumb_is_float(actual->type)) return plumb_same_bits(actual, expected);
  for (int64_t i = 0, count = plumb_element_count(actual); i < count; i++)
    if (plumb_abs_diff(plumb_element_at(actual, i), plumb_element_at(expected, i)) != 0)
      return false;
  return true;
}

const char *plumb_module_flag(plumb_session *session, const char *name) {
  const char *flag = plumb_format(session->arena, " --%s=", name);
  const char *found = strstr(plumb_model_describe(session->request.model)->compiler_flags, flag);
  if (!found) return NULL;
  found += strlen(flag);
  return plumb_arena_copy(session->arena, found, strcspn(found, " "));
}

bool plumb_shapes_disagree(const plumb_result_values *a) {
  return a->differs && (!plumb_have_same_shape(&a->ours, &a->theirs) ||
                        !plumb_have_same_shape(&a->ours, &a->exact));
}

static int64_t priority_of(const plumb_result_values *a) {
  return plumb_shapes_disagree(a) ? INT64_MAX : plumb_element_count(&a->ours);
}

void plumb_choose_primary_result(plumb_session *session) {
  for (plumb_result_values *a = session->results; a < session->results + session->result_count; a++)
    if (a->differs &&
        (!session->primary->differs || priority_of(a) > priority_of(session->primary)))
      session->primary = a;
}

// The error that a correct evaluation in the result's type may have in these elements.
static double negligible_error(const plumb_result_values *result, plumb_subset s) {
  const ref_format *format = plumb_format_of(result->actual.type);
  if (!format) return 0;
  return plumb_rounding_error(format, STORED_ROUNDINGS, s.ceiling) +
         plumb_rounding_error(plumb_accumulator_of(format), PLUMB_NEGLIGIBLE_ROUNDINGS, s.ceiling) +
         plumb_other_runtime_atol(format, s.sizes);
}

bool plumb_reproduces(const plumb_result_values *result, const plumb_tensor *candidate) {
  if (!plumb_have_same_shape(candidate, &result->theirs)) return false;
  for (plumb_subset s = plumb_all_elements(candidate); s.sizes; s = plumb_smaller_subset(s)) {
    plumb_distance before = plumb_magnitude_in(s, &result->theirs);
    if (plumb_have_same_shape(&result->ours, &result->theirs)) {
      plumb_distance difference = plumb_distance_in(s, &result->ours, &result->theirs);
      if (difference.largest == 0 && plumb_is_all_elements(s)) return false;
      before = (plumb_distance){fmin(before.rms, difference.rms),
                                fmin(before.largest, difference.largest)};
    }
    plumb_distance after = plumb_distance_in(s, candidate, &result->theirs);
    if (!plumb_is_within(after, NEGLIGIBLE_FRACTION, before) &&
        (plumb_is_all_elements(s) || after.largest > negligible_error(result, s)))
      return false;
  }
  return true;
}

typedef struct operation_search {
  bool (*test)(plumb_builder *b, MlirOperation op);
  bool found;
} operation_search;

static void test_operation(plumb_builder *b, MlirOperation op, void *user) {
  operation_search *search = user;
  search->found = search->found || search->test(b, op);
}

bool plumb_has_operation(plumb_session *session, bool (*test)(plumb_builder *b, MlirOperation op)) {
  operation_search search = {test};
  plumb_walk(session->b, session->function, test_operation, &search);
  session->b->loc = mlirLocationUnknownGet(session->b->context);
  return search.found;
}

const char *plumb_node_of(plumb_builder *b, MlirOperation op) {
  size_t count = 0;
  const char *const *nodes =
      op.ptr ? plumb_nodes_in(b, mlirOperationGetLocation(op), &count) : NULL;
  return count ? nodes[0] : NULL;
}

size_t *plumb_count_in(plumb_table *counts, const char *name) {
  void **entry = plumb_table_at_string(counts, name);
  if (!*entry) *entry = PLUMB_NEW(counts->arena, size_t, 1);
  return *entry;
}

// The function FUNCTION of a model that was compiled as NAME=MODEL is called NAME.FUNCTION.
static bool is_compiled_as(const char *label, const char *name) {
  size_t length = strlen(label), whole = strlen(name);
  return length <= whole && strcmp(name + whole - length, label) == 0 &&
         (length == whole || name[whole - length - 1] == '.');
}

MlirOperation plumb_function_in(plumb_session *session, MlirModule module) {
  MlirOperation found = {0};
  size_t matched = 0;
  PLUMB_EACH_OP(function, mlirModuleGetBody(module)) {
    if (!plumb_is_first_version(function)) continue;
    const char *label = plumb_get_label(function);
    bool is_closer = is_compiled_as(label, session->compiled->name) && strlen(label) > matched;
    if (is_closer) matched = strlen(label);
    if (is_closer || !found.ptr) found = function;
  }
  return found;
}

MlirOperation plumb_copy_function(plumb_session *session) {
  return plumb_function_in(session, plumb_copy_module(session->b, session->imported.module));
}

typedef struct reference_run {
  plumb_session *session;
  plumb_emulation emulation;
  plumb_tensor *results;  // The results in f64.
  plumb_tensor *typed;    // The same in the module's types. Only the exact run has them.
  const ref_bound_options *bound_options;  // If set, `results` holds the elements' bounds instead.
} reference_run;

// Every implementation stores its results, so one that does not fit f16 is infinite in all of them.
static void overflow_like_f16(const plumb_tensor *result) {
  double *values = result->data;
  for (int64_t i = 0, count = plumb_element_count(result); i < count; i++) {
    double stored = plumb_round_to(&plumb_f16, values[i]);
    if (isinf(stored)) values[i] = stored;
  }
}

// A bound says nothing once a size or a branch has depended on rounding.
static void replace_by_bounds(const ref_observation *observed, double *elements) {
  ref_cursor cursor = plumb_cursor_on(&observed->array);
  for (int64_t i = 0, count = plumb_array_count(&observed->array); i < count; i++) {
    (void)plumb_read_at(observed->array.store, plumb_next_offset(&cursor), &elements[i]);
    if (observed->may_diverge) elements[i] = INFINITY;
  }
}

static void observe_named(const reference_run *p, const ref_observation *observed) {
  plumb_session *session = p->session;
  const plumb_emulation *e = &p->emulation;
  bool is_first = p->typed && ++*plumb_count_in(&session->occurrences, observed->name) == 1;
  if ((e->adjust && e->adjust(e->user, observed)) || observed->array.store->weight) return;
  if (e->sketches) plumb_sketch_value(session, e->sketches, observed->name, &observed->array);
  if (!is_first) return;
  const char *node = plumb_node_of(session->b, plumb_producer(observed->value));
  plumb_value_drift value = {.name = plumb_format(session->arena, "%s", observed->name),
                             .node = node ? node : ""};
  PLUMB_PUSH(session->arena, session->computed, value);
}

static void keep_results(void *user, const ref_observation *observed) {
  reference_run *p = user;
  plumb_session *session = p->session;
  if (observed->name) {
    observe_named(p, observed);
    return;
  }
  size_t i = observed->result;
  p->results[i] = plumb_tensor_of(session->arena, &observed->array, PLUMB_F64);
  if (observed->array.store->type == PLUMB_F16) overflow_like_f16(&p->results[i]);
  if (p->bound_options) replace_by_bounds(observed, p->results[i].data);
  if (p->typed)
    p->typed[i] =
        plumb_tensor_of(session->arena, &observed->array, session->results[i].actual.type);
}

static void show_progress(void *p, size_t done, size_t total) {
  plumb_show_progress(((reference_run *)p)->session, done, total);
}

static ref_outcome run_reference(reference_run *p) {
  plumb_session *session = p->session;
  const plumb_emulation *e = &p->emulation;
  plumb_begin_stage(session, e->stage);
  p->results = PLUMB_NEW(session->arena, plumb_tensor, session->result_count);
  ref_request request = {.function = e->function.ptr ? e->function : session->function,
                         .inputs = e->inputs ? e->inputs : session->request.inputs,
                         .arithmetic = e->arithmetic,
                         .bound_options = p->bound_options,
                         .observe = keep_results,
                         .progress = show_progress,
                         .user = p,
                         .seed.key = session->request.seed};
  return plumb_interpret(session->b, &session->heap, &request);
}

const plumb_tensor *plumb_emulate(plumb_session *session, const char *stage,
                                  ref_arithmetic arithmetic, ref_outcome *outcome) {
  return plumb_run_emulation(session, &(plumb_emulation){.stage = stage, .arithmetic = arithmetic},
                             outcome);
}

const plumb_tensor *plumb_run_emulation(plumb_session *session, const plumb_emulation *emulation,
                                        ref_outcome *outcome) {
  reference_run p = {.session = session, .emulation = *emulation};
  ref_outcome result = run_reference(&p);
  if (outcome) *outcome = result;
  if (result.failure) return NULL;
  for (size_t i = 0; i < session->result_count; i++)
    if (!plumb_have_same_shape(&p.results[i], &session->results[i].exact)) return NULL;
  return p.results;
}

const double *plumb_bounds_of(plumb_session *session, const plumb_result_values *result) {
  if (!session->bounds) {
    const char *precision = plumb_model_describe(session->request.model)->precision;
    ref_bound_options options = {.matmul_operands = plumb_format_named(precision)};
    reference_run p = {
        .session = session, .emulation.stage = "bounding each element", .bound_options = &options};
    (void)run_reference(&p);  // The f64 pass has run it.
    session->bounds = p.results;
  }
  return session->bounds[result - session->results].data;
}

void plumb_run_reference(plumb_session *session) {
  reference_run p = {
      .session = session,
      .emulation = {.stage = "computing in f64", .sketches = &session->exact_sketches},
      .typed = PLUMB_NEW(session->arena, plumb_tensor, session->result_count)};
  const char *failure = run_reference(&p).failure;
  if (failure)
    plumb_stop(session->b, PLUMB_CHECK_FAILED, "the reference cannot run it: %s", failure);
  const plumb_tensor **reference =
      PLUMB_NEW(session->arena, const plumb_tensor *, session->result_count);
  for (size_t i = 0; i < session->result_count; i++) {
    session->results[i].exact = p.results[i];
    reference[i] = &p.typed[i];
  }
  session->diagnosis->reference = reference;
  session->diagnosis->result_count = session->result_count;
}
