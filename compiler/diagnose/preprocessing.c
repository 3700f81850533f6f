// preprocessing.c: whether the expected values come from the same image, prepared in another way.
//
// An encoding maps a pixel p, from 0 to 1, to (p - mean) / deviation. Neither side's encoding is
// known. So the input is decoded in each way that gives plausible pixels, encoded again in each
// other way, with and without swapping red and blue, and run through the compiled module.
#include <math.h>

#include "diagnose/session.h"

enum { COLOURS = 3, MAX_IMAGES = 4 };
// Resampling may overshoot the range of the pixels by this much.
#define OVERSHOOT 0.05
// A decoding is plausible if its pixels span this share of what the best decoding's do.
#define MIN_SPAN_SHARE 0.7

typedef struct encoding {
  const char *description;
  bool is_range;  // It treats the channels alike.
  int channels;   // The number that it is for, or 0 for any.
  double mean[COLOURS], deviation[COLOURS];
} encoding;

#define SAME(x) {x, x, x}
#define LEVEL (1 / 255.0)
// The first four are the commonest, and are tried whatever values the input has.
enum { COMMON_ENCODINGS = 4 };
static const encoding encodings[] = {
    {"in the range 0 to 1", true, 0, SAME(0), SAME(1)},
    {"in the range 0 to 255", true, 0, SAME(0), SAME(LEVEL)},
    {"in the range -1 to 1", true, 0, SAME(0.5), SAME(0.5)},
    {"normalised by ImageNet's mean and deviation",
     false,
     COLOURS,
     {0.485, 0.456, 0.406},
     {0.229, 0.224, 0.225}},
    {"normalised by ImageNet's mean and deviation in BGR order",
     false,
     COLOURS,
     {0.406, 0.456, 0.485},
     {0.225, 0.224, 0.229}},
    {"normalised by ImageNet's mean and deviation without first dividing by 255",
     false,
     COLOURS,
     {0.485 * LEVEL, 0.456 * LEVEL, 0.406 * LEVEL},
     {0.229 * LEVEL, 0.224 * LEVEL, 0.225 * LEVEL}},
    {"less ImageNet's mean, but not divided by its deviation",
     false,
     COLOURS,
     {0.485, 0.456, 0.406},
     SAME(1)},
    {"in the range 0 to 255 less ImageNet's mean",
     false,
     COLOURS,
     {123.68 * LEVEL, 116.779 * LEVEL, 103.939 * LEVEL},
     SAME(LEVEL)},
    {"in the range 0 to 255 less ImageNet's mean in BGR order, as in Caffe",
     false,
     COLOURS,
     {103.939 * LEVEL, 116.779 * LEVEL, 123.68 * LEVEL},
     SAME(LEVEL)},
    {"normalised by CLIP's mean and deviation",
     false,
     COLOURS,
     {0.48145466, 0.4578275, 0.40821073},
     {0.26862954, 0.26130258, 0.27577711}},
    {"normalised by MNIST's mean and deviation", false, 1, SAME(0.1307), SAME(0.3081)},
};
enum { ENCODINGS = PLUMB_COUNT(encodings) };

typedef struct image {
  size_t input;
  plumb_tensor values;  // In f64.
  int channels;
  int64_t stride;  // Between channels.
  bool is_float;
  double
      spans[ENCODINGS];  // Of the pixels that each encoding decodes, or 0 if any is out of range.
  double widest_span;
} image;

typedef struct change {
  const encoding *given, *expected;
  bool swaps;
} change;

// Channel c of the other input is x[swaps ? 2 - c : c] * gain[c] + offset[c].
typedef struct channel_map {
  bool swaps;
  double gain[COLOURS], offset[COLOURS];
} channel_map;

typedef struct search {
  plumb_session *session;
  PLUMB_LIST(channel_map) tried;
  size_t runs;
} search;

