// module_open.c: each way to open a module, read by default and mapped on request.
#include "module/source.h"
#include "support/draft.h"

enum { MEGABYTE = 1 << 20, LARGE_WEIGHT = 9 * MEGABYTE + 12 };  // Five chunks, the last one short.

static char path[] = "/tmp/plumb-module-XXXXXX";

typedef enum place { WHOLE_FILE, ALIGNED_IN_FILE, UNALIGNED_IN_FILE, IN_MEMORY, PLACES } place;

// Holds a module at `offset`, both in the file at `path` and in `memory`.
typedef struct stored_module {
  place where;
  unsigned char *memory;
  size_t offset, size;
} stored_module;

// Writes over what is there, as cp does.
static void overwrite(const stored_module *m, const void *module) {
  memcpy(m->memory + m->offset, module, m->size);
  save(path, "wb", m->memory, m->offset + m->size);
  if (m->offset) save(path, "ab", "more", 4);
}

static stored_module store(const draft *d, place where) {
  static _Alignas(64) unsigned char memory[LARGE_WEIGHT + MEGABYTE];
  static const size_t offsets[PLACES] = {[ALIGNED_IN_FILE] = 192, [UNALIGNED_IN_FILE] = 7};
  stored_module m = {where, memory, offsets[where], d->file_size};
  overwrite(&m, d->file);
  return m;
}

static plumb_status open_stored(stored_module m, plumb_options options, plumb_model **out,
                                plumb_error *error) {
  options.size = sizeof options;
  if (m.where == IN_MEMORY) return plumb_model_open_memory(m.memory, m.size, &options, out, error);
  if (m.where == WHOLE_FILE) return plumb_model_open(path, &options, out, error);
  return plumb_model_open_at(path, m.offset, &options, out, error);
}

static void assert_runs_and_close(plumb_model *model) {
  float y = 0;
  assert_int_equal(run_floats(model, (float[]){2}, &y, 1, NULL), PLUMB_OK);
  assert_true(y == 22);
  plumb_model_close(model);
}

// The weight that the kernels use comes last, after one that takes several chunks.
static void write_large_draft(draft *d) {
  static unsigned char large[LARGE_WEIGHT];
  static plumb_module_buffer buffers[ARENA + 1];
  for (size_t i = 0; i < sizeof large; i++) large[i] = (unsigned char)(i % 251 + 1);
  memcpy(buffers, d->program.buffers, sizeof buffers);
  buffers[WEIGHT].index = 1;
  d->program.buffers = buffers;
  d->weights[1] = d->weights[0];
  d->weights[0] = (plumb_bytes){large, sizeof large};
  d->description.weight_count = 2;
  affine_twice(d);
  write_draft(d);
}

static void an_open_model_is_safe_from_its_file(void **state) {
  draft *d = *state;
  write_large_draft(d);
  static const unsigned char zeros[LARGE_WEIGHT + MEGABYTE];
  for (place where = 0; where < PLACES; where++) {
    plumb_model *overwritten = NULL, *truncated = NULL;
    stored_module m = store(d, where);
    assert_int_equal(open_stored(m, (plumb_options){.threads = 1}, &overwritten, NULL), PLUMB_OK);
    assert_int_equal(open_stored(m, (plumb_options){.threads = 3}, &truncated, NULL), PLUMB_OK);
    overwrite(&m, zeros);
    assert_runs_and_close(overwritten);
    save(path, "wb", "", 0);
    assert_runs_and_close(truncated);
  }
}

static void assert_damaged(stored_module m, plumb_options options, const char *words) {
  plumb_model *model = NULL;
  plumb_error error;
  assert_int_equal(open_stored(m, options, &model, &error), PLUMB_INVALID_MODEL);
  assert_null(model);
  assert_error_contains(&error, words);
}

static void a_last_quarter_of_zeros_is_refused_unless_it_is_trusted(void **state) {
  draft *d = *state;
  write_large_draft(d);
  memset(d->file + d->file_size - d->file_size / 4, 0, d->file_size / 4);
  const char *words = "is damaged: the checksum of its weights";
  for (place where = 0; where < PLACES; where++) {
    stored_module m = store(d, where);
    assert_damaged(m, (plumb_options){0}, words);
    assert_damaged(m, (plumb_options){.flags = PLUMB_OPEN_VERIFY_WEIGHTS}, words);
    assert_damaged(m, (plumb_options){.flags = PLUMB_OPEN_MAP | PLUMB_OPEN_VERIFY_WEIGHTS}, words);
    plumb_model *model = NULL;
    assert_int_equal(open_stored(m, (plumb_options){.flags = PLUMB_OPEN_MAP}, &model, NULL),
                     where == UNALIGNED_IN_FILE ? PLUMB_INVALID_MODEL : PLUMB_OK);
    plumb_model_close(model);
  }
}

static void a_mapped_open_verifies_the_contents(void **state) {
  draft *d = *state;
  affine_twice(d);
  write_draft(d);
  d->file[100] ^= 1;
  for (place where = 0; where < PLACES; where++)
    assert_damaged(store(d, where), (plumb_options){.flags = PLUMB_OPEN_MAP}, "contents and code");
}

static void damage_in_any_chunk_is_found_on_any_pool(void **state) {
  draft *d = *state;
  write_large_draft(d);
  stored_module m = store(d, IN_MEMORY);
  for (size_t threads = 1; threads <= 9; threads += 4) {
    plumb_options options = {0};
    plumb_pool_options pool = {sizeof pool, threads};
    assert_int_equal(plumb_pool_open(&pool, &options.pool, NULL), PLUMB_OK);
    for (size_t at = MEGABYTE; at < m.size; at += 2 * (size_t)MEGABYTE) {
      m.memory[at] ^= 1;
      assert_damaged(m, options, "weights");
      m.memory[at] ^= 1;
    }
    plumb_model *model = NULL;
    assert_int_equal(open_stored(m, options, &model, NULL), PLUMB_OK);
    assert_runs_and_close(model);
    plumb_pool_close(options.pool);
  }
}

