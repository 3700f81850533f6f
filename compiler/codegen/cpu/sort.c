// sort.c: argsort and topk. Each row becomes a list of *keys* in scratch, which are signed integers
// whose rising order is the order wanted, with a list of their positions beside it.
//
//   for each row                                     threads take these
//     keys = the row, converted a vector at a time
//     for a topk:
//       minima = the smallest key of each of at least 2k interleaved groups
//       limit = a key that about k of the minima are within, and at least k
//       drop the keys above the limit, which usually leaves few more than k
//     sort what is left: by counting ranks if that is little, and else by radix
//     store the first k positions
//
// A topk of a few keys from a short row, as in a mixture of experts, is a repeated argmin instead.
// Every step keeps equal keys in their order, and the whole takes linear time on any input.
#include <math.h>
#include <mlir-c/BuiltinAttributes.h>
#include <mlir-c/BuiltinTypes.h>

#include "codegen/cpu/emitters.h"
#include "codegen/element/apply.h"

enum { DIGIT_BITS = 8, DIGITS = 1 << DIGIT_BITS };
// Counting ranks is quadratic, but up to this many vectors it beats the radix sort's fixed costs.
enum { MAX_RANKED_VECTORS = 16 };
// The filter tests this many keys with one branch.
enum { FILTERED_KEYS = 32 };
// A long row has up to this many groups even for a small k, so that the update of one vector of
// minima does not wait for the one before.
enum { LONG_ROW_GROUPS = 128, MIN_GROUP_SIZE = 16 };
// A repeated argmin reads the row once for each of the k keys. On Zen 5 it was the fastest method
// up to this k and this product of k and the row's vectors. Counting ranks wins on a shorter row.
enum { MAX_PICKED_KEYS = 3, MAX_PICKED_VECTORS = 12, MIN_PICKED_ROW = 17 };
// These are rough counts of instructions for each element, and only decide the size of a task.
enum { SORT_COST = 50, TOPK_COST = 4 };

// An array in scratch.
typedef struct array {
  MlirValue address;
  plumb_type type;
} array;

typedef struct sorter {
  plumb_cpu_kernel *k;
  plumb_code *c;
  int axis, lanes;
  MlirType key_type;
  int64_t min_key, max_key;
  // The keys and the positions each have two halves of `capacity`, and a sort moves between those.
  array keys, positions, counts, minima;
  MlirValue capacity;
} sorter;

static array reserve(plumb_cpu_kernel *k, plumb_type type, plumb_dim count) {
  array a = {plumb_cpu_address(k, k->scratch, PLUMB_U8, plumb_cpu_dim(k, k->call.scratch)), type};
  k->call.scratch =
      plumb_dim_add(k->call.scratch, plumb_dim_times(count, (int64_t)plumb_type_size(type)));
  return a;
}

static array from(const sorter *s, array a, MlirValue offset) {
  return (array){plumb_cpu_address(s->k, a.address, a.type, offset), a.type};
}

static MlirValue get(const sorter *s, array a, MlirValue index, int lanes) {
  return plumb_cpu_load(s->k, a.address, a.type, plumb_cpu_contiguous(s->k, index, lanes));
}

// An integer that is wider than the array's elements is truncated.
static void put(const sorter *s, array a, MlirValue index, MlirValue x) {
  x = plumb_code_convert(s->c, "arith.trunci", x, plumb_stored_type(s->c, a.type));
  plumb_cpu_store(s->k, a.address, a.type, plumb_cpu_contiguous(s->k, index, plumb_code_lanes(x)),
                  x);
}

// A count or a position in another type, which may be wider or narrower.
static MlirValue resized(const sorter *s, MlirValue x, MlirType type) {
  bool widens = plumb_code_width(type) > plumb_code_width(plumb_code_element(x));
  return plumb_code_convert(s->c, widens ? "arith.extui" : "arith.trunci", x, type);
}

