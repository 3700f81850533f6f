// lower.c: lowers the kernel dialect to LLVM's loads, stores and NVVM intrinsics.
#include <mlir-c/BuiltinAttributes.h>
#include <mlir-c/BuiltinTypes.h>
#include <mlir-c/Dialect/LLVM.h>
#include <stdio.h>
#include <string.h>

#include "codegen/code.h"
#include "codegen/ptx/ptx.h"
#include "ir/kernel/fragment.h"

enum { GLOBAL_SPACE = 1, SHARED_SPACE = 3 };

typedef struct lowering {
  plumb_code code;  // Its block holds what will replace the current operation.
  const plumb_gpu_unit *unit;
  MlirBlock entry;
  MlirType word;
  int arch;
  MlirOperation op;
} lowering;

static MlirValue operand(const lowering *l, size_t index) { return plumb_operand(l->op, index); }
static MlirType result_type(const lowering *l) { return mlirValueGetType(plumb_result(l->op)); }
static MlirValue word(lowering *l, int64_t value) {
  return plumb_code_integer(&l->code, l->word, value);
}

static int64_t attribute(const lowering *l, const char *name) {
  return mlirIntegerAttrGetValueInt(plumb_get(l->op, name));
}

static MlirValue intrinsic(lowering *l, const char *name, MlirType type, int count,
                           const MlirValue *operands) {
  char full[96];
  (void)snprintf(full, sizeof full, "llvm.nvvm.%s", name);
  return plumb_llvm_intrinsic(&l->code, full, type, count, operands);
}

static MlirValue inline_asm(lowering *l, const char *instruction, const char *constraints,
                            int count, const MlirValue *operands) {
  MlirOperation op = plumb_code_append(&l->code, "llvm.inline_asm", (MlirType){0}, count, operands);
  plumb_set_string(op, "asm_string", instruction);
  plumb_set_string(op, "constraints", constraints);
  plumb_set(op, "has_side_effects", mlirUnitAttrGet(l->code.context));
  return (MlirValue){0};
}

// A constant addend gets a GEP of its own, so that it becomes the instruction's immediate offset.
static MlirValue address(lowering *l, MlirValue base, MlirType element, MlirValue offset) {
  MlirValue rest;
  int64_t addend;
  if (plumb_code_adds_constant(offset, &rest, &addend)) {
    base = address(l, base, element, rest);
    offset = word(l, addend);
  }
  return plumb_offset_pointer(&l->code, base, element, offset);
}

static MlirValue in_buffer(lowering *l, MlirType element, MlirValue offset) {
  return address(l, mlirBlockGetArgument(l->entry, attribute(l, "pointer")), element, offset);
}

static MlirValue in_shared(lowering *l, MlirValue offset) {
  MlirType type = mlirLLVMPointerTypeGet(l->code.context, SHARED_SPACE);
  MlirAttribute name = mlirFlatSymbolRefAttrGet(l->code.context, plumb_ref("shared_words"));
  return address(
      l, plumb_code_op_with(&l->code, "llvm.mlir.addressof", type, 0, NULL, "global_name", name),
      l->word, offset);
}

// LLVM takes a vector to be aligned to its size, as the kernel dialect promises.
static MlirValue load(lowering *l) {
  MlirValue from = in_buffer(l, plumb_code_element(plumb_result(l->op)), operand(l, 0));
  return plumb_code_op(&l->code, "llvm.load", result_type(l), 1, &from);
}

static MlirValue store(lowering *l) {
  MlirValue to = in_buffer(l, plumb_code_element(operand(l, 0)), operand(l, 1));
  return plumb_code_op(&l->code, "llvm.store", (MlirType){0}, 2, (MlirValue[]){operand(l, 0), to});
}

static MlirValue load_shared(lowering *l) {
  MlirValue from = in_shared(l, operand(l, 0));
  return plumb_code_op(&l->code, "llvm.load", result_type(l), 1, &from);
}

static MlirValue store_shared(lowering *l) {
  MlirValue to = in_shared(l, operand(l, 1));
  return plumb_code_op(&l->code, "llvm.store", (MlirType){0}, 2, (MlirValue[]){operand(l, 0), to});
}

static MlirValue thread_id(lowering *l) {
  return intrinsic(l, "read.ptx.sreg.tid.x", l->word, 0, NULL);
}
static MlirValue workgroup_id(lowering *l) {
  return intrinsic(l, "read.ptx.sreg.ctaid.x", l->word, 0, NULL);
}

static MlirValue integer(lowering *l) {
  MlirValue wide =
      mlirBlockGetArgument(l->entry, (int64_t)l->unit->pointer_count + attribute(l, "index"));
  return plumb_code_convert(&l->code, "arith.trunci", wide, result_type(l));
}

