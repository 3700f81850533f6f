// translator.h: the state of the translation of a program to LLVM IR, and shorthands for its
// builder.
#ifndef PLUMB_OBJECT_TRANSLATOR_H
#define PLUMB_OBJECT_TRANSLATOR_H

#include "object/standalone.h"
#include "program/opcodes.h"

typedef struct translator {
  plumb_standalone *object;
  const plumb_routine *routine;
  LLVMBuilderRef builder;
  LLVMTypeRef i8, i32, i64, pointer;
  LLVMValueRef function, arena, seed, state;  // The arena is aligned.
  LLVMValueRef pointers, integers;            // The arrays that a kernel gets.
  LLVMValueRef *registers;                    // Their addresses.
  LLVMValueRef *next_words;   // For each buffer of the state: its variable's next word, or -1.
  LLVMBasicBlockRef *blocks;  // One more than there are instructions.
} translator;

static inline LLVMValueRef number(const translator *t, int64_t value) {
  return LLVMConstInt(t->i64, (uint64_t)value, true);
}

static inline LLVMValueRef get(const translator *t, uint32_t reg) {
  const plumb_instruction *constant = t->routine->constants[reg];
  return constant ? number(t, plumb_instruction_constant(constant))
                  : LLVMBuildLoad2(t->builder, t->i64, t->registers[reg], "");
}

static inline void set(const translator *t, uint32_t reg, LLVMValueRef value) {
  LLVMBuildStore(t->builder, value, t->registers[reg]);
}

static inline LLVMValueRef byte_offset(const translator *t, LLVMValueRef address,
                                       LLVMValueRef bytes) {
  return LLVMBuildGEP2(t->builder, t->i8, address, &bytes, 1, "");
}

static inline LLVMValueRef compare(const translator *t, LLVMIntPredicate how, LLVMValueRef x,
                                   LLVMValueRef y) {
  return LLVMBuildICmp(t->builder, how, x, y, "");
}

static inline LLVMValueRef choose(const translator *t, LLVMValueRef condition, LLVMValueRef x,
                                  LLVMValueRef y) {
  return LLVMBuildSelect(t->builder, condition, x, y, "");
}

static inline LLVMBasicBlockRef new_block(const translator *t) {
  return LLVMAppendBasicBlockInContext(t->object->file.context, t->function, "");
}

static inline void leave_if(const translator *t, LLVMValueRef condition, LLVMBasicBlockRef target) {
  LLVMBasicBlockRef rest = new_block(t);
  LLVMBuildCondBr(t->builder, condition, target, rest);
  LLVMPositionBuilderAtEnd(t->builder, rest);
}

static inline void return_from(const translator *t, LLVMBasicBlockRef block, int64_t status) {
  LLVMBasicBlockRef current = LLVMGetInsertBlock(t->builder);
  LLVMPositionBuilderAtEnd(t->builder, block);
  LLVMBuildRet(t->builder, LLVMConstInt(t->i32, (uint64_t)status, true));
  LLVMPositionBuilderAtEnd(t->builder, current);
}

static inline void fail_if(const translator *t, LLVMValueRef condition, int64_t status) {
  LLVMBasicBlockRef failure = new_block(t);
  return_from(t, failure, status);
  leave_if(t, condition, failure);
}

// routine.c
LLVMValueRef plumb_start_of_buffer(const translator *t, size_t index);

// state.c
LLVMValueRef plumb_address_of_variable(const translator *t, uint32_t variable);
// At the routine's entry, for each `result` instruction, and at its successful end.
void plumb_read_state(const translator *t);
void plumb_declare_next_state(const translator *t, const plumb_instruction *i);
void plumb_commit_next_state(const translator *t);

#endif
