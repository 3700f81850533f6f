#!/usr/bin/env python3
"""Check every module of this bundle on this machine's GPU, and time those that are to be timed.

Times are medians in ms. "host" counts from inputs in host memory to results there, and "device"
leaves both on the GPU, as PyTorch's figures do. The error is a share of the largest result.
Exits 0 when every module passes.
"""

import argparse
import importlib.util
import json
import os
import re
import signal
import subprocess
import sys
import tarfile
import tempfile
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import check_cases
from check_cases import Failure
from torch_peer import ARCHITECTURES, TYPES

HERE = Path(__file__).resolve().parent
# The share of the largest result by which a module that narrows its products may be off.
NARROW_SHARES = {"tf32": 2e-2, "f16": 2e-2, "bf16": 1e-1}
PIPES: dict[str, Any] = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
Row = dict[str, Any]


class Runner:
    """A plumb-run-many for each thread, which is replaced when a case has ended it."""

    def __init__(self, seconds: float) -> None:
        self.seconds = seconds
        self.processes: dict[int, subprocess.Popen[str]] = {}

    def run(self, module: Path, flags: list[str]) -> None:
        thread = threading.get_ident()
        process = self.processes.pop(thread, None) or subprocess.Popen(
            [HERE / "bin/plumb-run-many"], stderr=subprocess.STDOUT, errors="replace", **PIPES
        )
        assert process.stdin and process.stdout
        watchdog = threading.Timer(self.seconds, process.kill)
        watchdog.start()
        print(module.parent, module, *flags, sep="\t", file=process.stdin, flush=True)
        lines = []
        while (line := process.stdout.readline()) not in ("", "\f\n"):
            lines.append(line.strip())
        watchdog.cancel()
        if line:
            self.processes[thread] = process
            return
        process.communicate()
        said = " ".join(lines) or f"status {process.returncode}"
        kind = {2: "failed", -signal.SIGKILL: "hung"}.get(process.returncode, "crashed")
        raise Failure("crashed" if "internal error" in said else kind, said[:400])

    def close(self) -> None:
        for process in self.processes.values():
            process.communicate()


def check(module: Path, runner: Runner, flags: list[str]) -> Row:
    row: Row = {"suite": module.parents[1].name, "case": module.parent.name, "build": module.stem}
    share = max(NARROW_SHARES.get(word, 0) for word in module.stem.split("-"))
    try:
        error = check_cases.judge(module.parent, lambda io: runner.run(module, io + flags), share)
    except Failure as failure:
        kind, detail = failure.args
        print(f"{kind:8}{row['case']} ({row['build']}): {detail}", flush=True)
        return row | {"outcome": kind, "detail": detail}
    return row | {"outcome": "passed", "error": error}


def check_build(modules: list[Path], options: argparse.Namespace) -> list[Row]:
    runner = Runner(options.limit)
    with ThreadPoolExecutor(options.jobs) as pool:
        rows = list(pool.map(lambda module: check(module, runner, options.flag), modules))
    runner.close()
    for suite in sorted({row["suite"] for row in rows}):
        tally = Counter(row["outcome"] for row in rows if row["suite"] == suite)
        print(f"{suite} ({modules[0].stem}): {check_cases.summary(tally)}", flush=True)
    return rows


def benchmark(module: Path, options: argparse.Namespace, *flags: str) -> str:
    """What the tool prints, or nothing if it fails."""
    inputs, _ = check_cases.describe(module.parent)
    command = [f"{HERE}/bin/plumb-benchmark-module", f"--module={module}", *inputs, *flags]
    command += [f"--seconds={options.seconds}", *options.flag]
    return subprocess.run(command, cwd=module.parent, stdout=subprocess.PIPE, text=True).stdout


def time_module(module: Path, options: argparse.Namespace) -> Row:
    times = {"host": json.loads(benchmark(module, options, "--json") or "{}")}
    if times["host"].get("device") == "cuda":
        times["device"] = json.loads(
            benchmark(module, options, "--json", "--device_memory") or "{}"
        )
    if options.profile:
        with (options.out / "profiles.txt").open("a") as profiles:
            print(benchmark(module, options, "--profile"), file=profiles)
    return times


