// file_kinds.c: a table of the marks that files begin with.
#include "support/file_kinds.h"

#include <stdbool.h>
#include <string.h>

#define MARK(offset, bytes) offset, sizeof(bytes) - 1, bytes

static const char compile[] = "compile it with plumb-compile";
static const char to_onnx[] = "export the model to ONNX";
static const char recompile[] = "compile its source with plumb-compile";
static const char unpack[] = "unpack it first";

static const plumb_file_kind onnx = {PLUMB_FILE_SOURCE, "an ONNX model", compile};

static const struct {
  unsigned char offset, length;
  char bytes[20];
  plumb_file_kind kind;  // With no name, it is that of the row before.
} marks[] = {
    {MARK(0, "version https://git"),
     {PLUMB_FILE_POINTER, "a Git LFS pointer", "fetch the file with 'git lfs pull'"}},
    {MARK(0, "\x1f\x8b"), {PLUMB_FILE_STAND_IN, "a gzip archive", unpack}},
    {MARK(0, "\3757zXZ"), {PLUMB_FILE_STAND_IN, "an xz archive", unpack}},
    {MARK(0, "<!"), {PLUMB_FILE_STAND_IN, "a web page", "the download may have failed"}},
    {MARK(0, "<html")},
    {MARK(0, "module"), {PLUMB_FILE_SOURCE, "an MLIR model", compile}},
    {MARK(0, "func.func")},
    {MARK(0, "ML\xefR")},
    {MARK(4, "PLMB"), {PLUMB_FILE_FOREIGN, "a Plumb module", "run it with plumb-run-module"}},
    {MARK(4, "TFL3"),
     {PLUMB_FILE_FOREIGN, "a TensorFlow Lite model",
      PLUMB_USE_EXTRA("tflite") ", or convert it with tosa-converter-for-tflite"}},
    {MARK(4, "ORTM"), {PLUMB_FILE_FOREIGN, "a model in ONNX Runtime's own format", recompile}},
    {MARK(4, "IREE"), {PLUMB_FILE_FOREIGN, "an IREE module (.vmfb)", recompile}},
    {MARK(8, "IREE")},
    {MARK(30, "module.fb")},
    {MARK(0, "PK\3\4"),
     {PLUMB_FILE_FOREIGN, "a zip archive, such as a PyTorch checkpoint",
      "export the model to ONNX, or for a .pt2 " PLUMB_USE_EXTRA("torch")}},
    {MARK(0, "\x80\2\x8a\x0a"), {PLUMB_FILE_FOREIGN, "a PyTorch checkpoint", to_onnx}},
    {MARK(4, "\0\0\0\0{"), {PLUMB_FILE_FOREIGN, "a safetensors file, which has no graph", to_onnx}},
    {MARK(0, "GGUF"), {PLUMB_FILE_FOREIGN, "a GGUF file, which has no graph", to_onnx}},
    {MARK(0, "\x89HDF"), {PLUMB_FILE_FOREIGN, "an HDF5 file, such as a Keras model", to_onnx}},
    {MARK(0, "\x93NUMPY"), {PLUMB_FILE_FOREIGN, "a NumPy array", "give it as an --input"}},
};

// It has no mark, but begins with its small version number, and then its producer or its graph.
static bool is_onnx(const unsigned char *bytes, size_t size) {
  return size > 2 && bytes[0] == 0x08 && bytes[1] >= 3 && bytes[1] < 32 &&
         (bytes[2] == 0x12 || bytes[2] == 0x3a);
}

const plumb_file_kind *plumb_kind_of_file(const void *data, size_t size) {
  if (is_onnx(data, size)) return &onnx;
  const plumb_file_kind *kind = NULL;
  for (size_t i = 0; i < sizeof marks / sizeof *marks; i++) {
    size_t offset = marks[i].offset, length = marks[i].length;
    if (marks[i].kind.name) kind = &marks[i].kind;
    if (size >= offset + length && !memcmp((const char *)data + offset, marks[i].bytes, length))
      return kind;
  }
  return NULL;
}
