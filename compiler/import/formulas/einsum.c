#include "import/formulas/einsum.h"

#include <string.h>

#include "import/formulas/axes.h"
#include "ir/shape/checks.h"

// A tensor with a label for each axis. The axes under an ellipsis get small numbers as labels,
// which end at PLUMB_RANK_LIMIT. That aligns them from the right, and sorts them before any letter.
typedef struct term {
  MlirValue x;
  const char *labels;
} term;

static bool is_letter(char c) { return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z'); }
static int length(const char *labels) { return (int)strlen(labels); }
static int position(const char *labels, char label) {
  return (int)(strchr(labels, label) - labels);
}

static const char *joined(plumb_builder *b, const char *first, const char *second) {
  return plumb_format(b->arena, "%s%s", first, second);
}

// Those of `labels` that are in `others`, or those that are not; each once.
static const char *filtered(plumb_builder *b, const char *labels, const char *others, bool inside) {
  char *kept = PLUMB_NEW(b->arena, char, strlen(labels) + 1), *end = kept;
  for (; *labels; labels++)
    if ((strchr(others, *labels) != NULL) == inside && !strchr(kept, *labels)) *end++ = *labels;
  return kept;
}

// The labels in `text`, with an ellipsis standing for `hidden` axes.
static const char *read_labels(plumb_builder *b, const char *text, int hidden) {
  plumb_text labels = {b->arena};
  const char *ellipsis = strstr(text, "...");
  for (; *text; text++) {
    if (text == ellipsis) {
      for (int i = hidden; i > 0; i--) plumb_print(&labels, "%c", PLUMB_RANK_LIMIT + 1 - i);
      text += 2;
    } else if (is_letter(*text)) {
      plumb_append(&labels, text, 1);
    } else {
      plumb_refuse(b, "the equation has a term that is not letters with at most one ellipsis");
    }
  }
  return plumb_string(&labels);
}

// Axes with one label become their diagonal.
static term read_term(plumb_builder *b, const char *text, MlirValue x) {
  int rank = plumb_rank_of(b, x);
  const char *labels = read_labels(b, text, rank - length(read_labels(b, text, 0)));
  if (length(labels) != rank)
    plumb_refuse(b, "the term '%s' does not fit an operand of rank %d", text, rank);
  const char *distinct = filtered(b, labels, "", false);
  plumb_view whole = plumb_whole_view(b, x), view = {{length(distinct)}, .offset = whole.offset};
  for (int axis = 0; axis < rank; axis++) {
    int to = position(distinct, labels[axis]);
    if (!view.strides[to]) {
      view.shape.dims[to] = whole.shape.dims[axis];
      view.strides[to] = plumb_dim_of(b, 0);
    }
    plumb_require_equal(b, whole.shape.dims[axis], view.shape.dims[to], "a repeated dimension");
    view.strides[to] = plumb_dim_add(view.strides[to], whole.strides[axis]);
  }
  return (term){plumb_apply_view(b, x, &view), distinct};
}

// `text` is NULL if the equation leaves the result out. `all` has the labels of all the operands.
static const char *result_labels(plumb_builder *b, const char *text, const char *equation,
                                 const char *all) {
  int hidden = 0;
  while (hidden < PLUMB_RANK_LIMIT && strchr(all, PLUMB_RANK_LIMIT - hidden)) hidden++;
  plumb_text implied = {b->arena};
  plumb_print(&implied, "...");
  for (int c = 'A'; c <= 'z'; c++)
    if (is_letter((char)c) && strchr(all, c) && strchr(equation, c) == strrchr(equation, c))
      plumb_print(&implied, "%c", c);
  const char *labels = read_labels(b, text ? text : plumb_string(&implied), hidden);
  if (strcmp(labels, filtered(b, labels, all, true)) != 0)
    plumb_refuse(b, "the result of the equation repeats a letter, or has one that no operand has");
  return labels;
}

// With its axes in the order of `labels`, and summed over any others.
static MlirValue arranged(plumb_builder *b, term t, const char *labels) {
  const char *all = joined(b, labels, filtered(b, t.labels, labels, false));
  int order[PLUMB_RANK_LIMIT];
  for (int i = 0; all[i]; i++) order[i] = position(t.labels, all[i]);
  MlirValue x = plumb_transpose(b, t.x, order);
  plumb_axes summed = plumb_axis_range(length(labels), length(all));
  return summed ? plumb_reduce_away(b, PLUMB_ADD, x, summed) : x;
}

static term stretched(plumb_builder *b, term t, term other) {
  plumb_shape shape = *plumb_shape_of(b, t.x);
  for (int axis = 0; axis < shape.rank; axis++)
    if (strchr(other.labels, t.labels[axis]))
      shape.dims[axis] = plumb_require_broadcast(
          b, shape.dims[axis], plumb_size_of(b, other.x, position(other.labels, t.labels[axis])));
  return (term){plumb_broadcast(b, t.x, &shape), t.labels};
}

// Multiplies two terms, and sums over every label that is not `needed`.
static term contract_pair(plumb_builder *b, term left, term right, const char *needed) {
  left = stretched(b, left, right);
  right = stretched(b, right, left);
  const char *shared = filtered(b, left.labels, right.labels, true);
  const char *batch = filtered(b, shared, needed, true),
             *contracted = filtered(b, shared, needed, false);
  const char *rows = filtered(b, filtered(b, left.labels, needed, true), shared, false);
  const char *columns = filtered(b, filtered(b, right.labels, needed, true), shared, false);
  const char *outer = joined(b, batch, rows), *labels = joined(b, outer, columns);
  MlirValue lhs = arranged(b, left, joined(b, outer, contracted));
  MlirValue rhs = arranged(b, right, joined(b, joined(b, batch, contracted), columns));
  const plumb_dim *sizes = plumb_shape_of(b, rhs)->dims + length(shared);
  if (!*contracted) {
    lhs = plumb_insert_axes(b, lhs, length(outer), length(columns));
    return (term){plumb_mul(b, lhs, plumb_insert_axes(b, rhs, length(batch), length(rows))),
                  labels};
  }
  rhs = plumb_merge_axes(b, rhs, length(shared), plumb_rank_of(b, rhs));
  MlirValue y = plumb_contract(b, lhs, rhs, length(batch), length(contracted));
  return (term){plumb_reshape_axes(b, y, length(outer), length(outer) + 1, length(columns), sizes),
                labels};
}

// Entry i has the labels of term i and of all that follow it.
static const char **labels_from(plumb_builder *b, const term *terms, size_t count) {
  const char **later = PLUMB_NEW(b->arena, const char *, count + 1);
  later[count] = "";
  for (size_t i = count; i--;)
    later[i] = joined(b, later[i + 1], filtered(b, terms[i].labels, later[i + 1], false));
  return later;
}

MlirValue plumb_einsum(plumb_builder *b, const char *equation, size_t count,
                       const MlirValue *operands) {
  char *text = PLUMB_NEW(b->arena, char, strlen(equation) + 1), *end = text;
  for (const char *c = equation; *c; c++)
    if (*c != ' ') *end++ = *c;
  char *arrow = strstr(text, "->");
  if (arrow) *arrow = 0;
  term *terms = PLUMB_NEW(b->arena, term, count);
  for (size_t i = 0; i < count; i++) {
    end = text + strcspn(text, ",");
    if ((*end == ',') != (i + 1 < count))
      plumb_refuse(b, "the equation does not have one term for each of the %zu operands", count);
    *end = 0;
    terms[i] = read_term(b, text, operands[i]);
    text = end + 1;
  }
  const char **later = labels_from(b, terms, count);
  const char *result = result_labels(b, arrow ? arrow + 2 : NULL, equation, later[0]);
  term total = terms[0];
  for (size_t i = 1; i < count; i++)
    total = contract_pair(b, total, terms[i], joined(b, result, later[i + 1]));
  return arranged(b, total, result);
}
