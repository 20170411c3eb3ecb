"""A TFLite flatbuffer, written from LiteRT's schema.

TensorFlow's converter would reorder the inputs and give a state different scales in and out.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema
from numpy.typing import ArrayLike, NDArray

from export.formats.tflite import arena
from runtime.model.manifest import FORMAT
from runtime.model.packed import pack_nibbles
from runtime.model.ports import INPUTS, OUTPUTS

_ALIGNMENT = 16
_LAST_BYTE_CODE = 127  # older readers take the operator from a one-byte field


@dataclass(frozen=True)
class QuantParams:
    """real = (stored - zero_point) * scale. A vector of scales has one for each row."""

    scale: ArrayLike
    zero_point: int = 0


@dataclass(frozen=True, eq=False)
class Tensor:
    index: int
    shape: tuple[int, ...]
    dtype: str
    qparams: QuantParams | None


class _AlignedBuffer(schema.BufferT):
    data: Any

    def Pack(self, builder: flatbuffers.Builder) -> int:
        builder.Prep(_ALIGNMENT, len(self.data))
        return int(super().Pack(builder))


def _table(name: str, /, **fields: Any) -> Any:
    table = getattr(schema, f"{name}T")()
    for field, value in fields.items():
        getattr(table, field)  # a misspelt field would otherwise be dropped in silence
        setattr(table, field, value)
    return table


def parse(content: bytes) -> Any:
    """A file's model, as the schema's objects."""
    return schema.ModelT.InitFromPackedBuf(content)


def operator_names(model: Any) -> list[str]:
    """The name of each operator, in the order in which they run."""
    builtin = {code: name for name, code in vars(schema.BuiltinOperator).items() if name.isupper()}
    names = [
        code.customCode.decode() if code.customCode else builtin[code.builtinCode]
        for code in model.operatorCodes
    ]
    return [names[operator.opcodeIndex] for operator in model.subgraphs[0].operators]


class Flatbuffer:
    def __init__(self, free_batch: bool) -> None:
        self._free_batch = free_batch
        self._tensors: list[Any] = []
        self._buffers: list[Any] = [schema.BufferT()]
        self._operators: list[Any] = []
        self._versions: dict[str, int] = {}
        self._ports: dict[str, int] = {}
        self._metadata: list[Any] = []

    def variable(
        self, shape: Sequence[int], dtype: str, qparams: QuantParams | None = None
    ) -> Tensor:
        """A tensor [batch, *shape]."""
        tensor = self._add((1, *shape), dtype, qparams, buffer=0)
        if self._free_batch:
            self._tensors[-1].shapeSignature = [-1, *shape]
        return tensor

    def fixed(self, shape: tuple[int, ...]) -> Tensor:
        """A float32 tensor with no batch axis, which an operator fills from constants."""
        return self._add(shape, "float32", None, buffer=0)

    def constant(
        self, values: NDArray[Any], qparams: QuantParams | None = None, bits: int = 8
    ) -> Tensor:
        if bits == 4:
            return self._add(
                values.shape, "int4", qparams, self._store(pack_nibbles(values.ravel()))
            )
        return self._add(values.shape, values.dtype.name, qparams, self._store(values))

    def operator(
        self,
        name: str,
        version: int,
        inputs: Sequence[Tensor],
        outputs: Sequence[Tensor],
        options: str | None = None,
        **fields: Any,
    ) -> None:
        self._versions[name] = max(version, self._versions.get(name, 1))
        self._operators.append(
            _table(
                "Operator",
                opcodeIndex=list(self._versions).index(name),
                inputs=[tensor.index for tensor in inputs],
                outputs=[tensor.index for tensor in outputs],
                builtinOptionsType=getattr(schema.BuiltinOptions, options or "NONE"),
                builtinOptions=options and _table(options, **fields),
            )
        )

    def name_ports(self, names: Sequence[str], tensors: Sequence[Tensor]) -> None:
        for name, tensor in zip(names, tensors, strict=True):
            self._tensors[tensor.index].name = name
            self._ports[name] = tensor.index

    def plan_arena(self) -> None:
        """Tell TFLite Micro where each tensor lies. Call this once the graph is whole."""
        outputs = [self._ports[name] for name in OUTPUTS]
        self._attach(arena.PLAN, arena.plan(self._tensors, self._operators, outputs))

    def finish(self, manifest: bytes) -> bytes:
        inputs, outputs = ([self._ports[name] for name in names] for names in (INPUTS, OUTPUTS))
        maps = [_table("TensorMap", name=n, tensorIndex=self._ports[n]) for n in INPUTS + OUTPUTS]
        graph = _table(
            "SubGraph",
            name="step",
            tensors=self._tensors,
            operators=self._operators,
            inputs=inputs,
            outputs=outputs,
        )
        signature = _table(
            "SignatureDef", signatureKey="serving_default", inputs=maps[:3], outputs=maps[3:]
        )
        codes = [
            _table(
                "OperatorCode",
                builtinCode=(code := getattr(schema.BuiltinOperator, name)),
                deprecatedBuiltinCode=min(code, _LAST_BYTE_CODE),
                version=version,
            )
            for name, version in self._versions.items()
        ]
        self._attach(FORMAT, np.frombuffer(manifest, "u1"))
        model = _table(
            "Model",
            version=3,
            description=FORMAT,
            operatorCodes=codes,
            subgraphs=[graph],
            signatureDefs=[signature],
            buffers=self._buffers,
            metadata=self._metadata,
        )
        builder = flatbuffers.Builder(sum(len(buffer.data) for buffer in self._buffers[1:]))
        builder.Finish(model.Pack(builder), file_identifier=b"TFL3")
        return bytes(builder.Output())

    def _attach(self, name: str, values: NDArray[Any]) -> None:
        self._metadata.append(_table("Metadata", name=name, buffer=self._store(values)))

    def _store(self, values: NDArray[Any]) -> int:
        buffer = _AlignedBuffer()
        buffer.data = np.frombuffer(values.tobytes(), np.uint8)
        self._buffers.append(buffer)
        return len(self._buffers) - 1

    def _add(
        self, shape: tuple[int, ...], dtype: str, qparams: QuantParams | None, buffer: int
    ) -> Tensor:
        index = len(self._tensors)
        tensor = _table(
            "Tensor",
            name=f"t{index}",
            shape=list(shape),
            type=getattr(schema.TensorType, dtype.upper()),
            buffer=buffer,
            hasRank=True,
        )
        if qparams:
            scales = np.asarray(qparams.scale, np.float32).reshape(-1)
            zero_points = np.full(len(scales), qparams.zero_point, np.int64)
            tensor.quantization = _table(
                "QuantizationParameters", scale=scales, zeroPoint=zero_points
            )
        self._tensors.append(tensor)
        return Tensor(index, shape, dtype, qparams)
