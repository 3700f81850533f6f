// recurrent.c: RNN, GRU and LSTM. Each is one loop over time for each direction. The matmul with
// the input does not depend on the state, so it is taken for all steps at once, before the loop.
#include "import/formulas/axes.h"
#include "import/formulas/matmul.h"
#include "import/onnx/ops.h"
#include "import/onnx/ops/activations.h"
#include "ir/tensor/assertions.h"

enum {
  X,
  W,
  R,
  BIAS,
  LENGTHS,
  INITIAL_H,
  INITIAL_C,
  PEEPHOLES,
  W_SCALE,
  R_SCALE = W_SCALE + 2
};  // The inputs.

// The right operand of a matmul. In ONNX Runtime's quantised LSTM it also has a scale and a zero
// point.
typedef struct matrix {
  MlirValue elements, scale, zero;
} matrix;

static MlirValue multiply(const onnx_node *node, MlirValue x, matrix m) {
  if (!m.scale.ptr) return plumb_matmul(node->b, x, m.elements);
  MlirValue operands[] = {x, m.elements, m.scale, m.zero};
  return plumb_lower_as(node, "com.microsoft.DynamicQuantizeMatMul", PLUMB_COUNT(operands),
                        operands)
      ->tensor;
}

// The recurrent weights and the activations of one direction of an RNN, a GRU or an LSTM.
typedef struct cell {
  const onnx_node *node;
  plumb_dim hidden;
  matrix weights;       // [hidden, gates * hidden].
  MlirValue bias;       // Of the state's matmul, if that cannot be added beforehand; else null.
  MlirValue peepholes;  // Or null.
  const onnx_activation *activations;
} cell;

// `count` gates of the last axis, from `first`.
static MlirValue gates(plumb_builder *b, const cell *c, MlirValue x, int first, int count) {
  return plumb_narrow(b, x, plumb_rank_of(b, x) - 1, plumb_dim_times(c->hidden, first),
                      plumb_dim_times(c->hidden, count));
}

static MlirValue activate_unclipped(plumb_builder *b, const cell *c, int which, MlirValue x) {
  const onnx_activation *f = &c->activations[which];
  return f->apply(b, x, f->parameters[0], f->parameters[1]);
}

static MlirValue activate(plumb_builder *b, const cell *c, int which, MlirValue x) {
  const onnx_attribute *clip = plumb_attr(c->node, "clip", ONNX_FLOAT);
  return activate_unclipped(b, c, which,
                            clip ? plumb_clamp(b, x, -clip->floats[0], clip->floats[0]) : x);
}

// A step takes the input's part of the gates, and replaces the state.
static void rnn_step(plumb_builder *b, const cell *c, MlirValue input, MlirValue *state) {
  state[0] = activate(b, c, 0, plumb_add(b, input, multiply(c->node, state[0], c->weights)));
}

// The gates are update, reset and candidate. `c->bias` is set for linear_before_reset.
static void gru_step(plumb_builder *b, const cell *c, MlirValue input, MlirValue *state) {
  MlirValue h = state[0],
            product = plumb_matmul(b, h, gates(b, c, c->weights.elements, 0, c->bias.ptr ? 3 : 2));
  MlirValue opened[2];
  for (int i = 0; i < 2; i++) {
    MlirValue recurrent = gates(b, c, product, i, 1);
    opened[i] = activate(b, c, 0, plumb_add(b, gates(b, c, input, i, 1), recurrent));
  }
  MlirValue remembered;
  if (c->bias.ptr) {
    remembered = plumb_mul(b, opened[1], plumb_add(b, gates(b, c, product, 2, 1), c->bias));
  } else {
    MlirValue reset = plumb_mul(b, opened[1], h);
    remembered = plumb_matmul(b, reset, gates(b, c, c->weights.elements, 2, 1));
  }
  MlirValue candidate = activate(b, c, 1, plumb_add(b, gates(b, c, input, 2, 1), remembered));
  MlirValue fresh = plumb_mul(b, plumb_binary_from(b, PLUMB_SUB, 1, opened[0]), candidate);
  state[0] = plumb_add(b, fresh, plumb_mul(b, opened[0], h));
}