static MlirValue as_index(const sorter *s, MlirValue x) {
  return resized(s, x, plumb_code_index_type(s->c));
}

static MlirValue key_constant(const sorter *s, int64_t value, int lanes) {
  return plumb_code_integer(s->c, plumb_code_type(s->key_type, lanes), value);
}

static MlirValue with(const sorter *s, const char *name, MlirValue x, int64_t y) {
  return plumb_code_binary(s->c, name, x, plumb_code_integer(s->c, plumb_code_element(x), y));
}

// `kind` is one of the `vector` dialect's, such as "add".
static MlirValue across_lanes(const sorter *s, const char *kind, MlirValue x) {
  const char *text = plumb_format(s->k->b->arena, "#vector.kind<%s>", kind);
  return plumb_code_op_with(s->c, "vector.reduction", plumb_code_element(x), 1, &x, "kind",
                            mlirAttributeParseGet(s->c->context, plumb_ref(text)));
}

static plumb_scope loop_to(const sorter *s, MlirValue end, int step, int count, MlirValue *values) {
  MlirValue zero = plumb_code_index(s->c, 0);
  return plumb_code_for(s->c, zero, end, plumb_code_index(s->c, step), count, values);
}

// Counts, in each lane, the times that `condition` holds.
static MlirValue tally(const sorter *s, MlirValue count, MlirValue condition) {
  return plumb_code_sub(s->c, count,
                        plumb_code_convert(s->c, "arith.extsi", condition, s->key_type));
}

// A float's key is its magnitude with its sign, so the two zeros are equal. NaN is the largest.
static MlirValue key_of_float(const sorter *s, MlirValue x) {
  plumb_code *c = s->c;
  MlirValue bits = plumb_code_convert(c, "arith.bitcast", x, s->key_type);
  MlirValue infinity = plumb_code_real(c, plumb_code_element(x), INFINITY);
  infinity = plumb_code_convert(c, "arith.bitcast", infinity, s->key_type);
  MlirValue magnitude = with(s, "arith.andi", bits, s->max_key);
  MlirValue sign = with(s, "arith.shrsi", bits, plumb_code_width(s->key_type) - 1);
  MlirValue key = plumb_code_sub(c, plumb_code_binary(c, "arith.xori", magnitude, sign), sign);
  MlirValue is_nan = plumb_code_less(c, infinity, magnitude);
  return plumb_code_select(c, is_nan, key_constant(s, s->max_key, 0), key);
}

// The keys of the elements at `p`. Lanes beyond the row get the largest.
static MlirValue keys_at(const sorter *s, plumb_point *p) {
  plumb_emitter *e = &s->k->e;
  const plumb_step *sort = plumb_root_of(&e->body);
  plumb_type type = e->body.steps.items[sort->operands[0]].type;
  MlirValue x = plumb_code_splat(s->c, plumb_value_at(e, p, sort->operands[0]), p->lanes);
  if (plumb_is_float(type)) x = key_of_float(s, x);
  else if (plumb_type_kind(type) == PLUMB_SIGNED)
    x = plumb_code_convert(s->c, "arith.extsi", x, s->key_type);
  else if (plumb_type_size(type) < plumb_type_size(s->keys.type))
    x = plumb_code_convert(s->c, "arith.extui", x, s->key_type);
  else x = with(s, "arith.xori", x, s->min_key);
  if (plumb_get_descending(sort->op)) x = with(s, "arith.xori", x, -1);
  return p->mask.ptr ? plumb_code_select(s->c, p->mask, x, key_constant(s, s->max_key, 0)) : x;
}

static void read_row(const sorter *s, const plumb_point *row) {
  plumb_sweep sweep = plumb_sweep_over(row, plumb_whole_axis(s->k, s->axis), s->lanes, 0, NULL);
  while (plumb_sweep_next(s->k, &sweep)) {
    put(s, s->keys, sweep.index, keys_at(s, &sweep.point));
    MlirType type = plumb_stored_type(s->c, s->positions.type);
    MlirValue first = resized(s, sweep.index, type);
    put(s, s->positions, sweep.index,
        plumb_code_add(s->c, first, plumb_code_iota(s->c, type, sweep.point.lanes, 1)));
  }
}

