// judge.c: holds an implementation's values to the reference, each on its own inputs.
//
// The reference runs with bounds. At each value that the implementation has too, the two are
// compared, and the implementation's then takes its place, with no error. So a bound covers only
// the operations since the last such values, and an error that merely grows is nobody's fault.
#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "diagnose/inquiry.h"
#include "ir/tensor/number.h"
#include "support/masks.h"

// Other runtimes' sigmoid, tanh or GELU is often accurate only against the size of the whole
// tensor. Values above this size are masks, or are on the part of such a function that is a
// straight line.
enum { FOREIGN_ROUNDINGS = 16, LARGEST_ACTIVATION = 64 };

typedef struct judge {
  plumb_inquiry *q;
  plumb_judgement *judgement;
  bool foreign;
  plumb_table taken;     // How many snapshots of each name are used up.
  plumb_table replaced;  // The values of the IR that hold the implementation's elements.
  MlirOperation holder;  // What the value at hand was taken out of, if anything.
} judge;

typedef struct comparison {
  plumb_judged_value *value;
  double ratio;  // Of the worst element,
  int64_t index;
  double actual, exact;
  double overflow;  // The first exact value that f16 made an infinity of, or 0.
} comparison;

// The largest size that is at most `limit`, and is not that of a mask.
static double largest_in(const ref_array *x, double limit) {
  ref_cursor cursor = plumb_cursor_on(x);
  double largest = 0;
  plumb_number numbers[REF_PIECE];
  for (int64_t left = plumb_array_count(x); left > 0; left -= REF_PIECE) {
    plumb_read_next(&cursor, plumb_least(left, REF_PIECE), numbers, NULL);
    for (int64_t i = 0; i < plumb_least(left, REF_PIECE); i++)
      if (fabs(numbers[i].real) > largest && fabs(numbers[i].real) <= limit &&
          !plumb_is_mask(numbers[i].real))
        largest = fabs(numbers[i].real);
  }
  return largest;
}

static double leeway_in(const ref_format *format, const ref_array *exact) {
  return plumb_rounding_error(plumb_accumulator_of(format), FOREIGN_ROUNDINGS,
                              largest_in(exact, LARGEST_ACTIVATION));
}

double plumb_foreign_leeway(const ref_format *format, const plumb_tensor *exact) {
  if (!format) return 0;
  ref_heap heap = {0};
  ref_array array = plumb_array_of(&heap, exact);
  double leeway = leeway_in(format, &array);
  plumb_sweep(&heap, true);
  return leeway;
}

// Integers beyond 2^53 may differ and yet be one f64.
static double error_of(plumb_type given, plumb_number actual, plumb_type type, plumb_number exact) {
  double gap = plumb_gap(plumb_as_real(given, actual), plumb_as_real(type, exact));
  bool whole = !plumb_format_of(given) && !plumb_format_of(type);
  return whole && actual.integer != exact.integer ? fmax(gap, 1) : gap;
}

static void compare(const judge *j, comparison *c, const ref_array *actual,
                    const ref_array *exact) {
  plumb_type given = actual->store->type, type = exact->store->type;
  const ref_format *format = plumb_format_of(type);
  double largest = format ? largest_in(exact, INFINITY) : INFINITY, leeway = 0, factor = 1;
  if (j->foreign && format) {
    leeway = leeway_in(format, exact);
    factor = PLUMB_FOREIGN_FACTOR;
  }
  ref_cursor cursors[] = {plumb_cursor_on(actual), plumb_cursor_on(exact)};
  plumb_number xs[REF_PIECE], ys[REF_PIECE];
  double bounds[REF_PIECE];
  for (int64_t index = 0; index < c->value->count; index++) {
    int64_t i = index % REF_PIECE, piece = plumb_least(c->value->count - index, REF_PIECE);
    if (i == 0) plumb_read_next(&cursors[0], piece, xs, NULL);
    if (i == 0) plumb_read_next(&cursors[1], piece, ys, bounds);
    double bound = factor * bounds[i] + leeway, error = error_of(given, xs[i], type, ys[i]);
    double x = plumb_as_real(given, xs[i]), y = plumb_as_real(type, ys[i]);
    double size = fmax(largest, fabs(y));
    c->value->unbounded += !isfinite(bound) || (bound > size && size > 0);
    bool overflows = format == &plumb_f16 && isinf(x) && isfinite(y) && fabs(y) > format->largest;
    if (overflows && c->overflow == 0) c->overflow = y;
    if (!isfinite(bound) || error == 0) continue;
    if (format && isinf(x) && copysign(1, x) * y + bound > format->largest) continue;
    c->value->beyond += error > bound;
    double ratio = bound > 0 ? error / bound : INFINITY;
    if (ratio <= c->ratio) continue;
    *c = (comparison){c->value, ratio, index, x, y, c->overflow};
    c->value->error = error;
    c->value->bound = bound;
  }
}

