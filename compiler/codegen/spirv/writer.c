#include "codegen/spirv/writer.h"

#include <stdlib.h>
#include <string.h>

#include "support/fatal.h"

enum { VERSION_1_3 = 0x10300, LONGEST_NAME = 16 };

uint32_t plumb_spirv_new_id(plumb_spirv_writer *w) { return ++w->last_id; }

// Its words come in two parts.
static void write_parts(plumb_text *section, SpvOp op, size_t first_count, const uint32_t *first,
                        size_t count, const uint32_t *words) {
  uint32_t head = (uint32_t)(1 + first_count + count) << SpvWordCountShift | op;
  plumb_append(section, &head, sizeof head);
  if (first_count) plumb_append(section, first, first_count * sizeof *first);
  if (count) plumb_append(section, words, count * sizeof *words);
}

void plumb_spirv_write(plumb_spirv_writer *w, plumb_spirv_section section, SpvOp op, size_t count,
                       const uint32_t *words) {
  write_parts(&w->sections[section], op, 0, NULL, count, words);
}

// Packs a string into zeroed words, and returns their number.
static size_t pack(uint32_t *words, const char *name) {
  memcpy(words, name, strlen(name) + 1);
  return strlen(name) / sizeof *words + 1;
}

static void write_named(plumb_text *section, SpvOp op, size_t count, const uint32_t *words,
                        const char *name) {
  uint32_t packed[LONGEST_NAME] = {0};
  write_parts(section, op, count, words, pack(packed, name), packed);
}

// The entry for an instruction in the table that deduplicates them. It is 0 at first.
static uint32_t *dedup_entry(plumb_spirv_writer *w, SpvOp op, uint32_t type, size_t count,
                             const uint32_t *words) {
  uint32_t key[2 + MOST_OPERANDS] = {op, type};
  if (count) memcpy(key + 2, words, count * sizeof *words);
  void **place = plumb_table_at(&w->once, key, (2 + count) * sizeof *key);
  if (!*place) *place = PLUMB_NEW(w->arena, uint32_t, 1);
  return *place;
}

void plumb_spirv_require(plumb_spirv_writer *w, SpvCapability capability) {
  if (!(*dedup_entry(w, SpvOpCapability, capability, 0, NULL))++)
    plumb_spirv_write(w, CAPABILITIES, SpvOpCapability, WORDS(capability));
}

void plumb_spirv_use_extension(plumb_spirv_writer *w, const char *name) {
  void **used = plumb_table_at_string(&w->once, name);
  if (!*used) write_named(&w->sections[EXTENSIONS], SpvOpExtension, 0, NULL, name);
  *used = w;
}

uint32_t plumb_spirv_new_type(plumb_spirv_writer *w, SpvOp op, size_t count,
                              const uint32_t *words) {
  uint32_t id = plumb_spirv_new_id(w);
  write_parts(&w->sections[DECLARATIONS], op, WORDS(id), count, words);
  return id;
}

uint32_t plumb_spirv_shared_type(plumb_spirv_writer *w, SpvOp op, size_t count,
                                 const uint32_t *words) {
  uint32_t *id = dedup_entry(w, op, 0, count, words);
  if (!*id) *id = plumb_spirv_new_type(w, op, count, words);
  return *id;
}

uint32_t plumb_spirv_type_id(plumb_spirv_writer *w, plumb_spirv_type type) {
  static const uint32_t sizes[] = {[WORD] = 32,   [F32] = 32,   [F64] = 64,   [F16] = 16,
                                   [LONG] = 64,   [BYTE] = 8,   [SHORT] = 16, [WORDS_2] = 2,
                                   [WORDS_3] = 3, [WORDS_4] = 4};
  if (type >= F16_MATRIX_A) return w->matrix_types[type];
  if (type == F64) plumb_spirv_require(w, SpvCapabilityFloat64);
  if (type == LONG) plumb_spirv_require(w, SpvCapabilityInt64);
  if (type == BOOL) return plumb_spirv_shared_type(w, SpvOpTypeBool, 0, NULL);
  if (type == F16 || type == F32 || type == F64)
    return plumb_spirv_shared_type(w, SpvOpTypeFloat, WORDS(sizes[type]));
  if (type < WORDS_2) return plumb_spirv_shared_type(w, SpvOpTypeInt, WORDS(sizes[type], 0));
  uint32_t part = plumb_spirv_type_id(w, WORD);
  if (type == WIDE_PRODUCT) return plumb_spirv_shared_type(w, SpvOpTypeStruct, WORDS(part, part));
  return plumb_spirv_shared_type(w, SpvOpTypeVector, WORDS(part, sizes[type]));
}

