"""The host's library, called from C, beside the bare `invoke` of stock LiteRT in int8.

python -m benchmarks.library CHECKPOINT
"""

import argparse
import ctypes
import os
import statistics
import subprocess
import tempfile
from collections import defaultdict
from pathlib import Path

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")

from benchmarks.features import Job, stock_jobs
from benchmarks.models import build_files
from benchmarks.speed import microseconds
from benchmarks.stock_check import StockCheck
from benchmarks.stock_loops import Stock
from export.targets.compiled.package import library_files
from runtime import Generator
from runtime.cli.console import table
from runtime.model.model_file import ModelFile
from train.checkpoint import Checkpoint

_PEER, _NATIVE = "stock LiteRT int8", "native int8"
_FUNCTIONS = ("generate", "top_k", "top_p", "score", "keystroke")


def library_jobs(files: dict[str, bytes], folder: Path, length: int) -> dict[str, Job]:
    """Each load has a file of its own, since its place in physical memory moves its time."""
    folder.mkdir()
    own_name = f"lib{folder.name:0>8}"  # as long as the name that it replaces, which is loaded once
    for path, content in files.items():
        renamed = content.replace(b"libcharlstm.", f"{own_name}.".encode())
        (folder / path.replace("libcharlstm", own_name)).write_bytes(renamed)
    (binary,) = folder.glob(f"{own_name}.*")
    source, program = Path(__file__).with_suffix(".c"), folder / "features.so"
    options = [
        "-O2",
        "-shared",
        "-fPIC",
        f"-DLENGTH={length}",
        f"-I{folder}",
        f"-Wl,-rpath,{folder}",
    ]
    subprocess.run(["cc", *options, source, binary, "-o", program], check=True)
    functions = ctypes.CDLL(str(program))
    jobs = {name: (functions[name], functions[name]()) for name in _FUNCTIONS}
    if failed := [name for name, (_, units) in jobs.items() if units <= 0]:
        raise SystemExit(f"the library fails in {failed}")
    return jobs


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkpoint", type=Path)
    parser.add_argument("--length", type=int, default=2000, help="(default: %(default)s)")
    parser.add_argument("--loads", type=int, default=5, help="(default: %(default)s)")
    parser.add_argument("--rounds", type=int, default=5, help="(default: %(default)s)")
    parser.add_argument("--folder", type=Path, default=Path("build/benchmarks"))
    given = parser.parse_args()

    given.folder.mkdir(parents=True, exist_ok=True)
    paths = build_files(given.checkpoint, [_NATIVE, _PEER], given.folder)
    native = Generator(paths[_NATIVE][0])
    text = native.generate(length=given.length, seed=7)
    check = StockCheck(
        Checkpoint.load(given.checkpoint).weights, native.manifest.alphabet.encode(text)
    )
    check.require(_PEER, Stock(paths[_PEER][0], native.manifest), "int8")

    times = defaultdict(list)
    with tempfile.TemporaryDirectory() as folder:
        file = ModelFile.read(paths[_NATIVE][0])
        files, _ = library_files(file, "host", "charlstm")
        for load in range(given.loads):
            jobs = library_jobs(files, Path(folder, str(load)), given.length)
            jobs[_PEER] = stock_jobs(Stock(paths[_PEER][0], native.manifest), text)["bare call"]
            for _ in range(given.rounds):
                for name, job in jobs.items():
                    times[name].append(microseconds(job))
    medians = {name: statistics.median(own) for name, own in times.items()}
    print(table([["", "µs"], *([name, f"{time:.2f}"] for name, time in medians.items())]))
    print(f"generate is {medians[_PEER] / medians['generate']:.2f} times as fast as the invoke")


if __name__ == "__main__":
    main()
