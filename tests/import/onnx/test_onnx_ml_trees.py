"""The tree ensembles of ai.onnx.ml."""

import numpy as np
import pytest
from ml_models import (
    FEATURES,
    MODES,
    Node,
    boundary_rows,
    by_ids,
    by_positions,
    ml,
    ml_model,
    random_forest,
)
from onnx.numpy_helper import from_array

from helpers import assert_close, onnx_reference

X = boundary_rows(150)
HOST = ["--cpu=host"]


def check(plumb, nodes, x=X, **options):
    plumb.check(ml_model(nodes, {"x": x}), [x], [x[:1]], flags=HOST, **options)


def regressor(output, forest, targets=1, **attributes):
    attributes = by_ids(forest, "target") | attributes
    return ml("TreeEnsembleRegressor", "x", output, n_targets=targets, **attributes)


def classifier(name, forest, labels, **attributes):
    attributes = by_ids(forest, "class") | {"classlabels_int64s": labels} | attributes
    return ml("TreeEnsembleClassifier", "x", f"{name} {name}_scores", **attributes)


def test_each_mode_at_its_boundaries_and_on_missing_values(plumb):
    forests = {mode: random_forest([1] * 40, [[0]], modes=[mode]) for mode in MODES[:6]}
    check(plumb, [regressor(mode, forest) for mode, forest in forests.items()])


@pytest.mark.parametrize("how", ["SUM", "AVERAGE", "MIN", "MAX"])
def test_aggregates_where_some_targets_get_no_weight(plumb, how):
    shared = random_forest([2, 0, 3], [range(4)], each=2)
    boosted = random_forest([2] * 7, [[0], [1], [3]])
    # ONNX Runtime leaves out the base value of a target that gets no weight, so those are zero.
    nodes = [
        regressor("a", shared, 4, aggregate_function=how),
        regressor("b", boosted, 4, aggregate_function=how, base_values=[1.0, 2.0, 0.0, 4.0]),
    ]
    check(plumb, nodes)


def test_trees_of_very_different_depths(plumb):
    forest = random_forest([0, 2, 60, 3] + [12] * 15 + [9] * 17, [[0]], modes=MODES[:4])
    check(plumb, [regressor("y", forest)])


def test_forest_of_leaves_alone_and_no_rows(plumb):
    model = ml_model([regressor("y", random_forest([0, 0], [[0]]))], {"x": X})
    module = plumb.check(model, [X], flags=HOST)
    assert plumb.run(module, [X[:0]])[0].shape == (0, 1)


def test_integer_features(plumb):
    x = np.random.default_rng(0).integers(-3, 4, (50, FEATURES))
    check(plumb, [classifier("y", random_forest([3] * 3, [range(3)]), [4, 5, 6])], x)


def test_double_thresholds_tell_apart_what_floats_cannot(plumb):
    forest = random_forest([3] * 10, [[0]])
    attributes = by_ids(forest, "target")
    doubles = {
        "nodes_values_as_tensor": from_array(np.array(attributes["nodes_values"]) + 1e-12),
        "target_weights_as_tensor": from_array(np.array(attributes["target_weights"])),
        "base_values_as_tensor": from_array(np.array([0.25])),
    }
    node = regressor("y", forest, nodes_values=None, target_weights=None, **doubles)
    x = X + np.random.default_rng(0).choice([0, 1e-12, 2e-12], X.shape)
    check(plumb, [node], x)

    # Floats are compared with the thresholds as they are, and not with their roundings.
    (expected,) = plumb.evaluate(ml_model([node], {"x": x}), [X.astype(np.float64)], *HOST)
    assert_close(plumb.evaluate(ml_model([node], {"x": X}), [X], *HOST), [expected])


def test_transforms_of_several_classes(plumb):
    forest = random_forest([2] * 3, [range(4)], each=2, low=0)
    nodes = [
        classifier(how, forest, [7, -1, 2**40, 3], post_transform=how)
        for how in ("NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO")
    ]
    base = [0.1, 0.2, 0.15, 0.05]
    nodes += [classifier("p", forest, [1, 2, 3, 4], post_transform="PROBIT", base_values=base)]
    check(plumb, nodes, atol=1e-3)


