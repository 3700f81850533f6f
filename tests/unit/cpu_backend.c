// Machines, the code writer and the backend: what is chosen, what is refused, and what runs.
#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

// cmocka needs the headers above.
#include <cmocka.h>

#include "support/elements.h"

static plumb_arena arena;
static MlirContext context;

static const char *refusal(const char *cpu, const char *features, const char *triple) {
  plumb_compile_options options = {.cpu = cpu, .cpu_features = features, .triple = triple};
  plumb_machine *machines;
  size_t count;
  const char *error = plumb_choose_machines(&arena, &options, &machines, &count);
  assert_non_null(error);
  return error;
}

static plumb_machine *choose(const char *cpu, const char *features, const char *triple,
                             size_t expected) {
  plumb_compile_options options = {.cpu = cpu, .cpu_features = features, .triple = triple};
  plumb_machine *machines;
  size_t count;
  assert_null(plumb_choose_machines(&arena, &options, &machines, &count));
  const plumb_microkernel_set *none_used = PLUMB_NEW(&arena, plumb_microkernel_set, count);
  assert_int_equal(plumb_require_microkernels(&arena, machines, count, none_used), expected);
  return machines;
}

static bool needs(const plumb_machine *machine, const char *feature) {
  for (size_t i = 0; i < machine->feature_count; i++)
    if (strcmp(machine->features[i], feature) == 0) return true;
  return false;
}

static void portable_is_three_levels(void **state) {
  (void)state;
  const plumb_machine *m = choose(NULL, NULL, "x86_64-linux-gnu", 3);
  assert_string_equal(m[0].name, "x86-64-v4");
  assert_true(needs(&m[0], "avx512vl") && m[0].facts.vector_bytes == 64);
  assert_true(needs(&m[1], "fma") && !needs(&m[1], "avx512f") && m[1].facts.has_fma);
  assert_true(needs(&m[2], "sse4.2") && !needs(&m[2], "avx") && !m[2].facts.has_fma);
}

static void machines_are_best_first_and_demand_only_what_is_used(void **state) {
  (void)state;
  const plumb_machine *m = choose("generic,haswell,znver3,sapphirerapids", NULL, "x86_64", 3);
  assert_string_equal(m[0].name, "sapphirerapids");
  assert_false(needs(&m[0], "avx512vnni") || needs(&m[0], "amx-tile"));
  assert_string_equal(m[1].name, "haswell");
  assert_int_equal(m[2].feature_count, 0);
}

static void features_bring_what_they_imply(void **state) {
  (void)state;
  assert_true(needs(choose("generic", "+avx512vnni", "x86_64", 1), "avx2"));
  assert_false(needs(choose("znver4", "-avx2", "x86_64", 1), "avx512f"));
}

static void unknown_names_are_refused(void **state) {
  (void)state;
  assert_non_null(strstr(refusal("pentium9", NULL, "x86_64"), "'pentium9'"));
  assert_non_null(strstr(refusal("znver3", NULL, "arm64-apple-macos"), "aarch64"));
  assert_non_null(strstr(refusal(NULL, "+avx3", "x86_64"), "'avx3'"));
  assert_non_null(strstr(refusal(NULL, NULL, "s390x-linux"), "s390x"));
  assert_non_null(strstr(refusal(NULL, "-sse2", "x86_64"), "sse2"));
}

static void a_forced_tile_class_keeps_the_instructions(void **state) {
  (void)state;
  plumb_compile_options options = {.cpu = "x86-64-v2", .triple = "x86_64", .tile_class = "avx512"};
  plumb_machine *m;
  size_t count;
  assert_null(plumb_choose_machines(&arena, &options, &m, &count));
  assert_true(m->facts.vector_bytes == 64 && !m->facts.has_fma && !needs(m, "avx"));
}

static MlirModule parse(void *text, size_t machine, size_t kernel) {
  (void)machine, (void)kernel;
  return mlirModuleCreateParse(context, mlirStringRefCreateFromCString(text));
}

static const char *compile(const plumb_machine *machine, plumb_backend_form form, const char *text,
                           size_t copies, plumb_image *image) {
  const char *names[] = {"k", "k", "k", "k"};
  plumb_backend_job job = {machine, 1, copies, names, form, parse, .user = (void *)text};
  return plumb_backend_run(&arena, &job, image);
}

static const char *assembly(const char *cpu, const char *triple, const char *text) {
  plumb_image image;
  assert_null(compile(choose(cpu, NULL, triple, 1), PLUMB_BACKEND_ASM, text, 1, &image));
  return image.bytes.data;
}

