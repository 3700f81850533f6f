"""Spectra, windows and filters, against ONNX's reference implementation."""

import numpy as np
from onnx_cases import check_on_host, model_of, random_inputs

from helpers import onnx_reference, random_floats


def test_transforms_of_any_length_and_axis(plumb):
    lines = """
        a = DFT(z)  b = DFT<inverse = 1>(z, length, #0)  c = DFT<onesided = 1>(x, length)
        d = DFT<inverse = 1, onesided = 1>(z, length)  e = DFT<inverse = 1, onesided = 1>(z)
        f = DFT<onesided = 1>(x, "", axis)
    """

    def signals(size, length, axis):
        return random_inputs(z=(3, size, 2), x=(3, size, 1)) | {
            "length": np.array(length),
            "axis": np.array(axis),
        }

    check_on_host(
        plumb, lines, signals(6, 7, 0), signals(5, 4, -2), signals(2, 12, 1), oracle=onnx_reference
    )


def test_long_transforms_are_split(plumb):
    lines = "a = DFT<onesided = 1>(x)  b = DFT<inverse = 1>(z)"
    inputs = random_inputs(x=(2, 48000, 1), z=(1, 1155, 2))
    check_on_host(plumb, lines, inputs, oracle=onnx_reference, atol=1e-3)


def test_mel_spectrogram(plumb):
    lines = """
        hann = HannWindow(#16)  hamming = HammingWindow<periodic = 0>(size)
        blackman = BlackmanWindow(size)
        a = STFT(x, #5, hann)  b = STFT<onesided = 0>(x, #3, "", size)
        mel = MelWeightMatrix(size, #64, #16000, #20.0, #7600.0)
    """
    inputs = {"x": random_floats(2, 40, 1), "size": np.array(9)}
    check_on_host(
        plumb,
        lines,
        inputs,
        {"x": random_floats(2, 16, 1), "size": np.array(16)},
        oracle=onnx_reference,
    )


def test_a_signal_shorter_than_a_frame_fails_the_run(plumb):
    model = model_of(
        'y = STFT(x, #4, "", #16)', random_inputs(x=(1, 20, 1)), shapes={"x": [1, "n", 1]}
    )
    plumb.refuses_inputs(plumb.compile(model), [random_floats(1, 15, 1)])


def test_the_phase_of_an_empty_bin_is_zero(plumb):
    """A constant frame has only its first frequency, and any other quotient keeps its NaN."""
    lines = """_s = STFT(x, #4, "", #4)  _t = Transpose<perm = [0, 2, 1, 3]>(_s)
        _real = Gather<axis = 3>(_t, #0)  _imaginary = Gather<axis = 3>(_t, #1)
        _q = Div(_imaginary, _real)  phase = Atan(_q)  _r = Div(x, x)  other = Atan(_r)"""
    x = np.array([[3, 3, 3, 3, 0, 1, 4, 9]], np.float32)[..., None]
    phase, other = plumb.evaluate(model_of(lines, {"x": x}), [x])
    bins = np.fft.rfft(x[0, 4:, 0])
    np.testing.assert_allclose(phase[0].T, [[0] * 3, np.arctan(bins.imag / bins.real)], atol=1e-6)
    assert (np.isnan(other) == (x == 0)).all()
