// diagnose.c: the public interface, and the order in which causes are considered: first whether
// Plumb is at fault, and only then whether the expected values are.
#include <stdlib.h>
#include <string.h>

#include "diagnose/inquiry.h"
#include "driver/entry.h"
#include "driver/options.h"
#include "driver/visit.h"
#include "ir/shape/versions.h"
#include "ir/tensor/number.h"
#include "support/fatal.h"

enum { MOST_NODES_SAID = 8 };

typedef struct owned_diagnosis {
  plumb_diagnosis diagnosis;
  plumb_arena arena;
} owned_diagnosis;

static void read_request(plumb_inquiry *q, const plumb_diagnose_request *request) {
  plumb_builder *b = q->b;
  if (request) plumb_read_sized(b, "plumb_diagnose_request", request, &q->request, sizeof *request);
  if (!q->request.source || !q->request.model)
    plumb_stop(b, PLUMB_INVALID_ARGUMENT, "a diagnosis needs a source and a module");
  if (q->request.flags & ~(uint64_t)(PLUMB_DIAGNOSE_REPRODUCER | PLUMB_DIAGNOSE_SIGNATURE_ONLY))
    plumb_unsupported(b, "the request sets a flag that this version lacks");
  q->options = plumb_read_options(b, q->request.options).options;
}

static const plumb_function_info *function_of_module(plumb_inquiry *q) {
  const plumb_model_info *info = plumb_model_describe(q->request.model);
  for (size_t i = 0; i < info->function_count; i++)
    if (!q->request.function || strcmp(info->functions[i]->name, q->request.function) == 0)
      return info->functions[i];
  plumb_stop(q->b, PLUMB_NOT_FOUND, "the module has no function '%s'", q->request.function);
}

static void import(plumb_inquiry *q, const plumb_source *source) {
  plumb_builder *b = q->b;
  const char *name = function_of_module(q)->name;
  plumb_begin_stage(q, "importing");
  q->source = plumb_open_source(b, source);
  q->source.options = &q->options;
  q->imported = plumb_import(b, &q->source);
  b->loc = mlirLocationUnknownGet(b->context);
  PLUMB_EACH_OP(function, mlirModuleGetBody(q->imported.module)) {
    if (!plumb_is_first_version(function)) continue;
    if (!q->function.ptr || strcmp(plumb_get_label(function), name) == 0) q->function = function;
  }
}

static void list_answers(plumb_inquiry *q, const plumb_function_info *compiled) {
  q->answer_count = compiled->result_count;
  if (!q->answer_count) plumb_stop(q->b, PLUMB_INVALID_ARGUMENT, "it has no results to judge");
  q->answers = PLUMB_NEW(q->arena, plumb_answer, q->answer_count);
  for (size_t i = 0; i < q->answer_count; i++)
    q->answers[i].name = plumb_format(q->arena, "%s", compiled->results[i]->name);
  if (q->request.expected_count && q->request.expected_count != q->answer_count)
    plumb_stop(q->b, PLUMB_INVALID_ARGUMENT, "it has %zu results, but %zu are expected",
               q->answer_count, q->request.expected_count);
}

// False if the run fails because the module is stale, which is then the verdict.
static bool run_traced(plumb_inquiry *q) {
  plumb_begin_stage(q, "running");
  plumb_trial_results results =
      plumb_run_trial(q, q->arena, (plumb_trial){q->request.model, .trace = &q->trace});
  if (!results.tensors && plumb_is_stale(q)) {
    (void)plumb_blame_stale_module(q);
    plumb_say(q, "It does not run on these inputs: %s.", results.error.message);
    return false;
  }
  if (!results.tensors) plumb_stop(q->b, results.status, "%s", results.error.message);
  q->function = plumb_version_for(q->b, q->function, q->request.inputs);
  for (size_t i = 0; i < q->answer_count; i++) {
    q->answers[i].actual = results.tensors[i];
    q->answers[i].ours = plumb_converted(q->arena, &results.tensors[i], PLUMB_F64);
  }
  return true;
}

static void gather_expected(plumb_inquiry *q) {
  const plumb_diagnose_request *r = &q->request;
  for (size_t i = 0; i < q->answer_count; i++) {
    const plumb_tensor *given = r->expected_count ? &r->expected[i] : NULL;
    if (!given && r->golden) given = r->golden(r->user, q->answers[i].name);
    if (!given || !given->type) continue;
    if (given->size == SIZE_MAX || given->size != plumb_tensor_bytes(given))
      plumb_stop(q->b, PLUMB_SIZE_MISMATCH, "expected result %zu does not have its shape's size",
                 i);
    q->answers[i].expected = plumb_as_pairs(*given);
    q->has_expected = true;
  }
  for (size_t i = 0; !q->has_expected && i < q->answer_count; i++)
    q->answers[i].expected = *q->diagnosis->reference[i];
}

