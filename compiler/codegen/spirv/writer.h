// writer.h: the words of one SPIR-V module.
//
// C does not say in which order arguments are evaluated, so arithmetic is first built as an
// expression, which may be nested. plumb_spirv_id writes it, operands first and from left to right.
// The short names are for this directory alone.
#ifndef PLUMB_CODEGEN_SPIRV_WRITER_H
#define PLUMB_CODEGEN_SPIRV_WRITER_H

#include <spirv/unified1/GLSL.std.450.h>
#include <spirv/unified1/spirv.h>

#include "module/description.h"
#include "support/table.h"
#include "support/text.h"

// In the order of a module.
typedef enum plumb_spirv_section {
  CAPABILITIES,
  EXTENSIONS,
  HEADING,
  MODES,
  DECORATIONS,
  DECLARATIONS,
  FUNCTIONS,
  VARIABLES,  // The start of the function that is being written,
  CODE,       // and the rest of it.
  SECTION_COUNT
} plumb_spirv_section;

// Integers are unsigned, since each instruction says how it takes them.
typedef enum plumb_spirv_type {
  BOOL,
  WORD,
  F32,
  F64,
  F16,  // This and the next two are only ever converted or stored.
  BYTE,
  SHORT,
  LONG,
  WORDS_2,
  WORDS_3,
  WORDS_4,
  WIDE_PRODUCT,
  // Cooperative matrices, which matrices.c declares. Each three are in the order of their uses.
  F16_MATRIX_A,
  F16_MATRIX_B,
  F32_ACCUMULATOR,
  I8_MATRIX_A,
  I8_MATRIX_B,
  I32_ACCUMULATOR,
  TYPE_COUNT
} plumb_spirv_type;

typedef struct plumb_spirv_writer {
  plumb_arena *arena;
  plumb_text sections[SECTION_COUNT];
  plumb_table once;           // By its words, each instruction that must not be repeated.
  bool omits_no_contraction;  // The consumer never contracts arithmetic, so it needs no decoration.
  bool has_int64;             // Arithmetic may use 64-bit integers.
  bool converts_f16;          // Some instruction converts to or from that type.
  uint32_t last_id;
  uint32_t extended;  // The id of GLSL.std.450.
  uint32_t matrix_types[TYPE_COUNT];
  PLUMB_LIST(uint32_t) inputs;
} plumb_spirv_writer;

enum { HEADER_WORDS = 5, MOST_OPERANDS = 4 };
typedef struct plumb_spirv_expression {
  plumb_spirv_writer *writer;
  SpvOp op;
  plumb_spirv_type type;
  uint64_t literal;  // A constant's bits, an extended instruction, or a component.
  struct plumb_spirv_expression *operands[MOST_OPERANDS];
  uint32_t id;  // 0 until it is written.
} *expression;

// The two arguments that pass a list of words.
#define WORDS(...) \
  sizeof((uint32_t[]){__VA_ARGS__}) / sizeof(uint32_t), (uint32_t[]) { __VA_ARGS__ }

void plumb_spirv_begin(plumb_spirv_writer *w, plumb_arena *arena, SpvMemoryModel model);
plumb_bytes plumb_spirv_end(plumb_spirv_writer *w);  // From malloc.
uint32_t plumb_spirv_begin_function(plumb_spirv_writer *w);
// A function that is an entry point, and first calls one that has been written.
uint32_t plumb_spirv_begin_entry(plumb_spirv_writer *w, const char *name, uint32_t threads,
                                 uint32_t callee);
void plumb_spirv_end_function(plumb_spirv_writer *w);

uint32_t plumb_spirv_new_id(plumb_spirv_writer *w);
void plumb_spirv_write(plumb_spirv_writer *w, plumb_spirv_section section, SpvOp op, size_t count,
                       const uint32_t *words);
void plumb_spirv_require(plumb_spirv_writer *w, SpvCapability capability);
bool plumb_spirv_declares(plumb_spirv_writer *w, SpvCapability capability);
void plumb_spirv_use_extension(plumb_spirv_writer *w, const char *name);
uint32_t plumb_spirv_type_id(plumb_spirv_writer *w, plumb_spirv_type type);
uint32_t plumb_spirv_pointer_to(plumb_spirv_writer *w, SpvStorageClass storage, uint32_t type);
uint32_t plumb_spirv_shared_type(plumb_spirv_writer *w, SpvOp op, size_t count,
                                 const uint32_t *words);
// A new type, so that it can have decorations of its own.
uint32_t plumb_spirv_new_type(plumb_spirv_writer *w, SpvOp op, size_t count, const uint32_t *words);
uint32_t plumb_spirv_variable(plumb_spirv_writer *w, SpvStorageClass storage, uint32_t type);
// An instruction of the function that has a result.
uint32_t plumb_spirv_compute(plumb_spirv_writer *w, SpvOp op, uint32_t type, size_t count,
                             const uint32_t *words);
expression plumb_spirv_written(plumb_spirv_writer *w, plumb_spirv_type type, uint32_t id);
expression plumb_spirv_load(plumb_spirv_writer *w, plumb_spirv_type type, uint32_t pointer);
expression plumb_spirv_builtin(plumb_spirv_writer *w, SpvBuiltIn name, plumb_spirv_type type);
void plumb_spirv_store(uint32_t pointer, expression x);

expression plumb_spirv_new_expression(struct plumb_spirv_expression model);
// Writes it, unless that has been done. Its block must then dominate all its uses.
uint32_t plumb_spirv_id(expression x);

static inline expression constant(plumb_spirv_writer *w, plumb_spirv_type type, uint64_t bits) {
  return plumb_spirv_new_expression((struct plumb_spirv_expression){w, SpvOpConstant, type, bits});
}
static inline expression word(expression sibling, uint32_t value) {
  return constant(sibling->writer, WORD, value);
}
static inline expression apply(SpvOp op, plumb_spirv_type type, expression x, expression y) {
  return plumb_spirv_new_expression(
      (struct plumb_spirv_expression){x->writer, op, type, 0, {x, y}});
}
static inline expression convert(SpvOp op, plumb_spirv_type type, expression x) {
  return apply(op, type, x, NULL);
}
static inline expression binary(SpvOp op, expression x, expression y) {
  return apply(op, x->type, x, y);
}
static inline expression binary_imm(SpvOp op, expression x, uint32_t y) {
  return binary(op, x, word(x, y));
}
static inline expression compare(SpvOp op, expression x, expression y) {
  return apply(op, BOOL, x, y);
}
static inline expression extended(enum GLSLstd450 op, expression x, expression y, expression z) {
  return plumb_spirv_new_expression(
      (struct plumb_spirv_expression){x->writer, SpvOpExtInst, x->type, op, {x, y, z}});
}
static inline expression component(expression x, uint32_t index) {
  return plumb_spirv_new_expression(
      (struct plumb_spirv_expression){x->writer, SpvOpCompositeExtract, WORD, index, {x}});
}
static inline expression select_value(expression condition, expression x, expression y) {
  return plumb_spirv_new_expression(
      (struct plumb_spirv_expression){x->writer, SpvOpSelect, x->type, 0, {condition, x, y}});
}
static inline expression as(plumb_spirv_type type, expression x) {
  return x->type == type ? x : convert(SpvOpBitcast, type, x);
}
static inline expression bool_to_word(expression condition) {
  return select_value(condition, word(condition, 1), word(condition, 0));
}

#endif
