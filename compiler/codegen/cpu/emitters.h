// emitters.h: what the CPU's emitters share. There is one emitter for each root.
//
// A kernel is `void f(void *const *pointers, const int64_t *integers, int64_t begin, int64_t end,
// void *scratch)`, and does the work items from `begin` to `end`. Each element is computed by the
// same instructions whichever item holds it, so no result depends on the number of threads.
#ifndef PLUMB_CODEGEN_CPU_EMITTERS_H
#define PLUMB_CODEGEN_CPU_EMITTERS_H

#include "codegen/cpu/kernels.h"
#include "codegen/element/roots.h"

// The rows to which a stage of an attention kernel is confined.
typedef struct plumb_band {
  int axis;                      // Of the rows. The axes before it number the heads.
  plumb_dim height, row_stride;  // In scratch, rows begin on whole vectors.
  MlirValue head, first_row;
  MlirValue memory[2];  // Pointers into scratch.
} plumb_band;

typedef struct plumb_cpu_kernel {
  plumb_emitter e;  // First, so that its callbacks can find the rest.
  plumb_builder *b;
  plumb_code *c;
  plumb_machine_facts facts;
  plumb_kernel_call call;
  MlirValue begin, end, scratch;
  MlirValue pointer_list, integer_list;
  MlirBlock prologue;  // Loads of arguments, which end up first in the function.
  plumb_table arguments;
  const plumb_band *band;  // Or NULL.
} plumb_cpu_kernel;

void plumb_emit_map(plumb_cpu_kernel *k);
bool plumb_emit_transposing_map(plumb_cpu_kernel *k);  // False if the map is none.
void plumb_emit_margin(plumb_cpu_kernel *k);
void plumb_emit_reduce(plumb_cpu_kernel *k);
void plumb_emit_matmul(plumb_cpu_kernel *k);
void plumb_emit_transform(plumb_cpu_kernel *k);
void plumb_emit_scan(plumb_cpu_kernel *k);
void plumb_emit_sort(plumb_cpu_kernel *k);
void plumb_emit_scatter(plumb_cpu_kernel *k);

// matmul/plan.c: the microkernel that plumb_emit_matmul uses for this `contract`.
const plumb_microkernel *plumb_microkernel_for(plumb_builder *b, MlirOperation op,
                                               plumb_machine_facts machine);

// direct.c: for a transform with a fallback. `corner` is the first element of tile number `tile`,
// whose rows and columns run along `axes`.
void plumb_convolve_flagged_pixels(plumb_cpu_kernel *k, const plumb_point *corner, MlirValue tile,
                                   const int axes[2]);

// attention.c
void plumb_emit_attention(plumb_cpu_kernel *k);
// States how many work items there are, before `begin` and `end` are used. A stage does them all.
void plumb_set_task_count(plumb_cpu_kernel *k, plumb_dim work);
// Narrows a view to the band, if there is one, and returns the offset at which that begins.
MlirValue plumb_enter_band(plumb_cpu_kernel *k, int pointer, plumb_view *view, bool has_rows);

// memory.c
// Any dimension: the program computes those that are not constant, and passes them in.
MlirValue plumb_cpu_dim(plumb_cpu_kernel *k, plumb_dim x);
MlirValue plumb_cpu_pointer(plumb_cpu_kernel *k, int pointer);
MlirValue plumb_cpu_address(plumb_cpu_kernel *k, MlirValue base, plumb_type type, MlirValue offset);
MlirValue plumb_cpu_load(plumb_cpu_kernel *k, MlirValue base, plumb_type type, plumb_lanes lanes);
void plumb_cpu_store(plumb_cpu_kernel *k, MlirValue base, plumb_type type, plumb_lanes lanes,
                     MlirValue value);
// `count` adjacent elements, or a scalar for 0.
plumb_lanes plumb_cpu_contiguous(plumb_cpu_kernel *k, MlirValue offset, int count);
void plumb_cpu_prefetch(plumb_cpu_kernel *k, MlirValue address);  // Into the second-level cache.

// tables.c: as plumb_emitter's `look_up`.
MlirValue plumb_cpu_look_up(plumb_emitter *e, const plumb_access *access, MlirValue offset,
                            int64_t entries, MlirValue index);

// loops.c
// As many lanes as the widest type in the body leaves in a register.
int plumb_cpu_lanes(const plumb_cpu_kernel *k);
// A multiple of `lanes`, so that several vectors share a loop's overhead and hide each other's
// latency.
int plumb_interleaved_lanes(const plumb_cpu_kernel *k, int lanes, int step, int axis);
// The one of `axes` that is cheapest to read and write as vectors, or -1 if there is none.
int plumb_vector_axis(const plumb_cpu_kernel *k, plumb_axes axes);
plumb_scope plumb_cpu_loop(plumb_cpu_kernel *k, plumb_dim count, int carried, MlirValue *values);
// Shares `count` equal pieces, each about `cost` instructions, among work items of a few
// microseconds, and loops over the pieces of this call.
plumb_scope plumb_parallel_loop(plumb_cpu_kernel *k, plumb_dim count, plumb_dim cost);

// A stretch of an axis. `begin` is a multiple of the vector length, and so is `end` unless it is
// the end of the axis.
typedef struct plumb_interval {
  int axis;
  MlirValue begin, end;
} plumb_interval;
plumb_interval plumb_whole_axis(plumb_cpu_kernel *k, int axis);
// A long axis is cut into chunks that are pieces of work, and a short one is one chunk.
plumb_dim plumb_chunk_count(plumb_cpu_kernel *k, int axis, int64_t chunk);
plumb_interval plumb_split_chunk(plumb_cpu_kernel *k, MlirValue *flat, int axis, int64_t chunk);

// Covers a stretch with vectors. The C loop's body is run once to write the loop over whole vectors
// and once more, if need be, to write the tail:
//   for (plumb_sweep s = plumb_sweep_over(...); plumb_sweep_next(k, &s);) use(&s.point);
// It carries `count` values as plumb_code_for does, and then its tail is masked, never narrower.
typedef struct plumb_sweep {
  const plumb_point *start;
  plumb_interval stretch;
  int lanes, count;
  MlirValue *values;
  plumb_point point;
  MlirValue index;  // Of the point's first lane.
  int phase;
  MlirValue tail;
  plumb_scope scope;
} plumb_sweep;
plumb_sweep plumb_sweep_over(const plumb_point *start, plumb_interval stretch, int lanes, int count,
                             MlirValue *values);
bool plumb_sweep_next(plumb_cpu_kernel *k, plumb_sweep *s);

#endif
