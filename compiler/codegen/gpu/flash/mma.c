// mma.c: attention's loop over the keys on tensor cores, as in FlashAttention-2 (Dao, 2023).
//
//   copy Q, and the first blocks of K and V, to shared memory                             copy.c
//   for each block of keys
//     barrier                                    K has arrived
//     dots[16 rows][own keys] = Q * K            each warp, in its registers
//     barrier                                    V has arrived, and no warp still reads K
//     start to copy the next K
//     online softmax                             the four threads of a row shuffle its maximum
//     acc[16 rows][value] += weights * V         the weights never leave the registers
//     barrier                                    no warp still reads V
//     start to copy the next V
//
// A workgroup has four warps. Usually each takes 16 rows. If that would leave cores idle, all four
// take the same rows and a quarter of each block, and merge their results at the end.
#include <math.h>

#include "codegen/element/apply.h"
#include "codegen/gpu/flash/flash.h"
#include "codegen/gpu/fragments.h"

enum { WARPS = PLUMB_FLASH_THREADS / PLUMB_WARP_SIZE };
enum { EDGE = PLUMB_FRAGMENT_ROWS };  // An accumulator's rows, and its columns.
// A thread has two rows of an accumulator, and in each of them two pairs of adjacent columns.
enum { OWN_ROWS = 2, OWN_COLUMNS = 4, PAIR = 2, THREADS_PER_ROW = EDGE / OWN_COLUMNS };
// FlashAttention-2 gives a warp 32 to 128 keys at a time. Blocks are shortened to fit 48 KiB, so
// that a core holds at least two workgroups.
enum { MAX_WARP_KEYS = 64, MAX_BLOCK_KEYS = 128, WANTED_SHARED_WORDS = 12288 };
enum { MAX_OWN_KEYS = MAX_WARP_KEYS / THREADS_PER_ROW };
enum { MAX_VALUE_FRAGMENTS = PLUMB_MAX_MMA_HEAD / EDGE };
// A pitch that is an odd multiple of 4 words puts the eight rows of a load in different banks.
enum { ROW_PADDING = 4 };
enum { MAX_TERMS = 3 };

typedef struct emitter {
  plumb_gpu_flash *t;
  plumb_gpu_kernel *k;
  plumb_code *c;
  plumb_type type;  // Of A and B. f32 means TF32.
  // A weight that may not be rounded is multiplied as a sum of this many numbers of that type,
  // after a scale that keeps them all within its range.
  int terms;
  double weight_scale;
  int key_warps, warp_keys;  // The warps that share a block, and the keys that each takes of it.
  int value_fragments;
  plumb_gpu_flash_block blocks[PLUMB_VALUE + 1];  // By operand.
  MlirValue lane, key_warp;
  MlirValue first_row, first_key;  // The warp's, in the tile and in a block.
  plumb_fragment_position own;     // The thread's first element of an accumulator.
} emitter;

// What the loop carries. Each thread sums the weights of its own keys only.
enum { MAX = 0, SUM = MAX + OWN_ROWS, ACC = SUM + OWN_ROWS, MAX_STATE = ACC + MAX_VALUE_FRAGMENTS };

// The register of an accumulator that holds one of the thread's columns in one of its rows.
static int register_at(int row, int column) {
  return column % PAIR + 2 * row + 4 * (column / PAIR);
}

// Where a column of the thread's lies among adjacent accumulators, relative to its first.
static int distance_to(int column) {
  return column / OWN_COLUMNS * EDGE + plumb_register_column(register_at(0, column % OWN_COLUMNS));
}

static MlirValue element_of(const emitter *m, const MlirValue *accumulators, int row, int column) {
  return plumb_gpu_fragment_register(m->k, accumulators[column / OWN_COLUMNS],
                                     register_at(row, column % OWN_COLUMNS));
}

static MlirValue own_row(const emitter *m, int row) {
  MlirValue first = plumb_code_add(m->c, m->first_row, m->own.row);
  return plumb_code_plus(m->c, first, plumb_register_row(register_at(row, 0)));
}

// The offset of a position in a block, whose rows are counted from `first`.
static MlirValue offset_in(const emitter *m, plumb_attention_operand operand, MlirValue first,
                           plumb_fragment_position at) {
  const plumb_gpu_flash_block *block = &m->blocks[operand];
  MlirValue row = plumb_code_times(m->c, plumb_code_add(m->c, first, at.row), block->pitch);
  return plumb_code_plus(m->c, plumb_code_add(m->c, row, at.column), block->offset);
}