static MlirValue lstm_gate(plumb_builder *b, const cell *c, MlirValue preactivations, int gate,
                           MlirValue memory) {
  MlirValue x = gates(b, c, preactivations, gate, 1);
  if (c->peepholes.ptr)
    x = plumb_add(b, x, plumb_mul(b, gates(b, c, c->peepholes, gate, 1), memory));
  return activate(b, c, 0, x);
}

// The gates are input, output, forget and candidate.
static void lstm_step(plumb_builder *b, const cell *c, MlirValue input, MlirValue *state) {
  MlirValue preactivations = plumb_add(b, input, multiply(c->node, state[0], c->weights));
  MlirValue admit = lstm_gate(b, c, preactivations, 0, state[1]);
  MlirValue keep = plumb_attr_flag(c->node, "input_forget", false)
                       ? plumb_binary_from(b, PLUMB_SUB, 1, admit)
                       : lstm_gate(b, c, preactivations, 2, state[1]);
  MlirValue fresh = plumb_mul(b, admit, activate(b, c, 1, gates(b, c, preactivations, 3, 1)));
  state[1] = plumb_add(b, plumb_mul(b, keep, state[1]), fresh);
  MlirValue emit = lstm_gate(b, c, preactivations, 1, state[1]);
  state[0] = plumb_mul(b, emit, activate_unclipped(b, c, 2, state[1]));
}

enum { RNN, GRU, LSTM };
typedef struct cell_kind {
  void (*step)(plumb_builder *b, const cell *c, MlirValue input, MlirValue *state);
  int gate_count, state_count, activation_count;
  const char *activations[3];
} cell_kind;
static const cell_kind kinds[] = {
    [RNN] = {rnn_step, 1, 1, 1, {"Tanh"}},
    [GRU] = {gru_step, 3, 1, 2, {"Sigmoid", "Tanh"}},
    [LSTM] = {lstm_step, 4, 2, 3, {"Sigmoid", "Tanh", "Tanh"}},
};

// Each list of parameters is used up in order, by the activations that take one.
static const onnx_activation *read_activations(const onnx_node *node, const cell_kind *kind,
                                               int directions) {
  size_t count = (size_t)directions * (size_t)kind->activation_count, used[2] = {0};
  const onnx_attribute *names = plumb_attr(node, "activations", ONNX_STRINGS);
  if (names && names->count < count) plumb_refuse(node->b, "it needs %zu activations", count);
  const onnx_attribute *lists[] = {plumb_attr(node, "activation_alpha", ONNX_FLOATS),
                                   plumb_attr(node, "activation_beta", ONNX_FLOATS)};
  onnx_activation *all = PLUMB_NEW(node->b->arena, onnx_activation, count);
  for (size_t i = 0; i < count; i++) {
    all[i] = plumb_onnx_activation(
        node->b, names ? names->strings[i] : kind->activations[i % (size_t)kind->activation_count]);
    for (int k = 0; k < 2; k++)
      if (k < all[i].parameter_count && lists[k] && used[k] < lists[k]->count)
        all[i].parameters[k] = lists[k]->floats[used[k]++];
  }
  return all;
}

// What all directions share. Time and direction come before the batch, whatever the node's layout.
typedef struct layer {
  const onnx_node *node;
  const cell_kind *kind;
  bool batch_first;
  MlirValue x, lengths;  // The lengths are [batch, 1], or null.
  plumb_dim directions, batch, hidden;
  bool is_quantized;
} layer;

// One direction's part of input `index`, which must be [directions, rows, columns], or without
// columns. Zeros if the input is left out.
static MlirValue part_of(plumb_builder *b, const layer *l, size_t index, int direction,
                         plumb_dim rows, plumb_dim columns) {
  plumb_shape shape = {columns ? 3 : 2, {l->directions, rows, columns}};
  MlirValue x = l->node->in[index];
  if (!x.ptr)
    return plumb_at(b, plumb_full(b, plumb_type_of(b, l->x), 0, &shape), 0, plumb_dim_of(b, 0));
  if (l->batch_first && (index == INITIAL_H || index == INITIAL_C))
    x = plumb_move_axis(b, plumb_input_of_rank(l->node, index, 3), 1, 0);
  const char *name = plumb_format(b->arena, "input '%s'", l->node->source->inputs.items[index]);
  return plumb_at(b, plumb_expect_shape(b, x, &shape, name), 0, plumb_dim_of(b, direction));
}

