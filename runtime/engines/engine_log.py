"""Keeping an engine's log off standard error, where it writes from C++ and has no switch."""

import os
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager

_STDERR = 2
_redirecting = threading.RLock()


@contextmanager
def withheld(prefixes: tuple[str, ...] = ("",)) -> Iterator[list[str]]:
    """Fills the list, at the end, with the lines that begin with a prefix; passes on the others.

    The descriptor belongs to the whole process, so wrap loading only, never a step.
    """
    lines: list[str] = []
    try:
        log = tempfile.TemporaryFile()  # noqa: SIM115
    except OSError:  # a device with nowhere to write still runs, and shows the log
        yield lines
        return
    with _redirecting, log:
        original = os.dup(_STDERR)
        os.dup2(log.fileno(), _STDERR)
        try:
            yield lines
        finally:
            os.dup2(original, _STDERR)
            os.close(original)
            log.seek(0)
            for line in log.readlines():
                text = line.decode(errors="replace")
                if text.startswith(prefixes):
                    lines.append(text.strip())
                else:
                    os.write(_STDERR, line)
