// copy.c: copies K blocks of A and B from global memory into the stages of the pipeline.
//
// A stage holds the tile's rows of A and then those of B. Beyond the end of K it is filled with
// zeros. Rows beyond M or N are not written, since their results are never stored.
#include "codegen/element/apply.h"
#include "codegen/gpu/matmul/matmul.h"

enum { CACHE_LINE_WORDS = 32 };

// The last of `axes` whose size is not 1, or -1 if there is none.
static int innermost_axis(const plumb_view *view, plumb_axes axes) {
  while (axes && plumb_dim_is(view->shape.dims[plumb_last_axis(axes)], 1))
    axes ^= plumb_axis(plumb_last_axis(axes));
  return axes ? plumb_last_axis(axes) : -1;
}

// Makes the view count words. A 64-bit element gets a new K axis for its two halves, and narrow
// elements are grouped along `axis`.
static void view_as_words(plumb_builder *b, plumb_gpu_operand *x, int axis) {
  int bytes = (int)plumb_type_size(x->type), rank = x->view.shape.rank;
  if (bytes > PLUMB_WORD_BYTES) {
    for (int i = 0; i < rank; i++) x->view.strides[i] = plumb_dim_times(x->view.strides[i], 2);
    plumb_add_axis(b, &x->view.shape, plumb_dim_of(b, 2));
    x->view.strides[rank] = plumb_dim_of(b, 1);
    x->k_axes |= plumb_axis(rank);
  }
  for (int i = 0; bytes < PLUMB_WORD_BYTES && i < rank; i++) {
    plumb_dim *scaled = i == axis ? &x->view.shape.dims[i] : &x->view.strides[i];
    *scaled = plumb_dim_ceil_div(*scaled, PLUMB_WORD_BYTES / bytes);
  }
}

void plumb_gpu_vectorize_operand(plumb_gpu_kernel *k, plumb_gpu_operand *x) {
  int bytes = (int)plumb_type_size(x->type), axis = innermost_axis(&x->view, x->k_axes), width = 1;
  bool is_local = x->pointer <= PLUMB_FIRST_LOCAL;
  if (axis >= 0 && (!is_local || bytes == PLUMB_WORD_BYTES))
    width = plumb_gpu_vector_width(k, x->pointer, x->type, &x->view, axis,
                                   PLUMB_MAX_COPY_WORDS * PLUMB_WORD_BYTES / bytes);
  bool loads_words = width * bytes >= PLUMB_WORD_BYTES;
  x->copy_words = loads_words ? width * bytes / PLUMB_WORD_BYTES : 1;
  x->units_per_word = loads_words ? 1 : PLUMB_WORD_BYTES / bytes;
  x->is_async = loads_words && !is_local && !x->flips && k->gpu.has_async_copy;
  if (loads_words) view_as_words(k->b, x, axis);
}

// K in the units of the operand's view.
static plumb_dim k_units(const plumb_gpu_matmul *m, const plumb_gpu_operand *x) {
  if (x->encoding) return x->encoded_k;
  return plumb_shape_product(&m->kernel->b->symbols, &x->view.shape, x->k_axes);
}

static MlirValue offset_along(const plumb_gpu_matmul *m, const plumb_gpu_operand *x,
                              plumb_axes axes, MlirValue position) {
  return plumb_flat_offset(&m->kernel->e, &x->view, axes, position);
}

static MlirValue matrix_offset(const plumb_gpu_matmul *m, const plumb_gpu_operand *x,
                               MlirValue batch) {
  MlirValue offset = offset_along(m, x, x->batch_axes, batch);
  return x->start.ptr ? plumb_code_add(m->c, offset, x->start) : offset;
}

