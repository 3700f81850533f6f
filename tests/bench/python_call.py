"""Times one call of a one-op model from Python, in an environment where plumb is installed."""

import timeit
from pathlib import Path

import numpy as np
import plumb

MODEL = Path(__file__).parents[1] / "install/application/negate.mlir"
CALLS = 20_000


def main() -> None:
    module = plumb.compile(MODEL)
    model, session = plumb.load(module), plumb.InferenceSession(module)
    x = np.ones(4, np.float32)
    feed = {model.inputs[0].name: x}
    scope = {"model": model, "session": session, "x": x, "feed": feed}
    for call in "model(x)", "model(**feed)", "session.run(None, feed)":
        seconds = min(timeit.repeat(call, globals=scope, number=CALLS, repeat=9))
        print(f"{seconds / CALLS * 1e6:5.2f} us  {call}")


if __name__ == "__main__":
    main()
