// compare_values.c: finds the first intermediate value that is wrong, in the module or in a folder
// of golden values.
//
// The reference runs with an error bound on every element. When it reaches a value that the
// implementation also has, it compares the two, and then continues from the implementation's value
// with a bound of zero. So each bound covers only the operations since the last such values, and an
// error that merely accumulates through the layers is not reported as a fault.
#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "diagnose/session.h"
#include "ir/tensor/number.h"

// Other runtimes often compute sigmoid, tanh or GELU to an absolute accuracy, relative to the
// largest value of the tensor. Values above MAX_ACTIVATION do not count for that: they are masks,
// or lie where such a function is a straight line.
enum { OTHER_RUNTIME_ROUNDINGS = 16, MAX_ACTIVATION = 64 };

typedef struct comparer {
  plumb_session *session;
  plumb_value_report *report;
  bool is_other_runtime;
  plumb_table taken;     // How many snapshots of each name have been compared.
  plumb_table replaced;  // The values of the IR that hold the implementation's elements.
  MlirOperation holder;  // The concat or pad that the current value was recovered from, if any.
  plumb_layer_errors *added;  // If set, each value's error is listed here, and not judged.
  plumb_table *emulated;      // If set, these tensors stand in for the module's, by name.
} comparer;

typedef struct compared_element {
  double ratio;  // Its error over its bound.
  int64_t index;
  double actual, exact, error, bound;
} compared_element;

typedef struct comparison {
  compared_element worst;
  int64_t beyond, unbounded;
  double overflow;  // The first exact value that f16 made an infinity of, or 0.
} comparison;

static double other_runtime_atol(const ref_format *format, const ref_array *exact) {
  return plumb_rounding_error(plumb_accumulator_of(format), OTHER_RUNTIME_ROUNDINGS,
                              plumb_max_magnitude(exact, MAX_ACTIVATION));
}

double plumb_other_runtime_atol(const ref_format *format, const plumb_tensor *exact) {
  if (!format) return 0;
  ref_heap heap = {0};
  ref_array array = plumb_array_of(&heap, exact);
  double atol = other_runtime_atol(format, &array);
  plumb_free_stores(&heap, true);
  return atol;
}

// Integers beyond 2^53 may differ and yet convert to the same f64.
static double error_of(plumb_type given, plumb_number actual, plumb_type type, plumb_number exact) {
  double gap = plumb_abs_diff(plumb_as_real(given, actual), plumb_as_real(type, exact));
  bool whole = !plumb_format_of(given) && !plumb_format_of(type);
  return whole && actual.integer != exact.integer ? fmax(gap, 1) : gap;
}

typedef struct comparisons {
  const ref_array *actual, *exact;
  double largest, factor, atol;
  comparison pieces[REF_MAX_PIECES];
} comparisons;

static void compare_piece(void *shared, ref_range piece) {
  comparisons *p = shared;
  plumb_type given = p->actual->store->type, type = p->exact->store->type;
  const ref_format *format = plumb_format_of(type);
  ref_cursor cursors[] = {plumb_cursor_at(p->actual, piece.first),
                          plumb_cursor_at(p->exact, piece.first)};
  plumb_number xs[REF_CHUNK], ys[REF_CHUNK];
  double bounds[REF_CHUNK];
  comparison c = {0};
  for (int64_t index = piece.first; index < piece.end; index++) {
    int64_t i = (index - piece.first) % REF_CHUNK;
    int64_t chunk = plumb_min_i64(piece.end - index, REF_CHUNK);
    if (i == 0) plumb_read_next(&cursors[0], chunk, xs, NULL);
    if (i == 0) plumb_read_next(&cursors[1], chunk, ys, bounds);
    double bound = p->factor * bounds[i] + p->atol, error = error_of(given, xs[i], type, ys[i]);
    double x = plumb_as_real(given, xs[i]), y = plumb_as_real(type, ys[i]);
    double size = fabs(y) > p->largest ? fabs(y) : p->largest;
    c.unbounded += !isfinite(bound) || (bound > size && size > 0);
    bool overflows = format == &plumb_f16 && isinf(x) && isfinite(y) && fabs(y) > format->max;
    if (overflows && c.overflow == 0) c.overflow = y;
    if (!isfinite(bound) || error == 0) continue;
    if (format && isinf(x) && copysign(1, x) * y + bound > format->max) continue;
    c.beyond += error > bound;
    double ratio = bound > 0 ? error / bound : INFINITY;
    if (ratio > c.worst.ratio)
      c.worst = (compared_element){
          .ratio = ratio, .index = index, .actual = x, .exact = y, .error = error, .bound = bound};
  }
  p->pieces[piece.index] = c;
}

