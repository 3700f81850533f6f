// header.c: the header of a standalone object. A model's names may hold anything, so they appear
// only inside string literals, never as identifiers or in comments.
#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "ir/tensor/entry.h"
#include "module/header.h"
#include "object/standalone.h"

// A type that C lacks is passed as its bits, and a complex number as two parts.
static const char *const c_types[] = {
    [PLUMB_BOOL] = "uint8_t", [PLUMB_I8] = "int8_t",     [PLUMB_I16] = "int16_t",
    [PLUMB_I32] = "int32_t",  [PLUMB_I64] = "int64_t",   [PLUMB_U8] = "uint8_t",
    [PLUMB_U16] = "uint16_t", [PLUMB_U32] = "uint32_t",  [PLUMB_U64] = "uint64_t",
    [PLUMB_F16] = "uint16_t", [PLUMB_BF16] = "uint16_t", [PLUMB_F32] = "float",
    [PLUMB_F64] = "double",
};

typedef struct header {
  plumb_builder *b;
  plumb_text text;
  const char *prefix;  // Of macros.
  int64_t capacity;
} header;

static const char *in_capitals(plumb_arena *arena, const char *name) {
  char *capitals = plumb_format(arena, "%s", name);
  for (char *c = capitals; *c; c++)
    if (*c >= 'a' && *c <= 'z') *c += 'A' - 'a';
  return capitals;
}

// Octal escapes end after three digits, whatever follows. A '?' could begin a trigraph.
static void define_text(header *h, const char *name, const char *value) {
  plumb_print(&h->text, "#define %s_%s \"", h->prefix, name);
  for (const unsigned char *c = (const unsigned char *)value; *c; c++) {
    if (*c >= ' ' && *c <= '~' && !strchr("\"\\?", *c)) plumb_append(&h->text, c, 1);
    else plumb_print(&h->text, "\\%03o", *c);
  }
  plumb_print(&h->text, "\"\n");
}

static void define_number(header *h, const char *name, uint64_t value) {
  plumb_print(&h->text, "#define %s_%s %" PRIu64 "\n", h->prefix, name, value);
}

// Nine digits give an f32 back exactly.
static void define_quantization(header *h, const plumb_quantization *q) {
  plumb_print(&h->text, "#define %s_SCALE %.8ef\n", h->prefix, (double)(float)q->scale);
  plumb_print(&h->text, "#define %s_ZERO_POINT (%.0f)\n", h->prefix, q->zero_point);
}

static void define_tensor(header *h, const plumb_routine *routine, bool is_result, size_t index) {
  const plumb_module_function *f = routine->function;
  const plumb_module_tensor *tensor = is_result ? &f->results[index] : &f->inputs[index];
  const char *outer = h->prefix;
  h->prefix =
      plumb_format(h->text.arena, "%s_%s_%zu", outer, is_result ? "RESULT" : "INPUT", index);
  plumb_print(&h->text, "\n");
  define_text(h, "NAME", tensor->name);
  define_text(h, "TYPE", plumb_type_name(tensor->type));
  define_number(h, "RANK", tensor->rank);
  uint64_t count = plumb_part_type(tensor->type) == tensor->type ? 1 : 2;
  for (size_t i = 0; i < tensor->rank; i++) {
    int64_t declared = tensor->dimensions[i].value;
    uint64_t size = (uint64_t)(declared < 0 ? h->capacity : declared);
    define_number(h, plumb_format(h->text.arena, "DIM_%zu", i), size);
    count *= size;
  }
  define_number(h, "COUNT", count);
  const plumb_quantization *q =
      plumb_quantization_of(h->b, routine->source, is_result, tensor->name);
  if (q && isfinite((float)q->scale)) define_quantization(h, q);
  h->prefix = outer;
}

static void define_failures(header *h, const plumb_module_program *program) {
  for (size_t i = 0; i < program->message_count; i++) {
    if (!i) plumb_print(&h->text, "\n");
    define_text(h, plumb_format(h->text.arena, "FAILURE_%zu", i + 1), program->messages[i].text);
  }
}

