// signal.c: spectra, and the windows and filters that go with them.
#include <math.h>

#include "import/formulas/axes.h"
#include "import/formulas/fourier.h"
#include "import/formulas/sizes.h"
#include "import/onnx/ops.h"
#include "ir/tensor/control.h"

// ONNX has the real part, and any imaginary one, on the last axis.
static plumb_complex to_complex(plumb_builder *b, MlirValue x) {
  int last = plumb_rank_of(b, x) - 1;
  plumb_dim parts = plumb_size_of(b, x, last);
  plumb_require_at_least(b, parts, 1, "the last dimension");
  plumb_require_at_most(b, parts, plumb_dim_of(b, 2), "the last dimension");
  plumb_complex z = {plumb_at(b, x, last, plumb_dim_of(b, 0))};
  if (plumb_dim_is(parts, 1)) return z;
  x = plumb_pad_axis(b, x, last, plumb_dim_of(b, 0), plumb_dim_sub(plumb_dim_of(b, 2), parts),
                     plumb_like(b, x, 0));
  z.imaginary = plumb_at(b, x, last, plumb_dim_of(b, 1));
  return z;
}

static MlirValue from_complex(plumb_builder *b, plumb_complex z) {
  int last = plumb_rank_of(b, z.real);
  MlirValue real = plumb_insert_axes(b, z.real, last, 1);
  if (!z.imaginary.ptr) return real;
  return plumb_concat(b, 2, (MlirValue[]){real, plumb_insert_axes(b, z.imaginary, last, 1)}, last);
}

static plumb_dim positive_size(const onnx_node *node, size_t index, const char *name,
                               plumb_dim fallback) {
  plumb_dim size = node->in[index].ptr
                       ? plumb_as_size(node->b, plumb_scalar_input(node, index), name)
                       : fallback;
  plumb_require_at_least(node->b, size, 1, name);
  return size;
}

static plumb_dim one_side_of(plumb_dim length) {
  return plumb_dim_plus(plumb_dim_floor_div(length, plumb_dim_like(length, 2)), 1);
}

// Each frequency of one side, times how often it occurs in the whole spectrum. Those beyond the
// side are not used, whatever they hold.
static MlirValue count_both_sides(plumb_builder *b, MlirValue x, plumb_dim length) {
  MlirValue frequencies = plumb_positions(b, x, 2);
  MlirValue spare = plumb_binary_with_size(b, PLUMB_SUB, plumb_times(b, frequencies, 2), length);
  MlirValue counts = plumb_clamp(b, plumb_binary_from(b, PLUMB_SUB, 1, spare), 0, 2);
  counts = plumb_replace_if(b, plumb_binary_with(b, PLUMB_EQUAL, frequencies, 0), 1, counts);
  x = plumb_keep_if(b, plumb_binary_with(b, PLUMB_NOT_EQUAL, counts, 0), x, 0);
  return plumb_mul(b, x, plumb_cast_like(b, counts, x));
}

// Along axis 2 of [before, after, size, parts].
static MlirValue transform(plumb_builder *b, const onnx_node *node, MlirValue x) {
  bool inverse = plumb_attr_flag(node, "inverse", false),
       onesided = plumb_attr_flag(node, "onesided", false);
  plumb_dim size = plumb_size_of(b, x, 2);
  if (inverse && onesided) size = plumb_dim_times(plumb_dim_plus(size, -1), 2);
  plumb_dim length = positive_size(node, 1, "dft_length", size);
  if (inverse && onesided) x = count_both_sides(b, x, length);
  plumb_dim count = onesided && !inverse ? one_side_of(length) : length;
  plumb_complex z = plumb_fourier(b, to_complex(b, x), length, count, inverse);
  if (inverse && onesided) z.imaginary = (MlirValue){0};
  return inverse ? plumb_binary_with_size(b, PLUMB_DIV, from_complex(b, z), length)
                 : from_complex(b, z);
}

// A dimension, since it may come from data.
static plumb_dim signal_axis(plumb_builder *b, const onnx_node *node, int rank) {
  MlirValue axis =
      node->in[2].ptr
          ? plumb_cast(b, plumb_scalar_input(node, 2), PLUMB_I64)
          : plumb_integer(b, PLUMB_I64, plumb_attr_int(node, "axis", node->opset < 20 ? 1 : -2));
  MlirValue from_end = plumb_is_negative(b, axis);
  axis = plumb_select(b, from_end, plumb_plus(b, axis, rank), axis);
  return plumb_bind(b, axis, "axis", (plumb_range){0, rank - 2});
}

