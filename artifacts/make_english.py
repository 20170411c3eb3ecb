"""Rebuilds english.pt and english.words. Run from the repository's root:

    pip install chitchat-dataset==0.9.0
    python -m artifacts.make_english WORK_FOLDER

The checkpoint in that folder can be resumed, so running this again goes on from where it stopped.
"""

from argparse import ArgumentParser
from collections import Counter
from pathlib import Path

from artifacts import chitchat
from export.native import export_native
from runtime import Generator
from runtime.keyboard.word_list import MIN_COUNT, common_words
from train import train
from train.checkpoint import Checkpoint
from train.words.phrases import choose_phrases

HERE = Path(__file__).parent
EPOCHS = 3.3
# Of the int4 file and the word list together, with room for the manifest to grow.
MOST_BYTES = 1_098_000


def make_model(parts: dict[str, chitchat.Senders], folder: Path) -> None:
    for name in ("training", "tuning"):
        lines = (chitchat.for_model(sentence) for own in parts[name].values() for sentence in own)
        (folder / f"{name}.txt").write_text("".join(f"{line}\n" for line in lines), "utf-8")
    path = folder / "english.pt"
    shape = {} if path.exists() else {"hidden": (336, 336), "embedding": 32, "lines": True}
    options = {"val_text": folder / "tuning.txt", "epochs": EPOCHS, "resume": path.exists()}
    full = train(folder / "training.txt", path, **shape, **options)
    Checkpoint(full.weights, full.alphabet).save(HERE / "english.pt")


def make_words(senders: chitchat.Senders, model: Path) -> None:
    """As `charlstm words --model`, but a word needs two senders, since one's may be private."""
    users = Counter(word for own in senders.values() for word in {*" ".join(own).lower().split()})
    sentences = [sentence.split() for own in senders.values() for sentence in own]
    words = [word for word in common_words(sentences, 2) if users[word.lower()] > 1]
    room = MOST_BYTES - model.stat().st_size - sum(len(word.encode()) + 1 for word in words)
    lines = words + choose_phrases(Generator(model), sentences, words, room, MIN_COUNT)
    (HERE / "english.words").write_bytes("".join(f"{line}\n" for line in lines).encode())


def main() -> None:
    parser = ArgumentParser("python -m artifacts.make_english", description=__doc__)
    parser.add_argument("folder", type=Path, help="for the texts and the training's checkpoint")
    parser.add_argument("--words-only", action="store_true", help="keep english.pt")
    given, parts = parser.parse_args(), chitchat.split()
    given.folder.mkdir(parents=True, exist_ok=True)
    if not given.words_only:
        make_model(parts, given.folder)
    export_native(HERE / "english.pt", model := given.folder / "english.npz", precision="int4")
    make_words(parts["training"], model)


if __name__ == "__main__":
    main()
