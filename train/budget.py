"""How long a run lasts."""

from dataclasses import dataclass
from typing import Self

from train.options import Options


@dataclass(frozen=True)
class Budget:
    minutes: float | None = None
    epochs: float | None = None
    steps: int | None = None

    @classmethod
    def of(cls, options: Options) -> Self:
        limits = (options.minutes, options.epochs, options.steps)
        # A small corpus has nothing left to teach long before the minutes are up.
        return cls(*limits) if any(limits) else cls(minutes=3, epochs=60)

    def progress(self, seconds: float, epochs: float, steps: int, reserve: float = 0) -> float:
        """The share that is spent, keeping `reserve` seconds for the last validation."""
        shares = [
            epochs / self.epochs if self.epochs else 0,
            steps / self.steps if self.steps else 0,
        ]
        if self.minutes:
            allowed = self.minutes * 60
            shares.append(seconds / max(allowed - reserve, allowed / 2))
        return min(1.0, max(shares))
