"""`python -m export.tflite`: a checkpoint to a .tflite file."""

from pathlib import Path

from export.recipes import choose_recipe
from export.writing import calibration_text, parser_for, report, write
from runtime.console import Arguments, command
from runtime.files import PathLike
from runtime.manifest import ACTIVATIONS


def export_tflite(
    checkpoint: PathLike,
    output: PathLike | None = None,
    *,
    precision: str | None = None,
    activations: str | None = None,
    target: str | None = None,
    text: str | None = None,
) -> Path:
    """Write a checked file and give its path. `text` calibrates int4 and integer activations."""
    return write(checkpoint, output, choose_recipe(".tflite", precision, activations, target), text)


@command
def main(arguments: Arguments) -> None:
    parser = parser_for("tflite", ".tflite")
    parser.add_argument("--activations", choices=ACTIVATIONS, help="(default: float)")
    given = parser.parse_args(arguments)
    options = {name: getattr(given, name) for name in ("precision", "activations", "target")}
    report(export_tflite(given.checkpoint, given.output, text=calibration_text(given), **options))


if __name__ == "__main__":
    raise SystemExit(main(None))