// The routines call no library, so the header has the few lines that put numbers into a message.
// They follow plumb_fail_check in the runtime.
static const char formatter[] =
    "\nstatic inline void %s_plumb_format(const char *message, const unsigned char *values,\n"
    "    char *text, size_t size) {\n"
    "  size_t length = 0;\n"
    "  while (*message) {\n"
    "    char piece[21];\n"
    "    size_t count = 0, i;\n"
    "    if (message[0] == '{' && message[1] == '{' && message[2] == '}') {\n"
    "      piece[count++] = '}';\n"
    "      piece[count++] = '{';\n"
    "      message += 3;\n"
    "    } else if (message[0] == '{' && message[1] == '}') {\n"
    "      uint64_t value = 0, rest;\n"
    "      for (i = 0; i < 8; i++) value |= (uint64_t)*values++ << 8 * i;\n"
    "      rest = value >> 63 ? 0 - value : value;\n"
    "      do piece[count++] = (char)('0' + rest %% 10); while (rest /= 10);\n"
    "      if (value >> 63) piece[count++] = '-';\n"
    "      message += 2;\n"
    "    } else {\n"
    "      piece[count++] = *message++;\n"
    "    }\n"
    "    while (count && length + 1 < size) text[length++] = piece[--count];\n"
    "  }\n"
    "  if (size) text[length] = 0;\n"
    "}\n";

static void define_explanation(header *h, const char *object, const plumb_routine *routine) {
  plumb_print(&h->text,
              "\nstatic inline void %s_explain(int status, const void *arena, char *text, "
              "size_t size) {\n"
              "  const unsigned char *start = (const unsigned char *)arena;\n"
              "  const char *message = status ? \"the inputs make a size too large\" : \"\";\n",
              routine->prefix);
  if (routine->function->state_symbol_count)
    plumb_print(&h->text,
                "  if (status == %d) message = \"the state is full\";\n"
                "  if (status == %d) message = \"it reads a variable that has no value yet\";\n",
                PLUMB_ROUTINE_STATE_FULL, PLUMB_ROUTINE_UNDEFINED);
  for (size_t i = 1; i <= routine->program->message_count; i++)
    plumb_print(&h->text, "  if (status == %zu) message = %s_FAILURE_%zu;\n", i, h->prefix, i);
  plumb_print(&h->text,
              "  start += (0 - (uintptr_t)arena) %% %" PRIu64
              ";\n"
              "  %s_plumb_format(message, start, text, size);\n}\n",
              routine->alignment, object);
}

static const char *c_type(const plumb_module_tensor *tensor) {
  return c_types[plumb_part_type(tensor->type)];
}

static void declare_routine(header *h, const char *object, const plumb_routine *routine) {
  const plumb_module_function *f = routine->function;
  h->prefix = in_capitals(h->text.arena, routine->prefix);
  plumb_print(&h->text, "\n");
  define_text(h, "FUNCTION", f->name);
  define_number(h, "ARENA_SIZE", routine->arena_size);
  for (size_t i = 0; i < f->input_count; i++) define_tensor(h, routine, false, i);
  for (size_t i = 0; i < f->result_count; i++) define_tensor(h, routine, true, i);
  for (size_t i = 0; i < f->symbol_count; i++)
    define_text(h, plumb_format(h->text.arena, "SIZE_%zu_NAME", i), f->symbols[i]);
  define_failures(h, routine->program);
  plumb_print(&h->text, "\nint %s_run(void *arena", routine->prefix);
  if (f->state_symbol_count) plumb_print(&h->text, ", %s_state *state", object);
  for (size_t i = 0; i < f->symbol_count; i++) plumb_print(&h->text, ", int64_t size_%zu", i);
  for (size_t i = 0; i < f->input_count; i++)
    plumb_print(&h->text, ",\n    const %s *input_%zu", c_type(&f->inputs[i]), i);
  for (size_t i = 0; i < f->result_count; i++)
    plumb_print(&h->text, ",\n    %s *result_%zu", c_type(&f->results[i]), i);
  plumb_print(&h->text, ");\n");
  if (routine->has_seed) plumb_print(&h->text, "\nvoid %s_seed(uint64_t seed);\n", routine->prefix);
}

