// block_weights.c: quantised weights that multiply floats stay codes, of four bits if they fit. The
// depth is cut into blocks in which each column has one scale and one zero point. The blocks are
// found in the values, so it does not matter by which views and operators the model spreads them.
#include <stdlib.h>
#include <string.h>

#include "ir/tensor/constants.h"
#include "ir/tensor/views.h"
#include "passes/layout/pack.h"
#include "passes/passes.h"
#include "passes/quant/narrow.h"
#include "passes/weights/fold_weights.h"
#include "support/fatal.h"

enum { CODES, ZEROS, SCALES, FACTORS, SHORTEST_BLOCK = 16, LARGEST_ZERO = 1024 };

// (codes - zeros) * scales, each of depth by columns.
typedef struct matrix {
  plumb_elements elements[FACTORS];
  plumb_type types[FACTORS];
  int64_t depth, columns, block;
  int lowest, bits;  // Of the codes.
} matrix;

// The operand of the map beneath x's views, in x's shape; or a null value if that is not `fn`.
static MlirValue operand_of(plumb_builder *b, MlirValue x, plumb_fn fn, size_t index) {
  MlirValue leaf = plumb_strip_views(b, x);
  if (!plumb_is_map(b, leaf, fn)) return (MlirValue){0};
  return plumb_under_same_views(b, x, plumb_operand(plumb_producer(leaf), index));
}

static MlirValue before_cast(plumb_builder *b, MlirValue x) {
  MlirValue source = operand_of(b, x, PLUMB_CAST, 0);
  return source.ptr ? source : x;
}

static bool is_byte(plumb_builder *b, MlirValue x) {
  return plumb_type_of(b, x) == PLUMB_U8 || plumb_type_of(b, x) == PLUMB_I8;
}

// A last cast, from f32 to the type of the product, is left out like the rounding of any result.
static bool find_factors(plumb_builder *b, MlirValue weights, MlirValue *factors) {
  weights = before_cast(b, weights);
  MlirValue steps = operand_of(b, weights, PLUMB_MUL, 0);
  if (!steps.ptr || !plumb_is_float(plumb_type_of(b, steps)) ||
      plumb_type_of(b, steps) == PLUMB_F64)
    return false;
  factors[SCALES] = operand_of(b, weights, PLUMB_MUL, 1);
  MlirValue zeros = operand_of(b, steps, PLUMB_SUB, 1);
  factors[CODES] = before_cast(b, zeros.ptr ? operand_of(b, steps, PLUMB_SUB, 0) : steps);
  if (!zeros.ptr) zeros = plumb_filled(b, PLUMB_U8, plumb_shape_of(b, steps), (plumb_number){0});
  factors[ZEROS] = is_byte(b, before_cast(b, zeros)) ? before_cast(b, zeros) : zeros;
  for (int i = 0; i < FACTORS; i++)
    if (!plumb_depends_only_on_weights(b, factors[i])) return false;
  return is_byte(b, factors[CODES]);
}

static double number_at(const matrix *m, int factor, int64_t row, int64_t column) {
  if (column >= m->columns) return 0;
  plumb_number x =
      plumb_number_load(m->types[factor], m->elements[factor].data, row * m->columns + column);
  return plumb_is_float(m->types[factor]) ? x.real : (double)x.integer;
}

static int code_at(const matrix *m, int64_t index) {
  char code = m->elements[CODES].data[index];
  return m->types[CODES] == PLUMB_I8 ? (int8_t)code : (uint8_t)code;
}

static void measure_codes(matrix *m) {
  int highest = m->lowest = code_at(m, 0);
  for (int64_t i = 0; i < m->depth * m->columns; i++) {
    if (code_at(m, i) < m->lowest) m->lowest = code_at(m, i);
    if (code_at(m, i) > highest) highest = code_at(m, i);
  }
  m->bits = highest - m->lowest < 16 ? 4 : 8;
}

// Halves the block until the factor changes only between blocks.
static void fit_block(matrix *m, int factor) {
  size_t bytes = (size_t)m->columns * plumb_type_size(m->types[factor]);
  const char *row = m->elements[factor].data;
  for (int64_t i = 1; i < m->depth; i++, row += bytes)
    while (i % m->block && memcmp(row, row + bytes, bytes) != 0) m->block /= 2;
}

static bool has_whole_zeros(const matrix *m) {
  for (int64_t row = 0; row < m->depth; row += m->block)
    for (int64_t column = 0; column < m->columns; column++) {
      double zero = number_at(m, ZEROS, row, column);
      if (!(zero >= -LARGEST_ZERO && zero <= LARGEST_ZERO) || zero != (int)zero) return false;
    }
  return true;
}

