"""The modules that earlier releases wrote, and the calls that they must answer."""

from collections.abc import Iterator
from pathlib import Path

import ml_dtypes
import numpy as np

from helpers import Array

HERE = Path(__file__).parent


def modules_for(target: str) -> list[Path]:
    """`target` is a GPU's, or a CPU's architecture."""
    paths = sorted(HERE.glob("format-*/*/*.plumb"))
    found = [path for path in paths if target in path.name.partition(".")[0].split("+")]
    assert found
    return found


def name_of(module: Path) -> str:
    return str(module.relative_to(HERE).with_suffix(""))


def arrays_in(path: Path) -> list[Array]:
    with np.load(path) as archive:
        return [x.view(ml_dtypes.bfloat16) if x.dtype == "V2" else x for x in archive.values()]


def calls_of(module: Path) -> Iterator[tuple[str, list[Array], list[Array]]]:
    """Each is a function's name, its inputs, and the results that are expected."""
    paths = sorted(module.parent.glob("*.inputs.npz"))
    assert paths
    for path in paths:
        expected = path.with_name(path.name.replace(".inputs.", ".expected."))
        yield path.name.partition(".")[0], arrays_in(path), arrays_in(expected)
