#define _GNU_SOURCE  // For memmem.
#include "import/format.h"

#include <string.h>

#include "import/syntax/parse.h"

#define MAGIC(offset, bytes) offset, sizeof(bytes) - 1, bytes

// Files that people mistake for a model that Plumb reads.
static const struct {
  size_t offset, length;
  const char *bytes, *what;
} foreign_files[] = {
    {MAGIC(0, "version https://git-lfs"), "a Git LFS pointer; fetch the model with 'git lfs pull'"},
    {MAGIC(4, "PLMB"), "a Plumb module, which is already compiled"},
    {MAGIC(4, "TFL3"), "a TensorFlow Lite model; convert it with tosa-converter-for-tflite"},
    {MAGIC(4, "ORTM"), "in ONNX Runtime's own format; use the .onnx file that it was made from"},
    {MAGIC(4, "IREE"), "an IREE module (.vmfb), which is already compiled"},
    {MAGIC(8, "IREE"), "an IREE module (.vmfb), which is already compiled"},
    {MAGIC(30, "module.fb"), "an IREE module (.vmfb), which is already compiled"},
    {MAGIC(0, "PK\3\4"), "a zip archive, such as a PyTorch checkpoint; export the model to ONNX"},
    {MAGIC(0, "\x80\2\x8a\x0a"), "a PyTorch checkpoint; export the model to ONNX"},
    {MAGIC(4, "\0\0\0\0{"), "a safetensors file, which has weights but no graph"},
    {MAGIC(0, "GGUF"), "a GGUF file, which has weights but no graph"},
    {MAGIC(0, "\x89HDF"), "an HDF5 file, such as a Keras model; convert it to ONNX"},
    {MAGIC(0, "\x93NUMPY"), "a NumPy array, not a model"},
    {MAGIC(0, "\x1f\x8b"), "compressed with gzip; unpack it first"},
    {MAGIC(0, "\3757zXZ"), "compressed with xz; unpack it first"},
    {MAGIC(0, "<!"), "a web page, not a model; the download may have failed"},
    {MAGIC(0, "<html"), "a web page, not a model; the download may have failed"},
};

// The dialects of MLIR text, by how their operations' names begin.
static const struct {
  const char *prefix;
  plumb_model_format format;
  const char *refused;
} dialects[] = {
    {"onnx.", PLUMB_FORMAT_TORCH_ONNX}, {"stablehlo.", PLUMB_FORMAT_STABLEHLO},
    {"chlo.", PLUMB_FORMAT_STABLEHLO},  {"vhlo.", PLUMB_FORMAT_STABLEHLO},
    {"mhlo.", PLUMB_FORMAT_STABLEHLO},  {"tosa.", PLUMB_FORMAT_TOSA},
    {"linalg.", .refused = "linalg"},   {"torch.aten.", .refused = "Torch ATen"},
};

static void refuse_foreign_file(plumb_builder *b, plumb_bytes model) {
  for (size_t i = 0; i < PLUMB_COUNT(foreign_files); i++) {
    size_t offset = foreign_files[i].offset, length = foreign_files[i].length;
    if (model.size >= offset + length &&
        !memcmp((const char *)model.data + offset, foreign_files[i].bytes, length))
      plumb_refuse(b, "the file is %s", foreign_files[i].what);
  }
}

// An ONNX file begins with control characters: the numbers and lengths of its first fields.
static bool is_text(plumb_bytes model) {
  const unsigned char *bytes = model.data;
  for (size_t i = 0; i < model.size && i < 256; i++)
    if (bytes[i] < ' ' && bytes[i] != '\t' && bytes[i] != '\n' && bytes[i] != '\r') return false;
  return true;
}

static plumb_model_format detect_dialect(plumb_builder *b, plumb_bytes model) {
  bool torch_types = false, has_function = false;
  plumb_scanner scanner = plumb_scan_text(model);
  for (plumb_token token; (token = plumb_next_token(&scanner)).length;) {
    torch_types |= plumb_token_is(token, "!torch.vtensor");
    has_function |= plumb_token_is(token, "func.func") || plumb_token_is(token, "\"func.func\"");
    if (*token.start == '"') token = (plumb_token){token.start + 1, token.length - 1};
    for (size_t i = 0; i < PLUMB_COUNT(dialects); i++) {
      if (!plumb_token_begins(token, dialects[i].prefix)) continue;
      if (!dialects[i].refused) return dialects[i].format;
      plumb_unsupported(
          b, "the file is %s text, and Plumb reads ONNX, torch-ONNX, StableHLO, MHLO and TOSA",
          dialects[i].refused);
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
    plumb_unsupported(
        b,
        "the file is versioned StableHLO bytecode; turn it into text with: python -c \"import sys; "
        "from jax.extend.mlir import deserialize_portable_artifact as d, ir; "
        "print(d(sys.stdin.buffer.read(), ir.Context()))\" < MODEL > model.mlir");
  plumb_unsupported(b, "the file is MLIR bytecode, and Plumb reads that only for TOSA");
}

plumb_model_format plumb_detect_format(plumb_builder *b, plumb_bytes model) {
  if (!model.size) plumb_refuse(b, "the file is empty");
  refuse_foreign_file(b, model);
  if (plumb_is_bytecode(model)) return detect_bytecode(b, model);
  return is_text(model) ? detect_dialect(b, model) : PLUMB_FORMAT_ONNX;
}
