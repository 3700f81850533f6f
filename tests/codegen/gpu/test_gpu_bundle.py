"""The bundle for another machine's GPU, on the stand-ins, and what it does when things go wrong."""

import json
import os
import shutil
import subprocess
import sys
from functools import partial
from pathlib import Path

import numpy as np
import onnx
import pytest

import report
from children import Child, quiet
from helpers import ROOT, TOOLS, parse, random_floats
from report import having
from schedule import Schedule, Step

W, X = random_floats(1024, 512) / 32, random_floats(1, 1024)


def python(*arguments):
    folders = ":".join(f"{ROOT}/tests/{name}" for name in ("conformance", "models", "bench"))
    environment = os.environ | {"PYTHONPATH": folders, "PLUMB_TOOLS": str(TOOLS)}
    return subprocess.run([sys.executable, *arguments], env=environment, stdout=subprocess.PIPE)


def write_case(folder, node, x, y, weights=None):
    folder.mkdir(parents=True)
    graph = f"g (float{list(x.shape)} x) => (float{list(y.shape)} y) {{ y = {node} }}"
    onnx.save(parse(graph, weights), folder / "model.onnx")
    np.save(folder / "input_0.npy", x)
    np.save(folder / "expected_0.npy", y)
    (folder / "tolerance").write_text("0 1e-4")


@pytest.fixture(scope="module")
def packed(tmp_path_factory):
    """The standard run, with one case of each suite and one matmul in the place of MiniLM."""
    folder = tmp_path_factory.mktemp("packed")
    write_case(folder / "models/minilm", "MatMul(x, w)", X, X @ W, {"w": W})
    flags = [f"--{name}={folder / name}" for name in ("models", "suites", "cache")]
    flags += ["--model=minilm", "--sample=1"]
    assert python(ROOT / "tests/gpu/pack.py", folder / "bundle", *flags).returncode == 0
    return folder / "bundle"


@pytest.fixture
def bundle(packed, tmp_path):
    return shutil.copytree(packed, tmp_path / "bundle")


def run(bundle, *flags):
    """The exit status, and the rows of the journal."""
    done = python(bundle / "run.py", "--seconds=0", "--torch=none", "--deadline=inf", *flags)
    lines = (bundle / "results.jsonl").read_text().splitlines()
    return done.returncode, [json.loads(line) for line in lines]


def sabotage(bundle, tool, script):
    """The shell script runs in the tool's place, and has the tool itself as $real."""
    path = bundle / "bin" / tool
    real = path.rename(path.with_suffix(".real"))
    path.write_text(f"#!/bin/sh\nreal={real}\n{script}\n")
    path.chmod(0o755)


def test_the_standard_run_checks_and_times_everything(bundle):
    assert (bundle / "data/minilm.cuda.tar.xz").stat().st_size < W.nbytes / 20
    status, rows = run(bundle)
    assert status == 0
    checks = having(rows, phase="checks", step="check", outcome="passed")
    assert len(having(checks, suite="cases")) == 2
    assert len(having(checks, suite="timed")) == 5
    timed = {(r["case"], r["device"], r["memory"]) for r in having(rows, phase="GPU")}
    ways = [("cuda", "device"), ("cuda", "host"), ("vulkan", "host")]
    assert timed == {(case, *way) for case in ("minilm", "minilm-f16") for way in ways}
    assert len(having(rows, phase="CPU", threads=1, outcome="passed")) == 2
    cuda = [r for r in having(rows, case="minilm", device="cuda") if r.get("memory") != "device"]
    (listed,) = having(rows, case="minilm", build="cuda", step="list")
    runnable = having(listed["variants"], runs_here=True)
    assert sorted(r["variant"] for r in cuda) == sorted(v["name"] for v in runnable)
    text = (bundle / "report.md").read_text()
    assert "| `cases` | 1 of 1 pass | 1 of 1 pass |" in text.replace("|  |", "|")
    assert "Name their folder with --suites. (the public suites)" in text
    assert "--torch=none leaves PyTorch out." in text


def test_a_crash_a_wrong_result_and_a_refusal_each_cost_one_case(tmp_path):
    x = random_floats(4)
    nodes = {"a-crashes": "Neg(x)", "b-wrong": "Abs(x)", "c-refused": "Nag(x)", "d-right": "Neg(x)"}
    for name, node in nodes.items():
        write_case(tmp_path / "suite" / name, node, x, -x)
    bundle = tmp_path / "bundle"
    paths = [tmp_path / "suite", tmp_path / "suite/b-wrong"]
    assert python(ROOT / "tests/gpu/pack.py", bundle, *paths).returncode == 0
    script = """while read -r line; do
      case $line in *crashes*) kill -SEGV $$;; esac; echo "$line" | $real; done"""
    sabotage(bundle, "plumb-run-many", script)
    (bundle / "data/torn.tar.xz").write_bytes(b"no archive")
    status, rows = run(bundle, "--jobs=1")
    assert status == 1
    outcomes = [row["outcome"] for row in having(rows, suite="suite")]
    assert outcomes == ["crashed", "wrong", "refused", "passed"]
    text = (bundle / "report.md").read_text()
    assert "crashed: signal 11. (a-crashes cuda)" in text
    assert "(torn.tar.xz)" in text
    assert text.count(" (wrong) |") >= 2


