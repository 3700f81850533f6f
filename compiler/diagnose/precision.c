// precision.c: whether the expected values' error has the size and the pattern of a narrower type.
//
// No emulation reproduces a deep model: tiny differences flip the rounding of its activations. But
// every implementation rounds the weights alike, so that part of the error is a fingerprint. It is
// lost if the weights were rounded before the exporter folded a BatchNorm into them, as under
// torch.autocast. Then the evidence is that every value lies on the type's grid.
#include <math.h>

#include "diagnose/session.h"

#define MIN_CORRELATION 0.5
enum { SIZE_FACTOR = 3, STANDARD_DEVIATIONS = 5, MIN_STORED_ELEMENTS = 8 };

typedef struct candidate {
  const ref_format *format;
  // Values are stored in the type. Otherwise only the operands of matmuls are rounded to it.
  bool stores;
  bool stored, reproduces;
  double size_ratio, correlation;
  plumb_sketches sketches;
} candidate;

static bool holds_all(const ref_format *format, const plumb_tensor *x) {
  const double *values = x->data;
  for (int64_t i = 0, count = plumb_element_count(x); i < count; i++)
    if (plumb_abs_diff(plumb_round_to(format, values[i]), values[i]) != 0) return false;
  return true;
}

static bool covers_every_error(plumb_session *session, const plumb_tensor *emulated) {
  for (size_t i = 0; i < session->result_count; i++) {
    const plumb_result_values *a = &session->results[i];
    if (!a->differs) continue;
    // An emulation with no error is no evidence. Nor are expected values that are unrelated to the
    // exact ones, such as the zeros that f16 makes of a tiny result.
    if (plumb_distance_between(&emulated[i], &a->exact).largest == 0 ||
        plumb_expected_is_unrelated(session, a) ||
        !plumb_is_covered(session, a, &a->exact, &emulated[i], SIZE_FACTOR))
      return false;
  }
  return true;
}

static void add_figure(plumb_session *session, const candidate *c, const char *name, double value,
                       const char *description) {
  plumb_add_figure(
      session, plumb_format(session->arena, "%s_%s", c->format->name, name), value,
      plumb_format(session->arena, "%s of an emulation of %s", description, c->format->name));
}

static bool rule_out(plumb_session *session, const candidate *c, bool has_size) {
  const char *cause =
      plumb_format(session->arena, "Expected values computed in %s", c->format->name);
  if (has_size)
    plumb_rule_out(session, cause,
                   "Their error has the size of an emulation's, but a correlation of only %.2f "
                   "with it.",
                   c->correlation);
  else
    plumb_rule_out(session, cause, "Their error is %.2g times as large as an emulation's in RMS%s.",
                   c->size_ratio,
                   c->size_ratio * 2 * SIZE_FACTOR >= 1 && c->size_ratio <= SIZE_FACTOR
                       ? ", but some elements are off by far more"
                       : "");
  return false;
}

static bool fits(plumb_session *session, candidate *c) {
  const plumb_result_values *a = session->primary;
  plumb_emulation emulation = {
      .stage = plumb_format(session->arena, "emulating %s", c->format->name),
      .arithmetic = {.stored = c->stores ? c->format : NULL, .matmul_operands = c->format},
      .sketches = &c->sketches};
  const plumb_tensor *whole = plumb_run_emulation(session, &emulation, NULL);
  if (!whole) return false;
  const plumb_tensor *emulated = &whole[a - session->results];
  // Every implementation rounds a mask, and the values that it absorbs, in the same way. So those
  // elements are no evidence of the type.
  plumb_subset s = plumb_ordinary_elements(session, a);
  c->size_ratio = plumb_distance_in(s, &a->theirs, &a->exact).rms /
                  plumb_distance_in(s, emulated, &a->exact).rms;
  add_figure(session, c, "size_ratio", c->size_ratio, "The expected values' error over that");
  // Values on the grid may have been rounded only at the end, so their error may be far smaller.
  bool is_too_small = !c->stored && c->size_ratio * 2 * SIZE_FACTOR < 1;
  if (is_too_small || !covers_every_error(session, whole)) return rule_out(session, c, false);
  c->reproduces = plumb_reproduces(a, emulated);
  c->correlation = plumb_correlation_in(s, &a->theirs, emulated, &a->exact);
  emulation.arithmetic.only_weights = true;
  emulation.sketches = NULL;
  const plumb_tensor *part =
      c->reproduces || c->stored ? NULL : plumb_run_emulation(session, &emulation, NULL);
  if (part)
    c->correlation =
        fmax(c->correlation,
             plumb_correlation_in(s, &a->theirs, &part[a - session->results], &a->exact));
  add_figure(session, c, "correlation", c->correlation, "That error's correlation with the error");
  double count = (double)s.count;
  // Fisher's transformation makes the correlation of unrelated errors normal.
  return c->reproduces || c->stored ||
         (c->correlation >= MIN_CORRELATION && count > 3 &&
          atanh(fmin(c->correlation, 1)) * sqrt(count - 3) >= STANDARD_DEVIATIONS) ||
         rule_out(session, c, true);
}

static void explain(plumb_session *session, const candidate *c) {
  const char *name = session->diagnosis->precision = c->format->name;
  plumb_explain(session, "The expected values were computed in %s.", name);
  if (c->stored) plumb_explain(session, "Each of them is exactly representable in that type.");
  if (c->reproduces) plumb_explain(session, "Emulating that type reproduces them.");
  else if (c->stored)
    plumb_explain(session, "Their error is %.2g times as large as that of an emulation.",
                  c->size_ratio);
  else
    plumb_explain(
        session,
        "Their error is %.2g times as large as that of an emulation, and has a correlation "
        "of %.2f with the error that rounding to %s causes.",
        c->size_ratio, c->correlation, name);
  plumb_explain(session, "Regenerate them in full precision%s.",
                c->stores ? " (in PyTorch, outside torch.autocast)"
                          : " (in PyTorch, turn off allow_tf32 for both matmul and cudnn)");
  plumb_show_drift(session, plumb_format(session->arena, "an emulation of %s", name),
                   plumb_arena_copy(session->arena, &c->sketches, sizeof c->sketches));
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
