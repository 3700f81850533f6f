#include "passes/weights/roundable.h"

#include "ir/remarks.h"
#include "ir/tensor/constants.h"
#include "ir/tensor/dequantize.h"
#include "ir/tensor/magnitudes.h"
#include "ir/tensor/weights.h"
#include "passes/layout/pack.h"
#include "passes/quant/weight_formula.h"

// Narrow weights are padded to whole panels, which would make fewer columns than these larger. A
// table with shorter rows holds coordinates or biases, and not embeddings.
enum { FEWEST_COLUMNS = PLUMB_PANEL / 2, SHORTEST_EMBEDDING = 16 };
enum { LONGEST_PATH = 8 };  // In operations, from a table of factors to its products.

// The shape of x, with size 1 on the axes along which it only repeats itself.
static plumb_shape distinct_shape(plumb_builder *b, MlirValue x) {
  plumb_view view;
  (void)plumb_split_view(b, x, &view);
  for (int i = 0; i < view.shape.rank; i++)
    if (plumb_dim_is(view.strides[i], 0)) view.shape.dims[i] = plumb_dim_of(b, 1);
  return view.shape;
}

// Whether no position in x depends on a dynamic size, once its repeats are left out.
static bool is_static_part(plumb_builder *b, MlirValue x) {
  plumb_view view;
  MlirValue source = plumb_split_view(b, x, &view);
  plumb_shape shape = distinct_shape(b, x);
  return plumb_shape_is_static(&shape) && plumb_dim_is_static(view.offset) &&
         plumb_shape_is_static(plumb_shape_of(b, source));
}

// Whether a gather takes whole rows of its source, as an embedding does.
static bool takes_rows(plumb_builder *b, MlirOperation gather) {
  int last = plumb_rank_of(b, plumb_result(gather)) - 1;
  for (size_t i = 1; last >= 0 && i < plumb_operand_count(gather); i++)
    if (!plumb_dim_is(distinct_shape(b, plumb_operand(gather, i)).dims[last], 1)) return false;
  return last >= 0;
}

// Whether `op` could read that operand narrow, and the module would be the smaller for it.
static bool reads_as_weights(plumb_builder *b, MlirOperation op, size_t operand) {
  plumb_op_kind kind = plumb_kind_of(b, op);
  bool is_table = kind == PLUMB_OP_GATHER && operand == 0 && takes_rows(b, op);
  bool is_matmul = plumb_needs_packing(b, op) && plumb_get_depth(op);
  if (!is_table && !is_matmul && (kind != PLUMB_OP_CONV || operand != 1)) return false;
  MlirValue x = plumb_operand(op, operand);
  plumb_shape shape = distinct_shape(b, x);
  if (!is_static_part(b, x) || shape.rank + 2 > PLUMB_RANK_LIMIT) return false;
  int64_t last = plumb_dim_value(shape.dims[shape.rank - 1]);
  if (plumb_dim_value(plumb_shape_count(&b->symbols, &shape)) <= last) return false;
  if (is_table) return last >= SHORTEST_EMBEDDING;
  if (operand == 1) return last >= FEWEST_COLUMNS;
  // Weights on the left change sides, and their rows become the columns.
  MlirValue right = plumb_operand(op, 1);
  plumb_axes rows =
      plumb_axis_range((int)plumb_get_batch(op), shape.rank - (int)plumb_get_depth(op));
  return !plumb_is_weight(b, right) && !plumb_is_dequantized(b, right) &&
         plumb_dim_value(plumb_shape_product(&b->symbols, &shape, rows)) >= FEWEST_COLUMNS;
}

// A model may store weights in 16 bits and widen them, which is a `dequantize` with no parameters.
static bool only_widens(plumb_builder *b, MlirOperation op) {
  return plumb_kind_of(b, op) == PLUMB_OP_DEQUANTIZE &&
         plumb_plain_values_of(b, plumb_result(op)).ptr;
}