def test_the_decoder_in_f16_is_a_case_that_passes(tmp_path):
    script = f"""import sys; sys.path.append("{ROOT}/tests/gpu")
import decode_step, halves, pathlib, workload
sizes = workload.Decoder(layers=2, width=64, hidden=64, head=16, vocabulary=50, context=8)
halves.in_halves(decode_step.decode_step(pathlib.Path("{tmp_path}"), sizes))"""
    assert python("-c", script).returncode == 0
    case = tmp_path / "decode-f16"
    assert np.load(case / "expected_0.npy").dtype == np.float16
    assert python(ROOT / "tests/conformance/check_cases.py", case).stdout == b"1 of 1 pass\n"


@pytest.mark.parametrize("signal", ["TERM", "KILL"])
def test_a_run_that_is_killed_keeps_its_results(bundle, signal, monkeypatch, tmp_path):
    monkeypatch.setenv("TMPDIR", str(tmp_path))  # A killed run cannot remove what it unpacked.
    sabotage(bundle, "plumb-benchmark-module", f"kill -{signal} $PPID; read -r forever")
    assert run(bundle, "--only=minilm/cuda")[0] != 0
    assert (bundle / "report.md").exists() == (signal == "TERM")
    text = python(bundle / "report.py", bundle / "results.jsonl").stdout.decode()
    assert "| `timed` | 1 of 1 pass |" in text


def test_the_loader_that_travelled_serves_a_machine_that_has_none(bundle):
    has_loader = f"case $LD_LIBRARY_PATH in *{bundle}/lib*)"
    sabotage(bundle, "plumb-run-module", f"{has_loader} echo 'vulkan://0: A GPU';; esac")
    sabotage(bundle, "plumb-run-many", f"{has_loader} exec $real;; esac; exit 2")
    assert (bundle / "lib/libvulkan.so.1").exists()
    assert run(bundle, "--only=cases/.*/cuda")[0] == 0
    assert "- vulkan://0: A GPU" in (bundle / "report.md").read_text()


def test_a_hang_costs_one_step(tmp_path):
    child = Child(["cat"])
    steps = [Step({"case": "a"}, partial(child.ask, "")), Step({"case": "b"}, lambda _: {})]
    schedule = Schedule(tmp_path / "journal", {"only": 1}, float("inf"), 0.01)
    schedule.run("only", [steps])
    assert [row["outcome"] for row in schedule.rows] == ["hung", "passed"]
    assert child.process.wait() == -9


def test_phases_share_the_deadline(tmp_path):
    """The first saves 15 of its 30 seconds, so the others get (90 - 15) * 2 / 4 each."""
    now, limits = [0.0], []

    def take(seconds, limit):
        limits.append(limit)
        now[0] += min(seconds, limit)
        return {}

    weights = {"quick": 2, "slow": 2, "last": 2}
    schedule = Schedule(tmp_path / "journal", weights, 90, 120, lambda: now[0])
    schedule.run("quick", [[Step({}, partial(take, 7.5))] * 2])
    schedule.run("slow", [[Step({}, partial(take, 1000))] * 4])
    schedule.run("last", [[Step({}, partial(take, 1))]])
    assert limits == [10, 10, 12.5, 12.5, 12.5, 12.5]
    assert [row["outcome"] for row in schedule.rows] == ["passed"] * 5 + ["skipped", "passed"]


def test_the_background_stops_for_a_timing():
    peer = Child(["cat"], is_background=True)
    with quiet():
        os.waitid(os.P_PID, peer.process.pid, os.WSTOPPED)
        assert Path(f"/proc/{peer.process.pid}/stat").read_text().split()[2] == "T"
    assert peer.ask("awake\n\f", 120) == "awake\n"
    peer.kill()


def test_a_lead_needs_a_right_result_and_every_peer():
    def rows(case, check, compiled):
        ours = {"phase": "GPU", "build": "cuda", "memory": "device", "check": check}
        eager = {"phase": "eager", "peer": report.EAGER, "median_ms": 3.0}
        peer = {"phase": "compiled", "peer": report.COMPILED} | compiled
        return [
            {"case": case, "outcome": "passed"} | row
            for row in (ours | {"median_ms": 0.5}, eager, peer)
        ]

    everything = rows("a", "passed", {"median_ms": 1.0}) + rows("b", "wrong", {"median_ms": 1.0})
    everything += rows("c", "passed", {"outcome": "hung"})
    assert report.gpu_times(everything).splitlines()[-3:] == [
        "| `a` | 0.500 | 3.00 | 1.00 | 2.00 |",
        "| `b` | 0.500 (wrong) | 3.00 | 1.00 |  |",
        "| `c` | 0.500 | 3.00 | hung |  |",
    ]
