import functools

import numpy as np
import onnx
import onnxruntime
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from export.onnx import export_onnx, main
from export.parity import check_parity
from export.pipeline import candidates_for
from export.spec import fused_spec
from runtime import CharLSTMError, Generator
from runtime.__main__ import main as runtime_main
from runtime.engines.base import Engine
from runtime.model.packed import PAIR_LIMIT
from runtime.model.weights import GATES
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


@pytest.fixture(scope="module")
def saturated(untrained, precision):
    """An engine whose output gates lie where sigmoid overshoots 1, and whose cells barely move."""
    checkpoint, spec = Checkpoint.load(untrained((64, 40), gain=0.5)), fused_spec(precision)
    for layer in checkpoint.weights.layers:
        gates = dict(zip(GATES, layer.bias.reshape(4, -1), strict=True))
        gates["i"][:], gates["f"][:], gates["o"][:] = -5, 17, 17.5
    return next(candidates_for(checkpoint, spec, None)).load().engine


def assert_rows_are_independent(engine, tokens, h, c):
    """float32 products sum in another order for another batch size, so there the size stays."""
    together = engine.feed(tokens, h, c, True)
    for row in range(len(h)):
        rows = [row] * (1 if engine.manifest.precision == "int8" else len(h))
        alone = engine.feed(tokens[:, rows], h[rows], c[rows], True)
        for found, expected in zip(together, alone, strict=True):
            np.testing.assert_array_equal(found[..., row, :], expected[..., row % len(rows), :])


BLOCKS = {"seed": st.integers(0, 2**32), "steps": st.integers(1, 40), "rows": st.integers(2, 9)}


@settings(max_examples=15)
@given(**BLOCKS)
def test_a_row_ignores_its_neighbours(generator, seed, steps, rows):
    engine, random = generator.engine, np.random.default_rng(seed)
    tokens = random.integers(engine.vocabulary_size, size=(steps, rows), dtype=np.int32)
    if engine.reset is not None and engine.manifest.precision == "float32":
        tokens[tokens == engine.reset] += 1  # a reset cuts the call, which changes sizes too
    h, c = random.uniform(-1, 1, (2, rows, engine.state_size)) * random.random((rows, 1))
    assert_rows_are_independent(engine, tokens, h.astype("f4"), c.astype("f4"))


@settings(max_examples=40)
@given(**BLOCKS)
def test_a_row_ignores_neighbours_whose_h_overshoots_1(saturated, seed, steps, rows):
    random, shape = np.random.default_rng(seed), (rows, saturated.state_size)
    tokens = random.integers(saturated.vocabulary_size, size=(steps + 1, rows), dtype=np.int32)
    c = (random.uniform(8.2, 9, shape) * random.choice([-1, 1], shape)).astype(np.float32)
    c[0] /= 20
    _, h, c = saturated.step(tokens[0], 0 * c, c)
    assert np.abs(h).max() >= 1
    assert_rows_are_independent(saturated, tokens[1:], h, c)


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
    shapes = {port.name: port.shape for port in session.get_inputs()}
    assert shapes == {"token": ["time", "batch"], "h": ["batch", 16], "c": ["batch", 16]}
    zero = np.zeros((1, 16), np.float32)
    results = session.run(None, {"token": np.ones((5, 1), np.int32), "h": zero, "c": zero})
    assert [result.shape for result in results] == [(5, 1, 30), (1, 16), (1, 16)]


def test_int8_matrices_are_stored_once_and_cannot_saturate(fuse, trained):
    stored = map(onnx.numpy_helper.to_array, onnx.load(fuse(trained, "int8")).graph.initializer)
    matrices = [array for array in stored if array.dtype == np.int8 and array.ndim == 3]
    assert [matrix.shape for matrix in matrices] == [(1, 66, 4 * 66)] * 4
    for (matrix,) in matrices:
        assert np.abs(matrix[1:].astype(int) + matrix[:-1]).max() <= PAIR_LIMIT


def test_the_command_names_the_engine_that_int8_needs(untrained, tmp_path, capsys, precision):
    path = tmp_path / "model.onnx"
    assert main([str(untrained()), "-o", str(path), "--fused", "--precision", precision]) == 0
    assert ("needs ONNX Runtime" in capsys.readouterr().err) == (precision == "int8")
    extensions = {node.op_type for node in onnx.load(path).graph.node if node.domain}
    assert extensions == ({"DynamicQuantizeLSTM"} if precision == "int8" else set())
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
