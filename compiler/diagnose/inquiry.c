// inquiry.c: what every step of a diagnosis uses: its notes, and runs of the reference.
#include "diagnose/inquiry.h"

#include <math.h>

#define NEGLIGIBLE_SHARE 0.02
enum { STORED_ROUNDINGS = 4 };

void plumb_tell_progress(plumb_inquiry *q, size_t done, size_t total) {
  if (q->options.progress) q->options.progress(q->options.progress_user, q->stage, done, total);
}

void plumb_begin_stage(plumb_inquiry *q, const char *stage) {
  q->stage = stage;
  plumb_tell_progress(q, 0, 0);
}

void plumb_note_figure(plumb_inquiry *q, const char *subject, const char *name, double value) {
  plumb_figure *figure = PLUMB_NEW(q->arena, plumb_figure, 1);
  *figure = (plumb_figure){plumb_format(q->arena, "%s_%s", subject, name), value};
  PLUMB_PUSH(q->arena, q->figures, figure);
}

void plumb_say(plumb_inquiry *q, const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  const char *sentence = plumb_vformat(q->arena, format, arguments);
  va_end(arguments);
  plumb_print(&q->explanation, "%s%s", q->explanation.length ? " " : "", sentence);
}

bool plumb_conclude(plumb_inquiry *q, plumb_verdict verdict) {
  static const char *const names[] = {
      "match",       "rounding",         "golden-precision", "quantization-step", "golden-wrong",
      "unexplained", "nondeterministic", "miscompile",       "stale-module",      "overflow"};
  q->diagnosis->verdict = verdict;
  q->diagnosis->verdict_name = names[verdict];
  q->diagnosis->benign = verdict <= PLUMB_VERDICT_QUANTIZATION_STEP;
  return true;
}

bool plumb_is_tolerated(const plumb_inquiry *q, const plumb_tensor *actual,
                        const plumb_tensor *expected) {
  if (q->request.matches) return q->request.matches(q->request.user, actual, expected);
  if (actual->type != expected->type || !plumb_have_one_shape(actual, expected)) return false;
  if (!plumb_is_float(actual->type)) return plumb_same_bits(actual, expected);
  for (int64_t i = 0, count = plumb_element_count(actual); i < count; i++)
    if (plumb_gap(plumb_element_at(actual, i), plumb_element_at(expected, i)) != 0) return false;
  return true;
}

bool plumb_has_rival_shapes(const plumb_answer *a) {
  return a->differs && (!plumb_have_one_shape(&a->ours, &a->golden) ||
                        !plumb_have_one_shape(&a->ours, &a->exact));
}

static int64_t weight_of(const plumb_answer *a) {
  return plumb_has_rival_shapes(a) ? INT64_MAX : plumb_element_count(&a->ours);
}

void plumb_choose_lead(plumb_inquiry *q) {
  for (plumb_answer *a = q->answers; a < q->answers + q->answer_count; a++)
    if (a->differs && (!q->lead->differs || weight_of(a) > weight_of(q->lead))) q->lead = a;
}

// What a right evaluation in the result's type may leave in these elements.
static double negligible_error(const plumb_answer *answer, plumb_subset s) {
  const ref_format *format = plumb_format_of(answer->actual.type);
  if (!format) return 0;
  return plumb_rounding_error(format, STORED_ROUNDINGS, s.ceiling) +
         plumb_rounding_error(plumb_accumulator_of(format), PLUMB_SLIGHT_ROUNDINGS, s.ceiling) +
         plumb_foreign_leeway(format, s.sizes);
}

