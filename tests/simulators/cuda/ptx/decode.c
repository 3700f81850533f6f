// Matches an instruction's mnemonic and operands against the forms.
#include <ctype.h>
#include <fenv.h>

#include "instructions/forms.h"
#include "parser.h"

enum { MAX_WORDS = 16, MAX_ARGUMENTS = 6 };

static const form *const tables[] = {float_forms,      integer_forms,    memory_forms,
                                     comparison_forms, conversion_forms, warp_forms,
                                     copy_forms,       matrix_forms};

// What modifiers mean, where that is the same for every form that has them.
static const struct modifier {
  const char *name;
  type type;
  space space;
  uint8_t flags, vector, relations;
  int rounding;
} modifiers[] = {
    // clang-format off
    {"pred", PRED}, {"b8", U8}, {"b16", U16}, {"b32", U32}, {"b64", U64},
    {"u8", U8}, {"u16", U16}, {"u32", U32}, {"u64", U64},
    {"s8", S8}, {"s16", S16}, {"s32", S32}, {"s64", S64},
    {"f16", F16}, {"bf16", BF16}, {"f16x2", F16X2}, {"bf16x2", BF16X2},
    {"tf32", TF32}, {"f32", F32}, {"f64", F64},
    {"global", .space = GLOBAL}, {"const", .space = GLOBAL}, {"local", .space = LOCAL},
    {"shared", .space = SHARED}, {"shared::cta", .space = SHARED}, {"param", .space = PARAM},
    {"ftz", .flags = FTZ}, {"sat", .flags = SATURATE}, {"satfinite", .flags = SATURATE},
    {"relu", .flags = RELU}, {"trans", .flags = TRANSPOSE}, {"cc", .flags = CARRY},
    {"v2", .vector = 2}, {"v4", .vector = 4}, {"x2", .vector = 2}, {"x4", .vector = 4},
    {"rni", .flags = INTEGRAL},
    {"rz", .rounding = FE_TOWARDZERO}, {"rzi", .flags = INTEGRAL, .rounding = FE_TOWARDZERO},
    {"rm", .rounding = FE_DOWNWARD}, {"rmi", .flags = INTEGRAL, .rounding = FE_DOWNWARD},
    {"rp", .rounding = FE_UPWARD}, {"rpi", .flags = INTEGRAL, .rounding = FE_UPWARD},
    {"eq", .relations = EQUAL}, {"equ", .relations = EQUAL | UNORDERED},
    {"ne", .relations = LESS | GREATER}, {"neu", .relations = LESS | GREATER | UNORDERED},
    {"lt", .relations = LESS}, {"ltu", .relations = LESS | UNORDERED},
    {"le", .relations = LESS | EQUAL}, {"leu", .relations = LESS | EQUAL | UNORDERED},
    {"gt", .relations = GREATER}, {"gtu", .relations = GREATER | UNORDERED},
    {"ge", .relations = GREATER | EQUAL}, {"geu", .relations = GREATER | EQUAL | UNORDERED},
    {"lo", .relations = LESS}, {"ls", .relations = LESS | EQUAL},
    {"hi", .relations = GREATER}, {"hs", .relations = GREATER | EQUAL},
    {"num", .relations = LESS | EQUAL | GREATER}, {"nan", .relations = UNORDERED},
    // clang-format on
};
_Static_assert(FE_TONEAREST == 0, "the table leaves the nearest mode out");

static struct modifier modifier_named(token name) {
  for (size_t i = 0; i < COUNT(modifiers); i++)
    if (is(name, modifiers[i].name)) return modifiers[i];
  return (struct modifier){0};
}

type type_named(token name) { return modifier_named(name).type; }

typedef struct {
  token items[MAX_WORDS];
  unsigned count;
} words;

// There is always a first word.
static words split(token text) {
  words w = {{{text.start}}, 1};
  for (const char *at = text.start; at < text.start + text.length; at++) {
    if (*at == '.' && w.count < MAX_WORDS) w.items[w.count++].start = at + 1;
    else w.items[w.count - 1].length++;
  }
  return w;
}

static bool offers(token field, token word) {
  const char *end = field.start + field.length;
  for (const char *at = field.start + (*field.start == '?'), *stop; at < end; at = stop + 1) {
    for (stop = at; stop < end && *stop != '|';) stop++;
    if (same((token){at, (int)(stop - at)}, word)) return true;
  }
  return false;
}

// Modifiers may come in any order, but for the types: no field before a type's takes a later type.
static bool fits_pattern(const char *pattern, const words *mnemonic) {
  token name = mnemonic->items[0];
  if (*pattern != *name.start || strncmp(pattern, name.start, name.length) != 0) return false;
  if (pattern[name.length] && pattern[name.length] != '.') return false;
  words fields = split((token){pattern, (int)strlen(pattern)});
  uint32_t used = 1;
  for (unsigned i = 1, after_type = 1; i < mnemonic->count; i++) {
    token word = mnemonic->items[i];
    bool is_type = type_named(word);
    unsigned f = is_type ? after_type : 1;
    while (f < fields.count && (used >> f & 1 || !offers(fields.items[f], word))) f++;
    if (f >= fields.count) return false;
    used |= 1u << f;
    if (is_type) after_type = f + 1;
  }
  for (unsigned f = 1; f < fields.count; f++)
    if (!(used >> f & 1) && *fields.items[f].start != '?') return false;
  return true;
}

