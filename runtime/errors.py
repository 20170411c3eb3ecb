"""The errors that users can cause. Each message gives the value, the cause and the fix."""

_PACKAGES = {
    "ai_edge_litert": "ai-edge-litert",
    "ethosu": "ethos-u-vela",
    "h5py": "h5py",
    "keras": "tensorflow",
    "matplotlib": "matplotlib",
    "numba": "numba",
    "onnx": "onnx",
    "onnxruntime": "onnxruntime",
    "tensorflow": "tensorflow",
    "torch": "torch tqdm",
    "tqdm": "tqdm",
    "wasmtime": "wasmtime",
    "ziglang": "ziglang",
}


class CharLSTMError(Exception):
    """The base of every error that this project raises on purpose."""


class InputError(CharLSTMError, ValueError):
    """A text, an option or a state cannot be used."""


class ModelError(CharLSTMError):
    """A checkpoint or a model file is missing, damaged or not ours."""


class EngineError(CharLSTMError):
    """An engine, a device or another optional package is not available."""


def missing_package(error: ModuleNotFoundError) -> Exception:
    """The install line for an optional dependency; any other failed import, unchanged."""
    module = (error.name or "").partition(".")[0]
    if module not in _PACKAGES:
        return error
    return EngineError(f"{module} is not installed. Run: pip install {_PACKAGES[module]}")
