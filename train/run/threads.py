"""Training on as many threads as there are cores that other processes leave free.

A step waits for all its threads hundreds of times, and OpenMP waits by spinning. One thread that
shares its core with another process then makes the run slower than a single thread would be.
"""

import os
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import torch
from torch import Tensor

_CPU_TIMES = Path("/proc/stat")
_SECONDS_BETWEEN_LOOKS = 0.25  # Linux counts CPU time in hundredths of a second


class FreeCores:
    """Follows the load of the cores that this process may use. It needs Linux's counters."""

    def __init__(self) -> None:
        self._most = torch.get_num_threads()
        self._cores = {f"cpu{number}" for number in os.sched_getaffinity(0)}
        self._looked_at, self._others_seconds = time.monotonic(), self._used_by_others()

    @staticmethod
    def are_known() -> bool:
        return hasattr(os, "sched_getaffinity") and os.access(_CPU_TIMES, os.R_OK)

    def set_threads(self) -> None:
        now = time.monotonic()
        if now - self._looked_at < _SECONDS_BETWEEN_LOOKS:
            return
        seconds = self._used_by_others()
        taken = round((seconds - self._others_seconds) / (now - self._looked_at))
        self._looked_at, self._others_seconds = now, seconds
        threads = max(1, min(self._most, len(self._cores) - taken))
        if threads != torch.get_num_threads():
            torch.set_num_threads(threads)

    def _used_by_others(self) -> float:
        ticks = 0
        for name, *counts in map(str.split, _CPU_TIMES.read_text().splitlines()):
            if name in self._cores:
                user, niced, system = map(int, counts[:3])
                ticks += user + system + niced * (os.nice(0) > 0)  # niced work gives way to ours
        return ticks / os.sysconf("SC_CLK_TCK") - time.process_time()


def map_matrices(function: Callable[[Tensor], Tensor], matrices: Tensor) -> Tensor:
    """Give each matrix one thread: LAPACK's rounding depends on how many threads share it."""
    workers = torch.get_num_threads()
    with using_threads(1), ThreadPoolExecutor(workers, "", torch.set_num_threads, (1,)) as pool:
        results = pool.map(function, matrices.view(-1, *matrices.shape[-2:]))
        return torch.stack(list(results)).view_as(matrices)


@contextmanager
def using_threads(count: int | None) -> Iterator[None]:
    before = torch.get_num_threads()
    torch.set_num_threads(count or before)
    try:
        yield
    finally:
        torch.set_num_threads(before)
