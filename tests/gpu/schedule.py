"""Runs steps in phases that share one deadline, and writes each result as it comes."""

import json
import math
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from check_cases import Failure

Row = dict[str, Any]
STEPS_THAT_MAY_HANG = 3  # So many use up their phase, since each gets that part of its share.
GRACE_SECONDS = 2  # For a step to notice that its limit has passed.


class Step(NamedTuple):
    about: Row  # Says which step it is, whatever becomes of it.
    work: Callable[[float], Row]  # Takes its limit in seconds, and may raise a Failure.


class Schedule:
    """A phase gets its weight's part of the time left, so what one saves goes to the rest."""

    def __init__(
        self,
        journal: Path,
        weights: dict[str, float],
        deadline: float,
        limit: float,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        """`deadline` is the seconds for all phases, and `limit` the most for any step."""
        self.journal, self.weights, self.limit, self.clock = journal, dict(weights), limit, clock
        self.deadline = self.end = clock() + deadline  # `end` is that of the current phase.
        self.rows: list[Row] = []
        self.lock, self.is_closed = threading.Lock(), False
        journal.write_text("")

    def record(self, row: Row) -> None:
        with self.lock, self.journal.open("a") as journal:
            if not self.is_closed:
                self.rows.append(row)
                print(json.dumps(row), file=journal)

    def close(self) -> list[Row]:
        """No step starts from now on, and those that are ended are not taken for failures."""
        with self.lock:
            self.is_closed = True
        return self.rows

    def attempt(self, step: Step, limit: float, end: float) -> Row:
        left = end - self.clock()
        out_of_time = {"outcome": "skipped", "detail": "Its share of the time ran out."}
        if left <= 0:
            return out_of_time
        try:
            return {"outcome": "passed"} | step.work(min(limit, left))
        except Failure as failure:
            kind, detail = failure.args
            is_cut_short = kind == "hung" and left < limit
            return out_of_time if is_cut_short else {"outcome": kind, "detail": detail}
        except Exception as error:  # A truncated result or a bug of ours costs only this step.
            return {"outcome": "crashed", "detail": repr(error)[:300]}

    def run(self, phase: str, lanes: Sequence[Iterable[Step]], jobs: int = 1) -> None:
        """The lanes divide the jobs, so a device that hangs holds up only its own steps."""
        start, total = self.clock(), sum(self.weights.values())
        share = max(self.deadline - start, 0) * self.weights.pop(phase) / total
        end = self.end = start + share
        limit = min(self.limit, share / STEPS_THAT_MAY_HANG)

        def follow(steps: Iterator[Step], lock: threading.Lock) -> None:
            while not self.is_closed:
                with lock:
                    step = next(steps, None)
                if not step:
                    return
                self.record({"phase": phase} | step.about | self.attempt(step, limit, end))

        workers = [
            threading.Thread(target=follow, args=lane, daemon=True)
            for lane in [(iter(steps), threading.Lock()) for steps in lanes]
            for _ in range(max(jobs // len(lanes), 1))
        ]
        for worker in workers:
            worker.start()
        for worker in workers:
            worker.join(None if math.isinf(end) else max(end - self.clock(), 0) + GRACE_SECONDS)
        if any(worker.is_alive() for worker in workers):
            self.record(
                {"phase": phase, "outcome": "hung", "detail": "A step outlasted the phase."}
            )
