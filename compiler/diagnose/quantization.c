// quantization.c: whether another way of rounding to quantised values explains the difference.
#include <inttypes.h>
#include <math.h>

#include "diagnose/session.h"

enum { FLIP_TRIALS = 4, FLIP_FACTOR = 2 };
// The RMS of this many errors varies little, so it gets a tighter limit.
enum { MANY_ELEMENTS = 256 };
#define FLIP_FACTOR_FOR_MANY 1.5
// A near-tie can round either way by chance. So a rule that changes only near-ties must change this
// many before it is named as the cause.
enum { MIN_CONVINCING_FLIPS = 10 };
// A rule is tried only if the difference is this many times the noise of its emulation.
enum { RULE_NOISE_RATIO = 4 };
#define GRID_TOLERANCE 0.05  // In steps.

typedef struct rule {
  ref_ties ties;
  const char *cause, *description;
} rule;

static const rule rules[] = {
    {REF_TIES_AWAY, "ties-away", "ties are rounded away from zero"},
    {REF_TIES_UP, "ties-up", "ties are rounded up"},
    {REF_TIES_TOWARD_ZERO, "ties-toward-zero", "ties are rounded toward zero"},
    {REF_ROUND_TWICE, "double-rounding",
     "each accumulator is rounded twice, after a fixed-point multiplication and after a shift"},
    {REF_RECIPROCAL, "reciprocal", "values are multiplied by the reciprocal of the scale"},
    {REF_TRUNCATE, "truncation", "values are truncated, and not rounded"},
};

static const char near_ties_flipped[] = "Quantised values that lie near a tie";

static const char *name_first(plumb_session *session, MlirOperation op) {
  const char *node = session->diagnosis->node = plumb_node_of(session->b, op);
  return node ? node : "";
}

// Whether `results` reproduce every result that differs. If the naive evaluation does so too, the
// emulated rule is not the cause.
static bool reproduces_all(const plumb_session *session, const plumb_tensor *results) {
  for (size_t i = 0; i < session->result_count; i++) {
    const plumb_result_values *a = &session->results[i];
    if (a->differs && (!plumb_reproduces(a, &results[i]) ||
                       (session->naive && plumb_reproduces(a, &session->naive[i]))))
      return false;
  }
  return true;
}

// Whether the rule changes a result that differs even if it leaves every near-tie alone.
static bool matters_beyond_near_ties(plumb_session *session, const rule *r) {
  const plumb_tensor *results =
      plumb_emulate(session, "excluding near-ties",
                    (ref_arithmetic){.ties = r->ties, .spares_near_ties = true}, NULL);
  for (size_t i = 0; results && i < session->result_count; i++) {
    const plumb_result_values *a = &session->results[i];
    if (a->differs && plumb_distance_between(&results[i], &a->exact).largest > 0) return true;
  }
  return !results;
}

static void explain_near_ties(plumb_session *session, ref_outcome flips) {
  session->diagnosis->cause = "near-ties";
  plumb_add_figure(session, "near_ties_flipped", (double)flips.changed, near_ties_flipped);
  plumb_explain(session,
                "Some values lie so near a tie that f32 rounding error decides which way they are "
                "quantised (%" PRId64
                " of them, the first at node '%s'). Both sides may be following "
                "the specification.",
                flips.changed, name_first(session, flips.first_changed));
}

static bool try_rule(plumb_session *session, const rule *r) {
  ref_outcome outcome;
  const plumb_tensor *results =
      plumb_emulate(session, plumb_format(session->arena, "emulating %s", r->cause),
                    (ref_arithmetic){.computed = &plumb_f64, .ties = r->ties}, &outcome);
  if (!results || !outcome.changed || !reproduces_all(session, results)) return false;
  if (outcome.changed < MIN_CONVINCING_FLIPS && !matters_beyond_near_ties(session, r)) {
    explain_near_ties(session, outcome);
    plumb_explain(session, "Rounding them the other way reproduces the expected values.");
    return true;
  }
  session->diagnosis->cause = r->cause;
  plumb_add_figure(session, "codes_changed", (double)outcome.changed,
                   "Quantised values that the other rule changes");
  plumb_explain(session,
                "The expected values are reproduced if %s. That changes %" PRId64
                " quantised values, the first at node '%s'.",
                r->description, outcome.changed, name_first(session, outcome.first_changed));
  plumb_explain(
      session,
      "Plumb follows the specification, which rounds the exact quotient once, with ties to "
      "even; the expected values do not.");
  return true;
}

static void note_rescale(plumb_builder *b, MlirOperation op, void *present) {
  *(plumb_rescales *)present |= plumb_class_of_rescale(b, op);
}

static bool has_same_bits(const plumb_session *session, const plumb_tensor *results) {
  for (size_t i = 0; i < session->result_count; i++) {
    const plumb_result_values *a = &session->results[i];
    if (a->expected.type && (!plumb_have_same_shape(&results[i], &a->theirs) ||
                             plumb_distance_between(&results[i], &a->theirs).largest != 0))
      return false;
  }
  return true;
}