static MlirValue parameter_of(plumb_builder *b, const layer *l, size_t index, int direction) {
  plumb_needed_input(l->node, index);
  bool is_by_column = plumb_rank_of(b, l->node->in[index]) > 1;
  plumb_shape shape = {1 + is_by_column,
                       {l->directions, plumb_dim_times(l->hidden, l->kind->gate_count)}};
  return plumb_at(b, plumb_input_of_shape(l->node, index, &shape), 0, plumb_dim_of(b, direction));
}

// One direction's W or R, as [K, gates * hidden].
static matrix matrix_of(plumb_builder *b, const layer *l, size_t index, int direction,
                        plumb_dim k_size) {
  plumb_dim width = plumb_dim_times(l->hidden, l->kind->gate_count);
  if (!l->is_quantized)
    return (matrix){plumb_swap_last_axes(b, part_of(b, l, index, direction, width, k_size))};
  matrix m = {part_of(b, l, index, direction, k_size, width)};
  size_t scale = index == W ? W_SCALE : R_SCALE;
  m.scale = parameter_of(b, l, scale, direction);
  m.zero = parameter_of(b, l, scale + 1, direction);
  return m;
}

// [time, batch, gates * hidden], with all of the bias that can be added now. Any rest goes to `c`.
static MlirValue project_input(plumb_builder *b, const layer *l, int direction, cell *c) {
  int count = l->kind->gate_count;
  plumb_dim width = plumb_dim_times(l->hidden, count);
  MlirValue product =
      multiply(l->node, l->x, matrix_of(b, l, W, direction, plumb_size_of(b, l->x, 2)));
  MlirValue biases = part_of(b, l, BIAS, direction, plumb_dim_times(width, 2), NULL);
  MlirValue early = gates(b, c, biases, count, count);
  if (plumb_attr_int(l->node, "linear_before_reset", 0)) {
    c->bias = gates(b, c, early, 2, 1);
    early = gates(b, c, early, 0, 2);
    early = plumb_pad_axis(b, early, 0, plumb_dim_of(b, 0), l->hidden, plumb_like(b, early, 0));
  }
  return plumb_add(b, product, plumb_add(b, gates(b, c, biases, 0, count), early));
}

// Leaves the output of every step, then the final states, in `results`. Past the length of its
// sequence, an entry of the batch keeps its state and gives zeros.
static void run_direction(plumb_builder *b, const layer *l, int direction, bool backward, cell c,
                          MlirValue *results) {
  int count = l->kind->state_count;
  MlirValue input = project_input(b, l, direction, &c), next[3];
  plumb_name_inner_value(l->node, plumb_format(b->arena, "projection%d", direction), input);
  for (int i = 0; i < count; i++)
    next[i] = part_of(b, l, INITIAL_H + (size_t)i, direction, l->batch, l->hidden);
  plumb_dim steps = plumb_size_of(b, l->x, 0);
  plumb_region loop = plumb_loop_begin(b, steps, false, (size_t)count, next);
  plumb_dim time = backward ? plumb_dim_sub(plumb_dim_plus(steps, -1), loop.counter) : loop.counter;
  for (int i = 0; i < count; i++) next[i] = loop.values[i];
  l->kind->step(b, &c, plumb_at(b, input, 0, time), next);
  next[count] = next[0];
  if (l->lengths.ptr) {
    MlirValue ended = plumb_binary_with_size(b, PLUMB_LESS_EQUAL, l->lengths, time);
    next[count] = plumb_replace_if(b, ended, 0, next[0]);
    for (int i = 0; i < count; i++) next[i] = plumb_select(b, ended, loop.values[i], next[i]);
  }
  for (int i = 0; i < count; i++)
    plumb_name_inner_value(
        l->node, plumb_format(b->arena, "%s%d", i ? "cell" : "hidden", direction), next[i]);
  plumb_loop_end(b, &loop, 1, next);
  results[0] = backward ? plumb_reverse(b, loop.values[count], 0) : loop.values[count];
  for (int i = 0; i < count; i++) {
    results[1 + i] = loop.values[i];
    if (l->lengths.ptr)
      results[1 + i] = plumb_keep_if(b, plumb_cast(b, l->lengths, PLUMB_BOOL), loop.values[i], 0);
  }
}

