"""How the kernel's functions are compiled."""

import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba

# No fast-math: every CPU must round alike. No reference counts: the kernel allocates nothing.
_OPTIONS: dict[str, Any] = {
    "no_cfunc_wrapper": True,
    "nogil": True,
    "error_model": "numpy",
    "_nrt": False,
}
_HELPER_OPTIONS: dict[str, Any] = {**_OPTIONS, "no_cpython_wrapper": True}


def helper(function: Callable[..., Any]) -> Any:
    """Compile a function that only other compiled functions call."""
    return numba.njit(**_HELPER_OPTIONS)(function)


def inlined(function: Callable[..., Any]) -> Any:
    """A thin helper, whose arguments would cost more to pass than to use."""
    return numba.njit(inline="always", **_OPTIONS)(function)


def entry(function: Callable[..., Any]) -> Any:
    """Compile a function that Python calls, and keep the result on disk."""
    # numba notices changes to the function's own file only. The name brings in its helpers' too.
    sources = b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py")))
    function.__qualname__ += f"_{zlib.crc32(sources):08x}"
    try:
        return numba.njit(cache=True, **_OPTIONS)(function)
    except RuntimeError:  # no folder is writable
        return numba.njit(**_OPTIONS)(function)
