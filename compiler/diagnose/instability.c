// instability.c: whether the model amplifies rounding errors so much that no two correct
// implementations agree, and at which node.
//
// The evidence is the naive evaluation, which is correct by construction: it too must be far from
// the f64 result, and both sides no more than a few times as far. The node is found by walking back
// from the result, always to the operand with the largest relative error.
#include <math.h>

#include "diagnose/session.h"

// A result is unstable if rounding moves it by this share of its RMS, which in f32 is 17,000
// roundings. Deep stable models stay a hundred times below that. A narrow type must also lose
// PLUMB_NEGLIGIBLE_ROUNDINGS roundings, or half of the result.
#define MIN_RELATIVE_NOISE 1e-3
#define MAX_REQUIRED_NOISE 0.5
// Each side's error may be this many times the naive evaluation's.
enum { FACTOR = 4, FACTOR_FOR_FEW = 12 };
#define WIDESPREAD_NOISE 0.1  // The median error over the median magnitude.
// A node amplifies if its relative error is this many times that of its operands.
enum { MIN_GAIN = 16, MAX_AMPLIFIERS = 8 };

// A named value on the path from the inputs to the result.
typedef struct step {
  const char *node;
  double error, before;  // Relative: its own, and that of the step before it.
  bool rounds;           // It is computed by rounding to whole numbers.
  bool reads_masks;
} step;
typedef PLUMB_LIST(step) steps;
typedef PLUMB_LIST(MlirValue) value_queue;

static void push_operands(plumb_builder *b, value_queue *queue, MlirOperation op) {
  for (size_t i = 0; i < plumb_operand_count(op); i++)
    PLUMB_PUSH(b->arena, *queue, plumb_operand(op, i));
}

// What x is computed from. The result of a branch or a loop comes from what its regions yield, and
// a carried value from the loop's operands.
static void push_sources(plumb_builder *b, value_queue *queue, MlirValue x) {
  MlirOperation op = plumb_producer(x);
  push_operands(b, queue, op.ptr ? op : mlirBlockGetParentOperation(plumb_block_of(x)));
  for (int region = 0; op.ptr && region < plumb_region_count(op); region++)
    push_operands(b, queue, mlirBlockGetTerminator(plumb_body(op, region)));
}

static double error_of(plumb_session *session, MlirValue x) {
  const char *name = plumb_producer(x).ptr ? plumb_get_origin(session->b, x).name : NULL;
  return name ? plumb_drift_of(session, &session->naive_sketches, name) : NAN;
}

// Among the nearest named values that x is computed from, the one with the largest error, or a null
// value. It completes `s`, which is x's step.
static MlirValue worst_source(plumb_session *session, MlirValue x, step *s) {
  plumb_builder *b = session->b;
  plumb_table seen = {.arena = b->arena};
  value_queue queue = {0};
  MlirValue worst = {0};
  PLUMB_PUSH(b->arena, queue, x);
  for (size_t i = 0; i < queue.count; i++) {
    MlirValue y = queue.items[i];
    void **visited = plumb_table_at_pointer(&seen, y.ptr);
    if (*visited) continue;
    *visited = s;
    double error = i ? error_of(session, y) : NAN;
    if (isnan(error)) {
      s->rounds |= plumb_is_map(b, y, PLUMB_ROUND);
      push_sources(b, &queue, y);
      continue;
    }
    s->reads_masks |= plumb_holds_masks(session, plumb_get_origin(b, y).name);
    if (error > s->before) {
      s->before = error;
      worst = y;
    }
  }
  return worst;
}

// From the result backwards. `error` is the result's.
static steps path_to(plumb_session *session, double error) {
  MlirOperation yield = mlirBlockGetTerminator(plumb_body(session->function, 0));
  MlirValue x = plumb_operand(yield, (size_t)(session->primary - session->results));
  steps path = {0};
  for (x = plumb_strip_views(session->b, x); x.ptr;) {
    step s = {.node = plumb_node_of(session->b, plumb_producer(x)), .error = error};
    x = worst_source(session, x, &s);
    error = s.before;
    if (s.node) PLUMB_PUSH(session->arena, path, s);
  }
  return path;
}

static bool amplifies(const step *s, const ref_format *format) {
  return s->error >= MIN_GAIN * fmax(s->before, format->roundoff);
}

