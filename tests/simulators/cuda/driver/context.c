// Entering the driver, its objects, and the one primary context that owns them.
#include <pthread.h>
#include <stdio.h>

#include "driver.h"
#include "regions.h"

typedef struct {
  unsigned references;
} context;

result sticky_error;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static bool is_initialised;
static context primary;
static object *newest_object;
static _Thread_local context *stack[16];
static _Thread_local unsigned depth;

uint64_t setting(const char *name, uint64_t otherwise) {
  const char *text = getenv(name);
  return text && *text ? strtoull(text, NULL, 0) : otherwise;
}

// PLUMB_SIM_FAIL_CALL is N, for the Nth call of all, or NAME:N.
static bool is_told_to_fail(const char *name) {
  static uint64_t calls;
  const char *wish = getenv("PLUMB_SIM_FAIL_CALL");
  if (!wish) return false;
  const char *colon = strchr(wish, ':');
  if (colon && (strncmp(wish, name, colon - wish) != 0 || name[colon - wish])) return false;
  if (++calls != strtoull(colon ? colon + 1 : wish, NULL, 10)) return false;
  report("%s fails, as asked", name);
  return true;
}

static context *current(void) { return depth ? stack[depth - 1] : NULL; }

result enter(const char *name, need n) {
  pthread_mutex_lock(&lock);
  if (is_told_to_fail(name)) return ERROR_UNKNOWN;
  if (n >= DRIVER && !is_initialised) return ERROR_NOT_INITIALIZED;
  if (n >= CONTEXT && (!current() || !primary.references)) return ERROR_INVALID_CONTEXT;
  return n == WORKING ? sticky_error : SUCCESS;
}

void leave(const result *entered) {
  (void)entered;
  pthread_mutex_unlock(&lock);
}

void *new_object(kind k, size_t size, void (*release)(void *self)) {
  object *o = zeroed(size);
  *o = (object){k, release, newest_object};
  return newest_object = o;
}

bool is_a(const void *handle, kind k) { return handle && ((const object *)handle)->kind == k; }

result destroy(void *handle, kind k) {
  if (!is_a(handle, k)) return ERROR_INVALID_HANDLE;
  object *o = handle;
  if (o->release) o->release(o);
  o->kind = DEAD;
  return SUCCESS;
}

static void note_leaks(unsigned count, const char *what) {
  if (count && what && setting("PLUMB_SIM_LEAKS", 0)) report("leaked %s: %u", what, count);
}

static void clear_context(void) {
  static const char *const names[KINDS] = {
      [MODULE] = "modules", [LINK] = "links",   [STREAM] = "streams",
      [EVENT] = "events",   [GRAPH] = "graphs", [EXECUTABLE] = "executable graphs"};
  drain();
  for (kind k = MODULE; k < KINDS; k++) {
    unsigned count = 0;
    for (object *o = newest_object; o; o = o->older) count += destroy(o, k) == SUCCESS;
    note_leaks(count, names[k]);
  }
  note_leaks(remove_regions(DEVICE_MEMORY), "device allocations");
  note_leaks(remove_regions(PINNED_MEMORY), "pinned allocations");
  sticky_error = SUCCESS;
}

__attribute__((destructor)) static void at_exit(void) {
  note_leaks(primary.references, "references to the context");
}

API cuInit(unsigned flags) {
  ENTER(NOTHING);
  if (flags) return ERROR_INVALID_VALUE;
  is_initialised = !setting("PLUMB_SIM_NO_DEVICE", 0);
  return is_initialised ? SUCCESS : ERROR_NO_DEVICE;
}

API cuDevicePrimaryCtxRetain(context **out, int device) {
  ENTER(DRIVER);
  if (device) return ERROR_INVALID_DEVICE;
  primary.references++;
  *out = &primary;
  return SUCCESS;
}

API cuDevicePrimaryCtxRelease_v2(int device) {
  ENTER(DRIVER);
  if (device) return ERROR_INVALID_DEVICE;
  if (!primary.references) return ERROR_INVALID_CONTEXT;
  if (!--primary.references) clear_context();
  return SUCCESS;
}

API cuCtxSetCurrent(context *c) {
  ENTER(DRIVER);
  if (c && c != &primary) return ERROR_INVALID_CONTEXT;
  if (depth) depth--;
  if (c) stack[depth++] = c;
  return SUCCESS;
}

API cuCtxGetCurrent(context **out) {
  ENTER(DRIVER);
  *out = current();
  return SUCCESS;
}

API cuCtxPushCurrent_v2(context *c) {
  ENTER(DRIVER);
  if (c != &primary) return ERROR_INVALID_CONTEXT;
  if (depth == COUNT(stack)) return ERROR_OUT_OF_MEMORY;
  stack[depth++] = c;
  return SUCCESS;
}

API cuCtxPopCurrent_v2(context **out) {
  ENTER(DRIVER);
  if (!depth) return ERROR_INVALID_CONTEXT;
  if (out) *out = current();
  depth--;
  return SUCCESS;
}

API cuCtxSynchronize(void) {
  ENTER(WORKING);
  return drain();
}
