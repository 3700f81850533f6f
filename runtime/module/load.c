// load.c: from a file or memory to checked contents. Checksums come first, so that damage is called
// damage; the decoder and the verifier still trust nothing.
#include <inttypes.h>
#include <string.h>

#include "module/module.h"
#include "support/checksum.h"
#include "support/fail.h"
#include "support/file_kinds.h"

static plumb_status no_memory(const char *name, plumb_error *error) {
  return plumb_fail(error, PLUMB_OUT_OF_MEMORY, "no memory to open %s", name);
}

static plumb_status damaged(const plumb_loaded_module *module, const char *part,
                            plumb_error *error) {
  return plumb_fail(error, PLUMB_INVALID_MODEL, "%s is damaged: the checksum of its %s is wrong",
                    module->name, part);
}

static plumb_status judge(const plumb_loaded_module *module, const char *flaw, plumb_error *error) {
  if (module->pile.failed) return no_memory(module->name, error);
  if (!flaw) return PLUMB_OK;
  return plumb_fail(error, PLUMB_INVALID_MODEL,
                    "%s is malformed, or newer than this runtime: cannot use its %s", module->name,
                    flaw);
}

static plumb_status locate(plumb_loaded_module *module, const plumb_module_origin *origin,
                           plumb_bytes *found, plumb_error *error) {
  const char *name = origin->path ? origin->path : "the module in memory";
  char *kept = plumb_pile_take(&module->pile, strlen(name) + 1, 1);
  if (!kept) return no_memory(name, error);
  module->name = memcpy(kept, name, strlen(name) + 1);
  *found = origin->memory;
  if (origin->path) {
    plumb_status status = plumb_os_map_file(origin->path, &module->mapping, error);
    if (status != PLUMB_OK) return status;
    *found = (plumb_bytes){module->mapping.data, module->mapping.size};
  }
  if (!found->size) return plumb_fail(error, PLUMB_INVALID_MODEL, "%s is empty", name);
  if (origin->offset >= found->size)
    return plumb_fail(error, PLUMB_INVALID_ARGUMENT,
                      "%s has %zu bytes, so no module starts at %" PRIu64, name, found->size,
                      origin->offset);
  *found = (plumb_bytes){(const char *)found->data + origin->offset, found->size - origin->offset};
  return PLUMB_OK;
}

static plumb_status refuse_other_file(const char *name, plumb_bytes found, plumb_error *error) {
  const plumb_file_kind *kind = plumb_kind_of_file(found.data, found.size);
  return plumb_fail(error, PLUMB_INVALID_MODEL, "%s is not a Plumb module%s%s; %s", name,
                    kind ? " but " : "", kind ? kind->name : "",
                    kind ? kind->remedy : "plumb-compile makes one from a model");
}

static plumb_status read_header(plumb_loaded_module *module, plumb_bytes found,
                                plumb_error *error) {
  plumb_module_header *header = &module->header;
  memcpy(header, found.data, found.size < sizeof *header ? found.size : sizeof *header);
  if (memcmp(header->identifier, PLUMB_MODULE_IDENTIFIER, sizeof header->identifier) != 0)
    return refuse_other_file(module->name, found, error);
  if (found.size < sizeof *header)
    return plumb_fail(error, PLUMB_INVALID_MODEL,
                      "%s is truncated: it ends in its header, after %zu bytes", module->name,
                      found.size);
  bool intact = header->header_checksum ==
                plumb_checksum_of(header, offsetof(plumb_module_header, header_checksum));
  // Another version keeps the identifier and its number in place, but may sum its header otherwise.
  if (header->version != PLUMB_FORMAT_VERSION)
    return plumb_fail(error, intact ? PLUMB_UNSUPPORTED : PLUMB_INVALID_MODEL,
                      "%s %shas format version %" PRIu32 ", and Plumb %s reads version %d",
                      module->name, intact ? "" : "is damaged, or else ", header->version,
                      plumb_version(), PLUMB_FORMAT_VERSION);
  if (!intact) return damaged(module, "header", error);
  bool ordered = sizeof *header <= header->code_offset &&
                 header->code_offset <= header->weight_offset &&
                 header->weight_offset <= header->size;
  bool sound = ordered && header->weight_offset % PLUMB_SEGMENT_ALIGNMENT == 0;
  return judge(module, sound ? NULL : "header", error);
}

