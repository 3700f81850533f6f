// array.h: the reference's values. An array is a strided view of a store, whose elements are f64 or
// exact integers, each with a bound on how far a correct implementation may be from it.
#ifndef PLUMB_REFERENCE_ARRAY_H
#define PLUMB_REFERENCE_ARRAY_H

#include "ir/shape/shape.h"
#include "reference/floats.h"
#include "reference/parallel.h"

typedef struct ref_store {
  struct ref_store *next;
  int references;
  plumb_type type;        // As declared.
  plumb_number *numbers;  // Or NULL, and then `bytes` holds borrowed elements of `type`.
  const void *bytes;
  const ref_format *narrowing;  // If set, elements are rounded to it as they are read.
  double *bounds;               // NULL if all are 0. An infinity or a NaN allows any value.
  size_t bytes_each;            // The size of `numbers` and of `bounds`, if it owns them.
  bool weight;                  // It depends on no input.
} ref_store;

typedef struct ref_array {
  ref_store *store;
  int rank;
  int64_t shape[PLUMB_RANK_LIMIT], strides[PLUMB_RANK_LIMIT], offset;
} ref_array;

// Owns stores. One with no references lasts until the next plumb_free_stores.
enum { REF_SPARE_BUFFERS = 12 };
typedef struct ref_heap {
  ref_store *stores;
  // The large buffers that were freed last, oldest first. Fresh pages cost as much as most
  // operations on them, so these are used again.
  struct {
    void *data;
    size_t bytes;
  } spares[REF_SPARE_BUFFERS];
} ref_heap;
void plumb_free_stores(ref_heap *heap, bool referenced_too);

// Dense arrays: one whose elements and bounds are still to be written, and one of borrowed
// elements.
ref_array plumb_new_array(ref_heap *heap, plumb_type type, int rank, const int64_t *shape,
                          bool bounded);
ref_array plumb_borrow_array(ref_heap *heap, plumb_type type, int rank, const int64_t *shape,
                             const void *bytes);
void plumb_clear_array(const ref_array *x);  // Sets the whole of a new array to zero.
void plumb_forget_bounds(ref_heap *heap, ref_store *store);

int64_t plumb_span(const ref_array *x, int first, int end);  // The product of these axes' sizes.
int64_t plumb_array_count(const ref_array *x);
void plumb_append_axis(ref_array *x, int64_t size, int64_t stride);
ref_array plumb_trailing_axes(const ref_array *x, int first);
ref_array plumb_with_axis_last(const ref_array *x, int axis);
// x with its axes in the order in which those of `like`, which has the same shape, lie in memory.
ref_array plumb_in_order_of(const ref_array *x, const ref_array *like);
// The offset in the store of row-major element `index` of the first `rank` axes.
int64_t plumb_offset_at(const ref_array *x, int rank, int64_t index);

// Elements are moved in chunks of up to this many, which fit on the stack.
enum { REF_CHUNK = 256 };
static inline int64_t plumb_min_i64(int64_t x, int64_t y) { return x < y ? x : y; }

// Walks an array in row-major order. `bounds` may be NULL in each call.
typedef struct ref_cursor {
  ref_array array;
  int64_t index[PLUMB_RANK_LIMIT];
} ref_cursor;
ref_cursor plumb_cursor_on(const ref_array *x);
ref_cursor plumb_cursor_at(const ref_array *x, int64_t index);  // It starts at that element.
void plumb_read_next(ref_cursor *cursor, int64_t count, plumb_number *numbers, double *bounds);
void plumb_write_next(ref_cursor *cursor, int64_t count, const plumb_number *numbers,
                      const double *bounds);
int64_t plumb_next_offset(ref_cursor *cursor);
plumb_number plumb_read_at(const ref_store *store, int64_t offset, double *bound);

void plumb_copy_array(const ref_array *to, const ref_array *from);  // Of equal counts.
ref_array plumb_dense_copy(ref_heap *heap, const ref_array *x);
ref_array plumb_dense_array(ref_heap *heap, const ref_array *x);  // x itself, if it is dense.
// The largest magnitude among these floats that is at most `limit`, and is no mask.
double plumb_max_magnitude(const ref_array *x, double limit);

#endif