// A row beyond the last is clamped to it, so that its loads stay in bounds.
static MlirValue row_offset(const plumb_gpu_matmul *m, int side, MlirValue matrix, MlirValue row) {
  const plumb_gpu_operand *x = &m->operands[side];
  if (plumb_gpu_has_partial_tile(m, side)) {
    MlirValue last = plumb_code_plus(m->c, plumb_gpu_dim(m->kernel, m->mn[side]), -1);
    row = plumb_code_min(m->c, row, last);
  }
  return plumb_code_add(m->c, matrix, offset_along(m, x, x->mn_axes, row));
}

static bool is_contiguous(const plumb_gpu_operand *x, plumb_axes axes) {
  int axis = innermost_axis(&x->view, axes);
  return axis >= 0 && plumb_dim_is(x->view.strides[axis], 1);
}

static int gcd(int x, int y) { return y ? gcd(y, x % y) : x; }

MlirValue plumb_gpu_row_in_stage(const plumb_gpu_matmul *m, int side, MlirValue row) {
  int pitch = plumb_operand_pitch(&m->tile);
  return plumb_code_plus(m->c, plumb_code_times(m->c, row, pitch),
                         side == PLUMB_A ? 0 : m->tile.m * pitch);
}

// An XOR swizzle puts the same word of neighbouring rows in different banks. Its period divides the
// distance between one thread's rows, so they all have the same pattern. Padding would also avoid
// bank conflicts, but an asynchronous copy is slower if it changes its offset within a cache line.
MlirValue plumb_gpu_swizzle(const plumb_gpu_matmul *m, int side, MlirValue row, MlirValue word) {
  if (m->tile.k < PLUMB_SHARED_BANKS || m->tile.has_plain_rows) return word;
  int period = PLUMB_SHARED_BANKS / PLUMB_MAX_COPY_WORDS;
  if (!m->tile.on_tensor_cores) period = gcd(period, plumb_fragments_along(&m->tile, side));
  MlirValue phase = plumb_code_remainder(m->c, row, plumb_code_index(m->c, period));
  return plumb_code_binary(m->c, "arith.xori", word,
                           plumb_code_times(m->c, phase, PLUMB_SHARED_BANKS / period));
}

// The threads form a grid that is repeated over the block's rows and vectors. Consecutive threads
// run along whichever is contiguous in global memory, so that their loads coalesce.
void plumb_gpu_partition_copies(plumb_gpu_matmul *m, int side, MlirValue batch,
                                MlirValue first_row) {
  plumb_gpu_kernel *k = m->kernel;
  plumb_code *c = m->c;
  plumb_gpu_operand *x = &m->operands[side];
  enum { ROW, VECTOR };
  int extents[] = {[ROW] = plumb_tile_extent(&m->tile, side), [VECTOR] = m->tile.k / x->copy_words};
  bool is_transposed = is_contiguous(x, x->mn_axes) && !is_contiguous(x, x->k_axes);
  int inner = is_transposed ? ROW : VECTOR, outer = is_transposed ? VECTOR : ROW;
  int inner_threads = gcd(extents[inner], k->unit.threads);
  int outer_threads = k->unit.threads / inner_threads;
  MlirValue matrix = matrix_offset(m, x, batch), outer_thread = k->thread;
  MlirValue inner_thread =
      plumb_split_index(&k->e, &outer_thread, plumb_dim_of(k->b, inner_threads));
  x->copies.count = 0;
  for (int i = 0; i < extents[outer]; i += outer_threads)
    for (int j = 0; j < extents[inner]; j += inner_threads) {
      plumb_gpu_copy copy = {0};
      MlirValue at[2];
      at[outer] = plumb_code_plus(c, outer_thread, i);
      at[inner] = plumb_code_plus(c, inner_thread, j);
      if (i + outer_threads > extents[outer]) {
        copy.in_bounds = plumb_code_less(c, at[outer], plumb_code_index(c, extents[outer]));
        at[outer] = plumb_code_min(c, at[outer], plumb_code_index(c, extents[outer] - 1));
      }
      MlirValue word = plumb_code_times(c, at[VECTOR], x->copy_words);
      MlirValue row = plumb_code_add(c, first_row, at[ROW]);
      if (plumb_gpu_has_partial_tile(m, side)) {
        MlirValue inside = plumb_code_less(c, row, plumb_gpu_dim(k, m->mn[side]));
        copy.in_bounds = copy.in_bounds.ptr
                             ? plumb_code_binary(c, "arith.andi", copy.in_bounds, inside)
                             : inside;
      }
      copy.row_offset = row_offset(m, side, matrix, row);
      copy.k = plumb_code_times(c, word, x->units_per_word);
      word = plumb_gpu_swizzle(m, side, at[ROW], word);
      copy.stage_offset = plumb_code_add(c, plumb_gpu_row_in_stage(m, side, at[ROW]), word);
      PLUMB_PUSH(k->b->arena, x->copies, copy);
    }
}

