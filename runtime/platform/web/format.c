// format.c: vsnprintf, for the conversions that the runtime's messages use. The C library's would
// add a tenth to the runtime's size, and would import WASI's functions for files.
#include <limits.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>

typedef struct output {
  char *text;
  size_t size, length;  // The length also counts what did not fit.
} output;

static void put(output *out, char c) {
  if (out->length + 1 < out->size) out->text[out->length] = c;
  out->length++;
}

static void put_number(output *out, uint64_t number, unsigned base) {
  if (number >= base) put_number(out, number / base, base);
  put(out, "0123456789abcdef"[number % base]);
}

// Converts %s and %.*s, and %d, %u and %x with the lengths z, l and ll, of which ll has 64 bits.
int vsnprintf(char *restrict text, size_t size, const char *restrict format, va_list arguments) {
  output out = {.text = text, .size = size};
  for (; *format; format++) {
    if (*format != '%') {
      put(&out, *format);
      continue;
    }
    size_t modifiers = strspn(format + 1, ".*lz");
    bool is_wide = format[1] == 'l' && format[2] == 'l';
    int precision = format[1] == '.' ? va_arg(arguments, int) : INT_MAX;
    format += 1 + modifiers;
    if (*format == 's') {
      const char *string = va_arg(arguments, const char *);
      for (int i = 0; i < precision && string[i]; i++) put(&out, string[i]);
    } else if (*format == 'd') {
      int64_t number = is_wide ? va_arg(arguments, int64_t) : va_arg(arguments, int32_t);
      if (number < 0) put(&out, '-');
      put_number(&out, number < 0 ? -(uint64_t)number : (uint64_t)number, 10);
    } else {
      uint64_t number = is_wide ? va_arg(arguments, uint64_t) : va_arg(arguments, uint32_t);
      put_number(&out, number, *format == 'x' ? 16 : 10);
    }
  }
  if (size) text[out.length < size ? out.length : size - 1] = '\0';
  return (int)out.length;
}
