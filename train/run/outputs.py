"""What a run leaves on disk: the checkpoint, its metrics and their plot."""

import itertools
import json
import os
import re
import shutil
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from runtime.cli.console import notice
from runtime.errors import InputError
from runtime.files import PathLike, read_head
from runtime.output_files import check_output, replacing
from train.checkpoint import FORMAT, Checkpoint
from train.options import TrainingOptions

History = list[dict[str, Any]]

_PLOT_MARK = "charlstm loss curves"  # in a plot's metadata
_WITH_CREATOR = (".png", ".svg", ".pdf", ".eps", ".ps")
_WITH_EXIF = (".jpg", ".jpeg", ".webp", ".tif", ".tiff")
_LARGEST_PLOT = 1 << 24  # bytes
_EXIF_SOFTWARE = 0x0131
_RECORD = re.compile(
    rb'{"step": \d+, "epoch": \S+, "seconds": \S+, "train_loss": \S+, "val_loss": \S+}\r?\n'
)


class Outputs:
    """Made before any work is done, so that a path that cannot be written costs no time."""

    def __init__(
        self,
        path: PathLike | None,
        options: TrainingOptions,
        inputs: Sequence[PathLike],
        unmarked_plot: bool = False,
    ) -> None:
        """With `unmarked_plot`, a plot may be ours without saying so, and a copy is kept."""
        self._path = None if path is None else Path(path)
        self._reports: dict[Path, Callable[[History, Path], None]] = {}
        self._to_copy = []
        if self._path is not None:
            check_writable(self._path, inputs)
            self._reports[_metrics_path(self._path)] = _write_metrics
            if not (options.resume or options.overwrite):
                self._to_copy.append(self._path)
        if options.plot is not None:
            _check_plot(Path(options.plot), self._path)
            self._reports[Path(options.plot)] = _plot
        for report, write in self._reports.items():
            check_writable(report, inputs)
            if options.overwrite or not report.exists() or is_ours(report):
                continue
            if not (unmarked_plot and write is _plot):
                raise InputError(
                    f"{report} exists, and is not marked as a training's own. Move it, "
                    "choose another name, or replace it with --overwrite"
                )
            self._to_copy.append(report)
        self._failed: set[Path] = set()

    def save(self, checkpoint: Checkpoint) -> None:
        while self._to_copy:
            if (earlier := self._to_copy.pop()).exists():
                copy_aside(earlier)
        if self._path is not None:
            checkpoint.save(self._path)
        for report, write in self._reports.items():
            try:
                with replacing(report) as scratch:
                    write(checkpoint.training["history"], scratch)
            except InputError as error:  # Windows replaces no file that a viewer holds open
                if report not in self._failed:
                    notice(f"warning: {error}. The checkpoint also holds the loss curves")
                self._failed.add(report)


def is_ours(path: Path) -> bool:
    """Whether a training wrote this file: a checkpoint, its metrics or their plot."""
    head = read_head(path)
    if path.name.endswith(".metrics.jsonl"):
        with path.open("rb") as lines:
            return all(map(_RECORD.fullmatch, lines))
    if path.suffix.lower() in _WITH_CREATOR + _WITH_EXIF and path.stat().st_size < _LARGEST_PLOT:
        return _PLOT_MARK.encode() in path.read_bytes()
    return head.startswith(b"PK\x03\x04") and FORMAT.encode() in head


def _write_metrics(history: History, path: Path) -> None:
    path.write_text("".join(json.dumps(record) + "\n" for record in history))


def _metrics_path(checkpoint: Path) -> Path:
    return checkpoint.with_suffix(".metrics.jsonl")


def check_writable(path: Path, inputs: Sequence[PathLike]) -> None:
    check_output(path, *inputs)
    folder = next(parent for parent in path.resolve().parents if os.path.exists(parent))  # noqa: PTH110
    if not folder.is_dir() or not os.access(folder, os.W_OK):
        raise InputError(f"cannot write {path}: {folder} is no writable folder. Choose another")


def _check_plot(path: Path, checkpoint: Path | None) -> None:
    from matplotlib.backend_bases import FigureCanvasBase

    if path.suffix[1:].lower() not in FigureCanvasBase.get_supported_filetypes():
        raise InputError(f"--plot is {path}, which is no image. End it in .png, .svg or .pdf")
    if checkpoint is not None and path.resolve() == checkpoint.resolve():
        raise InputError(f"--plot and the checkpoint are both {path}. Choose another name")


def copy_aside(path: Path) -> None:
    names = (path.with_stem(f"{path.stem}.{number}") for number in itertools.count(1))
    copy = next(name for name in names if not name.exists())
    with replacing(copy) as scratch:
        shutil.copyfile(path, scratch)
    notice(f"The earlier {path} is kept as {copy}. --overwrite keeps no copy")


def _plot(history: History, path: Path) -> None:
    from matplotlib.figure import Figure
    from PIL.Image import Exif

    figure = Figure(figsize=(6, 4), layout="constrained")
    axes = figure.subplots()
    epochs = [record["epoch"] for record in history]
    for key, label in (("train_loss", "training"), ("val_loss", "held out")):
        axes.plot(epochs, [record[key] for record in history], marker=".", label=label)
    axes.set(xlabel="epochs", ylabel="nats per character")
    axes.legend()
    if path.suffix.lower() in _WITH_CREATOR:
        figure.savefig(path, metadata={"Creator": _PLOT_MARK})
    elif path.suffix.lower() in _WITH_EXIF:
        (exif := Exif())[_EXIF_SOFTWARE] = _PLOT_MARK
        figure.savefig(path, pil_kwargs={"exif": exif})
    else:
        figure.savefig(path)
