// exact_halves.c: stores f32 weights in 16 bits where that loses nothing.
//
// Many models are trained in f16 or bf16 and exported in f32. A matmul with few rows takes as long
// as reading its weights does, and it widens f16 and bf16 as it loads them. So such weights give
// the same results in half the time. With many rows nothing is gained, and on some processors the
// widening competes with the FMAs, so weights that only such matmuls read stay as they are.
//
// The choice is made by content and for the whole module. Equal weights are thus still stored once,
// whether they are an embedding that is tied to a matmul, or the weights of another function.
#include <stdlib.h>
#include <string.h>

#include "ir/ops.h"
#include "ir/tensor/constants.h"
#include "ir/tensor/dequantize.h"
#include "ir/tensor/views.h"
#include "passes/layout/pack.h"
#include "passes/passes.h"
#include "support/fatal.h"

// Smaller weights tend to stay in the caches. A core does about as many FMAs as FEW_ROWS in the
// time that it reads one f32 from memory.
enum { LARGE_WEIGHTS = 1 << 17, FEW_ROWS = 16 };

// The bits of f32 magnitudes, and how an f16 differs from an f32.
enum { SMALLEST_NORMAL_F16 = 0x38800000, LARGEST_F16 = 0x477fe000, MAGNITUDE = 0x7fffffff };
enum { F16_SHIFT = 23 - 10, F16_REBIAS = (127 - 15) << 23, F16_SIGN = 0x8000, BF16_SHIFT = 16 };

// Each of these gives the 16 bits for an f32's, and whether they have the same value.
static bool to_bf16(uint32_t bits, uint16_t *half) {
  *half = (uint16_t)(bits >> BF16_SHIFT);
  return bits % (1U << BF16_SHIFT) == 0;
}

static bool to_f16(uint32_t bits, uint16_t *half) {
  uint32_t magnitude = bits & MAGNITUDE, sign = bits >> BF16_SHIFT & F16_SIGN;
  if (magnitude >= SMALLEST_NORMAL_F16) {
    *half = (uint16_t)(sign | (magnitude - F16_REBIAS) >> F16_SHIFT);
    return magnitude <= LARGEST_F16 && magnitude % (1U << F16_SHIFT) == 0;
  }
  // A subnormal f16 is a multiple of 2^-24.
  float value;
  memcpy(&value, &magnitude, sizeof value);
  uint32_t multiple = (uint32_t)(value * 0x1p24F);
  *half = (uint16_t)(sign | multiple);
  return multiple ? (float)multiple == value * 0x1p24F : magnitude == 0;
}

static uint32_t bits_at(const plumb_blob *blob, int64_t index) {
  uint32_t bits;
  memcpy(&bits, (const char *)blob->data + (size_t)index * sizeof bits, sizeof bits);
  return bits;
}

// What is known of an f32 constant. Neither field depends on the order of its elements.
typedef struct contents {
  uint64_t sum;      // Of the elements' bits.
  plumb_type exact;  // The type of 16 bits that holds them all, or else PLUMB_F32.
} contents;

typedef PLUMB_LIST(MlirOperation) op_list;

typedef struct narrower {
  plumb_table contents;  // By blob.
  plumb_table chosen;    // By count, and by count and sum.
  op_list gathers;       // Those that read a `dequantize` which this pass made.
} narrower;

// Weights that were trained in f32 end the scan at their first element.
static contents contents_of(narrower *n, const plumb_blob *blob) {
  contents *known = PLUMB_RECORD_FOR(&n->contents, contents, blob);
  if (known->exact) return *known;
  bool is_bf16 = true, is_f16 = true;
  uint64_t sum = 0;
  for (int64_t i = 0; i < blob->count && (is_bf16 || is_f16); i++) {
    uint32_t bits = bits_at(blob, i);
    uint16_t half;
    is_bf16 = is_bf16 && to_bf16(bits, &half);
    is_f16 = is_f16 && to_f16(bits, &half);
    sum += bits;
  }
  return *known = (contents){.sum = sum,
                             .exact = is_bf16  ? PLUMB_BF16
                                      : is_f16 ? PLUMB_F16
                                               : PLUMB_F32};
}

static void **choice_for_count(narrower *n, const plumb_blob *blob) {
  return plumb_table_at(&n->chosen, &blob->count, sizeof blob->count);
}

static void **choice_for_contents(narrower *n, const plumb_blob *blob) {
  uint64_t key[] = {(uint64_t)blob->count, contents_of(n, blob).sum};
  return plumb_table_at(&n->chosen, key, sizeof key);
}

