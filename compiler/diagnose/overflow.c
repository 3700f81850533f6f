// overflow.c: whether a value that does not fit f16 explains the difference.
//
// Plumb computes f16 in f32, and rounds when it stores. So whether an intermediate value overflows
// depends on what is fused, here as in other runtimes, and neither side need be at fault.
#include <math.h>

#include "diagnose/inquiry.h"

enum { NOTICEABLE_ROUNDINGS = 16 };

static bool gives_f16(plumb_builder *b, MlirOperation op) {
  return mlirOperationGetNumResults(op) == 1 && plumb_type_of(b, plumb_result(op)) == PLUMB_F16;
}

// Whether some element that an overflow can change has changed, on either side. A mask that
// overflows to -infinity before a softmax changes none.
static bool shows_overflow(const plumb_answer *a, const plumb_tensor *emulation) {
  const double *ours = a->ours.data, *golden = a->golden.data, *exact = a->exact.data;
  const double *emulated = emulation->data;
  for (int64_t i = 0, count = plumb_element_count(&a->exact); i < count; i++) {
    bool is_finite = isfinite(exact[i]);
    double noticeable =
        is_finite ? plumb_rounding_error(&plumb_f16, NOTICEABLE_ROUNDINGS, fabs(exact[i])) : 0;
    if ((!is_finite || plumb_gap(emulated[i], exact[i]) > noticeable) &&
        fmax(plumb_gap(ours[i], exact[i]), plumb_gap(golden[i], exact[i])) > noticeable)
      return true;
  }
  return false;
}

static void name_overflow(plumb_inquiry *q, plumb_overflow overflow) {
  plumb_note_figure(q, "overflow", "value", overflow.exact);
  plumb_say(q,
            "A value overflows f16 at node '%s': it is %.6g, and f16 ends at %g, so it becomes "
            "infinite wherever it is stored.",
            overflow.node ? overflow.node : "(unnamed)", overflow.exact, plumb_f16.largest);
}

// The results if every f16 value were stored, or NULL. `first` is the module's own overflow if it
// has one, since the emulation's first may be a harmless one.
static const plumb_tensor *emulate_overflows(plumb_inquiry *q, plumb_overflow *first) {
  *first = q->module.overflow;
  if (!plumb_has_operation(q, gives_f16)) return NULL;
  ref_outcome outcome;
  const plumb_tensor *results =
      plumb_emulate(q, "emulating f16's range", (ref_arithmetic){.overflows = true}, &outcome);
  if (first->exact == 0)
    *first = (plumb_overflow){plumb_node_of(q->b, outcome.first_changed), outcome.first_overflow};
  return results;
}

static bool has_finite_results(const plumb_inquiry *q) {
  for (const plumb_answer *a = q->answers; a < q->answers + q->answer_count; a++)
    for (int64_t i = 0, count = plumb_element_count(&a->ours); i < count; i++)
      if (!isfinite(((const double *)a->ours.data)[i])) return false;
  return true;
}

void plumb_state_overflow(plumb_inquiry *q) {
  if (q->diagnosis->verdict == PLUMB_VERDICT_OVERFLOW) return;
  plumb_overflow first = q->module.overflow;
  if (first.exact == 0 && !has_finite_results(q)) (void)emulate_overflows(q, &first);
  if (first.exact != 0) name_overflow(q, first);
}

bool plumb_try_overflow(plumb_inquiry *q) {
  plumb_overflow first;
  const plumb_tensor *results = emulate_overflows(q, &first);
  if (first.exact == 0) return false;
  bool shows = !results;  // It has changed a size, or failed a check.
  for (size_t i = 0; !shows && i < q->answer_count; i++)
    shows = q->answers[i].differs && shows_overflow(&q->answers[i], &results[i]);
  if (!shows) return false;
  q->diagnosis->node = first.node;
  q->diagnosis->cause = plumb_f16.name;
  name_overflow(q, first);
  plumb_say(q, "That changes the results. Keep the node in f32 or bf16, or scale its inputs down.");
  return plumb_conclude(q, PLUMB_VERDICT_OVERFLOW);
}
