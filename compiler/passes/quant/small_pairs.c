// small_pairs.c: marks the int8 matmuls whose neighbouring weights seldom have a large sum. Without
// VNNI those run fastest by x86's pmaddubsw, with an extra step for each vector of weights that
// could saturate it (codegen/cpu/matmul/saturation.c). The mark changes no result.
#include <stdlib.h>

#include "ir/encoding/panels.h"
#include "ir/ops.h"
#include "ir/tensor/constants.h"
#include "passes/passes.h"

// AVX2's vector, and how many of them are looked at.
enum { VECTOR_BYTES = 32, MAX_SAMPLES = 2048 };
// With extra steps for more than this share of the vectors, widening to i16 is as fast.
static const double max_share = 0.25;

static bool has_large_pair(const int8_t *vector) {
  bool found = false;
  for (int i = 0; i < VECTOR_BYTES; i += 2)
    found |= abs(vector[i] + vector[i + 1]) > PLUMB_LARGEST_SAFE_PAIR;
  return found;
}

static void mark(plumb_builder *b, MlirOperation op, void *unused) {
  (void)unused;
  if (!plumb_is_packed_matmul(b, op)) return;
  MlirValue rhs = plumb_operand(op, 1);
  if (plumb_type_of(b, rhs) != PLUMB_I8 || !plumb_panels_of(b, rhs).group ||
      !plumb_is_dense_constant(b, rhs))
    return;
  int64_t vectors = plumb_dim_value(plumb_count_of(b, rhs)) / VECTOR_BYTES, samples = 0, large = 0;
  plumb_elements weights = plumb_read_constant(b, rhs);
  // An odd stride takes both halves of a panel.
  for (int64_t i = 0; i < vectors; i += vectors / MAX_SAMPLES | 1, samples++)
    large += has_large_pair((const int8_t *)weights.data + i * VECTOR_BYTES);
  free(weights.owned);
  if ((double)large <= max_share * (double)samples) plumb_set_small_pairs(b, op, 1);
}

void plumb_find_small_pairs(plumb_builder *b, MlirOperation function) {
  plumb_walk(b, function, mark, NULL);
}