static comparison compare(const comparer *j, const ref_array *actual, const ref_array *exact) {
  const ref_format *format = plumb_format_of(exact->store->type);
  comparisons p = {.actual = actual,
                   .exact = exact,
                   .largest = format ? plumb_max_magnitude(exact, INFINITY) : INFINITY,
                   .factor = 1};
  if (j->is_other_runtime && format) {
    p.atol = other_runtime_atol(format, exact);
    p.factor = PLUMB_OTHER_RUNTIME_FACTOR;
  }
  comparison all = {0};
  int pieces = plumb_parallel_for(plumb_array_count(exact), 4, compare_piece, &p);
  for (const comparison *c = p.pieces; c < p.pieces + pieces; c++) {
    if (c->worst.ratio > all.worst.ratio) all.worst = c->worst;
    if (all.overflow == 0) all.overflow = c->overflow;
    all.beyond += c->beyond;
    all.unbounded += c->unbounded;
  }
  return all;
}

// Whether x is only a view of the same node's result, and so adds no suspect.
static bool is_only_layout(plumb_builder *b, MlirValue x, const char *node) {
  MlirValue source = plumb_strip_views(b, x);
  const char *maker = plumb_node_of(b, plumb_producer(source));
  return source.ptr != x.ptr && maker && strcmp(maker, node) == 0;
}

// Lists the nodes between x and the last values that were compared, latest first. The prime suspect
// is the nearest matmul or convolution, since that is most of a dispatch's code.
static void find_suspects(comparer *j, MlirValue x, plumb_fault *fault) {
  plumb_builder *b = j->session->b;
  plumb_table seen = {.arena = b->arena}, listed = {.arena = b->arena};
  PLUMB_LIST(MlirValue) queue = {0};
  PLUMB_PUSH(b->arena, queue, x);
  for (size_t i = 0; i < queue.count; i++) {
    MlirOperation op = plumb_producer(queue.items[i]);
    void **visited = plumb_table_at_pointer(&seen, op.ptr);
    plumb_op_kind kind = plumb_kind_of(b, op);
    if (!op.ptr || *visited || (i && kind == PLUMB_OP_CONSTANT) ||
        (i && *plumb_table_at_pointer(&j->replaced, queue.items[i].ptr)))
      continue;
    *visited = j;
    for (size_t k = 0; k < plumb_operand_count(op); k++)
      PLUMB_PUSH(b->arena, queue, plumb_operand(op, k));
    const char *node = plumb_node_of(b, op);
    if (!node || (i && is_only_layout(b, queue.items[i], node))) continue;
    if (!fault->node && (kind == PLUMB_OP_CONTRACT || kind == PLUMB_OP_CONV)) fault->node = node;
    void **known = plumb_table_at_string(&listed, node);
    if (!*known) PLUMB_PUSH(b->arena, fault->nodes, node);
    *known = j;
  }
  if (!fault->node && fault->nodes.count) fault->node = fault->nodes.items[0];
  const char *holder = plumb_node_of(b, j->holder);
  if (holder && !*plumb_table_at_string(&listed, holder))
    PLUMB_PUSH(b->arena, fault->nodes, holder);
}

static const char *coordinates(plumb_arena *arena, const plumb_tensor *x, int64_t index) {
  const char *text = "";
  for (uint32_t i = x->rank; i-- > 0; index /= x->shape[i])
    text = plumb_format(arena, "%s%" PRId64 "%s", i ? ", " : "", index % x->shape[i], text);
  return text;
}

static void record_fault(comparer *j, const ref_observation *observed, const plumb_tensor *actual,
                         const plumb_judged_value *value, const compared_element *worst) {
  plumb_arena *arena = j->session->arena;
  plumb_fault *fault = &j->report->fault;
  if (j->report->faults++) return;
  fault->value = value;
  find_suspects(j, observed->value, fault);
  plumb_tensor shape_only = plumb_tensor_header(&observed->array, observed->array.store->type);
  if (!plumb_have_same_shape(actual, &shape_only)) {
    fault->detail =
        plumb_format(arena, "it is %s, and should be %s", plumb_describe_tensor(arena, actual),
                     plumb_describe_tensor(arena, &shape_only));
    return;
  }
  fault->actual = plumb_converted(arena, actual, PLUMB_F64);
  fault->exact = plumb_tensor_of(arena, &observed->array, PLUMB_F64);
  fault->detail =
      plumb_format(arena,
                   "%" PRId64 " of %" PRId64
                   " elements exceed their error bounds. The worst is at [%s]: %.9g against the "
                   "reference's %.9g, where rounding explains at most %.2g",
                   value->beyond, value->count, coordinates(arena, actual, worst->index),
                   worst->actual, worst->exact, worst->bound);
}

