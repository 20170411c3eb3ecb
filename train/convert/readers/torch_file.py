"""PyTorch state dicts. Layers are found by their tensors' shapes, whatever they are called."""

import io
import re
import warnings
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch

from runtime.model.alphabet import Tokens
from runtime.model.weights import Floats, Layer
from train import checkpoint
from train.convert.parts import (
    Embedding,
    ForeignModel,
    Linear,
    LSTMStack,
    Part,
    Refusal,
    assemble,
    assumed_chain,
    check_no_attention,
    in_running_order,
    lstm_layer,
    reads_numbers,
    unsupported,
)
from train.convert.readers.plain_pickle import HoldsCode, is_pickle, read_pickles
from train.convert.readers.stand_ins import NUMPY
from train.convert.vocabulary import vocabularies_in

Module = dict[str, Floats]  # the tensors of one module, by attribute name

_OLD_SIGNATURE = torch.serialization.MAGIC_NUMBER.to_bytes(10, "little")  # before zip files
_SAVE_STATE = "Save torch.save(model.state_dict(), path), or a dict of that and plain values"


def read_torch(data: bytes) -> ForeignModel:
    stored = _load(data)
    if isinstance(stored, Mapping) and stored.get("format") == checkpoint.FORMAT:
        raise Refusal("it is a charlstm checkpoint already. Export it, or train on with --init")
    values = dict(_walk(stored, "", set()))
    modules = _modules(_state_dict(values))
    parts = [_part(name, module) for name, module in modules.items() if set(module) != {"weight"}]
    bare = {name: module["weight"] for name, module in modules.items() if set(module) == {"weight"}}
    chain = in_running_order([*parts, *_bare_matrices(bare, parts)])
    run = partial(_run, chain, modules)
    said = assumed_chain(chain), vocabularies_in(stored)
    return ForeignModel(assemble(chain), "PyTorch", run, *said, reads_numbers=reads_numbers(chain))


def _load(data: bytes) -> Any:
    if is_pickle(data) and _OLD_SIGNATURE not in data[:32]:
        try:
            read_pickles(data)
        except HoldsCode as error:
            raise Refusal(f"{error}. {_SAVE_STATE}; in Keras, call model.save") from None
        raise Refusal(
            "it is a pickle of plain data, and neither a Keras nor a PyTorch file. If it is the "
            "vocabulary, give it with --vocabulary"
        )
    stand_ins: list[Any] = [(stand_in, name) for name, stand_in in NUMPY.items()]
    try:
        with warnings.catch_warnings(action="ignore"), torch.serialization.safe_globals(stand_ins):
            return torch.load(io.BytesIO(data), map_location="cpu", weights_only=True)
    except Exception as error:  # the unpickler lets errors of any type through
        if named := re.search(r"GLOBAL ([\w.]+)", str(error)):
            cause = str(HoldsCode(named[1]))
        elif "TorchScript" in str(error):
            cause = "it is a TorchScript program, which is code"
        else:
            cause = "it is damaged, or holds more than tensors and plain values"
        raise Refusal(f"{cause}. {_SAVE_STATE}") from None


def _walk(value: Any, path: str, seen: set[int]) -> Iterator[tuple[str, Any]]:
    """Every container and string in the file, once each: a pickle may refer to itself."""
    if id(value) in seen or not isinstance(value, Mapping | list | tuple | str):
        return
    seen.add(id(value))
    yield path, value
    if not isinstance(value, str):
        for key, child in value.items() if isinstance(value, Mapping) else enumerate(value):
            yield from _walk(child, f"{path}[{key!r}]", seen)


def _state_dict(values: Mapping[str, Any]) -> dict[str, torch.Tensor]:
    found = {
        path: {key: item for key, item in value.items() if isinstance(item, torch.Tensor)}
        for path, value in values.items()
        if isinstance(value, Mapping)
    }
    for held in found.values():
        check_no_attention(key for key in held if isinstance(key, str))
    found = {path: held for path, held in found.items() if "weight_hh" in str(list(held))}
    if not found:
        raise Refusal(f"it holds no nn.LSTM or nn.LSTMCell. {_SAVE_STATE}")
    if len(found) > 1:
        raise Refusal(f"it holds several models: {', '.join(found)}. Save the one to convert alone")
    return next(iter(found.values()))


