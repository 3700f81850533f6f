"""Child processes that may crash or hang. No wait for one is without a limit."""

import contextlib
import json
import os
import queue
import re
import signal
import subprocess
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar

from check_cases import Failure

END_OF_ANSWER = "\f"  # A line that holds only this, as plumb-run-many prints it.
_SPELL = 0.2  # In seconds.
Command = Sequence[str | Path]


class Child:
    """It answers each line of its input with some lines, or it prints some lines and exits."""

    alive: ClassVar[set["Child"]] = set()

    def __init__(
        self,
        command: Command,
        folder: Path | None = None,
        settings: Mapping[str, str] | None = None,
        *,
        is_background: bool = False,
    ) -> None:
        """One in the background has a low priority, and a process group that it shares with its
        own children. So all stop together, and the system ends them if their parent is killed."""
        self.is_background = is_background
        self.process = subprocess.Popen(
            command,
            cwd=folder,
            env={**os.environ, **(settings or {})},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            bufsize=0,
            preexec_fn=move_to_background if is_background else None,
        )
        self.answers: queue.Queue[tuple[str, int | None]] = queue.Queue()
        self.alive.add(self)
        threading.Thread(target=self.listen, daemon=True).start()

    def listen(self) -> None:
        """Queues each answer, and at last whatever followed those, with the exit status."""
        assert self.process.stdout
        text = ""
        while chunk := self.process.stdout.read(1 << 16):
            *answers, text = (text + chunk.decode(errors="replace")).split(END_OF_ANSWER + "\n")
            for answer in answers:
                self.answers.put((answer, None))
        self.answers.put((text, self.process.wait()))

    def has_answered(self) -> bool:
        return not self.answers.empty()

    def next_answer(self, end: float) -> tuple[str, int | None]:
        """It waits in short spells, since a signal that another thread receives ends no wait."""
        while end - time.monotonic() > _SPELL:
            with contextlib.suppress(queue.Empty):
                return self.answers.get(timeout=_SPELL)
        return self.answers.get(timeout=max(end - time.monotonic(), 0))

    def answer(self, seconds: float) -> str:
        end = time.monotonic() + seconds
        try:
            text, status = self.next_answer(end)
        except queue.Empty:
            self.kill()
            raise Failure("hung", f"no answer in {seconds:.0f} s") from None
        if status is not None:
            self.kill()
        if not status:
            return text
        is_clean = status == 2 and "internal error" not in text
        ending = f"signal {-status}" if status < 0 else f"status {status}"
        # Without a traceback's frames, equal causes read alike and share a line of the report.
        said = " ".join(re.sub(r"(?m)^(  |Traceback).*", "", text).split())[-300:]
        raise Failure(*(("failed", said) if is_clean else ("crashed", f"{ending}. {said}".strip())))

    def ask(self, line: str, seconds: float) -> str:
        assert self.process.stdin
        with contextlib.suppress(BrokenPipeError):  # The answer tells how it ended.
            self.process.stdin.write(os.fsencode(line + "\n"))
        return self.answer(seconds)

    def send_signal(self, number: int) -> None:
        if self not in self.alive:  # Its id may be another process's by now.
            return
        with contextlib.suppress(ProcessLookupError, PermissionError):
            if self.is_background:
                os.killpg(self.process.pid, number)
            else:
                self.process.send_signal(number)

    def kill(self) -> None:
        """It does not wait, since a process that is stuck in a driver may never end."""
        self.send_signal(signal.SIGKILL)
        self.alive.discard(self)


def move_to_background() -> None:
    os.setpgrp()
    os.nice(10)


def kill_all() -> None:
    for child in list(Child.alive):
        child.kill()


@contextlib.contextmanager
def quiet(but: Child | None = None) -> Iterator[None]:
    """Stops the children in the background, so that a timing has the cores and the GPU."""
    others = [child for child in list(Child.alive) if child.is_background and child is not but]
    for child in others:
        child.send_signal(signal.SIGSTOP)
    try:
        yield
    finally:
        for child in others:
            child.send_signal(signal.SIGCONT)


def first_to_answer(children: Sequence[Child], end: float) -> Child:
    """Or any of them, when the monotonic clock reaches `end`."""
    while not any(child.has_answered() for child in children) and time.monotonic() < end:
        time.sleep(0.05)
    return max(children, key=Child.has_answered)


def json_in(text: str) -> dict[str, Any]:
    """Libraries and drivers print their warnings around it."""
    for start in re.finditer(r"(?m)^\{", text):
        with contextlib.suppress(ValueError):
            found: dict[str, Any] = json.JSONDecoder().raw_decode(text, start.start())[0]
            return found
    raise Failure("crashed", f"no JSON in its output: {' '.join(text.split())[-300:]}")
