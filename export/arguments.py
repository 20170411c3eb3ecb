"""The command-line arguments that the export commands share, and their closing message."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from export.samples import read_sample
from export.spec import default_precision, targets
from runtime.cli.console import notice, show
from runtime.model.manifest import PRECISIONS
from runtime.output_files import check_output


def parser_for(name: str, suffix: str) -> ArgumentParser:
    description = f"Export a checkpoint as a {suffix} file."
    parser = ArgumentParser(prog=f"charlstm export {name}", description=description)
    add = parser.add_argument
    add("checkpoint")
    add("-o", "--output", metavar="FILE", help="(default: beside the checkpoint, under its name)")
    add(
        "--precision", choices=PRECISIONS, help=f"of weights (default: {default_precision(suffix)})"
    )
    add("--target", help=f"the form that a device needs: {', '.join(targets(suffix))}")
    add("--text", metavar="FILE", help="text to check and calibrate on (default: the model's own)")
    add_shared_options(parser)
    return parser


def add_shared_options(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("--encoding", help="of that file (default: UTF-8)")
    add("--overwrite", action="store_true", help="also replace files that charlstm did not write")


def given_text(given: Namespace, *outputs: Path) -> str | None:
    """The text of --text, which must be none of the outputs."""
    for path in outputs:
        check_output(path, given.text)
    return read_sample(given.text, given.encoding) if given.text else None


def report(path: Path) -> None:
    notice(f"wrote and checked {path.stat().st_size / 1000:,.0f} kB")
    show(str(path))