// The offset of position `k` in the copy's row. Beyond the end of K, `in_k` is false and the offset
// is that of position 0, which is safe to load.
static MlirValue source_offset(const plumb_gpu_matmul *m, const plumb_gpu_operand *x,
                               const plumb_gpu_copy *copy, MlirValue k, MlirValue *in_k) {
  plumb_code *c = m->c;
  plumb_dim end = k_units(m, x);
  int block = m->tile.k * x->units_per_word;
  *in_k = plumb_code_integer(c, plumb_working_type(c, PLUMB_BOOL), 1);
  if (plumb_power_of_two_factor(end, block) < block)
    *in_k = plumb_code_less(c, k, plumb_gpu_dim(m->kernel, end));
  k = plumb_code_select(c, *in_k, k, plumb_code_index(c, 0));
  return plumb_code_add(c, copy->row_offset, offset_along(m, x, x->k_axes, k));
}

// Loads a vector of words, or several narrow elements that it packs into one word.
static MlirValue load_words(const plumb_gpu_matmul *m, const plumb_gpu_operand *x,
                            const plumb_gpu_copy *copy, MlirValue k) {
  plumb_code *c = m->c;
  MlirType words = plumb_gpu_words_type(m->kernel, x->copy_words);
  MlirType unit = x->units_per_word > 1 ? plumb_stored_type(c, x->type) : words;
  MlirValue packed = {0}, in_k;
  for (int i = 0; i < x->units_per_word; i++) {
    MlirValue offset = source_offset(m, x, copy, plumb_code_plus(c, k, i), &in_k);
    MlirValue part = plumb_gpu_word_of(
        m->kernel, plumb_gpu_load_aligned(m->kernel, x->pointer, unit, offset), 0);
    part = plumb_code_select(c, in_k, part, plumb_code_integer(c, words, 0));
    if (i) {
      MlirValue shift = plumb_code_index(c, i * 32 / x->units_per_word);
      part = plumb_code_binary(c, "arith.ori", packed,
                               plumb_code_binary(c, "arith.shli", part, shift));
    }
    packed = part;
  }
  return packed;
}

static void copy_async(const plumb_gpu_matmul *m, const plumb_gpu_operand *x,
                       const plumb_gpu_copy *copy, MlirValue k, MlirValue stage) {
  plumb_code *c = m->c;
  plumb_scope guard = {0};
  if (copy->in_bounds.ptr) guard = plumb_code_if(c, copy->in_bounds, 0, NULL);
  MlirValue to = plumb_code_add(c, stage, copy->stage_offset), in_k;
  MlirValue from = source_offset(m, x, copy, k, &in_k);
  MlirValue operands[] = {to, from, in_k, plumb_code_index(c, x->copy_words)};
  (void)plumb_gpu_op(m->kernel, "async_copy", (MlirType){0}, 4, operands, "pointer", x->pointer);
  if (copy->in_bounds.ptr) plumb_code_end(c, &guard);
}

