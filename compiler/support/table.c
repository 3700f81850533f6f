#include "support/table.h"

#include <string.h>

typedef struct entry {
  void *value;
  size_t size;
  char key[];
} entry;

// Large tables outgrow the caches. So a slot holds its entry's hash, and slots lie in the order of
// their hashes: a new key touches no other entry, and growing walks through memory once.
typedef struct plumb_table_slot {
  uint64_t hash;
  entry *entry;
} slot;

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

static slot *first_slot(const plumb_table *table, uint64_t hash) {
  return &table->slots[hash >> (64 - __builtin_ctzll(table->capacity))];
}

static slot *next_slot(const plumb_table *table, slot *at) {
  return at + 1 < table->slots + table->capacity ? at + 1 : table->slots;
}

static void grow(plumb_table *table) {
  plumb_table old = *table;
  table->capacity = old.capacity ? 2 * old.capacity : 8;
  table->slots = PLUMB_NEW(table->arena, slot, table->capacity);
  for (size_t i = 0; i < old.capacity; i++) {
    if (!old.slots[i].entry) continue;
    slot *at = first_slot(table, old.slots[i].hash);
    while (at->entry) at = next_slot(table, at);
    *at = old.slots[i];
  }
}

// The hash of one word is a permutation, so equal hashes of such keys need no comparison.
void **plumb_table_at(plumb_table *table, const void *key, size_t size) {
  if (table->count >= table->capacity / 4 * 3) grow(table);
  uint64_t hash = plumb_hash(key, size);
  slot *at = first_slot(table, hash);
  for (; at->entry; at = next_slot(table, at))
    if (at->hash == hash && at->entry->size == size &&
        (size <= sizeof hash || memcmp(at->entry->key, key, size) == 0))
      return &at->entry->value;
  *at = (slot){hash, plumb_arena_array(table->arena, 1, sizeof(entry) + size)};
  at->entry->size = size;
  if (size) memcpy(at->entry->key, key, size);
  table->count++;
  return &at->entry->value;
}

void **plumb_table_at_string(plumb_table *table, const char *key) {
  return plumb_table_at(table, key, strlen(key));
}

void **plumb_table_at_pointer(plumb_table *table, const void *key) {
  return plumb_table_at(table, (const void *)&key, sizeof key);
}

void *plumb_table_record(plumb_table *table, const void *key, size_t size, size_t record_size) {
  void **value_slot = plumb_table_at(table, key, size);
  if (!*value_slot) *value_slot = plumb_arena_array(table->arena, 1, record_size);
  return *value_slot;
}

const char *plumb_unique_name(plumb_table *taken, const char *wanted) {
  const char *name = wanted;
  while (*plumb_table_at_string(taken, name))
    name = plumb_format(taken->arena, "%s_%zu", name, taken->count);
  *plumb_table_at_string(taken, name) = taken;
  return name;
}
