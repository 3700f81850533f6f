// copy.c: copies a block of Q, K or V to shared memory, for the tensor cores.
//
// Rows that are contiguous, aligned and of the right type move as vectors of words. Any other
// operand, such as a KV cache in f32 or transposed keys, is converted one word at a time.
#include "codegen/element/apply.h"
#include "codegen/gpu/flash/flash.h"

enum { MAX_COPY_WORDS = 4 };
// A thread loads this many words before it stores any, so that their latencies overlap.
enum { WORDS_IN_FLIGHT = 16, CONVERTED_IN_FLIGHT = 8 };

typedef struct copier {
  const plumb_gpu_flash *t;
  const plumb_gpu_flash_block *block;
  const plumb_access *access;
  int size;      // The elements in a row of the operand.
  int per_word;  // The elements in a word of the block.
  int words;     // Of one copy.
  bool converts;
} copier;

// One vector of the block.
typedef struct copy {
  MlirValue start, column;  // Where its row begins in the operand, and its first element there.
  MlirValue row_exists, to;
} copy;

MlirValue plumb_gpu_pair_word(plumb_gpu_kernel *k, const MlirValue halves[2]) {
  MlirValue low = plumb_gpu_word_of(k, halves[0], 0), high = plumb_gpu_word_of(k, halves[1], 0);
  high = plumb_code_binary(k->c, "arith.shli", high, plumb_code_index(k->c, 16));
  return plumb_code_binary(k->c, "arith.ori", low, high);
}

// Consecutive numbers run along whichever is contiguous in the operand, so that loads coalesce.
static copy copy_at(const copier *p, MlirValue number, MlirValue first, MlirValue end) {
  const plumb_gpu_flash *t = p->t;
  plumb_code *c = t->c;
  const plumb_gpu_flash_block *block = p->block;
  const plumb_view *view = &p->access->view;
  bool is_transposed = plumb_dim_is(view->strides[view->shape.rank - 2], 1);
  int inner_count = is_transposed ? block->rows : block->row_words / p->words;
  MlirValue inner = plumb_split_index(&t->k->e, &number, plumb_dim_of(t->k->b, inner_count));
  MlirValue row = is_transposed ? inner : number;
  MlirValue word = plumb_code_times(c, is_transposed ? number : inner, p->words);
  copy x = {.column = plumb_code_times(c, word, p->per_word)};
  x.to = plumb_code_add(c, plumb_code_times(c, row, block->pitch), word);
  x.to = plumb_code_plus(c, x.to, block->offset);
  if (block->operand == PLUMB_QUERY) {
    plumb_gpu_flash_row r = plumb_gpu_flash_row_at(t, row);
    x.start = plumb_flash_row(&t->f, p->access, t->batch, r.head, r.query);
    x.row_exists = plumb_code_integer(c, plumb_working_type(c, PLUMB_BOOL), 1);
    return x;
  }
  MlirValue key = plumb_code_add(c, first, row),
            head = plumb_flash_head(&t->f, p->access, t->batch);
  x.start = plumb_flash_move(&t->f, p->access, head, -2, plumb_clamp_below(c, key, end));
  x.row_exists = plumb_code_less(c, key, end);
  return x;
}

// Whether the element is one of the operand's. A column that is not is replaced by one that is.
static MlirValue element_exists(const copier *p, const copy *x, MlirValue *column) {
  plumb_code *c = p->t->c;
  if (p->size == p->block->row_words * p->per_word) return x->row_exists;
  MlirValue in_row = plumb_code_less(c, *column, plumb_code_index(c, p->size));
  *column = plumb_code_select(c, in_row, *column, plumb_code_index(c, 0));
  return plumb_code_binary(c, "arith.andi", in_row, x->row_exists);
}

