"""The JavaScript module, in Node."""

import json
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

from runtime import Generator
from runtime.model.alphabet import Alphabet
from train.checkpoint import Checkpoint

pytestmark = pytest.mark.skipif(not shutil.which("node"), reason="needs Node")

HERE = Path(__file__).parent
TOOLS = HERE.parents[2] / ".tools/javascript/node_modules/.bin"


def run_node(folder, body, given=None, name="charlstm"):
    """What `body` returns. `failure(f)` gives the message of the CharLSTMError that f throws."""
    program = f"""
        import {{ readFileSync }} from "node:fs";
        import {{ CharLSTMError, load }} from "{(folder / f"{name}.mjs").as_uri()}";
        import {{ transcript }} from "{(HERE / "driver.mjs").as_uri()}";
        const given = JSON.parse(readFileSync(0, "utf8")), model = await load();
        const failure = async (f) => {{
            try {{ await f(); return "no error"; }}
            catch (e) {{ if (e instanceof CharLSTMError) return e.message; throw e; }}
        }};
        console.log(JSON.stringify(await (async () => {{ {body} }})()));"""
    command = ["node", "--input-type=module", "--eval", program]
    return json.loads(subprocess.check_output(command, input=json.dumps(given).encode()))


@pytest.fixture(scope="module")
def english(case_of, library):
    case = case_of("default")
    return case.generator, library(case.model, "wasm")


def test_it_gives_the_native_engines_bits(case, library):
    found = run_node(library(case.model, "wasm"), "return transcript(model, given)", case.text)
    assert found == case.transcript


def test_options_mean_what_they_do_in_python(case, library):
    g, random = case.generator, np.random.default_rng(0)
    known = g.vocabulary[:-1]

    def some(count):
        return [known[token] for token in random.permutation(len(known))[:count]]

    requests = []
    for seed in range(25):
        free = g.generate(case.text, 60, seed=seed, stop=())
        stops = [free[at : at + random.integers(1, 4)] for at in random.integers(0, 60, 3)]
        options = {"temperature": 1.5, "topK": 5, "topP": 0.8, "minP": 0.2, "allowed": some(6)}
        options |= {"banned": "".join(some(2))}
        options = {name: value for name, value in options.items() if random.random() < 0.2}
        requests.append(options | {"seed": seed, "stop": [None, stops[0], stops, stops][seed % 4]})
    searches = [{"n": 5, "beam": 2}, {"maxLength": 2}, {"boundary": some(3), "maxLength": 6}]
    body = """const [text, requests, searches] = given;
        return [
            requests.map((options) => model.generate(text, { length: 60, ...options })),
            requests.map(({ stop, ...rest }) =>
                [...model.stream(text, { length: 60, ...rest })].join("")),
            searches.map((options) => model.complete(text, options).map(Object.values)),
            [...model.score(text, { state: model.feed(model.start(), text) })],
            model.vocabulary,
        ];"""
    found = run_node(library(case.model, "wasm"), body, [case.text, requests, searches])

    def snake(options):
        return {"".join(f"_{c.lower()}" if c < "a" else c for c in k): options[k] for k in options}

    assert found == [
        [g.generate(case.text, 60, **snake(options)) for options in requests],
        [g.generate(case.text, 60, **snake(options | {"stop": None})) for options in requests],
        [list(map(list, g.complete(case.text, **snake(options)))) for options in searches],
        g.score(case.text, state=g.feed(g.start(), case.text)).tolist(),
        list(g.vocabulary),
    ]


def test_any_pieces_of_a_text_give_the_state_of_the_whole(case_of, library):
    case = case_of("unequal")
    texts = ["\ufeffe\u0301a\r\nb😀e\u0323\u0301\u1100\u1161\u11a8", "a" * 1100 + "e\u0301\r\n😀"]
    body = """return given.map((text) => {
        const all = [...text], cuts = [...all.keys()].slice(-14);
        const halves = cuts.map((at) => [all.slice(0, at).join(""), "", all.slice(at).join("")]);
        const feed = (state, piece) => model.feed(state, piece);
        const states = [all, ...halves].map((pieces) => pieces.reduce(feed, model.start()));
        return [...new Set(states.map((state) => Buffer.from(state.toBytes()).toString("hex")))];
    });"""
    g = case.generator
    expected = [[g.feed(g.start(), text).to_bytes().hex()] for text in texts]
    assert run_node(library(case.model, "wasm"), body, texts) == expected


def test_states_never_change_and_come_from_python(english):
    g, folder = english
    fed = g.feed(g.start(), "To be")
    body = """const state = model.restore(Buffer.from("00" + given, "hex").subarray(1));
        const again = await load();
        model.generate("x", { state }), model.step(state, 3), model.feed(state, "y");
        state.logProbs.fill(0), state.toBytes().fill(0);
        return [[...state.logProbs], again.generate("", { state, temperature: 0 })];"""
    found = run_node(folder, body, fed.to_bytes().hex())
    assert found == [fed.log_probs.tolist(), g.generate("To be", temperature=0)]


def test_without_a_seed_texts_differ(english):
    first, second = run_node(english[1], "return [model.generate(), model.generate()]")
    assert first != second and len(first) == len(second) == 500


