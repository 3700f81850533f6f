// matmul.h: the CPU's matmul, C[M, N] = A[M, K] B[K, N], which also serves convolutions.
//
// matmul.c emits this loop nest, with the sizes that tiling.c chooses, around the entry of the
// table in ../microkernels.c that suits the processor and the types:
//
//   for each task (one batch's block of MC rows by NC columns)      threads take these
//     for each KC block of K                                        B[KC, NC] stays in L2
//       dequantise or unpack B[KC, NC] into scratch                 only if it must be
//       for each row panel (MR rows of the task)                    A[MR, KC] stays in L1
//         unpack A[MR, KC] into scratch                             only if it must be
//         for each tile (NR columns of the row panel)
//           acc[MR][NR] = 0                                         in vector registers
//           for each step of KR elements in the KC block
//             acc[MR][NR] += A[MR, KR] * B[KR, NR]                  the microkernel
//           partial[MR][NR] += acc                                  in scratch
//         if this is the last KC block
//           C[MR, NC] = epilogue(partial)                         bias, activation, requantisation
//
// Where K is one short block and the epilogue is cheap, the epilogue is applied to `acc` directly,
// and there are no partial sums. epilogue.c has the exact conditions. Where C is adjacent in memory
// along M, the epilogue waits for the task's last row panel, and runs on the transposed sums.
//
// B arrives packed in *panels* of PLUMB_PANEL columns, [N / 16][K / KR][16][KR], so that the K loop
// reads it in order. passes/layout/pack_cpu.c asks for that layout: weights are packed when
// compiling, and any other B by an earlier kernel. A is not packed, so a *row panel* is only a
// range of rows. A's elements are broadcast from where they lie, so M and K may each be several
// axes of any view. That makes a convolution a matmul over a view of sliding windows, with no
// im2col copy. For int8, i16 and bf16, the packing pass also asks for A's last axis of K to be
// adjacent.
//
// KR is the number of A's elements that fill one 32-bit SIMD lane: 4 for int8, 2 for i16 and bf16,
// and else 1. Those elements are a *k-group*. K, KC and offsets into B count steps of one k-group.
// To *unpack* is to widen k-groups for a processor that cannot multiply them whole (unpack.c). It
// does not undo the panels.
//
// *Scratch* is a thread's own memory, and the *epilogue* is the elementwise operations that were
// fused with the matmul. A task covers all of K, so threads share no sums. The order of each sum is
// fixed when compiling, so results do not depend on the number of threads.
//
// In block-scaled int16 and int8, each KC block has scales of its own (scaled_tile.c).
//
// Two kinds of matmul have loop nests of their own. block_matmul.h multiplies activations that were
// quantised to int8 blocks, and fast_product.c uses Winograd's fast inner product.
#ifndef PLUMB_CODEGEN_CPU_MATMUL_MATMUL_H
#define PLUMB_CODEGEN_CPU_MATMUL_MATMUL_H

#include "codegen/cpu/emitters.h"
#include "codegen/cpu/pairs.h"

enum { CACHE_LINE_BYTES = 64 };

// All that is decided about a matmul before its loops are emitted.
typedef struct matmul {
  plumb_cpu_kernel *kernel;
  plumb_code *c;
  const plumb_microkernel *microkernel;
  plumb_tiling tiling;

  // The axes of the result.
  plumb_axes batch_axes, m_axes;
  int n_axis;

  plumb_type acc_type;
  plumb_type a_type, b_type;  // Of the elements as they are multiplied.
  plumb_type b_lane_type;     // Of one k-group of B in memory.
  bool flips_a;               // A's sign bits are flipped on loading: i8 to u8, or back.
  int kr;                     // The elements in a k-group.
  int unpack_factor;          // `kr` over the microkernel's KR. Above 1, see unpack.c.
  bool widens_b;  // B is f16, and is converted in scratch because no instruction does that.
  const plumb_encoding *encoding;  // Of B, if it is dequantised into scratch.

  bool has_scaled_blocks;  // See scaled_tile.c. `acc_type` is then that of the scaled sums.

  plumb_view a, b;
  MlirOperation gather;  // The gather of A's windows if their padding is not stored, or null.
  bool copies_windows;   // Each row panel of those is copied to scratch. See padding.c.
  MlirValue a_base, b_base, partials_base;  // Pointers.
  plumb_dim b_panel_stride;
  int64_t a_row_pitch;  // If A is read from scratch, the elements from row to row. Else 0.
  bool has_register_epilogue;
  // If `transposed.values` is set, a task's finished sums are collected there, and then stored.
  plumb_transposed_block transposed;
} matmul;

// One thread's unit of work: a block of MC x NC results, over all of K.
typedef struct task {
  plumb_point matrix;                // The first element of its batch's C.
  MlirValue a, b;                    // Pointers to its batch's A and B.
  MlirValue first_panel, end_panel;  // Its row panels.
  plumb_interval columns;
  MlirValue to_next_b;  // The distance from its columns of B to those of the next task.
} task;

