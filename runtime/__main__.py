"""The arguments of `python -m runtime`."""

from argparse import ArgumentParser
from collections.abc import Callable
from typing import Any

from runtime.cli import commands
from runtime.cli.commands import unescape
from runtime.cli.console import Arguments, command, typed
from runtime.decode import completion
from runtime.decode.options import GenerationOptions
from runtime.engines import ENGINES
from runtime.generator import DEFAULT_LENGTH, Generator
from runtime.keyboard.layouts import DEFAULT_LAYOUT, LAYOUTS

Add = Callable[..., Any]


def _generate(add: Add) -> None:
    add("--prompt", type=typed, default="", help="the text to go on from")
    add("--length", type=int, default=DEFAULT_LENGTH, help="characters (default: %(default)s)")
    add("--count", type=int, default=1, help="how many texts, or items of a model of lines")
    add("--temperature", type=float, help=f"0 is greedy (default: {GenerationOptions.temperature})")
    add("--seed", type=int, help="fixes the text")
    add("--top-k", type=int, help="keep the K likeliest characters")
    add("--top-p", type=float, help="keep the likeliest characters that add up to P")
    add("--min-p", type=float, help="drop characters less than P times as likely as the best")
    add("--repetition-penalty", type=float, help="divides the odds of recent characters")
    add(
        "--repetition-window",
        type=int,
        help=f"how recent (default: {GenerationOptions.repetition_window})",
    )
    add("--allowed", type=unescape, help=r"write only these characters; \n is a line break")
    add("--banned", type=unescape, help="never write these characters")
    add("--stop", type=unescape, action="append", help="end before this text; may be repeated")
    add("--no-prompt", dest="echo", action="store_false", help="print only what is generated")


def _complete(add: Add) -> None:
    add("--prompt", type=typed, default="", help="the text typed so far")
    add("-n", "--count", dest="n", type=int, default=3, help="suggestions (default: 3)")
    add("--boundary", type=unescape, help="characters that end a suffix (default: a word's end)")
    add("--max-length", type=int, default=completion.MAX_LENGTH, help="(default: %(default)s)")
    add("--beam", type=int, default=completion.BEAM, help="prefixes kept (default: %(default)s)")


def _suggest(add: Add) -> None:
    add("--prompt", type=typed, default="", help="the text before the caret")
    add("-n", "--count", dest="n", type=int, default=3, help="suggestions (default: 3)")
    add("--words", metavar="FILE", help="a word list (default: any word may be suggested)")
    add("--blocked", metavar="FILE", default=(), help="a list of words never to suggest")
    add("--layout", choices=LAYOUTS, default=DEFAULT_LAYOUT, help="(default: %(default)s)")
    add("--correct", action="store_true", help="print only the word that a space would commit")


def _score(add: Add) -> None:
    add("file", nargs="?", help="a text file of any size (default: standard input)")
    add("--text", type=typed, help="score this text, not a file")
    add("--prompt", type=typed, default="", help="text that comes before, and is not scored")
    add("--lines", action="store_true", help="score each line alone, with its line break")
    add("--per-character", action="store_true", help="also list each character's score")
    add("--encoding", help="of the file (default: UTF-8)")


def _bench(add: Add) -> None:
    add("--seconds", type=float, default=1, help="for each feature (default: 1)")


_COMMANDS: dict[str, tuple[str, Callable[[Add], None] | None]] = {
    "generate": ("write text", _generate),
    "complete": ("suggest how a word ends", _complete),
    "suggest": ("complete or correct a word, as a keyboard", _suggest),
    "score": ("measure how likely a text is", _score),
    "check": ("replay the file's known answers on this device", None),
    "bench": ("time the file on this device", _bench),
    "info": ("describe the file and the engine that runs it", None),
}


def _parser() -> ArgumentParser:
    parser = ArgumentParser(prog="charlstm runtime", description="Run an exported model.")
    subparsers = parser.add_subparsers(dest="command", required=True)
    for name, (summary, add_own) in _COMMANDS.items():
        add = subparsers.add_parser(name, help=summary, description=summary).add_argument
        add("model", help="an .onnx, .tflite or .npz file")
        if add_own:
            add_own(add)
        add("--json", action="store_true", help="print JSON")
        add("--threads", type=int, default=1, help="(default: 1)")
        add("--device", help="an accelerator, a provider or a delegate library (default: cpu)")
        add("--engine", choices=ENGINES, help="(default: the fastest that runs the file)")
    return parser


@command
def main(arguments: Arguments) -> int | None:
    given = _parser().parse_args(arguments)
    generator = Generator(
        given.model, threads=given.threads, device=given.device, engine=given.engine
    )
    status: int | None = getattr(commands, given.command)(generator, given)
    return status


if __name__ == "__main__":
    raise SystemExit(main(None))
