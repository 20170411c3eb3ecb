"""How the kernel's functions are compiled."""

import pickle
import zlib
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numba
from numba.core import serialize
from numba.core.caching import CompileResultCacheImpl, FunctionCache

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
    compiled: Any = numba.njit(**_OPTIONS)(function)
    with suppress(RuntimeError, OSError):  # no folder is writable
        compiled._cache = _OptionalCache(function)  # as cache=True sets its own
    return compiled


class _Checksummed(CompileResultCacheImpl):
    """numba would run damaged machine code, which kills the process or gives wrong results."""

    def reduce(self, result: Any) -> tuple[bytes, int]:
        content = serialize.dumps(super().reduce(result))
        return content, zlib.crc32(content)

    def rebuild(self, context: Any, stored: tuple[bytes, int]) -> Any:
        content, checksum = stored
        if zlib.crc32(content) != checksum:
            raise ValueError("the cached function is damaged")
        return super().rebuild(context, pickle.loads(content))


class _OptionalCache(FunctionCache):
    """A cache that is full, unreadable or damaged costs a compilation, and nothing else."""

    _impl_class = _Checksummed

    def load_overload(self, signature: Any, context: Any) -> Any:
        try:
            return super().load_overload(signature, context)
        except Exception:  # a damaged pickle raises errors of any type
            self._forget()
            return None

    def save_overload(self, signature: Any, result: Any) -> None:
        try:
            super().save_overload(signature, result)
        except Exception:
            self._forget()  # the index may name a file that still holds older code

    def _forget(self) -> None:
        with suppress(OSError):
            self.flush()
