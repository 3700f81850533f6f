// module_schema.c: the C reader and writer agree with flatc about module.fbs. flatc prints a module
// whose fields all differ; then the reader decodes it and the writer must give the same bytes
// again. plumb-dump-module shows the same module. This runs in the repository's root.
#include "module/module.h"
#include "support/draft.h"

static const plumb_module_dimension dimensions[] = {{-1, 0, "n"}, {5000000000, -1, NULL}};
static const plumb_module_tensor input = {"in", PLUMB_I32, PLUMB_I64, dimensions, 2, true};
static const plumb_module_tensor result = {"out", PLUMB_BF16, PLUMB_F64};
static const plumb_module_function function = {
    "f", &input, &result, 1, 1, (const char *const[]){"n"}, 1, (const char *const[]){"n>1", ""}, 2};
static const plumb_module_binding binding = {1, 2, 3, 4, true};
static const plumb_module_launch one_launch = {1,
                                               5,
                                               6,
                                               &binding,
                                               1,
                                               (const uint32_t[]){7, 8},
                                               2,
                                               PLUMB_ALGORITHM_WINOGRAD,
                                               (const uint32_t[]){18, 19},
                                               2};
static const plumb_module_value value = {"v", "packed", PLUMB_U8, (const uint32_t[]){9},
                                         1,   "nx3",    true};
static const plumb_module_provenance row = {(const char *const[]){"node"}, 1, &value, 10, 11};
static const plumb_module_message message = {"m{}", (const uint32_t[]){12}, 1};
static const plumb_module_buffer buffers[] = {{PLUMB_BUFFER_WEIGHT, 1}, {PLUMB_BUFFER_ARENA, 2}};
static const plumb_instruction instruction = {PLUMB_DO_COPY, 1, 0, 14, 15, 16};
static const plumb_module_program program = {
    20, &instruction, 1, buffers, 2, &one_launch, &row, 1, &message, 1, (const uint32_t[]){17}, 1};
static const plumb_module_kernel kernels[] = {
    {"k0", 1, 3, 64, 512, (const uint32_t[]){0, 1}, 2, true, (const uint32_t[]){1}, 1}, {"k1", 2}};
static const plumb_module_variant variant = {
    "best", "cpu", "vax", (const char *const[]){"fast"}, 1, {"code", 4}, kernels, 2, &program};
static const plumb_module_property property = {"key1", "value1"};
static const plumb_bytes weights[] = {{"abc", 3}, {"defgh", 5}};
static const plumb_module_description description = {
    "1.2",     "--x", "strict", "src", "h:0",    &property, 1,
    &function, 1,     weights,  2,     &variant, 1,         .graph_hash = "g:1"};

// flatc's JSON, without spaces and quotes.
static const char expected[] =
    "{compiler_version:1.2,compiler_flags:--x,precision:strict,source_name:src,source_hash:h:0,"
    "metadata:[{key:key1,value:value1}],"
    "functions:[{name:f,inputs:[{name:in,type:I32,source_type:I64,"
    "dimensions:[{value:-1,symbol:0,expression:n},{value:5000000000,symbol:-1}],is_signed:true}],"
    "results:[{name:out,type:BF16,source_type:F64,is_signed:false}],symbols:[n],conditions:[n>1,]}]"
    ","
    "weights:[{offset:0,size:3},{offset:64,size:5}],"
    "variants:[{name:best,target:cpu,architecture:vax,features:[fast],image_offset:0,image_size:4,"
    "kernels:[{name:k0,entry:1,size:3,threads:64,shared_bytes:512,descriptors:[0,1],"
    "takes_first_workgroup:true,windows:[1]},"
    "{name:k1,entry:2,size:0,threads:0,shared_bytes:0,takes_first_workgroup:false}],"
    "programs:[{register_count:20,instructions:[{opcode:13,a:1,b:0,c:14,d:15,e:16}],"
    "buffers:[{kind:Weight,index:1},{kind:Arena,index:2}],"
    "launches:[{kernel:1,work:5,scratch:6,"
    "bindings:[{buffer:1,offset:2,begin:3,end:4,written:true}],integers:[7,8],algorithm:Winograd,"
    "estimates:[18,19]}],"
    "provenance:[{nodes:[node],"
    "values:[{name:v,layout:packed,type:U8,shape:[9],shape_text:nx3,scratch:true}],"
    "operations:10,bytes:11}],messages:[{text:m{},values:[12]}],lists:[17]}],linked_checksum:0}],"
    "graph_hash:g:1}";

