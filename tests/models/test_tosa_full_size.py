"""int8 models from the TFLite converter, whole, against the TOSA reference model and LiteRT."""

import json

import numpy as np
import pytest

from bench import fetch, numbered
from helpers import assert_close
from test_full_size import FOLDER, arrays

# As a user of IREE gave them in 2022.
OLD_FLAGS = [
    "--iree-input-type=tosa",
    "--iree-vm-bytecode-module-output-format=flatbuffer-binary",
    "--iree-hal-target-backends=dylib-llvm-aot",
    "--iree-llvm-embedded-linker-path=iree-lld",
    "--mlir-print-debuginfo",
    "--mlir-print-op-on-diagnostic=false",
]


def assert_exact(plumb, module, name, *flags):
    expected = arrays(name, "expected")
    results = plumb.run(module, arrays(name, "input"), *flags, results=len(expected))
    assert_close(results, expected, rtol=0, atol=0)
    assert len(np.unique(results[0])) > 50


@pytest.mark.parametrize("file", ["model.mlir", "model.mlirbc"])
@pytest.mark.parametrize("name", ["mobilenetv2-tosa", "mobilebert-tosa"])
def test_is_bit_exact(plumb, name, file):
    module = plumb.compile(fetch(name, FOLDER) / file)
    assert_exact(plumb, module, name)
    assert_exact(plumb, module, name, "--threads=3", "--variant=x86-64-v3")


def test_mobilebert_by_old_flags_from_standard_input(plumb):
    module = plumb.new_path(".vmfb")
    with (fetch("mobilebert-tosa", FOLDER) / "model.mlir").open() as text:
        plumb.succeed("compile", "-", *OLD_FLAGS, f"-o={module}", stdin=text)
    assert_exact(plumb, module, "mobilebert-tosa", "--device=local-sync", "--entry_function=main")


def test_litert_differs_from_mobilebert_by_single_rounding(plumb):
    case = fetch("mobilebert-tosa", FOLDER)
    flags = [f"--input=@{path}" for path in numbered(case, "input")]
    flags += [f"--expected_output=@{path}" for path in numbered(case, "litert")]
    found = json.loads(
        plumb.succeed("diagnose", case / "model.mlir", "--cpu=host", "--json", *flags)
    )
    assert (found["verdict"], found["cause"]) == ("quantization-step", "single-rounding")
    assert "bit for bit" in found["explanation"]
