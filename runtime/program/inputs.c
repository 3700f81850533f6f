// inputs.c: checks a caller's inputs against the signature. Each refusal shows both sides.
#include <inttypes.h>
#include <string.h>

#include "program/context.h"
#include "support/fail.h"

void plumb_error_append_tensor(plumb_error *error, const plumb_tensor *tensor) {
  for (uint32_t i = 0; i < tensor->rank && i < PLUMB_MAX_RANK; i++)
    plumb_error_append(error, "%" PRId64 "x", tensor->shape[i]);
  plumb_error_append(error, "%s", plumb_type_name(tensor->type));
}

static void describe_input(const plumb_tensor_info *wanted, const plumb_tensor *given,
                           plumb_error *error) {
  plumb_error_set(error, "input '%s' is ", wanted->name);
  plumb_error_append_tensor(error, given);
}

static plumb_status mismatch(const plumb_tensor_info *wanted, const plumb_tensor *given,
                             plumb_status status, plumb_error *error) {
  describe_input(wanted, given, error);
  plumb_error_append(error, ", but the model takes ");
  for (uint32_t i = 0; i < wanted->rank; i++) {
    if (wanted->shape[i] < 0) plumb_error_append(error, "{%s}x", wanted->dimensions[i]);
    else plumb_error_append(error, "%" PRId64 "x", wanted->shape[i]);
  }
  plumb_error_append(error, "%s: the %s differs", plumb_type_name(wanted->type),
                     status == PLUMB_TYPE_MISMATCH ? "element type" : "shape");
  return status;
}

static plumb_type as_signed(plumb_type type) {
  return type >= PLUMB_U8 && type <= PLUMB_U64 ? (plumb_type)(type - PLUMB_U8 + PLUMB_I8) : type;
}

static bool needs_narrowing(const plumb_tensor_info *wanted, const plumb_tensor *given) {
  return wanted->type == PLUMB_I32 && wanted->source_type == PLUMB_I64 && given->type == PLUMB_I64;
}

static const char *first_input_with(const plumb_module_function *function, int32_t symbol) {
  for (size_t i = 0; i < function->input_count; i++)
    for (size_t j = 0; j < function->inputs[i].rank; j++)
      if (function->inputs[i].dimensions[j].symbol == symbol) return function->inputs[i].name;
  return "";
}

static plumb_status bind_symbol(plumb_context *c, size_t index, const plumb_tensor *given,
                                uint32_t axis, plumb_error *error) {
  int32_t symbol = c->function->inputs[index].dimensions[axis].symbol;
  int64_t extent = given->shape[axis], *bound = &c->symbols[symbol];
  bool in_range = extent >= 0 && extent <= PLUMB_MAX_DIMENSION;
  if (in_range && (*bound == PLUMB_UNBOUND || *bound == extent)) {
    *bound = extent;
    return PLUMB_OK;
  }
  describe_input(c->info->inputs[index], given, error);
  if (in_range)
    plumb_error_append(error, ", so %s is %" PRId64 ", but input '%s' has made it %" PRId64,
                       c->function->symbols[symbol], extent, first_input_with(c->function, symbol),
                       *bound);
  else plumb_error_append(error, ", but a dimension must be from 0 to 2^40");
  return PLUMB_SHAPE_MISMATCH;
}

static plumb_status bind_input(plumb_context *c, size_t index, const plumb_tensor *given,
                               plumb_error *error) {
  const plumb_tensor_info *wanted = c->info->inputs[index];
  if (as_signed(given->type) != as_signed(wanted->type) && !needs_narrowing(wanted, given))
    return mismatch(wanted, given, PLUMB_TYPE_MISMATCH, error);
  if (given->rank != wanted->rank) return mismatch(wanted, given, PLUMB_SHAPE_MISMATCH, error);
  plumb_status status = PLUMB_OK;
  for (uint32_t i = 0; status == PLUMB_OK && i < wanted->rank; i++) {
    if (wanted->shape[i] < 0) status = bind_symbol(c, index, given, i, error);
    else if (wanted->shape[i] != given->shape[i])
      status = mismatch(wanted, given, PLUMB_SHAPE_MISMATCH, error);
  }
  return status;
}

plumb_status plumb_bind_symbols(plumb_context *c, const plumb_tensor *inputs, plumb_error *error) {
  for (size_t i = 0; i < c->symbol_count; i++) c->symbols[i] = PLUMB_UNBOUND;
  plumb_status status = PLUMB_OK;
  for (size_t i = 0; status == PLUMB_OK && i < c->function->input_count; i++)
    status = bind_input(c, i, &inputs[i], error);
  return status;
}

static plumb_status check_data(const plumb_context *c, const plumb_tensor_info *wanted,
                               const plumb_tensor *given, plumb_error *error) {
  size_t bytes = plumb_tensor_bytes(given);
  if (bytes == SIZE_MAX || bytes != given->size) {
    describe_input(wanted, given, error);
    if (bytes == SIZE_MAX) plumb_error_append(error, ", which is too large for any memory");
    else plumb_error_append(error, ", which is %zu bytes, but it has %zu", bytes, given->size);
    return PLUMB_SIZE_MISMATCH;
  }
  bool on_device = given->memory == PLUMB_DEVICE_MEMORY;
  const char *problem = plumb_memory_problem(c, given);
  if (!problem) problem = plumb_data_problem(given->data, bytes, given->type, on_device);
  if (!problem && on_device && needs_narrowing(wanted, given))
    problem = "must be i32 on the device";
  return problem ? plumb_fail(error, PLUMB_INVALID_ARGUMENT, "input '%s' %s", wanted->name, problem)
                 : PLUMB_OK;
}

