"""What shows only in a whole process: the wait for the first character, and peak memory."""

import os
import statistics
import subprocess
import sys
import time
from pathlib import Path

_ENGINES = {".npz": "numba", ".tflite": "ai_edge_litert.interpreter", ".onnx": "onnxruntime"}
_STOCK = """import pathlib, sys; from benchmarks.stock_loops import ROUTES
path = pathlib.Path(sys.argv[1]); print(ROUTES[path.suffix](path, sys.argv[2]).generate(1))"""
# ru_maxrss would count the memory of the process that started this one.
_PEAK = """import atexit, sys
peak = lambda: open("/proc/self/status").read().split("VmHWM:")[1].split()[0]
atexit.register(lambda: print(peak(), file=sys.stderr))
"""
_OURS = "import runpy; runpy.run_module('runtime', run_name='__main__')"


def _run(program: str, *arguments: object) -> tuple[float, float, float]:
    """Seconds to the first byte of output, seconds to the end, and peak MB."""
    command = [sys.executable, "-c", _PEAK + program, *map(str, arguments)]
    environment = os.environ | {"PYTHONUNBUFFERED": "1"}
    begin = time.perf_counter()
    with subprocess.Popen(command, stdout=-1, stderr=-1, env=environment) as process:
        os.read(process.stdout.fileno(), 1)
        first = time.perf_counter() - begin
        _, log = process.communicate()
    if process.returncode:
        raise RuntimeError(log.decode())
    return first, time.perf_counter() - begin, int(log.split()[-1]) / 1000


def cold_start(path: Path, stock_characters: str | None) -> dict[str, float]:
    ours = stock_characters is None
    arguments = (
        (_OURS, "generate", path, "--length=1") if ours else (_STOCK, path, stock_characters)
    )
    firsts, _, peaks = zip(*(_run(*arguments) for _ in range(3)), strict=True)
    engine_alone = _run(f"import numpy, {_ENGINES[path.suffix]}")[2]
    return {
        "first character, s": statistics.median(firsts),
        "MB above the engine alone": max(peaks) - engine_alone,
    }


def long_commands(path: Path, text: Path, length: int) -> dict[str, float]:
    """The commands on a text of `length` characters, start-up included."""
    short = _run(_OURS, "generate", path, "--length=2000")[2]
    _, generating, generating_peak = _run(_OURS, "generate", path, f"--length={length}")
    _, scoring, scoring_peak = _run(_OURS, "score", path, text)
    return {
        "generate, µs": generating / length * 1e6,
        "score, µs": scoring / length * 1e6,
        "MB above generating 2,000": max(generating_peak, scoring_peak) - short,
    }
