// drift.c: how far each value of an evaluation is from the f64 reference's, along the graph.
//
// Keeping every value of every evaluation would take gigabytes. So each value is reduced to a count
// sketch: its elements get pseudo-random signs, and are added into a few buckets. The sketch is
// linear and keeps norms, so the distance between two sketches is that between the two values, to
// about 12%.
#include <math.h>
#include <string.h>

#include "diagnose/session.h"

enum { BUCKETS = 32, SIGN_OFFSETS = 4096 };
// Just below a mask of 1e9. Ordinary values must not cross the limit, as they would a lower one.
#define HUGE_MASK 5e8
// Fewer than one such element in this many are the outliers of a quotient, and no mask.
enum { RARE_MASKS = 1000 };

typedef struct sketch {
  double buckets[BUCKETS], squares[BUCKETS];
  int64_t count;  // A value inside a loop counts the elements of every iteration.
  int64_t nans, masks;
} sketch;

typedef struct entry {
  sketch sums;
  // The reference's strides. Every evaluation is read in their order, which is then the quickest.
  int64_t strides[PLUMB_MAX_RANK];
} entry;

typedef struct sketching {
  const ref_array *x;
  const double *signs;
  int64_t before;  // The elements of earlier iterations.
  sketch pieces[REF_MAX_PIECES];
} sketching;

static const double *signs_of(plumb_session *session) {
  if (session->signs) return session->signs;
  double *signs = PLUMB_NEW(session->arena, double, SIGN_OFFSETS + REF_CHUNK);
  for (uint64_t i = 0; i < SIGN_OFFSETS + REF_CHUNK; i++) signs[i] = plumb_uniform(i) < 0 ? -1 : 1;
  return session->signs = signs;
}

// A mask or an infinity would hide every other element, so it counts as zero.
static void sketch_chunks(void *shared, ref_range piece) {
  sketching *p = shared;
  sketch sums = {0};
  int64_t nans = 0, masks = 0;
  plumb_type type = p->x->store->type;
  ref_cursor cursor = plumb_cursor_at(p->x, piece.first * REF_CHUNK);
  int64_t total = plumb_array_count(p->x);
  for (int64_t first = piece.first * REF_CHUNK; first < piece.end * REF_CHUNK; first += REF_CHUNK) {
    plumb_number x[REF_CHUNK];
    int64_t count = plumb_min_i64(total - first, REF_CHUNK);
    plumb_read_next(&cursor, count, x, NULL);
    if (!plumb_format_of(type))
      for (int64_t i = 0; i < count; i++) x[i].real = (double)x[i].integer;
    for (; count % BUCKETS; count++) x[count].real = 0;
    const double *signs =
        p->signs + (int64_t)((plumb_uniform((uint64_t)(p->before + first)) + 0.5) * SIGN_OFFSETS);
    for (int64_t row = 0; row < count; row += BUCKETS)
      for (int i = 0; i < BUCKETS; i++) {
        double value = x[row + i].real;
        nans += isnan(value);
        masks += value <= -HUGE_MASK;
        value = fabs(value) < HUGE_MASK ? value : 0;
        sums.buckets[i] += signs[row + i] * value;
        sums.squares[i] += value * value;
      }
  }
  sums.nans = nans;
  sums.masks = masks;
  p->pieces[piece.index] = sums;
}

static entry *entry_for(plumb_sketches *sketches, const char *name) {
  return sketches && sketches->arena ? *plumb_table_at_string(sketches, name) : NULL;
}

void plumb_sketch_value(plumb_session *session, plumb_sketches *sketches, const char *name,
                        const ref_array *x) {
  if (x->rank > PLUMB_MAX_RANK) return;
  sketches->arena = session->arena;
  entry *own = plumb_table_record(sketches, name, strlen(name), sizeof *own);
  const entry *exact = entry_for(&session->exact_sketches, name);
  size_t strides_size = (size_t)x->rank * sizeof *x->strides;
  if (!own->sums.count) memcpy(own->strides, x->strides, strides_size);
  ref_array like = *x;
  if (exact) memcpy(like.strides, exact->strides, strides_size);
  ref_array in_order = plumb_in_order_of(x, &like);
  sketch *whole = &own->sums;
  sketching p;
  p.x = &in_order;
  p.signs = signs_of(session);
  p.before = whole->count;
  int64_t count = plumb_array_count(x);
  int pieces =
      plumb_parallel_for((count + REF_CHUNK - 1) / REF_CHUNK, REF_CHUNK, sketch_chunks, &p);
  for (int k = 0; k < pieces; k++)
    for (int i = 0; i < BUCKETS; i++) {
      whole->buckets[i] += p.pieces[k].buckets[i];
      whole->squares[i] += p.pieces[k].squares[i];
    }
  for (int k = 0; k < pieces; k++) {
    whole->nans += p.pieces[k].nans;
    whole->masks += p.pieces[k].masks;
  }
  whole->count += count;
}

double plumb_drift_of(plumb_session *session, plumb_sketches *sketches, const char *name) {
  const entry *own = entry_for(sketches, name), *other = entry_for(&session->exact_sketches, name);
  if (!own || !other || own->sums.count != other->sums.count) return NAN;
  const sketch *x = &own->sums, *exact = &other->sums;
  double errors = 0, squares = 0, own_squares = 0;
  for (int i = 0; i < BUCKETS; i++) {
    double error = x->buckets[i] - exact->buckets[i];
    errors += error * error;
    squares += exact->squares[i];
    own_squares += x->squares[i];
  }
  return errors == 0 ? 0 : sqrt(errors / (squares > 0 ? squares : own_squares));
}

bool plumb_holds_masks(plumb_session *session, const char *name) {
  const entry *exact = entry_for(&session->exact_sketches, name);
  return exact && exact->sums.masks * RARE_MASKS > exact->sums.count;
}

const char *plumb_first_nan(plumb_session *session, plumb_sketches *sketches) {
  for (size_t i = 0; i < session->computed.count; i++) {
    const plumb_value_drift *value = &session->computed.items[i];
    const entry *own = entry_for(sketches, value->name);
    const entry *exact = entry_for(&session->exact_sketches, value->name);
    if (own && exact && own->sums.nans > exact->sums.nans) return value->node;
  }
  return NULL;
}

void plumb_show_drift(plumb_session *session, const char *emulation, plumb_sketches *sketches) {
  session->diagnosis->emulation = emulation;
  session->shown_sketches = sketches;
}

void plumb_publish_drift(plumb_session *session) {
  if (!session->shown_sketches && session->naive)
    plumb_show_drift(session, "a naive evaluation in the model's own types",
                     &session->naive_sketches);
  PLUMB_LIST(const plumb_value_drift *) drift = {0};
  for (size_t i = 0; i < session->computed.count; i++) {
    plumb_value_drift value = session->computed.items[i];
    value.actual = plumb_drift_of(session, &session->module.sketches, value.name);
    value.golden = plumb_drift_of(session, &session->golden.sketches, value.name);
    value.emulated = plumb_drift_of(session, session->shown_sketches, value.name);
    if (isnan(value.actual) && isnan(value.golden) && isnan(value.emulated)) continue;
    PLUMB_PUSH(session->arena, drift, plumb_arena_copy(session->arena, &value, sizeof value));
  }
  session->diagnosis->drift = drift.items;
  session->diagnosis->drift_count = drift.count;
}