static channel_map map_of(change c) {
  channel_map m = {.swaps = c.swaps};
  for (int to = 0; to < COLOURS; to++) {
    int from = c.swaps ? COLOURS - 1 - to : to;
    m.gain[to] = c.given->deviation[from] / c.expected->deviation[to];
    m.offset[to] = (c.given->mean[from] - c.expected->mean[to]) / c.expected->deviation[to];
  }
  return m;
}

static bool is_same_map(const channel_map *x, const channel_map *y) {
  double gap = 0;
  for (int c = 0; c < COLOURS; c++)
    gap += fabs(x->gain[c] - y->gain[c]) + fabs(x->offset[c] - y->offset[c]);
  return x->swaps == y->swaps && gap < 1e-9;
}

static plumb_tensor mapped(plumb_arena *arena, const image *x, const channel_map *m) {
  plumb_tensor y = plumb_copy_tensor(arena, &x->values);
  int64_t block = x->channels * x->stride;
  for (int64_t first = 0, count = plumb_element_count(&y); first < count; first += block)
    for (int c = 0; c < x->channels; c++) {
      const double *from =
          (const double *)x->values.data + first + (m->swaps ? COLOURS - 1 - c : c) * x->stride;
      double *to = (double *)y.data + first + c * x->stride;
      for (int64_t i = 0; i < x->stride; i++) to[i] = from[i] * m->gain[c] + m->offset[c];
    }
  return y;
}

static void explain(plumb_session *session, const image *x, change c) {
  const char *input = session->input_ports.items[x->input].info->name;
  const char *swap = "its red and blue channels swapped (RGB against BGR)";
  const char *cause = c.given->is_range && c.expected->is_range ? "input-range" : "normalization";
  if (c.given == c.expected) {
    bool is_before = !c.given->is_range;
    session->diagnosis->cause = "channel-order";
    plumb_explain(session, "The expected values of '%s' are reproduced by input '%s' with %s%s.",
                  session->primary->name, input, swap, is_before ? " before it is normalised" : "");
  } else {
    session->diagnosis->cause =
        c.swaps ? plumb_format(session->arena, "channel-order+%s", cause) : cause;
    plumb_explain(
        session,
        "The expected values of '%s' are reproduced if input '%s' is taken to be an image "
        "%s, and is given instead %s%s%s.",
        session->primary->name, input, c.given->description, c.expected->description,
        c.swaps ? ", with " : "", c.swaps ? swap : "");
  }
  plumb_explain(session,
                "So your input and the program that produced them prepare the image differently. "
                "Correct the one that differs from how the model was trained.");
}

static bool try_change(search *s, const image *x, change c) {
  bool fits = (!c.given->channels || c.given->channels == x->channels) &&
              (!c.expected->channels || c.expected->channels == x->channels) &&
              (!c.swaps || x->channels == COLOURS) && (x->is_float || c.given == c.expected);
  if (!fits || (c.given == c.expected && !c.swaps)) return false;
  if (!x->is_float && !c.given->is_range) return false;
  channel_map m = map_of(c);
  for (size_t i = 0; i < s->tried.count; i++)
    if (is_same_map(&s->tried.items[i], &m)) return false;
  plumb_session *session = s->session;
  PLUMB_PUSH(session->arena, s->tried, m);
  s->runs++;
  plumb_arena *scratch = plumb_arena_within(session->arena);
  plumb_tensor wide = mapped(scratch, x, &m);
  plumb_tensor *inputs = plumb_copy_inputs(session, scratch);
  inputs[x->input] = plumb_converted(scratch, &wide, inputs[x->input].type);
  bool gives = plumb_inputs_give_expected(session, inputs);
  plumb_arena_free(scratch);
  if (gives) explain(session, x, c);
  return gives;
}

static bool is_plausible(const image *x, size_t given) {
  return x->spans[given] > 0 && x->spans[given] >= MIN_SPAN_SHARE * x->widest_span;
}

