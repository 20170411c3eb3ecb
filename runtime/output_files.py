"""Writing files without ever leaving half of one."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from runtime.errors import InputError
from runtime.files import PathLike


def check_output(output: PathLike, *inputs: PathLike | None) -> None:
    """Refuse, before any work is done, an output that is a folder or one of the inputs."""
    target = Path(output)
    if target.is_dir():
        raise InputError(f"the output {target} is a folder. Give a file name")
    for source in filter(None, inputs):
        if target.exists() and Path(source).exists() and target.samefile(source):
            raise InputError(f"the output {target} is also an input. Choose another name")


@contextmanager
def replacing(path: PathLike) -> Iterator[Path]:
    """A scratch file that takes the place of `path` only if the block ends well."""
    target = Path(path).resolve()
    scratch = target.with_name(f".{target.stem}.{os.getpid()}.part{target.suffix}")
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        try:
            yield scratch
            with scratch.open("r+b") as written:
                os.fsync(written.fileno())
            scratch.replace(target)
        finally:
            scratch.unlink(missing_ok=True)
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}. It is left as it was") from None