static MlirValue lower_dft(plumb_builder *b, const onnx_node *node) {
  plumb_shape shape = *plumb_shape_of(b, plumb_input_from_rank(node, 0, 2));
  int last = shape.rank - 1;
  plumb_dim axis = signal_axis(b, node, shape.rank);
  MlirValue sizes = plumb_dims_list(b, last, shape.dims);
  MlirValue order =
      plumb_sign(b, plumb_binary_with_size(b, PLUMB_SUB, plumb_positions(b, sizes, 0), axis));
  plumb_shape grouped = {4, {[3] = shape.dims[last]}};
  for (int i = 0; i < 3; i++) {
    MlirValue factors = plumb_keep_if(b, plumb_binary_with(b, PLUMB_EQUAL, order, i - 1), sizes, 1);
    grouped.dims[i] = plumb_as_size(b, plumb_reduce(b, PLUMB_MUL, factors, plumb_axis(0)), "size");
  }
  MlirValue y =
      transform(b, node, plumb_move_axis(b, plumb_reshape(b, node->in[0], &grouped), 1, 2));
  for (int i = 0; i < last; i++)
    shape.dims[i] = plumb_dim_select(plumb_dim_equal(axis, plumb_dim_of(b, i)),
                                     plumb_size_of(b, y, 2), shape.dims[i]);
  shape.dims[last] = plumb_size_of(b, y, 3);
  return plumb_reshape(b, plumb_move_axis(b, y, 2, 1), &shape);
}

static MlirValue lower_stft(plumb_builder *b, const onnx_node *node) {
  // PyTorch leaves out the last axis of a real signal.
  MlirValue x = plumb_rank_of(b, node->in[0]) == 2 ? plumb_insert_axes(b, node->in[0], 2, 1)
                                                   : plumb_input_of_rank(node, 0, 3);
  plumb_dim size = plumb_size_of(b, x, 1), step = positive_size(node, 1, "frame_step", NULL);
  plumb_dim length = positive_size(node, 3, "frame_length",
                                   node->in[2].ptr ? plumb_count_of(b, node->in[2]) : size);
  plumb_require_at_most(b, length, size, "the length of a frame");
  plumb_dim frames = plumb_dim_plus(plumb_dim_floor_div(plumb_dim_sub(size, length), step), 1);
  plumb_require_at_least(b, frames, 1, "the number of frames");
  plumb_view view = plumb_whole_view(b, plumb_insert_axes(b, x, 1, 1));
  view.shape.dims[1] = frames;
  view.shape.dims[2] = length;
  view.strides[1] = plumb_dim_mul(step, view.strides[2]);
  x = plumb_apply_view(b, x, &view);
  MlirValue window = plumb_input_of_shape(node, 2, &(plumb_shape){1, {length}});
  if (window.ptr) x = plumb_mul(b, x, plumb_along(b, window, 2, 4));
  plumb_dim count = plumb_attr_flag(node, "onesided", true) ? one_side_of(length) : length;
  return from_complex(b, plumb_fourier(b, to_complex(b, x), length, count, false));
}

// The sum of terms[k] * cos(k * angle) over one turn.
static MlirValue cosine_window(plumb_builder *b, const onnx_node *node, int count,
                               const double *terms) {
  plumb_dim size = plumb_as_size(b, plumb_scalar_input(node, 0), "size");
  plumb_dim period = plumb_dim_plus(size, plumb_attr_flag(node, "periodic", true) - 1);
  MlirValue turns =
      plumb_binary_with_size(b, PLUMB_DIV, plumb_cast(b, plumb_iota(b, size), PLUMB_F64), period);
  MlirValue y = plumb_like(b, turns, terms[0]);
  for (int k = 1; k < count; k++)
    y = plumb_add(
        b, y,
        plumb_times(b, plumb_unary(b, PLUMB_COS, plumb_times(b, turns, 2 * M_PI * k)), terms[k]));
  return plumb_cast(b, y, plumb_attr_type(node, "output_datatype", PLUMB_F32));
}

