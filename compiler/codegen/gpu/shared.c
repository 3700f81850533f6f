// shared.c: the workgroup's shared memory. It is one array of 32-bit words, because SPIR-V cannot
// view an array as several types, and the stages of a kernel must reuse the same bytes.
#include <assert.h>
#include <mlir-c/BuiltinTypes.h>

#include "codegen/gpu/emitters.h"

MlirType plumb_gpu_words_type(plumb_gpu_kernel *k, int count) {
  return plumb_code_type(plumb_code_index_type(k->c), count > 1 ? count : 0);
}

int plumb_gpu_reserve_shared(plumb_gpu_kernel *k, int words) {
  if (k->local_words + words > k->unit.shared_words) k->unit.shared_words = k->local_words + words;
  assert(k->unit.shared_words <= k->gpu.max_shared_words);
  return k->local_words;
}

MlirValue plumb_gpu_load_shared_words(plumb_gpu_kernel *k, MlirValue offset, int count) {
  return plumb_gpu_op(k, "load_shared", plumb_gpu_words_type(k, count), 1, &offset, NULL, 0);
}

void plumb_gpu_store_shared_words(plumb_gpu_kernel *k, MlirValue offset, MlirValue words) {
  (void)plumb_gpu_op(k, "store_shared", (MlirType){0}, 2, (MlirValue[]){words, offset}, NULL, 0);
}

int plumb_gpu_words_in(MlirType element) { return plumb_code_width(element) > 32 ? 2 : 1; }

static MlirValue resize(plumb_code *c, MlirValue x, unsigned width) {
  const char *name =
      width < plumb_code_width(plumb_code_element(x)) ? "arith.trunci" : "arith.extui";
  return plumb_code_convert(c, name, x, mlirIntegerTypeGet(c->context, width));
}

static MlirValue shift_by_word(plumb_code *c, const char *name, MlirValue x) {
  return plumb_code_binary(c, name, x, plumb_code_integer(c, plumb_code_element(x), 32));
}

MlirValue plumb_gpu_word_of(plumb_gpu_kernel *k, MlirValue x, int word) {
  MlirType bits = mlirIntegerTypeGet(k->c->context, plumb_code_width(plumb_code_element(x)));
  x = plumb_code_convert(k->c, "arith.bitcast", x, bits);
  return resize(k->c, word ? shift_by_word(k->c, "arith.shrui", x) : x, 32);
}

MlirValue plumb_gpu_from_words(plumb_gpu_kernel *k, MlirType element, const MlirValue *words) {
  MlirValue bits = resize(k->c, words[0], plumb_code_width(element));
  if (plumb_gpu_words_in(element) > 1) {
    MlirValue high = shift_by_word(k->c, "arith.shli", resize(k->c, words[1], 64));
    bits = plumb_code_binary(k->c, "arith.ori", bits, high);
  }
  return plumb_code_convert(k->c, "arith.bitcast", bits, element);
}

MlirValue plumb_gpu_load_shared(plumb_gpu_kernel *k, MlirType element, int lanes, MlirValue offset,
                                int high_offset) {
  MlirValue words[2] = {{0}};
  for (int i = 0; i < plumb_gpu_words_in(element); i++)
    words[i] =
        plumb_gpu_load_shared_words(k, plumb_code_plus(k->c, offset, i * high_offset), lanes);
  return plumb_gpu_from_words(k, element, words);
}

void plumb_gpu_store_shared(plumb_gpu_kernel *k, MlirValue offset, int high_offset, MlirValue x) {
  for (int i = 0; i < plumb_gpu_words_in(plumb_code_element(x)); i++) {
    MlirValue word = plumb_gpu_word_of(k, x, i);
    plumb_gpu_store_shared_words(k, plumb_code_plus(k->c, offset, i * high_offset), word);
  }
}
