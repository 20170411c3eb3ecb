"""`python -m export`: write the usual set of files, and compare them."""

from argparse import ArgumentParser

from export.parity import failure_lines
from export.usual_set import Exported, export_usual_set, usual_paths
from export.writing import add_shared_options, given_text
from runtime.cli.console import Arguments, command, show, table


def _row(file: Exported) -> list[str]:
    run = file.verdict.long_run
    assert run  # a file just exported has its checkpoint's shapes
    return [
        str(file.path),
        file.verdict.precision,
        f"{file.size / 1000:,.0f}",
        f"{run.loss:.4f}",
        f"{run.loss_change:+.4f}",
        f"{file.microseconds:.1f}",
        "pass" if file.verdict.passed else "FAIL",
    ]


@command
def main(arguments: Arguments) -> int:
    parser = ArgumentParser(
        prog="charlstm export",
        description="Write the usual set of files, and compare them.",
        epilog="For one file: charlstm export onnx | tflite | native",
    )
    add = parser.add_argument
    add("checkpoint")
    add("-o", "--output", metavar="DIR", help="(default: beside the checkpoint)")
    add("--text", metavar="FILE", help="text to measure loss on (default: the model writes it)")
    add_shared_options(parser)
    given = parser.parse_args(arguments)

    text = given_text(given, *usual_paths(given.checkpoint, given.output))
    files = export_usual_set(given.checkpoint, given.output, text=text, overwrite=given.overwrite)
    loss = "loss" if given.text else "loss on its own text"
    heads = ["file", "precision", "kB", loss, "change", "µs a character", "parity"]
    failures = failure_lines([file.verdict for file in files])
    show("\n".join([table([heads, *map(_row, files)]), *failures]))
    return int(bool(failures))


if __name__ == "__main__":
    raise SystemExit(main(None))
