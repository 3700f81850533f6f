// kernels.h: emits the kernels of a dispatch module in the kernel dialect, which all GPU targets
// share. The emitters use only what a target's capabilities list, so a back end only translates.
#ifndef PLUMB_CODEGEN_GPU_KERNELS_H
#define PLUMB_CODEGEN_GPU_KERNELS_H

#include "codegen/tasks.h"

enum { PLUMB_SUBGROUP_VARIES = 0, PLUMB_NO_SUBGROUPS = 1 };

// The types of A and B that a matrix unit multiplies. Floats accumulate in f32, and integers in
// i32.
typedef struct plumb_mma_types {
  plumb_type a, b;
} plumb_mma_types;

// Everything that the emitters know about a target. A word is 32 bits.
typedef struct plumb_gpu_capabilities {
  int subgroup_size;                  // The threads in a warp, or one of the two values above.
  int max_threads, max_shared_words;  // Of a workgroup.
  int cores;  // A typical number of multiprocessors. It affects only how finely work is divided.
  int registers;  // The words that a thread should keep within. It affects only a matmul's tile.
  // A buffer of more than PLUMB_WINDOW_BYTES takes several descriptors, and an access picks one.
  bool has_windows;
  bool has_fma, has_rounding, has_f16_conversion, has_approximate_math;  // As in plumb_code.
  // Each of these makes some operations of the kernel dialect available.
  bool has_async_copy;        // `async_copy`, `async_commit`, `async_wait` and `prefetch`.
  bool has_dependent_launch;  // `wait_for_earlier_launches`.
  bool has_dot_product;       // `dot`.
  // The operations on fragments of these types. A row of f32 means TF32, so a target lists one only
  // if the user asks for that precision.
  const plumb_mma_types *mma;
  size_t mma_count;
  bool has_cooperative_matrices;  // Fragments are those, so their registers have no known layout.
} plumb_gpu_capabilities;

bool plumb_gpu_has_mma(const plumb_gpu_capabilities *gpu, plumb_type a, plumb_type b);

// What holds for one of a kernel's pointers in every launch.
typedef struct plumb_gpu_pointer {
  int alignment;  // In bytes.
  bool is_weight, is_written;
  // The first pointer that may share a descriptor with this one: both are weights, both are inputs,
  // or both lie in the same result or arena segment.
  int family;
  int64_t bytes;  // Of the largest of its buffers whose size is static.
} plumb_gpu_pointer;

// A translation unit: one alternative of one kernel.
typedef struct plumb_gpu_unit {
  const char *name;
  MlirModule module;  // Its only function is the kernel. It belongs to the arena.
  MlirLocation loc;   // For error messages.
  int threads, shared_words;
  bool has_cooperative_matrices;
  const plumb_gpu_pointer *pointers;  // Those that it writes come last.
  size_t pointer_count, integer_count;
  // These are as in plumb_module_kernel. Only Vulkan's back end adds windows.
  bool takes_first_workgroup;
  PLUMB_LIST(uint32_t) windows;
  // A core need hold only this many workgroups, so each thread may take its share of the registers.
  // With 0 the assembler guesses, and may spill to reach a higher number.
  int resident_workgroups;
} plumb_gpu_unit;

typedef struct plumb_gpu_code {
  PLUMB_LIST(plumb_gpu_unit) units;
  plumb_kernel_call *calls;  // One for each kernel, with its alternatives chained behind it.
} plumb_gpu_code;

// Leaves `dispatches` unchanged. The calls carry the checks that every index fits in 32 bits.
plumb_gpu_code plumb_emit_gpu_kernels(plumb_builder *b, MlirModule dispatches,
                                      const plumb_gpu_capabilities *gpu);
// The longest row of scores that a staged attention has room for.
int64_t plumb_gpu_longest_scores(const plumb_gpu_capabilities *gpu);

// image.c
// Calls `translate` with the number of each unit, as tasks.h describes.
plumb_bytes *plumb_translate_gpu_kernels(plumb_builder *b, const plumb_gpu_code *code,
                                         plumb_translator *translate, void *user,
                                         plumb_progress progress);
// Concatenates the translations into the variant's image, and makes its table of kernels.
// `descriptors` has a list for each unit, or is NULL.
void plumb_join_gpu_kernels(plumb_builder *b, const plumb_gpu_code *code,
                            const plumb_bytes *translations, uint32_t *const *descriptors,
                            plumb_module_variant *variant);

// pointers.c
// Maps each kernel's label to an array of plumb_gpu_pointer, which ends with an alignment of 0.
plumb_table plumb_analyze_pointers(plumb_builder *b, MlirModule dispatches);
// Assigns a descriptor to each pointer. A shared descriptor must span the bytes of all its
// pointers, and devices limit that range. So pointers share only as far as they must to stay within
// `max` descriptors, and those that are written are the last to share.
uint32_t *plumb_choose_descriptors(plumb_arena *arena, const plumb_gpu_unit *unit, int max,
                                   int *count);
// The largest power of two, up to `max`, that is known to divide x.
int plumb_power_of_two_factor(plumb_dim x, int max);

#endif
