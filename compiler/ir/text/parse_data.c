// parse_data.c: the elements of constants.
#include <ctype.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "ir/tensor/number.h"
#include "ir/text/parser.h"

static plumb_number parse_real(plumb_parser *p, plumb_type type) {
  (void)plumb_peek(p);
  plumb_parser start = *p;
  while (p->at < p->end && (isalnum((unsigned char)*p->at) || (*p->at && strchr(".+-", *p->at))))
    p->at++;
  const char *word = plumb_arena_copy(p->b->arena, start.at, (size_t)(p->at - start.at));
  bool is_bits = strncmp(word, "0x", 2) == 0;
  char *end;
  plumb_number number = is_bits ? plumb_number_from_bits(type, strtoull(word, &end, 16))
                                : (plumb_number){.real = strtod(word, &end)};
  if (end == word || *end) plumb_parse_error(&start, "expected a number");
  if (is_bits && strlen(word) > 2 + 2 * plumb_type_size(type))
    plumb_parse_error(&start, "%s has only %zu bits", plumb_type_name(type),
                      8 * plumb_type_size(type));
  return number;
}

static plumb_number parse_element(plumb_parser *p, plumb_type type) {
  if (plumb_is_float(type)) return parse_real(p, type);
  plumb_parser start = *p;
  plumb_number number = {.integer = type == PLUMB_U64 ? (int64_t)plumb_parse_unsigned(p)
                                                      : plumb_parse_signed(p)};
  bool fits = type == PLUMB_BOOL ? (uint64_t)number.integer <= 1
                                 : plumb_number_round(type, number).integer == number.integer;
  if (!fits)
    plumb_parse_error(&start, "%" PRId64 " does not fit %s", number.integer, plumb_type_name(type));
  return number;
}

// "0x...", with two digits for each byte.
static void parse_hex(plumb_parser *p, plumb_type type, unsigned char *bytes, size_t size) {
  size_t length = strlen("\"0x\"") + 2 * size;
  if ((size_t)(p->end - p->at) < length || memcmp(p->at, "\"0x", 3) != 0 ||
      p->at[length - 1] != '"')
    plumb_parse_error(p, "expected the constant's %zu bytes as \"0x...\"", size);
  p->at += 3;
  for (size_t i = 0; i < size; i++, p->at += 2) {
    int high = plumb_hex_digit(p->at[0]), low = plumb_hex_digit(p->at[1]);
    if (high < 0 || low < 0) plumb_parse_error(p, "expected a hexadecimal digit");
    bytes[i] = (unsigned char)(high * 16 + low);
    if (type == PLUMB_BOOL && bytes[i] > 1) plumb_parse_error(p, "a boolean must be 0 or 1");
  }
  p->at++;
  plumb_expect(p, '>');
}

// A list that is shorter than the constant repeats, so one number gives a splat.
static void parse_list(plumb_parser *p, plumb_type type, unsigned char *bytes, size_t count) {
  size_t given = 0, width = plumb_type_size(type);
  for (; plumb_more_items(p, '>', given); given++) {
    if (given == count) plumb_parse_error(p, "the constant has only %zu elements", count);
    plumb_number_store(type, bytes, (int64_t)given, parse_element(p, type));
  }
  if (count && !given) plumb_parse_error(p, "the constant needs elements");
  p->repeated_bytes += (count - given) * width;
  if (p->repeated_bytes > PLUMB_MOST_REPEATED_BYTES)
    plumb_parse_error(p, "lists that repeat go beyond the limit of %d MiB; broadcast with a view",
                      PLUMB_MOST_REPEATED_BYTES >> 20);
  for (size_t i = given * width; i < count * width; i++) bytes[i] = bytes[i - given * width];
}

static void parse_opening(plumb_parser *p) {
  if (!plumb_accept_word(p, "dense")) plumb_parse_error(p, "expected dense<...>");
  plumb_expect(p, '<');
}

void plumb_skip_data(plumb_parser *p) {
  parse_opening(p);
  for (const char *end; !plumb_accept(p, '>');) {
    if (p->at == p->end) plumb_expect(p, '>');
    end = *p->at == '"' ? memchr(p->at + 1, '"', (size_t)(p->end - p->at - 1)) : NULL;
    p->at = (end ? end : p->at) + 1;
  }
}

MlirAttribute plumb_parse_data(plumb_parser *p, plumb_type type, int64_t count) {
  plumb_blob blob = {.type = type, .count = count};
  parse_opening(p);
  if (plumb_accept_word(p, "elided")) return plumb_blob_attribute(p->b, blob);
  plumb_require_memory(p->b, (size_t)count, plumb_type_size(type));
  unsigned char *bytes = plumb_arena_array(p->b->arena, (size_t)count, plumb_type_size(type));
  if (plumb_peek(p) == '"') parse_hex(p, type, bytes, (size_t)count * plumb_type_size(type));
  else parse_list(p, type, bytes, (size_t)count);
  blob.data = bytes;
  return plumb_blob_attribute(p->b, blob);
}

MlirAttribute plumb_parse_reals(plumb_parser *p) {
  double reals[PLUMB_MAX_MATRIX_ELEMENTS];
  size_t count = 0;
  plumb_expect(p, '[');
  for (; plumb_more_items(p, ']', count); count++) {
    if (count == PLUMB_MAX_MATRIX_ELEMENTS) plumb_parse_error(p, "the list is too long");
    reals[count] = parse_real(p, PLUMB_F64).real;
  }
  return plumb_blob_attribute(p->b, (plumb_blob){PLUMB_F64, (int64_t)count, reals});
}