// Returns whether `actual` has the reference's shape.
static bool measure_value(comparer *j, const ref_observation *observed,
                          const plumb_tensor *actual) {
  plumb_tensor shape_only = plumb_tensor_header(&observed->array, actual->type);
  if (!plumb_have_same_shape(actual, &shape_only)) return false;
  plumb_arena scratch = {0};
  plumb_tensor ours = plumb_converted(&scratch, actual, PLUMB_F64);
  plumb_tensor exact = plumb_tensor_of(&scratch, &observed->array, PLUMB_F64);
  double error = plumb_relative_error(&ours, &exact);
  plumb_arena_free(&scratch);
  plumb_fault suspects = {0};
  if (isfinite(error) && error > PLUMB_NEGLIGIBLE_ROUNDINGS * plumb_f32.roundoff)
    find_suspects(j, observed->value, &suspects);
  if (!suspects.node) return true;
  plumb_layer_error *layer = PLUMB_NEW(j->session->arena, plumb_layer_error, 1);
  *layer = (plumb_layer_error){.node = suspects.node, .error = error};
  PLUMB_PUSH(j->session->arena, *j->added, layer);
  return true;
}

// Compares one value and records the outcome. Returns whether `actual` has the reference's shape.
static bool compare_value(comparer *j, const ref_observation *observed, const char *name,
                          const plumb_tensor *actual, const plumb_launch_record *writer) {
  if (j->added) return measure_value(j, observed, actual);
  plumb_session *session = j->session;
  const char *node = plumb_node_of(session->b, plumb_producer(observed->value));
  plumb_tensor shape_only = plumb_tensor_header(&observed->array, actual->type);
  bool fits = plumb_have_same_shape(actual, &shape_only);
  ref_array array = plumb_array_of(&session->heap, actual);
  comparison c = fits ? compare(j, &array, &observed->array) : (comparison){0};
  plumb_judged_value *value = PLUMB_NEW(session->arena, plumb_judged_value, 1);
  *value = (plumb_judged_value){.name = name,
                                .node = node ? node : "",
                                .kernel = writer ? writer->kernel : "",
                                .dispatch = writer ? (int64_t)writer->index : -1,
                                .error = c.worst.error,
                                .bound = c.worst.bound,
                                .count = plumb_array_count(&observed->array),
                                .beyond = c.beyond,
                                .unbounded = c.unbounded};
  if (j->report->overflow.exact == 0) j->report->overflow = (plumb_overflow){node, c.overflow};
  bool is_wrong = !fits || value->beyond;
  if (is_wrong && observed->may_diverge) {
    value->unbounded = value->count;
    value->error = 0;
    value->beyond = 0;
  } else if (is_wrong) {
    if (!fits) {
      value->error = INFINITY;
      value->beyond = value->count;
    }
    record_fault(j, observed, actual, value, &c.worst);
  }
  if (observed->name || is_wrong || !j->report->values.count ||
      !*plumb_table_at_pointer(&j->replaced, plumb_strip_views(session->b, observed->value).ptr))
    PLUMB_PUSH(session->arena, j->report->values, value);
  return fits;
}

static size_t occurrences_of(plumb_session *session, const char *name) {
  return *plumb_count_in(&session->occurrences, name);
}

// A value that the two sides compute a different number of times cannot be paired.
static const plumb_snapshot *next_snapshot(comparer *j, const char *name) {
  size_t occurrences = occurrences_of(j->session, name);
  const plumb_series *series = *plumb_table_at_string(&j->session->trace.series, name);
  size_t *taken = plumb_count_in(&j->taken, name);
  if (!series || series->count != occurrences || *taken >= occurrences) return NULL;
  return series->items[(*taken)++];
}

static bool find_snapshot(void *user, const char *name, ref_array *out) {
  plumb_session *session = ((comparer *)user)->session;
  const plumb_series *series = *plumb_table_at_string(&session->trace.series, name);
  if (!series || series->count != 1 || occurrences_of(session, name) != 1) return false;
  *out = plumb_array_of(&session->heap, &series->items[0]->tensor);
  return true;
}

static const plumb_launch_record *last_launch_of(plumb_session *session, MlirValue x) {
  const char *node = plumb_node_of(session->b, plumb_producer(x));
  for (size_t i = session->trace.launches.count; node && i-- > 0;) {
    const plumb_launch_record *launch = session->trace.launches.items[i];
    for (size_t k = 0; k < launch->node_count; k++)
      if (strcmp(launch->nodes[k], node) == 0) return launch;
  }
  return NULL;
}

static const plumb_tensor *golden_value(plumb_session *session, const char *name) {
  const plumb_tensor *given = session->request.golden(session->request.user, name);
  if (!given) return NULL;
  plumb_tensor pairs = plumb_as_pairs(*given);
  return plumb_arena_copy(session->arena, &pairs, sizeof pairs);
}

