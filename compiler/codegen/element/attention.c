#include "codegen/element/attention.h"

#include <math.h>

#include "codegen/element/apply.h"

static plumb_access access_of(plumb_builder *b, MlirOperation op, plumb_type type) {
  return (plumb_access){
      .pointer = (int)plumb_get_pointer(op), .type = type, .view = plumb_get_view(b, op)};
}

plumb_flash plumb_read_flash(plumb_emitter *e) {
  plumb_builder *b = e->body.b;
  MlirOperation store = e->body.store_op;
  plumb_flash f = {.e = e, .op = plumb_read_attention(b, plumb_producer(plumb_operand(store, 0)))};
  const MlirValue *x = f.op.operands;
  f.result = access_of(b, store, f.op.type);
  for (int i = 0; i < PLUMB_ATTENTION_OPERANDS; i++)
    if (x[i].ptr && i != PLUMB_MASK && i != PLUMB_BIAS)
      f.operands[i] = access_of(b, plumb_producer(x[i]), plumb_type_of(b, x[i]));
  f.has_bounds = x[PLUMB_KEYS_BEGIN].ptr;

  int steps[2];
  e->body = plumb_read_values(b, 2, &x[PLUMB_MASK], steps);
  plumb_number number;
  f.mask_step = plumb_known_splat(b, x[PLUMB_MASK], &number) && number.integer ? -1 : steps[0];
  f.bias_step = plumb_known_splat(b, x[PLUMB_BIAS], &number) && number.real == 0 ? -1 : steps[1];

  const plumb_shape *scores = &e->body.space;
  f.key_axis = scores->rank - 1;
  f.query_axis = scores->rank - 2;
  f.group_axis = scores->rank - 3;
  f.batch = plumb_count_along(&e->body, plumb_axis_range(0, f.group_axis));
  f.group = scores->dims[f.group_axis];
  f.queries = scores->dims[f.query_axis];
  f.keys = scores->dims[f.key_axis];
  f.head_size = plumb_size_of(b, x[PLUMB_KEY], -1);
  f.value_size = plumb_size_of(b, x[PLUMB_VALUE], -1);
  return f;
}

MlirValue plumb_flash_head(const plumb_flash *f, const plumb_access *access, MlirValue batch) {
  return plumb_flat_offset(f->e, &access->view, plumb_axis_range(0, f->group_axis), batch);
}

MlirValue plumb_flash_move(const plumb_flash *f, const plumb_access *access, MlirValue offset,
                           int axis, MlirValue distance) {
  plumb_code *c = &f->e->code;
  plumb_dim stride = access->view.strides[axis < 0 ? axis + access->view.shape.rank : axis];
  return plumb_code_add(c, offset, plumb_code_mul(c, distance, f->e->dim(f->e, stride)));
}

MlirValue plumb_flash_row(const plumb_flash *f, const plumb_access *access, MlirValue batch,
                          MlirValue head, MlirValue query) {
  MlirValue offset = plumb_flash_head(f, access, batch);
  offset = plumb_flash_move(f, access, offset, f->group_axis, head);
  return plumb_flash_move(f, access, offset, f->query_axis, query);
}

MlirValue plumb_flash_load(const plumb_flash *f, const plumb_access *access, plumb_lanes lanes) {
  return plumb_to_working(&f->e->code, access->type, f->e->load(f->e, access, lanes));
}

void plumb_flash_store(const plumb_flash *f, plumb_lanes lanes, MlirValue x) {
  f->e->store(f->e, &f->result, lanes, plumb_to_stored(&f->e->code, f->result.type, x));
}

plumb_point plumb_flash_point(const plumb_flash *f, MlirValue batch, MlirValue head,
                              MlirValue query) {
  plumb_point p = plumb_origin_point(f->e);
  p = plumb_advance_flat(f->e, &p, plumb_axis_range(0, f->group_axis), batch);
  p = plumb_advance(f->e, &p, f->group_axis, head);
  return plumb_advance(f->e, &p, f->query_axis, query);
}

void plumb_flash_widen_range(const plumb_flash *f, MlirValue batch, MlirValue head, MlirValue query,
                             MlirValue range[2]) {
  plumb_emitter *e = f->e;
  plumb_code *c = &e->code;
  for (int side = 0; side < 2; side++) {
    const plumb_access *access = &f->operands[PLUMB_KEYS_BEGIN + side];
    MlirValue offset = plumb_flash_row(f, access, batch, head, query);
    MlirValue bound = e->load(e, access, (plumb_lanes){offset, plumb_dim_of(e->body.b, 0)});
    bound = plumb_code_min(c, bound, e->number(e, f->keys));
    bound = plumb_code_max(c, bound, plumb_code_integer(c, plumb_code_element(bound), 0));
    bound = plumb_code_convert(c, "arith.trunci", bound, plumb_code_index_type(c));
    range[side] = side ? plumb_code_max(c, range[1], bound) : plumb_code_min(c, range[0], bound);
  }
}

