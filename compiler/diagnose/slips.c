// slips.c: mistakes in making expected values. Each is made on purpose, to see if it gives them.
#include <math.h>
#include <string.h>

#include "diagnose/inquiry.h"

enum { MOST_PERMUTED_AXES = 5, MOST_SWAPS = 28 };

// What a slip is tried on lives in an arena of its own, which is emptied after each.
typedef struct search {
  plumb_inquiry *q;
  const plumb_answer *a;
  plumb_arena scratch;
} search;

static bool found(search *s, const char *cause, const char *finding) {
  s->q->diagnosis->cause = cause;
  plumb_say(s->q, "The expected values of '%s' are reproduced %s.", s->a->name, finding);
  return true;
}

static bool gives_golden(search *s, const plumb_tensor *candidate) {
  plumb_tensor wide = plumb_converted(&s->scratch, candidate, PLUMB_F64);
  bool gives = plumb_reproduces(s->a, &wide);
  plumb_arena_free(&s->scratch);
  return gives;
}

// Axis i of the result is axis order[i] of x.
static plumb_tensor permuted(plumb_arena *arena, const plumb_tensor *x, const int *order) {
  ref_heap heap = {0};
  ref_array whole = plumb_array_of(&heap, x), view = {whole.store};
  for (int i = 0; i < whole.rank; i++)
    plumb_append_axis(&view, whole.shape[order[i]], whole.strides[order[i]]);
  plumb_tensor y = plumb_tensor_of(arena, &view, x->type);
  plumb_sweep(&heap, true);
  return y;
}

static plumb_tensor shaped_like(plumb_tensor x, const plumb_tensor *other) {
  x.rank = other->rank;
  memcpy(x.shape, other->shape, sizeof x.shape);
  return x;
}

static plumb_tensor squeezed(plumb_tensor x, int *axes) {
  uint32_t rank = 0;
  for (uint32_t i = 0; i < x.rank; i++) {
    if (x.shape[i] == 1) continue;
    axes[rank] = (int)i;
    x.shape[rank++] = x.shape[i];
  }
  x.rank = rank;
  return x;
}

// Whatever shape they were then saved with. `order` has its first `fixed` entries chosen.
static bool try_orders(search *s, const plumb_tensor *x, const int *axes, int *order, int fixed) {
  int rank = (int)x->rank;
  for (int i = fixed; i < rank; i++) {
    int next[PLUMB_MAX_RANK];
    memcpy(next, order, sizeof next);
    next[fixed] = order[i];
    next[i] = order[fixed];
    if (try_orders(s, x, axes, next, fixed + 1)) return true;
  }
  if (fixed < rank) return false;
  plumb_tensor candidate = shaped_like(permuted(&s->scratch, x, order), &s->a->golden);
  if (!gives_golden(s, &candidate)) return false;
  plumb_text text = {.arena = s->q->arena};
  bool moved = false;
  for (int i = 0, next = 0; i < (int)s->a->ours.rank; i++) {
    int axis = s->a->ours.shape[i] == 1 ? i : axes[order[next++]];
    moved |= axis != i;
    plumb_print(&text, "%s%d", i ? ", " : "", axis);
  }
  if (!moved) return found(s, "shape", "by giving Plumb's result their shape");
  return found(s, "layout",
               plumb_format(s->q->arena, "by transposing Plumb's result to the axis order [%s]",
                            plumb_string(&text)));
}

static bool try_layouts(search *s) {
  int axes[PLUMB_MAX_RANK], order[PLUMB_MAX_RANK];
  for (int i = 0; i < PLUMB_MAX_RANK; i++) order[i] = i;
  plumb_tensor x = squeezed(s->a->ours, axes);
  if (x.size != s->a->golden.size) return false;
  return try_orders(s, &x, axes, order, x.rank > MOST_PERMUTED_AXES ? (int)x.rank - 2 : 0);
}

static bool try_other_results(search *s) {
  for (const plumb_answer *other = s->q->answers; other < s->q->answers + s->q->answer_count;
       other++)
    if (other != s->a && plumb_reproduces(s->a, &other->ours))
      return found(s, "result-order",
                   plumb_format(s->q->arena, "by result '%s': the results are in another order",
                                other->name));
  return false;
}

typedef enum squashing { SOFTMAX, LOG_SOFTMAX, SIGMOID, SQUASHING_COUNT } squashing;

static plumb_tensor squashed(plumb_arena *arena, const plumb_tensor *x, squashing how,
                             uint32_t axis) {
  plumb_tensor y = plumb_copy_tensor(arena, x);
  int64_t length = x->shape[axis], stride = 1;
  for (uint32_t i = axis + 1; i < x->rank; i++) stride *= x->shape[i];
  for (int64_t row = 0; row < plumb_element_count(x) / length; row++) {
    double *at = (double *)y.data + row / stride * stride * length + row % stride;
    double largest = -INFINITY, sum = 0;
    for (int64_t i = 0; i < length * stride; i += stride) largest = fmax(largest, at[i]);
    for (int64_t i = 0; i < length * stride; i += stride) sum += exp(at[i] - largest);
    for (int64_t i = 0; i < length * stride; i += stride)
      if (how == SIGMOID) at[i] = 1 / (1 + exp(-at[i]));
      else at[i] = how == SOFTMAX ? exp(at[i] - largest) / sum : at[i] - largest - log(sum);
  }
  return y;
}

