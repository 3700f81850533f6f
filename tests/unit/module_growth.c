// module_growth.c: what this runtime makes of modules from later releases, one test for each row of
// the table in docs/module-format.md. This runs in the repository's root.
#include "module/header.h"
#include "support/draft.h"

static plumb_status open_file(const draft *d, plumb_model **model, plumb_error *error) {
  plumb_options options = {sizeof options, .threads = 1};
  return plumb_model_open_memory(d->file, d->file_size, &options, model, error);
}

static plumb_model *assert_runs(const draft *d) {
  plumb_model *model = NULL;
  plumb_error error;
  float y = 0;
  if (open_file(d, &model, &error) || run_floats(model, (float[]){2}, &y, 1, &error))
    fail_msg("%s", error.message);
  assert_true(y == 22);
  return model;
}

// Puts these contents, a FlatBuffer of its own, in place of the module's.
static void replace_contents(draft *d, FILE *contents) {
  enum { CONTENTS_BYTES = 8192 };
  plumb_module_header old = *(plumb_module_header *)d->file;
  size_t rest = old.size - old.code_offset;
  plumb_module_header *header = calloc(1, CONTENTS_BYTES + rest);
  assert_true(contents && fread(header + 1, 1, CONTENTS_BYTES - sizeof *header, contents) > 8);
  memcpy((char *)header + CONTENTS_BYTES, d->file + old.code_offset, rest);
  *header = old;
  header->root = sizeof *header + *(uint32_t *)(header + 1);
  header->code_offset = CONTENTS_BYTES;
  header->weight_offset = CONTENTS_BYTES + old.weight_offset - old.code_offset;
  header->size = d->file_size = CONTENTS_BYTES + rest;
  free(d->file);
  update_checksums(d->file = (unsigned char *)header);
}

// flatc writes the contents again, with a further field at the end of every table.
static void new_fields_are_ignored(void **state) {
  draft *d = *state;
  affine_twice(d);
  char path[] = "/tmp/plumb-growth-XXXXXX";
  save_draft(d, path);
  setenv("FILE", path, 1);
  // NOLINTNEXTLINE(bugprone-command-processor,cert-env33-c)
  FILE *contents = popen(
      "sed '/^table/,/^}/s/^}/future: [long]; }/' runtime/schema/module.fbs > $FILE.fbs &&"
      " flatc --json -o /tmp $FILE.fbs -- $FILE &&"
      " sed -i -E 's/^ *(name|register_count|work|buffer|functions):/future: [7], &/' $FILE.json &&"
      " grep -q future $FILE.json && flatc --binary -o /tmp $FILE.fbs $FILE.json && cat "
      "$FILE.plumb;"
      " rm -f $FILE $FILE.fbs $FILE.json $FILE.plumb",
      "r");
  replace_contents(d, contents);
  if (contents) pclose(contents);
  plumb_model_close(assert_runs(d));
}

// Nothing in the first three variants would pass the verifier.
static void variants_of_new_kinds_are_passed_over(void **state) {
  draft *d = *state;
  affine_twice(d);
  plumb_module_program program = {.instructions = &(plumb_instruction){PLUMB_DO_COUNT},
                                  .instruction_count = 1};
  plumb_module_variant novel = d->variants[0];
  novel.kernels = &(plumb_module_kernel){"elsewhere", 1 << 20};
  novel.kernel_count = 1;
  novel.programs = &program;
  plumb_module_variant variants[] = {novel, novel, novel, d->variants[0]};
  variants[0].target = "npu";
  variants[0].linked_symbol = "firmware";
  variants[1].architecture = "riscv64";
  variants[2].features = (const char *[]){"state"};
  variants[2].feature_count = 1;
  d->description.variants = variants;
  d->description.variant_count = COUNT(variants);
  write_draft(d);
  plumb_model_close(assert_runs(d));
}

static void a_new_type_is_refused_unless_only_the_source_had_it(void **state) {
  draft *d = *state;
  affine_twice(d);
  d->inputs[0].source_type =
      (plumb_type)200;  // NOLINT(clang-analyzer-optin.core.EnumCastOutOfRange)
  write_draft(d);
  plumb_model *model = assert_runs(d);
  assert_int_equal(plumb_model_describe(model)->functions[0]->inputs[0]->source_type, PLUMB_F32);
  plumb_model_close(model);
  d->inputs[0].type = d->inputs[0].source_type;
  write_draft(d);
  plumb_error error;
  assert_int_equal(open_file(d, &model, &error), PLUMB_INVALID_MODEL);
  assert_error_contains(&error, "newer than this runtime: cannot use its signatures");
}

static void a_new_format_is_refused_with_both_versions(void **state) {
  draft *d = *state;
  write_draft(d);
  ((plumb_module_header *)d->file)->version = 2;
  plumb_model *model = NULL;
  plumb_error error;
  assert_int_equal(open_file(d, &model, &error), PLUMB_INVALID_MODEL);  // Summed in another way.
  assert_error_contains(&error,
                        "has format version 2, and Plumb " PLUMB_VERSION " reads version 1");
  update_checksums(d->file);
  assert_int_equal(open_file(d, &model, &error), PLUMB_UNSUPPORTED);
  assert_error_contains(&error,
                        "memory has format version 2, and Plumb " PLUMB_VERSION " reads version 1");
}

int main(void) {
  const struct CMUnitTest tests[] = {
      DRAFT_TEST(new_fields_are_ignored),
      DRAFT_TEST(variants_of_new_kinds_are_passed_over),
      DRAFT_TEST(a_new_type_is_refused_unless_only_the_source_had_it),
      DRAFT_TEST(a_new_format_is_refused_with_both_versions),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
