// expression.c: a recursive descent that emits as it reads, from left to right.
#include "import/formulas/expression.h"

#include <assert.h>
#include <ctype.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "import/formulas/chebyshev.h"
#include "import/formulas/elementwise.h"

enum { MAX_ARGUMENTS = 8 };

typedef struct operand {
  plumb_complex z;
  bool is_number;  // It has no type of its own yet, and is held as f64, or as i64 if hexadecimal.
} operand;

typedef struct variable {
  const char *name;
  operand value;
} variable;

typedef struct reader {
  plumb_builder *b;
  const char *at;
  PLUMB_LIST(variable) variables;
} reader;

// Where one spelling begins another, the longer comes first.
static const struct {
  const char *spelling, *function;
  int precedence;
  bool swapped;
} operators[] = {
    {"<<", "shift_left", 6}, {">>", "shift_right", 6},
    {"<=", "less_equal", 5}, {">=", "less_equal", 5, true},
    {"<", "less", 5},        {">", "less", 5, true},
    {"==", "equal", 4},      {"!=", "not_equal", 4},
    {"|", "or", 1},          {"^", "xor", 2},
    {"&", "and", 3},         {"+", "add", 7},
    {"-", "sub", 7},         {"*", "mul", 8},
    {"/", "div", 8},         {"%", "rem", 8},
};

static const struct {
  const char *name;
  double value;
} named_numbers[] = {{"pi", M_PI}, {"inf", INFINITY}, {"nan", NAN}};

static const plumb_definition *find(const plumb_definition *table, const char *name) {
  while (table->name && strcmp(table->name, name) != 0) table++;
  return table->name ? table : NULL;
}

static operand number(const reader *r, double value) {
  return (operand){{plumb_real(r->b, PLUMB_F64, value)}, true};
}

static plumb_complex converted(plumb_builder *b, plumb_complex z, plumb_type type) {
  z.real = plumb_cast(b, z.real, type);
  if (z.imaginary.ptr) z.imaginary = plumb_cast(b, z.imaginary, type);
  return z;
}

static MlirValue imaginary_part(plumb_builder *b, plumb_complex z) {
  return z.imaginary.ptr ? z.imaginary : plumb_like(b, z.real, 0);
}

// Gives the untyped literals among `x` a type.
static void assign_literal_types(const reader *r, int count, operand *x) {
  MlirValue like = r->variables.items[0].value.z.real;
  for (int i = 0; i < count; i++)
    if (!x[i].is_number) like = x[i].z.real;
  for (int i = 0; i < count; i++)
    if (x[i].is_number) x[i] = (operand){{plumb_cast_like(r->b, x[i].z.real, like)}};
}

static plumb_complex call_definition(plumb_builder *b, const plumb_definition *f,
                                     const plumb_complex *x) {
  if (f->text) return plumb_express_complex(b, f->text, x);
  if (f->emit) return (plumb_complex){f->emit(b, x->real)};
  return (plumb_complex){plumb_approximate(b, f->smooth, f->low, f->high, x->real)};
}

static plumb_complex call_in_f32(plumb_builder *b, const plumb_definition *f, int count,
                                 plumb_complex *x) {
  plumb_type type = plumb_type_of(b, x->real);
  if (!plumb_is_float(type))
    plumb_refuse(b, "'%s' is not defined on %s", f->name, plumb_type_name(type));
  if (plumb_type_size(type) > 2) return call_definition(b, f, x);
  for (int i = 0; i < count; i++) x[i] = converted(b, x[i], PLUMB_F32);
  plumb_complex y = call_definition(b, f, x);
  return plumb_type_of(b, y.real) == PLUMB_F32 ? converted(b, y, type) : y;
}