static void multiply_keys(const emitter *m, MlirValue *dots) {
  plumb_fragment_position at = plumb_gpu_load_position(m->k, m->lane);
  MlirValue queries = offset_in(m, PLUMB_QUERY, m->first_row, at);
  MlirValue keys = offset_in(m, PLUMB_KEY, m->first_key, at);
  const plumb_gpu_flash_block *block = &m->blocks[PLUMB_KEY];
  for (int i = 0; i < m->warp_keys / EDGE; i++)
    dots[i] = plumb_gpu_zero_accumulator(m->k, PLUMB_F32);
  for (int word = 0; word < block->row_words; word += PLUMB_FRAGMENT_K) {
    MlirValue a = plumb_gpu_load_fragment(m->k, (plumb_fragment){PLUMB_A, m->type},
                                          plumb_code_plus(m->c, queries, word));
    for (int i = 0; i < m->warp_keys / EDGE; i++) {
      MlirValue offset = plumb_code_plus(m->c, keys, i * EDGE * block->pitch + word);
      MlirValue b = plumb_gpu_load_fragment(m->k, (plumb_fragment){PLUMB_B, m->type}, offset);
      dots[i] = plumb_gpu_multiply_fragments(m->k, a, b, dots[i]);
    }
  }
}

// The sum or the maximum over the threads of a row, which all get the same bits.
static MlirValue across_row(const emitter *m, plumb_fn fn, MlirValue x) {
  for (int distance = 1; distance < THREADS_PER_ROW; distance *= 2) {
    MlirValue other = plumb_gpu_shuffle_xor(m->k, x, plumb_code_index(m->c, distance));
    x = fn == PLUMB_ADD ? plumb_code_add(m->c, x, other) : plumb_flash_max(&m->t->f, x, other);
  }
  return x;
}

// Turns one row's logits into weights, and returns the factor for its accumulators.
static MlirValue update_softmax(const emitter *m, int row, MlirValue *logits, MlirValue *state) {
  plumb_code *c = m->c;
  const plumb_flash *f = &m->t->f;
  int count = m->warp_keys / THREADS_PER_ROW;
  MlirValue max = state[MAX + row];
  for (int i = 0; i < count; i++) max = plumb_flash_max(f, max, logits[i]);
  max = across_row(m, PLUMB_MAX, max);
  MlirValue shift = plumb_flash_shift(f, max),
            rescale = plumb_flash_exp(f, state[MAX + row], shift);
  state[MAX + row] = max;
  state[SUM + row] = plumb_code_mul(c, state[SUM + row], rescale);
  for (int i = 0; i < count; i++) {
    // A weight that is about to be rounded to 11 bits or fewer needs no better exponential.
    logits[i] = m->terms == 1 ? plumb_apply_rough_exp(c, plumb_code_sub(c, logits[i], shift))
                              : plumb_flash_exp(f, logits[i], shift);
    state[SUM + row] = plumb_code_add(c, state[SUM + row], logits[i]);
  }
  return rescale;
}

static MlirValue scale_rows(const emitter *m, MlirValue accumulator, const MlirValue *factors) {
  MlirValue registers[PLUMB_ACCUMULATOR_REGISTERS];
  for (int row = 0; row < OWN_ROWS; row++)
    for (int i = 0; i < OWN_COLUMNS; i++)
      registers[register_at(row, i)] =
          plumb_code_mul(m->c, element_of(m, &accumulator, row, i), factors[row]);
  return plumb_gpu_make_fragment(m->k, plumb_fragment_of(accumulator), registers);
}

// Takes the next term off a weight, in its stored type. All but the last fall short by about a unit
// in their last place. That keeps the later ones positive, so an infinite value stays infinite.
static MlirValue take_term(const emitter *m, int term, MlirValue *weight) {
  plumb_code *c = m->c;
  const plumb_flash *f = &m->t->f;
  if (!term && m->weight_scale != 1)
    *weight = plumb_code_mul(c, *weight, plumb_flash_real(f, m->weight_scale));
  if (term + 1 == m->terms) return plumb_to_stored(c, m->type, *weight);
  MlirValue share = plumb_flash_real(f, 1 - (m->type == PLUMB_F16 ? 0x1p-10 : 0x1p-7));
  MlirValue taken = plumb_to_stored(c, m->type, plumb_code_mul(c, *weight, share));
  *weight = plumb_code_sub(c, *weight, plumb_to_working(c, m->type, taken));
  return taken;
}

