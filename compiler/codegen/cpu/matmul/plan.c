// plan.c: reads a `contract` as a matmul, and decides all that its loop nest needs to know.
#include "codegen/cpu/matmul/matmul.h"
#include "ir/encoding/balanced_blocks.h"
#include "ir/encoding/scaled_blocks.h"
#include "ir/tensor/pack.h"

static plumb_type b_type_of(plumb_builder *b, MlirOperation op) {
  MlirValue x = plumb_operand(op, 1);
  return plumb_encoding_of(b, x) ? PLUMB_F32 : plumb_type_of(b, x);
}

// The typical number of rows, or the largest if none is typical.
static int64_t expected_rows(plumb_builder *b, MlirOperation op) {
  const plumb_shape *shape = plumb_shape_of(b, plumb_result(op));
  plumb_axes m_axes = plumb_axis_range((int)plumb_get_batch(op), shape->rank - 1);
  plumb_dim rows = plumb_shape_product(&b->symbols, shape, m_axes);
  return plumb_dim_estimate_or(rows, plumb_dim_range(rows).high);
}

// A matrix instruction takes two k-groups of two rows, and its operands must first be zipped.
static bool suits_mmla(plumb_builder *b, MlirOperation op) {
  enum { MIN_ROWS = 8 };
  if (!plumb_get_depth(op) || expected_rows(b, op) < MIN_ROWS) return false;
  plumb_dim rest;
  plumb_dim bytes = plumb_dim_times(plumb_size_of(b, plumb_operand(op, 0), -1),
                                    (int64_t)plumb_type_size(plumb_multiplied_left_type(b, op)));
  (void)plumb_dim_divide(bytes, plumb_dim_of(b, 2 * (int64_t)PLUMB_LANE_BYTES), &rest);
  return plumb_dim_is(rest, 0);
}

const plumb_microkernel *plumb_microkernel_for(plumb_builder *b, MlirOperation op,
                                               plumb_machine_facts machine) {
  if (plumb_multiplies_int8_blocks(b, op))
    return plumb_choose_block_microkernel(machine.microkernels,
                                          plumb_encoding_of(b, plumb_operand(op, 1))->bits);
  plumb_microkernel_set available = machine.microkernels;
  if (plumb_multiplies_scaled_blocks(b, op))
    return plumb_choose_scaled_microkernel(available, plumb_multiplied_left_type(b, op));
  const plumb_microkernel *best =
      plumb_choose_microkernel(available, plumb_multiplied_left_type(b, op), b_type_of(b, op));
  if ((!best->is_mmla || suits_mmla(b, op)) && (!best->saturates || plumb_has_small_pairs(op)))
    return best;
  available &= ~plumb_microkernel_bit(best);
  return plumb_choose_microkernel(available, plumb_multiplied_left_type(b, op), b_type_of(b, op));
}

static void read_types(matmul *m, MlirOperation op, bool is_fast_product) {
  plumb_builder *b = m->kernel->b;
  plumb_machine_facts facts = m->kernel->facts;
  m->microkernel = is_fast_product ? plumb_choose_fast_microkernel(
                                         facts.microkernels, plumb_multiplied_left_type(b, op))
                                   : plumb_microkernel_for(b, op, facts);
  m->acc_type = plumb_type_of(b, plumb_result(op));
  m->a_type = plumb_multiplied_left_type(b, op);
  m->b_type = b_type_of(b, op);
  m->flips_a = plumb_get_flips(op);
  m->has_scaled_blocks = plumb_multiplies_scaled_blocks(b, op);
  if (m->has_scaled_blocks && m->microkernel->a == PLUMB_I8) {
    m->a_type = PLUMB_I8;
    m->flips_a = true;
  }
  m->encoding = plumb_encoding_of(b, plumb_operand(op, 1));
  int a_bytes = (int)plumb_type_size(m->a_type);
  m->kr = a_bytes < PLUMB_LANE_BYTES ? PLUMB_LANE_BYTES / a_bytes : 1;
  m->unpack_factor = m->kr / m->microkernel->kr;
  m->widens_b = m->b_type == PLUMB_F16 && !facts.has_f16_conversion &&
                expected_rows(b, op) > m->microkernel->mr;
  m->b_lane_type = m->kr > 1 ? PLUMB_I32 : m->b_type;
}

MlirValue plumb_read_matmul_operand(plumb_cpu_kernel *k, size_t index, plumb_view *view) {
  MlirOperation op = plumb_root_of(&k->e.body)->op;
  MlirOperation load = plumb_producer(plumb_operand(op, index));
  int pointer = plumb_pointer_of(load);
  *view = plumb_get_view(k->b, load);
  for (int i = 0; i < plumb_get_batch(op); i++)
    view->shape.dims[i] = plumb_size_of(k->b, plumb_result(op), i);
  // In a stage of an attention kernel, the view is narrowed to the task's head and, for A, to its
  // tile of rows (the *query tile*). In any other kernel it stays whole.
  MlirValue start = plumb_enter_query_tile(k, pointer, view, index == 0);
  return plumb_cpu_address(k, plumb_cpu_pointer(k, pointer),
                           plumb_type_of(k->b, plumb_result(load)), start);
}

