// precision.c: whether the expected values' error has the size and the pattern of a narrower type.
//
// No emulation reproduces a deep model: tiny differences flip the rounding of its activations. But
// every implementation rounds the weights alike, so that part of the error is a fingerprint.
#include <math.h>

#include "diagnose/session.h"

#define MIN_CORRELATION 0.5
// A lower correlation is enough if every expected value is also exact in the type, since that does
// not happen by chance.
#define MIN_CORRELATION_IF_STORED 0.25
enum { SIZE_FACTOR = 3, STANDARD_DEVIATIONS = 5, MIN_STORED_ELEMENTS = 8 };

typedef struct candidate {
  const ref_format *format;
  // Values are stored in the type. Otherwise only the operands of matmuls are rounded to it.
  bool stores;
  bool stored, reproduces;
  double size_ratio, correlation;
} candidate;

static bool holds_all(const ref_format *format, const plumb_tensor *x) {
  const double *values = x->data;
  for (int64_t i = 0, count = plumb_element_count(x); i < count; i++)
    if (plumb_abs_diff(plumb_round_to(format, values[i]), values[i]) != 0) return false;
  return true;
}

static bool covers_error_in(plumb_session *session, const plumb_result_values *a, plumb_subset s,
                            const plumb_tensor *emulated) {
  plumb_distance limit = plumb_distance_in(s, emulated, &a->exact);
  double factor = SIZE_FACTOR;
  if (!plumb_is_all_elements(s)) {
    // The largest few elements decide a subset's norm, so it varies more than the whole's.
    factor *= s.count < PLUMB_FEW_ELEMENTS ? 4 : 2;
    limit = plumb_max_distance(limit, plumb_rounding_noise(session, a, s));
  }
  limit.largest *= 2;  // The largest of many errors varies more than their mean.
  return plumb_is_within(plumb_distance_in(s, &a->theirs, &a->exact), factor, limit);
}

static bool covers_every_error(plumb_session *session, const plumb_tensor *emulated) {
  for (size_t i = 0; i < session->result_count; i++) {
    const plumb_result_values *a = &session->results[i];
    if (!a->differs) continue;
    // An emulation with no error is no evidence. Nor are expected values that are unrelated to the
    // exact ones, such as the zeros that f16 makes of a tiny result.
    if (plumb_distance_between(&emulated[i], &a->exact).largest == 0 ||
        plumb_expected_is_unrelated(session, a))
      return false;
    const plumb_subsets *subsets = plumb_subsets_of(session, a);
    for (size_t k = 0; k < subsets->count; k++)
      if (!covers_error_in(session, a, subsets->items[k], &emulated[i])) return false;
  }
  return true;
}

static bool fits(plumb_session *session, candidate *c) {
  const plumb_result_values *a = session->primary;
  const ref_format *format = c->format, *stored = c->stores ? format : NULL;
  const char *stage = plumb_format(session->arena, "emulating %s", format->name);
  ref_arithmetic throughout = {.stored = stored, .matmul_operands = format};
  const plumb_tensor *whole = plumb_emulate(session, stage, throughout, NULL);
  if (!whole) return false;
  const plumb_tensor *emulated = &whole[a - session->results];
  // Every implementation rounds a mask, and the values that it absorbs, in the same way. So those
  // elements are no evidence of the type.
  plumb_subset s = plumb_ordinary_elements(session, a);
  c->size_ratio = plumb_distance_in(s, &a->theirs, &a->exact).rms /
                  plumb_distance_in(s, emulated, &a->exact).rms;
  plumb_add_figure(session, format->name, "size_ratio", c->size_ratio);
  if (c->size_ratio * 2 * SIZE_FACTOR < 1 || !covers_every_error(session, whole)) return false;
  c->reproduces = plumb_reproduces(a, emulated);
  c->correlation = plumb_correlation_in(s, &a->theirs, emulated, &a->exact);
  ref_arithmetic weights = {.stored = stored, .matmul_operands = format, .only_weights = true};
  const plumb_tensor *part = c->reproduces ? NULL : plumb_emulate(session, stage, weights, NULL);
  if (part)
    c->correlation =
        fmax(c->correlation,
             plumb_correlation_in(s, &a->theirs, &part[a - session->results], &a->exact));
  plumb_add_figure(session, format->name, "correlation", c->correlation);
  double count = (double)s.count;
  if (c->reproduces) return true;
  if (c->stored) return c->correlation >= MIN_CORRELATION_IF_STORED;
  // Fisher's transformation makes the correlation of unrelated errors normal.
  return c->correlation >= MIN_CORRELATION && count > 3 &&
         atanh(fmin(c->correlation, 1)) * sqrt(count - 3) >= STANDARD_DEVIATIONS;
}

static void explain(plumb_session *session, const candidate *c) {
  const char *name = session->diagnosis->precision = c->format->name;
  plumb_explain(session, "The expected values were computed in %s.", name);
  if (c->stored) plumb_explain(session, "Each of them is exactly representable in that type.");
  if (c->reproduces) plumb_explain(session, "Emulating that type reproduces them.");
  else
    plumb_explain(
        session,
        "Their error is %.2g times as large as that of an emulation, and has a correlation "
        "of %.2f with the error that rounding to %s causes.",
        c->size_ratio, c->correlation, name);
  plumb_explain(session, "Regenerate them in full precision%s.",
                c->stores ? "" : " (in PyTorch, turn off allow_tf32 for both matmul and cudnn)");
  plumb_suggest_tolerance(session);
}

bool plumb_try_precision(plumb_session *session) {
  const plumb_result_values *a = session->primary;
  if (!plumb_is_float(a->actual.type) || plumb_quantizes(session)) return false;
  candidate candidates[] = {{&plumb_bf16, true}, {&plumb_f16, true}, {&plumb_tf32}}, *best = NULL;
  for (candidate *c = candidates; c < candidates + PLUMB_COUNT(candidates); c++) {
    if (c->format->precision >= plumb_format_of(a->actual.type)->precision) continue;
    c->stored = c->stores && plumb_ordinary_elements(session, a).count >= MIN_STORED_ELEMENTS &&
                holds_all(c->format, &a->theirs) && !holds_all(c->format, &a->ours);
    if (!fits(session, c)) continue;
    if (!best || c->stored || c->correlation > best->correlation) best = c;
    if (c->stored) break;
  }
  if (!best) return false;
  explain(session, best);
  return plumb_conclude(session, PLUMB_VERDICT_GOLDEN_PRECISION);
}