static void define_origin(header *h, const plumb_module_description *module) {
  plumb_text features = {.arena = h->text.arena};
  for (size_t i = 0; i < module->variants->feature_count; i++)
    if (!plumb_is_program_feature(module->variants->features[i]))
      plumb_print(&features, "%s%s", i ? " " : "", module->variants->features[i]);
  define_text(h, "SOURCE", module->source_name);
  define_text(h, "SOURCE_HASH", module->source_hash);
  define_text(h, "CPU", module->variants->name);
  define_text(h, "CPU_FEATURES", plumb_string(&features));
}

static void declare_state(header *h, const plumb_module_description *module,
                          const plumb_routine *first) {
  size_t count = module->variable_count, words = first->state->size / sizeof(int64_t) - count;
  plumb_print(
      &h->text,
      "\n// All zeros is a new state, and assignment copies one. A cache holds up to\n"
      "// STATE_CAPACITY positions, and lowering its length truncates it. An input that\n"
      "// grows with the caches has its largest DIM and COUNT here, and its size is an argument.\n"
      "// A run returns %d if the state is full, and leaves it as it was whenever it fails.\n"
      "typedef struct %s_state {\n"
      "  int64_t lengths[%zu];  // For a variable that is no cache, whether it is set.\n"
      "  int64_t values[%zu];\n"
      "} %s_state;\n",
      PLUMB_ROUTINE_STATE_FULL, first->prefix, count, words ? words : 1, first->prefix);
  define_number(h, "STATE_CAPACITY", (uint64_t)h->capacity);
  define_number(h, "VARIABLE_COUNT", count);
  for (size_t i = 0; i < count; i++)
    define_text(h, plumb_format(h->text.arena, "VARIABLE_%zu_NAME", i), module->variables[i].name);
}

static const char introduction[] =
    "// Written by Plumb " PLUMB_VERSION
    ", with the object file of the same name.\n"
    "//\n"
    "// A run function needs a processor with CPU_FEATURES, in its default floating-point mode.\n"
    "// The arena is ARENA_SIZE bytes of any alignment and contents, one for each thread.\n"
    "// A tensor is COUNT elements, dense and row-major. The arena and the results overlap "
    "nothing.\n"
    "// An element q of one that is quantised stands for (q - ZERO_POINT) * SCALE.\n"
    "// It returns 0, or N if the inputs break the condition FAILURE_N, or -1 if they make a size\n"
    "// overflow. An explain function then writes the sentence, with the values at fault, from "
    "the\n"
    "// arena as the run left it. A seed function, which a model with random operators has, makes "
    "the\n"
    "// draws of later runs repeatable; no run may be in progress.\n";

const char *plumb_declare_routines(plumb_builder *b, const plumb_module_description *module,
                                   const plumb_routine *routines) {
  header h = {
      b, {.arena = b->arena}, in_capitals(b->arena, routines->prefix), routines->state->capacity};
  plumb_print(
      &h.text,
      "%s#ifndef %s_PLUMB_H\n#define %s_PLUMB_H\n\n#include <stddef.h>\n#include <stdint.h>\n\n",
      introduction, h.prefix, h.prefix);
  plumb_print(&h.text, "#ifdef __cplusplus\nextern \"C\" {\n#endif\n\n");
  define_origin(&h, module);
  if (module->variable_count) declare_state(&h, module, routines);
  plumb_print(&h.text, formatter, routines->prefix);
  for (size_t i = 0; i < module->function_count; i++) {
    declare_routine(&h, routines->prefix, &routines[i]);
    define_explanation(&h, routines->prefix, &routines[i]);
  }
  plumb_print(&h.text, "\n#ifdef __cplusplus\n}\n#endif\n#endif\n");
  return plumb_string(&h.text);
}
