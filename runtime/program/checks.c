// checks.c: the messages of failed checks, and assertions about data.
//
// A check concerns sizes, and is decided as the program is evaluated. An assertion concerns a value
// that a kernel computes. Waiting for that would split the run in two, and no plan or GPU recording
// could be replayed. So the value is only copied aside, and is checked when the steps have run.
// Kernels stay within their buffers on any data, so nothing is harmed in the meantime.
#include <inttypes.h>
#include <string.h>

#include "program/context.h"
#include "support/fail.h"

plumb_status plumb_fail_check(plumb_error *error, const char *message, size_t count,
                              const int64_t *values) {
  plumb_error_set(error, "%s", "");
  size_t used = 0;
  for (const char *hole = NULL; (hole = strstr(message, "{}")); message = hole + 2) {
    int length = (int)(hole - message);
    if (length && hole[-1] == '{') plumb_error_append(error, "%.*s}", length, message);
    else if (used == count) plumb_error_append(error, "%.*s{}", length, message);
    else plumb_error_append(error, "%.*s%" PRId64, length, message, values[used++]);
  }
  plumb_error_append(error, "%s", message);
  return PLUMB_CHECK_FAILED;
}

bool plumb_plan_assertion(plumb_context *c, plumb_assertion assertion, plumb_address *value) {
  plumb_plan *plan = &c->plan;
  size_t index = plan->assertion_count;
  if (!plumb_heap_grow(&plan->assertions, &c->arena.allocator, (index + 1) * sizeof assertion))
    return false;
  ((plumb_assertion *)plan->assertions.data)[plan->assertion_count++] = assertion;
  plumb_buffer_storage *storage = c->asserted;
  storage->size = plan->assertion_count * sizeof(int64_t);
  if (storage->size > storage->needed) {
    storage->needed = storage->size;
    c->is_allocated = false;
  }
  *value = (plumb_address){.storage = storage, .offset = (int64_t)(index * sizeof(int64_t))};
  return true;
}

plumb_status plumb_check_assertions(plumb_context *c, bool is_last, plumb_error *error) {
  if (!c->plan.assertion_count) return PLUMB_OK;
  const plumb_buffer_storage *storage = c->asserted;
  // A GPU's last batch brings the values back along with the results.
  if (c->queue && !is_last) {
    plumb_address all = {.storage = storage, .end = (int64_t)storage->size};
    plumb_status status = plumb_fetch(c, all, storage->data, error);
    if (status != PLUMB_OK) return status;
  }
  const plumb_assertion *assertions = c->plan.assertions.data;
  for (size_t i = 0; i < c->plan.assertion_count; i++) {
    int64_t values[] = {((const int64_t *)storage->data)[i], assertions[i].low, assertions[i].high};
    if (!plumb_is_in_range(values[0], values[1], values[2]))
      return plumb_fail_check(error, assertions[i].message, sizeof values / sizeof *values, values);
  }
  return PLUMB_OK;
}
