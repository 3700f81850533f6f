// convolution.c: any layout, padding, dilation and grouping, as the IR's channels-last convolution.
#include <stdlib.h>
#include <string.h>

#include "import/formulas/transposed_conv.h"
#include "import/stablehlo/node.h"
#include "import/syntax/tokens.h"
#include "ir/tensor/constants.h"
#include "ir/tensor/magnitudes.h"

// Each of a convolution's three tensors has two lettered axes, and here is where plumb_conv has
// them.
static const struct {
  char letters[3];
  const char *prefix, *fields[2];
  int positions[2];  // A negative one counts from the end.
} roles[] = {
    {"bf", "input", {"batch", "feature"}, {0, -1}},
    {"io", "kernel", {"input_feature", "output_feature"}, {-2, -1}},
    {"bf", "output", {"batch", "feature"}, {0, -1}},
};
enum { INPUT, KERNEL, OUTPUT };

static int place_of_letter(int role, int letter, int rank) {
  return (roles[role].positions[letter] + rank) % rank;
}

// From the role's brackets in [b, 0, 1, f]x[0, 1, i, o]->[b, 0, 1, f].
static void read_lettered_layout(const char *text, int role, int rank, int64_t *order) {
  plumb_scanner scanner = plumb_scan_string(text);
  int64_t axis = 0;
  int brackets = 0;
  for (plumb_token token; (token = plumb_next_token(&scanner)).length;) {
    brackets += *token.start == '[' || *token.start == ']';
    if (brackets != 2 * role + 1 || strchr("[,", *token.start)) continue;
    const char *letter = strchr(roles[role].letters, *token.start);
    long place = letter ? place_of_letter(role, (int)(letter - roles[role].letters), rank)
                        : strtol(token.start, NULL, 10) % PLUMB_RANK_LIMIT + (role != KERNEL);
    if (place >= 0 && place < rank) order[place] = axis;
    axis++;
  }
}

static void read_raw_layout(const mlir_node *node, int role, int rank, int64_t *order) {
  plumb_arena *arena = node->b->arena;
  const char *name = "dimension_numbers", *prefix = roles[role].prefix;
  mlir_ints spatial =
      plumb_mlir_field(node, name, plumb_format(arena, "%s_spatial_dimensions", prefix));
  for (int i = 0; i < rank - 2 && (size_t)i < spatial.count; i++)
    order[i + (role != KERNEL)] = spatial.items[i];
  for (int i = 0; i < 2; i++) {
    mlir_ints axis = plumb_mlir_field(
        node, name, plumb_format(arena, "%s_%s_dimension", prefix, roles[role].fields[i]));
    order[place_of_letter(role, i, rank)] = axis.count ? axis.items[0] : 0;
  }
}

// The tensor's axes in the order that plumb_conv wants.
static hlo_axes read_layout(const mlir_node *node, int role, int rank) {
  const char *text = plumb_attribute_text(node->b, plumb_mlir_attribute(node, "dimension_numbers"));
  int64_t order[PLUMB_RANK_LIMIT];
  for (int i = 0; i < rank; i++) order[i] = -1;
  if (strstr(text, "_dimension")) read_raw_layout(node, role, rank, order);
  else read_lettered_layout(text, role, rank, order);
  return plumb_hlo_checked_axes(node->b, (mlir_ints){(size_t)rank, order}, rank,
                                "dimension_numbers");
}

// Dilating the input is a transposed convolution, which multiplies none of the inserted zeros.
static MlirValue convolve_dilated(plumb_builder *b, MlirValue x, MlirValue weights,
                                  plumb_window window, const int64_t *spacing, int64_t groups) {
  for (int i = 0; i < window.rank; i++) {
    plumb_dim reach =
        plumb_dim_times(plumb_dim_plus(plumb_size_of(b, weights, i), -1), window.dilations[i]);
    weights = plumb_reverse(b, weights, i);
    window.strides[i] = spacing[i];
    window.low[i] = plumb_dim_sub(reach, window.low[i]);
    window.high[i] = plumb_dim_sub(reach, window.high[i]);
  }
  return plumb_transposed_conv(b, x, weights, &window, groups, PLUMB_BORDER_IS_ZEROS);
}