// Booleans add by `or`, and multiply by `and`.
static MlirValue call_scalar_function(plumb_builder *b, const char *name, const plumb_complex *x) {
  plumb_fn fn = 0;
  while (fn < PLUMB_FN_COUNT && strcmp(plumb_fns[fn].name, name) != 0) fn++;
  assert(fn < PLUMB_FN_COUNT);
  if (plumb_type_of(b, x->real) == PLUMB_BOOL && (fn == PLUMB_ADD || fn == PLUMB_MUL))
    fn = fn == PLUMB_ADD ? PLUMB_OR : PLUMB_AND;
  return plumb_fns[fn].arity == 1 ? plumb_unary(b, fn, x->real)
                                  : plumb_binary(b, fn, x[0].real, x[1].real);
}

static plumb_complex call_function(plumb_builder *b, const char *name, int count,
                                   const operand *operands) {
  plumb_complex x[MAX_ARGUMENTS] = {0};
  bool is_complex = false;
  for (int i = 0; i < count; i++) {
    x[i] = operands[i].z;
    is_complex |= x[i].imaginary.ptr != NULL;
  }
  const plumb_definition *f =
      find(is_complex ? plumb_complex_functions : plumb_special_functions, name);
  if (f) return call_in_f32(b, f, count, x);
  if (is_complex) plumb_unsupported(b, "'%s' is not defined on complex numbers", name);
  f = find(plumb_bit_functions, name);
  return f ? call_definition(b, f, x) : (plumb_complex){call_scalar_function(b, name, x)};
}

static operand apply(const reader *r, const char *name, int count, operand *x) {
  plumb_builder *b = r->b;
  plumb_type last = plumb_type_of(b, x[count - 1].z.real);
  if (!strcmp(name, "width")) return number(r, 8 * (double)plumb_type_size(last));
  if (!strcmp(name, "cast")) return (operand){converted(b, x->z, last)};
  if (!strcmp(name, "bitcast")) return (operand){{plumb_map(b, PLUMB_BITCAST, last, &x->z.real)}};
  for (plumb_type type = PLUMB_BOOL; plumb_type_kind(type); type++)
    if (!strcmp(name, plumb_type_name(type))) return (operand){converted(b, x->z, type)};
  bool are_numbers = x[0].is_number && x[count - 1].is_number;
  if (!are_numbers) assign_literal_types(r, count, x);
  return (operand){call_function(b, name, count, x), are_numbers};
}

static operand choose(const reader *r, operand condition, operand *x) {
  plumb_builder *b = r->b;
  assign_literal_types(r, 2, x);
  plumb_complex z = {plumb_select(b, condition.z.real, x[0].z.real, x[1].z.real)};
  if (!x[0].z.imaginary.ptr && !x[1].z.imaginary.ptr) return (operand){z};
  MlirValue first = imaginary_part(b, x[0].z), second = imaginary_part(b, x[1].z);
  z.imaginary = plumb_select(b, condition.z.real, first, second);
  return (operand){z};
}

static bool sees(reader *r, const char *text) {
  r->at += strspn(r->at, " ");
  return !strncmp(r->at, text, strlen(text));
}

static bool takes(reader *r, const char *text) {
  if (!sees(r, text)) return false;
  r->at += strlen(text);
  return true;
}

static void expect(reader *r, const char *text) {
  if (!takes(r, text)) assert(!"an expression is malformed");
}

#define NAME_CHARACTERS "abcdefghijklmnopqrstuvwxyz0123456789_"

static const char *read_name(reader *r) {
  const char *start = r->at + strspn(r->at, " ");
  r->at = start + strspn(start, NAME_CHARACTERS);
  return plumb_arena_copy(r->b->arena, start, (size_t)(r->at - start));
}

static operand look_up(const reader *r, const char *name) {
  for (size_t i = r->variables.count; i--;)
    if (!strcmp(r->variables.items[i].name, name)) return r->variables.items[i].value;
  size_t i = 0;
  while (i < PLUMB_COUNT(named_numbers) && strcmp(named_numbers[i].name, name) != 0) i++;
  assert(i < PLUMB_COUNT(named_numbers));
  return number(r, named_numbers[i].value);
}

