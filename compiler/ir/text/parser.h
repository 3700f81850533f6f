// parser.h: what the files that parse IR share. A fault refuses the model, with its line and
// column.
#ifndef PLUMB_IR_TEXT_PARSER_H
#define PLUMB_IR_TEXT_PARSER_H

#include "ir/ops.h"
#include "ir/tensor/constants.h"

// The names that a `symbols` or an `axes` statement has declared.
typedef struct plumb_symbol_scope {
  plumb_symbols *symbols;
  plumb_table named_atoms;
} plumb_symbol_scope;

typedef struct plumb_parser {
  plumb_builder *b;
  const char *at, *end;
  const char *line_start;
  unsigned line;
  plumb_symbol_scope symbols, axes;
  plumb_table values;                    // By name.
  PLUMB_LIST(MlirValue *) defined_here;  // The entries of `values` for the regions that are open.
  int depth;                             // Of regions and of atoms.
  size_t repeated_bytes;                 // That constants have filled by repeating their lists.
} plumb_parser;

// lexer.c: each of these first skips white space and comments.
_Noreturn void plumb_parse_error(plumb_parser *p, const char *format, ...) PLUMB_PRINTF(2, 3);
MlirLocation plumb_parser_location(plumb_parser *p);
char plumb_peek(plumb_parser *p);  // 0 at the end.
bool plumb_accept(plumb_parser *p, char punctuation);
void plumb_expect(plumb_parser *p, char punctuation);
bool plumb_accept_word(plumb_parser *p, const char *word);
// Letters, digits, '_' and '.'. `what` says what was expected, if there are none.
const char *plumb_parse_word(plumb_parser *p, const char *what);
const char *plumb_parse_string(plumb_parser *p);
uint64_t plumb_parse_unsigned(plumb_parser *p);
int64_t plumb_parse_signed(plumb_parser *p);
// For lists: `while (plumb_more_items(p, ']', count))` takes each comma, and at last the bracket.
bool plumb_more_items(plumb_parser *p, char closing, size_t count);
int plumb_hex_digit(char c);  // -1 if it is none.

// parse_symbols.c
void plumb_parse_declarations(plumb_parser *p, plumb_symbol_scope *scope);
plumb_dim plumb_parse_dim(plumb_parser *p, plumb_symbol_scope *scope);

// parse_data.c
void plumb_skip_data(plumb_parser *p);
MlirAttribute plumb_parse_data(plumb_parser *p, plumb_type type, int64_t count);
MlirAttribute plumb_parse_reals(plumb_parser *p);

#endif
