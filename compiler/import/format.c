#define _GNU_SOURCE  // For memmem.
#include "import/format.h"

#include <string.h>

#include "import/syntax/parse.h"
#include "ir/text/text.h"
#include "support/file_kinds.h"
#include "support/utf16.h"

#define USE_JAX_EXTRA PLUMB_USE_EXTRA("jax")
#define USE_TURBINE_EXTRA PLUMB_USE_EXTRA("turbine")
#define TORCH_TO_STABLEHLO                                                                       \
  "torch-mlir-opt --pass-pipeline='builtin.module(torchdynamo-export-to-torch-backend-pipeline," \
  "torch-backend-to-stablehlo-backend-pipeline)'"

// The dialects of MLIR text, by how their operations' names begin.
static const struct {
  const char *prefix;
  plumb_model_format format;
  const char *refusal;
} dialects[] = {
    {"onnx.", PLUMB_FORMAT_TORCH_ONNX},
    {"stablehlo.", PLUMB_FORMAT_STABLEHLO},
    {"chlo.", PLUMB_FORMAT_STABLEHLO},
    {"vhlo.", PLUMB_FORMAT_STABLEHLO},
    {"mhlo.", PLUMB_FORMAT_STABLEHLO},
    {"tosa.", PLUMB_FORMAT_TOSA},
    {"linalg.",
     .refusal = "the file is linalg text, which is already lowered past the operations that Plumb "
                "reads; give the ONNX, StableHLO or TOSA that it came from, or convert the Torch "
                "text that it came from with: " TORCH_TO_STABLEHLO " TORCH_MODEL -o model.mlir"},
    {"torch.aten.", .refusal = "the file is Torch ATen text; " USE_TURBINE_EXTRA
                               ", or convert it with: " TORCH_TO_STABLEHLO " MODEL -o model.mlir"},
};

static void refuse_foreign_file(plumb_builder *b, plumb_bytes model) {
  const plumb_file_kind *kind = plumb_kind_of_file(model.data, model.size);
  if (kind && kind->role != PLUMB_FILE_SOURCE)
    plumb_refuse(b, "the file is %s; %s", kind->name, kind->remedy);
}

// This flatbuffer has no mark. It begins with a small offset, and holds portable bytecode.
static void refuse_jax_export(plumb_builder *b, plumb_bytes model) {
  static const char producer[] = "StableHLO_v";
  if (model.size > 4 && !memcmp((const char *)model.data + 1, "\0\0\0", 3) &&
      memmem(model.data, model.size, producer, strlen(producer)))
    plumb_unsupported(b, "the file is a serialised jax.export.Exported; " USE_JAX_EXTRA);
}

// An ONNX file begins with control characters: the numbers and lengths of its first fields.
static bool is_text(plumb_bytes model) {
  const unsigned char *bytes = model.data;
  for (size_t i = 0; i < model.size && i < 256; i++)
    if (bytes[i] < ' ' && bytes[i] != '\t' && bytes[i] != '\n' && bytes[i] != '\r') return false;
  return true;
}

// Empty unless the token may be an operation. Attributes and locations are named like them too.
static plumb_token operation_name(plumb_token before, plumb_token token, plumb_token after) {
  bool is_string = *token.start == '"';
  bool may_be = is_string ? plumb_token_is(after, "(") : !plumb_token_is(after, "=");
  if (!may_be || plumb_token_is(before, "(") || plumb_token_is(before, "<"))
    return (plumb_token){0};
  return (plumb_token){token.start + is_string, token.length - is_string};
}

static plumb_model_format detect_dialect(plumb_builder *b, plumb_bytes model) {
  bool torch_types = false, has_function = false;
  plumb_scanner scanner = plumb_scan_text(model);
  for (plumb_token token, before = {0}; (token = plumb_next_token(&scanner)).length;
       before = token) {
    torch_types |= plumb_token_is(token, "!torch.vtensor");
    has_function |= plumb_token_is(token, "func.func") || plumb_token_is(token, "\"func.func\"") ||
                    plumb_token_is(token, "util.func");
    plumb_token name = operation_name(before, token, plumb_peek_token(scanner));
    for (size_t i = 0; i < PLUMB_COUNT(dialects); i++) {
      if (!plumb_token_begins(name, dialects[i].prefix)) continue;
      if (!dialects[i].refusal) return dialects[i].format;
      plumb_unsupported(b, "%s", dialects[i].refusal);
    }
  }
  if (torch_types) return PLUMB_FORMAT_TORCH_ONNX;
  if (has_function) return PLUMB_FORMAT_STABLEHLO;  // It may only pass its arguments on.
  plumb_refuse(b, "the file is text, but not a model in torch-ONNX, StableHLO, MHLO or TOSA");
}

// Bytecode names each of its dialects in a string that ends in a zero.
static bool names_dialect(plumb_bytes model, const char *name) {
  return memmem(model.data, model.size, name, strlen(name) + 1) != NULL;
}

static plumb_model_format detect_bytecode(plumb_builder *b, plumb_bytes model) {
  if (names_dialect(model, "tosa") && !names_dialect(model, "vhlo")) return PLUMB_FORMAT_TOSA;
  if (names_dialect(model, "vhlo"))
    plumb_unsupported(b, "the file is versioned StableHLO bytecode; " USE_JAX_EXTRA
                         ", or turn it into text with: python -c \"import sys; "
                         "from jax.extend.mlir import deserialize_portable_artifact as d, ir; "
                         "print(d(sys.stdin.buffer.read(), ir.Context()))\" < MODEL > model.mlir");
  plumb_unsupported(
      b, "the file is MLIR bytecode that is damaged or is not TOSA; give other dialects as text");
}

plumb_bytes plumb_decoded_model(plumb_builder *b, plumb_bytes file) {
  static const char utf8_mark[] = "\xef\xbb\xbf";
  size_t mark = strlen(utf8_mark);
  if (file.size >= mark && memcmp(file.data, utf8_mark, mark) == 0)
    return (plumb_bytes){.data = (const char *)file.data + mark, .size = file.size - mark};
  if (!plumb_has_utf16_mark(file.data, file.size)) return file;
  char *utf8 = PLUMB_NEW(b->arena, char, plumb_utf8_capacity(file.size));
  plumb_bytes text = {.data = utf8};
  if (!plumb_utf16_to_utf8(file.data, file.size, utf8, &text.size) || !is_text(text))
    plumb_refuse(b,
                 "the file begins like UTF-16 text, but is not; PowerShell's '>' does that to a "
                 "binary file, so have it written with -o");
  return text;
}

plumb_model_format plumb_detect_format(plumb_builder *b, plumb_bytes model) {
  if (!model.size) plumb_refuse(b, "the file is empty");
  refuse_foreign_file(b, model);
  refuse_jax_export(b, model);
  if (plumb_is_bytecode(model)) return detect_bytecode(b, model);
  if (plumb_is_ir_text(model)) return PLUMB_FORMAT_IR;
  return is_text(model) ? detect_dialect(b, model) : PLUMB_FORMAT_ONNX;
}
