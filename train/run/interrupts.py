"""Ctrl-C and SIGTERM, held back until the step in progress is whole and saved."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def deferred_interrupts() -> Iterator[threading.Event]:
    """An event that the first signal sets. A second signal acts at once, as it would have."""
    interrupted = threading.Event()
    if threading.current_thread() is not threading.main_thread():
        yield interrupted  # Python delivers signals to the main thread alone
        return
    previous = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)}

    def restore() -> None:
        for number, handler in previous.items():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)

    def defer(*_: object) -> None:
        interrupted.set()
        restore()

    for number in previous:
        signal.signal(number, defer)
    try:
        yield interrupted
    finally:
        restore()
