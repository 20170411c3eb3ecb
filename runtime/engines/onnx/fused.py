"""ONNX Runtime on a fused file, which reads a block of tokens in one call."""

from itertools import pairwise

import numpy as np

from runtime.engines.base import Placement
from runtime.engines.onnx.cpu import OnnxEngine
from runtime.errors import EngineError
from runtime.model.alphabet import Tokens
from runtime.model.model_file import ModelFile
from runtime.model.ports import INPUTS, OUTPUTS
from runtime.model.reference import Step
from runtime.model.weights import Floats


class FusedEngine(OnnxEngine):
    def __init__(self, file: ModelFile, placement: Placement) -> None:
        if placement.device != "cpu":
            raise EngineError(
                f"{file.name} is a fused file, which runs on cpu and not on "
                f"{placement.device!r}. Export it without --fused"
            )
        super().__init__(file, placement)
        # The LSTM op holds every step's gates at once, and more of them overflow the cache.
        self.block_steps = min(self.block_steps, 512)

    def feed(self, tokens: Tokens, h: Floats, c: Floats, all_logits: bool) -> Step:
        if self.manifest.batch is None or len(h) == 1:
            return self._feed_batch(tokens, h, c, all_logits)
        # Release 0.1.0 fixed its int8 files at one row.
        logits, all_h, all_c = zip(
            *(self._feed_batch(tokens[:, [i]], h[[i]], c[[i]], all_logits) for i in range(len(h))),
            strict=True,
        )
        return np.concatenate(logits, 1), np.concatenate(all_h), np.concatenate(all_c)

    def _feed_batch(self, tokens: Tokens, h: Floats, c: Floats, all_logits: bool) -> Step:
        """The graph cannot zero a state, so a new call begins wherever a row is reset."""
        resets = tokens == (-1 if self.reset is None else self.reset)
        cuts = np.flatnonzero(resets[1:].any(1)) + 1
        session, blocks = self.session(tokens.size), []
        for begin, end in pairwise([0, *cuts.tolist(), len(tokens)]):
            kept = ~resets[begin, :, None]
            inputs = tokens[begin:end].astype(np.int32, copy=False), h * kept, c * kept
            logits, h, c = session.run(OUTPUTS, dict(zip(INPUTS, inputs, strict=True)))
            blocks.append(logits)
        return np.concatenate(blocks) if all_logits else blocks[-1][-1:], h, c
