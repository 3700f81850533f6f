// fft.c: breaks an `fft` of any length into short ones, so that it takes O(n log n) steps.
//
//   n = n1 n2, static      the four-step algorithm: n2 transforms of n1, twiddle factors, and n1
//                          transforms of n2. Each step has many rows, for SIMD lanes and threads
//   a large prime          Bluestein's algorithm: a convolution with a chirp, which is computed by
//                          transforms of a length that has small factors
//   a dynamic length       the four-step algorithm if it turns out to be a power of two, and else
//                          Bluestein's
//   a short length         the target's kernel, or else a matmul with the matrix of the transform
#include "ir/tensor/fft.h"

#include "ir/ops.h"
#include "ir/tensor/views.h"
#include "passes/algorithms/roots_of_unity.h"
#include "passes/passes.h"

typedef struct planner {
  plumb_builder *b;
  // A CPU's kernel has mixed radices. A GPU's serves only dynamic lengths, since with constant
  // matrices its matmuls are better.
  bool is_cpu;
  int64_t max_dense;  // The longest transform that may be a matmul.
} planner;

// At this length the kernel's scratch, 256 KiB with AVX-512, still fits in L2.
enum { MAX_KERNEL_LENGTH = 1024 };
// A transform with fewer rows leaves lanes idle, so it is split unless it is too short for that.
enum { MIN_KERNEL_ROWS = 8, MIN_SPLIT_LENGTH = 64 };
// On a CPU, a matmul of n / 4 cycles for each element meets Bluestein's algorithm near this length.
// On a GPU, a few large matmuls beat the launches of a split for longer.
enum { MAX_CPU_DENSE = 128, MAX_GPU_DENSE = 512 };
// A length is at most 2^40, a convolution twice that, and each factor at least 2.
enum { MAX_FACTORS = 42 };

// The lengths of the short transforms that make up a long one.
typedef struct factors {
  int count;
  plumb_dim items[MAX_FACTORS];
} factors;

static int64_t largest_prime_factor(int64_t n) {
  for (int64_t divisor = 2; divisor * divisor <= n; divisor++)
    while (n > divisor && n % divisor == 0) n /= divisor;
  return n;
}

static bool suits_kernel(const planner *p, int64_t n) {
  return p->is_cpu && n <= MAX_KERNEL_LENGTH && largest_prime_factor(n) <= PLUMB_MAX_FFT_RADIX;
}

// Splits n as evenly as it can, until each factor is short or prime.
static void factorize(const planner *p, int64_t n, bool wants_rows, factors *f) {
  bool is_short =
      p->is_cpu ? suits_kernel(p, n) && !(wants_rows && n >= MIN_SPLIT_LENGTH) : n <= p->max_dense;
  int64_t factor = 1, prime = largest_prime_factor(n);
  for (int64_t divisor = 2; !is_short && divisor * divisor <= n; divisor++)
    if (n % divisor == 0) factor = divisor;
  if (!is_short && p->is_cpu && prime > PLUMB_MAX_FFT_RADIX) factor = n / prime;
  if (factor == 1) {
    f->items[f->count++] = plumb_dim_of(p->b, n);
    return;
  }
  factorize(p, factor, false, f);
  factorize(p, n / factor, false, f);
}

// The smallest power of two that is at least n, in two factors that take turns to double.
static factors power_of_two_from(const planner *p, plumb_dim n) {
  factors f = {.count = 2};
  for (int i = 0; i < f.count; i++) f.items[i] = plumb_dim_of(p->b, 1);
  for (int bit = 0; bit < MAX_FACTORS && (int64_t)1 << bit < plumb_dim_range(n).high; bit++) {
    plumb_dim exceeds = plumb_dim_less(plumb_dim_of(p->b, (int64_t)1 << bit), n);
    plumb_dim doubled = plumb_dim_times(exceeds, (int64_t)2 << bit / f.count);
    f.items[bit % f.count] =
        plumb_dim_extreme_atom(PLUMB_ATOM_MAX, f.items[bit % f.count], doubled);
  }
  return f;
}