// Expected integers of the other signedness are read with the result's, if that is signless or if
// no value changes.
static bool may_take_signedness(plumb_inquiry *q, const plumb_answer *a) {
  int kinds = plumb_type_kind(a->expected.type) | plumb_type_kind(a->actual.type);
  if (kinds != PLUMB_INTEGERS ||
      plumb_type_size(a->expected.type) != plumb_type_size(a->actual.type))
    return false;
  if (function_of_module(q)->results[a - q->answers]->signless) return true;
  plumb_tensor retyped = a->expected;
  retyped.type = a->actual.type;
  for (int64_t i = 0, count = plumb_element_count(&retyped); i < count; i++)
    if (plumb_element_at(&retyped, i) != plumb_element_at(&a->expected, i)) return false;
  return true;
}

static void compare_answers(plumb_inquiry *q) {
  gather_expected(q);
  for (plumb_answer *a = q->answers; a < q->answers + q->answer_count; a++) {
    if (!a->expected.type) continue;
    if (may_take_signedness(q, a)) a->expected.type = a->actual.type;
    a->golden = plumb_converted(q->arena, &a->expected, PLUMB_F64);
    a->differs = !plumb_is_tolerated(q, &a->actual, &a->expected);
    if (!q->lead) q->lead = a;
  }
  plumb_choose_lead(q);
}

static void focus_on(plumb_inquiry *q, const char *name, const plumb_tensor *actual,
                     const plumb_tensor *expected) {
  if (!actual->type || !plumb_have_one_shape(actual, expected)) return;
  q->diagnosis->focus = name;
  q->diagnosis->focus_actual = plumb_arena_copy(q->arena, actual, sizeof *actual);
  q->diagnosis->focus_expected = plumb_arena_copy(q->arena, expected, sizeof *expected);
}

static void point_at(plumb_inquiry *q, const plumb_fault *fault) {
  q->diagnosis->node = fault->node;
  q->diagnosis->nodes = fault->nodes.items;
  q->diagnosis->node_count = fault->nodes.count;
  focus_on(q, fault->value->name, &fault->actual, &fault->exact);
  if (fault->nodes.count < 2) return;
  plumb_text text = {.arena = q->arena};
  for (size_t i = 0; i < fault->nodes.count && i < MOST_NODES_SAID; i++)
    plumb_print(&text, "%s'%s'", i ? ", " : "", fault->nodes.items[i]);
  plumb_say(q, "The nodes since the last values that agree are %s%s.", plumb_string(&text),
            fault->nodes.count > MOST_NODES_SAID ? " and more" : "");
}

static const char *or_unnamed(const char *node) { return node ? node : "(unnamed)"; }

static void describe_module_fault(plumb_inquiry *q) {
  const plumb_fault *fault = &q->module.fault;
  q->diagnosis->dispatch = fault->value->dispatch;
  q->diagnosis->kernel = *fault->value->kernel ? fault->value->kernel : NULL;
  const char *who = q->diagnosis->kernel
                        ? plumb_format(q->arena, "Dispatch %lld (%s)",
                                       (long long)fault->value->dispatch, fault->value->kernel)
                        : "The module";
  plumb_say(q, "%s disagrees with the reference on its own inputs, at node '%s'. In '%s', %s.", who,
            or_unnamed(fault->node), fault->value->name, fault->detail);
  point_at(q, fault);
}

static bool try_stale_module(plumb_inquiry *q) {
  if (!plumb_is_stale(q)) return false;
  (void)plumb_blame_stale_module(q);
  if (q->module.fault.value) describe_module_fault(q);
  else plumb_say(q, "On these inputs, none of its values differs by more than rounding error.");
  return true;
}

static bool try_miscompile(plumb_inquiry *q) {
  if (!q->module.fault.value) return false;
  describe_module_fault(q);
  bool may_be_stale =
      q->imported.weight_files.count && !*plumb_model_describe(q->request.model)->graph_hash;
  if (may_be_stale)
    plumb_say(q,
              "The module is too old to have a hash of its external weights, so compile it again "
              "to see whether those have changed.");
  else plumb_say(q, "This is a bug in Plumb: report it with the folder that --reproducer writes.");
  return plumb_conclude(q, PLUMB_VERDICT_MISCOMPILE);
}

