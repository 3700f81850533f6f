// hlo.c: the custom syntax of StableHLO, MHLO and CHLO, from 2022 on. Nearly every operation is
// operands, clauses and types; a clause becomes the attribute that the generic form would have.
#include <ctype.h>
#include <stdio.h>
#include <string.h>

#include "import/syntax/rewriter.h"

typedef PLUMB_LIST(const char *) strings;

// The parts of one operation that have been consumed so far.
typedef struct pieces {
  plumb_rewriter *r;
  const char *op;  // Without its dialect.
  strings operands, properties, dot_fields;
  const char *attributes;
} pieces;

// Any other keyword is its attribute's name.
static const struct {
  const char *ops, *keyword, *attribute;
} keywords[] = {
    {"broadcast", "sizes", "broadcast_sizes"},
    {"broadcast_in_dim dynamic_broadcast_in_dim", "dims", "broadcast_dimensions"},
    {"concatenate get_dimension_size set_dimension_size", "dim", "dimension"},
    {"convolution dynamic_conv", "stride", "window_strides"},
    {"convolution dynamic_conv", "pad", "padding"},
    {"convolution dynamic_conv", "lhs_dilate", "lhs_dilation"},
    {"convolution dynamic_conv", "rhs_dilate", "rhs_dilation"},
    {"convolution dynamic_conv", "reverse", "window_reversal"},
    {"dynamic_slice", "sizes", "slice_sizes"},
    {"einsum unary_einsum", "config", "einsum_config"},
    {"fft", "type", "fft_type"},
    {"fft", "length", "fft_length"},
    {"iota dynamic_iota", "dim", "iota_dimension"},
    {"pad", "low", "edge_padding_low"},
    {"pad", "high", "edge_padding_high"},
    {"pad", "interior", "interior_padding"},
    {"reverse", "dims", "dimensions"},
    {"rng", "distribution", "rng_distribution"},
    {"rng_bit_generator", "algorithm", "rng_algorithm"},
    {"transpose", "dims", "permutation"},
};

#define ADD(r, list, ...) PLUMB_PUSH((r)->b->arena, list, plumb_format((r)->b->arena, __VA_ARGS__))

static const char *joined(const plumb_rewriter *r, const strings *list) {
  plumb_text text = {.arena = r->b->arena};
  for (size_t i = 0; i < list->count; i++)
    plumb_print(&text, "%s%s", i ? ", " : "", list->items[i]);
  return plumb_string(&text);
}

static const char *take_required_group(plumb_rewriter *r, const char *opening) {
  if (!plumb_next_is(r, opening)) plumb_take_expected(r, opening);
  return plumb_take_group(r, opening);
}

static strings take_each(plumb_rewriter *r, const char *(*take)(plumb_rewriter *r)) {
  strings list = {0};
  do PLUMB_PUSH(r->b->arena, list, take(r));
  while (plumb_take_if(r, ","));
  return list;
}

// A word is an enumerator, which becomes a string.
static const char *take_value(plumb_rewriter *r) {
  if (plumb_next_is(r, "[")) return plumb_take_group(r, "[");
  const char *sign = plumb_take_if(r, "-") ? "-" : "", *word = plumb_take_token(r);
  bool is_enumerator = isupper((unsigned char)*word);
  return plumb_format(r->b->arena, is_enumerator ? "%s\"%s\"" : "%s%s", sign, word);
}

// [b, 0, 1, f]x[0, 1, i, o]->[b, 0, 1, f]
static void take_layouts(pieces *p) {
  const char *input = take_required_group(p->r, "[");
  plumb_take_expected(p->r, "x");
  const char *kernel = take_required_group(p->r, "[");
  plumb_take_expected(p->r, "->");
  const char *output = take_required_group(p->r, "[");
  ADD(p->r, p->properties, "dimension_numbers = #stablehlo.conv<%sx%s->%s>", input, kernel, output);
}

// [0] x [1]
static void take_dot_axes(pieces *p, const char *kind) {
  ADD(p->r, p->dot_fields, "lhs_%s_dimensions = %s", kind, take_required_group(p->r, "["));
  plumb_take_expected(p->r, "x");
  ADD(p->r, p->dot_fields, "rhs_%s_dimensions = %s", kind, take_required_group(p->r, "["));
}

// e5m10
static void take_format(pieces *p) {
  char exponent[8] = "", mantissa[8] = "";
  if (sscanf(plumb_take_token(p->r), "e%7[0-9]m%7[0-9]", exponent, mantissa) != 2)
    plumb_refuse_syntax(p->r, "expected a format such as e5m10");
  ADD(p->r, p->properties, "exponent_bits = %s, mantissa_bits = %s", exponent, mantissa);
}

