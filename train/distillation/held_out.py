"""Keeps a student's held-out text to what its teacher has not learnt, as far as records tell.

A teacher that has learnt that text passes it on, and the student's loss on it then looks too low.
"""

from collections.abc import Collection
from dataclasses import replace
from typing import Any

from runtime.errors import InputError
from runtime.model.alphabet import LINE_BREAK
from train.checkpoint import Checkpoint
from train.options import TrainingOptions

Settings = dict[str, Any]


def following_teacher(
    options: TrainingOptions, teacher: Checkpoint, given: Collection[str]
) -> tuple[TrainingOptions, bool]:
    """The options that split a corpus as the teacher's was, and whether its end is held out."""
    alphabet, taught = teacher.alphabet, _settings(teacher)
    if alphabet.reset is not None and alphabet.characters[alphabet.reset] == LINE_BREAK:
        options = replace(options, lines=True)
    fraction, _, at_end = _split(taught) if taught else (None, False, False)
    if fraction and not {"val_fraction", "val_text"} & set(given):
        options = replace(options, val_fraction=fraction)
    return options, at_end


def is_known_unseen(teacher: Checkpoint, student: Settings) -> bool:
    """Whether the teacher held out the same text. Refuses text that it is known to have learnt."""
    if not (taught := _settings(teacher)):
        return False
    same_corpus = taught["corpus"] == student["corpus"]
    if same_corpus and _split(taught) == _split(student):
        return not taught.get("init")  # what its starting model had learnt is not recorded
    same_text = same_corpus or taught.get("text") == student["text"]
    if same_text and student["options"]["val_text"] is None:
        fraction, lines, _ = _split(taught)
        fix = "Give --val-text with text that it has not seen, or --val-fraction 0"
        if val_text := taught["options"].get("val_text"):
            fix = f"Give the teacher's own --val-text, which was {val_text}"
        elif fraction and lines == student["options"]["lines"]:
            fix = f"Leave --val-fraction out, to hold out the same {fraction} as the teacher"
        raise InputError(f"the teacher was trained on the text that this run would hold out. {fix}")
    return False


def _settings(teacher: Checkpoint) -> Settings:
    """Empty for a converted teacher, and for one that was saved as weights alone."""
    settings: Settings = teacher.training.get("settings", {})
    return settings


def _split(settings: Settings) -> tuple[float | None, bool, bool]:
    """The share that is held out, whether by lines, and whether at the corpus's end."""
    at_end = settings.get("began_in_0_1", True) or settings.get("holds_out_end", False)
    return settings["options"]["val_fraction"], settings["options"]["lines"], at_end