// Key i belongs to group i % groups. So even in a row that is sorted already, the first k keys lie
// in k groups.
static void read_row_in_groups(const sorter *s, const plumb_point *row, MlirValue groups) {
  plumb_code *c = s->c;
  plumb_scope loop = loop_to(s, groups, s->lanes, 0, NULL);
  put(s, s->minima, loop.index, key_constant(s, s->max_key, s->lanes));
  plumb_code_end(c, &loop);
  plumb_interval whole = plumb_whole_axis(s->k, s->axis);
  MlirValue group = whole.begin;
  plumb_sweep sweep = plumb_sweep_over(row, whole, s->lanes, 1, &group);
  while (plumb_sweep_next(s->k, &sweep)) {
    MlirValue keys = keys_at(s, &sweep.point);
    put(s, s->keys, sweep.index, keys);
    put(s, s->minima, group, plumb_code_min(c, get(s, s->minima, group, s->lanes), keys));
    group = plumb_code_plus(c, group, s->lanes);
    group = plumb_code_select(c, plumb_code_equal(c, group, groups), whole.begin, group);
  }
  put(s, s->keys, whole.end, key_constant(s, s->max_key, FILTERED_KEYS));
}

// Bisects for a key that at least `wanted` of the minima are within. It stops at one that admits
// only a quarter more, which takes a few rounds.
static MlirValue find_limit(const sorter *s, MlirValue groups, MlirValue wanted) {
  plumb_code *c = s->c;
  MlirValue range[2];
  range[0] = key_constant(s, s->max_key, s->lanes);
  range[1] = key_constant(s, s->min_key, s->lanes);
  plumb_scope loop = loop_to(s, groups, s->lanes, 2, range);
  MlirValue minima = get(s, s->minima, loop.index, s->lanes);
  range[0] = plumb_code_min(c, range[0], minima);
  range[1] = plumb_code_max(c, range[1], minima);
  plumb_code_end(c, &loop);
  range[0] = across_lanes(s, "minsi", range[0]);
  range[1] = across_lanes(s, "maxsi", range[1]);
  MlirValue tolerated = plumb_code_add(c, wanted, with(s, "arith.shrui", wanted, 2));

  plumb_scope rounds = plumb_code_while(c, 2, range);
  plumb_code_do(c, &rounds, plumb_code_less(c, range[0], range[1]));
  MlirValue half = with(s, "arith.shrui", plumb_code_sub(c, range[1], range[0]), 1);
  MlirValue middle = plumb_code_add(c, range[0], half), above = key_constant(s, 0, s->lanes);
  loop = loop_to(s, groups, s->lanes, 1, &above);
  above = tally(s, above, plumb_code_less(c, middle, get(s, s->minima, loop.index, s->lanes)));
  plumb_code_end(c, &loop);
  MlirValue within = plumb_code_sub(c, groups, as_index(s, across_lanes(s, "add", above)));
  MlirValue too_few = plumb_code_less(c, within, wanted);
  range[0] = plumb_code_select(c, plumb_code_less(c, tolerated, within), range[0], middle);
  range[0] = plumb_code_select(c, too_few, plumb_code_plus(c, middle, 1), range[0]);
  range[1] = plumb_code_select(c, too_few, range[1], middle);
  plumb_code_end(c, &rounds);
  return range[1];
}

