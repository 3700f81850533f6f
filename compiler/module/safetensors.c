// safetensors.c: runtime/parameters/safetensors.c describes the format. It allows no gaps between
// tensors, so the widest elements come first, which aligns them all.
#include "module/safetensors.h"

#include <inttypes.h>
#include <string.h>

#include "parameters/files.h"
#include "support/json.h"

static void print_tensor(plumb_text *json, const plumb_module_parameter *tensor, uint64_t begin,
                         uint64_t end) {
  plumb_print_json_string(json, tensor->name);
  plumb_print(json, ":{\"dtype\":\"%s\",\"shape\":[", plumb_safetensors_dtype(tensor->type));
  for (size_t i = 0; i < tensor->rank; i++)
    plumb_print(json, "%s%" PRId64, i ? "," : "", tensor->dimensions[i].value);
  plumb_print(json, "],\"data_offsets\":[%" PRIu64 ",%" PRIu64 "]}", begin, end);
}

static void require_usable_names(plumb_builder *b, size_t count,
                                 const plumb_module_parameter *tensors) {
  plumb_table taken = {.arena = b->arena};
  *plumb_table_at_string(&taken, "__metadata__") = b;
  for (size_t i = 0; i < count; i++) {
    void **slot = plumb_table_at_string(&taken, tensors[i].name);
    if (*slot)
      plumb_unsupported(
          b, "the name '%s' is taken in the file of --external-weights, which has no scopes",
          tensors[i].name);
    *slot = b;
  }
}

bool plumb_write_safetensors(plumb_builder *b, size_t count, const plumb_module_parameter *tensors,
                             const plumb_bytes *values, plumb_sink sink) {
  require_usable_names(b, count, tensors);
  plumb_text json = {.arena = b->arena};
  PLUMB_LIST(plumb_bytes) pieces = {0};
  uint64_t offset = 0;
  for (size_t width = sizeof(uint64_t); width; width /= 2)
    for (size_t i = 0; i < count; i++) {
      if (plumb_type_size(tensors[i].type) != width) continue;
      plumb_print(&json, pieces.count ? "," : "{");
      print_tensor(&json, &tensors[i], offset, offset + values[i].size);
      offset += values[i].size;
      PLUMB_PUSH(b->arena, pieces, values[i]);
    }
  plumb_print(&json, pieces.count ? "}" : "{}");
  while (json.length % sizeof(uint64_t)) plumb_print(&json, " ");
  uint64_t length = json.length;
  bool is_written = sink.write(sink.user, &length, sizeof length) &&
                    sink.write(sink.user, json.data, json.length);
  for (size_t i = 0; is_written && i < pieces.count; i++)
    is_written = sink.write(sink.user, pieces.items[i].data, pieces.items[i].size);
  return is_written;
}
