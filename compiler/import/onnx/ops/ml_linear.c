// ml_linear.c: the linear models and support vector machines of ai.onnx.ml.
#include "import/formulas/axes.h"
#include "import/formulas/expression.h"
#include "import/formulas/indexing.h"
#include "import/formulas/matmul.h"
#include "import/onnx/ml/scores.h"
#include "import/onnx/ops.h"
#include "ir/tensor/control.h"

static MlirValue as_matrix(plumb_builder *b, MlirValue x, size_t rows, size_t columns) {
  plumb_shape shape = plumb_static_shape(b, 2, (int64_t[]){(int64_t)rows, (int64_t)columns});
  return plumb_reshape(b, x, &shape);
}

// [features, count], from an attribute that holds `count` vectors, one after another.
static MlirValue vectors_in(const onnx_node *node, const char *name, size_t count) {
  plumb_builder *b = node->b;
  ml_list list = plumb_ml_list(node, name);
  if (!list.count || list.count % count)
    plumb_refuse(b, "attribute '%s' has %zu values, which do not form %zu vectors", name,
                 list.count, count);
  MlirValue flat = plumb_ml_tensor(b, list, PLUMB_F32);
  return plumb_swap_last_axes(b, as_matrix(b, flat, count, list.count / count));
}

static MlirValue rows_for(const onnx_node *node, MlirValue vectors) {
  return plumb_ml_rows_of(node, (size_t)plumb_dim_value(plumb_size_of(node->b, vectors, 0)));
}

static MlirValue linear_scores(const onnx_node *node, size_t count, ml_list intercepts) {
  plumb_builder *b = node->b;
  MlirValue weights = vectors_in(node, "coefficients", count);
  MlirValue scores = plumb_matmul(b, rows_for(node, weights), weights);
  return intercepts.count ? plumb_add(b, scores, plumb_ml_tensor(b, intercepts, PLUMB_F32))
                          : scores;
}

static MlirValue lower_linear_regressor(plumb_builder *b, const onnx_node *node) {
  size_t targets = (size_t)plumb_attr_positive(node, "targets", 1);
  MlirValue scores =
      linear_scores(node, targets, plumb_ml_optional_list_of(node, "intercepts", targets));
  return plumb_ml_transform(b, plumb_ml_post_transform(node), scores);
}

static MlirValue classify_by_best(const onnx_node *node, MlirValue deciding, MlirValue scores) {
  MlirValue best = plumb_ml_best_class(node->b, deciding);
  return plumb_ml_classify(node, best,
                           plumb_ml_transform(node->b, plumb_ml_post_transform(node), scores));
}

// "multi_class" only records how the model was trained.
static MlirValue lower_linear_classifier(plumb_builder *b, const onnx_node *node) {
  size_t classes = plumb_ml_class_labels(node).count;
  bool has_one_score = classes == 2 && plumb_ml_list(node, "intercepts").count == 1;
  size_t count = has_one_score ? 1 : classes;
  MlirValue scores =
      linear_scores(node, count, plumb_ml_optional_list_of(node, "intercepts", count));
  if (!has_one_score) return classify_by_best(node, scores, scores);
  MlirValue best = plumb_ml_class_above(b, scores, 0);
  return plumb_ml_classify(node, best,
                           plumb_ml_both_classes(b, plumb_ml_post_transform(node), scores, true));
}

// [rows, count]: the kernel of each row with each support vector.
static MlirValue kernel_values(const onnx_node *node, size_t count) {
  enum { LINEAR, POLY, RBF, SIGMOID };
  enum { GAMMA, COEF0, DEGREE, PARAMETER_COUNT };
  plumb_builder *b = node->b;
  int kernel = plumb_attr_choice(node, "kernel_type", "LINEAR POLY RBF SIGMOID");
  ml_list given = plumb_ml_optional_list_of(node, "kernel_params", PARAMETER_COUNT);
  double parameters[PARAMETER_COUNT] = {0};
  for (size_t i = 0; i < given.count; i++) parameters[i] = plumb_ml_real(&given, i);
  MlirValue vectors = vectors_in(node, "support_vectors", count), x = rows_for(node, vectors);
  if (kernel == RBF) {
    // The shorter |x|^2 + |v|^2 - 2xv cancels for the near vectors, which are those that matter.
    MlirValue squares = plumb_square(b, plumb_sub(b, plumb_insert_axes(b, x, 2, 1), vectors));
    MlirValue distances = plumb_reduce_away(b, PLUMB_ADD, squares, plumb_axis(1));
    return plumb_unary(b, PLUMB_EXP, plumb_times(b, distances, -parameters[GAMMA]));
  }
  MlirValue products = plumb_matmul(b, x, vectors);
  if (kernel == LINEAR) return products;
  products = plumb_plus(b, plumb_times(b, products, parameters[GAMMA]), parameters[COEF0]);
  if (kernel == SIGMOID) return plumb_unary(b, PLUMB_TANH, products);
  return plumb_power(b, products, plumb_like(b, products, parameters[DEGREE]));
}

