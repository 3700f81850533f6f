// The parts of the PTX reader. Until `assign_rows`, an instruction's operands are not rows but
// numbers of `values`.
#ifndef SIMULATOR_PARSER_H
#define SIMULATOR_PARSER_H

#include <setjmp.h>

#include "program.h"

typedef struct {
  const char *start;
  int length;
} token;

// A register or a constant. The first FIRST_FREE_ROW are the machine's own registers.
typedef struct {
  unsigned width;  // In bits; 0 for a constant and for the sink `_`, which fit anywhere.
  bool is_constant;
  uint64_t bits;
} value;

typedef struct {
  token name;
  enum { REGISTER, VARIABLE, DYNAMIC_SHARED } kind;
  uint64_t place;  // A register's value, a variable's address, or dynamic memory's alignment.
  uint32_t count;  // How many registers `%r<count>` declares, or 0.
} symbol;

// A label, or a use of one: by a branch, or by an entry of a branch table.
typedef struct {
  token name;
  uint32_t index, line;
  bool is_table;  // `index` is into the kernel's `jumps`, not its `code`.
} label;

typedef struct {
  const char *rest;
  token token;  // The next one, empty at the end.
  uint32_t line, last_line;
  jmp_buf escape;
  result failure;
  unsigned target;
  program *program;
  kernel *kernel;  // The one being read. Outside any, `outside` stands in.
  kernel outside;
  bool shared_is_closed;  // Dynamic shared memory has been placed after the static.
  LIST(symbol) symbols;
  LIST(value) values;
  indices constants;
  LIST(label) labels;
  LIST(label) label_uses;
} parser;

// tokens.c
_Noreturn void refuse(parser *p, const char *format, ...) __attribute__((format(printf, 2, 3)));
token take(parser *p);
bool is(token t, const char *text);
bool same(token a, token b);
bool accept(parser *p, const char *text);
void expect(parser *p, const char *text);
bool at_number(const parser *p);
uint64_t take_number(parser *p);

// operands.c
typedef struct {
  enum { SINGLE, BRACED, PAIRED, ADDRESS, LABEL } kind;
  uint32_t values[4], count;
  bool negated;
  int64_t offset;
  token name;
} argument;

uint32_t add_value(parser *p, value v);
argument take_argument(parser *p);

// decode.c
type type_named(token name);
// Adds the instruction whose mnemonic has just been taken to the kernel.
void take_instruction(parser *p, token mnemonic, instruction in);

// rows.c
void assign_rows(parser *p);

#endif
