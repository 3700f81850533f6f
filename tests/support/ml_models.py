"""Models of the operators of ai.onnx.ml, and random forests in both of their forms."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import onnx
from onnx.numpy_helper import from_array

from helpers import Array, Model, from_nodes

MODES = [f"BRANCH_{mode}" for mode in ("LEQ", "LT", "GTE", "GT", "EQ", "NEQ", "MEMBER")]
# Features and thresholds both come from here, so that every test meets its boundary.
TINY = np.finfo(np.float32).smallest_subnormal
VALUES = np.array(
    [-np.inf, -2, -1, -TINY, -0.0, 0, TINY, 0.1, 1, 1 + 2**-23, 3, np.inf], np.float32
)
FEATURES = 5


def ml(op: str, inputs: str, outputs: str, **attributes: Any) -> onnx.NodeProto:
    return onnx.helper.make_node(
        op, inputs.split(), outputs.split(), domain="ai.onnx.ml", **attributes
    )


def ml_model(nodes: Sequence[onnx.NodeProto], inputs: Mapping[str, Array], **weights: Any) -> Model:
    """The inputs have any number of rows. A value is a result unless its name begins with `_`."""
    results = [name for node in nodes for name in node.output if name[0] != "_"]
    shapes: dict[str, list[int | str]] = {
        name: ["n", *x.shape[1:]] for name, x in inputs.items() if x.ndim > 1
    }
    model = from_nodes(nodes, inputs, results, weights, shapes=shapes)
    is_newest = any(node.op_type == "TreeEnsemble" for node in nodes)
    for imported in model.opset_import:
        if imported.domain:
            imported.version = 5 if is_newest else 4
    for output in model.graph.output:
        output.ClearField("type")
    del model.graph.value_info[:]
    return model


def boundary_rows(count: int, dtype: Any = np.float32) -> Array:
    return np.random.default_rng(count).choice([*VALUES, np.nan], (count, FEATURES)).astype(dtype)


@dataclass
class Node:
    tree: int
    mode: str = "LEAF"
    feature: int = 0
    values: list[float] = field(default_factory=lambda: [0.0])
    missing: int = 0
    children: tuple[int, int] = (0, 0)  # Positions in the forest, if true and if false.
    weights: dict[int, float] = field(default_factory=dict)


def random_forest(
    depths: Sequence[int],
    targets: Sequence[Sequence[int]],
    *,
    modes: Sequence[str] = MODES[:6],
    each: int | None = None,
    low: float = -1,
) -> list[Node]:
    """The trees take turns with `targets`. A leaf has weights for all or `each` of its tree's."""
    rng = np.random.default_rng(len(depths))
    forest: list[Node] = []

    def grow(tree: int, depth: int) -> int:
        position, node = len(forest), Node(tree)
        forest.append(node)
        if depth <= 0:
            own = rng.permutation(targets[tree % len(targets)])[:each]
            node.weights = {int(t): rng.uniform(low, 1) / len(depths) for t in own}
            return position
        node.mode = modes[int(rng.integers(len(modes)))]
        node.feature, node.missing = int(rng.integers(FEATURES)), int(rng.integers(2))
        node.values = [float(rng.choice(VALUES))]
        if node.mode == "BRANCH_MEMBER":
            # ONNX Runtime takes only sets of integers, and the reference ends a set at a zero.
            node.values = rng.permutation([-2.0, -1.0, 1.0, 2.0, 3.0, 4.0])[:4].tolist()
        below = rng.permutation([depth - 1, int(rng.integers(min(depth, 4)))])
        node.children = (grow(tree, below[0]), grow(tree, below[1]))
        return position

    for tree, depth in enumerate(depths):
        grow(tree, depth)
    return forest


def by_ids(forest: Sequence[Node], prefix: str) -> dict[str, Any]:
    """The attributes of a TreeEnsembleRegressor, or with the prefix "class" of a classifier."""
    weights = [(n.tree, i, *w) for i, n in enumerate(forest) for w in sorted(n.weights.items())]
    names = [f"{prefix}_{name}" for name in ("treeids", "nodeids", "ids", "weights")]
    return {
        "nodes_treeids": [n.tree for n in forest],
        "nodes_nodeids": list(range(len(forest))),
        "nodes_modes": [n.mode for n in forest],
        "nodes_featureids": [n.feature for n in forest],
        "nodes_values": [n.values[0] for n in forest],
        "nodes_missing_value_tracks_true": [n.missing for n in forest],
        "nodes_truenodeids": [n.children[0] for n in forest],
        "nodes_falsenodeids": [n.children[1] for n in forest],
        **dict(zip(names, map(list, zip(*weights, strict=True)), strict=True)),
    }


def by_positions(forest: Sequence[Node], dtype: Any = np.float32) -> dict[str, Any]:
    """The attributes of a TreeEnsemble, whose leaves have one weight each."""
    splits, leaves = [n for n in forest if not n.weights], [n for n in forest if n.weights]
    place = {id(n): i for nodes in (splits, leaves) for i, n in enumerate(nodes)}
    roots = {n.tree: place[id(n)] for n in reversed(splits)}
    members = [v for n in splits if n.mode == "BRANCH_MEMBER" for v in [*n.values, np.nan]]
    attributes = {
        "tree_roots": sorted(roots.values()),
        "nodes_modes": from_array(np.array([MODES.index(n.mode) for n in splits], np.uint8)),
        "nodes_featureids": [n.feature for n in splits],
        "nodes_splits": from_array(np.array([n.values[0] for n in splits], dtype)),
        "nodes_missing_value_tracks_true": [n.missing for n in splits],
        "membership_values": from_array(np.array(members, dtype)) if members else None,
        "leaf_targetids": [min(n.weights) for n in leaves],
        "leaf_weights": from_array(np.array([min(n.weights.values()) for n in leaves], dtype)),
    }
    for k, side in enumerate(("true", "false")):
        children = [forest[n.children[k]] for n in splits]
        attributes[f"nodes_{side}nodeids"] = [place[id(child)] for child in children]
        attributes[f"nodes_{side}leafs"] = [len(child.weights) for child in children]
    return attributes
