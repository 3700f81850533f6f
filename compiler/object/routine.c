// routine.c: a program as a function in LLVM IR, which does on one thread what the runtime's
// machine would. Each instruction has a block, and each register that is not a constant a variable.
#include <assert.h>
#include <string.h>

#include "module/header.h"
#include "object/translator.h"

// `name` is one of LLVM's intrinsics that give a result and whether it overflowed.
static LLVMValueRef checked(const translator *t, const char *name, LLVMValueRef x, LLVMValueRef y) {
  LLVMValueRef callee =
      LLVMGetIntrinsicDeclaration(t->object->file.module, LLVMLookupIntrinsicID(name, strlen(name)),
                                  (LLVMTypeRef[]){t->i64}, 1);
  LLVMValueRef pair = LLVMBuildCall2(t->builder, LLVMGlobalGetValueType(callee), callee,
                                     (LLVMValueRef[]){x, y}, 2, "");
  fail_if(t, LLVMBuildExtractValue(t->builder, pair, 1, ""), PLUMB_ROUTINE_OVERFLOWED);
  return LLVMBuildExtractValue(t->builder, pair, 0, "");
}

// Dividing by 0 or -1 could trap, and equals multiplying by it.
static LLVMValueRef floor_quotient(const translator *t, LLVMValueRef x, LLVMValueRef y) {
  LLVMValueRef zero = number(t, 0), one = number(t, 1);
  LLVMValueRef special = compare(t, LLVMIntULE, LLVMBuildAdd(t->builder, y, one, ""), one);
  x = checked(t, "llvm.smul.with.overflow", x, choose(t, special, y, one));
  y = choose(t, special, one, y);
  LLVMValueRef quotient = LLVMBuildSDiv(t->builder, x, y, "");
  LLVMValueRef inexact = compare(t, LLVMIntNE, LLVMBuildSRem(t->builder, x, y, ""), zero);
  LLVMValueRef negative = compare(t, LLVMIntSLT, LLVMBuildXor(t->builder, x, y, ""), zero);
  LLVMValueRef too_high = LLVMBuildAnd(t->builder, inexact, negative, "");
  return LLVMBuildSub(t->builder, quotient, choose(t, too_high, one, zero), "");
}

static LLVMValueRef calculate(const translator *t, const plumb_instruction *i) {
  LLVMValueRef x = get(t, i->b), y = get(t, i->c);
  switch (i->opcode) {
    case PLUMB_DO_ADD: return checked(t, "llvm.sadd.with.overflow", x, y);
    case PLUMB_DO_MULTIPLY: return checked(t, "llvm.smul.with.overflow", x, y);
    case PLUMB_DO_DIVIDE: return floor_quotient(t, x, y);
    case PLUMB_DO_MIN: return choose(t, compare(t, LLVMIntSLT, x, y), x, y);
    case PLUMB_DO_MAX: return choose(t, compare(t, LLVMIntSGT, x, y), x, y);
    default: return choose(t, compare(t, LLVMIntEQ, x, number(t, 1)), y, x);
  }
}

static LLVMValueRef address_of(const translator *t, uint32_t buffer, uint32_t offset) {
  LLVMValueRef start = plumb_start_of_buffer(t, buffer);
  return byte_offset(t, start, get(t, offset));
}

static LLVMValueRef in_arena(const translator *t, uint64_t offset) {
  return byte_offset(t, t->arena, number(t, (int64_t)offset));
}

static void pass(const translator *t, LLVMValueRef array, size_t index, LLVMValueRef value) {
  LLVMValueRef position = number(t, (int64_t)index);
  LLVMBuildStore(t->builder, value,
                 LLVMBuildGEP2(t->builder, LLVMTypeOf(value), array, &position, 1, ""));
}

static void call_kernel(const translator *t, uint32_t kernel, LLVMValueRef work,
                        LLVMValueRef scratch) {
  const plumb_module_variant *variant = t->object->module->variants;
  LLVMTypeRef types[] = {t->pointer, t->pointer, t->i64, t->i64, t->pointer};
  LLVMValueRef arguments[] = {t->pointers, t->integers, number(t, 0), work, scratch};
  LLVMTypeRef nothing = LLVMVoidTypeInContext(t->object->file.context);
  // The entry of a kernel in Thumb code is odd, but so is the address of the code already.
  uint64_t offset = variant->kernels[kernel].entry / 2 * 2;
  LLVMValueRef entry = byte_offset(t, t->object->code, number(t, (int64_t)offset));
  LLVMValueRef call =
      LLVMBuildCall2(t->builder, LLVMFunctionType(nothing, types, PLUMB_COUNT(types), false), entry,
                     arguments, PLUMB_COUNT(arguments), "");
  if (strcmp(variant->architecture, "x86_64") == 0)
    LLVMSetInstructionCallConv(call, LLVMX8664SysVCallConv);  // Even on Windows.
}

