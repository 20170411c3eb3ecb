import functools
from dataclasses import replace

import numpy as np
import onnx
import onnxruntime
import pytest

from export.formats.candidate import Candidate
from export.onnx import export_onnx, main
from export.parity import check_parity
from export.quantize.packing import pack
from export.spec import ExportSpec, fused_spec
from runtime import CharLSTMError, Generator
from runtime.__main__ import main as runtime_main
from runtime.decode.options import GenerationOptions
from runtime.decode.sampler import Sampler
from runtime.engines.base import Engine
from runtime.model.manifest import BLANK_DIGEST
from runtime.model.packed import PAIR_LIMIT
from train.checkpoint import Checkpoint

SHAPES = {
    "deep-lines": {"widths": (12, 20, 7), "lines": True},
    "one-hot": {"widths": (16,), "embedding": 0},
    "many-characters": {"widths": (9, 9), "characters": 120, "embedding": 0},
}


@pytest.fixture(scope="module")
def fuse(made_once):
    def make(path, checkpoint, precision):
        export_onnx(checkpoint, path, precision=precision, fused=True)

    return functools.partial(made_once, "fused.onnx", make)


@pytest.fixture(scope="module", params=["float32", "int8"])
def precision(request):
    return request.param


@pytest.fixture(scope="module", params=SHAPES)
def checkpoint(request, untrained):
    return untrained(**SHAPES[request.param])


@pytest.fixture(scope="module")
def generator(fuse, checkpoint, precision):
    return Generator(fuse(checkpoint, precision))


def random_block(generator, steps=60, rows=3):
    random = np.random.default_rng(0)
    tokens = random.integers(len(generator.vocabulary), size=(steps, rows), dtype=np.int32)
    tokens[[0, 7, 8, -1], [0, 1, 1, 2]] = generator.manifest.alphabet.start
    h, c = random.uniform(-1, 1, (2, rows, generator.manifest.state_size)).astype(np.float32)
    return tokens, h, c


def test_parity_and_the_known_answers_hold(fuse, checkpoint, precision):
    path = fuse(checkpoint, precision)
    (verdict,) = check_parity(checkpoint, path, length=200)
    assert not verdict.failures
    assert runtime_main(["check", str(path)]) == 0


@pytest.mark.parametrize("every", [True, False])
def test_a_block_is_its_single_steps(generator, every):
    """In int8 exactly, so no score depends on the text after it or on where blocks are cut."""
    block, engine = random_block(generator), generator.engine
    tolerance = 0 if generator.manifest.precision == "int8" else 1e-4
    pairs = zip(engine.feed(*block, every), Engine.feed(engine, *block, every), strict=True)
    for found, expected in pairs:
        np.testing.assert_allclose(found, expected, 0, tolerance, strict=True)


def test_an_int8_row_ignores_its_neighbours(fuse, checkpoint):
    generator = Generator(fuse(checkpoint, "int8"))
    tokens, h, c = random_block(generator)
    together = generator.engine.feed(tokens, h, c, True)[0]
    alone = generator.engine.feed(tokens[:, 1:2], h[1:2], c[1:2], True)[0]
    np.testing.assert_array_equal(together[:, 1:2], alone)


def test_the_loop_is_the_sampler_and_the_plain_step(fuse, checkpoint):
    generator = Generator(fuse(checkpoint, "int8"))
    engine, alphabet = generator.engine, generator.manifest.alphabet
    same_weights = pack(Checkpoint.load(checkpoint).weights, fused_spec("int8"))
    manifest = replace(generator.manifest, fused=False, digest=BLANK_DIGEST)
    plain = Candidate(same_weights, ExportSpec(".onnx", "int8"), manifest).load().engine
    allowed = "".join(generator.vocabulary[2:8])
    sampler = Sampler(alphabet, GenerationOptions(1, temperature=1.7, allowed=allowed))
    block, h, c = random_block(generator)
    state = engine.step(block[0], h, c)
    draws = np.random.default_rng(1).random((100, 3))
    draws[:2] = [[0], [np.nextafter(1, 0)]]

    tokens, end = engine.generate(state, draws, sampler)
    errors = []
    for time, column in enumerate(tokens):
        np.testing.assert_array_equal(column, sampler.pick(state[0], draws[time]))
        expected = plain.advance(column, *state[1:])
        _, state = engine.generate(state, draws[time : time + 1], sampler)
        errors.append(np.abs(np.hstack(state) - np.hstack(expected)).max(1))
    assert np.quantile(errors, 0.98) < 1e-4  # now and then a last bit moves an activation a step
    np.testing.assert_array_equal(np.hstack(state), np.hstack(end))
    assert alphabet.reset is None or (tokens == alphabet.reset).mean() > 0.04