// See tensor.td for the layout. `to` starts as zeros.
static void write_block(const matrix *m, int64_t row, int64_t column, uint8_t *to) {
  uint8_t *zeros = to + PLUMB_PANEL * sizeof(float), *codes = to + PLUMB_BLOCK_HEADER;
  for (int64_t i = 0; i < PLUMB_PANEL && column + i < m->columns; i++) {
    plumb_number zero = {.integer = (int64_t)number_at(m, ZEROS, row, column + i) - m->lowest};
    plumb_number_store(PLUMB_F32, to, i, (plumb_number){number_at(m, SCALES, row, column + i)});
    plumb_number_store(PLUMB_I16, zeros, i, zero);
    for (int64_t k = 0, bit = 0; k < m->block; k++, bit += m->bits)
      codes[bit / 8 * PLUMB_PANEL + i] |=
          (uint8_t)((code_at(m, (row + k) * m->columns + column + i) - m->lowest) << bit % 8);
  }
}

static MlirValue in_blocks(plumb_builder *b, const matrix *m) {
  int64_t sizes[] = {(m->columns + PLUMB_PANEL - 1) / PLUMB_PANEL, m->depth / m->block,
                     PLUMB_BLOCK_HEADER + m->block * m->bits / 8 * PLUMB_PANEL};
  uint8_t *bytes = plumb_need(calloc((size_t)(sizes[0] * sizes[1]), (size_t)sizes[2]));
  for (int64_t block = 0; block < sizes[1]; block++)
    for (int64_t panel = 0; panel < sizes[0]; panel++)
      write_block(m, block * m->block, panel * PLUMB_PANEL,
                  bytes + (panel * sizes[1] + block) * sizes[2]);
  plumb_shape shape = plumb_static_shape(b, 3, sizes);
  return plumb_owned_constant(b, PLUMB_U8, &shape, bytes);
}

static bool evaluate_factors(plumb_builder *b, MlirValue *factors, matrix *m) {
  double bytes = 0;
  for (int i = 0; i < FACTORS; i++) {
    factors[i] = plumb_evaluated(b, factors[i]);
    if (!factors[i].ptr) return false;
    m->types[i] = plumb_type_of(b, factors[i]);
    bytes += (double)plumb_bytes_to_read(b, factors[i]);
  }
  return plumb_can_afford(b, bytes);
}

// A null value if the blocks would be too short to save anything.
static MlirValue compress(plumb_builder *b, MlirValue *factors, matrix *m) {
  if (!evaluate_factors(b, factors, m)) return (MlirValue){0};
  for (int i = 0; i < FACTORS; i++) m->elements[i] = plumb_read_constant(b, factors[i]);
  while (m->depth % m->block) m->block /= 2;
  fit_block(m, ZEROS);
  fit_block(m, SCALES);
  measure_codes(m);
  MlirValue blocks =
      m->block >= SHORTEST_BLOCK && has_whole_zeros(m) ? in_blocks(b, m) : (MlirValue){0};
  for (int i = 0; i < FACTORS; i++) free(m->elements[i].owned);
  return blocks;
}

typedef struct compressed {
  bool was_tried;
  MlirValue blocks;
  int bits;
} compressed;

// The products of one block that share a weight share its compressed form, in `all`.
static void rewrite(plumb_builder *b, MlirOperation op, void *all) {
  if (!plumb_is_unpacked_matmul(b, op) || plumb_get_batch(op) || plumb_get_depth(op) != 1) return;
  MlirValue y = plumb_result(op), weights = plumb_operand(op, 1), factors[FACTORS];
  if (plumb_accumulator_for(plumb_type_of(b, y)) != PLUMB_F32 || !find_factors(b, weights, factors))
    return;
  const void *key[] = {weights.ptr, b->block.ptr};
  compressed *known = plumb_table_record(all, (const void *)key, sizeof key, sizeof *known);
  if (!known->was_tried) {
    matrix m = {.depth = plumb_dim_value(plumb_size_of(b, weights, 0)),
                .columns = plumb_dim_value(plumb_size_of(b, weights, 1)),
                .block = PLUMB_LONGEST_BLOCK};
    MlirValue blocks = compress(b, factors, &m);
    *known = (compressed){true, blocks, m.bits};
  }
  if (!known->blocks.ptr) return;
  MlirValue operands[] = {plumb_cast_beneath(b, plumb_operand(op, 0), PLUMB_F32), known->blocks};
  MlirOperation product = plumb_clone_as(b, op, operands, PLUMB_F32, plumb_shape_of(b, y));
  plumb_set_panel(b, product, PLUMB_PANEL);
  plumb_set_bits(b, product, known->bits);
  plumb_replace(b, op, plumb_cast(b, plumb_result(product), plumb_type_of(b, y)));
}

void plumb_pack_quantized_weights(plumb_builder *b, MlirOperation function) {
  plumb_walk(b, function, rewrite, &(plumb_table){.arena = b->arena});
  plumb_erase_unused(b, function);
}
