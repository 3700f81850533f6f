// rounding.c: whether both sides are about as near the exact results as a plain evaluation in the
// model's own types is.
//
// No one test is both tight and true to each element, so the expected values must pass two. The
// error of the plain evaluation is tight at any depth, but it is only a sample, which must be
// pooled over elements of like size. The worst-case bound is each element's own, but grows with
// every layer.
#include <math.h>

#include "diagnose/inquiry.h"

// A few elements show little of the noise, and nor does a subset, whose largest few decide its
// norm. They get more room, but less in bf16, where 32 times the noise would be as large as the
// values.
enum { FACTOR = 8, FACTOR_FOR_FEW = 32, FACTOR_FOR_FEW_IN_BF16 = 12 };
// One layer of Winograd's convolution can lose this much more than a direct sum.
enum { FACTOR_FOR_TILES = 64 };
// In a quantised model, noise above this many roundings comes from a quantised value that flipped.
enum { MOST_QUANTIZED_ROUNDINGS = 64 };
#define TINY_RESULT 1e-3
enum { FAR_BELOW = 1024 };

static bool is_round(plumb_builder *b, MlirOperation op) {
  return plumb_kind_of(b, op) == PLUMB_OP_MAP && plumb_get_fn(b, op) == PLUMB_ROUND;
}

bool plumb_quantizes(plumb_inquiry *q) { return plumb_has_operation(q, is_round); }

static plumb_distance roundings_of(const plumb_answer *answer, plumb_subset s, double count) {
  const ref_format *format = plumb_format_of(answer->actual.type);
  if (!format) return (plumb_distance){0};
  plumb_distance size = plumb_size_in(s, &answer->exact);
  return (plumb_distance){plumb_rounding_error(format, count, size.rms),
                          plumb_rounding_error(format, count, size.largest)};
}

// In f64 the plain evaluation is the reference itself, so that in f32 is scaled down.
static plumb_distance noise_of_f64(plumb_inquiry *q, size_t index, plumb_subset s) {
  if (!q->single)
    q->single = plumb_emulate(q, "emulating f32", (ref_arithmetic){.computed = &plumb_f32}, NULL);
  if (!q->single) return (plumb_distance){0};
  plumb_distance noise = plumb_distance_in(s, &q->single[index], &q->answers[index].exact);
  double scale = plumb_f64.roundoff / plumb_f32.roundoff;
  if (!isfinite(noise.largest)) return (plumb_distance){0};
  return (plumb_distance){noise.rms * scale, noise.largest * scale};
}

const plumb_tensor *plumb_plain_result(plumb_inquiry *q, const plumb_answer *answer) {
  const char *allowed = plumb_model_describe(q->request.model)->precision;
  ref_arithmetic plain = {.computed = &plumb_f64, .factors = plumb_format_named(allowed)};
  if (!q->plain) q->plain = plumb_emulate(q, "emulating the model's own precision", plain, NULL);
  return q->plain ? &q->plain[answer - q->answers] : NULL;
}

plumb_distance plumb_rounding_noise(plumb_inquiry *q, const plumb_answer *answer, plumb_subset s) {
  const plumb_tensor *plain = plumb_plain_result(q, answer);
  size_t index = (size_t)(answer - q->answers);
  plumb_distance noise = plain ? plumb_distance_in(s, plain, &answer->exact) : (plumb_distance){0};
  if (answer->actual.type == PLUMB_F64 && noise.largest == 0) noise = noise_of_f64(q, index, s);
  if (!plumb_is_whole(s)) {
    // The large elements are left out, but another runtime's error may still be of their size.
    const ref_format *format = plumb_format_of(answer->actual.type);
    double least = plumb_foreign_leeway(format, &answer->exact) / FACTOR_FOR_FEW;
    noise = plumb_farther(noise, (plumb_distance){least, least});
  }
  return plumb_farther(noise, roundings_of(answer, s, 1));
}

// Other runtimes compute these by polynomials, tables or transforms, whose error is not relative to
// each element.
static bool is_approximated_elsewhere(plumb_builder *b, MlirOperation op) {
  if (plumb_kind_of(b, op) == PLUMB_OP_CONV) return true;
  if (plumb_kind_of(b, op) != PLUMB_OP_MAP) return false;
  plumb_fn fn = plumb_get_fn(b, op);
  return (fn >= PLUMB_EXP && fn <= PLUMB_ATANH) || fn == PLUMB_POW || fn == PLUMB_ATAN2;
}

