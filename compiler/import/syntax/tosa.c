// tosa.c: TOSA's custom syntax. Until LLVM 23 attributes stand in a dictionary, where enumerators
// may be bare words; after that each is a clause, `axis(1)` or `mode<BILINEAR>`.
#include <ctype.h>

#include "import/syntax/rewriter.h"

static const char *take_operands(plumb_rewriter *r) {
  return plumb_next_character(r) == '%' ? plumb_take_list(r, plumb_take_token) : "";
}

// Leaves what comes before `closing` where it is, since it may be the weights.
static void keep_until(plumb_rewriter *r, const char *closing) {
  while (!plumb_take_if(r, closing)) {
    if (isupper((unsigned char)plumb_next_character(r)))
      plumb_print(&r->out, "\"%s\"", plumb_take_token(r));
    else plumb_keep_group(r);
  }
}

static void rewrite_attributes(plumb_rewriter *r) {
  plumb_print(&r->out, " {");
  for (const char *separator = ""; !plumb_next_is(r, ":"); separator = ", ") {
    plumb_print(&r->out, "%s", separator);
    if (plumb_take_if(r, "{")) {
      keep_until(r, "}");
      continue;
    }
    plumb_print(&r->out, "%s = ", plumb_take_token(r));
    bool is_enumerator = plumb_next_is(r, "<");
    plumb_take_expected(r, is_enumerator ? "<" : "(");
    keep_until(r, is_enumerator ? ">" : ")");
  }
  plumb_print(&r->out, "}");
}

// tosa.add %0, %1 attributes : type
static void rewrite_operation(plumb_rewriter *r) {
  const char *name = plumb_take_token(r);
  bool is_attribute = plumb_next_is(r, "=") || plumb_next_is(r, ",") || plumb_next_is(r, "}");
  plumb_print(&r->out, is_attribute ? "%s" : "\"%s\"", name);
  if (is_attribute) return;
  plumb_print(&r->out, "(%s)", take_operands(r));
  rewrite_attributes(r);
}

// The operands of a branch or a loop, and what its regions call them.
typedef struct bindings {
  PLUMB_LIST(const char *) names;
  plumb_text operands, types, arguments;
} bindings;

// (%a = %0, %b = %1)
static bindings take_bindings(plumb_rewriter *r) {
  plumb_text empty = {.arena = r->b->arena};
  bindings list = {{0}, empty, empty, empty};
  for (bool more = plumb_take_if(r, "("); more && !plumb_take_if(r, ")");
       (void)plumb_take_if(r, ",")) {
    PLUMB_PUSH(r->b->arena, list.names, plumb_take_token(r));
    plumb_take_expected(r, "=");
    plumb_print(&list.operands, "%s%s", list.operands.length ? ", " : "", plumb_take_token(r));
  }
  return list;
}

// (type, type) -> results. Returns the results.
static const char *take_signature(plumb_rewriter *r, bindings *list) {
  if (plumb_take_if(r, "(")) {
    for (size_t i = 0; i < list->names.count; i++) {
      const char *type = plumb_take_types(r), *separator = i ? ", " : "";
      plumb_print(&list->types, "%s%s", separator, type);
      plumb_print(&list->arguments, "%s%s: %s", separator, list->names.items[i], type);
      (void)plumb_take_if(r, ",");
    }
    plumb_take_expected(r, ")");
  }
  return plumb_take_if(r, "->") ? plumb_take_types(r) : "()";
}

static void rewrite_region(plumb_rewriter *r, const bindings *list) {
  plumb_take_expected(r, "{");
  plumb_print(&r->out, "{");
  if (plumb_next_character(r) != '^')
    plumb_print(&r->out, "^entry(%s):", plumb_string(&list->arguments));
  while (!plumb_take_if(r, "}")) plumb_keep_group(r);
  plumb_print(&r->out, "}");
}

static void rewrite_regions(plumb_rewriter *r, const bindings *list, const char *keyword) {
  plumb_print(&r->out, " (");
  rewrite_region(r, list);
  plumb_print(&r->out, ", ");
  if (plumb_take_if(r, keyword)) rewrite_region(r, list);
  else plumb_print(&r->out, "{^entry:}");
  plumb_print(&r->out, ")");
  (void)plumb_take_if(r, "attributes");
  (void)plumb_take_group(r, "{");
}

// tosa.cond_if %c (%a = %0) : type (type) -> results {...} else {...}, where all between the
// condition and the arrow may be missing.
static void rewrite_if(plumb_rewriter *r) {
  plumb_print(&r->out, "\"%s\"", plumb_take_token(r));
  const char *condition = plumb_take_token(r);
  bindings list = take_bindings(r);
  const char *type = plumb_take_if(r, ":") ? plumb_take_types(r) : "tensor<i1>";
  const char *results = take_signature(r, &list), *comma = list.names.count ? ", " : "";
  plumb_print(&r->out, "(%s%s%s)", condition, comma, plumb_string(&list.operands));
  rewrite_regions(r, &list, "else");
  plumb_print(&r->out, " : (%s%s%s) -> %s", type, comma, plumb_string(&list.types), results);
}

// tosa.while_loop (%a = %0) : (type) -> results {...} do {...}
static void rewrite_while(plumb_rewriter *r) {
  plumb_print(&r->out, "\"%s\"", plumb_take_token(r));
  bindings list = take_bindings(r);
  plumb_take_expected(r, ":");
  const char *results = take_signature(r, &list);
  plumb_print(&r->out, "(%s)", plumb_string(&list.operands));
  rewrite_regions(r, &list, "do");
  plumb_print(&r->out, " : (%s) -> %s", plumb_string(&list.types), results);
}

// tosa.variable @v = dense<0> : type, or tosa.variable @v : type
static void rewrite_variable(plumb_rewriter *r) {
  plumb_print(&r->out, "\"%s\"()", plumb_take_token(r));
  plumb_print(&r->out, " {sym_name = %s", plumb_take_symbol(r));
  (void)plumb_take_group(r, "{");
  bool has_value = plumb_take_if(r, "=");
  if (has_value) {
    plumb_print(&r->out, ", initial_value = ");
    keep_until(r, ":");
  } else {
    plumb_take_expected(r, ":");
  }
  plumb_print(&r->out, "%s%s} : () -> ()", has_value ? " : " : ", type = ", plumb_take_types(r));
}

// tosa.variable_read @v : type, and tosa.variable_write @v, %0 : type
static void rewrite_access(plumb_rewriter *r) {
  plumb_print(&r->out, "\"%s\"", plumb_take_token(r));
  const char *name = plumb_take_symbol(r),
             *value = plumb_take_if(r, ",") ? plumb_take_token(r) : "";
  (void)plumb_take_group(r, "{");
  plumb_take_expected(r, ":");
  plumb_print(&r->out, "(%s) {name = %s} : ", value, name);
  plumb_print(&r->out, *value ? "(%s) -> ()" : "() -> %s", plumb_take_types(r));
}

const plumb_syntax_rule plumb_tosa_syntax[] = {
    {"tosa.yield", plumb_rewrite_terminator},
    {"tosa.cond_if", rewrite_if},
    {"tosa.while_loop", rewrite_while},
    {"tosa.variable_", rewrite_access},
    {"tosa.variable.", rewrite_access},
    {"tosa.variable", rewrite_variable},
    {"tosa.", rewrite_operation},
    {NULL},
};
