#!/usr/bin/env python3
"""Check every module of this bundle on this machine, and time those that are to be timed.

Each result is added to results.jsonl as it comes. At the end they are also in report.json, and as
Markdown tables in report.md and on standard output. Exits 0 when nothing failed and every case
was checked.
"""

import argparse
import importlib.util
import itertools
import json
import math
import re
import signal
import sys
import tarfile
import tempfile
import threading
import time
from collections.abc import Iterable, Iterator
from functools import partial
from pathlib import Path

import check_cases
import children
import machine
import report
from check_cases import Failure
from children import Child, json_in, quiet
from report import having
from schedule import Row, Schedule, Step
from workload import HALF, NAMES, NARROW_SHARES

HERE = Path(__file__).resolve().parent
# The phases in their order, with an estimate of the seconds that each needs in the standard run.
# PyTorch compiles in the background from the checks on, so those figures come last.
WEIGHTS: dict[str, float] = {
    "set-up": 60,
    "checks": 120,
    "GPU": 55,
    "eager": 30,
    "CPU": 65,
    "variant checks": 30,
    "variants": 25,
    "profiles": 10,
    "compiled": 80,
}
THREADS = [1, 2, 4, 8, 16]
LIMITS_TO_COMPILE = 5  # A peer may prepare for this many times a step's limit.


def unpack(path: Path, folder: Path, _: float) -> Row:
    with tarfile.open(path) as archive:
        archive.extraction_filter = getattr(tarfile, "data_filter", None)
        for member in archive:
            (folder / member.name).parent.mkdir(parents=True, exist_ok=True)
            archive.extract(member, folder)
    return {}


def about(module: Path) -> Row:
    return {"suite": module.parents[1].name, "case": module.parent.name, "build": module.stem}


def grouped(modules: Iterable[Path], key: str) -> list[list[Path]]:
    groups: dict[str, list[Path]] = {}
    for module in modules:
        groups.setdefault(about(module)[key], []).append(module)
    return list(groups.values())


def in_turns(modules: Iterable[Path]) -> list[Path]:
    """The suites take turns, so that each has some cases checked if the time runs out."""
    turns = itertools.zip_longest(*grouped(modules, "suite"))
    return [module for turn in turns for module in turn if module]


