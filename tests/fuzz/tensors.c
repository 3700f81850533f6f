// Tensors as --input names them: in .npy, .npz, ONNX .pb and raw files, and written inline. What is
// read is then printed, compared, and written to each format, from which it must come back the
// same.
//
// Seeds: npy npz pb bin flags
#include "cli/text.h"
#include "run/bind.h"
#include "tensor/compare.h"
#include "tensor/formats.h"
#include "tensor/notation.h"
#include "tensor/tensor.h"
#include "tool_process.h"

enum { MOST_BYTES = 1 << 12, ROOM_FOR_A_HEADER = 1 << 10, MOST_PRINTED = 8 };

static const plumb_tensor_info *const places[] = {
    &(plumb_tensor_info){.name = "a", .type = PLUMB_F32, .source_type = PLUMB_F64},
    &(plumb_tensor_info){.name = "b", .type = PLUMB_I32, .source_type = PLUMB_I64},
    &(plumb_tensor_info){.name = "x", .type = PLUMB_U8, .source_type = PLUMB_U8},
};
static const plumb_function_info function = {.inputs = places, .input_count = TOOL_COUNT(places)};

static void require_same(const plumb_tensor *x, const plumb_tensor *y) {
  if (x->type != y->type || !tool_are_comparable(x, y) || memcmp(x->data, y->data, x->size) != 0)
    abort();
  tool_comparison comparison = tool_compare(x, y, &tool_default_tolerance);
  if (!tool_matches(&comparison)) abort();
}

static void write_and_read_back(const plumb_tensor *tensor, const char *path) {
  static char file[MOST_BYTES + ROOM_FOR_A_HEADER];
  FILE *stream = fmemopen(file, sizeof file, "wb");
  tool_write_tensor(stream, path, "name", tensor);
  tool_bytes given = every_file;
  every_file = (tool_bytes){(uint8_t *)file, (size_t)ftell(stream)};
  fclose(stream);
  require_same(tensor, &tool_read_tensors(path).items[0].tensor);
  every_file = given;
}

static void compare_with_zeros(const plumb_tensor *tensor) {
  plumb_tensor zeros = *tensor;
  tool_tensor_allocate(&zeros, "zeros");
  tool_comparison comparison = tool_compare(&zeros, tensor, &tool_default_tolerance);
  if (!tool_matches(&comparison)) tool_print_mismatch(stdout, 0, &zeros, tensor, &comparison);
}

static void bind(tool_list values) {
  tool_binding binding = tool_bind_inputs(values, &function);
  for (const plumb_tensor *x = binding.tensors; x < binding.tensors + function.input_count; x++) {
    if (!x->type || x->size > MOST_BYTES) continue;
    tool_print_tensor(stdout, x, MOST_PRINTED);
    compare_with_zeros(x);
    write_and_read_back(x, "y.npy");
    write_and_read_back(x, "y.pb");
  }
}

// A .npy or .npz file is known by its content, whatever its name.
static void bind_file(void) { bind(tool_split("*x.pb", " ")); }
static void bind_members(void) { bind(tool_split("b=@x.npz a=2x3x4xf32=+x.npz", " ")); }
static void bind_raw(void) { bind(tool_split("2xi1=@x.bin 3xcf32=+x.bin 1xi64=+x.bin", " ")); }

static void bind_lines(void) {
  tool_list lines = tool_split(tool_copy_text(every_file.data, every_file.length), "\n"),
            values = {0};
  for (size_t i = 0; i < lines.count; i++) {
    const char *value = tool_after(lines.items[i], "--input=");
    if (value) tool_list_add(&values, value);
  }
  bind(values);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  void (*const steps[])(void) = {bind_file, bind_members, bind_raw, bind_lines};
  for (size_t i = 0; i < TOOL_COUNT(steps); i++) run_as_tool(steps[i], (tool_bytes){data, size});
  return 0;
}
