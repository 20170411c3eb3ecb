"""Each feature as a job, for our files and for the stock routes.

A job is (a call, the units of work in it). Units are characters, but for one step or completion.
"""

from collections import deque
from collections.abc import Callable

import numpy as np

from benchmarks.stock_loops import Stock, StockEngine
from runtime import Generator
from runtime.decode.options import GenerationOptions
from runtime.decode.sampler import Sampler
from runtime.engines.bound import BoundEngine

Job = tuple[Callable[[], object], int]

FEATURES = [
    *("generate", "generate 20", "top-k", "top-p", "stream", "score", "score 20", "feed"),
    *("64 texts", "feed_many", "step", "complete", "bare call"),
]

_TYPED = "To be or n"
_ROWS, _TOP_K, _TOP_P = 64, 10, 0.9


def _repeated(call: Callable[[], object], times: int = 100, units: int = 1) -> Job:
    """Several calls in a row, where one is too short to time."""

    def repeat() -> None:
        for _ in range(times):
            call()

    return repeat, times * units


def our_jobs(g: Generator, text: str) -> dict[str, Job]:
    start, length, steps = g.start(), len(text), max(len(text) // _ROWS, 8)
    typed, row = g.feed(start, _TYPED), (np.zeros(1, np.int32), start.h[None], start.c[None])
    prompts, keys = [""] * _ROWS, list(text[:_ROWS])
    states = g.feed_many([typed] * _ROWS, keys[::-1])
    jobs: dict[str, Job] = {
        "generate": (lambda: g.generate("", length, seed=0), length),
        "generate 20": (lambda: g.generate("", 20, seed=0), 20),
        "top-k": (lambda: g.generate("", length, seed=0, top_k=_TOP_K), length),
        "top-p": (lambda: g.generate("", length, seed=0, top_p=_TOP_P), length),
        "stream": (lambda: deque(g.stream("", length, seed=0), 0), length),
        "score": (lambda: g.score(text), length),
        "score 20": (lambda: g.score(text[:20]), 20),
        "feed": (lambda: g.feed(start, text), length),
        "64 texts": (lambda: g.generate_many(prompts, steps, seed=0), _ROWS * steps),
        "feed_many": _repeated(lambda: g.feed_many(states, keys), 4, _ROWS),
        "step": _repeated(lambda: g.step(*row)),
        "complete": (lambda: g.complete(state=typed), 1),
    }
    if isinstance(g.engine, BoundEngine):
        ports, invoke = g.engine.bind(1)
        repeat, calls = _repeated(invoke)
        jobs["bare call"] = lambda _alive=ports: repeat(), calls
    return jobs


def stock_jobs(stock: Stock, text: str) -> dict[str, Job]:
    length, steps = len(text), max(len(text) // _ROWS, 8)
    plain, top_k, top_p = (
        Sampler(stock.manifest.alphabet, GenerationOptions(length, **options))
        for options in ({}, {"top_k": _TOP_K}, {"top_p": _TOP_P})
    )
    token, state, keys = np.zeros(1, np.int32), stock.feed(_TYPED), list(text[:_ROWS])
    states = [after for _, after in stock.feed_many([state[0]] * _ROWS, keys[::-1])]
    if stock.file.takes_sequences:
        stock.feed(text)  # binds this text's block lengths before the clock starts
    searcher = Generator.from_engine(StockEngine(stock))
    typed = searcher.feed(searcher.start(), _TYPED)
    return {
        "generate": (lambda: stock.generate(length, plain), length),
        "generate 20": (lambda: stock.generate(20, plain), 20),
        "top-k": (lambda: stock.generate(length, top_k), length),
        "top-p": (lambda: stock.generate(length, top_p), length),
        "stream": (lambda: stock.generate(length, plain), length),
        "score": (lambda: stock.score(text), length),
        "score 20": (lambda: stock.score(text[:20]), 20),
        "feed": (lambda: stock.feed(text), length),
        "64 texts": (lambda: stock.generate_many(_ROWS, steps, plain), _ROWS * steps),
        "feed_many": _repeated(lambda: stock.feed_many(states, keys), 4, _ROWS),
        "step": _repeated(lambda: stock.step(token, state)),
        "complete": (lambda: searcher.complete(state=typed), 1),
        "bare call": _repeated(stock.file.buffers(1).invoke),
    }
