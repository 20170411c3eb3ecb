"""The inputs and outputs of an exported step graph."""

from runtime.model.manifest import Manifest

INPUTS = ("token", "h", "c")
OUTPUTS = ("logits", "h_next", "c_next")
TIMED_PORTS = ("token", "logits")  # in a fused file, these have a leading axis of time


def port_shapes(manifest: Manifest, rows: int) -> dict[str, tuple[int, ...]]:
    """The shape of each input and output, by name."""
    state = (rows, manifest.state_size)
    shapes = [(rows,), state, state, (rows, len(manifest.alphabet)), state, state]
    return dict(zip(INPUTS + OUTPUTS, shapes, strict=True))
