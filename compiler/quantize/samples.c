#include "quantize/samples.h"

#include <string.h>

#include "ir/shape/versions.h"

typedef PLUMB_LIST(const char *) name_list;

static name_list input_names(plumb_builder *b, MlirOperation function) {
  name_list names = {0};
  PLUMB_EACH_OP(op, plumb_body(function, 0)) {
    if (plumb_kind_of(b, op) == PLUMB_OP_INPUT && !plumb_has_variable(op))
      PLUMB_PUSH(b->arena, names, plumb_get_label(op));
  }
  return names;
}

static const char *listed(plumb_builder *b, const char *const *names, size_t count) {
  plumb_text text = {.arena = b->arena};
  for (size_t i = 0; i < count; i++) plumb_print(&text, "%s'%s'", i ? ", " : "", names[i]);
  return count ? plumb_string(&text) : "nothing";
}

// Gives no inputs if the sample does not have exactly the function's.
static plumb_bound_sample bind(plumb_builder *b, const plumb_input_sample *sample,
                               name_list names) {
  plumb_bound_sample bound = {.name = sample->name, .input_count = names.count};
  if (sample->input_count != names.count) return bound;
  plumb_table given = {.arena = b->arena};
  for (size_t i = 0; i < names.count; i++) {
    const char *name = sample->input_names ? sample->input_names[i] : names.items[i];
    *plumb_table_at_string(&given, name) = (void *)&sample->inputs[i];
  }
  plumb_tensor *inputs = PLUMB_NEW(b->arena, plumb_tensor, names.count + 1);
  for (size_t i = 0; i < names.count; i++) {
    const plumb_tensor *tensor = *plumb_table_at_string(&given, names.items[i]);
    if (!tensor) return bound;
    inputs[i] = *tensor;
  }
  bound.inputs = inputs;
  return bound;
}

// Whether the sample has the types, ranks and static sizes of the function's inputs.
static bool has_shapes_of(plumb_builder *b, const plumb_bound_sample *sample,
                          MlirOperation function) {
  const plumb_tensor *given = sample->inputs;
  PLUMB_EACH_OP(op, plumb_body(function, 0)) {
    if (plumb_kind_of(b, op) != PLUMB_OP_INPUT || plumb_has_variable(op)) continue;
    plumb_dims sizes = plumb_get_axis_symbols(op);
    if (given->type != plumb_type_of(b, plumb_result(op)) || given->rank != sizes.count)
      return false;
    for (size_t i = 0; i < sizes.count; i++)
      if (plumb_dim_is_static(sizes.items[i]) && plumb_dim_value(sizes.items[i]) != given->shape[i])
        return false;
    given++;
  }
  return true;
}

// For each sample, whether some function takes its names and its shapes.
static const bool *find_exact_fits(plumb_builder *b, const plumb_compile_options *options,
                                   MlirModule module) {
  bool *fits = PLUMB_NEW(b->arena, bool, options->sample_count);
  PLUMB_EACH_OP(function, mlirModuleGetBody(module)) {
    if (!plumb_is_first_version(function)) continue;
    name_list names = input_names(b, function);
    for (size_t i = 0; i < options->sample_count; i++) {
      plumb_bound_sample sample = bind(b, &options->samples[i], names);
      fits[i] |= sample.inputs && has_shapes_of(b, &sample, function);
    }
  }
  return fits;
}

// A repeated sample would confirm a choice that was made with it.
static bool is_repeated(plumb_builder *b, plumb_table *seen, const plumb_bound_sample *sample) {
  uint64_t *hashes = PLUMB_NEW(b->arena, uint64_t, sample->input_count + 1);
  for (size_t i = 0; i < sample->input_count; i++)
    hashes[i] = plumb_hash(sample->inputs[i].data, sample->inputs[i].size);
  void **slot = plumb_table_at(seen, hashes, (sample->input_count + 1) * sizeof *hashes);
  bool was_seen = *slot;
  *slot = b;
  return was_seen;
}

static void require_whole(plumb_builder *b, const plumb_input_sample *sample, size_t number) {
  bool is_whole = sample->name && (sample->inputs || !sample->input_count);
  for (size_t i = 0; is_whole && i < sample->input_count; i++)
    is_whole = (!sample->input_names || sample->input_names[i]) &&
               (sample->inputs[i].data || !sample->inputs[i].size) &&
               sample->inputs[i].rank <= PLUMB_MAX_RANK &&
               sample->inputs[i].memory == PLUMB_HOST_MEMORY;
  if (!is_whole)
    plumb_stop(b, PLUMB_INVALID_ARGUMENT,
               "sample %zu of the options needs a name, and inputs in the host's memory", number);
}

static void refuse_misfit(plumb_builder *b, const plumb_input_sample *sample,
                          MlirOperation function) {
  name_list names = input_names(b, function);
  const char *given = sample->input_names
                          ? listed(b, sample->input_names, sample->input_count)
                          : plumb_format(b->arena, "%zu unnamed arrays", sample->input_count);
  plumb_stop(b, PLUMB_INVALID_ARGUMENT, "the sample %s holds %s, but the model takes %s",
             sample->name, given, listed(b, names.items, names.count));
}

plumb_sample_sets plumb_bind_samples(plumb_builder *b, const plumb_compile_options *options,
                                     MlirModule module) {
  b->loc = mlirLocationUnknownGet(b->context);
  for (size_t i = 0; i < options->sample_count; i++) require_whole(b, &options->samples[i], i);
  plumb_sample_sets sets = {0};
  const bool *fits_exactly = find_exact_fits(b, options, module);
  bool *fits = PLUMB_NEW(b->arena, bool, options->sample_count);
  PLUMB_EACH_OP(function, mlirModuleGetBody(module)) {
    if (!plumb_is_first_version(function)) continue;
    name_list names = input_names(b, function);
    plumb_function_samples set = {function};
    plumb_table seen = {.arena = b->arena};
    for (size_t i = 0; i < options->sample_count; i++) {
      plumb_bound_sample sample = bind(b, &options->samples[i], names);
      if (!sample.inputs || (fits_exactly[i] && !has_shapes_of(b, &sample, function))) continue;
      fits[i] = true;
      if (!is_repeated(b, &seen, &sample)) PLUMB_PUSH(b->arena, set.samples, sample);
    }
    if (set.samples.count) PLUMB_PUSH(b->arena, sets, set);
  }
  for (size_t i = 0; i < options->sample_count; i++)
    if (!fits[i])
      refuse_misfit(b, &options->samples[i], mlirBlockGetFirstOperation(mlirModuleGetBody(module)));
  for (size_t i = 0; i < sets.count; i++)
    if (sets.items[i].samples.count < PLUMB_MIN_SAMPLES)
      plumb_stop(
          b, PLUMB_INVALID_ARGUMENT,
          "--max-error needs at least %d different samples for '%s', to choose with some and "
          "confirm on others, but has %zu; 16 are enough for most models",
          PLUMB_MIN_SAMPLES, plumb_get_label(sets.items[i].function), sets.items[i].samples.count);
  return sets;
}
