// state.c: a routine's use of the caller's state. It appends to a cache where that lies. The next
// value of any other variable is computed in the arena, and copied when the run has succeeded.
#include <string.h>

#include "object/translator.h"

static LLVMValueRef load_word(const translator *t, LLVMValueRef address) {
  return LLVMBuildLoad2(t->builder, t->i64, address, "");
}

// It holds the length of a cache. For any other variable it says whether that has a value.
static LLVMValueRef length_slot(const translator *t, uint32_t variable) {
  return byte_offset(t, t->state, number(t, (int64_t)(variable * sizeof(int64_t))));
}

LLVMValueRef plumb_address_of_variable(const translator *t, uint32_t variable) {
  return byte_offset(t, t->state, number(t, (int64_t)t->routine->state->offsets[variable]));
}

// The stores are volatile, so that LLVM does not make the loop a call to memcpy.
static void copy_to_variable(const translator *t, uint32_t variable, LLVMValueRef from) {
  int64_t size = (int64_t)t->routine->state->sizes[variable];
  if (!size) return;
  LLVMBasicBlockRef before = LLVMGetInsertBlock(t->builder), body = new_block(t);
  LLVMBuildBr(t->builder, body);
  LLVMPositionBuilderAtEnd(t->builder, body);
  LLVMValueRef at = LLVMBuildPhi(t->builder, t->i64, "");
  LLVMValueRef word = load_word(t, byte_offset(t, from, at));
  LLVMSetVolatile(
      LLVMBuildStore(t->builder, word, byte_offset(t, plumb_address_of_variable(t, variable), at)),
      true);
  LLVMValueRef next = LLVMBuildAdd(t->builder, at, number(t, sizeof(int64_t)), "");
  LLVMAddIncoming(at, (LLVMValueRef[]){number(t, 0), next}, (LLVMBasicBlockRef[]){before, body}, 2);
  leave_if(t, compare(t, LLVMIntSLT, next, number(t, size)), body);
}

static void go_on_at(const translator *t, LLVMBasicBlockRef block) {
  LLVMBuildBr(t->builder, block);
  LLVMPositionBuilderAtEnd(t->builder, block);
}

static void bind_size(const translator *t, size_t symbol, LLVMValueRef size) {
  fail_if(t, compare(t, LLVMIntUGT, size, number(t, t->routine->state->capacity)),
          PLUMB_ROUTINE_STATE_FULL);
  set(t, (uint32_t)symbol, size);
}

static void give_initial_value(const translator *t, uint32_t index) {
  const plumb_module_variable *variable = &t->object->module->variables[index];
  plumb_object_file *file = &t->object->file;
  plumb_bytes padded = {.size = t->routine->state->sizes[index]};
  padded.data = memcpy(plumb_arena_array(file->arena, padded.size, 1), variable->initial_words,
                       variable->initial_word_count * sizeof(uint32_t));
  copy_to_variable(t, index, plumb_object_constant(file, NULL, plumb_object_bytes(file, padded)));
  LLVMBuildStore(t->builder, number(t, 1), length_slot(t, index));
}

void plumb_read_state(const translator *t) {
  const plumb_module_function *f = t->routine->function;
  size_t capacity = plumb_all_symbol_count(f) - 1;
  bool *is_bound = PLUMB_NEW(t->object->file.arena, bool, capacity);
  set(t, (uint32_t)capacity, number(t, t->routine->state->capacity));
  for (size_t i = 0; i < f->symbol_count; i++) {
    bind_size(t, i, LLVMGetParam(t->function, 2 + (unsigned)i));
    is_bound[i] = true;
  }
  for (size_t i = 0; i < f->state_input_count; i++) {
    const plumb_module_state_input *input = &f->state_inputs[i];
    const plumb_module_variable *variable = &t->object->module->variables[input->variable];
    LLVMValueRef word = load_word(t, length_slot(t, input->variable));
    for (size_t axis = 0; axis < input->rank; axis++) {
      int32_t symbol = input->dimensions[axis].symbol;
      bool is_length = variable->is_cache && axis == variable->cache_axis;
      LLVMValueRef size = is_length ? word : number(t, variable->dimensions[axis].value);
      if (symbol >= 0 && !is_bound[symbol]) {
        bind_size(t, (size_t)symbol, size);
        is_bound[symbol] = true;
      } else {
        LLVMValueRef wanted =
            symbol < 0 ? number(t, input->dimensions[axis].value) : get(t, (uint32_t)symbol);
        fail_if(t, compare(t, LLVMIntNE, size, wanted), PLUMB_ROUTINE_OVERFLOWED);
      }
    }
    if (variable->starts_undefined)
      fail_if(t, compare(t, LLVMIntEQ, word, number(t, 0)), PLUMB_ROUTINE_UNDEFINED);
    if (!variable->initial_word_count) continue;
    LLVMBasicBlockRef rest = new_block(t);
    leave_if(t, compare(t, LLVMIntNE, word, number(t, 0)), rest);
    give_initial_value(t, input->variable);
    go_on_at(t, rest);
  }
}

void plumb_declare_next_state(const translator *t, const plumb_instruction *i) {
  plumb_module_buffer buffer = t->routine->program->buffers[i->a];
  if (!plumb_is_state_buffer(buffer.kind)) return;
  const plumb_module_variable *variable = &t->object->module->variables[buffer.index];
  LLVMValueRef word = number(t, 1);
  for (size_t axis = 0; axis < variable->rank; axis++) {
    LLVMValueRef size = get(t, t->routine->program->lists[i->b + axis]);
    if (variable->is_cache && axis == variable->cache_axis) {
      word = size;
      fail_if(t, compare(t, LLVMIntSGT, size, number(t, t->routine->state->capacity)),
              PLUMB_ROUTINE_STATE_FULL);
    } else {
      fail_if(t, compare(t, LLVMIntNE, size, number(t, variable->dimensions[axis].value)),
              PLUMB_ROUTINE_OVERFLOWED);
    }
  }
  LLVMBuildStore(t->builder, word, t->next_words[i->a]);
}

// Only a run that succeeds gets here, so one that fails leaves the state as it was.
void plumb_commit_next_state(const translator *t) {
  const plumb_module_program *p = t->routine->program;
  for (size_t i = 0; i < p->buffer_count; i++) {
    if (!t->next_words[i]) continue;
    LLVMValueRef word = load_word(t, t->next_words[i]);
    LLVMBasicBlockRef rest = new_block(t);
    leave_if(t, compare(t, LLVMIntSLT, word, number(t, 0)), rest);
    LLVMBuildStore(t->builder, word, length_slot(t, p->buffers[i].index));
    if (p->buffers[i].kind == PLUMB_BUFFER_NEXT_STATE)
      copy_to_variable(t, p->buffers[i].index, plumb_start_of_buffer(t, i));
    go_on_at(t, rest);
  }
}
