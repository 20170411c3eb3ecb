"""What a checkpoint records about its run, so that `--resume` continues that very run."""

from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from runtime.errors import InputError, ModelError
from train.budget import Budget
from train.checkpoint import Checkpoint
from train.options import Options, flag
from train.recipe import Recipe

_SHAPE = ("hidden", "layers", "embedding", "size")
_TEXT = ("lines", "val_fraction", "max_vocabulary", "seed")


def settings(options: Options, corpus_digest: str, processes: int) -> dict[str, Any]:
    chosen = {name: getattr(options, name) for name in _TEXT}
    return {
        "options": chosen | {"encoding": options.encoding, "size": options.size},
        "budget": asdict(Budget.of(options)),
        "recipe": asdict(options.recipe),
        "corpus": corpus_digest,
        "processes": processes,
    }


def load_run(path: Path | None, options: Options) -> tuple[Checkpoint, Options]:
    """The stored run and its options. Only the budget and the hardware may change."""
    if path is None or not path.exists():
        raise InputError(f"there is no {path or 'output'} to resume. Leave --resume out to start")
    checkpoint = Checkpoint.load(path)
    if "trainer" not in checkpoint.training:
        raise ModelError(f"{path} holds weights, but no run to resume. Fine-tune it with --init")
    stored = checkpoint.training["settings"]
    _refuse_changes(checkpoint, options)
    changes = stored["options"] | dict.fromkeys(("init", "hidden", "layers", "embedding"))
    changes["encoding"] = options.encoding or changes["encoding"]
    if not (options.minutes or options.epochs or options.steps):
        changes |= stored["budget"]
    return checkpoint, replace(options, recipe=Recipe(**stored["recipe"]), **changes)


def check_same_run(checkpoint: Checkpoint, current: dict[str, Any]) -> None:
    stored = checkpoint.training["settings"]
    if stored["corpus"] != current["corpus"]:
        raise InputError(
            "the corpus has changed since this run began. Give the same text to --resume, "
            "or fine-tune on the new one with --init"
        )
    if stored["processes"] != current["processes"]:
        raise InputError(
            f"this run began with {stored['processes']} processes, and now has "
            f"{current['processes']}. Resume it with as many, or fine-tune it with --init"
        )


def _refuse_changes(checkpoint: Checkpoint, options: Options) -> None:
    weights, defaults = checkpoint.weights, Options()
    began = checkpoint.training["settings"]["options"] | {
        "hidden": weights.widths,
        "layers": len(weights.widths),
        "embedding": 0 if weights.embedding is None else weights.embedding.shape[1],
    }
    for name in _SHAPE + _TEXT:
        given = getattr(options, name)
        if given == getattr(defaults, name):
            continue
        if name == "hidden":
            given = options.widths
            given = given[:1] * began["layers"] if len(set(given)) == 1 else given
        if given != began[name]:
            raise InputError(
                f"{flag(name)} is {given}, but this run began with {began[name]}. "
                f"Leave {flag(name)} out to resume it"
            )
