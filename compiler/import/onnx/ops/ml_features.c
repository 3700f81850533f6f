// ml_features.c: the operators of ai.onnx.ml that prepare features and present results. By the time
// that they are lowered, ml/labels.h has replaced the strings that they give with integers.
#include <math.h>
#include <stdlib.h>

#include "import/formulas/axes.h"
#include "import/formulas/expression.h"
#include "import/formulas/indexing.h"
#include "import/formulas/statistics.h"
#include "import/onnx/ml/keys.h"
#include "import/onnx/ml/scores.h"
#include "import/onnx/ops.h"
#include "import/onnx/scope.h"
#include "ir/tensor/assertions.h"

// An attribute that has one value for all features, or one for each.
static MlirValue per_feature(const onnx_node *node, ml_list list, plumb_type type) {
  plumb_builder *b = node->b;
  plumb_dim features = plumb_size_of(b, plumb_input_from_rank(node, 0, 1), -1);
  if (list.count != 1)
    plumb_require_equal(b, features, plumb_dim_of(b, (int64_t)list.count),
                        plumb_format(b->arena, "the number of features for '%s'", list.name));
  return plumb_ml_tensor(b, list, type);
}

static MlirValue lower_scaler(plumb_builder *b, const onnx_node *node) {
  plumb_type type = plumb_type_of(b, node->in[0]) == PLUMB_F64 ? PLUMB_F64 : PLUMB_F32;
  ml_list offset = plumb_ml_list(node, "offset"), scale = plumb_ml_list(node, "scale");
  MlirValue y = plumb_cast(b, node->in[0], type);
  if (offset.count) y = plumb_sub(b, y, per_feature(node, offset, type));
  if (scale.count) y = plumb_mul(b, y, per_feature(node, scale, type));
  return plumb_cast(b, y, PLUMB_F32);
}

static MlirValue lower_normalizer(plumb_builder *b, const onnx_node *node) {
  enum { MAX, L1, L2 };
  int norm = plumb_attr_choice(node, "norm", "MAX L1 L2");
  MlirValue x = plumb_cast(b, plumb_ml_rows(node), PLUMB_F32);
  MlirValue divisor = norm == MAX ? plumb_reduce(b, PLUMB_MAX, x, plumb_axis(1))
                                  : plumb_p_norm(b, x, plumb_axis(1), norm == L1 ? 1 : 2);
  MlirValue y = plumb_express(b, "x, d: d == 0 ? x : x / d", (MlirValue[]){x, divisor});
  return plumb_reshape(b, y, plumb_shape_of(b, node->in[0]));
}

static MlirValue lower_binarizer(plumb_builder *b, const onnx_node *node) {
  MlirValue x = node->in[0];
  if (plumb_type_of(b, x) != PLUMB_F64) x = plumb_cast(b, x, PLUMB_F32);
  MlirValue is_above = plumb_binary_from(b, PLUMB_LESS, plumb_attr_float(node, "threshold", 0), x);
  return plumb_cast_like(b, is_above, node->in[0]);
}

static MlirValue lower_imputer(plumb_builder *b, const onnx_node *node) {
  MlirValue x = node->in[0], is_missing;
  plumb_type type = plumb_type_of(b, x);
  ml_list values =
      plumb_ml_list(node, plumb_is_float(type) ? "imputed_value_floats" : "imputed_value_int64s");
  if (!values.count) plumb_refuse(b, "attribute '%s' is missing", values.name);
  if (plumb_is_float(type)) {
    double replaced = plumb_attr_float(node, "replaced_value_float", 0);
    is_missing =
        isnan(replaced) ? plumb_is_nan(b, x) : plumb_binary_with(b, PLUMB_EQUAL, x, replaced);
  } else {
    MlirValue replaced =
        plumb_integer(b, PLUMB_I64, plumb_attr_int(node, "replaced_value_int64", 0));
    is_missing = plumb_binary(b, PLUMB_EQUAL, plumb_cast(b, x, PLUMB_I64), replaced);
  }
  return plumb_select(b, is_missing, per_feature(node, values, type), x);
}

