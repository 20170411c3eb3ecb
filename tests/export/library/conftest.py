"""Libraries of models of every kind, and what Python's native engine says that they must give."""

import functools
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest

from runtime import Generator
from runtime.model.model_file import ModelFile

SHIPPED = Path(__file__).parents[3] / "artifacts/shakespeare.pt"
SAMPLING = {"temperature": 0.9, "top_k": 20, "top_p": 0.9, "min_p": 0.01, "seed": 2**63 + 5}
LENGTH = 70  # more than the library hands to its kernel at once


class Case(NamedTuple):
    """A driver reads `text`, bans its first character when it samples, and prints `transcript`."""

    model: Path
    text: str

    @property
    def generator(self):
        return Generator(self.model)

    @property
    def transcript(self):
        g, text = self.generator, self.text
        start, fed = g.start(), g.feed(g.start(), text)
        lines = {
            "start": start.to_bytes(),
            "logits": g.step([1], start.h, start.c)[0].tobytes(),
            "fed": fed.to_bytes(),
            "scores": g.score(text).tobytes(),
            "greedy": g.generate(text, LENGTH, temperature=0).encode(),
            "sampled": g.generate(text, LENGTH, banned=text[0], stop=(), **SAMPLING).encode(),
        }.items()
        completions = [(s.encode(), np.float32(p).tobytes()) for s, p in g.complete(state=fed)]
        return [
            *(f"{name} {content.hex()}".strip() for name, content in lines),
            *(f"completion {suffix.hex()} {score.hex()}" for suffix, score in completions),
            "self-test passed",
        ]


@pytest.fixture(scope="session")
def case_of(exported, untrained):
    english = "ROMEO:\r\nBut soft, what light through yonder window breaks? 😀 To be or n"
    cases = {
        "default": lambda: Case(exported(SHIPPED, ".npz"), english),
        "int4": lambda: Case(exported(untrained((64, 48), 70, 0), ".npz", "int4"), "abc é\nba"),
        "lines": lambda: Case(exported(untrained(characters=9, lines=True), ".npz"), "ab\ncd\na"),
        "unequal": lambda: Case(exported(untrained((37, 70, 5), "ab é€😀"), ".npz"), "é€😀 ab"),
        "5387": lambda: Case(
            exported(untrained((32, 32), 5387, 16, tiers=(384, 1024, 2048)), ".npz"),
            "一丁七x万丈嘛怀",
        ),
    }
    return lambda name: cases[name]()


@pytest.fixture(scope="session", params=["default", "int4", "lines", "unequal", "5387"])
def case(request, case_of):
    return case_of(request.param)


@pytest.fixture(scope="session")
def library(tmp_path_factory):
    """Makes the folder of a native file's library. Do not change it: it is shared."""
    from export.targets.compiled.package import library_files

    @functools.cache
    def folder_of(model, target, name="charlstm"):
        folder = tmp_path_factory.mktemp(target)
        for path, content in library_files(ModelFile.read(model), target, name)[0].items():
            (folder / path).parent.mkdir(parents=True, exist_ok=True)
            (folder / path).write_bytes(content)
        return folder

    return folder_of
