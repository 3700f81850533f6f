"""Runs JavaScript in Node on the ES module in build/wasm32/web, and serves files to it."""

import gzip
import json
import mimetypes
import subprocess
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

from helpers import ROOT, Plumb

PACKAGE = ROOT / "build/wasm32/web"
RUNNER = ROOT / "tests/web/run_module.js"
WASM = "--triple=wasm32"


def run_script(plumb: Plumb, script: str, flags: Sequence[str] = (), **values: object) -> Any:
    """Runs the script in the test's folder, with each keyword as a constant. Gives what it returns.

    Arrays become lists, and paths strings. It may use the names that prelude.js exports.
    """

    def plain(value: Any) -> object:
        return value.tolist() if hasattr(value, "tolist") else str(value)

    constants = json.dumps(values, default=plain)
    path = plumb.new_path(".mjs")
    path.write_text(f"""
        import {{ assert, fs, load, refuses }} from "{(ROOT / "tests/web/prelude.js").as_uri()}";
        const {{ {", ".join(values)} }} = JSON.parse({json.dumps(constants)});
        const result = await (async () => {{ {script} }})();
        const toList = (_, value) => ArrayBuffer.isView(value) ? Array.from(value, Number) : value;
        console.log(JSON.stringify(result ?? null, toList));""")
    done = subprocess.run(
        ["node", *flags, path], cwd=plumb.folder, capture_output=True, text=True, timeout=60
    )
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


class Server(ThreadingHTTPServer):
    """Serves a folder on the loopback address. A query of `gzip`, `unsized` or `cut` says how.

    A file named in `held` stops halfway until `go_on` is set, and one in `missing` is not found.
    """

    def __init__(self, folder: Path) -> None:
        super().__init__(("127.0.0.1", 0), Handler)
        self.folder = folder
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.held: set[str] = set()
        self.missing: set[str] = set()
        self.go_on = threading.Event()

    def handle_error(self, *_: object) -> None:
        """A client may give up a download."""


class Handler(BaseHTTPRequestHandler):
    server: Server

    def do_GET(self) -> None:
        name, _, manner = self.path[1:].partition("?")
        path = self.server.folder / (name or "index.html")
        if name in self.server.missing or not path.is_file():
            return self.send_error(404)
        data = path.read_bytes()
        self.send_response(200)
        self.send_header("Content-Type", mimetypes.guess_type(path)[0] or "text/plain")
        self.send_header("Cache-Control", "no-store")
        if manner == "gzip":
            data = gzip.compress(data)
            self.send_header("Content-Encoding", "gzip")
        if manner != "unsized":
            self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        self.wfile.write(data[: len(data) // 2])
        if name in self.server.held:
            self.server.go_on.wait()
        if manner != "cut":
            self.wfile.write(data[len(data) // 2 :])

    def log_message(self, *_: object, **__: object) -> None:
        pass


@contextmanager
def serving(folder: Path) -> Iterator[Server]:
    with Server(folder) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            yield server
        finally:
            server.go_on.set()
            server.shutdown()
