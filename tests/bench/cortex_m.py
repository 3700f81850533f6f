"""Prints the memory and the instructions that small networks take on QEMU's Cortex-M4.

Run it with tests/support, tests/embedding and tests/systems on the PYTHONPATH.
"""

import logging
import subprocess
import tempfile
from pathlib import Path

import board
from tiny_networks import NETWORKS, case_of

from helpers import Plumb
from programs import emit

ROWS = [(name, "qdq") for name in ("keywords", "person", "resnet", "autoencoder")]
ROWS += [("keywords", "tosa"), ("keywords", "f32")]


def measure(plumb: Plumb, name: str, form: str) -> str:
    net = NETWORKS[name]()
    case = case_of(net, form, plumb.folder, runs=1)
    rates = []
    for features in "-dsp", "+dsp":
        path = emit(plumb, case.model, "standalone", *board.M4.flags, f"--cpu-features={features}")
        (run,) = board.run(board.M4, path, [case.inputs[0].tobytes()])
        rates.append(f"{run.instructions / net.multiplications():.2f}")
    sections = subprocess.check_output(["size", "-A", path], text=True).splitlines()
    code, weights = (
        sum(int(line.split()[1]) for line in sections if line.startswith(section))
        for section in (".text", ".rodata")
    )
    arena = int(board.macros_of(path)["ARENA_SIZE"])
    sizes = [f"{size:,}" for size in (code, weights, arena, case.live_bytes, run.stack_bytes)]
    cells = [f"{name}, {form}", *sizes, f"{run.instructions / 1e6:.1f} M", *reversed(rates)]
    return f"| {' | '.join(cells)} |"


def main() -> None:
    logging.disable(logging.WARNING)
    print("| network | code | weights | arena | live | stack | instructions | per MAC | no DSP |")
    with tempfile.TemporaryDirectory() as folder:
        for name, form in ROWS:
            print(measure(Plumb(Path(folder)), name, form), flush=True)


if __name__ == "__main__":
    main()
