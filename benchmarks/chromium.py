"""Chromium, and a folder served to it. tests/examples/install.sh installs both tools."""

import shutil
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

PROJECT = Path(__file__).resolve().parents[1]


class Files(SimpleHTTPRequestHandler):
    def log_message(self, *_: object) -> None:
        pass


@contextmanager
def served(folder: Path, handler: type[Files] = Files) -> Iterator[str]:
    """The folder's address on loopback."""
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(handler, directory=folder)) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/"
        finally:
            server.shutdown()


@contextmanager
def chromium() -> Iterator[Any]:
    sys.path.append(str(PROJECT / ".tools/playwright"))
    from playwright.sync_api import sync_playwright

    if not (program := shutil.which("chromium")):
        raise FileNotFoundError("Chromium is missing. Run tests/examples/install.sh")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)