// Moves the keys that are within the limit to the front, and returns their number. Once there are
// `wanted`, a later key that equals the limit cannot win, so a row of ties costs no more than
// others.
static MlirValue drop_above(const sorter *s, MlirValue limit, MlirValue length, MlirValue wanted) {
  plumb_code *c = s->c;
  MlirValue stricter = plumb_code_plus(c, with(s, "arith.maxsi", limit, s->min_key + 1), -1);
  MlirType mask_type = mlirIntegerTypeGet(c->context, FILTERED_KEYS);
  MlirValue none = plumb_code_integer(c, mask_type, 0);
  MlirValue state[] = {plumb_code_index(c, 0), limit};
  plumb_scope blocks = loop_to(s, length, FILTERED_KEYS, 2, state);
  MlirValue passes = plumb_code_compare(c, PLUMB_IS_LESS_EQUAL,
                                        get(s, s->keys, blocks.index, FILTERED_KEYS), state[1]);
  MlirValue mask = plumb_code_op(c, "llvm.bitcast", mask_type, 1, &passes);
  plumb_scope any =
      plumb_code_if(c, plumb_code_compare(c, PLUMB_IS_NOT_EQUAL, mask, none), 2, state);
  MlirValue left[] = {mask, state[0]};
  plumb_scope hits = plumb_code_while(c, 2, left);
  plumb_code_do(c, &hits, plumb_code_compare(c, PLUMB_IS_NOT_EQUAL, left[0], none));
  MlirValue lane = as_index(s, plumb_code_op(c, "math.cttz", mask_type, 1, &left[0]));
  MlirValue position = plumb_code_add(c, blocks.index, lane);
  put(s, s->keys, left[1], get(s, s->keys, position, 0));
  put(s, s->positions, left[1], position);
  left[0] = plumb_code_binary(c, "arith.andi", left[0], plumb_code_plus(c, left[0], -1));
  left[1] = plumb_code_plus(c, left[1], 1);
  plumb_code_end(c, &hits);
  state[0] = left[1];
  state[1] = plumb_code_select(c, plumb_code_less(c, state[0], wanted), limit, stricter);
  plumb_code_end(c, &any);
  plumb_code_end(c, &blocks);
  return state[0];
}

// A key's rank is the number of keys that come before it. This has no branch to mispredict. It
// leaves the sorted positions in the second half.
static void sort_by_rank(const sorter *s, MlirValue count) {
  plumb_code *c = s->c;
  array ranks = from(s, s->keys, s->capacity), sorted = from(s, s->positions, s->capacity);
  plumb_scope vectors = loop_to(s, count, s->lanes, 0, NULL);
  MlirValue keys = get(s, s->keys, vectors.index, s->lanes), rank = key_constant(s, 0, s->lanes);
  MlirValue places = resized(s, vectors.index, s->key_type);
  places = plumb_code_add(c, places, plumb_code_iota(c, s->key_type, s->lanes, 1));
  plumb_scope loop = loop_to(s, count, 1, 1, &rank);
  MlirValue other = get(s, s->keys, loop.index, 0);
  MlirValue place = resized(s, loop.index, s->key_type);
  MlirValue wins_tie = plumb_code_equal(c, other, keys);
  wins_tie = plumb_code_binary(c, "arith.andi", wins_tie, plumb_code_less(c, place, places));
  rank =
      tally(s, rank, plumb_code_binary(c, "arith.ori", wins_tie, plumb_code_less(c, other, keys)));
  plumb_code_end(c, &loop);
  put(s, ranks, vectors.index, rank);
  plumb_code_end(c, &vectors);
  loop = loop_to(s, count, 1, 0, NULL);
  MlirValue position = get(s, s->positions, loop.index, 0);
  put(s, sorted, as_index(s, get(s, ranks, loop.index, 0)), position);
  plumb_code_end(c, &loop);
}

// Adds one to the count of the key's digit, and returns the count that it had.
static MlirValue count_digit(const sorter *s, MlirValue key, MlirValue shift) {
  MlirValue digit =
      plumb_code_binary(s->c, "arith.shrui", with(s, "arith.xori", key, s->min_key), shift);
  digit = as_index(s, with(s, "arith.andi", digit, DIGITS - 1));
  MlirValue count = get(s, s->counts, digit, 0);
  put(s, s->counts, digit, plumb_code_plus(s->c, count, 1));
  return as_index(s, count);
}

