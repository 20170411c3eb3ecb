"""Train a character LSTM on text, and write a checkpoint."""

import argparse
import os
import sys
from typing import TYPE_CHECKING

from runtime import Generator
from runtime.cli.console import Arguments, command, show
from train import train
from train.network.sizing import parse_size

if TYPE_CHECKING:
    from train.checkpoint import Checkpoint

_SAMPLE_CHARACTERS = 300
_SAMPLE_LINES = 10


def _parser() -> argparse.ArgumentParser:
    # Options that are left out keep the defaults of `TrainingOptions`.
    parser = argparse.ArgumentParser(
        "charlstm train", description=__doc__, argument_default=argparse.SUPPRESS
    )
    parser.add_argument("corpus", nargs="+", help="text files, folders, or - for standard input")
    parser.add_argument("-o", "--output", default="ckpt.pt", help="the checkpoint (ckpt.pt)")

    add = parser.add_argument_group(
        "budget", "Ends at the first limit given; with none, after 3 minutes or 60 epochs."
    ).add_argument
    add("--minutes", type=float, metavar="M", help="of wall-clock time, validation included")
    add("--epochs", type=float, metavar="E", help="passes over the training text")
    add("--steps", type=int, metavar="S", help="updates of the weights")

    add = parser.add_argument_group("model").add_argument
    add("--hidden", type=int, nargs="+", metavar="N", help="a width, or one for each layer (256)")
    add("--layers", type=int, metavar="N", help="LSTM layers (2)")
    add("--embedding", type=int, metavar="N", help="its width (the first layer's); 0 is one-hot")
    add("--full-rank", action="store_true", help="give rare characters whole rows, too")
    add("--size", help="pick the shape whose int8 export fits, such as 100kB")
    add("--init", metavar="OTHER.pt", help="fine-tune this model, extending its vocabulary")
    add("--teacher", metavar="BIG.pt", help="distil this model: learn from its predictions too")

    add = parser.add_argument_group("text").add_argument
    add("--lines", action="store_true", help="each line is an item of its own, such as a name")
    add("--encoding", metavar="NAME", help="of the files, such as cp1252 or gbk (UTF-8)")
    add("--column", metavar="NAME", help="learn this field of CSV, TSV or JSON Lines")
    add("--val-fraction", type=float, metavar="F", help="the share that is held out (0.1)")
    add("--val-text", metavar="FILE", help="hold out this text, and train on all of the corpus")
    add("--max-vocabulary", type=int, metavar="N", help="read rarer characters as unknown")

    add = parser.add_argument_group("run").add_argument
    add("--resume", action="store_true", help="continue the run that the checkpoint holds")
    add(
        "--overwrite",
        action="store_true",
        help="replace any file at an output path, keeping no copy",
    )
    add("--seed", type=int, metavar="N", help="of the first weights, the order and dropout (0)")
    add("--threads", type=int, metavar="N", help="CPU threads (one for each free core)")
    add("--device", help="cpu, cuda, cuda:N or mps (a CUDA GPU that works, or cpu)")
    add("--bf16", action=argparse.BooleanOptionalAction, help="CPU products in bf16 (if native)")
    add("--plot", metavar="FILE.png", help="draw the loss curves")
    add("--quiet", action="store_true", help="show no progress")
    return parser


@command
def main(arguments: Arguments) -> None:
    given = vars(_parser().parse_args(arguments))
    if "size" in given:
        given["size"] = parse_size(given["size"])
    checkpoint = train(**given)
    if os.environ.get("RANK", "0") == "0":
        show(_sample(checkpoint, given.get("seed", 0)), end="\n\n")
        show(_summary(given["output"], checkpoint))


def _sample(checkpoint: "Checkpoint", seed: int) -> str:
    generator = Generator.from_weights(checkpoint.weights, checkpoint.alphabet)
    count = 1 if checkpoint.alphabet.reset is None else _SAMPLE_LINES
    texts = generator.generate_many([""] * count, _SAMPLE_CHARACTERS, temperature=0.8, seed=seed)
    return "\n".join(texts)


def _summary(output: str, checkpoint: "Checkpoint") -> str:
    run = checkpoint.training
    summary = (
        f"Wrote {output}: {run['steps']:,} steps, {run['epochs']:.1f} epochs, "
        f"{run['seconds']:.0f} s"
    )
    if run["loss"] is None:
        return summary
    kept = f"Kept step {run['kept_step']:,}, which did best on the held-out text"
    if run["kept_step"] == 0:
        kept = (
            "Fine-tuning did not help: no step beat the starting weights (step 0), which are kept. "
            "Give more steps, or text that the model has not learnt"
        )
    return (
        f"{summary}\n{kept}\n"
        f"Held-out loss {run['loss']:.4f} nats per character, "
        f"over {run['loss_characters']:,} characters"
    )


if __name__ == "__main__":
    sys.exit(main(None))
