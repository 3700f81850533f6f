// quantization.c: whether another way of rounding to quantised values explains the difference.
#include <inttypes.h>

#include "diagnose/inquiry.h"

enum { FLIP_TRIALS = 4, SPREAD_FACTOR = 2 };
// The mean of this many errors varies little, and is held to less.
enum { MANY = 256 };
#define SPREAD_FACTOR_FOR_MANY 1.5
// A near-tie falls either way by chance, so it takes this many that all follow a rule to show it.
enum { LEAST_CONVINCING_FLIPS = 10 };

typedef struct rule {
  ref_ties ties;
  const char *cause, *description;
} rule;

static const rule rules[] = {
    {REF_TIES_AWAY, "ties-away", "ties are rounded away from zero"},
    {REF_TIES_UP, "ties-up", "ties are rounded up"},
    {REF_TIES_TOWARD_ZERO, "ties-toward-zero", "ties are rounded toward zero"},
    {REF_ROUND_TWICE, "double-rounding",
     "each scaled sum is rounded twice, after a fixed-point product and after a shift"},
    {REF_RECIPROCAL, "reciprocal", "values are multiplied by the reciprocal of the scale"},
    {REF_TRUNCATE, "truncation", "values are truncated, and not rounded"},
};

static const char *name_first(plumb_inquiry *q, MlirOperation op) {
  const char *node = q->diagnosis->node = plumb_node_of(q->b, op);
  return node ? node : "";
}

// The rule must be what brings it about, and not the plain evaluation that carries it.
static bool reproduces_all(const plumb_inquiry *q, const plumb_tensor *results) {
  for (size_t i = 0; i < q->answer_count; i++) {
    const plumb_answer *a = &q->answers[i];
    if (a->differs &&
        (!plumb_reproduces(a, &results[i]) || (q->plain && plumb_reproduces(a, &q->plain[i]))))
      return false;
  }
  return true;
}

// Whether the rule changes a result that differs even if it leaves every near-tie alone.
static bool matters_beyond_near_ties(plumb_inquiry *q, const rule *r) {
  const plumb_tensor *results =
      plumb_emulate(q, "setting near-ties aside",
                    (ref_arithmetic){.ties = r->ties, .spares_near_ties = true}, NULL);
  for (size_t i = 0; results && i < q->answer_count; i++) {
    const plumb_answer *a = &q->answers[i];
    if (a->differs && plumb_distance_between(&results[i], &a->exact).largest > 0) return true;
  }
  return !results;
}

static void blame_near_ties(plumb_inquiry *q, ref_outcome flips) {
  q->diagnosis->cause = "near-ties";
  plumb_note_figure(q, "near_ties", "flipped", (double)flips.changed);
  plumb_say(q,
            "Some values lie so near a tie that f32 rounding error decides which way they are "
            "quantised (%" PRId64
            " of them, the first at node '%s'). Both sides may be following "
            "the specification.",
            flips.changed, name_first(q, flips.first_changed));
}

static bool try_rule(plumb_inquiry *q, const rule *r) {
  ref_outcome outcome;
  const plumb_tensor *results =
      plumb_emulate(q, plumb_format(q->arena, "emulating %s", r->cause),
                    (ref_arithmetic){.computed = &plumb_f64, .ties = r->ties}, &outcome);
  if (!results || !outcome.changed || !reproduces_all(q, results)) return false;
  if (outcome.changed < LEAST_CONVINCING_FLIPS && !matters_beyond_near_ties(q, r)) {
    blame_near_ties(q, outcome);
    plumb_say(q, "Rounding them the other way reproduces the expected values.");
    return true;
  }
  q->diagnosis->cause = r->cause;
  plumb_note_figure(q, "codes", "changed", (double)outcome.changed);
  plumb_say(q,
            "The expected values are reproduced if %s. That changes %" PRId64
            " quantised values, the first at node '%s'.",
            r->description, outcome.changed, name_first(q, outcome.first_changed));
  plumb_say(q,
            "Plumb follows the specification, which rounds the exact quotient once, with ties to "
            "even; the expected values do not.");
  return true;
}

// TOSA's converters round twice wherever TFLite did. Its successors round once in some places.
static const struct {
  ref_rescales rescales;
  const char *where;
} single_roundings[] = {
    {REF_AFTER_DENSE | REF_AFTER_CONV, "after each convolution or dense layer"},
    {REF_AFTER_DENSE, "after each dense layer"},
    {REF_AFTER_DENSE | REF_AFTER_CONV | REF_ELSEWHERE, "in every rescale"},
};

static void note_rescale(plumb_builder *b, MlirOperation op, void *present) {
  *(ref_rescales *)present |= plumb_class_of_rescale(b, op);
}

static bool has_same_bits(const plumb_inquiry *q, const plumb_tensor *results) {
  for (size_t i = 0; i < q->answer_count; i++) {
    const plumb_answer *a = &q->answers[i];
    if (a->expected.type && (!plumb_have_one_shape(&results[i], &a->golden) ||
                             plumb_distance_between(&results[i], &a->golden).largest != 0))
      return false;
  }
  return true;
}

