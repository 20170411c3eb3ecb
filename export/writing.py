"""What the commands for the three formats share."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from export.ownership import check_ours
from export.recipes import Recipe, default_precision, targets
from export.samples import read_sample
from runtime.cli.console import notice, show
from runtime.errors import InputError
from runtime.files import PathLike
from runtime.model.manifest import PRECISIONS
from runtime.output_files import check_output, replace_all


def output_path(checkpoint: PathLike, output: PathLike | None, suffix: str) -> Path:
    path = Path(output) if output else Path(checkpoint).parent / (Path(checkpoint).stem + suffix)
    check_output(path, checkpoint)
    if path.suffix.lower() != suffix:
        raise InputError(f"the output {path} must end in {suffix}, since that picks the engine")
    return path


def save(path: Path, content: bytes) -> None:
    replace_all({path: content})


def write(
    checkpoint: PathLike,
    output: PathLike | None,
    recipe: Recipe,
    text: str | None,
    overwrite: bool = False,
) -> Path:
    path = output_path(checkpoint, output, recipe.suffix)
    check_ours([path], overwrite)

    from export.pipeline import build  # loads torch
    from train.checkpoint import Checkpoint

    save(path, build(Checkpoint.load(checkpoint), recipe, text))
    return path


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