def _modules(state: Mapping[str, torch.Tensor]) -> dict[str, Module]:
    modules: dict[str, Module] = defaultdict(dict)
    for key, tensor in state.items():
        if not tensor.is_floating_point():
            raise unsupported(key, f"a tensor of {tensor.dtype}")
        if tensor.nbytes > tensor.untyped_storage().nbytes():
            raise ValueError(f"{key} claims to be larger than the file")
        owner, _, attribute = key.rpartition(".")
        modules[owner][attribute] = tensor.detach().float().contiguous().numpy()
    return modules


def _part(name: str, module: Module) -> Part:
    if any(attribute.endswith("_reverse") for attribute in module):
        raise unsupported(name, "bidirectional")
    if "weight_hr_l0" in module:
        raise unsupported(name, "an LSTM with proj_size")
    if set(module) == {"weight", "bias"} and module["weight"].ndim == 2:
        return Linear(name, module["weight"], module["bias"])
    left = dict(module)
    layers: list[Layer] = []
    for suffix in _layer_suffixes(module):
        biases = [f"bias_ih{suffix}", f"bias_hh{suffix}"] if "bias" in str(list(module)) else []
        matrices = left.pop(f"weight_ih{suffix}"), left.pop(f"weight_hh{suffix}")
        layers.append(lstm_layer(name, *matrices, [left.pop(bias) for bias in biases]))
    if left:
        key = f"{name}.{next(iter(left))}".lstrip(".")
        raise unsupported(key, "part of neither an embedding, an LSTM nor a linear layer")
    return LSTMStack(name, tuple(layers))


def _layer_suffixes(module: Module) -> list[str]:
    if "weight_hh" in module:  # nn.LSTMCell
        return [""]
    depth = sum(bool(re.fullmatch(r"weight_hh_l\d+", attribute)) for attribute in module)
    return [f"_l{index}" for index in range(depth)]


def _bare_matrices(bare: Mapping[str, Floats], others: Sequence[Part]) -> list[Part]:
    """An embedding and a linear layer without bias are stored alike: as one matrix."""
    for name, matrix in bare.items():
        if matrix.ndim != 2:
            raise unsupported(name, "neither an embedding, an LSTM nor a linear layer")
    # Code may use an embedding as the output layer too, but the file cannot show that.
    only_embedding = len(bare) == 1 and "emb" in next(iter(bare)).lower()
    if only_embedding or len(bare) > 2 or any(isinstance(part, Linear) for part in others):
        return [Embedding(name, matrix) for name, matrix in bare.items()]
    matrices = list(bare.values())
    choices: list[list[Part]] = []
    refusal = None
    for output, matrix in bare.items():
        tables = [Embedding(name, rows) for name, rows in bare.items() if name != output]
        choice: list[Part] = [*tables, Linear(output, matrix, None)]
        try:
            assemble(in_running_order([*others, *choice]))
            choices.append(choice)
        except Refusal as error:
            refusal = refusal or error
    if refusal and not choices:
        raise refusal
    if len(choices) == 2 and not np.array_equal(matrices[0], matrices[1]):  # equal ones are tied
        choices = [choice for choice in choices if "emb" in choice[0].name.lower()]
        if len(choices) != 1:
            raise Refusal(
                f"either of {list(bare)} could be the embedding, and the other the output layer. "
                "Rename the embedding's key to embedding.weight"
            )
    return choices[0] if choices else []


def _run(chain: Sequence[Part], modules: Mapping[str, Module], tokens: Tokens) -> Floats:
    """Logits from PyTorch's own layers, filled with the file's tensors as they are stored."""
    values = torch.from_numpy(tokens).long()
    if reads_numbers(chain):
        values = values[..., None] / len(modules[chain[-1].name]["weight"])
    elif isinstance(chain[0], LSTMStack):
        values = torch.nn.functional.one_hot(values, chain[0].input_width).float()
    for part in chain:
        state = {name: torch.from_numpy(array) for name, array in modules[part.name].items()}
        if isinstance(part, Embedding):
            values = state["weight"][values]
        elif isinstance(part, Linear):
            values = torch.nn.functional.linear(values, state["weight"], state.get("bias"))
        else:
            if "weight_hh" in state:
                state = {f"{name}_l0": tensor for name, tensor in state.items()}
            shape = part.input_width, part.output_width, len(part.layers)
            lstm = torch.nn.LSTM(*shape, "bias_hh_l0" in state, batch_first=True, device="meta")
            lstm.load_state_dict(state, assign=True)
            values = lstm(values)[0].detach()
    return values[:, -1].numpy()
