"""Rare characters have a lower rank: in training, in every format and on every target."""

from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from export.onnx import export_onnx
from export.parity import check_parity
from export.quantize.packing import pack
from export.spec import choose_spec
from export.targets.micro.vela import Npu
from export.tflite import export_tflite
from runtime import CharLSTMError, Generator
from runtime.model.weights import tier_blocks, unused_blocks
from train import train
from train.checkpoint import Checkpoint
from train.network.sizing import Shape

QUICK = {"hidden": 64, "layers": 1, "threads": 1, "quiet": True}


@pytest.fixture(scope="module")
def tiered(untrained):
    return untrained((20, 37), 300, 22, tiers=(64, 192))


@pytest.fixture(scope="module")
def corpus(tmp_path_factory):
    """Each character is followed by its own partner, so that rare ones have something to teach."""
    random, size = np.random.default_rng(0), 1200
    codes, odds = 0x4E00 + random.permutation(size), 1 / np.arange(20, size // 2 + 20)
    firsts = np.r_[np.arange(size // 2), random.choice(size // 2, 20_000, p=odds / odds.sum())]
    pairs = ("".join(map(chr, codes[[first, first + size // 2]])) for first in firsts)
    (path := tmp_path_factory.mktemp("corpus") / "pairs.txt").write_text("".join(pairs), "utf-8")
    return path


def test_every_engine_computes_the_whole_logits(variant, tiered):
    g, checkpoint = variant(tiered), Checkpoint.load(tiered)
    exact = Generator.from_weights(checkpoint.weights, checkpoint.alphabet)
    tokens, zero = np.arange(300), np.zeros((300, 57), np.float32)
    found, expected = (each.step(tokens, zero, zero)[0] for each in (g, exact))
    errors = (found - found.mean(1, keepdims=True)) - (expected - expected.mean(1, keepdims=True))
    allowed = {"float32": 1e-5, "int8": 0.06, "int4": 0.3}[g.manifest.precision]
    assert np.abs(errors).mean(1).max() < allowed * expected.std() / 0.3


@pytest.mark.parametrize("suffix", [".npz", ".onnx", ".tflite"])
def test_files_leave_the_zeros_out(exported, tiered, tmp_path, suffix):
    checkpoint = Checkpoint.load(tiered)
    replace(checkpoint, weights=checkpoint.weights.at_full_rank()).save(tmp_path / "full.pt")
    matrices = checkpoint.weights.embedding, checkpoint.weights.output
    zeros = sum(block.nbytes for m in matrices for block in unused_blocks(m, (64, 192)))
    small, full = (exported(path, suffix, "float32") for path in (tiered, tmp_path / "full.pt"))
    assert full.stat().st_size - small.stat().st_size > 0.85 * zeros - 4 * 19 * 37  # the projection
    versions = [Generator(path).manifest.version for path in (small, full)]
    assert versions == [2 if suffix == ".npz" else 1, 1]


@pytest.mark.parametrize(
    ("export", "options"),
    [
        (export_onnx, {"fused": True}),
        (export_onnx, {"fused": True, "precision": "int8"}),
        (export_onnx, {"target": "coreml"}),
        (export_tflite, {"target": "gpu"}),
        (export_tflite, {"target": "micro"}),
        (export_tflite, {"npu": Npu("ethos-u55-128")}),
    ],
)
def test_every_target_takes_them(export, options, tiered, tmp_path):
    path = export(tiered, tmp_path / f"model.{export.__name__.partition('_')[2]}", **options)
    assert check_parity(tiered, path, length=1000)[0].failures == []


@given(st.integers(1, 40), st.integers(1, 40), st.sets(st.sampled_from([64, 128, 256])))
def test_packing_loses_nothing(untrained, width, embedding, tiers):
    weights = Checkpoint.load(
        untrained((width,), 257, embedding, tiers=tuple(sorted(tiers)))
    ).weights
    packed = pack(weights, choose_spec(".npz", "float32"))
    outputs = (each.at_full_rank().output for each in (packed.unpack(), weights))
    np.testing.assert_allclose(*outputs, atol=1e-5)
    stored = np.hstack([np.pad(band, [(0, 257 - len(band)), (0, 0)]) for band, _ in packed.bands])
    assert (stored == packed.table).all()


@pytest.mark.parametrize("tiers", [(65,), (128, 64), (320,), (64.0,), (64, 128)])
def test_tiers_that_the_weights_do_not_have_are_refused(tiered, tiers):
    with pytest.raises(CharLSTMError, match="tiers"):
        replace(Checkpoint.load(tiered).weights, tiers=tiers)


def test_training_ranks_characters_by_frequency_and_learns_rare_ones(corpus, tmp_path):
    checkpoint = train(corpus, tmp_path / "model.pt", steps=150, val_fraction=0, **QUICK)
    assert Checkpoint.load(tmp_path / "model.pt").weights.tiers == (384, 1024)
    text, characters = corpus.read_text("utf-8"), checkpoint.alphabet.characters
    counts = Counter(text)
    first, second, last = (
        [counts[c] for c in characters[tokens] if c in counts]
        for tokens, _ in tier_blocks((384, 1024), len(characters), 64)
    )
    assert min(first) >= max(second) >= min(second) >= max(last)
    scores = Generator.from_weights(checkpoint.weights, checkpoint.alphabet).score(text[:1200])
    assert scores[1::2][-100:].mean() > -3  # the partners of the rarest, against -7.9 by frequency
    with pytest.raises(CharLSTMError, match="--full-rank"):
        train(corpus, tmp_path / "model.pt", resume=True, full_rank=True, quiet=True)

    (more := tmp_path / "more.txt").write_text(text[:3000] + "xyz" * 50, "utf-8")
    tuned = train(more, init=checkpoint, steps=3, threads=1, quiet=True)
    assert tuned.weights.tiers == (384, 1024) and len(tuned.alphabet) == len(characters) + 3


def test_small_vocabularies_and_full_rank_have_no_tiers(corpus):
    for options in [{"full_rank": True}, {"max_vocabulary": 1024}, {"embedding": 0}]:
        assert train(corpus, steps=1, **QUICK, **options).weights.tiers == ()


def test_the_default_shape_keeps_under_half_its_weights_for_chinese():
    full = Shape((256, 256), 256)
    assert full.with_tiers(5388).parameters(5388) < 0.5 * full.parameters(5388)
