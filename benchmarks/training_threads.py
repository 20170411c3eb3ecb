"""Steps of the default model in a fixed time, alone or beside one busy process."""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

from runtime.cli.console import show, table
from train.checkpoint import Checkpoint

FROM_PYTHON = """
import sys, torch
torch.ones(1 << 20).sum()  # starts the threads before training can set them up
from train import train
train(sys.argv[1], sys.argv[2], minutes=float(sys.argv[3]), quiet=True)
"""


def steps(way: str, corpus: Path, minutes: float, checkout: Path) -> int:
    with tempfile.TemporaryDirectory() as folder:
        output = Path(folder, "model.pt")
        command = ["-m", "train", str(corpus), f"-o{output}", f"--minutes={minutes}", "--quiet"]
        arguments = {
            "command": command,
            "one-thread": [*command, "--threads=1"],
            "python": ["-c", FROM_PYTHON, str(corpus), str(output), str(minutes)],
        }[way]
        # Python imports from the working folder first.
        subprocess.run([sys.executable, *arguments], cwd=checkout, check=True, capture_output=True)
        return int(Checkpoint.load(output).training["steps"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add, ways = parser.add_argument, ["one-thread", "command", "python"]
    add("corpus", type=Path)
    add("--busy", action="store_true", help="run one busy process meanwhile")
    add("--minutes", type=float, default=0.3, help="of each run")
    add("--ways", nargs="+", choices=ways, default=ways)
    add("--baseline", type=Path, metavar="FOLDER", help="another checkout, to run in turn")
    given = parser.parse_args()
    checkouts = {"steps": Path(__file__).parents[1]}
    if given.baseline:
        checkouts["baseline"] = given.baseline
    rows = [["way", *checkouts]]
    with subprocess.Popen([sys.executable, "-c", f"while {given.busy}: pass"]) as busy:
        try:
            for way in given.ways:
                counts = [
                    steps(way, given.corpus.resolve(), given.minutes, checkout)
                    for checkout in checkouts.values()
                ]
                rows.append([way, *map(str, counts)])
        finally:
            busy.kill()
    show(table(rows))


if __name__ == "__main__":
    main()
