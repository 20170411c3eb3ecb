"""Running a library's self-test on this machine, where it can run."""

import ctypes
import tempfile
from pathlib import Path

from export.targets.compiled.platforms import HOST, Platform


def self_test(platform: Platform, content: bytes, name: str, sizes: tuple[int, int]) -> int | None:
    """Its status, or None if it cannot run here. `sizes` are of a state and the scratch space."""
    state_bytes, scratch_bytes = sizes
    if platform.form == "wasm":
        import wasmtime

        store = wasmtime.Store()
        exports = wasmtime.Instance(store, wasmtime.Module(store.engine, content), []).exports(
            store
        )
        memory, heap, test = (
            exports[key] for key in ("memory", "__heap_base", f"{name}_self_test")
        )
        assert isinstance(memory, wasmtime.Memory) and isinstance(heap, wasmtime.Global)
        assert isinstance(test, wasmtime.Func)
        memory.grow(store, sum(sizes) // 2**16 + 1)
        return int(test(store, heap.value(store), heap.value(store) + state_bytes, scratch_bytes))
    # A library needs nothing of its system, so Linux also runs Android's.
    if not HOST or (platform.form, platform.architecture) != (HOST.form, HOST.architecture):
        return None
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        (path := Path(folder, f"library.{platform.form}")).write_bytes(content)
        function = ctypes.CDLL(str(path))[f"{name}_self_test"]
    state, scratch = map(ctypes.create_string_buffer, sizes)
    return int(function(state, scratch, ctypes.c_size_t(scratch_bytes)))