// The value of --rescale-rounding that changes these of the model's rescales, and the fewest
// others.
static const char *rounding_flag_for(plumb_rescales rescales, plumb_rescales present) {
  const plumb_single_rounding *best = NULL;
  for (size_t i = 0; i < PLUMB_SINGLE_ROUNDING_COUNT; i++) {
    const plumb_single_rounding *row = &plumb_single_roundings[i];
    if ((row->rescales & present) == rescales && (!best || row->rescales < best->rescales))
      best = row;
  }
  return best ? best->name : NULL;
}

static bool try_rounding_once(plumb_session *session, plumb_rescales rescales, const char *where,
                              const char *flag) {
  ref_outcome outcome;
  const plumb_tensor *results =
      plumb_emulate(session, plumb_format(session->arena, "rounding once %s", where),
                    (ref_arithmetic){.computed = &plumb_f64, .round_once = rescales}, &outcome);
  if (!results || !outcome.changed || !reproduces_all(session, results)) return false;
  session->diagnosis->cause = "single-rounding";
  plumb_add_figure(session, "rescales_changed", (double)outcome.changed,
                   "Rescales that single rounding affects");
  plumb_explain(session,
                "The expected values are reproduced%s by single rounding %s, which affects %" PRId64
                " rescales, the first at node '%s'.",
                has_same_bits(session, results) ? " bit for bit" : "", where, outcome.changed,
                name_first(session, outcome.first_changed));
  plumb_explain(session,
                "The model asks for double rounding there, and Plumb follows it. To round as the "
                "expected values do, compile with --rescale-rounding=%s.",
                flag);
  return true;
}

static bool try_single_roundings(plumb_session *session) {
  plumb_rescales present = PLUMB_NO_RESCALES;
  plumb_walk(session->b, session->function, note_rescale, &present);
  session->b->loc = mlirLocationUnknownGet(session->b->context);
  unsigned tried = 1 << PLUMB_NO_RESCALES;  // A bit for each set of classes.
  for (size_t i = 0; i < PLUMB_SINGLE_ROUNDING_COUNT; i++) {
    plumb_rescales rescales = plumb_single_roundings[i].rescales & present;
    if (!(tried >> rescales & 1) &&
        try_rounding_once(session, rescales, plumb_single_roundings[i].where,
                          rounding_flag_for(rescales, present)))
      return true;
    tried |= 1 << rescales;
  }
  return false;
}

// The results of emulations that flip near-ties: first all of them, and then random halves.
typedef struct flip_trials {
  const plumb_tensor *results[FLIP_TRIALS];
  size_t count;
} flip_trials;

static plumb_distance flip_error_in(plumb_session *session, const flip_trials *trials,
                                    const plumb_result_values *a, plumb_subset s) {
  plumb_distance flip_error = plumb_rounding_noise(session, a, s);
  for (size_t i = 0; i < trials->count; i++)
    flip_error = plumb_max_distance(
        flip_error, plumb_distance_in(s, &trials->results[i][a - session->results], &a->exact));
  return flip_error;
}

static bool is_within_flip_error(plumb_session *session, const flip_trials *trials,
                                 const plumb_result_values *a, plumb_subset s) {
  plumb_distance flip_error = flip_error_in(session, trials, a, s);
  plumb_distance worse_side = plumb_max_distance(plumb_distance_in(s, &a->ours, &a->exact),
                                                 plumb_distance_in(s, &a->theirs, &a->exact));
  // The flips may all lie in other elements, and then these may have only rounding error.
  if (plumb_is_rounding_error_in(session, a, s)) return true;
  return plumb_is_within(worse_side, FLIP_FACTOR, flip_error) &&
         (s.count < MANY_ELEMENTS || worse_side.rms <= FLIP_FACTOR_FOR_MANY * flip_error.rms);
}

static bool flips_explain_all(plumb_session *session, const flip_trials *trials) {
  for (const plumb_result_values *a = session->results;
       a < session->results + session->result_count; a++) {
    if (!a->differs) continue;
    const plumb_subsets *subsets = plumb_subsets_of(session, a);
    for (size_t k = 0; k < subsets->count; k++)
      if (!is_within_flip_error(session, trials, a, subsets->items[k])) return false;
    if ((subsets->items[0].count >= MANY_ELEMENTS && plumb_expected_is_unrelated(session, a)) ||
        !plumb_expected_is_within_bounds(session, a, trials->results, trials->count))
      return false;
  }
  return true;
}

// Flipping a random half of the near-ties will not do so much more than flipping them all.
static bool is_far_beyond_flips(plumb_session *session, const flip_trials *trials) {
  const plumb_result_values *a = session->primary;
  plumb_subset s = plumb_ordinary_elements(session, a);
  return s.count >= MANY_ELEMENTS && trials->count &&
         plumb_distance_in(s, &a->theirs, &a->exact).rms >
             FLIP_FACTOR * FLIP_FACTOR * flip_error_in(session, trials, a, s).rms;
}

