"""An export that succeeds passes parity, on models that are hard to export too."""

import shutil
from importlib import import_module

import numpy as np
import pytest
import torch

from export.formats.candidate import Candidate
from export.parity import check_parity
from export.quantize.blocks import BLOCK, BlockDense
from export.quantize.packing import pack, pack_gptq
from export.samples import LENGTH, calibration_tokens, evaluation_tokens
from export.spec import choose_spec
from export.verify.sequence import compare, is_chaotic
from export.verify.step import check_step
from export.verify.verdict import judge
from runtime import Generator
from runtime.model.alphabet import Alphabet
from runtime.model.manifest import Manifest
from runtime.model.weights import Layer, Weights
from train.checkpoint import Checkpoint
from train.network.model import CharLSTM


def run(command, *arguments):
    name, *options = command.split()
    return import_module(f"export.{name}").main([*map(str, arguments), *options])


def candidate_of(checkpoint, packed, spec):
    about = checkpoint.alphabet, checkpoint.weights.widths, checkpoint.model_id, spec.precision
    return Candidate(packed, spec, Manifest(*about))


@pytest.fixture(scope="session")
def overtrained(manual, made_once):
    """A model that Adam has fitted to a short text, with the outliers of far longer training.

    Adam keeps moving the weights that the loss does not mind. Here, those of a unit that is shut
    grow until plain int8 rounding clearly fails, which would take too long by training.
    """

    def make(path):
        alphabet, random = Alphabet.of(manual[:220_000], False), np.random.default_rng(0)
        size, width = len(alphabet), 128

        def uniform(*shape):
            return random.uniform(-0.1, 0.1, shape).astype(np.float32)

        layer = Layer(uniform(4 * width, 32), uniform(4 * width, width), uniform(4 * width))
        layer.bias[2 * width] = -30  # the first unit's output gate
        model = CharLSTM(
            Weights(10 * uniform(size, 32), (layer,), uniform(size, width), uniform(size))
        )
        optimizer = torch.optim.Adam(model.parameters(), 0.01)
        tokens = alphabet.encode(alphabet.normalize(manual[:8000]))
        for _ in range(400):
            places = np.arange(33)[:, None] + random.integers(len(tokens) - 33, size=16)
            window = torch.tensor(tokens[places]).long()
            logits = model(window[:-1])[0].flatten(0, 1)
            optimizer.zero_grad()
            torch.nn.functional.cross_entropy(logits, window[1:].flatten()).backward()
            optimizer.step()

        weights, spec = model.weights(), choose_spec(".npz")
        judged = evaluation_tokens(Checkpoint(weights, alphabet), None)
        for outlier in 4 * 1.1 ** np.arange(40):
            weights.layers[0].recurrent[:, 0] = outlier * random.uniform(0.9, 1, 4 * width)
            checkpoint = Checkpoint(weights, alphabet)
            file = candidate_of(checkpoint, pack(weights, spec), spec).load()
            if compare(checkpoint, [file], judged, False)[0].divergence > 0.006:
                return checkpoint.save(path)
        pytest.fail("plain rounding still passes")

    return made_once("overtrained.pt", make)


@pytest.mark.parametrize("suffix", [".npz", ".onnx", ".tflite"])
def test_an_overtrained_model_gets_an_int8_file_that_passes(overtrained, exported, manual, suffix):
    checkpoint, spec = Checkpoint.load(overtrained), choose_spec(suffix, "int8")
    nearest = candidate_of(checkpoint, pack(checkpoint.weights, spec), spec).load()
    files = [("nearest", nearest), ("ours", Generator(exported(overtrained, suffix, "int8")))]
    plain, ours = judge(checkpoint, files, None, LENGTH)
    assert "not good" in plain.failures[0]
    assert (ours.precision, ours.failures) == ("int8", [])
    (unseen,) = judge(checkpoint, files[1:], manual[200_000:], LENGTH)
    assert unseen.failures == []


@pytest.mark.parametrize("suffix", [".npz", ".onnx", ".tflite"])
@pytest.mark.parametrize("shape", [((BLOCK,), 30, 0), ((37, 70, 19), 300, 11), ((3,), 4, 2)])
def test_a_file_in_blocks_computes_its_stored_weights(untrained, shape, suffix):
    checkpoint, spec = Checkpoint.load(untrained(*shape)), choose_spec(suffix, "int8")
    tokens = calibration_tokens(checkpoint, None, 30, 5)
    packed = pack_gptq(checkpoint.weights, spec, tokens, None, in_blocks=True)
    assert all(isinstance(d, BlockDense) and d.values.dtype == np.int8 for d in packed.matrices)
    file = candidate_of(checkpoint, packed, spec).load()
    stored = Generator.from_weights(packed.unpack(), checkpoint.alphabet)
    zero = np.zeros((5, sum(shape[0])), np.float32)
    found, expected = (g.engine.feed(tokens, zero, zero, True)[0] for g in (file, stored))
    np.testing.assert_allclose(found, expected, atol=1e-4)
    assert check_step(checkpoint, file).passed


