#!/usr/bin/env python3
"""Save every intermediate value that ONNX Runtime computes, for plumb-diagnose --golden-dir.

    plumb-golden-dir model.onnx golden input_0.npy input_1.npy

Needs numpy, onnx and onnxruntime. Inputs are given in the model's order, or as NAME=FILE.npy.
"""

import argparse
import re
import sys
from collections import Counter
from pathlib import Path
from typing import Any, NoReturn

TOOL = "plumb-golden-dir"  # The name that it is installed under.
FAILURE = 2
LONGEST_STEM = 200


def fail(message: str) -> NoReturn:
    """One line, in which a name from the model cannot control the terminal."""
    text = "".join(c if c.isprintable() else "?" for c in " ".join(message.split()))
    print(f"{TOOL}: {text}", file=sys.stderr)
    sys.exit(FAILURE)


def file_stem(name: str) -> str:
    """As in Plumb's traces: each byte that a file system may refuse becomes an underscore."""
    return re.sub(rb"^\.|[^A-Za-z0-9.-]", b"_", name.encode()[:LONGEST_STEM]).decode()


def open_with_all_outputs(path: Path) -> Any:
    import onnx
    import onnxruntime

    model = onnx.load(path, load_external_data=False)
    outputs = {output.name for output in model.graph.output}
    model.graph.output.extend(
        onnx.helper.make_empty_tensor_value_info(name)
        for node in model.graph.node
        for name in node.output
        if name and name not in outputs
    )
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level = 4
    options.add_session_config_entry(
        "session.model_external_initializers_file_folder_path", str(path.resolve().parent)
    )
    return onnxruntime.InferenceSession(model.SerializeToString(), options)


def bind(names: list[str], arguments: list[str]) -> dict[str, Any]:
    import numpy as np

    pairs = [argument.partition("=") for argument in arguments]
    named = {name: path for name, _, path in pairs if path and name in names}
    paths = ["".join(pair) for pair in pairs if not (pair[2] and pair[0] in names)]
    free = [name for name in names if name not in named]
    if len(paths) != len(free):
        fail(f"the model takes {len(names)} inputs: {', '.join(names)}")
    files = named | dict(zip(free, paths, strict=True))
    return {name: np.load(path) for name, path in files.items()}


def is_plain(kind: str) -> bool:
    """Whether NumPy and Plumb both have ONNX Runtime's type of this name."""
    return bool(re.fullmatch(r"tensor\((bool|u?int(8|16|32|64)|float|float16|double)\)", kind))


def save_values(model: Path, folder: Path, inputs: list[str]) -> None:
    import numpy as np

    if any(folder.glob("*.npy")):
        fail(f"{folder} already holds .npy files; name a new folder")
    session = open_with_all_outputs(model)
    feed = bind([argument.name for argument in session.get_inputs()], inputs)
    # A file that two names share would be taken for both, also where case does not count.
    stems = Counter(file_stem(output.name).lower() for output in session.get_outputs())
    names = [
        output.name
        for output in session.get_outputs()
        if is_plain(output.type) and stems[file_stem(output.name).lower()] == 1
    ]
    values = session.run(names, feed)
    folder.mkdir(parents=True, exist_ok=True)
    for name, value in zip(names, values, strict=True):
        np.save(folder / f"{file_stem(name)}.npy", value)
    print(f"saved {len(names)} of {len(session.get_outputs())} values in {folder}")


def main() -> None:
    parser = argparse.ArgumentParser(
        TOOL, description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("model", type=Path, help="an .onnx file")
    parser.add_argument("folder", type=Path, help="a new folder for the values")
    parser.add_argument("inputs", nargs="*", metavar="INPUT", help="FILE.npy or NAME=FILE.npy")
    options = parser.parse_args()
    try:
        save_values(options.model, options.folder, options.inputs)
    except ImportError as error:
        fail(f"{error}; install what it needs: {sys.executable} -m pip install onnx onnxruntime")
    except OSError as error:
        fail(f"{error.filename}: {error.strerror}" if error.filename else str(error))
    except Exception as error:  # The errors of protobuf and ONNX Runtime share no other base.
        fail(f"ONNX Runtime cannot run {options.model} on these inputs: {error}")


if __name__ == "__main__":
    main()