static bool try_near_ties(plumb_session *session) {
  flip_trials trials = {0};
  ref_outcome all = {0}, outcome;
  bool explained = false;
  for (uint64_t seed = 0; seed < FLIP_TRIALS && !explained; seed++) {
    const plumb_tensor *results =
        plumb_emulate(session, "flipping near-ties",
                      (ref_arithmetic){.ties = REF_FLIP_NEAR_TIES, .seed = seed}, &outcome);
    if (!seed) all = outcome;
    if (!all.changed) return false;
    if (results) trials.results[trials.count++] = results;
    explained = flips_explain_all(session, &trials);
    if (is_far_beyond_flips(session, &trials)) break;
  }
  plumb_distance flip_error = flip_error_in(session, &trials, session->primary,
                                            plumb_ordinary_elements(session, session->primary));
  plumb_add_figure(session, "near_ties_rms_error", flip_error.rms,
                   "RMS effect of rounding the values near a tie the other way");
  plumb_add_figure(session, "near_ties_max_error", flip_error.largest,
                   "Largest effect of rounding them the other way");
  if (!explained) {
    plumb_add_figure(session, "near_ties_flipped", (double)all.changed, near_ties_flipped);
    plumb_rule_out(session, "Another way of rounding quantised values",
                   "Rounding the %" PRId64
                   " values that are near a tie the other way moves the result by %.2g in RMS, "
                   "which does not cover the difference.",
                   all.changed, flip_error.rms);
    return false;
  }
  explain_near_ties(session, all);
  plumb_explain(
      session,
      "Flipping them moves the result by up to %.2g, and both sides are within twice that.",
      flip_error.largest);
  return true;
}

static bool is_float_matmul(plumb_builder *b, MlirOperation op) {
  plumb_op_kind kind = plumb_kind_of(b, op);
  return (kind == PLUMB_OP_CONTRACT || kind == PLUMB_OP_CONV) &&
         plumb_is_float(plumb_type_of(b, plumb_result(op)));
}

// The rules are emulated on top of the naive evaluation. If the order of its float sums flips so
// many values that it does not even reproduce Plumb, it will reproduce no other implementation.
static bool can_emulate_rules(plumb_session *session) {
  const plumb_result_values *a = session->primary;
  const plumb_tensor *naive = plumb_naive_result(session, a);
  if (!naive || !plumb_has_operation(session, is_float_matmul)) return true;
  double noise = plumb_distance_between(naive, &a->ours).rms;
  return isfinite(noise) &&
         noise * RULE_NOISE_RATIO <= plumb_distance_between(&a->theirs, &a->ours).rms;
}

static bool try_rounding_rules(plumb_session *session, bool may_reproduce) {
  bool found = may_reproduce && try_single_roundings(session);
  if (!found && !plumb_quantizes(session)) return false;
  bool tries_rules = may_reproduce && !found && can_emulate_rules(session);
  for (size_t i = 0; tries_rules && !found && i < PLUMB_COUNT(rules); i++)
    found = try_rule(session, &rules[i]);
  if (!found && !try_near_ties(session)) return false;
  plumb_suggest_tolerance(session);
  return plumb_conclude(session, PLUMB_VERDICT_QUANTIZATION_STEP);
}

typedef enum grid { NO_GRID, ON_GRID, OFF_GRID } grid;

// A dequantised result has values that lie whole steps apart. So have those of any implementation
// of the quantised model, however it rounds, and those of the float model do not.
static grid grid_of_expected(plumb_session *session) {
  const plumb_result_values *a = session->primary;
  int64_t count = plumb_element_count(&a->ours), off = 0;
  if (count < PLUMB_FEW_ELEMENTS) return NO_GRID;
  double *ours = plumb_copy_tensor(session->arena, &a->ours).data, step = INFINITY;
  const double *theirs = a->theirs.data;
  for (int64_t i = 0; i < count; i++)
    if (!isfinite(ours[i])) return NO_GRID;
  plumb_sort_reals(ours, count);
  for (int64_t i = 1; i < count; i++)
    if (ours[i] > ours[i - 1]) step = fmin(step, ours[i] - ours[i - 1]);
  if (isinf(step) || (ours[count - 1] - ours[0]) / step > UINT16_MAX) return NO_GRID;
  for (int64_t i = 0; i < count; i++) {
    if (fabs(remainder(ours[i] - ours[0], step)) > GRID_TOLERANCE * step) return NO_GRID;
    off += fabs(remainder(theirs[i] - ours[0], step)) > GRID_TOLERANCE * step;
  }
  // Values that a ReLU has made zero lie on the grid in any model.
  return !off ? ON_GRID : off > count / 8 ? OFF_GRID : NO_GRID;
}

// In a deep model, flipped values soon add as much noise as quantising the activations does, and
// so could pass for the loss. The loss therefore comes first wherever the evidence tells them
// apart.
bool plumb_try_quantization(plumb_session *session) {
  if (!session->has_expected || !plumb_quantizes(session))
    return try_rounding_rules(session, session->has_expected);
  switch (grid_of_expected(session)) {
    case ON_GRID: return try_rounding_rules(session, true);
    case OFF_GRID:
      return plumb_try_quantization_loss(session, false) || try_rounding_rules(session, false);
    default:
      return plumb_try_quantization_loss(session, true) || try_rounding_rules(session, true) ||
             plumb_try_quantization_loss(session, false);
  }
}
