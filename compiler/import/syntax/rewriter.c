#include "import/syntax/rewriter.h"

#include <string.h>

#include "import/syntax/unknown_ops.h"

static const char truncated[] = "the text ends inside an operation, so the file is truncated";

// Writes the space before the next token, and returns the token. Comments go, since MLIR does not
// know them inside a foreign attribute.
static plumb_token advance(plumb_rewriter *r) {
  const char *space = r->scanner.at;
  plumb_token token = plumb_next_token(&r->scanner);
  for (bool in_comment = false; space < token.start; space++) {
    in_comment = *space == '/' || (in_comment && *space != '\n' && *space != '\r');
    if (!in_comment) plumb_append(&r->out, space, 1);
    if (*space != '\n') continue;
    r->line++;
    r->line_start = space + 1;
  }
  r->taken = token.start;
  return token;
}

void plumb_refuse_syntax(const plumb_rewriter *r, const char *complaint) {
  plumb_refuse_unknown_ops(r->b, r->source, r->syntax, r->line);
  if (!plumb_peek_token(r->scanner).length) complaint = truncated;
  plumb_refuse(r->b, "line %d:%td: %s", r->line, r->taken - r->line_start + 1, complaint);
}

static plumb_token advance_inside(plumb_rewriter *r) {
  plumb_token token = advance(r);
  if (!token.length) plumb_refuse_syntax(r, truncated);
  return token;
}

char plumb_next_character(const plumb_rewriter *r) {
  plumb_token token = plumb_peek_token(r->scanner);
  return token.length ? *token.start : '\0';
}

bool plumb_next_is(const plumb_rewriter *r, const char *text) {
  return plumb_token_is(plumb_peek_token(r->scanner), text);
}

void plumb_skip_token(plumb_rewriter *r) { (void)advance_inside(r); }

const char *plumb_take_token(plumb_rewriter *r) {
  plumb_token token = advance_inside(r);
  return plumb_arena_copy(r->b->arena, token.start, token.length);
}

bool plumb_take_if(plumb_rewriter *r, const char *text) {
  return plumb_next_is(r, text) && advance_inside(r).length;
}

void plumb_take_expected(plumb_rewriter *r, const char *text) {
  const char *found = plumb_take_token(r);
  if (strcmp(found, text) != 0)
    plumb_refuse_syntax(r,
                        plumb_format(r->b->arena, "expected '%s', but found '%.40s'", text, found));
}

const char *plumb_take_group(plumb_rewriter *r, const char *opening) {
  if (!plumb_next_is(r, opening)) return "";
  plumb_text group = {.arena = r->b->arena};
  for (int depth = 0; depth || !group.length;) {
    const char *previous_end = r->scanner.at;
    plumb_token token = advance_inside(r);
    if (group.length && token.start != previous_end) plumb_append(&group, " ", 1);
    plumb_append(&group, token.start, token.length);
    depth += plumb_token_nesting(token);
  }
  return plumb_string(&group);
}

const char *plumb_take_symbol(plumb_rewriter *r) {
  const char *symbol = plumb_take_token(r);
  return strcmp(symbol, "@") ? symbol : plumb_format(r->b->arena, "@%s", plumb_take_token(r));
}

const char *plumb_take_types(plumb_rewriter *r) {
  if (plumb_next_is(r, "(")) return plumb_take_group(r, "(");
  const char *name = plumb_take_token(r);
  return plumb_format(r->b->arena, "%s%s", name, plumb_take_group(r, "<"));
}

const char *plumb_take_type(plumb_rewriter *r) {
  const char *first = plumb_take_types(r);
  if (!plumb_next_is(r, "->")) return first;
  plumb_take_expected(r, "->");
  return plumb_format(r->b->arena, "%s -> %s", first, plumb_take_types(r));
}

const char *plumb_take_list(plumb_rewriter *r, const char *(*take)(plumb_rewriter *r)) {
  plumb_text list = {.arena = r->b->arena};
  for (;; plumb_take_expected(r, ",")) {
    const char *item = take(r);
    plumb_print(&list, "%s%s", list.length ? ", " : "", item);
    if (!plumb_next_is(r, ",")) return plumb_string(&list);
  }
}

const plumb_syntax_rule *plumb_rule_for(const plumb_syntax *syntax, plumb_token name) {
  for (const plumb_syntax_rule *const *table = syntax->tables; name.length && *table; table++)
    for (const plumb_syntax_rule *rule = *table; rule->prefix; rule++)
      if (*name.start == *rule->prefix && plumb_token_begins(name, rule->prefix)) return rule;
  return NULL;
}

// Rewrites one operation or keeps one token. Returns the change in nesting.
static int step(plumb_rewriter *r) {
  plumb_token token = plumb_peek_token(r->scanner);
  const plumb_syntax_rule *rule = plumb_rule_for(r->syntax, token);
  if (rule) {
    if (r->depth++ > PLUMB_MAX_BRACKET_DEPTH)
      plumb_refuse_syntax(
          r, plumb_format(r->b->arena, "the text is nested more deeply than the limit of %d",
                          PLUMB_MAX_BRACKET_DEPTH));
    rule->rewrite(r);
    r->depth--;
    return 0;
  }
  advance_inside(r);
  plumb_append(&r->out, token.start, token.length);
  return plumb_token_nesting(token);
}

void plumb_keep_rest_of_group(plumb_rewriter *r) {
  for (int depth = 1; depth > 0;) depth += step(r);
}

void plumb_keep_group(plumb_rewriter *r) {
  if (step(r) > 0) plumb_keep_rest_of_group(r);
}

const char *plumb_keep_typed_value(plumb_rewriter *r) {
  while (!plumb_take_if(r, ":")) plumb_keep_group(r);
  const char *type = plumb_take_type(r);
  plumb_print(&r->out, " : %s", type);
  return type;
}

plumb_rewriter plumb_rewrite_text(plumb_builder *b, plumb_bytes text, const plumb_syntax *syntax) {
  plumb_rewriter r = {b, syntax, text, plumb_scan_text(text), {.arena = b->arena}, 1};
  r.line_start = r.scanner.at;
  r.known_weights.arena = b->arena;
  // Weights make texts large, and a text that had to grow would leave its smaller copies behind.
  r.out.capacity = text.size + text.size / 4 + 256;
  r.out.data = PLUMB_NEW(b->arena, char, r.out.capacity);
  while (plumb_peek_token(r.scanner).length) step(&r);
  return r;
}

void plumb_rewrite_terminator(plumb_rewriter *r) {
  plumb_print(&r->out, "\"%s\"", plumb_take_token(r));
  const char *operands = "", *types = "";
  if (plumb_next_character(r) == '%') {
    operands = plumb_take_list(r, plumb_take_token);
    plumb_take_expected(r, ":");
    types = plumb_take_list(r, plumb_take_type);
  }
  plumb_print(&r->out, "(%s) : (%s) -> ()", operands, types);
}