def test_long_texts_work_and_memory_is_used_again(case_of, library):
    case = case_of("lines")
    body = """const instantiate = WebAssembly.instantiate;
        let made;
        WebAssembly.instantiate = async (bytes) => (made = await instantiate(bytes));
        const own = await load(), text = given.repeat(30000);
        const work = () => {
            for (let turn = 0; turn < 300; turn++) own.restore(own.start().toBytes());
            const scores = own.score(text);
            const written = own.generate("", { length: 100000, stop: [] });
            own.complete("a", { n: 50 });
            const { byteLength } = made.instance.exports.memory.buffer;
            return [scores.length, scores.at(-1), written.length, byteLength];
        };
        return [work(), work()];"""
    first, second = run_node(library(case.model, "wasm"), body, case.text)
    scores = case.generator.score(case.text * 30000)
    assert first == second and first[:3] == [len(scores), scores[-1], 100000]


REFUSALS = {
    "model.generate('', 200)": "options is 200",
    "model.generate('', {top_k: 3})": "no option top_k",
    "model.generate('', {length: -1})": "length is -1",
    "model.generate('', {length: 2 ** 32 + 5})": "length is 4294967301",
    "model.generate('', {length: '5'})": 'length is "5"',
    "model.generate('', {temperature: NaN})": "temperature is NaN",
    "model.generate('', {topK: 0})": "topK is 0",
    "model.generate('', {topP: 0})": "topP is 0",
    "model.generate('', {minP: 2})": "minP is 2",
    "model.generate('', {seed: 2n ** 64n})": "seed is 18446744073709551616",
    "model.generate('', {seed: 0.5})": "seed is 0.5",
    "model.generate('', {stop: ''})": "at least one character",
    "model.generate('', {stop: 7})": "stop is 7",
    "model.generate('', {banned: ['word']})": "one character",
    "model.generate('', {banned: '\\0a'})": "U+0000",
    "model.generate('', {allowed: '一'})": "no character that this model can write",
    "model.generate('', {allowed: '\\ud800'})": "lone surrogate",
    "model.stream('', {temperature: -1})": "temperature is -1",
    "model.generate('ab\\udc00')": "lone surrogate) at index 2",
    "model.score('\\ud83d')": "lone surrogate",
    "model.score()": "the text is undefined",
    "model.score('a' + '\\u0301\\u0323'.repeat(1e5))": "combining marks",
    "model.generate({length: 5})": "must be a string",
    "model.complete('', {n: 0})": "n is 0",
    "model.complete('', {beam: 65536, maxLength: 4096})": "MB of memory",
    "model.complete('', {boundary: '一'})": "no character",
    "model.step(model.start(), model.vocabulary.length)": "the token is",
    "model.feed({}, 'a')": "the state is a value of type Object",
    "model.feed(null, 'a')": "the state is null",
    "model.restore('text')": "toBytes()",
    "model.restore(model.start().toBytes().subarray(1))": "cut short or damaged",
    "model.restore(other.start().toBytes())": "another model",
    "model.generate('', {state: other.start()})": "another model",
    "load('absent.wasm')": "cannot load absent.wasm",
    "load(new Uint8Array(9))": "damaged",
    "load(given + '/charlstm.wasm')": "does not belong",
    "load(7)": "the source is 7",
}


def test_bad_input_gets_a_clear_error_and_harms_nothing(english, case_of, library):
    calls = ", ".join(f"await failure(() => {call})" for call in REFUSALS)
    body = f"""const other = await (await import(given + "/charlstm.mjs")).load();
        return [{calls}, model.selfTest()];"""
    *messages, works = run_node(english[1], body, str(library(case_of("lines").model, "wasm")))
    for (call, expected), message in zip(REFUSALS.items(), messages, strict=True):
        assert expected in message, call
    assert works


def test_a_named_library_loads_from_a_path_a_url_or_bytes(untrained, exported, library, tmp_path):
    """Its model also has no unknown character and no normalization, as a converted one may."""
    loaded = Checkpoint.load(untrained(characters="abe\u0301"))
    alphabet = Alphabet(loaded.alphabet.characters, nfc=False)
    Checkpoint(loaded.weights, alphabet).save(tmp_path / "model.pt")
    model = exported(tmp_path / "model.pt", ".npz")
    folder = library(model, "wasm", "Pet_names")
    body = """const bytes = readFileSync(given), url = new URL("file://" + given);
        const sources = [given, url, url.href, bytes, new Uint8Array(bytes).buffer];
        const models = await Promise.all(sources.map((source) => load(source)));
        const scores = models.map((each) => [...each.score("e\\u0301")]);
        return [scores, await failure(() => model.score("aжb"))];"""
    scores, message = run_node(folder, body, str(folder / "Pet_names.wasm"), "Pet_names")
    assert scores == [Generator(model).score("e\u0301").tolist()] * 5
    assert 'does not know: "ж"' in message
    for file in ("index.html", "Pet_names.mjs", "Pet_names.d.mts"):
        assert "charlstm." not in (folder / file).read_text("utf-8")


@pytest.mark.devices
def test_the_declarations_describe_the_module(english, tmp_path):
    shutil.copytree(english[1], tmp_path, dirs_exist_ok=True)
    shutil.copy(HERE / "typed.mts", tmp_path)
    options = ["--strict", "--module", "nodenext", "--target", "es2022"]
    subprocess.run([TOOLS / "tsc", *options, "typed.mts"], cwd=tmp_path, check=True)
    subprocess.run(["node", "typed.mjs"], cwd=tmp_path, check=True)
