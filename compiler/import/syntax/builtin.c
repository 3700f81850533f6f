// builtin.c: the syntax of functions, calls, constants and locations, which every dialect uses.
#include <string.h>

#include "import/syntax/weights.h"

static bool is_followed_by_symbol(const plumb_rewriter *r) {
  plumb_scanner ahead = r->scanner;
  (void)plumb_next_token(&ahead);
  plumb_token token = plumb_next_token(&ahead);
  if (plumb_token_is(token, "private") || plumb_token_is(token, "public"))
    token = plumb_next_token(&ahead);
  return plumb_token_begins(token, "@");
}

// Until 2022, `func @f` or `builtin.func @f`.
static void rewrite_function(plumb_rewriter *r) {
  bool is_old =
      is_followed_by_symbol(r) && (plumb_next_is(r, "func") || plumb_next_is(r, "builtin.func"));
  const char *word = plumb_take_token(r);
  plumb_print(&r->out, "%s", is_old ? "func.func" : word);
}

// MLIR takes an unknown operation with one region for a symbol table, so that a `func.call` inside
// one would not find its callee. The call's old name is no longer known to it.
void plumb_rewrite_call(plumb_rewriter *r) {
  bool is_call = is_followed_by_symbol(r), is_generic = plumb_next_is(r, "\"func.call\"");
  const char *word = plumb_take_token(r);
  plumb_print(&r->out, "%s", is_call || is_generic ? "\"std.call\"" : word);
  if (!is_call) return;
  const char *callee = plumb_take_symbol(r);
  const char *operands = plumb_take_group(r, "(");
  plumb_print(&r->out, "%s <{callee = %s}>", operands, callee);
}

// Only a name is kept, or an alias that may stand for one. The rest is never read, and through its
// aliases may be far larger than the text.
static void rewrite_location(plumb_rewriter *r) {
  const char *word = plumb_take_token(r);
  const char *group = strcmp(word, "loc") ? "" : plumb_take_group(r, "(");
  plumb_print(&r->out, "%s", word);
  if (!*group) return;
  plumb_scanner inside = plumb_scan_string(group + 1);
  plumb_token first = plumb_next_token(&inside), second = plumb_next_token(&inside);
  if (plumb_token_is(second, ")") || (*first.start == '"' && plumb_token_is(second, "(")))
    plumb_print(&r->out, "(%.*s)", (int)first.length, first.start);
  else plumb_print(&r->out, "(unknown)");
}

const plumb_syntax_rule plumb_builtin_syntax[] = {
    {"call", plumb_rewrite_call},
    {"func.call", plumb_rewrite_call},
    {"\"func.call\"", plumb_rewrite_call},
    {"func", rewrite_function},
    {"builtin.func", rewrite_function},
    {"dense", plumb_rewrite_dense},
    {"opaque", plumb_rewrite_opaque},
    {"loc", rewrite_location},
    {NULL},
};
