// emitters.h: what the GPU emitters share. There is one emitter for each kind of kernel root.
//
// No emitter uses atomics. Each sums in an order that is fixed at compile time, so results do not
// depend on how a device schedules its threads.
#ifndef PLUMB_CODEGEN_GPU_EMITTERS_H
#define PLUMB_CODEGEN_GPU_EMITTERS_H

#include "codegen/element/roots.h"
#include "codegen/gpu/kernels.h"

enum { PLUMB_WORD_BYTES = 4, PLUMB_GPU_MAX_LANES = 4 };

// The rows of scores that an attention kernel keeps at the start of shared memory.
typedef struct plumb_gpu_query_tile {
  int pitch;
  MlirValue first_row;
} plumb_gpu_query_tile;

// A kernel that is being emitted.
typedef struct plumb_gpu_kernel {
  plumb_emitter e;  // It comes first, so that its callbacks can cast it to the whole.
  plumb_builder *b;
  plumb_code *c;
  plumb_gpu_capabilities gpu;
  plumb_gpu_unit unit;
  plumb_kernel_call call;
  MlirValue thread, workgroup;    // The thread's index in its workgroup, and the workgroup's index.
  PLUMB_LIST(plumb_dim) indices;  // The sizes that it assumes to be valid indices, which are i32.
  plumb_gpu_query_tile query_tile;
  int local_words;  // The locals of a staged kernel take these at the start of shared memory.
  bool has_waited;  // For earlier launches.

  // A kernel may have alternatives, each specialised for a range of its dynamic sizes. It is
  // emitted again, with the next `alternative`, for as long as its emitter sets `has_alternative`.
  int alternative;
  bool has_alternative;
  plumb_dims growing;   // The symbols that grow with a KV cache, in any program.
  plumb_dim condition;  // 1 for the sizes that this alternative serves, and otherwise 0.
} plumb_gpu_kernel;

void plumb_gpu_emit_map(plumb_gpu_kernel *k);
void plumb_gpu_emit_margin(plumb_gpu_kernel *k);
void plumb_gpu_emit_reduce(plumb_gpu_kernel *k);
void plumb_gpu_emit_matmul(plumb_gpu_kernel *k);
void plumb_gpu_emit_staged_attention(plumb_gpu_kernel *k);
void plumb_gpu_emit_staged_rows(plumb_gpu_kernel *k);
void plumb_gpu_emit_flash_attention(plumb_gpu_kernel *k);
void plumb_gpu_emit_scan(plumb_gpu_kernel *k);
void plumb_gpu_emit_sort(plumb_gpu_kernel *k);
void plumb_gpu_emit_fft(plumb_gpu_kernel *k);
void plumb_gpu_emit_scatter(plumb_gpu_kernel *k);

// staged_attention.c
// Makes a view of the scores one of the query tile, and gives the offset that it then needs.
MlirValue plumb_gpu_enter_query_tile(plumb_gpu_kernel *k, plumb_view *view);

// memory.c
// Emits an operation of the kernel dialect. `type` and `attribute` may be null.
MlirValue plumb_gpu_op(plumb_gpu_kernel *k, const char *name, MlirType type, int count,
                       const MlirValue *operands, const char *attribute, int64_t value);
void plumb_gpu_statement(plumb_gpu_kernel *k, const char *name);
// A launch may start while earlier ones still run. So this must come, outside any branch, before
// the first access to anything but a weight.
void plumb_gpu_wait_for_earlier_launches(plumb_gpu_kernel *k);
void plumb_gpu_set_callbacks(plumb_gpu_kernel *k);
MlirValue plumb_gpu_dim(plumb_gpu_kernel *k, plumb_dim x);
// Loads a scalar or an aligned vector. In a local each element takes a word, whatever its
// type.
MlirValue plumb_gpu_load_aligned(plumb_gpu_kernel *k, int pointer, MlirType type, MlirValue offset);
// The most elements, a power of two up to `max`, that can be accessed along `axis` of the view as
// vectors that are all contiguous and aligned.
int plumb_gpu_vector_width(const plumb_gpu_kernel *k, int pointer, plumb_type type,
                           const plumb_view *view, int axis, int max);