bool plumb_expected_is_within_bounds(plumb_inquiry *q, const plumb_answer *answer,
                                     const plumb_tensor *const *emulations, size_t count) {
  if (!q->has_expected) return true;
  const ref_format *format = plumb_format_of(answer->actual.type);
  const double *bounds = plumb_bounds_of(q, answer);
  const double *exact = answer->exact.data, *expected = answer->golden.data;
  double leeway = plumb_has_operation(q, is_approximated_elsewhere)
                      ? plumb_foreign_leeway(format, &answer->exact)
                      : 0;
  for (int64_t i = 0, end = plumb_element_count(&answer->exact); i < end; i++) {
    double bound = bounds[i];
    for (size_t k = 0; k < count && !isnan(bound); k++) {
      const double *emulated = emulations[k][answer - q->answers].data;
      bound = fmax(bound, plumb_gap(emulated[i], exact[i]));
    }
    if (format)
      bound = PLUMB_FOREIGN_FACTOR * (bound + plumb_rounding_error(format, 1, fabs(exact[i])));
    if (plumb_gap(expected[i], exact[i]) > bound + leeway) return false;
  }
  return true;
}

bool plumb_is_only_rounded_in(plumb_inquiry *q, const plumb_answer *a, plumb_subset s) {
  if (!plumb_is_float(a->actual.type)) return false;
  plumb_distance noise = plumb_rounding_noise(q, a, s);
  // A flipped quantised value is no rounding noise. Only the flips are taken out.
  plumb_distance most =
      roundings_of(a, plumb_without_masks(plumb_whole_of(&a->exact)), MOST_QUANTIZED_ROUNDINGS);
  most = plumb_farther(most, roundings_of(a, s, MOST_QUANTIZED_ROUNDINGS));
  if (plumb_quantizes(q) && !plumb_is_within(noise, 1, most))
    noise = (plumb_distance){most.rms / FACTOR, most.largest / FACTOR};
  double factor = FACTOR;
  if (s.count < PLUMB_FEW_ELEMENTS || !plumb_is_whole(s))
    factor = a->actual.type == PLUMB_BF16 ? FACTOR_FOR_FEW_IN_BF16 : FACTOR_FOR_FEW;
  plumb_distance ours = plumb_distance_in(s, &a->ours, &a->exact);
  plumb_distance theirs = plumb_distance_in(s, &a->golden, &a->exact);
  return plumb_is_within(ours, q->trace.has_tiles ? FACTOR_FOR_TILES : factor, noise) &&
         (plumb_is_within(theirs, factor, noise) || plumb_is_within(theirs, 2, ours));
}

// Where rounding leaves nothing of the values, as in a row that a mask has absorbed, any number is
// within the noise. An expected value that is near none of the evaluations is then no more than a
// guess. A result that is tiny, or far below its own noise, is meant to be zero, and is exempt.
static bool has_arbitrary_value(plumb_inquiry *q, const plumb_answer *a) {
  if (!q->plain) return false;
  const double *golden = a->golden.data, *ours = a->ours.data, *exact = a->exact.data;
  const double *plain = q->plain[a - q->answers].data;
  double typical = plumb_size_in(plumb_whole_of(&a->exact), &a->exact).rms;
  for (int64_t i = 0, count = plumb_element_count(&a->exact); i < count; i++) {
    double size = fmax(typical, fabs(exact[i]));
    double nearest = fmin(plumb_gap(golden[i], exact[i]),
                          fmin(plumb_gap(golden[i], ours[i]), plumb_gap(golden[i], plain[i])));
    if (nearest > TINY_RESULT && nearest > size / 4 && nearest < size * FAR_BELOW) return true;
  }
  return false;
}

static bool is_only_rounded(plumb_inquiry *q, const plumb_answer *a) {
  if (!plumb_is_float(a->actual.type)) return false;
  const plumb_subsets *subsets = plumb_subsets_of(q, a);
  for (size_t i = 0; i < subsets->count; i++)
    if (!plumb_is_only_rounded_in(q, a, subsets->items[i])) return false;
  return !has_arbitrary_value(q, a) && plumb_expected_is_within_bounds(q, a, NULL, 0);
}

// Results that differ only by rounding need no other cause, even if some others do.
bool plumb_try_rounding(plumb_inquiry *q) {
  for (plumb_answer *a = q->answers; a < q->answers + q->answer_count; a++)
    if (a->differs && is_only_rounded(q, a)) a->differs = false;
  plumb_choose_lead(q);
  plumb_distance noise = plumb_rounding_noise(q, q->lead, plumb_ordinary_elements(q, q->lead));
  plumb_note_figure(q, "plain", "rms_error", noise.rms);
  plumb_note_figure(q, "plain", "max_error", noise.largest);
  if (q->lead->differs) return false;
  plumb_say(q,
            "The difference is rounding error: a plain evaluation in the model's own types differs "
            "from an f64 reference by up to %.2g too.",
            noise.largest);
  plumb_justify_tolerance(q);
  return plumb_conclude(q, PLUMB_VERDICT_ROUNDING);
}
