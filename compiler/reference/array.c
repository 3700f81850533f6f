// array.c: stores, views of them, and the cursor that walks a view in runs of one stride.
#include "reference/array.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "support/fatal.h"

void plumb_free_stores(ref_heap *heap, bool referenced_too) {
  for (ref_store **link = &heap->stores; *link;) {
    ref_store *store = *link;
    if (store->references && !referenced_too) {
      link = &store->next;
      continue;
    }
    *link = store->next;
    free(store->numbers);
    free(store->bounds);
    free(store);
  }
}

ref_array plumb_borrow_array(ref_heap *heap, plumb_type type, int rank, const int64_t *shape,
                             const void *bytes) {
  ref_array x = {plumb_need(malloc(sizeof(ref_store))), rank};
  *x.store = (ref_store){heap->stores, .type = type, .bytes = bytes};
  heap->stores = x.store;
  int64_t stride = 1;
  for (int i = rank - 1; i >= 0; i--) {
    x.shape[i] = shape[i];
    x.strides[i] = stride;
    if (__builtin_mul_overflow(stride, shape[i], &stride)) plumb_out_of_memory();
  }
  return x;
}

ref_array plumb_new_array(ref_heap *heap, plumb_type type, int rank, const int64_t *shape,
                          bool bounded) {
  ref_array x = plumb_borrow_array(heap, type, rank, shape, NULL);
  size_t count = (size_t)plumb_array_count(&x) + 1;
  x.store->numbers = plumb_need(calloc(count, sizeof(plumb_number)));
  if (bounded) x.store->bounds = plumb_need(calloc(count, sizeof(double)));
  return x;
}

void plumb_forget_bounds(ref_store *store) {
  free(store->bounds);
  store->bounds = NULL;
}

int64_t plumb_span(const ref_array *x, int first, int end) {
  uint64_t product = 1;
  for (int i = first; i < end; i++) product *= (uint64_t)x->shape[i];
  return (int64_t)product;
}

int64_t plumb_array_count(const ref_array *x) { return plumb_span(x, 0, x->rank); }

void plumb_append_axis(ref_array *x, int64_t size, int64_t stride) {
  if (x->rank == PLUMB_RANK_LIMIT) plumb_fatal("a tensor has too many axes for the reference");
  x->shape[x->rank] = size;
  x->strides[x->rank++] = stride;
}

ref_array plumb_with_axis_last(const ref_array *x, int axis) {
  ref_array rows = {.store = x->store, .offset = x->offset};
  for (int i = 0; i < x->rank; i++)
    if (i != axis) plumb_append_axis(&rows, x->shape[i], x->strides[i]);
  plumb_append_axis(&rows, x->shape[axis], x->strides[axis]);
  return rows;
}

ref_array plumb_trailing_axes(const ref_array *x, int first) {
  ref_array rest = {x->store, .offset = x->offset};
  for (int i = first; i < x->rank; i++) plumb_append_axis(&rest, x->shape[i], x->strides[i]);
  return rest;
}

int64_t plumb_offset_at(const ref_array *x, int rank, int64_t index) {
  int64_t offset = x->offset;
  for (int i = rank - 1; i >= 0; index /= x->shape[i--])
    offset += index % x->shape[i] * x->strides[i];
  return offset;
}

// Adjacent axes that are contiguous with each other are merged, which makes the runs longer.
ref_cursor plumb_cursor_on(const ref_array *x) {
  ref_cursor cursor = {{x->store, 1, {1}, {1}, x->offset}};
  ref_array *walk = &cursor.array;
  for (int i = 0; i < x->rank; i++) {
    if (x->shape[i] == 1) continue;
    int last = walk->rank - 1;
    if (walk->shape[last] == 1 || walk->strides[last] == x->strides[i] * x->shape[i]) {
      walk->shape[last] *= x->shape[i];
      walk->strides[last] = x->strides[i];
    } else {
      plumb_append_axis(walk, x->shape[i], x->strides[i]);
    }
  }
  return cursor;
}

typedef struct run {
  int64_t offset, stride, count;
} run;

static run next_run(ref_cursor *cursor, int64_t max_count) {
  ref_array *walk = &cursor->array;
  int axis = walk->rank - 1;
  run r = {walk->offset, walk->strides[axis],
           plumb_min_i64(max_count, walk->shape[axis] - cursor->index[axis])};
  for (int64_t step = r.count; axis >= 0; axis--, step = 1) {
    walk->offset += step * walk->strides[axis];
    cursor->index[axis] += step;
    if (cursor->index[axis] < walk->shape[axis]) break;
    walk->offset -= walk->shape[axis] * walk->strides[axis];
    cursor->index[axis] = 0;
  }
  return r;
}