static const char *attribute_for(const pieces *p, const char *keyword) {
  for (size_t i = 0; i < PLUMB_COUNT(keywords); i++)
    if (!strcmp(keywords[i].keyword, keyword) && plumb_word_position(keywords[i].ops, p->op) >= 0)
      return keywords[i].attribute;
  return keyword;
}

// `keyword = value`. A dot's precision and algorithm are dropped, since Plumb always computes it in
// full precision.
static void take_clause(pieces *p, const char *keyword) {
  plumb_rewriter *r = p->r;
  plumb_take_expected(r, "=");
  if (plumb_next_is(r, "<")) (void)plumb_take_group(r, "<");
  else if (!strcmp(keyword, "precision")) (void)plumb_take_group(r, "[");
  else if (!strcmp(keyword, "dim_numbers")) take_layouts(p);
  else if (!strcmp(keyword, "batching_dims")) take_dot_axes(p, "batching");
  else if (!strcmp(keyword, "contracting_dims")) take_dot_axes(p, "contracting");
  else if (!strcmp(keyword, "format")) take_format(p);
  else ADD(r, p->properties, "%s = %s", attribute_for(p, keyword), take_value(r));
}

// window = {stride = [1], pad = [[0, 0]]}
static void take_window(pieces *p) {
  plumb_take_expected(p->r, "=");
  for (plumb_take_expected(p->r, "{"); !plumb_take_if(p->r, "}"); (void)plumb_take_if(p->r, ","))
    take_clause(p, plumb_take_token(p->r));
}

// [start:limit, start:limit:stride]
static void take_ranges(pieces *p) {
  plumb_rewriter *r = p->r;
  strings starts = {0}, limits = {0}, strides = {0};
  for (plumb_take_expected(r, "["); !plumb_take_if(r, "]"); (void)plumb_take_if(r, ",")) {
    ADD(r, starts, "%s", take_value(r));
    plumb_take_expected(r, ":");
    ADD(r, limits, "%s", take_value(r));
    ADD(r, strides, "%s", plumb_take_if(r, ":") ? take_value(r) : "1");
  }
  ADD(r, p->properties, "start_indices = [%s]", joined(r, &starts));
  ADD(r, p->properties, "limit_indices = [%s]", joined(r, &limits));
  ADD(r, p->properties, "strides = [%s]", joined(r, &strides));
}

// Only a comparison has words that stand alone: one before its operands, and one after them.
static void take_word(pieces *p) {
  const char *word = take_value(p->r);
  if (!strcmp(word, "window")) take_window(p);
  else if (plumb_next_is(p->r, "=") || *word != '"') take_clause(p, word);
  else
    ADD(p->r, p->properties, "%s = %s", p->operands.count ? "compare_type" : "comparison_direction",
        word);
}

static bool take_filler(plumb_rewriter *r) {
  return plumb_take_if(r, "(") || plumb_take_if(r, ")") || plumb_take_if(r, ",") ||
         plumb_take_if(r, "immutable");
}

static void take_piece(pieces *p) {
  plumb_rewriter *r = p->r;
  switch (plumb_next_character(r)) {
    case '%': ADD(r, p->operands, "%s", plumb_take_token(r)); break;
    case '{': p->attributes = plumb_take_group(r, "{"); break;
    case '"': ADD(r, p->properties, "name = %s", plumb_take_token(r)); break;
    case '<': (void)plumb_take_group(r, "<"); break;  // A sharding.
    case '@':
      ADD(r, p->properties, "%s = %s", strcmp(p->op, "custom_call") ? "global" : "call_target_name",
          plumb_take_symbol(r));
      break;
    case '[':
      if (!strcmp(p->op, "slice")) take_ranges(p);
      else ADD(r, p->properties, "index = %s", take_value(r));
      break;
    default:
      if (!take_filler(r)) take_word(p);
  }
}

// "tensor<2xcomplex<f32>>" gives "tensor<2xf32>", and "tuple<a, b>" gives "a, b".
static const char *unwrapped(const plumb_rewriter *r, const char *type, const char *wrapper) {
  const char *at = strstr(type, wrapper), *inside = at ? strchr(at, '<') : NULL;
  if (!inside) return type;
  return plumb_format(r->b->arena, "%.*s%.*s", (int)(at - type), type, (int)strlen(inside) - 2,
                      inside + 1);
}