static MlirValue barrier(lowering *l) {
  return intrinsic(l, "barrier.cta.sync.aligned.all", (MlirType){0}, 1, (MlirValue[]){word(l, 0)});
}

static MlirValue shuffle(lowering *l) {
  MlirValue operands[] = {word(l, -1), operand(l, 0), operand(l, 1), {0}};
  operands[3] = word(l, 31);
  return intrinsic(l, "shfl.sync.bfly.i32", l->word, 4, operands);
}

// The memory clobber stops LLVM from moving any access across it.
static MlirValue wait_for_earlier_launches(lowering *l) {
  return inline_asm(l, PLUMB_FROM_SM_90 "griddepcontrol.wait;", "~{memory}", 0, NULL);
}

static MlirValue prefetch(lowering *l) {
  MlirValue line = in_buffer(l, l->word, operand(l, 0));
  return inline_asm(l, "prefetch.global.L2 [$0];", "l", 1, &line);
}

// Only 16-byte copies can bypass L1, as `cg`. A source size of 0 fills the destination with zeros.
static MlirValue async_copy(lowering *l) {
  int64_t words = 0, always = 0;
  (void)plumb_code_is_constant(operand(l, 3), &words);
  int64_t bytes = 4 * words;
  bool is_unconditional = plumb_code_is_constant(operand(l, 2), &always) && always;
  MlirValue operands[3] = {in_shared(l, operand(l, 0))}, size = word(l, bytes);
  operands[1] = in_buffer(l, l->word, operand(l, 1));
  operands[2] = plumb_code_select(&l->code, operand(l, 2), size, word(l, 0));
  char name[64];
  (void)snprintf(name, sizeof name, "cp.async.%s.shared.global.%d%s", bytes == 16 ? "cg" : "ca",
                 (int)bytes, is_unconditional ? "" : ".s");
  return intrinsic(l, name, (MlirType){0}, is_unconditional ? 2 : 3, operands);
}

static MlirValue async_commit(lowering *l) {
  return intrinsic(l, "cp.async.commit.group", (MlirType){0}, 0, NULL);
}

static MlirValue async_wait(lowering *l) {
  return intrinsic(l, "cp.async.wait.group", (MlirType){0}, 1,
                   (MlirValue[]){word(l, attribute(l, "pending"))});
}

// A fragment becomes a vector of the thread's registers.
static MlirType registers_type(const lowering *l, plumb_fragment f) {
  if (f.use != PLUMB_ACCUMULATOR) return plumb_code_type(l->word, PLUMB_OPERAND_REGISTERS);
  MlirType element = f.element == PLUMB_F32 ? mlirF32TypeGet(l->code.context) : l->word;
  return plumb_code_type(element, PLUMB_ACCUMULATOR_REGISTERS);
}

// Calls an intrinsic that gives a structure of two or four registers of the operation's fragment.
static void call_for_parts(lowering *l, const char *name, int count, const MlirValue *operands,
                           int part_count, MlirValue *parts) {
  MlirType element =
      mlirShapedTypeGetElementType(registers_type(l, plumb_fragment_of(plumb_result(l->op))));
  MlirType type = mlirLLVMStructTypeLiteralGet(
      l->code.context, part_count, (MlirType[]){element, element, element, element}, false);
  MlirValue whole = intrinsic(l, name, type, count, operands);
  for (int64_t i = 0; i < part_count; i++)
    parts[i] = plumb_code_op_with(&l->code, "llvm.extractvalue", element, 1, &whole, "position",
                                  mlirDenseI64ArrayGet(l->code.context, 1, &i));
}

// Tensor cores would truncate an f32 operand, so it is rounded to TF32 first.
static MlirValue from_registers(lowering *l, MlirValue *registers) {
  plumb_fragment f = plumb_fragment_of(plumb_result(l->op));
  if (f.use == PLUMB_ACCUMULATOR)
    return plumb_code_from_elements(&l->code, PLUMB_ACCUMULATOR_REGISTERS, registers);
  for (int i = 0; f.element == PLUMB_F32 && i < PLUMB_OPERAND_REGISTERS; i++) {
    MlirValue x = plumb_code_convert(&l->code, "arith.bitcast", registers[i],
                                     mlirF32TypeGet(l->code.context));
    registers[i] = intrinsic(l, "f2tf32.rna", l->word, 1, &x);
  }
  return plumb_code_from_elements(&l->code, PLUMB_OPERAND_REGISTERS, registers);
}

static MlirValue ldmatrix(lowering *l, const char *name) {
  MlirValue row = in_shared(l, operand(l, 0)), registers[PLUMB_OPERAND_REGISTERS];
  call_for_parts(l, name, 1, &row, PLUMB_OPERAND_REGISTERS, registers);
  return from_registers(l, registers);
}

