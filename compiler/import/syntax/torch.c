// torch.c: the operations of torch-mlir that its ONNX importer writes.
#include "import/syntax/rewriter.h"

// torch.operator "onnx.If"(%0) {attributes} : type {region}, {region}
static void rewrite_operator(plumb_rewriter *r) {
  plumb_take_expected(r, "torch.operator");
  size_t column = r->out.length;
  const char *name = plumb_take_token(r);
  if (r->out.length == column + 1 && r->out.data[column] == ' ') r->out.length = column;
  plumb_print(&r->out, "%s", name);
  const char *operands = plumb_take_group(r, "(");
  const char *attributes = plumb_take_group(r, "{");
  plumb_take_expected(r, ":");
  const char *type = plumb_take_type(r);
  plumb_print(&r->out, "%s", operands);
  if (plumb_next_is(r, "{")) {
    plumb_print(&r->out, "(");
    for (plumb_keep_group(r); plumb_next_is(r, ","); plumb_keep_group(r)) {
      plumb_take_expected(r, ",");
      plumb_print(&r->out, ",");
    }
    plumb_print(&r->out, ")");
  }
  plumb_print(&r->out, " %s : %s", attributes, type);
}

static void rewrite_none(plumb_rewriter *r) {
  plumb_take_expected(r, "torch.constant.none");
  plumb_print(&r->out, "\"torch.constant.none\"() : () -> !torch.none");
}

// torch_c.from_builtin_tensor %x : tensor<2xf32> -> !torch.vtensor<[2],f32>
static void rewrite_conversion(plumb_rewriter *r) {
  plumb_print(&r->out, "\"%s\"", plumb_take_token(r));
  const char *operand = plumb_take_token(r);
  plumb_take_expected(r, ":");
  const char *from = plumb_take_types(r);
  plumb_take_expected(r, "->");
  plumb_print(&r->out, "(%s) : (%s) -> %s", operand, from, plumb_take_types(r));
}

const plumb_syntax_rule plumb_torch_syntax[] = {
    {"torch_c.from_builtin_tensor", rewrite_conversion},
    {"torch.operator_terminator", plumb_rewrite_terminator},
    {"torch.operator", rewrite_operator},
    {"torch.constant.none", rewrite_none},
    {NULL},
};
