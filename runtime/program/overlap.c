// overlap.c: refuses a run in which a result shares memory with an input or another result. Kernels
// assume that it does not. There may be thousands of each, so the ranges are sorted and swept.
#include "program/context.h"
#include "support/fail.h"

enum { MAX_UNSORTED = 16 };  // For so few tensors, comparing all pairs is quicker than sorting.

// The memory that a result is about to be written to. A result that the context owns counts with
// all of its previous allocation, because the caller may be passing that back as an input.
static plumb_bytes memory_of_result(const plumb_context *c, const plumb_buffer_storage *result) {
  if (!c->own_results) return (plumb_bytes){result->data, (size_t)result->needed};
  if (!c->queue) return (plumb_bytes){result->own.data, result->own.size};
  // A GPU returns host results in staging memory, which it writes after reading the inputs.
  if (!(c->options.flags & PLUMB_RUN_DEVICE_RESULTS)) return (plumb_bytes){0};
  return (plumb_bytes){result->device_copy.data, result->device_copy.size};
}

static inline plumb_tensor_range range_of(const plumb_context *c, size_t tensor) {
  const plumb_buffer_storage *storage = &c->input_storage[tensor];  // Results follow the inputs.
  plumb_bytes memory = tensor < c->function->input_count
                           ? (plumb_bytes){storage->data, (size_t)storage->size}
                           : memory_of_result(c, storage);
  uintptr_t begin = memory.size ? (uintptr_t)memory.data : 0;  // An empty range overlaps nothing.
  return (plumb_tensor_range){begin, begin + memory.size, tensor};
}

static void sift_down(plumb_tensor_range *heap, size_t parent, size_t count) {
  plumb_tensor_range moving = heap[parent];
  for (size_t child; (child = 2 * parent + 1) < count; parent = child) {
    if (child + 1 < count && heap[child + 1].begin > heap[child].begin) child++;
    if (heap[child].begin <= moving.begin) break;
    heap[parent] = heap[child];
  }
  heap[parent] = moving;
}

// This is a heapsort, because qsort may call malloc, and a run uses only the caller's allocator.
static void sort_by_begin(plumb_tensor_range *ranges, size_t count) {
  for (size_t i = count / 2; i-- > 0;) sift_down(ranges, i, count);
  while (count-- > 1) {
    plumb_tensor_range last = ranges[count];
    ranges[count] = ranges[0];
    ranges[0] = last;
    sift_down(ranges, 0, count);
  }
}

// Tensors are numbered with the inputs first, so the later of the two is always a result.
static plumb_status refuse(const plumb_module_function *f, size_t x, size_t y, plumb_error *error) {
  size_t earlier = x < y ? x : y, later = x < y ? y : x;
  bool is_input = earlier < f->input_count;
  return plumb_fail(error, PLUMB_INVALID_ARGUMENT, "the memory of result '%s' overlaps %s '%s'",
                    f->results[later - f->input_count].name, is_input ? "input" : "result",
                    is_input ? f->inputs[earlier].name : f->results[earlier - f->input_count].name);
}

static plumb_status sort_and_sweep(const plumb_context *c, size_t count, plumb_error *error) {
  const plumb_module_function *f = c->function;
  for (size_t i = 0; i < count; i++) c->ranges[i] = range_of(c, i);
  sort_by_begin(c->ranges, count);
  // Inputs may overlap each other. So an input is compared with the last result before it, and a
  // result with whichever tensor before it ends furthest on.
  plumb_tensor_range furthest = {0}, last_result = {0};
  for (const plumb_tensor_range *range = c->ranges; range < c->ranges + count; range++) {
    bool is_result = range->tensor >= f->input_count;
    const plumb_tensor_range *other = is_result ? &furthest : &last_result;
    if (range->begin < other->end && range->end)
      return refuse(f, other->tensor, range->tensor, error);
    if (range->end > furthest.end) furthest = *range;
    if (is_result) last_result = *range;
  }
  return PLUMB_OK;
}

plumb_status plumb_check_overlap(const plumb_context *c, plumb_error *error) {
  const plumb_module_function *f = c->function;
  size_t count = f->input_count + f->result_count;
  if (count > MAX_UNSORTED) return sort_and_sweep(c, count, error);
  for (size_t i = f->input_count; i < count; i++) {
    plumb_tensor_range result = range_of(c, i);
    for (size_t j = 0; j < i; j++) {
      plumb_tensor_range other = range_of(c, j);
      if (result.begin < other.end && other.begin < result.end) return refuse(f, j, i, error);
    }
  }
  return PLUMB_OK;
}
