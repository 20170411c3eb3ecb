"""The training loop: spend the budget, validate on the way, and keep the best weights."""

import math
import statistics
import time
from collections.abc import Callable
from typing import Any

from tqdm import tqdm

from train.checkpoint import Checkpoint
from train.data.paged_text import PagedText
from train.network.window import WindowLoss
from train.options import Budget
from train.run.hardware import Hardware
from train.run.interrupts import deferred_interrupts
from train.run.outputs import History
from train.run.trainer import DivergedError, Trainer
from train.run.validation import ValidationSet

_SAMPLE = 1 << 15  # held-out characters that are scored on the way
_FINAL_SAMPLE = 400_000  # and at the end; a longer held-out text is sampled evenly
_VALIDATION_COST = 0.3  # the time to score a character, over the time to train on it
_SECONDS_BETWEEN_SAVES = 30


class TrainingLoop:
    def __init__(
        self,
        trainer: Trainer,
        start: Checkpoint,
        held_out: PagedText,
        hardware: Hardware,
        began: float,
    ) -> None:
        self._trainer, self._alphabet, self._hardware = trainer, start.alphabet, hardware
        self._sample, self._final_sample = (
            ValidationSet(held_out, start.alphabet, limit) if len(held_out) else None
            for limit in (_SAMPLE, _FINAL_SAMPLE)
        )
        # Counted in characters, not seconds, so that a resumed run picks the same best weights.
        # Validation takes 3% of the time, or up to 10% on a small corpus, which overfits quickly.
        validated = self._sample.positions if self._sample else _SAMPLE // 8
        self._interval = min(max(trainer.text_length // 2, 3 * validated), 12 * validated)

        stored = start.training
        self._best = start.weights
        self._best_loss: float = stored.get("best_sample_loss", math.inf)
        self._kept_step: int = stored.get("kept_step", 0)
        self._history: History = stored.get("history", [])
        self._losses: list[float] = stored.get("losses", [])  # of the steps since the last record
        self._began = began - stored.get("seconds", 0)
        if stored:
            trainer.load_state_dict(stored["trainer"])

    @property
    def _seconds(self) -> float:
        return time.monotonic() - self._began

    def run(
        self, budget: Budget, save: Callable[[Checkpoint], Checkpoint], quiet: bool
    ) -> Checkpoint:
        """Train to the end of the budget. An interrupt is raised again after a save."""
        trainer = self._trainer
        layout = "{percentage:3.0f}%|{bar}| {desc}, {remaining} left"
        bar = tqdm(
            total=1.0,
            initial=budget.progress(self._seconds, trainer.epochs, trainer.steps),
            bar_format=layout,
            mininterval=1,
            miniters=0,  # or tqdm waits for as much progress as it saw in its fastest second
            smoothing=0.1,
            disable=quiet,
        )
        with bar, deferred_interrupts() as interrupted:
            saved_at, speed = self._seconds, math.inf
            timed_from: tuple[int, float] | None = None
            while True:
                reserve = _VALIDATION_COST * self._final_validation_positions() / speed
                progress = budget.progress(self._seconds, trainer.epochs, trainer.steps, reserve)
                due = self._seconds - saved_at > _SECONDS_BETWEEN_SAVES
                progress, stop, save_now = self._hardware.largest(
                    progress if trainer.steps else 0, interrupted.is_set(), due
                )
                bar.update(progress - bar.n)
                if progress >= 1:
                    break
                if stop or save_now:
                    save(self._checkpoint())
                    saved_at = self._seconds
                if stop:
                    raise KeyboardInterrupt

                intervals = trainer.characters // self._interval
                self._losses.append(trainer.step(progress))
                if trainer.characters // self._interval > intervals:
                    self.validate()
                if timed_from is None:  # the first step also compiles, so it tells no speed
                    timed_from = (trainer.characters, self._seconds)
                else:
                    speed = (trainer.characters - timed_from[0]) / (self._seconds - timed_from[1])
                bar.set_description_str(self._describe(speed), refresh=False)
            if self._losses:
                self.validate()
            bar.set_description_str(self._describe(speed), refresh=False)
            return save(self._checkpoint(**self._final_loss()))

    def validate(self) -> None:
        trainer = self._trainer
        loss = self._sample.loss(trainer.averaged) if self._sample else None
        if loss is not None and not math.isfinite(loss):
            raise DivergedError(f"the held-out loss became {loss} at step {trainer.steps}")
        if loss is None or loss < self._best_loss:
            self._keep(trainer.averaged, math.inf if loss is None else loss)
        elif self._sample and trainer.recipe.blend:
            blend = trainer.blended(self._best)
            if (blend_loss := self._sample.loss(blend)) < self._best_loss:
                self._keep(blend, blend_loss)
        record = {
            "step": trainer.steps,
            "epoch": round(trainer.epochs, 4),
            "seconds": round(self._seconds, 2),
            "train_loss": statistics.fmean(self._losses) if self._losses else None,
            "val_loss": loss,
        }
        self._history.append(record)
        self._losses = []

    def _keep(self, window_loss: WindowLoss, loss: float) -> None:
        self._best, self._best_loss = window_loss.model.weights(), loss
        self._kept_step = self._trainer.steps

    def _final_validation_positions(self) -> int:
        return sum(part.positions for part in (self._sample, self._final_sample) if part)

    def _final_loss(self) -> dict[str, Any]:
        if self._final_sample is None:
            return {"loss": None, "loss_characters": 0}
        loss = self._final_sample.loss(self._trainer.window_loss(self._best))
        return {"loss": loss, "loss_characters": self._final_sample.characters}

    def _checkpoint(self, **results: Any) -> Checkpoint:
        # Until a validation has chosen, the latest weights are the best guess.
        chosen = math.isfinite(self._best_loss)
        weights = self._best if chosen else self._trainer.averaged.model.weights()
        training = {
            "steps": self._trainer.steps,
            "epochs": self._trainer.epochs,
            "seconds": self._seconds,
            "history": self._history,
            "losses": self._losses,
            "best_sample_loss": self._best_loss,
            "kept_step": self._kept_step if chosen else self._trainer.steps,
            "trainer": self._trainer.state_dict(),
        }
        return Checkpoint(weights, self._alphabet, training | results)

    def _describe(self, speed: float) -> str:
        parts = [f"epoch {self._trainer.epochs:.1f}"]
        latest = self._history[-1] if self._history else {}
        if loss := latest.get("train_loss") or (self._losses and self._losses[-1]):
            parts.append(f"loss {loss:.3f}")
        if latest.get("val_loss") is not None:
            parts.append(f"held-out {latest['val_loss']:.3f}")
        if math.isfinite(speed):
            parts.append(f"{speed:,.0f} characters/s")
        return ", ".join(parts)