static void apply_modifiers(instruction *in, const words *mnemonic) {
  in->vector = 1;
  for (unsigned i = 1, types = 0; i < mnemonic->count; i++) {
    struct modifier m = modifier_named(mnemonic->items[i]);
    if (m.type && types < COUNT(in->types)) in->types[types++] = m.type;
    if (!in->space) in->space = m.space;
    if (m.vector) in->vector = m.vector;
    if (is(mnemonic->items[0], "setp")) in->mode |= m.relations;
    in->flags |= m.flags;
    in->rounding |= m.rounding;
  }
}

static bool is_result(char letter) { return strchr("dwrqD", letter); }

static bool fits_letter(const parser *p, const instruction *in, char letter, uint32_t number) {
  value v = p->values.items[number];
  unsigned width = bits_of(in->types[0]);
  if (is_result(letter) && (v.is_constant || number < FIRST_FREE_ROW)) return false;
  if (letter == 'n') return v.is_constant && (v.bits == 4 || v.bits == 8 || v.bits == 16);
  if (!v.width) return true;
  switch (letter) {
    case 'a':
    case 'd': return v.width == width;
    case 'w': return v.width == 2 * width;
    case 'r': return v.width == 32;
    case 'p':
    case 'q': return v.width == 1;
    default: return v.width > 1;
  }
}

// `prefix` is what stands before the letter in the form, or 0.
static bool fits_shape(const instruction *in, char prefix, char letter, const argument *a) {
  if (a->negated && letter != 'p') return false;
  if (letter == 'm' || letter == 'l') return a->kind == (letter == 'm' ? ADDRESS : LABEL);
  if (prefix == '*') return a->kind == BRACED && a->count % 2 == 0;
  if (prefix == 'v') return a->kind <= BRACED && a->count == in->vector;
  if (isdigit(prefix)) return a->kind == BRACED && a->count == (uint32_t)(prefix - '0');
  return a->kind == SINGLE || (prefix == '|' && a->kind == PAIRED);
}

static bool bind_argument(const parser *p, instruction *in, char letter, const argument *a) {
  for (uint32_t i = 0; i < a->count; i++) {
    value v = p->values.items[a->values[i]];
    if (!fits_letter(p, in, a->kind == PAIRED && i ? 'q' : letter, a->values[i])) return false;
    if (v.width == 64 || !v.width) in->wide |= 1u << in->operands;
    if (letter == 'n') in->bytes = v.bits;
    in->operand[in->operands++] = a->values[i];
    in->results += is_result(letter);
  }
  if (a->negated) in->flags |= NEGATED;
  return true;
}

static bool bind(const parser *p, instruction *in, const char *letters, const argument *arguments,
                 unsigned count) {
  unsigned addresses = 0;
  for (const argument *a = arguments; a < arguments + count; a++) {
    letters += *letters == '?';
    if (!*letters) return false;
    char prefix = strchr("124v*|", *letters) ? *letters++ : 0, letter = *letters++;
    if (!fits_shape(in, prefix, letter, a) || !bind_argument(p, in, letter, a)) return false;
    if (letter == 'm') in->offset[addresses++] = a->offset;
  }
  return !*letters || *letters == '?';
}

static void apply_form(instruction *in, const form *f) {
  in->compute = f->compute[in->types[0]] ? f->compute[in->types[0]] : f->compute[NO_TYPE];
  in->run = f->run;
  in->mode |= f->mode;
  in->flow = f->flow;
  in->meeting = f->meeting;
  if (f->finish) f->finish(in, f->compute);
  in->is_direct = in->compute && !in->run && !in->guard && in->rounding == FE_TONEAREST;
}

static instruction decode(parser *p, token text, instruction bare, const argument *arguments,
                          unsigned count) {
  words mnemonic = split(text);
  apply_modifiers(&bare, &mnemonic);
  const char *problem = "is not an instruction that the simulator knows";
  for (size_t t = 0; t < COUNT(tables); t++)
    for (const form *f = tables[t]; f->pattern; f++) {
      if (!fits_pattern(f->pattern, &mnemonic)) continue;
      instruction in = bare;
      problem =
          p->target < f->architecture ? "needs a later target" : "does not take these operands";
      if (p->target < f->architecture || !bind(p, &in, f->operands, arguments, count)) continue;
      apply_form(&in, f);
      return in;
    }
  refuse(p, "'%.*s' %s", text.length, text.start, problem);
}

void take_instruction(parser *p, token mnemonic, instruction in) {
  argument arguments[MAX_ARGUMENTS];
  unsigned count = 0;
  in.line = p->last_line;
  if (!is(p->token, ";")) {
    do arguments[count++] = take_argument(p);
    while (count < MAX_ARGUMENTS && accept(p, ","));
  }
  expect(p, ";");
  in = decode(p, mnemonic, in, arguments, count);
  if (in.bytes > 16) refuse(p, "an access of %u bytes is too wide", in.bytes);
  kernel *k = p->kernel;
  if (in.bytes && (in.space == SHARED || in.space == GENERIC))
    k->shared_granule = MIN(k->shared_granule, in.bytes);
  if (count && arguments[count - 1].kind == LABEL)
    APPEND(p->label_uses, (label){arguments[count - 1].name, k->code.count, in.line});
  APPEND(k->code, in);
}
