// staging.c: brings an operand's lines into shared memory, a stretch of the depth at a time. Lines
// beyond the last are left as they are, and depth beyond the end is zero.
#include "codegen/element/apply.h"
#include "codegen/gpu/matmul/matmul.h"

enum { WIDEST_PIECE = 4, CACHE_LINE = 32 };

static int innermost(const plumb_view *view, plumb_axes axes) {
  while (axes && plumb_dim_is(view->shape.dims[plumb_last_axis(axes)], 1))
    axes ^= plumb_axis(plumb_last_axis(axes));
  return axes ? plumb_last_axis(axes) : -1;
}

static void count_in_words(plumb_builder *b, plumb_gpu_operand *x, int axis) {
  int width = (int)plumb_type_size(x->type), rank = x->view.shape.rank;
  if (width > PLUMB_WORD_BYTES) {
    for (int i = 0; i < rank; i++) x->view.strides[i] = plumb_dim_times(x->view.strides[i], 2);
    plumb_add_axis(b, &x->view.shape, plumb_dim_of(b, 2));
    x->view.strides[rank] = plumb_dim_of(b, 1);
    x->depth_axes |= plumb_axis(rank);
  }
  for (int i = 0; width < PLUMB_WORD_BYTES && i < rank; i++) {
    plumb_dim *scaled = i == axis ? &x->view.shape.dims[i] : &x->view.strides[i];
    *scaled = plumb_dim_ceil_div(*scaled, PLUMB_WORD_BYTES / width);
  }
}

void plumb_gpu_choose_pieces(plumb_gpu_kernel *k, plumb_gpu_operand *x) {
  int width = (int)plumb_type_size(x->type), axis = innermost(&x->view, x->depth_axes), run = 1;
  bool is_band = x->pointer <= PLUMB_BAND_POINTER;
  if (axis >= 0 && (!is_band || width == PLUMB_WORD_BYTES))
    run = plumb_gpu_run_length(k, x->pointer, x->type, &x->view, axis,
                               WIDEST_PIECE * PLUMB_WORD_BYTES / width);
  bool is_whole = run * width >= PLUMB_WORD_BYTES;
  x->piece_words = is_whole ? run * width / PLUMB_WORD_BYTES : 1;
  x->in_word = is_whole ? 1 : PLUMB_WORD_BYTES / width;
  x->is_copied = is_whole && !is_band && k->facts.is_nvidia;
  if (is_whole) count_in_words(k->b, x, axis);
}

static plumb_dim count_of(const plumb_gpu_product *p, const plumb_gpu_operand *x, plumb_axes axes) {
  return plumb_shape_product(&p->k->b->symbols, &x->view.shape, axes);
}

static MlirValue offset_along(const plumb_gpu_product *p, const plumb_gpu_operand *x,
                              plumb_axes axes, MlirValue position) {
  return plumb_flat_offset(&p->k->e, &x->view, axes, position);
}

static MlirValue line_at(const plumb_gpu_product *p, int side, MlirValue matrix, MlirValue line) {
  const plumb_gpu_operand *x = &p->operands[side];
  if (plumb_gpu_is_ragged(p, side))
    line =
        plumb_code_min(p->c, line, plumb_code_plus(p->c, plumb_gpu_dim(p->k, p->lines[side]), -1));
  return plumb_code_add(p->c, matrix, offset_along(p, x, x->line_axes, line));
}

static MlirValue matrix_at(const plumb_gpu_product *p, const plumb_gpu_operand *x,
                           MlirValue batch) {
  MlirValue offset = offset_along(p, x, x->batch_axes, batch);
  return x->start.ptr ? plumb_code_add(p->c, offset, x->start) : offset;
}

static bool has_unit_stride(const plumb_gpu_operand *x, plumb_axes axes) {
  int axis = innermost(&x->view, axes);
  return axis >= 0 && plumb_dim_is(x->view.strides[axis], 1);
}

static int common_divisor(int x, int y) { return y ? common_divisor(y, x % y) : x; }

MlirValue plumb_gpu_line_in_slot(const plumb_gpu_product *p, int side, MlirValue line) {
  int pitch = plumb_operand_pitch(&p->tile);
  return plumb_code_plus(p->c, plumb_code_times(p->c, line, pitch),
                         side == PLUMB_LEFT ? 0 : p->tile.rows * pitch);
}