static MlirValue load_fragment(lowering *l) {
  return ldmatrix(l, "ldmatrix.sync.aligned.m8n8.x4.b16");
}

static MlirValue load_transposed_fragment(lowering *l) {
  return ldmatrix(l, "ldmatrix.sync.aligned.m8n8.x4.trans.b16");
}

static MlirValue make_fragment(lowering *l) {
  MlirValue registers[PLUMB_ACCUMULATOR_REGISTERS];
  for (size_t i = 0; i < PLUMB_COUNT(registers); i++)
    registers[i] = operand(l, i % plumb_operand_count(l->op));
  return from_registers(l, registers);
}

// Values keep a fragment's type until all their users are lowered, since those need to read it.
static MlirValue register_of(lowering *l, size_t index, int r) {
  MlirValue x = operand(l, index);
  MlirAttribute position = mlirDenseI64ArrayGet(l->code.context, 1, &(int64_t){r});
  MlirType element = mlirShapedTypeGetElementType(registers_type(l, plumb_fragment_of(x)));
  return plumb_code_op_with(&l->code, "vector.extract", element, 1, &x, "static_position",
                            position);
}

static MlirValue fragment_register(lowering *l) {
  return register_of(l, 0, (int)attribute(l, "index"));
}

// The registers of an `mma`. A has rows 0-7 and rows 8-15 for the first half of K, and then the
// same for the second. B has one register for each half, and C two for each 8 rows.
enum { MMA_A = 0, MMA_B = 4, MMA_C = 6, MMA_REGISTERS = 10 };

// Turing's instructions take half of K at a time, and for integers only 8 rows.
static void multiply_in_parts(lowering *l, const char *name, int row_groups, MlirValue *registers) {
  for (int half = 0; half < 2; half++)
    for (int first = 0; first < 2; first += row_groups) {
      MlirValue operands[MMA_REGISTERS], *sums = &registers[MMA_C + 2 * first];
      int count = 0;
      for (int i = 0; i < row_groups; i++)
        operands[count++] = registers[MMA_A + 2 * half + first + i];
      operands[count++] = registers[MMA_B + half];
      for (int i = 0; i < 2 * row_groups; i++) operands[count++] = sums[i];
      call_for_parts(l, name, count, operands, 2 * row_groups, sums);
    }
}

// An instruction has 16 x 8 results, so a fragment takes two. They share A, and take the even and
// the odd registers of B.
static MlirValue mma(lowering *l) {
  static const struct {
    plumb_mma_types types;
    const char *intrinsic, *on_turing;
  } forms[] = {
      {{PLUMB_F16, PLUMB_F16}, "mma.m16n8k16.row.col.f32.f32", "mma.m16n8k8.row.col.f32.f32"},
      {{PLUMB_BF16, PLUMB_BF16}, "mma.m16n8k16.row.col.bf16"},
      {{PLUMB_F32, PLUMB_F32}, "mma.m16n8k8.row.col.tf32"},
      {{PLUMB_I8, PLUMB_I8}, "mma.m16n8k32.row.col.s8", "mma.m8n8k16.row.col.s8"},
      {{PLUMB_U8, PLUMB_U8}, "mma.m16n8k32.row.col.u8", "mma.m8n8k16.row.col.u8"},
      {{PLUMB_I8, PLUMB_U8}, "mma.m16n8k32.row.col.s8.u8", "mma.m8n8k16.row.col.s8.u8"},
      {{PLUMB_U8, PLUMB_I8}, "mma.m16n8k32.row.col.u8.s8", "mma.m8n8k16.row.col.u8.s8"},
  };
  plumb_type a = plumb_fragment_of(operand(l, PLUMB_A)).element;
  plumb_type b = plumb_fragment_of(operand(l, PLUMB_B)).element;
  size_t form = 0;
  while (forms[form].types.a != a || forms[form].types.b != b) form++;
  // The f16 intrinsic takes A and B as pairs of halves, and all the others take them as words.
  bool takes_halves = a == PLUMB_F16;
  MlirType halves = plumb_code_type(mlirF16TypeGet(l->code.context), 2);
  MlirValue results[PLUMB_ACCUMULATOR_REGISTERS];
  for (int half = 0; half < 2; half++) {
    MlirValue registers[MMA_REGISTERS];
    for (int i = 0; i < 4; i++) registers[MMA_A + i] = register_of(l, PLUMB_A, i);
    for (int i = 0; i < 2; i++) registers[MMA_B + i] = register_of(l, PLUMB_B, 2 * i + half);
    for (int i = 0; takes_halves && i < MMA_C; i++)
      registers[i] = plumb_code_op(&l->code, "llvm.bitcast", halves, 1, &registers[i]);
    for (int i = 0; i < 4; i++)
      registers[MMA_C + i] = register_of(l, PLUMB_ACCUMULATOR, 4 * half + i);
    if (l->arch < PLUMB_AMPERE_ARCH)
      multiply_in_parts(l, forms[form].on_turing, takes_halves ? 2 : 1, registers);
    else call_for_parts(l, forms[form].intrinsic, MMA_REGISTERS, registers, 4, registers + MMA_C);
    for (int i = 0; i < 4; i++) results[4 * half + i] = registers[MMA_C + i];
  }
  return from_registers(l, results);
}