// One term of the weights of the keys in one step, which are the thread's from `first` on. Two
// adjacent 16-bit weights are a word of A as they lie. For TF32, A wants keys t and t + 4 of a step
// where a thread has 2 t and 2 t + 1, so load_values permutes the rows of V to match.
static MlirValue weights_as_operand(const emitter *m, MlirValue (*weights)[MAX_OWN_KEYS], int first,
                                    int term) {
  MlirValue registers[PLUMB_OPERAND_REGISTERS];
  for (int r = 0; r < PLUMB_OPERAND_REGISTERS; r++) {
    MlirValue *own = &weights[r % OWN_ROWS][first], halves[PAIR];
    if (m->type == PLUMB_F32) {
      registers[r] = plumb_gpu_word_of(m->k, own[r / OWN_ROWS], 0);
      continue;
    }
    for (int i = 0; i < PAIR; i++) halves[i] = take_term(m, term, &own[r / OWN_ROWS * PAIR + i]);
    registers[r] = plumb_gpu_pair_word(m->k, halves);
  }
  return plumb_gpu_make_fragment(m->k, (plumb_fragment){PLUMB_A, m->type}, registers);
}

// The rows of B run along the keys, and those of V across them.
static MlirValue load_values(const emitter *m, int key, int column) {
  plumb_fragment f = {PLUMB_B, m->type};
  int pitch = m->blocks[PLUMB_VALUE].pitch;
  if (m->type != PLUMB_F32) {
    plumb_fragment_position at = plumb_gpu_transposed_load_position(m->k, m->lane);
    MlirValue first = offset_in(m, PLUMB_VALUE, m->first_key, at);
    return plumb_gpu_load_transposed_fragment(
        m->k, f, plumb_code_plus(m->c, first, key * pitch + column / PAIR));
  }
  plumb_fragment_position at = {.row = m->own.column, .column = m->own.row};
  MlirValue first = offset_in(m, PLUMB_VALUE, m->first_key, at), registers[PLUMB_OPERAND_REGISTERS];
  for (int r = 0; r < PLUMB_OPERAND_REGISTERS; r++) {
    int distance = (key + r / 2) * pitch + column + r % 2 * (EDGE / 2);
    registers[r] = plumb_gpu_load_shared_words(m->k, plumb_code_plus(m->c, first, distance), 1);
  }
  return plumb_gpu_make_fragment(m->k, f, registers);
}

static void multiply_values(const emitter *m, MlirValue (*weights)[MAX_OWN_KEYS], MlirValue *acc) {
  int step = PLUMB_FRAGMENT_K * PLUMB_WORD_BYTES / (int)plumb_type_size(m->type);
  for (int key = 0; key < m->warp_keys; key += step) {
    MlirValue a[MAX_TERMS] = {{0}};
    for (int term = 0; term < m->terms; term++)
      a[term] = weights_as_operand(m, weights, key / THREADS_PER_ROW, term);
    for (int i = 0; i < m->value_fragments; i++) {
      MlirValue b = load_values(m, key, i * EDGE);
      for (int term = 0; term < m->terms; term++)
        acc[i] = plumb_gpu_multiply_fragments(m->k, a[term], b, acc[i]);
    }
  }
}

// Each call closes one group of copies, even if it is empty, so that the waits can count groups.
static void start_block(const emitter *m, plumb_attention_operand operand, MlirValue first,
                        MlirValue end) {
  plumb_scope exists = plumb_code_if(m->c, plumb_code_less(m->c, first, end), 0, NULL);
  plumb_gpu_copy_flash_block(m->t, &m->blocks[operand], first, end);
  plumb_code_end(m->c, &exists);
  if (m->k->gpu.has_async_copy) plumb_gpu_statement(m->k, "async_commit");
}

static void wait_for_copies(const emitter *m, int pending) {
  if (m->k->gpu.has_async_copy)
    (void)plumb_gpu_op(m->k, "async_wait", (MlirType){0}, 0, NULL, "pending", pending);
  plumb_gpu_statement(m->k, "barrier");
}

