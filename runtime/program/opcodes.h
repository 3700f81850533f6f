// opcodes.h: each instruction's name and what its operands are, for the verifier and for listings.
#ifndef PLUMB_PROGRAM_OPCODES_H
#define PLUMB_PROGRAM_OPCODES_H

#include "program/instructions.h"

typedef enum plumb_operand_role {
  PLUMB_ROLE_UNUSED,
  PLUMB_ROLE_REGISTER,
  PLUMB_ROLE_IMMEDIATE,
  PLUMB_ROLE_MESSAGE,
  PLUMB_ROLE_LAUNCH,
  PLUMB_ROLE_TARGET,  // An instruction, or the program's end.
  PLUMB_ROLE_SHAPE,   // The start of a list as long as the rank of the result in operand a.
  PLUMB_ROLE_BUFFER,
  PLUMB_ROLE_WRITTEN_BUFFER,
  PLUMB_ROLE_ARENA_BUFFER,
  PLUMB_ROLE_RESULT_BUFFER,
} plumb_operand_role;

enum { PLUMB_INSTRUCTION_OPERANDS = 5 };

typedef struct plumb_opcode_form {
  const char *name;
  plumb_operand_role roles[PLUMB_INSTRUCTION_OPERANDS];
} plumb_opcode_form;

extern const plumb_opcode_form plumb_opcode_forms[PLUMB_DO_COUNT];

static inline uint32_t plumb_instruction_operand(const plumb_instruction *i, int index) {
  return (uint32_t[]){i->a, i->b, i->c, i->d, i->e}[index];
}

// Whether its operand `a` is a register that it sets.
static inline bool plumb_writes_register(const plumb_instruction *i) {
  return plumb_opcode_forms[i->opcode].roles[0] == PLUMB_ROLE_REGISTER &&
         i->opcode != PLUMB_DO_CHECK;
}

static inline int64_t plumb_instruction_constant(const plumb_instruction *i) {
  return (int64_t)(i->b | (uint64_t)i->c << 32);
}

#endif
