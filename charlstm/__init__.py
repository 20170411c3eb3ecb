"""The console script: a table of subcommands, each imported only when it is used."""

import sys
from importlib import import_module

# subcommand: (module, the arguments that it gets first, summary)
_COMMANDS = {
    "train": ("train.__main__", [], "train a model on text"),
    "convert": ("train.convert.__main__", [], "bring a model trained in Keras or PyTorch"),
    "export": ("export.__main__", [], "write the usual set of files and compare them"),
    "export.onnx": ("export.onnx", [], "write an .onnx file"),
    "export.tflite": ("export.tflite", [], "write a .tflite file"),
    "export.native": ("export.native", [], "write an .npz file for the native engine"),
    "export.library": ("export.library", [], "write a library for C, Java, JavaScript or Swift"),
    "parity": ("export.parity", [], "prove that files compute what was trained"),
    "generate": ("runtime.__main__", ["generate"], "write text"),
    "complete": ("runtime.__main__", ["complete"], "suggest how a word ends"),
    "words": ("train.words.__main__", [], "make a keyboard's word list from text"),
    "suggest": ("runtime.__main__", ["suggest"], "complete or correct a word, as a keyboard"),
    "score": ("runtime.__main__", ["score"], "measure how likely a text is"),
    "check": ("runtime.__main__", ["check"], "replay a file's known answers on this device"),
    "bench": ("runtime.__main__", ["bench"], "time a file on this device"),
    "info": ("runtime.__main__", ["info"], "describe a file"),
}
# So that `charlstm X` works wherever `python -m X` does.
_ALIASES = {"train.convert": "convert", "export.parity": "parity"}


def main() -> int:
    words = sys.argv[1:]
    if words[:1] == ["runtime"]:
        words = words[1:]
    if words[:1] == ["--version"]:
        print("charlstm", import_module("importlib.metadata").version("charlstm"))
        return 0
    for length in (2, 1):
        name = ".".join(words[:length])
        if (name := _ALIASES.get(name, name)) in _COMMANDS:
            module, first, _ = _COMMANDS[name]
            return int(import_module(module).main([*first, *words[length:]]))

    asked = words[:1] in (["-h"], ["--help"])
    lines = [f"  {name.replace('.', ' '):15}{row[2]}" for name, row in _COMMANDS.items()]
    if words and not asked:
        print(f"error: {words[0]!r} is not a command", file=sys.stderr)
    print(
        "usage: charlstm COMMAND [--help]\n", *lines, sep="\n", file=None if asked else sys.stderr
    )
    return 0 if asked else 2
