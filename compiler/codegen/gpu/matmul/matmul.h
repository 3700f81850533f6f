// matmul.h: matrix products and convolutions on a GPU, cut up as tiling.h describes.
//
// The two operands are alike: each is some *lines*, rows on the left and columns on the right, that
// run along the depth. They are staged in shared memory from any view, so a convolution is a
// product over windows. Sums leave through shared memory too, where the groups' shares are added in
// order and the epilogue finds them as vectors, whatever made them.
#ifndef PLUMB_CODEGEN_GPU_MATMUL_MATMUL_H
#define PLUMB_CODEGEN_GPU_MATMUL_MATMUL_H

#include "codegen/gpu/emitters.h"
#include "codegen/gpu/matmul/tiling.h"

// What one thread moves of each slot's worth of an operand.
typedef struct plumb_piece {
  MlirValue line;    // Where its line begins in the operand.
  MlirValue depth;   // Its position in the slot's stretch of the depth.
  MlirValue place;   // In a slot.
  MlirValue exists;  // Null if it does for every thread.
} plumb_piece;

typedef struct plumb_gpu_operand {
  int pointer;
  plumb_type type;
  plumb_view view;  // Of words; or of elements, if those must be gathered into words.
  plumb_axes batch_axes, line_axes, depth_axes;
  MlirValue start;
  int in_word;  // The number of the view's units in a word.
  int piece_words;
  bool is_copied;  // Straight into shared memory, and not through registers.
  PLUMB_LIST(plumb_piece) pieces;
} plumb_gpu_operand;

typedef struct plumb_gpu_product {
  plumb_gpu_kernel *k;
  plumb_code *c;
  plumb_type type;  // Of the sums.
  plumb_gpu_operand operands[2];
  plumb_dim batch, lines[2], depth;  // The depth is in words.
  bool on_tensor_cores;
  plumb_gpu_tile tile;
  int shared;  // Where the ring begins, and later the sums.
} plumb_gpu_product;

// product.c
plumb_gpu_product plumb_gpu_read_product(plumb_gpu_kernel *k);  // Of the kernel's current body.
plumb_gpu_product_size plumb_gpu_size_of(const plumb_gpu_product *p);
// Computes and stores the tile that begins at line `first[i]` of operand i.
void plumb_gpu_multiply_tile(plumb_gpu_product *p, MlirValue batch, const MlirValue *first);

// Whether the last tile may reach beyond an operand's lines.
static inline bool plumb_gpu_is_ragged(const plumb_gpu_product *p, int side) {
  return !plumb_dim_is_static(p->lines[side]) ||
         plumb_dim_value(p->lines[side]) % plumb_lines_in_tile(&p->tile, side);
}

// staging.c
// Where a line begins in a slot, and where one of its words lies in it.
MlirValue plumb_gpu_line_in_slot(const plumb_gpu_product *p, int side, MlirValue line);
MlirValue plumb_gpu_word_in_line(const plumb_gpu_product *p, int side, MlirValue line,
                                 MlirValue word);
// Restates the operand's view in words, if it allows that.
void plumb_gpu_choose_pieces(plumb_gpu_kernel *k, plumb_gpu_operand *x);
void plumb_gpu_deal_pieces(plumb_gpu_product *p, int side, MlirValue batch, MlirValue first_line);
// Begins to bring stretch number `round` of the depth, if there is one, into the slot at `slot`.
// What passes through registers is returned, and arrives once it has been deposited.
MlirValue *plumb_gpu_fetch(plumb_gpu_product *p, int side, MlirValue round, MlirValue slot);
void plumb_gpu_deposit(plumb_gpu_product *p, int side, MlirValue slot, const MlirValue *fetched);
// Asks the cache for share number `share` of `shares` of the tile's columns.
void plumb_gpu_prefetch_columns(plumb_gpu_product *p, MlirValue batch, MlirValue first_column,
                                MlirValue share, MlirValue shares);

// What multiplies a slot's worth. Each thread keeps `count` sums of `lanes` lanes.
typedef struct plumb_gpu_engine {
  int count, lanes;
  MlirValue lines[2], words[2];  // In a slot, where the thread begins to read each operand.
  MlirValue corner;              // Among all the groups' sums, the thread's first.
  // One step, whose words in the thread's first lines lie at `places`.
  void (*multiply)(const plumb_gpu_product *p, const struct plumb_gpu_engine *engine,
                   const MlirValue *places, MlirValue *sums);
  int (*place_of)(const plumb_gpu_tile *t, int sum, int lane);  // Relative to `corner`.
  int step, cost;  // Of one step: its words, and its instructions.
} plumb_gpu_engine;

// engines.c
plumb_gpu_engine plumb_gpu_start_engine(const plumb_gpu_product *p);

// epilogue.c
// A vector of results that one thread finishes.
typedef struct plumb_cell {
  plumb_point point;
  MlirValue place;  // Among the first group's sums.
  MlirValue exists;
} plumb_cell;
enum { PLUMB_CELLS_AT_ONCE = 4 };

typedef struct plumb_epilogue {
  plumb_gpu_product *p;
  plumb_point matrix;
  const MlirValue *first;
  int lanes, turns, at_once;
  plumb_cell cells[PLUMB_CELLS_AT_ONCE];
} plumb_epilogue;

plumb_epilogue plumb_gpu_plan_epilogue(plumb_gpu_product *p, MlirValue batch,
                                       const MlirValue *first);
// Loads now what the epilogue will need, if it is little, so that the product hides the wait.
void plumb_gpu_load_for_epilogue(plumb_epilogue *e);
void plumb_gpu_finish_tile(plumb_epilogue *e);

#endif
