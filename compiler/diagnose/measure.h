// measure.h: copying and converting tensors, and measuring the distance between two.
#ifndef PLUMB_DIAGNOSE_MEASURE_H
#define PLUMB_DIAGNOSE_MEASURE_H

#include "reference/array.h"

int64_t plumb_element_count(const plumb_tensor *x);
double plumb_element_at(const plumb_tensor *x, int64_t index);
bool plumb_have_same_shape(const plumb_tensor *x, const plumb_tensor *y);
const char *plumb_describe_tensor(plumb_arena *arena, const plumb_tensor *x);  // "2x3xf32".

ref_array plumb_array_of(ref_heap *heap, const plumb_tensor *x);  // It borrows the elements.
// The type and the shape of x, with no data. Its rank is at most PLUMB_MAX_RANK.
plumb_tensor plumb_tensor_header(const ref_array *x, plumb_type type);
// The elements of x, converted as by a cast.
plumb_tensor plumb_tensor_of(plumb_arena *arena, const ref_array *x, plumb_type type);
plumb_tensor plumb_converted(plumb_arena *arena, const plumb_tensor *x, plumb_type type);
plumb_tensor plumb_copy_tensor(plumb_arena *arena, const plumb_tensor *x);
bool plumb_same_bits(const plumb_tensor *x, const plumb_tensor *y);

// A pseudo-random number from -0.5 up to 0.5, which depends only on the key. This is SplitMix64.
static inline double plumb_uniform(uint64_t key) {
  key = (key + 1) * 0x9e3779b97f4a7c15;
  key = (key ^ key >> 30) * 0xbf58476d1ce4e5b9;
  key = (key ^ key >> 27) * 0x94d049bb133111eb;
  return (double)(int64_t)((key ^ key >> 31) >> 11) * 0x1p-53 - 0.5;
}

void plumb_sort_reals(double *x, int64_t count);  // Ascending. None is NaN.

// The functions below take f64 tensors with equal numbers of elements.

// The elements of a result whose magnitude is at most `ceiling`.
//
// A norm over a whole tensor sees only its largest elements: beside a mask of -1e9, whose rounding
// error is 32, any logit would pass. So every test of a distance is made on the whole, and then
// again on each subset that leaves the larger elements out:
//
//   for (plumb_subset s = plumb_all_elements(&exact); s.sizes; s = plumb_smaller_subset(s))
typedef struct plumb_subset {
  const plumb_tensor *sizes;  // NULL after the last subset.
  double ceiling;
  int64_t count;  // The number of elements. A smaller subset does not count its zeros.
} plumb_subset;
// A norm over fewer elements than this varies so much by chance that its test needs a wider limit.
enum { PLUMB_FEW_ELEMENTS = 32 };
plumb_subset plumb_all_elements(const plumb_tensor *sizes);
bool plumb_is_all_elements(plumb_subset s);
bool plumb_subset_has(plumb_subset s, int64_t index);
// The elements that are at least 64 times smaller than the largest, and are not just the few that
// lie near zero in any tensor. A result of one magnitude has none.
plumb_subset plumb_smaller_subset(plumb_subset s);
// The first subset, from `s` downwards, that holds no mask. If all do, it is the smallest.
plumb_subset plumb_without_masks(plumb_subset s);

// Infinite if one side is not finite and the other differs.
typedef struct plumb_distance {
  double rms, largest;
} plumb_distance;
plumb_distance plumb_distance_in(plumb_subset s, const plumb_tensor *x, const plumb_tensor *y);
plumb_distance plumb_distance_between(const plumb_tensor *x, const plumb_tensor *y);  // The whole.
plumb_distance plumb_magnitude_in(plumb_subset s, const plumb_tensor *x);  // Of the finite values.
// The RMS of x - exact over that of `exact`, with any masks left out.
double plumb_relative_error(const plumb_tensor *x, const plumb_tensor *exact);
plumb_distance plumb_max_distance(plumb_distance x, plumb_distance y);
bool plumb_is_within(plumb_distance x, double factor, plumb_distance limit);
// The cosine of the angle between x - origin and y - origin, or 0 if there is none. A NULL origin
// stands for zeros.
double plumb_correlation_in(plumb_subset s, const plumb_tensor *x, const plumb_tensor *y,
                            const plumb_tensor *origin);

#endif
