// constants.h: the bytes behind constants, and computing on them at compile time.
#ifndef PLUMB_IR_TENSOR_CONSTANTS_H
#define PLUMB_IR_TENSOR_CONSTANTS_H

#include "ir/tensor/tensor.h"

// The elements of a constant. Small ones are interned, so equal ones are one attribute.
typedef struct plumb_blob {
  plumb_type type;
  int64_t count;
  const void *data;  // NULL only in IR that was parsed from text with its weights elided.
  void *owned;  // From malloc: freed with the one operation that holds it, to bound peak memory.
} plumb_blob;

plumb_blob *plumb_get_blob(MlirOperation op);
void plumb_release_constant(plumb_builder *b, MlirOperation op);        // Frees what it owns.
void plumb_release_constants_in(plumb_builder *b, MlirOperation root);  // At any depth.
// To be called before it is cloned: neither copy may then free the elements, so the arena does.
void plumb_share_constant(MlirOperation op);
MlirAttribute plumb_blob_attribute(plumb_builder *b, plumb_blob blob);
const plumb_blob *plumb_blob_in(MlirAttribute attribute);
// More than PLUMB_MAX_MATRIX_ELEMENTS values are not copied, and must outlive the builder.
void plumb_set_reals(plumb_builder *b, MlirOperation op, const char *name, size_t count,
                     const double *values);
// The matrix of a `transform`, which has few elements.
enum { PLUMB_MAX_MATRIX_ELEMENTS = 64 };
void plumb_set_matrix(plumb_builder *b, MlirOperation op, size_t count, const double *elements);
const double *plumb_get_matrix(MlirOperation op);
// A constant that takes over `data`, which came from malloc.
MlirValue plumb_owned_constant(plumb_builder *b, plumb_type type, const plumb_shape *shape,
                               void *data);
MlirValue plumb_number_constant(plumb_builder *b, plumb_type type, plumb_number number);
MlirValue plumb_filled(plumb_builder *b, plumb_type type, const plumb_shape *shape,
                       plumb_number number);

// Whether x is a constant or an iota, under any views, with nothing symbolic.
bool plumb_is_constant(plumb_builder *b, MlirValue x);

// Row-major elements. The caller frees `owned`.
typedef struct plumb_elements {
  const char *data;
  void *owned;
} plumb_elements;
// It refuses the model if the copies that it makes are beyond the limit on memory. To read several
// with no refusal in between, first require the sum of plumb_bytes_to_read.
plumb_elements plumb_read_constant(plumb_builder *b, MlirValue x);
size_t plumb_bytes_to_read(plumb_builder *b, MlirValue x);
// Whether x is a constant that can be read without a copy, as packed weights are once evaluated.
static inline bool plumb_is_dense_constant(plumb_builder *b, MlirValue x) {
  return plumb_is_constant(b, x) && !plumb_bytes_to_read(b, x);
}

// Copies elements of `width` bytes between two static views of one shape.
void plumb_copy_elements(void *to, const plumb_view *to_view, const void *from,
                         const plumb_view *from_view, size_t width);

// Up to this many elements are folded as soon as an operation is built.
enum { PLUMB_SMALL_CONSTANT = 4096 };
// The value of a pure operation as a constant or as sizes, or a null value if it is not known or
// has more than `max_elements` elements.
MlirValue plumb_fold(plumb_builder *b, MlirOperation op, int64_t max_elements);
// The memory that plumb_fold takes, for the result and to read the operands.
double plumb_bytes_to_fold(plumb_builder *b, MlirOperation op);
// The result of an operation that was just built, folded if it is small.
MlirValue plumb_fold_small(plumb_builder *b, MlirOperation op);
// One element of a map over sizes, or NULL if it is no polynomial.
plumb_dim plumb_fold_sizes(plumb_builder *b, plumb_fn fn, plumb_type result, plumb_type type,
                           const plumb_dim *operands);

#endif
