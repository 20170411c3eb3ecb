"""The one set of vectors that Python writes and every example must reproduce."""

import functools
import string
from dataclasses import dataclass

import pytest

from runtime import Generator

LENGTH = 40

PROMPTS = {
    "empty": "",
    "plain": "The value of the",
    "after a space": "a list of ",
    "unknown character": "the \u0416 str",
    "emoji": "ok \U0001f600\U0001f680 th",
    "decomposed accent": "cafe\u0301 cafe\u0301",
    "CRLF": "one\r\ntwo\rth",
    "HTML": "</textarea><img src=x onerror=\"document.title='run'\">&lt; \\ */ %s",
    "Chinese": "一丁七，万",
}

# What a careless reader of a vocabulary trips over: escapes, markup, and more than one byte or
# UTF-16 unit a character.
AWKWARD = "\"\\/<>&*%[],' \t\x01é\u2028\U0001f600"


@dataclass(frozen=True)
class Vector:
    name: str
    prompt: str  # as a user gives it
    normalized: str  # for callers that have no NFC at hand
    tokens: list[int]  # of the prompt, without the start token
    length: int
    greedy: str  # `length` characters; a model of lines stops before its line break
    endless: str  # always `length` characters: a model of lines goes on, through its resets


@pytest.fixture(scope="session", params=["english", "lines", "chinese"])
def checkpoint(request, untrained):
    """The path of each kind of model that an example must run."""
    if request.param == "english":
        return request.getfixturevalue("trained")
    if request.param == "lines":
        letters = string.ascii_lowercase[:8] + AWKWARD  # with this seed, greedy lines vary and end
        return untrained((24, 16), letters, lines=True, seed=7, gain=2)
    ideographs = "".join(map(chr, range(ord("一"), ord("一") + 600)))
    return untrained((32, 32), ideographs + "，。" + AWKWARD, 16, gain=1.5)


@pytest.fixture(scope="session")
def vectors():
    """Makes the list of what Python computes with an exported file, a Vector for each prompt."""

    @functools.cache
    def make(path):
        generator = Generator(path)
        return [
            Vector(
                name,
                prompt,
                normalized := generator.normalize(prompt),
                generator.manifest.alphabet.encode(normalized).tolist(),
                LENGTH,
                generator.generate(prompt, LENGTH, temperature=0),
                generator.generate(prompt, LENGTH, temperature=0, stop=()),
            )
            for name, prompt in PROMPTS.items()
        ]

    return make
