// float_model.c: rewrites a copy of the model so that its quantised tensors are floats, in units of
// their step. The reference then shows each to an observer, which rounds, saturates or moves its
// elements as the run's variant says.
//
//   quantize(x, scale, zero_point)                x / scale + zero_point           observed
//   an integer operation on such values           the same operation on floats
//   dequantize or subtract_zero_point of weights  values - zero_point              observed
#include "diagnose/float_model.h"

#include <math.h>

#include "ir/shape/versions.h"
#include "ir/tensor/dequantize.h"
#include "ir/tensor/quantize.h"

// How many operations may lie between a quantised tensor and the matmul that reads it.
enum { MAX_STEPS_TO_LAYER = 12 };
#define RELU6_LIMIT 6.0
// The RMS of an error that is uniform within half a step of zero.
#define UNIFORM_ERROR 0.288675

typedef struct error_sums {
  double signal, error, count, saturated;  // The first two are sums of squares.
} error_sums;

typedef struct plumb_quantized_tensor {
  const char *layer, *quantizer;  // Nodes. Weights have no quantiser.
  bool is_weights;
  double low, high;  // The range of the activations' type.
  bool is_static;    // Their scale is stored, and not computed at run time.
  bool is_relu6;     // The upper end of that range is the model's own limit.
  error_sums sums;   // Of the latest run.
} quantized_tensor;

// ---- The rewrite ----

typedef struct rewriter {
  plumb_float_model *model;
  plumb_table floats;  // For an integer value that comes from quantised ones: the same in f32.
  plumb_table stored;  // The values whose elements all come from constants.
} rewriter;

static bool is_stored(rewriter *w, MlirValue x) {
  return *plumb_table_at_pointer(&w->stored, x.ptr);
}

static MlirValue float_of(rewriter *w, MlirValue x) {
  return (MlirValue){*plumb_table_at_pointer(&w->floats, x.ptr)};
}

static void set_float(rewriter *w, MlirOperation op, MlirValue y) {
  *plumb_table_at_pointer(&w->floats, plumb_result(op).ptr) = (void *)y.ptr;
}

// Nothing is erased until the end, since the tables are keyed by address.
static void replace(plumb_builder *b, MlirOperation op, MlirValue y) {
  plumb_set_origin(b, y, plumb_get_origin(b, plumb_result(op)));
  mlirValueReplaceAllUsesOfWith(plumb_result(op), y);
}

static bool is_narrow_integer(plumb_builder *b, MlirValue x) {
  plumb_type type = plumb_type_of(b, x);
  return (plumb_type_kind(type) & PLUMB_INTEGERS) && plumb_is_narrow_type(type);
}

// The node of the matmul or convolution that reads op's result, or else op's own.
static const char *reading_layer(plumb_builder *b, MlirOperation op) {
  MlirOperation user = op;
  for (int step = 0; step < MAX_STEPS_TO_LAYER && mlirOperationGetNumResults(user) == 1; step++) {
    MlirOpOperand use = mlirValueGetFirstUse(plumb_result(user));
    if (!use.ptr) break;
    user = mlirOpOperandGetOwner(use);
    plumb_op_kind kind = plumb_kind_of(b, user);
    if (kind == PLUMB_OP_CONTRACT || kind == PLUMB_OP_CONV) return plumb_node_of(b, user);
    if (kind == PLUMB_OP_QUANTIZE || kind == PLUMB_OP_REDUCE) break;
  }
  return plumb_node_of(b, op);
}

// The reference shows only values that have names.
static void observe_value(plumb_builder *b, rewriter *w, MlirValue x, quantized_tensor tensor) {
  plumb_name_value(b, x, plumb_format(b->arena, "(quantised %zu)", w->model->tensors.count));
  quantized_tensor *kept = plumb_arena_copy(b->arena, &tensor, sizeof tensor);
  *plumb_table_at_string(&w->model->by_name, plumb_get_origin(b, x).name) = kept;
  PLUMB_PUSH(b->arena, w->model->tensors, kept);
  *(tensor.is_weights ? &w->model->has_weights : &w->model->has_activations) = true;
}

