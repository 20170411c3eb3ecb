"""`python -m export.native`: a checkpoint to an .npz file."""

from pathlib import Path

from export.recipes import choose_recipe
from export.writing import calibration_text, parser_for, report, write
from runtime.console import Arguments, command
from runtime.files import PathLike


def export_native(
    checkpoint: PathLike,
    output: PathLike | None = None,
    *,
    precision: str | None = None,
    target: str | None = None,
    text: str | None = None,
) -> Path:
    """Write a checked file and give its path. `text` calibrates int4."""
    return write(checkpoint, output, choose_recipe(".npz", precision, target=target), text)


@command
def main(arguments: Arguments) -> None:
    given = parser_for("native", ".npz").parse_args(arguments)
    options = {"precision": given.precision, "target": given.target}
    report(export_native(given.checkpoint, given.output, text=calibration_text(given), **options))


if __name__ == "__main__":
    raise SystemExit(main(None))
