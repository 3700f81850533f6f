// module.h: a module's bytes, checked and decoded. Nothing here depends on the machine, so a module
// can be inspected where it cannot run.
#ifndef PLUMB_MODULE_MODULE_H
#define PLUMB_MODULE_MODULE_H

#include "module/description.h"
#include "module/header.h"
#include "platform/platform.h"
#include "support/heap.h"

// Where a module lies: in the file `path`, or else in `memory`. By default it is copied, and all of
// the copy is verified.
typedef struct plumb_module_origin {
  const char *path;
  plumb_bytes memory;
  uint64_t offset;      // In the file.
  bool whole;           // Nothing may follow the module.
  bool in_place;        // Map the file or borrow the memory, if the module is aligned there.
  bool verify_weights;  // Even those that are used in place.
  plumb_pool *pool;     // Threads that help to copy, or NULL.
} plumb_module_origin;

// Starts zeroed, but for the arena's allocator.
typedef struct plumb_loaded_module {
  plumb_heap_arena arena;
  const char *name;  // For error messages.
  plumb_mapping mapping;
  plumb_heap_buffer body_copy, weight_copy;  // Apart, so that the weights can be released early.
  plumb_heap_buffer initialized_weights;     // Those that were made from parameters.
  uint64_t initialized_bytes;
  const unsigned char *bytes;  // The header, the contents and the code.
  const unsigned char *weights;
  plumb_module_header header;
  // Verified, and with no NULL string. But until its programs are loaded, a variant has none, and
  // nothing is known of its kernels' entries.
  plumb_module_description contents;
} plumb_loaded_module;

plumb_status plumb_module_load(plumb_loaded_module *module, const plumb_module_origin *origin,
                               plumb_error *error);
// Programs are most of the contents, and a model needs those of one variant only.
plumb_status plumb_module_load_programs(plumb_loaded_module *module, size_t variant,
                                        plumb_error *error);
// Frees the copy of the weights, once a device has its own. Only their sizes stay valid.
void plumb_module_release_weights(plumb_loaded_module *module);
// Accepts a module whose load failed.
void plumb_module_unload(plumb_loaded_module *module);

// The steps of loading. Each returns NULL, or else names the part that is malformed.
const char *plumb_decode_contents(plumb_loaded_module *module);
const char *plumb_decode_programs(plumb_loaded_module *module, size_t variant);
const char *plumb_verify_contents(const plumb_loaded_module *module);
const char *plumb_verify_variant(const plumb_module_description *contents,
                                 const plumb_module_variant *variant);

#endif
