"""What a benchmark measures, and its tables and chart."""

import math
import statistics
from dataclasses import dataclass, field

PLUMB = "Plumb"
MAPPED = "Plumb, mapped"  # Opened with PLUMB_OPEN_MAP. Only its start is reported.


@dataclass
class Figures:
    """Of one runtime, on one model and number of threads."""

    least_ms: float = math.inf
    first_ms: float = math.inf  # Opening the model and running it once.
    peak_bytes: int = 0

    def note(self, least_ms: float, first_ms: float, peak_bytes: int) -> None:
        self.least_ms = min(self.least_ms, least_ms)
        self.first_ms = min(self.first_ms, first_ms)
        self.peak_bytes = max(self.peak_bytes, peak_bytes)

    def start_ms(self) -> float:
        """Opening and a first run, less a steady run."""
        return self.first_ms - self.least_ms


@dataclass
class Result:
    model: str
    compile_seconds: float
    compile_peak_bytes: int
    module_bytes: int
    races: dict[int, dict[str, Figures]] = field(default_factory=dict)  # By threads, then runtime.

    def peers(self, threads: int) -> list[Figures]:
        return [f for name, f in self.races[threads].items() if name not in (PLUMB, MAPPED)]

    def speed(self, threads: int) -> float:
        fastest_peer = min(peer.least_ms for peer in self.peers(threads))
        return fastest_peer / self.races[threads][PLUMB].least_ms


def print_table(names: list[str], rows: list[list[str]]) -> None:
    print()
    for cells in [names, ["---", *["--:"] * (len(names) - 1)], *rows]:
        print("|", " | ".join(cells), "|")


def runtimes_in(results: list[Result]) -> list[str]:
    names = {name: 0 for r in results for race in r.races.values() for name in race}
    return [name for name in names if name != MAPPED]


def print_speeds(results: list[Result], threads: list[int]) -> None:
    """Times are in milliseconds, for each number of threads in turn."""
    names = runtimes_in(results)

    def times(result: Result, name: str) -> str:
        found = [race[name].least_ms for race in result.races.values() if name in race]
        return " / ".join(f"{ms:.{3 if ms < 1 else 2 if ms < 10 else 1}f}" for ms in found)

    rows = [
        [r.model, *(times(r, name) for name in names), *(f"{r.speed(n):.2f}" for n in threads)]
        for r in results
    ]
    means = [statistics.geometric_mean(r.speed(n) for r in results) for n in threads]
    rows.append(["geometric mean", *[""] * len(names), *(f"**{mean:.2f}**" for mean in means)])
    print_table(["model", *names, *(f"speed on {n}" for n in threads)], rows)


def print_costs(results: list[Result], threads: int) -> None:
    """Each peer's figure is the better. A start is followed by its share of the peer's."""

    def row(result: Result) -> list[str]:
        race, peers = result.races[threads], result.peers(threads)
        peers_start = min(peer.start_ms() for peer in peers)
        starts = race[PLUMB].start_ms(), race[MAPPED].start_ms()
        peaks = race[PLUMB].peak_bytes, min(peer.peak_bytes for peer in peers)
        return [
            result.model,
            f"{result.compile_seconds:.1f} s",
            *(f"{size / 1e6:.0f} MB" for size in (result.compile_peak_bytes, result.module_bytes)),
            *(f"{ms:.1f} ms ({ms / peers_start:.0%})" for ms in starts),
            f"{peers_start:.1f} ms",
            *(f"{size / 1e6:.0f} MB" for size in peaks),
        ]

    names = ["model", "compile", "its peak", "module"]
    names += ["start", "mapped", "peer's", "memory", "peer's"]
    print_table(names, [row(result) for result in results])


def chart(results: list[Result], threads: list[int]) -> str:
    """An SVG with a bar for each speed, which grows from 1: to the left where Plumb loses."""
    left, unit, bar, top = 130, 260, 11, 34
    colours = ["#2b6cb0", "#90b8e0", "#888888"]
    pitch = bar * len(threads) + 8
    speeds = [r.speed(n) for r in results for n in threads]
    low, high = min(0.75, min(speeds) - 0.2), max(speeds) + 0.2
    width, height = left + round(unit * (high - low)), top + pitch * len(results) + 24

    def x_of(speed: float) -> float:
        return round(left + unit * (speed - low), 1)

    def text(x: float, y: float, words: str, anchor: str = "start", colour: str = "#222") -> str:
        return f'<text x="{x}" y="{y}" text-anchor="{anchor}" fill="{colour}">{words}</text>'

    parts = [f'<rect width="{width}" height="{height}" fill="#fff"/>']
    parts.append(text(8, 18, "Speed over the faster peer"))
    for k, n in enumerate(threads):
        parts.append(text(190 + 80 * k, 18, f"■ {n} thread{'s' * (n > 1)}", colour=colours[k % 3]))
    for i, result in enumerate(results):
        parts.append(text(left - 8, top + pitch * i + pitch / 2, result.model, "end"))
        for k, n in enumerate(threads):
            speed, y = result.speed(n), top + pitch * i + bar * k
            start, end = sorted([x_of(1), x_of(speed)])
            size = f'width="{end - start:.1f}" height="{bar - 1}"'
            parts.append(f'<rect x="{start}" y="{y}" {size} fill="{colours[k % 3]}"/>')
            parts.append(text(end + 4, y + bar - 2, f"{speed:.2f}"))
    parts.append(f'<path d="M{x_of(1)} {top - 4}V{height - 24}" stroke="#222"/>')
    parts.append(text(x_of(1), height - 10, "as fast", "middle"))
    head = f'width="{width}" height="{height}" font-family="sans-serif" font-size="11"'
    return "\n".join([f'<svg xmlns="http://www.w3.org/2000/svg" {head}>', *parts, "</svg>\n"])