// It is never folded, so that it is computed in each run.
static MlirValue with_zero_point(plumb_builder *b, plumb_fn fn, MlirValue x, MlirValue zero_point) {
  MlirValue operands[2];
  operands[0] = plumb_cast(b, x, PLUMB_F32);
  operands[1] = plumb_cast(b, zero_point, PLUMB_F32);
  MlirOperation op = plumb_create_elementwise(b, PLUMB_OP_MAP, 2, operands, PLUMB_F32);
  plumb_set_fn(op, fn);
  return plumb_result(op);
}

// Quantisers drop a ReLU6, and leave its work to the saturation.
static bool saturates_at_six(plumb_builder *b, plumb_quantizer q, double high) {
  plumb_number scale, zero_point;
  return plumb_known_splat(b, q.scale, &scale) && plumb_known_splat(b, q.zero_point, &zero_point) &&
         fabs((high - zero_point.real) * scale.real - RELU6_LIMIT) < scale.real;
}

// A scale that is computed at run time serves the layer that reads the values. A stored one was
// calibrated for the layer that writes them.
static void rewrite_quantize(plumb_builder *b, rewriter *w, MlirOperation op) {
  plumb_quantizer q = plumb_quantizer_of(b, op);
  plumb_type type = plumb_type_of(b, plumb_result(op));
  MlirOperation writer = plumb_producer(plumb_strip_views(b, q.source));
  bool is_static = is_stored(w, q.scale);
  bool is_written = is_static && plumb_kind_of(b, writer) != PLUMB_OP_INPUT;
  quantized_tensor tensor = {
      .layer = is_written ? plumb_node_of(b, writer) : NULL,
      .quantizer = plumb_node_of(b, op),
      .is_static = is_static,
      .low = (double)(q.limits ? q.limits->low : plumb_identity(PLUMB_MAX, type).integer),
      .high = (double)(q.limits ? q.limits->high : plumb_identity(PLUMB_MIN, type).integer)};
  if (!tensor.layer) tensor.layer = is_static ? tensor.quantizer : reading_layer(b, op);
  tensor.is_relu6 = saturates_at_six(b, q, tensor.high);
  MlirValue y = with_zero_point(b, PLUMB_ADD, plumb_div(b, q.source, q.scale), q.zero_point);
  observe_value(b, w, y, tensor);
  set_float(w, op, y);
}

// Operand 0 of op less operand 1, or a null value if those values are not quantised.
static MlirValue less_zero_point(plumb_builder *b, rewriter *w, MlirOperation op) {
  MlirValue values = plumb_operand(op, 0), known = float_of(w, values);
  if (!known.ptr && !(is_stored(w, values) && is_narrow_integer(b, values))) return known;
  MlirValue y = with_zero_point(b, PLUMB_SUB, known.ptr ? known : values, plumb_operand(op, 1));
  if (!known.ptr)
    observe_value(b, w, y, (quantized_tensor){.layer = reading_layer(b, op), .is_weights = true});
  return y;
}

static void rewrite_dequantize(plumb_builder *b, rewriter *w, MlirOperation op) {
  MlirValue y = less_zero_point(b, w, op);
  if (!y.ptr) return;
  y = plumb_mul(b, y, plumb_operand(op, PLUMB_SCALE));
  if (!plumb_is_splat_of(b, plumb_operand(op, PLUMB_OFFSET), 0))
    y = plumb_add(b, y, plumb_operand(op, PLUMB_OFFSET));
  replace(b, op, plumb_cast(b, y, plumb_type_of(b, plumb_result(op))));
}

static bool is_map(plumb_builder *b, MlirOperation op, plumb_fn fn) {
  return plumb_kind_of(b, op) == PLUMB_OP_MAP && plumb_get_fn(b, op) == fn;
}

