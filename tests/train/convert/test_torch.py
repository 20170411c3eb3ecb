import argparse
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn

from runtime.errors import ModelError
from train.convert.reading import difference_from_framework, read_model

SIZE = 7
TOKENS = np.random.default_rng(0).integers(SIZE, size=(2, 5))


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    path = tmp_path_factory.mktemp("torch") / "model.pt"

    def save_and_read(content, **options):
        torch.save(content, path, **options)
        return read_model(path)

    return save_and_read


@torch.no_grad()
def predict(modules):
    x = torch.from_numpy(TOKENS)
    if not isinstance(modules[0], nn.Embedding):
        x = nn.functional.one_hot(x, SIZE).float()
    x = x.transpose(0, 1)
    for module in modules:
        if isinstance(module, nn.LSTMCell):
            states = [None]
            for step in x:
                states.append(module(step, states[-1]))
            x = torch.stack([h for h, _ in states[1:]])
        else:
            x = module(x)[0] if isinstance(module, nn.LSTM) else module(x)
    return x[-1].numpy()


def state_of(**modules):
    return nn.ModuleDict(modules).state_dict()


def usual(**changed):
    modules = {"embed": nn.Embedding(SIZE, 3), "rnn": nn.LSTM(3, 4, 2), "fc": nn.Linear(4, SIZE)}
    return modules | changed


@settings(max_examples=60, derandomize=True, deadline=None)
@given(st.data())
def test_any_numbered_stack_converts_however_it_was_declared(read, last_step, data):
    widths = st.sampled_from([3, 4, SIZE])
    below = data.draw(st.none() | widths)
    modules = {} if below is None else {"embed": nn.Embedding(SIZE, below)}
    below = below or SIZE
    for number in range(data.draw(st.sampled_from([1, 2, 3, 12]))):
        width, bias = data.draw(widths), data.draw(st.booleans())
        kind = data.draw(st.sampled_from([nn.LSTM, nn.LSTMCell]))
        modules[f"block{number}"] = kind(below, width, bias=bias)
        below = width
    modules["out"] = nn.Linear(below, SIZE, bias=data.draw(st.booleans()))
    declared = dict(data.draw(st.permutations(list(modules.items()))))
    source = read(state_of(**declared))
    logits = last_step(source.weights, TOKENS)[0]
    np.testing.assert_allclose(logits, predict(list(modules.values())), atol=1e-6)
    assert difference_from_framework(source) < 1e-5


@pytest.mark.parametrize("prefix", ["", "module.", "_orig_mod.", "model.module._orig_mod."])
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float64])
def test_prefixes_and_precisions(prefix, dtype, read, last_step):
    model = nn.ModuleDict(usual()).to(dtype)
    source = read({prefix + key: tensor for key, tensor in model.state_dict().items()})
    expected = predict(list(model.float().values()))
    np.testing.assert_allclose(last_step(source.weights, TOKENS)[0], expected, atol=1e-6)


@pytest.mark.parametrize("zipped", [True, False])
def test_a_training_checkpoint_with_its_characters(zipped, read):
    model = nn.ModuleDict(usual())
    optimizer = torch.optim.Adam(model.parameters())
    sum(parameter.sum() for parameter in model.parameters()).backward()
    optimizer.step()
    stored = {
        "epoch": 3,
        "optimizer": optimizer.state_dict(),
        "name": "adam",
        "tokens": {"itos": tuple("zebra \n"), "stoi": {c: i for i, c in enumerate("zebra \n")}},
        "net": model.state_dict(),
    }
    source = read(stored, _use_new_zipfile_serialization=zipped)
    assert tuple("zebra \n") in source.vocabularies
    assert source.weights.widths == (4, 4)


def test_shapes_order_layers_with_any_names(read, last_step):
    modules = [nn.Embedding(SIZE, 3), nn.LSTM(3, 4), nn.LSTM(4, 4), nn.LSTM(4, 5)]
    modules.append(nn.Linear(5, SIZE, bias=False))
    source = read(state_of(**dict(zip("vwxyz", reversed(modules), strict=True))))
    np.testing.assert_allclose(last_step(source.weights, TOKENS)[0], predict(modules), atol=1e-6)


