"""What to export: the precisions that each format has, and the form that each target needs."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass

from runtime.errors import InputError
from runtime.model.manifest import ACTIVATIONS

SHERPA = "sherpa-onnx"


@dataclass(frozen=True)
class ExportSpec:
    suffix: str
    precision: str
    activations: str = "float"
    target: str | None = None
    batch: int | None = None
    gather: bool = True  # False makes a one-hot row in the graph and multiplies by it
    fused: bool = False

    @property
    def label(self) -> str:
        integer = self.activations != "float"
        return f"{self.precision}, {self.activations} activations" if integer else self.precision

    @property
    def allows_block_scales(self) -> bool:
        """Whether int8 may have a scale for every few weights, which needs float32 products."""
        plain = (self.precision, self.activations, self.fused) == ("int8", "float", False)
        return plain and self.target in (None, "mobile-cpu", "web")

    @property
    def command(self) -> str:
        """The command line that exports this spec."""
        words = ["charlstm export", {".npz": "native"}.get(self.suffix, self.suffix[1:])]
        words += [f"--precision {self.precision}"] + ["--fused"] * self.fused
        words += [f"--activations {self.activations}"] * (self.activations != "float")
        return " ".join(words + [f"--target {self.target}"] * bool(self.target))


@dataclass(frozen=True)
class _Supported:
    precisions: tuple[str, ...]  # the default first
    activations: tuple[str, ...] = ("float",)
    batch: int | None = None
    gather: bool = True


_SMALL_FIRST = ("int8", "int4", "float32")
_INTEGER = ("int8", "int16")

# docs/devices.md gives the reason for each restriction.
_SUPPORTED: dict[str, dict[str | None, _Supported]] = {
    ".onnx": {
        None: _Supported(("float32", "int8", "int4")),
        "mobile-cpu": _Supported(_SMALL_FIRST),
        "web": _Supported(_SMALL_FIRST),
        "gpu": _Supported(("float32",)),
        "nnapi": _Supported(("float32",), batch=1),
        "coreml": _Supported(("float32",), batch=1),
        SHERPA: _Supported(("float32", "int8")),
    },
    ".tflite": {
        None: _Supported(_SMALL_FIRST, ACTIVATIONS),
        "mobile-cpu": _Supported(_SMALL_FIRST, ACTIVATIONS),
        "web": _Supported(("int8", "float32"), batch=1),
        "gpu": _Supported(_SMALL_FIRST, ("float", "int8"), batch=1),
        "micro": _Supported(("int8",), _INTEGER, batch=1),
        "ethos-u": _Supported(("int8",), _INTEGER, batch=1, gather=False),
    },
    ".npz": {None: _Supported(_SMALL_FIRST), "mobile-cpu": _Supported(_SMALL_FIRST)},
}


def targets(suffix: str) -> list[str]:
    return [target for target in _SUPPORTED[suffix] if target]


def default_precision(suffix: str) -> str:
    return _SUPPORTED[suffix][None].precisions[0]


def choose_spec(
    suffix: str,
    precision: str | None = None,
    activations: str | None = None,
    target: str | None = None,
) -> ExportSpec:
    """Fill in the defaults, and refuse what the format or the target cannot run."""
    if target not in _SUPPORTED[suffix]:
        others = [other for other, forms in _SUPPORTED.items() if target in forms]
        raise InputError(
            f"the target {target!r} takes no {suffix} file. Choose {', '.join(targets(suffix))}"
            + (f", or export {' or '.join(others)}" if others else "")
        )
    form = _SUPPORTED[suffix][target]
    precision, activations = precision or form.precisions[0], activations or form.activations[0]
    for name, value, choices in [
        ("precision", precision, form.precisions),
        ("activations", activations, form.activations),
    ]:
        if value not in choices:
            where = f"the target {target}" if target else f"a {suffix} file"
            raise InputError(f"{where} cannot have --{name} {value}. Choose {' or '.join(choices)}")
    if activations != "float" and precision != "int8":
        raise InputError(f"--activations {activations} needs --precision int8, not {precision}")
    return ExportSpec(suffix, precision, activations, target, form.batch, form.gather)


def fused_spec(precision: str | None = None, target: str | None = None) -> ExportSpec:
    """The .onnx form that takes many tokens a call."""
    if target is not None:
        raise InputError(f"--fused writes a form for CPUs, not for --target {target}. Give one")
    if precision not in (None, "float32", "int8"):
        raise InputError(f"--fused cannot have --precision {precision}. Choose float32 or int8")
    return ExportSpec(".onnx", precision or "float32", fused=True)


def more_precise_specs(spec: ExportSpec) -> Iterator[ExportSpec]:
    """The more precise forms of the same format, for the same target first."""
    forms = [("int4", "float"), ("int8", "int8"), ("int8", "int16"), ("int8", "float")]
    forms.append(("float32", "float"))
    finer = forms[forms.index((spec.precision, spec.activations)) + 1 :]
    for target in dict.fromkeys([spec.target, None]):
        for precision, activations in finer:
            if spec.fused:
                yield fused_spec(precision)
            elif activations == "float" or spec.activations != "float":
                with suppress(InputError):
                    yield choose_spec(spec.suffix, precision, activations, target)
