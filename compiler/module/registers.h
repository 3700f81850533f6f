// registers.h: writes instructions, and computes dimensions in the program's registers.
#ifndef PLUMB_MODULE_REGISTERS_H
#define PLUMB_MODULE_REGISTERS_H

#include "ir/builder.h"
#include "program/instructions.h"

// What is computed inside a branch or a loop is forgotten when that ends.
typedef struct plumb_register_scope {
  struct plumb_register_scope *outer;
  bool open;
} plumb_register_scope;

typedef struct plumb_registers {
  plumb_builder *b;
  uint32_t count;
  // Constants are all loaded first, and `code` follows. Jumps count from the start of `code`.
  PLUMB_LIST(plumb_instruction) constants, code;
  plumb_table dims;
  plumb_register_scope *scope;
  size_t generation;
} plumb_registers;

// The function's symbols take the first registers.
plumb_registers plumb_registers_begin(plumb_builder *b, size_t count, const plumb_dim *symbols);
size_t plumb_instruct(plumb_registers *r, plumb_instruction instruction);  // Returns its position.
// A register that holds x from here to the end of the current scope.
uint32_t plumb_register_of(plumb_registers *r, plumb_dim x);
const uint32_t *plumb_registers_of(plumb_registers *r, size_t count, const plumb_dim *dims);
// Says that a register holds `symbol` throughout the program.
void plumb_share_register(plumb_registers *r, plumb_dim symbol, uint32_t number);
// Forgets what has been computed, for when a symbol takes another value.
void plumb_forget_registers(plumb_registers *r);
void plumb_open_scope(plumb_registers *r);
void plumb_close_scope(plumb_registers *r);
// All instructions, with their jumps made absolute.
const plumb_instruction *plumb_registers_finish(plumb_registers *r, size_t *count);

#endif
