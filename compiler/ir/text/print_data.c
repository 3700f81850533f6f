// print_data.c: the elements of constants, in forms that give back every bit.
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "ir/tensor/number.h"
#include "ir/text/printer.h"

enum { MOST_LISTED = 8, F64_DIGITS = 17 };

// With the fewest digits that read back as the same number. What is not finite shows its bits, as
// in MLIR, since a NaN has a payload.
static void print_real(plumb_text *text, plumb_type type, plumb_number number) {
  uint64_t bits = plumb_number_bits(type, number);
  size_t size = plumb_type_size(type);
  if (!isfinite(number.real)) {
    plumb_print(text, "0x%0*" PRIX64, 2 * (int)size, bits & UINT64_MAX >> (64 - 8 * size));
    return;
  }
  char digits[32];
  for (int count = 1; count <= F64_DIGITS; count++) {
    (void)snprintf(digits, sizeof digits, "%.*g", count, number.real);
    if (plumb_number_bits(type, (plumb_number){.real = strtod(digits, NULL)}) == bits) break;
  }
  // A whole number is easier to read as 100 than as 1e+02.
  double shown = strtod(digits, NULL);
  if (strchr(digits, '+') && fabs(shown) < 1e9) plumb_print(text, "%.0f", shown);
  else plumb_print(text, "%s", digits);
}

void plumb_print_elements(plumb_printer *p, const plumb_blob *blob) {
  for (int64_t i = 0; i < blob->count; i++) {
    plumb_number number = plumb_number_load(blob->type, blob->data, i);
    if (i) plumb_print(&p->text, ", ");
    if (plumb_is_float(blob->type)) print_real(&p->text, blob->type, number);
    else if (blob->type == PLUMB_U64) plumb_print(&p->text, "%" PRIu64, (uint64_t)number.integer);
    else plumb_print(&p->text, "%" PRId64, number.integer);
  }
}

static void print_hex(plumb_text *text, const unsigned char *bytes, size_t size) {
  static const char digits[] = "0123456789ABCDEF";
  char piece[4096];
  plumb_print(text, "\"0x");
  for (size_t done = 0; done < size;) {
    size_t length = 0;
    for (; done < size && length < sizeof piece; done++) {
      piece[length++] = digits[bytes[done] >> 4];
      piece[length++] = digits[bytes[done] & 15];
    }
    plumb_append(text, piece, length);
  }
  plumb_print(text, "\"");
}

void plumb_print_data(plumb_printer *p, const plumb_blob *blob) {
  bool is_short = blob->count <= MOST_LISTED;
  plumb_print(&p->text, "dense<");
  if ((blob->count && !blob->data) || (!is_short && !p->in_full)) plumb_print(&p->text, "elided");
  else if (is_short) plumb_print_elements(p, blob);
  else print_hex(&p->text, blob->data, (size_t)blob->count * plumb_type_size(blob->type));
  plumb_print(&p->text, ">");
}
