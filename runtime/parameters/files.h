// files.h: parameter files, which hold tensors by name: safetensors, GGUF and IREE's IRPA. The
// runtime reads them when it opens a module, and the compiler when it embeds them. A file is
// untrusted: its index is checked against its length, and takes memory in proportion to that.
#ifndef PLUMB_PARAMETERS_FILES_H
#define PLUMB_PARAMETERS_FILES_H

#include "module/description.h"
#include "module/source.h"
#include "support/heap.h"

// How much a file says of a tensor.
typedef enum plumb_stored_form {
  PLUMB_STORED_TYPED,    // Its type and its shape.
  PLUMB_STORED_GGUF,     // The same, but leading axes of size 1 may have been dropped.
  PLUMB_STORED_BLOCKS,   // It is GGUF's quantised blocks, which a model takes as bytes.
  PLUMB_STORED_UNTYPED,  // Only its length.
} plumb_stored_form;

enum { PLUMB_LONGEST_PATTERN = 16 };

typedef struct plumb_stored_tensor {
  const char *name;
  plumb_stored_form form;
  plumb_type type;        // PLUMB_NO_TYPE if Plumb has no such type.
  const char *type_name;  // As the file's format spells it.
  const uint64_t *shape;
  size_t rank;
  uint64_t offset, size;  // In the file.
  // A splat has no bytes in the file. It repeats a pattern, whose length divides its size.
  unsigned char pattern[PLUMB_LONGEST_PATTERN];
  size_t pattern_length;
  struct plumb_stored_tensor *previous;  // In the order of the file.
} plumb_stored_tensor;

typedef struct plumb_parameter_file {
  const char *scope, *path;  // A file whose scope is "" serves every scope.
  plumb_module_reader source;
  const plumb_stored_tensor **tensors;  // Sorted by name.
  size_t tensor_count;
} plumb_parameter_file;

typedef struct plumb_parameter_files {
  plumb_parameter_file *items;
  size_t count;
} plumb_parameter_files;

// Sets the scope and the path from "[SCOPE=]PATH". A scope holds no slash, so "./a=b" is a path.
plumb_status plumb_name_parameter_file(plumb_parameter_file *file, const char *text,
                                       plumb_heap_arena *arena, plumb_error *error);
// Lists the tensors in the file's `source`. The format is detected from the content.
plumb_status plumb_index_parameter_file(plumb_parameter_file *file, plumb_heap_arena *arena,
                                        plumb_error *error);

typedef struct plumb_found_parameter {
  const plumb_parameter_file *file;
  const plumb_stored_tensor *tensor;  // NULL if no file has it.
} plumb_found_parameter;

// Takes the first file of the parameter's scope that has its name, or else the first with no scope.
// Refuses a tensor of another type or shape, and with `is_required` one that is missing.
plumb_status plumb_find_parameter(plumb_parameter_files files, const plumb_module_parameter *wanted,
                                  bool is_required, plumb_found_parameter *out, plumb_error *error);
// `to` has room for the tensor's size.
plumb_status plumb_read_parameter(plumb_found_parameter found, void *to, plumb_error *error);

// A tensor of that type and shape, with no data. Its size is SIZE_MAX if they are not valid.
plumb_tensor plumb_static_tensor(plumb_type type, const plumb_module_dimension *dimensions,
                                 size_t rank);
// The safetensors format's name for a type, or NULL if it has none.
const char *plumb_safetensors_dtype(plumb_type type);

#endif
