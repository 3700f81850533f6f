// tolerance.c: the absolute tolerance that a benign verdict offers. It must pass these results, and
// it must not be so wide that it would pass wrong ones: the error of a mask of -1e9 must not widen
// it.
#include <math.h>

#include "diagnose/session.h"

#define SAFETY_FACTOR 1.5
// Where both sides agree but are far from the exact value, an element needs no more than this many
// times their difference.
enum { MAX_DIFFERENCES = 16 };
// The tolerance may be this many times what the ordinary elements need.
enum { MAX_WIDENING = 4 };
// A tolerance below this share of the other elements' RMS is harmless, even if a mask causes it.
#define HARMLESS_FRACTION 1e-4

static double rounded_up(double x) {
  double unit = pow(10, floor(log10(x)) - 1);
  return (floor(x / unit) + 1) * unit;
}

// The sum of both sides' errors.
static double needed_at(const plumb_result_values *a, int64_t i) {
  const double *ours = a->ours.data, *theirs = a->theirs.data, *exact = a->exact.data;
  double both = fmin(plumb_abs_diff(ours[i], exact[i]) + plumb_abs_diff(theirs[i], exact[i]),
                     MAX_DIFFERENCES * plumb_abs_diff(ours[i], theirs[i]));
  return isfinite(both) ? both : 0;
}

// The result is infinite if every tolerance that passes would also hide errors in the ordinary
// elements.
static double needed_by(plumb_session *session, const plumb_result_values *a) {
  plumb_subset ordinary = plumb_ordinary_elements(session, a);
  int64_t count = plumb_element_count(&a->exact);
  double fair = HARMLESS_FRACTION * plumb_magnitude_in(ordinary, &a->exact).rms;
  for (int64_t i = 0; i < count; i++)
    if (plumb_subset_has(ordinary, i)) fair = fmax(fair, MAX_WIDENING * needed_at(a, i));
  // The elements that need more must already pass, as a mask does by the relative tolerance.
  plumb_tensor rest = plumb_copy_tensor(session->arena, &a->expected);
  double needed = 0;
  for (int64_t i = 0; i < count; i++) {
    if (needed_at(a, i) > fair) continue;
    needed = fmax(needed, needed_at(a, i));
    plumb_number_store(rest.type, rest.data, i, plumb_number_load(rest.type, a->actual.data, i));
  }
  return plumb_same_bits(&rest, &a->actual) || plumb_is_tolerated(session, &a->actual, &rest)
             ? needed
             : INFINITY;
}

// The flags that set the tolerance of each type that has a result beyond it.
static const char *tolerance_flags(plumb_session *session) {
  plumb_text flags = {.arena = session->arena};
  unsigned listed = 0;
  for (const plumb_result_values *a = session->results;
       a < session->results + session->result_count; a++) {
    plumb_type type = a->actual.type;
    if (!a->expected.type || listed >> type & 1 ||
        plumb_is_tolerated(session, &a->actual, &a->expected))
      continue;
    plumb_print(&flags, " --expected_%s_threshold=%.2g", plumb_type_name(type),
                session->diagnosis->tolerance);
    listed |= 1U << type;
  }
  return plumb_string(&flags);
}

void plumb_suggest_tolerance(plumb_session *session) {
  double tolerance = 0;
  for (const plumb_result_values *a = session->results;
       a < session->results + session->result_count; a++) {
    if (!a->expected.type) continue;
    bool is_float = plumb_is_float(a->actual.type);
    // No tolerance passes another type, or another integer.
    if (a->expected.type != a->actual.type || (a->differs && !is_float)) return;
    // If a size comes from data, both sides may agree on a shape that is not the reference's.
    if (is_float && plumb_have_same_shape(&a->ours, &a->exact))
      tolerance = fmax(tolerance, needed_by(session, a));
  }
  if (isinf(tolerance))
    plumb_explain(session,
                  "No absolute tolerance is suggested: one that passed every element would hide "
                  "errors in the smaller or more accurate ones.");
  if (tolerance == 0 || isinf(tolerance)) return;
  session->diagnosis->tolerance = rounded_up(SAFETY_FACTOR * tolerance);
  plumb_explain(session, "To accept a difference of this size, pass%s.", tolerance_flags(session));
}