// Lines that are read together have their pieces in different orders, and so in different banks,
// while all of one thread's lines have the same order. Padding would do too, but a copy is slower
// if it does not keep its place in a cache line.
MlirValue plumb_gpu_word_in_line(const plumb_gpu_product *p, int side, MlirValue line,
                                 MlirValue word) {
  int orders = PLUMB_BANKS / WIDEST_PIECE;
  if (p->tile.depth < PLUMB_BANKS) return word;
  if (!p->tile.on_tensor_cores) orders = common_divisor(orders, plumb_owners_along(&p->tile, side));
  MlirValue order = plumb_code_remainder(p->c, line, plumb_code_index(p->c, orders));
  return plumb_code_binary(p->c, "arith.xori", word,
                           plumb_code_times(p->c, order, PLUMB_BANKS / orders));
}

// Threads form a grid over lines and pieces, in which neighbours read neighbouring memory.
void plumb_gpu_deal_pieces(plumb_gpu_product *p, int side, MlirValue batch, MlirValue first_line) {
  plumb_code *c = p->c;
  plumb_gpu_operand *x = &p->operands[side];
  enum { LINE, PIECE };
  int extents[] = {plumb_lines_in_tile(&p->tile, side), p->tile.depth / x->piece_words};
  int fast = has_unit_stride(x, x->line_axes) && !has_unit_stride(x, x->depth_axes) ? LINE : PIECE;
  int slow = !fast, across = common_divisor(extents[fast], p->k->unit.threads);
  int down = p->k->unit.threads / across;
  MlirValue row = p->k->thread, matrix = matrix_at(p, x, batch);
  MlirValue column = plumb_split_index(&p->k->e, &row, plumb_dim_of(p->k->b, across));
  x->pieces.count = 0;
  for (int i = 0; i < extents[slow]; i += down)
    for (int j = 0; j < extents[fast]; j += across) {
      plumb_piece piece = {0};
      MlirValue at[2];
      at[slow] = plumb_code_plus(c, row, i);
      at[fast] = plumb_code_plus(c, column, j);
      if (i + down > extents[slow]) {
        piece.exists = plumb_code_less(c, at[slow], plumb_code_index(c, extents[slow]));
        at[slow] = plumb_code_min(c, at[slow], plumb_code_index(c, extents[slow] - 1));
      }
      MlirValue word = plumb_code_times(c, at[PIECE], x->piece_words);
      MlirValue line = plumb_code_add(c, first_line, at[LINE]);
      if (plumb_gpu_is_ragged(p, side)) {
        MlirValue inside = plumb_code_less(c, line, plumb_gpu_dim(p->k, p->lines[side]));
        piece.exists =
            piece.exists.ptr ? plumb_code_binary(c, "arith.andi", piece.exists, inside) : inside;
      }
      piece.line = line_at(p, side, matrix, line);
      piece.depth = plumb_code_times(c, word, x->in_word);
      word = plumb_gpu_word_in_line(p, side, at[LINE], word);
      piece.place = plumb_code_add(c, plumb_gpu_line_in_slot(p, side, at[LINE]), word);
      PLUMB_PUSH(p->k->b->arena, x->pieces, piece);
    }
}

// The offset of a unit of the depth. One that lies beyond the end is not `wanted`, and gets the
// offset of the first.
static MlirValue locate(const plumb_gpu_product *p, const plumb_gpu_operand *x,
                        const plumb_piece *piece, MlirValue depth, MlirValue *wanted) {
  plumb_code *c = p->c;
  plumb_dim count = count_of(p, x, x->depth_axes);
  int stretch = p->tile.depth * x->in_word;
  *wanted = plumb_code_integer(c, plumb_working_type(c, PLUMB_BOOL), 1);
  if (plumb_power_in(count, stretch) < stretch)
    *wanted = plumb_code_less(c, depth, plumb_gpu_dim(p->k, count));
  depth = plumb_code_select(c, *wanted, depth, plumb_code_index(c, 0));
  return plumb_code_add(c, piece->line, offset_along(p, x, x->depth_axes, depth));
}

static MlirValue load_piece(const plumb_gpu_product *p, const plumb_gpu_operand *x,
                            const plumb_piece *piece, MlirValue depth) {
  plumb_code *c = p->c;
  MlirType words = plumb_gpu_words_type(p->k, x->piece_words);
  MlirType unit = x->in_word > 1 ? plumb_stored_type(c, x->type) : words;
  MlirValue all = {0}, wanted;
  for (int i = 0; i < x->in_word; i++) {
    MlirValue offset = locate(p, x, piece, plumb_code_plus(c, depth, i), &wanted);
    MlirValue part = plumb_gpu_plane(p->k, plumb_gpu_load_whole(p->k, x->pointer, unit, offset), 0);
    part = plumb_code_select(c, wanted, part, plumb_code_integer(c, words, 0));
    if (i)
      part = plumb_code_binary(c, "arith.shli", part, plumb_code_index(c, i * 32 / x->in_word));
    all = i ? plumb_code_binary(c, "arith.ori", all, part) : part;
  }
  return all;
}