static plumb_status narrow(plumb_context *c, size_t index, const plumb_tensor *given,
                           plumb_error *error) {
  const char *name = c->info->inputs[index]->name;
  plumb_heap_buffer *buffer = &c->input_storage[index].own;
  if (!plumb_heap_grow(buffer, &c->arena.allocator, given->size / 2))
    return plumb_fail(error, PLUMB_OUT_OF_MEMORY, "no memory to convert input '%s' to i32", name);
  const int64_t *wide = given->data;
  for (size_t i = 0; i < given->size / sizeof *wide; i++) {
    if (wide[i] < INT32_MIN || wide[i] > INT32_MAX)
      return plumb_fail(error, PLUMB_TYPE_MISMATCH,
                        "element %zu of input '%s' is %" PRId64
                        ", which does not fit the module's i32",
                        i, name, wide[i]);
    ((int32_t *)buffer->data)[i] = (int32_t)wide[i];
  }
  return PLUMB_OK;
}

// With the other signedness, a value whose top bit is set would become another number.
static plumb_status check_signedness(const plumb_tensor_info *wanted, const plumb_tensor *given,
                                     plumb_error *error) {
  if (given->type == wanted->type || as_signed(given->type) != as_signed(wanted->type) ||
      wanted->signless)
    return PLUMB_OK;
  if (given->memory == PLUMB_DEVICE_MEMORY)
    return mismatch(wanted, given, PLUMB_TYPE_MISMATCH, error);
  const uint8_t *bytes = given->data;
  size_t width = plumb_type_size(given->type);
  for (size_t i = 0; i < given->size / width; i++) {
    if (bytes[(i + 1) * width - 1] <= INT8_MAX) continue;
    bool is_negative = given->type < PLUMB_U8;
    uint64_t value = is_negative ? UINT64_MAX : 0;  // Hosts are little-endian.
    memcpy(&value, bytes + i * width, width);
    describe_input(wanted, given, error);
    plumb_error_append(error,
                       ", and its element %zu is %s%" PRIu64
                       ", which does not fit the model's %s; convert the tensor to that type",
                       i, is_negative ? "-" : "", is_negative ? -value : value,
                       plumb_type_name(wanted->type));
    return PLUMB_TYPE_MISMATCH;
  }
  return PLUMB_OK;
}

static plumb_status bind_input_data(plumb_context *c, size_t index, const plumb_tensor *given,
                                    plumb_error *error) {
  bool narrowed = needs_narrowing(c->info->inputs[index], given);
  plumb_status status = check_data(c, c->info->inputs[index], given, error);
  if (status == PLUMB_OK) status = check_signedness(c->info->inputs[index], given, error);
  if (status == PLUMB_OK && narrowed) status = narrow(c, index, given, error);
  if (status != PLUMB_OK) return status;
  plumb_buffer_storage *storage = &c->input_storage[index];
  char *data = narrowed ? storage->own.data : given->data;
  c->is_allocated &= storage->data == data;
  storage->data = data;
  storage->size = narrowed ? given->size / 2 : given->size;
  storage->on_device = given->memory == PLUMB_DEVICE_MEMORY;
  return PLUMB_OK;
}

plumb_status plumb_bind_inputs(plumb_context *c, const plumb_tensor *inputs, plumb_error *error) {
  plumb_status status = PLUMB_OK;
  for (size_t i = 0; status == PLUMB_OK && i < c->function->input_count; i++)
    status = bind_input_data(c, i, &inputs[i], error);
  return status;
}

plumb_status plumb_context_upload(plumb_context *context, size_t index, const plumb_tensor *tensor,
                                  plumb_tensor *out, plumb_error *error) {
  if (!context || !tensor || !out) return plumb_fail_null(error, "an argument of the upload");
  plumb_status status = plumb_require_device_memory(context->model, error);
  if (status != PLUMB_OK) return status;
  if (index >= context->function->input_count || tensor->memory != PLUMB_HOST_MEMORY)
    return plumb_fail(error, PLUMB_INVALID_ARGUMENT,
                      "an upload takes one of the function's inputs, in host memory");
  status = bind_input_data(context, index, tensor, error);
  plumb_buffer_storage *storage = &context->input_storage[index];
  if (status == PLUMB_OK)
    status = context->model->device->queue->reserve(context->queue, storage, storage->size,
                                                    storage->data, error);
  if (status != PLUMB_OK) return status;
  *out = *tensor;
  if (needs_narrowing(context->info->inputs[index], tensor)) out->type = PLUMB_I32;
  out->data = storage->device_copy.data;
  out->size = (size_t)storage->size;
  out->memory = PLUMB_DEVICE_MEMORY;
  return PLUMB_OK;
}