int64_t plumb_next_offset(ref_cursor *cursor) { return next_run(cursor, 1).offset; }

// A model that is converted to a narrow type gets that type's extremes in its masks.
static double narrowed(const ref_format *format, double x) {
  double y = plumb_round_to(format, x);
  return isinf(y) && isfinite(x) ? copysign(format->max, x) : y;
}

static void read_run(const ref_store *store, run r, plumb_number *numbers, double *bounds) {
  if (r.stride == 0 && r.count > 1) {
    plumb_number number = plumb_read_at(store, r.offset, bounds);
    for (int64_t i = 0; i < r.count; i++) numbers[i] = number;
    for (int64_t i = 1; bounds && i < r.count; i++) bounds[i] = bounds[0];
    return;
  }
  if (store->numbers) {
    for (int64_t i = 0; i < r.count; i++) numbers[i] = store->numbers[r.offset + i * r.stride];
  } else if (store->type == PLUMB_F32) {  // Most weights.
    for (int64_t i = 0; i < r.count; i++) {
      float x;
      memcpy(&x, (const char *)store->bytes + (r.offset + i * r.stride) * 4, sizeof x);
      numbers[i].real = x;
    }
  } else if (store->type == PLUMB_I8) {
    for (int64_t i = 0; i < r.count; i++)
      numbers[i].integer = (int64_t)((const int8_t *)store->bytes)[r.offset + i * r.stride];
  } else {
    for (int64_t i = 0; i < r.count; i++)
      numbers[i] = plumb_number_load(store->type, store->bytes, r.offset + i * r.stride);
  }
  for (int64_t i = 0; store->narrowing && i < r.count; i++)
    numbers[i].real = narrowed(store->narrowing, numbers[i].real);
  for (int64_t i = 0; bounds && i < r.count; i++)
    bounds[i] = store->bounds ? store->bounds[r.offset + i * r.stride] : 0;
}

plumb_number plumb_read_at(const ref_store *store, int64_t offset, double *bound) {
  plumb_number number;
  read_run(store, (run){offset, 0, 1}, &number, bound);
  return number;
}

void plumb_read_next(ref_cursor *cursor, int64_t count, plumb_number *numbers, double *bounds) {
  for (int64_t done = 0; done < count;) {
    run r = next_run(cursor, count - done);
    read_run(cursor->array.store, r, numbers + done, bounds ? bounds + done : NULL);
    done += r.count;
  }
}

void plumb_write_next(ref_cursor *cursor, int64_t count, const plumb_number *numbers,
                      const double *bounds) {
  const ref_store *store = cursor->array.store;
  for (int64_t done = 0; done < count;) {
    run r = next_run(cursor, count - done);
    for (int64_t i = 0; i < r.count; i++, done++) {
      store->numbers[r.offset + i * r.stride] = numbers[done];
      if (store->bounds) store->bounds[r.offset + i * r.stride] = bounds ? bounds[done] : 0;
    }
  }
}

void plumb_copy_array(const ref_array *to, const ref_array *from) {
  ref_cursor reader = plumb_cursor_on(from), writer = plumb_cursor_on(to);
  plumb_number numbers[REF_CHUNK];
  double part[REF_CHUNK], *bounds = from->store->bounds ? part : NULL;
  for (int64_t left = plumb_array_count(from); left > 0; left -= REF_CHUNK) {
    plumb_read_next(&reader, plumb_min_i64(left, REF_CHUNK), numbers, bounds);
    plumb_write_next(&writer, plumb_min_i64(left, REF_CHUNK), numbers, bounds);
  }
}

ref_array plumb_dense_copy(ref_heap *heap, const ref_array *x) {
  ref_array copy = plumb_new_array(heap, x->store->type, x->rank, x->shape, x->store->bounds);
  plumb_copy_array(&copy, x);
  return copy;
}

ref_array plumb_dense_array(ref_heap *heap, const ref_array *x) {
  ref_array walk = plumb_cursor_on(x).array;
  return walk.rank == 1 && walk.strides[0] == 1 ? *x : plumb_dense_copy(heap, x);
}
