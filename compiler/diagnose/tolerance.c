// tolerance.c: the absolute tolerance that a benign verdict offers. It must pass these results, and
// it must not be so wide that it would pass wrong ones: the error of a mask of -1e9 is no part of
// it.
#include <math.h>

#include "diagnose/inquiry.h"

#define MARGIN 1.5
// Where both sides agree and are far from the exact value, their difference counts, this many
// times.
enum { MOST_DIFFERENCES = 16 };
enum {
  LIKE_SIZE = 4
};  // A tolerance that is only this much wider than most elements need is fair.
// A tolerance below this share of the other elements' RMS is harmless, even if a mask causes it.
#define HARMLESS_SHARE 1e-4

static double rounded_up(double x) {
  double unit = pow(10, floor(log10(x)) - 1);
  return (floor(x / unit) + 1) * unit;
}

// The sum of both sides' errors.
static double needed_at(const plumb_answer *a, int64_t i) {
  const double *ours = a->ours.data, *golden = a->golden.data, *exact = a->exact.data;
  double both = fmin(plumb_gap(ours[i], exact[i]) + plumb_gap(golden[i], exact[i]),
                     MOST_DIFFERENCES * plumb_gap(ours[i], golden[i]));
  return isfinite(both) ? both : 0;
}

// Infinite if only a tolerance that would hide errors in the ordinary elements can pass the result.
static double needed_by(plumb_inquiry *q, const plumb_answer *a) {
  plumb_subset ordinary = plumb_ordinary_elements(q, a);
  int64_t count = plumb_element_count(&a->exact);
  double fair = HARMLESS_SHARE * plumb_size_in(ordinary, &a->exact).rms;
  for (int64_t i = 0; i < count; i++)
    if (plumb_subset_has(ordinary, i)) fair = fmax(fair, LIKE_SIZE * needed_at(a, i));
  // The elements that need more must pass as they are, which a mask does by the relative tolerance.
  plumb_tensor rest = plumb_copy_tensor(q->arena, &a->expected);
  double needed = 0;
  for (int64_t i = 0; i < count; i++) {
    if (needed_at(a, i) > fair) continue;
    needed = fmax(needed, needed_at(a, i));
    plumb_number_store(rest.type, rest.data, i, plumb_number_load(rest.type, a->actual.data, i));
  }
  return plumb_same_bits(&rest, &a->actual) || plumb_is_tolerated(q, &a->actual, &rest) ? needed
                                                                                        : INFINITY;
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
    if (is_float && plumb_have_one_shape(&a->ours, &a->exact))
      tolerance = fmax(tolerance, needed_by(q, a));
  }
  if (isinf(tolerance))
    plumb_say(q,
              "No absolute tolerance is offered: one that passed every element would hide "
              "errors in the smaller or more accurate ones.");
  if (tolerance == 0 || isinf(tolerance)) return;
  q->diagnosis->tolerance = rounded_up(MARGIN * tolerance);
  plumb_say(q, "To accept a difference of this size, pass%s.", tolerance_flags(q));
}
