"""What shows only in a whole process: the wait for the first character, and peak memory."""

import os
import statistics
import subprocess
import sys
import time
from pathlib import Path

_ENGINES = {".npz": "numba", ".tflite": "ai_edge_litert.interpreter", ".onnx": "onnxruntime"}
# It samples for itself, since importing our sampler would add to its wait.
_STOCK = """import pathlib, random, sys, numpy; from benchmarks.stock_engines import STOCK_FILES
path = pathlib.Path(sys.argv[1]); step = STOCK_FILES[path.suffix](path, int(sys.argv[2])).buffers(1)
step.invoke(); odds = numpy.exp(step.logits[0]).cumsum()
print(odds.searchsorted(random.random() * odds[-1]))"""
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


def cold_start(path: Path, stock_layers: int | None, runs: int) -> dict[str, float]:
    """`stock_layers` is None for our own files."""
    ours = stock_layers is None
    arguments = (_OURS, "generate", path, "--length=1") if ours else (_STOCK, path, stock_layers)
    firsts, _, peaks = zip(*(_run(*arguments) for _ in range(runs)), strict=True)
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