// The state of the loop nest within one row panel: A[MR, KC] times B[KC, NC].
typedef struct row_panel {
  // The task sets these.
  plumb_point matrix;  // The first element of this batch's C.
  plumb_interval columns;
  // The KC block sets these.
  MlirValue a, b;      // Pointers to the block's start in row 0 of A and in panel 0 of B.
  MlirValue kc;        // Its length along the tiling's `kc_axis`.
  MlirValue is_first;  // Null if K is a single block.
  // The row panel sets these.
  MlirValue first_row, rows;
  plumb_point corner;  // Column 0 of its first row of C.
  MlirValue partials;  // A pointer to its MR x NC partial sums in scratch.
  // Each row panel prefetches a share of the next KC block of B. These are the offset of its share
  // from `b`, and how far that advances in each iteration of the K loop.
  MlirValue prefetch_offset, prefetch_stride;
} row_panel;

// The MR x NR results that are accumulated in registers. NR is `vectors` times the SIMD lanes.
typedef struct tile {
  int mr, vectors;
  int spare_lanes;  // Those of the last vector that a register epilogue must not store.
  MlirValue a[PLUMB_MAX_MR], b[PLUMB_MAX_NR_VECTORS];  // Pointers, for each row and each vector.
  plumb_point c_rows[PLUMB_MAX_MR];                    // Column 0 of each row of C.
  MlirValue first_column;
  MlirValue rows[PLUMB_MAX_MR], taps[PLUMB_RANK_LIMIT];  // Positions along M, and the axes of K.
  // What the K loop carries: the accumulators, row by row, and then the offset of the next
  // prefetch.
  MlirValue acc[PLUMB_MAX_MR * PLUMB_MAX_NR_VECTORS + 1];
} tile;

static inline MlirValue index_of(const matmul *m, int64_t value) {
  return plumb_code_index(m->c, value);
}

static inline MlirValue times_dim(const matmul *m, MlirValue x, plumb_dim factor) {
  return plumb_code_mul(m->c, x, plumb_cpu_dim(m->kernel, factor));
}

// Pointer arithmetic, in elements of A, in k-groups of B and in accumulators.
static inline MlirValue a_at(const matmul *m, MlirValue base, MlirValue offset) {
  return plumb_cpu_address(m->kernel, base, m->a_type, offset);
}
static inline MlirValue b_at(const matmul *m, MlirValue base, MlirValue offset) {
  return plumb_cpu_address(m->kernel, base, m->b_lane_type, offset);
}
static inline MlirValue acc_at(const matmul *m, MlirValue base, MlirValue offset) {
  return plumb_cpu_address(m->kernel, base, m->acc_type, offset);
}

// The k-groups in a full KC block.
static inline int64_t block_steps(const matmul *m) {
  return m->tiling.kc * plumb_dim_value(m->tiling.inner_steps);
}

static inline bool unpacks_b(const matmul *m) {
  return (m->unpack_factor > 1 && !m->has_scaled_blocks) || m->microkernel->is_mmla ||
         m->microkernel->saturates || m->widens_b;
}

// plan.c: reads the kernel's `contract`, chooses its tiling, and sets the kernel's task count and
// scratch size.
matmul plumb_plan_matmul(plumb_cpu_kernel *kernel, bool is_fast_product);
// Gives the view through which the operand `index` is loaded, and returns its base pointer.
MlirValue plumb_read_matmul_operand(plumb_cpu_kernel *k, size_t index, plumb_view *view);

// tasks.c
task plumb_locate_task(const matmul *m, MlirValue number);
// Merges into a task those that follow it along N. The result has at most NC columns, and covers at
// most `available` tasks. Returns the number that it covers.
MlirValue plumb_join_tasks(const matmul *m, task *it, MlirValue available);
// Finds a task's KC block in A and B, and brings B into scratch if it cannot be used as it is
// stored.
row_panel plumb_enter_kc_block(const matmul *m, const task *it, MlirValue number,
                               MlirValue is_last);
MlirValue plumb_first_row_of(const matmul *m, MlirValue panel);
plumb_transposed_block plumb_transposed_block_of(const matmul *m, const task *it);

// matmul.c
void plumb_emit_matmul_loops(const matmul *m);
// Sets the accumulators of a tile, whose pointers are known, to A * B over one KC block.
void plumb_accumulate_tile(const matmul *m, const row_panel *panel, tile *t);
// Emits `count` steps of acc += A * B, from these offsets on.
void plumb_emit_k_steps(const matmul *m, tile *t, MlirValue a_offset, MlirValue b_offset,
                        int count);

