"""Brings a run that release 0.1.0 stored into today's form, to end as it would have there."""

from dataclasses import replace
from typing import Any

from train.checkpoint import Checkpoint

UNRECORDED = "unrecorded"  # the id of the model that such a run fine-tunes

_LAYER_PARTS = {"input": "weight_ih_l0", "recurrent": "weight_hh_l0", "bias": "bias_ih_l0"}


def migrated(checkpoint: Checkpoint) -> Checkpoint:
    training = checkpoint.training
    stored, history = training["settings"], training["history"]
    if "began_in_0_1" in stored:
        return checkpoint
    recipe = given = stored["recipe"] | {"blend": 0}
    fine_tuned = any(record["step"] == 0 for record in history)
    if fine_tuned:
        given = recipe | {"matrix_rate": recipe["matrix_rate"] * 4, "tying": 5}
    settings = stored | {
        "init": UNRECORDED if fine_tuned else None,
        "given_recipe": given,
        "recipe": recipe,
        "began_in_0_1": True,
        "options": stored["options"] | {"val_text": None, "column": None},
    }
    best = (r["step"] for r in history if r["val_loss"] == training["best_sample_loss"])
    trainer = _named_parts(training["trainer"], len(checkpoint.weights.layers))
    added = {"settings": settings, "kept_step": next(best, 0), "trainer": trainer}
    return replace(checkpoint, training=training | added)


def _named_parts(trainer: dict[str, Any], layers: int) -> dict[str, Any]:
    """That release stored parts by position, and parameters under PyTorch's names."""
    latest, averaged, batches, shampoo, adam = trainer["parts"]
    keys = {key.replace("_", "."): key for key in latest if not key.startswith("layers.")}
    for index in range(layers):
        keys |= {f"layer{index}.{ours}": f"layers.{index}.{s}" for ours, s in _LAYER_PARTS.items()}
    one_hot_table = None if "embedding" in keys else "layer0.input"
    parameters, states = {}, [iter(each["state"].values()) for each in (adam, shampoo)]
    for name, key in keys.items():
        state = next(states["weight_" in key and name != one_hot_table], None)
        values = {"latest": latest[key], "averaged": averaged[f"model.{key}"]}
        parameters[name] = values | {"optimizer": state}
    h, c = trainer["state"]
    return {"steps": trainer["steps"], "h": h, "c": c, "batches": batches, "parameters": parameters}