// Quantised values that round the other way are `quantization-step`, and the logits that a mask
// absorbs are `rounding`.
static bool has_other_verdict(const step *s, const ref_format *format) {
  return (s->rounds && s->error > 2 * s->before) || (s->reads_masks && amplifies(s, format));
}

// The amplifier that leaves the largest error. If there is none, the error grows over many nodes,
// and this is the one at which it reaches `threshold` for good.
static const step *worst_step(steps path, const ref_format *format, double threshold) {
  const step *worst = NULL;
  for (const step *s = path.items; s < path.items + path.count; s++)
    if (amplifies(s, format) && s->error >= threshold / MIN_GAIN &&
        (!worst || s->error > worst->error))
      worst = s;
  for (const step *s = path.items; !worst && s < path.items + path.count; s++)
    if (s->before < threshold) worst = s;
  return worst;
}

// Whether x has a NaN where the f64 result has none.
static bool has_nans(const plumb_result_values *a, const plumb_tensor *x) {
  const double *values = x->data, *exact = a->exact.data;
  for (int64_t i = 0, count = plumb_element_count(x); i < count; i++)
    if (isnan(values[i]) && !isnan(exact[i])) return true;
  return false;
}

static const char *describe_error(plumb_session *session, plumb_subset s, const plumb_tensor *x) {
  const plumb_result_values *a = session->primary;
  if (has_nans(a, x)) return "has NaNs";
  return plumb_format(
      session->arena, "is off by %.3g%%",
      100 * plumb_distance_in(s, x, &a->exact).rms / plumb_magnitude_in(s, &a->exact).rms);
}

// The naive evaluation as a sample of the noise. A NaN has no size, so Plumb's element stands in
// for it. Where that is a NaN too, any value is covered, and so the expected one stands in.
static plumb_tensor noise_sample(plumb_session *session, const plumb_result_values *a) {
  plumb_tensor sample = plumb_copy_tensor(session->arena, plumb_naive_result(session, a));
  double *x = sample.data;
  const double *ours = a->ours.data, *theirs = a->theirs.data, *exact = a->exact.data;
  for (int64_t i = 0, count = plumb_element_count(&sample); i < count; i++)
    if (isnan(x[i]) && !isnan(exact[i])) x[i] = isnan(ours[i]) ? theirs[i] : ours[i];
  return sample;
}

// Whether the naive evaluation has NaNs, and a side does too.
static bool shares_nans(plumb_session *session, const plumb_result_values *a) {
  return has_nans(a, plumb_naive_result(session, a)) &&
         (has_nans(a, &a->ours) || has_nans(a, &a->theirs));
}

// The median of |x - origin|, or of |x| if `origin` is NULL.
static double median_distance(const plumb_tensor *x, const plumb_tensor *origin) {
  plumb_arena arena = {0};
  int64_t count = plumb_element_count(x);
  double *gaps = plumb_copy_tensor(&arena, x).data;
  for (int64_t i = 0; i < count; i++)
    gaps[i] = plumb_abs_diff(gaps[i], origin ? ((const double *)origin->data)[i] : 0);
  plumb_sort_reals(gaps, count);
  double median = gaps[count / 2];
  plumb_arena_free(&arena);
  return median;
}

// Once most elements have lost all their digits, the worst errors have no typical size: an `exp`
// may make them anything. Only the medians can then be compared.
static bool is_as_noisy_throughout(const plumb_result_values *a, const plumb_tensor *sample) {
  if (plumb_element_count(sample) < PLUMB_FEW_ELEMENTS) return false;
  double noise = median_distance(sample, &a->exact);
  return noise > WIDESPREAD_NOISE * median_distance(&a->exact, NULL) &&
         median_distance(&a->theirs, &a->exact) <= FACTOR * noise;
}

static bool covers_all(plumb_session *session) {
  for (size_t i = 0; i < session->result_count; i++) {
    const plumb_result_values *a = &session->results[i];
    if (!a->differs) continue;
    if (has_nans(a, &a->theirs) && (shares_nans(session, a) || has_nans(a, &a->ours))) continue;
    double factor = plumb_element_count(&a->exact) < PLUMB_FEW_ELEMENTS ? FACTOR_FOR_FEW : FACTOR;
    plumb_tensor sample = noise_sample(session, a);
    if (!plumb_is_covered(session, a, &a->exact, &sample, factor) &&
        !is_as_noisy_throughout(a, &sample))
      return false;
  }
  return true;
}

