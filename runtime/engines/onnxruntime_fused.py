"""ONNX Runtime on a fused file, which reads a block of tokens in one call.

An int8 file also writes a block in one call.
"""

from itertools import pairwise

import numpy as np

from runtime.alphabet import Tokens
from runtime.draws import Draws
from runtime.engines.base import Placement
from runtime.engines.onnxruntime import OnnxEngine
from runtime.errors import EngineError
from runtime.manifest import INPUTS, LOOP_INPUTS, LOOP_OUTPUT, OUTPUTS
from runtime.model_file import ModelFile
from runtime.reference import Step
from runtime.sampler import Sampler
from runtime.weights import Floats

_BELOW_ONE = np.nextafter(np.float32(1), np.float32(0))  # a draw may round to 1 in float32


class FusedEngine(OnnxEngine):
    def __init__(self, file: ModelFile, placement: Placement) -> None:
        if placement.device != "cpu":
            raise EngineError(
                f"{file.name} is a fused file, which runs on cpu and not on "
                f"{placement.device!r}. Export it without --fused"
            )
        super().__init__(file, placement)

    def read(self, tokens: Tokens, h: Floats, c: Floats, every: bool) -> Step:
        if self.manifest.batch is None or len(h) == 1:
            return self._read_part(tokens, h, c, every)
        logits, all_h, all_c = zip(
            *(self._read_part(tokens[:, [i]], h[[i]], c[[i]], every) for i in range(len(h))),
            strict=True,
        )
        return np.concatenate(logits, 1), np.concatenate(all_h), np.concatenate(all_c)

    def write(self, state: Step, draws: Draws, sampler: Sampler) -> tuple[Tokens, Step]:
        if self.manifest.precision != "int8" or sampler.greedy or sampler.truncates:
            return super().write(state, draws, sampler)
        rounded = np.minimum(draws.astype(np.float32), _BELOW_ONE)
        no_token, coldness = np.empty((0, 1), np.int32), np.array([[sampler.coldness]])
        rows = []
        for row, (logits, h, c) in enumerate(zip(*state, strict=True)):
            inputs = (
                no_token,
                h[None],
                c[None],
                rounded[:, [row]],
                logits[None],
                sampler.mask,
                coldness,
            )
            named = dict(zip(INPUTS + LOOP_INPUTS, inputs, strict=True))
            rows.append(self.session(1).run([LOOP_OUTPUT, *OUTPUTS], named))
        tokens, all_logits, all_h, all_c = zip(*rows, strict=True)
        picked = np.hstack(tokens, dtype=np.int32)
        return picked, (np.hstack(all_logits)[0], np.vstack(all_h), np.vstack(all_c))

    def _read_part(self, tokens: Tokens, h: Floats, c: Floats, every: bool) -> Step:
        """The graph cannot zero a state, so a new call begins wherever a row is reset."""
        resets = tokens == (-1 if self.reset is None else self.reset)
        cuts = np.flatnonzero(resets[1:].any(1)) + 1
        session, blocks = self.session(tokens.size), []
        for begin, end in pairwise([0, *cuts.tolist(), len(tokens)]):
            kept = ~resets[begin, :, None]
            inputs = tokens[begin:end].astype(np.int32, copy=False), h * kept, c * kept
            logits, h, c = session.run(OUTPUTS, dict(zip(INPUTS, inputs, strict=True)))
            blocks.append(logits)
        return np.concatenate(blocks) if every else blocks[-1][-1:], h, c
