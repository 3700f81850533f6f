// translation.h: what the parts of the translator share.
//
// GPUs compute lane by lane and in 32 bits, and so does the translation. Vectors exist only where
// memory is read or written. An integer of 8 or 16 bits is a word whose other bits are 0, and one
// of 64 is two words, so no integer arithmetic needs a feature of the device.
#ifndef PLUMB_CODEGEN_SPIRV_TRANSLATION_H
#define PLUMB_CODEGEN_SPIRV_TRANSLATION_H

#include "codegen/code.h"
#include "codegen/spirv/spirv.h"
#include "codegen/spirv/writer.h"
#include "module/matrices.h"

enum { MAX_LANES = 4 };

// The value of one lane. Only an i64 has a `high` word.
typedef struct scalar {
  expression low, high;
} scalar;

// The type of a lane.
typedef struct format {
  int width;
  bool is_float;
} format;

typedef struct plumb_spirv_translation {
  plumb_spirv_writer w;
  plumb_spirv_kernel kernel;
  plumb_table values;  // The lanes of each value.

  // What a first look at the kernel has found.
  bool uses_subgroups, has_fence, has_byte_matrices;
  int shared_lanes;  // Of the widest access to shared memory, unless a matrix needs fewer.

  expression *arguments;
  expression workgroup, thread, subgroup_size;
  uint32_t shared;
  bool has_loop;
  uint32_t matrix_sizes[PLUMB_MATRIX_SIZES];  // Each is 0 until it is declared.
  PLUMB_LIST(struct plumb_spirv_view) views;
} plumb_spirv_translation;

typedef void plumb_spirv_operation(plumb_spirv_translation *t, MlirOperation op);

// translate.c
format plumb_spirv_format_of(MlirValue x);
int plumb_spirv_lane_count(MlirValue x);  // 1 for a scalar.
scalar *plumb_spirv_lanes(plumb_spirv_translation *t, MlirValue x);
void plumb_spirv_translate_block(plumb_spirv_translation *t, MlirBlock block);

// control.c
void plumb_spirv_for(plumb_spirv_translation *t, MlirOperation op);
void plumb_spirv_while(plumb_spirv_translation *t, MlirOperation op);
void plumb_spirv_if(plumb_spirv_translation *t, MlirOperation op);
// What is written between these two runs only if the condition holds.
uint32_t plumb_spirv_begin_if(expression condition);
void plumb_spirv_end_if(plumb_spirv_writer *w, uint32_t begun);
void plumb_spirv_return_unless(expression condition);
// Sets a word of a buffer to 1 if the device has ended any loop early.
void plumb_spirv_report_truncated_loops(plumb_spirv_writer *w, uint32_t pointer);

// memory.c
void plumb_spirv_begin_memory(plumb_spirv_translation *t);
void plumb_spirv_end_memory(plumb_spirv_translation *t);
uint32_t plumb_spirv_guard_word(plumb_spirv_translation *t);  // A pointer to it.
// A pointer to the element of shared memory at `offset`, which is a multiple of `shared_lanes`.
uint32_t plumb_spirv_shared_element(plumb_spirv_translation *t, MlirValue offset);
uint32_t plumb_spirv_shared_access(const plumb_spirv_translation *t);  // The memory operand.
void plumb_spirv_integer(plumb_spirv_translation *t, MlirOperation op);
void plumb_spirv_load_buffer(plumb_spirv_translation *t, MlirOperation op);
void plumb_spirv_store_buffer(plumb_spirv_translation *t, MlirOperation op);
void plumb_spirv_load_shared(plumb_spirv_translation *t, MlirOperation op);
void plumb_spirv_store_shared(plumb_spirv_translation *t, MlirOperation op);

// matrices.c
plumb_spirv_operation plumb_spirv_matrix_size, plumb_spirv_load_matrix, plumb_spirv_store_matrix;
plumb_spirv_operation plumb_spirv_fill_matrix, plumb_spirv_multiply_matrices;

// arithmetic.c
// One lane of an operation of `arith` or `math` that has one result.
scalar plumb_spirv_calculate(MlirOperation op, const scalar *operands);
// Between a number of any type but i1, and its bits as an integer.
scalar plumb_spirv_to_bits(scalar x);
scalar plumb_spirv_from_bits(format f, scalar bits);

// wide.c: 64-bit integers. A shift is by less than 64, and a divisor is not 0.
scalar plumb_wide_select(expression condition, scalar x, scalar y);
scalar plumb_wide_add(scalar x, scalar y);
scalar plumb_wide_sub(scalar x, scalar y);
scalar plumb_wide_mul(scalar x, scalar y);
scalar plumb_wide_product(expression x, expression y);  // Of two unsigned words.
scalar plumb_wide_shift_left(scalar x, scalar y);
scalar plumb_wide_shift_right(scalar x, scalar y);
scalar plumb_wide_shift_right_signed(scalar x, scalar y);
scalar plumb_wide_divide(scalar x, scalar y);
scalar plumb_wide_divide_signed(scalar x, scalar y);
expression plumb_wide_less(scalar x, scalar y, bool is_signed);
expression plumb_wide_differ(scalar x, scalar y);
expression plumb_wide_to_float(plumb_spirv_type type, scalar x, bool is_signed);
scalar plumb_wide_from_float(expression x, bool is_signed);

#endif
