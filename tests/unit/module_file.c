// module_file.c: what the writer stores, and what the runtime makes of good and damaged files.
#include "module/module.h"
#include "support/checksum.h"
#include "support/draft.h"

static void checksum_is_xxh64(void **state UNUSED) {
  static const struct {
    size_t size;
    uint64_t hash;  // From libxxhash.
  } cases[] = {{0, 0xef46db3751d8e999},  {1, 0x1f25c8d0bc1f4bb6},  {4, 0x9bb64b7d66ee9fda},
               {15, 0x1b47cb8243cc8e32}, {31, 0xa2aa5f33cc4a6119}, {32, 0x23c3c17ef790fd97},
               {33, 0x50a7cfc7ba588784}, {63, 0x5e3e54b431c7493c}, {200, 0xa6cb3c09bc829b24}};
  unsigned char data[200];
  for (size_t i = 0; i < sizeof data; i++) data[i] = (unsigned char)(i * 7 + 3);
  for (size_t i = 0; i < COUNT(cases); i++)
    for (size_t cut = 0; cut <= cases[i].size; cut++) {
      plumb_checksum sum = plumb_checksum_begin();
      plumb_checksum_add(&sum, data, cut);
      plumb_checksum_add(&sum, data + cut, cases[i].size - cut);
      assert_int_equal(plumb_checksum_end(&sum), cases[i].hash);
    }
}

static plumb_status try_open(const void *data, size_t size, plumb_error *error) {
  plumb_options options = {sizeof options, .threads = 1};
  plumb_model *model = NULL;
  plumb_status status = plumb_model_open_memory(data, size, &options, &model, error);
  assert_int_equal(status == PLUMB_OK, model != NULL);
  plumb_model_close(model);
  return status;
}

static void every_truncation_and_flipped_bit_is_found(void **state) {
  draft *d = *state;
  affine_twice(d);
  write_draft(d);
  for (size_t i = 0; i < d->file_size; i++) {
    plumb_error error;
    assert_int_equal(try_open(d->file, i, &error), PLUMB_INVALID_MODEL);
    if (i >= 8) assert_error_contains(&error, "is truncated");
    for (int bit = 0; bit < 8; bit++) {
      d->file[i] ^= 1 << bit;
      assert_int_equal(try_open(d->file, d->file_size, &error), PLUMB_INVALID_MODEL);
      assert_error_contains(&error, i / 4 == 1 ? "is not a Plumb module" : "is damaged");
      d->file[i] ^= 1 << bit;
    }
  }
}

// The sanitizers are the main judge of this one.
static void contents_are_checked_behind_the_checksums(void **state) {
  draft *d = *state;
  affine_twice(d);
  write_draft(d);
  size_t end = ((const plumb_module_header *)d->file)->code_offset, refused = 0;
  for (size_t bit = 8 * sizeof(plumb_module_header); bit < 8 * end; bit++) {
    d->file[bit / 8] ^= 1 << bit % 8;
    update_checksums(d->file);
    plumb_status status = try_open(d->file, d->file_size, NULL);
    assert_true(status == PLUMB_OK || status == PLUMB_INVALID_MODEL || status == PLUMB_UNSUPPORTED);
    refused += status != PLUMB_OK;
    d->file[bit / 8] ^= 1 << bit % 8;
  }
  assert_true(refused > end);
}

static void indices_out_of_range_are_refused(void **state) {
  draft *d = *state;
  affine_twice(d);
  size_t jump = emit(d, PLUMB_DO_JUMP, 0, 0, 0);
  const struct {
    uint32_t *field, value;
    const char *part;
  } cases[] = {
      {&d->instructions[0].opcode, PLUMB_DO_COUNT, "instructions"},
      {&d->instructions[1].c, d->program.register_count, "instructions"},
      {&d->instructions[2].a, ARENA, "instructions"},
      {&d->instructions[2].b, 2, "instructions"},
      {&d->instructions[3].a, WEIGHT, "instructions"},
      {&d->instructions[jump].a, (uint32_t)jump + 2, "instructions"},
      {&d->instructions[jump - 1].a, 2, "instructions"},
      {(uint32_t *)&d->kernels[1].entry, 2 * sizeof(trampoline), "kernels"},
      {&d->launches[1].kernel, 2, "launches"},
      {&d->bindings[0][0].buffer, X, "launches"},
      {&d->bindings[0][1].buffer, ARENA + 1, "launches"},
      {&d->lists[1], d->program.register_count, "lists"},
  };
  for (size_t i = 0; i < COUNT(cases); i++) {
    uint32_t before = *cases[i].field;
    *cases[i].field = cases[i].value;
    write_draft(d);
    plumb_error error;
    assert_int_equal(try_open(d->file, d->file_size, &error), PLUMB_INVALID_MODEL);
    assert_error_contains(&error, cases[i].part);
    *cases[i].field = before;
  }
}

static void a_check_needs_a_sentence(void **state) {
  draft *d = *state;
  static const plumb_module_message message = {""};
  d->program.messages = &message;
  d->program.message_count = 1;
  write_draft(d);
  plumb_error error;
  assert_int_equal(try_open(d->file, d->file_size, &error), PLUMB_INVALID_MODEL);
  assert_error_contains(&error, "messages");
}

static void a_view_is_an_offset_and_whole_axes(void **state) {
  draft *d = *state;
  launch(d, affine, LENGTH, Y, X, ZERO);
  static const uint32_t view[2 * PLUMB_MAX_RANK + 3];
  static plumb_module_value values[3] = {{.view = view}};
  static const plumb_module_provenance row = {.values = values};
  d->program.provenance = &row;
  for (size_t length = 0; length <= COUNT(view); length++) {
    values[0].view_length = length;
    write_draft(d);
    assert_int_equal(try_open(d->file, d->file_size, NULL),
                     !length || length % 2 ? PLUMB_OK : PLUMB_INVALID_MODEL);
  }
}