// Weights may also be dequantised by a cast, a subtraction if they have a zero point, and a
// product.
static void rewrite_cast(plumb_builder *b, rewriter *w, MlirOperation op) {
  MlirValue x = plumb_operand(op, 0), y = plumb_result(op), known = float_of(w, x);
  plumb_type type = plumb_type_of(b, y);
  if (known.ptr && plumb_is_float(type)) replace(b, op, plumb_cast(b, known, type));
  else if (known.ptr && type != PLUMB_BOOL) set_float(w, op, known);
  if (known.ptr || !plumb_is_float(type) || !is_stored(w, x) || !is_narrow_integer(b, x)) return;
  MlirOperation user = plumb_only_user(y);
  if (is_map(b, user, PLUMB_SUB) && plumb_operand(user, 0).ptr == y.ptr) y = plumb_result(user);
  if (is_map(b, plumb_only_user(y), PLUMB_MUL))
    observe_value(b, w, y, (quantized_tensor){.layer = reading_layer(b, op), .is_weights = true});
}

// How many of op's first operands it treats as floats would be treated. The others are indices.
static size_t linear_operands(plumb_builder *b, MlirOperation op) {
  switch (plumb_kind_of(b, op)) {
    case PLUMB_OP_GATHER: return 1;
    case PLUMB_OP_VIEW:
    case PLUMB_OP_PAD:
    case PLUMB_OP_CONCAT:
    case PLUMB_OP_CONTRACT:
    case PLUMB_OP_CONV: return plumb_operand_count(op);
    case PLUMB_OP_MAP:
    case PLUMB_OP_REDUCE: {
      plumb_fn fn = plumb_get_fn(b, op);
      bool is_arithmetic = fn == PLUMB_ADD || fn == PLUMB_SUB || fn == PLUMB_MUL ||
                           fn == PLUMB_MIN || fn == PLUMB_MAX;
      return is_arithmetic ? plumb_operand_count(op) : 0;
    }
    default: return 0;
  }
}

static void rewrite_linear(plumb_builder *b, rewriter *w, MlirOperation op) {
  size_t count = plumb_operand_count(op), linear = linear_operands(b, op);
  bool reads_floats = false;
  for (size_t i = 0; i < linear; i++) reads_floats |= float_of(w, plumb_operand(op, i)).ptr != NULL;
  if (!reads_floats) return;
  MlirValue *operands = PLUMB_NEW(b->arena, MlirValue, count);
  for (size_t i = 0; i < count; i++) {
    MlirValue x = operands[i] = plumb_operand(op, i);
    if (i < linear) operands[i] = float_of(w, x).ptr ? float_of(w, x) : plumb_cast(b, x, PLUMB_F32);
  }
  const plumb_shape *shape = plumb_shape_of(b, plumb_result(op));
  set_float(w, op, plumb_result(plumb_clone_as(b, op, operands, PLUMB_F32, shape)));
}

static void note_stored(plumb_builder *b, MlirOperation op, void *user) {
  rewriter *w = user;
  plumb_op_kind kind = plumb_kind_of(b, op);
  bool stored = kind == PLUMB_OP_CONSTANT || kind == PLUMB_OP_VIEW || kind == PLUMB_OP_GATHER ||
                kind == PLUMB_OP_MAP || kind == PLUMB_OP_CONCAT;
  size_t count = kind == PLUMB_OP_GATHER ? 1 : plumb_operand_count(op);
  for (size_t i = 0; stored && i < count; i++) stored = is_stored(w, plumb_operand(op, i));
  if (stored) *plumb_table_at_pointer(&w->stored, plumb_result(op).ptr) = w;
}

static void rewrite(plumb_builder *b, MlirOperation op, void *user) {
  rewriter *w = user;
  plumb_op_kind kind = plumb_kind_of(b, op);
  if (kind == PLUMB_OP_QUANTIZE && is_narrow_integer(b, plumb_result(op)))
    rewrite_quantize(b, w, op);
  else if (kind == PLUMB_OP_DEQUANTIZE) rewrite_dequantize(b, w, op);
  else if (kind == PLUMB_OP_SUBTRACT_ZERO_POINT) set_float(w, op, less_zero_point(b, w, op));
  else if (is_map(b, op, PLUMB_CAST)) rewrite_cast(b, w, op);
  else rewrite_linear(b, w, op);
}

