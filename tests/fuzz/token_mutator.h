// token_mutator.h: mutates the text of a model, for the fuzzers of MLIR and of Plumb's IR. Changing
// bytes mostly breaks the syntax, so most mutations here change tokens. Each fuzzer lists the
// mutations that suit its syntax.
#ifndef PLUMB_FUZZ_TOKEN_MUTATOR_H
#define PLUMB_FUZZ_TOKEN_MUTATOR_H

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "import/syntax/parse.h"

size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t most, unsigned seed);
size_t LLVMFuzzerCustomCrossOver(const uint8_t *data, size_t size, const uint8_t *other,
                                 size_t other_size, uint8_t *out, size_t most, unsigned seed);
size_t LLVMFuzzerMutate(uint8_t *data, size_t size, size_t most);

// The first are small, and come up most.
static const char *const numbers[] = {"0",
                                      "1",
                                      "2",
                                      "3",
                                      "4",
                                      "7",
                                      "24",
                                      "25",
                                      "33",
                                      "64",
                                      "513",
                                      "4097",
                                      "65536",
                                      "16777217",
                                      "2147483647",
                                      "2147483648",
                                      "4294967297",
                                      "1099511627776",
                                      "281474976710656",
                                      "4611686018427387904",
                                      "9223372036854775807",
                                      "9223372036854775808"};
static const char *const elements[] = {
    "i1",   "i8", "i32", "i64", "f32", "f16",  "bf16",  "f64",    "complex<f32>", "ui8",
    "ui64", "i4", "i16", "i48", "ui1", "si64", "index", "f8E5M2", "complex<i8>"};

typedef struct mutation {
  plumb_arena arena;
  unsigned seed;
  plumb_scanner text;
  plumb_text out;
} mutation;

static size_t below(mutation *m, size_t count) {
  return count ? (size_t)rand_r(&m->seed) % count : 0;
}

#define ONE_OF(m, list) (list)[below(m, 1 + below(m, PLUMB_COUNT(list) * 2)) % PLUMB_COUNT(list)]

// "2x?x3xf32", which the scanner cuts at each '?', is one token here.
static plumb_token next_token(plumb_scanner *s) {
  plumb_token token = plumb_next_token(s);
  while (token.length && s->at < s->end && *s->at == (s->at[-1] == '?' ? 'x' : '?'))
    (void)plumb_next_token(s);
  return (plumb_token){token.start, (size_t)(s->at - token.start)};
}

typedef enum token_kind { NUMBER, SHAPE, VALUE, OPERATION, WORD, PUNCTUATION } token_kind;

static token_kind kind_of(plumb_token token, plumb_token before) {
  char first = *token.start;
  if (plumb_token_is(before, "<") &&
      (plumb_type_named(token) || memchr(token.start, 'x', token.length)))
    return SHAPE;
  if (isdigit((unsigned char)first)) return NUMBER;
  if (first == '%' || first == '^' || first == '@') return VALUE;
  if (token.length == 1) return PUNCTUATION;
  return plumb_token_is(before, "=") && memchr(token.start, '.', token.length) ? OPERATION : WORD;
}

// Empty if the text has none.
static plumb_token any_token(mutation *m, plumb_scanner text, token_kind kind) {
  plumb_token chosen = {text.at, 0}, before = chosen;
  size_t seen = 0;
  for (plumb_token token; (token = next_token(&text)).length; before = token)
    if (kind_of(token, before) == kind && !below(m, ++seen)) chosen = token;
  return chosen;
}

static plumb_token any_line(mutation *m, plumb_scanner text) {
  const char *start = text.at + below(m, (size_t)(text.end - text.at)), *end = start;
  while (start > text.at && start[-1] != '\n') start--;
  while (end < text.end && *end++ != '\n') {
  }
  return (plumb_token){start, (size_t)(end - start)};
}

static const char *string_of(mutation *m, plumb_token token) {
  return plumb_arena_copy(&m->arena, token.start, token.length);
}

// Writes the text up to the end of `old`, with `with` in its place.
static void replace(mutation *m, plumb_token old, const char *with) {
  plumb_append(&m->out, m->text.at, (size_t)(old.start - m->text.at));
  plumb_print(&m->out, "%s", with);
  m->text.at = old.start + old.length;
}

// MLIR wants a value to have one type wherever it is used, so a type must change everywhere.
static void replace_all(mutation *m, plumb_token old, const char *with) {
  const char *wanted = string_of(m, old);
  plumb_scanner ahead = m->text;
  for (plumb_token token; (token = next_token(&ahead)).length;)
    if (plumb_token_is(token, wanted)) replace(m, token, with);
}

