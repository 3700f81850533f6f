// tables.c: looks up a small table by permuting registers, where the lanes would otherwise be
// loaded one by one. One vpermi2d picks among the 32 words of a pair of vectors, and selects choose
// among the pairs.
#include <mlir-c/BuiltinTypes.h>

#include "codegen/cpu/emitters.h"
#include "codegen/element/apply.h"

enum { WORDS = 16, PAIR_BYTES = 128, MAX_PAIRS = 8 };

typedef struct table {
  plumb_cpu_kernel *k;
  MlirValue start;
  int pairs;  // The size of the table, in pairs of vectors.
} table;

static MlirValue vector_of(const table *t, int index) {
  MlirValue offset = plumb_code_index(t->k->c, (int64_t)index * WORDS);
  return plumb_cpu_load(t->k, t->start, PLUMB_I32, plumb_cpu_contiguous(t->k, offset, WORDS));
}

static MlirValue with_constant(plumb_code *c, const char *name, MlirValue x, int64_t y) {
  return plumb_code_binary(c, name, x, plumb_code_integer(c, mlirValueGetType(x), y));
}

// Looks up words in the `count` pairs from `first` on. The count is a power of two.
static MlirValue look_up_words(const table *t, MlirValue index, int first, int count) {
  plumb_code *c = t->k->c;
  if (count == 1) {
    MlirValue operands[3] = {vector_of(t, 2 * first), index};
    operands[2] = vector_of(t, 2 * first + 1);
    return plumb_llvm_intrinsic(c, "llvm.x86.avx512.vpermi2var.d.512", mlirValueGetType(index), 3,
                                operands);
  }
  MlirValue low = look_up_words(t, index, first, count / 2);
  if (first + count / 2 >= t->pairs) return low;
  MlirValue high = look_up_words(t, index, first + count / 2, count / 2);
  MlirValue bit = with_constant(c, "arith.andi", index, (int64_t)count * WORDS);
  MlirValue is_low = plumb_code_equal(c, bit, plumb_code_integer(c, mlirValueGetType(bit), 0));
  return plumb_code_select(c, is_low, low, high);
}

// Entries of fewer than four bytes share a word, and are shifted out of it.
static MlirValue look_up_entries(const table *t, MlirValue index, int size) {
  plumb_code *c = t->k->c;
  MlirValue byte = with_constant(c, "arith.muli", index, size);
  MlirValue words = look_up_words(t, with_constant(c, "arith.shrui", byte, 2), 0, MAX_PAIRS);
  if (size == 4) return words;
  MlirValue bits = with_constant(c, "arith.shli", with_constant(c, "arith.andi", byte, 3), 3);
  return plumb_code_convert(c, "arith.trunci", plumb_code_binary(c, "arith.shrui", words, bits),
                            mlirIntegerTypeGet(c->context, 8 * (unsigned)size));
}

// Splits a long vector of indices into halves, until each fills one register.
static MlirValue look_up_lanes(const table *t, MlirValue index, int size) {
  plumb_code *c = t->k->c;
  int lanes = plumb_code_lanes(index), half = lanes / 2;
  if (lanes == WORDS) return look_up_entries(t, index, size);
  MlirValue low = look_up_lanes(t, plumb_code_slice(c, index, 0, half), size);
  MlirValue high = look_up_lanes(t, plumb_code_slice(c, index, half, half), size);
  int64_t *picks = PLUMB_NEW(t->k->b->arena, int64_t, (size_t)lanes);
  for (int i = 0; i < lanes; i++) picks[i] = i;
  return plumb_code_shuffle(c, low, high, lanes, picks);
}

static MlirValue look_up_small_table(plumb_cpu_kernel *k, plumb_type type, MlirValue start,
                                     plumb_dim entries, MlirValue index) {
  if (!plumb_dim_is_static(entries)) return (MlirValue){0};
  int size = (int)plumb_type_size(type), lanes = plumb_code_lanes(index);
  int64_t bytes = plumb_dim_value(entries) * size;
  if (!k->facts.has_two_vector_permute || lanes < WORDS || lanes & (lanes - 1) || size > 4 ||
      plumb_is_float(type) || bytes % PAIR_BYTES || bytes > MAX_PAIRS * PAIR_BYTES)
    return (MlirValue){0};
  index = plumb_code_convert(k->c, "arith.trunci", index, mlirIntegerTypeGet(k->c->context, 32));
  return look_up_lanes(&(table){k, start, (int)(bytes / PAIR_BYTES)}, index, size);
}

MlirValue plumb_cpu_look_up(plumb_emitter *e, const plumb_access *access, MlirValue offset,
                            plumb_dim entries, MlirValue index) {
  plumb_cpu_kernel *k = (plumb_cpu_kernel *)e;
  plumb_type type = access->type;
  MlirValue start = plumb_cpu_address(k, plumb_cpu_pointer(k, access->pointer), type, offset);
  MlirValue x = look_up_small_table(k, type, start, entries, index);
  if (!x.ptr) x = plumb_look_up_span(k, access, start, entries, index);
  // The indices are clamped, so the lanes that a mask leaves out may be loaded too.
  return x.ptr ? x
               : plumb_cpu_load(k, start, type,
                                (plumb_lanes){.offset = index, .count = plumb_code_lanes(index)});
}
