"""Time --max-error beside the peers in f32, and beside OpenVINO at its default precision.

Each model's precisions are chosen on real samples. Errors are the worst relative RMS errors on real
inputs from other sources, against ONNX Runtime in f32. Times are on the inputs of bench.py.
"""

import argparse
import statistics
import subprocess
import sys
import tempfile
from contextlib import ExitStack, closing
from pathlib import Path

import numpy as np

from bench import GROUPS, ROOT, time_plumb
from budget_errors import compile_within, errors, prepare, relative_error, unseen_feeds
from make_case import open_session
from peers import DEFAULT_OPENVINO, Peer, numbered
from results import print_table

F32_PEERS = ["ONNX Runtime", "OpenVINO"]


def default_openvino_error(
    case: Path, feeds: list[dict[str, np.ndarray]], expected: list[np.ndarray]
) -> float:
    sys.modules["openvino.tools.ovc"] = None  # type: ignore[assignment]  # As in peers.py.
    import openvino

    model = openvino.Core().compile_model(case / "model.onnx", "CPU")
    pairs = zip(feeds, expected, strict=True)
    return max(relative_error(model(feed)[0], wanted) for feed, wanted in pairs)


def race(case: Path, modules: list[Path], options: argparse.Namespace) -> list[float]:
    """The least times of the faster f32 peer, of OpenVINO's default, and of each module."""
    flags = [f"--threads={options.threads}", *(f"--input=@{x}" for x in numbered(case, "input"))]
    rounds = []
    with ExitStack() as stack:
        names = [*F32_PEERS, DEFAULT_OPENVINO]
        peers = [stack.enter_context(closing(Peer(n, case, options.threads, {}))) for n in names]
        for _ in range(options.rounds):
            times = [peer.time(options.seconds)[0] for peer in peers]
            for module in modules:
                run_flags = [f"--module={module}", *flags]
                times.append(time_plumb(run_flags, options.seconds, options.tools)[0])
            rounds.append(times)
    least = np.min(rounds, axis=0)
    return [min(least[: len(F32_PEERS)]), *least[len(F32_PEERS) :]]


def measure(case: Path, options: argparse.Namespace) -> tuple[list[float], list[float]]:
    """The times, and the errors of all but the f32 peer."""
    feeds, session = unseen_feeds(case), open_session(case / "model.onnx")
    expected = [session.run(None, feed)[0] for feed in feeds]
    found = [default_openvino_error(case, feeds, expected)]
    with tempfile.TemporaryDirectory() as scratch:
        modules = [Path(scratch, f"{budget:g}.plumb") for budget in options.budgets]
        for budget, module in zip(options.budgets, modules, strict=True):
            compile_within(case, budget, module, options)
            found.append(max(errors(module, feeds, expected)))
        return race(case, modules, options), found


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("names", metavar="MODEL", nargs="*", default=GROUPS["floats"].split())
    add("--models", type=Path, default=ROOT / "build/models", help="where models are, or are put")
    add("--tools", type=Path, default=ROOT / "build/bin")
    add("--budgets", type=lambda text: [*map(float, text.split(","))], default="1e-3,5e-2")
    add("--saved-plans", action="store_true", help="keep the precisions of an earlier run")
    add("--threads", type=int, default=1)
    add("--rounds", type=int, default=3)
    add("--seconds", type=float, default=0.4, help="of one turn")
    options = parser.parse_args()
    rows, speeds = [], []
    for name in options.names:
        times, found = measure(prepare(options.models, name), options)
        speeds.append([times[0] / ms for ms in times[1:]])
        cells = (
            f"{speed:.2f} ({error:.1e})" for speed, error in zip(speeds[-1], found, strict=True)
        )
        rows.append([name, f"{times[0]:.1f} ms", *cells])
        print(*rows[-1], file=sys.stderr)
    means = (statistics.geometric_mean(column) for column in zip(*speeds, strict=True))
    rows.append(["geometric mean", "", *(f"**{mean:.2f}**" for mean in means)])
    budgets = (f"`--max-error={budget:g}`" for budget in options.budgets)
    print("Each speed is over the faster f32 peer's, and is followed by the worst error.")
    print_table(["model", "f32 peer", DEFAULT_OPENVINO, *budgets], rows)
    return 0


if __name__ == "__main__":
    try:
        sys.exit(main())
    except subprocess.CalledProcessError as error:
        sys.exit(error.returncode)
