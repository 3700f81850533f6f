#include "import/unsupported.h"

#include <string.h>

// Leaves room in a plumb_error for the file's name.
enum { MAX_LIST_LENGTH = 640 };

void plumb_count_missing(plumb_unsupported_ops *unsupported, const char *op, const char *node) {
  plumb_arena *arena = unsupported->by_name.arena;
  void **entry = plumb_table_at_string(&unsupported->by_name, op);
  if (!*entry) {
    *entry = plumb_arena_copy(arena, &(plumb_missing_op){op, node}, sizeof(plumb_missing_op));
    PLUMB_PUSH(arena, unsupported->missing, *entry);
  }
  ((plumb_missing_op *)*entry)->count++;
}

static const char *describe(plumb_builder *b, const plumb_missing_op *missing) {
  if (missing->count == 1)
    return plumb_format(b->arena, "%s (1 node, '%s')", missing->op, missing->first_node);
  return plumb_format(b->arena, "%s (%zu nodes, first '%s')", missing->op, missing->count,
                      missing->first_node);
}

void plumb_refuse_missing(plumb_builder *b, const plumb_unsupported_ops *unsupported,
                          plumb_sink notes) {
  size_t count = unsupported->missing.count, left_out = 0;
  if (!count) return;
  plumb_text list = {.arena = b->arena};
  for (size_t i = 0; i < count; i++) {
    const char *entry = describe(b, unsupported->missing.items[i]);
    if (!i || (!left_out && list.length + strlen(entry) < MAX_LIST_LENGTH)) {
      plumb_print(&list, "%s%s", i ? ", " : "", entry);
      continue;
    }
    left_out++;
    const char *line = plumb_format(b->arena, "  also unsupported: %s\n", entry);
    if (notes.write) notes.write(notes.user, line, strlen(line));
  }
  if (left_out) plumb_print(&list, " and %zu more", left_out);
  plumb_unsupported(b, "unsupported operator%s: %s", count > 1 ? "s" : "", plumb_string(&list));
}