def print_times(row: Row) -> None:
    times = {side: row.get(side, {}).get("median_ms") for side in ("host", "device")}
    figures = "".join(f"  {side} {ms:8.3f}" for side, ms in times.items() if ms)
    verdict = f"error {row['error']:.1e}" if "error" in row else row["outcome"].upper()
    print(f"{row['case']:18}{row['build']:22}{figures}  {verdict}", flush=True)


def start_peers(names: set[str], options: argparse.Namespace) -> list[subprocess.Popen[str]]:
    """They warm up side by side, and then each waits for its turn."""
    if options.torch == "none" or not importlib.util.find_spec("torch"):
        return []
    command = [sys.executable, f"{HERE}/torch_peer.py", f"--seconds={options.seconds}"]
    return [
        subprocess.Popen([*command, f"--mode={options.torch}", name, kind], **PIPES)
        for name in ARCHITECTURES
        if name in names
        for kind in TYPES
    ]


def time_peer(peer: subprocess.Popen[str]) -> Row:
    row: Row = json.loads(peer.communicate("\n")[0] or "{}")
    if row:
        figures = "".join(f"  {how} {ms:8.3f}" for how, ms in row["median_ms"].items())
        print(f"{row['case']:18}{'PyTorch ' + row['type']:22}{figures}", flush=True)
    return row


def unpack(path: Path, folder: Path) -> None:
    with tarfile.open(path) as archive:
        archive.extraction_filter = getattr(tarfile, "data_filter", None)
        for member in archive:
            (folder / member.name).parent.mkdir(parents=True, exist_ok=True)
            archive.extract(member, folder)


def run(folder: Path, options: argparse.Namespace) -> Row:
    with ThreadPoolExecutor(options.jobs) as pool:
        list(pool.map(lambda path: unpack(path, folder), (HERE / "data").glob("*.tar.xz")))
    everything = sorted(folder.rglob("*.plumb"))
    modules = [m for m in everything if re.search(options.only, str(m.relative_to(folder)))]
    timed = [module for module in modules if module.parents[1] == folder / "timed"]
    peers = start_peers({module.parent.name for module in timed}, options)
    rows: dict[Path, Row] = {}
    for build in sorted({module.stem for module in modules}):
        chosen = [module for module in modules if module.stem == build]
        rows |= zip(chosen, check_build(chosen, options), strict=True)
    for peer in peers:
        assert peer.stdout
        peer.stdout.readline()
    for module in timed:
        if rows[module]["outcome"] in ("passed", "wrong"):
            rows[module] |= time_module(module, options)
        print_times(rows[module])
    return {"plumb": list(rows.values()), "torch": [time_peer(peer) for peer in peers]}


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--only", default="", help="a regular expression over SUITE/CASE/BUILD")
    parser.add_argument("--flag", action="append", default=[], help="passed to Plumb's tools")
    parser.add_argument("--jobs", type=int, default=os.cpu_count(), help="of checks at a time")
    parser.add_argument("--limit", type=float, default=120, help="seconds for one check")
    parser.add_argument("--seconds", type=float, default=0.5, help="of each timing")
    parser.add_argument("--profile", action="store_true", help="also write OUT/profiles.txt")
    parser.add_argument("--out", type=Path, default=HERE, help="the folder for report.json")
    parser.add_argument(
        "--torch",
        default="none" if sys.platform == "darwin" else "default",  # The peers need CUDA.
        help="none, eager, or a mode of torch.compile such as max-autotune-no-cudagraphs",
    )
    return parser.parse_args()


def main() -> int:
    options = parse_options()
    options.out.mkdir(parents=True, exist_ok=True)
    (options.out / "profiles.txt").unlink(missing_ok=True)
    subprocess.run([HERE / "bin/plumb-run-module", "--list_devices"], check=True)
    with tempfile.TemporaryDirectory() as folder:
        report = run(Path(folder), options)
    (options.out / "report.json").write_text(json.dumps(report, indent=1))
    return {row["outcome"] for row in report["plumb"]} != {"passed"}


if __name__ == "__main__":
    sys.exit(main())
