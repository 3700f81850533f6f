#include "import/syntax/tokens.h"

#include <string.h>

static bool is_one_of(char c, const char *set) { return c && strchr(set, c); }

static bool is_word(char c) {
  return (c >= '0' && c <= '9') || (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') ||
         is_one_of(c, "_.$");
}

static bool looking_at(const plumb_scanner *scanner, const char *text) {
  return plumb_token_begins((plumb_token){scanner->at, (size_t)(scanner->end - scanner->at)}, text);
}

plumb_scanner plumb_scan_text(plumb_bytes text) {
  return (plumb_scanner){text.data, (const char *)text.data + text.size};
}

plumb_scanner plumb_scan_string(const char *string) {
  return (plumb_scanner){string, string + strlen(string)};
}

static void skip_space(plumb_scanner *s) {
  while (s->at < s->end) {
    if (is_one_of(*s->at, " \t\r\n")) s->at++;
    else if (!looking_at(s, "//")) return;
    else
      while (s->at < s->end && *s->at != '\n' && *s->at != '\r') s->at++;
  }
}

// A string that lacks its closing quote ends with its line.
static void skip_string(plumb_scanner *s) {
  s->at++;
  const char *quote = memchr(s->at, '"', (size_t)(s->end - s->at));
  size_t length = quote ? (size_t)(quote - s->at) : 0;
  // Weights are long strings with nothing special in them.
  if (!memchr(s->at, '\n', length) && !memchr(s->at, '\\', length)) s->at += length;
  while (s->at < s->end && *s->at != '\n') {
    char c = *s->at++;
    if (c == '"') return;
    if (c == '\\' && s->at < s->end) s->at++;
  }
}

static void skip_word(plumb_scanner *s) {
  char sigil = *s->at++;
  const char *also = sigil == '%' ? "-#" : is_one_of(sigil, "^!#") ? "-" : "";
  while (s->at < s->end && (is_word(*s->at) || is_one_of(*s->at, also))) s->at++;
}

plumb_token plumb_next_token(plumb_scanner *s) {
  skip_space(s);
  const char *start = s->at;
  if (start == s->end) return (plumb_token){start, 0};
  if (*start == '"') skip_string(s);
  else if (is_word(*start) || is_one_of(*start, "%^!@#")) skip_word(s);
  else s->at += looking_at(s, "->") ? 2 : 1;
  return (plumb_token){start, (size_t)(s->at - start)};
}

plumb_token plumb_peek_token(plumb_scanner scanner) { return plumb_next_token(&scanner); }

bool plumb_token_begins(plumb_token token, const char *prefix) {
  size_t length = strlen(prefix);
  return token.length >= length && !memcmp(token.start, prefix, length);
}

bool plumb_token_is(plumb_token token, const char *text) {
  return token.length == strlen(text) && plumb_token_begins(token, text);
}

int plumb_token_nesting(plumb_token token) {
  if (token.length != 1) return 0;
  return is_one_of(*token.start, "([{<") - is_one_of(*token.start, ")]}>");
}

bool plumb_pass_definition(plumb_scanner *s) {
  if (!plumb_token_begins(plumb_next_token(s), "%")) return false;
  plumb_scanner ahead = *s;
  plumb_token token = plumb_next_token(&ahead);
  if (plumb_token_is(token, ":") && plumb_next_token(&ahead).length)
    token = plumb_next_token(&ahead);
  if (plumb_token_is(token, "=")) *s = ahead;
  return plumb_token_is(token, "=");
}
