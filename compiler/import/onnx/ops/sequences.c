#include "import/onnx/ops/sequences.h"

#include "import/formulas/axes.h"
#include "import/formulas/indexing.h"
#include "import/formulas/sizes.h"

enum { MAX_LIST_LENGTH = 4096 };

onnx_container *plumb_output_sequence(const onnx_node *node, size_t index) {
  onnx_container *sequence = PLUMB_NEW(node->b->arena, onnx_container, 1);
  node->out[index].container = sequence;
  return sequence;
}

const onnx_container *plumb_input_sequence(const onnx_node *node, size_t index) {
  const onnx_container *sequence = node->operands[index].container;
  if (!sequence || sequence->absent)
    plumb_refuse(node->b, "input '%s' must be a sequence", node->source->inputs.items[index]);
  return sequence;
}

const onnx_container *plumb_input_list(const onnx_node *node, size_t index) {
  const onnx_container *sequence = plumb_input_sequence(node, index);
  if (sequence->stack.ptr)
    plumb_unsupported(node->b, "the length of the sequence '%s' must be known at compile time",
                      node->source->inputs.items[index]);
  return sequence;
}

static size_t nonzero_length(plumb_builder *b, const onnx_container *list) {
  if (!list->items.count) plumb_refuse(b, "the sequence is empty");
  return list->items.count;
}

MlirValue plumb_stack_sequence(plumb_builder *b, const onnx_container *sequence) {
  if (sequence->stack.ptr) return sequence->stack;
  size_t count = nonzero_length(b, sequence);
  const MlirValue *items = sequence->items.items;
  MlirValue *rows = PLUMB_NEW(b->arena, MlirValue, count);
  for (size_t i = 0; i < count; i++) {
    rows[i] = plumb_expect_shape(b, items[i], plumb_shape_of(b, items[0]), "an item to be stacked");
    rows[i] = plumb_insert_axes(b, rows[i], 0, 1);
  }
  return plumb_concat(b, count, rows, 0);
}

static void append(plumb_builder *b, onnx_container *list, MlirValue x) {
  if (list->items.count && plumb_type_of(b, x) != plumb_type_of(b, list->items.items[0]))
    plumb_refuse(b, "the items of a sequence must have one type");
  PLUMB_PUSH(b->arena, list->items, x);
}

static void append_range(plumb_builder *b, onnx_container *list, const onnx_container *source,
                         size_t first, size_t end) {
  for (size_t i = first; i < end; i++) append(b, list, source->items.items[i]);
}

static const plumb_number *known_position(const onnx_node *node, size_t index) {
  return plumb_known_numbers(node->b,
                             plumb_cast(node->b, plumb_scalar_input(node, index), PLUMB_I64));
}

// Returns input `index` as a position in the list that is below `choices`. If the input is left
// out, it is the last of them.
static size_t position_in(const onnx_node *node, size_t index, const onnx_container *list,
                          size_t choices) {
  if (!node->in[index].ptr) return choices - 1;
  const plumb_number *known = known_position(node, index);
  if (!known) plumb_unsupported(node->b, "the position must be known at compile time");
  int64_t position = known->integer + (known->integer < 0 ? (int64_t)list->items.count : 0);
  if (position < 0 || position >= (int64_t)choices)
    plumb_refuse(node->b, "position %lld is out of range for a sequence of %zu",
                 (long long)known->integer, list->items.count);
  return (size_t)position;
}

static MlirValue lower_construct(plumb_builder *b, const onnx_node *node) {
  plumb_attr_type(node, "dtype", PLUMB_F32);  // The items will tell.
  onnx_container *list = plumb_output_sequence(node, 0);
  for (size_t i = 0; i < node->input_count; i++) append(b, list, node->in[i]);
  return (MlirValue){0};
}

static MlirValue lower_insert(plumb_builder *b, const onnx_node *node) {
  const onnx_container *source = plumb_input_list(node, 0);
  size_t position = position_in(node, 2, source, source->items.count + 1);
  onnx_container *list = plumb_output_sequence(node, 0);
  append_range(b, list, source, 0, position);
  append(b, list, node->in[1]);
  append_range(b, list, source, position, source->items.count);
  return (MlirValue){0};
}

