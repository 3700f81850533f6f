// lexer.c: the words, numbers and strings of IR text.
#include <ctype.h>
#include <string.h>

#include "ir/text/parser.h"

static bool is_line_end(char c) { return c == '\n' || c == '\r'; }

char plumb_peek(plumb_parser *p) {
  while (p->at < p->end) {
    if (*p->at == '/' && p->at + 1 < p->end && p->at[1] == '/') {
      while (p->at < p->end && !is_line_end(*p->at)) p->at++;
      continue;
    }
    if (!isspace((unsigned char)*p->at)) return *p->at;
    char space = *p->at++;
    bool begins_crlf = space == '\r' && p->at < p->end && *p->at == '\n';
    if (!is_line_end(space) || begins_crlf) continue;
    p->line++;
    p->line_start = p->at;
  }
  return 0;
}

MlirLocation plumb_parser_location(plumb_parser *p) {
  (void)plumb_peek(p);
  return plumb_line_location(p->b, p->line, (unsigned)(p->at - p->line_start) + 1);
}

void plumb_parse_error(plumb_parser *p, const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  const char *cause = plumb_vformat(p->b->arena, format, arguments);
  va_end(arguments);
  p->b->loc = plumb_parser_location(p);
  plumb_refuse(p->b, "%s%s", p->at == p->end ? "the text ends too soon: " : "", cause);
}

bool plumb_accept(plumb_parser *p, char punctuation) {
  bool is_next = plumb_peek(p) == punctuation;
  p->at += is_next;
  return is_next;
}

void plumb_expect(plumb_parser *p, char punctuation) {
  if (!plumb_accept(p, punctuation)) plumb_parse_error(p, "expected '%c'", punctuation);
}

bool plumb_more_items(plumb_parser *p, char closing, size_t count) {
  if (plumb_accept(p, closing)) return false;
  if (count && !plumb_accept(p, ',')) plumb_parse_error(p, "expected ',' or '%c'", closing);
  return true;
}

static size_t word_length(plumb_parser *p) {
  (void)plumb_peek(p);
  const char *end = p->at;
  while (end < p->end && (isalnum((unsigned char)*end) || *end == '_' || *end == '.')) end++;
  return (size_t)(end - p->at);
}

bool plumb_accept_word(plumb_parser *p, const char *word) {
  size_t length = word_length(p);
  if (length != strlen(word) || memcmp(p->at, word, length) != 0) return false;
  p->at += length;
  return true;
}

const char *plumb_parse_word(plumb_parser *p, const char *what) {
  size_t length = word_length(p);
  if (!length) plumb_parse_error(p, "expected %s", what);
  p->at += length;
  return plumb_arena_copy(p->b->arena, p->at - length, length);
}

int plumb_hex_digit(char c) {
  if (isdigit((unsigned char)c)) return c - '0';
  return isxdigit((unsigned char)c) ? tolower((unsigned char)c) - 'a' + 10 : -1;
}

const char *plumb_parse_string(plumb_parser *p) {
  plumb_text text = {.arena = p->b->arena};
  plumb_parser start = *p;
  plumb_expect(p, '"');
  while (p->at < p->end && *p->at != '"' && !is_line_end(*p->at)) {
    char c = *p->at++;
    if (c == '\\') {
      if (p->end - p->at < 2 || plumb_hex_digit(p->at[0]) < 0 || plumb_hex_digit(p->at[1]) < 0)
        plumb_parse_error(p, "expected two hexadecimal digits after a backslash");
      c = (char)(plumb_hex_digit(p->at[0]) * 16 + plumb_hex_digit(p->at[1]));
      p->at += 2;
    }
    if (!c) plumb_parse_error(p, "a string cannot hold a zero byte");
    plumb_append(&text, &c, 1);
  }
  if (p->at == p->end || *p->at != '"') plumb_parse_error(&start, "a string has no closing quote");
  p->at++;
  return plumb_string(&text);
}

uint64_t plumb_parse_unsigned(plumb_parser *p) {
  if (!isdigit((unsigned char)plumb_peek(p))) plumb_parse_error(p, "expected a whole number");
  plumb_parser start = *p;
  uint64_t value = 0;
  for (; p->at < p->end && isdigit((unsigned char)*p->at); p->at++)
    if (__builtin_mul_overflow(value, 10, &value) ||
        __builtin_add_overflow(value, *p->at - '0', &value))
      plumb_parse_error(&start, "a number does not fit 64 bits");
  return value;
}

int64_t plumb_parse_signed(plumb_parser *p) {
  plumb_parser start = *p;
  bool is_negative = plumb_accept(p, '-');
  uint64_t magnitude = plumb_parse_unsigned(p);
  if (magnitude > (uint64_t)INT64_MAX + is_negative)
    plumb_parse_error(&start, "a number does not fit 64 bits");
  return (int64_t)(is_negative ? -magnitude : magnitude);
}
