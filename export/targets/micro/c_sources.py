"""A model as a C header and source, for firmware with no file system.

Both hold numbers and fixed names only, so no vocabulary or file name can disturb a compiler.
"""

import re
from collections.abc import Iterable

from export.formats.tflite import arena
from export.formats.tflite.flatbuffer import operator_names, parse
from export.targets.micro.vela import fast_memory_bytes
from runtime.model.manifest import Manifest

MARK = "/* Written by charlstm. The next export replaces this file. */\n"

_HEADER = """\
#ifndef CHARLSTM_MODEL_H
#define CHARLSTM_MODEL_H

#include <stdint.h>

#define CHARLSTM_MODEL_BYTES {model_bytes}
#define CHARLSTM_ARENA_BYTES {arena_bytes} /* for TFLite Micro; align it to 16 bytes */

/* An Ethos-U NPU's dedicated SRAM: a buffer apart from the arena, aligned to 16 bytes, for the
   fast_memory of ethosu_init. 0 where the model needs none. */
#define CHARLSTM_FAST_MEMORY_BYTES {fast_bytes}

/* The methods to call on a MicroMutableOpResolver<CHARLSTM_OP_COUNT>. */
#define CHARLSTM_OP_COUNT {op_count}
#define CHARLSTM_OPS(X) {ops}

/* Inputs: token, h, c. Outputs: logits, h_next, c_next. They share memory in the arena. */
#define CHARLSTM_VOCABULARY_SIZE {vocabulary_size}
#define CHARLSTM_STATE_SIZE {state_size}
typedef {token_type}_t charlstm_token;
typedef {value_type}_t charlstm_value;

/* real = (value - zero point) * scale. A zero state is all zero bytes. */
{grids}

/* -1 where the model has no such token. */
#define CHARLSTM_START_TOKEN ({start}) /* fed to a zero state before any text */
#define CHARLSTM_UNKNOWN_TOKEN ({unknown}) /* read in place of other characters, never written */
#define CHARLSTM_RESET_TOKEN ({reset}) /* the state is zeroed before this token is fed */

/* From a zero state, with no reset, step i on tokens[i] gives logits[i] at the places probes[i]. */
#define CHARLSTM_ANSWER_STEPS {steps}
#define CHARLSTM_ANSWER_PROBES {probes}
#define CHARLSTM_ANSWER_TOLERANCE {tolerance}

#ifdef __cplusplus
extern "C" {{
#endif
{declarations}
#ifdef __cplusplus
}}
#endif

#endif
"""
_ANSWERS = "[CHARLSTM_ANSWER_STEPS][CHARLSTM_ANSWER_PROBES]"
_NUMBERS_A_LINE = 24


def c_sources(content: bytes, manifest: Manifest) -> tuple[str, str]:
    """The header and the source for a .tflite file that has an arena plan."""
    model, alphabet, answers = parse(content), manifest.alphabet, manifest.known_answers
    assert answers
    graph = model.subgraphs[0]
    token, h, c = (graph.tensors[index] for index in graph.inputs)
    grids = {"LOGITS": graph.tensors[graph.outputs[0]], "H": h, "C": c}
    ops = [re.sub("[-_]", "", name.title()) for name in sorted(set(operator_names(model)))]
    arrays = {
        "uint32_t charlstm_code_points[CHARLSTM_VOCABULARY_SIZE]": _braced(
            map(ord, alphabet.characters)
        ),
        "charlstm_token charlstm_answer_tokens[CHARLSTM_ANSWER_STEPS]": _braced(answers.tokens),
        f"charlstm_token charlstm_answer_probes{_ANSWERS}": _rows(answers.probes),
        f"float charlstm_answer_logits{_ANSWERS}": _rows(map(_float, r) for r in answers.logits),
        "uint8_t charlstm_model[CHARLSTM_MODEL_BYTES] __attribute__((aligned(16)))": _braced(
            content
        ),
    }
    special = {"start": alphabet.start, "unknown": alphabet.unknown, "reset": alphabet.reset}
    header = MARK + _HEADER.format(
        model_bytes=len(content),
        arena_bytes=arena.required_bytes(model),
        fast_bytes=fast_memory_bytes(model),
        op_count=len(ops),
        ops=" ".join(f"X(Add{name})" for name in ops),
        vocabulary_size=len(alphabet),
        state_size=manifest.state_size,
        token_type=arena.TYPES[token.type],
        value_type=arena.TYPES[h.type],
        grids="\n".join(
            f"#define CHARLSTM_{name}_SCALE {_float(tensor.quantization.scale[0])}\n"
            f"#define CHARLSTM_{name}_ZERO_POINT ({tensor.quantization.zeroPoint[0]})"
            for name, tensor in grids.items()
        ),
        **{role: -1 if value is None else value for role, value in special.items()},
        steps=len(answers.tokens),
        probes=len(answers.probes[0]),
        tolerance=_float(answers.tolerance),
        declarations="\n".join(f"extern const {array};" for array in arrays),
    )
    # The source repeats the header, since #include cannot spell every file name.
    return header, header + "".join(f"\nconst {name} = {data};\n" for name, data in arrays.items())


def _float(value: float) -> str:
    return f"{value:#.9g}f"


def _braced(values: Iterable[object]) -> str:
    items = list(map(str, values))
    lines = (items[at : at + _NUMBERS_A_LINE] for at in range(0, len(items), _NUMBERS_A_LINE))
    return "{\n" + "".join(f"  {','.join(line)},\n" for line in lines) + "}"


def _rows(rows: Iterable[Iterable[object]]) -> str:
    return "{\n" + "".join(f"  {{{', '.join(map(str, row))}}},\n" for row in rows) + "}"
