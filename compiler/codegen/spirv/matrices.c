// matrices.c: fragments as the cooperative matrices of SPV_KHR_cooperative_matrix, each of which is
// one subgroup's part. Their sizes are the specialisation constants of module/matrices.h.
#include <mlir-c/BuiltinAttributes.h>

#include "codegen/spirv/translation.h"
#include "ir/kernel/fragment.h"

// These are from the extension's specification, since SPIR-V's headers before 2023 lack them. Its
// uses of a matrix are numbered as plumb_fragment_use is.
// NOLINTBEGIN(clang-analyzer-optin.core.EnumCastOutOfRange)
enum { OP_TYPE = 4456, OP_LOAD, OP_STORE, OP_MULTIPLY_ADD };
enum { ROW_MAJOR, COLUMN_MAJOR };
enum { ALL_OPERANDS_ARE_SIGNED = 0xf };

static uint32_t constant_id(plumb_spirv_translation *t, uint32_t value) {
  return plumb_spirv_id(constant(&t->w, WORD, value));
}

// The runtime sets every size. The default is a shape that NVIDIA's and AMD's GPUs have.
static uint32_t size_id(plumb_spirv_translation *t, plumb_matrix_size size) {
  uint32_t *id = &t->matrix_sizes[size];
  if (*id) return *id;
  uint32_t type = plumb_spirv_type_id(&t->w, WORD);
  *id = plumb_spirv_new_id(&t->w);
  plumb_spirv_write(&t->w, DECLARATIONS, SpvOpSpecConstant, WORDS(type, *id, PLUMB_FRAGMENT_ROWS));
  plumb_spirv_write(&t->w, DECORATIONS, SpvOpDecorate, WORDS(*id, SpvDecorationSpecId, size));
  return *id;
}

static uint32_t element_type_id(plumb_spirv_writer *w, plumb_type element) {
  uint32_t width = 8 * (uint32_t)plumb_type_size(element);
  if (element == PLUMB_F16) plumb_spirv_require(w, SpvCapabilityFloat16);
  if (element == PLUMB_I8) plumb_spirv_require(w, SpvCapabilityInt8);
  if (plumb_is_float(element)) return plumb_spirv_shared_type(w, SpvOpTypeFloat, WORDS(width));
  return plumb_spirv_shared_type(w, SpvOpTypeInt, WORDS(width, true));
}

static plumb_spirv_type matrix_type(plumb_spirv_translation *t, plumb_fragment f) {
  bool is_float = plumb_is_float(f.element);
  plumb_spirv_type type = (is_float ? F16_MATRIX_A : I8_MATRIX_A) + f.use;
  if (t->w.matrix_types[type]) return type;
  plumb_spirv_require(&t->w, (SpvCapability)PLUMB_MATRIX_CAPABILITY);
  plumb_spirv_use_extension(&t->w, "SPV_KHR_cooperative_matrix");
  plumb_matrix_size k = is_float ? PLUMB_MATRIX_F16_K : PLUMB_MATRIX_I8_K;
  uint32_t element = element_type_id(&t->w, f.element), scope = constant_id(t, SpvScopeSubgroup);
  uint32_t rows = size_id(t, f.use == PLUMB_B ? k : PLUMB_MATRIX_M);
  uint32_t columns = size_id(t, f.use == PLUMB_A ? k : PLUMB_MATRIX_N), use = constant_id(t, f.use);
  t->w.matrix_types[type] =
      plumb_spirv_new_type(&t->w, (SpvOp)OP_TYPE, WORDS(element, scope, rows, columns, use));
  return type;
}

static uint32_t operand_id(plumb_spirv_translation *t, MlirOperation op, size_t index) {
  return plumb_spirv_id(plumb_spirv_lanes(t, plumb_operand(op, index))->low);
}

static void define_result(plumb_spirv_translation *t, MlirOperation op, SpvOp instruction,
                          size_t count, const uint32_t *words) {
  plumb_spirv_type type = matrix_type(t, plumb_fragment_of(plumb_result(op)));
  uint32_t id = plumb_spirv_compute(&t->w, instruction, t->w.matrix_types[type], count, words);
  plumb_spirv_lanes(t, plumb_result(op))->low = plumb_spirv_written(&t->w, type, id);
}

void plumb_spirv_matrix_size(plumb_spirv_translation *t, MlirOperation op) {
  uint32_t id = size_id(t, (plumb_matrix_size)mlirIntegerAttrGetValueInt(plumb_get(op, "index")));
  plumb_spirv_lanes(t, plumb_result(op))->low = plumb_spirv_written(&t->w, WORD, id);
}

// A stride counts the elements of the array, whatever those of the matrix are.
static uint32_t stride_id(plumb_spirv_translation *t, MlirOperation op) {
  int64_t pitch = mlirIntegerAttrGetValueInt(plumb_get(op, "pitch"));
  return constant_id(t, (uint32_t)(pitch / t->shared_lanes));
}

// The extension's B has K rows, so each of our rows along K is one of its columns.
void plumb_spirv_load_matrix(plumb_spirv_translation *t, MlirOperation op) {
  bool is_b = plumb_fragment_of(plumb_result(op)).use == PLUMB_B;
  uint32_t pointer = plumb_spirv_shared_element(t, plumb_operand(op, 0));
  uint32_t layout = constant_id(t, is_b ? COLUMN_MAJOR : ROW_MAJOR), stride = stride_id(t, op);
  define_result(t, op, (SpvOp)OP_LOAD,
                WORDS(pointer, layout, stride, plumb_spirv_shared_access(t)));
}

void plumb_spirv_store_matrix(plumb_spirv_translation *t, MlirOperation op) {
  uint32_t pointer = plumb_spirv_shared_element(t, plumb_operand(op, 1));
  uint32_t matrix = operand_id(t, op, 0), layout = constant_id(t, ROW_MAJOR);
  uint32_t stride = stride_id(t, op);
  plumb_spirv_write(&t->w, CODE, (SpvOp)OP_STORE,
                    WORDS(pointer, matrix, layout, stride, plumb_spirv_shared_access(t)));
}

// Words are unsigned here, so an integer first takes the type of the matrix's elements.
void plumb_spirv_fill_matrix(plumb_spirv_translation *t, MlirOperation op) {
  plumb_type element = plumb_fragment_of(plumb_result(op)).element;
  uint32_t value = operand_id(t, op, 0);
  if (!plumb_is_float(element))
    value = plumb_spirv_compute(&t->w, SpvOpBitcast, element_type_id(&t->w, element), WORDS(value));
  define_result(t, op, SpvOpCompositeConstruct, WORDS(value));
}

void plumb_spirv_multiply_matrices(plumb_spirv_translation *t, MlirOperation op) {
  uint32_t words[] = {0, 0, 0, ALL_OPERANDS_ARE_SIGNED};
  for (size_t i = 0; i < 3; i++) words[i] = operand_id(t, op, i);
  bool is_float = plumb_is_float(plumb_fragment_of(plumb_result(op)).element);
  define_result(t, op, (SpvOp)OP_MULTIPLY_ADD, is_float ? 3 : 4, words);
}
// NOLINTEND(clang-analyzer-optin.core.EnumCastOutOfRange)
