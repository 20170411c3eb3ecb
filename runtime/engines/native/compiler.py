"""How the kernel's functions are compiled."""

from collections.abc import Callable
from typing import Any

import numba

# No fast-math: every CPU must round alike. No reference counts: the kernel allocates nothing.
_OPTIONS = {"nogil": True, "error_model": "numpy", "_nrt": False}


def helper(function: Callable[..., Any]) -> Any:
    """Compile a function that only other compiled functions call."""
    return numba.njit(no_cpython_wrapper=True, no_cfunc_wrapper=True, **_OPTIONS)(function)


def entry(function: Callable[..., Any]) -> Any:
    """Compile a function that Python calls, and keep the result on disk.

    numba notices changes to the function's own file only; after editing a helper, touch that file.
    """
    try:
        return numba.njit(cache=True, no_cfunc_wrapper=True, **_OPTIONS)(function)
    except RuntimeError:  # no folder is writable
        return numba.njit(no_cfunc_wrapper=True, **_OPTIONS)(function)