@pytest.mark.parametrize("bias", [True, False])
def test_tied_weights(bias, read, last_step):
    modules = {"a": nn.Embedding(SIZE, 4), "b": nn.LSTM(4, 4), "c": nn.Linear(4, SIZE, bias)}
    modules["c"].weight = modules["a"].weight
    logits = last_step(read(state_of(**modules)).weights, TOKENS)[0]
    np.testing.assert_allclose(logits, predict(list(modules.values())), atol=1e-6)


@pytest.mark.parametrize(
    ("modules", "cause"),
    [
        (usual(rnn=nn.GRU(3, 4)), "GRU"),
        (usual(rnn=nn.GRUCell(3, 4)), "GRU"),
        (usual(rnn=nn.RNN(3, 4)), "plain RNN"),
        (usual(rnn=nn.LSTM(3, 2, bidirectional=True)), "bidirectional"),
        (usual(rnn=nn.LSTM(3, 8, proj_size=4)), "proj_size"),
        (usual(norm=nn.LayerNorm(4)), "'norm.weight'"),
        (usual(norm=nn.RMSNorm(4)), "'norm'"),
        (usual(norm=nn.BatchNorm1d(4)), "'norm"),
        (usual(mix=nn.MultiheadAttention(4, 2)), "is attention"),
        (usual(attn=nn.Linear(4, 1)), "is attention"),
        (usual(rnn=nn.TransformerEncoderLayer(4, 2, 4)), "is attention"),
        (usual(hidden=nn.Linear(4, 4)), "2 dense layers"),
        (usual(hidden=nn.Linear(4, 4, bias=False)), "2 embeddings"),
        (usual(start=nn.ParameterDict({"h0": torch.ones(2, 4)})), "'start.h0'"),
        (usual(spare=nn.LSTM(9, 9)), "'spare' reads 9"),
        (usual(fc=nn.Linear(4, 2)), "reads 7 tokens but predicts 2"),
        (usual(fc=nn.Identity(), rnn=nn.LSTM(3, 3)), "no output layer"),
        (usual(rnn=nn.Identity()), "no nn.LSTM"),
        (usual(up=nn.LSTM(4, 4), down=nn.LSTM(4, 4)), "more than one order"),
        ({"a": nn.Embedding(7, 4), "b": nn.LSTM(4, 4), "c": nn.Linear(4, 7, False)}, "either of"),
    ],
)
def test_refusals_name_the_cause(modules, cause, read):
    with pytest.raises(ModelError, match=cause):
        read(state_of(**modules))


def test_two_models_in_one_file_are_refused(read):
    with pytest.raises(ModelError, match=r"several models.*'ema'"):
        read({"model": state_of(**usual()), "ema": state_of(**usual())})


def test_a_chaotic_model_passes_verification(read):
    state = state_of(**usual(rnn=nn.LSTM(3, 256, 2), fc=nn.Linear(256, SIZE)))
    source = read({key: torch.randn_like(tensor) for key, tensor in state.items()})
    assert difference_from_framework(source) < 0.01


def test_nan_is_refused(read):
    state = state_of(**usual())
    state["fc.bias"][0] = float("nan")
    with pytest.raises(ModelError, match="NaN"):
        read(state)


def test_objects_are_never_unpickled(read, tmp_path):
    marker = tmp_path / "ran"

    class Touch:
        def __reduce__(self):
            return Path.touch, (marker,)

    for content in (Touch(), nn.ModuleDict(usual()), {"options": argparse.Namespace()}):
        with pytest.raises(ModelError, match=r"pickled .* Save torch\.save"):
            read(content)
    assert not marker.exists()


def test_a_container_that_holds_itself(read):
    stored = {"model": state_of(**usual()), "history": []}
    stored["history"].append(stored["history"])
    assert read(stored).weights.widths == (4, 4)
