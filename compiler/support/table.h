// table.h: a hash table from byte strings to pointers, in an arena. It cannot be iterated, so no
// output can depend on its order.
#ifndef PLUMB_SUPPORT_TABLE_H
#define PLUMB_SUPPORT_TABLE_H

#include <stdint.h>

#include "support/arena.h"

// `{.arena = arena}` is an empty table.
typedef struct plumb_table {
  plumb_arena *arena;
  struct plumb_table_slot *slots;
  size_t count, capacity;
} plumb_table;

uint64_t plumb_hash(const void *data, size_t size);

// The address of the key's value, made and set to NULL if the key is new. It never moves.
void **plumb_table_at(plumb_table *table, const void *key, size_t size);
void **plumb_table_at_string(plumb_table *table, const char *key);
void **plumb_table_at_pointer(plumb_table *table, const void *key);
// For a table of records: the key's, which is made and zeroed if the key is new.
void *plumb_table_record(plumb_table *table, const void *key, size_t size, size_t record_size);
#define PLUMB_RECORD_FOR(table, type, pointer)                                              \
  ((type *)plumb_table_record(table, &(uintptr_t){(uintptr_t)(pointer)}, sizeof(uintptr_t), \
                              sizeof(type)))

// `wanted`, with a number after it if the table has it already. The table then has the result.
const char *plumb_unique_name(plumb_table *taken, const char *wanted);

#endif
