// early_opsets.c: opsets 1 to 6, whose nodes are rewritten to the form of a later opset, so that no
// lowering needs to know them.
#include <string.h>
#include <strings.h>

#include "import/formulas/axes.h"
#include "import/formulas/sizes.h"
#include "import/onnx/node.h"

// The node owns its list of attributes, so an upgrade may change them.
static onnx_attribute *attribute(onnx_node *node, const char *name) {
  return (onnx_attribute *)plumb_find_attribute(&node->attributes, name);
}

static void remove_attribute(onnx_node *node, const char *name) {
  onnx_attribute *found = attribute(node, name);
  if (found) *found = node->attributes.items[--node->attributes.count];
}

static void add_floats(onnx_node *node, const char *name, size_t count, const float *values) {
  onnx_attribute added = {.name = name, .kind = count == 1 ? ONNX_FLOAT : ONNX_FLOATS};
  added.count = count;
  added.floats = plumb_arena_copy(node->b->arena, values, count * sizeof *values);
  PLUMB_PUSH(node->b->arena, node->attributes, added);
}

// A message about an operand quotes its name, so one that was an attribute takes that attribute's.
static void set_operand(onnx_node *node, size_t index, const char *name, MlirValue x) {
  plumb_arena *arena = node->b->arena;
  node->operands[index] = (onnx_value){.tensor = node->in[index] = x};
  if (index < node->input_count) return;
  onnx_source_node *source = plumb_arena_copy(arena, node->source, sizeof *source);
  source->inputs = (onnx_names){0};
  for (size_t i = 0; i <= index; i++) {
    const char *each = i < node->input_count ? node->source->inputs.items[i] : name;
    PLUMB_PUSH(arena, source->inputs, each);
  }
  node->source = source;
  node->input_count = index + 1;
}

// The second operand lay along the axes of the first from `axis` on, and without one along the
// last.
static void align_second_operand(plumb_builder *b, onnx_node *node) {
  plumb_attr_flag(node, "broadcast", false);
  int rank = plumb_rank_of(b, plumb_input_from_rank(node, 0, 0));
  MlirValue y = plumb_input_from_rank(node, 1, 0);
  int own = plumb_rank_of(b, y);
  if (attribute(node, "axis") && own < rank && !plumb_dim_is(plumb_count_of(b, y), 1)) {
    int axis = plumb_attr_axis(node, 0, rank);
    if (axis + own > rank)
      plumb_refuse(b, "an operand of rank %d cannot begin at axis %d of %d", own, axis, rank);
    node->operands[1].tensor = node->in[1] = plumb_insert_axes(b, y, own, rank - axis - own);
  }
  remove_attribute(node, "axis");
  remove_attribute(node, "broadcast");
}

// ONNX's version converter takes a node without is_test to be in test mode, as exporters meant it.
static void upgrade_batch_normalization(plumb_builder *b, onnx_node *node) {
  (void)b;
  if (!attribute(node, "is_test")) return;
  plumb_add_int_attr(node, "training_mode", !plumb_attr_int(node, "is_test", 1));
  remove_attribute(node, "is_test");
}

static void upgrade_dropout(plumb_builder *b, onnx_node *node) {
  if (!plumb_attr_int(node, "is_test", 1))
    set_operand(node, 2, "is_test", plumb_integer(b, PLUMB_BOOL, 1));
  remove_attribute(node, "is_test");
}

// The type was given by its name.
static void upgrade_cast(plumb_builder *b, onnx_node *node) {
  const onnx_attribute *to = attribute(node, "to");
  if (!to || to->kind != ONNX_STRING) return;
  const char *name = to->strings[0];
  int code = 1;
  while (strcasecmp(plumb_onnx_element(code)->name, name) != 0)
    if (plumb_onnx_element(++code) == plumb_onnx_element(0))
      plumb_refuse(b, "attribute 'to' is '%s', which names no type", name);
  remove_attribute(node, "to");
  plumb_add_int_attr(node, "to", code);
}

static void upgrade_concat(plumb_builder *b, onnx_node *node) {
  (void)b;
  if (!attribute(node, "axis")) plumb_add_int_attr(node, "axis", 1);
}

static void upgrade_pad(plumb_builder *b, onnx_node *node) {
  (void)b;
  onnx_attribute *pads = attribute(node, "paddings");
  if (pads && !attribute(node, "pads")) pads->name = "pads";
}

