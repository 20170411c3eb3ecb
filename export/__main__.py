"""`python -m export`: write the usual set of files, and compare them."""

from argparse import ArgumentParser
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from export.arguments import add_shared_options, given_text
from export.outputs import check_replaceable, output_path
from export.parity import failure_lines
from export.samples import LENGTH
from export.spec import ExportSpec, choose_spec
from runtime import Generator
from runtime.cli.console import Arguments, command, show, table
from runtime.cli.timing import time_generation
from runtime.files import PathLike
from runtime.output_files import replace_all

if TYPE_CHECKING:
    from export.verify.verdict import Verdict

_SPECS = {
    ".onnx": choose_spec(".onnx"),
    ".int8.onnx": choose_spec(".onnx", "int8"),
    ".tflite": choose_spec(".tflite"),
    ".npz": choose_spec(".npz"),
}


@dataclass(frozen=True)
class Exported:
    path: Path
    size: int  # bytes
    microseconds: float  # a generated character, on one thread of this machine
    verdict: "Verdict"


def usual_paths(checkpoint: PathLike, folder: PathLike | None) -> dict[Path, ExportSpec]:
    source = Path(checkpoint)
    base = Path(folder or source.parent)
    return {
        output_path(source, base / (source.stem + ending), spec.suffix): spec
        for ending, spec in _SPECS.items()
    }


def export_usual_set(
    checkpoint: PathLike,
    folder: PathLike | None = None,
    *,
    text: str | None = None,
    overwrite: bool = False,
) -> list[Exported]:
    """Write all the files or none. Loss is measured on `text`, or else on the model's own."""
    specs = usual_paths(checkpoint, folder)
    check_replaceable(specs, overwrite)

    from export.pipeline import passing_candidates  # loads torch
    from export.verify.verdict import judge
    from train.checkpoint import Checkpoint

    loaded = Checkpoint.load(checkpoint)
    candidates = passing_candidates(loaded, list(specs.values()), text)
    contents = {
        path: candidate.to_bytes() for path, candidate in zip(specs, candidates, strict=True)
    }
    replace_all(contents)
    files = [(str(path), Generator(path)) for path in contents]
    verdicts = judge(loaded, files, text, LENGTH)
    return [
        Exported(path, len(contents[path]), time_generation(generator), verdict)
        for path, (_, generator), verdict in zip(contents, files, verdicts, strict=True)
    ]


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
