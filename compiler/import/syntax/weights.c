// weights.c: takes constants in hexadecimal out of a text. They are most of a model, and MLIR would
// hold each of them three times over.
#include "import/syntax/weights.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#define PREFIX "plumb.hex."

enum { SAMPLE = 256, NO_DIGIT = 0x100 };

static bool decode(const unsigned char *digits, size_t size, unsigned char *bytes) {
  unsigned values[256], flaws = 0;
  for (unsigned c = 0; c < PLUMB_COUNT(values); c++) {
    unsigned letter = (c | ' ') - 'a';
    values[c] = c - '0' < 10 ? c - '0' : letter < 6 ? letter + 10 : NO_DIGIT;
  }
  for (size_t i = 0; i < size; i++) {
    unsigned byte = values[digits[2 * i]] << 4 | values[digits[2 * i + 1]];
    bytes[i] = (unsigned char)byte;
    flaws |= byte;
  }
  return flaws < NO_DIGIT;
}

typedef struct known_weight {
  const char *digits;
  size_t number;
} known_weight;

// Equal constants get one number, and so one copy.
static size_t number_of(plumb_rewriter *r, const char *digits, size_t length) {
  plumb_arena *arena = r->b->arena;
  size_t sample = length < SAMPLE ? length : SAMPLE;
  uint64_t key[] = {length, plumb_hash(digits, sample),
                    plumb_hash(digits + length - sample, sample)};
  void **slot = plumb_table_at(&r->known_weights, key, sizeof key);
  const known_weight *known = *slot;
  if (known && !memcmp(known->digits, digits, length)) return known->number;
  unsigned char *bytes = plumb_arena_array(arena, length / 2, 1);
  if (length % 2 || !decode((const unsigned char *)digits, length / 2, bytes))
    plumb_refuse_syntax(r, "expected pairs of hexadecimal digits");
  *slot = plumb_arena_copy(arena, &(known_weight){digits, r->weights.count}, sizeof *known);
  PLUMB_PUSH(arena, r->weights, (plumb_bytes){bytes, length / 2});
  return r->weights.count - 1;
}

static bool is_whole_number(plumb_token token) {
  size_t digits = 0;
  while (digits < token.length && isdigit((unsigned char)token.start[digits])) digits++;
  return digits && digits == token.length;
}

// Whether <[1, -2]> : tensor<2xf32> is next, which MLIR would reject for lacking decimal points.
static bool has_whole_floats(plumb_scanner s) {
  plumb_token token = plumb_next_token(&s);
  if (!plumb_token_is(token, "<")) return false;
  while (!plumb_token_is(token = plumb_next_token(&s), ">"))
    if (!is_whole_number(token) && (token.length != 1 || !strchr("[],-", *token.start)))
      return false;
  plumb_token element = token;
  (void)plumb_next_token(&s);
  if (plumb_token_begins(plumb_peek_token(s), "!")) return false;  // An alias, which has no '>'.
  while ((token = plumb_next_token(&s)).length && !plumb_token_is(token, ">")) element = token;
  return element.length > 2 && element.start[element.length - 3] == 'f';
}

static void add_points(plumb_rewriter *r) {
  while (!plumb_next_is(r, ">")) {
    bool is_number = is_whole_number(plumb_peek_token(r->scanner));
    plumb_print(&r->out, is_number ? "%s.0" : "%s", plumb_take_token(r));
  }
  plumb_print(&r->out, "%s", plumb_take_token(r));
}

// dense<"0x...">
void plumb_rewrite_dense(plumb_rewriter *r) {
  const char *word = plumb_take_token(r);
  plumb_scanner ahead = r->scanner;
  bool opens = plumb_token_is(plumb_next_token(&ahead), "<");
  plumb_token string = opens ? plumb_next_token(&ahead) : (plumb_token){0};
  if (strcmp(word, "dense") != 0 || !plumb_token_begins(string, "\"0x") || string.length < 4) {
    plumb_print(&r->out, "%s", word);
    if (!strcmp(word, "dense") && has_whole_floats(r->scanner)) add_points(r);
    return;
  }
  plumb_take_expected(r, "<");
  plumb_skip_token(r);
  plumb_print(&r->out, "dense_resource<" PREFIX "%zu",
              number_of(r, string.start + 3, string.length - 4));
  plumb_take_expected(r, ">");
  plumb_print(&r->out, ">");
}

// Until 2022, opaque<"_", "0xDEADBEEF"> stood for elements that were not printed.
void plumb_rewrite_opaque(plumb_rewriter *r) {
  const char *word = plumb_take_token(r);
  bool is_elided = !strcmp(word, "opaque") && *plumb_take_group(r, "<");
  plumb_print(&r->out, "%s", is_elided ? "dense_resource<__elided__>" : word);
}

const plumb_bytes *plumb_taken_weight(const plumb_weights *weights, const char *resource) {
  if (strncmp(resource, PREFIX, strlen(PREFIX)) != 0) return NULL;
  size_t number = strtoull(resource + strlen(PREFIX), NULL, 10);
  return number < weights->count ? &weights->items[number] : NULL;
}