plumb_float_model plumb_build_float_model(plumb_session *session) {
  plumb_builder *b = session->b;
  plumb_table empty = {.arena = session->arena};
  MlirOperation function = plumb_copy_function(session);
  plumb_adopt_state(session, function);
  plumb_float_model model = {.function = plumb_version_for(b, function, session->request.inputs),
                             .by_name = empty};
  rewriter w = {.model = &model, .floats = empty, .stored = empty};
  plumb_walk(b, model.function, note_stored, &w);
  plumb_walk(b, model.function, rewrite, &w);
  plumb_erase_unused(b, model.function);
  plumb_decompose_dequantize(b, model.function);
  b->loc = mlirLocationUnknownGet(b->context);
  return model;
}

// ---- Runs ----

typedef struct float_run {
  plumb_float_model *model;
  plumb_float_variant variant;
  bool clips;
} float_run;

// One tensor in one run. Its elements are dense.
typedef struct adjustment {
  const float_run *run;
  const quantized_tensor *tensor;
  plumb_number *values;
  ref_array zero_point;
  uint64_t seed;
  int64_t row_length, columns;
  const bool *live_rows, *live_columns;
  error_sums pieces[REF_MAX_PIECES];
} adjustment;

// A static quantiser whose zero point is the lowest value stands for a ReLU too, so that limit
// stays.
static void adjust_activations(void *shared, ref_range piece) {
  adjustment *p = shared;
  const quantized_tensor t = *p->tensor;
  const plumb_float_variant variant = p->run->variant;
  ref_cursor cursor = plumb_cursor_at(&p->zero_point, piece.first);
  bool clips = p->run->clips;
  double own_high = t.is_relu6 || clips ? t.high : INFINITY;
  error_sums sums = {.count = (double)(piece.end - piece.first)};
  for (int64_t first = piece.first; first < piece.end; first += REF_CHUNK) {
    plumb_number zero_points[REF_CHUNK], *values = p->values + first;
    int64_t count = plumb_min_i64(piece.end - first, REF_CHUNK);
    plumb_read_next(&cursor, count, zero_points, NULL);
    for (int64_t i = 0; i < count; i++) {
      double x = values[i].real;
      x = x < t.low && ((t.is_static && zero_points[i].real == t.low) || clips) ? t.low : x;
      values[i].real = x > own_high ? own_high : x;
    }
    for (int64_t i = 0; variant.saturates && i < count; i++) {
      double x = values[i].real, y = x < t.low ? t.low : x > t.high ? t.high : x;
      values[i].real = y = variant.rounds ? rint(y) : y;
      if (!isfinite(x)) continue;
      sums.signal += (x - zero_points[i].real) * (x - zero_points[i].real);
      sums.error += (y - x) * (y - x);
      sums.saturated += fabs(y - x) > 1;
    }
  }
  p->pieces[piece.index] = sums;
}

static void adjust_weights(void *shared, ref_range piece) {
  adjustment *p = shared;
  error_sums sums = {.count = (double)(piece.end - piece.first)};
  sums.error = sums.count * UNIFORM_ERROR * UNIFORM_ERROR;
  int64_t row = piece.first / p->row_length, in_row = piece.first % p->row_length;
  for (int64_t i = piece.first, column = i % p->columns; i < piece.end; i++) {
    sums.signal += p->values[i].real * p->values[i].real;
    if (!p->seed) continue;
    if (p->live_rows[row] && p->live_columns[column])
      p->values[i].real += plumb_uniform(p->seed + (uint64_t)i);
    if (++column == p->columns) column = 0;
    if (++in_row == p->row_length) in_row = 0, row++;
  }
  p->pieces[piece.index] = sums;
}

