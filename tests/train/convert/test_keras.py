import json
import zipfile
from pathlib import Path

import h5py
import keras
import numpy as np
import pytest
from keras import layers

from runtime.errors import ModelError
from runtime.model.reference import log_softmax, step
from runtime.model.weights import Layer, Weights, reorder_gates
from train.convert.parts import Refusal, Unverifiable
from train.convert.readers import keras_weights
from train.convert.readers.keras_config import describe
from train.convert.reading import difference_from_framework, read_model

KERAS_2 = Path(__file__).with_name("keras2")
SIZE = 7
TOKENS = np.random.default_rng(0).integers(SIZE, size=(2, 5))
ONE_HOT = np.eye(SIZE, dtype=np.float32)[TOKENS]


def randomized(model):
    # Fresh weights are so small and alike that a swap of two would hardly show.
    random = np.random.default_rng(1)
    model.set_weights([random.normal(0, 0.7, array.shape) for array in model.get_weights()])
    return model


def chain(*stack, shape=(5,), batch_size=None):
    return randomized(keras.Sequential([keras.Input(shape, batch_size), *stack]))


def around(*middle):
    return chain(layers.Embedding(SIZE, 4), *middle, layers.Dense(SIZE, activation="softmax"))


def lstm(width=4, **options):
    return layers.LSTM(width, return_sequences=True, **options)


def saved(model, path):
    (model.save_weights if path.name.endswith(".weights.h5") else model.save)(path)
    return path


def assert_predicts(expected, logits):
    last = np.reshape(expected, (len(logits), -1))[:, -SIZE:]
    np.testing.assert_allclose(np.exp(log_softmax(logits)), last, atol=1e-5)


def test_the_reference_step_is_the_keras_lstm():
    tokens = np.random.default_rng(2).integers(SIZE, size=(3, 40))
    source = keras.Input((40,))
    states = [keras.Input((width,)) for width in (6, 6, 5, 5)]
    stack = [layers.Embedding(SIZE, 4), lstm(6, return_state=True), lstm(5, return_state=True)]
    dense = layers.Dense(SIZE)
    x, h1, c1 = stack[1](stack[0](source), initial_state=states[:2])
    x, h2, c2 = stack[2](x, initial_state=states[2:])
    model = randomized(keras.Model([source, *states], [dense(x), h1, h2, c1, c2]))
    h, c = np.random.default_rng(3).normal(size=(2, 3, 11)).astype(np.float32)
    logits, *final = map(np.asarray, model([tokens, h[:, :6], c[:, :6], h[:, 6:], c[:, 6:]]))

    ours = tuple(
        Layer(*(reorder_gates(array.T, "ifgo") for array in layer.get_weights()))
        for layer in stack[1:]
    )
    kernel, bias = dense.get_weights()
    weights = Weights(stack[0].get_weights()[0], ours, kernel.T, bias)
    for position, column in enumerate(tokens.T):
        stepped, h, c = step(weights, column, h, c)
        np.testing.assert_allclose(stepped, logits[:, position], atol=1e-5)
    np.testing.assert_allclose(h, np.hstack(final[:2]), atol=1e-5)
    np.testing.assert_allclose(c, np.hstack(final[2:]), atol=1e-5)


@pytest.fixture(scope="module")
def tutorial():
    model = around(lstm(name="z"), layers.Dropout(0.2), layers.LSTM(4, name="a"))
    model.compile("adam", "sparse_categorical_crossentropy", metrics=["accuracy"], run_eagerly=True)
    model.train_on_batch(TOKENS, TOKENS[:, 0])  # so that the files hold an optimizer's arrays
    return model


@pytest.mark.parametrize(
    ("written", "renamed"),
    [("m.keras", "n.h5"), ("m.h5", "n.keras"), ("m.weights.h5", "n.keras")],
)
def test_the_tutorial_model_under_the_wrong_extension(
    tutorial, written, renamed, tmp_path, last_step
):
    source = read_model(saved(tutorial, tmp_path / written).rename(tmp_path / renamed))
    assert_predicts(tutorial(TOKENS), last_step(source.weights, TOKENS)[0])
    if "weights" in written:
        assert "'layers/lstm', 'layers/lstm_1'" in source.assumed
        with pytest.raises(Unverifiable):
            difference_from_framework(source)
    else:
        assert (source.window, source.assumed) == (5, None)
        assert difference_from_framework(source) < 1e-5


