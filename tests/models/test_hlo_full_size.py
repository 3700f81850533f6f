"""ALBERT and ConvBERT as TensorFlow exports them, in both dialects, against TensorFlow."""

import re

import numpy as np
import pytest

from bench import run_exporter
from helpers import assert_close
from peers import numbered
from test_full_size import FOLDER, tolerance

PYTHONS = {"mhlo": "3.10", "stablehlo": "3.11"}


@pytest.mark.parametrize("dialect", PYTHONS)
@pytest.mark.parametrize("model", ["albert", "convbert"])
def test_agrees_and_has_a_kernel_for_each_attention(plumb, monkeypatch, model, dialect):
    case = FOLDER / f"{model}-{dialect}"
    if not (case / "tolerance").exists():
        monkeypatch.setenv("UV_PYTHON", PYTHONS[dialect])
        run_exporter("hlo_models.py", model, case, "--dialect", dialect)
    module = plumb.new_path(".plumb")
    report = plumb.succeed("compile", case / "model.mlir", "--report", "-o", module)
    assert len(re.findall(r"\d+ staged_attention_", report)) == 12
    inputs, expected = (
        [np.load(path) for path in numbered(case, stem)] for stem in ("input", "expected")
    )
    assert_close(plumb.run(module, inputs), expected, **tolerance(case.name))
