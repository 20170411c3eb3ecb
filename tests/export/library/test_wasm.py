"""The .wasm through its C interface, on wasmtime, which every machine that exports it has."""

import struct

import wasmtime

ROOM = 2**22  # for each buffer: more than any case needs


def test_it_gives_the_native_engines_bits(case, library):
    store = wasmtime.Store()
    module = wasmtime.Module.from_file(store.engine, library(case.model, "wasm") / "charlstm.wasm")
    exports = wasmtime.Instance(store, module, []).exports(store)
    memory, heap = exports["memory"], exports["__heap_base"].value(store)
    memory.grow(store, 6 * ROOM // 2**16)
    state, scratch, text, output, options, found = range(heap, heap + 6 * ROOM, ROOM)

    def call(name, *arguments):
        work = () if name in ("save", "restore") else (scratch, ROOM)
        result = exports[f"charlstm_{name}"](store, state, *arguments, *work)
        assert result >= 0, name
        return result

    def read(size, address=output):
        return bytes(memory.read(store, address, address + size))

    def generate(*fields):
        call("restore", text, memory.write(store, fed, text))
        memory.write(store, struct.pack("<QQfiffIII", *fields), options)
        return read(call("generate", 70, options, output, ROOM))

    size, lines = memory.write(store, case.text.encode(), text), {}
    call("start")
    lines["start"] = read(call("save", output, ROOM))
    call("step", 1, output, ROOM // 4)
    lines["logits"] = read(4 * len(case.generator.vocabulary))
    call("start")
    call("feed", text, size)
    lines["fed"] = fed = read(call("save", output, ROOM))
    call("start")
    lines["scores"] = read(4 * call("score", text, size, output, ROOM // 4))
    lines["greedy"] = generate(*[0] * 9)
    banned = options + 64
    no_stop = banned + memory.write(store, case.text[0].encode(), banned)
    lines["sampled"] = generate(2**63 + 5, 0, 0.9, 20, 0.9, 0.01, 0, banned, no_stop)
    transcript = [f"{name} {content.hex()}".strip() for name, content in lines.items()]

    call("restore", text, len(fed))
    memory.write(store, struct.pack("<4i", 3, 24, 12, 0), options)
    count = call("complete", options, found, output, ROOM)
    for offset, size, score in struct.iter_unpack("<ii4s", read(12 * count, found)):
        transcript.append(f"completion {read(size, output + offset).hex()} {score.hex()}")
    call("self_test")
    assert [*transcript, "self-test passed"] == case.transcript