static void attend_to_block(const emitter *m, MlirValue first, MlirValue end, MlirValue *state) {
  plumb_code *c = m->c;
  const plumb_flash *f = &m->t->f;
  int block_keys = m->blocks[PLUMB_KEY].rows, own_keys = m->warp_keys / THREADS_PER_ROW;
  MlirValue dots[MAX_WARP_KEYS / EDGE] = {{0}}, next = plumb_code_plus(c, first, block_keys);
  wait_for_copies(m, 1);
  multiply_keys(m, dots);
  wait_for_copies(m, 0);
  start_block(m, PLUMB_KEY, next, end);

  bool is_whole = !f->has_bounds && !f->op.splits &&
                  plumb_power_of_two_factor(f->keys, block_keys) == block_keys;
  MlirValue keys[MAX_OWN_KEYS], weights[OWN_ROWS][MAX_OWN_KEYS] = {{{0}}}, rescales[OWN_ROWS];
  MlirValue own_key = plumb_code_add(c, first, plumb_code_add(c, m->first_key, m->own.column));
  for (int i = 0; i < own_keys; i++) keys[i] = plumb_code_plus(c, own_key, distance_to(i));
  for (int row = 0; row < OWN_ROWS; row++) {
    for (int i = 0; i < own_keys; i++) weights[row][i] = element_of(m, dots, row, i);
    plumb_gpu_flash_logits(m->t, own_row(m, row), own_keys, keys, is_whole ? (MlirValue){0} : end,
                           weights[row]);
    rescales[row] = update_softmax(m, row, weights[row], state);
  }
  for (int i = 0; i < m->value_fragments; i++)
    state[ACC + i] = scale_rows(m, state[ACC + i], rescales);
  multiply_values(m, weights, state + ACC);
  plumb_gpu_statement(m->k, "barrier");
  start_block(m, PLUMB_VALUE, next, end);
}

// The thread's result, in pairs of adjacent columns.
static plumb_gpu_flash_result result_in_pairs(const emitter *m, const MlirValue *state) {
  plumb_code *c = m->c;
  int pairs = m->value_fragments * OWN_COLUMNS / PAIR;
  plumb_gpu_flash_result own = {.row_count = OWN_ROWS, .column_count = pairs};
  own.columns = PLUMB_NEW(m->k->b->arena, MlirValue, (size_t)pairs);
  own.acc = PLUMB_NEW(m->k->b->arena, MlirValue, (size_t)(OWN_ROWS * pairs));
  MlirValue place = plumb_code_add(c, m->own.column, m->key_warp);
  own.is_leader = plumb_code_equal(c, place, plumb_code_index(c, 0));
  for (int i = 0; i < pairs; i++)
    own.columns[i] = plumb_code_plus(c, m->own.column, distance_to(i * PAIR));
  for (int row = 0; row < OWN_ROWS; row++) {
    own.rows[row] = own_row(m, row);
    own.max[row] = state[MAX + row];
    own.sum[row] = across_row(m, PLUMB_ADD, state[SUM + row]);
    for (int i = 0; i < pairs; i++) {
      MlirValue x[PAIR];
      for (int j = 0; j < PAIR; j++) x[j] = element_of(m, state + ACC, row, i * PAIR + j);
      MlirValue pair = plumb_code_from_elements(c, PAIR, x);
      if (m->weight_scale != 1)
        pair = plumb_code_mul(c, pair, plumb_flash_real(&m->t->f, 1 / m->weight_scale));
      own.acc[row * pairs + i] = pair;
    }
  }
  return own;
}

// For the merge, shared memory holds [row][pair][thread]. A row's last pair is its maximum and sum.
static int merged_row_words(const emitter *m) {
  return (m->value_fragments * OWN_COLUMNS + PAIR) * PLUMB_FLASH_THREADS;
}

static MlirValue merged_at(const emitter *m, int row, MlirValue pair, MlirValue thread) {
  MlirValue index = plumb_code_add(m->c, plumb_code_times(m->c, pair, PLUMB_FLASH_THREADS), thread);
  return plumb_code_plus(m->c, plumb_code_times(m->c, index, PAIR), row * merged_row_words(m));
}

static MlirValue pair_of_warp(const emitter *m, int row, MlirValue pair, int warp) {
  MlirValue offset =
      plumb_code_plus(m->c, merged_at(m, row, pair, m->lane), warp * PLUMB_WARP_SIZE * PAIR);
  return plumb_gpu_load_shared(m->k, plumb_working_type(m->c, PLUMB_F32), PAIR, offset, 0);
}