static MlirValue lower_one_hot(plumb_builder *b, const onnx_node *node) {
  int rank = plumb_rank_of(b, node->in[0]);
  MlirValue x = plumb_insert_axes(b, plumb_cast(b, node->in[0], PLUMB_I64), rank, 1);
  MlirValue categories = plumb_ml_tensor(b, plumb_ml_list(node, "cats_int64s"), PLUMB_I64);
  MlirValue matches = plumb_binary(b, PLUMB_EQUAL, x, categories);
  // A cast makes NaN 0, which may be a category.
  if (plumb_is_float(plumb_type_of(b, node->in[0]))) {
    MlirValue is_number = plumb_binary(b, PLUMB_EQUAL, node->in[0], node->in[0]);
    matches = plumb_binary(b, PLUMB_AND, matches, plumb_insert_axes(b, is_number, rank, 1));
  }
  MlirValue y = plumb_cast(b, matches, PLUMB_F32);
  if (plumb_attr_flag(node, "zeros", true)) return y;
  MlirValue found = plumb_cast(b, plumb_reduce(b, PLUMB_OR, matches, plumb_axis(rank)), PLUMB_I32);
  plumb_dim one = plumb_dim_of(b, 1);
  return plumb_assert_range(b, y, found, one, one, "the number of categories that a value matches");
}

typedef struct encoder_entry {
  int64_t key;
  size_t position;
} encoder_entry;

static int by_key(const void *first, const void *second) {
  const encoder_entry *x = first, *y = second;
  if (x->key != y->key) return x->key < y->key ? -1 : 1;
  return (x->position > y->position) - (x->position < y->position);
}

// The key of every NaN, which no other float has.
static int64_t nan_key(plumb_type type) { return plumb_floor_key(type, INFINITY) + 1; }

static encoder_entry *sorted_entries(const onnx_node *node, const ml_list *keys, plumb_type type) {
  encoder_entry *entries = PLUMB_NEW(node->b->arena, encoder_entry, keys->count);
  for (size_t i = 0; i < keys->count; i++) {
    double real = plumb_ml_real(keys, i);
    if (type == PLUMB_F32) real = (float)real;  // A demoted input was rounded in the same way.
    entries[i].position = i;
    if (!plumb_is_float(type)) entries[i].key = plumb_ml_integer(node, keys, i);
    else entries[i].key = isnan(real) ? nan_key(type) : plumb_floor_key(type, real);
  }
  qsort(entries, keys->count, sizeof *entries, by_key);
  return entries;
}

static MlirValue default_label(const onnx_node *node, plumb_type type) {
  plumb_builder *b = node->b;
  ml_list given = plumb_ml_optional_list_of(node, "default_tensor", 1);
  if (given.count) return plumb_reshape(b, plumb_ml_tensor(b, given, type), &(plumb_shape){0});
  if (plumb_is_float(type))
    return plumb_real(b, type, plumb_attr_float(node, "default_float", -0.0));
  return plumb_integer(b, type, plumb_attr_int(node, "default_int64", -1));
}

// A binary search finds the last key that is at most x, so the last of equal keys counts.
static MlirValue lower_label_encoder(plumb_builder *b, const onnx_node *node) {
  ml_list keys = plumb_ml_list(node, "keys_int64s keys_floats keys_tensor");
  if (!keys.count) plumb_refuse(b, "it has no keys");
  ml_list values = plumb_ml_list_of(node, "values_int64s values_floats values_tensor", keys.count);
  MlirValue x = plumb_widen(b, node->in[0]);
  plumb_type type = plumb_type_of(b, x),
             result = plumb_computed_type(node->scope->lowering->options, values.type);
  const encoder_entry *entries = sorted_entries(node, &keys, type);
  plumb_number *sorted_keys = plumb_ml_numbers(b, keys.count, 1),
               *sorted_values = plumb_ml_numbers(b, keys.count, 1);
  for (size_t i = 0; i < keys.count; i++) {
    sorted_keys[i].integer = entries[i].key;
    sorted_values[i] = plumb_number_load(values.type, values.data, (int64_t)entries[i].position);
  }
  if (plumb_is_float(type))
    x = plumb_keys_of(b, x, plumb_integer(b, plumb_key_type(type), nan_key(type)));
  x = plumb_cast(b, x, PLUMB_I64);
  MlirValue table = plumb_ml_table(b, PLUMB_I64, keys.count, sorted_keys);
  MlirValue at = plumb_full(b, PLUMB_I64, 0, plumb_shape_of(b, x));
  for (size_t left = keys.count, half; (half = left / 2); left -= half) {
    MlirValue later = plumb_plus(b, at, (double)half);
    MlirValue fits = plumb_binary(b, PLUMB_LESS_EQUAL, plumb_take_clamped(b, table, later, 0), x);
    at = plumb_select(b, fits, later, at);
  }
  MlirValue is_found = plumb_binary(b, PLUMB_EQUAL, plumb_take_clamped(b, table, at, 0), x);
  MlirValue y = plumb_take_clamped(b, plumb_ml_table(b, result, keys.count, sorted_values), at, 0);
  return plumb_select(b, is_found, y, default_label(node, result));
}

