"""Whether a run fits in memory, and our error for when it does not."""

import math
import os
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from runtime.errors import InputError
from train.network.sizing import Shape

_PROC = Path("/proc")
_CGROUPS = Path("/sys/fs/cgroup")

# Float32 copies of the weights. These are lower bounds, so that no run that fits is refused.
_COPIES_ON_HOST = 2  # the first and the best
_COPIES_ON_DEVICE = 4  # the latest, their average, gradient and momentum
_COPIES_SAVED = 5  # a checkpoint is put together in memory

_ALLOCATION_FAILED = re.compile(
    r"can't allocate memory|not enough memory|out of memory|bad.alloc|ALLOC_FAILED"
    r"|could not (create|execute) a (primitive|memory)$"  # oneDNN gives no cause
)
_FIX = "Lower --hidden, --layers, --embedding or --max-vocabulary"


def needed_bytes(shape: Shape, vocabulary_size: int, on_cpu: bool, saved: bool) -> int:
    weights = shape.parameters(vocabulary_size)
    inputs = (shape.embedding, *shape.widths)
    # Shampoo keeps a covariance and its root, for each gate and for the inputs of each matrix.
    shampoo = sum(
        2 * (4 * width**2 + columns**2)
        for below, width in zip(inputs, shape.widths, strict=False)
        for columns in (below, width)
        if columns
    )
    floats = _COPIES_ON_HOST * weights
    floats += on_cpu * (_COPIES_ON_DEVICE * weights + shampoo)
    floats += saved * (_COPIES_SAVED * weights + shampoo)
    return 4 * floats


def check_fits(needed: int, free: float) -> None:
    if needed > free:
        raise InputError(
            f"training this model needs at least {needed / 1e9:.1f} GB of memory, "
            f"and {free / 1e9:.1f} GB is free. {_FIX}"
        )


def free_bytes() -> float:
    """The least that the machine, this process's limits and its control groups leave."""
    if sys.platform == "win32":
        return math.inf  # Windows refuses an allocation that it cannot back, which is reported
    import resource

    machine, process = _counters(_PROC / "meminfo"), _counters(_PROC / "self/status")
    swap = machine.get("SwapFree", 0)
    physical = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    free = [machine.get("MemAvailable", physical) + swap, *_free_in_cgroups()]
    for kind, used in ((resource.RLIMIT_AS, "VmSize"), (resource.RLIMIT_DATA, "VmData")):
        if (limit := resource.getrlimit(kind)[0]) != resource.RLIM_INFINITY:
            free.append(limit - process.get(used, 0))
    return max(0, min(free))


@contextmanager
def reporting_failed_allocations() -> Iterator[None]:
    try:
        yield
    except (MemoryError, RuntimeError) as error:
        # torch.save turns a MemoryError into a complaint about the archive.
        is_pythons = any(isinstance(cause, MemoryError) for cause in (error, error.__context__))
        if not (is_pythons or _ALLOCATION_FAILED.search(str(error))):
            raise
        raise InputError(
            f"training ran out of memory. The last saved checkpoint is left as it was. {_FIX}"
        ) from None


def _free_in_cgroups() -> Iterator[int]:
    """In this process's group and each above it. Cached files do not count: they give way."""
    for controller, name in re.findall(r"(?m)^\d+:(|memory):/(.*)", _read(_PROC / "self/cgroup")):
        limit, used = ("limit_in_bytes", "total_rss") if controller else ("max", "anon")  # v1, v2
        for group in (Path(name), *Path(name).parents):
            folder = _CGROUPS / controller / group
            with suppress(ValueError):  # no limit
                most = int(_read(folder / f"memory.{limit}"))
                yield most - _counters(folder / "memory.stat").get(used, 0)


def _counters(path: Path) -> dict[str, int]:
    found = re.findall(r"(?m)^(\w+):?\s+(\d+)( kB)?$", _read(path))
    return {name: int(count) * (1024 if unit else 1) for name, count, unit in found}


def _read(path: Path) -> str:
    try:
        return path.read_text(errors="replace")
    except OSError:
        return ""
