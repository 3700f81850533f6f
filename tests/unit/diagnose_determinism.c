// diagnose_determinism.c: modules that were compiled soundly, and then lost one instruction, or
// were given another model's hash.
#include <plumb/diagnose.h>

#include "module/module.h"
#include "support/draft.h"

#define IMAGE "!torch.vtensor<[1,4,6,6],f32>"
#define TAPS "!torch.vtensor<[4,4,3,3],f32>"
#define CONV(x)                                              \
  "torch.operator \"onnx.Conv\"(" x                          \
  ", %w) {torch.onnx.pads = [1 : si64, 1 : si64, 1 : si64, " \
  "1 : si64]} : (" IMAGE ", " TAPS ") -> " IMAGE "\n"

static const char text[] = "func.func @main(%x: " IMAGE ", %w: " TAPS ") -> " IMAGE
                           " attributes {torch.onnx_meta.opset_version = 21 : si64} {\n"
                           "%first = " CONV("%x") "%second = " CONV("%first") "%third = " CONV(
                               "%second") "return %third : " IMAGE "\n}\n";
static const plumb_source source = {sizeof source, .data = text, .length = sizeof text - 1};
static const plumb_compile_options options = {sizeof options, .cpu = "host"};

static struct {
  _Alignas(64) unsigned char bytes[1 << 17];
  size_t size;
  plumb_loaded_module loaded;
} module;

static bool keep(void *user UNUSED, const void *data, size_t length) {
  assert_true(module.size + length <= sizeof module.bytes);
  memcpy(module.bytes + module.size, data, length);
  module.size += length;
  return true;
}

static int compile_from(const plumb_source *model) {
  module.size = 0;
  module.loaded = (plumb_loaded_module){0};
  plumb_module_origin origin = {.memory.data = module.bytes, .in_place = true};
  if (plumb_compile(model, &options, (plumb_sink){keep}, NULL)) return -1;
  origin.memory.size = module.size;
  return plumb_module_load(&module.loaded, &origin, NULL) ||
         plumb_module_load_programs(&module.loaded, 0, NULL);
}

static int compile(void **state UNUSED) { return compile_from(&source); }

static int unload(void **state UNUSED) {
  plumb_module_unload(&module.loaded);
  return 0;
}

static const plumb_module_variant *variant(void) { return &module.loaded.contents.variants[0]; }

// The loaded instructions lie in the module's own bytes.
static void overwrite(size_t index, plumb_instruction instruction) {
  size_t at =
      (size_t)((const unsigned char *)&variant()->programs->instructions[index] - module.bytes);
  assert_true(at < module.size);
  memcpy(module.bytes + at, &instruction, sizeof instruction);
  update_checksums(module.bytes);
}

// What a fresh process gets. Memory that was poisoned once must not come back poisoned.
static void *allocate_zeros(void *user UNUSED, size_t size, size_t alignment) {
  size = (size + alignment - 1) / alignment * alignment;
  return memset(aligned_alloc(alignment, size), 0, size);
}

static void release(void *user UNUSED, void *memory, size_t size UNUSED) { free(memory); }

static plumb_diagnosis *diagnose(void) {
  float data[144];
  for (size_t i = 0; i < COUNT(data); i++) data[i] = (float)(i * 37 % 19) - 9;
  plumb_tensor inputs[] = {{PLUMB_F32, 4, {1, 4, 6, 6}, data, sizeof data},
                           {PLUMB_F32, 4, {4, 4, 3, 3}, data, sizeof data}};
  plumb_options opening = {sizeof opening, .threads = 1, .allocator = {allocate_zeros, release}};
  plumb_diagnose_request request = {sizeof request, .source = &source, .options = &options,
                                    .inputs = inputs, .input_count = COUNT(inputs)};
  plumb_diagnosis *diagnosis;
  assert_int_equal(
      plumb_model_open_memory(module.bytes, module.size, &opening, &request.model, NULL), PLUMB_OK);
  assert_int_equal(plumb_diagnose(&request, &diagnosis, NULL), PLUMB_OK);
  plumb_model_close(request.model);
  return diagnosis;
}