def test_binary_conventions(plumb):
    votes, margins = random_forest([2] * 4, [[0]], low=0), random_forest([2] * 4, [[0]])
    nodes = [
        classifier("votes", votes, [3, 8]),
        classifier("margins", margins, [3, 8]),
        classifier("logistic", margins, [3, 8], post_transform="LOGISTIC", base_values=[0.1]),
        classifier("second", random_forest([2] * 4, [[1]]), [3, 8], post_transform="LOGISTIC"),
    ]
    check(plumb, nodes)


def test_binary_classifiers_that_onnx_runtime_gets_wrong(plumb):
    """It compares a margin with 0.5 if no weight is negative, and ignores one of two scores."""
    nodes = [
        classifier("a", random_forest([2] * 4, [[0]], low=0), [0, 1], post_transform="LOGISTIC"),
        classifier("b", random_forest([2] * 4, [[0, 1]], low=0), [3, 8]),
    ]
    check(plumb, nodes, np.nan_to_num(X), oracle=onnx_reference)


def test_first_of_classes_with_equal_votes_wins(plumb):
    """Classes 1 and 2 get the same weights in opposite orders, which in floats add up unequally."""
    weights = [1.0] + [2.0**-25] * 40
    forest = [
        Node(tree, weights={1: backwards, 2: forwards})
        for tree, (backwards, forwards) in enumerate(zip(weights, weights[::-1], strict=True))
    ]
    model = ml_model([classifier("y", forest, [0, 1, 2])], {"x": X})
    labels, scores = plumb.run(plumb.compile(model, *HOST), [X], results=2)
    assert (labels == 1).all()
    assert (scores[:, 1:] == np.float32(sum(weights))).all()


@pytest.mark.parametrize(("dtype", "targets"), [(np.float32, 3), (np.float64, 20)])
def test_ensemble_by_positions_with_sets(plumb, dtype, targets):
    forest = random_forest([1, 3, 2, 3], [range(targets)], modes=[*MODES, MODES[6]], each=1)
    attributes = by_positions(forest, dtype) | {"n_targets": targets}
    nodes = [
        ml("TreeEnsemble", "x", f"y{how}", aggregate_function=how, **attributes) for how in range(4)
    ]
    # ONNX Runtime truncates a feature before it looks in a set, and the reference's minimum of no
    # weights is the largest float.
    check(plumb, nodes[2:], np.trunc(np.nan_to_num(X).clip(-9, 9)).astype(dtype))
    check(plumb, nodes[:2], X.astype(dtype), oracle=onnx_reference)


def test_codes_of_the_transforms_are_those_of_the_specification(plumb):
    """ONNX Runtime takes 1 for the logistic function and 2 for the softmax."""
    attributes = by_positions(random_forest([2, 3], [range(3)], each=1)) | {"n_targets": 3}
    nodes = [ml("TreeEnsemble", "x", f"y{i}", post_transform=i, **attributes) for i in range(3)]
    raw, *transformed = plumb.run(plumb.compile(ml_model(nodes, {"x": X}), *HOST), [X], results=3)
    powers = np.exp(raw)
    assert_close(transformed, [powers / powers.sum(1, keepdims=True), powers / (1 + powers)])


def test_lone_target_is_transformed_and_an_unweighted_one_keeps_its_base(plumb):
    forest = random_forest([2, 3], [[0]])
    nodes = [
        regressor("raw", forest),
        regressor("squashed", forest, post_transform="LOGISTIC"),
        regressor("based", forest, 2, base_values=[0.0, 5.0]),
    ]
    raw, *others = plumb.run(plumb.compile(ml_model(nodes, {"x": X}), *HOST), [X], results=3)
    assert_close(others, [1 / (1 + np.exp(-raw)), np.hstack([raw, np.full_like(raw, 5)])])


def test_batch_of_several_blocks(plumb):
    forest = random_forest([2] * 3000, [[0]], modes=MODES[:1])
    model = ml_model([regressor("y", forest)], {"x": X})
    plumb.check(model, *([boundary_rows(rows)] for rows in (350, 351, 1000)), flags=HOST)


