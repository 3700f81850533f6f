// determinism.c: perturbs the run in ways that must change no bit of the results. The baseline is
// the traced run, in which each launch ends before the next starts.
#include "diagnose/session.h"

static bool varies(plumb_session *session, plumb_trial trial) {
  plumb_arena arena = {0};
  plumb_trial_results results = plumb_run_trial(session, &arena, trial);
  bool differs = !results.tensors;
  for (size_t i = 0; !differs && i < session->result_count; i++)
    differs = !plumb_same_bits(&results.tensors[i], &session->results[i].actual);
  plumb_arena_free(&arena);
  if (results.status == PLUMB_OUT_OF_MEMORY)
    plumb_stop(session->b, results.status, "%s", results.error.message);
  return differs;
}

// Tracing serialises the launches, which would hide a race. So this bisects on the number of
// launches that may overtake earlier ones.
static const plumb_launch_record *first_to_race(plumb_session *session, plumb_trial trial) {
  size_t harmless = 0, harmful = session->trace.launches.count;
  while (harmful - harmless > 1) {
    trial.overtaking = (harmless + harmful) / 2;
    if (varies(session, trial)) harmful = trial.overtaking;
    else harmless = trial.overtaking;
  }
  return harmful ? session->trace.launches.items[harmful - 1] : NULL;
}

static const plumb_launch_record *first_to_differ(plumb_session *session, plumb_trial trial) {
  plumb_arena arena = {0};
  plumb_trace other = {0};
  trial.trace = &other;
  (void)plumb_run_trial(session, &arena, trial);
  const plumb_snapshot *first = NULL;
  for (size_t i = 0; !first && i < session->trace.snapshots.count && i < other.snapshots.count; i++)
    if (!plumb_same_bits(&session->trace.snapshots.items[i]->tensor,
                         &other.snapshots.items[i]->tensor))
      first = session->trace.snapshots.items[i];
  plumb_arena_free(&arena);
  if (first) session->varying = first->name;
  return first ? first->first_writer : NULL;
}

static void name_launch(plumb_session *session, const plumb_launch_record *launch) {
  plumb_diagnosis *d = session->diagnosis;
  d->kernel = launch->kernel;
  d->dispatch = (int64_t)launch->index;
  d->nodes = launch->nodes;
  d->node_count = launch->node_count;
  d->node = launch->node_count ? launch->nodes[0] : NULL;
  plumb_explain(session, "The first dispatch that varies is %zu (%s)%s.", launch->index,
                launch->kernel,
                d->node ? plumb_format(session->arena, ", which computes node '%s'", d->node) : "");
  for (size_t i = 0; !session->varying && i < session->trace.snapshots.count; i++)
    if (session->trace.snapshots.items[i]->first_writer == launch)
      session->varying = session->trace.snapshots.items[i]->name;
}

typedef struct perturbation {
  const char *cause, *finding;
  plumb_trial trial;
} perturbation;

bool plumb_try_nondeterminism(plumb_session *session) {
  plumb_model *model = session->request.model, *other = session->request.rethreaded;
  bool fewer = other && plumb_model_describe(other)->threads < plumb_model_describe(model)->threads;
  const perturbation perturbations[] = {
      {"poison",
       "when memory is first filled with NaNs, so the module reads memory that it has not written",
       {model, PLUMB_RUN_SERIALIZE | PLUMB_RUN_POISON}},
      {"order",
       "when dispatches that no barrier separates start in another order, so a barrier is missing",
       {fewer ? other : model, PLUMB_RUN_POISON, SIZE_MAX}},
      {"repetition", "from one run to the next", {model, PLUMB_RUN_SERIALIZE, .repeats = 1}},
      {"overlap", "when dispatches may overlap", {model, .repeats = 1}},
      {"threads", "with the number of threads", {other}},
  };
  plumb_begin_stage(session, "checking determinism");
  for (size_t i = 0; i < PLUMB_COUNT(perturbations); i++) {
    plumb_trial trial = perturbations[i].trial;
    if (!trial.model || !varies(session, trial)) continue;
    session->diagnosis->cause = perturbations[i].cause;
    plumb_explain(session, "The results change %s.", perturbations[i].finding);
    const plumb_launch_record *launch =
        trial.overtaking ? first_to_race(session, trial) : first_to_differ(session, trial);
    if (launch) name_launch(session, launch);
    else
      plumb_explain(session,
                    "No named value varied in a traced run, so the dispatch is not known.");
    plumb_explain(session, "This is a bug in Plumb: report it with the module and its inputs.");
    return plumb_conclude(session, PLUMB_VERDICT_NONDETERMINISTIC);
  }
  return false;
}