static MlirValue lower_hann(plumb_builder *b, const onnx_node *node) {
  return cosine_window(b, node, 2, (double[]){0.5, -0.5});
}

static MlirValue lower_hamming(plumb_builder *b, const onnx_node *node) {
  double alpha = node->opset < 29 ? 25.0 / 46 : 0.54;
  return cosine_window(b, node, 2,
                       (double[]){plumb_attr_float(node, "alpha", alpha),
                                  -plumb_attr_float(node, "beta", 1 - alpha)});
}

static MlirValue lower_blackman(plumb_builder *b, const onnx_node *node) {
  return cosine_window(b, node, 3, (double[]){0.42, -0.5, 0.08});
}

static MlirValue real_input(const onnx_node *node, size_t index) {
  return plumb_cast(node->b, plumb_scalar_input(node, index), PLUMB_F64);
}

// The frequency bins of `count` points that are evenly spaced in mels, from the lower edge to one
// step short of the upper. The factor of the mel scale cancels.
static MlirValue mel_points(plumb_builder *b, const onnx_node *node, plumb_dim count) {
  MlirValue low =
      plumb_unary(b, PLUMB_LOG1P, plumb_binary_with(b, PLUMB_DIV, real_input(node, 3), 700));
  MlirValue high =
      plumb_unary(b, PLUMB_LOG1P, plumb_binary_with(b, PLUMB_DIV, real_input(node, 4), 700));
  MlirValue step = plumb_binary_with_size(b, PLUMB_DIV, plumb_sub(b, high, low), count);
  MlirValue mels =
      plumb_add(b, low, plumb_mul(b, plumb_cast_like(b, plumb_iota(b, count), step), step));
  MlirValue hertz = plumb_times(b, plumb_unary(b, PLUMB_EXPM1, mels), 700);
  MlirValue scaled = plumb_mul(b, hertz, plumb_plus(b, real_input(node, 1), 1));
  return plumb_unary(b, PLUMB_FLOOR, plumb_div(b, scaled, real_input(node, 2)));
}

static MlirValue lower_mel_weight_matrix(plumb_builder *b, const onnx_node *node) {
  plumb_dim bands = plumb_as_size(b, plumb_scalar_input(node, 0), "bands");
  MlirValue points = mel_points(b, node, plumb_dim_plus(bands, 2));
  MlirValue bins = plumb_iota(b, one_side_of(positive_size(node, 1, "dft_length", NULL)));
  bins = plumb_along(b, plumb_cast_like(b, bins, points), 0, 2);
  MlirValue peaks = plumb_narrow(b, points, 0, plumb_dim_of(b, 1), bands), slopes[2];
  for (int side = 0; side < 2; side++) {
    MlirValue feet = plumb_narrow(b, points, 0, plumb_dim_of(b, side ? 2 : 0), bands);
    MlirValue width = plumb_sub(b, peaks, feet);
    slopes[side] = plumb_div(b, plumb_sub(b, bins, feet), width);
    slopes[side] =
        plumb_replace_if(b, plumb_binary_with(b, PLUMB_EQUAL, width, 0), 0, slopes[side]);
  }
  MlirValue y = plumb_select(b, plumb_binary(b, PLUMB_LESS, bins, peaks), slopes[0], slopes[1]);
  y = plumb_replace_if(b, plumb_binary(b, PLUMB_EQUAL, bins, peaks), 1, y);
  return plumb_cast(b, plumb_binary_with(b, PLUMB_MAX, y, 0),
                    plumb_attr_type(node, "output_datatype", PLUMB_F32));
}

const onnx_op plumb_onnx_signal[] = {
    {"BlackmanWindow", lower_blackman, "i", 0, "output_datatype periodic"},
    {"DFT", lower_dft, "T|ii", ONNX_REALS, "axis inverse onesided"},
    {"HammingWindow", lower_hamming, "i", 0, "alpha beta output_datatype periodic"},
    {"HannWindow", lower_hann, "i", 0, "output_datatype periodic"},
    {"MelWeightMatrix", lower_mel_weight_matrix, "iiiff", 0, "output_datatype"},
    {"STFT", lower_stft, "Ti|Ti", ONNX_REALS, "onesided"},
    {NULL},
};
