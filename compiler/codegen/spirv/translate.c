// translate.c: walks a kernel, and gives each of its values an expression for each lane.
#include <mlir-c/BuiltinAttributes.h>
#include <mlir-c/BuiltinTypes.h>
#include <string.h>

#include "codegen/spirv/translation.h"
#include "ir/kernel/fragment.h"

// Vulkan guarantees only 65535 workgroups along an axis, so the runtime launches rows of this many.
enum { WORKGROUPS_PER_ROW = 32768 };

format plumb_spirv_format_of(MlirValue x) {
  MlirType element = plumb_code_element(x);
  return (format){(int)plumb_code_width(element), mlirTypeIsAFloat(element)};
}

int plumb_spirv_lane_count(MlirValue x) { return plumb_code_lanes(x) ? plumb_code_lanes(x) : 1; }

scalar *plumb_spirv_lanes(plumb_spirv_translation *t, MlirValue x) {
  void **lanes = plumb_table_at_pointer(&t->values, x.ptr);
  if (!*lanes) *lanes = PLUMB_NEW(t->w.arena, scalar, (size_t)plumb_spirv_lane_count(x));
  return *lanes;
}

// A scalar stands for all lanes.
static scalar operand(plumb_spirv_translation *t, MlirOperation op, size_t index, int64_t lane) {
  MlirValue x = plumb_operand(op, index);
  return plumb_spirv_lanes(t, x)[plumb_code_lanes(x) ? lane : 0];
}

// This is the top bit of the workgroup count, which a driver cannot know to be clear.
static expression hidden_zero(plumb_spirv_translation *t) {
  return binary_imm(SpvOpShiftRightLogical, t->arguments[0], 31);
}

// Drivers fold x * 0 and x + 0 even where NaN and -0 must be preserved, so a zero is hidden.
static scalar real_constant(plumb_spirv_translation *t, format f, double value) {
  float narrow = (float)value;
  uint64_t bits = 0;
  if (f.width == 64) memcpy(&bits, &value, sizeof value);
  else memcpy(&bits, &narrow, sizeof narrow);
  if (value != 0 || t->kernel.is_for_metal)
    return (scalar){constant(&t->w, f.width == 64 ? F64 : F32, bits)};
  expression zero = hidden_zero(t);
  expression top = bits ? binary_imm(SpvOpBitwiseOr, zero, 1U << 31) : zero;
  return plumb_spirv_from_bits(f, f.width == 64 ? (scalar){zero, top} : (scalar){top});
}

static uint64_t integer_in(MlirAttribute value, int width, int lane) {
  if (!mlirAttributeIsADenseElements(value)) return (uint64_t)mlirIntegerAttrGetValueInt(value);
  if (width == 1) return mlirDenseElementsAttrGetBoolValue(value, lane);
  const char *data = mlirDenseElementsAttrGetRawData(value);
  uint64_t bits = 0;
  memcpy(&bits, data + (mlirDenseElementsAttrIsSplat(value) ? 0 : lane * width / 8),
         (size_t)width / 8);
  return bits;
}

static scalar constant_lane(plumb_spirv_translation *t, MlirOperation op, int lane) {
  format f = plumb_spirv_format_of(plumb_result(op));
  double real;
  if (plumb_code_is_real_constant(plumb_result(op), &real)) return real_constant(t, f, real);
  uint64_t bits = integer_in(plumb_get(op, "value"), f.width, lane) & UINT64_MAX >> (64 - f.width);
  return (scalar){constant(&t->w, f.width == 1 ? BOOL : WORD, (uint32_t)bits),
                  f.width == 64 ? constant(&t->w, WORD, bits >> 32) : NULL};
}

static scalar broadcast(plumb_spirv_translation *t, MlirOperation op, int lane) {
  return operand(t, op, 0, lane);
}

static scalar extract(plumb_spirv_translation *t, MlirOperation op, int lane) {
  return operand(t, op, 0, mlirDenseI64ArrayGetElement(plumb_get(op, "static_position"), lane));
}

