"""The linear models, support vector machines, preprocessing and labels of ai.onnx.ml."""

import json

import numpy as np
import pytest
from ml_models import by_ids, ml, ml_model, random_forest
from onnx import TensorProto
from onnx.helper import make_node
from onnx.numpy_helper import from_array

from helpers import assert_close, onnx_reference, onnx_runtime, random_floats

X = random_floats(40, 5)
HOST = ["--cpu=host"]


def floats(count, seed=1):
    return random_floats(count, seed=seed).tolist()


def check(plumb, nodes, inputs=None, **options):
    inputs = inputs or {"x": X}
    return plumb.check(ml_model(nodes, inputs), list(inputs.values()), flags=HOST, **options)


def linear(outputs, scores, **attributes):
    weights = {"coefficients": floats(5 * scores), "intercepts": floats(scores, 2)}
    return ml("LinearClassifier", "x", outputs, **weights | attributes)


@pytest.mark.parametrize("x", [X, X[0], (3 * X).astype(np.int64), X.astype(np.float64)])
def test_linear_classifiers(plumb, x):
    nodes = [
        linear("a p", 3, classlabels_ints=[5, 1, 9], post_transform="SOFTMAX", multi_class=1),
        linear("b q", 2, classlabels_ints=[4, 2], post_transform="LOGISTIC"),
        linear("c r", 1, classlabels_ints=[4, 2]),
    ]
    check(plumb, nodes, {"x": x})


def test_transform_applies_to_a_lone_score(plumb):
    node = linear("y p", 1, classlabels_ints=[0, 1], post_transform="LOGISTIC")
    check(plumb, [node], oracle=onnx_reference)


def test_linear_regressors(plumb):
    nodes = [
        ml("LinearRegressor", "x", "a", coefficients=floats(5)),
        ml("LinearRegressor", "x", "b", coefficients=floats(15), intercepts=floats(3), targets=3),
        ml(
            "LinearRegressor",
            "x",
            "c",
            coefficients=floats(10),
            targets=2,
            post_transform="SOFTMAX",
        ),
    ]
    check(plumb, nodes)


def support(kernel, vectors):
    return {
        "kernel_type": kernel,
        "kernel_params": [0.3, 0.5, 3.0],
        "support_vectors": floats(5 * vectors, 3),
    }


def test_support_vector_regressors(plumb):
    weights = {"n_supports": 7, "coefficients": floats(7), "rho": [0.2]}
    nodes = [
        ml("SVMRegressor", "x", kernel, **weights, **support(kernel, 7))
        for kernel in ("LINEAR", "POLY", "RBF", "SIGMOID")
    ]
    nodes += [ml("SVMRegressor", "x", "inside", one_class=1, **weights, **support("RBF", 7))]
    plain = {"n_supports": 0, "coefficients": floats(5), "rho": [0.2], "kernel_params": [0.0] * 3}
    check(plumb, [*nodes, ml("SVMRegressor", "x", "plain", **plain)])


@pytest.mark.parametrize("sizes", [[3, 2], [2, 5, 1, 3]])
def test_support_vector_classifiers_with_and_without_probabilities(plumb, sizes):
    classes, vectors = len(sizes), sum(sizes)
    pairs = classes * (classes - 1) // 2
    common = {"classlabels_ints": [7, 3, 9, 1][:classes], **support("RBF", vectors)}
    common |= {"vectors_per_class": sizes, "coefficients": floats((classes - 1) * vectors)}
    common |= {"rho": (random_floats(pairs, seed=4) / 10).tolist()}
    platt = {"prob_a": [-3.0 - pair for pair in range(pairs)], "prob_b": floats(pairs, 5)}
    nodes = [
        ml("SVMClassifier", "x", "a decisions", **common),
        ml("SVMClassifier", "x", "b probabilities", **common, **platt),
    ]
    check(plumb, nodes)


def test_support_vector_classifier_without_vectors(plumb):
    weights = {"coefficients": floats(15), "rho": [0.3], "kernel_params": [0.0] * 3}
    check(plumb, [ml("SVMClassifier", "x", "y scores", classlabels_ints=[4, 5, 6], **weights)])


def test_preprocessing(plumb):
    x = X.copy()
    x[0], x[1] = 0, -np.abs(x[1])
    inputs = {"x": x, "gaps": np.where(X > 0.5, np.nan, X), "k": (X * 3).astype(np.int64)}
    inputs |= {"wide": X.astype(np.float64), "picks": np.array([4, 0, 0]), "row": X[0]}
    nodes = [
        *(ml("Normalizer", "x", norm, norm=norm) for norm in ("MAX", "L1", "L2")),
        ml("Normalizer", "row", "unit", norm="L2"),
        ml("Scaler", "x", "a", offset=floats(5), scale=floats(5, 2)),
        ml("Scaler", "k", "b", offset=[1.5], scale=[2.0]),
        ml("Scaler", "wide", "c", offset=floats(5), scale=floats(5, 2)),
        ml("Binarizer", "x", "d", threshold=float(x[2, 2])),
        ml("Imputer", "gaps", "e", imputed_value_floats=floats(5), replaced_value_float=np.nan),
        ml("Imputer", "x", "f", imputed_value_floats=[9.0]),
        ml("Imputer", "k", "g", imputed_value_int64s=[2**40], replaced_value_int64=-1),
        ml("OneHotEncoder", "k", "h", cats_int64s=[2, -1, 0]),
        ml("OneHotEncoder", "gaps", "i", cats_int64s=[0, -1]),
        ml("ArrayFeatureExtractor", "x picks", "j"),
        ml("ArrayFeatureExtractor", "row picks", "l"),
        ml("FeatureVectorizer", "x gaps x", "m", inputdimensions=[5, 3, 7]),
    ]
    check(plumb, nodes, inputs)