static plumb_dim product_from(const factors *f, int first) {
  plumb_dim product = f->items[first];
  for (int i = first + 1; i < f->count; i++) product = plumb_dim_mul(product, f->items[i]);
  return product;
}

static MlirValue matmul(plumb_builder *b, MlirValue x, MlirValue y) {
  return plumb_contract(b, x, y, 0, 1);
}

typedef MlirValue rearrangement(plumb_builder *b, MlirValue x, int axis, plumb_dim size);

static plumb_complex rearranged(plumb_builder *b, rearrangement *how, plumb_complex x, int axis,
                                plumb_dim size) {
  x.real = how(b, x.real, axis, size);
  if (x.imaginary.ptr) x.imaginary = how(b, x.imaginary, axis, size);
  return x;
}

static MlirValue padded(plumb_builder *b, MlirValue x, int axis, plumb_dim size) {
  plumb_dim low[PLUMB_RANK_LIMIT], high[PLUMB_RANK_LIMIT];
  for (int i = 0; i < PLUMB_RANK_LIMIT; i++) low[i] = high[i] = plumb_dim_of(b, 0);
  high[axis] = plumb_dim_sub(size, plumb_size_of(b, x, axis));
  return plumb_pad(b, x, low, high, plumb_like(b, x, 0));
}

static MlirValue cropped(plumb_builder *b, MlirValue x, int axis, plumb_dim size) {
  return plumb_narrow(b, x, axis, plumb_dim_of(b, 0), size);
}

// The axis and the next become one, of which the first `size` elements are kept.
static MlirValue merged(plumb_builder *b, MlirValue x, int axis, plumb_dim size) {
  plumb_view old;
  MlirValue source = plumb_split_view(b, x, &old);
  if (old.strides[axis] != plumb_dim_mul(old.strides[axis + 1], old.shape.dims[axis + 1])) {
    source = x;
    old = plumb_whole_view(b, x);
  }
  plumb_view view = {.offset = old.offset};
  for (int i = 0; i < old.shape.rank; i++)
    if (i != axis)
      plumb_add_view_axis(b, &view, i == axis + 1 ? size : old.shape.dims[i], old.strides[i]);
  return plumb_apply_view(b, source, &view);
}

// Element j1 n2 + j2 of the axis becomes element [j2, j1].
static MlirValue deinterleaved(plumb_builder *b, MlirValue x, int axis, plumb_dim n1,
                               plumb_dim n2) {
  plumb_view old;
  MlirValue source = plumb_split_view(b, x, &old);
  plumb_view view = {.offset = old.offset};
  for (int i = 0; i < old.shape.rank; i++) {
    plumb_add_view_axis(b, &view, i == axis ? n2 : old.shape.dims[i], old.strides[i]);
    if (i == axis) plumb_add_view_axis(b, &view, n1, plumb_dim_mul(old.strides[i], n2));
  }
  return plumb_apply_view(b, source, &view);
}

// 0, 1, 2, ... along an axis of a tensor of this rank, whose other axes have size 1.
static MlirValue counting(plumb_builder *b, plumb_dim count, int axis, int rank) {
  return plumb_unsqueeze(b, plumb_iota(b, count), plumb_axis_range(0, rank) & ~plumb_axis(axis));
}

static MlirValue modulo(plumb_builder *b, MlirValue x, plumb_dim period) {
  return plumb_binary(b, PLUMB_REM, x, plumb_size(b, PLUMB_I64, period));
}

