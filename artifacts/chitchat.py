"""The Chit-Chat Challenge's messages as sentences, split by sender.

The data is PyPI's chitchat-dataset 0.9.0, which must be installed.
"""

import json
import re
import zlib
from collections import defaultdict
from collections.abc import Iterator
from importlib import resources
from pathlib import Path

# Shares of a hundred, by a hash of the sender. The rest is for training.
TEST_SHARE, TUNING_SHARE = 5, 4
# A sender who wrote more characters is always trained on, or that one voice would fill a test.
MOST_HELD_OUT = 100_000

_ADDRESS = re.compile(r"\S*(?:://|www\.|@|\.com\b)\S*")
_SENTENCE_END = re.compile(r"[.!?\n]+")
_WORD = re.compile(r"[^\W_]+(?:'[^\W_]+)*")
# A quarter of these lack their apostrophe, and a keyboard must not learn that. Those that are
# words without it, such as "its" and "well", stay as they were written.
_CONTRACTION = re.compile(
    r"\b(?:(?:do|does|did|ca|could|wo|would|should|is|are|was|were|has|have|had|ai)n(?=t\b)"
    r"|(?:that|what|how|there|here|where|who|he|she)(?=s\b)|i(?=m\b)|(?:you|they)(?=re\b)"
    r"|(?:i|you|we|they|would|could|should)(?=ve\b)|(?:you|they|it|that)(?=(?:ll|d)\b))",
    re.IGNORECASE,
)

Senders = dict[str, list[str]]  # each one's sentences, in the order in which they were sent


def sentences(message: str) -> Iterator[str]:
    """Words and single spaces, with their capitals, and without links or mail addresses."""
    for sentence in _SENTENCE_END.split(_ADDRESS.sub("\n", message.replace("’", "'"))):
        if words := _WORD.findall(sentence):
            yield _CONTRACTION.sub(r"\g<0>'", " ".join(words))


def for_model(sentence: str) -> str:
    """Lower case, with U+FFFD for digits, so that the model cannot learn anybody's number."""
    return re.sub(r"[^a-z' ]", "\ufffd", sentence.lower())


def split(dataset: Path | None = None) -> dict[str, Senders]:
    """The senders for "training", "tuning" and "test", from a dataset.json or the package's."""
    chats = json.loads(
        (dataset or resources.files("chitchat_dataset") / "dataset.json").read_bytes()
    )
    messages = [m for chat in chats.values() for turn in chat["messages"] for m in turn]
    written: Senders = defaultdict(list)
    for message in sorted(messages, key=lambda message: message["timestamp"]):
        written[message["sender"]] += sentences(message["text"])
    parts: dict[str, Senders] = {"training": {}, "tuning": {}, "test": {}}
    for sender, own in written.items():
        lot = zlib.crc32(sender.encode()) % 100
        name = "test" if lot < TEST_SHARE else "tuning" if lot >= 100 - TUNING_SHARE else "training"
        parts[name if sum(map(len, own)) <= MOST_HELD_OUT else "training"][sender] = own
    return parts
