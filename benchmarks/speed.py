"""Our files beside the stock routes: one run, the same threads, interleaved, medians.

python -m benchmarks.speed CHECKPOINT                      every file and every feature
python -m benchmarks.speed CHECKPOINT --student SMALL.pt   a smaller model's files as well
python -m benchmarks.speed CHECKPOINT --routes "native int8" --features generate score
"""

import argparse
import json
import os
import statistics
import time
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from itertools import product
from pathlib import Path

os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")

from benchmarks import processes, report
from benchmarks.features import FEATURES, Job, our_jobs, stock_jobs
from benchmarks.limits import limit_jobs
from benchmarks.models import OURS, SHAPES, STOCK, build_files, checkpoint_of
from benchmarks.stock_check import StockCheck
from benchmarks.stock_loops import BLOCK, Stock
from runtime import Generator
from runtime.cli.console import notice
from train.checkpoint import Checkpoint

Jobs = dict[str, dict[str, Job]]  # by row, then by feature

_TIMES = "one thread, µs"
_NATIVE = "native int8"


def microseconds(job: Job) -> float:
    call, units = job
    begin = time.perf_counter()
    call()
    if time.perf_counter() - begin < 0.005:
        begin = time.perf_counter()  # that one only brought the weights into the cache
        call()
    return (time.perf_counter() - begin) / units * 1e6


class Benchmark:
    """One model's files. No stock route is timed before its logits are checked."""

    def __init__(self, name: str, given: argparse.Namespace) -> None:
        self._given = given
        path = checkpoint_of(name, given.checkpoint, given.folder)
        self._files = build_files(path, given.routes, given.folder)
        if name == "default" and given.student:
            student = build_files(given.student, given.routes, given.folder)
            self._files |= {f"student {route}": file for route, file in student.items()}
        self._files |= build_files(path, STOCK, given.folder)
        self._native = build_files(path, [_NATIVE], given.folder)[_NATIVE][0]

        writer = Generator(self._native)
        self._manifest = writer.manifest
        # The slow models get shorter texts, which changes no time a character.
        length = given.length or (2000 if self._native.stat().st_size < 1e6 else 200)
        self._text = writer.generate(length=length, seed=7)
        check = StockCheck(
            Checkpoint.load(path).weights, self._manifest.alphabet.encode(self._text)
        )
        for route in STOCK:
            stock = Stock(self._files[route][0], self._manifest)
            share = check.require(route, stock, route.split()[-1])
            notice(f"{route}: the logits' error is {share:.0%} of what is allowed")

    def times(self) -> report.Table:
        def load() -> Jobs:
            return {route: self._load(route, 1) for route in self._files} | limit_jobs(self._native)

        return self._medians(load, self._given.features)

    def second_thread(self) -> report.Table:
        """One route at a time: an engine's idle threads spin, and would slow the next."""

        def gains(route: str) -> dict[str, float]:
            pair = self._medians(
                lambda: {"one": self._load(route, 1), "two": self._load(route, 2)},
                report.MAIN_FEATURES,
            )
            return {feature: one / pair["two"][feature] for feature, one in pair["one"].items()}

        return {route: gains(route) for route in self._files if route.endswith("int8")}

    def processes(self) -> report.Table:
        layers, runs = len(self._manifest.widths), self._given.loads
        return {
            route: {
                "kB": path.stat().st_size / 1000,
                "export, s": seconds,
                **processes.cold_start(path, layers if route in STOCK else None, runs),
            }
            for route, (path, seconds) in self._files.items()
        }

    def long_commands(self, length: int) -> report.Table:
        text = self._given.folder / "long.txt"
        text.write_text((self._text * (length // len(self._text) + 1))[:length], "utf-8")
        return {
            route: processes.long_commands(path, text, length)
            for route, (path, _) in self._files.items()
            if route not in STOCK
        }

    def _load(self, route: str, threads: int) -> dict[str, Job]:
        """The route's jobs, after each has run once on a short text."""
        path = self._files[route][0]
        if route in STOCK:
            jobs_on = partial(stock_jobs, Stock(path, self._manifest, threads))
        else:
            jobs_on = partial(our_jobs, Generator(path, threads=threads))
        for call, _ in jobs_on(self._text[:BLOCK]).values():
            call()
        return jobs_on(self._text)

    def _medians(self, load: Callable[[], Jobs], features: list[str]) -> report.Table:
        """µs a unit. The rows take turns, so that a noisy moment hits all alike.

        Where a file's weights land in physical memory moves its time, so each is loaded anew.
        """
        samples: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
        for rows in [load() for _ in range(self._given.loads)]:
            for feature, _, row in product(features, range(self._given.rounds), rows):
                if feature in rows[row]:
                    samples[row][feature].append(microseconds(rows[row][feature]))
        return {
            row: {feature: statistics.median(times) for feature, times in samples[row].items()}
            for row in rows
            if row in samples
        }


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("checkpoint", type=Path, help="a trained model of the default shape")
    add("--student", type=Path, help="also time this model, against the first one's stock routes")
    add("--models", nargs="+", choices=SHAPES, default=["default"])
    add("--routes", nargs="+", choices=OURS, default=list(OURS), help="every stock route is added")
    add("--features", nargs="+", choices=FEATURES, default=FEATURES)
    add("--length", type=int, help="of the texts (default: 2000, or 200 for a large model)")
    add("--loads", type=int, default=3, help="of each file (default: %(default)s)")
    add("--rounds", type=int, default=2, help="on each load (default: %(default)s)")
    add("--second-thread", action="store_true", help="also measure what a second thread gains")
    add("--processes", action="store_true", help="also measure cold starts and memory")
    add("--long", type=int, metavar="LENGTH", help="also run the commands on a text this long")
    add(
        "--folder",
        type=Path,
        default=Path("build/benchmarks"),
        help="keeps each model's files between runs (default: %(default)s)",
    )
    add("--plot", type=Path, help="draw the default model's times")
    given = parser.parse_args()
    if given.length is not None and given.length < 64:
        parser.error("--length must be 64 or more, since feed_many takes 64 of the characters")
    if given.plot and not set(report.MAIN_FEATURES) <= set(given.features):
        parser.error(f"--plot needs the features {', '.join(report.MAIN_FEATURES)}")
    return given


def main() -> None:
    given = parse_arguments()
    given.folder.mkdir(parents=True, exist_ok=True)
    for name in given.models:
        benchmark = Benchmark(name, given)
        tables = {_TIMES: benchmark.times()}
        if given.second_thread:
            tables["times as fast on two threads"] = benchmark.second_thread()
        if given.processes:
            tables["processes"] = benchmark.processes()
        if given.long:
            tables[f"commands on {given.long:,} characters"] = benchmark.long_commands(given.long)
        (given.folder / f"{name}.json").write_text(json.dumps(tables))
        for title, rows in tables.items():
            legend = f"{report.LEGEND}\n\n" if title == _TIMES else ""
            print(f"\n### {name}: {title}\n\n{legend}{report.markdown(rows, bool(legend))}")
        if name == "default" and given.plot:
            report.plot(tables[_TIMES], given.plot)


if __name__ == "__main__":
    main()
