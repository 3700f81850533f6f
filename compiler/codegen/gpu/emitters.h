// emitters.h: what the GPU emitters share. There is one emitter for each root.
//
// Each element is summed in an order that the kernel fixes, with no atomic operation, so a result
// does not depend on how a device schedules its threads.
#ifndef PLUMB_CODEGEN_GPU_EMITTERS_H
#define PLUMB_CODEGEN_GPU_EMITTERS_H

#include "codegen/element/roots.h"
#include "codegen/gpu/kernels.h"

// Short of INT32_MAX, so that an index may step past its end.
enum { PLUMB_LARGEST_GPU_INDEX = INT32_MAX - (1 << 24) };
enum { PLUMB_WORD_BYTES = 4, PLUMB_MOST_LANES = 4, PLUMB_MOST_WORDS = 2 * PLUMB_MOST_LANES };

// The rows of scores that an attention kernel keeps at the start of shared memory.
typedef struct plumb_gpu_band {
  int words, pitch;
  MlirValue first_row;
} plumb_gpu_band;

typedef struct plumb_gpu_kernel {
  plumb_emitter e;  // First, so that its callbacks can find the rest.
  plumb_builder *b;
  plumb_code *c;
  plumb_gpu_facts facts;
  plumb_gpu_unit unit;
  plumb_kernel_call call;
  MlirValue thread, group;
  PLUMB_LIST(plumb_dim) indices;  // The dimensions that it takes to fit in an index.
  plumb_gpu_band band;
  bool has_awaited;

  // A kernel is written again for as long as its emitter sets `has_alternative`.
  int alternative;
  bool has_alternative;
  plumb_dim condition;  // 1 for the sizes that this one serves, and else 0.
} plumb_gpu_kernel;

void plumb_gpu_emit_map(plumb_gpu_kernel *k);
void plumb_gpu_emit_margin(plumb_gpu_kernel *k);
void plumb_gpu_emit_reduce(plumb_gpu_kernel *k);
void plumb_gpu_emit_contract(plumb_gpu_kernel *k);
void plumb_gpu_emit_attention(plumb_gpu_kernel *k);
void plumb_gpu_emit_scan(plumb_gpu_kernel *k);
void plumb_gpu_emit_sort(plumb_gpu_kernel *k);
void plumb_gpu_emit_scatter(plumb_gpu_kernel *k);

// attention.c
// Makes a view of the scores one of the band, and gives the offset that it then needs.
MlirValue plumb_gpu_enter_band(plumb_gpu_kernel *k, plumb_view *view);

// memory.c
// An operation of the kernel dialect. `type` and `attribute` may be null.
MlirValue plumb_gpu_op(plumb_gpu_kernel *k, const char *name, MlirType type, int count,
                       const MlirValue *operands, const char *attribute, int64_t value);
void plumb_gpu_statement(plumb_gpu_kernel *k, const char *name);
// Must come, outside any branch, before the first access to anything but a weight.
void plumb_gpu_await(plumb_gpu_kernel *k);
void plumb_gpu_set_callbacks(plumb_gpu_kernel *k);
MlirValue plumb_gpu_dim(plumb_gpu_kernel *k, plumb_dim x);
// In a band each element takes a word, whatever its type.
MlirValue plumb_gpu_load_whole(plumb_gpu_kernel *k, int pointer, MlirType type, MlirValue offset);
// The largest power of two up to `most` that divides the position of each element of `view` whose
// index along `axis` it divides, counting from an aligned address. It is 1 unless the stride is.
int plumb_gpu_run_length(const plumb_gpu_kernel *k, int pointer, plumb_type type,
                         const plumb_view *view, int axis, int most);

// shared.c
MlirType plumb_gpu_words_type(plumb_gpu_kernel *k, int count);
// Makes room for `words`, and gives their offset. Each use of shared memory may overwrite the last.
int plumb_gpu_borrow_shared(plumb_gpu_kernel *k, int words);
MlirValue plumb_gpu_read_words(plumb_gpu_kernel *k, MlirValue offset, int count);
void plumb_gpu_write_words(plumb_gpu_kernel *k, MlirValue offset, MlirValue words);
// A value of any type as one or two *planes* of words, with its lanes: a wide one's low halves and
// its high ones.
int plumb_gpu_plane_count(MlirType element);
MlirValue plumb_gpu_plane(plumb_gpu_kernel *k, MlirValue x, int plane);
MlirValue plumb_gpu_from_planes(plumb_gpu_kernel *k, MlirType element, const MlirValue *planes);
// Such a value in shared memory, whose planes lie `spacing` words apart.
MlirValue plumb_gpu_read_shared(plumb_gpu_kernel *k, MlirType element, int lanes, MlirValue offset,
                                int spacing);
void plumb_gpu_write_shared(plumb_gpu_kernel *k, MlirValue offset, int spacing, MlirValue x);

// grid.c
// `size` threads that work on one result. They lie `width` apart, so that `width` teams interleave.
typedef struct plumb_team {
  int size, width;
  MlirValue member;
  MlirValue number;  // Among all the launch's teams. Those beyond the last repeat its number,
  MlirValue exists;  // and must store nothing.
} plumb_team;
// Decides the launch: workgroups of `threads`, enough for `count` teams.
plumb_team plumb_gpu_form_teams(plumb_gpu_kernel *k, int threads, int size, int width,
                                plumb_dim count);
// Gives every member the combination of all their x, by the function of `step`.
MlirValue plumb_gpu_combine_team(plumb_gpu_kernel *k, const plumb_team *team,
                                 const plumb_step *step, MlirValue x);
// Splits the sizes that `size` may have at `limit`, if it may lie on either side, into two
// alternatives. Gives the range that the one being written serves.
plumb_range plumb_gpu_split_sizes(plumb_gpu_kernel *k, plumb_dim size, int64_t limit);

// Some axes of the iteration space, walked in vectors with `axis` innermost.
typedef struct plumb_walk_order {
  plumb_axes axes;
  int axis, lanes;  // -1 and 1 if there are no axes.
  plumb_dim steps;
} plumb_walk_order;
// The one of `axes` along which most elements are adjacent in memory, or -1 if there is none.
int plumb_gpu_adjacent_axis(const plumb_gpu_kernel *k, plumb_axes axes);
plumb_walk_order plumb_gpu_order(const plumb_gpu_kernel *k, plumb_axes axes, bool in_vectors);
plumb_point plumb_gpu_step(plumb_gpu_kernel *k, const plumb_point *p, const plumb_walk_order *order,
                           MlirValue step);
// Stores the body's result, which has been evaluated at `p`, if `condition` holds.
void plumb_gpu_store_if(plumb_gpu_kernel *k, plumb_point *p, MlirValue condition);

// reduce.c
// Does all the reductions of the row at `start` and stores its results. `length` bounds the number
// of elements along the reduced axes.
void plumb_gpu_reduce_row(plumb_gpu_kernel *k, const plumb_team *team, const plumb_point *start,
                          const plumb_walk_order *order, plumb_range length);

#endif