class Session:
    """The steps of one run, which later phases choose by the results of earlier ones."""

    def __init__(self, folder: Path, schedule: Schedule, options: argparse.Namespace) -> None:
        self.folder, self.schedule, self.options = folder, schedule, options
        self.checkers: dict[int, Child] = {}  # A plumb-run-many for each thread.

    def results(self, module: Path, **members: object) -> list[Row]:
        return having(self.schedule.rows, **about(module), **members)

    def skip(self, phase: str, why: str, what: Row | None = None) -> None:
        self.schedule.record({"phase": phase, **(what or {}), "outcome": "skipped", "detail": why})

    def run_phase(self, phase: str, lanes: list[Iterable[Step]], jobs: int = 1) -> None:
        start = time.monotonic()
        self.schedule.run(phase, lanes, jobs)
        while self.checkers:
            self.checkers.popitem()[1].kill()
        if rows := having(self.schedule.rows, phase=phase):
            passed, seconds = len(having(rows, outcome="passed")), time.monotonic() - start
            print(f"{phase}: {passed} of {len(rows)} steps passed in {seconds:.0f} s", flush=True)

    def check(self, module: Path, flags: list[str], limit: float) -> Row:
        if module.suffix == ".absent":
            raise Failure(*json.loads(module.read_text()))

        def run(io: list[str]) -> None:
            thread = threading.get_ident()
            if self.checkers.get(thread) not in Child.alive:
                self.checkers[thread] = Child([HERE / "bin/plumb-run-many"])
            words = [str(module.parent), module.name, *io, *flags, *self.options.flag]
            self.checkers[thread].ask("\t".join(words), limit)

        share = max(NARROW_SHARES.get(word, 0) for word in module.stem.split("-"))
        return {"error": check_cases.judge(module.parent, run, share)}

    def list_variants(self, module: Path, limit: float) -> Row:
        command = [f"{HERE}/bin/plumb-dump-module", "--json", "--brief", str(module)]
        return {"variants": json_in(Child(command).answer(limit))["variants"]}

    def variants(self, module: Path) -> list[Row]:
        return [v for row in self.results(module, step="list") for v in row.get("variants", [])]

    def checks(self, modules: list[Path], timed: list[Path]) -> Iterator[Step]:
        """The models go first, so that the drivers compile their kernels while the suites run."""
        for module in [m for m in modules if m in timed]:
            yield Step(about(module) | {"step": "list"}, partial(self.list_variants, module))
            yield Step(about(module) | {"step": "check"}, partial(self.check, module, []))
        for module in in_turns(m for m in modules if m not in timed):
            yield Step(about(module) | {"step": "check"}, partial(self.check, module, []))

    def benchmark(self, module: Path, flags: list[str], limit: float) -> str:
        inputs, _ = check_cases.describe(module.parent)
        command = [f"{HERE}/bin/plumb-benchmark-module", f"--module={module.name}", *inputs, *flags]
        command += [f"--seconds={self.options.seconds}", *self.options.flag]
        with quiet():
            return Child(command, module.parent).answer(limit)

    def timing(self, module: Path, what: Row, *flags: str) -> Step:
        """A module whose check crashed or hung would only do so again, and waste the time."""
        checks = self.results(module, step="check", variant=what.get("variant"))
        check = checks[0]["outcome"] if checks else "skipped"

        def work(limit: float) -> Row:
            if check not in ("passed", "wrong", "skipped"):
                raise Failure("skipped", "Its check did not finish.")
            figures = json_in(self.benchmark(module, ["--json", *flags], limit))
            for usual in self.results(module, phase="GPU", outcome="passed"):
                if usual["device_description"] != figures["device_description"]:
                    raise Failure("skipped", f"It ran on {figures['device_description']} instead.")
            return figures | {"check": check.replace("skipped", "unchecked")} | what

        return Step(about(module) | what, work)

    def gpu_timings(self, modules: list[Path]) -> Iterator[Step]:
        for module in modules:
            yield self.timing(module, {"memory": "host"})
            if self.results(module, phase="GPU", device="cuda"):
                yield self.timing(module, {"memory": "device"}, "--device_memory")

    def cpu_timings(self, modules: list[Path]) -> Iterator[Step]:
        """The most threads go first, since their figures are those that a small machine lacks."""
        counts = [n for n in reversed(THREADS) if n <= machine.cores()]
        has_peer = importlib.util.find_spec("onnxruntime")
        if modules and len(counts) < len(THREADS):
            self.skip("CPU", f"More than {counts[0]} threads: there are {machine.cores()} cores.")
        if modules and not has_peer:
            self.skip("CPU", f"{report.ORT} is not installed.")

        def time_peer(case: Path, threads: int, limit: float) -> Row:
            arguments = [HERE / "ort_peer.py", case, threads, self.options.seconds]
            with quiet():
                return json_in(Child([sys.executable, *map(str, arguments)]).answer(limit))

        for threads, builds in itertools.product(counts, grouped(modules, "case")):
            for module in builds:
                yield self.timing(module, {"threads": threads}, f"--threads={threads}")
            case = builds[0].parent
            if has_peer and (case / "model.onnx").exists():
                what = {"case": case.name, "peer": report.ORT, "threads": threads}
                yield Step(what, partial(time_peer, case, threads))

    def other_variants(self, module: Path) -> list[str]:
        """Those that this machine can run, but for the one that the runtime chose."""
        names = []
        for chosen in self.results(module, phase="GPU", memory="host", outcome="passed"):
            for variant in having(self.variants(module), target=chosen["device"]):
                if not variant["runs_here"]:
                    what = about(module) | {"variant": variant["name"]}
                    self.skip("variant checks", "No device here can run the variant.", what)
                elif variant["name"] != chosen["variant"]:
                    names.append(variant["name"])
        return names

    def variant_check(self, module: Path, variant: str) -> Step:
        what = about(module) | {"step": "check", "variant": variant}
        return Step(what, partial(self.check, module, [f"--variant={variant}"]))

    def profile(self, module: Path, limit: float) -> Row:
        text = self.benchmark(module, ["--profile"], limit)
        with (self.options.out / "profiles.txt").open("a") as profiles:
            print(module.parent.name, text, sep="/", file=profiles)
        return {}

    def start_peers(self, modules: list[Path]) -> dict[str, dict[Child, str]]:
        """For each phase, the processes that prepare in the background, and the case of each."""
        options = self.options
        cases = {m.parent.name + HALF * ("f16" in m.stem.split("-")) for m in modules} & set(NAMES)
        # If the listing failed, perhaps in Vulkan's driver, PyTorch may still find its device.
        listings = having(self.schedule.rows, step="devices", outcome="passed")
        lacks_cuda = any("cuda://" not in "".join(row["lines"]) for row in listings)
        obstacles = {
            f"--torch={options.torch} leaves PyTorch out.": options.torch == "none",
            "PyTorch is not installed.": not importlib.util.find_spec("torch"),
            "PyTorch has no CUDA device.": options.torch_device == "cuda" and lacks_cuda,
        }
        peers: dict[str, dict[Child, str]] = {"eager": {}, "compiled": {}}
        if cases and any(obstacles.values()):
            self.skip("eager", next(why for why, holds in obstacles.items() if holds))
            return peers
        for mode, case in itertools.product({"eager", options.torch}, sorted(cases)):
            command = [sys.executable, f"{HERE}/torch_peer.py", case, f"--mode={mode}"]
            command += [f"--seconds={options.seconds}", f"--device={options.torch_device}"]
            # With shared caches, a process that is stopped might hold a lock that another needs.
            names = ["CUDA_CACHE_PATH", "TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR"]
            settings = {name: str(self.folder / "peers" / mode / case / name) for name in names}
            settings |= {"TORCHINDUCTOR_COMPILE_THREADS": "1", "OMP_NUM_THREADS": "1"}
            child = Child(command, settings=settings, is_background=True)
            peers["eager" if mode == "eager" else "compiled"][child] = case
        return peers

    def peer_timings(self, name: str, peers: dict[Child, str]) -> Iterator[Step]:
        """Each is timed as soon as it is ready, so that one that never is holds up no other."""

        def work(peer: Child, limit: float) -> Row:
            if not peer.has_answered():
                raise Failure("hung", "It was still preparing.")
            peer.answer(0)
            with quiet(but=peer):
                return json_in(peer.ask("", limit))

        end = min(self.schedule.end, time.monotonic() + LIMITS_TO_COMPILE * self.options.limit)
        while peers:
            peer = children.first_to_answer(list(peers), end)
            yield Step({"case": peers.pop(peer), "peer": name}, partial(work, peer))
            peer.kill()

    def set_up(self) -> list[Path]:
        """Returns the chosen modules, and the notes of those that the compiler did not write."""
        steps = [Step({}, machine.describe_host), Step({"step": "devices"}, machine.find_devices)]
        for path in sorted((HERE / "data").glob("*.tar.xz"), key=lambda p: -p.stat().st_size):
            steps.append(Step({"case": path.name}, partial(unpack, path, self.folder)))
        self.run_phase("set-up", [steps], self.options.jobs)
        found = sorted([*self.folder.rglob("*.plumb"), *self.folder.rglob("*.absent")])
        return [m for m in found if re.search(self.options.only, str(m.relative_to(self.folder)))]

    def run(self) -> None:
        jobs = self.options.jobs
        modules = self.set_up()
        timed = [m for m in modules if about(m)["suite"] == "timed" and m.suffix == ".plumb"]
        peers = self.start_peers(timed)
        self.run_phase("checks", [self.checks(m, timed) for m in grouped(modules, "build")], jobs)
        on_cpu = [module for module in timed if having(self.variants(module), target="cpu")]
        on_gpu = [module for module in timed if module not in on_cpu]
        self.run_phase("GPU", [self.gpu_timings(on_gpu)])
        self.run_phase("eager", [self.peer_timings(report.EAGER, peers["eager"])])
        self.run_phase("CPU", [self.cpu_timings(on_cpu)])
        others = {module: self.other_variants(module) for module in on_gpu}
        lanes: list[Iterable[Step]] = [
            [self.variant_check(module, variant) for module in some for variant in others[module]]
            for some in grouped(on_gpu, "build")
        ]
        self.run_phase("variant checks", lanes, jobs)
        timings = [
            self.timing(module, {"variant": variant}, f"--variant={variant}")
            for module in on_gpu
            for variant in others[module]
        ]
        self.run_phase("variants", [timings])
        ran = [m for m in timed if self.options.profile and self.results(m, check="passed")]
        self.run_phase("profiles", [[Step(about(m), partial(self.profile, m)) for m in ran]])
        self.run_phase("compiled", [self.peer_timings(report.COMPILED, peers["compiled"])])