// The window's padding may be negative, and `spacing` is the input's dilation.
static MlirValue convolve(plumb_builder *b, MlirValue x, MlirValue weights, plumb_window window,
                          const int64_t *spacing, int64_t groups) {
  if (!window.rank) {
    plumb_window point = {1, {1}, {1}, {plumb_dim_of(b, 0)}, {plumb_dim_of(b, 0)}};
    x = plumb_insert_axes(b, x, 1, 1);
    return plumb_squeeze(b, plumb_conv(b, x, plumb_insert_axes(b, weights, 0, 1), &point, groups),
                         plumb_axis(1));
  }
  bool is_dilated = false, is_strided = false;
  for (int i = 0; i < window.rank; i++) {
    is_dilated |= spacing[i] > 1;
    is_strided |= window.strides[i] > 1 || plumb_dim_is(plumb_size_of(b, x, i + 1), 0);
  }
  // By the specification the inserted zeros are terms, which shows if a weight is not finite.
  bool zeros_matter =
      is_dilated && plumb_is_constant(b, weights) && !plumb_is_known_finite(b, weights);
  if (is_dilated && !is_strided && !zeros_matter)
    return convolve_dilated(b, x, weights, window, spacing, groups);
  MlirValue zero = plumb_like(b, x, 0);
  for (int i = 0; i < window.rank; i++) {
    x = plumb_pad_between(b, x, i + 1, spacing[i] - 1, zero);
    if (plumb_dim_at_least(window.low[i], 0) && plumb_dim_at_least(window.high[i], 0)) continue;
    x = plumb_pad_axis(b, x, i + 1, window.low[i], window.high[i], zero);
    window.low[i] = window.high[i] = plumb_dim_of(b, 0);
  }
  return plumb_conv(b, x, weights, &window, groups);
}

static plumb_window read_window(const mlir_node *node, int rank) {
  const int64_t *strides = plumb_mlir_exact_ints(node, "window_strides", rank, 1, 1);
  const int64_t *dilations = plumb_mlir_exact_ints(node, "rhs_dilation", rank, 1, 1);
  const plumb_dim *padding = plumb_hlo_list(node, 2, "padding", 2 * rank, 0);
  plumb_window window = {rank};
  for (int i = 0; i < rank; i++) {
    window.strides[i] = strides[i];
    window.dilations[i] = dilations[i];
    window.low[i] = *padding++;
    window.high[i] = *padding++;
  }
  return window;
}

// Groups of the batch become groups of features.
static MlirValue regroup_batch(plumb_builder *b, MlirValue x, int64_t groups) {
  int rank = plumb_rank_of(b, x);
  x = plumb_split_axis(b, x, 0, plumb_dim_of(b, groups), "the batch");
  return plumb_merge_axes(b, plumb_move_axis(b, x, 0, rank - 1), rank - 1, rank + 1);
}

MlirValue plumb_hlo_convolution(const mlir_node *node, MlirValue x, MlirValue weights) {
  plumb_builder *b = node->b;
  int rank = plumb_rank_of(b, x);
  if (rank < 2) plumb_refuse(b, "its input has rank %d, but needs at least 2", rank);
  if (plumb_hlo_gives_nothing(node)) {
    plumb_shape shape = plumb_mlir_result_shape(node, 0);
    return plumb_full(b, plumb_type_of(b, x), 0, &shape);
  }
  hlo_axes layouts[3];
  for (int role = INPUT; role <= OUTPUT; role++) layouts[role] = read_layout(node, role, rank);
  x = plumb_hlo_arrange(b, x, 1, &layouts[INPUT]);
  weights = plumb_hlo_arrange(b, weights, 1, &layouts[KERNEL]);
  const int64_t *reversed = plumb_mlir_exact_ints(node, "window_reversal", rank - 2, 0, 0);
  for (int i = 0; i < rank - 2; i++)
    if (reversed[i]) weights = plumb_reverse(b, weights, i);
  int64_t groups = *plumb_mlir_exact_ints(node, "feature_group_count", 1, 1, 1);
  int64_t batch_groups = *plumb_mlir_exact_ints(node, "batch_group_count", 1, 1, 1);
  if (batch_groups > 1 && groups > 1) plumb_refuse(b, "it groups both its batch and its features");
  if (batch_groups > 1) x = regroup_batch(b, x, groups = batch_groups);
  plumb_window window = read_window(node, rank - 2);
  MlirValue y = convolve(b, x, weights, window,
                         plumb_mlir_exact_ints(node, "lhs_dilation", rank - 2, 1, 1), groups);
  return plumb_hlo_place_axes(b, y, &layouts[OUTPUT], rank);
}
