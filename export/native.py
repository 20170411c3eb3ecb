"""`python -m export.native`: a checkpoint to an .npz file."""

from pathlib import Path

from export.arguments import given_text, parser_for, report
from export.outputs import output_path, write
from export.spec import choose_spec
from runtime.cli.console import Arguments, command
from runtime.files import PathLike


def export_native(
    checkpoint: PathLike,
    output: PathLike | None = None,
    *,
    precision: str | None = None,
    target: str | None = None,
    text: str | None = None,
    overwrite: bool = False,
) -> Path:
    """Write a checked file and give its path.

    `text` calibrates and checks it. `overwrite` also replaces a file that charlstm did not write.
    """
    spec = choose_spec(".npz", precision, target=target)
    return write(checkpoint, output, spec, text, overwrite)


@command
def main(arguments: Arguments) -> None:
    given = parser_for("native", ".npz").parse_args(arguments)
    options = {name: getattr(given, name) for name in ("precision", "target", "overwrite")}
    text = given_text(given, output_path(given.checkpoint, given.output, ".npz"))
    report(export_native(given.checkpoint, given.output, text=text, **options))


if __name__ == "__main__":
    raise SystemExit(main(None))
