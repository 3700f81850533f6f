// diagnose.c: the public interface, and the order in which causes are considered: first whether
// Plumb is at fault, and only then whether the expected values are.
#include <stdlib.h>
#include <string.h>

#include "diagnose/session.h"
#include "driver/entry.h"
#include "driver/options.h"
#include "driver/visit.h"
#include "import/format.h"
#include "ir/shape/versions.h"
#include "ir/tensor/dequantize.h"
#include "ir/tensor/number.h"
#include "support/fatal.h"

enum { MAX_NODES_LISTED = 8 };

typedef struct owned_diagnosis {
  plumb_diagnosis diagnosis;
  plumb_arena arena;
} owned_diagnosis;

static void read_request(plumb_session *session, const plumb_diagnose_request *request) {
  plumb_builder *b = session->b;
  if (request)
    plumb_read_sized(b, "plumb_diagnose_request", request, &session->request, sizeof *request);
  if (!session->request.source || !session->request.model)
    plumb_stop(b, PLUMB_INVALID_ARGUMENT, "a diagnosis needs a source and a module");
  if (session->request.flags &
      ~(uint64_t)(PLUMB_DIAGNOSE_REPRODUCER | PLUMB_DIAGNOSE_SIGNATURE_ONLY))
    plumb_unsupported(b, "the request sets a flag that this version lacks");
  session->options = plumb_read_options(b, session->request.options).options;
}

static const plumb_function_info *function_of_module(plumb_session *session) {
  const plumb_model_info *info = plumb_model_describe(session->request.model);
  for (size_t i = 0; i < info->function_count; i++)
    if (!session->request.function ||
        strcmp(info->functions[i]->name, session->request.function) == 0)
      return info->functions[i];
  plumb_stop(session->b, PLUMB_NOT_FOUND, "the module has no function '%s'",
             session->request.function);
}

static void refuse_parameter(plumb_builder *b, MlirOperation op, void *unused) {
  (void)unused;
  if (plumb_kind_of(b, op) == PLUMB_OP_PARAMETER)
    plumb_stop(b, PLUMB_INVALID_ARGUMENT,
               "parameter '%s' has no value; give its file with --parameters", plumb_get_label(op));
}

// The reference must have the weights that the module has, and needs them all as constants.
static void import_with_weights(plumb_session *session) {
  plumb_builder *b = session->b;
  const char *flags = plumb_model_describe(session->request.model)->compiler_flags;
  if (strstr(flags, " --parameters=") && !session->options.parameter_count)
    plumb_stop(b, PLUMB_INVALID_ARGUMENT,
               "the module was compiled with --parameters, so give the same files here");
  session->options.external_weights = (plumb_sink){0};
  session->imported = plumb_import(b, &session->source);
  plumb_walk(b, mlirModuleGetOperation(session->imported.module), refuse_parameter, NULL);
}

// The reference interprets decompositions. The module as it was imported is kept for its hash.
static MlirOperation decomposed_function(plumb_session *session) {
  MlirOperation function = plumb_copy_function(session);
  plumb_decompose_dequantize(session->b, mlirOperationGetParentOperation(function));
  session->b->loc = mlirLocationUnknownGet(session->b->context);
  return function;
}

static void import(plumb_session *session, const plumb_source *source) {
  plumb_builder *b = session->b;
  session->compiled = function_of_module(session);
  plumb_begin_stage(session, "importing");
  session->source = plumb_open_source(b, source);
  session->source.options = &session->options;
  // The reference must round as the module does, whether or not the caller repeats that flag.
  session->options.rescale_rounding = plumb_module_flag(session, "rescale-rounding");
  import_with_weights(session);
  session->function = decomposed_function(session);
  if (session->compiled->uses_state) session->as_exported = decomposed_function(session);
  plumb_adopt_state(session, session->function);
}

static void list_results(plumb_session *session) {
  session->result_count = session->result_ports.count;
  if (!session->result_count)
    plumb_stop(session->b, PLUMB_INVALID_ARGUMENT, "it has no results to compare");
  session->results = PLUMB_NEW(session->arena, plumb_result_values, session->result_count);
  for (size_t i = 0; i < session->result_count; i++)
    session->results[i].name =
        plumb_format(session->arena, "%s", session->result_ports.items[i].info->name);
}

