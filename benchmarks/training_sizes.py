"""Held-out loss against the size of the int8 file and its time per character.

Each size is trained alone and, with --teacher, also distilled. The loss is on the corpus's last
tenth, which the teacher and the --models must not have learnt.
"""

import argparse
import tempfile
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

from matplotlib.figure import Figure
from training import split, split_files

from export.native import export_native
from export.tflite import export_tflite
from runtime import Generator
from runtime.cli.console import show, table
from runtime.cli.timing import time_generation
from train import train
from train.checkpoint import Checkpoint
from train.network.model import CharLSTM
from train.network.sizing import parse_size
from train.network.window import WindowLoss
from train.run.validation import ValidationSet


class Point(NamedTuple):
    name: str
    series: str
    widths: tuple[int, ...]
    loss: float
    kilobytes: float  # of the default .tflite file
    microseconds: float  # per character, on the native engine


def trained(corpus: str, size: str, teacher: str | None, steps: int) -> Checkpoint:
    with split_files(corpus) as (training, held_out):
        return train(
            training,
            val_text=held_out,
            size=parse_size(size),
            teacher=teacher,
            steps=steps,
            quiet=True,
        )


def measure(name: str, series: str, model: Checkpoint, held_out: str) -> Point:
    validation = ValidationSet(held_out, model.alphabet, len(held_out))
    loss = validation.loss(WindowLoss(CharLSTM(model.weights)))
    with tempfile.TemporaryDirectory() as folder:
        model.save(path := Path(folder, "model.pt"))
        kilobytes = export_tflite(path).stat().st_size / 1000
        microseconds = time_generation(Generator(export_native(path)))
    return Point(name, series, model.weights.widths, loss, kilobytes, microseconds)


def plot(points: list[Point], path: str) -> None:
    figure = Figure(figsize=(8, 3.4), layout="constrained")
    labels = {"kilobytes": "int8 file, kB", "microseconds": "µs per character"}
    for axes, (field, label) in zip(figure.subplots(1, 2), labels.items(), strict=True):
        for series, members in groupby(points, lambda point: point.series):
            costs, losses = zip(*((getattr(p, field), p.loss) for p in members), strict=True)
            axes.semilogx(costs, losses, "o-", label=series, base=2)
        axes.xaxis.set_major_formatter("{x:g}")
        axes.set(xlabel=label, ylabel="held-out nats per character")
    figure.axes[0].legend()
    figure.savefig(path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus")
    parser.add_argument("--sizes", nargs="+", default=["31kB", "110kB", "300kB"])
    parser.add_argument("--steps", type=int, default=1500, help="of training, for each model")
    parser.add_argument("--teacher", metavar="BIG.pt")
    parser.add_argument("--models", nargs="+", default=[], help="checkpoints to show beside them")
    parser.add_argument("--plot", metavar="FILE")
    given = parser.parse_args()
    held_out = split(given.corpus)[1]
    teachers = {"alone": None} | ({"with a teacher": given.teacher} if given.teacher else {})
    points = [
        measure(size, series, trained(given.corpus, size, teacher, given.steps), held_out)
        for series, teacher in teachers.items()
        for size in given.sizes
    ]
    for path in map(Path, given.models):
        points.append(measure("", path.name, Checkpoint.load(path), held_out))
    rows = [
        [name, series, " + ".join(map(str, widths)), f"{loss:.3f}", f"{size:.0f}", f"{spent:.2f}"]
        for name, series, widths, loss, size, spent in points
    ]
    show(table([["--size", "model", "widths", "loss", "kB", "µs per character"], *rows]))
    if given.plot:
        plot(points, given.plot)


if __name__ == "__main__":
    main()
