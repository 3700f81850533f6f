"""Try --max-error on trained models.

Each model is compiled for each budget from real samples, and then runs real inputs from other
sources. An error is the relative RMS error of one input's result against ONNX Runtime's in f32. The
command fails if one exceeds 1.5 budgets. Float inputs also run at ten times their size, where the
results must be finite.
"""

import argparse
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import plumb

from bench import ROOT, fetch, run_exporter
from make_case import open_session

TRAINED = (
    "resnet50 resnet18 vit-base dinov2 whisper-encoder minilm e5 reranker bert-base sentiment"
    " albert distilgpt2"
)
ALLOWED_BUDGETS = 1.5
LARGER = 10
Feed = dict[str, np.ndarray]


def prepare(folder: Path, name: str) -> Path:
    case = fetch(name, folder)
    if not (case / "unseen").exists():
        run_exporter("samples.py", folder, name)
    return case


def unseen_feeds(case: Path) -> list[Feed]:
    return [dict(np.load(path)) for path in sorted((case / "unseen").glob("*.npz"))]


def compile_within(case: Path, budget: float, module: Path, options: argparse.Namespace) -> None:
    plan = case / f"{budget:g}.plan"
    flags = [
        f"--max-error={budget}",
        f"--samples={case / 'samples'}",
        f"--save-precision-plan={plan}",
    ]
    if options.saved_plans and plan.exists():
        flags = [f"--precision-plan={plan}"]
    command = [options.tools / "plumb-compile", case / "model.onnx", *flags, "-o", module]
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)


def relative_error(actual: np.ndarray, expected: np.ndarray) -> float:
    return float(np.linalg.norm(actual - expected) / np.linalg.norm(expected))


def errors(module: Path, feeds: list[Feed], expected: list[np.ndarray]) -> list[float]:
    model = plumb.load(module)
    results = (next(iter(model.run(feed).values())) for feed in feeds)
    return [relative_error(*pair) for pair in zip(results, expected, strict=True)]


def try_model(case: Path, options: argparse.Namespace) -> bool:
    feeds = unseen_feeds(case)
    has_floats = all(x.dtype.kind == "f" for x in feeds[0].values())
    larger = [{name: x * LARGER for name, x in feed.items()} for feed in feeds[:4] if has_floats]
    session = open_session(case / "model.onnx")
    expected = [session.run(None, feed)[0] for feed in feeds + larger]
    passes = True
    for budget in options.budgets:
        module = case / f"{budget:g}.plumb"
        start = time.perf_counter()
        compile_within(case, budget, module, options)
        seconds = time.perf_counter() - start
        found = np.array(errors(module, feeds + larger, expected)) / budget
        module.unlink()
        usual, large = found[: len(feeds)], found[len(feeds) :]
        passes &= bool(usual.max() <= ALLOWED_BUDGETS and np.isfinite(large).all())
        cells = [case.name, f"{budget:g}", f"{seconds:.0f} s", f"{np.median(usual):.2f}"]
        cells += [f"{usual.max():.2f}", f"{large.max():.2f}" if larger else ""]
        print("|", " | ".join(cells), "|", flush=True)
    return passes


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("names", metavar="MODEL", nargs="*", default=TRAINED.split())
    add("--models", type=Path, default=ROOT / "build/models", help="where models are, or are put")
    add("--tools", type=Path, default=ROOT / "build/bin")
    add("--budgets", type=lambda text: [*map(float, text.split(","))], default="1e-3,1e-2,5e-2")
    add("--saved-plans", action="store_true", help="keep the precisions of an earlier run")
    options = parser.parse_args()
    cases = [prepare(options.models, name) for name in options.names]
    print("Errors are in budgets.\n")
    print(f"| model | budget | compiling | median error | worst | worst at {LARGER} times |")
    print("| --- | --: | --: | --: | --: | --: |")
    return sum(not try_model(case, options) for case in cases) > 0


if __name__ == "__main__":
    sys.exit(main())