// Changes one size in every shape that has it, which keeps many operations valid.
static void change_size_to(mutation *m, const char *with) {
  const char *old = string_of(m, any_token(m, m->text, SHAPE));
  size_t length = strcspn(old, "x");
  for (const char *at = m->text.at + 1; at + length < m->text.end; at++)
    if ((at[-1] == '<' || at[-1] == 'x') && at >= m->text.at && !memcmp(at, old, length + 1))
      replace(m, (plumb_token){at, length}, with);
}

static void change_size(mutation *m) { change_size_to(m, ONE_OF(m, numbers)); }

static void change_element(mutation *m) {
  const char *shape = string_of(m, any_token(m, m->text, SHAPE)), *with = ONE_OF(m, elements);
  const char *old = strrchr(shape, 'x') ? strrchr(shape, 'x') + 1 : shape;
  size_t length = strlen(old);
  for (const char *at = m->text.at; length && at + length <= m->text.end; at++)
    if (at >= m->text.at && !memcmp(at, old, length)) replace(m, (plumb_token){at, length}, with);
}

// An unranked result lets whatever an operation gives go on to the next.
static void change_shape(mutation *m) {
  plumb_token old = any_token(m, m->text, SHAPE);
  const char *shape = string_of(m, old), *first = strchr(shape, 'x'), *last = strrchr(shape, 'x');
  const char *element = last ? last + 1 : shape, *size = ONE_OF(m, numbers);
  int sizes = (int)(element - shape);
  const char *changed[] = {plumb_format(&m->arena, "*x%s", element),
                           plumb_format(&m->arena, "%sx%s", size, shape),
                           plumb_format(&m->arena, "%.*s%sx%s", sizes, shape, size, element),
                           plumb_format(&m->arena, "%.*s%s", sizes, shape, ONE_OF(m, elements)),
                           first ? first + 1 : shape};
  (below(m, 4) ? replace_all : replace)(m, old, changed[below(m, PLUMB_COUNT(changed))]);
}

static void change_number(mutation *m) {
  plumb_token old = any_token(m, m->text, NUMBER);
  const char *sign = below(m, 4) ? "" : "-", *number = ONE_OF(m, numbers);
  (below(m, 4) ? replace : replace_all)(m, old, plumb_format(&m->arena, "%s%s", sign, number));
}

// Lengthens or shortens a list of numbers.
static void change_list(mutation *m) {
  plumb_token item = any_token(m, m->text, NUMBER);
  const char *after = item.start + item.length;
  if (after < m->text.end && *after == ',' && below(m, 2))
    replace(m, (plumb_token){item.start, item.length + 1}, "");
  else replace(m, item, plumb_format(&m->arena, "%s, %s", string_of(m, item), ONE_OF(m, numbers)));
}

static void drop_line(mutation *m) { replace(m, any_line(m, m->text), ""); }

// Puts a token of `other` in the place of one of its kind, or a line of it between two.
static void borrow_from(mutation *m, plumb_scanner other) {
  token_kind kind = (token_kind)below(m, PUNCTUATION + 1);
  plumb_token given = kind == PUNCTUATION ? any_line(m, other) : any_token(m, other, kind);
  plumb_token old = kind == PUNCTUATION ? (plumb_token){any_line(m, m->text).start, 0}
                                        : any_token(m, m->text, kind);
  (kind == SHAPE ? replace_all : replace)(m, old, string_of(m, given));
}

static void borrow(mutation *m) { borrow_from(m, m->text); }

static size_t finish(mutation *m, uint8_t *out, size_t most) {
  plumb_append(&m->out, m->text.at, (size_t)(m->text.end - m->text.at));
  size_t size = m->out.length < most ? m->out.length : most;
  memcpy(out, plumb_string(&m->out), size);
  plumb_arena_free(&m->arena);
  return size;
}

typedef void change(mutation *m);

static size_t mutate(change *const *changes, size_t count, uint8_t *data, size_t size, size_t most,
                     unsigned seed) {
  mutation m = {.seed = seed, plumb_scan_text((plumb_bytes){data, size}), {&m.arena}};
  if (!below(&m, 6)) return LLVMFuzzerMutate(data, size, most);
  changes[below(&m, count)](&m);
  return finish(&m, data, most);
}

size_t LLVMFuzzerCustomCrossOver(const uint8_t *data, size_t size, const uint8_t *other,
                                 size_t other_size, uint8_t *out, size_t most, unsigned seed) {
  mutation m = {.seed = seed, plumb_scan_text((plumb_bytes){data, size}), {&m.arena}};
  borrow_from(&m, plumb_scan_text((plumb_bytes){other, other_size}));
  return finish(&m, out, most);
}

#endif
