"""Engines that run a step graph on fixed buffers, so that a character costs one call."""

from abc import abstractmethod
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from runtime.decode.draws import Keys, draws_at
from runtime.decode.sampler import Sampler, unchecked
from runtime.engines.base import Engine
from runtime.model.alphabet import Tokens
from runtime.model.manifest import Manifest
from runtime.model.ports import INPUTS, OUTPUTS
from runtime.model.reference import Step
from runtime.model.weights import Floats


@dataclass(frozen=True)
class Port:
    """The memory of one input or output; `scale` is 0 where it holds real numbers."""

    array: NDArray[Any]
    scale: float = 0.0
    zero_point: int = 0

    def put(self, values: Floats) -> None:
        if self.scale:
            limits = np.iinfo(self.array.dtype)
            values = (np.rint(values / self.scale) + self.zero_point).clip(limits.min, limits.max)
        self.array[: len(values)] = values

    def get(self, rows: int) -> Floats:
        if not self.scale:
            return self.array[:rows].copy()
        return (self.array[:rows] - np.float32(self.zero_point)) * np.float32(self.scale)


class Binding:
    """One batch size's ports, and the call that fills the outputs from the inputs."""

    def __init__(self, ports: dict[str, Port], invoke: Callable[[], object], reset: int | None):
        self.token, self.h, self.c = (ports[name] for name in INPUTS)
        self.outputs = [ports[name] for name in OUTPUTS]
        self.invoke = invoke
        self.feed = self._feeder(reset)
        self._arrays = [ports[name].array for name in INPUTS + OUTPUTS]
        self._plain_rows = 0 if self.h.scale else len(self.h.array)

    def step(self, tokens: Tokens, h: Floats, c: Floats) -> Step:
        """For as many rows as the ports have, or fewer."""
        if len(tokens) == self._plain_rows:  # half the Python of the general case
            token_in, h_in, c_in, logits, h_next, c_next = self._arrays
            token_in[...], h_in[...], c_in[...] = tokens, h, c
            self.invoke()
            return logits.copy(), h_next.copy(), c_next.copy()
        self.token.array[: len(tokens)] = tokens
        self.h.put(h)
        self.c.put(c)
        self.invoke()
        return self.results(len(tokens))

    def results(self, rows: int) -> Step:
        logits, h, c = self.outputs
        return logits.get(rows), h.get(rows), c.get(rows)

    def _feeder(self, reset: int | None) -> Callable[[int], Floats]:
        """A step of row 0 that leaves its state in the inputs, as the raw bytes of the outputs."""
        h_port, c_port, (logits_port, *next_ports) = self.h, self.c, self.outputs
        h, c, h_next, c_next = (port.array.data.cast("B") for port in (h_port, c_port, *next_ports))
        slot, invoke, raw = self.token.array.data, self.invoke, logits_port.array[0]
        integer = bool(logits_port.scale)

        def feed(token: int) -> Floats:
            if token == reset:
                h_port.array.fill(h_port.zero_point)
                c_port.array.fill(c_port.zero_point)
            slot[0] = token
            invoke()
            h[:] = h_next
            c[:] = c_next
            return logits_port.get(1)[0] if integer else raw

        return feed


class BoundEngine(Engine):
    def __init__(self, manifest: Manifest, description: str) -> None:
        super().__init__(manifest, description)
        # A call takes a binding out and puts it back, so no two threads share one.
        self._idle: defaultdict[int, list[Binding]] = defaultdict(list)
        self._idle[1].append(self._take(1))

    @abstractmethod
    def bind(self, rows: int) -> tuple[dict[str, Port], Callable[[], object]]:
        """New ports for this batch size, by name, and the call that runs the graph on them."""

    def step_batch(self, tokens: Tokens, h: Floats, c: Floats) -> Step:
        rows = len(tokens)
        size = rows if rows <= 4 else -(-rows // 4) * 4  # few sizes, as each may copy the weights
        binding = self._take(size)
        results = binding.step(tokens, h, c)
        self._idle[size].append(binding)
        return results

    def feed(self, tokens: Tokens, h: Floats, c: Floats, all_logits: bool) -> Step:
        if len(h) > 1:
            return super().feed(tokens, h, c, all_logits)
        binding = self._take_row(h, c)
        feed = binding.feed
        kept = np.empty((len(tokens) if all_logits else 0, self.vocabulary_size), np.float32)
        for time, token in enumerate(tokens[:, 0].tolist()):
            logits = feed(token)
            if all_logits:
                kept[time] = logits
        logits, h, c = self._leave_row(binding)
        return (kept if all_logits else logits)[:, None], h, c

    def generate(
        self, state: Step, keys: Keys, positions: range, sampler: Sampler
    ) -> tuple[Tokens, Step]:
        logits, h, c = state
        if len(h) > 1:
            return super().generate(state, keys, positions, sampler)
        binding = self._take_row(h, c)
        feed, pick, logits = binding.feed, sampler.picker(), logits[0]
        tokens = []
        with unchecked():
            for draw in draws_at(keys, positions)[:, 0].tolist():
                token = pick(logits, draw)
                logits = feed(token)
                tokens.append(token)
        return np.array(tokens, np.int32)[:, None], self._leave_row(binding)

    def _take(self, rows: int) -> Binding:
        try:
            return self._idle[rows].pop()
        except IndexError:
            return Binding(*self.bind(rows), self.reset)

    def _take_row(self, h: Floats, c: Floats) -> Binding:
        binding = self._take(1)
        binding.h.put(h)
        binding.c.put(c)
        return binding

    def _leave_row(self, binding: Binding) -> Step:
        results = binding.results(1)
        self._idle[1].append(binding)
        return results