static void flatc_reads_what_the_writer_meant(void **state) {
  draft *d = *state;
  d->description = description;
  char path[] = "/tmp/plumb-schema-XXXXXX";
  save_draft(d, path);
  const char *json = output_of(
      "flatc --json --defaults-json -o /tmp runtime/schema/module.fbs -- $FILE &&"
      " tr -d ' \"\\n' < $FILE.json; rm -f $FILE $FILE.json",
      path);
  assert_string_equal(json, expected);
}

static void reader_gives_back_every_field(void **state) {
  draft *d = *state, *again = NULL;
  d->description = description;
  write_draft(d);
  plumb_loaded_module module = {0};
  plumb_module_origin origin = {.memory = {d->file, d->file_size}};
  assert_int_equal(plumb_module_load(&module, &origin, NULL), PLUMB_OK);
  assert_int_equal(plumb_module_load_programs(&module, 0, NULL), PLUMB_OK);
  assert_int_equal(start_draft((void **)&again), 0);
  again->description = module.contents;
  write_draft(again);
  assert_int_equal(again->file_size, d->file_size);
  assert_memory_equal(again->file, d->file, d->file_size);
  plumb_module_unload(&module);
  end_draft((void **)&again);
}

static void assert_has(const char *text, const char *const *parts) {
  for (; *parts; parts++)
    if (!strstr(text, *parts)) fail_msg("\"%s\" is missing from:\n%s", *parts, text);
}

static void dump_shows_a_module_that_cannot_run_here(void **state) {
  draft *d = *state;
  d->description = description;
  char path[] = "/tmp/plumb-dump-XXXXXX";
  save_draft(d, path);
  assert_has(
      output_of("plumb-dump-module - < $FILE", path),
      (const char *[]){"format version: 1\n", "metadata key1: value1\n",
                       "input in: {n}x5000000000xi32 (i64 in the source)\n", "requires n>1\n",
                       "variant best: cpu, vax, does not run", "features: fast\n",
                       "kernel k1 at 0x2\n", "copy arena2, weight1, 0, 0, 0\n", NULL});
  assert_has(
      output_of("plumb-dump-module --json $FILE | tr -d ' \"\\n'", path),
      (const char *[]){"{format_version:1,", "shape:[n,5000000000]", "runs_here:false",
                       "weight_segments:[3,5]", "launches:[{kernel:k1,nodes:[node],",
                       "values:[{name:v,type:ui8,shape:nx3,layout:packed,written:true", NULL});
  d->file[d->file_size - 1] ^= 1;
  save(path, "wb", d->file, d->file_size);
  assert_has(output_of("plumb-dump-module $FILE 2>&1; echo status $?; rm $FILE", path),
             (const char *[]){"the checksum of its weights is wrong\nstatus 2", NULL});
}

static void dump_lists_launches_with_their_ranges(void **state) {
  affine_twice(*state);
  char path[] = "/tmp/plumb-dump-XXXXXX";
  save_draft(*state, path);
  assert_has(output_of("plumb-dump-module $FILE; rm $FILE", path),
             (const char *[]){
                 "r3 = multiply length, 4\n", "result result0, (length)\n",
                 "launch step(out arena0[0:r3], input0[0:r3], weight0[0:8]) work length", NULL});
}

int main(void) {
  const struct CMUnitTest tests[] = {
      DRAFT_TEST(flatc_reads_what_the_writer_meant),
      DRAFT_TEST(reader_gives_back_every_field),
      DRAFT_TEST(dump_shows_a_module_that_cannot_run_here),
      DRAFT_TEST(dump_lists_launches_with_their_ranges),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
