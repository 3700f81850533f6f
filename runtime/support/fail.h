// fail.h: how the runtime reports a failure, and reads an options struct of any age.
#ifndef PLUMB_SUPPORT_FAIL_H
#define PLUMB_SUPPORT_FAIL_H

#include <plumb/runtime.h>

#if defined(__MINGW32__) && !defined(__clang__)  // There, plain `printf` means Microsoft's.
#define PLUMB_FORMATS(index) __attribute__((format(gnu_printf, index, (index) + 1)))
#elif defined(__GNUC__)
#define PLUMB_FORMATS(index) __attribute__((format(printf, index, (index) + 1)))
#else
#define PLUMB_FORMATS(index)
#endif

// Both do nothing when `error` is NULL. What does not fit is cut off.
void plumb_error_set(plumb_error *error, const char *format, ...) PLUMB_FORMATS(2);
void plumb_error_append(plumb_error *error, const char *format, ...) PLUMB_FORMATS(2);
// Appends one more to the list "needs a, b", of which there are `*count` so far.
void plumb_error_need(plumb_error *error, size_t *count, const char *what);

// Sets the sentence and yields `status`. It is a macro so that static analysis sees the status.
#define plumb_fail(error, status, ...) (plumb_error_set(error, __VA_ARGS__), status)
#define plumb_fail_null(error, what) plumb_fail(error, PLUMB_INVALID_ARGUMENT, "%s is NULL", what)

// Fills the `size` bytes at `out` from the caller's `options`, which may be NULL, or come from an
// older or a newer header. A newer one is refused only if it sets something unknown here.
plumb_status plumb_take_options(void *out, size_t size, const void *options, plumb_error *error);
// Refuses bits beyond `known`.
plumb_status plumb_check_flags(uint64_t flags, uint64_t known, plumb_error *error);

#endif
