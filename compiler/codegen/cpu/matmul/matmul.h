// matmul.h: matrix products and convolutions, cut up as tiling.h describes.
//
// The left operand is read where it lies, one broadcast element at a time, so any view will do: a
// convolution is a product over windows. Each sum runs in the order of the depth, slab by
// slab.
#ifndef PLUMB_CODEGEN_CPU_MATMUL_MATMUL_H
#define PLUMB_CODEGEN_CPU_MATMUL_MATMUL_H

#include "codegen/cpu/emitters.h"
#include "codegen/cpu/matmul/tiling.h"

enum { LINE_BYTES = 64 };

typedef struct product {
  plumb_cpu_kernel *k;
  plumb_code *c;
  plumb_type type;                   // Of the sums.
  plumb_type left_type, right_type;  // Of the elements, as they are multiplied.
  bool flips;                        // The top bit of each left byte.
  int group;  // Elements that one step of the depth takes from each row and column: one lane.
  int parts;  // Multiplications that a lane takes.
  plumb_type lane_type;  // Of the right operand in memory.
  int bits, block_rows;  // Of quantised weights, which are widened into scratch; else 0.
  bool in_registers;     // Where the epilogue finds the sums.
  plumb_tiling t;
  plumb_view left, right;
  MlirValue left_base, right_base, sums_base;
  plumb_axes batch_axes, row_axes;
  int column_axis;
  plumb_dim panel_stride;
  int64_t left_pitch;  // From row to row of a strip that was spread; else 0.
} product;

// One slab of one strip of tiles.
typedef struct strip {
  MlirValue left, right;  // Pointers: to the slab's start in the first row, and in the first panel.
  MlirValue steps;        // Of the slab's axis.
  MlirValue is_first;     // Null if there is just one slab.
  MlirValue first_row, height;
  plumb_point matrix, corner;  // The start of the batch's result, and of the first row.
  MlirValue sums;              // A pointer into scratch.
  plumb_stretch columns;
  MlirValue ahead, ahead_step;  // From an element of the slab to what to prefetch, in elements.
} strip;

typedef struct tile {
  int rows, vectors;
  MlirValue left[PLUMB_MOST_TILE_ROWS], right[PLUMB_MOST_TILE_VECTORS];  // Pointers.
  plumb_point starts[PLUMB_MOST_TILE_ROWS];                              // Of the result's rows.
  MlirValue column;                                                      // The first.
  // And after them, the offset of the next prefetch.
  MlirValue sums[PLUMB_MOST_TILE_ROWS * PLUMB_MOST_TILE_VECTORS + 1];
} tile;

static inline MlirValue index_of(const product *p, int64_t value) {
  return plumb_code_index(p->c, value);
}

static inline MlirValue at(const product *p, MlirValue base, MlirValue offset) {
  return plumb_cpu_address(p->k, base, p->type, offset);
}

static inline MlirValue right_at(const product *p, MlirValue base, MlirValue offset) {
  return plumb_cpu_address(p->k, base, p->lane_type, offset);
}

static inline MlirValue left_at(const product *p, MlirValue base, MlirValue offset) {
  return plumb_cpu_address(p->k, base, p->left_type, offset);
}

static inline MlirValue scaled(const product *p, MlirValue x, plumb_dim stride) {
  return plumb_code_mul(p->c, x, plumb_cpu_dim(p->k, stride));
}

// Adds one slab's products to the strip's sums in scratch, or finishes them in registers.
void plumb_sum_strip(const product *p, const strip *s);

// Dequantises the slab that begins at row `first`, and returns a pointer to use as its `right`.
MlirValue plumb_widen_slab(const product *p, const strip *s, MlirValue first);

// spread.c: for a product whose lanes have several parts.
int64_t plumb_spread_lanes(const product *p);  // The scratch that it takes.
product plumb_product_of_parts(const product *p);
MlirValue plumb_spread_slab(const product *p, const strip *s);  // Returns its `right`.
strip plumb_spread_strip(const product *p, const strip *s);

// epilogue.c
bool plumb_finishes_in_registers(const product *p);
void plumb_finish_tile(const product *p, const tile *t);
void plumb_finish_strip(const product *p, const strip *s);

// prefetch.c
void plumb_prefetch_before_sum(const product *p, const strip *s, const tile *t);
// Once in each round of the innermost loop, which begins at `step`.
void plumb_prefetch_in_sum(const product *p, const strip *s, tile *t, MlirValue step);

// lanes.c
static inline int plumb_lane_group(plumb_type type) {
  int bytes = (int)plumb_type_size(type);
  return bytes < PLUMB_LANE_BYTES ? PLUMB_LANE_BYTES / bytes : 1;
}
int plumb_parts_of_lane(plumb_type type, plumb_machine_facts facts);
// That many adjacent lanes of the left operand; or for 0, one in every lane of a vector.
MlirValue plumb_load_left(const product *p, MlirValue address, int lanes);
// One part of each lane of x, whose elements have `type`, in the form that is multiplied.
MlirValue plumb_part_of_lanes(const product *p, MlirValue x, plumb_type type, int part);
MlirValue plumb_add_products(const product *p, MlirValue sum, MlirValue x, MlirValue y);

#endif