// Not by strtod, which follows the locale.
static operand read_number(reader *r) {
  char *end;
  bool is_hexadecimal = takes(r, "0x");
  uint64_t whole = strtoull(r->at, &end, is_hexadecimal ? 16 : 10);
  r->at = end;
  if (is_hexadecimal) return (operand){{plumb_integer(r->b, PLUMB_I64, (int64_t)whole)}, true};
  double digits = (double)whole, scale = 1;
  for (r->at += *r->at == '.'; isdigit((unsigned char)*r->at); scale *= 10)
    digits = 10 * digits + (*r->at++ - '0');
  return number(r, digits / scale);
}

static operand read_choice(reader *r);

// Up to and with the closing parenthesis. Returns how many.
static int read_list(reader *r, operand *items) {
  int count = 0;
  do items[count++] = read_choice(r);
  while (takes(r, ","));
  expect(r, ")");
  return count;
}

static operand read_unary(reader *r) {
  operand x[MAX_ARGUMENTS];
  const char *prefix = takes(r, "-") ? "neg" : takes(r, "!") ? "not" : NULL;
  if (prefix) return apply(r, prefix, 1, (operand[]){read_unary(r)});
  if (isdigit((unsigned char)*r->at)) return read_number(r);
  const char *name = read_name(r);
  if (!takes(r, "(")) return look_up(r, name);
  int count = read_list(r, x);
  if (*name) return apply(r, name, count, x);
  if (count == 1) return x[0];
  assign_literal_types(r, 2, x);
  return (operand){{x[0].z.real, x[1].z.real}};
}

static operand read_binary(reader *r, int least_precedence) {
  for (operand left = read_unary(r);;) {
    size_t i = 0;
    while (i < PLUMB_COUNT(operators) && !sees(r, operators[i].spelling)) i++;
    if (i == PLUMB_COUNT(operators) || operators[i].precedence < least_precedence) return left;
    expect(r, operators[i].spelling);
    operand x[2];
    x[operators[i].swapped] = left;
    x[!operators[i].swapped] = read_binary(r, operators[i].precedence + 1);
    left = apply(r, operators[i].function, 2, x);
  }
}

static operand read_choice(reader *r) {
  operand condition = read_binary(r, 0), x[2];
  if (!takes(r, "?")) return condition;
  x[0] = read_choice(r);
  expect(r, ":");
  x[1] = read_choice(r);
  return choose(r, condition, x);
}

// Reads a name, or a pair of names, and gives it the value.
static void bind(reader *r, operand value) {
  if (!takes(r, "(")) {
    PLUMB_PUSH(r->b->arena, r->variables, (variable){read_name(r), value});
    return;
  }
  bind(r, (operand){{value.z.real}});
  expect(r, ",");
  bind(r, (operand){{imaginary_part(r->b, value.z)}});
  expect(r, ")");
}

static bool read_assignment(reader *r) {
  const char *left = r->at, *sign = left + strspn(left, NAME_CHARACTERS " (,)");
  if (sign[0] != '=' || sign[1] == '=') return false;
  r->at = sign + 1;
  operand value = read_choice(r);
  expect(r, ";");
  const char *next = r->at;
  r->at = left;
  bind(r, value);
  r->at = next;
  return true;
}

static plumb_complex read_body(reader *r) {
  expect(r, ":");
  while (read_assignment(r)) continue;
  operand result = read_choice(r);
  assert(!*r->at);
  assign_literal_types(r, 1, &result);
  return result.z;
}

plumb_complex plumb_express_complex(plumb_builder *b, const char *text,
                                    const plumb_complex *arguments) {
  reader r = {b, text};
  do bind(&r, (operand){*arguments++});
  while (takes(&r, ","));
  return read_body(&r);
}

MlirValue plumb_express(plumb_builder *b, const char *text, const MlirValue *arguments) {
  reader r = {b, text};
  do bind(&r, (operand){{*arguments++}});
  while (takes(&r, ","));
  return read_body(&r).real;
}