def test_label_encoders(plumb):
    keys = np.random.default_rng(0).permutation(200)[:77] - 100
    inputs = {"k": np.arange(-110, 110), "x": np.array([np.nan, -0.0, 1.5, np.inf, 2], np.float32)}
    reals = [1.5, np.nan, 0.0, np.inf]
    tensors = {
        "keys_tensor": from_array(keys),
        "values_tensor": from_array(keys / 3),
        "default_tensor": from_array(np.array([0.1])),
    }
    nodes = [
        ml("LabelEncoder", "k", "a", keys_int64s=keys, values_int64s=keys * 2**40),
        ml("LabelEncoder", "k", "b", keys_int64s=[3], values_floats=[0.5], default_float=7.0),
        ml(
            "LabelEncoder", "x", "c", keys_floats=reals, values_int64s=[1, 2, 3, 4], default_int64=9
        ),
        ml("LabelEncoder", "k", "d", **tensors),
    ]
    check(plumb, nodes, inputs)


def test_unknown_category_and_bad_index_fail_the_run(plumb):
    inputs = {"x": X, "k": np.array([1, 4]), "picks": np.array([0, 4])}
    nodes = [
        ml("OneHotEncoder", "k", "a", cats_int64s=[4, 1], zeros=0),
        ml("ArrayFeatureExtractor", "x picks", "b"),
    ]
    module = check(plumb, nodes, inputs)
    plumb.refuses_inputs(module, [X, np.array([1, 2]), inputs["picks"]], "categories")
    plumb.refuses_inputs(module, [X, inputs["k"], np.array([0, 5])], "an index is 5")


NAMES = ['a "b"\\', "émeu\n", "c"]


def test_strings_become_indices_and_maps_become_tensors(plumb):
    trees = by_ids(random_forest([2, 2], [range(3)]), "class")
    nodes = [
        linear("_name _p", 3, classlabels_strings=NAMES),
        make_node("Cast", ["_name"], ["name"], to=TensorProto.STRING),
        ml("ZipMap", "_p", "by_name", classlabels_strings=NAMES),
        ml("TreeEnsembleClassifier", "x", "voted _q", classlabels_strings=NAMES, **trees),
        ml("ZipMap", "_q", "by_number", classlabels_int64s=[7, -2, 5]),
        make_node("ArgMax", ["_p"], ["_best"], axis=1),
        ml("ArrayFeatureExtractor", "table _best", "_found"),
        make_node("Flatten", ["_found"], ["found"], axis=2),
        ml("LabelEncoder", "_best", "encoded", keys_int64s=[2, 0], values_strings=["x", "y"]),
        ml(
            "CategoryMapper",
            "_best",
            "mapped",
            cats_int64s=[1],
            cats_strings=["z"],
            default_string="?",
        ),
    ]
    model = ml_model(nodes, {"x": X}, table=np.array(NAMES[::-1], object))
    module = plumb.compile(model, *HOST)
    metadata = json.loads(plumb.succeed("dump-module", "--json", module))["metadata"]
    results = plumb.run(module, [X], results=len(model.graph.output))
    for output, result, expected in zip(
        model.graph.output, results, onnx_runtime(model, [X]), strict=True
    ):
        labels = json.loads(metadata[f"labels.{output.name}"])
        if isinstance(expected, list):
            assert_close([result], [np.array([[row[k] for k in labels] for row in expected], "f")])
        else:
            assert result.dtype == np.int64
            np.testing.assert_array_equal(np.array(labels, object)[result], expected)


@pytest.mark.parametrize(
    ("reader", "words"),
    [
        (make_node("Cast", ["_name"], ["y"], to=TensorProto.INT64), "with integer labels"),
        (make_node("Concat", ["_name", "_other"], ["y"], axis=0), "with integer labels"),
        (make_node("SequenceLength", ["_map"], ["y"]), "without its ZipMap"),
        (ml("ZipMap", "_p", "y", classlabels_int64s=[1, 2]), "the number of features"),
        (ml("Scaler", "x", "y", scale=[1.0, 2.0]), "the number of features for 'scale'"),
        (ml("LinearRegressor", "x", "y", coefficients=[1.0] * 4), "the number of features"),
        (linear("y z", 3, classlabels_ints=[1, 2]), "'intercepts' has 3 values, but needs 2"),
        (linear("y z", 3), "no class labels"),
    ],
)
def test_refusals(plumb, reader, words):
    nodes = [
        linear("_name _p", 3, classlabels_strings=NAMES),
        linear("_other _q", 3, classlabels_strings=NAMES[::-1]),
        ml("ZipMap", "_p", "_map", classlabels_strings=NAMES),
    ]
    plumb.refuses_model(ml_model([*nodes, reader], {"x": X}), words)