// A vector gives one row, as in ONNX Runtime.
static MlirValue lower_extractor(plumb_builder *b, const onnx_node *node) {
  MlirValue x = plumb_input_from_rank(node, 0, 1);
  if (plumb_rank_of(b, x) == 1) x = plumb_insert_axes(b, x, 0, 1);
  MlirValue indices = plumb_checked_positions(b, plumb_flatten(b, node->in[1]),
                                              plumb_size_of(b, x, -1), "an index");
  return plumb_take_clamped(b, x, indices, plumb_rank_of(b, x) - 1);
}

// Each input is cut, or padded with zeros, to its stated width.
static MlirValue lower_vectorizer(plumb_builder *b, const onnx_node *node) {
  const int64_t *widths = plumb_attr_ints(node, "inputdimensions", (int)node->input_count, 0, 0);
  MlirValue *parts = PLUMB_NEW(b->arena, MlirValue, node->input_count);
  for (size_t i = 0; i < node->input_count; i++) {
    MlirValue x = plumb_cast(b, plumb_input_from_rank(node, i, 1), PLUMB_F32);
    int rank = plumb_rank_of(b, x);
    x = rank == 1 ? plumb_insert_axes(b, x, 0, 1) : plumb_merge_axes(b, x, 1, rank);
    plumb_dim missing = plumb_dim_sub(plumb_dim_of(b, widths[i]), plumb_size_of(b, x, 1));
    parts[i] = plumb_pad_axis(b, x, 1, plumb_dim_of(b, 0), missing, plumb_like(b, x, 0));
  }
  return plumb_concat(b, node->input_count, parts, 1);
}

// Its rows stay a tensor, whose columns' labels are in the metadata.
static MlirValue lower_zip_map(plumb_builder *b, const onnx_node *node) {
  (void)b;
  return plumb_ml_rows_of(node, plumb_ml_class_labels(node).count);
}

const onnx_op plumb_onnx_ml_features[] = {
    {"ai.onnx.ml.ArrayFeatureExtractor", lower_extractor, "Ti", ONNX_PLAIN},
    {"ai.onnx.ml.Binarizer", lower_binarizer, "T", PLUMB_NUMBERS, "threshold"},
    {"ai.onnx.ml.FeatureVectorizer", lower_vectorizer, "a*", 0, "inputdimensions!"},
    {"ai.onnx.ml.Imputer", lower_imputer, "T", PLUMB_NUMBERS,
     "imputed_value_floats imputed_value_int64s replaced_value_float replaced_value_int64"},
    {"ai.onnx.ml.LabelEncoder", lower_label_encoder, "T", PLUMB_NUMBERS,
     "default_float default_int64 default_string default_tensor keys_floats keys_int64s "
     "keys_tensor values_floats values_int64s values_tensor"},
    {"ai.onnx.ml.Normalizer", lower_normalizer, "T", PLUMB_NUMBERS, "norm"},
    {"ai.onnx.ml.OneHotEncoder", lower_one_hot, "T", PLUMB_NUMBERS, "cats_int64s! zeros"},
    {"ai.onnx.ml.Scaler", lower_scaler, "T", PLUMB_NUMBERS, "offset scale"},
    {"ai.onnx.ml.ZipMap", lower_zip_map, "T", PLUMB_FLOATS, "classlabels_int64s"},
    {NULL},
};
