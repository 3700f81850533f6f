// sampling.h: reading a tensor between its elements, at coordinates that differ from point to
// point.
#ifndef PLUMB_IMPORT_FORMULAS_SAMPLING_H
#define PLUMB_IMPORT_FORMULAS_SAMPLING_H

#include "ir/tensor/views.h"

// The number of taps along each axis.
enum { PLUMB_NEAREST = 1, PLUMB_LINEAR = 2, PLUMB_CUBIC = 4 };

// The elements of one axis that a coordinate reads. A single tap has no weight.
typedef struct plumb_taps {
  int count;
  MlirValue indices[PLUMB_CUBIC], weights[PLUMB_CUBIC];
  bool zero_outside;  // Otherwise a tap beyond an end reads that end.
} plumb_taps;

plumb_taps plumb_taps_at(plumb_builder *b, MlirValue coordinates, int count, bool zero_outside);
// Combines the weighted taps on the source's first `rank` axes with `fn`, which is add or max. The
// taps and the other axes broadcast as in plumb_gather.
MlirValue plumb_sample(plumb_builder *b, plumb_fn fn, MlirValue source, int rank,
                       const plumb_taps *taps);

#endif