static void add_variants(draft *d) {
  static const char *const features[] = {"quantum", "tachyon"};
  d->variants[1] = d->variants[2] = d->variants[0];
  d->variants[0].name = "future";
  d->variants[0].features = features;
  d->variants[0].feature_count = 2;
  d->variants[1].name = "foreign";
  d->variants[1].architecture = "riscv64";
  d->description.variant_count = 3;
}

static void first_variant_that_can_run_is_taken(void **state) {
  draft *d = *state;
  add_variants(d);
  plumb_model *model = open_draft(d, 1);
  assert_string_equal(plumb_model_describe(model)->variant, "plain");
  plumb_model_close(model);
  static const struct {
    const char *device, *variant;
    plumb_status status;
    const char *words;
  } cases[] = {
      {"auto", "future", PLUMB_UNSUPPORTED,
       "future needs quantum, tachyon, which this processor lacks"},
      {"cpu", "foreign", PLUMB_UNSUPPORTED, "is for riscv64, and this machine is"},
      {NULL, "other", PLUMB_NOT_FOUND, "no variant 'other'; it has future (cpu), foreign"},
      {"cuda", NULL, PLUMB_NOT_FOUND, "no variant for the device 'cuda'"},
  };
  for (size_t i = 0; i < COUNT(cases); i++) {
    plumb_options options = {sizeof options, 0, cases[i].device, cases[i].variant};
    plumb_error error;
    assert_int_equal(plumb_model_open_memory(d->file, d->file_size, &options, &model, &error),
                     cases[i].status);
    assert_error_contains(&error, cases[i].words);
  }
}

static void features_agree_with_the_c_compiler(void **state UNUSED) {
  plumb_processor processor = plumb_processor_detect();
#ifdef __x86_64__
#define AGREES(name) \
  assert_int_equal(plumb_processor_has(&processor, name), !!__builtin_cpu_supports(name))
  AGREES("sse3");
  AGREES("ssse3");
  AGREES("sse4.1");
  AGREES("sse4.2");
  AGREES("sse4a");
  AGREES("popcnt");
  AGREES("avx");
  AGREES("avx2");
  AGREES("fma");
  AGREES("fma4");
  AGREES("xop");
  AGREES("bmi");
  AGREES("bmi2");
  AGREES("gfni");
  AGREES("avx512f");
  AGREES("avx512cd");
  AGREES("avx512bw");
  AGREES("avx512dq");
  AGREES("avx512vl");
  AGREES("avx512vnni");
  AGREES("avx512bf16");
  AGREES("avx512vbmi");
  AGREES("avx512vbmi2");
  AGREES("avx512ifma");
  AGREES("avx512bitalg");
  AGREES("avx512vpopcntdq");
#else
  assert_true(plumb_processor_has(&processor, "neon"));
#endif
}

static void equal_things_are_stored_once(void **state) {
  static char weights[2][1000] = {{1}, {1}};
  draft *d = *state;
  for (int i = 0; i < 50; i++) affine_twice(d);
  d->weights[1] = (plumb_bytes){weights[0], sizeof weights[0]};
  d->description.weight_count = 2;
  write_draft(d);
  size_t once = d->file_size;
  d->weights[d->description.weight_count++] = (plumb_bytes){weights[1], sizeof weights[1]};
  add_variants(d);
  write_draft(d);
  assert_true(d->file_size - once <= 256);
  once = d->file_size;
  weights[1][999] = 1;
  write_draft(d);
  assert_true(d->file_size - once >= sizeof weights[1]);
}

static void bytes_do_not_depend_on_addresses_or_padding(void **state) {
  draft *d = *state, *other = NULL;
  assert_int_equal(start_draft((void **)&other), 0);
  affine_twice(d);
  affine_twice(other);
  memcpy(other->image, d->image, sizeof d->image);
  ((char *)&other->bindings[0][1])[-1] = 1;
  write_draft(d);
  write_draft(other);
  assert_int_equal(d->file_size, other->file_size);
  assert_memory_equal(d->file, other->file, d->file_size);
  end_draft((void **)&other);
}

static bool refuse_once(void *countdown, const void *data UNUSED, size_t size UNUSED) {
  return (*(int *)countdown)-- != 0;
}

static void writer_stops_when_the_sink_refuses(void **state) {
  draft *d = *state;
  affine_twice(d);
  for (int piece = 0; piece < 6; piece++) {
    int countdown = piece;
    assert_false(plumb_write_module(&d->description, (plumb_sink){refuse_once, &countdown}));
    assert_int_equal(countdown, -1);
  }
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(checksum_is_xxh64),
      DRAFT_TEST(every_truncation_and_flipped_bit_is_found),
      DRAFT_TEST(contents_are_checked_behind_the_checksums),
      DRAFT_TEST(indices_out_of_range_are_refused),
      DRAFT_TEST(a_check_needs_a_sentence),
      DRAFT_TEST(a_view_is_an_offset_and_whole_axes),
      DRAFT_TEST(first_variant_that_can_run_is_taken),
      cmocka_unit_test(features_agree_with_the_c_compiler),
      DRAFT_TEST(equal_things_are_stored_once),
      DRAFT_TEST(bytes_do_not_depend_on_addresses_or_padding),
      DRAFT_TEST(writer_stops_when_the_sink_refuses),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
