"""What a checkpoint records about its run, so that `--resume` continues that very run."""

from collections.abc import Collection
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from runtime.errors import InputError, ModelError
from runtime.files import STANDARD_INPUT
from train.checkpoint import Checkpoint
from train.migration import UNRECORDED, migrated
from train.network.sizing import Shape
from train.options import Budget, TrainingOptions, flag
from train.recipe import Recipe

Settings = dict[str, Any]

_FIXED = ("size", "lines", "column", "val_fraction", "max_vocabulary", "seed")
# The field of `Recipe` for each stored key. The keys are a file format, and never change.
_RECIPE_FIELDS = {
    "rows": "rows", "first_window": "first_window", "last_window": "last_window",
    "matrix_rate": "matrix_rate", "other_rate": "other_rate", "momentum": "momentum",
    "weight_decay": "weight_decay", "warmup_steps": "warmup_steps", "cooldown": "cooldown",
    "averaging": "averaging", "dropout": "dropout", "recurrent_dropout": "recurrent_dropout",
    "tying": "tying", "sampled_rivals": "sampled_rivals", "exact_ending": "exact_ending",
    "unknown_share": "unknown_share", "blend": "blend", "written_rows": "written_rows",
    "teacher_weight": "teacher_weight",
}  # fmt: skip


def new_settings(options: TrainingOptions, init: Checkpoint | None) -> Settings:
    recipe = options.recipe if init is None else options.recipe.for_fine_tuning()
    if options.teacher is not None:
        recipe = recipe.for_distillation()
    return {
        "init": init and init.model_id,
        "given_recipe": _stored_recipe(options.recipe),
        "recipe": _stored_recipe(recipe),
        "began_in_0_1": False,
    } | _option_settings(options)


def load_run(
    path: Path | None, options: TrainingOptions, given: Collection[str]
) -> tuple[Checkpoint, TrainingOptions, Settings]:
    """The stored run and its options. Of those `given`, only budget and hardware may differ."""
    if path is None or not path.exists():
        raise InputError(f"there is no {path or 'output'} to resume. Leave --resume out to start")
    checkpoint = Checkpoint.load(path)
    if "trainer" not in checkpoint.training:
        raise ModelError(f"{path} holds weights, but no run to resume. Fine-tune it with --init")
    checkpoint = migrated(checkpoint)
    stored = checkpoint.training["settings"]
    _refuse_changes(checkpoint, stored, options, given)
    changes = {name: value for name, value in stored["options"].items() if name not in given}
    changes |= dict.fromkeys(("init", "hidden", "layers", "embedding", "full_rank"))
    changes["lines"] = stored["options"]["lines"]
    if not (options.minutes or options.epochs or options.steps):
        changes |= stored["budget"]
    options = replace(options, **changes)
    return checkpoint, options, stored | _option_settings(options)


def record_inputs(settings: Settings, corpus_digest: str, processes: int) -> None:
    """Record these for a new run. A resumed one must meet the same."""
    if settings.setdefault("corpus", corpus_digest) != corpus_digest:
        raise InputError(
            "the corpus has changed since this run began, or its held-out text has. Give the same "
            "text to --resume, or fine-tune on the new one with --init"
        )
    if settings.setdefault("processes", processes) != processes:
        raise InputError(
            f"this run began with {settings['processes']} processes, and now has "
            f"{processes}. Resume it with as many, or fine-tune it with --init"
        )


def load_teacher(settings: Settings, options: TrainingOptions) -> Checkpoint | None:
    """The teacher of a resumed run: the one given, or the file that the run recorded."""
    if not (began := settings.get("teacher")):
        if options.teacher is not None:
            raise _changed("--teacher", "given", None)
        return None
    if options.teacher is None and not (began["path"] and Path(began["path"]).exists()):
        place = f"is no longer at {began['path']}" if began["path"] else "was in no file"
        raise InputError(f"this run's teacher {place}. Give it with --teacher to resume")
    teacher = Checkpoint.of(options.teacher or began["path"])
    if teacher.model_id != began["model_id"]:
        raise InputError(
            f"the teacher has changed since this run began: it was model {began['model_id']}, and "
            f"is {teacher.model_id}. Give the first to --resume, or go on from here with --init"
        )
    return teacher


def record_teacher(settings: Settings, options: TrainingOptions, teacher: Checkpoint) -> None:
    stored = settings.setdefault("teacher", {"model_id": teacher.model_id, "path": None})
    if options.teacher is not None and not isinstance(options.teacher, Checkpoint):
        stored["path"] = str(Path(options.teacher).absolute())


def _option_settings(options: TrainingOptions) -> Settings:
    stored = {name: getattr(options, name) for name in (*_FIXED, "encoding", "val_text")}
    if options.val_text not in (None, STANDARD_INPUT):
        stored["val_text"] = str(Path(stored["val_text"]).absolute())
    return {"options": stored, "budget": asdict(Budget.of(options))}


def load_recipe(stored: Settings) -> Recipe:
    return Recipe(**{_RECIPE_FIELDS[key]: value for key, value in stored.items()})


def _stored_recipe(recipe: Recipe) -> Settings:
    return {key: getattr(recipe, field) for key, field in _RECIPE_FIELDS.items()}


def _refuse_changes(
    checkpoint: Checkpoint, stored: Settings, options: TrainingOptions, given: Collection[str]
) -> None:
    shape = Shape.of(checkpoint.weights)
    began = stored["options"] | {
        "hidden": shape.widths,
        "layers": len(shape.widths),
        "embedding": shape.embedding,
    }
    asked = {name: getattr(options, name) for name in given}
    if "hidden" in given:
        widths = options.widths
        asked["hidden"] = widths[:1] * began["layers"] if len(set(widths)) == 1 else widths
    if began["lines"] and any(name in given and stored.get(name) for name in ("init", "teacher")):
        asked.pop("lines", None)  # a model of lines stays one, whatever is asked
    if began["val_text"]:
        asked.pop("val_text", None)  # the file may move; its text is in the digest
    for name in ("hidden", "layers", "embedding", "val_text", *_FIXED):
        if name in asked and asked[name] != began[name]:
            raise _changed(flag(name), asked[name], began[name])
    if options.full_rank and shape.tiers:
        raise _changed("--full-rank", "given", None)

    if "recipe" in given:
        first = load_recipe(stored["given_recipe"])
        for name, value in asdict(options.recipe).items():
            if value != getattr(first, name):
                raise _changed(f"recipe.{name}", value, getattr(first, name), "recipe")
    if options.init is not None and stored["init"] != UNRECORDED:
        model_id = Checkpoint.of(options.init).model_id
        # A run that fine-tunes a file in place has since replaced that file.
        if not stored["init"] or model_id not in (stored["init"], checkpoint.model_id):
            raise _changed("--init", f"model {model_id}", stored["init"])


def _changed(name: str, asked: object, began: object, option: str = "") -> InputError:
    how = "without it" if began is None else f"with {began}"
    return InputError(
        f"{name} is {asked}, but this run began {how}. Leave {option or name} out to resume it"
    )
