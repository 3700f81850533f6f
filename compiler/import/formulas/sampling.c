#include "import/formulas/sampling.h"

#include "import/formulas/elementwise.h"
#include "import/formulas/indexing.h"
#include "import/formulas/resize.h"

enum { MAX_TAPS = 256 };

plumb_taps plumb_taps_at(plumb_builder *b, MlirValue coordinates, int count, bool zero_outside) {
  plumb_taps taps = {count, .zero_outside = zero_outside};
  // The clamp is far outside any tensor, but small enough that adding to an index cannot overflow.
  coordinates = plumb_clamp(b, coordinates, -0x1p40, 0x1p40);
  MlirValue base = plumb_unary(b, count == PLUMB_NEAREST ? PLUMB_ROUND : PLUMB_FLOOR, coordinates);
  MlirValue index = plumb_cast(b, base, PLUMB_I64), fraction = plumb_sub(b, coordinates, base);
  plumb_resampling kernel = {count == PLUMB_CUBIC, -0.75};
  for (int i = 0, step = -((count - 1) / 2); i < count; i++, step++) {
    taps.indices[i] = plumb_plus(b, index, step);
    if (count > 1)
      taps.weights[i] = plumb_resampling_weight(b, plumb_plus(b, fraction, -step), &kernel);
  }
  return taps;
}

typedef struct sampling {
  plumb_fn fn;
  MlirValue source;
  int rank;
  const plumb_taps *taps;
  MlirValue indices[PLUMB_RANK_LIMIT];  // The current tap on each axis so far.
} sampling;

static MlirValue sample_from(plumb_builder *b, sampling *s, int axis) {
  if (axis == s->rank) return plumb_gather(b, s->source, s->rank, s->indices);
  const plumb_taps *taps = &s->taps[axis];
  MlirValue total = {0};
  for (int i = 0; i < taps->count; i++) {
    s->indices[axis] = taps->indices[i];
    MlirValue value = sample_from(b, s, axis + 1);
    plumb_dim size = plumb_size_of(b, s->source, axis);
    if (taps->zero_outside)
      value = plumb_keep_if(b, plumb_is_inside(b, taps->indices[i], size), value, 0);
    if (taps->weights[i].ptr)
      value = plumb_mul(b, value, plumb_cast_like(b, taps->weights[i], value));
    total = i ? plumb_binary(b, s->fn, total, value) : value;
  }
  return total;
}

MlirValue plumb_sample(plumb_builder *b, plumb_fn fn, MlirValue source, int rank,
                       const plumb_taps *taps) {
  int64_t count = 1;
  for (int axis = 0; axis < rank; axis++) count *= taps[axis].count;
  if (count > MAX_TAPS)
    plumb_unsupported(b, "it interpolates between more elements than the limit of %d", MAX_TAPS);
  return sample_from(b, &(sampling){fn, source, rank, taps}, 0);
}
