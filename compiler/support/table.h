// table.h: a hash table from byte strings to pointers, in an arena. It cannot be iterated, so no
// output can depend on its order.
#ifndef PLUMB_SUPPORT_TABLE_H
#define PLUMB_SUPPORT_TABLE_H

#include <stdint.h>

#include "support/arena.h"

// `{.arena = arena}` is an empty table.
typedef struct plumb_table {
  plumb_arena *arena;
  struct plumb_table_entry **buckets;
  size_t count, capacity;
} plumb_table;

uint64_t plumb_hash(const void *data, size_t size);

// The place of the key's value, made and set to NULL if the key is new. It never moves.
void **plumb_table_at(plumb_table *table, const void *key, size_t size);
void **plumb_table_at_string(plumb_table *table, const char *key);
void **plumb_table_at_pointer(plumb_table *table, const void *key);

// `wanted`, with a number after it if the table has it already. The table then has the result.
const char *plumb_unique_name(plumb_table *taken, const char *wanted);

#endif
