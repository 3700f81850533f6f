// quantization.c: whether another way of rounding to codes explains the difference.
#include <inttypes.h>

#include "diagnose/inquiry.h"

enum { FLIP_TRIALS = 4, SPREAD_FACTOR = 2 };
// The mean of this many errors varies little, and is held to less.
enum { MANY = 256 };
#define SPREAD_FACTOR_FOR_MANY 1.5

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

static bool try_rule(plumb_inquiry *q, const rule *r) {
  ref_outcome outcome;
  const plumb_tensor *results =
      plumb_emulate(q, plumb_format(q->arena, "emulating %s", r->cause),
                    (ref_arithmetic){.computed = &plumb_f64, .ties = r->ties}, &outcome);
  if (!results || !outcome.changed || !reproduces_all(q, results)) return false;
  q->diagnosis->cause = r->cause;
  plumb_note_figure(q, "codes", "changed", (double)outcome.changed);
  plumb_say(q,
            "The expected values are reproduced if %s. That changes %" PRId64
            " codes, the first at node '%s'.",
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

static bool is_within_spread(const plumb_inquiry *q, const plumb_distance *spreads) {
  for (size_t i = 0; i < q->answer_count; i++) {
    const plumb_answer *a = &q->answers[i];
    if (!a->differs) continue;
    plumb_distance farther = plumb_farther(plumb_distance_between(&a->ours, &a->exact),
                                           plumb_distance_between(&a->golden, &a->exact));
    if (spreads[i].largest == 0 || !plumb_is_within(farther, SPREAD_FACTOR, spreads[i]))
      return false;
    if (plumb_element_count(&a->exact) >= MANY &&
        farther.rms > SPREAD_FACTOR_FOR_MANY * spreads[i].rms)
      return false;
  }
  return true;
}

static bool try_spread(plumb_inquiry *q) {
  plumb_distance *spreads = PLUMB_NEW(q->arena, plumb_distance, q->answer_count);
  for (size_t i = 0; i < q->answer_count; i++)
    if (q->answers[i].differs) spreads[i] = plumb_rounding_noise(q, &q->answers[i]);
  ref_outcome all = {0}, outcome;
  bool within = false;
  for (uint64_t seed = 0; seed < FLIP_TRIALS && !within; seed++) {
    const plumb_tensor *results =
        plumb_emulate(q, "flipping near-ties",
                      (ref_arithmetic){.ties = REF_FLIP_NEAR_TIES, .seed = seed}, &outcome);
    if (!seed) all = outcome;
    if (!all.changed) return false;
    for (size_t i = 0; results && i < q->answer_count; i++)
      spreads[i] =
          plumb_farther(spreads[i], plumb_distance_between(&results[i], &q->answers[i].exact));
    within = is_within_spread(q, spreads);
  }
  plumb_distance spread = spreads[q->lead - q->answers];
  plumb_note_figure(q, "near_ties", "flipped", (double)all.changed);
  plumb_note_figure(q, "near_ties", "rms_error", spread.rms);
  plumb_note_figure(q, "near_ties", "max_error", spread.largest);
  if (!within) return false;
  q->diagnosis->cause = "near-ties";
  plumb_say(q,
            "%" PRId64
            " values lie so near a tie that f32 rounding decides their code, the first at node "
            "'%s'. Flipping them moves the result by up to %.2g, and both sides are within twice "
            "that spread. Either side may be following the specification.",
            all.changed, name_first(q, all.first_changed), spread.largest);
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