uint32_t plumb_spirv_pointer_to(plumb_spirv_writer *w, SpvStorageClass storage, uint32_t type) {
  return plumb_spirv_shared_type(w, SpvOpTypePointer, WORDS(storage, type));
}

static uint32_t define(plumb_spirv_writer *w, plumb_spirv_section section, SpvOp op, uint32_t type,
                       size_t count, const uint32_t *words) {
  uint32_t id = plumb_spirv_new_id(w);
  write_parts(&w->sections[section], op, WORDS(type, id), count, words);
  return id;
}

uint32_t plumb_spirv_variable(plumb_spirv_writer *w, SpvStorageClass storage, uint32_t type) {
  return define(w, storage == SpvStorageClassFunction ? VARIABLES : DECLARATIONS, SpvOpVariable,
                plumb_spirv_pointer_to(w, storage, type), WORDS(storage));
}

uint32_t plumb_spirv_compute(plumb_spirv_writer *w, SpvOp op, uint32_t type, size_t count,
                             const uint32_t *words) {
  return define(w, CODE, op, type, count, words);
}

expression plumb_spirv_written(plumb_spirv_writer *w, plumb_spirv_type type, uint32_t id) {
  return plumb_spirv_new_expression((struct plumb_spirv_expression){w, .type = type, .id = id});
}

expression plumb_spirv_load(plumb_spirv_writer *w, plumb_spirv_type type, uint32_t pointer) {
  uint32_t id = plumb_spirv_compute(w, SpvOpLoad, plumb_spirv_type_id(w, type), WORDS(pointer));
  return plumb_spirv_written(w, type, id);
}

void plumb_spirv_store(uint32_t pointer, expression x) {
  plumb_spirv_write(x->writer, CODE, SpvOpStore, WORDS(pointer, plumb_spirv_id(x)));
}

expression plumb_spirv_new_expression(struct plumb_spirv_expression model) {
  expression x = PLUMB_NEW(model.writer->arena, struct plumb_spirv_expression, 1);
  *x = model;
  return x;
}

static uint32_t write_constant(expression x, uint32_t type) {
  uint32_t words[] = {(uint32_t)x->literal, (uint32_t)(x->literal >> 32)};
  SpvOp truth = x->literal ? SpvOpConstantTrue : SpvOpConstantFalse;
  SpvOp op = x->type == BOOL ? truth : SpvOpConstant;
  size_t count = (size_t)(x->type != BOOL) + (x->type == F64);
  uint32_t *id = dedup_entry(x->writer, op, type, count, words);
  if (!*id) *id = define(x->writer, DECLARATIONS, op, type, count, words);
  return *id;
}

// A driver fuses and reorders these unless they are decorated with NoContraction.
static bool must_be_exact(expression x) {
  return x->op == SpvOpFAdd || x->op == SpvOpFSub || x->op == SpvOpFMul || x->op == SpvOpFDiv ||
         (x->op == SpvOpExtInst && x->literal == GLSLstd450Fma);
}

uint32_t plumb_spirv_id(expression x) {
  if (x->id) return x->id;
  plumb_spirv_writer *w = x->writer;
  uint32_t type = plumb_spirv_type_id(w, x->type);
  if (x->op == SpvOpConstant) return x->id = write_constant(x, type);
  uint32_t words[2 + MOST_OPERANDS] = {w->extended, (uint32_t)x->literal};
  size_t count = x->op == SpvOpExtInst ? 2 : 0;
  for (int i = 0; i < MOST_OPERANDS && x->operands[i]; i++)
    words[count++] = plumb_spirv_id(x->operands[i]);
  if (x->op == SpvOpCompositeExtract) words[count++] = (uint32_t)x->literal;
  x->id = plumb_spirv_compute(w, x->op, type, count, words);
  if (must_be_exact(x) && !w->omits_no_contraction)
    plumb_spirv_write(w, DECORATIONS, SpvOpDecorate, WORDS(x->id, SpvDecorationNoContraction));
  return x->id;
}