static MlirValue load_converted(const copier *p, const copy *x) {
  plumb_code *c = p->t->c;
  MlirValue elements[2] = {{0}};
  for (int i = 0; i < p->per_word; i++) {
    MlirValue column = plumb_code_plus(c, x->column, i), exists = element_exists(p, x, &column);
    MlirValue element = plumb_gpu_flash_element(p->t, p->block->operand, x->start, column);
    element = plumb_code_select(c, exists, element, plumb_flash_real(&p->t->f, 0));
    elements[i] = plumb_to_stored(c, p->block->type, element);
  }
  return p->per_word == 1 ? plumb_gpu_word_of(p->t->k, elements[0], 0)
                          : plumb_gpu_pair_word(p->t->k, elements);
}

// Returns the words to store, or a null value if they go straight to shared memory.
static MlirValue start_copy(const copier *p, const copy *x) {
  if (p->converts) return load_converted(p, x);
  plumb_gpu_kernel *k = p->t->k;
  plumb_code *c = k->c;
  MlirValue column = x->column, exists = element_exists(p, x, &column);
  MlirValue from = plumb_code_add(c, x->start, column);
  // The offset is even, but may be negative.
  if (p->per_word > 1) from = plumb_code_binary(c, "arith.shrsi", from, plumb_code_index(c, 1));
  if (k->gpu.has_async_copy) {
    MlirValue operands[] = {x->to, from, exists, plumb_code_index(c, p->words)};
    (void)plumb_gpu_op(k, "async_copy", (MlirType){0}, 4, operands, "pointer", p->access->pointer);
    return (MlirValue){0};
  }
  MlirType type = plumb_gpu_words_type(k, p->words);
  MlirValue words = plumb_gpu_load_aligned(k, p->access->pointer, type, from);
  return plumb_code_select(c, exists, words, plumb_code_integer(c, type, 0));
}

void plumb_gpu_copy_flash_block(const plumb_gpu_flash *t, const plumb_gpu_flash_block *block,
                                MlirValue first, MlirValue end) {
  plumb_code *c = t->c;
  const plumb_access *access = &t->f.operands[block->operand];
  int last = access->view.shape.rank - 1;
  copier p = {.t = t,
              .block = block,
              .access = access,
              .size = (int)plumb_dim_value(access->view.shape.dims[last]),
              .per_word = PLUMB_WORD_BYTES / (int)plumb_type_size(block->type)};
  int width = plumb_gpu_vector_width(t->k, access->pointer, access->type, &access->view, last,
                                     MAX_COPY_WORDS * p.per_word);
  p.converts = access->type != block->type || width < p.per_word ||
               !plumb_dim_is(access->view.strides[last], 1);
  p.words = p.converts ? 1 : width / p.per_word;

  // Each thread makes `unroll` copies in a step, and the steps divide the block's evenly.
  int count = block->rows * block->row_words / p.words;
  int unroll = p.converts ? CONVERTED_IN_FLIGHT : WORDS_IN_FLIGHT / p.words;
  while (unroll > 1 && count % (unroll * PLUMB_FLASH_THREADS)) unroll--;
  MlirValue limit = plumb_code_index(c, count), words[WORDS_IN_FLIGHT] = {{0}};
  MlirValue step = plumb_code_index(c, unroll * PLUMB_FLASH_THREADS), to[WORDS_IN_FLIGHT] = {{0}};
  plumb_scope steps = plumb_code_for(c, t->k->thread, limit, step, 0, NULL);
  MlirValue own = count == unroll * PLUMB_FLASH_THREADS ? t->k->thread : steps.index;
  for (int i = 0; i < unroll; i++) {
    copy x = copy_at(&p, plumb_code_plus(c, own, i * PLUMB_FLASH_THREADS), first, end);
    to[i] = x.to;
    words[i] = start_copy(&p, &x);
  }
  for (int i = 0; i < unroll; i++)
    if (words[i].ptr) plumb_gpu_store_shared_words(t->k, to[i], words[i]);
  plumb_code_end(c, &steps);
}