MlirValue *plumb_gpu_start_copy(plumb_gpu_matmul *m, int side, MlirValue block, MlirValue stage) {
  plumb_code *c = m->c;
  const plumb_gpu_operand *x = &m->operands[side];
  int count = x->is_async ? 0 : (int)x->copies.count;
  if (x->encoding) count *= PLUMB_ENCODED_REGISTERS;
  MlirValue *registers = PLUMB_NEW(m->kernel->b->arena, MlirValue, (size_t)count);
  MlirType type = plumb_gpu_words_type(m->kernel, x->encoding ? 1 : x->copy_words);
  for (int i = 0; i < count; i++) registers[i] = plumb_code_integer(c, type, 0);
  MlirValue first = plumb_code_times(c, block, m->tile.k * x->units_per_word);
  MlirValue end = plumb_gpu_dim(m->kernel, k_units(m, x));
  plumb_scope block_exists = plumb_code_if(c, plumb_code_less(c, first, end), count, registers);
  for (size_t i = 0; i < x->copies.count; i++) {
    const plumb_gpu_copy *copy = &x->copies.items[i];
    MlirValue k = plumb_code_add(c, first, copy->k);
    if (x->is_async) copy_async(m, x, copy, k, stage);
    else if (x->encoding)
      plumb_gpu_load_encoded(m, copy, k, &registers[i * PLUMB_ENCODED_REGISTERS]);
    else registers[i] = load_words(m, x, copy, k);
  }
  plumb_code_end(c, &block_exists);
  return registers;
}

void plumb_gpu_finish_copy(plumb_gpu_matmul *m, int side, MlirValue stage,
                           const MlirValue *registers) {
  const plumb_gpu_operand *x = &m->operands[side];
  const int32_t top_bits = (int32_t)0x80808080;
  for (size_t i = 0; !x->is_async && i < x->copies.count; i++) {
    const plumb_gpu_copy *copy = &x->copies.items[i];
    plumb_scope guard = {0};
    if (copy->in_bounds.ptr) guard = plumb_code_if(m->c, copy->in_bounds, 0, NULL);
    MlirValue words = x->encoding
                          ? plumb_gpu_dequantize(m, copy, &registers[i * PLUMB_ENCODED_REGISTERS])
                          : registers[i];
    // This also flips the zeros beyond the end of K, but those of B cancel them.
    if (x->flips)
      words = plumb_code_binary(m->c, "arith.xori", words, plumb_code_index(m->c, top_bits));
    plumb_gpu_store_shared_words(m->kernel, plumb_code_add(m->c, stage, copy->stage_offset), words);
    if (copy->in_bounds.ptr) plumb_code_end(m->c, &guard);
  }
}

void plumb_gpu_prefetch_weights(plumb_gpu_matmul *m, MlirValue batch, MlirValue first_row,
                                MlirValue part, MlirValue parts) {
  plumb_gpu_kernel *k = m->kernel;
  plumb_code *c = m->c;
  const plumb_gpu_operand *x = &m->operands[PLUMB_B];
  if (!x->is_async || !k->unit.pointers[x->pointer].is_weight) return;
  plumb_dim lines_per_row = plumb_dim_ceil_div(m->k_words, CACHE_LINE_WORDS);
  MlirValue matrix = matrix_offset(m, x, batch), step = plumb_code_times(c, parts, k->unit.threads);
  MlirValue first = plumb_code_add(c, plumb_code_times(c, part, k->unit.threads), k->thread);
  MlirValue end = plumb_gpu_dim(k, plumb_dim_times(lines_per_row, m->tile.n));
  plumb_scope loop = plumb_code_for(c, first, end, step, 0, NULL);
  MlirValue row = loop.index, line = plumb_split_index(&k->e, &row, lines_per_row);
  MlirValue offset = row_offset(m, PLUMB_B, matrix, plumb_code_add(c, first_row, row));
  MlirValue word = plumb_code_times(c, line, CACHE_LINE_WORDS);
  offset = plumb_code_add(c, offset, offset_along(m, x, x->k_axes, word));
  (void)plumb_gpu_op(k, "prefetch", (MlirType){0}, 1, &offset, "pointer", x->pointer);
  plumb_code_end(c, &loop);
}