bool plumb_reproduces(const plumb_answer *answer, const plumb_tensor *candidate) {
  if (!plumb_have_one_shape(candidate, &answer->golden)) return false;
  for (plumb_subset s = plumb_whole_of(candidate); s.sizes; s = plumb_smaller_subset(s)) {
    plumb_distance before = plumb_size_in(s, &answer->golden);
    if (plumb_have_one_shape(&answer->ours, &answer->golden)) {
      plumb_distance difference = plumb_distance_in(s, &answer->ours, &answer->golden);
      if (difference.largest == 0 && plumb_is_whole(s)) return false;
      before = (plumb_distance){fmin(before.rms, difference.rms),
                                fmin(before.largest, difference.largest)};
    }
    plumb_distance after = plumb_distance_in(s, candidate, &answer->golden);
    if (!plumb_is_within(after, NEGLIGIBLE_SHARE, before) &&
        (plumb_is_whole(s) || after.largest > negligible_error(answer, s)))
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

bool plumb_has_operation(plumb_inquiry *q, bool (*test)(plumb_builder *b, MlirOperation op)) {
  operation_search search = {test};
  plumb_walk(q->b, q->function, test_operation, &search);
  q->b->loc = mlirLocationUnknownGet(q->b->context);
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

typedef struct pass {
  plumb_inquiry *q;
  plumb_tensor *results;           // In f64,
  plumb_tensor *typed;             // and, for the exact pass alone, in the module's types.
  const ref_allowance *allowance;  // If set, `results` holds the elements' bounds instead.
} pass;

// Every implementation stores its results, so one that does not fit f16 is infinite in all of them.
static void overflow_like_f16(const plumb_tensor *result) {
  double *values = result->data;
  for (int64_t i = 0, count = plumb_element_count(result); i < count; i++) {
    double stored = plumb_round_to(&plumb_f16, values[i]);
    if (isinf(stored)) values[i] = stored;
  }
}

// A bound says nothing once a size or a branch has depended on rounding.
static void replace_by_bounds(const ref_sighting *sighting, double *elements) {
  ref_cursor cursor = plumb_cursor_on(&sighting->array);
  for (int64_t i = 0, count = plumb_array_count(&sighting->array); i < count; i++) {
    (void)plumb_read_at(sighting->array.store, plumb_next_place(&cursor), &elements[i]);
    if (sighting->astray) elements[i] = INFINITY;
  }
}

static void keep_results(void *user, const ref_sighting *sighting) {
  pass *p = user;
  plumb_inquiry *q = p->q;
  if (sighting->name) {
    if (p->typed) ++*plumb_count_in(&q->occurrences, sighting->name);
    return;
  }
  size_t i = sighting->result;
  p->results[i] = plumb_tensor_of(q->arena, &sighting->array, PLUMB_F64);
  if (sighting->array.store->type == PLUMB_F16) overflow_like_f16(&p->results[i]);
  if (p->allowance) replace_by_bounds(sighting, p->results[i].data);
  if (p->typed)
    p->typed[i] = plumb_tensor_of(q->arena, &sighting->array, q->answers[i].actual.type);
}

static void tell_progress(void *p, size_t done, size_t total) {
  plumb_tell_progress(((pass *)p)->q, done, total);
}

static ref_outcome make_pass(pass *p, const char *stage, ref_arithmetic arithmetic) {
  plumb_inquiry *q = p->q;
  plumb_begin_stage(q, stage);
  p->results = PLUMB_NEW(q->arena, plumb_tensor, q->answer_count);
  ref_request request = {q->function,  q->request.inputs, arithmetic, p->allowance,
                         keep_results, tell_progress,     p};
  request.seed.key = q->request.seed;
  return plumb_interpret(q->b, &q->heap, &request);
}

const plumb_tensor *plumb_emulate(plumb_inquiry *q, const char *stage, ref_arithmetic arithmetic,
                                  ref_outcome *outcome) {
  pass p = {q};
  ref_outcome result = make_pass(&p, stage, arithmetic);
  if (outcome) *outcome = result;
  if (result.failure) return NULL;
  for (size_t i = 0; i < q->answer_count; i++)
    if (!plumb_have_one_shape(&p.results[i], &q->answers[i].exact)) return NULL;
  return p.results;
}

const double *plumb_bounds_of(plumb_inquiry *q, const plumb_answer *answer) {
  if (!q->bounds) {
    const char *precision = plumb_model_describe(q->request.model)->precision;
    pass p = {q, .allowance = &(ref_allowance){.factors = plumb_format_named(precision)}};
    (void)make_pass(&p, "bounding each element", (ref_arithmetic){0});  // The f64 pass has run it.
    q->bounds = p.results;
  }
  return q->bounds[answer - q->answers].data;
}

void plumb_find_exact_answers(plumb_inquiry *q) {
  pass p = {q, .typed = PLUMB_NEW(q->arena, plumb_tensor, q->answer_count)};
  const char *failure = make_pass(&p, "computing in f64", (ref_arithmetic){0}).failure;
  if (failure) plumb_stop(q->b, PLUMB_CHECK_FAILED, "the reference cannot run it: %s", failure);
  const plumb_tensor **reference = PLUMB_NEW(q->arena, const plumb_tensor *, q->answer_count);
  for (size_t i = 0; i < q->answer_count; i++) {
    q->answers[i].exact = p.results[i];
    reference[i] = &p.typed[i];
  }
  q->diagnosis->reference = reference;
  q->diagnosis->result_count = q->answer_count;
}
