// Splits PTX into words, which include their dots, strings, and single marks.
#include <ctype.h>
#include <stdarg.h>
#include <stdio.h>

#include "parser.h"

void refuse(parser *p, const char *format, ...) {
  char *log = p->program->log;
  int used = snprintf(log, sizeof p->program->log, "line %u: ", p->last_line);
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(log + used, sizeof p->program->log - used, format, arguments);
  va_end(arguments);
  if (!p->failure) p->failure = ERROR_INVALID_PTX;
  longjmp(p->escape, 1);
}

static const char *after_comment(const char *c) {
  if (c[0] == '/' && c[1] == '/') return c + strcspn(c, "\n");
  const char *end = c[0] == '/' && c[1] == '*' ? strstr(c + 2, "*/") : NULL;
  return end ? end + 2 : c;
}

static void skip_blanks(parser *p) {
  for (const char *end;;) {
    end = isspace((unsigned char)*p->rest) ? p->rest + 1 : after_comment(p->rest);
    if (end == p->rest) return;
    while (p->rest < end) p->line += *p->rest++ == '\n';
  }
}

static const char *after_token(const char *start) {
  const char *c = start;
  if (*c == '"') {
    c += 1 + strcspn(c + 1, "\"\n");
    return c + (*c == '"');
  }
  for (;;) {
    if (isalnum((unsigned char)*c) || *c == '_' || *c == '$' || *c == '%' || *c == '.') c++;
    else if (c[0] == ':' && c[1] == ':') c += 2;
    else return c == start && *c ? c + 1 : c;
  }
}

token take(parser *p) {
  token taken = p->token;
  p->last_line = p->line;
  if (taken.start && !taken.length) refuse(p, "the text ends too soon");
  skip_blanks(p);
  const char *end = after_token(p->rest);
  p->token = (token){p->rest, (int)(end - p->rest)};
  p->rest = end;
  return taken;
}

bool same(token a, token b) { return a.length == b.length && !memcmp(a.start, b.start, a.length); }

bool is(token t, const char *text) {
  return *t.start == *text && !strncmp(t.start, text, t.length) && !text[t.length];
}

bool accept(parser *p, const char *text) {
  if (!is(p->token, text)) return false;
  take(p);
  return true;
}

void expect(parser *p, const char *text) {
  if (!accept(p, text))
    refuse(p, "expected '%s' before '%.*s'", text, p->token.length, p->token.start);
}

bool at_number(const parser *p) {
  return isdigit((unsigned char)*p->token.start) || *p->token.start == '-';
}

// An integer, or the bits of a float in the 0f and 0d notations.
uint64_t take_number(parser *p) {
  bool negative = accept(p, "-");
  token t = take(p);
  bool is_bits = t.start[0] == '0' && t.length > 2 && strchr("fFdD", t.start[1]);
  char *end;
  uint64_t n = is_bits ? strtoull(t.start + 2, &end, 16) : strtoull(t.start, &end, 0);
  if (end + (*end == 'U') != t.start + t.length || (negative && is_bits))
    refuse(p, "'%.*s' is not a number that the simulator reads", t.length, t.start);
  return negative ? -n : n;
}
