#include "driver/hashes.h"

#include <llvm-c/blake3.h>
#include <string.h>

#include "ir/ops.h"
#include "ir/tensor/constants.h"

typedef struct digest {
  uint8_t bytes[LLVM_BLAKE3_OUT_LEN];
} digest;

static digest finish(llvm_blake3_hasher *hasher) {
  digest d;
  llvm_blake3_hasher_finalize(hasher, d.bytes, sizeof d.bytes);
  return d;
}

static const char *digest_text(plumb_builder *b, digest d) {
  plumb_text text = {.arena = b->arena};
  plumb_print(&text, "blake3:");
  for (size_t i = 0; i < sizeof d.bytes; i++) plumb_print(&text, "%02x", d.bytes[i]);
  return plumb_string(&text);
}

const char *plumb_hash_source(plumb_builder *b, plumb_bytes model, plumb_files weight_files) {
  llvm_blake3_hasher hasher;
  llvm_blake3_hasher_init(&hasher);
  llvm_blake3_hasher_update(&hasher, model.data, model.size);
  for (size_t i = 0; i < weight_files.count; i++) {
    plumb_bytes weights = weight_files.items[i].bytes;
    llvm_blake3_hasher_update(&hasher, weights.data, weights.size);
  }
  return digest_text(b, finish(&hasher));
}

typedef struct graph_hasher {
  llvm_blake3_hasher whole;
  plumb_table digests;  // By plumb_bytes: a weight that many constants share is read only once.
} graph_hasher;

static void add_constant(plumb_builder *b, MlirOperation op, void *user) {
  graph_hasher *h = user;
  if (plumb_kind_of(b, op) != PLUMB_OP_CONSTANT) return;
  const plumb_blob *blob = plumb_get_blob(op);
  plumb_bytes bytes = {blob->data, (size_t)blob->count * plumb_type_size(blob->type)};
  void **known = plumb_table_at(&h->digests, &bytes, sizeof bytes);
  if (!*known) {
    llvm_blake3_hasher hasher;
    llvm_blake3_hasher_init(&hasher);
    llvm_blake3_hasher_update(&hasher, bytes.data, bytes.size);
    digest d = finish(&hasher);
    *known = plumb_arena_copy(b->arena, &d, sizeof d);
  }
  llvm_blake3_hasher_update(&h->whole, *known, sizeof(digest));
}

const char *plumb_hash_graph(plumb_builder *b, MlirModule imported) {
  graph_hasher h = {.digests.arena = b->arena};
  llvm_blake3_hasher_init(&h.whole);
  const char *text = plumb_print_ir(b, &(plumb_ir_file){.module = imported}, false);
  llvm_blake3_hasher_update(&h.whole, text, strlen(text));
  plumb_walk(b, mlirModuleGetOperation(imported), add_constant, &h);
  b->loc = mlirLocationUnknownGet(b->context);
  return digest_text(b, finish(&h.whole));
}