void plumb_spirv_begin(plumb_spirv_writer *w, plumb_arena *arena, SpvMemoryModel model) {
  *w = (plumb_spirv_writer){arena, .once = {arena}};
  for (int i = 0; i < SECTION_COUNT; i++) w->sections[i].arena = arena;
  plumb_spirv_require(w, SpvCapabilityShader);
  if (model == SpvMemoryModelVulkan) {
    plumb_spirv_require(w, SpvCapabilityVulkanMemoryModel);
    plumb_spirv_use_extension(w, "SPV_KHR_vulkan_memory_model");
  }
  w->extended = plumb_spirv_new_id(w);
  write_named(&w->sections[HEADING], SpvOpExtInstImport, WORDS(w->extended), "GLSL.std.450");
  plumb_spirv_write(w, HEADING, SpvOpMemoryModel, WORDS(SpvAddressingModelLogical, model));
}

uint32_t plumb_spirv_begin_function(plumb_spirv_writer *w) {
  uint32_t nothing = plumb_spirv_shared_type(w, SpvOpTypeVoid, 0, NULL);
  uint32_t signature = plumb_spirv_shared_type(w, SpvOpTypeFunction, WORDS(nothing));
  uint32_t function =
      define(w, VARIABLES, SpvOpFunction, nothing, WORDS(SpvFunctionControlMaskNone, signature));
  plumb_spirv_write(w, VARIABLES, SpvOpLabel, WORDS(plumb_spirv_new_id(w)));
  return function;
}

static void move(plumb_text *to, plumb_text *from) {
  plumb_append(to, plumb_string(from), from->length);
  from->length = 0;
}

void plumb_spirv_end_function(plumb_spirv_writer *w) {
  plumb_spirv_write(w, CODE, SpvOpReturn, 0, NULL);
  plumb_spirv_write(w, CODE, SpvOpFunctionEnd, 0, NULL);
  move(&w->sections[FUNCTIONS], &w->sections[VARIABLES]);
  move(&w->sections[FUNCTIONS], &w->sections[CODE]);
}

expression plumb_spirv_builtin(plumb_spirv_writer *w, SpvBuiltIn name, plumb_spirv_type type) {
  uint32_t *variable = dedup_entry(w, SpvOpVariable, name, 0, NULL);
  if (!*variable) {
    *variable = plumb_spirv_variable(w, SpvStorageClassInput, plumb_spirv_type_id(w, type));
    plumb_spirv_write(w, DECORATIONS, SpvOpDecorate, WORDS(*variable, SpvDecorationBuiltIn, name));
    PLUMB_PUSH(w->arena, w->inputs, *variable);
  }
  return plumb_spirv_load(w, type, *variable);
}

uint32_t plumb_spirv_begin_entry(plumb_spirv_writer *w, const char *name, uint32_t threads,
                                 uint32_t callee) {
  uint32_t function = plumb_spirv_begin_function(w);
  uint32_t entry[2 + LONGEST_NAME] = {SpvExecutionModelGLCompute, function};
  write_parts(&w->sections[HEADING], SpvOpEntryPoint, 2 + pack(entry + 2, name), entry,
              w->inputs.count, w->inputs.items);
  plumb_spirv_write(w, MODES, SpvOpExecutionMode,
                    WORDS(function, SpvExecutionModeLocalSize, threads, 1, 1));
  (void)plumb_spirv_compute(w, SpvOpFunctionCall,
                            plumb_spirv_shared_type(w, SpvOpTypeVoid, 0, NULL), WORDS(callee));
  return function;
}

plumb_bytes plumb_spirv_end(plumb_spirv_writer *w) {
  const uint32_t header[HEADER_WORDS] = {SpvMagicNumber, VERSION_1_3, 0, w->last_id + 1, 0};
  plumb_text all = {.arena = w->arena};
  plumb_append(&all, header, sizeof header);
  for (int i = 0; i <= FUNCTIONS; i++) move(&all, &w->sections[i]);
  return (plumb_bytes){memcpy(plumb_need(malloc(all.length)), all.data, all.length), all.length};
}

bool plumb_spirv_declares(plumb_spirv_writer *w, SpvCapability capability) {
  return *dedup_entry(w, SpvOpCapability, capability, 0, NULL);
}