static plumb_complex by_matmul(plumb_builder *b, plumb_complex x, int axis, plumb_dim count) {
  int last = plumb_rank_of(b, x.real) - 1;
  plumb_dim n = plumb_size_of(b, x.real, axis);
  MlirValue rows = counting(b, n, 0, 2);
  MlirValue powers = modulo(b, plumb_mul(b, rows, counting(b, count, 1, 2)), n);
  x.real = plumb_move_axis(b, x.real, axis, last);
  if (x.imaginary.ptr) x.imaginary = plumb_move_axis(b, x.imaginary, axis, last);
  x = plumb_complex_product(b, matmul, x,
                            plumb_roots_of_unity(b, plumb_type_of(b, x.real), powers, n));
  x.real = plumb_move_axis(b, x.real, last, axis);
  x.imaginary = plumb_move_axis(b, x.imaginary, last, axis);
  return x;
}

static plumb_complex by_bluestein(const planner *p, plumb_complex x, int axis, plumb_dim count);

// Of a length that is one factor.
static plumb_complex by_one_step(const planner *p, plumb_complex x, int axis, plumb_dim count) {
  plumb_builder *b = p->b;
  plumb_dim n = plumb_size_of(b, x.real, axis);
  if (!plumb_dim_is_static(n) || suits_kernel(p, plumb_dim_value(n))) {
    plumb_complex roots = plumb_roots_of_unity(b, plumb_type_of(b, x.real), plumb_iota(b, n), n);
    // A GPU's kernel works in place in its result, which must have room for every frequency.
    return rearranged(b, cropped, plumb_fft(b, x, axis, p->is_cpu ? count : n, &roots), axis,
                      count);
  }
  if (plumb_dim_value(n) > p->max_dense) return by_bluestein(p, x, axis, count);
  return by_matmul(b, x, axis, count);
}

// The length is the product of the factors from `first` on. With w = exp(-2πi / n),
//
//   X[k2 n1 + k1] = Σ_j2 w^(n1 j2 k2) · w^(j2 k1) · Σ_j1 w^(n2 j1 k1) x[j1 n2 + j2]
//
// The inner transforms store [j2, k1], so that the outer ones give the frequencies in order.
static plumb_complex by_factors(const planner *p, plumb_complex x, int axis, plumb_dim count,
                                const factors *f, int first) {
  plumb_builder *b = p->b;
  if (first == f->count - 1) return by_one_step(p, x, axis, count);
  plumb_dim n1 = f->items[first], n2 = product_from(f, first + 1);
  x.real = deinterleaved(b, x.real, axis, n1, n2);
  if (x.imaginary.ptr) x.imaginary = deinterleaved(b, x.imaginary, axis, n1, n2);
  x = by_one_step(p, x, axis + 1, n1);
  int rank = plumb_rank_of(b, x.real);
  MlirValue j2 = counting(b, n2, axis, rank);
  MlirValue powers = plumb_mul(b, j2, counting(b, n1, axis + 1, rank));
  x = plumb_complex_product(
      b, plumb_mul, x,
      plumb_roots_of_unity(b, plumb_type_of(b, x.real), powers, plumb_dim_mul(n1, n2)));
  plumb_dim needed = plumb_dim_floor_div(plumb_dim_add(count, plumb_dim_plus(n1, -1)), n1);
  x = by_factors(p, x, axis, needed, f, first + 1);
  return rearranged(b, merged, x, axis, count);
}

// exp(-πi j² / n) for each j.
static plumb_complex chirp(plumb_builder *b, plumb_type type, MlirValue j, plumb_dim n) {
  plumb_dim period = plumb_dim_times(n, 2);
  return plumb_roots_of_unity(b, type, modulo(b, plumb_mul(b, j, j), period), period);
}

static bool has_few_rows(const plumb_shape *shape, int axis) {
  for (int i = 0; i < shape->rank; i++)
    if (i != axis && plumb_dim_estimate_or(shape->dims[i], MIN_KERNEL_ROWS) >= MIN_KERNEL_ROWS)
      return false;
  return true;
}

