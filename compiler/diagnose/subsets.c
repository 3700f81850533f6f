// subsets.c: the subsets of a result on which every verdict is tested, so that the error of some
// elements cannot excuse that of others.
#include <float.h>
#include <math.h>

#include "diagnose/inquiry.h"
#include "support/masks.h"

enum { FAR = 16 };

// The elements of which the plain evaluation keeps over half the digits. The others, such as a row
// that a mask of -1e9 has absorbed whole, may be of like size. There is no such subset unless many
// elements are far more accurate still: in a result that is noisy throughout, it would hold only
// those that were lucky.
static plumb_subset well_conditioned_elements(plumb_inquiry *q, const plumb_answer *a) {
  const ref_format *format = plumb_format_of(a->actual.type);
  const plumb_tensor *evaluation = format && !plumb_quantizes(q) ? plumb_plain_result(q, a) : NULL;
  if (!evaluation) return (plumb_subset){0};
  plumb_tensor *sizes = PLUMB_NEW(q->arena, plumb_tensor, 1);
  *sizes = plumb_copy_tensor(q->arena, &a->exact);
  double *values = sizes->data, limit = sqrt(format->roundoff) / 4;
  const double *plain = evaluation->data;
  int64_t count = plumb_element_count(sizes), kept = 0, accurate = 0;
  for (int64_t i = 0; i < count; i++) {
    double error = plumb_gap(plain[i], values[i]), allowed = limit * fabs(values[i]);
    accurate += error * FAR < allowed && !plumb_is_mask(values[i]);
    if (error > allowed) values[i] = INFINITY;
    else kept++;
  }
  bool is_distinct = accurate >= PLUMB_FEW_ELEMENTS && accurate >= (count - kept) / FAR;
  return is_distinct && kept < count ? (plumb_subset){sizes, DBL_MAX, kept} : (plumb_subset){0};
}

const plumb_subsets *plumb_subsets_of(plumb_inquiry *q, const plumb_answer *answer) {
  plumb_subsets *subsets = &q->answers[answer - q->answers].subsets;
  if (subsets->count) return subsets;
  const plumb_subset starts[] = {plumb_whole_of(&answer->exact),
                                 well_conditioned_elements(q, answer)};
  for (size_t i = 0; i < PLUMB_COUNT(starts); i++)
    for (plumb_subset s = starts[i]; s.sizes; s = plumb_smaller_subset(s))
      PLUMB_PUSH(q->arena, *subsets, s);
  return subsets;
}

plumb_subset plumb_ordinary_elements(plumb_inquiry *q, const plumb_answer *answer) {
  const plumb_subsets *subsets = plumb_subsets_of(q, answer);
  size_t start = 0;  // Of the well-conditioned subsets, if there are any.
  while (subsets->items[start].sizes != subsets->items[subsets->count - 1].sizes) start++;
  return plumb_without_masks(subsets->items[start]);
}

bool plumb_expected_is_unrelated(plumb_inquiry *q, const plumb_answer *answer) {
  plumb_subset s = plumb_ordinary_elements(q, answer);
  return plumb_distance_in(s, &answer->golden, &answer->exact).rms >
         plumb_size_in(s, &answer->exact).rms / 2;
}
