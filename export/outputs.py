"""Where an export writes, and which existing files it may replace."""

import re
from collections.abc import Iterable
from pathlib import Path

from export.spec import ExportSpec
from export.targets.compiled.sealing import is_library_file
from runtime.errors import InputError, ModelError
from runtime.files import PathLike, read_model_bytes
from runtime.limits import MAX_MODEL_BYTES
from runtime.model.manifest import FORMAT
from runtime.model.model_file import ModelFile
from runtime.output_files import check_output, replace_all

_MANIFEST = f'{{"format":"{FORMAT}"'.encode()
_ONNX_PRODUCER = re.compile(rb"\x08.\x12\x08" + FORMAT.encode(), re.DOTALL)  # its first two fields


def output_path(checkpoint: PathLike, output: PathLike | None, suffix: str) -> Path:
    path = Path(output) if output else Path(checkpoint).parent / (Path(checkpoint).stem + suffix)
    check_output(path, checkpoint)
    if path.suffix.lower() != suffix:
        raise InputError(f"the output {path} must end in {suffix}, since that picks the engine")
    return path


def write(
    checkpoint: PathLike,
    output: PathLike | None,
    spec: ExportSpec,
    text: str | None,
    overwrite: bool = False,
) -> Path:
    path = output_path(checkpoint, output, spec.suffix)
    check_replaceable([path], overwrite)

    from export.pipeline import build  # loads torch
    from train.checkpoint import Checkpoint

    replace_all({path: build(Checkpoint.load(checkpoint), spec, text)})
    return path


def check_replaceable(paths: Iterable[Path], overwrite: bool) -> None:
    for path in paths:
        if not (overwrite or _is_replaceable(path)):
            raise InputError(
                f"the export would replace {path}, which charlstm did not write, or which has "
                "changed since. Choose another name with -o, or add --overwrite"
            )


def _is_replaceable(path: Path) -> bool:
    try:
        if not path.stat().st_size:  # such as a temporary file that the caller has just made
            return True
    except OSError:  # nothing is there
        return True
    try:
        content, suffix = read_model_bytes(path, MAX_MODEL_BYTES), path.suffix.lower()
        if is_library_file(content):
            return True
        if suffix in (".c", ".h"):
            from export.targets.micro.c_sources import MARK  # loads LiteRT

            return content.startswith(MARK.strip().encode())
        if suffix == ".onnx" and _MANIFEST not in content:  # sherpa-onnx's form has no manifest
            return bool(_ONNX_PRODUCER.match(content)) and b"sos_id" in content
        if suffix == ".tflite" and b"ethos_u_command_stream" in content:
            return _MANIFEST in content  # Vela keeps the metadata, whose digest is of its input
        ModelFile.parse(content, suffix, str(path))
    except ModelError:
        return False
    return True