static double note_distance(plumb_inquiry *q, const char *subject, const plumb_tensor *x,
                            const plumb_tensor *y) {
  plumb_distance distance = plumb_distance_between(x, y);
  plumb_note_figure(q, subject, "rms_error", distance.rms);
  plumb_note_figure(q, subject, "max_error", distance.largest);
  return distance.largest;
}

static void state_distances(plumb_inquiry *q) {
  const plumb_answer *a = q->lead;
  focus_on(q, a->name, &a->ours, &a->golden);
  if (!plumb_have_one_shape(&a->ours, &a->golden) || a->actual.type != a->expected.type)
    plumb_say(q, "Result '%s' is %s, and %s was expected.", a->name,
              plumb_describe_tensor(q->arena, &a->actual),
              plumb_describe_tensor(q->arena, &a->expected));
  if (!plumb_have_one_shape(&a->ours, &a->golden) || !plumb_have_one_shape(&a->ours, &a->exact))
    return;
  plumb_note_figure(q, "exact", "rms", plumb_size_in(plumb_whole_of(&a->exact), &a->exact).rms);
  double ours = note_distance(q, "plumb", &a->ours, &a->exact);
  if (!q->has_expected) {
    plumb_say(q, "Largest error in '%s' against an f64 reference: Plumb %.2g.", a->name, ours);
    return;
  }
  double theirs = note_distance(q, "expected", &a->golden, &a->exact);
  plumb_say(
      q, "Largest error in '%s' against an f64 reference: Plumb %.2g, your expected output %.2g.",
      a->name, ours, theirs);
}

static void state_dispatches(plumb_inquiry *q) {
  double count = 0, unbounded = 0;
  for (size_t i = 0; i < q->module.values.count; i++) {
    count += (double)q->module.values.items[i]->count;
    unbounded += (double)q->module.values.items[i]->unbounded;
  }
  plumb_note_figure(q, "elements", "judged", count - unbounded);
  plumb_note_figure(q, "elements", "unbounded", unbounded);
  if (q->trace.launches.count && !q->trace.snapshots.count)
    plumb_say(q,
              "The module is deterministic, but names no values, so only its results were judged.");
  else
    plumb_say(q, "The module is deterministic, and each dispatch is within its error bound%s.",
              unbounded > count / 100
                  ? plumb_format(q->arena,
                                 ", though for %.0f%% of the elements it is too wide to say much",
                                 100 * unbounded / count)
                  : "");
}

static bool is_any_unjudged(const plumb_inquiry *q) {
  for (size_t i = 0; i < q->answer_count; i++)
    if (!q->answers[i].expected.type) return true;
  return false;
}

static bool explain_difference(plumb_inquiry *q) {
  const plumb_answer *a = q->lead;
  if (!a->differs) {
    plumb_say(q, "Every result%s is within the tolerance%s.",
              is_any_unjudged(q) ? " that has an expected output" : "",
              q->has_expected ? "" : " of the reference, since no expected output was given");
    return plumb_conclude(q, PLUMB_VERDICT_MATCH);
  }
  if (plumb_has_rival_shapes(a)) return q->has_expected && plumb_try_slips(q);
  return plumb_try_rounding(q) || (q->has_expected && plumb_try_slips(q)) ||
         plumb_try_overflow(q) || plumb_try_quantization(q) ||
         (q->has_expected && plumb_try_precision(q));
}

static void admit_defeat(plumb_inquiry *q) {
  const plumb_answer *a = q->lead;
  bool ours_is_far =
      !plumb_has_rival_shapes(a) && plumb_distance_between(&a->ours, &a->exact).rms >=
                                        plumb_distance_between(&a->golden, &a->exact).rms;
  if (!q->has_expected || ours_is_far)
    plumb_say(q,
              "No known cause fits. The model may magnify rounding errors on these inputs, or a "
              "dispatch may be wrong by less than its bound.");
  else
    plumb_say(q,
              "No known cause fits: either the expected values are wrong, or Plumb imports the "
              "model wrongly, which the reference would share.");
  if (q->has_expected && !q->request.golden)
    plumb_say(q,
              "To find the node, save the other runtime's intermediate values (for ONNX Runtime, "
              "with scripts/golden_dir.py) and give their folder as --golden-dir.");
  (void)plumb_conclude(q, PLUMB_VERDICT_UNEXPLAINED);
}