// False if the run fails because the module is stale, which is then the verdict.
static bool run_traced(plumb_session *session) {
  plumb_begin_stage(session, "running");
  plumb_trial_results results = plumb_run_trial(
      session, session->arena, (plumb_trial){session->request.model, .trace = &session->trace});
  if (!results.tensors && plumb_is_stale(session)) {
    (void)plumb_conclude_stale_module(session);
    plumb_explain(session, "It does not run on these inputs: %s.", results.error.message);
    return false;
  }
  if (!results.tensors) plumb_stop(session->b, results.status, "%s", results.error.message);
  session->function = plumb_version_for(session->b, session->function, session->request.inputs);
  for (size_t i = 0; i < session->result_count; i++) {
    session->results[i].actual = results.tensors[i];
    session->results[i].ours = plumb_converted(session->arena, &results.tensors[i], PLUMB_F64);
  }
  return true;
}

static void gather_expected(plumb_session *session) {
  const plumb_diagnose_request *r = &session->request;
  for (size_t i = 0; i < session->result_count; i++) {
    const plumb_tensor *given = r->expected_count ? &r->expected[i] : NULL;
    if (!given && r->golden) given = r->golden(r->user, session->results[i].name);
    if (!given || !given->type) continue;
    if (given->size == SIZE_MAX || given->size != plumb_tensor_bytes(given))
      plumb_stop(session->b, PLUMB_SIZE_MISMATCH,
                 "expected result %zu does not have its shape's size", i);
    session->results[i].expected = plumb_as_pairs(*given);
    session->has_expected = true;
  }
  for (size_t i = 0; !session->has_expected && i < session->result_count; i++)
    session->results[i].expected = *session->diagnosis->reference[i];
}

// Whether expected integers of the other signedness may be read with the result's. They may if the
// result is signless, or if no value changes.
static bool may_take_signedness(plumb_session *session, const plumb_result_values *a) {
  int kinds = plumb_type_kind(a->expected.type) | plumb_type_kind(a->actual.type);
  if (kinds != PLUMB_INTEGERS ||
      plumb_type_size(a->expected.type) != plumb_type_size(a->actual.type))
    return false;
  if (session->result_ports.items[a - session->results].info->signless) return true;
  plumb_tensor retyped = a->expected;
  retyped.type = a->actual.type;
  for (int64_t i = 0, count = plumb_element_count(&retyped); i < count; i++)
    if (plumb_element_at(&retyped, i) != plumb_element_at(&a->expected, i)) return false;
  return true;
}

static void compare_results(plumb_session *session) {
  gather_expected(session);
  for (plumb_result_values *a = session->results; a < session->results + session->result_count;
       a++) {
    if (!a->expected.type) continue;
    if (may_take_signedness(session, a)) a->expected.type = a->actual.type;
    a->theirs = plumb_converted(session->arena, &a->expected, PLUMB_F64);
    a->differs = !plumb_is_tolerated(session, &a->actual, &a->expected);
    if (!session->primary) session->primary = a;
  }
  plumb_choose_primary_result(session);
}

static void focus_on(plumb_session *session, const char *name, const plumb_tensor *actual,
                     const plumb_tensor *expected, bool is_reference) {
  if (!actual->type || !plumb_have_same_shape(actual, expected)) return;
  session->diagnosis->focus_is_reference = is_reference;
  session->diagnosis->focus = name;
  session->diagnosis->focus_actual = plumb_arena_copy(session->arena, actual, sizeof *actual);
  session->diagnosis->focus_expected = plumb_arena_copy(session->arena, expected, sizeof *expected);
}

static void point_at(plumb_session *session, const plumb_fault *fault) {
  session->diagnosis->node = fault->node;
  session->diagnosis->nodes = fault->nodes.items;
  session->diagnosis->node_count = fault->nodes.count;
  focus_on(session, fault->value->name, &fault->actual, &fault->exact, true);
  if (fault->nodes.count < 2) return;
  plumb_text text = {.arena = session->arena};
  for (size_t i = 0; i < fault->nodes.count && i < MAX_NODES_LISTED; i++)
    plumb_print(&text, "%s'%s'", i ? ", " : "", fault->nodes.items[i]);
  plumb_explain(session, "The nodes between it and the last correct values are %s%s.",
                plumb_string(&text), fault->nodes.count > MAX_NODES_LISTED ? " and more" : "");
}