static MlirValue lower_erase(plumb_builder *b, const onnx_node *node) {
  const onnx_container *source = plumb_input_list(node, 0);
  size_t position = position_in(node, 1, source, nonzero_length(b, source));
  onnx_container *list = plumb_output_sequence(node, 0);
  append_range(b, list, source, 0, position);
  append_range(b, list, source, position + 1, source->items.count);
  return (MlirValue){0};
}

static MlirValue lower_at(plumb_builder *b, const onnx_node *node) {
  const onnx_container *sequence = plumb_input_sequence(node, 0);
  if (!sequence->stack.ptr && known_position(node, 1))
    return sequence->items.items[position_in(node, 1, sequence, sequence->items.count)];
  MlirValue stack = plumb_stack_sequence(b, sequence);
  return plumb_take(b, stack, plumb_scalar_input(node, 1), 0);
}

static MlirValue lower_length(plumb_builder *b, const onnx_node *node) {
  const onnx_container *sequence = plumb_input_sequence(node, 0);
  if (sequence->stack.ptr) return plumb_size(b, PLUMB_I64, plumb_size_of(b, sequence->stack, 0));
  return plumb_integer(b, PLUMB_I64, (int64_t)sequence->items.count);
}

static MlirValue lower_concat(plumb_builder *b, const onnx_node *node) {
  const onnx_container *sequence = plumb_input_sequence(node, 0);
  bool new_axis = plumb_attr_flag(node, "new_axis", false);
  if (!new_axis && !sequence->stack.ptr)
    return plumb_lower_as(node, "Concat", nonzero_length(b, sequence), sequence->items.items)
        ->tensor;
  MlirValue stack = plumb_stack_sequence(b, sequence);
  int axis = plumb_attr_axis(node, 0, plumb_rank_of(b, stack) - !new_axis);
  stack = plumb_move_axis(b, stack, 0, axis);
  return new_axis ? stack : plumb_merge_axes(b, stack, axis, axis + 2);
}

static void split_by_sizes(plumb_builder *b, onnx_container *list, MlirValue x, int axis,
                           MlirValue sizes) {
  int count = plumb_list_length(b, sizes, "split");
  plumb_dim *ends = PLUMB_NEW(b->arena, plumb_dim, (size_t)count + 1);
  ends[0] = plumb_dim_of(b, 0);
  for (int i = 0; i < count; i++)
    ends[i + 1] = plumb_dim_add(ends[i], plumb_as_size(b, plumb_list_entry(b, sizes, i), "part"));
  plumb_require_equal(b, ends[count], plumb_size_of(b, x, axis), "the sum of the parts");
  for (int i = 0; i < count; i++)
    append(b, list, plumb_narrow(b, x, axis, ends[i], plumb_dim_sub(ends[i + 1], ends[i])));
}

// Only a list can have a last part that is shorter than the others.
static void split_evenly(plumb_builder *b, onnx_container *sequence, MlirValue x, int axis,
                         plumb_dim part, bool keeps_axis) {
  plumb_require_at_least(b, part, 1, "the size of a part");
  plumb_dim size = plumb_size_of(b, x, axis);
  plumb_dim count = plumb_dim_floor_div(plumb_dim_plus(plumb_dim_add(size, part), -1), part);
  if (!plumb_dim_is_static(count) || plumb_dim_value(count) > MAX_LIST_LENGTH) {
    plumb_dim sizes[] = {plumb_require_quotient(b, size, part, "the split dimension"), part};
    sequence->stack = plumb_move_axis(
        b, plumb_reshape_axes(b, x, axis, axis + 1, 1 + keeps_axis, sizes), axis, 0);
    return;
  }
  for (int64_t i = 0; i < plumb_dim_value(count); i++) {
    plumb_dim start = plumb_dim_times(part, i),
              length = plumb_dim_min(part, plumb_dim_sub(size, start));
    append(b, sequence,
           keeps_axis ? plumb_narrow(b, x, axis, start, length) : plumb_at(b, x, axis, start));
  }
}

