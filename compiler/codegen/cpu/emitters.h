// emitters.h: what the CPU's emitters share. There is one emitter for each root.
//
// A kernel is `void f(void *const *pointers, const int64_t *integers, int64_t begin, int64_t end,
// void *scratch)`, and does the *tasks* from `begin` to `end`. Threads divide the tasks among them.
// An element is computed by the same instructions whichever thread takes its task, so no result
// depends on the number of threads.
#ifndef PLUMB_CODEGEN_CPU_EMITTERS_H
#define PLUMB_CODEGEN_CPU_EMITTERS_H

#include "codegen/cpu/kernels.h"
#include "codegen/element/roots.h"

// The rows to which a stage of an attention kernel is confined.
typedef struct plumb_query_tile {
  int axis;                      // Of the rows. The axes before it number the heads.
  plumb_dim height, row_stride;  // In scratch, rows begin on whole vectors.
  MlirValue head, first_row;
} plumb_query_tile;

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
  PLUMB_LIST(plumb_dim) indices;  // If indices are i32, the sizes that it assumes to be valid ones.
  const plumb_query_tile *query_tile;  // Or NULL.
  struct plumb_spans *spans;           // See resample.c. Or NULL.
  bool swizzles_lanes;                 // See plumb_swizzled_lane.
  MlirValue *locals;                   // Of a staged kernel: pointers into scratch.
} plumb_cpu_kernel;

// A part of an axis. `begin` is a multiple of the vector length, and so is `end` unless it is the
// end of the axis.
typedef struct plumb_interval {
  int axis;
  MlirValue begin, end;
} plumb_interval;

void plumb_emit_map(plumb_cpu_kernel *k);
// These serve maps of one kind, and return false for any other.
bool plumb_emit_transposing_map(plumb_cpu_kernel *k);
bool plumb_emit_interleaving_map(plumb_cpu_kernel *k);
bool plumb_emit_resampling_map(plumb_cpu_kernel *k);
void plumb_emit_halo(plumb_cpu_kernel *k);
void plumb_emit_reduce(plumb_cpu_kernel *k);
void plumb_emit_matmul(plumb_cpu_kernel *k);
void plumb_emit_block_matmul(plumb_cpu_kernel *k);  // For a matmul of int8 blocks.
void plumb_emit_quantize(plumb_cpu_kernel *k);
void plumb_emit_scale_blocks(plumb_cpu_kernel *k);
// A second kernel for a matmul that allows the fast inner product, and the one that precedes it.
void plumb_emit_fast_product(plumb_cpu_kernel *k);
void plumb_emit_balance(plumb_cpu_kernel *k);
void plumb_emit_transform(plumb_cpu_kernel *k);
void plumb_emit_flash_attention(plumb_cpu_kernel *k);
void plumb_emit_fast_flash_attention(plumb_cpu_kernel *k);  // A second kernel for one in int16.
void plumb_emit_staged_rows(plumb_cpu_kernel *k);
void plumb_emit_scan(plumb_cpu_kernel *k);
void plumb_emit_sort(plumb_cpu_kernel *k);  // Also a topk.
void plumb_emit_fft(plumb_cpu_kernel *k);
void plumb_emit_scatter(plumb_cpu_kernel *k);

// map.c: begins the parallel loop over the chunks of `axis` and over all other axes but `skipped`,
// for a body of `cost` instructions a vector. It gives the start of the row, and the chunk.
plumb_scope plumb_loop_over_rows(plumb_cpu_kernel *k, plumb_axes skipped, int axis, int64_t cost,
                                 plumb_point *row, plumb_interval *interval);

// quantize.c: the loops of a root that turns [rows..., K] into [rows..., blocks, one block]. They
// make its operand the emitter's body. Threads share the rows.
typedef struct plumb_block_loops {
  plumb_scope rows, blocks;
  int step, axis;     // The operand, and its axis of K.
  plumb_point start;  // The first element of the current block.
  MlirValue result;   // A pointer to where that block is stored.
} plumb_block_loops;
// `cost` is the instructions for one block.
plumb_block_loops plumb_begin_block_loops(plumb_cpu_kernel *k, int length, int64_t cost);
void plumb_end_block_loops(plumb_cpu_kernel *k, plumb_block_loops *loops);

