"""Checks exported pipelines against the libraries that trained them, and times the forests.

Times are the least processor time of several tries on one thread, through each Python interface.
Both are timed without the ZipMap, since building its dictionaries would dominate.
"""

import argparse
import sys
import time
import warnings
from typing import Any

import numpy as np
import onnx
import onnxruntime
import plumb
from classical_models import Trained, trained

# An export rounds thresholds and weights to f32, so a row on a boundary may fall the other way.
TOLERANCE, MOST_ROWS_APART = 1e-4, 0.001


def without_zip_map(model: onnx.ModelProto) -> onnx.ModelProto:
    model = onnx.load_from_string(model.SerializeToString())
    for node in model.graph.node:
        if node.op_type == "ZipMap":
            node.CopyFrom(onnx.helper.make_node("Identity", node.input, node.output))
    for output in model.graph.output:
        output.ClearField("type")
    return model


def rows_apart(case: Trained, session: Any) -> int:
    """How many rows get another label, value or probability than the library gives them."""
    results = session.run(None, {"X": case.rows})
    expected = case.estimator.predict(case.rows)
    if len(results) == 1:
        return int((~np.isclose(results[0].ravel(), expected, TOLERANCE, TOLERANCE)).sum())
    apart = results[0].ravel() != expected
    if hasattr(case.estimator, "predict_proba"):
        probabilities = case.estimator.predict_proba(case.rows)
        apart |= ~np.isclose(results[1], probabilities, TOLERANCE, TOLERANCE).all(axis=1)
    return int(apart.sum())


def least_times(sessions: list[Any], batches: list[np.ndarray], tries: int) -> list[float]:
    """The seconds that each session takes for a batch. They take turns, to share any noise."""
    feeds = [{"X": batch} for batch in batches]
    least = [np.inf] * len(sessions)
    for _ in range(tries):
        for i, session in enumerate(sessions):
            start = time.process_time()
            for feed in feeds:
                session.run(None, feed)
            least[i] = min(least[i], (time.process_time() - start) / len(feeds))
    return least


def session_of(library: Any, case: Trained) -> Any:
    options = library.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 3
    return library.InferenceSession(without_zip_map(case.model).SerializeToString(), options)


def check(case: Trained) -> bool:
    ours, theirs = (session_of(library, case) for library in (plumb, onnxruntime))
    apart, apart_there = rows_apart(case, ours), rows_apart(case, theirs)
    passes = apart <= MOST_ROWS_APART * len(case.rows)
    cells = [case.name, f"{apart} / {apart_there}"]
    if case.is_forest:
        singles = [case.rows[i : i + 1] for i in range(100)]
        for batches, tries, unit in ((singles, 50, 1e-6), ([case.rows], 7, 1e-3)):
            mine, other = least_times([ours, theirs], batches, tries)
            passes &= mine <= other
            cells.append(f"{mine / unit:.1f} / {other / unit:.1f}")
    print("|", " | ".join(cells), "|" if passes else "| FAILS", flush=True)
    return passes


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pipelines", nargs="*", help="names from tests/models/classical_models.py")
    warnings.simplefilter("ignore")
    names = parser.parse_args().pipelines
    print("Each cell is Plumb / ONNX Runtime.\n")
    print("| pipeline | rows that differ | one row, µs | 10,000 rows, ms |\n|---|---|---|---|")
    return sum(not check(case) for case in trained(names)) > 0


if __name__ == "__main__":
    sys.exit(main())
