"""No include points against the pipeline."""

import re

import pytest

from helpers import ROOT

# Each folder of the compiler, and the others that it may include.
FOUNDATION = {"support", "bridge", "ir"}
STAGES = {
    "support": set(),
    "bridge": {"support"},
    "ir": {"support", "bridge"},
    "import": FOUNDATION,
    "program": FOUNDATION,
    "schedule": FOUNDATION | {"program"},
    "reference": FOUNDATION,
    "codegen": FOUNDATION,
    "module": FOUNDATION | {"schedule", "program", "codegen"},
    "object": FOUNDATION | {"codegen"},
    "report": FOUNDATION | {"schedule", "program", "codegen"},
    "passes": FOUNDATION | {"schedule", "program"},
    "targets": FOUNDATION | {"schedule", "codegen"},
    "quantize": FOUNDATION | {"passes", "targets"},
    "driver": FOUNDATION
    | {"import", "passes", "schedule", "program", "codegen", "module", "object"}
    | {"report", "targets", "quantize"},
    "opt": FOUNDATION | {"import", "passes", "reference", "driver"},
    "tablegen": set(),
    "diagnose": FOUNDATION | {"import", "reference", "module", "passes", "quantize", "driver"},
}


def includes(folder):
    for path in (ROOT / folder).rglob("*"):
        if path.suffix in {".c", ".h", ".cpp"}:
            for name in re.findall(r'^#include ["<](.+?)[">]', path.read_text(), re.M):
                yield path, name


def test_every_folder_has_its_place():
    folders = {path.name for path in (ROOT / "compiler").iterdir() if path.is_dir()}
    assert folders == {*STAGES, "include"}


@pytest.mark.parametrize("stage", STAGES)
def test_a_stage_includes_only_earlier_ones(stage):
    for path, name in includes(f"compiler/{stage}"):
        assert not (ROOT / "tools" / name).exists(), (path, name)
        if (ROOT / "compiler" / name).exists():
            assert name.split("/")[0] in {stage, *STAGES[stage]}, (path, name)


def test_the_runtime_stands_alone():
    for path, name in includes("runtime"):
        is_foreign = any((ROOT / part / name).exists() for part in ["compiler", "tools"])
        assert (ROOT / "runtime" / name).exists() or not is_foreign, (path, name)
        assert not name.startswith(("llvm", "mlir", "flatbuffers")), (path, name)