static scalar from_elements(plumb_spirv_translation *t, MlirOperation op, int lane) {
  return operand(t, op, (size_t)lane, 0);
}

static scalar vector_shuffle(plumb_spirv_translation *t, MlirOperation op, int lane) {
  int64_t index = mlirDenseI64ArrayGetElement(plumb_get(op, "mask"), lane);
  int first = plumb_code_lanes(plumb_operand(op, 0));
  return index < first ? operand(t, op, 0, index) : operand(t, op, 1, index - first);
}

// The only reduction is that of plumb_code_any.
static scalar any(plumb_spirv_translation *t, MlirOperation op, int lane) {
  scalar x = operand(t, op, 0, lane);
  if (lane + 1 == plumb_code_lanes(plumb_operand(op, 0))) return x;
  return (scalar){binary(SpvOpLogicalOr, x.low, any(t, op, lane + 1).low)};
}

static scalar calculate(plumb_spirv_translation *t, MlirOperation op, int lane) {
  scalar operands[3] = {{0}};
  for (size_t i = 0; i < plumb_operand_count(op); i++) operands[i] = operand(t, op, i, lane);
  return plumb_spirv_calculate(op, operands);
}

// Vulkan lets a driver keep more precision than a type has, and so drop a conversion to f16 and
// back. It cannot if it does not know that the bits are the same.
static scalar truncate_float(plumb_spirv_translation *t, MlirOperation op, int lane) {
  scalar x = calculate(t, op, lane);
  if (plumb_spirv_format_of(plumb_result(op)).width != 16 || t->kernel.is_for_metal) return x;
  return (scalar){binary(SpvOpBitwiseOr, x.low, hidden_zero(t))};
}

// It multiplies i32, and only its upper half is ever used.
static void multiply_extended(plumb_spirv_translation *t, MlirOperation op) {
  MlirValue upper = mlirOperationGetResult(op, 1);
  for (int lane = 0; lane < plumb_spirv_lane_count(upper); lane++) {
    scalar x = operand(t, op, 0, lane), y = operand(t, op, 1, lane);
    plumb_spirv_lanes(t, upper)[lane] = (scalar){plumb_wide_product(x.low, y.low).high};
  }
}

static void set_result(plumb_spirv_translation *t, MlirOperation op, expression x) {
  plumb_spirv_lanes(t, plumb_result(op))->low = x;
}

static expression subgroup_builtin(plumb_spirv_translation *t, SpvBuiltIn name) {
  plumb_spirv_require(&t->w, SpvCapabilityGroupNonUniform);
  return plumb_spirv_builtin(&t->w, name, WORD);
}

static expression local_invocation(plumb_spirv_translation *t) {
  return component(plumb_spirv_builtin(&t->w, SpvBuiltInLocalInvocationId, WORDS_3), 0);
}

// Vulkan does not say which invocations form a subgroup. A kernel that needs to know derives
// the thread's index from its subgroup and its lane. That leaves gaps if a subgroup has inactive
// lanes, which only some devices can be asked to rule out. None has any if the subgroups have just
// as many lanes as the workgroup has threads. Otherwise each thread counts as a subgroup of its
// own.
static void number_threads(plumb_spirv_translation *t) {
  if (!t->uses_subgroups) {
    t->thread = local_invocation(t);
    return;
  }
  expression size = t->subgroup_size = subgroup_builtin(t, SpvBuiltInSubgroupSize);
  expression first = binary(SpvOpIMul, subgroup_builtin(t, SpvBuiltInSubgroupId), size);
  t->thread = binary(SpvOpIAdd, first, subgroup_builtin(t, SpvBuiltInSubgroupLocalInvocationId));
  if (t->kernel.is_for_metal) return;  // Metal fills its SIMD-groups in order.
  expression lanes = binary(SpvOpIMul, subgroup_builtin(t, SpvBuiltInNumSubgroups), size);
  expression are_full = compare(SpvOpIEqual, lanes, word(size, (uint32_t)t->kernel.unit->threads));
  t->thread = select_value(are_full, t->thread, local_invocation(t));
  t->subgroup_size = select_value(are_full, size, word(size, 1));
  (void)plumb_spirv_id(t->subgroup_size);  // Here it dominates all its uses.
}