// The implementation's own elements of the value, or NULL.
static const plumb_tensor *observed_tensor(comparer *j, const ref_observation *observed,
                                           const plumb_launch_record **writer) {
  plumb_session *session = j->session;
  bool once = occurrences_of(session, observed->name) == 1;
  if (j->is_other_runtime) return once ? golden_value(session, observed->name) : NULL;
  if (j->emulated) return once ? *plumb_table_at_string(j->emulated, observed->name) : NULL;
  const plumb_snapshot *snapshot = next_snapshot(j, observed->name);
  ref_array part;
  if (!snapshot && once) j->holder = plumb_recover_value(observed, find_snapshot, &part);
  if (!snapshot && !j->holder.ptr) return NULL;
  if (!snapshot || snapshot->first_writer != snapshot->last_writer)
    *writer = last_launch_of(session, observed->value);
  if (snapshot && !*writer) *writer = snapshot->first_writer;
  if (snapshot) return &snapshot->tensor;
  plumb_tensor *tensor = PLUMB_NEW(session->arena, plumb_tensor, 1);
  *tensor = plumb_tensor_of(session->arena, &part, part.store->type);
  return tensor;
}

static void observe(void *user, const ref_observation *observed) {
  comparer *j = user;
  plumb_session *session = j->session;
  const char *name = observed->name;
  j->holder = (MlirOperation){0};
  if (!name) {
    const plumb_result_values *result = &session->results[observed->result];
    if (!j->is_other_runtime && !j->emulated)
      (void)compare_value(j, observed, result->name, &result->actual, NULL);
    return;
  }
  if (observed->array.rank > PLUMB_MAX_RANK) return;
  const plumb_launch_record *writer = NULL;
  const plumb_tensor *actual = observed_tensor(j, observed, &writer);
  if (!actual) return;
  name = plumb_format(session->arena, "%s", name);
  if (!compare_value(j, observed, name, actual, writer)) return;
  plumb_type type = observed->array.store->type;
  // Whole numbers may be kept as integers where the source has floats.
  plumb_tensor alike = plumb_is_float(actual->type) == plumb_is_float(type)
                           ? *actual
                           : plumb_converted(session->arena, actual, type);
  ref_array array = plumb_array_of(&session->heap, &alike);
  plumb_forget_bounds(&session->heap, observed->array.store);
  plumb_copy_array(&observed->array, &array);
  if (!observed->array.store->weight)
    plumb_sketch_value(session, &j->report->sketches, name, &observed->array);
  *plumb_table_at_pointer(&j->replaced, observed->value.ptr) = j;
  if (occurrences_of(session, name) == 1 && actual->type == type)
    *plumb_table_at_string(&j->report->given, name) =
        plumb_arena_copy(session->arena, actual, sizeof *actual);
}

static void show_progress(void *j, size_t done, size_t total) {
  plumb_show_progress(((comparer *)j)->session, done, total);
}

static void compare_values(comparer *j, MlirOperation function,
                           const ref_bound_options *bound_options) {
  plumb_session *session = j->session;
  j->taken.arena = j->replaced.arena = j->report->given.arena = session->arena;
  ref_request request = {function, session->request.inputs, {0}, bound_options,
                         observe,  show_progress,           j};
  request.seed.key = session->request.seed;
  const char *failure = plumb_interpret(session->b, &session->heap, &request).failure;
  if (failure && !j->report->faults)
    plumb_stop(session->b, PLUMB_CHECK_FAILED, "the reference cannot run it on the %s values: %s",
               j->is_other_runtime ? "golden" : "module's", failure);
}

void plumb_compare_module_values(plumb_session *session) {
  plumb_begin_stage(session, "checking dispatches");
  const char *precision = plumb_model_describe(session->request.model)->precision;
  compare_values(
      &(comparer){session, &session->module}, plumb_narrowed_function(session),
      &(ref_bound_options){plumb_format_named(precision), &session->trace.winograd_nodes});
}

void plumb_compare_golden_values(plumb_session *session) {
  plumb_begin_stage(session, "checking the golden values");
  compare_values(&(comparer){session, &session->golden, .is_other_runtime = true},
                 session->function, &(ref_bound_options){0});
}

plumb_layer_errors plumb_measure_added_errors(plumb_session *session, plumb_table *emulated) {
  plumb_begin_stage(session, "measuring layers");
  plumb_layer_errors layers = {0};
  compare_values(&(comparer){session, PLUMB_NEW(session->arena, plumb_value_report, 1),
                             .added = &layers, .emulated = emulated},
                 session->function, NULL);
  return layers;
}