static plumb_scope if_exists(const plumb_gpu_product *p, const plumb_piece *piece) {
  return piece->exists.ptr ? plumb_code_if(p->c, piece->exists, 0, NULL) : (plumb_scope){0};
}

static void end_if_begun(const plumb_gpu_product *p, plumb_scope *scope) {
  if (scope->op.ptr) plumb_code_end(p->c, scope);
}

static void copy_piece(const plumb_gpu_product *p, const plumb_gpu_operand *x,
                       const plumb_piece *piece, MlirValue depth, MlirValue slot) {
  plumb_scope exists = if_exists(p, piece);
  MlirValue operands[4] = {plumb_code_add(p->c, slot, piece->place)};
  operands[1] = locate(p, x, piece, depth, &operands[2]);
  operands[3] = plumb_code_index(p->c, x->piece_words);
  (void)plumb_gpu_op(p->k, "copy", (MlirType){0}, 4, operands, "pointer", x->pointer);
  end_if_begun(p, &exists);
}

MlirValue *plumb_gpu_fetch(plumb_gpu_product *p, int side, MlirValue round, MlirValue slot) {
  plumb_code *c = p->c;
  const plumb_gpu_operand *x = &p->operands[side];
  int carried = x->is_copied ? 0 : (int)x->pieces.count;
  MlirValue *fetched = PLUMB_NEW(p->k->b->arena, MlirValue, (size_t)carried);
  for (int i = 0; i < carried; i++)
    fetched[i] = plumb_code_integer(c, plumb_gpu_words_type(p->k, x->piece_words), 0);
  MlirValue first = plumb_code_times(c, round, p->tile.depth * x->in_word);
  MlirValue end = plumb_gpu_dim(p->k, count_of(p, x, x->depth_axes));
  plumb_scope remains = plumb_code_if(c, plumb_code_less(c, first, end), carried, fetched);
  for (size_t i = 0; i < x->pieces.count; i++) {
    const plumb_piece *piece = &x->pieces.items[i];
    MlirValue depth = plumb_code_add(c, first, piece->depth);
    if (x->is_copied) copy_piece(p, x, piece, depth, slot);
    else fetched[i] = load_piece(p, x, piece, depth);
  }
  plumb_code_end(c, &remains);
  return fetched;
}

void plumb_gpu_deposit(plumb_gpu_product *p, int side, MlirValue slot, const MlirValue *fetched) {
  const plumb_gpu_operand *x = &p->operands[side];
  for (size_t i = 0; !x->is_copied && i < x->pieces.count; i++) {
    plumb_scope exists = if_exists(p, &x->pieces.items[i]);
    plumb_gpu_write_words(p->k, plumb_code_add(p->c, slot, x->pieces.items[i].place), fetched[i]);
    end_if_begun(p, &exists);
  }
}

void plumb_gpu_prefetch_columns(plumb_gpu_product *p, MlirValue batch, MlirValue first_column,
                                MlirValue share, MlirValue shares) {
  plumb_code *c = p->c;
  const plumb_gpu_operand *x = &p->operands[PLUMB_RIGHT];
  if (!x->is_copied || !p->k->unit.pointers[x->pointer].is_weight) return;
  plumb_dim in_column = plumb_dim_ceil_div(p->depth, CACHE_LINE);
  MlirValue matrix = matrix_at(p, x, batch), step = plumb_code_times(c, shares, p->k->unit.threads);
  MlirValue first = plumb_code_add(c, plumb_code_times(c, share, p->k->unit.threads), p->k->thread);
  MlirValue end = plumb_gpu_dim(p->k, plumb_dim_times(in_column, p->tile.columns));
  plumb_scope loop = plumb_code_for(c, first, end, step, 0, NULL);
  MlirValue column = loop.index, depth = plumb_split_index(&p->k->e, &column, in_column);
  MlirValue offset = line_at(p, PLUMB_RIGHT, matrix, plumb_code_add(c, first_column, column));
  depth = plumb_code_times(c, depth, CACHE_LINE);
  offset = plumb_code_add(c, offset, offset_along(p, x, x->depth_axes, depth));
  (void)plumb_gpu_op(p->k, "prefetch", (MlirType){0}, 1, &offset, "pointer", x->pointer);
  plumb_code_end(c, &loop);
}
