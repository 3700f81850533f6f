"""plumb-diagnose tells a module of another model from one that was compiled wrongly."""

import numpy as np
import onnx
import pytest
from diagnosis import diagnose, named

from helpers import assert_refusal, parse, random_floats

X, W = random_floats(4, 32), random_floats(32, 32)


def layers(first=W, second=W.T):
    return named("_h = MatMul(x, a)  y = MatMul(_h, b)", {"x": X}, {"a": first, "b": second})


def with_external_weights(plumb, model, folder):
    (plumb.folder / folder).mkdir()
    path = plumb.folder / folder / "model.onnx"
    onnx.save(model, path, save_as_external_data=True, location="weights.bin", size_threshold=0)
    return path


def against(plumb, model, compiled_from, inputs=(X,)):
    return diagnose(
        plumb, model, inputs, [], f"--module={plumb.compile(compiled_from, '--cpu=host')}"
    )


def test_older_weights_are_named_at_their_node(plumb):
    found = against(plumb, layers(), layers(second=W))
    assert (found["verdict"], found["node"]) == ("stale-module", "y")
    assert "bug" not in found["explanation"]


def test_change_in_external_weights_alone_is_seen(plumb):
    old = with_external_weights(plumb, layers(first=2 * W), "old")
    new = with_external_weights(plumb, layers(), "new")
    assert old.read_bytes() == new.read_bytes()
    found = against(plumb, new, old)
    assert (found["verdict"], found["node"]) == ("stale-module", "h")
    assert against(plumb, new, new)["verdict"] == "match"


def test_model_that_was_only_saved_again_is_not_stale(plumb):
    annotated = layers()
    annotated.doc_string, annotated.producer_version = "saved again", "2"
    for same in layers(), annotated, with_external_weights(plumb, layers(), "external"):
        assert against(plumb, same, layers())["verdict"] == "match"


def test_change_that_these_inputs_do_not_show_is_stale_too(plumb):
    x, other = X.copy(), W.copy()
    x[:, 0], other[0] = 0, 1
    found = against(plumb, layers(), layers(first=other), [x])
    assert (found["verdict"], found["node"]) == ("stale-module", None)


@pytest.mark.parametrize(
    ("lines", "inputs", "words"),
    [
        ("y = Add(x, z)", {"x": X, "z": X}, "the number of inputs is 1 in the model and 2"),
        ("y = Neg(x)  z = Abs(x)", {"x": X}, "the number of results"),
        ("y = Neg(x)", {"x": X.astype(np.float16)}, "input 'x' has another type or shape"),
        ("y = Neg(x)", {"x": X.T}, "input 'x' has another type or shape"),
        ("y = Neg(z)", {"z": X}, "input 'x' is 'z' in the module"),
    ],
)
def test_changed_signature_is_stale(plumb, lines, inputs, words):
    found = against(plumb, layers(), named(lines, inputs, {}))
    assert found["verdict"] == "stale-module" and words in found["explanation"]


def test_flags_that_are_not_repeated_do_not_make_a_module_stale(plumb):
    graph = "g (int64[n] x) => (int64[n] y) { y = Neg(x) }"
    model = plumb.save(parse(graph))
    fixed = f"--module={plumb.compile(model, '--cpu=host', '--dim=n=2')}"
    assert diagnose(plumb, model, [np.int64([1, 2])], [], fixed)["verdict"] == "match"
    demoted = f"--module={plumb.compile(model, '--cpu=host', '--demote-i64')}"
    assert_refusal(plumb.call("diagnose", model, demoted, "--input=2xi32"), "give the flags")
