"""Generate one very long stream on each engine: no NaN, no drift in loss, no growth in memory.

    python benchmarks/soak.py ckpt.npz ckpt.onnx ckpt.tflite

The stream is scored as it comes, by a second state on the same engine, in ten parts. Resident
memory is read from /proc, so this runs on Linux.
"""

import argparse
import math
import re
import sys
from collections.abc import Iterator
from pathlib import Path

from runtime import Generator, Score
from runtime.cli.console import Arguments, command, notice, show
from runtime.engines import ENGINES
from runtime.model.model_file import ModelFile
from runtime.model.weights import Floats

PARTS = 10
MAX_DRIFT = 0.02  # nats per character, from the first part to the last
MAX_GROWTH = 2_000_000  # bytes: a leak of one byte a character is several times this


def resident_bytes() -> int:
    """Without the pages of mapped files: the system drops those, which could hide a leak."""
    status = Path("/proc/self/status").read_text()
    return 1024 * sum(map(int, re.findall(r"(?:RssAnon|VmSwap):\s+(\d+)", status)))


def parts(generator: Generator, length: int) -> Iterator[Score]:
    """The score of each tenth of one stream, whose state is never set back."""
    pieces = generator.score_stream(generator.stream("", length, temperature=1, seed=0, stop=[]))
    done = 0

    def until(end: int) -> Iterator[Floats]:
        nonlocal done
        while done < end and (piece := next(pieces, None)) is not None:
            done += len(piece)
            yield piece

    for part in range(1, PARTS + 1):
        yield Score.of(until(length * part // PARTS))


def soak(path: str, engine: str, length: int) -> bool:
    generator = Generator(path, engine=engine)
    name = f"{Path(path).name} on {generator.engine.description}"
    losses, memory, characters = [], [], 0
    for score in parts(generator, length):
        characters += score.characters
        losses.append(score.nats_per_character)
        memory.append(resident_bytes())
        notice(f"{name}: {characters:,}, loss {losses[-1]:.4f}, {memory[-1] / 1e6:.1f} MB")
    drift, growth = losses[-1] - losses[0], memory[-1] - memory[0]
    passed = (
        characters == length
        and all(map(math.isfinite, losses))
        and abs(drift) <= MAX_DRIFT
        and growth <= MAX_GROWTH
    )
    show(
        f"{'pass' if passed else 'FAIL'}: {name}, {characters:,} characters, "
        f"loss {losses[0]:.4f} to {losses[-1]:.4f}, memory {growth / 1e6:+.1f} MB"
    )
    return passed


@command
def main(arguments: Arguments) -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("models", nargs="+", help="each runs on every engine that takes it")
    parser.add_argument("--length", type=int, default=10_000_000, help="(default: %(default)s)")
    given = parser.parse_args(arguments)
    runs = [
        (path, engine)
        for path in given.models
        for engine, (suffix, _) in ENGINES.items()
        if ModelFile.read(path).suffix == suffix
    ]
    runs.sort(key=lambda run: run[1] == "numpy")  # the slowest last
    results = [soak(path, engine, given.length) for path, engine in runs]
    return int(not all(results))


if __name__ == "__main__":
    sys.exit(main(None))
