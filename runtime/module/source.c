// source.c: reads a section of a module and computes its checksum, in one parallel pass.
//
// XXH64 must see the bytes in order, but it is only a third of the work. The rest, faulting in
// fresh pages and copying to them, can be done in any order. So each thread does this:
//
//   while there is a chunk that no thread has taken
//     read it, and mark it ready
//     unless another thread is hashing
//       hash the ready chunks that come next          they are still in the cache
//
// No thread waits for another. It is the copy that is hashed, so a file that changes during the
// pass cannot get past the checksum.
#include "module/source.h"

#include <string.h>

#include "devices/cpu/pool.h"
#include "support/atomics.h"
#include "support/checksum.h"
#include "support/fail.h"

enum {
  // A chunk is one huge page, so that no two threads fault in the same one.
  CHUNK_BYTES = 2 << 20,
  // A pass has at most this many chunks, which keeps its flags on the stack.
  MAX_CHUNKS = 1024,
  // Hashing is the limit from three threads on, and from six where pages are small.
  MAX_READERS = 8,
};

typedef struct read_pass {
  const plumb_module_reader *source;
  uint64_t offset;
  unsigned char *to;
  size_t size, chunk_count;
  atomic_size_t next_to_read;
  atomic_bool is_ready[MAX_CHUNKS];

  plumb_atomic_flag is_hashing;  // The thread that sets this owns the next two.
  size_t next_to_hash;
  plumb_checksum *sum;

  plumb_atomic_flag has_failed;  // The thread that sets this owns the next two.
  plumb_status status;
  plumb_error *error;
} read_pass;

plumb_status plumb_read_bytes(const plumb_module_reader *source, uint64_t offset, void *to,
                              size_t size, plumb_error *error) {
  if (source->file)
    return plumb_os_read_file(source->file, source->start + offset, to, size, error);
  memcpy(to, source->memory + offset, size);
  return PLUMB_OK;
}

static size_t min(size_t x, size_t y) { return x < y ? x : y; }

static size_t chunk_size(const read_pass *pass, size_t chunk) {
  return min(CHUNK_BYTES, pass->size - chunk * CHUNK_BYTES);
}

static void read_chunk(read_pass *pass, size_t chunk) {
  size_t at = chunk * CHUNK_BYTES, size = chunk_size(pass, chunk);
  plumb_error error;
  plumb_os_prefault(pass->to + at, size);
  plumb_status status =
      plumb_read_bytes(pass->source, pass->offset + at, pass->to + at, size, &error);
  if (status == PLUMB_OK) {
    pass->is_ready[chunk] = true;
  } else if (!atomic_exchange(&pass->has_failed, true)) {
    pass->status = plumb_fail(pass->error, status, "%s", error.message);
  }
}

static void hash_ready_chunks(read_pass *pass) {
  if (!pass->sum || atomic_exchange(&pass->is_hashing, true)) return;
  size_t chunk = pass->next_to_hash;
  for (; chunk < pass->chunk_count && pass->is_ready[chunk]; chunk++)
    plumb_checksum_add(pass->sum, pass->to + chunk * CHUNK_BYTES, chunk_size(pass, chunk));
  pass->next_to_hash = chunk;
  pass->is_hashing = false;
}

static void read_and_hash(void *argument) {
  read_pass *pass = argument;
  for (size_t chunk; !pass->has_failed && (chunk = pass->next_to_read++) < pass->chunk_count;) {
    read_chunk(pass, chunk);
    hash_ready_chunks(pass);
  }
}

plumb_status plumb_read_section(const plumb_module_reader *source, uint64_t offset, void *to,
                                size_t size, uint64_t *checksum, plumb_error *error) {
  plumb_checksum sum = plumb_checksum_begin();
  for (size_t done = 0; done < size;) {
    read_pass pass = {.source = source,
                      .offset = offset + done,
                      .to = (unsigned char *)to + done,
                      .size = min(size - done, (size_t)MAX_CHUNKS * CHUNK_BYTES),
                      .sum = checksum ? &sum : NULL,
                      .error = error};
    pass.chunk_count = (pass.size + CHUNK_BYTES - 1) / CHUNK_BYTES;
    if (source->pool)
      plumb_pool_call(source->pool, min(pass.chunk_count, MAX_READERS), read_and_hash, &pass);
    else read_and_hash(&pass);
    if (pass.has_failed) return pass.status;
    hash_ready_chunks(&pass);  // The last may have become ready just as the hashing thread left.
    done += pass.size;
  }
  if (checksum) *checksum = plumb_checksum_end(&sum);
  return PLUMB_OK;
}
