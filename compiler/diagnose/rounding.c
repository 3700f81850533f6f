// rounding.c: whether both sides are about as near the exact results as a naive evaluation in the
// model's own types is.
//
// The expected values must pass two tests, since neither is enough alone. The naive evaluation's
// error is realistic at any depth, but it is only one sample, so it must be pooled over elements of
// similar magnitude. The worst-case bound applies to each element by itself, but it grows with
// every layer.
#include <math.h>

#include "diagnose/session.h"

// How many times the noise an error may be. A few elements are a poor sample of the noise, and so
// is a subset, whose largest few decide its norm. They get a wider limit, though less so in bf16,
// where 32 times the noise would be as large as the values.
enum { FACTOR = 8, FACTOR_FOR_FEW = 32, FACTOR_FOR_FEW_IN_BF16 = 12 };
// One layer of Winograd's convolution can lose this much more than a direct sum.
enum { FACTOR_FOR_WINOGRAD = 64 };
// In a quantised model, noise above this many roundings comes from a quantised value that flipped.
enum { MAX_QUANTIZED_ROUNDINGS = 64 };
#define TINY_RESULT 1e-3
enum { FAR_BELOW = 1024 };

static bool is_round(plumb_builder *b, MlirOperation op) {
  return plumb_kind_of(b, op) == PLUMB_OP_MAP && plumb_get_fn(b, op) == PLUMB_ROUND;
}

bool plumb_quantizes(plumb_session *session) { return plumb_has_operation(session, is_round); }

static plumb_distance roundings_of(plumb_session *session, const plumb_result_values *result,
                                   plumb_subset s, double count) {
  const ref_format *format = plumb_result_format(session, result);
  if (!format) return (plumb_distance){0};
  plumb_distance size = plumb_magnitude_in(s, &result->exact);
  return (plumb_distance){plumb_rounding_error(format, count, size.rms),
                          plumb_rounding_error(format, count, size.largest)};
}

// For an f64 model the naive evaluation is the reference itself, and shows no noise. So this
// measures the noise in f32, and scales it down.
static plumb_distance noise_of_f64(plumb_session *session, size_t index, plumb_subset s) {
  if (!session->in_f32)
    session->in_f32 =
        plumb_emulate(session, "emulating f32", (ref_arithmetic){.computed = &plumb_f32}, NULL);
  if (!session->in_f32) return (plumb_distance){0};
  plumb_distance noise =
      plumb_distance_in(s, &session->in_f32[index], &session->results[index].exact);
  double scale = plumb_f64.roundoff / plumb_f32.roundoff;
  if (!isfinite(noise.largest)) return (plumb_distance){0};
  return (plumb_distance){noise.rms * scale, noise.largest * scale};
}

const plumb_tensor *plumb_naive_result(plumb_session *session, const plumb_result_values *result) {
  const char *allowed = plumb_model_describe(session->request.model)->precision;
  plumb_emulation naive = {
      .stage = "emulating the model's own precision",
      .arithmetic = {.computed = &plumb_f64, .matmul_operands = plumb_format_named(allowed)},
      .sketches = &session->naive_sketches};
  if (!session->has_tried_naive) session->naive = plumb_run_emulation(session, &naive, NULL);
  session->has_tried_naive = true;
  return session->naive ? &session->naive[result - session->results] : NULL;
}

plumb_distance plumb_rounding_noise(plumb_session *session, const plumb_result_values *result,
                                    plumb_subset s) {
  const plumb_tensor *naive = plumb_naive_result(session, result);
  size_t index = (size_t)(result - session->results);
  plumb_distance noise = naive ? plumb_distance_in(s, naive, &result->exact) : (plumb_distance){0};
  if (result->actual.type == PLUMB_F64 && noise.largest == 0)
    noise = noise_of_f64(session, index, s);
  if (!plumb_is_all_elements(s)) {
    // The large elements are left out, but another runtime's error may still be of their size.
    const ref_format *format = plumb_result_format(session, result);
    double atol = plumb_other_runtime_atol(format, &result->exact) / FACTOR_FOR_FEW;
    noise = plumb_max_distance(noise, (plumb_distance){atol, atol});
  }
  return plumb_max_distance(noise, roundings_of(session, result, s, 1));
}

// Other runtimes compute these by polynomials, tables or transforms, whose error is not relative to
// each element.
static bool is_approximated_elsewhere(plumb_builder *b, MlirOperation op) {
  if (plumb_kind_of(b, op) == PLUMB_OP_CONV) return true;
  if (plumb_kind_of(b, op) != PLUMB_OP_MAP) return false;
  plumb_fn fn = plumb_get_fn(b, op);
  return (fn >= PLUMB_EXP && fn <= PLUMB_ATANH) || fn == PLUMB_POW || fn == PLUMB_ATAN2;
}

