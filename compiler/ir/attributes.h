// attributes.h: the attributes of our operations, as C values.
//
// Each attribute NAME in the .td files has these, where the last two suit its kind:
//   plumb_has_NAME(op)     whether the operation has it
//   plumb_NAME_attr(op)    the attribute itself. It is interned, and so serves as a key
//   plumb_get_NAME(op)     its value. One that is absent reads as 0, NULL, "" or an empty list
//   plumb_set_NAME(b, op, value)
#ifndef PLUMB_IR_ATTRIBUTES_H
#define PLUMB_IR_ATTRIBUTES_H

#include "ir/tensor/tensor.h"
#include "program/instructions.h"

typedef struct plumb_dims {
  size_t count;
  const plumb_dim *items;
} plumb_dims;

MlirAttribute plumb_dims_attribute(plumb_builder *b, size_t count, const plumb_dim *dims);
plumb_dims plumb_dims_in(MlirAttribute attribute);  // Empty for a null attribute.
const char *plumb_string_in(MlirAttribute attribute);

// By name, for code that is generic over attributes, and for operations of other dialects.
MlirAttribute plumb_get(MlirOperation op, const char *name);
void plumb_set(MlirOperation op, const char *name, MlirAttribute value);
const char *plumb_get_string(MlirOperation op, const char *name);
void plumb_set_string(MlirOperation op, const char *name, const char *value);
plumb_dims plumb_get_dims(MlirOperation op, const char *name);
void plumb_set_dims(plumb_builder *b, MlirOperation op, const char *name, size_t count,
                    const plumb_dim *dims);
plumb_dim plumb_get_dim(MlirOperation op, const char *name);
void plumb_set_dim(plumb_builder *b, MlirOperation op, const char *name, plumb_dim dim);
int64_t plumb_get_int(MlirOperation op, const char *name);
void plumb_set_int(plumb_builder *b, MlirOperation op, const char *name, int64_t value);
// Gives `to` each attribute of `from` that its own kind of operation declares.
void plumb_copy_attributes(plumb_builder *b, MlirOperation to, MlirOperation from);

#define PLUMB_COMMON_ACCESSORS(name)                                  \
  static inline MlirAttribute plumb_##name##_attr(MlirOperation op) { \
    return plumb_get(op, #name);                                      \
  }                                                                   \
  static inline bool plumb_has_##name(MlirOperation op) { return plumb_get(op, #name).ptr; }
#define PLUMB_DIM_ACCESSORS(name)                                                                 \
  PLUMB_COMMON_ACCESSORS(name)                                                                    \
  static inline plumb_dim plumb_get_##name(MlirOperation op) { return plumb_get_dim(op, #name); } \
  static inline void plumb_set_##name(plumb_builder *b, MlirOperation op, plumb_dim x) {          \
    plumb_set_dim(b, op, #name, x);                                                               \
  }
#define PLUMB_DIMS_ACCESSORS(name)                                                      \
  PLUMB_COMMON_ACCESSORS(name)                                                          \
  static inline plumb_dims plumb_get_##name(MlirOperation op) {                         \
    return plumb_get_dims(op, #name);                                                   \
  }                                                                                     \
  static inline void plumb_set_##name(plumb_builder *b, MlirOperation op, size_t count, \
                                      const plumb_dim *x) {                             \
    plumb_set_dims(b, op, #name, count, x);                                             \
  }
#define PLUMB_INT_ACCESSORS(name)                                                               \
  PLUMB_COMMON_ACCESSORS(name)                                                                  \
  static inline int64_t plumb_get_##name(MlirOperation op) { return plumb_get_int(op, #name); } \
  static inline void plumb_set_##name(plumb_builder *b, MlirOperation op, int64_t x) {          \
    plumb_set_int(b, op, #name, x);                                                             \
  }
#define PLUMB_TEXT_ACCESSORS(name)                                       \
  PLUMB_COMMON_ACCESSORS(name)                                           \
  static inline const char *plumb_get_##name(MlirOperation op) {         \
    return plumb_get_string(op, #name);                                  \
  }                                                                      \
  static inline void plumb_set_##name(MlirOperation op, const char *x) { \
    plumb_set_string(op, #name, x);                                      \
  }
#define PLUMB_INTS_ACCESSORS PLUMB_DIMS_ACCESSORS
#define PLUMB_INPUT_DIM_ACCESSORS PLUMB_DIM_ACCESSORS
#define PLUMB_INPUT_DIMS_ACCESSORS PLUMB_DIMS_ACCESSORS
#define PLUMB_NAME_ACCESSORS PLUMB_TEXT_ACCESSORS
// The values of these are read by the functions below, and by those of ir/tensor/constants.h.
#define PLUMB_AXES_ACCESSORS PLUMB_COMMON_ACCESSORS
#define PLUMB_TEXTS_ACCESSORS PLUMB_COMMON_ACCESSORS
#define PLUMB_CHOICE_ACCESSORS PLUMB_COMMON_ACCESSORS
#define PLUMB_DATA_ACCESSORS PLUMB_COMMON_ACCESSORS
#define PLUMB_REALS_ACCESSORS PLUMB_COMMON_ACCESSORS
#include <op_accessors.inc>

plumb_axes plumb_get_axes(MlirOperation op);
void plumb_set_axes(plumb_builder *b, MlirOperation op, plumb_axes axes);
plumb_fn plumb_get_fn(plumb_builder *b, MlirOperation op);  // PLUMB_FN_COUNT if there is none.
void plumb_set_fn(MlirOperation op, plumb_fn fn);
plumb_buffer_kind plumb_get_buffer_kind(MlirValue buffer);
void plumb_set_buffer_kind(MlirOperation op, plumb_buffer_kind kind);
bool plumb_has_known_buffer_kind(MlirOperation op);
plumb_window plumb_get_window(MlirOperation conv);
// The strided view of a view, load, index or store operation.
plumb_view plumb_get_view(plumb_builder *b, MlirOperation op);
// Whether its strides, offset and padding are all static.
bool plumb_has_static_attributes(MlirOperation op);

#endif