static bool is_only_read_as_weights(plumb_builder *b, MlirValue x) {
  PLUMB_EACH_USE(use, x) {
    MlirOperation user = mlirOpOperandGetOwner(use);
    if (plumb_kind_of(b, user) == PLUMB_OP_VIEW || only_widens(b, user)
            ? !is_only_read_as_weights(b, plumb_result(user))
            : !reads_as_weights(b, user, mlirOpOperandGetOperandNumber(use)))
      return false;
  }
  return true;
}

// An embedding may be multiplied too, but by itself, as in a norm, or by a single number.
static bool is_only_a_factor(plumb_builder *b, MlirValue x, int steps_left) {
  PLUMB_EACH_USE(use, x) {
    MlirOperation user = mlirOpOperandGetOwner(use);
    plumb_op_kind kind = plumb_kind_of(b, user);
    plumb_fn fn = kind == PLUMB_OP_MAP ? plumb_get_fn(b, user) : PLUMB_FN_COUNT;
    if (fn == PLUMB_MUL) {
      MlirValue other = plumb_operand(user, !mlirOpOperandGetOperandNumber(use));
      plumb_number number;
      if (other.ptr == x.ptr || plumb_known_splat(b, other, &number)) return false;
      continue;
    }
    bool moves = kind == PLUMB_OP_VIEW || kind == PLUMB_OP_GATHER || kind == PLUMB_OP_CONCAT ||
                 fn == PLUMB_NEG;
    if (!moves || !steps_left || !is_only_a_factor(b, plumb_result(user), steps_left - 1))
      return false;
  }
  return true;
}

static bool is_large(plumb_builder *b, MlirValue x) {
  plumb_dim count = plumb_count_of(b, x);
  return plumb_dim_is_static(count) && plumb_dim_value(count) > PLUMB_SMALL_CONSTANT;
}

bool plumb_is_factor_table(plumb_builder *b, MlirValue x) {
  if (plumb_maker_of(b, x) != PLUMB_OP_CONSTANT || plumb_type_of(b, x) != PLUMB_F32) return false;
  for (int i = 0; i < plumb_rank_of(b, x); i++)
    if (plumb_size_of(b, x, i) == plumb_count_of(b, x)) return false;  // It is a vector.
  return is_large(b, x) && is_only_a_factor(b, x, LONGEST_PATH) &&
         plumb_magnitudes_of(b, x).greatest <= 1;
}

typedef struct verdict {
  bool is_known, is_only_read_as_weights, is_factor_table;
} verdict;

bool plumb_is_roundable(plumb_builder *b, plumb_table *verdicts, MlirOperation op, size_t operand,
                        int bits) {
  if (!reads_as_weights(b, op, operand)) return false;
  MlirValue source = plumb_strip_views(b, plumb_operand(op, operand));
  if (only_widens(b, plumb_producer(source)))
    source = plumb_strip_views(b, plumb_operand(plumb_producer(source), PLUMB_VALUES));
  plumb_type type = plumb_type_of(b, source);
  if (!plumb_is_float(type) || 8 * (int)plumb_type_size(type) <= bits || !is_large(b, source))
    return false;
  if (plumb_is_from_parameters(b, source) &&
      !plumb_weight_formula_of(b, source).quantized.values.ptr)
    plumb_stop(b, PLUMB_INVALID_ARGUMENT,
               "--weights cannot round parameters, which have no values until the module opens; "
               "give their file with --parameters");
  if (plumb_maker_of(b, source) != PLUMB_OP_CONSTANT) return false;
  if (type == PLUMB_F64)
    plumb_stop(b, PLUMB_INVALID_ARGUMENT,
               "--weights cannot round weights of f64, whose kernels read nothing narrower; add "
               "--demote-f64");
  verdict *v = PLUMB_RECORD_FOR(verdicts, verdict, source.ptr);
  if (!v->is_known)
    *v = (verdict){.is_known = true,
                   .is_only_read_as_weights = is_only_read_as_weights(b, source),
                   .is_factor_table = plumb_is_factor_table(b, source)};
  if (v->is_factor_table) return false;
  if (!v->is_only_read_as_weights)
    plumb_remark_slow_path(b, op,
                           "--weights leaves weights as they are, since an operator that cannot "
                           "take them narrow reads them too.");
  return v->is_only_read_as_weights;
}
