// fail.c: sentences go into the caller's fixed buffer, so there is nothing to free.
#include "support/fail.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "support/printable.h"

static void write_at(plumb_error *error, size_t at, const char *format, va_list arguments) {
  vsnprintf(error->message + at, sizeof error->message - at, format, arguments);
  plumb_make_printable(error->message + at);
}

void plumb_error_set(plumb_error *error, const char *format, ...) {
  if (!error) return;
  va_list arguments;
  va_start(arguments, format);
  write_at(error, 0, format, arguments);
  va_end(arguments);
}

void plumb_error_append(plumb_error *error, const char *format, ...) {
  if (!error) return;
  va_list arguments;
  va_start(arguments, format);
  write_at(error, strlen(error->message), format, arguments);
  va_end(arguments);
}

void plumb_error_need(plumb_error *error, size_t *count, const char *what) {
  plumb_error_append(error, "%s %s", (*count)++ ? "," : "needs", what);
}

plumb_status plumb_take_options(void *out, size_t size, const void *options, plumb_error *error) {
  memset(out, 0, size);
  if (!options) return PLUMB_OK;
  size_t given = *(const size_t *)options;
  if (given < sizeof given || given > 4096)
    return plumb_fail(error, PLUMB_INVALID_ARGUMENT,
                      "the options' size is %zu; set it to the size of their struct", given);
  for (size_t i = size; i < given; i++)
    if (((const char *)options)[i])
      return plumb_fail(error, PLUMB_UNSUPPORTED, "an option is newer than this runtime, %s",
                        plumb_version());
  memcpy(out, options, given < size ? given : size);
  return PLUMB_OK;
}

plumb_status plumb_check_flags(uint64_t flags, uint64_t known, plumb_error *error) {
  if (!(flags & ~known)) return PLUMB_OK;
  return plumb_fail(error, PLUMB_UNSUPPORTED, "the flags 0x%llx are newer than this runtime, %s",
                    (unsigned long long)(flags & ~known), plumb_version());
}
