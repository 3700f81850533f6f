#include "import/syntax/text_limits.h"

#include <stdlib.h>
#include <string.h>

// What `#name` or `!name` stands for, with the aliases in it written out.
typedef struct alias {
  size_t length;
  int depth;
} alias;

typedef struct checker {
  plumb_builder *b;
  plumb_scanner whole, rest;
  plumb_token before, token;
  char open[PLUMB_MAX_BRACKET_DEPTH];
  int depth;
  int operators;  // In the affine expression so far, which MLIR reads by recursion.
  plumb_table aliases;
  alias *defining;
} checker;

static size_t text_length(const checker *s) { return (size_t)(s->whole.end - s->whole.at); }

static int line_of(const checker *s) {
  int line = 1;
  for (const char *at = s->whole.at; at < s->token.start; at++) line += *at == '\n';
  return line;
}

static _Noreturn void refuse(const checker *s, const char *complaint, int limit) {
  plumb_refuse(s->b, "line %d: %s %d", line_of(s), complaint, limit);
}

static bool is_among(plumb_token token, const char *characters) {
  return token.length == 1 && *token.start && strchr(characters, *token.start);
}

static void reach_depth(checker *s, int depth) {
  if (depth > PLUMB_MAX_BRACKET_DEPTH)
    refuse(s, "the text is nested more deeply than the limit of", PLUMB_MAX_BRACKET_DEPTH);
  if (s->defining && depth > s->defining->depth) s->defining->depth = depth;
}

// '<' and '>' may be comparisons, so they close nothing but each other.
static void follow_brackets(checker *s) {
  int change = plumb_token_nesting(s->token);
  if (change > 0) {
    reach_depth(s, s->depth + 1);
    s->open[s->depth++] = *s->token.start;
  } else if (change && *s->token.start == '>') {
    s->depth -= s->depth && s->open[s->depth - 1] == '<';
  } else if (change) {
    while (s->depth && s->open[s->depth - 1] == '<') s->depth--;
    s->depth -= s->depth > 0;
  }
}

static void follow_operators(checker *s) {
  if (is_among(s->token, ",:=")) s->operators = 0;
  if (is_among(s->token, "+-*") || plumb_token_is(s->token, "mod") ||
      plumb_token_is(s->token, "floordiv") || plumb_token_is(s->token, "ceildiv"))
    reach_depth(s, ++s->operators);
}

static bool joins(plumb_token token) {
  return is_among(token, "=:+-") || plumb_token_is(token, "->");
}

// An alias may name an earlier one twice, so forty lines can stand for terabytes.
static void follow_aliases(checker *s) {
  plumb_token token = s->token;
  if (!s->depth && !joins(s->before) && !joins(token) && plumb_token_nesting(token) <= 0)
    s->defining = NULL;
  size_t length = token.length;
  if (*token.start == '#' || *token.start == '!') {
    alias **known = (alias **)plumb_table_at(&s->aliases, token.start, token.length);
    if (!s->depth && plumb_token_is(plumb_peek_token(s->rest), "="))
      s->defining = *known = PLUMB_NEW(s->b->arena, alias, 1);
    if (*known) reach_depth(s, s->depth + (*known)->depth);
    if (*known) length += (*known)->length;
  }
  if (!s->defining) return;
  s->defining->length += length;
  if (s->defining->length > PLUMB_ALIAS_GROWTH * text_length(s))
    refuse(s, "an alias outgrows the whole text by more than the limit, a factor of",
           PLUMB_ALIAS_GROWTH);
}

// Of "i32" or "2x3xui8", and else 0.
static long integer_width(plumb_token token) {
  const char *at = token.start + strspn(token.start, "0123456789x");
  at += *at == 's' || *at == 'u';
  return *at == 'i' && at < token.start + token.length ? strtol(at + 1, NULL, 10) : 0;
}

static void check_word(const checker *s) {
  plumb_token token = s->token;
  // MLIR takes quadratic time over a number or a shape.
  if (token.length > PLUMB_MAX_TOKEN_LENGTH && !strchr("\"%@", *token.start))
    refuse(s, "a word has more characters than the limit of", PLUMB_MAX_TOKEN_LENGTH);
  if (integer_width(token) > PLUMB_MAX_INTEGER_BITS)
    refuse(s, "an integer type has more bits than the limit of", PLUMB_MAX_INTEGER_BITS);
  // For %0#7, MLIR makes room for eight values before it looks at what defines them.
  bool is_value = *token.start == '%' || plumb_token_begins(s->before, "%");
  const char *index = is_value ? memchr(token.start, '#', token.length) : NULL;
  if (index && strtoull(index + 1, NULL, 10) > text_length(s))
    refuse(s, "no operation in this text can have a result beyond number", (int)text_length(s));
}

// MLIR asks the type in `array<type: 1, 2>` for its width, and crashes on an index, which has none.
static void check_array(checker *s) {
  plumb_scanner ahead = s->rest;
  if (!plumb_token_is(s->token, "array") || !plumb_token_is(plumb_next_token(&ahead), "<")) return;
  plumb_token type = plumb_next_token(&ahead);
  bool is_alias = *plumb_table_at(&s->aliases, type.start, type.length);
  if (is_alias || plumb_token_is(type, "index"))
    plumb_refuse(s->b, "line %d: an array's type must be an integer or a float, written out",
                 line_of(s));
}

void plumb_check_text_limits(plumb_builder *b, plumb_scanner text) {
  checker s = {b, text, text, .aliases.arena = b->arena};
  for (; (s.token = plumb_next_token(&s.rest)).length; s.before = s.token) {
    check_word(&s);
    check_array(&s);
    follow_aliases(&s);
    follow_brackets(&s);
    follow_operators(&s);
  }
  if (s.depth) plumb_refuse(b, "the text ends inside brackets, so the file is truncated");
}