static void launch(const translator *t, uint32_t index, LLVMBasicBlockRef next) {
  const plumb_module_launch *l = &t->routine->program->launches[index];
  LLVMValueRef work = get(t, l->work);
  leave_if(t, compare(t, LLVMIntSLE, work, number(t, 0)), next);
  for (size_t i = 0; i < l->binding_count; i++)
    pass(t, t->pointers, i, address_of(t, l->bindings[i].buffer, l->bindings[i].offset));
  for (size_t i = 0; i < l->integer_count; i++) pass(t, t->integers, i, get(t, l->integers[i]));
  call_kernel(t, l->kernel, work, in_arena(t, t->routine->scratch_offsets[index]));
}

// The header's PREFIX_explain reads the values from the arena.
static void fail_with_values(const translator *t, LLVMValueRef condition, uint32_t message,
                             size_t count, const LLVMValueRef *values) {
  LLVMBasicBlockRef failure = new_block(t), here = LLVMGetInsertBlock(t->builder);
  LLVMPositionBuilderAtEnd(t->builder, failure);
  for (size_t i = 0; i < count; i++) pass(t, t->arena, i, values[i]);
  LLVMPositionBuilderAtEnd(t->builder, here);
  return_from(t, failure, message + 1);
  leave_if(t, condition, failure);
}

static void check(const translator *t, const plumb_instruction *i) {
  const plumb_module_message *message = &t->routine->program->messages[i->b];
  LLVMValueRef values[PLUMB_MESSAGE_VALUES];
  assert(message->value_count <= PLUMB_MESSAGE_VALUES);
  for (size_t k = 0; k < message->value_count; k++) values[k] = get(t, message->values[k]);
  fail_with_values(t, compare(t, LLVMIntSLT, get(t, i->a), number(t, 0)), i->b,
                   message->value_count, values);
}

// On one thread the value is ready, so the assertion is tested at once, as by plumb_is_in_range.
static void assertion(const translator *t, const plumb_instruction *i) {
  LLVMValueRef value = LLVMBuildLoad2(t->builder, t->i64, address_of(t, i->a, i->b), "");
  LLVMValueRef low = get(t, i->c), high = get(t, i->d);
  LLVMValueRef distance = LLVMBuildSub(t->builder, value, low, "");
  LLVMValueRef span = LLVMBuildSub(t->builder, high, low, "");
  LLVMValueRef values[] = {value, low, high};
  fail_with_values(t, compare(t, LLVMIntUGT, distance, span), i->e, PLUMB_COUNT(values), values);
}

static LLVMValueRef is_at_least(const translator *t, uint32_t reg, LLVMValueRef bound) {
  return compare(t, LLVMIntSGE, get(t, reg), bound);
}

// Returns the block at which the program goes on.
static LLVMBasicBlockRef translate(const translator *t, const plumb_instruction *i,
                                   LLVMBasicBlockRef next) {
  switch ((plumb_opcode)i->opcode) {
    case PLUMB_DO_ADD:
    case PLUMB_DO_MULTIPLY:
    case PLUMB_DO_DIVIDE:
    case PLUMB_DO_MIN:
    case PLUMB_DO_MAX:
    case PLUMB_DO_BROADCAST: set(t, i->a, calculate(t, i)); break;
    case PLUMB_DO_MOVE: set(t, i->a, get(t, i->b)); break;
    case PLUMB_DO_CHECK: check(t, i); break;
    case PLUMB_DO_ASSERT: assertion(t, i); break;
    case PLUMB_DO_LAUNCH: launch(t, i->a, next); break;
    case PLUMB_DO_READ:
      set(t, i->a, LLVMBuildLoad2(t->builder, t->i64, address_of(t, i->b, i->c), ""));
      break;
    case PLUMB_DO_RESULT: plumb_declare_next_state(t, i); break;
    case PLUMB_DO_JUMP: return t->blocks[i->a];
    case PLUMB_DO_JUMP_UNLESS_LESS:
      leave_if(t, is_at_least(t, i->b, get(t, i->c)), t->blocks[i->a]);
      break;
    case PLUMB_DO_CONSTANT:
    case PLUMB_DO_ALLOCATE:
    case PLUMB_DO_BARRIER: break;
    case PLUMB_DO_COPY:
    case PLUMB_DO_COUNT: assert(!"the assembler writes neither");
  }
  return next;
}

static LLVMValueRef weight(plumb_standalone *object, uint32_t index) {
  LLVMValueRef bytes = plumb_object_bytes(&object->file, object->module->weights[index]);
  void **known = plumb_table_at_pointer(&object->weights, bytes);
  if (!*known) *known = plumb_object_constant(&object->file, NULL, bytes);
  return *known;
}

// The parameters before the first input.
static unsigned leading_parameters(const plumb_module_function *f) {
  return 1 + (f->state_symbol_count > 0) + (unsigned)f->symbol_count;
}

