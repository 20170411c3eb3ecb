"""`python -m export.onnx`: a checkpoint to an .onnx file."""

from pathlib import Path

from export.arguments import given_text, parser_for, report
from export.outputs import check_replaceable, output_path, write
from export.spec import SHERPA, choose_spec, fused_spec
from runtime.cli.console import Arguments, command, notice
from runtime.errors import InputError
from runtime.files import PathLike
from runtime.output_files import check_output


def export_onnx(
    checkpoint: PathLike,
    output: PathLike | None = None,
    *,
    precision: str | None = None,
    target: str | None = None,
    text: str | None = None,
    tokens: PathLike | None = None,
    fused: bool = False,
    overwrite: bool = False,
) -> Path:
    """Write a checked file and give its path.

    `text` calibrates and checks it. `tokens` is the recognizer's tokens.txt, for the target
    sherpa-onnx. `fused` writes the form for CPUs that takes many tokens a call. `overwrite` also
    replaces a file that charlstm did not write.
    """
    if fused:
        spec = fused_spec(precision, target)
    else:
        spec = choose_spec(".onnx", precision, target=target)
    if (target == SHERPA) != (tokens is not None):
        raise InputError(
            f"--target {SHERPA} and --tokens, the recognizer's tokens.txt, need each other. "
            "Give both or neither"
        )
    if tokens is not None:
        path = output_path(checkpoint, output, spec.suffix)
        check_output(path, tokens)
        check_replaceable([path], overwrite)

        from export.targets.sherpa import writing as sherpa  # loads torch

        return sherpa.write(checkpoint, path, tokens, spec)
    path = write(checkpoint, output, spec, text, overwrite)
    if fused and precision == "int8":
        notice("this file uses the op DynamicQuantizeLSTM, so it needs ONNX Runtime on a CPU")
    return path


@command
def main(arguments: Arguments) -> None:
    parser = parser_for("onnx", ".onnx")
    parser.add_argument(
        "--tokens", metavar="FILE", help=f"a speech recognizer's tokens.txt, for --target {SHERPA}"
    )
    parser.add_argument(
        "--fused",
        action="store_true",
        help="take many tokens a call: faster at scoring and long prompts, for CPUs only",
    )
    given = parser.parse_args(arguments)
    names = "precision", "target", "tokens", "fused", "overwrite"
    options = {name: getattr(given, name) for name in names}
    text = given_text(given, output_path(given.checkpoint, given.output, ".onnx"))
    report(export_onnx(given.checkpoint, given.output, text=text, **options))


if __name__ == "__main__":
    raise SystemExit(main(None))