// Merges the results of warps that took different keys, in order. Each finishes every fourth pair.
static void merge_warps(const emitter *m, plumb_gpu_flash_result *own) {
  plumb_code *c = m->c;
  const plumb_flash *f = &m->t->f;
  int pairs = own->column_count, kept = (pairs + WARPS - 1) / WARPS;
  MlirValue last = plumb_code_index(c, pairs);
  for (int row = 0; row < OWN_ROWS; row++)
    for (int i = 0; i <= pairs; i++) {
      MlirValue offset = merged_at(m, row, plumb_code_index(c, i), m->k->thread);
      MlirValue statistics[PAIR] = {own->max[row], own->sum[row]};
      MlirValue x =
          i < pairs ? own->acc[row * pairs + i] : plumb_code_from_elements(c, PAIR, statistics);
      plumb_gpu_store_shared(m->k, offset, 0, x);
    }
  plumb_gpu_statement(m->k, "barrier");
  own->column_count = kept;
  for (int row = 0; row < OWN_ROWS; row++) {
    MlirValue statistics[WARPS], shares[WARPS];
    for (int warp = 0; warp < WARPS; warp++) {
      statistics[warp] = pair_of_warp(m, row, last, warp);
      own->max[row] = plumb_flash_max(f, own->max[row], plumb_code_extract(c, statistics[warp], 0));
    }
    MlirValue shift = plumb_flash_shift(f, own->max[row]), zero = plumb_flash_real(f, 0);
    own->sum[row] = zero;
    for (int warp = 0; warp < WARPS; warp++) {
      shares[warp] = plumb_flash_exp(f, plumb_code_extract(c, statistics[warp], 0), shift);
      own->sum[row] = plumb_code_fma(c, plumb_code_extract(c, statistics[warp], 1), shares[warp],
                                     own->sum[row]);
    }
    for (int i = 0; i < kept; i++) {
      // A pair beyond the last reads the statistics, but its columns are not stored.
      MlirValue pair = plumb_code_plus(c, m->key_warp, i * WARPS), sum = zero;
      own->columns[i] =
          plumb_code_add(c, m->own.column, plumb_code_times(c, pair, distance_to(PAIR)));
      pair = plumb_code_min(c, pair, last);
      for (int warp = 0; warp < WARPS; warp++)
        sum = plumb_code_fma(c, pair_of_warp(m, row, pair, warp), shares[warp], sum);
      own->acc[row * kept + i] = sum;
    }
  }
}

// If a value has an odd size, its last pair would reach into the next row.
static void split_pairs(const emitter *m, plumb_gpu_flash_result *own) {
  plumb_gpu_flash_result pairs = *own;
  own->column_count *= PAIR;
  own->columns = PLUMB_NEW(m->k->b->arena, MlirValue, (size_t)own->column_count);
  own->acc = PLUMB_NEW(m->k->b->arena, MlirValue, (size_t)(OWN_ROWS * own->column_count));
  for (int i = 0; i < own->column_count; i++)
    own->columns[i] = plumb_code_plus(m->c, pairs.columns[i / PAIR], i % PAIR);
  for (int i = 0; i < OWN_ROWS * own->column_count; i++)
    own->acc[i] = plumb_code_extract(m->c, pairs.acc[i / PAIR], i % PAIR);
}

static plumb_gpu_flash_result key_loop(void *user, const MlirValue range[2]) {
  const emitter *m = user;
  plumb_gpu_copy_flash_block(m->t, &m->blocks[PLUMB_QUERY], (MlirValue){0}, (MlirValue){0});
  start_block(m, PLUMB_KEY, range[0], range[1]);
  start_block(m, PLUMB_VALUE, range[0], range[1]);
  MlirValue state[MAX_STATE] = {{0}}, step = plumb_code_index(m->c, m->blocks[PLUMB_KEY].rows);
  int count = ACC + m->value_fragments;
  for (int i = 0; i < count; i++)
    state[i] = i < ACC ? plumb_flash_real(&m->t->f, i < SUM ? -INFINITY : 0)
                       : plumb_gpu_zero_accumulator(m->k, PLUMB_F32);
  plumb_scope blocks = plumb_code_for(m->c, range[0], range[1], step, count, state);
  attend_to_block(m, blocks.index, range[1], state);
  plumb_code_end(m->c, &blocks);
  wait_for_copies(m, 0);  // If there were no keys, Q may still be on its way.

  plumb_gpu_flash_result own = result_in_pairs(m, state);
  if (m->key_warps > 1) merge_warps(m, &own);
  if (plumb_dim_value(m->t->f.value_size) % PAIR) split_pairs(m, &own);
  return own;
}

