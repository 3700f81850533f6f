"""Builds C programs around compiled models, for this machine or another system, and runs them."""

import os
import shlex
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from helpers import ROOT, TOOLS, Array, Model, Plumb, load

HERE = Path(__file__).parent
# A build with sanitizers has libraries that link only with them.
HOST_COMPILER = shlex.split(os.environ.get("PLUMB_CC", "cc"))
STRICT = ["-Wall", "-Wextra", "-Wno-missing-field-initializers", "-Werror"]


@dataclass(frozen=True)
class System:
    flags: list[str]  # For plumb-compile.
    compiler: list[str]
    launcher: list[str]
    build: Path  # Of the runtime.
    suffix: str = ""

    @property
    def runtime(self) -> list[str]:
        return [f"-I{ROOT}/runtime/include", str(self.build / "lib/libplumb-runtime.a")]

    def link(self, plumb: Plumb, *arguments: object) -> Path:
        program = plumb.new_path(self.suffix)
        command = [*self.compiler, *STRICT, *map(str, arguments), "-o", str(program)]
        subprocess.run(command, cwd=plumb.folder, check=True)
        return program

    def call(self, plumb: Plumb, *command: object, **options: Any) -> Any:
        words = [*self.launcher, *map(str, command)]
        return subprocess.run(words, cwd=plumb.folder, capture_output=True, timeout=900, **options)

    def run_module(self, plumb: Plumb, *flags: object, **options: Any) -> Any:
        return self.call(
            plumb, self.build / f"bin/plumb-run-module{self.suffix}", *flags, **options
        )

    def run(
        self, plumb: Plumb, module: Path, inputs: Sequence[Array], *flags: str, results: int = 1
    ) -> list[Array]:
        """As Plumb.run, with this system's plumb-run-module."""
        paths = [plumb.new_path(".npy") for _ in range(results)]
        outputs = [f"--output=@{path}" for path in paths]
        done = self.run_module(
            plumb, f"--module={module}", *plumb.input_flags(inputs), *outputs, *flags
        )
        assert done.returncode == 0, done.stderr
        return [load(path) for path in paths]


def under_qemu(architecture: str, triple: str, cpu: str) -> System:
    launcher = [f"qemu-{triple.partition('-')[0]}", "-L", f"/usr/{triple}", "-cpu", cpu]
    build = ROOT / f"build/{architecture}-linux"
    return System([f"--triple={triple}"], [f"{triple}-gcc"], launcher, build)


HOST = System([], HOST_COMPILER, [], TOOLS.parent)
ARM = under_qemu("aarch64", "aarch64-linux-gnu", "max")
CORTEX_A7 = under_qemu("armv7", "arm-linux-gnueabihf", "cortex-a7")
CORTEX_A9 = under_qemu("armv7", "arm-linux-gnueabihf", "cortex-a9")
RV64GC = under_qemu("riscv64", "riscv64-linux-gnu", "rv64")
# Lanes that the specification leaves open are filled with ones, so that no code can rely on them.
RVV = "rv64,v=true,vext_spec=v1.0,rvv_ta_all_1s=true,rvv_ma_all_1s=true"
RVV128 = under_qemu("riscv64", "riscv64-linux-gnu", f"{RVV},vlen=128")
RVV256 = under_qemu("riscv64", "riscv64-linux-gnu", f"{RVV},vlen=256")
WINDOWS = System(
    ["--triple=x86_64-w64-mingw32"],
    ["x86_64-w64-mingw32-gcc"],
    [str(HERE / "wine")],
    ROOT / "build/x86_64-windows",
    ".exe",
)


def joined(arrays: Sequence[Array]) -> bytes:
    return b"".join(array.tobytes() for array in arrays)


def split(data: bytes, like: Sequence[Array]) -> list[Array]:
    (fields,) = np.frombuffer(data, [("", array.dtype, array.shape) for array in like])
    return [np.asarray(field) for field in fields]


def emit(plumb: Plumb, model: Model | str | Path, form: str, *flags: str) -> Path:
    """An object whose symbols begin with `model`, and which has its companion beside it."""
    path = plumb.new_path(".o")
    plumb.succeed(
        "compile", plumb.save(model), f"--emit={form}", "--name=model", *flags, "-o", path
    )
    return path


def link_kernels(plumb: Plumb, system: System, kernels: Path | None) -> Path:
    linked = ["-DKERNELS=model_kernels", kernels] if kernels else []
    return system.link(plumb, ROOT / "tests/support/raw_run.c", *linked, *system.runtime)


def run_raw(
    plumb: Plumb, system: System, program: Path, module: Path, inputs: Sequence[Array]
) -> Any:
    sizes = [size for array in inputs for size in array.shape]
    return system.call(plumb, program, module, *sizes, input=joined(inputs))


def run_linked(
    plumb: Plumb, system: System, kernels: Path, inputs: Sequence[Array], like: Sequence[Array]
) -> list[Array]:
    """The results of the module beside `kernels`, which must map no code."""
    program = link_kernels(plumb, system, kernels)
    done = run_raw(plumb, system, program, kernels.with_suffix(".plumb"), inputs)
    assert (done.returncode, done.stderr) == (0, b"0 bytes became executable\n")
    return split(done.stdout.partition(b"\n")[2], like)


def link_standalone(
    plumb: Plumb, system: System, path: Path, input_count: int, result_count: int, *flags: str
) -> Path:
    tensors = [f"INPUT({i})" for i in range(input_count)]
    tensors += [f"RESULT({i})" for i in range(result_count)]
    defines = [f'-DHEADER="{path.with_suffix(".h")}"', f"-DTENSORS={','.join(tensors)}"]
    return system.link(plumb, HERE / "standalone_run.c", *defines, *flags, path)


def run_standalone(
    plumb: Plumb, system: System, path: Path, inputs: Sequence[Array], like: Sequence[Array]
) -> list[Array]:
    program = link_standalone(plumb, system, path, len(inputs), len(like))
    done = system.call(plumb, program, input=joined(inputs))
    assert done.returncode == 0, done.stderr
    return split(done.stdout, like)
