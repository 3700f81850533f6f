// packing.c: low-bit values as a stream of bits, in words of 8 or 32.
#include "import/formulas/axes.h"
#include "import/formulas/digits.h"
#include "import/formulas/sizes.h"
#include "import/onnx/ops.h"

// `group` values make one number of `width` bits. Numbers and words are both whole runs of `piece`
// bits, and `type` holds either.
typedef struct packing {
  int64_t radix;
  int group, width, word, piece;
  plumb_type type;
} packing;

static packing packing_of(plumb_builder *b, const onnx_node *node, plumb_type storage) {
  if (storage != PLUMB_U8 && storage != PLUMB_U32)
    plumb_refuse(b, "the words cannot have type %s", plumb_type_name(storage));
  int64_t bits = plumb_attr_positive(node, "bits", 0),
          radix = plumb_attr_positive(node, "radix", 0);
  int64_t group = plumb_attr_positive(node, "group_size", 0);
  if (bits ? bits > 8 || radix || group : radix < 2 || radix > 256 || !group)
    plumb_refuse(b, "it needs either bits from 1 to 8, or a radix from 2 to 256 and a group size");
  packing p = {bits ? (int64_t)1 << bits : radix, bits ? 1 : (int)group,
               .word = storage == PLUMB_U8 ? 8 : 32};
  int64_t numbers = 1;
  for (int i = 0; i < p.group; i++)
    if (__builtin_mul_overflow(numbers, p.radix, &numbers))
      plumb_refuse(b, "a group needs more than 63 bits");
  p.width = 64 - __builtin_clzll((uint64_t)numbers - 1);
  for (p.piece = p.word; p.width % p.piece;) p.piece /= 2;
  p.type = p.width > 32 ? PLUMB_U64 : p.width > 8 ? PLUMB_U32 : storage;
  return p;
}

// The same stream of bits, from elements of one width to another.
static MlirValue regrouped(plumb_builder *b, MlirValue x, const packing *p, int from, int to) {
  int64_t radix = (int64_t)1 << p->piece;
  return plumb_join_digits(b, plumb_split_digits(b, x, radix, from / p->piece), radix,
                           to / p->piece);
}

static MlirValue lower_pack(plumb_builder *b, const onnx_node *node) {
  if (plumb_type_of(b, node->in[0]) != PLUMB_U8) plumb_refuse(b, "the values must have type uint8");
  plumb_type storage = plumb_attr_type(node, "output_type", PLUMB_U8);
  packing p = packing_of(b, node, storage);
  int last = plumb_rank_of(b, node->in[0]) - 1, axis = plumb_attr_axis(node, -1, last + 1);
  MlirValue x = plumb_cast(b, plumb_move_axis(b, node->in[0], axis, last), p.type);
  x = regrouped(b, plumb_join_digits(b, x, p.radix, p.group), &p, p.width, p.word);
  return plumb_move_axis(b, plumb_cast(b, x, storage), last, axis);
}

static MlirValue lower_unpack(plumb_builder *b, const onnx_node *node) {
  packing p = packing_of(b, node, plumb_type_of(b, node->in[0]));
  int last = plumb_rank_of(b, node->in[0]) - 1, axis = plumb_attr_axis(node, -1, last + 1);
  MlirValue x = plumb_cast(b, plumb_move_axis(b, node->in[0], axis, last), p.type);
  plumb_dim count = plumb_as_size(b, plumb_scalar_input(node, 1), "count");
  plumb_dim bits = plumb_dim_times(plumb_dim_ceil_div(count, p.group), p.width);
  plumb_require_equal(b, plumb_size_of(b, x, last), plumb_dim_ceil_div(bits, p.word),
                      "the number of words");
  x = plumb_split_digits(b, regrouped(b, x, &p, p.word, p.width), p.radix, p.group);
  x = plumb_narrow(b, plumb_cast(b, x, PLUMB_U8), last, plumb_dim_of(b, 0), count);
  return plumb_move_axis(b, x, last, axis);
}

const onnx_op plumb_onnx_packing[] = {
    {"Pack", lower_pack, "T", PLUMB_UNSIGNED, "axis bits group_size output_type radix"},
    {"Unpack", lower_unpack, "Ti", PLUMB_UNSIGNED, "axis bits group_size radix"},
    {NULL},
};
