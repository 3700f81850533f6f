// random.c: random numbers. The two generators are those of Salmon and others, "Parallel Random
// Numbers: As Easy as 1, 2, 3" (2011), with their counters laid out so as to give XLA's bits.
#include "import/formulas/random.h"

#include <string.h>

#include "import/stablehlo/node.h"

enum { THREEFRY_ROUNDS = 20, PHILOX_ROUNDS = 10 };

// The variant is the distribution, or -1 if an attribute gives it.
static MlirValue lower_rng(plumb_builder *b, const mlir_node *node) {
  plumb_shape shape = plumb_hlo_shape(node, 2, 0);
  plumb_type type = plumb_type_of(b, node->in[0]), wide = plumb_is_float(type) ? type : PLUMB_F64;
  MlirValue key = plumb_random_key(b, plumb_hash(node->name, strlen(node->name)), false);
  bool normal = node->op->variant < 0
                    ? plumb_mlir_choice(node, "rng_distribution", "UNIFORM NORMAL")
                    : node->op->variant;
  MlirValue x[] = {(normal ? plumb_random_normal : plumb_random_uniform)(b, key, wide, &shape),
                   node->in[0], node->in[1]};
  if (normal)
    return plumb_express(b, "r, mean, spread: cast(cast(mean, r) + r * cast(spread, r), mean)", x);
  if (type == PLUMB_BOOL) return plumb_express(b, "r, low, high: r < 0.5 ? low : high", x);
  if (!plumb_is_float(type))
    return plumb_express(b, "r, low, high: cast(floor(f64(low) + r * (f64(high) - f64(low))), low)",
                         x);
  return plumb_express(
      b,
      "r, low, high: y = cast(cast(low, r) + r * (cast(high, r) - cast(low, r)), low);"
      "y < high ? y : low",
      x);
}

static void split_word(plumb_builder *b, MlirValue word, MlirValue *halves) {
  halves[0] = plumb_express(b, "word: ui32(word)", &word);
  halves[1] = plumb_express(b, "word: ui32(word >> 32)", &word);
}

static MlirValue join_words(plumb_builder *b, const MlirValue *halves) {
  return plumb_express(b, "low, high: ui64(low) | ui64(high) << 32", halves);
}

// Threefry-2x32, with each pair of words as one ui64.
static MlirValue threefry(plumb_builder *b, MlirValue key, MlirValue counter) {
  static const int rotations[] = {13, 15, 26, 6, 17, 29, 16, 24};
  MlirValue keys[3], x[3];
  split_word(b, key, keys);
  split_word(b, counter, x);
  keys[2] = plumb_express(b, "a, b: a ^ b ^ 0x1bd11bda", keys);
  for (int round = 0;; round++) {
    if (round % 4 == 0) {
      x[0] = plumb_add(b, x[0], keys[round / 4 % 3]);
      x[1] = plumb_add(b, x[1], plumb_plus(b, keys[(round / 4 + 1) % 3], round >> 2));
    }
    if (round == THREEFRY_ROUNDS) return join_words(b, x);
    x[0] = plumb_add(b, x[0], x[1]);
    x[2] = plumb_like(b, x[0], rotations[round % 8]);
    x[1] = plumb_express(b, "a, b, turn: a ^ (b << turn | b >> 32 - turn)", x);
  }
}

// The first even axis, or else the longest.
static int axis_to_halve(plumb_builder *b, const plumb_shape *shape) {
  int longest = 0;
  for (int axis = 0; axis < shape->rank; axis++) {
    int64_t size =
        plumb_hlo_static(b, shape->dims[axis], 0, "the shape of Threefry's 32-bit output");
    if (size % 2 == 0) return axis;
    if (size > plumb_dim_value(shape->dims[longest])) longest = axis;
  }
  return longest;
}

// Each counter gives one wide element, or two narrow ones that are neighbours on one axis.
static MlirValue generate_threefry(plumb_builder *b, MlirValue *state, plumb_shape shape,
                                   bool wide) {
  if (!shape.rank) plumb_add_axis(b, &shape, plumb_dim_of(b, 1));
  int axis = wide ? 0 : axis_to_halve(b, &shape);
  plumb_dim size = shape.dims[axis];
  if (!wide) shape.dims[axis] = plumb_dim_ceil_div(size, 2);
  plumb_dim count = plumb_shape_count(&b->symbols, &shape);
  MlirValue counters = plumb_add(b, state[1], plumb_cast(b, plumb_iota(b, count), PLUMB_U64));
  MlirValue words = plumb_reshape(b, threefry(b, state[0], counters), &shape);
  state[1] = plumb_binary_with_size(b, PLUMB_ADD, state[1], count);
  if (wide) return words;
  words = plumb_move_axis(b, plumb_hlo_regroup_bits(b, words, PLUMB_U32), shape.rank, axis + 1);
  return plumb_narrow(b, plumb_merge_axes(b, words, axis, axis + 2), axis, plumb_dim_of(b, 0),
                      size);
}