// A channel of zeros has an arbitrary scale, so its weights are not moved. Channels lie along the
// first axis or the last.
static void find_live_channels(plumb_arena *arena, adjustment *p, int64_t count) {
  bool *rows = PLUMB_NEW(arena, bool, (size_t)(count / p->row_length));
  bool *columns = PLUMB_NEW(arena, bool, (size_t)p->columns);
  for (int64_t first = 0; first < count; first += p->columns) {
    bool is_live = false;
    for (int64_t i = 0; i < p->columns; i++) {
      bool is_set = p->values[first + i].real != 0;
      is_live |= is_set;
      columns[i] |= is_set;
    }
    rows[first / p->row_length] |= is_live;
  }
  p->live_rows = rows;
  p->live_columns = columns;
}

static bool adjust(void *user, const ref_observation *observed) {
  float_run *run = user;
  quantized_tensor *tensor = *plumb_table_at_string(&run->model->by_name, observed->name);
  if (!tensor) return false;
  if (tensor->is_weights && !run->variant.seed && !run->variant.rounds) return true;
  const ref_array *x = &observed->array;
  int64_t count = plumb_array_count(x);
  adjustment p = {.run = run, .tensor = tensor, .values = x->store->numbers};
  plumb_arena scratch = {0};
  if (tensor->is_weights) {
    p.row_length = x->rank > 1 ? count / x->shape[0] : count;
    p.columns = x->rank == 2 ? x->shape[1] : p.row_length;
    if (run->variant.seed) {
      p.seed = ++run->variant.seed << 32;
      find_live_channels(&scratch, &p, count);
    }
  } else {
    p.zero_point = plumb_observed_operand(observed, 1);
  }
  int pieces =
      plumb_parallel_for(count, 2, tensor->is_weights ? adjust_weights : adjust_activations, &p);
  for (const error_sums *part = p.pieces; part < p.pieces + pieces; part++) {
    tensor->sums.signal += part->signal;
    tensor->sums.error += part->error;
    tensor->sums.count += part->count;
    tensor->sums.saturated += part->saturated;
  }
  plumb_arena_free(&scratch);
  return true;
}

static const plumb_tensor *run_variant(plumb_session *session, const char *stage, float_run run,
                                       plumb_sketches *sketches) {
  for (size_t i = 0; i < run.model->tensors.count; i++)
    run.model->tensors.items[i]->sums = (error_sums){0};
  run.variant.seed <<= 20;  // Each tensor takes the next one.
  plumb_emulation emulation = {.stage = stage,
                               .function = run.model->function,
                               .sketches = sketches,
                               .adjust = adjust,
                               .user = &run};
  return plumb_run_emulation(session, &emulation, NULL);
}

const plumb_tensor *plumb_run_float_model(plumb_session *session, plumb_float_model *model,
                                          plumb_float_variant variant, plumb_sketches *sketches) {
  return run_variant(session, "emulating the float model",
                     (float_run){.model = model, .variant = variant}, sketches);
}

plumb_layer_errors plumb_measure_layers(plumb_session *session, plumb_float_model *model,
                                        bool clips) {
  float_run run = {.model = model, .variant = {.saturates = true, .rounds = true}, .clips = clips};
  (void)run_variant(session, "ranking the layers", run, NULL);
  plumb_table by_node = {.arena = session->arena};
  plumb_layer_errors layers = {0};
  for (size_t i = 0; i < model->tensors.count; i++) {
    const quantized_tensor *t = model->tensors.items[i];
    if (!(t->sums.signal > 0)) continue;
    const char *node = t->layer ? t->layer : "(unnamed)";
    void **entry = plumb_table_at_string(&by_node, node);
    if (!*entry) {
      *entry = plumb_arena_copy(session->arena, &(plumb_layer_error){.node = node},
                                sizeof(plumb_layer_error));
      PLUMB_PUSH(session->arena, layers, *entry);
    }
    plumb_layer_error *layer = *entry;
    double *part = t->is_weights ? &layer->weights : &layer->activations;
    *part = hypot(*part, sqrt(t->sums.error / t->sums.signal));
    layer->error = hypot(layer->weights, layer->activations);
    layer->saturated = fmax(layer->saturated, t->sums.saturated / t->sums.count);
    if (!t->is_weights) layer->quantizer = t->quantizer;
  }
  return layers;
}
