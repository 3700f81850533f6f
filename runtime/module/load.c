// load.c: from a file or memory to checked contents. Checksums come first, so that damage is called
// damage; the decoder and the verifier still trust nothing.
#include <inttypes.h>
#include <string.h>

#include "module/module.h"
#include "module/source.h"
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

static plumb_status check_decoded(const plumb_loaded_module *module, const char *problem,
                                  plumb_error *error) {
  if (module->arena.failed) return no_memory(module->name, error);
  if (!problem) return PLUMB_OK;
  return plumb_fail(error, PLUMB_INVALID_MODEL,
                    "%s is malformed, or newer than this runtime: cannot use its %s", module->name,
                    problem);
}

static plumb_status check_start(const char *name, uint64_t size, uint64_t offset,
                                plumb_error *error) {
  if (!size) return plumb_fail(error, PLUMB_INVALID_MODEL, "%s is empty", name);
  if (offset < size) return PLUMB_OK;
  return plumb_fail(error, PLUMB_INVALID_ARGUMENT,
                    "%s has %" PRIu64 " bytes, so no module starts at %" PRIu64, name, size,
                    offset);
}

static plumb_status refuse_other_file(const char *name, plumb_bytes found, plumb_error *error) {
  const plumb_file_kind *kind = plumb_kind_of_file(found.data, found.size);
  return plumb_fail(error, PLUMB_INVALID_MODEL, "%s is not a Plumb module%s%s; %s", name,
                    kind ? " but " : "", kind ? kind->name : "",
                    kind ? kind->remedy : "plumb-compile makes one from a model");
}

static plumb_status read_header(plumb_loaded_module *module, const plumb_module_reader *source,
                                plumb_error *error) {
  unsigned char start[PLUMB_FILE_MARK_BYTES];
  _Static_assert(sizeof start >= sizeof module->header, "the start of a file holds a header");
  plumb_bytes found = {start, source->size < sizeof start ? (size_t)source->size : sizeof start};
  plumb_status status = plumb_read_bytes(source, 0, start, found.size, error);
  if (status != PLUMB_OK) return status;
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
  bool is_valid = ordered && header->weight_offset % PLUMB_SEGMENT_ALIGNMENT == 0;
  return check_decoded(module, is_valid ? NULL : "header", error);
}

static plumb_status check_length(const plumb_loaded_module *module, uint64_t length, bool whole,
                                 plumb_error *error) {
  uint64_t size = module->header.size;
  if (length == size || (length > size && !whole)) return PLUMB_OK;
  return plumb_fail(error, PLUMB_INVALID_MODEL,
                    "%s is %s: it has %" PRIu64 " bytes, and should have %" PRIu64, module->name,
                    length < size ? "truncated" : "too long", length, size);
}

// Once this has passed, every offset and size within the module fits a size_t.
static plumb_status check_addressable(const plumb_loaded_module *module, plumb_error *error) {
  if (sizeof(size_t) == sizeof(uint64_t) || module->header.size <= PTRDIFF_MAX) return PLUMB_OK;
  return plumb_fail(error, PLUMB_OUT_OF_MEMORY,
                    "%s has %" PRIu64
                    " bytes, but a 32-bit process holds only a module of less than 2 GB; "
                    "quantise its weights",
                    module->name, module->header.size);
}

static plumb_status check_sums(const plumb_loaded_module *module, uint64_t body, uint64_t weights,
                               plumb_error *error) {
  if (body != module->header.body_checksum) return damaged(module, "contents and code", error);
  return weights == module->header.weight_checksum ? PLUMB_OK : damaged(module, "weights", error);
}

static plumb_status copy_sections(plumb_loaded_module *module, const plumb_module_reader *source,
                                  plumb_error *error) {
  const plumb_module_header *header = &module->header;
  const plumb_allocator *allocator = &module->arena.allocator;
  size_t body_end = (size_t)header->weight_offset, weight_size = (size_t)header->size - body_end;
  if (!plumb_heap_reserve(&module->body_copy, allocator, body_end) ||
      !plumb_heap_reserve(&module->weight_copy, allocator, weight_size))
    return no_memory(module->name, error);
  unsigned char *bytes = memcpy(module->body_copy.data, header, sizeof *header);
  module->bytes = bytes;
  module->weights = weight_size ? module->weight_copy.data : bytes + body_end;
  uint64_t body_sum = 0, weight_sum = 0;
  plumb_status status = plumb_read_section(source, sizeof *header, bytes + sizeof *header,
                                           body_end - sizeof *header, &body_sum, error);
  if (status == PLUMB_OK)
    status = plumb_read_section(source, body_end, module->weight_copy.data, weight_size,
                                &weight_sum, error);
  return status == PLUMB_OK ? check_sums(module, body_sum, weight_sum, error) : status;
}

