// companions.c: the syntax of the dialects that TensorFlow and JAX write beside HLO, where MLIR
// does not know them or no longer reads them as they were written.
#include <string.h>

#include "import/syntax/rewriter.h"

// util.global private mutable @name {attributes} [: type] [= elements : type]
static void rewrite_global(plumb_rewriter *r) {
  plumb_print(&r->out, "\"%s\"", plumb_take_token(r));
  while (plumb_next_character(r) != '@') plumb_skip_token(r);
  const char *name = plumb_take_symbol(r) + 1, *quote = *name == '"' ? "" : "\"";
  plumb_print(&r->out, "() {sym_name = %s%s%s", quote, name, quote);
  (void)plumb_take_group(r, "{");
  if (plumb_take_if(r, ":")) (void)plumb_take_type(r);
  if (plumb_take_if(r, "=")) {
    plumb_print(&r->out, ", initial_value =");
    (void)plumb_keep_typed_value(r);
  }
  plumb_print(&r->out, "} : () -> ()");
}

static void rewrite_iree(plumb_rewriter *r) {
  if (plumb_next_is(r, "util.global") || plumb_next_is(r, "iree_input.global")) rewrite_global(r);
  else plumb_rewrite_hlo_operation(r);
}

// flow.tensor.constant #flow.parameter.named<"name"> : type, or util.unfoldable_constant 1 : i32
static void rewrite_constant(plumb_rewriter *r) {
  plumb_print(&r->out, "\"%s\"() {value =", plumb_take_token(r));
  (void)plumb_take_group(r, "{");
  const char *type = plumb_keep_typed_value(r);
  plumb_print(&r->out, "} : () -> %s", type);
}

// These have the syntax and the meaning of an operation that MLIR knows.
static void rewrite_synonym(plumb_rewriter *r) {
  static const char *const synonyms[][2] = {
      {"util.func", "func.func"},       {"util.return", "func.return"},
      {"arith.maxf", "arith.maximumf"}, {"arith.minf", "arith.minimumf"},
      {"math.abs", "math.absf"},
  };
  const char *name = plumb_take_token(r);
  for (size_t i = 0; i < PLUMB_COUNT(synonyms); i++)
    if (!strcmp(name, synonyms[i][0])) name = synonyms[i][1];
  plumb_print(&r->out, "%s", name);
}

// sdy.mesh @name = <axes> {attributes}
static void rewrite_mesh(plumb_rewriter *r) {
  plumb_print(&r->out, "\"%s\"() : () -> ()", plumb_take_token(r));
  while (!plumb_take_if(r, "=")) plumb_skip_token(r);
  (void)plumb_take_group(r, "<");
  (void)plumb_take_group(r, "{");
}

static void refuse_collective(plumb_rewriter *r) {
  const char *name = plumb_take_token(r);
  plumb_refuse_syntax(r, plumb_format(r->b->arena, "unsupported operator: %s", name));
}

// tensor.expand_shape %x [[0, 1]] [output_shape [...]] : type into type
static void rewrite_regrouping(plumb_rewriter *r) {
  plumb_print(&r->out, "\"std%s\"", strchr(plumb_take_token(r), '.'));
  const char *operand = plumb_take_token(r), *groups = plumb_take_group(r, "[");
  while (!plumb_take_if(r, ":")) plumb_skip_token(r);
  const char *from = plumb_take_type(r);
  plumb_take_expected(r, "into");
  const char *to = plumb_take_type(r);
  plumb_print(&r->out, "(%s) {reassociation = %s} : (%s) -> %s", operand, groups, from, to);
}

// tensor.from_elements %a, %b : tensor<2xindex>. MLIR would list a type for each element that the
// result claims, however few the operands are.
static void rewrite_elements(plumb_rewriter *r) {
  plumb_skip_token(r);
  const char *operands = plumb_next_character(r) == '%' ? plumb_take_list(r, plumb_take_token) : "";
  (void)plumb_take_group(r, "{");
  plumb_take_expected(r, ":");
  plumb_take_expected(r, "tensor");
  const char *shape = plumb_take_group(r, "<"), *element = shape + strspn(shape, "<0123456789x ");
  plumb_print(&r->out, "\"std.from_elements\"(%s) : (", operands);
  for (const char *at = operands; (at = strchr(at, '%')); at++)
    plumb_print(&r->out, "%s%.*s", at == operands ? "" : ", ", (int)strlen(element) - 1, element);
  plumb_print(&r->out, ") -> tensor%s", shape);
}

// MLIR would reject the attributes that these had in 2022. It no longer knows the dialect `std`.
static void hide_from_verifier(plumb_rewriter *r) {
  plumb_print(&r->out, "\"std%s", strchr(plumb_take_token(r), '.'));
}

// shape.concat %a, %b, which had no types.
static void rewrite_concat(plumb_rewriter *r) {
  plumb_take_expected(r, "shape.concat");
  plumb_print(&r->out, "shape.concat");
  plumb_print(&r->out, " %s", plumb_take_list(r, plumb_take_token));
  if (!plumb_next_is(r, ":")) plumb_print(&r->out, " : !shape.shape, !shape.shape -> !shape.shape");
}

const plumb_syntax_rule plumb_companion_syntax[] = {
    {"iree_input.", rewrite_iree},
    {"util.unfoldable_constant", rewrite_constant},
    {"util.func", rewrite_synonym},
    {"util.return", rewrite_synonym},
    {"util.call", plumb_rewrite_call},
    {"util.", rewrite_iree},
    {"arith.maxf", rewrite_synonym},
    {"arith.minf", rewrite_synonym},
    {"math.abs", rewrite_synonym},
    {"flow.tensor.constant", rewrite_constant},
    {"sdy.mesh", rewrite_mesh},
    {"sdy.manual_computation", refuse_collective},
    {"sdy.sharding_constraint", plumb_rewrite_hlo_operation},
    {"sdy.reshard", plumb_rewrite_hlo_operation},
    {"shape.concat", rewrite_concat},
    {"tensor.expand_shape", rewrite_regrouping},
    {"tensor.collapse_shape", rewrite_regrouping},
    {"\"tensor.expand_shape\"", hide_from_verifier},
    {"\"tensor.collapse_shape\"", hide_from_verifier},
    {"tensor.from_elements", rewrite_elements},
    {"\"tensor.from_elements\"", hide_from_verifier},
    {"\"cf.cond_br\"", hide_from_verifier},
    {NULL},
};
