// flash.h: the `attention` op on a CPU. codegen/element/attention.h has the algorithm.
//
// There are two kernels. prefill.c gives each query a SIMD lane, and decode.c, for the split op,
// which has too few queries for that, vectorises along the head. Both read K and V where they lie.
#ifndef PLUMB_CODEGEN_CPU_FLASH_FLASH_H
#define PLUMB_CODEGEN_CPU_FLASH_FLASH_H

#include "codegen/cpu/emitters.h"
#include "codegen/element/attention.h"

typedef struct plumb_cpu_flash {
  plumb_cpu_kernel *k;
  plumb_code *c;
  plumb_flash f;
  int lanes;
  // For the prefill's matmuls, whose tile has `mr` rows and the microkernel's number of vectors.
  const plumb_microkernel *microkernel;
  int mr;
  bool shares_masks;        // The mask and the bias are the same for all the heads of a group.
  MlirValue masks, biases;  // In scratch, as f32 [rows][PLUMB_KEY_BLOCK]. A true mask is 1.
} plumb_cpu_flash;

// Keys `first` to `first` + `count` - 1.
typedef struct plumb_key_block {
  MlirValue first, count;
} plumb_key_block;

// One query of one head of a group.
typedef struct plumb_query_row {
  MlirValue head, query;
} plumb_query_row;

void plumb_emit_prefill(plumb_cpu_flash *a);
void plumb_emit_decode(plumb_cpu_flash *a);

// flash.c
// Takes this many f32 from the task's scratch memory, starting on a cache line.
MlirValue plumb_flash_scratch(plumb_cpu_flash *a, plumb_dim count);
MlirValue plumb_load_scratch(plumb_cpu_flash *a, MlirValue base, MlirValue offset, int lanes);
void plumb_store_scratch(plumb_cpu_flash *a, MlirValue base, MlirValue offset, MlirValue x);
void plumb_fill_scratch(plumb_cpu_flash *a, MlirValue base, plumb_dim count, double value);
plumb_dim plumb_padded_size(const plumb_cpu_flash *a, plumb_dim size);  // To whole vectors.
// for (i = 0; i < end; i += step), carrying `count` values.
plumb_scope plumb_flash_loop(plumb_cpu_flash *a, MlirValue end, int step, int count,
                             MlirValue *values);
// Opens the loop over the blocks of the keys from range[0] to range[1].
plumb_scope plumb_block_loop(plumb_cpu_flash *a, const MlirValue range[2], plumb_key_block *block);
// Which lanes of a vector that begins at `first` lie before `end`.
MlirValue plumb_lanes_before(plumb_cpu_flash *a, MlirValue first, MlirValue end, int lanes);
// `lanes` elements from `first` on, of the row of an access that begins at `row`. Those beyond the
// end of the row are masked.
plumb_lanes plumb_row_lanes(plumb_cpu_flash *a, const plumb_access *access, MlirValue row,
                            MlirValue first, int lanes);
// Evaluates the mask and the bias of `rows` queries from `start` on for one block, into the first
// rows of their scratch. Returns whether they change any score.
MlirValue plumb_stage_masks(plumb_cpu_flash *a, const plumb_point *start, MlirValue rows,
                            plumb_key_block block);
// The logit for a score, given vectors from the scratch of the masks and biases. Each is ignored if
// the op has none.
MlirValue plumb_staged_logit(plumb_cpu_flash *a, MlirValue score, MlirValue mask, MlirValue bias);

#endif
