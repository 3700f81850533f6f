// Seeded inputs. Floats are uniform in [-1, 1) and 8-bit integers over their whole range. Wider
// integers are often indices, masks or lengths, so they are 0 or 1, the values most likely to be
// valid as all three. For a model with state they are all 1, so that a mask has no padding.
#include "run/random_inputs.h"

#include <string.h>

#include "tensor/element.h"
#include "tensor/tensor.h"

// Knuth's linear congruential generator, of which only the high bits are good.
static uint32_t next_random(uint64_t *state) {
  *state = *state * 6364136223846793005U + 1442695040888963407U;
  return (uint32_t)(*state >> 32);
}

static void fill(plumb_tensor parts, uint64_t seed, bool are_ones) {
  plumb_tensor *tensor = &parts;
  bool is_byte = tool_is_integer(tensor->type) && plumb_type_size(tensor->type) == 1;
  for (size_t i = 0, count = tool_element_count(tensor); i < count; i++) {
    uint32_t bits = next_random(&seed);
    if (tool_is_float(tensor->type)) tool_store_float(tensor, i, bits / 0x1p31 - 1);
    else tool_store_bits(tensor, i, is_byte ? bits >> 24 : i == 0 || are_ones || bits >> 31);
  }
}

// Returns symbol_count if there is none.
static size_t symbol_named(const plumb_function_info *function, const char *name) {
  size_t symbol = 0;
  while (symbol < function->symbol_count && strcmp(function->symbols[symbol], name) != 0) symbol++;
  return symbol;
}

static void read_dim_flag(const char *flag, const plumb_function_info *function, int64_t *sizes) {
  const char *equals = strrchr(flag, '=');
  int64_t size;
  if (!equals || !tool_parse_count(equals + 1, &size)) tool_fail("--dim=%s is not NAME=N", flag);
  size_t symbol = symbol_named(function, tool_copy_text(flag, (size_t)(equals - flag)));
  tool_list names = {(const char **)function->symbols, function->symbol_count};
  if (symbol == function->symbol_count)
    tool_fail("--dim=%s names no dynamic dimension of the module (%s)", flag,
              names.count ? tool_join(names, ", ") : "it has none");
  sizes[symbol] = size;
}

// A size for each symbol, and one more for a dimension that is no symbol. -1 where none is known.
static int64_t *known_sizes(const tool_binding *inputs, const plumb_function_info *function,
                            tool_list dims) {
  int64_t *sizes = tool_allocate(function->symbol_count + 1, sizeof *sizes);
  for (size_t i = 0; i < function->symbol_count; i++) sizes[i] = -1;
  for (size_t i = 0; i < function->input_count; i++) {
    const plumb_tensor *given = &inputs->tensors[i];
    for (uint32_t axis = 0; axis < given->rank && axis < function->inputs[i]->rank; axis++)
      sizes[symbol_named(function, function->inputs[i]->dimensions[axis])] = given->shape[axis];
  }
  sizes[function->symbol_count] = -1;
  for (size_t i = 0; i < dims.count; i++) read_dim_flag(dims.items[i], function, sizes);
  return sizes;
}

static int64_t size_of(const char *dimension, const plumb_function_info *function, int64_t *sizes,
                       int64_t otherwise) {
  int64_t *size = &sizes[symbol_named(function, dimension)];
  if (*size >= 0) return *size;
  tool_note(tool_format("the dimension '%s' was taken as %d; --dim=%s=N sets it", dimension,
                        (int)otherwise, dimension));
  return *size = otherwise;
}

void tool_fill_random_inputs(tool_binding *inputs, const plumb_function_info *function,
                             tool_list dims) {
  int64_t *sizes = known_sizes(inputs, function, dims);
  for (size_t i = 0; i < function->input_count; i++) {
    const plumb_tensor_info *slot = function->inputs[i];
    plumb_tensor *tensor = &inputs->tensors[i];
    if (tensor->type) continue;
    *tensor = (plumb_tensor){.type = slot->type, .rank = slot->rank};
    for (uint32_t axis = 0; axis < slot->rank; axis++) {
      int64_t extent = slot->shape[axis];
      tensor->shape[axis] = extent >= 0 ? extent
                                        : size_of(slot->dimensions[axis], function, sizes,
                                                  (int32_t)axis != slot->cache_axis);
    }
    tool_tensor_allocate(tensor, slot->name);
    fill(tool_parts_of(tensor), i + 1, function->uses_state);
  }
}