static void thread_id(plumb_spirv_translation *t, MlirOperation op) {
  set_result(t, op, t->thread);
}

static void workgroup_id(plumb_spirv_translation *t, MlirOperation op) {
  set_result(t, op, t->workgroup);
}
static void subgroup_size(plumb_spirv_translation *t, MlirOperation op) {
  set_result(t, op, t->subgroup_size);
}

static void shuffle(plumb_spirv_translation *t, MlirOperation op) {
  plumb_spirv_require(&t->w, SpvCapabilityGroupNonUniformShuffle);
  expression x = operand(t, op, 0, 0).low, mask = operand(t, op, 1, 0).low;
  set_result(
      t, op,
      plumb_spirv_new_expression((struct plumb_spirv_expression){
          &t->w, SpvOpGroupNonUniformShuffleXor, WORD, 0, {word(x, SpvScopeSubgroup), x, mask}}));
}

// Drivers fuse the sum into the instruction. SPIR-V's own accumulating form would saturate.
static void dot(plumb_spirv_translation *t, MlirOperation op) {
  plumb_spirv_use_extension(&t->w, "SPV_KHR_integer_dot_product");
  plumb_spirv_require(&t->w, SpvCapabilityDotProduct);
  plumb_spirv_require(&t->w, SpvCapabilityDotProductInput4x8BitPacked);
  uint32_t x = plumb_spirv_id(operand(t, op, 0, 0).low),
           y = plumb_spirv_id(operand(t, op, 1, 0).low);
  uint32_t product =
      plumb_spirv_compute(&t->w, SpvOpSDot, plumb_spirv_type_id(&t->w, WORD),
                          WORDS(x, y, SpvPackedVectorFormatPackedVectorFormat4x8Bit));
  set_result(
      t, op,
      binary(SpvOpIAdd, plumb_spirv_written(&t->w, WORD, product), operand(t, op, 2, 0).low));
}

static void barrier(plumb_spirv_translation *t, MlirOperation op) {
  uint32_t order = SpvMemorySemanticsAcquireReleaseMask | SpvMemorySemanticsWorkgroupMemoryMask;
  if (plumb_code_is_named(op, "plumb_kernel.fence")) order |= SpvMemorySemanticsUniformMemoryMask;
  if (t->kernel.unit->has_cooperative_matrices)  // Vulkan's memory model does not imply these.
    order |= SpvMemorySemanticsMakeAvailableMask | SpvMemorySemanticsMakeVisibleMask;
  uint32_t scope = plumb_spirv_id(constant(&t->w, WORD, SpvScopeWorkgroup));
  plumb_spirv_write(&t->w, CODE, SpvOpControlBarrier,
                    WORDS(scope, scope, plumb_spirv_id(constant(&t->w, WORD, order))));
}

