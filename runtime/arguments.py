"""A caller's tokens and states as an engine's arrays. Engines trust what passes here."""

import math
from collections.abc import Iterable, Iterator
from typing import Any, TypeVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

from runtime.engines.base import Engine
from runtime.errors import InputError
from runtime.limits import MAX_BATCH
from runtime.model.alphabet import Tokens
from runtime.model.manifest import Manifest
from runtime.model.weights import Floats
from runtime.state import State

Item = TypeVar("Item")

_FLOAT32 = np.dtype(np.float32)


def each(name: str, given: Iterable[Item]) -> Iterator[Item]:
    """The items of an argument that takes several."""
    if isinstance(given, str | bytes | bytearray) or not hasattr(given, "__iter__"):
        raise InputError(
            f"expected a list of {name}, not one {type(given).__name__}. Put it in a list"
        )
    return iter(given)


def checked_state(manifest: Manifest, state: object) -> State:
    if not isinstance(state, State):
        raise InputError(f"expected a State, not {type(state).__name__}. Begin with start()")
    if (state.model_id, state.state_size, len(state.content)) != manifest.state_signature:
        raise InputError(
            f"the state is from the model {state.model_id}, and this is "
            f"{manifest.model_id}. Feed its text to this model instead"
        )
    return state


def as_array(given: ArrayLike) -> NDArray[Any]:
    """Rows of unequal lengths give an array of objects, which every check refuses."""
    try:
        return np.asarray(given)
    except ValueError:
        return np.array(None)


def checked_step(
    engine: Engine, tokens: ArrayLike, h: ArrayLike, c: ArrayLike
) -> tuple[Tokens, Floats, Floats]:
    tokens, size = as_array(tokens), engine.vocabulary_size
    if tokens.ndim != 1 or tokens.dtype.kind not in "iu" or not 0 < len(tokens) <= MAX_BATCH:
        raise InputError(
            f"tokens is {tokens.dtype} {tokens.shape}, but must be 1 to {MAX_BATCH:,} integers"
        )
    for token in tokens.tolist():
        if not 0 <= token < size:
            raise InputError(f"a token is {token}, but must be from 0 to {size - 1:,}")
    shape = (len(tokens), engine.state_size)
    h, c = _shaped(h, shape), _shaped(c, shape)
    if not math.isfinite(np.vdot(h, c)):  # one call that any NaN or infinity spoils
        raise InputError("a state holds NaN or infinity")
    return tokens.astype(np.int32, copy=False), h, c


def _shaped(state: ArrayLike, shape: tuple[int, int]) -> Floats:
    """h or c for a raw step. One State's vector serves as a batch of one."""
    given = as_array(state)
    if given.shape == shape and given.dtype == _FLOAT32:
        return given
    array = given[None] if given.ndim == 1 else given
    if array.shape != shape or array.dtype.kind != "f":
        raise InputError(f"a state is {given.dtype} {given.shape}, but must be float32 {shape}")
    return array.astype(np.float32, copy=False)
