// rounding.c: whether both sides are about as near the exact results as a plain evaluation in the
// model's own types is.
#include <math.h>

#include "diagnose/inquiry.h"

// A result with few elements shows little of the noise, so it gets more room.
enum { FACTOR = 8, FACTOR_FOR_FEW = 32, FEW = 32 };
// One layer of Winograd's convolution can lose this much more than a direct sum.
enum { FACTOR_FOR_TILES = 64 };
// In a quantized model, noise above this many roundings comes from a code that flipped.
enum { MOST_QUANTIZED_ROUNDINGS = 64 };

static void find_round(plumb_builder *b, MlirOperation op, void *found) {
  if (plumb_kind_of(b, op) == PLUMB_OP_MAP && plumb_get_fn(b, op) == PLUMB_ROUND)
    *(bool *)found = true;
}

bool plumb_quantizes(plumb_inquiry *q) {
  bool found = false;
  plumb_walk(q->b, q->function, find_round, &found);
  q->b->loc = mlirLocationUnknownGet(q->b->context);
  return found;
}

static plumb_distance roundings_of(const plumb_answer *answer, double count) {
  const ref_format *format = plumb_format_of(answer->actual.type);
  if (!format) return (plumb_distance){0};
  plumb_distance size = plumb_size_of_values(&answer->exact);
  return (plumb_distance){plumb_rounding_error(format, count, size.rms),
                          plumb_rounding_error(format, count, size.largest)};
}

// In f64 the plain evaluation is the reference itself, so that in f32 is scaled down.
static plumb_distance noise_of_f64(plumb_inquiry *q, size_t index) {
  if (!q->single)
    q->single = plumb_emulate(q, "emulating f32", (ref_arithmetic){.computed = &plumb_f32}, NULL);
  if (!q->single) return (plumb_distance){0};
  plumb_distance noise = plumb_distance_between(&q->single[index], &q->answers[index].exact);
  double scale = plumb_f64.roundoff / plumb_f32.roundoff;
  if (!isfinite(noise.largest)) return (plumb_distance){0};
  return (plumb_distance){noise.rms * scale, noise.largest * scale};
}

plumb_distance plumb_rounding_noise(plumb_inquiry *q, const plumb_answer *answer) {
  const char *allowed = plumb_model_describe(q->request.model)->precision;
  ref_arithmetic plain = {.computed = &plumb_f64, .factors = plumb_format_named(allowed)};
  if (!q->plain) q->plain = plumb_emulate(q, "emulating the model's own precision", plain, NULL);
  size_t index = (size_t)(answer - q->answers);
  plumb_distance noise = {0};
  if (q->plain) noise = plumb_distance_between(&q->plain[index], &answer->exact);
  if (answer->actual.type == PLUMB_F64 && noise.largest == 0) noise = noise_of_f64(q, index);
  return plumb_farther(noise, roundings_of(answer, 1));
}

static double rounded_up(double x) {
  double unit = pow(10, floor(log10(x)) - 1);
  return (floor(x / unit) + 1) * unit;
}

// The flags that set the tolerance of each type that has a result beyond it.
static const char *tolerance_flags(plumb_inquiry *q) {
  plumb_text flags = {.arena = q->arena};
  unsigned listed = 0;
  for (const plumb_answer *a = q->answers; a < q->answers + q->answer_count; a++) {
    plumb_type type = a->actual.type;
    if (!a->expected.type || listed >> type & 1 || plumb_is_tolerated(q, &a->actual, &a->expected))
      continue;
    plumb_print(&flags, " --expected_%s_threshold=%.2g", plumb_type_name(type),
                q->diagnosis->tolerance);
    listed |= 1U << type;
  }
  return plumb_string(&flags);
}

void plumb_justify_tolerance(plumb_inquiry *q) {
  double tolerance = 0;
  for (const plumb_answer *a = q->answers; a < q->answers + q->answer_count; a++) {
    if (!a->expected.type) continue;
    bool is_float = plumb_is_float(a->actual.type);
    // No tolerance passes another type, or another integer.
    if (a->expected.type != a->actual.type || (a->differs && !is_float)) return;
    // Where a size comes from data, both sides may agree on another than the exact one.
    if (!is_float || !plumb_have_one_shape(&a->ours, &a->exact)) continue;
    double both = plumb_distance_between(&a->ours, &a->exact).largest +
                  plumb_distance_between(&a->golden, &a->exact).largest;
    if (isfinite(both)) tolerance = fmax(tolerance, both);
  }
  if (tolerance == 0) return;
  q->diagnosis->tolerance = rounded_up(1.5 * tolerance);
  plumb_say(q, "A tolerance that is justified, and passes, is%s.", tolerance_flags(q));
}

static bool is_only_rounded(plumb_inquiry *q, const plumb_answer *a) {
  if (!plumb_is_float(a->actual.type)) return false;
  plumb_distance noise = plumb_rounding_noise(q, a);
  if (plumb_quantizes(q) && !plumb_is_within(noise, 1, roundings_of(a, MOST_QUANTIZED_ROUNDINGS)))
    noise = roundings_of(a, (double)MOST_QUANTIZED_ROUNDINGS / FACTOR);
  double factor = plumb_element_count(&a->exact) < FEW ? FACTOR_FOR_FEW : FACTOR;
  plumb_distance ours = plumb_distance_between(&a->ours, &a->exact);
  plumb_distance theirs = plumb_distance_between(&a->golden, &a->exact);
  return plumb_is_within(ours, q->trace.has_tiles ? FACTOR_FOR_TILES : factor, noise) &&
         (plumb_is_within(theirs, factor, noise) || plumb_is_within(theirs, 2, ours));
}

// Results that differ only by rounding need no other cause, even if some others do.
bool plumb_try_rounding(plumb_inquiry *q) {
  for (plumb_answer *a = q->answers; a < q->answers + q->answer_count; a++)
    if (a->differs && is_only_rounded(q, a)) a->differs = false;
  plumb_choose_lead(q);
  plumb_distance noise = plumb_rounding_noise(q, q->lead);
  plumb_note_figure(q, "plain", "rms_error", noise.rms);
  plumb_note_figure(q, "plain", "max_error", noise.largest);
  if (q->lead->differs) return false;
  plumb_say(q,
            "The difference is rounding: a plain evaluation in the model's own types is itself up "
            "to %.2g from the exact answer.",
            noise.largest);
  plumb_justify_tolerance(q);
  return plumb_conclude(q, PLUMB_VERDICT_ROUNDING);
}
