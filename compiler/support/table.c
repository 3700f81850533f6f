#include "support/table.h"

#include <string.h>

struct plumb_table_entry {
  struct plumb_table_entry *next;
  void *value;
  uint64_t hash;
  size_t size;
  char key[];
};
typedef struct plumb_table_entry entry;

uint64_t plumb_hash(const void *data, size_t size) {
  uint64_t hash = size;
  for (size_t at = 0; at < size; at += 8) {
    uint64_t word = 0;
    if (size - at >= 8) memcpy(&word, (const char *)data + at, 8);
    else memcpy(&word, (const char *)data + at, size - at);
    hash = (hash ^ word) * 0x9e3779b97f4a7c15U;
    hash ^= hash >> 32;
  }
  return hash;
}

static void insert(plumb_table *table, entry *item) {
  entry **bucket = &table->buckets[item->hash & (table->capacity - 1)];
  item->next = *bucket;
  *bucket = item;
}

static void grow(plumb_table *table) {
  plumb_table old = *table;
  table->capacity = old.capacity ? 4 * old.capacity : 16;
  table->buckets = PLUMB_NEW(table->arena, entry *, table->capacity);
  for (size_t i = 0; i < old.capacity; i++)
    for (entry *item = old.buckets[i], *next; item; item = next) {
      next = item->next;
      insert(table, item);
    }
}

void **plumb_table_at(plumb_table *table, const void *key, size_t size) {
  if (table->count == table->capacity) grow(table);
  uint64_t hash = plumb_hash(key, size);
  for (entry *item = table->buckets[hash & (table->capacity - 1)]; item; item = item->next)
    if (item->hash == hash && item->size == size && (!size || memcmp(item->key, key, size) == 0))
      return &item->value;
  entry *item = plumb_arena_array(table->arena, 1, sizeof *item + size);
  item->hash = hash;
  item->size = size;
  if (size) memcpy(item->key, key, size);
  insert(table, item);
  table->count++;
  return &item->value;
}

void **plumb_table_at_string(plumb_table *table, const char *key) {
  return plumb_table_at(table, key, strlen(key));
}

void **plumb_table_at_pointer(plumb_table *table, const void *key) {
  return plumb_table_at(table, (const void *)&key, sizeof key);
}

void *plumb_table_record(plumb_table *table, const void *key, size_t size, size_t record_size) {
  void **slot = plumb_table_at(table, key, size);
  if (!*slot) *slot = plumb_arena_array(table->arena, 1, record_size);
  return *slot;
}

const char *plumb_unique_name(plumb_table *taken, const char *wanted) {
  const char *name = wanted;
  while (*plumb_table_at_string(taken, name))
    name = plumb_format(taken->arena, "%s_%zu", name, taken->count);
  *plumb_table_at_string(taken, name) = taken;
  return name;
}
