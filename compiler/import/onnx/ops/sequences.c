#include "import/onnx/ops/sequences.h"

#include "import/formulas/axes.h"
#include "import/formulas/indexing.h"
#include "import/formulas/sizes.h"
#include "import/onnx/ops/loops.h"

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

static plumb_dim length_of(plumb_builder *b, const onnx_container *sequence) {
  return sequence->stack.ptr ? plumb_size_of(b, sequence->stack, 0)
                             : plumb_dim_of(b, (int64_t)sequence->items.count);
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

// Whether the sequence is a list, and input `index` is left out or is known.
static bool is_static_position(const onnx_node *node, size_t index,
                               const onnx_container *sequence) {
  return !sequence->stack.ptr && (!node->in[index].ptr || known_position(node, index));
}

// The same as position_in, at run time.
static MlirValue position_in_stack(const onnx_node *node, size_t index, plumb_dim length,
                                   plumb_dim choices) {
  plumb_builder *b = node->b;
  plumb_require_at_least(b, choices, 1, "the length of the sequence");
  plumb_dim last = plumb_dim_plus(choices, -1);
  if (!node->in[index].ptr) return plumb_size(b, PLUMB_I64, last);
  plumb_dim position = plumb_bind(b, plumb_scalar_input(node, index), "position",
                                  (plumb_range){-PLUMB_MAX_DIMENSION, PLUMB_MAX_DIMENSION});
  plumb_require_at_least_size(b, position, plumb_dim_times(length, -1), "the position");
  plumb_require_at_most(b, position, last, "the position");
  plumb_dim is_negative = plumb_dim_less(position, plumb_dim_of(b, 0));
  return plumb_size(b, PLUMB_I64, plumb_dim_add(position, plumb_dim_mul(is_negative, length)));
}

// The item is appended, and then moved to its position.
static onnx_container insert_in_stack(plumb_builder *b, const onnx_node *node,
                                      const onnx_container *source) {
  onnx_container item = {0};
  append(b, &item, node->in[1]);
  onnx_container longer = plumb_concat_sequences(b, source, &item);
  if (!node->in[2].ptr) return longer;
  plumb_dim count = plumb_size_of(b, longer.stack, 0), length = plumb_dim_plus(count, -1);
  MlirValue position = position_in_stack(node, 2, length, count), each = plumb_iota(b, count);
  MlirValue is_after = plumb_cast(b, plumb_binary(b, PLUMB_LESS, position, each), PLUMB_I64);
  MlirValue is_new = plumb_binary(b, PLUMB_EQUAL, position, each);
  MlirValue last = plumb_size(b, PLUMB_I64, length);
  return plumb_take_items(b, &longer, plumb_select(b, is_new, last, plumb_sub(b, each, is_after)));
}

static MlirValue lower_insert(plumb_builder *b, const onnx_node *node) {
  const onnx_container *source = plumb_input_sequence(node, 0);
  onnx_container *result = plumb_output_sequence(node, 0);
  if (!is_static_position(node, 2, source)) {
    *result = insert_in_stack(b, node, source);
    return (MlirValue){0};
  }
  size_t position = position_in(node, 2, source, source->items.count + 1);
  append_range(b, result, source, 0, position);
  append(b, result, node->in[1]);
  append_range(b, result, source, position, source->items.count);
  return (MlirValue){0};
}

static onnx_container erase_in_stack(plumb_builder *b, const onnx_node *node,
                                     const onnx_container *source) {
  onnx_container stack = plumb_as_stack(b, source, 0);
  plumb_dim length = plumb_size_of(b, stack.stack, 0);
  MlirValue position = position_in_stack(node, 1, length, length);
  MlirValue each = plumb_iota(b, plumb_dim_max(plumb_dim_plus(length, -1), plumb_dim_of(b, 0)));
  MlirValue is_before = plumb_binary(b, PLUMB_LESS, each, position);
  MlirValue next = plumb_binary_with(b, PLUMB_ADD, each, 1);
  return plumb_take_items(b, &stack, plumb_select(b, is_before, each, next));
}

static MlirValue lower_erase(plumb_builder *b, const onnx_node *node) {
  const onnx_container *source = plumb_input_sequence(node, 0);
  onnx_container *result = plumb_output_sequence(node, 0);
  if (!is_static_position(node, 1, source)) {
    *result = erase_in_stack(b, node, source);
    return (MlirValue){0};
  }
  size_t position = position_in(node, 1, source, plumb_nonzero_length(b, source));
  append_range(b, result, source, 0, position);
  append_range(b, result, source, position + 1, source->items.count);
  return (MlirValue){0};
}

static MlirValue lower_at(plumb_builder *b, const onnx_node *node) {
  const onnx_container *sequence = plumb_input_sequence(node, 0);
  if (is_static_position(node, 1, sequence))
    return sequence->items.items[position_in(node, 1, sequence, sequence->items.count)];
  return plumb_item_at(b, sequence, plumb_scalar_input(node, 1));
}

static MlirValue lower_length(plumb_builder *b, const onnx_node *node) {
  return plumb_size(b, PLUMB_I64, length_of(b, plumb_input_sequence(node, 0)));
}

static MlirValue lower_concat(plumb_builder *b, const onnx_node *node) {
  const onnx_container *sequence = plumb_input_sequence(node, 0);
  bool new_axis = plumb_attr_flag(node, "new_axis", false);
  if (!new_axis && !sequence->stack.ptr)
    return plumb_lower_as(node, "Concat", plumb_nonzero_length(b, sequence), sequence->items.items)
        ->tensor;
  if (!new_axis)
    return plumb_concat_items(b, sequence,
                              plumb_attr_axis(node, 0, plumb_rank_of(b, sequence->stack) - 1));
  MlirValue stack = plumb_stack_sequence(b, sequence);
  return plumb_move_axis(b, stack, 0, plumb_attr_axis(node, 0, plumb_rank_of(b, stack)));
}

// The number of parts is dynamic, so they go in a stack.
static onnx_container split_by_dynamic_list(plumb_builder *b, MlirValue x, int axis,
                                            MlirValue sizes) {
  sizes = plumb_cast(b, sizes, PLUMB_I64);
  plumb_dim total = plumb_as_size(b, plumb_reduce(b, PLUMB_ADD, sizes, plumb_axis(0)), "total");
  plumb_require_equal(b, total, plumb_size_of(b, x, axis), "the sum of the parts");
  MlirValue smallest = plumb_reduce(b, PLUMB_MIN, sizes, plumb_axis(0));
  (void)plumb_as_size(b, plumb_binary_with(b, PLUMB_MIN, smallest, 0), "part");
  MlirValue largest = plumb_reduce(b, PLUMB_MAX, sizes, plumb_axis(0));
  plumb_dim width = plumb_as_size(b, plumb_binary_with(b, PLUMB_MAX, largest, 0), "part");
  MlirValue starts = plumb_sub(b, plumb_scan(b, PLUMB_ADD, sizes), sizes);
  return plumb_stack_of_parts(b, x, axis, starts, sizes, width);
}

static void split_by_sizes(plumb_builder *b, onnx_container *list, MlirValue x, int axis,
                           MlirValue sizes) {
  if (plumb_rank_of(b, sizes) == 1 && !plumb_dim_is_static(plumb_count_of(b, sizes))) {
    *list = split_by_dynamic_list(b, x, axis, sizes);
    return;
  }
  int count = plumb_list_length(b, sizes, "split");
  plumb_dim *ends = PLUMB_NEW(b->arena, plumb_dim, (size_t)count + 1);
  ends[0] = plumb_dim_of(b, 0);
  for (int i = 0; i < count; i++)
    ends[i + 1] = plumb_dim_add(ends[i], plumb_as_size(b, plumb_list_entry(b, sizes, i), "part"));
  plumb_require_equal(b, ends[count], plumb_size_of(b, x, axis), "the sum of the parts");
  for (int i = 0; i < count; i++)
    append(b, list, plumb_narrow(b, x, axis, ends[i], plumb_dim_sub(ends[i + 1], ends[i])));
}

// `count` parts in a stack. It is a view of x if the last is sure to be as long as the others.
static onnx_container split_into_stack(plumb_builder *b, MlirValue x, int axis, plumb_dim part,
                                       plumb_dim count, bool keeps_axis) {
  plumb_dim size = plumb_size_of(b, x, axis), remainder;
  plumb_dim sizes[] = {plumb_dim_divide(size, part, &remainder), part};
  if (plumb_dim_is(remainder, 0)) {
    MlirValue parts = plumb_reshape_axes(b, x, axis, axis + 1, 1 + keeps_axis, sizes);
    return (onnx_container){.stack = plumb_move_axis(b, parts, axis, 0)};
  }
  MlirValue step = plumb_size(b, PLUMB_I64, part);
  MlirValue starts = plumb_mul(b, plumb_iota(b, count), step);
  MlirValue left = plumb_sub(b, plumb_size(b, PLUMB_I64, size), starts);
  MlirValue lengths = plumb_binary(b, PLUMB_MIN, left, step);
  return plumb_stack_of_parts(b, x, axis, starts, lengths, plumb_dim_min(part, size));
}

static void split_evenly(plumb_builder *b, onnx_container *sequence, MlirValue x, int axis,
                         plumb_dim part, bool keeps_axis) {
  plumb_require_at_least(b, part, 1, "the size of a part");
  plumb_dim size = plumb_size_of(b, x, axis);
  plumb_dim count = plumb_dim_floor_div(plumb_dim_plus(plumb_dim_add(size, part), -1), part);
  if (!plumb_dim_is_static(count) || plumb_dim_value(count) > MAX_LIST_LENGTH) {
    *sequence = split_into_stack(b, x, axis, part, count, keeps_axis);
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
    const onnx_container *list = node->operands[i].container;
    arguments[i] = list ? (onnx_value){list->items.items[index]} : node->operands[i];
  }
  return arguments;
}

static MlirValue lower_map(plumb_builder *b, const onnx_node *node) {
  const onnx_graph *body = plumb_attr(node, "body", ONNX_GRAPH)->graph;
  if (body->outputs.count != node->output_count)
    plumb_refuse(b, "it and its body do not agree on the number of outputs");
  plumb_dim length = length_of(b, plumb_input_sequence(node, 0));
  bool has_stacks = false;
  for (size_t i = 0; i < node->input_count; i++) {
    if (node->in[i].ptr) continue;
    const onnx_container *sequence = plumb_input_sequence(node, i);
    plumb_require_equal(b, length_of(b, sequence), length, "the length of a sequence");
    has_stacks |= sequence->stack.ptr != NULL;
  }
  if (has_stacks) return plumb_map_in_loop(node, length);
  onnx_container **lists = PLUMB_NEW(b->arena, onnx_container *, node->output_count);
  for (size_t k = 0; k < node->output_count; k++) lists[k] = plumb_output_sequence(node, k);
  for (size_t i = 0; i < node->operands[0].container->items.count; i++) {
    onnx_paths *paths = plumb_lower_repetition(node, body, i, map_arguments(b, node, i));
    const onnx_value *results = plumb_close_paths(b, paths, body);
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
