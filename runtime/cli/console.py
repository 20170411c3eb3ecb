"""What every command shares: its exits, its messages and its output."""

import errno
import functools
import io
import os
import re
import sys
from argparse import ArgumentTypeError
from collections.abc import Callable, Mapping, Sequence
from typing import TextIO

from runtime.errors import CharLSTMError, missing_package

Arguments = Sequence[str] | None

_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")
_SEPARATORS = re.compile(r"[\\\t-\r\x1c-\x1e\x85\u2028\u2029]")  # with the backslash


def command(main: Callable[[Arguments], int | None]) -> Callable[[Arguments], int]:
    """Turn a user's mistake into one message and an exit status, with no traceback."""

    @functools.wraps(main)
    def guarded(arguments: Arguments) -> int:
        if isinstance(sys.stdout, io.TextIOWrapper):
            if sys.stdout.isatty() and sys.stdout.encoding != "ascii":
                sys.stdout.reconfigure(errors="replace")  # in the encoding that it is set to
            else:
                # Paths may hold any bytes, and Windows would write each line break as CRLF.
                sys.stdout.reconfigure(encoding="utf-8", errors="surrogateescape", newline="\n")
        try:
            try:
                status = main(arguments) or 0
            except ModuleNotFoundError as error:
                raise missing_package(error) from None
            _write(sys.stdout, "")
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


def one_cell(text: str) -> str:
    """Text for a tab-separated row, with its tabs and line breaks spelled as Python does."""
    return _SEPARATORS.sub(lambda found: found[0].encode("unicode_escape").decode(), text)


def show(text: str, end: str = "\n") -> None:
    """Print a result: exact into a file or a pipe, harmless on a terminal."""
    _write(sys.stdout, (harmless(text) if sys.stdout.isatty() else text) + end)


def show_fields(fields: Mapping[str, object]) -> None:
    for name, value in fields.items():
        if value is not None:
            shown = f"{value:.4f}" if isinstance(value, float) else value
            show(f"{name.replace('_', ' '):20}{shown}")


def notice(text: str) -> None:
    _write(sys.stderr, harmless(text) + "\n")


def _write(stream: TextIO, text: str) -> None:
    try:
        print(text, end="", file=stream, flush=True)
    except OSError as error:
        if error.errno == errno.EINVAL:  # how Windows reports a closed pipe
            raise BrokenPipeError(errno.EPIPE, error.strerror) from None
        raise


def table(rows: Sequence[Sequence[str]]) -> str:
    """Aligned columns: the first to the left, the others to the right."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join(
        "  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]) for row in rows
    )
