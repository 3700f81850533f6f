// Classifies a PNG with any model from an image (1 or 3 channels, NCHW, f32) to a score per class.
//
//   plumb-compile examples/digits/model.onnx -o digits.plumb
//   cc examples/classify/classify.c $(pkg-config --cflags --libs plumb-runtime libpng) -o classify
//   ./classify digits.plumb examples/digits/sample.png
#include <plumb/runtime.h>
#include <png.h>
#include <stdio.h>
#include <stdlib.h>

enum { SHOWN = 3, USUAL_SIDE = 224 };

typedef struct picture {
  size_t width, height, channels;
  unsigned char *pixels;  // Row by row, with the channels of a pixel together.
} picture;

static void need(bool condition, const char *message) {
  if (condition) return;
  fprintf(stderr, "classify: %s\n", message);
  exit(2);
}

static picture read_png(const char *path, size_t channels) {
  png_image png = {.version = PNG_IMAGE_VERSION};
  need(png_image_begin_read_from_file(&png, path), png.message);
  png.format = channels == 1 ? PNG_FORMAT_GRAY : PNG_FORMAT_RGB;
  picture p = {png.width, png.height, channels, calloc((size_t)png.width * png.height, channels)};
  need(p.pixels != NULL, "the picture is too large");
  need(png_image_finish_read(&png, NULL, p.pixels, 0, NULL), png.message);
  return p;
}

// The mean, from 0 to 1, of the pixels under one cell of a grid that is laid over the picture.
static float cell(const picture *p, size_t channel, size_t y, size_t rows, size_t x,
                  size_t columns) {
  double sum = 0, count = 0;
  for (size_t i = y * p->height / rows; i * rows < (y + 1) * p->height; i++)
    for (size_t j = x * p->width / columns; j * columns < (x + 1) * p->width; j++, count++)
      sum += p->pixels[(i * p->width + j) * p->channels + channel];
  return (float)(sum / count / 255);
}

// Colour is normalised as for ImageNet, on which most colour models were trained.
static void fill(plumb_tensor *input, const picture *p) {
  static const float mean[] = {0.485F, 0.456F, 0.406F}, deviation[] = {0.229F, 0.224F, 0.225F};
  size_t rows = (size_t)input->shape[2], columns = (size_t)input->shape[3];
  float *next = input->data;
  for (size_t c = 0; c < p->channels; c++)
    for (size_t i = 0; i < rows * columns; i++) {
      float value = cell(p, c, i / columns, rows, i % columns, columns);
      *next++ = p->channels == 1 ? value : (value - mean[c]) / deviation[c];
    }
}

// The model says what it takes. A dimension of -1 is the caller's to choose.
static plumb_tensor input_for(const plumb_function_info *function, const char *path) {
  need(function->input_count == 1, "the model does not have one input");
  const plumb_tensor_info *info = function->inputs[0];
  need(info->type == PLUMB_F32 && info->rank == 4 && (info->shape[1] == 1 || info->shape[1] == 3),
       "the model does not take an image");
  plumb_tensor input = {.type = PLUMB_F32, .rank = 4, .shape = {1, info->shape[1]}};
  for (int i = 2; i < 4; i++) input.shape[i] = info->shape[i] < 0 ? USUAL_SIDE : info->shape[i];
  input.size = plumb_tensor_bytes(&input);
  input.data = malloc(input.size);
  need(input.data != NULL, "the input is too large");
  picture p = read_png(path, (size_t)input.shape[1]);
  fill(&input, &p);
  free(p.pixels);
  return input;
}

static void print_best(const plumb_tensor *result) {
  need(result && result->type == PLUMB_F32, "the model does not give scores");
  const float *scores = result->data;
  size_t count = result->size / sizeof *scores;
  for (size_t place = 0; place < SHOWN; place++)
    for (size_t i = 0; i < count; i++) {
      size_t ahead = 0;
      for (size_t j = 0; j < count; j++)
        ahead += scores[j] > scores[i] || (scores[j] == scores[i] && j < i);
      if (ahead == place) printf("class %zu: %g\n", i, scores[i]);
    }
}

int main(int argc, char **argv) {
  need(argc == 3, "usage: classify MODULE PNG");
  plumb_error error;
  plumb_model *model;
  plumb_context *context;  // It keeps the results, so their size need not be known beforehand.
  need(plumb_model_open(argv[1], NULL, &model, &error) == PLUMB_OK, error.message);
  need(plumb_context_open(model, NULL, &context, &error) == PLUMB_OK, error.message);
  plumb_tensor input = input_for(plumb_context_function(context), argv[2]);
  need(plumb_context_run(context, &input, 1, &error) == PLUMB_OK, error.message);
  print_best(plumb_context_result(context, 0));
  free(input.data);
  plumb_context_close(context);
  plumb_model_close(model);
  return 0;
}
