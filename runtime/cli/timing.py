"""How long a character takes on this device."""

import statistics
import time
from collections.abc import Callable

from runtime.generator import Generator

_BATCH = 64


def microseconds(job: Callable[[], object], characters: int, seconds: float) -> float:
    """The median time a character, over the runs that fit in `seconds`, after one to warm up."""
    job()
    times: list[float] = []
    while len(times) < 3 or sum(times) < seconds:
        begin = time.perf_counter()
        job()
        times.append(time.perf_counter() - begin)
    return statistics.median(times) / characters * 1e6


def time_generation(generator: Generator, seconds: float = 0.3) -> float:
    return microseconds(lambda: generator.generate(length=1000, seed=0, stop=()), 1000, seconds)


def time_features(generator: Generator, seconds: float) -> dict[str, float]:
    """Microseconds a character, by feature."""
    text = generator.generate(length=1000, seed=0, stop=())
    prompts = [""] * _BATCH
    return {
        "generate": time_generation(generator, seconds),
        "score": microseconds(lambda: generator.score(text), len(text), seconds),
        f"generate {_BATCH} at once": microseconds(
            lambda: generator.generate_many(prompts, 32, seed=0, stop=()), 32 * _BATCH, seconds
        ),
    }
