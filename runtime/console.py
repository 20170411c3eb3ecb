"""What every command shares: its exits, its messages and its output."""

import errno
import functools
import io
import os
import re
import sys
from argparse import ArgumentTypeError
from collections.abc import Callable, Sequence

from runtime.errors import CharLSTMError, missing_package

Arguments = Sequence[str] | None

_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def command(main: Callable[[Arguments], int | None]) -> Callable[[Arguments], int]:
    """Turn a user's mistake into one message and an exit status, with no traceback."""

    @functools.wraps(main)
    def guarded(arguments: Arguments) -> int:
        if isinstance(sys.stdout, io.TextIOWrapper):
            if sys.stdout.isatty() and sys.stdout.encoding != "ascii":
                sys.stdout.reconfigure(errors="replace")  # in the encoding that it is set to
            else:
                sys.stdout.reconfigure(encoding="utf-8", errors="surrogateescape")  # for paths
        try:
            try:
                status = main(arguments) or 0
            except ModuleNotFoundError as error:
                raise missing_package(error) from None
            sys.stdout.flush()
            return status
        except CharLSTMError as error:
            notice(f"error: {error}")
            return 1
        except KeyboardInterrupt:
            return 130
        except MemoryError:
            notice("error: out of memory. Use a smaller model, or ask for less at once")
            return 1
        except OSError as error:
            if error.errno not in (errno.EPIPE, errno.ENOSPC):
                raise
            # Python flushes once more at exit, and would complain.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            if error.errno == errno.EPIPE:
                return 0
            notice("error: the disk is full. Make room, and run the command again")
            return 1

    return guarded


def typed(argument: str) -> str:
    """Text from the command line. Bytes that the locale cannot decode are read as UTF-8."""
    try:
        return argument.encode("utf-8", "surrogateescape").decode()
    except UnicodeError:
        raise ArgumentTypeError(
            f"{argument!a} is neither UTF-8 nor in the locale's encoding. "
            "Set LANG to match the terminal"
        ) from None


def harmless(text: str) -> str:
    """Text with the characters that could drive a terminal spelled out."""
    return _CONTROLS.sub(lambda found: f"\\x{ord(found[0]):02x}", text)


def show(text: str, end: str = "\n") -> None:
    """Print a result: exact into a file or a pipe, harmless on a terminal."""
    print(harmless(text) if sys.stdout.isatty() else text, end=end, flush=True)


def notice(text: str) -> None:
    print(harmless(text), file=sys.stderr, flush=True)


def table(rows: Sequence[Sequence[str]]) -> str:
    """Aligned columns: the first to the left, the others to the right."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join(
        "  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]) for row in rows
    )