// The factors of a length of at least n that is quick to transform.
static factors convolution_length(const planner *p, plumb_dim n) {
  if (!plumb_dim_is_static(n)) return power_of_two_from(p, n);
  // As a multiple of 64, it splits into two factors that fill vectors.
  int64_t multiple = (plumb_dim_value(n) + MIN_SPLIT_LENGTH - 1) / MIN_SPLIT_LENGTH;
  int64_t best = INT64_MAX;
  for (int64_t fives = 1; fives < 5 * multiple; fives *= 5)
    for (int64_t threes = fives; threes < 5 * multiple; threes *= 3) {
      int64_t candidate = threes;
      while (candidate < multiple) candidate *= 2;
      if (candidate < best) best = candidate;
    }
  factors f = {0};
  factorize(p, best * MIN_SPLIT_LENGTH, true, &f);
  return f;
}

// Since 2jk = j² + k² - (k - j)², with the chirp c[j] = exp(-πi j² / n),
//
//   X[k] = c[k] Σ (x[j] c[j]) conj(c[k - j])
//
// That is a convolution, which may be cyclic if it is long enough for every k - j to have a place.
static plumb_complex by_bluestein(const planner *p, plumb_complex x, int axis, plumb_dim count) {
  plumb_builder *b = p->b;
  plumb_type type = plumb_type_of(b, x.real);
  int rank = plumb_rank_of(b, x.real);
  plumb_dim n = plumb_size_of(b, x.real, axis);
  factors f = convolution_length(p, plumb_dim_max(plumb_dim_plus(plumb_dim_add(n, count), -1), n));
  plumb_dim length = product_from(&f, 0);

  MlirValue place = counting(b, length, axis, rank);
  MlirValue is_ahead = plumb_binary(b, PLUMB_LESS, place, plumb_size(b, PLUMB_I64, count));
  MlirValue behind = plumb_sub(b, place, plumb_size(b, PLUMB_I64, length));
  plumb_complex filter = chirp(b, type, plumb_select(b, is_ahead, place, behind), n);
  // The filter is conjugated, and divided by the length on behalf of the inverse transform.
  filter.real = plumb_div(b, filter.real, plumb_size(b, type, length));
  filter.imaginary =
      plumb_div(b, filter.imaginary, plumb_size(b, type, plumb_dim_times(length, -1)));
  filter = by_factors(p, filter, axis, length, &f, 0);

  plumb_complex c = chirp(b, type, counting(b, n, axis, rank), n);
  x = rearranged(b, padded, plumb_complex_product(b, plumb_mul, x, c), axis, length);
  x = plumb_complex_product(b, plumb_mul, by_factors(p, x, axis, length, &f, 0), filter);
  x = plumb_exchange_parts(b, by_factors(p, plumb_exchange_parts(b, x), axis, count, &f, 0));
  return plumb_complex_product(b, plumb_mul, x, rearranged(b, cropped, c, axis, count));
}

static void yield_parts(plumb_builder *b, plumb_complex x) {
  MlirOperation yield = plumb_create_statement(b, PLUMB_OP_YIELD, PLUMB_COMPLEX_PARTS,
                                               (MlirValue[]){x.real, x.imaginary});
  plumb_set_sizes(b, yield, 0, NULL);
}

static plumb_complex of_dynamic_length(const planner *p, plumb_complex x, int axis,
                                       plumb_dim count) {
  plumb_builder *b = p->b;
  plumb_shape shape = *plumb_shape_of(b, x.real);
  plumb_dim n = shape.dims[axis];
  factors f = power_of_two_from(p, n);
  shape.dims[axis] = count;
  MlirType part = plumb_tensor_type(b, plumb_type_of(b, x.real), &shape);
  MlirOperation next = b->before;
  MlirOperation branch =
      plumb_create_op(b, PLUMB_OP_IF, 0, NULL, PLUMB_COMPLEX_PARTS, (MlirType[]){part, part});
  plumb_set_condition(b, branch, plumb_dim_less(n, product_from(&f, 0)));
  plumb_set_symbols(b, branch, 0, NULL);
  plumb_insert_at_end(b, plumb_body(branch, 0));
  yield_parts(b, by_bluestein(p, x, axis, count));
  plumb_insert_at_end(b, plumb_body(branch, 1));
  yield_parts(b, by_factors(p, x, axis, count, &f, 0));
  plumb_insert_before(b, next);
  return (plumb_complex){mlirOperationGetResult(branch, 0), mlirOperationGetResult(branch, 1)};
}

