#!/usr/bin/env python3
"""Print a run's results as Markdown, also of one that was killed: `report.py results.jsonl`.

A row has its `phase` and `outcome`, and as they apply its `suite`, `case`, `build`, `variant`,
`threads`, `peer`, `detail` and figures.
"""

import json
import math
import sys
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from check_cases import summary
from schedule import Row

EAGER, COMPILED, ORT = "PyTorch", "`torch.compile`", "ONNX Runtime"
MOST_CAUSES, MOST_NAMES = 15, 3  # The report must fit in the tail of a log.


def having(rows: Iterable[Row], **members: Any) -> list[Row]:
    return [row for row in rows if all(row.get(key) == value for key, value in members.items())]


def values(rows: Iterable[Row], key: str) -> list[Any]:
    return sorted({row[key] for row in rows if row.get(key) is not None})


def table(title: str, header: list[str], lines: Sequence[list[str]]) -> str:
    if not lines:
        return ""
    cells = ["| " + " | ".join(line) + " |" for line in [header, *lines]]
    return "\n".join([title, "", cells[0], "|---" + "|--:" * (len(header) - 1) + "|", *cells[1:]])


def figure(ms: float) -> str:
    return f"{ms:.{max(2 - math.floor(math.log10(ms)), 0)}f}" if ms > 0 else "0"


def cell(rows: list[Row]) -> str:
    """Only a module that is known to be right has a bare figure."""
    if not rows or "median_ms" not in rows[0]:
        return rows[0]["outcome"] if rows else ""
    check = rows[0].get("check", "passed")
    return figure(rows[0]["median_ms"]) + ("" if check == "passed" else f" ({check})")


def lead(ours: list[Row], peers: list[Row]) -> str:
    """The fastest peer's time over Plumb's, if Plumb was right and every peer has a figure."""
    if not (having(ours, outcome="passed", check="passed") and peers):
        return ""
    if any(peer["outcome"] != "passed" for peer in peers):
        return ""
    return f"{min(peer['median_ms'] for peer in peers) / ours[0]['median_ms']:.2f}"


def machine(rows: list[Row]) -> str:
    lines = [line for row in having(rows, phase="set-up") for line in row.get("lines", [])]
    for peer in (EAGER, ORT):
        lines += [f"{peer} {version}" for version in values(having(rows, peer=peer), "version")]
    if having(rows, peer=EAGER, device="cpu") or having(rows, peer=COMPILED, device="cpu"):
        lines.append("**PyTorch ran on the CPU, with no CUDA graph.**")
    return "\n".join(f"- {line}" for line in lines)


def checks(rows: list[Row]) -> str:
    rows = having(rows, phase="checks", step="check")
    builds = values(rows, "build")

    def tally(suite: str, build: str) -> str:
        some = having(rows, suite=suite, build=build)
        return summary(Counter(row["outcome"] for row in some)) if some else ""

    lines = [[f"`{s}`", *(tally(s, build) for build in builds)] for s in values(rows, "suite")]
    return table("Cases that were checked:", ["suite", *builds], lines)


def gpu_times(rows: list[Row]) -> str:
    ours = having(rows, phase="GPU")
    peers = having(rows, phase="eager") + having(rows, phase="compiled")
    columns = sorted({(row["build"], row["memory"]) for row in ours if "build" in row})
    compared = next(((b, memory) for b, memory in columns if memory == "device"), None)
    header = [f"{build}, with copies" if memory == "host" else build for build, memory in columns]
    names = [name for name in (EAGER, COMPILED) if having(peers, peer=name)]
    lines = []
    for case in values(ours + peers, "case"):
        times = {c: having(ours, case=case, build=c[0], memory=c[1]) for c in columns}
        line = [f"`{case}`", *map(cell, times.values())]
        line += [cell(having(peers, case=case, peer=name)) for name in names]
        if names and compared:
            line.append(lead(times[compared], having(peers, case=case)))
        lines.append(line)
    title = "Median milliseconds on the GPU. Copies bring the inputs there and the results back."
    if names and compared:
        title += f"\nThe lead is the faster peer's time over that of `{compared[0]}`."
        names.append("lead")
    return table(title, ["model", *header, *names], lines)


def variant_times(rows: list[Row]) -> str:
    if not having(rows, phase="variants"):
        return ""
    rows = having(rows, phase="GPU", memory="host") + having(rows, phase="variants")
    columns = sorted({(row["build"], row["variant"]) for row in rows if "variant" in row})
    lines = [
        [f"`{case}`", *(cell(having(rows, case=case, build=b, variant=v)) for b, v in columns)]
        for case in values(rows, "case")
    ]
    header = ["model", *(f"{build}: `{variant}`" for build, variant in columns)]
    return table("Median milliseconds of each variant, with copies:", header, lines)


def cpu_times(rows: list[Row]) -> str:
    rows = having(rows, phase="CPU")
    counts = values(rows, "threads")
    lines = []
    for case in values(rows, "case"):
        peer = [having(rows, case=case, threads=n, peer=ORT) for n in counts]
        if any(peer):
            lines.append([f"`{case}`, {ORT}", *map(cell, peer)])
        for build in values(having(rows, case=case), "build"):
            ours = [having(rows, case=case, threads=n, build=build) for n in counts]
            leads = [f" ({ratio}x)" if ratio else "" for ratio in map(lead, ours, peer)]
            cells = [cell(some) + ratio for some, ratio in zip(ours, leads, strict=True)]
            lines.append([f"`{case}`, Plumb" + f" ({build})" * (build != "cpu"), *cells])
    title = f"Median milliseconds on the CPU, by threads, with {ORT}'s time over Plumb's:"
    return table(title, ["model", *map(str, counts)], lines)


def name_of(row: Row) -> str:
    words = [str(row[key]) for key in ("case", "build", "peer", "variant") if key in row]
    return " ".join([*words, f"on {row['threads']} threads"] if "threads" in row else words)


def causes(title: str, rows: list[Row]) -> str:
    """One line for each cause, with the first few of the steps that it befell."""
    groups: dict[str, list[str]] = {}
    for row in rows:
        cause = f"{row['phase']}, {row['outcome']}: {row['detail']}"
        groups.setdefault(cause, []).append(name_of(row))
    lines = []
    for cause, names in list(groups.items())[:MOST_CAUSES]:
        more = f" and {len(names) - MOST_NAMES} more" * (len(names) > MOST_NAMES)
        lines.append(f"- {cause}" + f" ({'; '.join(names[:MOST_NAMES])}{more})" * any(names))
    if len(groups) > MOST_CAUSES:
        lines.append(f"- And {len(groups) - MOST_CAUSES} more causes, which results.jsonl has.")
    return "\n".join([title, "", *lines]) if lines else ""


def failures(rows: list[Row]) -> list[Row]:
    return [row for row in rows if row["outcome"] not in ("passed", "skipped", "refused")]


def markdown(rows: list[Row]) -> str:
    """The tables come last, since a log's reader may see only its end."""
    parts = [
        causes("Refused by the compiler:", having(rows, outcome="refused")),
        causes("Skipped:", having(rows, outcome="skipped")),
        causes("Failed:", failures(rows)),
        *(part(rows) for part in (machine, checks, gpu_times, variant_times, cpu_times)),
    ]
    return "\n\n".join(filter(None, parts)) + "\n"


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    *whole_lines, _ = Path(sys.argv[1]).read_text().split("\n")
    print(markdown([json.loads(line) for line in whole_lines]), end="")