def parse_options(deadline: float) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("--only", default="", help="a regular expression over SUITE/CASE/BUILD")
    add("--flag", action="append", default=[], help="passed to Plumb's tools")
    add("--jobs", type=int, default=machine.cores(), help="of checks at a time")
    add("--deadline", type=float, default=deadline, help="seconds for the whole run (%(default)s)")
    add("--limit", type=float, default=120, help="seconds for one step at most")
    add("--seconds", type=float, default=0.5, help="of each timing")
    add("--profile", action="store_true", help="also write OUT/profiles.txt")
    add("--out", type=Path, default=HERE, help="the folder for the results")
    add(
        "--torch",
        default="default",
        help="none, eager, or a mode of torch.compile such as max-autotune-no-cudagraphs",
    )
    add("--torch-device", choices=["cuda", "cpu"], default="cuda", help="cpu is for rehearsals")
    return parser.parse_args()


def main() -> int:
    plan = json.loads((HERE / "plan.json").read_text()) if (HERE / "plan.json").exists() else {}
    options = parse_options(plan.get("deadline", math.inf))
    options.out.mkdir(parents=True, exist_ok=True)
    for name in ("profiles.txt", "report.json", "report.md"):
        (options.out / name).unlink(missing_ok=True)
    schedule = Schedule(options.out / "results.jsonl", WEIGHTS, options.deadline, options.limit)
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        session = Session(Path(folder), schedule, options)
        for what, why in plan.get("left_out", {}).items():
            session.skip("packing", why, {"case": what})
        try:
            session.run()
        except KeyboardInterrupt:
            schedule.record({"phase": "the run", "outcome": "failed", "detail": "It was stopped."})
        finally:
            rows = schedule.close()
            children.kill_all()
            (options.out / "report.json").write_text(json.dumps(rows, indent=1))
            (options.out / "report.md").write_text(text := report.markdown(rows))
            print("\n" + text, end="", flush=True)
    checks = having(rows, phase="checks", step="check")
    is_cut_short = any(having(rows, phase=p, outcome="skipped") for p in ("set-up", "checks"))
    return bool(report.failures(rows)) or is_cut_short or not checks


if __name__ == "__main__":
    sys.exit(main())
