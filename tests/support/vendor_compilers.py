"""Gives a model's kernels to the compilers of real GPUs, and reads the registers that they use.

None of the compilers needs its GPU. NVIDIA's is `ptxas`. AMD's and Intel's are in Mesa's Vulkan
drivers: RADV has a null device of its own, and ANV gets tests/simulators/intel.
"""

import functools
import hashlib
import json
import os
import re
import shutil
import subprocess
import sysconfig
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

from helpers import TOOLS, Model, Plumb

CACHE = TOOLS.parent / "vendor-compilers"  # Both ptxas's reports and Mesa's shaders, by their hash.

# For each architecture, the variant that the runtime would load on it.
NVIDIA = {
    "sm_75": "sm_75",
    **dict.fromkeys(["sm_80", "sm_86", "sm_89"], "sm_80"),
    **dict.fromkeys(["sm_90", "sm_100", "sm_120"], "sm_90"),
}
MESA = {
    "navi21": {"VK_LOADER_DRIVERS_SELECT": "radeon_icd*", "RADV_FORCE_FAMILY": "navi21"},
    "tigerlake": {
        "VK_LOADER_DRIVERS_SELECT": "intel_icd*",
        "INTEL_NO_HW": "1",
        "LD_PRELOAD": str(TOOLS.parent / "simulators/libi915.so"),
    },
}
# A thread of AMD's may have 256 registers, but beyond this only two subgroups fit on a SIMD.
AMD_REGISTERS = 168
INTEL_REGISTERS = 128  # A thread always has these, so ANV gives no count.


class Usage(NamedTuple):
    variant: str
    kernel: str
    registers: int  # Of a thread.
    spills: int  # In the compiler's own unit: bytes, registers or instructions.


@functools.cache
def ptxas() -> tuple[str, str]:
    """Its path and version. The one that scripts/test installs comes before the system's."""
    installed = Path(sysconfig.get_path("purelib")) / "nvidia/cu13/bin"
    path = shutil.which("ptxas", path=installed) or shutil.which("ptxas")
    assert path, "ptxas is missing, which scripts/test installs"
    return path, subprocess.check_output([path, "--version"], text=True)


def assemble(folder: Path, architecture: str, text: str) -> Usage:
    path, version = ptxas()
    name = hashlib.sha256(f"{version}{architecture}{text}".encode()).hexdigest()
    kept = CACHE / "ptxas" / name
    if not kept.exists():
        source = folder / f"{name}.ptx"
        source.write_text(text)
        command = [path, f"-arch={architecture}", "-v", source.name, "-o", f"{name}.cubin"]
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        kept.parent.mkdir(parents=True, exist_ok=True)
        partial = kept.with_suffix(f".{os.getpid()}")  # Another test may be reading `kept`.
        partial.write_text(done.stderr)
        partial.replace(kept)
    pattern = r"entry function '(\w+)'.* (\d+) bytes spill stores.*Used (\d+) registers"
    ((kernel, spills, registers),) = re.findall(pattern, kept.read_text(), re.DOTALL)
    return Usage(NVIDIA[architecture], kernel, int(registers), int(spills))


def split_kernels(listing: str) -> list[str]:
    return re.split(r"(?=\.version)", listing)[1:]


def usage_on_nvidia(plumb: Plumb, gpu: str, model: Model | Path, *flags: str) -> list[Usage]:
    listing = plumb.emit(model, "ptx", "--target=cuda", *flags, f"--cuda-arch={NVIDIA[gpu]}")
    work = functools.partial(assemble, plumb.folder, gpu)
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        return list(pool.map(work, split_kernels(listing)))


def read_statistics(gpu: str, kernel: dict[str, Any]) -> Usage:
    """A driver that renames its statistics fails here, and does not pass for having no spills."""
    names = kernel["variant"], kernel["kernel"]
    if gpu == "tigerlake":
        return Usage(*names, INTEL_REGISTERS, kernel["Spill Count"])
    # The count after scheduling may be higher, since that spends any registers that are spare.
    spills = kernel["Spilled VGPRs"] + kernel["Spilled SGPRs"]
    return Usage(*names, kernel["Pre-Sched VGPRs"], spills)


def build_pipelines(plumb: Plumb, gpu: str, module: Path, variant: str = "") -> list[Usage]:
    # The validation layer sees the same kernels on lavapipe.
    settings = {"VK_INSTANCE_LAYERS": "", "MESA_SHADER_CACHE_DIR": str(CACHE), **MESA[gpu]}
    output = plumb.succeed("vulkan-statistics", module, variant, env=os.environ | settings)
    return [read_statistics(gpu, json.loads(line)) for line in output.splitlines()]


def usage_on_mesa(plumb: Plumb, gpu: str, model: Model | Path, *flags: str) -> list[Usage]:
    return build_pipelines(plumb, gpu, plumb.compile(model, "--target=vulkan", *flags))


def usage(plumb: Plumb, gpu: str, model: Model | Path, *flags: str) -> list[Usage]:
    """Of every kernel in the variant that the GPU would run, whether or not a shape launches it."""
    kernels = (usage_on_mesa if gpu in MESA else usage_on_nvidia)(plumb, gpu, model, *flags)
    assert kernels
    return kernels


def assert_within_budget(plumb: Plumb, gpu: str, model: Model | Path, *flags: str) -> None:
    """The other two compilers set their own limit on registers, and spill to keep it."""
    kernels = usage(plumb, gpu, model, *flags)
    beyond = [k for k in kernels if k.spills or (gpu == "navi21" and k.registers > AMD_REGISTERS)]
    assert not beyond, "\n".join(map(str, beyond))