static bool try_rounding_once(plumb_inquiry *q, ref_rescales rescales, const char *where) {
  ref_outcome outcome;
  const plumb_tensor *results =
      plumb_emulate(q, plumb_format(q->arena, "rounding once %s", where),
                    (ref_arithmetic){.computed = &plumb_f64, .round_once = rescales}, &outcome);
  if (!results || !outcome.changed || !reproduces_all(q, results)) return false;
  q->diagnosis->cause = "single-rounding";
  plumb_note_figure(q, "rescales", "changed", (double)outcome.changed);
  plumb_say(q,
            "The expected values are reproduced%s by single rounding %s, which concerns %" PRId64
            " rescales, the first at node '%s'.",
            has_same_bits(q, results) ? " bit for bit" : "", where, outcome.changed,
            name_first(q, outcome.first_changed));
  plumb_say(q, "The model asks for double rounding there, and Plumb follows it.");
  return true;
}

static bool try_single_roundings(plumb_inquiry *q) {
  ref_rescales present = REF_NO_RESCALES;
  plumb_walk(q->b, q->function, note_rescale, &present);
  q->b->loc = mlirLocationUnknownGet(q->b->context);
  unsigned tried = 1 << REF_NO_RESCALES;  // A bit for each set of classes.
  for (size_t i = 0; i < PLUMB_COUNT(single_roundings); i++) {
    ref_rescales rescales = single_roundings[i].rescales & present;
    if (!(tried >> rescales & 1) && try_rounding_once(q, rescales, single_roundings[i].where))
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

static plumb_distance spread_in(plumb_inquiry *q, const flip_trials *trials, const plumb_answer *a,
                                plumb_subset s) {
  plumb_distance spread = plumb_rounding_noise(q, a, s);
  for (size_t i = 0; i < trials->count; i++)
    spread =
        plumb_farther(spread, plumb_distance_in(s, &trials->results[i][a - q->answers], &a->exact));
  return spread;
}

static bool is_within_spread(plumb_inquiry *q, const flip_trials *trials, const plumb_answer *a,
                             plumb_subset s) {
  plumb_distance spread = spread_in(q, trials, a, s);
  plumb_distance farther = plumb_farther(plumb_distance_in(s, &a->ours, &a->exact),
                                         plumb_distance_in(s, &a->golden, &a->exact));
  // The flips may all lie in other elements, and then these may have only rounding error.
  if (plumb_is_only_rounded_in(q, a, s)) return true;
  return plumb_is_within(farther, SPREAD_FACTOR, spread) &&
         (s.count < MANY || farther.rms <= SPREAD_FACTOR_FOR_MANY * spread.rms);
}

static bool flips_explain_all(plumb_inquiry *q, const flip_trials *trials) {
  for (const plumb_answer *a = q->answers; a < q->answers + q->answer_count; a++) {
    if (!a->differs) continue;
    const plumb_subsets *subsets = plumb_subsets_of(q, a);
    for (size_t k = 0; k < subsets->count; k++)
      if (!is_within_spread(q, trials, a, subsets->items[k])) return false;
    if ((subsets->items[0].count >= MANY && plumb_expected_is_unrelated(q, a)) ||
        !plumb_expected_is_within_bounds(q, a, trials->results, trials->count))
      return false;
  }
  return true;
}

static bool try_spread(plumb_inquiry *q) {
  flip_trials trials = {0};
  ref_outcome all = {0}, outcome;
  bool explained = false;
  for (uint64_t seed = 0; seed < FLIP_TRIALS && !explained; seed++) {
    const plumb_tensor *results =
        plumb_emulate(q, "flipping near-ties",
                      (ref_arithmetic){.ties = REF_FLIP_NEAR_TIES, .seed = seed}, &outcome);
    if (!seed) all = outcome;
    if (!all.changed) return false;
    if (results) trials.results[trials.count++] = results;
    explained = flips_explain_all(q, &trials);
  }
  plumb_distance spread = spread_in(q, &trials, q->lead, plumb_ordinary_elements(q, q->lead));
  plumb_note_figure(q, "near_ties", "rms_error", spread.rms);
  plumb_note_figure(q, "near_ties", "max_error", spread.largest);
  if (!explained) {
    plumb_note_figure(q, "near_ties", "flipped", (double)all.changed);
    return false;
  }
  blame_near_ties(q, all);
  plumb_say(q,
            "Flipping them moves the result by up to %.2g, and both sides are within twice that.",
            spread.largest);
  return true;
}

bool plumb_try_quantization(plumb_inquiry *q) {
  bool found = q->has_expected && try_single_roundings(q);
  if (!found && !plumb_quantizes(q)) return false;
  for (size_t i = 0; q->has_expected && !found && i < PLUMB_COUNT(rules); i++)
    found = try_rule(q, &rules[i]);
  if (!found && !try_spread(q)) return false;
  plumb_justify_tolerance(q);
  return plumb_conclude(q, PLUMB_VERDICT_QUANTIZATION_STEP);
}
