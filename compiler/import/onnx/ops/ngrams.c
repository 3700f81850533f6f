// ngrams.c: TfIdfVectorizer on integers. Every window of a row is compared with every n-gram.
#include "import/formulas/axes.h"
#include "import/formulas/indexing.h"
#include "import/onnx/ops.h"
#include "ir/tensor/control.h"

enum { TF, IDF, TFIDF };

// [rows, grams]: how often each of [grams, length] occurs with `step` between its elements.
static MlirValue occurrences(plumb_builder *b, MlirValue rows, MlirValue grams, plumb_dim step) {
  plumb_dim length = plumb_size_of(b, grams, 1), zero = plumb_dim_of(b, 0),
            one = plumb_dim_of(b, 1);
  plumb_view row = plumb_whole_view(b, rows);
  plumb_dim reach = plumb_dim_mul(plumb_dim_plus(length, -1), step);
  plumb_dim starts = plumb_dim_max(plumb_dim_sub(row.shape.dims[1], reach), zero);
  plumb_view windows = {
      {4, {row.shape.dims[0], starts, one, length}}, {row.strides[0], one, zero, step}, zero};
  MlirValue same = plumb_binary(b, PLUMB_EQUAL, plumb_apply_view(b, rows, &windows), grams);
  MlirValue found = plumb_cast(b, plumb_reduce(b, PLUMB_AND, same, plumb_axis(3)), PLUMB_F32);
  return plumb_squeeze(b, plumb_reduce(b, PLUMB_ADD, found, plumb_axis(1)),
                       plumb_axis(1) | plumb_axis(3));
}

static MlirValue count_grams(plumb_builder *b, const onnx_node *node, MlirValue rows,
                             MlirValue grams, int64_t length) {
  int64_t skips = plumb_attr_int(node, "max_skip_count", 0);
  if (skips < 0) plumb_refuse(b, "attribute 'max_skip_count' cannot be negative");
  MlirValue counts = plumb_full(
      b, PLUMB_F32, 0, &(plumb_shape){2, {plumb_size_of(b, rows, 0), plumb_size_of(b, grams, 0)}});
  if (length < plumb_attr_positive(node, "min_gram_length", 0) ||
      length > plumb_attr_positive(node, "max_gram_length", 0))
    return counts;
  if (length == 1 || !skips) return occurrences(b, rows, grams, plumb_dim_of(b, 1));
  // No step is longer than a row.
  plumb_dim max_step =
      plumb_dim_of(b, skips < PLUMB_MAX_DIMENSION ? skips + 1 : PLUMB_MAX_DIMENSION);
  plumb_region loop =
      plumb_loop_begin(b, plumb_dim_min(max_step, plumb_size_of(b, rows, 1)), false, 1, &counts);
  counts =
      plumb_add(b, loop.values[0], occurrences(b, rows, grams, plumb_dim_plus(loop.counter, 1)));
  plumb_loop_end(b, &loop, 0, &counts);
  return loop.values[0];
}

// The pool holds the n-grams by length, and ngram_counts says where each length begins.
static MlirValue count_pool(plumb_builder *b, const onnx_node *node, MlirValue rows) {
  const onnx_attribute *pool = plumb_attr(node, "pool_int64s", ONNX_INTS),
                       *starts = plumb_attr(node, "ngram_counts", ONNX_INTS);
  MlirValue *counts = PLUMB_NEW(b->arena, MlirValue, starts->count),
            all = plumb_attr_list(node, "pool_int64s");
  for (size_t i = 0; i < starts->count; i++) {
    int64_t start = starts->ints[i],
            end = i + 1 < starts->count ? starts->ints[i + 1] : (int64_t)pool->count,
            length = (int64_t)i + 1;
    if (start < 0 || end < start || end > (int64_t)pool->count || (end - start) % length)
      plumb_refuse(b, "attribute 'ngram_counts' does not divide the pool into n-grams");
    MlirValue grams = plumb_narrow(b, all, 0, plumb_dim_of(b, start), plumb_dim_of(b, end - start));
    plumb_shape shape = plumb_static_shape(b, 2, (int64_t[]){(end - start) / length, length});
    counts[i] = count_grams(b, node, rows, plumb_reshape(b, grams, &shape), length);
  }
  return plumb_concat(b, starts->count, counts, 1);
}

static plumb_dim vector_length(plumb_builder *b, const onnx_node *node) {
  int count = (int)plumb_attr(node, "ngram_indexes", ONNX_INTS)->count;
  const int64_t *indexes = plumb_attr_ints(node, "ngram_indexes", count, 0, 0);
  int64_t length = 0;
  for (int i = 0; i < count; i++)
    if (indexes[i] >= length) length = indexes[i] + 1;
  return plumb_dim_of(b, length);
}

static MlirValue lower_tf_idf(plumb_builder *b, const onnx_node *node) {
  int rank = plumb_rank_of(b, node->in[0]), mode = plumb_attr_choice(node, "mode", "TF IDF TFIDF");
  if (rank != 1) plumb_input_of_rank(node, 0, 2);
  MlirValue counts =
      count_pool(b, node, plumb_merge_axes(b, plumb_cast(b, node->in[0], PLUMB_I64), 0, rank - 1));
  MlirValue y = plumb_full(
      b, PLUMB_F32, 0, &(plumb_shape){2, {plumb_size_of(b, counts, 0), vector_length(b, node)}});
  MlirValue indexes =
      plumb_broadcast(b, plumb_attr_list(node, "ngram_indexes"), plumb_shape_of(b, counts));
  if (mode == IDF) counts = plumb_binary_with(b, PLUMB_MIN, counts, 1);
  if (mode != TF && plumb_attr(node, "weights", ONNX_FLOATS))
    counts = plumb_mul(
        b, counts, plumb_broadcast(b, plumb_attr_list(node, "weights"), plumb_shape_of(b, counts)));
  y = plumb_put_along(b, PLUMB_ADD, y, indexes, counts, 1);
  return rank == 1 ? plumb_flatten(b, y) : y;
}

const onnx_op plumb_onnx_ngrams[] = {
    {"TfIdfVectorizer", lower_tf_idf, "i", 0,
     "max_gram_length! max_skip_count! min_gram_length! mode! ngram_counts! ngram_indexes! "
     "pool_int64s! weights"},
    {NULL},
};
