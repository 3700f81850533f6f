#include "run/state.h"

#include "cli/text.h"

typedef const plumb_tensor_info *slot;

static const slot *joined(const slot *first, size_t first_count, const slot *second,
                          size_t second_count) {
  slot *all = (slot *)tool_allocate(first_count + second_count, sizeof(slot));
  for (size_t i = 0; i < first_count + second_count; i++)
    all[i] = i < first_count ? first[i] : second[i - first_count];
  return all;
}

const plumb_function_info *tool_with_state(const plumb_function_info *f) {
  plumb_function_info *whole = tool_allocate(1, sizeof *whole);
  *whole = *f;
  whole->inputs = joined(f->inputs, f->input_count, f->state_inputs, f->state_input_count);
  whole->results = joined(f->results, f->result_count, f->state_results, f->state_result_count);
  whole->input_count += f->state_input_count;
  whole->result_count += f->state_result_count;
  tool_list symbols = {0};
  for (size_t i = 0; i < whole->input_count; i++)
    for (uint32_t axis = 0; axis < whole->inputs[i]->rank; axis++) {
      const char *name = whole->inputs[i]->dimensions[axis];
      if (whole->inputs[i]->shape[axis] < 0 && !tool_list_has(symbols, name))
        tool_list_add(&symbols, name);
    }
  whole->symbols = symbols.items;
  whole->symbol_count = symbols.count;
  return whole;
}

plumb_status tool_rewind_state(plumb_model *model, const plumb_function_info *function,
                               const plumb_tensor *inputs, plumb_state **state,
                               plumb_error *error) {
  const plumb_tensor *variables = inputs + function->input_count;
  int64_t length = 0, step = 0;  // A run is taken to append no more than an input's longest axis.
  for (size_t i = 0; i < function->state_input_count; i++) {
    int32_t axis = function->state_inputs[i]->cache_axis;
    if (axis >= 0 && variables[i].shape[axis] > length) length = variables[i].shape[axis];
  }
  for (size_t i = 0; i < function->input_count; i++)
    for (uint32_t axis = 0; axis < inputs[i].rank && axis < PLUMB_MAX_RANK; axis++)
      if (inputs[i].shape[axis] > step) step = inputs[i].shape[axis];
  if (*state && plumb_state_truncate(*state, (size_t)length, NULL) == PLUMB_OK) return PLUMB_OK;
  size_t capacity = length + step > PLUMB_DEFAULT_CAPACITY ? (size_t)(length + step) : 0;
  plumb_status status =
      *state ? plumb_state_reset(*state, error) : plumb_state_create(model, capacity, state, error);
  for (size_t i = 0; status == PLUMB_OK && i < function->state_input_count; i++)
    if (variables[i].type)
      status = plumb_state_set(*state, function->state_inputs[i]->variable, &variables[i], error);
  return status;
}
