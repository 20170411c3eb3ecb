"""Turn a character LSTM trained in Keras or PyTorch into a checkpoint."""

import argparse
import json
import os
import sys
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

from runtime.cli.console import Arguments, command, show, table
from train.convert import convert

if TYPE_CHECKING:
    from train.convert.conversion import Conversion


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("charlstm convert", description=__doc__)
    add = parser.add_argument
    add("model", help="a .keras, .h5 or .weights.h5 file, or a PyTorch state dict")
    add("-o", "--output", default="ckpt.pt", help="the checkpoint (ckpt.pt)")
    add("--vocabulary", metavar="FILE", help="JSON or a pickle: a list of characters, or a map")
    add("--vocabulary-from", metavar="CORPUS", help="use sorted(set(text)), lower-cased if need be")
    add("--text", metavar="CORPUS", help="to measure and adapt on (that of --vocabulary-from)")
    add("--encoding", metavar="NAME", help="of the corpus (UTF-8)")
    add("--window", type=int, metavar="N", help="the model's input length (the file's, or 100)")
    add("--adapt", action="store_true", help="fine-tune for short prompts and carried state")
    add("--steps", type=int, metavar="S", help="of --adapt (500, or 5 epochs if that is less)")
    add("--overwrite", action="store_true", help="keep no copy of an earlier checkpoint")
    add("--quiet", action="store_true", help="show no progress")
    add("--json", action="store_true", help="print the result as JSON")
    return parser


@command
def main(arguments: Arguments) -> None:
    given = vars(_parser().parse_args(arguments))
    as_json = given.pop("json")
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")  # TensorFlow reports on the CPU as it loads
    fields = _fields(given["output"], convert(**given))
    show(json.dumps(fields) if as_json else _summary(fields))


def _fields(output: str, conversion: "Conversion") -> dict[str, Any]:
    stages = {stage: getattr(conversion, stage) for stage in ("original", "converted", "adapted")}
    return {
        "output": output,
        "framework": conversion.framework,
        "widths": conversion.checkpoint.weights.widths,
        "vocabulary_size": len(conversion.checkpoint.alphabet),
        "difference": conversion.difference,
        "assumed": conversion.assumed,
        "losses": {stage: asdict(losses) for stage, losses in stages.items() if losses},
    }


def _summary(fields: dict[str, Any]) -> str:
    widths = " + ".join(map(str, fields["widths"]))
    lines = [f"Wrote {fields['output']}: LSTM {widths}, {fields['vocabulary_size']:,} characters"]
    if fields["difference"] is not None:
        lines.append(
            f"Verified against {fields['framework']}'s layers: "
            f"logits differ by {fields['difference']:.1e} at most"
        )
    if stages := fields["losses"]:
        first = stages["converted"]
        rows = [["", f"window of {first['window']}", "short prompt", "stateful"]]
        for stage, losses in stages.items():
            figures = (losses[way] for way in ("windowed", "short_prompt", "stateful"))
            rows.append([stage, *(f"{figure:.3f}" for figure in figures)])
        title = f"Loss in nats, on {first['characters']:,} characters of the text's last tenth:"
        lines += ["", title, table(rows)]
    return "\n".join(lines)


if __name__ == "__main__":
    sys.exit(main(None))