// With no expected results the golden values are all that was given to judge, so they decide.
static bool try_golden_values_alone(plumb_inquiry *q) {
  if (!q->request.golden || q->has_expected) return false;
  if (!q->golden.values.count)
    plumb_stop(q->b, PLUMB_NOT_FOUND,
               "no golden value has the name of one that the model computes, and no result is "
               "expected, so there is nothing to compare");
  if (!q->golden.fault.value) return false;
  plumb_say(q, "Either the golden values are wrong, or Plumb imports the model wrongly.");
  return plumb_conclude(q, PLUMB_VERDICT_UNEXPLAINED);
}

static void state_golden_values(plumb_inquiry *q) {
  const plumb_fault *fault = &q->golden.fault;
  if (!q->golden.values.count) {
    plumb_say(q, "No golden value has the name of one that the model computes.");
  } else if (!fault->value) {
    plumb_say(q, "Each of %zu golden values follows from those before it.", q->golden.values.count);
  } else {
    q->diagnosis->golden_node = fault->node;
    plumb_say(q, "The golden values first leave the reference at node '%s'. In '%s', %s.",
              or_unnamed(fault->node), fault->value->name, fault->detail);
    if (q->diagnosis->verdict == PLUMB_VERDICT_UNEXPLAINED) point_at(q, fault);
  }
}

static void reach_verdict(plumb_inquiry *q) {
  const plumb_function_info *compiled = function_of_module(q);
  if (plumb_try_changed_signature(q, compiled)) return;
  if (q->request.flags & PLUMB_DIAGNOSE_SIGNATURE_ONLY) {
    plumb_say(q, "The module's inputs and results are the model's.");
    (void)plumb_conclude(q, PLUMB_VERDICT_MATCH);
    return;
  }
  list_answers(q, compiled);
  if (!run_traced(q)) return;
  plumb_find_exact_answers(q);
  if (plumb_try_nondeterminism(q)) return;
  plumb_judge_module(q);
  if (try_stale_module(q) || try_miscompile(q)) return;
  compare_answers(q);
  if (q->request.golden) plumb_judge_golden_values(q);
  if (!try_golden_values_alone(q) && !explain_difference(q)) admit_defeat(q);
  plumb_state_overflow(q);
  state_distances(q);
  state_dispatches(q);
  if (q->request.golden) state_golden_values(q);
}

static void publish(plumb_inquiry *q) {
  plumb_diagnosis *d = q->diagnosis;
  d->explanation = plumb_string(&q->explanation);
  d->figures = q->figures.items;
  d->figure_count = q->figures.count;
  d->values = q->module.values.items;
  d->value_count = q->module.values.count;
  d->golden_values = q->golden.values.items;
  d->golden_value_count = q->golden.values.count;
  if (q->request.flags & PLUMB_DIAGNOSE_REPRODUCER) d->reproducer = plumb_make_reproducer(q);
}

static plumb_status diagnose_or_refuse(plumb_inquiry *q, const plumb_diagnose_request *request,
                                       plumb_source *source) {
  jmp_buf escape;
  q->b->refusal.escape = &escape;
  if (setjmp(escape)) return q->b->refusal.status;
  read_request(q, request);
  plumb_read_sized(q->b, "plumb_source", q->request.source, source, sizeof *source);
  import(q, source);
  reach_verdict(q);
  publish(q);
  return PLUMB_OK;
}

plumb_status plumb_diagnose(const plumb_diagnose_request *request, plumb_diagnosis **out,
                            plumb_error *error) {
  plumb_visit visit = plumb_begin_visit();
  owned_diagnosis *owned = plumb_need(calloc(1, sizeof *owned));
  plumb_arena *arena = &owned->arena;
  owned->diagnosis.dispatch = -1;
  plumb_inquiry q = {plumb_builder_create(arena), arena, .occurrences.arena = arena,
                     .diagnosis = &owned->diagnosis, .explanation.arena = arena};
  plumb_source source = {0};
  plumb_status status = diagnose_or_refuse(&q, request, &source);
  plumb_sweep(&q.heap, true);
  plumb_end_visit(visit);
  *out = &owned->diagnosis;
  if (status == PLUMB_OK) return status;
  if (error) plumb_explain_refusal(error, source.path, q.b->refusal.message);
  plumb_diagnosis_close(*out);
  *out = NULL;
  return status;
}

void plumb_diagnosis_close(plumb_diagnosis *diagnosis) {
  if (!diagnosis) return;
  plumb_arena_free(&((owned_diagnosis *)diagnosis)->arena);
  free(diagnosis);
}
