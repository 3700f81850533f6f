// rewriter.h: the pre-pass that turns the custom syntax of foreign operations into MLIR's generic
// form. Every line break stays, so that MLIR's locations are those of the source.
//
// A dialect is a table of rules. A rule is called with its operation's name as the next token; it
// takes the pieces that must move, and writes them back in generic order.
#ifndef PLUMB_IMPORT_SYNTAX_REWRITER_H
#define PLUMB_IMPORT_SYNTAX_REWRITER_H

#include "import/syntax/tokens.h"
#include "ir/builder.h"

typedef struct plumb_rewriter plumb_rewriter;

typedef struct plumb_syntax_rule {
  const char *prefix;  // Of an operation's name. The first match wins, and NULL ends a table.
  void (*rewrite)(plumb_rewriter *r);
} plumb_syntax_rule;

// Both lists end in NULL.
typedef struct plumb_syntax {
  const plumb_syntax_rule *tables[6];
  MlirDialectHandle (*dialects[8])(void);  // That MLIR is to know, beside func.
  // Whether the front end lowers this operation. It may be NULL if every such one has a rule.
  bool (*is_known)(plumb_builder *b, const char *name);
} plumb_syntax;

typedef PLUMB_LIST(plumb_bytes) plumb_weights;

struct plumb_rewriter {
  plumb_builder *b;
  const plumb_syntax *syntax;
  plumb_bytes source;
  plumb_scanner scanner;
  plumb_text out;
  int line;
  int depth;                       // Of the rules at work.
  const char *line_start, *taken;  // Of that line, and of the last token that was taken.
  plumb_weights weights;           // See weights.h.
  plumb_table known_weights;
};

extern const plumb_syntax_rule plumb_torch_syntax[], plumb_builtin_syntax[], plumb_tosa_syntax[],
    plumb_hlo_syntax[], plumb_companion_syntax[];

// The result's `out` is the generic form of `text`, ending in a zero byte.
plumb_rewriter plumb_rewrite_text(plumb_builder *b, plumb_bytes text, const plumb_syntax *syntax);
// The rule for the operation of this name, or NULL.
const plumb_syntax_rule *plumb_rule_for(const plumb_syntax *syntax, plumb_token name);

// With the line and column of the last token that was taken.
_Noreturn void plumb_refuse_syntax(const plumb_rewriter *r, const char *complaint);

char plumb_next_character(const plumb_rewriter *r);  // Of the next token, or 0 at the end.
bool plumb_next_is(const plumb_rewriter *r, const char *text);
void plumb_skip_token(plumb_rewriter *r);
// These remove source text, and return it on one line.
const char *plumb_take_token(plumb_rewriter *r);
bool plumb_take_if(plumb_rewriter *r, const char *text);
void plumb_take_expected(plumb_rewriter *r, const char *text);
const char *plumb_take_group(plumb_rewriter *r, const char *opening);  // Or "" if none is next.
const char *plumb_take_symbol(plumb_rewriter *r);                      // @name or @"name".
const char *plumb_take_types(plumb_rewriter *r);  // One, or several in parentheses.
const char *plumb_take_type(plumb_rewriter *r);   // Function types too.
// Items separated by commas.
const char *plumb_take_list(plumb_rewriter *r, const char *(*take)(plumb_rewriter *r));
// Leaves the next bracketed group where it is, rewriting the operations in it.
void plumb_keep_group(plumb_rewriter *r);
void plumb_keep_rest_of_group(plumb_rewriter *r);  // Whose opening has been taken.
// Leaves `elements : type` where it is, since it may be very long, and returns the type.
const char *plumb_keep_typed_value(plumb_rewriter *r);
// The rule for `name %0, %1 : type, type`.
void plumb_rewrite_terminator(plumb_rewriter *r);
// The rule for `name @callee(%0, %1)`.
void plumb_rewrite_call(plumb_rewriter *r);
// The rule for `name operands, keyword = value {attributes} : types`.
void plumb_rewrite_hlo_operation(plumb_rewriter *r);

#endif
