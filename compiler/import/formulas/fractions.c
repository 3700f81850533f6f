#include "import/formulas/fractions.h"

#include <math.h>

#include "ir/ops.h"

enum { MAX_FORMULA_DEPTH = 4, MAX_DENOMINATOR = 1 << 16, CONSTANT_DENOMINATOR = 256 };

// A polynomial of the dynamic sizes over a positive constant. The numerator is NULL if a value is
// not of that form.
typedef struct fraction {
  plumb_dim numerator;
  int64_t denominator;
} fraction;

// Whether a float holds the fraction exactly. Scaling one that was rounded could move it across an
// integer, and the model's result would then differ from ours.
static bool is_exact(fraction x) { return !(x.denominator & (x.denominator - 1)); }

static fraction multiply(fraction x, fraction y) {
  if (!is_exact(x) || !is_exact(y)) return (fraction){0};
  return (fraction){plumb_dim_mul(x.numerator, y.numerator), x.denominator * y.denominator};
}

static fraction divide(fraction x, fraction y) {
  int64_t divisor = plumb_dim_is_static(y.numerator) ? plumb_dim_value(y.numerator) : 0;
  if (!is_exact(x) || !is_exact(y) || divisor < 1 || divisor > MAX_DENOMINATOR)
    return (fraction){0};
  return (fraction){plumb_dim_times(x.numerator, y.denominator), x.denominator * divisor};
}

static fraction add(fraction x, fraction y, int sign) {
  if (x.denominator > 1 && y.denominator > 1 && !(is_exact(x) && is_exact(y))) return (fraction){0};
  return (fraction){plumb_dim_add(plumb_dim_times(x.numerator, y.denominator),
                                  plumb_dim_times(y.numerator, sign * x.denominator)),
                    x.denominator * y.denominator};
}

static fraction of_constant(plumb_builder *b, double value) {
  for (int64_t denominator = 1; denominator <= CONSTANT_DENOMINATOR && fabs(value) < INT32_MAX;
       denominator *= 2)
    if (fmod(value * (double)denominator, 1) == 0)
      return (fraction){plumb_dim_of(b, (int64_t)(value * (double)denominator)), denominator};
  return (fraction){0};
}

static bool is_short_list(plumb_builder *b, MlirValue x) {
  plumb_dim count = plumb_count_of(b, x);
  return plumb_rank_of(b, x) <= 1 && plumb_dim_is_static(count) &&
         plumb_dim_value(count) <= PLUMB_RANK_LIMIT;
}

static fraction entry_of(plumb_builder *b, MlirValue x, int64_t index, int depth) {
  const plumb_dim *dims = plumb_known_dims(b, x);
  if (dims) return (fraction){dims[index], 1};
  const plumb_number *numbers = plumb_known_numbers(b, x);
  if (numbers) return of_constant(b, numbers[index].real);
  plumb_view view;
  MlirValue source = plumb_split_view(b, x, &view);
  plumb_dim at = view.shape.rank
                     ? plumb_dim_add(view.offset, plumb_dim_times(view.strides[0], index))
                     : view.offset;
  if (!depth || !plumb_dim_is_static(at) || !is_short_list(b, source) ||
      plumb_maker_of(b, source) != PLUMB_OP_MAP)
    return (fraction){0};
  plumb_fn fn = plumb_get_fn(b, plumb_producer(source));
  if (fn != PLUMB_ADD && fn != PLUMB_SUB && fn != PLUMB_MUL && fn != PLUMB_DIV)
    return (fraction){0};
  fraction left =
      entry_of(b, plumb_operand(plumb_producer(source), 0), plumb_dim_value(at), depth - 1);
  fraction right =
      entry_of(b, plumb_operand(plumb_producer(source), 1), plumb_dim_value(at), depth - 1);
  if (!left.numerator || !right.numerator) return (fraction){0};
  fraction result = fn == PLUMB_MUL   ? multiply(left, right)
                    : fn == PLUMB_DIV ? divide(left, right)
                                      : add(left, right, fn == PLUMB_ADD ? 1 : -1);
  return result.denominator <= MAX_DENOMINATOR ? result : (fraction){0};
}

static plumb_dim rounded(plumb_fn fn, fraction x) {
  if (fn == PLUMB_CEIL) return plumb_dim_ceil_div(x.numerator, x.denominator);
  plumb_dim negative = plumb_dim_less(x.numerator, plumb_dim_like(x.numerator, 0));
  if (fn == PLUMB_CAST)
    x.numerator = plumb_dim_add(x.numerator, plumb_dim_times(negative, x.denominator - 1));
  return plumb_dim_floor_div(x.numerator, plumb_dim_like(x.numerator, x.denominator));
}

MlirValue plumb_round_fractions(plumb_builder *b, plumb_fn fn, MlirValue x) {
  plumb_type type = plumb_type_of(b, x);
  if ((type != PLUMB_F32 && type != PLUMB_F64) || !is_short_list(b, x) ||
      plumb_maker_of(b, plumb_strip_views(b, x)) != PLUMB_OP_MAP)
    return x;
  plumb_dim sizes[PLUMB_RANK_LIMIT];
  for (int64_t i = 0; i < plumb_dim_value(plumb_count_of(b, x)); i++) {
    fraction entry = entry_of(b, x, i, MAX_FORMULA_DEPTH);
    if (!entry.numerator) return x;
    sizes[i] = rounded(fn, entry);
  }
  return plumb_sizes(b, type, plumb_shape_of(b, x), sizes);
}
