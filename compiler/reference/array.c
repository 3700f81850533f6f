// array.c: stores, views of them, and the cursor that walks a view in runs of one stride.
#include "reference/array.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "reference/parallel.h"
#include "support/fatal.h"
#include "support/masks.h"

enum { LARGE_BUFFER = 1 << 18, MAX_SPARE_BUFFER = 1 << 26 };

// Large buffers come in few sizes, so that a spare one often fits.
static size_t buffer_size(size_t bytes) {
  size_t unit = LARGE_BUFFER / 4;
  while (unit < bytes / 8) unit *= 2;
  return bytes < LARGE_BUFFER ? bytes : (bytes + unit - 1) / unit * unit;
}

static void *take_buffer(ref_heap *heap, size_t bytes) {
  for (int i = REF_SPARE_BUFFERS; i-- > 0;) {
    if (heap->spares[i].bytes != bytes) continue;
    void *data = heap->spares[i].data;
    memmove(heap->spares + 1, heap->spares, (size_t)i * sizeof *heap->spares);
    memset(heap->spares, 0, sizeof *heap->spares);
    return data;
  }
  return plumb_need(malloc(bytes));
}

static void give_back(ref_heap *heap, void *data, size_t bytes) {
  if (!data || bytes < LARGE_BUFFER || bytes > MAX_SPARE_BUFFER) {
    free(data);
    return;
  }
  free(heap->spares[0].data);
  memmove(heap->spares, heap->spares + 1, (REF_SPARE_BUFFERS - 1) * sizeof *heap->spares);
  heap->spares[REF_SPARE_BUFFERS - 1].data = data;
  heap->spares[REF_SPARE_BUFFERS - 1].bytes = bytes;
}

void plumb_free_stores(ref_heap *heap, bool referenced_too) {
  for (ref_store **link = &heap->stores; *link;) {
    ref_store *store = *link;
    if (store->references && !referenced_too) {
      link = &store->next;
      continue;
    }
    *link = store->next;
    give_back(heap, store->numbers, store->bytes_each);
    give_back(heap, store->bounds, store->bytes_each);
    free(store);
  }
  if (!referenced_too) return;
  for (int i = 0; i < REF_SPARE_BUFFERS; i++) free(heap->spares[i].data);
  *heap = (ref_heap){0};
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
  if (count > SIZE_MAX / 2 / sizeof(double)) plumb_out_of_memory();
  size_t bytes = x.store->bytes_each = buffer_size(count * sizeof(double));
  x.store->numbers = take_buffer(heap, bytes);
  if (bounded) x.store->bounds = take_buffer(heap, bytes);
  return x;
}

void plumb_clear_array(const ref_array *x) {
  size_t count = (size_t)plumb_array_count(x);
  memset(x->store->numbers, 0, count * sizeof(plumb_number));
  if (x->store->bounds) memset(x->store->bounds, 0, count * sizeof(double));
}