static const char *or_unnamed(const char *node) { return node ? node : "(unnamed)"; }

static void describe_module_fault(plumb_session *session) {
  const plumb_fault *fault = &session->module.fault;
  session->diagnosis->dispatch = fault->value->dispatch;
  session->diagnosis->kernel = *fault->value->kernel ? fault->value->kernel : NULL;
  const char *who = session->diagnosis->kernel
                        ? plumb_format(session->arena, "Dispatch %lld (%s)",
                                       (long long)fault->value->dispatch, fault->value->kernel)
                        : "The module";
  plumb_explain(session,
                "%s differs from the reference at node '%s', given the same inputs. In '%s', %s.",
                who, or_unnamed(fault->node), fault->value->name, fault->detail);
  point_at(session, fault);
}

static bool try_stale_module(plumb_session *session) {
  if (!plumb_is_stale(session)) return false;
  (void)plumb_conclude_stale_module(session);
  if (session->module.fault.value) describe_module_fault(session);
  else
    plumb_explain(session,
                  "On these inputs, none of its values differs by more than rounding error.");
  return true;
}

static bool try_miscompile(plumb_session *session) {
  if (!session->module.fault.value) return false;
  plumb_require_same_weights(session);
  describe_module_fault(session);
  bool may_be_stale = session->imported.weight_files.count &&
                      !*plumb_model_describe(session->request.model)->graph_hash;
  if (may_be_stale)
    plumb_explain(
        session,
        "The module is too old to have a hash of its external weights, so compile it again "
        "to see whether those have changed.");
  else
    plumb_explain(session,
                  "This is a bug in Plumb: report it with the folder that --reproducer writes.");
  return plumb_conclude(session, PLUMB_VERDICT_MISCOMPILE);
}

// `subject` begins the figures' names, and `whose` their descriptions.
static double add_error_figures(plumb_session *session, const char *subject, const char *whose,
                                const plumb_tensor *x) {
  plumb_arena *arena = session->arena;
  plumb_distance distance = plumb_distance_between(x, &session->primary->exact);
  plumb_add_figure(session, plumb_format(arena, "%s_rms_error", subject), distance.rms,
                   plumb_format(arena, "%s RMS error against the f64 reference", whose));
  plumb_add_figure(session, plumb_format(arena, "%s_max_error", subject), distance.largest,
                   plumb_format(arena, "%s largest error against the f64 reference", whose));
  return distance.largest;
}

static void explain_errors(plumb_session *session) {
  const plumb_result_values *a = session->primary;
  focus_on(session, a->name, &a->ours, &a->theirs, !session->has_expected);
  if (!plumb_have_same_shape(&a->ours, &a->theirs) || a->actual.type != a->expected.type)
    plumb_explain(session, "Result '%s' is %s, and %s was expected.", a->name,
                  plumb_describe_tensor(session->arena, &a->actual),
                  plumb_describe_tensor(session->arena, &a->expected));
  if (!plumb_have_same_shape(&a->ours, &a->theirs) || !plumb_have_same_shape(&a->ours, &a->exact))
    return;
  plumb_measure_similarity(session, a);
  plumb_add_figure(session, "exact_rms",
                   plumb_magnitude_in(plumb_all_elements(&a->exact), &a->exact).rms,
                   "RMS of the f64 reference's result");
  double ours = add_error_figures(session, "plumb", "Plumb's", &a->ours);
  if (!session->has_expected) {
    plumb_explain(session, "Largest error in '%s' against an f64 reference: Plumb %.2g.", a->name,
                  ours);
    return;
  }
  double theirs = add_error_figures(session, "expected", "The expected values'", &a->theirs);
  plumb_explain(
      session,
      "Largest error in '%s' against an f64 reference: Plumb %.2g, your expected output %.2g.",
      a->name, ours, theirs);
}

