// measure.c: whole tensors, read through the reference's arrays.
#include "diagnose/measure.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "support/masks.h"

// A subset holds the elements up to some magnitude, its ceiling, which is SUBSET_RATIO times below
// that of the subset before. Magnitudes seldom have a gap of CLEAR_GAP times by chance, so even a
// few elements below such a gap form a subset.
enum { SUBSET_RATIO = 64, CLEAR_GAP = 256 };

int64_t plumb_element_count(const plumb_tensor *x) {
  return (int64_t)(plumb_tensor_bytes(x) / plumb_type_size(x->type));
}

double plumb_element_at(const plumb_tensor *x, int64_t index) {
  return plumb_as_real(x->type, plumb_number_load(x->type, x->data, index));
}

bool plumb_have_same_shape(const plumb_tensor *x, const plumb_tensor *y) {
  return x->rank == y->rank && memcmp(x->shape, y->shape, x->rank * sizeof *x->shape) == 0;
}

const char *plumb_describe_tensor(plumb_arena *arena, const plumb_tensor *x) {
  plumb_text text = {.arena = arena};
  for (uint32_t i = 0; i < x->rank; i++) plumb_print(&text, "%" PRId64 "x", x->shape[i]);
  plumb_print(&text, "%s", plumb_type_name(x->type));
  return plumb_string(&text);
}

ref_array plumb_array_of(ref_heap *heap, const plumb_tensor *x) {
  return plumb_borrow_array(heap, x->type, (int)x->rank, x->shape, x->data);
}

plumb_tensor plumb_tensor_header(const ref_array *x, plumb_type type) {
  plumb_tensor tensor = {type, (uint32_t)x->rank};
  memcpy(tensor.shape, x->shape, tensor.rank * sizeof *x->shape);
  tensor.size = plumb_tensor_bytes(&tensor);
  return tensor;
}

plumb_tensor plumb_tensor_of(plumb_arena *arena, const ref_array *x, plumb_type type) {
  plumb_tensor tensor = plumb_tensor_header(x, type);
  tensor.data = plumb_arena_array(arena, tensor.size, 1);
  ref_cursor cursor = plumb_cursor_on(x);
  plumb_number numbers[REF_CHUNK];
  bool widens = type == PLUMB_F64 && plumb_is_float(x->store->type);
  for (int64_t first = 0, count = plumb_array_count(x); first < count; first += REF_CHUNK) {
    int64_t chunk = plumb_min_i64(count - first, REF_CHUNK);
    plumb_read_next(&cursor, chunk, widens ? (plumb_number *)tensor.data + first : numbers, NULL);
    for (int64_t i = 0; !widens && i < chunk; i++)
      plumb_number_store(type, tensor.data, first + i,
                         plumb_evaluate(PLUMB_CAST, type, x->store->type, &numbers[i]));
  }
  return tensor;
}

plumb_tensor plumb_converted(plumb_arena *arena, const plumb_tensor *x, plumb_type type) {
  ref_heap heap = {0};
  ref_array array = plumb_array_of(&heap, x);
  plumb_tensor converted = plumb_tensor_of(arena, &array, type);
  plumb_free_stores(&heap, true);
  return converted;
}

plumb_tensor plumb_copy_tensor(plumb_arena *arena, const plumb_tensor *x) {
  plumb_tensor copy = *x;
  copy.size = plumb_tensor_bytes(x);
  copy.data = plumb_arena_copy(arena, copy.size ? x->data : "", copy.size);
  return copy;
}

bool plumb_same_bits(const plumb_tensor *x, const plumb_tensor *y) {
  size_t size = plumb_tensor_bytes(x);
  return plumb_have_same_shape(x, y) && (!size || memcmp(x->data, y->data, size) == 0);
}

static int by_value(const void *left, const void *right) {
  double x = *(const double *)left, y = *(const double *)right;
  return (x > y) - (x < y);
}

void plumb_sort_reals(double *x, int64_t count) { qsort(x, (size_t)count, sizeof *x, by_value); }

plumb_subset plumb_all_elements(const plumb_tensor *sizes) {
  return (plumb_subset){sizes, INFINITY, plumb_element_count(sizes)};
}

bool plumb_is_all_elements(plumb_subset s) { return isinf(s.ceiling); }

bool plumb_subset_has(plumb_subset s, int64_t index) {
  return !(fabs(((const double *)s.sizes->data)[index]) > s.ceiling);
}