// shared.c
MlirType plumb_gpu_words_type(plumb_gpu_kernel *k, int count);
// Reserves `words` of shared memory, and returns their offset. Reservations overlap, so each one
// ends the life of the one before.
int plumb_gpu_reserve_shared(plumb_gpu_kernel *k, int words);
MlirValue plumb_gpu_load_shared_words(plumb_gpu_kernel *k, MlirValue offset, int count);
void plumb_gpu_store_shared_words(plumb_gpu_kernel *k, MlirValue offset, MlirValue words);
// Shared memory and shuffles take only words. These convert any scalar or vector to words and back,
// lane by lane. A 64-bit type has two words, of which 0 is the low one.
int plumb_gpu_words_in(MlirType element);
MlirValue plumb_gpu_word_of(plumb_gpu_kernel *k, MlirValue x, int word);
MlirValue plumb_gpu_from_words(plumb_gpu_kernel *k, MlirType element, const MlirValue *words);
// These take any type. A 64-bit value's high words lie `high_offset` after its low words.
MlirValue plumb_gpu_load_shared(plumb_gpu_kernel *k, MlirType element, int lanes, MlirValue offset,
                                int high_offset);
void plumb_gpu_store_shared(plumb_gpu_kernel *k, MlirValue offset, int high_offset, MlirValue x);

// grid.c
// A team is `size` threads of a workgroup that cooperate on one result, such as a row of a softmax.
// Its members are `stride` threads apart, so `stride` teams interleave.
typedef struct plumb_team {
  int size, stride;
  MlirValue member;  // This thread's index in the team.
  // The team's index in the launch. A surplus team in the last workgroup repeats the last index,
  // and must store nothing, because it is not `in_bounds`.
  MlirValue number, in_bounds;
} plumb_team;
// Sets the launch to enough workgroups of `threads` for `count` teams, and returns this thread's.
plumb_team plumb_gpu_launch_teams(plumb_gpu_kernel *k, int threads, int size, int stride,
                                  plumb_dim count);
// The x of thread `thread ^ mask`, which must be in the same subgroup.
MlirValue plumb_gpu_shuffle_xor(plumb_gpu_kernel *k, MlirValue x, MlirValue mask);
// Reduces x over the team with the function of `step`. Every member gets the result.
MlirValue plumb_gpu_all_reduce(plumb_gpu_kernel *k, const plumb_team *team, const plumb_step *step,
                               MlirValue x);
// Gives the kernel two alternatives if `size` is dynamic and may be small: one for sizes from 1 to
// `limit`, and one for all others. Returns the range that the current alternative serves.
plumb_range plumb_gpu_split_sizes(plumb_gpu_kernel *k, plumb_dim size, int64_t limit);

// Some axes of the iteration space, flattened into `steps` vectors with `axis` innermost.
typedef struct plumb_gpu_traversal {
  plumb_axes axes;
  int axis, lanes;  // -1 and 1 if there are no axes.
  plumb_dim steps;
} plumb_gpu_traversal;
// The one of `axes` along which the most memory traffic is contiguous, or -1 if `axes` is empty.
int plumb_gpu_contiguous_axis(const plumb_gpu_kernel *k, plumb_axes axes);
plumb_gpu_traversal plumb_gpu_plan_traversal(const plumb_gpu_kernel *k, plumb_axes axes,
                                             bool vectorize);
// The point that is `step` steps of the traversal after `p`.
plumb_point plumb_gpu_point_at(plumb_gpu_kernel *k, const plumb_point *p,
                               const plumb_gpu_traversal *traversal, MlirValue step);
// Evaluates the body's result at `p`, and stores it if `condition` holds.
void plumb_gpu_store_if(plumb_gpu_kernel *k, plumb_point *p, MlirValue condition);

// map.c
plumb_gpu_traversal plumb_gpu_plan_map(const plumb_gpu_kernel *k);

// reduce.c
// Emits all the reductions of the row at `start`, and stores its results. `length` bounds the
// number of elements along the reduced axes.
void plumb_gpu_reduce_row(plumb_gpu_kernel *k, const plumb_team *team, const plumb_point *start,
                          const plumb_gpu_traversal *traversal, plumb_range length);

#endif