// Each is translated either lane by lane, or whole. The last row takes all that are not named.
static const struct operation {
  const char *name;
  scalar (*lane)(plumb_spirv_translation *t, MlirOperation op, int lane);
  void (*whole)(plumb_spirv_translation *t, MlirOperation op);
} operations[] = {
    {"arith.constant", constant_lane},
    {"arith.mului_extended", .whole = multiply_extended},
    {"arith.truncf", truncate_float},
    {"vector.broadcast", broadcast},
    {"vector.extract", extract},
    {"vector.from_elements", from_elements},
    {"vector.shuffle", vector_shuffle},
    {"vector.reduction", any},
    {"scf.for", .whole = plumb_spirv_for},
    {"scf.while", .whole = plumb_spirv_while},
    {"scf.if", .whole = plumb_spirv_if},
    {"plumb_kernel.thread_id", .whole = thread_id},
    {"plumb_kernel.workgroup_id", .whole = workgroup_id},
    {"plumb_kernel.subgroup_size", .whole = subgroup_size},
    {"plumb_kernel.integer", .whole = plumb_spirv_integer},
    {"plumb_kernel.load", .whole = plumb_spirv_load_buffer},
    {"plumb_kernel.store", .whole = plumb_spirv_store_buffer},
    {"plumb_kernel.load_shared", .whole = plumb_spirv_load_shared},
    {"plumb_kernel.store_shared", .whole = plumb_spirv_store_shared},
    {"plumb_kernel.barrier", .whole = barrier},
    {"plumb_kernel.fence", .whole = barrier},
    {"plumb_kernel.shuffle", .whole = shuffle},
    {"plumb_kernel.dot", .whole = dot},
    {"plumb_kernel.matrix_size", .whole = plumb_spirv_matrix_size},
    {"plumb_kernel.load_matrix", .whole = plumb_spirv_load_matrix},
    {"plumb_kernel.store_matrix", .whole = plumb_spirv_store_matrix},
    {"plumb_kernel.make_fragment", .whole = plumb_spirv_fill_matrix},
    {"plumb_kernel.mma", .whole = plumb_spirv_multiply_matrices},
    {NULL, calculate},
};

// Expressions are written lazily. A value is forced where it is defined, so it dominates its uses.
static void write_value(plumb_spirv_translation *t, MlirValue x) {
  if (!mlirValueGetFirstUse(x).ptr) return;
  const scalar *lanes = plumb_spirv_lanes(t, x);
  for (int lane = 0; lane < plumb_spirv_lane_count(x); lane++) {
    (void)plumb_spirv_id(lanes[lane].low);
    if (lanes[lane].high) (void)plumb_spirv_id(lanes[lane].high);
  }
}

static void translate(plumb_spirv_translation *t, MlirOperation op) {
  const struct operation *o = operations;
  while (o->name && !plumb_code_is_named(op, o->name)) o++;
  if (o->whole) o->whole(t, op);
  for (int lane = 0; o->lane && lane < plumb_spirv_lane_count(plumb_result(op)); lane++)
    plumb_spirv_lanes(t, plumb_result(op))[lane] = o->lane(t, op, lane);
  for (intptr_t i = 0; i < mlirOperationGetNumResults(op); i++)
    write_value(t, mlirOperationGetResult(op, i));
}

void plumb_spirv_translate_block(plumb_spirv_translation *t, MlirBlock block) {
  PLUMB_EACH_OP(op, block) {
    if (mlirOperationGetNextInBlock(op).ptr) translate(t, op);
  }
}

static MlirWalkResult scan_op(MlirOperation op, void *user) {
  plumb_spirv_translation *t = user;
  t->uses_subgroups |= plumb_code_is_named(op, "plumb_kernel.shuffle");
  t->has_fence |= plumb_code_is_named(op, "plumb_kernel.fence");
  int lanes = 0;
  if (plumb_code_is_named(op, "plumb_kernel.load_shared"))
    lanes = plumb_spirv_lane_count(plumb_result(op));
  if (plumb_code_is_named(op, "plumb_kernel.store_shared"))
    lanes = plumb_spirv_lane_count(plumb_operand(op, 0));
  if (lanes > t->shared_lanes) t->shared_lanes = lanes;
  if (plumb_code_is_named(op, "plumb_kernel.load_matrix"))
    t->has_byte_matrices |= plumb_fragment_of(plumb_result(op)).element == PLUMB_I8;
  return MlirWalkResultAdvance;
}

static void compute_workgroup_id(plumb_spirv_translation *t) {
  expression id = plumb_spirv_builtin(&t->w, SpvBuiltInWorkgroupId, WORDS_3);
  t->workgroup = binary(SpvOpIAdd, component(id, 0),
                        binary_imm(SpvOpIMul, component(id, 1), WORKGROUPS_PER_ROW));
  plumb_spirv_return_unless(compare(SpvOpULessThan, t->workgroup, t->arguments[0]));
}