@pytest.fixture(scope="session")
def chaotic(made_once):
    """nn.LSTM(26, 128, 2) with N(0, 1) weights, and output weights N(0, 10²)."""

    def make(path):
        random = np.random.default_rng(0)

        def normal(*shape):
            return random.normal(size=shape).astype(np.float32)

        layers = tuple(
            Layer(normal(512, below), normal(512, 128), normal(512) + normal(512))
            for below in (26, 128)
        )
        weights = Weights(None, layers, 10 * normal(26, 128), normal(26))
        Checkpoint(weights, Alphabet(tuple("abcdefghijklmnopqrstuvwxyz"))).save(path)

    return made_once("chaotic.pt", make)


@pytest.mark.parametrize(
    ("command", "name"),
    [("onnx", "m.onnx"), ("onnx --fused", "m.onnx"), ("tflite", "m.tflite"), ("native", "m.npz")],
)
def test_a_chaotic_model_exports_in_float32(chaotic, tmp_path, command, name):
    assert run(f"{command} --precision float32", chaotic, "-o", tmp_path / name) == 0
    (verdict,) = check_parity(chaotic, tmp_path / name, length=2000)
    assert verdict.failures == []
    assert verdict.long_run.restarts > 0


def test_chaos_excuses_no_wrong_file(chaotic):
    checkpoint, spec = Checkpoint.load(chaotic), choose_spec(".npz", "float32")
    arrays = checkpoint.weights.arrays()
    for name in ("layer0.recurrent", "layer1.input", "output"):
        in_half_precision = arrays | {name: arrays[name].astype("f2").astype("f4")}
        file = candidate_of(checkpoint, pack(Weights.from_arrays(in_half_precision), spec), spec)
        (verdict,) = judge(checkpoint, [(name, file.load())], None, 500)
        assert not verdict.faithful.passed
        assert any("not good" in failure for failure in verdict.failures)


def test_an_ordinary_model_is_never_taken_for_chaotic(trained, overtrained):
    for checkpoint in map(Checkpoint.load, (trained, overtrained)):
        assert not is_chaotic(checkpoint, evaluation_tokens(checkpoint, None))


@pytest.mark.parametrize(
    ("command", "advice"),
    [
        ("native --precision int4", "native --precision float32"),
        ("onnx --precision int8 --fused", "onnx --precision float32 --fused"),
        ("tflite --target micro", "tflite --precision float32"),
        ("__main__", "onnx --precision float32"),
    ],
)
def test_what_cannot_pass_writes_nothing_and_names_what_does(
    untrained, tmp_path, capsys, command, advice
):
    path = shutil.copy(untrained((24, 24), gain=12), tmp_path / "m.pt")
    assert run(command, path) == 1
    assert capsys.readouterr().err.endswith(f"This passes: charlstm export {advice}\n")
    assert list(tmp_path.iterdir()) == [path]
    assert run(advice, path) == 0


def test_the_file_must_pass_on_the_given_text_too(tmp_path, capsys):
    """A character that the model never writes opens the gates of a chaotic layer."""
    random, alphabet = np.random.default_rng(0), Alphabet(tuple("abcz"))
    from_below = random.normal(size=(128, 4)).astype("f4")
    from_below[64:96, :3] = -12  # the output gates
    layer = Layer(from_below, random.normal(0, 2, (128, 32)).astype("f4"), np.zeros(128, "f4"))
    output = random.normal(0, 2, (4, 32)).astype("f4")
    weights = Weights(None, (layer,), output, np.float32([0, 0, 0, -40]))
    Checkpoint(weights, alphabet).save(path := tmp_path / "m.pt")
    (tmp_path / "text.txt").write_text("z" * 500)
    assert run("native", path, "--text", tmp_path / "text.txt") == 1
    assert "on the text given, not good" in capsys.readouterr().err
    assert run("native", path) == 0


@pytest.mark.parametrize("rest", ["", "b" * 5000], ids=["short", "long"])
def test_the_text_that_judges_never_calibrates(untrained, rest):
    checkpoint, text = Checkpoint.load(untrained()), "a" * (LENGTH + 1) + rest
    (a,) = set(evaluation_tokens(checkpoint, text))
    assert (calibration_tokens(checkpoint, text, 100, 8) == a).mean() < (0.5 if not rest else 1e-9)
