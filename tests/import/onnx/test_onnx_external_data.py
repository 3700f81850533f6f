"""Weights in files of their own: where they may lie, and where they may not."""

import numpy as np
import onnx
import onnxruntime
import pytest

from helpers import parse, random_floats

X, W = random_floats(2, 3), random_floats(2, 3, seed=1)
OUTSIDE = "outside the model's folder"


def put(path, data):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(data)
    return path


def link(path, target):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.symlink_to(target)
    return path


def model_with(location, offset=0, length=W.nbytes):
    model = parse("g (float[2, 3] x) => (float[2, 3] y) { y = Add(x, w) }", {"w": W})
    weight = model.graph.initializer[0]
    onnx.external_data_helper.set_external_data(weight, location, offset, length)
    weight.ClearField("raw_data")
    return model.SerializeToString()


def assert_adds(plumb, path):
    np.testing.assert_array_equal(plumb.run(plumb.compile(path), [X])[0], X + W)


def assert_adds_as_onnx_runtime_does(plumb, path):
    [y] = onnxruntime.InferenceSession(path).run(None, {"x": X})
    np.testing.assert_array_equal(y, X + W)
    assert_adds(plumb, path)


@pytest.mark.parametrize("length", [W.nbytes, 0, None])
def test_weights_at_an_offset(plumb, length):
    path = put(plumb.folder / "model/model.onnx", model_with("weights.bin", 3, length))
    plumb.refuses_model(path, "weights.bin", "No such file")
    put(path.parent / "weights.bin", W.tobytes())
    plumb.refuses_model(path, "weights.bin", "truncated")
    put(path.parent / "weights.bin", b"odd" + W.tobytes() + b"more")
    assert_adds_as_onnx_runtime_does(plumb, path)


def test_weights_that_were_not_fetched(plumb):
    path = put(plumb.folder / "model.onnx", model_with("weights.bin"))
    pointer = b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 24\n"
    put(plumb.folder / "weights.bin", pointer)
    plumb.refuses_model(path, "weights.bin", "git lfs pull")


def test_weights_stay_in_the_folder(plumb):
    folder, outside = plumb.folder / "model", put(plumb.folder / "model-other.bin", W.tobytes())
    link(folder / "link", outside)
    link(folder / "up", plumb.folder)
    for location in f"../{outside.name}", str(outside), "link", f"up/{outside.name}":
        plumb.refuses_model(put(folder / "model.onnx", model_with(location)), OUTSIDE)


def linked_tree(plumb, location, real_weights):
    """As Bazel and Nix make one. The real model is in store/."""
    real_model = put(plumb.folder / "store/abc-model.onnx", model_with(location))
    link(plumb.folder / "runfiles" / location, put(plumb.folder / real_weights, W.tobytes()))
    return link(plumb.folder / "runfiles/model.onnx", real_model)


@pytest.mark.parametrize(("location", "real"), [("w", "store/def-w"), ("data/w", "store/data/w")])
def test_model_and_weights_link_into_one_folder(plumb, location, real):
    path = linked_tree(plumb, location, real)
    assert_adds_as_onnx_runtime_does(plumb, path)
    assert "match" in plumb.succeed("diagnose", path, *plumb.input_flags([X]))


@pytest.mark.parametrize("real", ["w.bin", "store-other/w.bin", "elsewhere/w.bin"])
def test_model_and_weights_link_into_two_folders(plumb, real):
    plumb.refuses_model(linked_tree(plumb, "w", real), OUTSIDE)


class Cache:
    """A repository in a Hugging Face cache, as huggingface_hub 2.9 lays it out."""

    def __init__(self, root, repository="models--someone--something"):
        self.root, self.repository = root, root / repository
        self.marker = put(root / "blobs/.huggingface-shared-blobs", b"1\n")

    def add(self, name, data, real=None):
        """With `real`, the repository's blob is a link to that path under the cache."""
        blob = self.repository / "blobs" / name.encode().hex()
        if real:
            put(self.root / real, data)
            link(blob, f"../../{real}")
        else:
            put(blob, data)
        return link(self.repository / "snapshots/4567/onnx" / name, f"../../../blobs/{blob.name}")

    def add_model(self, real_model=None, real_weights=None):
        self.add("model.onnx_data", W.tobytes(), real_weights)
        return self.add("model.onnx", model_with("model.onnx_data"), real_model)


SHARED_MODEL, SHARED_WEIGHTS = "blobs/ab/" + "ab" * 32, "blobs/cd/" + "cd" * 32


@pytest.mark.parametrize("real_model", [None, SHARED_MODEL])
@pytest.mark.parametrize("real_weights", [None, SHARED_WEIGHTS])
def test_a_hugging_face_cache(plumb, real_model, real_weights):
    assert_adds(plumb, Cache(plumb.folder / "hub").add_model(real_model, real_weights))


def test_shared_blobs_need_their_marker(plumb):
    cache = Cache(plumb.folder / "hub")
    cache.marker.unlink()
    plumb.refuses_model(cache.add_model(None, SHARED_WEIGHTS), OUTSIDE)


def test_shared_blobs_are_only_for_a_repository(plumb):
    cache = Cache(plumb.folder / "hub", "unpacked")
    plumb.refuses_model(cache.add_model(None, SHARED_WEIGHTS), OUTSIDE)


@pytest.mark.parametrize("real", ["../token", "models--other--private/blobs/01", "blobs-old/01"])
def test_a_blob_that_leads_elsewhere(plumb, real):
    plumb.refuses_model(Cache(plumb.folder / "hub").add_model(SHARED_MODEL, real), OUTSIDE)