// A counting sort by one digit, from the half at `half` into the other, whose offset it returns.
static MlirValue sort_by_digit(const sorter *s, MlirValue count, MlirValue shift, MlirValue half) {
  plumb_code *c = s->c;
  MlirValue other = plumb_code_sub(c, s->capacity, half), digits = plumb_code_index(c, DIGITS);
  array keys = from(s, s->keys, half), positions = from(s, s->positions, half);
  array new_keys = from(s, s->keys, other), new_positions = from(s, s->positions, other);
  MlirValue total = plumb_code_integer(c, plumb_stored_type(c, s->counts.type), 0);
  plumb_scope loop = loop_to(s, digits, s->lanes, 0, NULL);
  put(s, s->counts, loop.index, plumb_code_splat(c, total, s->lanes));
  plumb_code_end(c, &loop);

  loop = loop_to(s, count, 1, 0, NULL);
  (void)count_digit(s, get(s, keys, loop.index, 0), shift);
  plumb_code_end(c, &loop);

  loop = loop_to(s, digits, 1, 1, &total);
  MlirValue own = get(s, s->counts, loop.index, 0);
  put(s, s->counts, loop.index, total);
  total = plumb_code_add(c, total, own);
  plumb_code_end(c, &loop);

  loop = loop_to(s, count, 1, 0, NULL);
  MlirValue key = get(s, keys, loop.index, 0), position = get(s, positions, loop.index, 0);
  MlirValue place = count_digit(s, key, shift);
  put(s, new_keys, place, key);
  put(s, new_positions, place, position);
  plumb_code_end(c, &loop);
  return other;
}

// An LSD radix sort, which returns the offset of the half that it ends in. It skips the digits that
// all keys share, as small integers and narrow floats do.
static MlirValue sort_by_radix(const sorter *s, MlirValue count) {
  plumb_code *c = s->c;
  MlirValue half = plumb_code_index(c, 0), first = get(s, s->keys, half, 0);
  put(s, s->keys, count, plumb_code_splat(c, first, s->lanes));
  MlirValue differing = key_constant(s, 0, s->lanes);
  plumb_scope loop = loop_to(s, count, s->lanes, 1, &differing);
  MlirValue bits = plumb_code_binary(c, "arith.xori", get(s, s->keys, loop.index, s->lanes), first);
  differing = plumb_code_binary(c, "arith.ori", differing, bits);
  plumb_code_end(c, &loop);
  differing = across_lanes(s, "or", differing);

  loop = loop_to(s, plumb_code_index(c, plumb_code_width(s->key_type)), DIGIT_BITS, 1, &half);
  MlirValue shift = resized(s, loop.index, s->key_type);
  bits = with(s, "arith.andi", plumb_code_binary(c, "arith.shrui", differing, shift), DIGITS - 1);
  plumb_scope matters = plumb_code_if(c, plumb_code_less(c, key_constant(s, 0, 0), bits), 1, &half);
  half = sort_by_digit(s, count, shift, half);
  plumb_code_end(c, &matters);
  plumb_code_end(c, &loop);
  return half;
}

// Sorts the first `count` keys, and returns their positions. `range` bounds that count.
static array sort_keys(const sorter *s, MlirValue count, plumb_range range) {
  int64_t most_ranked = (int64_t)MAX_RANKED_VECTORS * s->lanes;
  MlirValue half = s->capacity;
  if (range.high <= most_ranked) {
    sort_by_rank(s, count);
  } else if (range.low > most_ranked) {
    half = sort_by_radix(s, count);
  } else {
    MlirValue is_long = plumb_code_less(s->c, plumb_code_index(s->c, most_ranked), count);
    plumb_scope branch = plumb_code_if(s->c, is_long, 1, &half);
    half = sort_by_radix(s, count);
    plumb_code_else(s->c, &branch);
    sort_by_rank(s, count);
    plumb_code_end(s->c, &branch);
  }
  return from(s, s->positions, half);
}