static void explain_dispatches(plumb_session *session) {
  double count = 0, unbounded = 0;
  for (size_t i = 0; i < session->module.values.count; i++) {
    count += (double)session->module.values.items[i]->count;
    unbounded += (double)session->module.values.items[i]->unbounded;
  }
  plumb_add_figure(session, "elements_judged", count - unbounded,
                   "Elements of the module that were checked against a bound");
  plumb_add_figure(session, "elements_unbounded", unbounded,
                   "Elements whose bound is too loose to prove anything");
  if (session->trace.launches.count && !session->trace.snapshots.count)
    plumb_explain(session,
                  "The module is deterministic, but has no names for its intermediate values, so "
                  "only its results were compared.");
  else
    plumb_explain(
        session, "The module is deterministic, and each dispatch is within its error bound%s.",
        unbounded > count / 100
            ? plumb_format(
                  session->arena,
                  ", though for %.0f%% of the elements that bound is too loose to prove anything",
                  100 * unbounded / count)
            : "");
}

static bool has_result_without_expected(const plumb_session *session) {
  for (size_t i = 0; i < session->result_count; i++)
    if (!session->results[i].expected.type) return true;
  return false;
}

static bool explain_difference(plumb_session *session) {
  const plumb_result_values *a = session->primary;
  if (!a->differs) {
    plumb_explain(
        session, "Every result%s is within the tolerance%s.",
        has_result_without_expected(session) ? " that has an expected output" : "",
        session->has_expected ? "" : " of the reference, since no expected output was given");
    return plumb_conclude(session, PLUMB_VERDICT_MATCH);
  }
  if (plumb_shapes_disagree(a)) return session->has_expected && plumb_try_common_mistakes(session);
  if (plumb_try_narrowing(session)) return true;
  // An unstable model's noise would pass for rounding error, so that cause comes first.
  if (plumb_try_instability(session) || plumb_try_rounding(session)) return true;
  if (session->has_expected &&
      (plumb_try_state_type(session) || plumb_try_common_mistakes(session)))
    return true;
  return plumb_try_overflow(session) || plumb_try_quantization(session) ||
         (session->has_expected && plumb_try_precision(session)) ||
         (!plumb_quantizes(session) && plumb_try_quantization_loss(session, false));
}

static bool is_onnx(plumb_session *session) {
  plumb_bytes model = plumb_decoded_model(session->b, session->source.model);
  return plumb_detect_format(session->b, model) == PLUMB_FORMAT_ONNX;
}

static void conclude_unexplained(plumb_session *session) {
  const plumb_result_values *a = session->primary;
  bool ours_is_far =
      !plumb_shapes_disagree(a) && plumb_distance_between(&a->ours, &a->exact).rms >=
                                       plumb_distance_between(&a->theirs, &a->exact).rms;
  if (!session->has_expected || ours_is_far)
    plumb_explain(
        session,
        "No known cause fits. The model may amplify Plumb's rounding errors more than a naive "
        "evaluation's, or a dispatch may be wrong by less than its error bound.");
  else
    plumb_explain(
        session,
        "No known cause fits: either the expected values are wrong, or Plumb imports the "
        "model wrongly. The reference cannot show that, since it uses the same importer.");
  if (session->has_expected && !session->request.golden)
    plumb_explain(
        session,
        "To find the node, save the other runtime's intermediate values%s and give their "
        "folder as --golden-dir.",
        is_onnx(session) ? " (for ONNX Runtime, with plumb-golden-dir)" : " as NAME.npy,");
  (void)plumb_conclude(session, PLUMB_VERDICT_UNEXPLAINED);
}

// With no expected results, the golden values are all that there is to compare, so they decide the
// verdict.
static bool try_golden_values_alone(plumb_session *session) {
  if (!session->request.golden || session->has_expected) return false;
  if (!session->golden.values.count)
    plumb_stop(session->b, PLUMB_NOT_FOUND,
               "no golden value is named after a value of the model, and no expected output was "
               "given, so there is nothing to compare");
  if (!session->golden.fault.value) return false;
  plumb_explain(session, "Either the golden values are wrong, or Plumb imports the model wrongly.");
  return plumb_conclude(session, PLUMB_VERDICT_UNEXPLAINED);
}

static void explain_golden_values(plumb_session *session) {
  const plumb_fault *fault = &session->golden.fault;
  if (!session->golden.values.count) {
    plumb_explain(session, "No golden value is named after a value of the model.");
  } else if (!fault->value) {
    plumb_explain(session,
                  "Each of the %zu golden values agrees with the reference, given the golden "
                  "values before it.",
                  session->golden.values.count);
  } else {
    session->diagnosis->golden_node = fault->node;
    plumb_explain(session,
                  "The golden values first diverge from the reference at node '%s'. In '%s', %s.",
                  or_unnamed(fault->node), fault->value->name, fault->detail);
    if (session->diagnosis->verdict == PLUMB_VERDICT_UNEXPLAINED) point_at(session, fault);
  }
}

