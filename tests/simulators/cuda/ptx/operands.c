// Reads operands, and resolves their names.
#include <ctype.h>

#include "parser.h"

static const char *const special_names[FIRST_FREE_ROW] = {
    [TID] = "%tid.x",
    "%tid.y",
    "%tid.z",
    [NTID] = "%ntid.x",
    "%ntid.y",
    "%ntid.z",
    [CTAID] = "%ctaid.x",
    "%ctaid.y",
    "%ctaid.z",
    [NCTAID] = "%nctaid.x",
    "%nctaid.y",
    "%nctaid.z",
    [LANEID] = "%laneid",
    [WARPID] = "%warpid",
    [DYNAMIC_SMEM_SIZE] = "%dynamic_smem_size"};

uint32_t add_value(parser *p, value v) { return APPEND(p->values, v); }

static uint32_t constant_value(parser *p, uint64_t bits) {
  EACH(known, p->constants)
    if (p->values.items[*known].bits == bits) return *known;
  uint32_t number = add_value(p, (value){.is_constant = true, .bits = bits});
  APPEND(p->constants, number);
  return number;
}

// The place of `name` among the registers that `s` declares, or -1.
static int64_t index_in(const symbol *s, token name) {
  if (!s->count) return same(s->name, name) ? 0 : -1;
  int stem = s->name.length;
  if (name.length <= stem || memcmp(name.start, s->name.start, stem) != 0) return -1;
  if (!isdigit((unsigned char)name.start[stem])) return -1;
  char *end;
  uint64_t index = strtoull(name.start + stem, &end, 10);
  return end == name.start + name.length && index < s->count ? (int64_t)index : -1;
}

static uint32_t value_of(parser *p, const symbol *s, uint32_t index) {
  if (s->kind == REGISTER) return s->place + index;
  if (s->kind == VARIABLE) return constant_value(p, s->place);
  uint32_t *used = &p->kernel->bytes[SHARED];
  if (!p->shared_is_closed) *used = round_up(*used, MAX(s->place, 16));
  p->shared_is_closed = true;
  return constant_value(p, SHARED_START + *used);
}

// The value that a name stands for, or 0.
static uint32_t look_up(parser *p, token name) {
  for (uint32_t i = p->symbols.count; i--;) {
    int64_t index = index_in(&p->symbols.items[i], name);
    if (index >= 0) return value_of(p, &p->symbols.items[i], index);
  }
  for (uint32_t i = TID; i < FIRST_FREE_ROW; i++)
    if (is(name, special_names[i])) return i;
  if (is(name, "WARP_SZ")) return constant_value(p, LANES);
  return is(name, "_") ? add_value(p, (value){0}) : 0;
}

static uint32_t take_value(parser *p) {
  if (at_number(p)) return constant_value(p, take_number(p));
  token name = take(p);
  uint32_t found = look_up(p, name);
  if (!found) refuse(p, "'%.*s' is not declared", name.length, name.start);
  return found;
}

static argument take_address(parser *p) {
  argument a = {ADDRESS, {take_value(p)}, 1};
  if (accept(p, "+") || is(p->token, "-")) a.offset = (int64_t)take_number(p);
  expect(p, "]");
  return a;
}

static argument take_list(parser *p) {
  argument a = {BRACED};
  do a.values[a.count++] = take_value(p);
  while (a.count < COUNT(a.values) && accept(p, ","));
  expect(p, "}");
  return a;
}

argument take_argument(parser *p) {
  if (accept(p, "[")) return take_address(p);
  if (accept(p, "{")) return take_list(p);
  argument a = {SINGLE, .count = 1, .negated = accept(p, "!")};
  if (!at_number(p) && *p->token.start != '%' && !look_up(p, p->token))
    return (argument){LABEL, .name = take(p)};
  a.values[0] = take_value(p);
  if (accept(p, "|")) {
    a.kind = PAIRED;
    a.values[a.count++] = take_value(p);
  }
  return a;
}
