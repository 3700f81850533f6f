// mistakes.c: common mistakes in producing expected values. Each is tried on Plumb's result or
// inputs, to see whether it reproduces them.
#include <math.h>
#include <string.h>

#include "diagnose/session.h"

enum { MAX_PERMUTED_AXES = 5, MAX_SWAPS = 28 };

// Each candidate result is allocated in `scratch`, which is emptied once it has been compared.
typedef struct search {
  plumb_session *session;
  const plumb_result_values *a;
  plumb_arena scratch;
} search;

static bool found(search *s, const char *cause, const char *finding) {
  s->session->diagnosis->cause = cause;
  plumb_explain(s->session, "The expected values of '%s' are reproduced %s.", s->a->name, finding);
  return true;
}

static bool gives_expected(search *s, const plumb_tensor *candidate) {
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
  plumb_free_stores(&heap, true);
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

// Tries each permutation of the axes, whatever shape the expected values were saved with. The first
// `fixed` entries of `order` are already chosen.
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
  plumb_tensor candidate = shaped_like(permuted(&s->scratch, x, order), &s->a->theirs);
  if (!gives_expected(s, &candidate)) return false;
  plumb_text text = {.arena = s->session->arena};
  bool moved = false;
  for (int i = 0, next = 0; i < (int)s->a->ours.rank; i++) {
    int axis = s->a->ours.shape[i] == 1 ? i : axes[order[next++]];
    moved |= axis != i;
    plumb_print(&text, "%s%d", i ? ", " : "", axis);
  }
  if (!moved) return found(s, "shape", "by reshaping Plumb's result");
  return found(
      s, "layout",
      plumb_format(s->session->arena, "by transposing Plumb's result to the axis order [%s]",
                   plumb_string(&text)));
}

static bool try_layouts(search *s) {
  int axes[PLUMB_MAX_RANK], order[PLUMB_MAX_RANK];
  for (int i = 0; i < PLUMB_MAX_RANK; i++) order[i] = i;
  plumb_tensor x = squeezed(s->a->ours, axes);
  if (x.size != s->a->theirs.size) return false;
  return try_orders(s, &x, axes, order, x.rank > MAX_PERMUTED_AXES ? (int)x.rank - 2 : 0);
}

static bool try_other_results(search *s) {
  for (const plumb_result_values *other = s->session->results;
       other < s->session->results + s->session->result_count; other++)
    if (other != s->a && plumb_reproduces(s->a, &other->ours))
      return found(s, "result-order",
                   plumb_format(s->session->arena,
                                "by result '%s': the results are in another order", other->name));
  return false;
}

typedef enum activation { SOFTMAX, LOG_SOFTMAX, SIGMOID, ACTIVATION_COUNT } activation;

