"""plumb.InferenceSession: the same program, run with each import."""

import numpy as np
import onnx
import onnxruntime
import plumb
import pytest

from helpers import ROOT, assert_close, parse, random_floats

MODEL = parse(
    """g (float[batch, 4] x, int64[batch] ids, bool flag, uint8[2] u)
       => (float[batch, 3] y, double[batch] z, float16[2] h, int32 i) {
      product = MatMul(x, w)
      y = Softmax(product)
      z = Cast<to = 11>(ids)
      h = Cast<to = 10>(u)
      i = Cast<to = 6>(flag)
    }""",
    {"w": random_floats(4, 3)},
)
onnx.helper.set_model_props(MODEL, {"labels": "a,b,c", "empty": ""})
BYTES = MODEL.SerializeToString()
FEED = {"u": np.uint8([1, 200]), "x": random_floats(2, 4), "ids": [5, 6], "flag": np.array(True)}


def signature(session):
    return [(a.name, a.type, a.shape) for a in session.get_inputs() + session.get_outputs()]


def assert_alike(ours, theirs):
    assert signature(ours) == signature(theirs)
    assert ours.get_modelmeta().custom_metadata_map == theirs.get_modelmeta().custom_metadata_map
    for names in None, [], ["z", "y"]:
        results = ours.run(names, FEED)
        assert isinstance(results, list)
        assert_close(results, theirs.run(output_names=names, input_feed=FEED))


def test_a_model_or_a_module_as_a_path_or_bytes(tmp_path):
    module = plumb.compile(BYTES, cpu="host")
    (tmp_path / "model").write_bytes(BYTES)
    (tmp_path / "module").write_bytes(module)
    theirs = onnxruntime.InferenceSession(BYTES)
    for source in BYTES, module, tmp_path / "model", str(tmp_path / "module"):
        assert_alike(plumb.InferenceSession(source), theirs)


def configured(library, options_library):
    library.set_default_logger_severity(3)
    options = options_library.SessionOptions()
    options.intra_op_num_threads = 3
    options.graph_optimization_level = options_library.GraphOptimizationLevel.ORT_ENABLE_ALL
    options.execution_mode = options_library.ExecutionMode.ORT_SEQUENTIAL
    options.enable_mem_pattern = False
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    options.add_free_dimension_override_by_name("batch", 2)
    return library.InferenceSession(BYTES, sess_options=options, providers=["CPUExecutionProvider"])


def test_options_set_threads_and_dimensions():
    ours, theirs = configured(plumb, plumb), configured(onnxruntime, onnxruntime)
    assert_alike(ours, theirs)
    assert ours.get_providers() == theirs.get_providers()
    with pytest.warns(UserWarning, match="another library's options"):
        assert ours.model.threads == configured(plumb, onnxruntime).model.threads == 3


def test_a_provider_that_cannot_be_used_is_passed_over_with_a_warning():
    providers = ["ImaginedExecutionProvider", ("CUDAExecutionProvider", {"device_id": 99})]
    with pytest.warns(UserWarning, match="no device here") as warnings:
        session = plumb.InferenceSession(BYTES, None, providers)
    assert [warning.filename for warning in warnings] == [__file__] * 2
    assert session.get_providers() == ["CPUExecutionProvider"]


@pytest.mark.skipif("cuda://0" not in plumb.devices(), reason="no CUDA, real or simulated")
def test_the_cuda_provider_is_the_cuda_device():
    session = plumb.InferenceSession(BYTES, providers=plumb.get_available_providers())
    assert session.get_providers() == ["CUDAExecutionProvider"] and plumb.get_device() == "GPU"
    assert_alike(session, onnxruntime.InferenceSession(BYTES))
    with pytest.warns(UserWarning, match="passes over cuda"):
        plumb.InferenceSession(plumb.compile(BYTES, cpu="host"), None, ["CUDAExecutionProvider"])


def test_wrong_names_are_refused():
    session = plumb.InferenceSession(ROOT / "examples/digits/model.onnx")
    [name] = [argument.name for argument in session.get_inputs()]
    with pytest.raises(ValueError, match=f"input '{name}' is missing"):
        session.run(None, {})
    with pytest.raises(plumb.InputError, match="there is no result 'other'"):
        session.run(["other"], {name: np.load(ROOT / "examples/digits/input_0.npy")})


@pytest.mark.parametrize(
    "labels", [{"classlabels_strings": ["no", "sí"]}, {"classlabels_ints": [4, 9]}]
)
def test_labels_and_maps_are_as_in_onnx_runtime(labels):
    [(key, names)] = labels.items()
    make, kinds = onnx.helper, onnx.TensorProto
    kind = kinds.STRING if "strings" in key else kinds.INT64
    columns = {key.replace("_ints", "_int64s"): names}
    ml, weights = (
        {"domain": "ai.onnx.ml"},
        {"coefficients": [1.0, -1.0, -2.0, 0.5], "intercepts": [0.0, 0.0]},
    )
    nodes = [
        make.make_node("LinearClassifier", ["x"], ["label", "scores"], **ml, **labels, **weights),
        make.make_node("ZipMap", ["scores"], ["maps"], **ml, **columns),
    ]
    one_map = make.make_map_type_proto(kind, make.make_tensor_type_proto(kinds.FLOAT, []))
    results = [
        make.make_tensor_value_info("label", kind, ["n"]),
        make.make_value_info("maps", make.make_sequence_type_proto(one_map)),
    ]
    graph = make.make_graph(nodes, "g", [make.make_tensor_value_info("x", 1, ["n", 2])], results)
    opsets = [make.make_opsetid("", 17), make.make_opsetid("ai.onnx.ml", 1)]
    model = make.make_model(graph, ir_version=8, opset_imports=opsets).SerializeToString()
    ours, theirs = plumb.InferenceSession(model), onnxruntime.InferenceSession(model)
    assert signature(ours) == signature(theirs)
    feed = {"x": np.float32([[1, 0], [0, 2]])}
    (our_labels, our_maps), (labels, maps) = ours.run(None, feed), theirs.run(None, feed)
    assert (our_labels.dtype, our_labels.tolist(), our_maps) == (labels.dtype, names, maps)


def test_the_models_own_names_and_properties_are_reported():
    model = parse(
        """g (float[past, 2] cache, float[new, 2] x) => (float[a, 2] y, float[b] z) {
      y = Concat<axis = 0>(cache, x)  z = ReduceMax<keepdims = 0>(y, axes) }""",
        {"axes": [1]},
    )
    model.graph.output[0].type.tensor_type.shape.dim[0].dim_param = 'past + "new"'
    model.producer_name, model.doc_string, model.model_version = "maker", "Joins.", 3
    onnx.helper.set_model_props(model, {"domain": "birds"})
    source = model.SerializeToString()
    ours, theirs = plumb.InferenceSession(source), onnxruntime.InferenceSession(source)
    assert signature(ours) == signature(theirs)
    for name in "custom_metadata_map", "producer_name", "description", "version", "graph_name":
        assert getattr(ours.get_modelmeta(), name) == getattr(theirs.get_modelmeta(), name)


def test_a_result_may_have_another_rank_for_some_shapes():
    model = parse("g (float[n, 3] x) => (float[?, ?] y) { s = Squeeze(x)  y = Neg(s) }")
    session = plumb.InferenceSession(model)
    for rows in 2, 1, 1, 3:
        x = random_floats(rows, 3)
        assert_close(session.run(None, {"x": x}), [-x.squeeze()])
