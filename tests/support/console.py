"""Runs the Python package's console commands, which only pip would install."""

import subprocess
import sys
from typing import Any


def command(tool: str, *arguments: object, **options: Any) -> subprocess.CompletedProcess[bytes]:
    """Runs plumb-TOOL, whatever comes of it. `options` are those of subprocess.run."""
    program = f"from plumb._commands import {tool}_command as main; main()"
    words = [sys.executable, "-c", program, *map(str, arguments)]
    return subprocess.run(words, capture_output=True, timeout=300, **options)
