#include "import/formulas/random.h"

#include <float.h>
#include <math.h>

#include "import/formulas/axes.h"
#include "import/formulas/elementwise.h"
#include "ir/ops.h"

static MlirValue times_word(plumb_builder *b, MlirValue x, uint64_t factor) {
  return plumb_mul(b, x, plumb_integer(b, PLUMB_U64, (int64_t)factor));
}

static MlirValue fold_down(plumb_builder *b, MlirValue x, int shift) {
  return plumb_binary(b, PLUMB_XOR, x, plumb_binary_with(b, PLUMB_SHIFT_RIGHT, x, shift));
}

// Word `counter` of the SplitMix64 generator (Steele, Lea and Flood, 2014) that starts at `key`.
static MlirValue split_mix(plumb_builder *b, MlirValue key, MlirValue counter) {
  counter = plumb_plus(b, plumb_cast(b, counter, PLUMB_U64), 1);
  MlirValue x = plumb_add(b, key, times_word(b, counter, 0x9e3779b97f4a7c15));
  x = times_word(b, fold_down(b, x, 30), 0xbf58476d1ce4e5b9);
  x = times_word(b, fold_down(b, x, 27), 0x94d049bb133111eb);
  return fold_down(b, x, 31);
}

// The field of the run's plumb_seed at this offset.
static MlirValue seed_field(plumb_builder *b, size_t offset) {
  plumb_shape shape = {1, {plumb_dim_of(b, sizeof(plumb_seed) / sizeof(uint64_t))}};
  MlirOperation seed = plumb_create_value(b, PLUMB_OP_SEED, 0, NULL, PLUMB_U64, &shape);
  return plumb_at(b, plumb_result(seed), 0, plumb_dim_of(b, (int64_t)(offset / sizeof(uint64_t))));
}

MlirValue plumb_random_key(plumb_builder *b, uint64_t identity, bool has_own_seed) {
  MlirValue key = plumb_integer(b, PLUMB_U64, (int64_t)identity);
  if (!has_own_seed) key = split_mix(b, key, seed_field(b, offsetof(plumb_seed, key)));
  key = split_mix(b, key, seed_field(b, offsetof(plumb_seed, run)));
  for (MlirOperation op = mlirBlockGetParentOperation(b->block); op.ptr;
       op = mlirOperationGetParentOperation(op)) {
    plumb_op_kind kind = plumb_kind_of(b, op);
    if (kind == PLUMB_OP_LOOP || kind == PLUMB_OP_WHILE)
      key = split_mix(b, key, plumb_size(b, PLUMB_I64, plumb_get_counter(op)));
  }
  return key;
}

MlirValue plumb_random_uniform(plumb_builder *b, MlirValue key, plumb_type type,
                               const plumb_shape *shape) {
  int digits = type == PLUMB_F64 ? DBL_MANT_DIG : FLT_MANT_DIG;
  MlirValue positions = plumb_iota(b, plumb_shape_count(&b->symbols, shape));
  MlirValue words = split_mix(b, key, positions);
  words = plumb_binary_with(b, PLUMB_SHIFT_RIGHT, words, 64 - digits);
  MlirValue whole = type == PLUMB_F64 ? plumb_cast(b, words, type)
                                      : plumb_cast(b, plumb_cast(b, words, PLUMB_I32), PLUMB_F32);
  return plumb_reshape(b, plumb_times(b, whole, ldexp(1, -digits)), shape);
}

// The Box-Muller transform.
MlirValue plumb_random_normal(plumb_builder *b, MlirValue key, plumb_type type,
                              const plumb_shape *shape) {
  MlirValue positive =
      plumb_binary_from(b, PLUMB_SUB, 1, plumb_random_uniform(b, key, type, shape));
  MlirValue radius =
      plumb_unary(b, PLUMB_SQRT, plumb_times(b, plumb_unary(b, PLUMB_LOG, positive), -2));
  MlirValue other_key = plumb_unary(b, PLUMB_NOT, key);
  MlirValue angle = plumb_times(b, plumb_random_uniform(b, other_key, type, shape), 2 * M_PI);
  return plumb_mul(b, radius, plumb_unary(b, PLUMB_COS, angle));
}