// scaled_tile.c: as plumb_accumulate_tile, for scaled blocks.
void plumb_accumulate_scaled_tile(const matmul *m, const row_panel *panel, tile *t);

// fast_product.c: the scratch that it needs beside the partial sums, in accumulators.
int64_t plumb_fast_product_scratch(const matmul *m);

// operands.c
// Loads `count` consecutive k-groups of A, or for a count of 0 broadcasts one to every lane.
MlirValue plumb_load_a(const matmul *m, MlirValue address, int count);
// Returns x in the type that the microkernel multiplies. Where k-groups are unpacked, `part`
// selects one of their `unpack_factor` parts. Otherwise it is 0.
MlirValue plumb_k_group_part(const matmul *m, MlirValue x, plumb_type type, int part);
// Loads one step of the tile's columns of B into `b`, and takes that part of each vector.
void plumb_load_b(const matmul *m, const tile *t, MlirValue offset, int part, MlirValue *b);
// The fast inner product of the tile's rows, from step `k` on, and the rows of B in `period`.
void plumb_emit_tile_period(const matmul *m, tile *t, MlirValue k, plumb_period *period);

// padding.c: for a matmul that has a `gather`. Its K is one block, whose axes are not merged.
void plumb_read_padded_windows(matmul *m);            // Sets `a` and `a_base`.
int64_t plumb_padding_scratch_size(const matmul *m);  // In accumulators.
int64_t plumb_window_steps(const matmul *m);          // The k-groups in all of K.
void plumb_fill_padding_pixel(const matmul *m);
// Points each row of the tile at its pixel for the current taps, which are `a_offset` further on.
void plumb_select_pixels(const matmul *m, tile *t, MlirValue a_offset);
row_panel plumb_copy_windows(const matmul *m, const row_panel *panel);  // Returns it in scratch.

// dequantize.c: for a matmul whose B has an encoding.
int64_t plumb_dequantized_rows(const matmul *m);  // Of each panel in scratch.
// Writes the KC block that begins at row `first_k` of the matrix `b` to scratch, as f32. Returns
// the pointer that replaces the row panel's `b`.
MlirValue plumb_dequantize_b_block(const matmul *m, const row_panel *panel, MlirValue b,
                                   MlirValue first_k);

// neon.c: takes two steps of K. A matrix instruction needs a tile with an even number of rows.
void plumb_emit_neon_steps(const matmul *m, tile *t, MlirValue a_offset, MlirValue b_offset);
// These two serve the matrix instructions.
void plumb_zip_k_groups(const matmul *m, MlirValue *steps);  // One vector of B, at two steps.
void plumb_unzip_accumulators(const matmul *m, tile *t);     // Brings them back to rows.

// saturation.c: for a microkernel that saturates.
int64_t plumb_split_panel_rows(const matmul *m);  // Of a panel in scratch.
void plumb_split_panel(const matmul *m, MlirValue from, MlirValue to, MlirValue steps);
void plumb_emit_extra_steps(const matmul *m, tile *t);

// unpack.c: for a matmul that unpacks B. It unpacks A too if its `unpack_factor` is above 1.
int64_t plumb_unpacked_size(const matmul *m);  // The scratch that it needs, in accumulators.
MlirValue plumb_unpack_b_block(const matmul *m, const row_panel *panel);  // Returns the new `b`.
row_panel plumb_unpack_a_panel(const matmul *m, const row_panel *panel);
matmul plumb_unpacked_matmul(const matmul *m);  // The one that multiplies what those two wrote.
// The matmul whose K is one dense axis of `steps` k-groups, in rows of A that are `pitch` apart.
matmul plumb_with_a_in_scratch(const matmul *m, int64_t steps, int64_t pitch);

// epilogue.c
// Whether it may store beyond N: it is a stage of attention, whose rows in scratch are padded.
bool plumb_may_overrun(const matmul *m);
bool plumb_suits_register_epilogue(const matmul *m);
void plumb_emit_tile_epilogue(const matmul *m, const tile *t);
void plumb_emit_panel_epilogue(const matmul *m, const row_panel *panel);
bool plumb_suits_transposed_epilogue(const matmul *m);
// Copies the panel's finished sums to `to`, whose rows are NC apart too.
void plumb_copy_partials(const matmul *m, const row_panel *panel, MlirValue to);

// prefetch.c
// Divides the next block of B among `panel_count` row panels. Sets `prefetch_stride`, and returns
// the length of one share.
MlirValue plumb_divide_prefetches(const matmul *m, row_panel *panel, MlirValue panel_count);
void plumb_prefetch_before_k_loop(const matmul *m, const row_panel *panel, const tile *t);
// Call this once for each iteration of the unrolled K loop, whose index is `k`.
void plumb_prefetch_in_k_loop(const matmul *m, const row_panel *panel, tile *t, MlirValue k);

#endif