static plumb_status check_length(const plumb_loaded_module *module, size_t length, bool whole,
                                 plumb_error *error) {
  uint64_t size = module->header.size;
  if (length == size || (length > size && !whole)) return PLUMB_OK;
  return plumb_fail(error, PLUMB_INVALID_MODEL,
                    "%s is %s: it has %zu bytes, and should have %" PRIu64, module->name,
                    length < size ? "truncated" : "too long", length, size);
}

// Kernels rely on the alignment of weights, and the decoder on that of vectors.
static plumb_status align(plumb_loaded_module *module, const void *data, plumb_error *error) {
  module->bytes = data;
  if ((uintptr_t)data % PLUMB_SEGMENT_ALIGNMENT == 0) return PLUMB_OK;
  if (!plumb_room_reserve(&module->aligned_copy, &module->pile.allocator, module->header.size))
    return no_memory(module->name, error);
  module->bytes = memcpy(module->aligned_copy.data, data, module->header.size);
  plumb_os_unmap(&module->mapping);
  return PLUMB_OK;
}

static plumb_status check_sums(const plumb_loaded_module *module, bool weights,
                               plumb_error *error) {
  const plumb_module_header *header = &module->header;
  size_t body = sizeof *header, end = header->weight_offset;
  if (header->body_checksum != plumb_checksum_of(module->bytes + body, end - body))
    return damaged(module, "contents and code", error);
  if (weights &&
      header->weight_checksum != plumb_checksum_of(module->bytes + end, header->size - end))
    return damaged(module, "weights", error);
  return PLUMB_OK;
}

static plumb_bytes bytes_of(const unsigned char *section, plumb_module_segment segment) {
  return (plumb_bytes){section + segment.offset, segment.size};
}

static plumb_status find_segments(plumb_loaded_module *module, plumb_error *error) {
  plumb_module_description *contents = &module->contents;
  plumb_bytes *weights = plumb_pile_take(&module->pile, contents->weight_count, sizeof *weights);
  if (!weights) return no_memory(module->name, error);
  for (size_t i = 0; i < contents->weight_count; i++)
    weights[i] =
        bytes_of(module->bytes + module->header.weight_offset, contents->weight_segments[i]);
  contents->weights = weights;
  plumb_module_variant *variants = (plumb_module_variant *)contents->variants;
  for (size_t i = 0; i < contents->variant_count; i++)
    variants[i].image =
        bytes_of(module->bytes + module->header.code_offset, variants[i].image_segment);
  return PLUMB_OK;
}

plumb_status plumb_module_load(plumb_loaded_module *module, const plumb_module_origin *origin,
                               plumb_error *error) {
  plumb_bytes found = {0};
  plumb_status status = locate(module, origin, &found, error);
  if (status == PLUMB_OK) status = read_header(module, found, error);
  if (status == PLUMB_OK) status = check_length(module, found.size, origin->whole, error);
  if (status == PLUMB_OK) status = align(module, found.data, error);
  if (status == PLUMB_OK) status = check_sums(module, origin->verify_weights, error);
  if (status == PLUMB_OK) status = judge(module, plumb_decode_contents(module), error);
  if (status == PLUMB_OK) status = judge(module, plumb_verify_contents(module), error);
  if (status == PLUMB_OK) status = find_segments(module, error);
  return status;
}

plumb_status plumb_module_load_programs(plumb_loaded_module *module, size_t variant,
                                        plumb_error *error) {
  const char *flaw = plumb_decode_programs(module, variant);
  if (!flaw) flaw = plumb_verify_variant(&module->contents, &module->contents.variants[variant]);
  return judge(module, flaw, error);
}

void plumb_module_unload(plumb_loaded_module *module) {
  plumb_os_unmap(&module->mapping);
  plumb_room_release(&module->aligned_copy, &module->pile.allocator);
  plumb_pile_release(&module->pile);
}