// matmul/plan.c: the microkernel that plumb_emit_matmul uses for this `contract`.
const plumb_microkernel *plumb_microkernel_for(plumb_builder *b, MlirOperation op,
                                               plumb_machine_facts machine);

// direct.c: for a transform with a fallback. `corner` is the first element of tile number `tile`,
// whose rows and columns run along `axes`.
void plumb_convolve_flagged_pixels(plumb_cpu_kernel *k, const plumb_point *corner, MlirValue tile,
                                   const int axes[2]);

// staged_attention.c
void plumb_emit_staged_attention(plumb_cpu_kernel *k);
// Narrows a view to the query tile, if there is one, and returns the offset at which that begins.
MlirValue plumb_enter_query_tile(plumb_cpu_kernel *k, int pointer, plumb_view *view, bool has_rows);

// memory.c
// These give the value of a dimension, as an index and as an i64. The program computes those that
// are dynamic, and passes them in.
MlirValue plumb_cpu_dim(plumb_cpu_kernel *k, plumb_dim x);
MlirValue plumb_cpu_number(plumb_cpu_kernel *k, plumb_dim x);
MlirValue plumb_cpu_narrow(plumb_cpu_kernel *k, MlirValue x);  // An i64 argument, as an index.
plumb_type plumb_cpu_index_type(const plumb_cpu_kernel *k);    // For an index in scratch.
MlirValue plumb_cpu_pointer(plumb_cpu_kernel *k, int pointer);
MlirValue plumb_cpu_address(plumb_cpu_kernel *k, MlirValue base, plumb_type type, MlirValue offset);
MlirValue plumb_cpu_load(plumb_cpu_kernel *k, MlirValue base, plumb_type type, plumb_lanes lanes);
void plumb_cpu_store(plumb_cpu_kernel *k, MlirValue base, plumb_type type, plumb_lanes lanes,
                     MlirValue value);
// AVX picks every second lane of two vectors by one shuffle within their halves, and needs a slower
// one to put those in order. While `swizzles_lanes` is set, a load of 8 lanes with a stride of 2
// leaves that out: its lane i is then lane plumb_swizzled_lane(i). This is its own inverse.
static inline int plumb_swizzled_lane(int lane) { return lane >= 2 && lane < 6 ? lane ^ 6 : lane; }
// Whether a stride is 0 or 1. A dynamic one comes from an axis that may turn out to broadcast.
bool plumb_is_unit_or_zero(plumb_dim stride);
// Estimates the instructions for each lane that a load or a store with this stride takes, beyond
// those of one whose lanes are adjacent.
double plumb_stride_cost(plumb_dim stride, int lanes, bool is_store);
enum { PLUMB_STRIDED_STORE_COST = 3 };
// Describes `count` adjacent elements, or a scalar for a count of 0.
plumb_lanes plumb_cpu_contiguous(plumb_cpu_kernel *k, MlirValue offset, int count);
void plumb_cpu_prefetch(plumb_cpu_kernel *k, MlirValue address);  // Into the second-level cache.
void plumb_prefetch_at(plumb_cpu_kernel *k, const plumb_point *p, int access);

// transpose.c: transposes a square of `lanes` vectors in registers.
void plumb_transpose_vectors(plumb_code *c, MlirValue *rows, int lanes);

// transposed_store.c: a block of one step's values, which were computed with vectors along their
// columns, while the result is adjacent in memory from row to row.
typedef struct plumb_transposed_block {
  int step, lanes;
  plumb_type type;          // Of the values in scratch.
  MlirValue values;         // A pointer to the block's rows in scratch.
  int64_t max_rows, pitch;  // `pitch` elements, a multiple of the lanes, lie from row to row.
  plumb_axes row_axes;
  MlirValue first_row, rows;  // As a row-major position among those axes, and a count.
  plumb_interval columns;
} plumb_transposed_block;
// Gives the elements of scratch that the block needs at `values`.
int64_t plumb_transposed_block_size(const plumb_transposed_block *block);
// Gives how many consecutive rows every access steps through evenly.
plumb_dim plumb_even_rows(const plumb_fused *body, plumb_axes row_axes);
// Evaluates and stores the block's results. `origin` is at row 0 and column 0 of the whole matrix.
void plumb_store_transposed(plumb_cpu_kernel *k, const plumb_transposed_block *block,
                            const plumb_point *origin);