static plumb_status use_in_place(plumb_loaded_module *module, const plumb_module_reader *source,
                                 bool verify_weights, plumb_error *error) {
  const plumb_module_header *header = &module->header;
  module->bytes = source->memory;
  if (source->file) {
    plumb_status status = plumb_os_map_file(source->file, &module->mapping, error);
    if (status != PLUMB_OK) return status;
    module->bytes = (const unsigned char *)module->mapping.data + source->start;
  }
  size_t body_end = (size_t)header->weight_offset, weight_size = (size_t)header->size - body_end;
  uint64_t weight_sum = header->weight_checksum;
  module->weights = module->bytes + body_end;
  if (verify_weights) weight_sum = plumb_checksum_of(module->weights, weight_size);
  uint64_t body_sum = plumb_checksum_of(module->bytes + sizeof *header, body_end - sizeof *header);
  return check_sums(module, body_sum, weight_sum, error);
}

// Leaves the module with its header, bytes and weights. `file` is NULL for a module in memory.
static plumb_status fetch(plumb_loaded_module *module, const plumb_module_origin *origin,
                          const plumb_file *file, plumb_error *error) {
  uint64_t size = file ? file->size : origin->memory.size;
  plumb_module_reader source = {.file = file,
                                .start = origin->offset,
                                .memory = origin->memory.data,
                                .size = size - origin->offset,
                                .pool = origin->pool};
  plumb_status status = check_start(module->name, size, origin->offset, error);
  if (status == PLUMB_OK) status = read_header(module, &source, error);
  if (status == PLUMB_OK) status = check_length(module, source.size, origin->whole, error);
  if (status == PLUMB_OK) status = check_addressable(module, error);
  if (status != PLUMB_OK) return status;
  // Kernels rely on the alignment of weights, and the decoder on that of vectors.
  bool is_aligned = (file ? source.start : (uintptr_t)source.memory) % PLUMB_SEGMENT_ALIGNMENT == 0;
  if (origin->in_place && is_aligned)
    return use_in_place(module, &source, origin->verify_weights, error);
  return copy_sections(module, &source, error);
}

static plumb_status fetch_file(plumb_loaded_module *module, const plumb_module_origin *origin,
                               plumb_error *error) {
  plumb_file file;
  plumb_status status = plumb_os_open_file(origin->path, &file, error);
  if (status != PLUMB_OK) return status;
  status = fetch(module, origin, &file, error);
  plumb_os_close_file(&file);
  return status;
}

static plumb_bytes bytes_of(const unsigned char *section, plumb_module_segment segment) {
  return (plumb_bytes){section + segment.offset, (size_t)segment.size};
}

static plumb_status find_segments(plumb_loaded_module *module, plumb_error *error) {
  plumb_module_description *contents = &module->contents;
  plumb_bytes *weights =
      plumb_heap_allocate(&module->arena, contents->weight_count, sizeof *weights);
  if (!weights) return no_memory(module->name, error);
  for (size_t i = 0; i < contents->weight_count; i++)
    weights[i] = bytes_of(module->weights, contents->weight_segments[i]);
  contents->weights = weights;
  plumb_module_variant *variants = (plumb_module_variant *)contents->variants;
  for (size_t i = 0; i < contents->variant_count; i++)
    variants[i].image =
        bytes_of(module->bytes + module->header.code_offset, variants[i].image_segment);
  return PLUMB_OK;
}

plumb_status plumb_module_load(plumb_loaded_module *module, const plumb_module_origin *origin,
                               plumb_error *error) {
  const char *name = origin->path ? origin->path : "the module in memory";
  char *kept = plumb_heap_allocate(&module->arena, strlen(name) + 1, 1);
  if (!kept) return no_memory(name, error);
  module->name = memcpy(kept, name, strlen(name) + 1);
  plumb_status status =
      origin->path ? fetch_file(module, origin, error) : fetch(module, origin, NULL, error);
  if (status == PLUMB_OK) status = check_decoded(module, plumb_decode_contents(module), error);
  if (status == PLUMB_OK) status = check_decoded(module, plumb_verify_contents(module), error);
  if (status == PLUMB_OK) status = find_segments(module, error);
  return status;
}

plumb_status plumb_module_load_programs(plumb_loaded_module *module, size_t variant,
                                        plumb_error *error) {
  const char *problem = plumb_decode_programs(module, variant);
  if (!problem)
    problem = plumb_verify_variant(&module->contents, &module->contents.variants[variant]);
  return check_decoded(module, problem, error);
}

void plumb_module_release_weights(plumb_loaded_module *module) {
  plumb_bytes *weights = (plumb_bytes *)module->contents.weights;
  for (size_t i = 0; i < module->contents.weight_count; i++) weights[i].data = NULL;
  module->weights = NULL;
  plumb_heap_release(&module->weight_copy, &module->arena.allocator);
  plumb_heap_release(&module->initialized_weights, &module->arena.allocator);
}

void plumb_module_unload(plumb_loaded_module *module) {
  plumb_os_unmap(&module->mapping);
  plumb_heap_release(&module->body_copy, &module->arena.allocator);
  plumb_heap_release(&module->weight_copy, &module->arena.allocator);
  plumb_heap_release(&module->initialized_weights, &module->arena.allocator);
  plumb_heap_arena_release(&module->arena);
}