static MlirValue floats_in(const onnx_node *node, const char *name, size_t count) {
  return plumb_ml_tensor(node->b, plumb_ml_list_of(node, name, count), PLUMB_F32);
}

static MlirValue lower_svm_regressor(plumb_builder *b, const onnx_node *node) {
  MlirValue scores;
  if (plumb_attr_int(node, "n_supports", 0)) {
    size_t count = (size_t)plumb_attr_positive(node, "n_supports", 0);
    MlirValue weights = as_matrix(b, floats_in(node, "coefficients", count), count, 1);
    scores = plumb_matmul(b, kernel_values(node, count), weights);
    scores = plumb_add(b, scores, floats_in(node, "rho", 1));
  } else {
    scores = linear_scores(node, 1, plumb_ml_list_of(node, "rho", 1));
  }
  if (plumb_attr_flag(node, "one_class", false))
    scores = plumb_express(b, "s: s > 0 ? cast(1, s) : cast(-1, s)", &scores);
  return plumb_ml_transform(b, plumb_ml_post_transform(node), scores);
}

// [rows, classes * (classes - 1)]: what the vectors of each class add to its contest with each
// other class. The classes are padded to one size, so that this is one batched matmul.
static MlirValue contributions(const onnx_node *node, ml_list sizes) {
  plumb_builder *b = node->b;
  size_t classes = sizes.count, total = 0, width = 0;
  for (size_t i = 0; i < classes; i++) {
    size_t size = plumb_ml_index(node, &sizes, i, INT32_MAX);
    total += size;
    if (size > width) width = size;
  }
  if (!total) plumb_refuse(b, "attribute 'vectors_per_class' counts no vectors");
  ml_list coefficients = plumb_ml_list_of(node, "coefficients", (classes - 1) * total);
  plumb_number *picks = plumb_ml_numbers(b, classes, width),
               *weights = plumb_ml_numbers(b, classes * width, classes - 1);
  for (size_t i = 0, vector = 0; i < classes; i++) {
    size_t end = i * width + plumb_ml_index(node, &sizes, i, INT32_MAX);
    for (size_t at = i * width; at < end; at++, vector++) {
      picks[at].integer = (int64_t)vector;
      for (size_t k = 0; k < classes - 1; k++)
        weights[at * (classes - 1) + k].real = plumb_ml_real(&coefficients, k * total + vector);
    }
  }
  MlirValue indices =
      as_matrix(b, plumb_ml_table(b, PLUMB_I64, classes * width, picks), classes, width);
  MlirValue values = plumb_take_clamped(b, kernel_values(node, total), indices, 1);
  MlirValue table = plumb_ml_table(b, PLUMB_F32, classes * width * (classes - 1), weights);
  plumb_shape shape =
      plumb_static_shape(b, 3, (int64_t[]){(int64_t)classes, (int64_t)width, (int64_t)classes - 1});
  table = plumb_reshape(b, table, &shape);
  MlirValue sums = plumb_matmul(b, plumb_move_axis(b, values, 1, 0), table);
  return plumb_merge_axes(b, plumb_move_axis(b, sums, 0, 1), 1, 3);
}

// The contests of each class i with each later class j, in that order.
typedef struct contests {
  MlirValue decisions;  // [rows, pairs]: positive where i wins.
  MlirValue pairs;      // [classes, classes]: the number of the contest of two classes.
  MlirValue order;      // [classes, classes]: j - i, in f32.
} contests;

