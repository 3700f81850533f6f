// topk.c: a `topk` as sorts, for a target that has no kernel for it.
//
// A GPU sorts a row in one workgroup, with a bitonic network of O(n log² n) steps. So a long row is
// cut into pieces, which workgroups sort side by side, and only the first k of each go on to the
// next round. The winners stay in the order of their pieces, so ties still go to the first.
#include <math.h>

#include "ir/ops.h"
#include "ir/tensor/constants.h"
#include "ir/tensor/views.h"
#include "passes/passes.h"

// A piece is at least this long, and this many times k, so that each round leaves few winners.
enum { MIN_PIECE = 512, MIN_SHRINKAGE = 8 };
// What a dynamic size is taken for if it has no typical one: a vocabulary, and a sampler's k.
enum { GUESSED_LENGTH = 1 << 17, GUESSED_K = 64 };

// A value that no other comes after.
static MlirValue last_value(plumb_builder *b, plumb_type type, bool descending) {
  if (plumb_is_float(type) && !descending) return plumb_real(b, type, NAN);
  return plumb_number_constant(b, type, plumb_identity(descending ? PLUMB_MAX : PLUMB_MIN, type));
}

// The elements of each row of x at `positions`, whose last `axes` axes replace that of the row.
static MlirValue take(plumb_builder *b, MlirValue x, MlirValue positions, int axes) {
  int rank = plumb_rank_of(b, x);
  x = plumb_unsqueeze(b, plumb_move_axis(b, x, rank - 1, 0), plumb_axis_range(rank, rank + axes));
  return plumb_gather(b, x, 1, &positions);
}

static MlirValue flatten_pieces(plumb_builder *b, MlirValue x) {
  plumb_shape shape = *plumb_shape_of(b, x);
  shape.rank--;
  shape.dims[shape.rank - 1] = plumb_dim_mul(shape.dims[shape.rank - 1], shape.dims[shape.rank]);
  return plumb_reshape(b, x, &shape);
}

static MlirValue sort_and_slice(plumb_builder *b, MlirValue x, plumb_dim k, bool descending) {
  return plumb_narrow(b, plumb_sort(b, x, descending), -1, plumb_dim_of(b, 0), k);
}

// `expected` estimates the length of a row.
static MlirValue tournament(plumb_builder *b, MlirValue x, plumb_dim k, bool descending,
                            int64_t expected) {
  plumb_dim n = plumb_size_of(b, x, -1);
  plumb_dim piece = plumb_dim_max(plumb_dim_times(k, MIN_SHRINKAGE), plumb_dim_of(b, MIN_PIECE));
  int64_t usual_k = plumb_dim_estimate_or(k, GUESSED_K);
  int64_t usual_piece = usual_k * MIN_SHRINKAGE > MIN_PIECE ? usual_k * MIN_SHRINKAGE : MIN_PIECE;
  if (expected <= 2 * usual_piece || plumb_rank_of(b, x) + 2 > PLUMB_RANK_LIMIT)
    return sort_and_slice(b, x, k, descending);

  plumb_dim pieces = plumb_dim_floor_div(plumb_dim_add(n, plumb_dim_plus(piece, -1)), piece);
  MlirValue starts = plumb_unsqueeze(b, plumb_iota(b, pieces), plumb_axis(1));
  starts = plumb_mul(b, starts, plumb_size(b, PLUMB_I64, piece));
  MlirValue positions = plumb_add(b, starts, plumb_iota(b, plumb_dim_min(piece, n)));
  // The last piece is filled up with elements that lose to all the others, even in a tie.
  MlirValue is_inside = plumb_binary(b, PLUMB_LESS, positions, plumb_size(b, PLUMB_I64, n));
  MlirValue filler = last_value(b, plumb_type_of(b, x), descending);
  x = plumb_select(b, is_inside, take(b, x, positions, 2), filler);

  MlirValue best = sort_and_slice(b, x, k, descending);
  MlirValue winners = flatten_pieces(b, take(b, x, best, 1));
  positions = flatten_pieces(b, plumb_add(b, best, starts));
  expected = (expected + usual_piece - 1) / usual_piece * usual_k;
  return take(b, positions, tournament(b, winners, k, descending, expected), 1);
}

static void decompose(plumb_builder *b, MlirOperation op, void *unused) {
  (void)unused;
  if (plumb_kind_of(b, op) != PLUMB_OP_TOPK) return;
  MlirValue x = plumb_operand(op, 0);
  plumb_dim n = plumb_size_of(b, x, -1), k = plumb_size_of(b, plumb_result(op), -1);
  int64_t longest = plumb_dim_range(n).high;
  int64_t expected = plumb_dim_estimate_or(n, longest < GUESSED_LENGTH ? longest : GUESSED_LENGTH);
  plumb_replace(b, op, tournament(b, x, k, plumb_get_descending(op), expected));
}

void plumb_decompose_topk(plumb_builder *b, MlirOperation function) {
  plumb_walk(b, function, decompose, NULL);
}