def deep():
    return around(*(lstm() for _ in range(12))), TOKENS


def one_hot_and_stateful():
    stack = lstm(6, stateful=True, use_bias=False), lstm(3, stateful=True, dropout=0.1)
    head = layers.TimeDistributed(layers.Dense(SIZE, use_bias=False)), layers.Activation("softmax")
    return chain(*stack, *head, shape=(5, SIZE), batch_size=2), ONE_HOT


def functional():
    source = keras.Input((None,))
    x = layers.SpatialDropout1D(0.1)(layers.Embedding(SIZE, 3)(source))
    x, _, _ = layers.LSTM(5, return_state=True)(x)
    return randomized(keras.Model(source, layers.Softmax()(layers.Dense(SIZE)(x)))), TOKENS


@pytest.mark.parametrize("build", [deep, one_hot_and_stateful, functional])
def test_other_shapes_in_each_format(build, tmp_path, last_step):
    model, inputs = build()
    expected = model(inputs)
    for name in ("m.keras", "m.h5", "m.weights.h5"):
        source = read_model(saved(model, tmp_path / name))
        assert_predicts(expected, last_step(source.weights, TOKENS)[0])
        if name == "m.keras":
            assert difference_from_framework(source) < 1e-5


@pytest.mark.parametrize("path", sorted(KERAS_2.glob("*.[hk][5e]*")), ids=lambda path: path.name)
def test_files_that_keras_2_wrote(path, last_step):
    tokens, expected = json.loads((KERAS_2 / f"{path.name.split('.')[0]}.json").read_text())
    assert_predicts(expected, last_step(read_model(path).weights, tokens)[0])


class Subclassed(keras.Model):
    def __init__(self, lower, upper):
        super().__init__()
        self.dense = layers.Dense(SIZE, activation="softmax")
        self.upper, self.lower = lstm(upper), lstm(lower)
        self.embedding = layers.Embedding(SIZE, 4)

    def get_config(self):
        return {}

    def call(self, tokens):
        return self.dense(self.upper(self.lower(self.embedding(tokens))))


@pytest.mark.parametrize("name", ["m.keras", "m.h5", "m.weights.h5"])
def test_a_subclass_converts_only_if_shapes_fix_its_order(name, tmp_path, last_step):
    unequal, equal = Subclassed(5, 6), Subclassed(4, 4)
    unequal(TOKENS), equal(TOKENS)
    source = read_model(saved(randomized(unequal), tmp_path / name))
    assert_predicts(unequal(TOKENS), last_step(source.weights, TOKENS)[0])
    with pytest.raises(ModelError, match="more than one order"):
        read_model(saved(equal, tmp_path / name))


def test_verification_catches_layers_read_in_the_wrong_order(tutorial, tmp_path, monkeypatch):
    monkeypatch.setattr(keras_weights, "numbers_in", lambda name: -len(name))
    source = read_model(saved(tutorial, tmp_path / "m.keras"))
    with pytest.raises(ModelError, match="differ from Keras"):
        difference_from_framework(source)


def skip_connection():
    source = keras.Input((5,))
    x = layers.Embedding(SIZE, 4)(source)
    return keras.Model(source, layers.Dense(SIZE)(layers.Add()([x, lstm()(x)])))


def attends():
    source = keras.Input((5, SIZE))
    x = lstm()(source)
    x = layers.Attention()([layers.Concatenate()([x, x])] * 2)
    return keras.Model(source, layers.Dense(SIZE)(x))


def reads_the_cell_state():
    source = keras.Input((5, SIZE))
    return keras.Model(source, layers.Dense(SIZE)(lstm(return_state=True)(source)[2]))


