// subsets.c: the subsets of a result on which every verdict is tested, so that the error of some
// elements cannot excuse that of others.
#include <float.h>
#include <math.h>

#include "diagnose/session.h"
#include "support/masks.h"

enum { FAR = 16 };

// The elements in which the naive evaluation keeps over half the digits. Magnitude alone does not
// separate them from the others, such as a row that a mask of -1e9 has absorbed. The subset exists
// only if many elements are far more accurate still. In a result that is noisy throughout, it would
// hold only the lucky ones. The digits are those of the model's narrowest type, since a value that
// was rounded to f16 is often exactly the reference's, however many digits the result's type has.
static plumb_subset well_conditioned_elements(plumb_session *session,
                                              const plumb_result_values *a) {
  bool is_float = plumb_is_float(a->actual.type);
  const plumb_tensor *evaluation =
      is_float && !plumb_quantizes(session) ? plumb_naive_result(session, a) : NULL;
  if (!evaluation) return (plumb_subset){0};
  plumb_tensor *sizes = PLUMB_NEW(session->arena, plumb_tensor, 1);
  *sizes = plumb_copy_tensor(session->arena, &a->exact);
  double *values = sizes->data, limit = sqrt(plumb_narrowest_format(session, a)->roundoff) / 4;
  const double *naive = evaluation->data;
  int64_t count = plumb_element_count(sizes), kept = 0, accurate = 0;
  for (int64_t i = 0; i < count; i++) {
    double error = plumb_abs_diff(naive[i], values[i]), allowed = limit * fabs(values[i]);
    accurate += error * FAR < allowed && !plumb_is_mask(values[i]);
    if (error > allowed) values[i] = INFINITY;
    else kept++;
  }
  bool is_distinct = accurate >= PLUMB_FEW_ELEMENTS && accurate >= (count - kept) / FAR;
  return is_distinct && kept < count ? (plumb_subset){sizes, DBL_MAX, kept} : (plumb_subset){0};
}

const plumb_subsets *plumb_subsets_of(plumb_session *session, const plumb_result_values *result) {
  plumb_subsets *subsets = &session->results[result - session->results].subsets;
  if (subsets->count) return subsets;
  const plumb_subset starts[] = {plumb_all_elements(&result->exact),
                                 well_conditioned_elements(session, result)};
  for (size_t i = 0; i < PLUMB_COUNT(starts); i++)
    for (plumb_subset s = starts[i]; s.sizes; s = plumb_smaller_subset(s))
      PLUMB_PUSH(session->arena, *subsets, s);
  return subsets;
}

plumb_subset plumb_ordinary_elements(plumb_session *session, const plumb_result_values *result) {
  const plumb_subsets *subsets = plumb_subsets_of(session, result);
  size_t start = 0;  // Of the well-conditioned subsets, if there are any.
  while (subsets->items[start].sizes != subsets->items[subsets->count - 1].sizes) start++;
  return plumb_without_masks(subsets->items[start]);
}

bool plumb_expected_is_unrelated(plumb_session *session, const plumb_result_values *result) {
  plumb_subset s = plumb_ordinary_elements(session, result);
  return plumb_distance_in(s, &result->theirs, &result->exact).rms >
         plumb_magnitude_in(s, &result->exact).rms / 2;
}

bool plumb_is_covered(plumb_session *session, const plumb_result_values *result,
                      const plumb_tensor *origin, const plumb_tensor *emulated, double factor) {
  const plumb_subsets *subsets = plumb_subsets_of(session, result);
  for (const plumb_subset *s = subsets->items; s < subsets->items + subsets->count; s++) {
    plumb_distance limit = plumb_distance_in(*s, emulated, origin);
    double widening = 1;
    if (!plumb_is_all_elements(*s)) {
      // The largest few elements decide a subset's norm, so it varies more than the whole's.
      widening = s->count < PLUMB_FEW_ELEMENTS ? 4 : 2;
      limit = plumb_max_distance(limit, plumb_rounding_noise(session, result, *s));
    }
    limit.largest *= 2;  // The largest of many errors varies more than their mean.
    if (!plumb_is_within(plumb_distance_in(*s, &result->theirs, origin), factor * widening, limit))
      return false;
  }
  return true;
}