// A vector of slopes lay along the channels.
static void upgrade_prelu(plumb_builder *b, onnx_node *node) {
  int rank = plumb_rank_of(b, plumb_input_from_rank(node, 0, 0));
  if (rank > 2 && plumb_rank_of(b, plumb_input_from_rank(node, 1, 0)) == 1)
    node->operands[1].tensor = node->in[1] = plumb_along(b, node->in[1], 1, rank);
}

static void upgrade_reshape(plumb_builder *b, onnx_node *node) {
  (void)b;
  if (!attribute(node, "shape")) return;
  set_operand(node, 1, "shape", plumb_input_or_attr(node, 1, "shape"));
  remove_attribute(node, "shape");
}

// The defaults had only five digits.
static void upgrade_selu(plumb_builder *b, onnx_node *node) {
  (void)b;
  if (!attribute(node, "alpha")) add_floats(node, "alpha", 1, &(float){1.6732F});
  if (!attribute(node, "gamma")) add_floats(node, "gamma", 1, &(float){1.0507F});
}

// The sizes had the type of the data.
static void upgrade_split(plumb_builder *b, onnx_node *node) {
  if (node->in[1].ptr) set_operand(node, 1, "split", plumb_cast(b, node->in[1], PLUMB_I64));
}

// It repeated one axis, and took the count and the axis in the type of the data.
static void upgrade_tile(plumb_builder *b, onnx_node *node) {
  if (node->input_count != 3) return;
  int rank = plumb_rank_of(b, plumb_input_from_rank(node, 0, 1));
  MlirValue count = plumb_cast(b, plumb_scalar_input(node, 1), PLUMB_I64);
  MlirValue axis = plumb_cast(b, plumb_scalar_input(node, 2), PLUMB_I64);
  const plumb_dim *repeats = plumb_per_axis(b, count, axis, rank, 1, "tiles");
  set_operand(node, 1, "tiles", plumb_dims_list(b, rank, repeats));
  node->input_count = 2;
}

static void upgrade_upsample(plumb_builder *b, onnx_node *node) {
  (void)b;
  static const char *const linear[] = {"linear"};
  const onnx_attribute *mode = plumb_attr(node, "mode", ONNX_STRING);
  if (mode && !strcmp(mode->strings[0], "bilinear")) attribute(node, "mode")->strings = linear;
  if (!attribute(node, "height_scale") || !attribute(node, "width_scale") ||
      attribute(node, "scales"))
    return;
  float scales[] = {1, 1, (float)plumb_attr_float(node, "height_scale", 1),
                    (float)plumb_attr_float(node, "width_scale", 1)};
  add_floats(node, "scales", PLUMB_COUNT(scales), scales);
  remove_attribute(node, "height_scale");
  remove_attribute(node, "width_scale");
}

static const struct {
  const char *ops;  // Separated by spaces.
  int last_opset;
  void (*upgrade)(plumb_builder *b, onnx_node *node);
  const char *hint;  // An attribute that changes no result.
} upgrades[] = {
    {"Add And Div Equal Greater Less Mul Or Pow Sub Xor", 6, align_second_operand},
    {"BatchNormalization", 6, upgrade_batch_normalization},
    {"Cast", 5, upgrade_cast},
    {"Concat", 3, upgrade_concat},
    {"Dropout", 6, upgrade_dropout},
    {"GRU LSTM RNN", 6, .hint = "output_sequence"},
    {"Gemm", 6, .hint = "broadcast"},
    {"PRelu", 6, upgrade_prelu},
    {"Pad", 1, upgrade_pad},
    {"Reshape", 4, upgrade_reshape},
    {"Selu", 5, upgrade_selu},
    {"Split", 1, upgrade_split},
    {"Tile", 5, upgrade_tile},
    {"Upsample", 6, upgrade_upsample},
};

void plumb_upgrade_early_node(onnx_node *node) {
  if (node->opset > 6 || strchr(node->op->name, '.')) return;
  remove_attribute(node, "consumed_inputs");  // It said which inputs Caffe2 could overwrite.
  for (size_t i = 0; i < PLUMB_COUNT(upgrades); i++) {
    if (node->opset > upgrades[i].last_opset ||
        plumb_word_position(upgrades[i].ops, node->op->name) < 0)
      continue;
    if (upgrades[i].upgrade) upgrades[i].upgrade(node->b, node);
    else remove_attribute(node, upgrades[i].hint);
  }
}