def chain(length):
    """Split i sends features of at most i to a leaf of weight i."""
    forest = []
    for i in range(length):
        forest += [Node(0, "BRANCH_LEQ", 0, [float(i)], 0, (2 * i + 1, 2 * i + 2))]
        forest += [Node(0, weights={0: float(i)})]
    return [*forest, Node(0, weights={0: float(length)})]


def test_very_deep_tree_has_the_code_of_a_shallower_one(plumb):
    x = np.array([[-3], [0.5], [777], [19_998.5], [1e9]], np.float32)
    shallower, deep = (ml_model([regressor("y", chain(n))], {"x": x}) for n in (100, 20_000))
    assert_close(plumb.evaluate(deep, [x], *HOST), [np.clip(np.ceil(x), 0, 20_000)])
    lines = [plumb.emit(model, "tensor").count("\n") for model in (shallower, deep)]
    assert lines[0] == lines[1]


def test_nodes_with_two_parents_are_not_copied(plumb):
    """The 2^60 paths of this ladder end in two leaves."""
    forest = [Node(0, "BRANCH_LT", i % FEATURES, [0.5], 0, (i + 1, i + 2)) for i in range(60)]
    forest += [Node(0, weights={0: 1.0}), Node(0, weights={0: 2.0})]
    expected = []
    for row in X:
        at = 0
        while at < 60:
            at += 1 if row[at % FEATURES] < 0.5 else 2
        expected.append([at - 59])
    model = ml_model([regressor("y", forest)], {"x": X})
    assert_close(plumb.evaluate(model, [X], *HOST), [np.array(expected, np.float32)])


def test_too_many_columns_and_slots_for_one_word(plumb):
    features = 40_000
    forest = []
    for tree in range(features):
        forest += [Node(tree, "BRANCH_LEQ", tree, [0.5], 0, (3 * tree + 1, 3 * tree + 2))]
        forest += [Node(tree, weights={0: 0.0}), Node(tree, weights={0: tree % 7.0})]
    x = np.random.default_rng(0).random((3, features), np.float32)
    check(plumb, [regressor("y", forest)], x)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"nodes_falsenodeids": [2, 0, 0, 0, 0]}, "has a cycle"),
        ({"nodes_falsenodeids": [2, 0, 2, 0, 0]}, "has a cycle"),
        ({"nodes_truenodeids": [1, 0, 9, 0, 0]}, "node 9 of tree 0, which does not exist"),
        ({"nodes_nodeids": [0, 1, 2, 3, 3]}, "two nodes with the id 3"),
        ({"nodes_featureids": [0, 0, -1, 0, 0]}, "'nodes_featureids' holds -1"),
        ({"nodes_featureids": [0, 0, FEATURES, 0, 0]}, "the number of features"),
        ({"nodes_values": [1.0]}, "'nodes_values' has 1 values, but needs 5"),
        ({"nodes_modes": ["BRANCH_ODD"] * 5}, "'BRANCH_ODD'"),
        ({"target_ids": [0, 1, 0]}, "'target_ids' holds 1"),
        ({"target_treeids": [0, 0, 1]}, "of tree 1, which does not exist"),
        ({"base_values": [1.0, 2.0]}, "'base_values' has 2 values"),
    ],
)
def test_malformed_tree_by_ids_is_refused(plumb, change, words):
    plumb.refuses_model(ml_model([regressor("y", chain(2), **change)], {"x": X}), words)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"nodes_falseleafs": [0, 0], "nodes_falsenodeids": [1, 0]}, "has a cycle"),
        ({"nodes_truenodeids": [0, 3]}, "'nodes_truenodeids' holds 3"),
        ({"tree_roots": [2]}, "'tree_roots' holds 2"),
        ({"nodes_modes": from_array(np.array([0, 7], np.uint8))}, "'nodes_modes' holds 7"),
        ({"nodes_modes": from_array(np.array([0, 6], np.uint8))}, "no set for node 1"),
        ({"post_transform": 5}, "'post_transform' holds 5"),
    ],
)
def test_malformed_tree_by_positions_is_refused(plumb, change, words):
    node = ml("TreeEnsemble", "x", "y", n_targets=1, **by_positions(chain(2)) | change)
    plumb.refuses_model(ml_model([node], {"x": X}), words)
