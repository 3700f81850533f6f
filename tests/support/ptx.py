"""Gives Plumb's PTX to NVIDIA's own assembler, which is stricter than the simulator."""

import re
import subprocess
from pathlib import Path

from helpers import Model, Plumb


def assemble(
    plumb: Plumb, model: Model | Path, *flags: str, architecture: str, may_spill: bool
) -> None:
    listing = plumb.emit(model, "ptx", *flags, f"--cuda-arch={architecture}")
    kernels = re.split(r"(?=\.version)", listing)[1:]
    assert kernels
    strict = [] if may_spill else ["--warn-on-spills", "-Werror"]
    for text in kernels:
        (plumb.folder / "kernel.ptx").write_text(text)
        command = ["ptxas", f"-arch={architecture}", *strict, "kernel.ptx"]
        subprocess.run(command, cwd=plumb.folder, check=True)
