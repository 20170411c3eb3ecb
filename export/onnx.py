"""`python -m export.onnx`: a checkpoint to an .onnx file."""

from pathlib import Path

from export.recipes import choose_recipe
from export.writing import calibration_text, parser_for, report, write
from runtime.console import Arguments, command
from runtime.errors import InputError
from runtime.files import PathLike

_SHERPA = "sherpa-onnx"


def export_onnx(
    checkpoint: PathLike,
    output: PathLike | None = None,
    *,
    precision: str | None = None,
    target: str | None = None,
    text: str | None = None,
    tokens: PathLike | None = None,
) -> Path:
    """Write a checked file and give its path.

    `text` calibrates int4. `tokens` is the recognizer's tokens.txt, for the target sherpa-onnx.
    """
    if (target == _SHERPA) != (tokens is not None):
        raise InputError(
            f"--target {_SHERPA} and --tokens, the recognizer's tokens.txt, need each other. "
            "Give both or neither"
        )
    if tokens is not None:
        from export import sherpa  # loads torch

        return sherpa.write(checkpoint, output, tokens, precision)
    return write(checkpoint, output, choose_recipe(".onnx", precision, target=target), text)


@command
def main(arguments: Arguments) -> None:
    parser = parser_for("onnx", ".onnx")
    parser.add_argument(
        "--tokens", metavar="FILE", help=f"a speech recognizer's tokens.txt, for --target {_SHERPA}"
    )
    given = parser.parse_args(arguments)
    options = {"precision": given.precision, "target": given.target, "tokens": given.tokens}
    report(export_onnx(given.checkpoint, given.output, text=calibration_text(given), **options))


if __name__ == "__main__":
    raise SystemExit(main(None))