@pytest.mark.parametrize("options", [{}, {"top_k": 3}, {"temperature": 0}])
def test_a_seed_fixes_the_text_for_every_way_of_asking(generator, options):
    options = {"seed": 4, "stop": (), **options}
    text = generator.generate("ab", 40, **options)
    assert len(text) == 40
    assert "".join(generator.stream("ab", 40, **options)) == text
    assert generator.generate_many(["c", "ab"], 40, **options)[1] == text


def test_a_trained_model_scores_and_completes_as_the_plain_file(
    fuse, trained, exported, held_out, precision
):
    fused, plain = Generator(fuse(trained, precision)), Generator(exported(trained, ".onnx"))
    text = held_out[:3000]
    limit = 0.002 if precision == "int8" else 1e-5
    assert fused.score(text).mean() == pytest.approx(plain.score(text).mean(), abs=limit)
    assert fused.complete("The stateme")[0][0] == plain.complete("The stateme")[0][0]


def test_a_stranger_needs_only_the_three_inputs(fuse, untrained, precision):
    session = onnxruntime.InferenceSession(fuse(untrained(**SHAPES["one-hot"]), precision))
    batch = 1 if precision == "int8" else "batch"
    shapes = {port.name: port.shape for port in session.get_inputs()}
    assert shapes == {"token": ["time", batch], "h": [batch, 16], "c": [batch, 16]}
    zero = np.zeros((1, 16), np.float32)
    results = session.run(None, {"token": np.ones((5, 1), np.int32), "h": zero, "c": zero})
    assert [result.shape for result in results[:3]] == [(5, 1, 30), (1, 16), (1, 16)]


def test_int8_matrices_are_stored_once_and_cannot_saturate(fuse, trained):
    stored = map(onnx.numpy_helper.to_array, onnx.load(fuse(trained, "int8")).graph.initializer)
    matrices = [array for array in stored if array.dtype == np.int8 and len(array) == 4 * 64]
    assert [matrix.shape for matrix in matrices] == [(256, 128)] * 2
    for matrix in matrices:
        assert np.abs(matrix[:, 1:].astype(int) + matrix[:, :-1]).max() <= PAIR_LIMIT


def test_the_command_names_the_engine_that_int8_needs(untrained, tmp_path, capsys, precision):
    path = tmp_path / "model.onnx"
    assert main([str(untrained()), "-o", str(path), "--fused", "--precision", precision]) == 0
    assert ("needs ONNX Runtime" in capsys.readouterr().err) == (precision == "int8")
    assert len(onnx.load(path).opset_import) == 1 + (precision == "int8")
    assert Generator(path).manifest.fields()["fused"] is True
    with pytest.raises(CharLSTMError, match="without --fused"):
        Generator(path, device="gpu")


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--fused --precision int4", "Choose float32 or int8"),
        ("--fused --target web", "not for --target web"),
        ("--target toaster", "sherpa-onnx"),
    ],
)
def test_refusals(untrained, tmp_path, capsys, flags, message):
    assert main([str(untrained()), "-o", str(tmp_path / "model.onnx"), *flags.split()]) != 0
    assert message in capsys.readouterr().err
    assert not list(tmp_path.iterdir())