static void name_nodes(plumb_session *session, steps path, const step *worst,
                       const ref_format *format) {
  plumb_diagnosis *d = session->diagnosis;
  const char **nodes = PLUMB_NEW(session->arena, const char *, MAX_AMPLIFIERS);
  d->node = nodes[d->node_count++] = worst->node;
  d->nodes = nodes;
  if (amplifies(worst, format))
    plumb_explain(session, "The relative error jumps from %.2g to %.2g at node '%s'.",
                  worst->before, worst->error, worst->node);
  else
    plumb_explain(session, "The relative error grows over many nodes, and reaches %.2g at '%s'.",
                  worst->error, worst->node);
  plumb_text others = {.arena = session->arena};
  for (size_t i = path.count; i-- > 0 && d->node_count < MAX_AMPLIFIERS;) {
    const step *s = &path.items[i];
    if (s == worst || !amplifies(s, format) ||
        s->error < PLUMB_NEGLIGIBLE_ROUNDINGS * format->roundoff)
      continue;
    plumb_print(&others, "%s'%s' (to %.2g)", others.length ? ", " : "", s->node, s->error);
    nodes[d->node_count++] = s->node;
  }
  if (others.length) plumb_explain(session, "It also jumps at %s.", plumb_string(&others));
}

bool plumb_try_instability(plumb_session *session) {
  const plumb_result_values *a = session->primary;
  plumb_subset elements = plumb_without_masks(plumb_all_elements(&a->exact));
  const plumb_tensor *naive =
      plumb_is_float(a->actual.type) ? plumb_naive_result(session, a) : NULL;
  if (!naive) return false;
  const ref_format *format = plumb_narrowest_format(session, session->primary);
  double threshold = fmax(MIN_RELATIVE_NOISE,
                          fmin(PLUMB_NEGLIGIBLE_ROUNDINGS * format->roundoff, MAX_REQUIRED_NOISE));
  plumb_tensor sample = noise_sample(session, a);
  plumb_distance noise = plumb_distance_in(elements, &sample, &a->exact);
  double size = plumb_magnitude_in(elements, &a->exact).rms, relative = noise.rms / size;
  if (shares_nans(session, a)) {
    relative = 1;
  } else if (!(relative >= threshold) || (plumb_is_meant_to_be_zero(noise.largest, size) &&
                                          plumb_is_meant_to_be_zero(noise.rms, size))) {
    plumb_rule_out(session, "A model that amplifies rounding",
                   "A naive evaluation is within %.2g of the f64 result, whose RMS is %.2g.",
                   noise.largest, size);
    return false;
  }
  steps path = path_to(session, relative);
  const step *worst = worst_step(path, format, threshold);
  for (size_t i = 0; i < path.count; i++)
    if (has_other_verdict(&path.items[i], format)) return false;
  if (!worst || !covers_all(session)) {
    plumb_rule_out(session, "A model that amplifies rounding",
                   "The model does amplify it: a naive evaluation %s. But your expected output %s, "
                   "and that noise does not cover its every element.",
                   describe_error(session, elements, naive),
                   describe_error(session, elements, &a->theirs));
    return false;
  }
  plumb_add_figure(session, "amplification", relative / format->roundoff,
                   "How many roundings the naive evaluation's error amounts to");
  plumb_explain(session,
                "The model amplifies rounding errors on these inputs. Against the RMS of the f64 "
                "result, a naive evaluation in the model's own types %s, and Plumb's result %s.",
                describe_error(session, elements, naive),
                describe_error(session, elements, &a->ours));
  if (session->has_expected)
    plumb_explain(session, "Your expected output %s.",
                  describe_error(session, elements, &a->theirs));
  name_nodes(session, path, worst, format);
  const char *first_nan = plumb_first_nan(session, &session->module.sketches);
  if (first_nan) plumb_explain(session, "Plumb first stores a NaN at node '%s'.", first_nan);
  plumb_explain(
      session,
      "No two implementations need agree here. Rewrite that computation in a stable form, "
      "or compare the results by a measure that tolerates it.");
  return plumb_conclude(session, PLUMB_VERDICT_UNSTABLE);
}