static layer read_layer(plumb_builder *b, const onnx_node *node, int directions) {
  layer l = {node, &kinds[node->op->variant], plumb_attr_flag(node, "layout", false),
             plumb_input_of_rank(node, X, 3)};
  if (l.batch_first) l.x = plumb_move_axis(b, l.x, 1, 0);
  l.directions = plumb_dim_of(b, directions);
  l.batch = plumb_size_of(b, l.x, 1);
  l.is_quantized = !plumb_is_float(plumb_type_of(b, node->in[R]));
  l.hidden = plumb_size_of(b, plumb_input_of_rank(node, R, 3), l.is_quantized ? 1 : 2);
  int64_t declared = plumb_attr_positive(node, "hidden_size", 0);
  if (declared)
    plumb_require_equal(b, l.hidden, plumb_dim_of(b, declared), "the hidden size of the weights");
  if (!node->in[LENGTHS].ptr) return l;
  MlirValue lengths =
      plumb_expect_shape(b, node->in[LENGTHS], &(plumb_shape){1, {l.batch}}, "the lengths");
  lengths = plumb_in_range(b, lengths, plumb_dim_of(b, 0), plumb_size_of(b, l.x, 0), "a length");
  l.lengths = plumb_along(b, lengths, 0, 2);
  return l;
}

static MlirValue lower_recurrent(plumb_builder *b, const onnx_node *node) {
  enum { FORWARD, REVERSE, BOTH };
  int way = plumb_attr_choice(node, "direction", "forward reverse bidirectional"),
      directions = way == BOTH ? 2 : 1;
  layer l = read_layer(b, node, directions);
  const onnx_activation *activations = read_activations(node, l.kind, directions);
  MlirValue results[2][3];
  for (int d = 0; d < directions; d++, activations += l.kind->activation_count) {
    cell c = {node, l.hidden, matrix_of(b, &l, R, d, l.hidden), .activations = activations};
    if (node->in[PEEPHOLES].ptr)
      c.peepholes = part_of(b, &l, PEEPHOLES, d, plumb_dim_times(l.hidden, 3), NULL);
    run_direction(b, &l, d, d || way == REVERSE, c, results[d]);
  }
  for (int i = 0; i <= l.kind->state_count; i++) {
    int axis = i ? 0 : 1;
    MlirValue parts[2];
    for (int d = 0; d < directions; d++) parts[d] = plumb_insert_axes(b, results[d][i], axis, 1);
    MlirValue joined = plumb_concat(b, (size_t)directions, parts, axis);
    node->out[i].tensor = l.batch_first ? plumb_move_axis(b, joined, axis + 1, 0) : joined;
  }
  return node->out[0].tensor;
}

#define RECURRENT_ATTRIBUTES \
  "activation_alpha activation_beta activations clip direction hidden_size layout"

const onnx_op plumb_onnx_recurrent[] = {
    {"GRU", lower_recurrent, "TTT|TiT", ONNX_REALS, RECURRENT_ATTRIBUTES " linear_before_reset",
     GRU, 1},
    {"LSTM", lower_recurrent, "TTT|TiTTT", ONNX_REALS, RECURRENT_ATTRIBUTES " input_forget", LSTM,
     2},
    {"RNN", lower_recurrent, "TTT|TiT", ONNX_REALS, RECURRENT_ATTRIBUTES, RNN, 1},
    {"com.microsoft.DynamicQuantizeLSTM", lower_recurrent, "Tii|TiTTTTiTi", ONNX_REALS,
     RECURRENT_ATTRIBUTES " input_forget", LSTM, 2},
    {NULL},
};