static contests hold_contests(const onnx_node *node, ml_list sizes) {
  plumb_builder *b = node->b;
  size_t classes = sizes.count, count = classes * (classes - 1) / 2;
  MlirValue rho = floats_in(node, "rho", count), sums = contributions(node, sizes);
  plumb_number *firsts = plumb_ml_numbers(b, count, 1), *seconds = plumb_ml_numbers(b, count, 1),
               *pairs = plumb_ml_numbers(b, classes, classes);
  for (size_t i = 0, pair = 0; i < classes; i++)
    for (size_t j = i + 1; j < classes; j++, pair++) {
      firsts[pair].integer = (int64_t)(i * (classes - 1) + j - 1);
      seconds[pair].integer = (int64_t)(j * (classes - 1) + i);
      pairs[i * classes + j].integer = pairs[j * classes + i].integer = (int64_t)pair;
    }
  MlirValue first = plumb_take_clamped(b, sums, plumb_ml_table(b, PLUMB_I64, count, firsts), 1);
  MlirValue second = plumb_take_clamped(b, sums, plumb_ml_table(b, PLUMB_I64, count, seconds), 1);
  contests held = {.decisions = plumb_add(b, plumb_add(b, first, second), rho)};
  held.pairs =
      as_matrix(b, plumb_ml_table(b, PLUMB_I64, classes * classes, pairs), classes, classes);
  MlirValue j = plumb_cast(b, plumb_iota(b, plumb_dim_of(b, (int64_t)classes)), PLUMB_F32);
  held.order = plumb_sub(b, j, plumb_insert_axes(b, j, 1, 1));
  return held;
}

// [rows, classes, classes]: the share of class i in its contest with j, given that of the earlier
// class in each contest.
static MlirValue shares(plumb_builder *b, const contests *held, MlirValue earlier) {
  earlier = plumb_take_clamped(b, earlier, held->pairs, 1);
  return plumb_express(b, "r, order: order > 0 ? r : order < 0 ? 1 - r : 0",
                       (MlirValue[]){earlier, held->order});
}

static MlirValue row_dot(plumb_builder *b, MlirValue x, MlirValue y) {
  return plumb_reduce(b, PLUMB_ADD, plumb_mul(b, x, y), plumb_axis(1));
}

// One Gauss-Seidel sweep over the classes, on the rows that are `active`. It returns p.
static MlirValue sweep_classes(plumb_builder *b, MlirValue q, MlirValue active, MlirValue p,
                               MlirValue qp) {
  plumb_dim one = plumb_dim_of(b, 1);
  plumb_region loop = plumb_loop_begin(b, plumb_size_of(b, p, 1), false, 2, (MlirValue[]){p, qp});
  p = loop.values[0];
  qp = loop.values[1];
  MlirValue row = plumb_at(b, q, 1, loop.counter), excess = row_dot(b, p, qp);
  excess = plumb_sub(b, excess, plumb_narrow(b, qp, 1, loop.counter, one));
  MlirValue step = plumb_div(b, excess, plumb_narrow(b, row, 1, loop.counter, one));
  step = plumb_keep_if(b, active, step, 0);
  MlirValue unit = plumb_cast(
      b, plumb_binary_with_size(b, PLUMB_EQUAL, plumb_positions(b, p, 1), loop.counter), PLUMB_F32);
  static const char update[] = "x, step, along: (x + step * along) / (1 + step)";
  p = plumb_express(b, update, (MlirValue[]){p, step, unit});
  qp = plumb_express(b, update, (MlirValue[]){qp, step, row});
  plumb_loop_end(b, &loop, 0, (MlirValue[]){p, qp});
  return loop.values[0];
}