// A swap alone comes first, since it is the simplest account of a change.
static bool try_image(search *s, const image *x) {
  s->tried.count = 0;
  if (try_change(s, x, (change){encodings, encodings, .swaps = true})) return true;
  for (size_t given = 0; given < ENCODINGS; given++)
    for (size_t n = 0; is_plausible(x, given) && n < 2 * ENCODINGS; n++)
      if (try_change(s, x, (change){&encodings[given], &encodings[n / 2], n % 2})) return true;
  // The input may be no photograph, or one side may have applied a step twice.
  for (size_t n = 0; n < 2 * COMMON_ENCODINGS; n++)
    if (try_change(s, x, (change){encodings, &encodings[n / 2], n % 2}) ||
        try_change(s, x, (change){&encodings[n / 2], encodings, n % 2}))
      return true;
  for (size_t n = 0; x->widest_span == 0 && n < 2 * COMMON_ENCODINGS * COMMON_ENCODINGS; n++)
    if (try_change(s, x,
                   (change){&encodings[n / 2 / COMMON_ENCODINGS],
                            &encodings[n / 2 % COMMON_ENCODINGS], n % 2}))
      return true;
  return false;
}

static void measure_spans(image *x) {
  double low[COLOURS] = SAME(INFINITY), high[COLOURS] = SAME(-INFINITY);
  const double *values = x->values.data;
  for (int64_t i = 0, count = plumb_element_count(&x->values); i < count; i++) {
    int64_t c = i / x->stride % x->channels;
    low[c] = fmin(low[c], values[i]);
    high[c] = fmax(high[c], values[i]);
  }
  for (size_t k = 0; k < ENCODINGS; k++) {
    const encoding *e = &encodings[k];
    double darkest = INFINITY, brightest = -INFINITY;
    for (int c = 0; c < x->channels; c++) {
      darkest = fmin(darkest, low[c] * e->deviation[c] + e->mean[c]);
      brightest = fmax(brightest, high[c] * e->deviation[c] + e->mean[c]);
    }
    bool applies = !e->channels || e->channels == x->channels;
    if (applies && darkest >= -OVERSHOOT && brightest <= 1 + OVERSHOOT)
      x->spans[k] = fmin(brightest, 1) - fmax(darkest, 0);
    x->widest_span = fmax(x->widest_span, x->spans[k]);
  }
}

// Takes `axis` of an input to hold the channels. A grey image must have a batch, so that a batch of
// one sequence is not taken for one.
static bool try_axis(search *s, size_t input, uint32_t axis) {
  const plumb_tensor *given = &s->session->request.inputs[input];
  bool is_grey = given->shape[axis] == 1 && given->rank == 4;
  if (given->shape[axis] != COLOURS && !is_grey) return false;
  image x = {.input = input,
             .values = plumb_converted(s->session->arena, given, PLUMB_F64),
             .channels = (int)given->shape[axis],
             .stride = 1,
             .is_float = plumb_is_float(given->type)};
  for (uint32_t i = axis + 1; i < given->rank; i++) x.stride *= given->shape[i];
  measure_spans(&x);
  return try_image(s, &x);
}

static bool may_be_image(const plumb_session *session, size_t input) {
  const plumb_tensor *x = &session->request.inputs[input];
  return !session->input_ports.items[input].is_variable && x->rank >= 3 && x->rank <= 5 &&
         (plumb_type_kind(x->type) & PLUMB_NUMBERS) && plumb_element_count(x) > 0;
}

bool plumb_try_preprocessing(plumb_session *session) {
  search s = {.session = session};
  plumb_begin_stage(session, "trying other preprocessing");
  for (size_t i = 0, images = 0; i < session->request.input_count && images < MAX_IMAGES; i++) {
    if (!may_be_image(session, i)) continue;
    size_t before = s.runs;
    uint32_t rank = session->request.inputs[i].rank;
    if (try_axis(&s, i, rank - 3) || try_axis(&s, i, rank - 1))
      return plumb_conclude(session, PLUMB_VERDICT_GOLDEN_WRONG);
    images += s.runs > before;
  }
  if (s.runs)
    plumb_rule_out(
        session, "Other preprocessing of the image",
        "None of %zu combinations of channel order, range, mean and deviation reproduces "
        "the expected values.",
        s.runs);
  return false;
}
