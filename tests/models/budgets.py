"""Try --max-error on trained models: `tests/models/run-budgets [MODEL ...]`.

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
from make_case import open_session

ROOT = Path(__file__).resolve().parents[2]
TRAINED = (
    "resnet50 resnet18 vit-base dinov2 whisper-encoder minilm e5 reranker bert-base sentiment"
    " albert distilgpt2"
)
ALLOWED_BUDGETS = 1.5
LARGER = 10
Feed = dict[str, np.ndarray]


def prepare(folder: Path, name: str) -> Path:
    uv = Path(sys.executable).with_name("uv")
    for script, made in [("onnx_models.py", "tolerance"), ("samples.py", "unseen")]:
        if not (folder / name / made).exists():
            subprocess.run([uv, "run", Path(__file__).with_name(script), folder, name], check=True)
    return folder / name


def errors(module: Path, feeds: list[Feed], expected: list[np.ndarray]) -> list[float]:
    model = plumb.load(module)
    results = (next(iter(model.run(feed).values())) for feed in feeds)
    pairs = zip(results, expected, strict=True)
    return [float(np.linalg.norm(x - y) / np.linalg.norm(y)) for x, y in pairs]


def try_model(case: Path, options: argparse.Namespace) -> bool:
    feeds = [dict(np.load(path)) for path in sorted((case / "unseen").glob("*.npz"))]
    has_floats = all(x.dtype.kind == "f" for x in feeds[0].values())
    larger = [{name: x * LARGER for name, x in feed.items()} for feed in feeds[:4] if has_floats]
    session = open_session(case / "model.onnx")
    expected = [session.run(None, feed)[0] for feed in feeds + larger]
    passes = True
    for budget in options.budgets:
        module = case / f"{budget:g}.plumb"
        command = [options.tools / "plumb-compile", case / "model.onnx", "-o", module]
        command += [f"--max-error={budget}", f"--samples={case / 'samples'}"]
        command += [f"--save-precision-plan={module.with_suffix('.plan')}"]
        start = time.perf_counter()
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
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
    options = parser.parse_args()
    cases = [prepare(options.models, name) for name in options.names]
    print("Errors are in budgets.\n")
    print(f"| model | budget | compiling | median error | worst | worst at {LARGER} times |")
    print("| --- | --: | --: | --: | --: | --: |")
    return sum(not try_model(case, options) for case in cases) > 0


if __name__ == "__main__":
    sys.exit(main())
