"""`python -m export.parity`: prove that exported files compute what was trained."""

import json
from argparse import ArgumentParser
from collections.abc import Sequence
from dataclasses import asdict
from typing import TYPE_CHECKING

from export.samples import LENGTH, read_sample
from runtime import Generator
from runtime.cli.console import Arguments, command, notice, show, table
from runtime.files import PathLike

if TYPE_CHECKING:
    from export.verify.verdict import Verdict


def check_parity(
    checkpoint: PathLike,
    *models: PathLike,
    text: str | None = None,
    length: int = LENGTH,
    device: str | None = None,
) -> list["Verdict"]:
    """A verdict for each model, on `text` or else on text that the float model writes."""
    from export.verify.verdict import judge  # loads torch
    from train.checkpoint import Checkpoint

    loaded = Checkpoint.load(checkpoint)
    files = [(str(model), Generator(model, device=device)) for model in models]
    return judge(loaded, files, text, length)


def failure_lines(verdicts: Sequence["Verdict"]) -> list[str]:
    return [f"{verdict.file}: {failure}" for verdict in verdicts for failure in verdict.failures]


def _row(verdict: "Verdict") -> list[str]:
    figures = ["-"] * 9
    if run := verdict.long_run:
        figures = [
            f"{run.loss:.4f}",
            f"{run.loss_change:+.4f}",
            f"{run.same_top:.1%}",
            "same" if run.same_greedy_text else "other",
            *(f"{abs(value):.1e}" for value in (run.divergence, run.last_divergence)),
            *(f"{value:.1e}" for value in (run.logits_error, run.h_error, run.c_error)),
        ]
    return [verdict.file, verdict.precision, *figures, "pass" if verdict.passed else "FAIL"]


@command
def main(arguments: Arguments) -> int:
    parser = ArgumentParser(prog="charlstm parity", description=__doc__.partition(": ")[2])
    add = parser.add_argument
    add("checkpoint")
    add("models", nargs="+", metavar="model", help=".onnx, .tflite or .npz files")
    add("--text", metavar="FILE", help="held-out text (default: text that the model writes)")
    add("--encoding", help="of that file (default: UTF-8)")
    add("--length", type=int, default=LENGTH, help="characters to compare (default: %(default)s)")
    add("--device", help="run the files on this accelerator (default: cpu)")
    add("--json", action="store_true", help="print JSON")
    given = parser.parse_args(arguments)

    text = given.text and read_sample(given.text, given.encoding)
    verdicts = check_parity(
        given.checkpoint, *given.models, text=text, length=given.length, device=given.device
    )
    passed = all(verdict.passed for verdict in verdicts)
    if given.json:
        files = [{"passed": verdict.passed, **asdict(verdict)} for verdict in verdicts]
        strict = json.loads(json.dumps(files), parse_constant=lambda _: None)  # JSON has no NaN
        show(json.dumps({"passed": passed, "files": strict}, indent=2))
    else:
        heads = "file|precision|loss|change|same top|greedy|divergence|at the end|logits|h|c|"
        show("\n".join([table([heads.split("|"), *map(_row, verdicts)]), *failure_lines(verdicts)]))
        if any(verdict.long_run and verdict.long_run.restarts for verdict in verdicts):
            notice(
                "this model is chaotic: float32's own rounding makes it diverge from itself, "
                "so float32 files were compared in short stretches"
            )
    return int(not passed)


if __name__ == "__main__":
    raise SystemExit(main(None))
