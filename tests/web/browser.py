"""Headless Chromium, driven by the DevTools protocol over a pair of pipes."""

import base64
import itertools
import json
import os
import select
import subprocess
from collections.abc import Sequence
from pathlib import Path
from typing import Any

PATIENCE_SECONDS = 60
FLAGS = [
    "--headless",
    "--remote-debugging-pipe",
    "--disable-gpu",
    "--hide-scrollbars",
    "--disable-dev-shm-usage",
    "--disable-background-networking",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    *(["--no-sandbox"] if os.geteuid() == 0 else []),  # Chromium has no sandbox for root.
]
UNTIL = """new Promise((resolve) => {{
  const poll = () => ({condition}) ? resolve() : setTimeout(poll, 10);
  poll();
}})"""


class Browser:
    """One tab. `faults` collects the exceptions that its page does not catch."""

    def __init__(self, profile: Path) -> None:
        # Chromium reads commands from descriptor 3, and answers on 4.
        launch = 'exec chromium "$@" 3<&0 4>&1 </dev/null >/dev/null 2>&1'
        command = ["sh", "-c", launch, "sh", *FLAGS, f"--user-data-dir={profile}"]
        self.process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        self.serial = itertools.count(1)
        self.unread = b""
        self.faults: list[Any] = []
        self.session: dict[str, str] = {}
        target = self.call("Target.createTarget", url="about:blank")
        self.session = self.call("Target.attachToTarget", **target, flatten=True)
        self.call("Runtime.enable")
        self.call("Page.enable")

    def close(self) -> None:
        self.process.terminate()
        self.process.communicate()

    def send(self, method: str, **parameters: object) -> int:
        assert self.process.stdin
        number = next(self.serial)
        message = {"id": number, "method": method, "params": parameters, **self.session}
        self.process.stdin.write(json.dumps(message).encode() + b"\0")
        self.process.stdin.flush()
        return number

    def receive(self) -> Any:
        assert self.process.stdout
        while b"\0" not in self.unread:
            ready = select.select([self.process.stdout], [], [], PATIENCE_SECONDS)[0]
            data = os.read(self.process.stdout.fileno(), 1 << 20) if ready else b""
            assert data, "Chromium does not answer"
            self.unread += data
        text, _, self.unread = self.unread.partition(b"\0")
        message = json.loads(text)
        if message.get("method") == "Runtime.exceptionThrown":
            self.faults.append(message["params"])
        return message

    def call(self, method: str, **parameters: object) -> Any:
        number = self.send(method, **parameters)
        while (message := self.receive()).get("id") != number:
            pass
        assert "error" not in message, message
        return message["result"]

    def open(self, url: str, width: int = 1200, height: int = 800) -> None:
        metrics = {"width": width, "height": height, "deviceScaleFactor": 1, "mobile": False}
        self.call("Emulation.setDeviceMetricsOverride", **metrics)
        self.faults.clear()
        self.send("Page.navigate", url=url)
        while self.receive().get("method") != "Page.domContentEventFired":
            pass

    def evaluate(self, expression: str) -> Any:
        answer = self.call(
            "Runtime.evaluate", expression=expression, awaitPromise=True, returnByValue=True
        )
        assert "exceptionDetails" not in answer, answer
        return answer["result"].get("value")

    def get(self, selector: str, member: str = "textContent") -> Any:
        return self.evaluate(f"document.querySelector({selector!r}).{member}")

    def wait_for(self, selector: str, test: str) -> None:
        """Waits until the element passes a test such as `hidden` or `value > 0`."""
        self.evaluate(UNTIL.format(condition=f"document.querySelector({selector!r})?.{test}"))

    def drag(self, selector: str, points: Sequence[tuple[float, float]]) -> None:
        """Moves the pressed mouse through points that go from 0 to 1 across an element."""
        self.get(selector, "scrollIntoView({block: 'center'})")
        box = self.get(selector, "getBoundingClientRect().toJSON()")
        kinds = ["mousePressed", *["mouseMoved"] * (len(points) - 1), "mouseReleased"]
        for kind, (x, y) in zip(kinds, [*points, points[-1]], strict=True):
            place = {"x": box["x"] + x * box["width"], "y": box["y"] + y * box["height"]}
            self.call("Input.dispatchMouseEvent", type=kind, **place, button="left", clickCount=1)

    def click(self, selector: str) -> None:
        self.drag(selector, [(0.5, 0.5)])

    def type(self, selector: str, text: str) -> None:
        """Replaces what an input holds."""
        self.get(selector, "focus()")
        self.get(selector, "select()")
        self.call("Input.insertText", text=text)

    def save_screenshot(self, path: Path) -> None:
        size = self.call("Page.getLayoutMetrics")["cssContentSize"]
        shot = self.call(
            "Page.captureScreenshot", clip=size | {"scale": 1}, captureBeyondViewport=True
        )
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(base64.b64decode(shot["data"]))
