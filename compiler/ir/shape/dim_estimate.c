// dim_estimate.c: the sizes that code is tuned for. Nothing here may decide what is computed or
// which inputs are accepted, so proofs use plumb_dim_sample instead.
#include <math.h>

#include "ir/shape/dim.h"

// Products of typical sizes could overflow an integer, so estimates are doubles, and saturate.
typedef struct estimate {
  double value;
  bool is_informed;  // It depends on a symbol that was given a typical size.
} estimate;

static estimate estimate_dim(plumb_dim x);

static int64_t saturated(double x) {
  return (int64_t)fmax(fmin(x, (double)PLUMB_MAX_ELEMENTS), -(double)PLUMB_MAX_ELEMENTS);
}

static estimate *remember(const plumb_atom *atom, estimate value) {
  plumb_symbols *symbols = atom->dim->symbols;
  return *plumb_table_at_pointer(&symbols->estimates, atom) =
             plumb_arena_copy(symbols->arena, &value, sizeof value);
}

// Atoms are shared, and a deep one has exponentially many paths, so each is estimated only once.
static const estimate *estimate_atom(const plumb_atom *atom) {
  const estimate *known = *plumb_table_at_pointer(&atom->dim->symbols->estimates, atom);
  if (known) return known;
  estimate result = {.value = (double)atom->sample};
  if (atom->kind != PLUMB_ATOM_SYMBOL) {
    estimate left = estimate_dim(atom->left), right = estimate_dim(atom->right);
    int64_t value = plumb_atom_apply(atom->kind, saturated(left.value), saturated(right.value));
    result = (estimate){(double)value, left.is_informed || right.is_informed};
  } else if (atom->left) {  // A loop's counter is on average half of its end.
    estimate end = estimate_dim(atom->left);
    if (end.is_informed) result = (estimate){floor(end.value / 2), true};
  }
  return remember(atom, result);
}

static estimate estimate_dim(plumb_dim x) {
  estimate sum = {0};
  for (const plumb_term *term = x->terms; term < x->terms + x->count; term++) {
    double product = (double)term->coefficient;
    for (int k = 0; k < term->degree; k++) {
      const estimate *factor = estimate_atom(term->factors[k]);
      product *= factor->value;
      sum.is_informed |= factor->is_informed;
    }
    sum.value += product;
  }
  return sum;
}

void plumb_set_typical_size(const plumb_atom *symbol, int64_t size) {
  (void)remember(symbol, (estimate){(double)size, true});
}

bool plumb_dim_has_typical_size(plumb_dim x) {
  return plumb_dim_is_static(x) || (x->symbols->estimates.count && estimate_dim(x).is_informed);
}

int64_t plumb_dim_estimate_or(plumb_dim x, int64_t guess) {
  if (plumb_dim_is_static(x)) return plumb_dim_value(x);
  return plumb_dim_has_typical_size(x) ? saturated(estimate_dim(x).value) : guess;
}

int64_t plumb_dim_estimate(plumb_dim x) { return plumb_dim_estimate_or(x, plumb_dim_sample(x)); }