// A node may end with a view of its own result, which says nothing more about it.
static bool is_only_layout(plumb_builder *b, MlirValue x, const char *node) {
  MlirValue source = plumb_strip_views(b, x);
  const char *maker = plumb_node_of(b, plumb_producer(source));
  return source.ptr != x.ptr && maker && strcmp(maker, node) == 0;
}

// The nodes between x and the values that were replaced, latest first. The first to look at is the
// nearest that multiplies matrices, since most of a dispatch's code is that.
static void find_suspects(judge *j, MlirValue x, plumb_fault *fault) {
  plumb_builder *b = j->q->b;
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

static void record_fault(judge *j, const ref_sighting *sighting, const plumb_tensor *actual,
                         const comparison *c) {
  plumb_arena *arena = j->q->arena;
  plumb_fault *fault = &j->judgement->fault;
  if (j->judgement->faults++) return;
  fault->value = c->value;
  find_suspects(j, sighting->value, fault);
  plumb_tensor outline = plumb_tensor_outline(&sighting->array, sighting->array.store->type);
  if (!plumb_have_one_shape(actual, &outline)) {
    fault->detail =
        plumb_format(arena, "it is %s, and should be %s", plumb_describe_tensor(arena, actual),
                     plumb_describe_tensor(arena, &outline));
    return;
  }
  fault->actual = plumb_converted(arena, actual, PLUMB_F64);
  fault->exact = plumb_tensor_of(arena, &sighting->array, PLUMB_F64);
  fault->detail =
      plumb_format(arena,
                   "%" PRId64 " of %" PRId64
                   " elements are beyond their bounds, and the worst, at [%s], is %.9g where the "
                   "reference has %.9g and rounding explains at most %.2g",
                   c->value->beyond, c->value->count, coordinates(arena, actual, c->index),
                   c->actual, c->exact, c->value->bound);
}

// Whether `actual` has the value's shape.
static bool judge_value(judge *j, const ref_sighting *sighting, const char *name,
                        const plumb_tensor *actual, const plumb_launch_note *writer) {
  plumb_inquiry *q = j->q;
  const char *node = plumb_node_of(q->b, plumb_producer(sighting->value));
  comparison c = {PLUMB_NEW(q->arena, plumb_judged_value, 1)};
  *c.value = (plumb_judged_value){name, node ? node : "", writer ? writer->kernel : "",
                                  writer ? (int64_t)writer->index : -1,
                                  .count = plumb_array_count(&sighting->array)};
  plumb_tensor outline = plumb_tensor_outline(&sighting->array, actual->type);
  bool fits = plumb_have_one_shape(actual, &outline);
  ref_array array = plumb_array_of(&q->heap, actual);
  if (fits) compare(j, &c, &array, &sighting->array);
  if (j->judgement->overflow.exact == 0)
    j->judgement->overflow = (plumb_overflow){node, c.overflow};
  bool is_wrong = !fits || c.value->beyond;
  if (is_wrong && sighting->astray) {
    c.value->unbounded = c.value->count;
    c.value->error = 0;
    c.value->beyond = 0;
  } else if (is_wrong) {
    if (!fits) c.value->error = INFINITY;
    if (!fits) c.value->beyond = c.value->count;
    record_fault(j, sighting, actual, &c);
  }
  if (sighting->name || is_wrong || !j->judgement->values.count ||
      !*plumb_table_at_pointer(&j->replaced, plumb_strip_views(q->b, sighting->value).ptr))
    PLUMB_PUSH(q->arena, j->judgement->values, c.value);
  return fits;
}

static size_t occurrences_of(plumb_inquiry *q, const char *name) {
  return *plumb_count_in(&q->occurrences, name);
}

// Names that the two sides compute unequally often cannot be paired.
static const plumb_snapshot *next_snapshot(judge *j, const char *name) {
  size_t occurrences = occurrences_of(j->q, name);
  const plumb_series *series = *plumb_table_at_string(&j->q->trace.series, name);
  size_t *taken = plumb_count_in(&j->taken, name);
  if (!series || series->count != occurrences || *taken >= occurrences) return NULL;
  return series->items[(*taken)++];
}

static bool find_snapshot(void *user, const char *name, ref_array *out) {
  plumb_inquiry *q = ((judge *)user)->q;
  const plumb_series *series = *plumb_table_at_string(&q->trace.series, name);
  if (!series || series->count != 1 || occurrences_of(q, name) != 1) return false;
  *out = plumb_array_of(&q->heap, &series->items[0]->tensor);
  return true;
}

static const plumb_launch_note *last_launch_of(plumb_inquiry *q, MlirValue x) {
  const char *node = plumb_node_of(q->b, plumb_producer(x));
  for (size_t i = q->trace.launches.count; node && i-- > 0;) {
    const plumb_launch_note *launch = q->trace.launches.items[i];
    for (size_t k = 0; k < launch->node_count; k++)
      if (strcmp(launch->nodes[k], node) == 0) return launch;
  }
  return NULL;
}

static const plumb_tensor *golden_value(plumb_inquiry *q, const char *name) {
  const plumb_tensor *given = q->request.golden(q->request.user, name);
  if (!given) return NULL;
  plumb_tensor pairs = plumb_as_pairs(*given);
  return plumb_arena_copy(q->arena, &pairs, sizeof pairs);
}

// The implementation's own elements of the value, or NULL.
static const plumb_tensor *observe(judge *j, const ref_sighting *sighting,
                                   const plumb_launch_note **writer) {
  plumb_inquiry *q = j->q;
  bool once = occurrences_of(q, sighting->name) == 1;
  if (j->foreign) return once ? golden_value(q, sighting->name) : NULL;
  const plumb_snapshot *snapshot = next_snapshot(j, sighting->name);
  ref_array part;
  if (!snapshot && once) j->holder = plumb_find_part(sighting, find_snapshot, &part);
  if (!snapshot && !j->holder.ptr) return NULL;
  if (!snapshot || snapshot->first_writer != snapshot->last_writer)
    *writer = last_launch_of(q, sighting->value);
  if (snapshot && !*writer) *writer = snapshot->first_writer;
  if (snapshot) return &snapshot->tensor;
  plumb_tensor *tensor = PLUMB_NEW(q->arena, plumb_tensor, 1);
  *tensor = plumb_tensor_of(q->arena, &part, part.store->type);
  return tensor;
}

static void see(void *user, const ref_sighting *sighting) {
  judge *j = user;
  plumb_inquiry *q = j->q;
  const char *name = sighting->name;
  j->holder = (MlirOperation){0};
  if (!name) {
    const plumb_answer *answer = &q->answers[sighting->result];
    if (!j->foreign) (void)judge_value(j, sighting, answer->name, &answer->actual, NULL);
    return;
  }
  if (sighting->array.rank > PLUMB_MAX_RANK) return;
  const plumb_launch_note *writer = NULL;
  const plumb_tensor *actual = observe(j, sighting, &writer);
  if (!actual) return;
  name = plumb_format(q->arena, "%s", name);
  if (!judge_value(j, sighting, name, actual, writer)) return;
  plumb_type type = sighting->array.store->type;
  // Whole numbers may be kept as integers where the source has floats.
  plumb_tensor alike = plumb_is_float(actual->type) == plumb_is_float(type)
                           ? *actual
                           : plumb_converted(q->arena, actual, type);
  ref_array array = plumb_array_of(&q->heap, &alike);
  plumb_forget_bounds(sighting->array.store);
  plumb_copy_array(&sighting->array, &array);
  *plumb_table_at_pointer(&j->replaced, sighting->value.ptr) = j;
  if (occurrences_of(q, name) == 1 && actual->type == type)
    *plumb_table_at_string(&j->judgement->given, name) =
        plumb_arena_copy(q->arena, actual, sizeof *actual);
}

static void tell_progress(void *j, size_t done, size_t total) {
  plumb_tell_progress(((judge *)j)->q, done, total);
}

static void run_judge(plumb_inquiry *q, plumb_judgement *judgement, bool foreign,
                      const ref_allowance *allowance) {
  judge j = {q, judgement, foreign, {.arena = q->arena}, {.arena = q->arena}};
  judgement->given.arena = q->arena;
  ref_request request = {q->function, q->request.inputs, {0}, allowance, see, tell_progress, &j};
  request.seed.key = q->request.seed;
  const char *failure = plumb_interpret(q->b, &q->heap, &request).failure;
  if (failure && !judgement->faults)
    plumb_stop(q->b, PLUMB_CHECK_FAILED, "the reference cannot run it on the %s values: %s",
               foreign ? "golden" : "module's", failure);
}

void plumb_judge_module(plumb_inquiry *q) {
  plumb_begin_stage(q, "judging dispatches");
  const char *precision = plumb_model_describe(q->request.model)->precision;
  run_judge(q, &q->module, false, &(ref_allowance){plumb_format_named(precision), &q->trace.tiled});
}

void plumb_judge_golden_values(plumb_inquiry *q) {
  plumb_begin_stage(q, "judging the golden values");
  run_judge(q, &q->golden, true, &(ref_allowance){0});
}
