// cp.async. The bytes move at once, but until its thread has waited for the copy, any access to
// them is a race. After that they count as written by that thread.
#include "addresses.h"
#include "forms.h"

static void start_copy(warp *w, const instruction *in, uint32_t mask) {
  row size;  // Of the source; zeros follow it.
  uint32_t reading = 0;
  EVERY_LANE(lane) size[lane] = (*operand(w, in, in->operands - 1))[lane];
  LANES_IN(lane, mask) {
    if (size[lane] > in->bytes)
      fault(w, in, lane, ERROR_LAUNCH_FAILED, "cp.async of %u bytes from a source of %u", in->bytes,
            size[lane]);
    reading |= (uint32_t)(size[lane] > 0) << lane;
  }
  places to, from;
  locate(w, in, mask, &(request){"cp.async", SHARED, 0, in->offset[0], in->bytes}, &to);
  locate(w, in, reading, &(request){"cp.async", GLOBAL, 1, in->offset[1], in->bytes, size}, &from);
  note_access(w, in, START_COPY, mask, to.offset, in->bytes, 0);
  LANES_IN(lane, mask) {
    if (size[lane] == 16) memcpy(to.at[lane], from.at[lane], 16);
    else memcpy(memset(to.at[lane], 0, in->bytes), from.at[lane], size[lane]);
  }
  async_copy copy = {mask, in->bytes};
  memcpy(copy.offset, to.offset, sizeof(row));
  memcpy(copy.group, w->committed, sizeof(row));
  APPEND(w->copies, copy);
}

void finish_copies(warp *w, uint32_t mask, int32_t pending) {
  uint32_t kept = 0;
  EACH(copy, w->copies) {
    uint32_t done = 0;
    EVERY_LANE(lane)
      done |= (uint32_t)((int32_t)(w->committed[lane] - copy->group[lane]) > pending) << lane;
    done &= mask & copy->mask;
    if (done) note_access(w, NULL, FINISH_COPY, done, copy->offset, copy->bytes, 0);
    copy->mask &= ~done;
    if (copy->mask) w->copies.items[kept++] = *copy;
  }
  w->copies.count = kept;
}

static void commit(warp *w, const instruction *in, uint32_t mask) {
  (void)in;
  EVERY_LANE(lane) w->committed[lane] += mask >> lane & 1;
}

static void wait_for_copies(warp *w, const instruction *in, uint32_t mask) {
  finish_copies(w, mask, in->operands ? (int32_t)(*operand(w, in, 0))[0] : -1);
}

const form copy_forms[] = {
    {"cp.async.ca|cg.shared|shared::cta.global.?L2::64B|L2::128B|L2::256B", "mmn?S",
     .run = start_copy, .architecture = 80},
    {"cp.async.commit_group", "", .run = commit, .architecture = 80},
    {"cp.async.wait_group", "S", .run = wait_for_copies, .architecture = 80},
    {"cp.async.wait_all", "", .run = wait_for_copies, .architecture = 80},
    {0},
};