def hands_its_state_up():
    source = keras.Input((5, SIZE))
    x, *state = lstm(return_state=True)(source)
    return keras.Model(source, layers.Dense(SIZE)(lstm()(x, initial_state=state)))


def applies_a_layer_twice():
    source, shared = keras.Input((5, SIZE)), lstm(SIZE)
    return keras.Model(source, layers.Dense(SIZE)(shared(shared(source))))


class LSTM(layers.LSTM):
    """The user's own class, under the usual name."""


@pytest.mark.parametrize(
    ("build", "cause"),
    [
        (lambda: around(layers.GRU(4)), "GRU"),
        (lambda: around(layers.Bidirectional(lstm())), "Bidirectional"),
        (lambda: around(lstm(recurrent_activation="tanh")), "recurrent_activation"),
        (lambda: around(lstm(activation="relu")), "relu"),
        (lambda: around(lstm(go_backwards=True)), "go_backwards"),
        (lambda: around(lstm(), layers.Activation("relu")), "relu"),
        (lambda: around(lstm(), layers.Softmax()), "after the softmax"),
        (lambda: around(lstm(), layers.LayerNormalization()), "LayerNormalization"),
        (lambda: around(LSTM(4)), "custom LSTM"),
        (skip_connection, "Add"),
        (reads_the_cell_state, "does not read just"),
        (hands_its_state_up, "does not read just"),
        (applies_a_layer_twice, "does not read just"),
    ],
)
def test_a_description_is_refused_by_name(build, cause):
    with pytest.raises(Refusal, match=cause):
        describe(json.loads(build().to_json()))


@pytest.mark.parametrize(
    ("build", "name", "cause"),
    [
        (lambda: around(lstm(), layers.Dense(4)), "m.keras", "2 dense layers"),
        (lambda: around(layers.GRU(4)), "m.weights.h5", "GRU"),
        (lambda: around(layers.Bidirectional(lstm())), "m.weights.h5", "bidirectional"),
        (skip_connection, "m.weights.h5", "add"),
        (attends, "m.keras", "'Attention' is attention"),
        (attends, "m.weights.h5", "is attention"),
    ],
)
def test_a_file_is_refused_by_name(build, name, cause, tmp_path):
    with pytest.raises(ModelError, match=cause):
        read_model(saved(build(), tmp_path / name))


@pytest.mark.parametrize(
    ("attribute", "value", "cause"),
    [
        ("keras_version", "1.2.2", "Keras 1 wrote it"),
        ("layer_names", ["embedding", "z", "scale", "a", "dense"], "what the layer 'scale'"),
    ],
)
def test_old_weights_that_leave_a_doubt_are_refused(attribute, value, cause, tmp_path):
    path = tmp_path / "m.h5"
    path.write_bytes((KERAS_2 / "tutorial-2-22.old-weights.h5").read_bytes())
    with h5py.File(path, "r+") as file:
        file["scale"] = file["dropout"]
        file.attrs[attribute] = value
    with pytest.raises(ModelError, match=cause):
        read_model(path)


def test_a_lambda_is_refused_without_running(tmp_path):
    marker = str(tmp_path / "ran")
    model = around(lstm(), layers.Lambda(lambda x, name=marker: (Path(name).touch(), x)[1]))
    path = saved(model, tmp_path / "m.h5")
    Path(marker).unlink()
    with pytest.raises(ModelError, match="Lambda"):
        read_model(path)
    assert not Path(marker).exists()


def test_a_module_named_in_the_description_is_not_imported(tutorial, tmp_path, monkeypatch):
    (tmp_path / "planted.py").write_text("raise SystemExit('imported')")
    monkeypatch.syspath_prepend(tmp_path)
    with zipfile.ZipFile(saved(tutorial, tmp_path / "m.keras")) as original:
        config = original.read("config.json").replace(b"keras.initializers", b"planted")
        assert b"planted" in config
        with zipfile.ZipFile(tmp_path / "n.keras", "w") as changed:
            changed.writestr("config.json", config)
            changed.writestr("model.weights.h5", original.read("model.weights.h5"))
    assert difference_from_framework(read_model(tmp_path / "n.keras")) < 1e-5