static plumb_complex transform(const planner *p, plumb_complex x, int axis, plumb_dim count) {
  const plumb_shape *shape = plumb_shape_of(p->b, x.real);
  if (!plumb_dim_is_static(shape->dims[axis])) return of_dynamic_length(p, x, axis, count);
  factors f = {0};
  factorize(p, plumb_dim_value(shape->dims[axis]), has_few_rows(shape, axis), &f);
  return by_factors(p, x, axis, count, &f, 0);
}

// If `user` views just one part of the op's result, gives it that part, so that no copy joins them.
static void redirect_view(plumb_builder *b, MlirOperation user, const MlirValue *parts) {
  if (plumb_kind_of(b, user) != PLUMB_OP_VIEW) return;
  plumb_view view = plumb_get_view(b, user);
  plumb_dim size = plumb_count_of(b, parts[0]), first = view.offset, last = view.offset;
  for (int i = 0; i < view.shape.rank; i++) {
    plumb_dim reach = plumb_dim_mul(view.strides[i], plumb_dim_plus(view.shape.dims[i], -1));
    if (plumb_dim_at_least(view.strides[i], 0)) last = plumb_dim_add(last, reach);
    else if (plumb_dim_range(view.strides[i]).high <= 0) first = plumb_dim_add(first, reach);
    else return;
  }
  bool is_real = plumb_dim_at_most(plumb_dim_plus(last, 1), size);
  if (!is_real && !plumb_dim_at_most(size, first)) return;
  if (!is_real) view.offset = plumb_dim_sub(view.offset, size);
  mlirValueReplaceAllUsesOfWith(plumb_result(user), plumb_apply_view(b, parts[!is_real], &view));
}

static void decompose(plumb_builder *b, MlirOperation op, void *user) {
  if (plumb_kind_of(b, op) != PLUMB_OP_FFT || plumb_operand_count(op) > PLUMB_COMPLEX_PARTS) return;
  int axis = (int)plumb_get_axis(op);
  plumb_complex x = {.real = plumb_operand(op, 0), .imaginary = plumb_operand(op, 1)};
  plumb_number number;
  if (plumb_known_splat(b, x.imaginary, &number) && number.real == 0) x.imaginary = (MlirValue){0};
  x = transform(user, x, axis, plumb_size_of(b, plumb_result(op), axis + 1));
  MlirValue parts[] = {x.real, x.imaginary};
  PLUMB_EACH_USE(use, plumb_result(op)) {
    plumb_insert_before(b, mlirOpOperandGetOwner(use));
    redirect_view(b, mlirOpOperandGetOwner(use), parts);
  }
  plumb_insert_before(b, op);
  for (int i = 0; i < PLUMB_COMPLEX_PARTS; i++)
    parts[i] = plumb_unsqueeze(b, parts[i], plumb_axis(0));
  plumb_replace(b, op, plumb_concat(b, PLUMB_COMPLEX_PARTS, parts, 0));
}

void plumb_decompose_fft_cpu(plumb_builder *b, MlirOperation function) {
  planner p = {.b = b, .is_cpu = true, .max_dense = MAX_CPU_DENSE};
  plumb_walk(b, function, decompose, &p);
  plumb_erase_unused(b, function);
}

void plumb_decompose_fft_gpu(plumb_builder *b, MlirOperation function) {
  planner p = {.b = b, .max_dense = MAX_GPU_DENSE};
  plumb_walk(b, function, decompose, &p);
  plumb_erase_unused(b, function);
}