void plumb_flash_narrow_range(const plumb_flash *f, MlirValue batch, MlirValue range[2]) {
  plumb_code *c = &f->e->code;
  MlirValue zero = plumb_code_index(c, 0), seen[2] = {f->e->dim(f->e, f->keys), zero};
  MlirValue count = f->e->dim(f->e, plumb_dim_mul(f->group, f->queries));
  plumb_scope rows = plumb_code_for(c, zero, count, plumb_code_index(c, 1), 2, seen);
  MlirValue query = rows.index, head = plumb_split_index(f->e, &query, f->group);
  plumb_flash_widen_range(f, batch, head, query, seen);
  plumb_code_end(c, &rows);
  range[0] = plumb_code_max(c, range[0], seen[0]);
  range[1] = plumb_code_min(c, range[1], seen[1]);
}

enum { BEGIN, END, IS_DONE };

plumb_scope plumb_flash_begin_attempts(const plumb_flash *f,
                                       MlirValue state[PLUMB_ATTEMPT_VALUES]) {
  plumb_code *c = &f->e->code;
  MlirValue no = plumb_code_integer(c, plumb_working_type(c, PLUMB_BOOL), 0);
  state[IS_DONE] = no;
  plumb_scope attempts = plumb_code_while(c, PLUMB_ATTEMPT_VALUES, state);
  plumb_code_do(c, &attempts, plumb_code_equal(c, state[IS_DONE], no));
  return attempts;
}

void plumb_flash_end_attempts(const plumb_flash *f, plumb_scope *attempts, MlirValue may_skip) {
  plumb_code *c = &f->e->code;
  MlirValue *state = attempts->values, keys = f->e->dim(f->e, f->keys);
  MlirValue had_all = plumb_code_equal(c, plumb_code_sub(c, state[END], state[BEGIN]), keys);
  state[IS_DONE] = plumb_code_binary(c, "arith.ori", may_skip, had_all);
  state[BEGIN] = plumb_code_index(c, 0);
  state[END] = keys;
  plumb_code_end(c, attempts);
}

void plumb_flash_split_range(const plumb_flash *f, MlirValue split, MlirValue range[2]) {
  plumb_code *c = &f->e->code;
  MlirValue length = f->e->dim(f->e, plumb_split_length(f->e->body.b, &f->op));
  MlirValue keys = f->e->dim(f->e, f->keys);
  range[0] = plumb_code_mul(c, split, length);
  range[1] = plumb_code_min(c, plumb_code_add(c, range[0], length), keys);
}

MlirValue plumb_flash_real(const plumb_flash *f, double value) {
  return plumb_code_real(&f->e->code, plumb_working_type(&f->e->code, PLUMB_F32), value);
}

MlirValue plumb_flash_score(const plumb_flash *f, MlirValue dot) {
  plumb_code *c = &f->e->code;
  MlirValue score = plumb_code_mul(c, dot, plumb_flash_real(f, f->op.scale));
  if (f->op.softcap == 0) return score;
  score = plumb_apply(c, PLUMB_TANH, PLUMB_F32, PLUMB_F32, &score);
  return plumb_code_mul(c, score, plumb_flash_real(f, f->op.softcap));
}

MlirValue plumb_flash_logit(const plumb_flash *f, MlirValue score, MlirValue mask, MlirValue bias) {
  plumb_code *c = &f->e->code;
  if (mask.ptr) score = plumb_code_select(c, mask, score, plumb_flash_real(f, 0));
  return bias.ptr ? plumb_code_add(c, score, bias) : score;
}

MlirValue plumb_flash_max(const plumb_flash *f, MlirValue max, MlirValue logit) {
  plumb_code *c = &f->e->code;
  return plumb_code_select(c, plumb_code_less(c, max, logit), logit, max);
}

MlirValue plumb_flash_shift(const plumb_flash *f, MlirValue max) {
  plumb_code *c = &f->e->code;
  MlirValue is_masked = plumb_code_equal(c, max, plumb_flash_real(f, -INFINITY));
  return plumb_code_select(c, is_masked, plumb_flash_real(f, 0), max);
}

MlirValue plumb_flash_exp(const plumb_flash *f, MlirValue x, MlirValue shift) {
  return plumb_apply_exp_of_nonpositive(&f->e->code, plumb_code_sub(&f->e->code, x, shift));
}

MlirValue plumb_flash_may_skip(const plumb_flash *f, MlirValue max) {
  return plumb_code_less(&f->e->code, plumb_flash_real(f, PLUMB_VISIBLE_LOGIT), max);
}

// A masked row has a sum of 0 and an accumulator of 0, whose quotient is the NaN of a plain
// softmax.
MlirValue plumb_flash_normalize(const plumb_flash *f, MlirValue acc, MlirValue sum) {
  plumb_code *c = &f->e->code;
  MlirValue zero = plumb_flash_real(f, 0), one = plumb_flash_real(f, 1);
  MlirValue gives_zero = plumb_code_equal(c, sum, zero);
  if (f->op.zeroed_rows == PLUMB_ZERO_NO_ROWS) {
    MlirValue keys = f->e->dim(f->e, f->keys);
    gives_zero = plumb_code_equal(c, keys, plumb_code_index(c, 0));
  }
  MlirValue divisor = plumb_code_select(c, gives_zero, one, sum);
  MlirValue y = plumb_code_mul(c, acc, plumb_code_binary(c, "arith.divf", one, divisor));
  if (f->op.zeroed_rows != PLUMB_ZERO_NAN_ROWS) return y;
  return plumb_code_select(c, plumb_code_equal(c, sum, sum), y, zero);
}
