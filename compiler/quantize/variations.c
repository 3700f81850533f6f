#include "quantize/variations.h"

#include "ir/tensor/number.h"

static const double gains[PLUMB_VARIATIONS] = {0.8, 0.5, 1.2, 0.65};
enum { SHORTEST_SIGNAL = 64 };

static int64_t count_of(const plumb_tensor *x) {
  return (int64_t)(plumb_tensor_bytes(x) / plumb_type_size(x->type));
}

// A mask has at most two values.
static bool is_signal(const plumb_tensor *x) {
  if (!plumb_is_float(x->type) || count_of(x) < SHORTEST_SIGNAL) return false;
  double first = plumb_number_load(x->type, x->data, 0).real, second = first;
  for (int64_t i = 1, count = count_of(x); i < count; i++) {
    double value = plumb_number_load(x->type, x->data, i).real;
    if (second == first) second = value;
    else if (value != first && value != second) return true;
  }
  return false;
}

static void amplify(plumb_arena *arena, plumb_tensor *x, double gain) {
  x->data = plumb_arena_copy(arena, x->data, plumb_tensor_bytes(x));
  for (int64_t i = 0, count = count_of(x); i < count; i++) {
    plumb_number value = {.real = gain * plumb_number_load(x->type, x->data, i).real};
    plumb_number_store(x->type, x->data, i, value);
  }
}

plumb_bound_sample plumb_vary_sample(plumb_arena *arena, const plumb_bound_sample *sample,
                                     size_t which) {
  plumb_bound_sample varied = *sample;
  varied.inputs =
      plumb_arena_copy(arena, sample->inputs, (sample->input_count + 1) * sizeof *sample->inputs);
  bool has_signal = false;
  for (plumb_tensor *x = varied.inputs; x < varied.inputs + varied.input_count; x++) {
    if (!is_signal(x)) continue;
    amplify(arena, x, gains[which]);
    has_signal = true;
  }
  return has_signal ? varied : (plumb_bound_sample){0};
}
