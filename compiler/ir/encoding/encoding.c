#include "ir/encoding/encoding.h"

#include "ir/ops.h"

plumb_block_layout plumb_layout_of(const plumb_encoding *e) {
  int row_of_f32 = e->panel * (int)sizeof(float);
  plumb_block_layout at = {.scales = 0};
  at.zero_points = at.scales + (e->has_scale ? row_of_f32 : 0);
  at.offsets =
      at.zero_points + (e->zero_point ? e->panel * (int)plumb_type_size(e->zero_point) : 0);
  at.values = at.offsets + (e->has_offset ? row_of_f32 : 0);
  at.size = at.values + e->block * e->bits / 8 * e->panel;
  return at;
}

const char *plumb_check_encoding(const plumb_encoding *e, plumb_type type,
                                 const plumb_shape *shape) {
  bool bits_fit = e->values == PLUMB_U8 ? e->bits == 4 || e->bits == 8
                                        : plumb_type_size(e->values) == 2 && e->bits == 16;
  if (!bits_fit) return "its values must be 4 or 8 bits of ui8, or all the bits of a 16-bit type";
  if (e->block < PLUMB_SHORTEST_BLOCK || e->block > PLUMB_LONGEST_BLOCK ||
      e->block & (e->block - 1))
    return "its block must be a power of two from 8 to 128";
  if (e->panel != 1 && e->panel != PLUMB_PANEL) return "its panel must be 1 or 16";
  // A GPU, whose panels have one column, reads blocks as whole words.
  if (e->zero_point && e->zero_point != PLUMB_F32 && (e->zero_point != PLUMB_I16 || e->panel == 1))
    return "its zero point must be f32, or i16 in a panel of 16";
  if (type != PLUMB_U8 || shape->rank < 3 || !plumb_shape_is_static(shape) ||
      !plumb_dim_is(shape->dims[shape->rank - 1], plumb_layout_of(e).size))
    return "it needs ui8 of the static shape [batch..., panels, blocks, bytes of a block]";
  return NULL;
}

const char *plumb_encoding_text(plumb_arena *arena, const plumb_encoding *e) {
  plumb_text text = {.arena = arena};
  plumb_print(&text, "blocked<values %s, bits %d, block %d, panel %d", plumb_type_name(e->values),
              e->bits, e->block, e->panel);
  if (e->has_scale) plumb_print(&text, ", scale");
  if (e->zero_point) plumb_print(&text, ", zero_point %s", plumb_type_name(e->zero_point));
  plumb_print(&text, e->has_offset ? ", offset>" : ">");
  return plumb_string(&text);
}