void plumb_forget_bounds(ref_heap *heap, ref_store *store) {
  give_back(heap, store->bounds, store->bytes_each);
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

ref_array plumb_in_order_of(const ref_array *x, const ref_array *like) {
  ref_array sorted = *x;
  for (int i = 0; i < x->rank; i++) {
    int64_t stride = llabs(like->strides[i]);
    int place = 0;
    for (int k = 0; k < x->rank; k++)
      place += llabs(like->strides[k]) > stride || (llabs(like->strides[k]) == stride && k < i);
    sorted.shape[place] = x->shape[i];
    sorted.strides[place] = x->strides[i];
  }
  return sorted;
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

ref_cursor plumb_cursor_at(const ref_array *x, int64_t index) {
  ref_cursor cursor = plumb_cursor_on(x);
  ref_array *walk = &cursor.array;
  for (int i = walk->rank - 1; i >= 0 && index; index /= walk->shape[i--]) {
    cursor.index[i] = index % walk->shape[i];
    walk->offset += cursor.index[i] * walk->strides[i];
  }
  return cursor;
}

typedef struct run {
  int64_t offset, stride, count;
} run;

REF_INLINE run next_run(ref_cursor *cursor, int64_t max_count) {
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
REF_INLINE void narrow(const ref_format *format, int64_t count, plumb_number *numbers) {
  double max = format->max;
  for (int64_t i = 0; i < count; i++) {
    double x = numbers[i].real;
    numbers[i].real = fabs(x) > max && isfinite(x) ? copysign(max, x) : x;
  }
  plumb_round_all(format, count, numbers);
}

// Sets to[i].field to each element of a run of `type`, which lie at any alignment. Dense and
// repeated elements get loops of their own, which are vectorised.
#define LOAD_RUN(to, field, type, data, r)                                                      \
  do {                                                                                          \
    typedef type element __attribute__((aligned(1), may_alias));                                \
    const element *from = (const element *)(data) + (r).offset, first = *from;                  \
    if ((r).stride == 1)                                                                        \
      for (int64_t i = 0; i < (r).count; i++) (to)[i].field = (__typeof__((to)->field))from[i]; \
    else if ((r).stride == 0)                                                                   \
      for (int64_t i = 0; i < (r).count; i++) (to)[i].field = (__typeof__((to)->field))first;   \
    else                                                                                        \
      for (int64_t i = 0; i < (r).count; i++)                                                   \
        (to)[i].field = (__typeof__((to)->field))from[i * (r).stride];                          \
  } while (0)

REF_INLINE void read_run(const ref_store *store, run r, plumb_number *numbers, double *bounds) {
  if (store->numbers) LOAD_RUN(numbers, integer, int64_t, store->numbers, r);
  else if (store->type == PLUMB_F32) LOAD_RUN(numbers, real, float, store->bytes, r);
  else if (store->type == PLUMB_I8) LOAD_RUN(numbers, integer, int8_t, store->bytes, r);
  else if (store->type == PLUMB_U8) LOAD_RUN(numbers, integer, uint8_t, store->bytes, r);
  else
    for (int64_t i = 0; i < r.count; i++)
      numbers[i] = plumb_number_load(store->type, store->bytes, r.offset + i * r.stride);
  if (bounds && store->bounds) LOAD_RUN((plumb_number *)bounds, real, double, store->bounds, r);
  else if (bounds) memset(bounds, 0, (size_t)r.count * sizeof *bounds);
}

plumb_number plumb_read_at(const ref_store *store, int64_t offset, double *bound) {
  plumb_number number;
  read_run(store, (run){offset, 0, 1}, &number, bound);
  if (store->narrowing) narrow(store->narrowing, 1, &number);
  return number;
}

REF_INLINE void read_next(ref_cursor *cursor, int64_t count, plumb_number *numbers,
                          double *bounds) {
  const ref_store store = *cursor->array.store;
  for (int64_t done = 0; done < count;) {
    run r = next_run(cursor, count - done);
    read_run(&store, r, numbers + done, bounds ? bounds + done : NULL);
    done += r.count;
  }
  if (store.narrowing) narrow(store.narrowing, count, numbers);
}
REF_VECTORIZED(plumb_read_next, read_next,
               (ref_cursor * cursor, int64_t count, plumb_number *numbers, double *bounds),
               (cursor, count, numbers, bounds))

void plumb_write_next(ref_cursor *cursor, int64_t count, const plumb_number *numbers,
                      const double *bounds) {
  const ref_store store = *cursor->array.store;
  for (int64_t done = 0; done < count;) {
    run r = next_run(cursor, count - done);
    for (int64_t i = 0; i < r.count; i++)
      store.numbers[r.offset + i * r.stride] = numbers[done + i];
    for (int64_t i = 0; store.bounds && i < r.count; i++)
      store.bounds[r.offset + i * r.stride] = bounds ? bounds[done + i] : 0;
    done += r.count;
  }
}

static void copy_piece(void *arrays, ref_range piece) {
  const ref_array *to = arrays, *from = to + 1;
  ref_cursor reader = plumb_cursor_at(from, piece.first), writer = plumb_cursor_at(to, piece.first);
  plumb_number numbers[REF_CHUNK];
  double part[REF_CHUNK], *bounds = from->store->bounds ? part : NULL;
  for (int64_t left = piece.end - piece.first; left > 0; left -= REF_CHUNK) {
    plumb_read_next(&reader, plumb_min_i64(left, REF_CHUNK), numbers, bounds);
    plumb_write_next(&writer, plumb_min_i64(left, REF_CHUNK), numbers, bounds);
  }
}

static bool has_repeats(const ref_array *x) {
  for (int i = 0; i < x->rank; i++)
    if (x->shape[i] > 1 && x->strides[i] == 0) return true;
  return false;
}

void plumb_copy_array(const ref_array *to, const ref_array *from) {
  ref_array arrays[] = {*to, *from};
  int64_t count = plumb_array_count(from);
  if (to->rank == from->rank && !has_repeats(to) &&
      memcmp(to->shape, from->shape, (size_t)to->rank * sizeof *to->shape) == 0)
    for (int k = 0; k < 2; k++) arrays[k] = plumb_in_order_of(&arrays[k], to);
  // Two threads must not write one element.
  if (has_repeats(to)) copy_piece(arrays, (ref_range){.end = count});
  else plumb_parallel_for(count, 1, copy_piece, arrays);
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

typedef struct magnitudes {
  const ref_array *x;
  double limit, largest[REF_MAX_PIECES];
} magnitudes;

static void find_largest(void *shared, ref_range piece) {
  magnitudes *m = shared;
  ref_cursor cursor = plumb_cursor_at(m->x, piece.first);
  double largest = 0;
  plumb_number numbers[REF_CHUNK];
  for (int64_t left = piece.end - piece.first; left > 0; left -= REF_CHUNK) {
    plumb_read_next(&cursor, plumb_min_i64(left, REF_CHUNK), numbers, NULL);
    for (int64_t i = 0; i < plumb_min_i64(left, REF_CHUNK); i++)
      if (fabs(numbers[i].real) > largest && fabs(numbers[i].real) <= m->limit &&
          !plumb_is_mask(numbers[i].real))
        largest = fabs(numbers[i].real);
  }
  m->largest[piece.index] = largest;
}

double plumb_max_magnitude(const ref_array *x, double limit) {
  ref_array in_order = plumb_in_order_of(x, x);
  magnitudes m = {.x = &in_order, .limit = limit};
  double largest = 0;
  for (int i = plumb_parallel_for(plumb_array_count(x), 1, find_largest, &m); i-- > 0;)
    largest = fmax(largest, m.largest[i]);
  return largest;
}
