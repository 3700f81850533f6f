// kernels.h: the kernels of a dispatch module in the kernel dialect, which every GPU shares. What a
// target does not offer, the emitters do without, so a back end only translates.
#ifndef PLUMB_CODEGEN_GPU_KERNELS_H
#define PLUMB_CODEGEN_GPU_KERNELS_H

#include "codegen/tasks.h"

enum { PLUMB_SUBGROUP_VARIES = 0, PLUMB_NO_SUBGROUPS = 1 };

typedef struct plumb_gpu_facts {
  int subgroup;                    // Its size, or one of the two above.
  int most_threads, shared_words;  // Of a workgroup.
  int cores;                       // A guess, which decides only how finely work is cut.
  bool has_fma, has_rounding, has_f16_conversion, has_approximate_math;  // As in plumb_code.
  bool is_nvidia;  // It has all the operations of the kernel dialect.
  bool allows_tf32;
} plumb_gpu_facts;

// What holds for one of a kernel's pointers in every launch.
typedef struct plumb_gpu_pointer {
  int alignment;  // In bytes.
  bool is_weight;
  // The first pointer that is, like this one, a weight, an input, or in one result or segment.
  int family;
} plumb_gpu_pointer;

typedef struct plumb_gpu_unit {
  const char *name;
  MlirModule module;  // Its only function is the kernel. It belongs to the arena.
  MlirLocation loc;   // For refusals.
  int threads, shared_words;
  const plumb_gpu_pointer *pointers;  // The last is the one that it writes.
  size_t pointer_count, integer_count;
} plumb_gpu_unit;

typedef struct plumb_gpu_code {
  PLUMB_LIST(plumb_gpu_unit) units;  // One or more for each kernel: its alternatives.
  plumb_kernel_call *calls;
} plumb_gpu_code;

// Also adds checks to the programs, that every index fits in 32 bits.
plumb_gpu_code plumb_emit_gpu_kernels(plumb_builder *b, MlirModule dispatches,
                                      const plumb_gpu_facts *facts);
// The longest row of scores that an attention kernel has room for.
int64_t plumb_gpu_longest_scores(const plumb_gpu_facts *facts);

// image.c
// Calls `translate` with the number of each unit, as tasks.h describes.
plumb_bytes *plumb_translate_gpu_kernels(plumb_builder *b, const plumb_gpu_code *code,
                                         plumb_translator *translate, void *user,
                                         plumb_progress progress);
// Lays the translations end to end as the variant's image, and makes its table of kernels.
// `descriptors` has a list for each unit, or is NULL.
void plumb_join_gpu_kernels(plumb_builder *b, const plumb_gpu_code *code,
                            const plumb_bytes *translations, uint32_t *const *descriptors,
                            plumb_module_variant *variant);

// pointers.c
// By the label of each kernel, the facts of its pointers, ending in one whose alignment is 0.
plumb_table plumb_survey_pointers(plumb_builder *b, MlirModule dispatches);
// A descriptor for each pointer. One spans all its pointers' bytes, and a device limits that. So
// they share only as far as they must to make do with `most`, and the written one last.
uint32_t *plumb_choose_descriptors(plumb_arena *arena, const plumb_gpu_unit *unit, int most,
                                   int *count);
// The largest power of two up to `most` that x is sure to be a multiple of.
int plumb_power_in(plumb_dim x, int most);

#endif