static MlirValue lower_split(plumb_builder *b, const onnx_node *node) {
  MlirValue x = node->in[0], split = node->in[1];
  int axis = plumb_attr_axis(node, 0, plumb_rank_of(b, x));
  onnx_container *sequence = plumb_output_sequence(node, 0);
  if (!split.ptr)
    split_evenly(b, sequence, x, axis, plumb_dim_of(b, 1), plumb_attr_flag(node, "keepdims", true));
  else if (plumb_rank_of(b, split)) split_by_sizes(b, sequence, x, axis, split);
  else split_evenly(b, sequence, x, axis, plumb_as_size(b, split, "part"), true);
  return (MlirValue){0};
}

// Item `index` of each sequence among the inputs, and the other inputs whole.
static onnx_value *map_arguments(plumb_builder *b, const onnx_node *node, size_t index) {
  onnx_value *arguments = PLUMB_NEW(b->arena, onnx_value, node->input_count);
  for (size_t i = 0; i < node->input_count; i++) {
    const onnx_container *list = node->in[i].ptr ? NULL : plumb_input_list(node, i);
    if (list && list->items.count != plumb_input_list(node, 0)->items.count)
      plumb_refuse(b, "the sequences must have one length");
    arguments[i] = list ? (onnx_value){list->items.items[index]} : node->operands[i];
  }
  return arguments;
}

static MlirValue lower_map(plumb_builder *b, const onnx_node *node) {
  const onnx_graph *body = plumb_attr(node, "body", ONNX_GRAPH)->graph;
  if (body->outputs.count != node->output_count)
    plumb_refuse(b, "it and its body do not agree on the number of outputs");
  onnx_container **lists = PLUMB_NEW(b->arena, onnx_container *, node->output_count);
  for (size_t k = 0; k < node->output_count; k++) lists[k] = plumb_output_sequence(node, k);
  for (size_t i = 0; i < plumb_input_list(node, 0)->items.count; i++) {
    const onnx_value *results = plumb_lower_repetition(node, body, i, map_arguments(b, node, i));
    for (size_t k = 0; k < node->output_count; k++) {
      if (results[k].container || results[k].narrow)
        plumb_unsupported(b, "its body must give plain tensors");
      append(b, lists[k], results[k].tensor);
    }
  }
  return (MlirValue){0};
}

static bool is_present(onnx_value value) {
  return value.tensor.ptr || (value.container && !value.container->absent);
}

static MlirValue lower_optional(plumb_builder *b, const onnx_node *node) {
  (void)b;
  if (node->input_count) node->out[0] = node->operands[0];
  else plumb_output_sequence(node, 0)->absent = true;
  return node->in[0];
}

static MlirValue lower_has_element(plumb_builder *b, const onnx_node *node) {
  return plumb_integer(b, PLUMB_BOOL, is_present(node->operands[0]));
}

static MlirValue lower_get_element(plumb_builder *b, const onnx_node *node) {
  if (!is_present(node->operands[0])) plumb_refuse(b, "the optional is empty");
  return lower_optional(b, node);
}

const onnx_op plumb_onnx_sequences[] = {
    {"ConcatFromSequence", lower_concat, "v", 0, "axis! new_axis"},
    {"Optional", lower_optional, "|v", 0, "type"},
    {"OptionalGetElement", lower_get_element, "v"},
    {"OptionalHasElement", lower_has_element, "|v"},
    {"SequenceAt", lower_at, "vi"},
    {"SequenceConstruct", lower_construct, "T*", ONNX_PLAIN},
    {"SequenceEmpty", lower_construct, "", 0, "dtype"},
    {"SequenceErase", lower_erase, "v|i"},
    {"SequenceInsert", lower_insert, "vT|i", ONNX_PLAIN},
    {"SequenceLength", lower_length, "v"},
    {"SequenceMap", lower_map, "v*", 0, "body!", .more_outputs = ONNX_VARIADIC},
    {"SplitToSequence", lower_split, "T|i", ONNX_PLAIN, "axis keepdims"},
    {NULL},
};