static void reach_verdict(plumb_session *session) {
  if (plumb_try_changed_signature(session, session->compiled)) return;
  if (session->request.flags & PLUMB_DIAGNOSE_SIGNATURE_ONLY) {
    plumb_explain(session, "The module's inputs and results are the model's.");
    (void)plumb_conclude(session, PLUMB_VERDICT_MATCH);
    return;
  }
  plumb_order_ports(session);
  list_results(session);
  if (!run_traced(session)) return;
  plumb_run_reference(session);
  if (plumb_try_nondeterminism(session)) return;
  plumb_rule_out(session, "Nondeterminism",
                 "No bit changes with poisoned memory, reordered dispatches or repeated runs%s.",
                 session->request.rethreaded ? ", nor with the number of threads" : "");
  plumb_compare_module_values(session);
  if (try_stale_module(session) || try_miscompile(session)) return;
  if (*plumb_model_describe(session->request.model)->source_hash)
    plumb_rule_out(session, "A stale module", "The module was compiled from this model.");
  plumb_rule_out(
      session, "A miscompile",
      "Each of the module's %zu values that could be compared is within its error bound.",
      session->module.values.count);
  compare_results(session);
  if (session->request.golden) plumb_compare_golden_values(session);
  if (!try_golden_values_alone(session) && !explain_difference(session))
    conclude_unexplained(session);
  plumb_mention_overflow(session);
  plumb_mention_narrowing(session);
  explain_errors(session);
  explain_dispatches(session);
  if (session->request.golden) explain_golden_values(session);
}

static void publish(plumb_session *session) {
  plumb_diagnosis *d = session->diagnosis;
  d->explanation = plumb_string(&session->explanation);
  d->figures = session->figures.items;
  d->figure_count = session->figures.count;
  d->ruled_out = (const plumb_ruled_out *const *)session->ruled_out.items;
  d->ruled_out_count = session->ruled_out.count;
  plumb_publish_drift(session);
  d->values = session->module.values.items;
  d->value_count = session->module.values.count;
  d->golden_values = session->golden.values.items;
  d->golden_value_count = session->golden.values.count;
  if (session->request.flags & PLUMB_DIAGNOSE_REPRODUCER)
    d->reproducer = plumb_make_reproducer(session);
}

static plumb_status diagnose_or_refuse(plumb_session *session,
                                       const plumb_diagnose_request *request,
                                       plumb_source *source) {
  jmp_buf escape;
  session->b->refusal.escape = &escape;
  if (setjmp(escape)) return session->b->refusal.status;
  read_request(session, request);
  plumb_read_sized(session->b, "plumb_source", session->request.source, source, sizeof *source);
  import(session, source);
  reach_verdict(session);
  publish(session);
  return PLUMB_OK;
}

plumb_status plumb_diagnose(const plumb_diagnose_request *request, plumb_diagnosis **out,
                            plumb_error *error) {
  plumb_visit visit = plumb_begin_visit();
  owned_diagnosis *owned = plumb_need(calloc(1, sizeof *owned));
  plumb_arena *arena = &owned->arena;
  owned->diagnosis.dispatch = -1;
  plumb_session session = {plumb_builder_create(arena), arena, .occurrences.arena = arena,
                           .diagnosis = &owned->diagnosis, .explanation.arena = arena};
  plumb_source source = {0};
  plumb_status status = diagnose_or_refuse(&session, request, &source);
  plumb_free_stores(&session.heap, true);
  plumb_end_visit(visit);
  *out = &owned->diagnosis;
  if (status == PLUMB_OK) return status;
  if (error) plumb_explain_refusal(error, source.path, session.b->refusal.message);
  plumb_diagnosis_close(*out);
  *out = NULL;
  return status;
}

void plumb_diagnosis_close(plumb_diagnosis *diagnosis) {
  if (!diagnosis) return;
  plumb_arena_free(&((owned_diagnosis *)diagnosis)->arena);
  free(diagnosis);
}
