"""Files that earlier releases wrote still open, and mean the same. fixtures/make.py wrote them."""

import json
import math
import shutil
from pathlib import Path

import numpy as np
import pytest

from export.samples import float_generator
from runtime import Generator, State
from runtime.engines import ENGINES
from runtime.model import known_answers
from train import train
from train.checkpoint import Checkpoint

FIXTURES = Path(__file__).with_name("fixtures")
RELEASES = sorted(path.parent.name for path in FIXTURES.glob("*/checkpoint.pt"))
MODELS = [
    (path.parent.name, path.name, engine)
    for engine, (suffix, _) in ENGINES.items()
    for path in sorted(FIXTURES.glob(f"*/*{suffix}"))
]


def expected_of(release):
    return json.loads((FIXTURES / release / "expected.json").read_text())


def scores_of(release, name, g):
    """Release 0.1.0 gave each unknown character the probability of all of them."""
    expected, known = expected_of(release), g.vocabulary[:-1]
    share = math.log(1_112_064 - len(known)) if release.startswith("0.1.0") else 0
    text = expected["prompt"] + expected["text"]
    return np.array(expected["scores"][name]) - [share * (c not in known) for c in text]


def test_no_stored_file_is_lost():
    assert "0.1.0" in RELEASES
    for release in [*RELEASES, "0.1.0-fused", "version-2"]:
        found = {name for owner, name, _ in MODELS if owner == release}
        assert found == set(expected_of(release)["scores"]) - {"checkpoint.pt"}


@pytest.mark.parametrize(("release", "name", "engine"), MODELS)
def test_a_model_scores_as_it_did(release, name, engine):
    expected, g = expected_of(release), Generator(FIXTURES / release / name, engine=engine)
    assert g.manifest.model_id == expected["model_id"]
    error, tolerance = known_answers.deviation(g.engine.step, g.manifest)
    assert error <= tolerance
    # Engines and CPUs round activations differently. The file says how far that moves a logit,
    # and a score is the difference of two.
    scores = g.score(expected["prompt"] + expected["text"])
    np.testing.assert_allclose(scores, scores_of(release, name, g), atol=2 * tolerance, rtol=0)


def test_a_fused_file_of_one_row_takes_batches():
    """Release 0.1.0 exported it from its checkpoint. It also holds a generation loop, unused."""
    g, texts = Generator(FIXTURES / "0.1.0-fused" / "int8.onnx"), ["the cat sees", "a hen has"]
    assert g.manifest.batch == 1
    for text, scores in zip(texts, g.score_many(texts), strict=True):
        np.testing.assert_allclose(scores, g.score(text), atol=1e-6)
    assert g.generate_many(texts, 20, seed=1)[1] == g.generate(texts[1], 20, seed=1)


@pytest.mark.parametrize("release", RELEASES)
def test_the_checkpoint_and_a_state_score_as_they_did(release):
    expected, checkpoint = (
        expected_of(release),
        Checkpoint.load(FIXTURES / release / "checkpoint.pt"),
    )
    assert checkpoint.model_id == expected["model_id"]
    g = float_generator(checkpoint)
    scores = scores_of(release, "checkpoint.pt", g)
    assert g.score(expected["prompt"] + expected["text"]) == pytest.approx(scores, abs=1e-4)
    state = State.from_bytes((FIXTURES / release / "prompt.state").read_bytes())
    after_prompt = scores[len(expected["prompt"]) :]
    assert g.score(expected["text"], state=state) == pytest.approx(after_prompt, abs=1e-4)


@pytest.mark.parametrize("release", RELEASES)
def test_the_checkpoints_run_resumes(release, tmp_path):
    path = shutil.copy(FIXTURES / release / "checkpoint.pt", tmp_path)
    before = Checkpoint.load(path).training
    steps = before["steps"] + 5
    corpus = FIXTURES / release / "corpus.txt"
    after = train(corpus, path, resume=True, steps=steps, threads=1, quiet=True).training
    assert after["steps"] == steps
    assert after["history"][:-1] == before["history"]
    assert after["history"][-1]["val_loss"] == pytest.approx(before["loss"], abs=0.05)


def test_a_checkpoint_with_tiers_scores_as_its_files_did():
    expected, checkpoint = (
        expected_of("version-2"),
        Checkpoint.load(FIXTURES / "version-2/tiers.pt"),
    )
    assert (checkpoint.model_id, checkpoint.weights.tiers) == (expected["model_id"], (384,))
    scores = float_generator(checkpoint).score(expected["prompt"] + expected["text"])
    assert scores == pytest.approx(expected["scores"]["blocks.npz"], abs=0.05)
