"""How the kernel's functions are compiled."""

import pickle
import zlib
from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from typing import Any

import numba
from numba import extending, types
from numba.core import cgutils, compiler, serialize
from numba.core.caching import CompileResultCacheImpl, FunctionCache
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import cpu_target

# No fast-math: every CPU must round alike. No reference counts: the kernel allocates nothing.
_OPTIONS: dict[str, Any] = {
    "no_cfunc_wrapper": True,
    "nogil": True,
    "error_model": "numpy",
    "_nrt": False,
}


def helper(function: Callable[..., Any]) -> Any:
    """Compile a function that only other compiled functions call, with positional arguments."""
    lowered = cache(partial(lower, function))

    def call(_: Any, *arguments: Any) -> Any:
        result = lowered(tuple(map(types.unliteral, arguments)))

        def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            context.add_linking_libs([result.library])
            unpacked = cgutils.unpack_tuple(builder, values[0], len(arguments))
            return context.call_internal(builder, result.fndesc, result.signature, unpacked)

        return result.signature.return_type(types.StarArgTuple(result.signature.args)), emit

    call.__name__ = function.__name__
    return extending.intrinsic(call)


def lower(function: Callable[..., Any], argument_types: tuple[Any, ...]) -> Any:
    """A function and its helpers as LLVM IR that assumes nothing of a CPU, in numba's result."""
    flags: Any = compiler.Flags()
    context = cpu_target.target_context
    cpu_target.options.parse_as_flags(flags, {**_OPTIONS, "nopython": True})
    flags.no_compile = flags.no_cpython_wrapper = True
    library = _Unoptimized(context.codegen(), function.__name__)
    with global_compiler_lock:
        result = compiler.compile_extra(
            cpu_target.typing_context, context, function, argument_types, None, flags, {}, library
        )
        library.finalize()
    return result


class _Unoptimized(JITCodeLibrary):
    """numba would optimize and assemble a helper again in each function that leads to it."""

    def _optimize_functions(self, module: Any) -> None:
        pass

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True


def inlined(function: Callable[..., Any]) -> Any:
    """A thin helper, whose arguments would cost more to pass than to use."""
    return numba.njit(inline="always", **_OPTIONS)(function)


def entry(function: Callable[..., Any]) -> Any:
    """Compile a function that Python calls, and keep the result on disk."""
    # numba notices changes to the function's own file only. The name brings in its helpers' too.
    function.__qualname__ += f"_{_checksum(Path(function.__code__.co_filename).parent):08x}"
    compiled: Any = numba.njit(**_OPTIONS)(function)
    with suppress(RuntimeError, OSError):  # no folder is writable
        compiled._cache = _OptionalCache(function)  # as cache=True sets its own
    return compiled


@cache
def _checksum(folder: Path) -> int:
    folders = folder, folder.parent, Path(__file__).parent
    paths = sorted({path for each in folders for path in each.glob("*.py")})
    return zlib.crc32(b"".join(path.read_bytes() for path in paths))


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
