#include "import/syntax/unknown_ops.h"

#include <ctype.h>
#include <string.h>

#include "import/unsupported.h"

// These hold a model together, and no front end has a row for them.
static const char structural_ops[] =
    "builtin.module func.func func.return cf.br cf.cond_br shape.assuming_yield tosa.yield "
    "util.global iree_input.global ml_program.global tosa.variable";

static bool is_known(plumb_builder *b, const plumb_syntax *syntax, const char *name) {
  if (plumb_word_position(structural_ops, name) >= 0) return true;
  const plumb_syntax_rule *rule = plumb_rule_for(syntax, plumb_peek_token(plumb_scan_string(name)));
  if (!syntax->is_known) return rule;
  // A rule for a whole dialect says nothing about one of its operations.
  return (rule && !strcmp(rule->prefix, name)) || syntax->is_known(b, name);
}

// The name of the operation that begins here, such as `dialect.op`, or else NULL. An attribute may
// have such a name too, but is followed by its value or by the rest of its dictionary. A name that
// ends the text may have been cut short.
static const char *operation_at(plumb_builder *b, plumb_scanner s) {
  plumb_token name = plumb_next_token(&s);
  bool is_generic = name.length > 2 && *name.start == '"';
  if (is_generic) name = (plumb_token){.start = name.start + 1, .length = name.length - 2};
  if (!name.length || !isalpha((unsigned char)*name.start) || !memchr(name.start, '.', name.length))
    return NULL;
  // A few names once had dashes.
  while (!is_generic && s.end - s.at > 1 && *s.at == '-' && isalpha((unsigned char)s.at[1])) {
    s.at++;
    name.length += 1 + plumb_next_token(&s).length;
  }
  plumb_token next = plumb_peek_token(s);
  if (!next.length || (is_generic ? *next.start != '(' : strchr("=,}", *next.start) != NULL))
    return NULL;
  return plumb_arena_copy(b->arena, name.start, name.length);
}

// An operation follows the names of its results, or begins a line or a region.
void plumb_refuse_unknown_ops(plumb_builder *b, plumb_bytes text, const plumb_syntax *syntax,
                              int error_line) {
  plumb_unsupported_ops unsupported = {.by_name.arena = b->arena};
  plumb_scanner s = plumb_scan_text(text);
  const char *counted = s.at;
  int line = 1;
  bool begins_region = true;
  for (plumb_token token; (token = plumb_peek_token(s)).length;) {
    int previous_line = line;
    for (; counted < token.start; counted++) line += *counted == '\n';
    if (line > error_line && !unsupported.missing.count) return;
    plumb_scanner start = s;
    bool has_results = plumb_pass_definition(&s);
    const char *name = NULL;
    if (has_results) name = operation_at(b, s);
    else if (begins_region || line > previous_line) name = operation_at(b, start);
    if (name && !is_known(b, syntax, name))
      plumb_count_missing(&unsupported, name, plumb_format(b->arena, "line %d", line));
    begins_region = plumb_token_is(token, "{");
  }
  plumb_refuse_missing(b, &unsupported, (plumb_sink){0});
}
