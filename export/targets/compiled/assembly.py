"""A native model to the files of a library: the binaries, and the bindings beside them."""

import re
import tempfile
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import reduce
from importlib import resources
from pathlib import Path
from typing import Any

import numpy as np

from export.targets.compiled.codegen import Region, compile_kernel
from export.targets.compiled.linking import compile_c, link
from export.targets.compiled.operations import Operation, plan_buffers
from export.targets.compiled.platforms import Platform
from export.targets.compiled.states import StateFormat, state_format_fields
from runtime import Generator
from runtime.decode import completion
from runtime.decode.draws import keys_of
from runtime.decode.options import GenerationOptions
from runtime.decode.sampler import Sampler
from runtime.engines.native.keyboard.learning import MOST_STORED_BYTES
from runtime.engines.native.keyboard.lexicon import Lexicon, lexicon_fields
from runtime.engines.native.keyboard.memory import MOST_SUGGESTIONS, plan_memory
from runtime.engines.native.keyboard.operations import WORD_BYTES, KeyboardOperation
from runtime.engines.native.layout import BITS, Model, model_fields, padded, plan_scratch
from runtime.engines.native.search import words_for_each_beam
from runtime.engines.native.statuses import MESSAGES, Status
from runtime.engines.native.text import Vocabulary, vocabulary_fields
from runtime.jit.structs import CACHE_LINE
from runtime.keyboard.word_list import WordList
from runtime.model.packed import Packed
from runtime.model.reference import LogProbs

_SELF_TEST = GenerationOptions(16, temperature=1, top_k=40, top_p=0.95, seed=0xC0FFEE)

Values = dict[str, Any]


def class_name(name: str) -> str:
    """The Java class and the Swift module. A name that the class itself uses would not compile."""
    title = name.title().replace("_", "")
    code = re.sub(r'(?s)/\*.*?\*/|//.*?\n|".*?"', "", _template("Library.java"))
    return f"{title}Model" if re.search(rf"\b{title}\b", code) else title


def _template(name: str) -> str:
    return (resources.files(__package__) / "templates" / name).read_text("utf-8")


def fill(template: str, values: Mapping[str, object]) -> str:
    """A template with its @keys@ filled in, and its symbols renamed. No user's text enters one."""
    text = re.sub(r"@(\w+)@", lambda key: str(values[key[1]]), _template(template))
    name = str(values["name"])
    return re.sub(
        "charlstm_|CHARLSTM_", lambda m: f"{name.upper() if m[0].isupper() else name}_", text
    )


