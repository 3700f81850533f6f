"""The process that converts a file: python -m plumb._frameworks.child EXTRA FOLDER < FILE.

It writes FOLDER/model.*. The converter never sees the file's name, so no module depends on that.
"""

import importlib
import sys
from pathlib import Path

from .._errors import CompileError
from .conversion import REFUSAL, import_failure


def main(extra: str, folder: Path) -> int:
    try:
        if extra == "torch":
            from .._torch.export import to_onnx

            to_onnx("/dev/stdin", folder)
        else:
            importlib.import_module(f".from_{extra}", __package__).convert(folder)
    except ImportError as error:
        sentence = import_failure(extra, error)
    except (CompileError, OSError) as error:
        sentence = str(error)
    else:
        return 0
    (folder / REFUSAL).write_text(sentence, "utf-8", "replace")
    return 1


if __name__ == "__main__":
    sys.exit(main(sys.argv[1], Path(sys.argv[2])))
