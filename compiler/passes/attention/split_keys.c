// split_keys.c: lets threads share the keys of an attention that has few queries (flash decoding).
//
// Each span of keys gets a partial result, and ordinary ops merge those. The number of spans
// depends on the shapes alone, so the result does not depend on the number of threads.
//
// If the number of queries is dynamic, there are two ops: a split one, which is given the queries
// if they are few, and an unsplit one, which is given them otherwise. The other has no rows and no
// work. So a long prompt stores no partial results, and the program needs no branch.
#include "passes/attention/viewed.h"
#include "passes/passes.h"

// With more queries than this, a CPU does better to give each a SIMD lane.
enum { FEW_QUERIES = 8 };
// Keys are split until there are this many tasks, but not into spans so short that the merge would
// be a large part of the work.
typedef struct split_limits {
  int64_t wanted_tasks, min_length;
  int64_t min_keys;  // An op that cannot have this many stays whole.
} split_limits;
static const split_limits cpu_limits = {.wanted_tasks = 32, .min_length = 128};
static const split_limits gpu_limits = {
    .wanted_tasks = 128, .min_length = 256, .min_keys = PLUMB_GPU_FEW_KEYS + 1};

static plumb_attention_op with_queries(plumb_builder *b, plumb_attention_op attention,
                                       plumb_dim count) {
  static const plumb_attention_operand by_query[] = {PLUMB_QUERY, PLUMB_MASK, PLUMB_BIAS};
  int axis = plumb_rank_of(b, attention.operands[PLUMB_QUERY]) - 2;
  for (size_t i = 0; i < PLUMB_COUNT(by_query); i++) {
    MlirValue *x = &attention.operands[by_query[i]];
    *x = plumb_narrow(b, *x, axis, plumb_dim_of(b, 0), count);
  }
  return attention;
}

static MlirValue attend_in_splits(plumb_builder *b, plumb_attention_op attention,
                                  const split_limits *limits) {
  const plumb_shape *keys = plumb_shape_of(b, attention.operands[PLUMB_KEY]);
  plumb_dim one = plumb_dim_of(b, 1);
  plumb_dim heads = plumb_shape_product(&b->symbols, keys, plumb_axis_range(0, keys->rank - 2));
  plumb_dim wanted =
      plumb_dim_floor_div(plumb_dim_of(b, limits->wanted_tasks), plumb_dim_max(heads, one));
  plumb_dim possible =
      plumb_dim_floor_div(keys->dims[keys->rank - 2], plumb_dim_of(b, limits->min_length));
  attention.splits = plumb_dim_max(plumb_dim_min(wanted, possible), one);
  return plumb_merge_splits(b, &attention, plumb_create_attention(b, &attention));
}

static void split_keys(plumb_builder *b, MlirOperation op, void *limits) {
  if (plumb_kind_of(b, op) != PLUMB_OP_ATTENTION) return;
  plumb_attention_op attention = plumb_read_attention(b, op);
  if (attention.splits || attention.operands[PLUMB_KEYS_BEGIN].ptr) return;
  const plumb_shape *scores = plumb_shape_of(b, attention.operands[PLUMB_BIAS]);
  int axis = scores->rank - 2;
  if (plumb_dim_range(scores->dims[axis + 1]).high < ((const split_limits *)limits)->min_keys)
    return;
  plumb_dim queries = scores->dims[axis];
  plumb_dim is_few = plumb_dim_less(queries, plumb_dim_of(b, FEW_QUERIES + 1));
  // In self-attention without a cache, few queries mean few keys.
  if (plumb_dim_is(is_few, 0) || queries == scores->dims[axis + 1]) return;
  if (plumb_dim_is(is_few, 1)) {
    plumb_replace(b, op, attend_in_splits(b, attention, limits));
    return;
  }
  plumb_dim few = plumb_dim_mul(is_few, queries);
  plumb_attention_op unsplit = with_queries(b, attention, plumb_dim_sub(queries, few));
  MlirValue parts[2];
  parts[0] = plumb_create_attention(b, &unsplit);
  parts[1] = attend_in_splits(b, with_queries(b, attention, few), limits);
  plumb_replace(b, op, plumb_concat(b, 2, parts, axis));
}

void plumb_split_attention_keys_cpu(plumb_builder *b, MlirOperation function) {
  plumb_walk(b, function, split_keys, (void *)&cpu_limits);
}

void plumb_split_attention_keys_gpu(plumb_builder *b, MlirOperation function) {
  plumb_walk(b, function, split_keys, (void *)&gpu_limits);
}
