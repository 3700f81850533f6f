// overflow.c: whether a value that does not fit f16 explains the difference.
//
// Plumb computes f16 in f32, and rounds when it stores. So whether an intermediate value overflows
// depends on what is fused, here as in other runtimes, and neither side is necessarily wrong.
#include <math.h>

#include "diagnose/session.h"

enum { NOTICEABLE_ROUNDINGS = 16 };

static bool gives_f16(plumb_builder *b, MlirOperation op) {
  return mlirOperationGetNumResults(op) == 1 && plumb_type_of(b, plumb_result(op)) == PLUMB_F16;
}

// Whether some element that an overflow can change has changed, on either side. A mask that
// overflows to -infinity before a softmax changes none.
static bool shows_overflow(const plumb_result_values *a, const plumb_tensor *emulation) {
  const double *ours = a->ours.data, *theirs = a->theirs.data, *exact = a->exact.data;
  const double *emulated = emulation->data;
  for (int64_t i = 0, count = plumb_element_count(&a->exact); i < count; i++) {
    bool is_finite = isfinite(exact[i]);
    double noticeable =
        is_finite ? plumb_rounding_error(&plumb_f16, NOTICEABLE_ROUNDINGS, fabs(exact[i])) : 0;
    if ((!is_finite || plumb_abs_diff(emulated[i], exact[i]) > noticeable) &&
        fmax(plumb_abs_diff(ours[i], exact[i]), plumb_abs_diff(theirs[i], exact[i])) > noticeable)
      return true;
  }
  return false;
}

static void name_overflow(plumb_session *session, plumb_overflow overflow) {
  plumb_add_figure(session, "overflow_value", overflow.exact, "The first value that overflows f16");
  plumb_explain(
      session,
      "A value overflows f16 at node '%s': it is %.6g, and the largest f16 is %g, so it becomes "
      "infinite wherever it is stored.",
      overflow.node ? overflow.node : "(unnamed)", overflow.exact, plumb_f16.max);
}

// Returns the results that the model would give if every f16 value were stored, or NULL. `first` is
// the module's own first overflow if it has one, since the emulation's first may be harmless.
static const plumb_tensor *emulate_overflows(plumb_session *session, plumb_overflow *first) {
  *first = session->module.overflow;
  if (!plumb_has_operation(session, gives_f16)) return NULL;
  ref_outcome outcome;
  const plumb_tensor *results = plumb_emulate(session, "emulating f16's range",
                                              (ref_arithmetic){.overflows = true}, &outcome);
  if (first->exact == 0)
    *first =
        (plumb_overflow){plumb_node_of(session->b, outcome.first_changed), outcome.first_overflow};
  return results;
}

static bool has_finite_results(const plumb_session *session) {
  for (const plumb_result_values *a = session->results;
       a < session->results + session->result_count; a++)
    for (int64_t i = 0, count = plumb_element_count(&a->ours); i < count; i++)
      if (!isfinite(((const double *)a->ours.data)[i])) return false;
  return true;
}

void plumb_mention_overflow(plumb_session *session) {
  if (session->diagnosis->verdict == PLUMB_VERDICT_OVERFLOW) return;
  plumb_overflow first = session->module.overflow;
  if (first.exact == 0 && !has_finite_results(session)) (void)emulate_overflows(session, &first);
  if (first.exact != 0) name_overflow(session, first);
}

bool plumb_try_overflow(plumb_session *session) {
  plumb_overflow first;
  const plumb_tensor *results = emulate_overflows(session, &first);
  if (first.exact == 0) {
    if (results) plumb_rule_out(session, "An overflow", "Every f16 value fits that type.");
    return false;
  }
  bool shows = !results;  // It has changed a size, or failed a check.
  for (size_t i = 0; !shows && i < session->result_count; i++)
    shows = session->results[i].differs && shows_overflow(&session->results[i], &results[i]);
  if (!shows) {
    plumb_rule_out(session, "An overflow", "A value overflows f16, but that changes no result.");
    return false;
  }
  session->diagnosis->node = first.node;
  session->diagnosis->cause = plumb_f16.name;
  name_overflow(session, first);
  plumb_explain(
      session, "That changes the results. Keep the node in f32 or bf16, or scale its inputs down.");
  return plumb_conclude(session, PLUMB_VERDICT_OVERFLOW);
}
