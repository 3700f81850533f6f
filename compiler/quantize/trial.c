#include "quantize/trial.h"

#include <math.h>
#include <string.h>

#include "ir/tensor/number.h"

static void close_context(void *context) { plumb_context_close(context); }
static void destroy_state(void *state) { plumb_state_destroy(state); }

plumb_trial plumb_open_trial(plumb_builder *b, plumb_arena *owner, plumb_model *model,
                             const char *function) {
  plumb_trial trial = {b};
  plumb_error error;
  plumb_context_options options = {.size = sizeof options, .function = function, .seed = 1};
  plumb_status status = plumb_context_open(model, &options, &trial.context, &error);
  if (status != PLUMB_OK) plumb_stop(b, status, "%s", error.message);
  plumb_arena_defer(owner, close_context, trial.context);
  trial.result_count = plumb_context_function(trial.context)->result_count;
  if (!plumb_context_function(trial.context)->uses_state) return trial;
  status = plumb_state_create(model, 0, &trial.state, &error);
  if (status != PLUMB_OK) plumb_stop(b, status, "%s", error.message);
  plumb_arena_defer(owner, destroy_state, trial.state);
  plumb_context_set_state(trial.context, trial.state);
  return trial;
}

// Every run draws the same random numbers.
static plumb_status run(const plumb_trial *trial, const plumb_bound_sample *sample,
                        const plumb_tensor *selection, plumb_error *error) {
  plumb_status status = trial->state ? plumb_state_reset(trial->state, error) : PLUMB_OK;
  if (status != PLUMB_OK) return status;
  if (selection) sample->inputs[sample->input_count] = *selection;
  plumb_context_set_run_number(trial->context, 0);
  return plumb_context_run(trial->context, sample->inputs,
                           sample->input_count + (selection != NULL), error);
}

// A complex number counts as its two parts.
static size_t count_of(const plumb_tensor *x) {
  return plumb_tensor_bytes(x) / plumb_type_size(plumb_part_type(x->type));
}

static double real_at(const plumb_tensor *x, size_t index) {
  if (x->type == PLUMB_F32) return ((const float *)x->data)[index];
  return plumb_number_load(plumb_part_type(x->type), x->data, (int64_t)index).real;
}

static bool holds_floats(const plumb_tensor *x) { return plumb_is_float(plumb_part_type(x->type)); }

static plumb_tensor *copy_results(const plumb_trial *trial, plumb_arena *arena) {
  plumb_tensor *results = PLUMB_NEW(arena, plumb_tensor, trial->result_count);
  for (size_t r = 0; r < trial->result_count; r++) {
    plumb_tensor *x = &results[r];
    *x = *plumb_context_result(trial->context, r);
    if (plumb_tensor_bytes(x)) x->data = plumb_arena_copy(arena, x->data, plumb_tensor_bytes(x));
  }
  return results;
}

// Its name, or NULL.
static const char *result_with_nan(const plumb_trial *trial) {
  for (size_t r = 0; r < trial->result_count; r++) {
    const plumb_tensor *x = plumb_context_result(trial->context, r);
    for (size_t i = 0, count = holds_floats(x) ? count_of(x) : 0; i < count; i++)
      if (isnan(real_at(x, i))) return plumb_context_function(trial->context)->results[r]->name;
  }
  return NULL;
}

plumb_tensor *plumb_try_reference_results(const plumb_trial *trial, plumb_arena *arena,
                                          const plumb_bound_sample *sample,
                                          const plumb_tensor *selection) {
  bool is_sound = run(trial, sample, selection, NULL) == PLUMB_OK && !result_with_nan(trial);
  return is_sound ? copy_results(trial, arena) : NULL;
}

plumb_tensor *plumb_reference_results(const plumb_trial *trial, const plumb_bound_sample *sample,
                                      const plumb_tensor *selection) {
  plumb_builder *b = trial->b;
  plumb_error error;
  b->loc = mlirLocationUnknownGet(b->context);
  if (run(trial, sample, selection, &error) != PLUMB_OK)
    plumb_stop(b, PLUMB_INVALID_ARGUMENT,
               "the sample %s does not fit the model: %s; save it with the type and every axis "
               "that the model takes",
               sample->name, error.message);
  if (result_with_nan(trial))
    plumb_stop(b, PLUMB_INVALID_ARGUMENT,
               "the sample %s gives a NaN in the result '%s' even in f32, so no error can be "
               "measured on it; leave it out",
               sample->name, result_with_nan(trial));
  return copy_results(trial, b->arena);
}

static double relative_error(const plumb_tensor *actual, const plumb_tensor *expected) {
  double errors = 0, signal = 0;
  for (size_t i = 0, count = count_of(expected); i < count; i++) {
    double x = real_at(actual, i), y = real_at(expected, i);
    if (isinf(y) && x == y) continue;
    errors += (x - y) * (x - y);
    signal += y * y;
  }
  if (errors == 0) return 0;
  return isfinite(errors) ? sqrt(errors / signal) : INFINITY;
}

static double share_that_differs(const plumb_tensor *actual, const plumb_tensor *expected) {
  size_t count = count_of(expected), width = plumb_type_size(expected->type), differing = 0;
  for (size_t i = 0; i < count * width; i += width)
    differing +=
        memcmp((const char *)actual->data + i, (const char *)expected->data + i, width) != 0;
  return differing ? (double)differing / (double)count : 0;
}

static size_t top_of(const plumb_tensor *x, size_t first, size_t length) {
  size_t top = first;
  for (size_t i = first; i < first + length; i++)
    if (real_at(x, i) > real_at(x, top)) top = i;
  return top;
}

static void count_same_tops(const plumb_tensor *actual, const plumb_tensor *expected,
                            plumb_result_error *out) {
  size_t length = expected->rank ? (size_t)expected->shape[expected->rank - 1] : 1;
  for (size_t first = 0, count = count_of(expected); first < count; first += length, out->rows++)
    out->same_top += top_of(actual, first, length) == top_of(expected, first, length);
}

double plumb_measure_error(const plumb_trial *trial, const plumb_bound_sample *sample,
                           const plumb_tensor *selection, const plumb_tensor *reference,
                           plumb_result_error *each) {
  // An error may change an index or a size so that the run fails.
  bool has_run = run(trial, sample, selection, NULL) == PLUMB_OK;
  double largest = 0;
  for (size_t r = 0; r < trial->result_count; r++) {
    const plumb_tensor *actual = plumb_context_result(trial->context, r), *expected = &reference[r];
    plumb_result_error found = {.error = INFINITY};
    if (has_run &&
        !memcmp(actual->shape, expected->shape, expected->rank * sizeof *actual->shape)) {
      found.error =
          (holds_floats(expected) ? relative_error : share_that_differs)(actual, expected);
      if (each && holds_floats(expected)) count_same_tops(actual, expected, &found);
    }
    if (each) each[r] = found;
    largest = fmax(largest, found.error);
  }
  return largest;
}