static element_kernel *entry(plumb_image image, int kernel) {
  return (element_kernel *)(element_load(&arena, image.bytes) + image.kernels[kernel].entry);
}

// out[2 i] = x[3 - i] + y[i], for i < n.
static const char masked[] =
    "func.func @k(%x: !llvm.ptr, %y: !llvm.ptr, %out: !llvm.ptr, %n: i64) {\n"
    "  %i = arith.constant dense<[0, 1, 2, 3]> : vector<4xi64>\n"
    "  %back = arith.constant dense<[3, 2, 1, 0]> : vector<4xi64>\n"
    "  %ns = vector.broadcast %n : i64 to vector<4xi64>\n"
    "  %m = arith.cmpi slt, %i, %ns : vector<4xi64>\n"
    "  %from = llvm.getelementptr %x[%back] : (!llvm.ptr, vector<4xi64>) -> vector<4x!llvm.ptr>, "
    "f32\n"
    "  %to = llvm.getelementptr %out[%i] : (!llvm.ptr, vector<4xi64>) -> vector<4x!llvm.ptr>, f64\n"
    "  %a = llvm.intr.masked.gather %from, %m {alignment = 4 : i32}\n"
    "    : (vector<4x!llvm.ptr>, vector<4xi1>) -> vector<4xf32>\n"
    "  %b = llvm.intr.masked.load %y, %m {alignment = 4 : i32}\n"
    "    : (!llvm.ptr, vector<4xi1>) -> vector<4xf32>\n"
    "  %sum = arith.addf %a, %b : vector<4xf32>\n"
    "  llvm.intr.masked.scatter %sum, %to, %m {alignment = 4 : i32}\n"
    "    : vector<4xf32>, vector<4xi1> into vector<4x!llvm.ptr>\n"
    "  return\n}";

static void masked_memory_works_on_every_machine(void **state) {
  (void)state;
  plumb_image image;
  const plumb_machine *portable = choose(NULL, NULL, "x86_64", 3);
  for (int i = 0; i < 3; i++)
    assert_null(compile(&portable[i], PLUMB_BACKEND_IMAGE, masked, 1, &image));
  assert_null(compile(choose(NULL, NULL, "aarch64", 1), PLUMB_BACKEND_IMAGE, masked, 1, &image));
  assert_null(compile(choose("host", NULL, NULL, 1), PLUMB_BACKEND_IMAGE, masked, 4, &image));
  float x[] = {1, 2, 3, 4}, y[] = {10, 20, 30}, out[8] = {0};
  entry(image, 3)(x, y, out, 3);
  assert_memory_equal(out, ((float[]){14, 0, 23, 0, 32, 0, 0, 0}), sizeof out);
}

static void threads_do_not_change_the_image(void **state) {
  (void)state;
  plumb_image one, four;
  const plumb_machine *machine = choose("x86-64-v3", NULL, "x86_64", 1);
  assert_null(compile(machine, PLUMB_BACKEND_IMAGE, masked, 1, &one));
  assert_null(compile(machine, PLUMB_BACKEND_IMAGE, masked, 4, &four));
  for (int i = 0; i < 4; i++)
    assert_memory_equal((const char *)four.bytes.data + four.kernels[i].entry, one.bytes.data,
                        one.bytes.size);
}

static const char *applying(const char *type, const char *op) {
  return plumb_format(&arena,
                      "!t = %s\nfunc.func @k(%%p: !llvm.ptr) {\n"
                      "  %%x = llvm.load %%p : !llvm.ptr -> !t\n  %%y = %s %%x : !t\n"
                      "  llvm.store %%y, %%p : !t, !llvm.ptr\n  return\n}",
                      type, op);
}

static void a_library_call_is_refused(void **state) {
  (void)state;
  plumb_image image;
  const char *error = compile(choose("host", NULL, NULL, 1), PLUMB_BACKEND_IMAGE,
                              applying("f32", "math.sin"), 1, &image);
  assert_true(error && strstr(error, "'sinf'"));
}

static void avx512_uses_its_full_width(void **state) {
  (void)state;
  const char *text = assembly("skylake-avx512", "x86_64", applying("vector<16xf32>", "math.sqrt"));
  assert_true(strstr(text, "%zmm") && strstr(text, "vzeroupper") && !strstr(text, ".cfi"));
}

