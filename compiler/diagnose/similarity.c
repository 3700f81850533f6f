// similarity.c: the usual measures of how alike a result and its expected values are.
#include <math.h>

#include "diagnose/session.h"

enum { TOP = 5 };
// An axis of fewer classes than this has no top five worth comparing.
enum { MIN_CLASSES_FOR_TOP_FIVE = 10 };

// The positions of a row's TOP largest elements, largest first. Of equal ones the first wins.
static void find_top(const double *row, int64_t length, int64_t *top) {
  int kept = 0;
  for (int64_t i = 0; i < length; i++) {
    int at = kept;
    for (; at && row[i] > row[top[at - 1]]; at--) top[at] = top[at - 1];
    top[at] = i;
    kept += kept < TOP;
  }
}

// The classes are taken to lie along the last axis that is longer than 1.
static void compare_rankings(const plumb_result_values *a, plumb_similarity *s) {
  uint32_t axes = a->ours.rank;
  while (axes && a->ours.shape[axes - 1] == 1) axes--;
  if (!axes || axes > 3 || !plumb_is_float(a->actual.type)) return;
  int64_t classes = a->ours.shape[axes - 1], firsts = 0, shared = 0;
  int64_t rows = plumb_element_count(&a->ours) / classes;
  for (int64_t row = 0; row < rows; row++) {
    int64_t ours[TOP + 1] = {0}, theirs[TOP + 1] = {0};
    find_top((const double *)a->ours.data + row * classes, classes, ours);
    find_top((const double *)a->theirs.data + row * classes, classes, theirs);
    firsts += ours[0] == theirs[0];
    for (int i = 0; i < TOP * TOP; i++) shared += ours[i / TOP] == theirs[i % TOP];
  }
  s->rows = rows;
  s->top1 = (double)firsts / (double)rows;
  if (classes >= MIN_CLASSES_FOR_TOP_FIVE) s->top5 = (double)shared / (double)(TOP * rows);
}

void plumb_measure_similarity(plumb_session *session, const plumb_result_values *a) {
  if (!plumb_element_count(&a->ours)) return;
  plumb_subset elements = plumb_without_masks(plumb_all_elements(&a->exact));
  double error = plumb_distance_in(elements, &a->ours, &a->theirs).rms;
  if (!isfinite(error)) return;
  plumb_similarity *s = PLUMB_NEW(session->arena, plumb_similarity, 1);
  *s = (plumb_similarity){
      .result = a->name,
      .cosine = error == 0 ? 1 : plumb_correlation_in(elements, &a->ours, &a->theirs, NULL),
      .relative_error = error == 0 ? 0 : error / plumb_magnitude_in(elements, &a->theirs).rms,
      .top1 = NAN,
      .top5 = NAN};
  s->sqnr = -20 * log10(s->relative_error);
  compare_rankings(a, s);
  session->diagnosis->similarity = s;
  if (!session->diagnosis->benign && isfinite(s->sqnr) && session->has_expected)
    plumb_explain(session,
                  "Plumb's '%s' and yours have a cosine similarity of %.4f and an SQNR of "
                  "%.1f dB.",
                  a->name, s->cosine, s->sqnr);
}
