"""One training at a time for each output. The system frees the lock when its process dies."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from runtime.errors import InputError


@contextmanager
def locked(output: Path) -> Iterator[None]:
    # The checkpoint itself cannot carry the lock, since each save puts a new file in its place.
    target = output.resolve()
    path = target.with_name(f".{target.name}.charlstm-lock")
    descriptor = _acquire(path, output)
    try:
        yield
    finally:
        # Windows removes no open file. Elsewhere, a file must go before its lock does.
        if sys.platform == "win32":
            os.close(descriptor)
        with suppress(OSError):
            path.unlink()
        if sys.platform != "win32":
            os.close(descriptor)


def _acquire(path: Path, output: Path) -> int:
    while True:
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o666)
        except OSError as error:
            raise InputError(f"cannot write {output}: {error.strerror}. Choose another") from None
        if _is_held(descriptor):
            os.close(descriptor)
            raise InputError(
                f"another training is writing {output}. Wait for it, or choose another output"
            )
        with suppress(FileNotFoundError):  # its last holder has just removed it
            if os.path.samestat(os.fstat(descriptor), path.stat()):
                return descriptor
        os.close(descriptor)


def _is_held(descriptor: int) -> bool:
    """Take the lock, unless another holds it. A file system without locks stops no run."""
    try:
        if sys.platform == "win32":
            import msvcrt

            msvcrt.locking(descriptor, msvcrt.LK_NBLCK, 1)
        else:
            import fcntl

            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError as error:
        return isinstance(error, BlockingIOError | PermissionError)
    return False