// The classes' probabilities from the pairwise ones r, by the second method of Wu, Lin and Weng,
// which minimises p·Qp. LIBSVM stops each row at a coarse tolerance, so the predictions of a
// trained model depend on its very steps and limits, which these are.
static MlirValue couple(plumb_builder *b, MlirValue r, MlirValue order) {
  enum { MAX_SWEEPS = 100 };
  plumb_shape shape = {2, {plumb_size_of(b, r, 0), plumb_size_of(b, r, 1)}};
  double classes = (double)plumb_dim_value(shape.dims[1]), tolerance = 0.005 / classes;
  MlirValue losses = plumb_swap_last_axes(b, r);
  MlirValue diagonal = plumb_reduce(b, PLUMB_ADD, plumb_square(b, losses), plumb_axis(2));
  MlirValue q = plumb_express(b, "r, losses, diagonal, order: order == 0 ? diagonal : -r * losses",
                              (MlirValue[]){r, losses, diagonal, order});
  MlirValue p = plumb_full(b, PLUMB_F32, 1 / classes, &shape);
  plumb_region loop = plumb_loop_begin(b, plumb_dim_of(b, MAX_SWEEPS), true, 2,
                                       (MlirValue[]){plumb_integer(b, PLUMB_BOOL, 1), p});
  p = loop.values[1];
  MlirValue terms = plumb_mul(b, q, plumb_insert_axes(b, p, 1, 1));
  MlirValue qp = plumb_reduce_away(b, PLUMB_ADD, terms, plumb_axis(2));
  MlirValue errors = plumb_unary(b, PLUMB_ABS, plumb_sub(b, qp, row_dot(b, p, qp)));
  MlirValue active = plumb_binary_from(b, PLUMB_LESS_EQUAL, tolerance,
                                       plumb_reduce(b, PLUMB_MAX, errors, plumb_axis(1)));
  p = sweep_classes(b, q, active, p, qp);
  MlirValue goes_on = plumb_reduce_away(b, PLUMB_OR, active, plumb_all_axes(b, active));
  plumb_loop_end(b, &loop, 0, (MlirValue[]){goes_on, p});
  return loop.values[1];
}

// The label is that of the class that wins most contests, even if another is more probable.
static MlirValue lower_svm_classifier(plumb_builder *b, const onnx_node *node) {
  size_t classes = plumb_ml_class_labels(node).count, count = classes * (classes - 1) / 2;
  ml_list sizes = plumb_ml_optional_list_of(node, "vectors_per_class", classes);
  if (!sizes.count) {
    ml_list rho = plumb_ml_list(node, "rho");
    if (rho.count != classes) rho = plumb_ml_list_of(node, "rho", 1);
    MlirValue scores = linear_scores(node, classes, rho);
    return classify_by_best(node, scores, scores);
  }
  if (!count) plumb_refuse(b, "it has support vectors, but only one class");
  contests held = hold_contests(node, sizes);
  MlirValue scores = held.decisions;
  MlirValue wins = plumb_cast(b, plumb_binary_from(b, PLUMB_LESS, 0, scores), PLUMB_F32);
  MlirValue votes = plumb_reduce_away(b, PLUMB_ADD, shares(b, &held, wins), plumb_axis(2));
  if (plumb_ml_list(node, "prob_a").count || plumb_ml_list(node, "prob_b").count) {
    MlirValue slopes = floats_in(node, "prob_a", count), offsets = floats_in(node, "prob_b", count);
    MlirValue platt =
        plumb_express(b, "s, a, b: sigmoid(-(s * a + b))", (MlirValue[]){scores, slopes, offsets});
    scores = couple(b, shares(b, &held, plumb_clamp(b, platt, 1e-7, 1 - 1e-7)), held.order);
  } else if (classes == 2) {
    scores = plumb_ml_both_classes(b, plumb_ml_post_transform(node), scores, false);
    return plumb_ml_classify(node, plumb_ml_best_class(b, votes), scores);
  }
  return classify_by_best(node, votes, scores);
}

#define SVM "coefficients kernel_params kernel_type post_transform rho support_vectors "

const onnx_op plumb_onnx_ml_linear[] = {
    {"ai.onnx.ml.LinearClassifier", lower_linear_classifier, "T", PLUMB_NUMBERS,
     "classlabels_ints coefficients intercepts multi_class post_transform", .more_outputs = 1},
    {"ai.onnx.ml.LinearRegressor", lower_linear_regressor, "T", PLUMB_NUMBERS,
     "coefficients intercepts post_transform targets"},
    {"ai.onnx.ml.SVMClassifier", lower_svm_classifier, "T", PLUMB_NUMBERS,
     SVM "classlabels_ints prob_a prob_b vectors_per_class", .more_outputs = 1},
    {"ai.onnx.ml.SVMRegressor", lower_svm_regressor, "T", PLUMB_NUMBERS,
     SVM "n_supports one_class"},
    {NULL},
};
