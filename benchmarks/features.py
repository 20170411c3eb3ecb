"""Each feature as a job, for our files and for the stock routes.

A job is (a call, the units of work in it). Units are characters, but for one step or completion.
"""

from collections import deque
from collections.abc import Callable
from pathlib import Path

import numpy as np

from benchmarks.stock_loops import ROUTES, Stock, StockLiteRT
from runtime import Generator
from runtime.engines.base import Engine
from runtime.engines.bound import BoundEngine
from runtime.model.alphabet import Tokens
from runtime.model.manifest import Manifest
from runtime.model.reference import Step
from runtime.model.weights import Floats

Job = tuple[Callable[[], object], int]

_TYPED = "To be or n"
_CALLS = 100  # in a row, where one call is too short to time


def _repeated(call: Callable[[], object]) -> Job:
    return lambda: [call() for _ in range(_CALLS)], _CALLS


def our_jobs(path: Path, text: str, threads: int) -> dict[str, Job]:
    g, length = Generator(path, threads=threads), len(text)
    start, prompts, steps = g.start(), [""] * 64, max(length // 64, 8)
    typed, row = g.feed(start, _TYPED), (np.zeros(1, np.int32), start.h[None], start.c[None])
    jobs: dict[str, Job] = {
        "generate": (lambda: g.generate("", length, seed=0), length),
        "generate 20": (lambda: g.generate("", 20, seed=0), 20),
        "stream": (lambda: deque(g.stream("", length, seed=0), 0), length),
        "score": (lambda: g.score(text), length),
        "score 20": (lambda: g.score(text[:20]), 20),
        "feed": (lambda: g.feed(start, text), length),
        "64 texts": (lambda: g.generate_many(prompts, steps, seed=0), 64 * steps),
        "step": _repeated(lambda: g.step(*row)),
        "complete": (lambda: g.complete(state=typed), 1),
    }
    if isinstance(g.engine, BoundEngine):
        ports, invoke = g.engine.bind(1)
        jobs["bare call"] = _repeated(lambda _alive=ports: invoke())
    return jobs


def stock_jobs(path: Path, manifest: Manifest, text: str, threads: int) -> dict[str, Job]:
    stock = ROUTES[path.suffix](path, "".join(manifest.alphabet.characters), threads)
    length, steps = len(text), max(len(text) // 64, 8)
    step, row = stock.stepper(1), (stock.tokens(1), stock.zero(1))
    searcher = Generator.from_engine(_StockEngine(stock, manifest))
    typed = searcher.feed(searcher.start(), _TYPED)
    jobs: dict[str, Job] = {
        "generate": (lambda: stock.generate(length), length),
        "generate 20": (lambda: stock.generate(20), 20),
        "stream": (lambda: stock.generate(length), length),
        "score": (lambda: stock.score(text), length),
        "score 20": (lambda: stock.score(text[:20]), 20),
        "feed": (lambda: stock.feed(text), length),
        "64 texts": (lambda: stock.generate_many(64, steps), 64 * steps),
        "step": _repeated(lambda: step(*row)),
        "complete": (lambda: searcher.complete(state=typed), 1),
    }
    is_litert = isinstance(stock, StockLiteRT)
    jobs["bare call"] = _repeated(stock.interpreter(1).invoke) if is_litert else jobs["step"]
    return jobs


class _StockEngine(Engine):
    """The stock routes have no beam search, so they borrow ours."""

    def __init__(self, stock: Stock, manifest: Manifest) -> None:
        super().__init__(manifest, "stock")
        self._stock, self._depth = stock, len(manifest.widths)

    def step_batch(self, tokens: Tokens, h: Floats, c: Floats) -> Step:
        rows, stock = len(tokens), self._stock
        fed, by_layer = stock.tokens(rows), np.array([h, c]).reshape(2, rows, self._depth, -1)
        fed.flat = tokens
        if isinstance(stock, StockLiteRT):
            logits, state = stock.stepper(rows)(
                fed, by_layer.transpose(1, 2, 0, 3).reshape(rows, -1)
            )
            after = state.reshape(rows, self._depth, 2, -1).transpose(2, 0, 1, 3)
        else:
            logits, state = stock.stepper(rows)(fed, by_layer.transpose(0, 2, 1, 3))
            after = np.array(state).transpose(0, 2, 1, 3)
        return logits, *after.reshape(2, rows, -1)