def build_platform(
    generator: Generator, packed: Packed, platform: Platform, name: str, words: WordList | None
) -> tuple[dict[str, bytes], Values]:
    """The binary files by their paths, and the values for the templates."""
    alphabet, size = generator.manifest.alphabet, generator.manifest.state_size
    model = model_fields(packed, alphabet.reset, platform.kernels[0].instructions.tiling)
    vocabulary = vocabulary_fields(alphabet)
    constants, regions = b"", []
    for directory, memory in (
        Model.pack(model),
        Vocabulary.pack(vocabulary),
        StateFormat.pack(state_format_fields(generator.start())),
    ):
        regions.append(Region(directory, len(constants), is_constant=True))
        constants += memory.tobytes()
    scratch_bytes = 0
    for directory, own_bytes in (
        plan_scratch(model, platform.rows, 1),
        plan_buffers(len(alphabet)),
    ):
        regions.append(Region(directory, scratch_bytes, is_constant=False))
        scratch_bytes += own_bytes
    scratch_bytes += 2 * CACHE_LINE  # to align it, and to remember the kernel
    keyboard_bytes = 0
    if words:
        directory, memory = Lexicon.pack(lexicon_fields(alphabet, words))
        regions.append(Region(directory, len(constants), is_constant=True))
        constants += memory.tobytes()
        directory, keyboard_bytes = plan_memory(size, len(alphabet))
        regions.append(Region(directory, 0, is_constant=False))  # each call brings its own

    beam_bytes = [4 * words_for_each_beam(size, padded(len(alphabet)), n) for n in (0, 1)]
    symbols = [f"{name}_kernel{number}" for number in range(len(platform.kernels))]
    operations = [*Operation, *KeyboardOperation]
    values: Values = {
        "name": name,
        "class_name": class_name(name),
        "precision": generator.manifest.precision,
        "vocabulary_size": len(alphabet),
        "state_size": size,
        "state_bytes": 4 * (2 * size + len(alphabet)),
        "nfc": str(alphabet.nfc).lower(),
        "lines": str(alphabet.reset is not None).lower(),
        "normal_form": " in Unicode's NFC" if alphabet.nfc else "",
        "stored_bytes": len(generator.start().to_bytes()),
        "scratch_bytes": scratch_bytes,
        "search_bytes": scratch_bytes + 4 * len(alphabet),
        "beam_bytes": beam_bytes[0],
        "node_bytes": beam_bytes[1] - beam_bytes[0],
        "widest": vocabulary["widest"],
        "code_points_at": regions[1].offset,
        "temperature": GenerationOptions.temperature,
        "max_length": completion.MAX_LENGTH,
        "beam": completion.BEAM,
        "operations": ", ".join(f"{o.name} = {o.value}" for o in operations),
        "keyboard_bytes": keyboard_bytes,
        "word_bytes": WORD_BYTES,
        "most_suggestions": MOST_SUGGESTIONS,
        "learnt_bytes": MOST_STORED_BYTES,
        "statuses": ",\n".join(f"  CHARLSTM_{s.name} = {s.value}" for s in Status),
        "messages": "\n".join(f'    case {s.value}: return "{MESSAGES[s]}";' for s in Status),
        **_dispatch(platform, symbols),
        **_self_test(generator),
    }
    sizes = sorted(set(model["matrices"][:, BITS].tolist()) - {0})
    with tempfile.TemporaryDirectory() as temporary, ThreadPoolExecutor(1) as beside:
        folder, sources = Path(temporary), ["library.c"] + ["jni.c"] * platform.jni
        (folder / "constants.bin").write_bytes(constants)
        (folder / f"{name}.h").write_text(fill("library.h", values), "utf-8")
        for source in sources:
            (folder / source).write_text(fill(source, values), "utf-8")
        compiled = beside.map(lambda source: compile_c(folder, platform, source), sources)
        kernels = [f"kernel{number}.o" for number in range(len(symbols))]
        for file, symbol, kernel in zip(kernels, symbols, platform.kernels, strict=True):
            code = compile_kernel(symbol, platform.triple, kernel, regions, sizes)
            (folder / file).write_bytes(code)
        return link(folder, platform, name, [*compiled, *kernels]), values


def _dispatch(platform: Platform, symbols: Sequence[str]) -> Values:
    """C expressions that choose among the kernels."""
    sets = [kernel.instructions for kernel in platform.kernels]

    def first_where(conditions: Sequence[str], results: Sequence[object]) -> str:
        choices = zip(conditions, results[:-1], strict=False)
        return (
            "".join(f"{condition} ? {result} : " for condition, result in choices)
            + f"{results[-1]}"
        )

    is_chosen = [f"chosen == {number}" for number in range(len(sets))]
    return {
        "kernels": ", ".join(symbols),
        "kernel_count": len(sets),
        "best_kernel": first_where([f"HAS_{s.feature}" for s in sets], range(len(sets))),
        "kernel_by_number": first_where(is_chosen, symbols),
        "kernel_name_by_number": first_where(is_chosen, [f'"{s.name}"' for s in sets]),
    }


def _self_test(generator: Generator) -> Values:
    """A hash of the state that Python's native engine reaches after sampling some characters."""
    engine, options, state = generator.engine, _SELF_TEST, generator.start()
    start = LogProbs(state.log_probs[None]), state.h[None], state.c[None]
    sampler = Sampler(generator.manifest.alphabet, options)
    tokens, _ = engine.generate(start, keys_of(options.seed, [0]), range(options.length), sampler)
    _, (log_probs, h, c) = engine.score(tokens, start, scoring=False)
    content = np.hstack([h, c, log_probs]).tobytes()
    return {
        "test_hash": reduce(lambda total, byte: (31 * total + byte) % 2**32, content, 0),
        **{f"test_{name}": getattr(options, name) for name in ("length", "seed", "top_k", "top_p")},
    }