static const struct {
  const char *name;
  MlirValue (*lower)(lowering *l);
} operations[] = {
    {"load", load},
    {"store", store},
    {"load_shared", load_shared},
    {"store_shared", store_shared},
    {"thread_id", thread_id},
    {"workgroup_id", workgroup_id},
    {"integer", integer},
    {"barrier", barrier},
    {"fence", barrier},  // In PTX a barrier orders all memory.
    {"shuffle", shuffle},
    {"wait_for_earlier_launches", wait_for_earlier_launches},
    {"prefetch", prefetch},
    {"async_copy", async_copy},
    {"async_commit", async_commit},
    {"async_wait", async_wait},
    {"load_fragment", load_fragment},
    {"load_transposed_fragment", load_transposed_fragment},
    {"make_fragment", make_fragment},
    {"fragment_register", fragment_register},
    {"mma", mma},
};

static void move_before(lowering *l, MlirOperation op) {
  PLUMB_EACH_OP(made, l->code.block) { mlirOperationMoveBefore(made, op); }
}

static MlirWalkResult lower(MlirOperation op, void *user) {
  static const char prefix[] = "plumb_kernel.";
  lowering *l = user;
  MlirStringRef name = mlirIdentifierStr(mlirOperationGetName(op));
  if (strncmp(name.data, prefix, sizeof prefix - 1) != 0) return MlirWalkResultAdvance;
  size_t i = 0;
  while (strcmp(name.data + sizeof prefix - 1, operations[i].name) != 0) i++;
  l->op = op;
  MlirValue value = operations[i].lower(l);
  move_before(l, op);
  if (value.ptr && plumb_is_fragment(plumb_result(op))) mlirValueSetType(value, result_type(l));
  if (value.ptr) mlirValueReplaceAllUsesOfWith(plumb_result(op), value);
  mlirOperationDestroy(op);
  return MlirWalkResultAdvance;
}

static void retype(const lowering *l, MlirValue x) {
  if (plumb_is_fragment(x)) mlirValueSetType(x, registers_type(l, plumb_fragment_of(x)));
}

static MlirWalkResult retype_fragments(MlirOperation op, void *user) {
  for (intptr_t i = 0; i < mlirOperationGetNumResults(op); i++)
    retype(user, mlirOperationGetResult(op, i));
  for (intptr_t region = 0; region < mlirOperationGetNumRegions(op); region++) {
    MlirBlock block = mlirRegionGetFirstBlock(mlirOperationGetRegion(op, region));
    for (intptr_t i = 0; i < mlirBlockGetNumArguments(block); i++)
      retype(user, mlirBlockGetArgument(block, i));
  }
  return MlirWalkResultAdvance;
}

static void add_parameters(lowering *l, MlirOperation function) {
  MlirContext context = l->code.context;
  MlirType pointer = mlirLLVMPointerTypeGet(context, GLOBAL_SPACE),
           number = mlirIntegerTypeGet(context, 64);
  for (size_t i = 0; i < l->unit->pointer_count + l->unit->integer_count; i++)
    (void)mlirBlockAddArgument(l->entry, i < l->unit->pointer_count ? pointer : number,
                               l->code.loc);
  plumb_type_kernel_function(function);
}

void plumb_lower_to_nvptx(const plumb_gpu_unit *unit, int arch) {
  static const char shared[] =
      "llvm.mlir.global external @shared_words() {addr_space = 3 : i32, alignment = 16 : i64} : "
      "!llvm.array<0 x i32>";
  MlirContext context = mlirModuleGetContext(unit->module);
  MlirBlock top = mlirModuleGetBody(unit->module);
  MlirOperation function = mlirBlockGetFirstOperation(top);
  lowering l = {{context, mlirLocationUnknownGet(context), mlirBlockCreate(0, NULL, NULL)},
                unit,
                plumb_body(function, 0),
                mlirIntegerTypeGet(context, 32),
                arch};
  add_parameters(&l, function);
  mlirBlockAppendOwnedOperation(
      top, mlirOperationCreateParse(context, plumb_ref(shared), plumb_ref("")));
  mlirOperationWalk(function, lower, &l, MlirWalkPostOrder);
  mlirOperationWalk(function, retype_fragments, &l, MlirWalkPostOrder);
  mlirBlockDestroy(l.code.block);
}
