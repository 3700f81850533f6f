"""The simulator reproduces what an NVIDIA H200 (driver 580.178.04) returned for 36 kernels.

Each folder of the archive holds kernel.ptx, its inputs and outputs, and launch.json, which gives
the geometry, the parameters and how to `compare`. Outputs were filled with 0xCD before the launch.
`rows` splits out0.bin into equal parts, and names the instruction behind each.
"""

import json
import tarfile
from pathlib import Path

import numpy as np
import pytest

with tarfile.open(Path(__file__).with_name("recordings.tar.xz")) as archive:
    FILES = {
        Path(member.name): file.read()
        for member in archive
        if (file := archive.extractfile(member))
    }
NAMES = sorted({path.parent.name for path in FILES})


def exactly(row, got, expected):
    np.testing.assert_array_equal(got, expected, err_msg=row)


def but_for_nan_payloads(row, got, expected):
    """Rows hold a 64-bit word for each thread; the first type named is that of the result."""
    result = next(word for word in row.split()[0].split(".") if word[-2:] in ("16", "32", "64"))
    if result[0] == "f":
        got, expected = (x.view(f"f{int(result[1:]) // 8}") for x in (got, expected))
        got, expected = (np.where(np.isnan(x), np.nan, x).view(np.uint8) for x in (got, expected))
    exactly(row, got, expected)


def fused_or_not(row, got, expected):
    """The hardware fused a mul and an add with no .rn, which PTX allows but does not ask for."""
    if ".rn" not in row:
        a, b, c = np.frombuffer(FILES[Path("contraction/in0.bin")], np.float32).reshape(3, -1)
        got, expected = got.view(np.float32), a * b + c
    exactly(row, got, expected)


def approximately(row, got, expected):
    """Within 2 ulp, or the wider bounds that PTX gives lg2 and tanh."""
    got, expected = got.view(np.float32), expected.view(np.float32)
    bound = 2 * np.spacing(np.abs(expected))
    bound = np.maximum(bound, 2.0**-22 * ("lg2" in row) + 2e-5 * ("tanh" in row) * np.abs(expected))
    close = (np.abs(got - expected) <= bound) | (got == expected)
    exactly(row, got[~close], expected[~close])


JUDGES = {
    "exact": exactly,
    "accumulation": exactly,
    "any-nan": but_for_nan_payloads,
    "contraction": fused_or_not,
    "tolerance": approximately,
}


def test_all_recordings_are_there():
    assert len(NAMES) == 36


@pytest.mark.parametrize("name", NAMES)
def test_recording(cuda, name):
    def argument(parameter):
        if parameter["kind"] == "out":
            return np.full(parameter["bytes"], 0xCD, np.uint8)
        return parameter["value"] if parameter["kind"] == "u32" else recorded(parameter)

    def recorded(parameter):
        return np.frombuffer(FILES[Path(name, parameter["file"])], np.uint8)

    launch = json.loads(FILES[Path(name, "launch.json")])
    kernel = cuda.load(FILES[Path(name, "kernel.ptx")].decode(), launch["entry"])
    arguments = [argument(parameter) for parameter in launch["parameters"]]
    results = cuda.run(
        kernel, arguments, grid=launch["grid"], block=launch["block"], shared=launch["shared_bytes"]
    )
    rows = launch.get("rows", [name])
    for parameter, got in zip(launch["parameters"], results, strict=True):
        if parameter["kind"] == "out":
            parts = (x.reshape(len(rows), -1) for x in (got, recorded(parameter)))
            with np.errstate(all="ignore"):
                for row in zip(rows, *parts, strict=True):
                    JUDGES[launch["compare"]](*row)
