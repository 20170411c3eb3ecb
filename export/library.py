"""`python -m export.library`: a checkpoint to a library that holds the model and its engine."""

import re
from argparse import ArgumentParser
from pathlib import Path

from export.arguments import add_shared_options, given_text
from export.spec import ExportSpec
from runtime.cli.console import Arguments, command, notice, show
from runtime.errors import InputError
from runtime.files import PathLike

_PRECISIONS = ("int8", "int4")
_TARGETS = "host, linux-x64, linux-arm64, macos, windows, wasm, android, ios, cortex-m4, cortex-m55"


def export_library(
    checkpoint: PathLike,
    output: PathLike | None = None,
    *,
    target: str = "host",
    precision: str | None = None,
    name: str = "charlstm",
    words: PathLike | None = None,
    text: str | None = None,
    overwrite: bool = False,
) -> list[Path]:
    """Write a library and its bindings into the folder `output`, and give their paths.

    `name` names the files and prefixes the C symbols. `text` calibrates and checks the weights.
    With the word list `words`, the library also has a keyboard.
    """
    if precision not in (None, *_PRECISIONS):
        raise InputError(f"a library cannot have --precision {precision}. Choose int8 or int4")
    if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_]{0,63}", name):
        raise InputError(
            f"--name is {name!r}, but must be a C identifier of up to 64 characters that begins "
            "with a letter, such as my_model"
        )
    from export.targets.compiled.package import write_library  # loads torch and LLVM

    folder = Path(checkpoint).parent / f"{Path(checkpoint).stem}-{target}"
    spec = ExportSpec(".npz", precision or _PRECISIONS[0], target="library")
    paths, reports = write_library(
        checkpoint, Path(output or folder), target, spec, name, text, overwrite, words
    )
    for report in reports:
        notice(report)
    return paths


@command
def main(arguments: Arguments) -> None:
    parser = ArgumentParser("charlstm export library", description=__doc__.partition(": ")[2])
    add = parser.add_argument
    add("checkpoint")
    add("-o", "--output", metavar="DIR", help="(default: beside the checkpoint, with the target)")
    add("--target", default="host", help=f"{_TARGETS} (default: host)")
    add("--precision", choices=_PRECISIONS, help="of weights (default: int8)")
    add("--name", default="charlstm", help="of the files and the C symbols (default: charlstm)")
    add("--words", metavar="FILE", help="a word list; adds the keyboard's functions")
    add("--text", metavar="FILE", help="text to calibrate on (default: the model writes its own)")
    add_shared_options(parser)
    given = parser.parse_args(arguments)
    options = {
        name: getattr(given, name) for name in ("target", "precision", "name", "words", "overwrite")
    }
    paths = export_library(given.checkpoint, given.output, text=given_text(given), **options)
    show("\n".join(map(str, paths)))


if __name__ == "__main__":
    raise SystemExit(main(None))