// Places the blocks end to end, and returns their words.
static int lay_out_blocks(emitter *m) {
  const plumb_flash *f = &m->t->f;
  int words = 0;
  for (plumb_attention_operand operand = PLUMB_QUERY; operand <= PLUMB_VALUE; operand++) {
    int size = (int)plumb_dim_value(operand == PLUMB_VALUE ? f->value_size : f->head_size);
    int row_words =
        (size + EDGE - 1) / EDGE * EDGE * (int)plumb_type_size(m->type) / PLUMB_WORD_BYTES;
    plumb_gpu_flash_block *block = &m->blocks[operand];
    *block = (plumb_gpu_flash_block){
        .operand = operand,
        .type = m->type,
        .rows = operand == PLUMB_QUERY ? m->t->rows : m->key_warps * m->warp_keys,
        .row_words = row_words,
        .offset = words,
        .pitch = row_words + ROW_PADDING};
    words += block->rows * block->pitch;
  }
  return words;
}

// Warps share the keys if there are rows for only one, or if tiles for all four would leave half of
// the cores idle. A dynamic number of tiles gets an alternative for each case.
static bool warps_share_keys(plumb_gpu_flash *t) {
  if (t->f.op.splits) return true;
  plumb_builder *b = t->k->b;
  plumb_dim rows = plumb_dim_mul(t->f.group, t->f.queries);
  plumb_dim tiles = plumb_dim_mul(t->f.batch, plumb_dim_ceil_div(rows, (int64_t)WARPS * EDGE));
  tiles = plumb_dim_mul(tiles, plumb_dim_less(plumb_dim_of(b, EDGE), rows));
  int few = t->k->gpu.cores / 2;
  return plumb_gpu_split_sizes(t->k, plumb_dim_max(tiles, plumb_dim_of(b, 1)), few).high <= few;
}

bool plumb_gpu_attend_on_tensor_cores(plumb_gpu_flash *t) {
  plumb_gpu_kernel *k = t->k;
  emitter m = {.t = t, .k = k, .c = t->c, .terms = 1, .weight_scale = 1};
  m.type = plumb_multiplied_type(k->b, &t->f.op);
  if (k->gpu.has_cooperative_matrices || !plumb_gpu_has_mma(&k->gpu, m.type, m.type) ||
      !plumb_has_mma_heads(k->b, &t->f.op))
    return false;
  // Two f16 or three bf16 give a weight 20 bits. A weight is at most 1, and f16 reaches 65,504.
  if (m.type != plumb_float_type_of(t->f.op.precision)) {
    m.terms = m.type == PLUMB_F16 ? 2 : MAX_TERMS;
    m.weight_scale = m.type == PLUMB_F16 ? 0x1p15 : 1;
  }
  m.value_fragments = ((int)plumb_dim_value(t->f.value_size) + EDGE - 1) / EDGE;
  m.key_warps = warps_share_keys(t) ? WARPS : 1;
  t->rows = WARPS / m.key_warps * EDGE;
  m.warp_keys = m.key_warps > 1 ? MAX_BLOCK_KEYS / WARPS : MAX_WARP_KEYS;
  while (m.warp_keys > EDGE && lay_out_blocks(&m) > WANTED_SHARED_WORDS) m.warp_keys /= 2;
  (void)plumb_gpu_reserve_shared(k, lay_out_blocks(&m));
  if (m.key_warps > 1) (void)plumb_gpu_reserve_shared(k, OWN_ROWS * merged_row_words(&m));

  // The threads are numbered as [16 rows][share of the keys][lane].
  MlirValue rest = k->thread;
  m.lane = plumb_split_index(&k->e, &rest, plumb_dim_of(k->b, PLUMB_WARP_SIZE));
  m.key_warp = plumb_split_index(&k->e, &rest, plumb_dim_of(k->b, m.key_warps));
  m.first_row = plumb_code_times(m.c, rest, EDGE);
  m.first_key = plumb_code_times(m.c, m.key_warp, m.warp_keys);
  m.own = plumb_gpu_accumulator_position(k, m.lane);
  k->unit.resident_workgroups = 1;
  plumb_gpu_attend(t, key_loop, &m);
  return true;
}