static const char *with_frame(int bytes) {
  return plumb_format(&arena,
                      "func.func @k(%%x: i8) {\n  %%n = arith.constant %d : i64\n"
                      "  %%p = llvm.alloca %%n x i8 : (i64) -> !llvm.ptr\n"
                      "  llvm.store volatile %%x, %%p : i8, !llvm.ptr\n  return\n}",
                      bytes);
}

static void frames_suit_every_system(void **state) {
  (void)state;
  assert_non_null(strstr(assembly("generic", "x86_64", with_frame(64)), ", %rsp"));
  assert_non_null(strstr(assembly("generic", "x86_64", with_frame(10000)), "$4096, %rsp"));
  assert_non_null(strstr(assembly("generic", "aarch64", with_frame(10000)), "xzr, [sp"));
}

// Stores the number of steps that Collatz's rule takes to reach 1, summed over 1 <= start < n.
static MlirModule collatz(void *machine, size_t index, size_t kernel) {
  (void)index, (void)kernel;
  plumb_code code = plumb_backend_code(machine, context, mlirLocationUnknownGet(context)),
             *c = &code;
  MlirModule module = element_function(c, "k");
  MlirValue one = plumb_code_index(c, 1), two = plumb_code_plus(c, one, 1);
  MlirValue steps = plumb_code_index(c, 0);
  plumb_scope starts = plumb_code_for(c, one, mlirBlockGetArgument(c->block, 3), one, 1, &steps);
  MlirValue carried[] = {starts.index, steps};
  plumb_scope walk = plumb_code_while(c, 2, carried);
  plumb_code_do(c, &walk, plumb_code_less(c, one, carried[0]));
  MlirValue is_odd = plumb_code_equal(c, plumb_code_remainder(c, carried[0], two), one);
  plumb_scope branch = plumb_code_if(c, is_odd, 1, carried);
  carried[0] = plumb_code_plus(c, plumb_code_times(c, carried[0], 3), 1);
  plumb_code_else(c, &branch);
  carried[0] = plumb_code_quotient(c, carried[0], two);
  plumb_code_end(c, &branch);
  carried[1] = plumb_code_plus(c, carried[1], 1);
  plumb_code_end(c, &walk);
  steps = carried[1];
  plumb_code_end(c, &starts);

  // Lane 1 of the slice is lane 3 of the whole: steps + 30.
  MlirValue lanes = plumb_code_from_elements(c, 4, (MlirValue[]){one, two, one, steps});
  lanes = plumb_code_add(c, lanes, plumb_code_iota(c, mlirValueGetType(one), 4, 10));
  MlirValue stored[] = {plumb_code_extract(c, plumb_code_slice(c, lanes, 2, 2), 1),
                        mlirBlockGetArgument(c->block, 2)};
  plumb_code_op(c, "llvm.store", (MlirType){0}, 2, stored);
  plumb_code_op(c, "func.return", (MlirType){0}, 0, NULL);
  return module;
}

static void loops_and_branches_carry_their_values(void **state) {
  (void)state;
  plumb_machine *host = choose("host", NULL, NULL, 1);
  plumb_backend_job job = {host, 1, 1, (const char *[]){"k"}, .emit = collatz, .user = host};
  plumb_image image;
  assert_null(plumb_backend_run(&arena, &job, &image));
  element_kernel *kernel = entry(image, 0);
  int64_t result;
  kernel(NULL, NULL, &result, 8);
  assert_int_equal(result, 0 + 1 + 7 + 2 + 5 + 8 + 16 + 30);
  kernel(NULL, NULL, &result, 0);
  assert_int_equal(result, 30);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(portable_is_three_levels),
      cmocka_unit_test(machines_are_best_first_and_demand_only_what_is_used),
      cmocka_unit_test(features_bring_what_they_imply),
      cmocka_unit_test(unknown_names_are_refused),
      cmocka_unit_test(a_forced_tile_class_keeps_the_instructions),
      cmocka_unit_test(masked_memory_works_on_every_machine),
      cmocka_unit_test(threads_do_not_change_the_image),
      cmocka_unit_test(a_library_call_is_refused),
      cmocka_unit_test(avx512_uses_its_full_width),
      cmocka_unit_test(frames_suit_every_system),
      cmocka_unit_test(loops_and_branches_carry_their_values),
  };
  context = element_context(&arena);
  int failures = cmocka_run_group_tests(tests, NULL, NULL);
  plumb_arena_free(&arena);
  return failures;
}