static plumb_diagnosis *diagnose_without(size_t index) {
  plumb_instruction original = variant()->programs->instructions[index];
  overwrite(index, (plumb_instruction){PLUMB_DO_MOVE});
  plumb_diagnosis *diagnosis = diagnose();
  overwrite(index, original);
  return diagnosis;
}

static void sound_module_matches(void **state UNUSED) {
  plumb_diagnosis *diagnosis = diagnose();
  assert_int_equal(diagnosis->verdict, PLUMB_VERDICT_MATCH);
  plumb_diagnosis_close(diagnosis);
}

static bool launches(size_t index, const char *kind) {
  const plumb_module_program *program = variant()->programs;
  const plumb_instruction *instruction = &program->instructions[index];
  return instruction->opcode == PLUMB_DO_LAUNCH &&
         strstr(variant()->kernels[program->launches[instruction->a].kernel].name, kind);
}

// Each convolution reads what the launches just before it wrote.
static void missing_barrier_is_found_at_the_launch_after_it(void **state UNUSED) {
  const plumb_module_program *program = variant()->programs;
  int barriers = 0;
  for (size_t i = 1; i < program->instruction_count; i++) {
    if (program->instructions[i - 1].opcode != PLUMB_DO_BARRIER || !launches(i, "contract"))
      continue;
    plumb_diagnosis *diagnosis = diagnose_without(i - 1);
    assert_int_equal(diagnosis->verdict, PLUMB_VERDICT_NONDETERMINISTIC);
    assert_string_equal(diagnosis->cause, "order");
    assert_int_equal(diagnosis->dispatch, program->instructions[i].a);
    plumb_diagnosis_close(diagnosis);
    barriers++;
  }
  assert_int_equal(barriers, 3);
}

static void unwritten_padding_is_found_at_its_reader(void **state UNUSED) {
  const plumb_module_program *program = variant()->programs;
  for (size_t i = 0; i < program->instruction_count; i++) {
    if (!launches(i, "halo")) continue;
    plumb_diagnosis *diagnosis = diagnose_without(i);
    assert_int_equal(diagnosis->verdict, PLUMB_VERDICT_NONDETERMINISTIC);
    assert_string_equal(diagnosis->cause, "poison");
    assert_string_equal(diagnosis->node, "%first");
    plumb_diagnosis_close(diagnosis);
    return;
  }
  fail_msg("no launch fills a halo");
}

// It replaces the module, so it runs last.
static void wrong_code_is_a_miscompile_only_under_the_models_own_hash(void **state) {
  char hash[128], other[sizeof text];
  (void)snprintf(hash, sizeof hash, "%s", module.loaded.contents.source_hash);
  memcpy(other, text, sizeof text);
  const char first[] = {'f', 'i', 'r', 's', 't', ' '};
  memcpy(strstr(other, "(%second") + 2, first, sizeof first);  // The third layer skips the second.
  assert_int_equal(unload(state), 0);
  assert_int_equal(
      compile_from(&(plumb_source){sizeof source, .data = other, .length = source.length}), 0);
  const plumb_verdict verdicts[] = {PLUMB_VERDICT_STALE_MODULE, PLUMB_VERDICT_MISCOMPILE};
  for (size_t i = 0; i < COUNT(verdicts); i++) {
    plumb_diagnosis *diagnosis = diagnose();
    assert_int_equal(diagnosis->verdict, verdicts[i]);
    assert_false(diagnosis->benign);
    assert_string_equal(diagnosis->node, "%third");
    plumb_diagnosis_close(diagnosis);
    size_t at = (size_t)((const unsigned char *)module.loaded.contents.source_hash - module.bytes);
    assert_true(at < module.size);
    memcpy(module.bytes + at, hash, strlen(hash) + 1);
    update_checksums(module.bytes);
  }
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(sound_module_matches),
      cmocka_unit_test(missing_barrier_is_found_at_the_launch_after_it),
      cmocka_unit_test(unwritten_padding_is_found_at_its_reader),
      cmocka_unit_test(wrong_code_is_a_miscompile_only_under_the_models_own_hash),
  };
  return cmocka_run_group_tests(tests, compile, unload);
}
