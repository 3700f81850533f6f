// layout.c: packs a routine's arena by offset. Each temporary, and the scratch of each launch, is a
// block that is live from the first instruction that uses it to the last.
#include "module/header.h"
#include "object/packing.h"
#include "object/standalone.h"
#include "program/opcodes.h"
#include "support/heap.h"

typedef struct layout {
  plumb_builder *b;
  plumb_routine *routine;
  const plumb_range *ranges;  // Of the registers.
  plumb_block *buffers;       // They are followed by the blocks of scratch.
  plumb_block *scratch;
} layout;

// The first value whose size varies, in the source's terms if the value table has them.
static const char *varying_size(plumb_builder *b, const plumb_routine *r) {
  const plumb_module_program *p = r->program;
  for (size_t i = 0; p->provenance && i < p->launch_count; i++)
    for (size_t j = 0; p->provenance[i].node_count && j < p->launches[i].binding_count; j++) {
      const plumb_module_value *value = &p->provenance[i].values[j];
      for (size_t k = 0; k < value->rank; k++)
        if (!r->constants[value->shape[k]])
          return plumb_format(b->arena, "the shape %s at node '%s'", value->shape_text,
                              p->provenance[i].nodes[0]);
    }
  return "the size of a temporary";
}

// Notes that instruction `at` uses the first `bytes` of a block.
static void use(const layout *l, plumb_block *block, size_t at, int64_t bytes) {
  if (bytes == INT64_MAX) plumb_refuse_varying_size(l->b, varying_size(l->b, l->routine));
  if (bytes <= 0) return;
  uint64_t size = plumb_heap_round((uint64_t)bytes, l->routine->alignment);
  if (!block->size) block->first = at;
  block->last = at;
  if (size > block->size) block->size = size;
}

static void use_buffer(const layout *l, uint32_t index, size_t at, int64_t bytes) {
  if (l->routine->program->buffers[index].kind == PLUMB_BUFFER_ARENA)
    use(l, &l->buffers[index], at, bytes);
}

// A block that is used both inside a loop and outside it must last through all its trips.
static void extend_over_loop(const layout *l, size_t first, size_t last) {
  for (plumb_block *block = l->buffers; block < l->scratch; block++) {
    if (block->first < first && first <= block->last && block->last < last) block->last = last;
    if (first < block->first && block->first <= last && last < block->last) block->first = first;
  }
}

static void find_live_ranges(const layout *l) {
  const plumb_module_program *p = l->routine->program;
  for (size_t at = 0; at < p->instruction_count; at++) {
    const plumb_instruction *i = &p->instructions[at];
    if (i->opcode == PLUMB_DO_READ) use_buffer(l, i->b, at, sizeof(int64_t));
    if (i->opcode == PLUMB_DO_ASSERT) use_buffer(l, i->a, at, sizeof(int64_t));
    if (i->opcode != PLUMB_DO_LAUNCH) continue;
    const plumb_module_launch *launch = &p->launches[i->a];
    use(l, &l->scratch[i->a], at, l->ranges[launch->scratch].high);
    for (size_t k = 0; k < launch->binding_count; k++)
      use_buffer(l, launch->bindings[k].buffer, at, l->ranges[launch->bindings[k].end].high);
  }
  for (size_t at = 0; at < p->instruction_count; at++)
    if (p->instructions[at].opcode == PLUMB_DO_JUMP && p->instructions[at].a <= at)
      extend_over_loop(l, p->instructions[at].a, at);
  // A variable's next value is copied to the state when the run has ended.
  for (size_t i = 0; i < p->buffer_count; i++) {
    if (p->buffers[i].kind != PLUMB_BUFFER_NEXT_STATE) continue;
    use(l, &l->buffers[i], 0, (int64_t)l->routine->state->sizes[p->buffers[i].index]);
    l->buffers[i].last = p->instruction_count;
  }
}

void plumb_lay_out_arena(plumb_builder *b, plumb_routine *r) {
  const plumb_module_program *p = r->program;
  size_t count = p->buffer_count + p->launch_count;
  plumb_block *blocks = PLUMB_NEW(b->arena, plumb_block, count);
  find_live_ranges(
      &(layout){b, r, plumb_bound_registers(b->arena, r), blocks, blocks + p->buffer_count});
  uint64_t size = plumb_pack_blocks(b->arena, blocks, count);
  r->offsets = PLUMB_NEW(b->arena, uint64_t, count);
  r->scratch_offsets = r->offsets + p->buffer_count;
  for (size_t i = 0; i < count; i++) r->offsets[i] = blocks[i].offset;
  uint64_t failure = p->message_count ? PLUMB_MESSAGE_VALUES * sizeof(int64_t) : 0;
  r->arena_size = (size > failure ? size : failure) + r->alignment;
}
