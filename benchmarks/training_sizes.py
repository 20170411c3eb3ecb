"""Held-out loss against the size of the int8 file and its time per character."""

import argparse
import tempfile
from pathlib import Path
from typing import NamedTuple

from matplotlib.figure import Figure
from training import split_files

from export.native import export_native
from export.tflite import export_tflite
from runtime import Generator
from runtime.cli.console import show, table
from runtime.cli.timing import time_generation
from train import train
from train.network.sizing import parse_size


class Point(NamedTuple):
    size: str
    widths: tuple[int, ...]
    loss: float
    kilobytes: float  # of the default .tflite file
    microseconds: float  # per character, on the native engine


def measure(corpus: str, size: str, minutes: float) -> Point:
    with tempfile.TemporaryDirectory() as folder, split_files(corpus) as (training, held_out):
        path = Path(folder, "model.pt")
        checkpoint = train(
            training, path, val_text=held_out, size=parse_size(size), minutes=minutes, quiet=True
        )
        kilobytes = export_tflite(path).stat().st_size / 1000
        microseconds = time_generation(Generator(export_native(path)))
    loss = checkpoint.training["loss"]
    return Point(size, checkpoint.weights.widths, loss, kilobytes, microseconds)


def plot(points: list[Point], path: str) -> None:
    figure = Figure(figsize=(8, 3), layout="constrained")
    losses = [point.loss for point in points]
    labels = {"kilobytes": "int8 file, kB", "microseconds": "µs per character"}
    for axes, (field, label) in zip(figure.subplots(1, 2), labels.items(), strict=True):
        costs = [getattr(point, field) for point in points]
        axes.semilogx(costs, losses, marker="o")
        axes.set_xticks(costs, [f"{cost:.3g}" for cost in costs])
        axes.minorticks_off()
        axes.set(xlabel=label, ylabel="held-out nats per character")
    figure.savefig(path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus")
    parser.add_argument("--sizes", nargs="+", default=["31kB", "110kB", "320kB", "1.02MB"])
    parser.add_argument("--minutes", type=float, default=1, help="of training, for each size")
    parser.add_argument("--plot", metavar="FILE")
    given = parser.parse_args()
    points = [measure(given.corpus, size, given.minutes) for size in given.sizes]
    rows = [
        [size, " + ".join(map(str, widths)), f"{loss:.3f}", f"{kilobytes:.0f}", f"{spent:.2f}"]
        for size, widths, loss, kilobytes, spent in points
    ]
    show(table([["--size", "widths", "loss", "kB", "µs per character"], *rows]))
    if given.plot:
        plot(points, given.plot)


if __name__ == "__main__":
    main()