// The short forms list only the types that differ: the last one stands for all that follow.
static const char *take_signature(const pieces *p) {
  plumb_rewriter *r = p->r;
  strings types = take_each(r, plumb_take_type), inputs = {0};
  const char *all = joined(r, &types), *result = types.items[types.count - 1];
  const char *arrow = strstr(all, " -> "), *rest = result;
  if (*all == '(') return all;
  if (!strncmp(p->op, "global.store", strlen("global.store")))  // "value -> address", if indirect.
    return arrow ? plumb_format(r->b->arena, "(%.*s, %s) -> ()", (int)(arrow - all), all,
                                arrow + strlen(" -> "))
                 : plumb_format(r->b->arena, "(%s) -> ()", all);
  if (arrow) return plumb_format(r->b->arena, "(%.*s)%s", (int)(arrow - all), all, arrow);
  if (!strcmp(p->op, "tuple"))
    return plumb_format(r->b->arena, "(%s) -> %s", unwrapped(r, all, "tuple"), all);
  if (!strcmp(p->op, "complex")) rest = unwrapped(r, result, "complex");
  if (plumb_word_position("optimization_barrier do_not_optimize", p->op) >= 0) result = all;
  if (!strcmp(p->op, "cstr_reshapable")) result = "!shape.witness";
  for (size_t i = 0; i < p->operands.count; i++)
    ADD(r, inputs, "%s", i + 1 < types.count ? types.items[i] : rest);
  return plumb_format(r->b->arena, "(%s) -> (%s)", joined(r, &inputs), result);
}

static void write_head(pieces *p) {
  plumb_rewriter *r = p->r;
  if (p->dot_fields.count)
    ADD(r, p->properties, "dot_dimension_numbers = {%s}", joined(r, &p->dot_fields));
  plumb_print(&r->out, "(%s)", joined(r, &p->operands));
  if (p->properties.count) plumb_print(&r->out, " <{%s}>", joined(r, &p->properties));
}

static void rewrite_plain(pieces *p) {
  while (!plumb_take_if(p->r, ":")) take_piece(p);
  const char *signature = take_signature(p);
  write_head(p);
  plumb_print(&p->r->out, " %s : %s", p->attributes, signature);
}

// With no operands, it has no types either.
static void rewrite_barrier(pieces *p) {
  p->attributes = plumb_take_group(p->r, "{");
  if (plumb_next_character(p->r) == '%') {
    rewrite_plain(p);
    return;
  }
  (void)plumb_take_group(p->r, "(");
  plumb_print(&p->r->out, "() : () -> ()");
}

static void rewrite_constant(pieces *p) {
  plumb_rewriter *r = p->r;
  if (plumb_next_is(r, "(")) {
    rewrite_plain(p);
    return;
  }
  (void)plumb_take_group(r, "{");
  plumb_print(&r->out, "() {value =");
  plumb_print(&r->out, "} : () -> %s", plumb_keep_typed_value(r));
}

static void keep_region(plumb_rewriter *r, const strings *arguments) {
  plumb_take_expected(r, "{");
  plumb_print(&r->out, "{ ^entry(%s):", joined(r, arguments));
  plumb_keep_rest_of_group(r);
}

static const char *take_argument(plumb_rewriter *r) {
  const char *name = plumb_take_token(r);
  plumb_take_expected(r, ":");
  const char *type = plumb_take_type(r);
  if (plumb_take_if(r, "loc")) (void)plumb_take_group(r, "(");
  return plumb_format(r->b->arena, "%s: %s", name, type);
}

// reducer(%a: t, %c: t) (%b: u, %d: u) {...}, whose block takes a, b, c and d.
static void keep_reducer(plumb_rewriter *r) {
  strings firsts = {0}, seconds = {0};
  for (plumb_take_expected(r, "reducer"); plumb_take_if(r, "("); plumb_take_expected(r, ")")) {
    ADD(r, firsts, "%s", take_argument(r));
    plumb_take_expected(r, ",");
    ADD(r, seconds, "%s", take_argument(r));
  }
  ADD(r, firsts, "%s", joined(r, &seconds));
  keep_region(r, &firsts);
}

static void write_applied(plumb_rewriter *r, const char *op, const char *type) {
  plumb_print(&r->out,
              "{ ^entry(%%applied.x: %s, %%applied.y: %s): %%applied.z = \"%s\"(%%applied.x, "
              "%%applied.y) : (%s, %s) -> %s \"stablehlo.return\"(%%applied.z) : (%s) -> () }",
              type, type, op, type, type, type, type);
}

