// plan.c: precision plans, applied to a model of a convolution and two matmuls.
// Brief: 1000
#include <string.h>

#include "compilation.h"

static const char model[] =
    "plumb_tensor.function \"main\" symbols [] {\n"
    "  %x = plumb_tensor.input \"x\" : tensor<1x6x5xf32>\n"
    "  %k = plumb_tensor.constant value dense<0.3, -0.4> : tensor<3x5x4xf32>\n"
    "  %w = plumb_tensor.constant value dense<0.8, -0.2, 0.6> : tensor<4x4xf32>\n"
    "  %a = plumb_tensor.conv(%x, %k) strides [1] dilations [1] low [0] high [0] groups 1"
    " : tensor<1x4x4xf32>\n"
    "  %b = plumb_tensor.contract(%a, %w) batch 0 depth 1 : tensor<1x4x4xf32>\n"
    "  %c = plumb_tensor.contract(%a, %b) batch 1 depth 1 : tensor<1x4x4xf32>\n"
    "  plumb_tensor.yield(%c)\n"
    "}\n";

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  char *plan = strndup((const char *)data, size);
  if (!plan) return 0;
  plumb_compile_options options = {.target = size % 4 ? NULL : "cuda", .precision_plan = plan};
  compile_to_dispatches((const uint8_t *)model, strlen(model), options);
  free(plan);
  return 0;
}