static plumb_dim rounded_up(plumb_dim x, int64_t step) {
  return plumb_dim_times(plumb_dim_ceil_div(x, step), step);
}

static sorter begin_sorter(plumb_cpu_kernel *k, plumb_type source_type, plumb_dim length) {
  bool has_wide_keys = plumb_type_size(source_type) > sizeof(int32_t);
  plumb_type key = has_wide_keys ? PLUMB_I64 : PLUMB_I32;
  plumb_type position =
      plumb_dim_range(length).high <= INT32_MAX ? PLUMB_I32 : plumb_cpu_index_type(k);
  sorter s = {.k = k,
              .c = k->c,
              .axis = k->e.body.space.rank - 1,
              .lanes = k->facts.vector_bytes / (int)plumb_type_size(key),
              .key_type = plumb_stored_type(k->c, key),
              .min_key = has_wide_keys ? INT64_MIN : INT32_MIN,
              .max_key = has_wide_keys ? INT64_MAX : INT32_MAX};
  // Vectors may read and write past the last key, even after the filter has kept a block's padding.
  plumb_dim capacity = plumb_dim_plus(rounded_up(length, FILTERED_KEYS), FILTERED_KEYS);
  s.capacity = plumb_cpu_dim(k, capacity);
  s.keys = reserve(k, key, plumb_dim_times(capacity, 2));
  s.positions = reserve(k, position, plumb_dim_times(capacity, 2));
  s.counts = reserve(k, position, plumb_dim_of(k->b, DIGITS));
  return s;
}

static array select_and_sort(sorter *s, const plumb_point *row, plumb_dim length, plumb_dim kept) {
  plumb_cpu_kernel *k = s->k;
  plumb_dim count = plumb_dim_ceil_div(length, MIN_GROUP_SIZE);
  count = plumb_dim_min(count, plumb_dim_of(k->b, LONG_ROW_GROUPS));
  count = rounded_up(plumb_dim_max(count, plumb_dim_plus(plumb_dim_times(kept, 2), 1)), s->lanes);
  s->minima = reserve(k, s->keys.type, count);
  MlirValue groups = plumb_cpu_dim(k, count), wanted = plumb_cpu_dim(k, kept);
  read_row_in_groups(s, row, groups);
  MlirValue limit = find_limit(s, groups, wanted);
  MlirValue left = drop_above(s, limit, plumb_cpu_dim(k, length), wanted);
  return sort_keys(s, left, (plumb_range){plumb_dim_range(kept).low, plumb_dim_range(length).high});
}

// Keys are ordered by their value, and ties by their position.
enum { KEY, POSITION, PICK_FIELDS };

// Gives the minimum of `field` over the row's keys that sort after `last`. For POSITION, only the
// keys that equal `key` take part.
static MlirValue min_after(const sorter *s, MlirValue length, const MlirValue *last, int field,
                           MlirValue key) {
  plumb_code *c = s->c;
  MlirValue end = resized(s, length, s->key_type);
  MlirValue min = key_constant(s, s->max_key, s->lanes);
  plumb_scope loop = loop_to(s, length, s->lanes, 1, &min);
  MlirValue x[PICK_FIELDS] = {get(s, s->keys, loop.index, s->lanes)};
  x[POSITION] = resized(s, loop.index, s->key_type);
  x[POSITION] = plumb_code_add(c, x[POSITION], plumb_code_iota(c, s->key_type, s->lanes, 1));
  MlirValue is_candidate = plumb_code_equal(c, last[KEY], x[KEY]);
  is_candidate = plumb_code_binary(c, "arith.andi", is_candidate,
                                   plumb_code_less(c, last[POSITION], x[POSITION]));
  is_candidate =
      plumb_code_binary(c, "arith.ori", is_candidate, plumb_code_less(c, last[KEY], x[KEY]));
  is_candidate =
      plumb_code_binary(c, "arith.andi", is_candidate, plumb_code_less(c, x[POSITION], end));
  if (field == POSITION)
    is_candidate =
        plumb_code_binary(c, "arith.andi", is_candidate, plumb_code_equal(c, x[KEY], key));
  min = plumb_code_select(c, is_candidate, plumb_code_min(c, min, x[field]), min);
  plumb_code_end(c, &loop);
  return across_lanes(s, "minsi", min);
}