// It is worked out at each use. Kept from the entry, the addresses would fill the stack.
LLVMValueRef plumb_start_of_buffer(const translator *t, size_t index) {
  plumb_module_buffer buffer = t->routine->program->buffers[index];
  unsigned input_count = (unsigned)t->routine->function->input_count;
  unsigned first = leading_parameters(t->routine->function);
  switch (buffer.kind) {
    case PLUMB_BUFFER_INPUT: return LLVMGetParam(t->function, first + buffer.index);
    case PLUMB_BUFFER_RESULT: return LLVMGetParam(t->function, first + input_count + buffer.index);
    case PLUMB_BUFFER_WEIGHT: return weight(t->object, buffer.index);
    case PLUMB_BUFFER_SEED: return t->seed;
    case PLUMB_BUFFER_STATE: return plumb_address_of_variable(t, buffer.index);
    default: return in_arena(t, t->routine->offsets[index]);
  }
}

static void align_arena(translator *t) {
  LLVMValueRef given = LLVMGetParam(t->function, 0);
  LLVMValueRef back =
      LLVMBuildNeg(t->builder, LLVMBuildPtrToInt(t->builder, given, t->i64, ""), "");
  LLVMValueRef gap =
      LLVMBuildAnd(t->builder, back, number(t, (int64_t)t->routine->alignment - 1), "");
  t->arena = byte_offset(t, given, gap);
}

static LLVMValueRef on_stack(const translator *t, size_t words) {
  return LLVMBuildAlloca(t->builder, LLVMArrayType2(t->i64, words), "");
}

static void make_locals(translator *t) {
  const plumb_module_program *p = t->routine->program;
  size_t pointers = 1, integers = 1;
  for (size_t i = 0; i < p->launch_count; i++) {
    if (p->launches[i].binding_count > pointers) pointers = p->launches[i].binding_count;
    if (p->launches[i].integer_count > integers) integers = p->launches[i].integer_count;
  }
  t->pointers = LLVMBuildAlloca(t->builder, LLVMArrayType2(t->pointer, pointers), "");
  t->integers = on_stack(t, integers);
  t->registers = PLUMB_NEW(t->object->file.arena, LLVMValueRef, p->register_count);
  for (uint32_t i = 0; i < p->register_count; i++) {
    if (t->routine->constants[i]) continue;
    t->registers[i] = on_stack(t, 1);
    set(t, i, number(t, 0));
  }
  t->next_words = PLUMB_NEW(t->object->file.arena, LLVMValueRef, p->buffer_count);
  for (size_t i = 0; i < p->buffer_count; i++) {
    if (!plumb_is_state_buffer(p->buffers[i].kind)) continue;
    t->next_words[i] = on_stack(t, 1);
    LLVMBuildStore(t->builder, number(t, -1), t->next_words[i]);
  }
}

static LLVMValueRef declare(const translator *t) {
  plumb_object_file *file = &t->object->file;
  const plumb_module_function *f = t->routine->function;
  size_t first = leading_parameters(f), count = first + f->input_count + f->result_count;
  LLVMTypeRef *types = PLUMB_NEW(file->arena, LLVMTypeRef, count);
  for (size_t i = 0; i < count; i++)
    types[i] = i < first && i >= first - f->symbol_count ? t->i64 : t->pointer;
  return plumb_object_function(file, plumb_format(file->arena, "%s_run", t->routine->prefix),
                               LLVMFunctionType(t->i32, types, (unsigned)count, false));
}

static void translate_program(translator *t) {
  const plumb_module_program *p = t->routine->program;
  t->blocks = PLUMB_NEW(t->object->file.arena, LLVMBasicBlockRef, p->instruction_count + 1);
  for (size_t i = 0; i <= p->instruction_count; i++) t->blocks[i] = new_block(t);
  LLVMBuildBr(t->builder, t->blocks[0]);
  for (size_t i = 0; i < p->instruction_count; i++) {
    LLVMPositionBuilderAtEnd(t->builder, t->blocks[i]);
    LLVMBuildBr(t->builder, translate(t, &p->instructions[i], t->blocks[i + 1]));
  }
  LLVMPositionBuilderAtEnd(t->builder, t->blocks[p->instruction_count]);
  plumb_commit_next_state(t);
  LLVMBuildRet(t->builder, LLVMConstInt(t->i32, 0, true));
}

void plumb_define_routine(plumb_standalone *object, const plumb_routine *routine) {
  LLVMContextRef context = object->file.context;
  translator t = {object,
                  routine,
                  LLVMCreateBuilderInContext(context),
                  LLVMInt8TypeInContext(context),
                  LLVMInt32TypeInContext(context),
                  LLVMInt64TypeInContext(context),
                  LLVMPointerTypeInContext(context, 0)};
  t.function = declare(&t);
  LLVMPositionBuilderAtEnd(t.builder, new_block(&t));
  make_locals(&t);
  if (routine->has_seed) t.seed = plumb_define_seed(&object->file, routine->prefix, t.builder);
  if (routine->function->state_symbol_count) t.state = LLVMGetParam(t.function, 1);
  align_arena(&t);
  if (t.state) plumb_read_state(&t);
  translate_program(&t);
  LLVMDisposeBuilder(t.builder);
}