// Philox-4x32 of a column of counters, as rows of two ui64.
static MlirValue philox(plumb_builder *b, MlirValue key, const MlirValue *counter) {
  static const char *const products[] = {"x: ui64(x) * 0xd2511f53", "x: ui64(x) * 0xcd9e8d57"};
  static const uint32_t increments[] = {0x9e3779b9, 0xbb67ae85};
  MlirValue keys[2], x[4], p[4];
  split_word(b, key, keys);
  for (size_t i = 0; i < 2; i++) split_word(b, counter[i], x + 2 * i);
  for (int round = 0; round < PHILOX_ROUNDS; round++) {
    for (size_t i = 0; i < 2; i++)
      split_word(b, plumb_express(b, products[i], x + 2 * i), p + 2 - 2 * i);
    for (size_t i = 0; i < 2; i++) {
      x[2 * i] = plumb_express(b, "a, b, key: a ^ b ^ key",
                               (MlirValue[]){p[2 * i + 1], x[2 * i + 1], keys[i]});
      x[2 * i + 1] = p[2 * i];
      keys[i] = plumb_plus(b, keys[i], increments[i]);
    }
  }
  MlirValue first = join_words(b, x), second = join_words(b, x + 2);
  return plumb_express(b, "a, b, column: column == 0 ? a : b",
                       (MlirValue[]){first, second, plumb_iota(b, plumb_dim_of(b, 2))});
}

static void advance(plumb_builder *b, const MlirValue *counter, MlirValue steps,
                    MlirValue *result) {
  MlirValue x[] = {counter[0], counter[1], plumb_cast(b, steps, PLUMB_U64)};
  result[0] = plumb_add(b, x[0], x[2]);
  result[1] = plumb_express(b, "low, high, steps: high + ui64(low + steps < low)", x);
}

static MlirValue generate_philox(plumb_builder *b, MlirValue *state, plumb_shape shape, bool wide) {
  plumb_dim count = plumb_shape_count(&b->symbols, &shape),
            blocks = plumb_dim_ceil_div(count, wide ? 2 : 4);
  MlirValue counters[2];
  advance(b, state + 1, plumb_along(b, plumb_iota(b, blocks), 0, 2), counters);
  MlirValue words = philox(b, state[0], counters);
  advance(b, state + 1, plumb_size(b, PLUMB_I64, blocks), state + 1);
  words = plumb_flatten(b, wide ? words : plumb_hlo_regroup_bits(b, words, PLUMB_U32));
  return plumb_narrow(b, words, 0, plumb_dim_of(b, 0), count);
}

// The state is a key and a counter of one or two words. The key stands in for a missing upper word.
static MlirValue lower_bit_generator(plumb_builder *b, const mlir_node *node) {
  bool is_threefry = plumb_mlir_choice(node, "rng_algorithm", "DEFAULT PHILOX THREE_FRY") == 2;
  MlirValue given = node->in[0], state[3];
  if (plumb_type_size(plumb_type_of(b, given)) == 4)
    given = plumb_split_axis(b, plumb_flatten(b, given), 0,
                             plumb_dim_ceil_div(plumb_count_of(b, given), 2), "the state's length");
  MlirValue words = plumb_hlo_regroup_bits(b, given, PLUMB_U64);
  int count = plumb_list_length(b, words, "state");
  if (count != 2 && count != 3) plumb_refuse(b, "its state must have 128 or 192 bits");
  for (int i = 0; i < 3; i++)
    state[i] = plumb_narrow(b, words, 0, plumb_dim_of(b, i % count), plumb_dim_of(b, 1));
  plumb_shape shape = plumb_hlo_shape(node, 1, 1);
  plumb_type type = plumb_mlir_result_element(node, 1);
  MlirValue bits = (is_threefry ? generate_threefry : generate_philox)(b, state, shape,
                                                                       plumb_type_size(type) == 8);
  MlirValue like = plumb_real(b, type, 0);
  node->out[1].tensor = plumb_express(b, "bits, like: bitcast(cast(bits, unsigned(like)), like)",
                                      (MlirValue[]){plumb_reshape(b, bits, &shape), like});
  words =
      plumb_hlo_regroup_bits(b, plumb_concat(b, (size_t)count, state, 0), plumb_type_of(b, given));
  return plumb_reshape(b, words, plumb_shape_of(b, node->in[0]));
}

const mlir_op plumb_hlo_random_ops[] = {
    {"rng", lower_rng, 3, .variant = -1},
    {"rng_uniform", lower_rng, 3, .variant = false},
    {"rng_normal", lower_rng, 3, .variant = true},
    {"rng_bit_generator", lower_bit_generator, 1},
    {"custom_call @stablehlo.dynamic_rng_bit_generator", lower_bit_generator, 2},
    {NULL},
};
