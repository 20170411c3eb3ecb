from pathlib import Path

import pytest

from runtime import Generator, Keyboard

ARTIFACTS = Path(__file__).parents[2] / "artifacts"


@pytest.fixture(scope="session")
def english_model(exported):
    return Generator(exported(ARTIFACTS / "english.pt", ".npz", "int4"))


@pytest.fixture
def english(english_model):
    """Makes a new keyboard of the shipped model and word list."""
    return lambda **options: Keyboard(english_model, ARTIFACTS / "english.words", **options)


@pytest.fixture(scope="session")
def model_of(exported, untrained):
    """Makes a Generator with weak random weights, to which all words are much alike."""

    def make(characters="abcdefghijklmnopqrstuvwxyz' ", lines=True):
        return Generator(exported(untrained((16,), characters, lines=lines, gain=0.2), ".npz"))

    return make
