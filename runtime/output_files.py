"""Writing files without ever leaving half of one, or half of a set."""

import os
import re
import shutil
import stat
import sys
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO, Self

from runtime.errors import InputError
from runtime.files import PathLike

if sys.platform != "win32":
    import fcntl


def check_output(output: PathLike, *inputs: PathLike | None) -> None:
    """Refuse, before any work is done, an output that is no regular file or is an input."""
    try:
        found = Path(output).stat()
    except OSError:  # nothing is there to lose; writing reports what is wrong with the path
        return
    if not stat.S_ISREG(found.st_mode):
        kind = "a folder" if stat.S_ISDIR(found.st_mode) else "a device or a pipe"
        raise InputError(f"the output {output} is {kind}. Give a file name")
    for source in filter(None, inputs):
        with suppress(OSError):
            if os.path.samestat(found, Path(source).stat()):
                raise InputError(f"the output {output} is also an input. Choose another name")


@contextmanager
def replacing(path: PathLike) -> Iterator[Path]:
    """An empty scratch file that takes the place of `path` only if the block ends well."""
    with _explained(path), _Scratch(path) as scratch:
        yield scratch.path
        scratch.finish()
        scratch.commit()


def replace_all(files: Mapping[Path, bytes]) -> None:
    """Write every file, or leave every one as it was."""
    with ExitStack() as scratches, ExitStack() as undo:
        pending = []
        for path, content in files.items():
            with _explained(path):
                new, earlier = scratches.enter_context(_Scratch(path)), None
                new.path.write_bytes(content)
                new.finish()
                if len(files) > 1 and new.target.exists():
                    earlier = scratches.enter_context(_Scratch(path))
                    shutil.copy2(new.target, earlier.path)
                    earlier.finish()
            pending.append((path, new, earlier))
        for path, new, earlier in pending:
            if len(files) > 1:  # first, so that Ctrl-C cannot fall between a rename and its undo
                undo.callback(_restore, path, new, earlier)
            with _explained(path):
                new.commit()
        undo.pop_all()


def _restore(path: Path, new: "_Scratch", earlier: "_Scratch | None") -> None:
    if new.path.exists():  # it replaced nothing
        return
    with _explained(path, "It is new, and others of its set are not: run the command again"):
        if earlier:
            earlier.commit()
        else:
            new.target.unlink(missing_ok=True)


@contextmanager
def _explained(path: PathLike, outcome: str = "It is left as it was") -> Iterator[None]:
    try:
        yield
    except OSError as error:
        cause = error.strerror or error
        # Windows refuses to rename over an open file with "access denied" or "sharing violation".
        if getattr(error, "winerror", None) in (5, 32):
            cause = "it is open in another program, or read-only. Close it there and try again"
        raise InputError(f"cannot write {path}: {cause}. {outcome}") from None


class _Scratch:
    """A hidden file beside its target. It is held while it is in use, and a process that is
    killed lets go, so the next write to the folder can tell which ones to delete."""

    def __init__(self, path: PathLike) -> None:
        check_output(path)
        self.target = Path(os.path.realpath(path))
        self.target.parent.mkdir(parents=True, exist_ok=True)
        _delete_abandoned(self.target)
        self._earlier = self.target.stat() if self.target.exists() else None
        mode = 0o600 if self._earlier else 0o666  # private until `finish` knows its group
        while True:
            name = f".charlstm-{os.urandom(8).hex()}.part{self.target.suffix}"
            self.path = self.target.with_name(name)
            self._file = os.fdopen(
                os.open(self.path, os.O_RDWR | os.O_CREAT | os.O_EXCL, mode), "wb"
            )
            with suppress(OSError):  # where the file system has no locks, nothing is deleted
                _lock(self._file, wait=True)
            if self.path.exists():  # another writer may have deleted it just before the lock
                break
            self._file.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._file.close()
        with suppress(OSError):
            self.path.unlink()

    def finish(self) -> None:
        """Put it on the disk, with the owner and the mode of the file that it will replace."""
        os.fsync(self._file.fileno())
        if self._earlier and sys.platform != "win32":
            mode = stat.S_IMODE(self._earlier.st_mode)
            for owner in [(-1, self._earlier.st_gid), (self._earlier.st_uid, -1)]:
                with suppress(OSError):
                    os.chown(self.path, *owner)
            if self.path.stat().st_gid != self._earlier.st_gid:
                mode &= ~stat.S_IRWXG  # those rights were another group's
            with suppress(PermissionError):  # FAT has no modes
                self.path.chmod(mode)

    def commit(self) -> None:
        if sys.platform == "win32":
            self._file.close()
        self.path.replace(self.target)


def _lock(file: BinaryIO, wait: bool) -> None:
    """Windows needs no lock: it does not delete a file that is open."""
    if sys.platform != "win32":
        fcntl.flock(file, fcntl.LOCK_EX if wait else fcntl.LOCK_EX | fcntl.LOCK_NB)


def _delete_abandoned(target: Path) -> None:
    stem, suffix = re.escape(target.stem), re.escape(target.suffix)
    # The second form is what release 0.1.0 leaves.
    is_scratch = re.compile(rf"\.charlstm-[0-9a-f]{{16}}\.part.*|\.{stem}\.\d+\.part{suffix}")
    with suppress(OSError):
        for path in target.parent.iterdir():
            if is_scratch.fullmatch(path.name) and path.is_file():
                with suppress(OSError), path.open("rb") as file:
                    _lock(file, wait=False)
                    if sys.platform == "win32":
                        file.close()
                    path.unlink()