static bool picks_keys(const sorter *s, plumb_dim length, plumb_dim kept) {
  int64_t keys = plumb_dim_range(kept).high;
  return keys > 0 && keys <= MAX_PICKED_KEYS && plumb_dim_at_least(length, MIN_PICKED_ROW) &&
         plumb_dim_range(length).high <= MAX_PICKED_VECTORS / keys * s->lanes;
}

static array pick_keys(const sorter *s, MlirValue length, MlirValue count) {
  array picked = from(s, s->positions, s->capacity);
  MlirValue last[PICK_FIELDS] = {key_constant(s, s->min_key, 0)};
  last[POSITION] = key_constant(s, -1, 0);
  plumb_scope loop = loop_to(s, count, 1, PICK_FIELDS, last);
  MlirValue key = min_after(s, length, last, KEY, (MlirValue){0});
  last[POSITION] = min_after(s, length, last, POSITION, key);
  last[KEY] = key;
  put(s, picked, loop.index, last[POSITION]);
  plumb_code_end(s->c, &loop);
  return picked;
}

void plumb_emit_sort(plumb_cpu_kernel *k) {
  plumb_fused *body = &k->e.body;
  MlirValue source = plumb_operand(plumb_root_of(body)->op, 0);
  plumb_dim length = plumb_size_of(k->b, source, -1);
  sorter s = begin_sorter(k, plumb_type_of(k->b, source), length);
  plumb_dim kept = body->space.dims[s.axis];
  plumb_axes rows = plumb_axis_range(0, s.axis);
  plumb_dim cost =
      plumb_dim_add(plumb_dim_times(length, TOPK_COST), plumb_dim_times(kept, SORT_COST));
  plumb_scope loop = plumb_parallel_loop(k, plumb_count_along(body, rows), cost);
  plumb_point row = plumb_origin_point(&k->e);
  row = plumb_advance_flat(&k->e, &row, rows, loop.index);

  // A sweep takes its tail from the iteration space, which is first the source's.
  body->space.dims[s.axis] = length;
  array sorted;
  if (picks_keys(&s, length, kept)) {
    read_row(&s, &row);
    MlirValue count = plumb_cpu_dim(k, kept);
    sorted = pick_keys(&s, plumb_cpu_dim(k, length), count);
  } else if (kept == length || plumb_dim_range(length).high <= FILTERED_KEYS) {
    read_row(&s, &row);
    sorted = sort_keys(&s, plumb_cpu_dim(k, length), plumb_dim_range(length));
  } else {
    sorted = select_and_sort(&s, &row, length, kept);
  }
  body->space.dims[s.axis] = kept;
  plumb_sweep sweep =
      plumb_sweep_over(&row, plumb_whole_axis(k, s.axis), plumb_cpu_lanes(k), 0, NULL);
  while (plumb_sweep_next(k, &sweep)) {
    MlirValue positions = get(&s, sorted, sweep.index, sweep.point.lanes);
    sweep.point.values[body->root] = resized(&s, positions, plumb_stored_type(k->c, PLUMB_I64));
    plumb_store_at(&k->e, &sweep.point, body->root);
  }
  plumb_code_end(k->c, &loop);
}