bool plumb_expected_is_within_bounds(plumb_session *session, const plumb_result_values *result,
                                     const plumb_tensor *const *emulations, size_t count) {
  if (!session->has_expected) return true;
  const ref_format *format = plumb_result_format(session, result);
  const double *bounds = plumb_bounds_of(session, result);
  const double *exact = result->exact.data, *expected = result->theirs.data;
  double atol = plumb_has_operation(session, is_approximated_elsewhere)
                    ? plumb_other_runtime_atol(format, &result->exact)
                    : 0;
  for (int64_t i = 0, end = plumb_element_count(&result->exact); i < end; i++) {
    double bound = bounds[i];
    for (size_t k = 0; k < count && !isnan(bound); k++) {
      const double *emulated = emulations[k][result - session->results].data;
      bound = fmax(bound, plumb_abs_diff(emulated[i], exact[i]));
    }
    if (format)
      bound =
          PLUMB_OTHER_RUNTIME_FACTOR * (bound + plumb_rounding_error(format, 1, fabs(exact[i])));
    if (plumb_abs_diff(expected[i], exact[i]) > bound + atol) return false;
  }
  return true;
}

bool plumb_is_rounding_error_in(plumb_session *session, const plumb_result_values *a,
                                plumb_subset s) {
  if (!plumb_is_float(a->actual.type)) return false;
  plumb_distance noise = plumb_rounding_noise(session, a, s);
  // In a quantised model the naive evaluation may flip a quantised value. That is not rounding
  // noise, so the noise is capped below it.
  plumb_distance limit = roundings_of(
      session, a, plumb_without_masks(plumb_all_elements(&a->exact)), MAX_QUANTIZED_ROUNDINGS);
  limit = plumb_max_distance(limit, roundings_of(session, a, s, MAX_QUANTIZED_ROUNDINGS));
  if (plumb_quantizes(session) && !plumb_is_within(noise, 1, limit))
    noise = (plumb_distance){limit.rms / FACTOR, limit.largest / FACTOR};
  double factor = FACTOR;
  if (s.count < PLUMB_FEW_ELEMENTS || !plumb_is_all_elements(s))
    factor =
        plumb_result_format(session, a) == &plumb_bf16 ? FACTOR_FOR_FEW_IN_BF16 : FACTOR_FOR_FEW;
  plumb_distance ours = plumb_distance_in(s, &a->ours, &a->exact);
  plumb_distance theirs = plumb_distance_in(s, &a->theirs, &a->exact);
  return plumb_is_within(ours, session->trace.uses_winograd ? FACTOR_FOR_WINOGRAD : factor,
                         noise) &&
         (plumb_is_within(theirs, factor, noise) || plumb_is_within(theirs, 2, ours));
}

bool plumb_is_meant_to_be_zero(double error, double size) {
  return !(error > TINY_RESULT && error < size * FAR_BELOW);
}

// Where rounding destroys the values, as in a row that a mask has absorbed, any number is within
// the noise. So an expected value there must at least be near one of the evaluations. A result that
// is tiny, or far below its own noise, is meant to be zero, and is exempt.
static bool has_arbitrary_value(plumb_session *session, const plumb_result_values *a) {
  if (!session->naive) return false;
  const double *theirs = a->theirs.data, *ours = a->ours.data, *exact = a->exact.data;
  const double *naive = session->naive[a - session->results].data;
  double typical = plumb_magnitude_in(plumb_all_elements(&a->exact), &a->exact).rms;
  for (int64_t i = 0, count = plumb_element_count(&a->exact); i < count; i++) {
    double size = fmax(typical, fabs(exact[i]));
    double nearest =
        fmin(plumb_abs_diff(theirs[i], exact[i]),
             fmin(plumb_abs_diff(theirs[i], ours[i]), plumb_abs_diff(theirs[i], naive[i])));
    if (nearest > size / 4 && !plumb_is_meant_to_be_zero(nearest, size)) return true;
  }
  return false;
}

static bool is_only_rounded(plumb_session *session, const plumb_result_values *a) {
  if (!plumb_is_float(a->actual.type)) return false;
  const plumb_subsets *subsets = plumb_subsets_of(session, a);
  for (size_t i = 0; i < subsets->count; i++)
    if (!plumb_is_rounding_error_in(session, a, subsets->items[i])) return false;
  return !has_arbitrary_value(session, a) && plumb_expected_is_within_bounds(session, a, NULL, 0);
}

// Results that differ only by rounding need no other cause, even if some others do.
bool plumb_try_rounding(plumb_session *session) {
  for (plumb_result_values *a = session->results; a < session->results + session->result_count; a++)
    if (a->differs && is_only_rounded(session, a)) a->differs = false;
  plumb_choose_primary_result(session);
  plumb_distance noise = plumb_rounding_noise(session, session->primary,
                                              plumb_ordinary_elements(session, session->primary));
  plumb_add_figure(session, "plain_rms_error", noise.rms, "A naive evaluation's RMS error");
  plumb_add_figure(session, "plain_max_error", noise.largest, "A naive evaluation's largest error");
  if (session->primary->differs) {
    const plumb_result_values *a = session->primary;
    plumb_rule_out(
        session, "Rounding error",
        "The two sides differ by up to %.2g, and a naive evaluation in the model's own types is "
        "off "
        "by up to %.2g.",
        plumb_distance_in(plumb_ordinary_elements(session, a), &a->ours, &a->theirs).largest,
        noise.largest);
    return false;
  }
  plumb_explain(session,
                "The difference is rounding error: a naive evaluation in the model's own types "
                "also differs from an f64 reference, by up to %.2g.",
                noise.largest);
  plumb_suggest_tolerance(session);
  return plumb_conclude(session, PLUMB_VERDICT_ROUNDING);
}