static void only_a_copy_takes_the_callers_memory(void **state) {
  draft *d = *state;
  write_large_draft(d);
  for (place where = 0; where < PLACES; where++) {
    stored_module m = store(d, where);
    for (uint64_t flags = 0; flags <= PLUMB_OPEN_MAP; flags += PLUMB_OPEN_MAP) {
      allocation_counts counts = {0};
      plumb_options options = {
          .flags = flags, .threads = 2, .allocator = counted_allocator(&counts)};
      plumb_model *model = NULL;
      assert_int_equal(open_stored(m, options, &model, NULL), PLUMB_OK);
      size_t copied = !flags || where == UNALIGNED_IN_FILE ? m.size : 0;
      assert_in_range(counts.held, copied, copied + MEGABYTE);
      assert_runs_and_close(model);
      assert_int_equal(counts.held, 0);
    }
  }
}

static void a_file_that_shrinks_while_it_is_read_is_an_error(void **state) {
  draft *d = *state;
  write_large_draft(d);
  stored_module m = store(d, WHOLE_FILE);
  plumb_file file;
  plumb_module_reader source = {.file = &file, .size = m.size};
  plumb_pool_options pool = {sizeof pool, 3};
  assert_int_equal(plumb_pool_open(&pool, &source.pool, NULL), PLUMB_OK);
  assert_int_equal(plumb_os_open_file(path, &file, NULL), PLUMB_OK);
  assert_int_equal(truncate(path, 3 * (off_t)MEGABYTE), 0);
  plumb_error error;
  assert_int_equal(plumb_read_section(&source, 0, m.memory, m.size, &(uint64_t){0}, &error),
                   PLUMB_IO_ERROR);
  assert_error_contains(&error, "shortened");
  plumb_os_close_file(&file);
  plumb_pool_close(source.pool);
}

static void memory_may_have_any_alignment(void **state) {
  draft *d = *state;
  affine_twice(d);
  write_draft(d);
  static _Alignas(64) char memory[4096];
  for (size_t shift = 0; shift < 64; shift += 7) {
    plumb_options options = {sizeof options, PLUMB_OPEN_MAP};
    plumb_model *model = NULL;
    memcpy(memory + shift, d->file, d->file_size);
    assert_int_equal(plumb_model_open_memory(memory + shift, d->file_size, &options, &model, NULL),
                     PLUMB_OK);
    assert_runs_and_close(model);
  }
}

static void a_file_of_the_wrong_length_is_named(void **state) {
  draft *d = *state;
  affine_twice(d);
  write_draft(d);
  plumb_model *model = NULL;
  plumb_error error;
  stored_module m = store(d, WHOLE_FILE);
  save(path, "ab", "gap", 3);
  assert_damaged(m, (plumb_options){0}, "is too long");
  assert_int_equal(plumb_model_open_at(path, 0, NULL, &model, NULL), PLUMB_OK);
  assert_runs_and_close(model);
  assert_int_equal(plumb_model_open_at(path, UINT64_MAX, NULL, &model, NULL),
                   PLUMB_INVALID_ARGUMENT);
  save(path, "wb", d->file, d->file_size - 1);
  assert_damaged(m, (plumb_options){0}, "is truncated");
  save(path, "wb", "", 0);
  assert_damaged(m, (plumb_options){0}, "is empty");
  remove(path);
  assert_int_equal(plumb_model_open(path, NULL, &model, &error), PLUMB_IO_ERROR);
  assert_error_contains(&error, path);
}

static void an_open_model_gives_its_module_back(void **state) {
  draft *d = *state;
  write_large_draft(d);
  unsigned char *copy = malloc(d->file_size);
  for (uint64_t flags = 0; flags <= PLUMB_OPEN_MAP; flags += PLUMB_OPEN_MAP) {
    plumb_model *model;
    stored_module m = store(d, WHOLE_FILE);
    assert_int_equal(open_stored(m, (plumb_options){.flags = flags}, &model, NULL), PLUMB_OK);
    memset(copy, 0, d->file_size);
    assert_int_equal(plumb_model_copy_module(model, copy, d->file_size - 1, NULL),
                     PLUMB_SIZE_MISMATCH);
    assert_int_equal(plumb_model_copy_module(model, copy, d->file_size, NULL), PLUMB_OK);
    assert_memory_equal(copy, d->file, d->file_size);
    plumb_model_close(model);
  }
  free(copy);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      DRAFT_TEST(an_open_model_is_safe_from_its_file),
      DRAFT_TEST(a_last_quarter_of_zeros_is_refused_unless_it_is_trusted),
      DRAFT_TEST(a_mapped_open_verifies_the_contents),
      DRAFT_TEST(damage_in_any_chunk_is_found_on_any_pool),
      DRAFT_TEST(only_a_copy_takes_the_callers_memory),
      DRAFT_TEST(a_file_that_shrinks_while_it_is_read_is_an_error),
      DRAFT_TEST(memory_may_have_any_alignment),
      DRAFT_TEST(a_file_of_the_wrong_length_is_named),
      DRAFT_TEST(an_open_model_gives_its_module_back),
  };
  close(mkstemp(path));
  int failures = cmocka_run_group_tests(tests, NULL, NULL);
  remove(path);
  return failures;
}
