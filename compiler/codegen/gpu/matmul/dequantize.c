// dequantize.c: weights with an encoding (ir/encoding/encoding.h) are dequantised on their way to
// shared memory, so the rest of the matmul sees an ordinary B of A's type.
//
// One copy is four neighbours along K, which lie in one quantisation block. Starting it only loads
// their bits and the block's parameters into registers. The arithmetic waits until the copy is
// finished, so that the multiplication in between hides the latency of the loads.
#include "codegen/element/apply.h"
#include "codegen/gpu/matmul/matmul.h"

enum { COPY_ELEMENTS = 4, WORD_BITS = 32 };
// The registers of one copy. Values of 16 bits take two. REMAINING counts the elements up to K.
enum { VALUES, MORE_VALUES, SCALE, ZERO_POINT, OFFSET, REMAINING };
_Static_assert(REMAINING + 1 == PLUMB_ENCODED_REGISTERS, "matmul.h gives their number");

void plumb_gpu_view_encoded(plumb_gpu_kernel *k, plumb_gpu_operand *x, MlirOperation contract) {
  MlirValue a = plumb_operand(contract, PLUMB_A);
  int rank = plumb_rank_of(k->b, a);
  x->encoded_k = plumb_shape_product(&k->b->symbols, plumb_shape_of(k->b, a),
                                     plumb_axis_range(rank - (int)plumb_get_depth(contract), rank));
  x->type = plumb_type_of(k->b, a);
  x->units_per_word = PLUMB_WORD_BYTES / (int)plumb_type_size(x->type);
  x->copy_words = COPY_ELEMENTS / x->units_per_word;
  for (int i = 0; i < x->view.shape.rank; i++)
    x->view.strides[i] = plumb_dim_ceil_div(x->view.strides[i], PLUMB_WORD_BYTES);
}

static bool ends_within_copy(const plumb_gpu_operand *x) {
  return plumb_dim_value(x->encoded_k) % COPY_ELEMENTS;
}

// A copy that lies beyond the end of K is all zeros, which dequantise to zeros.
void plumb_gpu_load_encoded(const plumb_gpu_matmul *m, const plumb_gpu_copy *copy, MlirValue k,
                            MlirValue *registers) {
  plumb_code *c = m->c;
  const plumb_gpu_operand *x = &m->operands[PLUMB_B];
  const plumb_encoding *e = x->encoding;
  plumb_block_layout layout = plumb_layout_of(e);
  MlirValue zero = plumb_code_index(c, 0), end = plumb_gpu_dim(m->kernel, x->encoded_k);
  MlirValue in_k = {0};
  if (ends_within_copy(x)) registers[REMAINING] = plumb_code_sub(c, end, k);
  if (plumb_dim_value(x->encoded_k) % ((int64_t)m->tile.k * x->units_per_word)) {
    in_k = plumb_code_less(c, k, end);
    k = plumb_code_select(c, in_k, k, zero);
  }
  MlirValue block_rows = plumb_code_index(c, e->block);
  MlirValue block = plumb_code_quotient(c, k, block_rows);
  block = plumb_code_add(c, copy->row_offset,
                         plumb_code_times(c, block, layout.size / PLUMB_WORD_BYTES));
  MlirValue word = plumb_code_remainder(c, k, block_rows);
  word = plumb_code_quotient(c, word, plumb_code_index(c, WORD_BITS / e->bits));
  MlirValue values = plumb_code_add(c, block, word);
  const struct {
    bool exists;
    MlirValue base;
    int bytes;
  } loads[] = {[VALUES] = {true, values, layout.values},
               [MORE_VALUES] = {e->bits == 16, values, layout.values + PLUMB_WORD_BYTES},
               [SCALE] = {e->scale, block, layout.scales},
               [ZERO_POINT] = {e->zero_point, block, layout.zero_points},
               [OFFSET] = {e->has_offset, block, layout.offsets}};
  for (size_t i = 0; i < PLUMB_COUNT(loads); i++) {
    if (!loads[i].exists) continue;
    MlirValue offset = plumb_code_plus(c, loads[i].base, loads[i].bytes / PLUMB_WORD_BYTES);
    registers[i] = plumb_gpu_load_aligned(m->kernel, x->pointer, plumb_code_index_type(c), offset);
    if (in_k.ptr) registers[i] = plumb_code_select(c, in_k, registers[i], zero);
  }
}

// Element `i` of the copy's values, as f32.
static MlirValue value_of(const plumb_gpu_matmul *m, const plumb_gpu_copy *copy,
                          const MlirValue *registers, int i) {
  plumb_code *c = m->c;
  const plumb_encoding *e = m->operands[PLUMB_B].encoding;
  MlirValue shift = plumb_code_index(c, i * e->bits % WORD_BITS);
  if (e->bits == 4) {  // Two copies share a word. K blocks begin on words, so `copy->k` says which.
    MlirValue position = plumb_code_remainder(c, copy->k, plumb_code_index(c, WORD_BITS / e->bits));
    shift = plumb_code_add(c, plumb_code_times(c, position, e->bits), shift);
  }
  MlirValue q =
      plumb_code_binary(c, "arith.shrui", registers[VALUES + i * e->bits / WORD_BITS], shift);
  if (e->bits == 16) {
    q = plumb_gpu_from_words(m->kernel, plumb_stored_type(c, e->values), &q);
    q = plumb_to_working(c, e->values, q);
    return plumb_apply(c, PLUMB_CAST, PLUMB_F32, e->values, &q);
  }
  q = plumb_code_binary(c, "arith.andi", q, plumb_code_index(c, (1 << e->bits) - 1));
  return plumb_apply(c, PLUMB_CAST, PLUMB_F32, PLUMB_I32, &q);
}

MlirValue plumb_gpu_dequantize(const plumb_gpu_matmul *m, const plumb_gpu_copy *copy,
                               const MlirValue *registers) {
  plumb_code *c = m->c;
  const plumb_gpu_operand *x = &m->operands[PLUMB_B];
  const plumb_encoding *e = x->encoding;
  MlirType f32 = plumb_stored_type(c, PLUMB_F32);
  MlirValue scale = plumb_gpu_from_words(m->kernel, f32, &registers[SCALE]);
  MlirValue zero_point = plumb_gpu_from_words(m->kernel, f32, &registers[ZERO_POINT]);
  if (e->shared_zero_point) zero_point = plumb_code_real(c, f32, e->shared_zero_point);
  MlirValue offset = plumb_gpu_from_words(m->kernel, f32, &registers[OFFSET]);
  MlirValue words[COPY_ELEMENTS];
  for (int i = 0; i < COPY_ELEMENTS; i++) {
    MlirValue w = value_of(m, copy, registers, i);
    if (e->zero_point || e->shared_zero_point) w = plumb_code_sub(c, w, zero_point);
    if (e->scale) w = plumb_code_mul(c, w, scale);
    if (e->has_offset) w = plumb_code_add(c, w, offset);
    w = plumb_gpu_word_of(m->kernel, plumb_to_stored(c, x->type, w), 0);
    if (i && ends_within_copy(x)) {
      MlirValue in_k = plumb_code_less(c, plumb_code_index(c, i), registers[REMAINING]);
      w = plumb_code_select(c, in_k, w, plumb_code_index(c, 0));
    }
    if (i % x->units_per_word) {
      w = plumb_code_binary(c, "arith.shli", w, plumb_code_index(c, WORD_BITS / 2));
      w = plumb_code_binary(c, "arith.ori", words[i / x->units_per_word], w);
    }
    words[i / x->units_per_word] = w;
  }
  return plumb_code_from_elements(c, x->copy_words, words);
}
