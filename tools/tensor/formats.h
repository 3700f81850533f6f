// Tensor file formats. `what` names the file in the sentence of a failure. A tensor that is read
// may borrow the bytes.
#ifndef PLUMB_TOOLS_TENSOR_FORMATS_H
#define PLUMB_TOOLS_TENSOR_FORMATS_H

#include <plumb/runtime.h>
#include <stdio.h>

#include "cli/input.h"

typedef struct tool_named_tensor {
  const char *name;  // NULL if it has none.
  plumb_tensor tensor;
} tool_named_tensor;

typedef struct tool_tensors {
  tool_named_tensor *items;
  size_t count;
} tool_tensors;

void tool_tensors_add(tool_tensors *list, const char *name, plumb_tensor tensor);

// Every tensor in a .npy, .npz or ONNX .pb file, whichever the content is.
tool_tensors tool_read_tensors(const char *path);
// Gives a tensor that has its type and shape exactly these bytes.
void tool_read_raw(tool_bytes bytes, plumb_tensor *tensor, const char *path);

// Writes .npy or ONNX .pb if `path` ends that way, and otherwise the raw bytes.
void tool_write_tensor(FILE *stream, const char *path, const char *name,
                       const plumb_tensor *tensor);

// NumPy has no bf16. It is stored as two-byte records ("V2"), as the ml_dtypes package does.
bool tool_is_npy(tool_bytes bytes);
plumb_tensor tool_read_npy(tool_bytes *bytes, const char *what);  // Advances past one array.
void tool_write_npy(FILE *stream, const plumb_tensor *tensor);

bool tool_is_npz(tool_bytes bytes);
tool_tensors tool_read_npz(tool_bytes bytes, const char *what);

tool_named_tensor tool_read_onnx_tensor(tool_bytes bytes, const char *what);
void tool_write_onnx_tensor(FILE *stream, const char *name, const plumb_tensor *tensor);

// For the readers: say what a file is that holds no tensors.
_Noreturn void tool_refuse_file(tool_bytes bytes, const char *path);
// Take bytes, or a little-endian integer, from the front, or fail as truncated.
tool_bytes tool_take(tool_bytes *bytes, uint64_t length, const char *what);
uint64_t tool_take_integer(tool_bytes *bytes, size_t length, const char *what);

#endif
