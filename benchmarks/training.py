"""Our trainer beside char-rnn's Adam recipe, on the same text and threads, in one run.

python benchmarks/training.py race CORPUS --loss 1.52      seconds until each reaches a loss
python benchmarks/training.py versus CORPUS --minutes 1    the peer gets three times as long
python benchmarks/training.py windows CORPUS CKPT          loss as nanoGPT measures it
"""

import argparse
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import torch
from training_peer import adam_recipe

from runtime.cli.console import notice, show, table
from runtime.files import read_text
from runtime.model.alphabet import Alphabet, normalize
from train import train
from train.checkpoint import Checkpoint
from train.data.splitting import training_length
from train.network.model import CharLSTM
from train.network.window import WindowLoss
from train.run.hardware import cpu_has_bf16
from train.run.validation import ValidationSet

PEER_SECONDS_BETWEEN_SCORES = 5
FIRST_BUDGET_SECONDS = 24
BUDGET_GROWTH = 1.1
NANOGPT_WINDOW = 256

Result = tuple[float, float]  # seconds, and held-out loss


def split(path: str) -> tuple[str, str]:
    """Published losses are on a corpus's last tenth, as other projects' are."""
    text = normalize(read_text(path))
    cut = training_length(len(text), 0.1)
    return text[:cut], text[cut:]


@contextmanager
def split_files(path: str) -> Iterator[tuple[Path, Path]]:
    with tempfile.TemporaryDirectory() as folder:
        files = Path(folder, "training.txt"), Path(folder, "held-out.txt")
        for file, text in zip(files, split(path), strict=True):
            file.write_bytes(text.encode())
        yield files


def peer_results(path: str, limit: float, pause: float) -> Iterator[Result]:
    training, held_out = split(path)
    alphabet = Alphabet.of(training + held_out)
    judge = ValidationSet(held_out, alphabet, len(held_out))
    for seconds, checkpoint in adam_recipe(training, alphabet, pause):
        loss = judge.loss(WindowLoss(CharLSTM(checkpoint.weights)))
        notice(f"Adam: {loss:.4f} after {seconds:.0f} s")
        yield seconds, loss
        if seconds >= limit:
            return


def our_result(path: str, seconds: float, bf16: bool) -> Result:
    """A whole run from nothing. Its seconds include reading the text and all validation."""
    with split_files(path) as (corpus, held_out):
        run = train(
            corpus, val_text=held_out, minutes=seconds / 60, bf16=bf16, device="cpu", quiet=True
        ).training
    notice(f"ours: {run['loss']:.4f} after {run['seconds']:.0f} s")
    return run["seconds"], run["loss"]


def our_results(path: str, seconds: float, limit: float, bf16: bool) -> Iterator[Result]:
    # Our schedule depends on the budget, so each larger budget is a new run.
    while True:
        yield our_result(path, seconds, bf16)
        if (seconds := seconds * BUDGET_GROWTH) > limit:
            return


def first_to_reach(results: Iterator[Result], target: float) -> Result:
    """The first result at the target; failing that, the last."""
    for result in results:
        if result[1] <= target:
            break
    return result


def precisions() -> dict[str, bool]:
    return ({"ours, bf16": True} if cpu_has_bf16() else {}) | {"ours, float32": False}


def race(path: str, target: float, limit: float) -> None:
    results: dict[str, Result] = {}
    first = min(FIRST_BUDGET_SECONDS, limit)
    for name, bf16 in precisions().items():
        results[name] = first_to_reach(our_results(path, first, limit, bf16), target)
        first = results[name][0]  # float32 is no faster
    pause = min(PEER_SECONDS_BETWEEN_SCORES, limit)
    peer = results["Adam"] = first_to_reach(peer_results(path, limit, pause), target)
    rows = [["recipe", "seconds", "held-out loss", f"sooner at {target}"]]
    for name, (seconds, loss) in results.items():
        ratio = f"{'' if peer[1] <= target else 'over '}{peer[0] / seconds:.1f}x"
        rows.append([name, f"{seconds:.0f}", f"{loss:.4f}", ratio if loss <= target else "never"])
    show(table(rows))


def versus(path: str, seconds: float) -> None:
    results = {name: our_result(path, seconds, bf16) for name, bf16 in precisions().items()}
    peer = list(peer_results(path, 3 * seconds, seconds / 2))
    results["Adam, its best"] = peer[-1][0], min(loss for _, loss in peer)
    rows = [[name, f"{spent:.0f}", f"{loss:.4f}"] for name, (spent, loss) in results.items()]
    show(table([["recipe", "seconds", "held-out loss"], *rows]))


@torch.no_grad()
def windows(path: str, checkpoint: Checkpoint) -> None:
    """Each window starts from a zero state, so its first characters have little context."""
    held_out = split(path)[1]
    model = CharLSTM(checkpoint.weights)
    tokens = torch.from_numpy(checkpoint.alphabet.encode(held_out)).long()
    cut = tokens.unfold(0, NANOGPT_WINDOW + 1, NANOGPT_WINDOW).T
    logits = model(cut[:-1])[0]
    windowed = torch.nn.functional.cross_entropy(logits.flatten(0, 1), cut[1:].flatten())
    stateful = ValidationSet(held_out, checkpoint.alphabet, len(held_out)).loss(WindowLoss(model))
    show(
        table(
            [["stateful", f"{stateful:.4f}"], [f"windows of {NANOGPT_WINDOW}", f"{windowed:.4f}"]]
        )
    )


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    modes = parser.add_subparsers(dest="mode", required=True)
    parsers = {name: modes.add_parser(name) for name in ("race", "versus", "windows")}
    for mode in parsers.values():
        mode.add_argument("corpus")
    parsers["race"].add_argument("--loss", type=float, default=1.52)
    parsers["race"].add_argument("--minutes", type=float, default=15, help="then each gives up")
    parsers["versus"].add_argument("--minutes", type=float, default=1, help="our budget")
    parsers["windows"].add_argument("checkpoint")
    given = parser.parse_args()
    if given.mode == "race":
        race(given.corpus, given.loss, given.minutes * 60)
    elif given.mode == "versus":
        versus(given.corpus, given.minutes * 60)
    else:
        windows(given.corpus, Checkpoint.load(given.checkpoint))


if __name__ == "__main__":
    main()
