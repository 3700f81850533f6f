"""Expected values that come from the same image, prepared in another way."""

import numpy as np
import pytest
from diagnosis import diagnose, named, ruled_out, weights_of

from helpers import onnx_runtime, random_floats

PIXELS = np.random.default_rng(0).integers(0, 256, (1, 10, 12, 3)).astype(np.float32)
MEAN, DEVIATION = np.float32([0.485, 0.456, 0.406]), np.float32([0.229, 0.224, 0.225])
WEIGHTS = weights_of({"k": (8, 3, 3, 3), "w": (40, 640)}, slice(1, None))


def normalised(pixels):
    return (pixels / 255 - MEAN) / DEVIATION


def bgr(pixels):
    return pixels[..., ::-1]


def verdict_on(plumb, given, other, layout="NCHW", dtype=np.float32):
    """The diagnosis of the image `given`, when the expected values are those of `other`."""
    order, back = ((0, 3, 1, 2), "0, 1, 2, 3") if layout == "NCHW" else ((0, 1, 2, 3), "0, 3, 1, 2")
    x, z = (np.ascontiguousarray(image.transpose(order), dtype) for image in (given, other))
    lines = f"""_x = Cast<to = 1>(x)  _t = Transpose<perm = [{back}]>(_x)  _c = Conv(_t, k)
        _r = Relu(_c)  _f = Flatten(_r)  y = Gemm<transB = 1>(_f, w)"""
    model = named(lines, {"x": x}, WEIGHTS)
    return diagnose(plumb, model, [x], onnx_runtime(model, [z]))


PAIRS = {
    "BGR": ("channel-order", PIXELS / 255, bgr(PIXELS) / 255),
    "BGR, then normalised": ("channel-order", normalised(PIXELS), normalised(bgr(PIXELS))),
    "normalised, then BGR": ("channel-order", normalised(PIXELS), bgr(normalised(PIXELS))),
    "0 to 255": ("input-range", PIXELS / 255, PIXELS),
    "-1 to 1": ("input-range", PIXELS / 255, PIXELS / 127.5 - 1),
    "255 against -1 to 1": ("input-range", PIXELS, PIXELS / 127.5 - 1),
    "not normalised": ("normalization", normalised(PIXELS), PIXELS / 255),
    "not scaled": ("normalization", normalised(PIXELS), (PIXELS - MEAN) / DEVIATION),
    "normalised twice": (
        "normalization",
        normalised(PIXELS),
        (normalised(PIXELS) - MEAN) / DEVIATION,
    ),
    "BGR to 255": ("channel-order+input-range", PIXELS / 255, bgr(PIXELS)),
    "Caffe": (
        "channel-order+normalization",
        normalised(PIXELS),
        bgr(PIXELS) - np.float32([103.939, 116.779, 123.68]),
    ),
}


@pytest.mark.parametrize("pair", PAIRS)
def test_either_side_may_have_the_mistake(plumb, pair):
    cause, right, wrong = PAIRS[pair]
    for given, other, layout in (right, wrong, "NCHW"), (wrong, right, "NHWC"):
        found = verdict_on(plumb, given, other, layout)
        assert (found["verdict"], found["cause"]) == ("golden-wrong", cause)


def test_the_explanation_says_which_side_has_which(plumb):
    said = verdict_on(plumb, PIXELS, PIXELS / 127.5 - 1)["explanation"]
    assert "an image in the range 0 to 255, and is given instead in the range -1 to 1" in said


def test_an_input_that_is_no_photograph(plumb):
    noise = random_floats(*PIXELS.shape) * 3
    assert verdict_on(plumb, noise, noise * 255)["cause"] == "input-range"


def test_bytes_may_be_swapped(plumb):
    assert verdict_on(plumb, PIXELS, bgr(PIXELS), "NHWC", np.uint8)["cause"] == "channel-order"


@pytest.mark.parametrize(
    "other",
    [PIXELS[:, :, ::-1], PIXELS[..., [1, 0, 2]], bgr(PIXELS) * 0.9],
    ids=["mirrored", "red and green swapped", "BGR and darker"],
)
def test_another_change_to_the_image_is_not_explained(plumb, other):
    found = verdict_on(plumb, normalised(PIXELS), normalised(other))
    assert found["verdict"] == "unexplained"
    assert "Other preprocessing of the image" in ruled_out(found)