// The elements of x if it is a large constant of f32, and else NULL.
static const plumb_blob *large_weights(plumb_builder *b, MlirValue x) {
  if (plumb_maker_of(b, x) != PLUMB_OP_CONSTANT) return NULL;
  const plumb_blob *blob = plumb_get_blob(plumb_producer(x));
  return blob->type == PLUMB_F32 && blob->count >= LARGE_WEIGHTS ? blob : NULL;
}

static int64_t least_nonempty_size(void *unused, const plumb_atom *symbol) {
  (void)unused;
  return symbol->range.low > 1 ? symbol->range.low : 1;
}

static bool may_have_few_rows(plumb_builder *b, MlirOperation matmul) {
  const plumb_shape *shape = plumb_shape_of(b, plumb_result(matmul));
  plumb_axes row_axes = plumb_axis_range((int)plumb_get_batch(matmul), shape->rank - 1);
  plumb_dim rows = plumb_shape_product(&b->symbols, shape, row_axes);
  return plumb_dim_evaluate(rows, least_nonempty_size, NULL) <= FEW_ROWS;
}

static void choose(plumb_builder *b, MlirOperation op, void *user) {
  if (!plumb_needs_packing(b, op) || !may_have_few_rows(b, op)) return;
  const plumb_blob *blob = large_weights(b, plumb_strip_views(b, plumb_operand(op, 1)));
  if (!blob || contents_of(user, blob).exact == PLUMB_F32) return;
  *choice_for_count(user, blob) = user;
  *choice_for_contents(user, blob) = user;
}

// Whether all that read x, under any views, can widen it as they load it. Lists the gathers.
static bool is_widened_for_free(plumb_builder *b, MlirValue x, op_list *gathers) {
  PLUMB_EACH_USE(use, x) {
    MlirOperation user = mlirOpOperandGetOwner(use);
    plumb_op_kind kind = plumb_kind_of(b, user);
    bool is_weights = plumb_needs_packing(b, user) && mlirOpOperandGetOperandNumber(use) == 1;
    if (kind == PLUMB_OP_GATHER) PLUMB_PUSH(b->arena, *gathers, user);
    else if (kind == PLUMB_OP_VIEW ? !is_widened_for_free(b, plumb_result(user), gathers)
                                   : !is_weights)
      return false;
  }
  return true;
}

static MlirValue halves_of(plumb_builder *b, MlirValue x, plumb_type type) {
  const plumb_blob *blob = plumb_get_blob(plumb_producer(x));
  plumb_require_memory(b, (size_t)blob->count, sizeof(uint16_t));
  uint16_t *halves = plumb_need(malloc((size_t)blob->count * sizeof *halves));
  for (int64_t i = 0; i < blob->count; i++) {
    if (type == PLUMB_BF16) (void)to_bf16(bits_at(blob, i), &halves[i]);
    else (void)to_f16(bits_at(blob, i), &halves[i]);
  }
  return plumb_owned_constant(b, type, plumb_shape_of(b, x), halves);
}

static void widen_after_gather(plumb_builder *b, MlirOperation gather) {
  plumb_insert_before(b, gather);
  MlirValue indices[PLUMB_RANK_LIMIT];
  int count = (int)plumb_operand_count(gather) - 1;
  for (int i = 0; i < count; i++) indices[i] = plumb_operand(gather, (size_t)i + 1);
  MlirValue table = plumb_plain_values_of(b, plumb_operand(gather, 0));
  plumb_replace(b, gather, plumb_cast(b, plumb_gather(b, table, count, indices), PLUMB_F32));
}

static void narrow(plumb_builder *b, MlirOperation op, void *user) {
  narrower *n = user;
  if (plumb_kind_of(b, op) != PLUMB_OP_CONSTANT) return;
  MlirValue x = plumb_result(op);
  const plumb_blob *blob = large_weights(b, x);
  if (!blob || !*choice_for_count(n, blob) || !*choice_for_contents(n, blob)) return;
  plumb_type type = contents_of(n, blob).exact;
  size_t earlier = n->gathers.count;
  if (type == PLUMB_F32 || !is_widened_for_free(b, x, &n->gathers)) {
    n->gathers.count = earlier;
    return;
  }
  plumb_quantized q = {.values = halves_of(b, x, type)};
  plumb_replace(b, op, plumb_dequantize(b, q, PLUMB_F32));
}

void plumb_narrow_exact_weights(plumb_builder *b, MlirOperation module) {
  narrower n = {.contents.arena = b->arena, .chosen.arena = b->arena};
  plumb_walk(b, module, choose, &n);
  plumb_walk(b, module, narrow, &n);
  for (size_t i = 0; i < n.gathers.count; i++) widen_after_gather(b, n.gathers.items[i]);
}