// resample.c: gives the entries at `index` of the row at `start`, or null if it has no faster way
// than to load each.
MlirValue plumb_look_up_span(plumb_cpu_kernel *k, const plumb_access *access, MlirValue start,
                             plumb_dim entries, MlirValue index);

// tables.c: as plumb_emitter's `look_up`.
MlirValue plumb_cpu_look_up(plumb_emitter *e, const plumb_access *access, MlirValue offset,
                            plumb_dim entries, MlirValue index);

// loops.c
// States how many tasks there are. Call it before `begin` and `end` are used. In a stage of a
// larger kernel, one thread does them all.
void plumb_set_task_count(plumb_cpu_kernel *k, plumb_dim work);
// Gives the lanes of one register, for the widest type that the body computes in.
int plumb_cpu_lanes(const plumb_cpu_kernel *k);
// Gives a multiple of `lanes` to take in each iteration, so that several vectors share the loop's
// overhead and hide each other's latency.
int plumb_interleaved_lanes(const plumb_cpu_kernel *k, int lanes, int step, int axis);
// Estimates the instructions for each element if vectors run along `axis`.
double plumb_cost_along(const plumb_cpu_kernel *k, int axis);
// Gives the live axis along which the result has this stride, or -1.
int plumb_axis_stored_by(const plumb_fused *body, int64_t stride);
// Gives the one of `axes` that is cheapest to vectorise, or -1 if there is none.
int plumb_vector_axis(const plumb_cpu_kernel *k, plumb_axes axes);
plumb_scope plumb_cpu_loop(plumb_cpu_kernel *k, plumb_dim count, int carried, MlirValue *values);
// Groups `count` iterations, of about `cost` instructions each, into tasks of a few microseconds,
// and begins the loop over the iterations of this call.
plumb_scope plumb_parallel_loop(plumb_cpu_kernel *k, plumb_dim count, plumb_dim cost);

plumb_interval plumb_whole_axis(plumb_cpu_kernel *k, int axis);
// A long axis is cut into chunks, so that threads can share it. plumb_split_chunk takes the number
// of a chunk from the low end of `flat`, as plumb_split_index does.
plumb_dim plumb_chunk_count(plumb_cpu_kernel *k, int axis, int64_t chunk);
plumb_interval plumb_split_chunk(plumb_cpu_kernel *k, MlirValue *flat, int axis, int64_t chunk);

// What a sweep does with the elements after its last whole vector.
typedef enum plumb_tail {
  PLUMB_TAIL_APART,  // They are a vector of their own.
  // The last vector steps back to end with the axis, which must be at least a vector long. So it
  // visits some elements again, and may reach into the interval before.
  PLUMB_TAIL_OVERLAPS,
  PLUMB_TAIL_OVERLAPS_IF_IT_CAN,
} plumb_tail;

// A sweep is a vectorised loop over an interval, with its tail. The body of this C loop runs once
// to emit the loop over whole vectors, and once more to emit the tail if there can be one:
//
//   for (plumb_sweep s = plumb_sweep_over(...); plumb_sweep_next(k, &s);) use(&s.point);
//
// It carries `count` values as plumb_code_for does. A static tail that carries none is a shorter
// vector, and any other is masked.
typedef struct plumb_sweep {
  const plumb_point *start;
  plumb_interval interval;
  int lanes, count;
  MlirValue *values;
  plumb_tail tail_kind;  // The caller may set this before the first step.
  plumb_point point;
  MlirValue index;  // Of the point's first lane.
  enum { PLUMB_SWEEP_START, PLUMB_SWEEP_VECTORS, PLUMB_SWEEP_TAIL } phase;
  MlirValue tail;
  plumb_scope scope;
} plumb_sweep;
plumb_sweep plumb_sweep_over(const plumb_point *start, plumb_interval interval, int lanes,
                             int count, MlirValue *values);
bool plumb_sweep_next(plumb_cpu_kernel *k, plumb_sweep *s);

#endif
