// precision.c: whether the expected values' error has the size and the pattern of a narrower type.
//
// No emulation reproduces a deep model: tiny differences flip the rounding of its activations. But
// every implementation rounds the weights alike, so that part of the error is a fingerprint.
#include <math.h>

#include "diagnose/inquiry.h"

#define LEAST_CORRELATION 0.5
// Enough when every expected value also fits the type, which chance does not bring about.
#define LEAST_CORRELATION_IF_STORED 0.25
enum { SIZE_FACTOR = 3, STANDARD_DEVIATIONS = 5, LEAST_STORED = 8 };

typedef struct candidate {
  const ref_format *format;
  bool stores;  // It holds every value, and not only the factors of products.
  bool stored, reproduces;
  double size_ratio, correlation;
} candidate;

static bool holds_all(const ref_format *format, const plumb_tensor *x) {
  const double *values = x->data;
  for (int64_t i = 0, count = plumb_element_count(x); i < count; i++)
    if (plumb_gap(plumb_round_to(format, values[i]), values[i]) != 0) return false;
  return true;
}

static bool covers_error_in(plumb_inquiry *q, const plumb_answer *a, plumb_subset s,
                            const plumb_tensor *emulated) {
  plumb_distance limit = plumb_distance_in(s, emulated, &a->exact);
  double factor = SIZE_FACTOR;
  if (!plumb_is_whole(s)) {
    // The largest few elements decide a subset's norm, so it varies more than the whole's.
    factor *= s.count < PLUMB_FEW_ELEMENTS ? 4 : 2;
    limit = plumb_farther(limit, plumb_rounding_noise(q, a, s));
  }
  limit.largest *= 2;  // The largest of many errors varies more than their mean.
  return plumb_is_within(plumb_distance_in(s, &a->golden, &a->exact), factor, limit);
}

static bool covers_every_error(plumb_inquiry *q, const plumb_tensor *emulated) {
  for (size_t i = 0; i < q->answer_count; i++) {
    const plumb_answer *a = &q->answers[i];
    if (!a->differs) continue;
    // Zeros are what f16 makes of a tiny result, and are no evidence of anything.
    if (plumb_distance_between(&emulated[i], &a->exact).largest == 0 ||
        plumb_expected_is_unrelated(q, a))
      return false;
    const plumb_subsets *subsets = plumb_subsets_of(q, a);
    for (size_t k = 0; k < subsets->count; k++)
      if (!covers_error_in(q, a, subsets->items[k], &emulated[i])) return false;
  }
  return true;
}

static bool fits(plumb_inquiry *q, candidate *c) {
  const plumb_answer *a = q->lead;
  const ref_format *format = c->format, *stored = c->stores ? format : NULL;
  const char *stage = plumb_format(q->arena, "emulating %s", format->name);
  ref_arithmetic throughout = {.stored = stored, .factors = format};
  const plumb_tensor *whole = plumb_emulate(q, stage, throughout, NULL);
  if (!whole) return false;
  const plumb_tensor *emulated = &whole[a - q->answers];
  // Any program rounds a mask, and what it absorbs, alike. That says nothing about the rest.
  plumb_subset s = plumb_ordinary_elements(q, a);
  c->size_ratio = plumb_distance_in(s, &a->golden, &a->exact).rms /
                  plumb_distance_in(s, emulated, &a->exact).rms;
  plumb_note_figure(q, format->name, "size_ratio", c->size_ratio);
  if (c->size_ratio * 2 * SIZE_FACTOR < 1 || !covers_every_error(q, whole)) return false;
  c->reproduces = plumb_reproduces(a, emulated);
  c->correlation = plumb_correlation_in(s, &a->golden, emulated, &a->exact);
  ref_arithmetic weights = {.stored = stored, .factors = format, .only_weights = true};
  const plumb_tensor *part = c->reproduces ? NULL : plumb_emulate(q, stage, weights, NULL);
  if (part)
    c->correlation =
        fmax(c->correlation, plumb_correlation_in(s, &a->golden, &part[a - q->answers], &a->exact));
  plumb_note_figure(q, format->name, "correlation", c->correlation);
  double count = (double)s.count;
  if (c->reproduces) return true;
  if (c->stored) return c->correlation >= LEAST_CORRELATION_IF_STORED;
  // Fisher's transformation makes the correlation of unrelated errors normal.
  return c->correlation >= LEAST_CORRELATION && count > 3 &&
         atanh(fmin(c->correlation, 1)) * sqrt(count - 3) >= STANDARD_DEVIATIONS;
}

static void explain(plumb_inquiry *q, const candidate *c) {
  const char *name = q->diagnosis->precision = c->format->name;
  plumb_say(q, "The expected values were computed in %s.", name);
  if (c->stored) plumb_say(q, "Each of them fits that type.");
  if (c->reproduces) plumb_say(q, "An emulation of it reproduces them.");
  else
    plumb_say(q,
              "Their error is %.2g times as large as that of an emulation, and has a correlation "
              "of %.2f with the error that rounding to %s causes.",
              c->size_ratio, c->correlation, name);
  plumb_say(q, "Make them again in full precision%s.",
            c->stores ? "" : " (in PyTorch, turn off allow_tf32 for both matmul and cudnn)");
  plumb_justify_tolerance(q);
}

bool plumb_try_precision(plumb_inquiry *q) {
  const plumb_answer *a = q->lead;
  if (!plumb_is_float(a->actual.type) || plumb_quantizes(q)) return false;
  candidate candidates[] = {{&plumb_bf16, true}, {&plumb_f16, true}, {&plumb_tf32}}, *best = NULL;
  for (candidate *c = candidates; c < candidates + PLUMB_COUNT(candidates); c++) {
    if (c->format->digits >= plumb_format_of(a->actual.type)->digits) continue;
    c->stored = c->stores && plumb_ordinary_elements(q, a).count >= LEAST_STORED &&
                holds_all(c->format, &a->golden) && !holds_all(c->format, &a->ours);
    if (!fits(q, c)) continue;
    if (!best || c->stored || c->correlation > best->correlation) best = c;
    if (c->stored) break;
  }
  if (!best) return false;
  explain(q, best);
  return plumb_conclude(q, PLUMB_VERDICT_GOLDEN_PRECISION);
}