static bool try_squashing(search *s, squashing how, uint32_t axis) {
  static const char *const names[] = {"softmax", "log-softmax", "sigmoid"};
  const char *what =
      how == SIGMOID ? names[how] : plumb_format(s->q->arena, "%s over axis %u", names[how], axis);
  plumb_tensor more = squashed(&s->scratch, &s->a->ours, how, axis);
  if (gives_golden(s, &more))
    return found(s, names[how],
                 plumb_format(s->q->arena, "by a final %s, which the model lacks", what));
  plumb_answer reversed = {.actual = s->a->actual, .ours = s->a->golden, .golden = s->a->ours};
  more = squashed(&s->scratch, &s->a->golden, how, axis);
  return plumb_reproduces(&reversed, &more) &&
         found(s, names[how],
               plumb_format(s->q->arena, "but for a final %s, which they lack and the model has",
                            what));
}

static bool try_squashings(search *s) {
  const plumb_tensor *x = &s->a->ours;
  if (!plumb_is_float(s->a->actual.type) || !plumb_have_one_shape(x, &s->a->golden) || !x->size)
    return false;
  for (uint32_t axis = 0; axis < x->rank; axis++)
    if (x->shape[axis] > 1 &&
        (try_squashing(s, SOFTMAX, axis) || try_squashing(s, LOG_SOFTMAX, axis)))
      return true;
  return x->rank && try_squashing(s, SIGMOID, 0);
}

// Runs the module with input `i`, and perhaps `k`, replaced.
static bool gives_golden_on(search *s, size_t i, plumb_tensor first, size_t k,
                            plumb_tensor second) {
  plumb_inquiry *q = s->q;
  plumb_tensor *inputs =
      plumb_arena_copy(&s->scratch, q->request.inputs, q->request.input_count * sizeof *inputs);
  inputs[i] = first;
  inputs[k] = second;
  const plumb_tensor *results =
      plumb_run_trial(q, &s->scratch, (plumb_trial){q->request.model, .inputs = inputs}).tensors;
  return results && gives_golden(s, &results[s->a - q->answers]);
}

static bool try_swapped_inputs(search *s) {
  const plumb_tensor *inputs = s->q->request.inputs;
  int swaps = 0;
  for (size_t k = 0; k < s->q->request.input_count; k++)
    for (size_t i = 0; i < k; i++)
      if (inputs[i].type == inputs[k].type && plumb_have_one_shape(&inputs[i], &inputs[k]) &&
          swaps++ < MOST_SWAPS && gives_golden_on(s, i, inputs[k], k, inputs[i]))
        return found(s, "input-order",
                     plumb_format(s->q->arena, "by swapping inputs %zu and %zu", i, k));
  return false;
}

// An image whose bytes were taken for another layout, or were rearranged once too often.
static bool try_input_layouts(search *s, size_t i) {
  static const int orders[2][4] = {{0, 2, 3, 1}, {0, 3, 1, 2}};
  static const char *const moves[] = {"from NCHW to NHWC", "from NHWC to NCHW"};
  const plumb_tensor *x = &s->q->request.inputs[i];
  for (int way = 0; x->rank == 4 && plumb_type_kind(x->type) && way < 4; way++) {
    const int *order = orders[way % 2];
    plumb_tensor taken = *x;
    for (int k = 0; way >= 2 && k < 4; k++) taken.shape[order[k]] = x->shape[k];
    plumb_tensor y = shaped_like(permuted(&s->scratch, &taken, order), x);
    if (gives_golden_on(s, i, y, i, y))
      return found(s, "input-layout",
                   plumb_format(s->q->arena, "by rearranging the elements of input %zu %s", i,
                                moves[way % 2]));
  }
  return false;
}

// A step that changes next to nothing, such as a second log-softmax, could fit by chance.
static bool is_slight(const plumb_answer *a) {
  const ref_format *format = plumb_accumulator_of(plumb_format_of(a->actual.type));
  if (!format || !plumb_have_one_shape(&a->ours, &a->golden)) return false;
  plumb_subset s = plumb_without_masks(plumb_whole_of(&a->ours));
  return plumb_distance_in(s, &a->ours, &a->golden).largest <
         plumb_rounding_error(format, PLUMB_SLIGHT_ROUNDINGS, plumb_size_in(s, &a->ours).largest);
}

bool plumb_try_slips(plumb_inquiry *q) {
  if (is_slight(q->lead)) return false;
  plumb_begin_stage(q, "trying common slips");
  search s = {q, q->lead};
  bool slipped =
      try_other_results(&s) || try_layouts(&s) || try_squashings(&s) || try_swapped_inputs(&s);
  for (size_t i = 0; !slipped && i < q->request.input_count; i++)
    slipped = try_input_layouts(&s, i);
  plumb_arena_free(&s.scratch);
  if (!slipped) return false;
  plumb_say(q, "Mend the program that made them.");
  return plumb_conclude(q, PLUMB_VERDICT_GOLDEN_WRONG);
}
