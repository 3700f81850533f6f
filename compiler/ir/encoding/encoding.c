#include "ir/encoding/encoding.h"

#include "ir/encoding/int8_blocks.h"
#include "ir/ops.h"

static int bytes_of_row(const plumb_encoding *e, plumb_type type) {
  return type ? e->panel * (int)plumb_type_size(type) : 0;
}

plumb_block_layout plumb_layout_of(const plumb_encoding *e) {
  plumb_block_layout at = {.scales = 0};
  at.zero_points = at.scales + bytes_of_row(e, e->scale);
  at.offsets = at.zero_points + bytes_of_row(e, e->zero_point);
  at.values = at.offsets + bytes_of_row(e, e->has_offset ? PLUMB_F32 : PLUMB_NO_TYPE);
  at.size = at.values + e->block * e->bits / 8 * e->panel;
  return at;
}

static const char *check_for_dequantizing(const plumb_encoding *e) {
  bool bits_fit = e->values == PLUMB_U8 ? e->bits == 4 || e->bits == 8
                                        : plumb_type_size(e->values) == 2 && e->bits == 16;
  if (!bits_fit) return "its values must be 4 or 8 bits of ui8, or all the bits of a 16-bit type";
  if (e->panel != 1 && e->panel != PLUMB_PANEL) return "its panel must be 1 or 16";
  if (e->shared_zero_point && (e->zero_point || !e->scale))
    return "a shared zero point needs a scale, and no other zero point";
  // A GPU, whose panels have one column, reads blocks as whole words.
  bool is_half = e->scale == PLUMB_F16 || e->scale == PLUMB_BF16;
  if (e->scale && e->scale != PLUMB_F32 && (!is_half || e->panel == 1))
    return "its scale must be f32, or f16 or bf16 in a panel of 16";
  if (e->zero_point && e->zero_point != PLUMB_F32 && (e->zero_point != PLUMB_I16 || e->panel == 1))
    return "its zero point must be f32, or i16 in a panel of 16";
  return NULL;
}

static const char *check_for_dot_products(const plumb_encoding *e) {
  if (e->k_group != PLUMB_LANE_BYTES) return "its k_group must be 1 or 4";
  if (e->values != PLUMB_U8 || (e->bits != 2 && e->bits != 4 && e->bits != 8))
    return "in k-groups, its values must be 2, 4 or 8 bits of ui8";
  if (e->panel != PLUMB_PANEL || e->block < PLUMB_SHORTEST_INT8_BLOCK)
    return "in k-groups, its panel must be 16 and its block at least 16";
  if ((e->scale != PLUMB_F32 && e->scale != PLUMB_F16 && e->scale != PLUMB_BF16) || e->has_offset)
    return "in k-groups, it needs a scale of f32, f16 or bf16, and no offset";
  if (e->zero_point &&
      (e->shared_zero_point || (e->zero_point != PLUMB_U8 && e->zero_point != PLUMB_F32)))
    return "in k-groups, its zero point must be ui8, f32 or shared";
  return NULL;
}

const char *plumb_check_encoding(const plumb_encoding *e, plumb_type type,
                                 const plumb_shape *shape) {
  const char *fault = e->k_group == 1 ? check_for_dequantizing(e) : check_for_dot_products(e);
  if (fault) return fault;
  if (e->block < PLUMB_SHORTEST_BLOCK || e->block > PLUMB_LONGEST_BLOCK ||
      e->block & (e->block - 1))
    return "its block must be a power of two from 8 to 128";
  if (type != PLUMB_U8 || shape->rank < 3 || !plumb_shape_is_static(shape) ||
      !plumb_dim_is(shape->dims[shape->rank - 1], plumb_layout_of(e).size))
    return "it needs ui8 of the static shape [batch..., panels, blocks, bytes of a block]";
  return NULL;
}

const char *plumb_encoding_text(plumb_arena *arena, const plumb_encoding *e) {
  plumb_text text = {.arena = arena};
  plumb_print(&text, "blocked<values %s, bits %d, block %d, panel %d", plumb_type_name(e->values),
              e->bits, e->block, e->panel);
  if (e->k_group != 1) plumb_print(&text, ", k_group %d", e->k_group);
  if (e->scale) plumb_print(&text, ", scale");
  if (e->scale && e->scale != PLUMB_F32) plumb_print(&text, " %s", plumb_type_name(e->scale));
  if (e->shared_zero_point) plumb_print(&text, ", shared_zero_point %d", e->shared_zero_point);
  if (e->zero_point) plumb_print(&text, ", zero_point %s", plumb_type_name(e->zero_point));
  plumb_print(&text, e->has_offset ? ", offset>" : ">");
  return plumb_string(&text);
}

bool plumb_multiplies_int8_blocks(plumb_builder *b, MlirOperation contract) {
  const plumb_encoding *e = plumb_encoding_of(b, plumb_operand(contract, 1));
  return e && e->k_group > 1;
}