static void set_float_mode(plumb_spirv_writer *w, uint32_t entry, SpvExecutionMode mode,
                           uint32_t narrowest) {
  uint32_t widest = plumb_spirv_declares(w, SpvCapabilityFloat64) ? 64 : 32;
  for (uint32_t width = narrowest; width <= widest; width *= 2)
    plumb_spirv_write(w, MODES, SpvOpExecutionMode, WORDS(entry, mode, width));
}

// Unless it is told so, a driver may assume that there is no NaN, infinity or negative zero. It may
// also truncate in a conversion to f16, and flush that type's denormals. Intel's GPUs have one
// rounding mode for all widths. The guarded entry is lavapipe's, which keeps the denormals but
// cannot be asked to.
static void set_float_controls(plumb_spirv_translation *t, uint32_t entry, bool is_guarded) {
  plumb_spirv_writer *w = &t->w;
  bool converts_f16 = w->converts_f16 && !t->kernel.is_for_metal;
  plumb_spirv_use_extension(w, "SPV_KHR_float_controls");
  plumb_spirv_require(w, SpvCapabilitySignedZeroInfNanPreserve);
  set_float_mode(w, entry, SpvExecutionModeSignedZeroInfNanPreserve, converts_f16 ? 16 : 32);
  if (!converts_f16) return;
  plumb_spirv_require(w, SpvCapabilityRoundingModeRTE);
  set_float_mode(w, entry, SpvExecutionModeRoundingModeRTE, 16);
  if (is_guarded) return;
  plumb_spirv_require(w, SpvCapabilityDenormPreserve);
  plumb_spirv_write(w, MODES, SpvOpExecutionMode, WORDS(entry, SpvExecutionModeDenormPreserve, 16));
}

static void write_entry(plumb_spirv_translation *t, uint32_t body, bool is_guarded) {
  uint32_t entry = plumb_spirv_begin_entry(&t->w, is_guarded ? "guarded" : "main",
                                           (uint32_t)t->kernel.unit->threads, body);
  if (!t->kernel.has_no_features) set_float_controls(t, entry, is_guarded);
  if (is_guarded && t->has_loop)
    plumb_spirv_report_truncated_loops(&t->w, plumb_spirv_guard_word(t));
  plumb_spirv_end_function(&t->w);
}

plumb_bytes plumb_spirv_translate(plumb_spirv_kernel kernel) {
  plumb_arena arena = {0};
  plumb_spirv_translation t = {.kernel = kernel, .values = {&arena}};
  MlirOperation function = mlirBlockGetFirstOperation(mlirModuleGetBody(kernel.unit->module));
  mlirOperationWalk(function, scan_op, &t, MlirWalkPreOrder);
  bool has_matrices = kernel.unit->has_cooperative_matrices;
  t.uses_subgroups |= has_matrices;
  // A matrix must begin at an element of the array, and the shortest row of bytes has two words.
  if (t.has_byte_matrices && t.shared_lanes > 2) t.shared_lanes = 2;
  plumb_spirv_begin(&t.w, &arena, has_matrices ? SpvMemoryModelVulkan : SpvMemoryModelGLSL450);
  t.w.omits_no_contraction = kernel.is_for_metal;
  t.w.has_int64 = kernel.has_int64;
  uint32_t body = plumb_spirv_begin_function(&t.w);
  plumb_spirv_begin_memory(&t);
  compute_workgroup_id(&t);
  number_threads(&t);
  plumb_spirv_translate_block(&t, plumb_body(function, 0));
  plumb_spirv_end_memory(&t);
  plumb_spirv_end_function(&t.w);
  write_entry(&t, body, false);
  if (!kernel.is_for_metal) write_entry(&t, body, true);
  plumb_bytes words = plumb_spirv_end(&t.w);
  plumb_arena_free(&arena);
  return words;
}
