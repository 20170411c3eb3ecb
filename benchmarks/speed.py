"""Our files beside the stock routes: one run, the same threads, interleaved, medians.

python -m benchmarks.speed CHECKPOINT [--models default 1x64 3x768 5387] [--long] [--plot FILE]
"""

import argparse
import json
import os
import statistics
import time
from collections.abc import Callable
from pathlib import Path

os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")

from benchmarks import processes, report
from benchmarks.features import Job, our_jobs, stock_jobs
from benchmarks.limits import limit_jobs
from benchmarks.models import SHAPES, STOCK, build_files, checkpoint_of
from runtime import Generator

_LONG = 2_000_000


def interleaved(jobs: dict[str, Job], rounds: int) -> dict[str, float]:
    """Median µs a unit. Each round runs every job, so a noisy moment hits all alike."""
    times: dict[str, list[float]] = {name: [] for name in jobs}
    for _ in range(rounds + 1):
        for name, (call, units) in jobs.items():
            begin = time.perf_counter()
            call()
            if time.perf_counter() - begin < 0.005:
                begin = time.perf_counter()  # that one only brought the weights into the cache
                call()
            times[name].append((time.perf_counter() - begin) / units * 1e6)
    return {name: statistics.median(own[1:]) for name, own in times.items()}


def measure(name: str, given: argparse.Namespace) -> dict[str, report.Table]:
    files = build_files(checkpoint_of(name, given.checkpoint, given.folder), given.folder)
    native = files["native int8"][0]
    writer = Generator(native)
    # The slow models get shorter texts, which changes no time a character.
    text = writer.generate(length=2000 if native.stat().st_size < 1e6 else 200, seed=7)

    def jobs_of(route: str, threads: int) -> dict[str, Job]:
        if route in STOCK:
            return stock_jobs(files[route][0], writer.manifest, text, threads)
        return our_jobs(files[route][0], text, threads)

    def table(load: Callable[[], dict[str, dict[str, Job]]], features: list[str]) -> report.Table:
        """Where a file's weights land in physical memory moves its time, so each loads anew."""
        loads = [load() for _ in range(given.loads)]
        rows: report.Table = {route: {} for route in loads[0]}
        for feature in features:
            medians = [
                interleaved(
                    {r: own[feature] for r, own in jobs.items() if feature in own}, given.rounds
                )
                for jobs in loads
            ]
            for route in medians[0]:
                rows[route][feature] = statistics.median(found[route] for found in medians)
        return rows

    def gain_from_second_thread(route: str) -> dict[str, float]:
        """One route at a time: an engine's idle threads spin, and would slow the next."""
        features = ["generate", "score", "64 texts"]
        pair = table(lambda: {"one": jobs_of(route, 1), "two": jobs_of(route, 2)}, features)
        return {feature: pair["one"][feature] / pair["two"][feature] for feature in features}

    features = list(jobs_of("stock LiteRT int8", 1))
    times = table(lambda: {r: jobs_of(r, 1) for r in files} | limit_jobs(native), features)
    tables = {
        "one thread, µs": times,
        "times as fast as the peer": report.against_peers(times),
        "times as fast on two threads": {
            route: gain_from_second_thread(route) for route in files if route.endswith("int8")
        },
    }
    if name == "default":
        characters = "".join(writer.vocabulary)
        tables["processes"] = {
            route: {
                "kB": path.stat().st_size / 1000,
                "export, s": seconds,
                **processes.cold_start(path, characters if route in STOCK else None),
            }
            for route, (path, seconds) in files.items()
        }
    if name == "default" and given.long:
        (long_text := given.folder / "long.txt").write_text(text * (_LONG // len(text)), "utf-8")
        tables[f"commands on {_LONG:,} characters"] = {
            route: processes.long_commands(files[route][0], long_text, _LONG)
            for route in given.long
        }
    return tables


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("checkpoint", type=Path, help="a trained model of the default shape")
    add("--models", nargs="+", choices=SHAPES, default=["default"])
    add("--loads", type=int, default=5, help="of each file")
    add("--rounds", type=int, default=3, help="on each load")
    add("--long", nargs="+", metavar="ROUTE", help="also run these routes' commands on a long text")
    add("--folder", type=Path, default=Path("build/benchmarks"), help="keeps the files built")
    add("--plot", type=Path, help="draw the default model's times")
    given = parser.parse_args()
    given.folder.mkdir(parents=True, exist_ok=True)
    for name in given.models:
        tables = measure(name, given)
        (given.folder / f"{name}.json").write_text(json.dumps(tables))
        for title, rows in tables.items():
            print(f"\n### {name}: {title}\n\n{report.markdown(rows)}", flush=True)
        if name == "default" and given.plot:
            report.plot(tables["one thread, µs"], given.plot)


if __name__ == "__main__":
    main()
