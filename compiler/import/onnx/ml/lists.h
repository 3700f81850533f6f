// lists.h: the long lists in which ai.onnx.ml keeps a model's parameters, as attributes.
#ifndef PLUMB_IMPORT_ONNX_ML_LISTS_H
#define PLUMB_IMPORT_ONNX_ML_LISTS_H

#include "import/onnx/node.h"

typedef struct ml_list {
  const char *name;  // Of the attribute.
  plumb_type type;   // PLUMB_NO_TYPE if the node has none.
  size_t count;
  const void *data;
} ml_list;

// The numbers in an attribute that is a list or a tensor. `names` are separated by spaces, and at
// most one of those attributes may hold any.
ml_list plumb_ml_list(const onnx_node *node, const char *names);
// The same, refused unless it has `count` numbers.
ml_list plumb_ml_list_of(const onnx_node *node, const char *names, size_t count);
// The same, but it may also be empty.
ml_list plumb_ml_optional_list_of(const onnx_node *node, const char *names, size_t count);

double plumb_ml_real(const ml_list *list, size_t index);
int64_t plumb_ml_integer(const onnx_node *node, const ml_list *list, size_t index);
// An entry that must be from 0 to limit - 1.
size_t plumb_ml_index(const onnx_node *node, const ml_list *list, size_t index, size_t limit);

// The list as a tensor of rank 1, cast to `type`.
MlirValue plumb_ml_tensor(plumb_builder *b, ml_list list, plumb_type type);
// A constant of rank 1 that holds the numbers, which are integers or reals as `type` is.
MlirValue plumb_ml_table(plumb_builder *b, plumb_type type, size_t count,
                         const plumb_number *numbers);
// A zeroed array whose size comes from the model.
plumb_number *plumb_ml_numbers(plumb_builder *b, size_t rows, size_t columns);

#endif