// The elements whose magnitudes are finite, not zero and at most `limit`. The subset's ceiling is
// the largest of them.
static plumb_subset sizes_up_to(const plumb_tensor *sizes, double limit) {
  const double *values = sizes->data;
  plumb_subset s = {sizes};
  for (int64_t i = 0, count = plumb_element_count(sizes); i < count; i++) {
    double size = fabs(values[i]);
    if (size == 0 || !isfinite(size) || size > limit) continue;
    s.count++;
    if (size > s.ceiling) s.ceiling = size;
  }
  return s;
}

plumb_subset plumb_smaller_subset(plumb_subset s) {
  s = sizes_up_to(s.sizes, s.ceiling);
  while ((s = sizes_up_to(s.sizes, s.ceiling / SUBSET_RATIO)).count) {
    // Values that are spread evenly around zero would put a 64th of these in the subset.
    int64_t around = sizes_up_to(s.sizes, s.ceiling * SUBSET_RATIO).count;
    if (s.count >= PLUMB_FEW_ELEMENTS && s.count > around / 8) return s;
    if (s.count == around && s.count == sizes_up_to(s.sizes, s.ceiling * CLEAR_GAP).count) return s;
  }
  return (plumb_subset){0};
}

static bool holds_mask(plumb_subset s) {
  const double *values = s.sizes->data;
  for (int64_t i = 0, count = plumb_element_count(s.sizes); i < count; i++)
    if (plumb_subset_has(s, i) && isfinite(values[i]) && plumb_is_mask(values[i])) return true;
  return false;
}

plumb_subset plumb_without_masks(plumb_subset s) {
  while (holds_mask(s)) {
    plumb_subset smaller = plumb_smaller_subset(s);
    if (!smaller.sizes) break;
    s = smaller;
  }
  return s;
}

static plumb_distance measure_distance(plumb_subset s, const plumb_tensor *x, const double *y) {
  const double *values = x->data;
  plumb_distance distance = {0};
  double members = 0;
  for (int64_t i = 0, count = plumb_element_count(x); i < count; i++) {
    if (!plumb_subset_has(s, i)) continue;
    members++;
    double gap = y ? plumb_abs_diff(values[i], y[i]) : fabs(values[i]);
    if (!y && !isfinite(gap)) continue;
    distance.rms += gap * gap;
    if (gap > distance.largest) distance.largest = gap;
  }
  distance.rms = members > 0 ? fmin(sqrt(distance.rms / members), distance.largest) : 0;
  return distance;
}

plumb_distance plumb_distance_in(plumb_subset s, const plumb_tensor *x, const plumb_tensor *y) {
  return measure_distance(s, x, y->data);
}

plumb_distance plumb_distance_between(const plumb_tensor *x, const plumb_tensor *y) {
  return plumb_distance_in(plumb_all_elements(x), x, y);
}

plumb_distance plumb_magnitude_in(plumb_subset s, const plumb_tensor *x) {
  return measure_distance(s, x, NULL);
}

double plumb_relative_error(const plumb_tensor *x, const plumb_tensor *exact) {
  plumb_subset s = plumb_without_masks(plumb_all_elements(exact));
  return plumb_distance_in(s, x, exact).rms / plumb_magnitude_in(s, exact).rms;
}

plumb_distance plumb_max_distance(plumb_distance x, plumb_distance y) {
  return (plumb_distance){fmax(x.rms, y.rms), fmax(x.largest, y.largest)};
}

bool plumb_is_within(plumb_distance x, double factor, plumb_distance limit) {
  return isfinite(x.largest) && isfinite(limit.largest) && x.rms <= factor * limit.rms &&
         x.largest <= factor * limit.largest;
}

double plumb_correlation_in(plumb_subset s, const plumb_tensor *x, const plumb_tensor *y,
                            const plumb_tensor *origin) {
  const double *xs = x->data, *ys = y->data, *origins = origin ? origin->data : NULL;
  double xx = 0, xy = 0, yy = 0;
  for (int64_t i = 0, count = plumb_element_count(x); i < count; i++) {
    double from = origins ? origins[i] : 0, dx = xs[i] - from, dy = ys[i] - from;
    if (!plumb_subset_has(s, i) || !isfinite(dx) || !isfinite(dy)) continue;
    xx += dx * dx;
    xy += dx * dy;
    yy += dy * dy;
  }
  double cosine = xy / (sqrt(xx) * sqrt(yy));
  return isfinite(cosine) ? cosine : 0;
}