static plumb_matmul_sizes sizes_of(const matmul *m) {
  plumb_builder *b = m->kernel->b;
  const plumb_shape *space = &m->kernel->e.body.space;
  plumb_matmul_sizes sizes = {.batch = plumb_shape_product(&b->symbols, space, m->batch_axes),
                              .m = plumb_shape_product(&b->symbols, space, m->m_axes),
                              .n = space->dims[m->n_axis],
                              .k = {.offset = m->a.offset},
                              .acc_bytes = (int)plumb_type_size(m->acc_type),
                              .transposes = plumb_suits_transposed_epilogue(m),
                              .is_stage = m->kernel->query_tile != NULL,
                              .unpack_factor = m->unpack_factor,
                              .unpacks_b = unpacks_b(m),
                              .tests_bounds = m->gather.ptr != NULL,
                              .dequantizes = m->encoding};
  // A has the axes of K where the result has N. The last of them advances by whole k-groups.
  for (int i = m->n_axis; i < m->a.shape.rank; i++) {
    int step = i == m->a.shape.rank - 1 ? m->kr : 1;
    sizes.k.strides[sizes.k.shape.rank] = plumb_dim_times(m->a.strides[i], step);
    plumb_add_axis(b, &sizes.k.shape, plumb_dim_ceil_div(m->a.shape.dims[i], step));
  }
  return sizes;
}

// Whether it takes the loop nest of fast_product.c.
static bool balances(const matmul *m) {
  return m->microkernel->is_fast_product && !m->has_scaled_blocks;
}

// A thread's scratch holds the dequantised or unpacked operands, the partial sums, and the block
// that a transposing epilogue stores.
static void claim_scratch(matmul *m, bool transposes) {
  plumb_cpu_kernel *k = m->kernel;
  const plumb_tiling *t = &m->tiling;
  int64_t operands = 0;
  if (m->encoding) operands = plumb_dequantized_rows(m) * t->nc;
  else if (unpacks_b(m)) operands = plumb_unpacked_size(m);
  else if (m->gather.ptr) operands = plumb_padding_scratch_size(m);
  else if (balances(m)) operands = plumb_fast_product_scratch(m);
  operands = (operands + PLUMB_PANEL - 1) / PLUMB_PANEL * PLUMB_PANEL;
  int64_t live_panels = plumb_dim_is(t->kc_blocks, 1) ? 1 : t->mc_panels;
  if (balances(m)) live_panels = t->mc_panels + 1;  // It needs a spare row.
  if (k->facts.is_microcontroller && m->has_register_epilogue) live_panels = 0;
  int64_t total = operands + live_panels * t->mr * t->nc;
  if (transposes) {
    m->transposed = (plumb_transposed_block){.step = k->e.body.root,
                                             .lanes = t->lanes,
                                             .type = m->acc_type,
                                             .values = acc_at(m, k->scratch, index_of(m, total)),
                                             .max_rows = t->mc_panels * t->mr,
                                             .pitch = t->nc,
                                             .row_axes = m->m_axes};
    total += plumb_transposed_block_size(&m->transposed);
  }
  k->call.scratch = plumb_dim_of(k->b, total * (int64_t)plumb_type_size(m->acc_type));
  m->partials_base = acc_at(m, k->scratch, index_of(m, operands));
}

matmul plumb_plan_matmul(plumb_cpu_kernel *kernel, bool is_fast_product) {
  plumb_builder *b = kernel->b;
  MlirOperation op = plumb_root_of(&kernel->e.body)->op;
  int batch_rank = (int)plumb_get_batch(op), n_axis = kernel->e.body.space.rank - 1;
  matmul m = {.kernel = kernel,
              .c = kernel->c,
              .batch_axes = plumb_axis_range(0, batch_rank),
              .m_axes = plumb_axis_range(batch_rank, n_axis),
              .n_axis = n_axis};
  read_types(&m, op, is_fast_product);
  if (plumb_maker_of(b, plumb_operand(op, 0)) == PLUMB_OP_GATHER) {
    m.gather = plumb_producer(plumb_operand(op, 0));
    plumb_read_padded_windows(&m);
  } else {
    m.a_base = plumb_read_matmul_operand(kernel, 0, &m.a);
  }
  m.b_base = plumb_read_matmul_operand(kernel, 1, &m.b);
  // B's batch strides count elements, or bytes if it is encoded. They are converted to the unit of
  // `b_lane_type`: k-groups, or 32-bit words of an encoded matrix.
  int in_lane = m.encoding ? PLUMB_LANE_BYTES : m.kr;
  for (int i = 0; i < batch_rank; i++) m.b.strides[i] = plumb_dim_ceil_div(m.b.strides[i], in_lane);

  plumb_matmul_sizes sizes = sizes_of(&m);
  if (balances(&m))
    sizes.balanced_block = plumb_balanced_block(b, plumb_operand(op, PLUMB_BALANCED_LHS));
  if (m.has_scaled_blocks)
    sizes.scaled_block = plumb_dim_value(sizes.k.shape.dims[sizes.k.shape.rank - 1]);
  m.tiling = plumb_choose_tiling(&sizes, m.microkernel, kernel->facts);
  // A panel of B spans all of K, but a dequantised one in scratch spans a single KC block.
  plumb_dim k_steps = plumb_shape_count(&b->symbols, &sizes.k.shape);
  m.b_panel_stride = plumb_dim_times(
      m.encoding ? plumb_dim_of(b, plumb_dequantized_rows(&m)) : k_steps, PLUMB_PANEL);
  m.has_register_epilogue = !sizes.transposes && plumb_suits_register_epilogue(&m);
  claim_scratch(&m, sizes.transposes);
  plumb_dim tasks = plumb_dim_mul(sizes.batch, plumb_dim_mul(m.tiling.m_blocks, m.tiling.n_blocks));
  if (balances(&m)) tasks = plumb_dim_mul(tasks, plumb_fast_product_pays(sizes.m));
  plumb_set_task_count(kernel, tasks);
  return m;
}