// (%x init: %a), (%y init: %b) [applies OP] across dimensions = [1] : (types) -> types [reducer]
static void rewrite_reduce(pieces *p) {
  plumb_rewriter *r = p->r;
  strings initial = {0};
  for (; plumb_take_if(r, "("); (void)plumb_take_if(r, ",")) {
    ADD(r, p->operands, "%s", plumb_take_token(r));
    plumb_take_expected(r, "init");
    plumb_take_expected(r, ":");
    ADD(r, initial, "%s", plumb_take_token(r));
    plumb_take_expected(r, ")");
  }
  ADD(r, p->operands, "%s", joined(r, &initial));
  const char *applied = plumb_take_if(r, "applies") ? plumb_take_token(r) : NULL;
  for (plumb_take_expected(r, "across"); !plumb_take_if(r, ":");) take_piece(p);
  plumb_take_expected(r, "(");
  strings inputs = take_each(r, plumb_take_type);
  plumb_take_expected(r, ")");
  plumb_take_expected(r, "->");
  const char *results = plumb_take_type(r);
  write_head(p);
  plumb_print(&r->out, " (");
  if (applied) write_applied(r, applied, inputs.items[inputs.count - 1]);
  else keep_reducer(r);
  plumb_print(&r->out, ") : (%s) -> %s", joined(r, &inputs), results);
}

// (%a = %x, %b = %y) : types [attributes {...}] cond {...} do {...}
static void rewrite_while(pieces *p) {
  plumb_rewriter *r = p->r;
  strings names = {0}, types = {0}, arguments = {0};
  for (plumb_take_expected(r, "("); !plumb_take_if(r, ")"); (void)plumb_take_if(r, ",")) {
    ADD(r, names, "%s", plumb_take_token(r));
    plumb_take_expected(r, "=");
    ADD(r, p->operands, "%s", plumb_take_token(r));
  }
  if (plumb_take_if(r, ":")) types = take_each(r, plumb_take_type);
  for (size_t i = 0; i < names.count && i < types.count; i++)
    ADD(r, arguments, "%s: %s", names.items[i], types.items[i]);
  if (plumb_take_if(r, "attributes")) (void)plumb_take_group(r, "{");
  write_head(p);
  for (int region = 0; region < 2; region++) {
    plumb_take_expected(r, region ? "do" : "cond");
    plumb_print(&r->out, region ? "," : "(");
    keep_region(r, &arguments);
  }
  plumb_print(&r->out, ") : (%s) -> (%s)", joined(r, &types), joined(r, &types));
}

// (%x) inits (%a) dimension = 0 [attributes {...}] {...} : (types) -> types
static void rewrite_scan(pieces *p) {
  plumb_rewriter *r = p->r;
  while (!plumb_take_if(r, "inits")) take_piece(p);
  size_t inputs = p->operands.count;
  while (!plumb_next_is(r, "attributes") && !plumb_next_is(r, "{")) take_piece(p);
  if (plumb_take_if(r, "attributes")) take_piece(p);
  ADD(r, p->properties, "operandSegmentSizes = [%zu, %zu]", inputs, p->operands.count - inputs);
  write_head(p);
  plumb_print(&r->out, " (");
  plumb_keep_group(r);
  plumb_print(&r->out, ") %s", p->attributes);
}

static const struct {
  const char *op;
  void (*rewrite)(pieces *p);
} forms[] = {
    {"constant", rewrite_constant}, {"optimization_barrier", rewrite_barrier},
    {"reduce", rewrite_reduce},     {"scan", rewrite_scan},
    {"while", rewrite_while},
};

void plumb_rewrite_hlo_operation(plumb_rewriter *r) {
  plumb_text name = {.arena = r->b->arena};
  plumb_print(&name, "%s", plumb_take_token(r));
  // Of the few names with a dash, such as mhlo.dynamic-slice.
  while (r->scanner.at < r->scanner.end && *r->scanner.at == '-' && plumb_take_if(r, "-"))
    plumb_print(&name, "-%s", plumb_take_token(r));
  pieces p = {r, strchr(name.data, '.') + 1, .attributes = ""};
  plumb_print(&r->out, "\"%s\"", name.data);
  // Some attributes are named like operations: `mhlo.num_replicas = 1`.
  if (plumb_next_character(r) && strchr("=,}", plumb_next_character(r))) return;
  void (*rewrite)(pieces *) = rewrite_plain;
  for (size_t i = 0; i < PLUMB_COUNT(forms); i++)
    if (!strcmp(forms[i].op, p.op)) rewrite = forms[i].rewrite;
  rewrite(&p);
}

const plumb_syntax_rule plumb_hlo_syntax[] = {
    {"stablehlo.return", plumb_rewrite_terminator}, {"mhlo.return", plumb_rewrite_terminator},
    {"stablehlo.", plumb_rewrite_hlo_operation},    {"mhlo.", plumb_rewrite_hlo_operation},
    {"chlo.", plumb_rewrite_hlo_operation},         {NULL},
};