static plumb_tensor with_activation(plumb_arena *arena, const plumb_tensor *x, activation how,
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

static bool try_activation(search *s, activation how, uint32_t axis) {
  static const char *const names[] = {"softmax", "log-softmax", "sigmoid"};
  const char *what = how == SIGMOID
                         ? names[how]
                         : plumb_format(s->session->arena, "%s over axis %u", names[how], axis);
  plumb_tensor more = with_activation(&s->scratch, &s->a->ours, how, axis);
  if (gives_expected(s, &more))
    return found(s, names[how],
                 plumb_format(s->session->arena,
                              "by applying a final %s, which the model does not have", what));
  plumb_result_values reversed = {
      .actual = s->a->actual, .ours = s->a->theirs, .theirs = s->a->ours};
  more = with_activation(&s->scratch, &s->a->theirs, how, axis);
  return plumb_reproduces(&reversed, &more) &&
         found(s, names[how],
               plumb_format(s->session->arena, "by leaving out the model's final %s", what));
}

static bool try_final_activations(search *s) {
  const plumb_tensor *x = &s->a->ours;
  if (!plumb_is_float(s->a->actual.type) || !plumb_have_same_shape(x, &s->a->theirs) || !x->size)
    return false;
  for (uint32_t axis = 0; axis < x->rank; axis++)
    if (x->shape[axis] > 1 &&
        (try_activation(s, SOFTMAX, axis) || try_activation(s, LOG_SOFTMAX, axis)))
      return true;
  return x->rank && try_activation(s, SIGMOID, 0);
}

// Runs the module with input `i`, and perhaps `k`, replaced.
static bool gives_expected_on(search *s, size_t i, plumb_tensor first, size_t k,
                              plumb_tensor second) {
  plumb_session *session = s->session;
  plumb_tensor *inputs = plumb_copy_inputs(session, &s->scratch);
  inputs[i] = first;
  inputs[k] = second;
  bool gives = plumb_inputs_give_expected(session, inputs);
  plumb_arena_free(&s->scratch);
  return gives;
}

static bool try_swapped_inputs(search *s) {
  const plumb_tensor *inputs = s->session->request.inputs;
  int swaps = 0;
  for (size_t k = 0; k < s->session->request.input_count; k++)
    for (size_t i = 0; i < k; i++)
      if (inputs[i].type == inputs[k].type && plumb_have_same_shape(&inputs[i], &inputs[k]) &&
          swaps++ < MAX_SWAPS && gives_expected_on(s, i, inputs[k], k, inputs[i]))
        return found(s, "input-order",
                     plumb_format(s->session->arena, "by swapping inputs %zu and %zu", i, k));
  return false;
}

// Tries an image that was read in the wrong layout, or was converted between layouts once too
// often.
static bool try_input_layouts(search *s, size_t i) {
  static const int orders[2][4] = {{0, 2, 3, 1}, {0, 3, 1, 2}};
  static const char *const moves[] = {"from NCHW to NHWC", "from NHWC to NCHW"};
  const plumb_tensor *x = &s->session->request.inputs[i];
  for (int way = 0; x->rank == 4 && plumb_type_kind(x->type) && way < 4; way++) {
    const int *order = orders[way % 2];
    plumb_tensor taken = *x;
    for (int k = 0; way >= 2 && k < 4; k++) taken.shape[order[k]] = x->shape[k];
    plumb_tensor y = shaped_like(permuted(&s->scratch, &taken, order), x);
    if (gives_expected_on(s, i, y, i, y))
      return found(s, "input-layout",
                   plumb_format(s->session->arena, "by rearranging the elements of input %zu %s", i,
                                moves[way % 2]));
  }
  return false;
}

// A negligible difference is not put down to a mistake, since one that changes almost nothing, such
// as a second log-softmax, could fit by chance.
static bool is_negligible(const plumb_result_values *a) {
  const ref_format *format = plumb_accumulator_of(plumb_format_of(a->actual.type));
  if (!format || !plumb_have_same_shape(&a->ours, &a->theirs)) return false;
  plumb_subset s = plumb_without_masks(plumb_all_elements(&a->ours));
  return plumb_distance_in(s, &a->ours, &a->theirs).largest <
         plumb_rounding_error(format, PLUMB_NEGLIGIBLE_ROUNDINGS,
                              plumb_magnitude_in(s, &a->ours).largest);
}

bool plumb_try_common_mistakes(plumb_session *session) {
  if (is_negligible(session->primary)) return false;
  plumb_begin_stage(session, "trying common mistakes");
  search s = {session, session->primary};
  bool is_found = try_other_results(&s) || try_layouts(&s) || try_final_activations(&s) ||
                  try_swapped_inputs(&s);
  for (size_t i = 0; !is_found && i < session->request.input_count; i++)
    is_found = try_input_layouts(&s, i);
  plumb_arena_free(&s.scratch);
  if (!is_found) {
    plumb_rule_out(session, "A mistake of layout or order",
                   "No transposition of the result or of an image, no other order of the inputs or "
                   "results, and no final softmax or sigmoid reproduces the expected values.");
    return plumb_try_preprocessing(session);
  }
  plumb_explain(session, "Fix the program that produced them.");
  return plumb_conclude(session, PLUMB_VERDICT_GOLDEN_WRONG);
}
