"""The WebAssembly library and its page, in Chromium."""

import shutil
import subprocess
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pytest

from benchmarks.chromium import PROJECT, Files, chromium, served
from runtime import Generator
from runtime.model.alphabet import Alphabet
from runtime.model.weights import Layer, Weights
from train.checkpoint import Checkpoint

pytestmark = pytest.mark.devices

HERE = Path(__file__).parent
PHONE = {"viewport": {"width": 320, "height": 568}, "is_mobile": True, "has_touch": True}

# Counts the bytes that the page feeds to the library.
COUNT_FEEDS = """const instantiate = WebAssembly.instantiate;
WebAssembly.instantiate = async (bytes) => {
    const { exports } = (await instantiate(bytes)).instance;
    const charlstm_feed = (...given) => (window.fed += given[2], exports.charlstm_feed(...given));
    return { instance: { exports: { ...exports, charlstm_feed } } };
};"""


class UnknownTypes(Files):
    def guess_type(self, path):
        return "text/html" if path.endswith(".html") else "application/octet-stream"


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture
def visit(browser):
    """Opens a folder's page, which must throw nothing and fetch from its own site alone."""
    faults = []
    with ExitStack() as stack:

        def page_of(folder, handler=Files, **device):
            address = stack.enter_context(served(folder, handler))
            page = stack.enter_context(browser.new_context(**device)).new_page()
            own = address, f"blob:{address}"
            page.on("pageerror", faults.append)
            page.on("request", lambda r: r.url.startswith(own) or faults.append(r.url))
            page.add_init_script(COUNT_FEEDS)
            page.goto(address)
            return page

        yield page_of
    assert faults == []


@pytest.fixture(scope="module")
def g(case_of):
    return case_of("default").generator


@pytest.fixture(scope="module")
def folder(case_of, library):
    return library(case_of("default").model, "wasm")


@pytest.fixture
def page(visit, folder):
    page = visit(folder)
    suggestions(page)
    return page


def suggestions(page):
    page.evaluate("new Promise(requestAnimationFrame)")  # after any selectionchange
    page.wait_for_selector("#suggestions[aria-busy=false]")
    return page.locator("#suggestions button").all_text_contents()


def expected(g, before, typed):
    return [typed + suffix for suffix, _ in g.complete(before)]


def enter(page, before, after=""):
    page.fill("#prompt", before + after)
    caret = len(before.encode("utf-16-le")) // 2
    page.locator("#prompt").evaluate("(field, at) => field.setSelectionRange(at, at)", caret)
    return suggestions(page)


def accept(page):
    """The text, with a bar at the caret."""
    page.click("#suggestions button")
    return page.locator("#prompt:focus").evaluate(
        "({ value, selectionEnd: at }) => `${value.slice(0, at)}|${value.slice(at)}`"
    )


def start_writing(page, length, temperature=0):
    page.fill("#length", str(length))
    page.fill("#temperature", str(temperature))
    page.click("#write")


def written(page):
    return page.text_content("#result[aria-busy=false] #written")


def test_a_page_and_a_worker_give_the_native_engines_bits(case, library, visit, tmp_path):
    shutil.copytree(library(case.model, "wasm"), tmp_path, dirs_exist_ok=True)
    shutil.copy(HERE / "driver.mjs", tmp_path)
    (tmp_path / "worker.mjs").write_text(
        """import { load } from "./charlstm.mjs";
        import { transcript } from "./driver.mjs";
        export const run = async (text) => transcript(await load(), text);
        self.onmessage = async ({ data }) => postMessage(await run(data));"""
    )
    both = """async (text) => {
        const worker = new Worker("worker.mjs", { type: "module" });
        const answer = new Promise((resolve) => (worker.onmessage = resolve));
        worker.postMessage(text);
        return [await (await import("./worker.mjs")).run(text), (await answer).data];
    }"""
    assert visit(tmp_path).evaluate(both, case.text) == [case.transcript] * 2


def test_a_bundler_takes_the_wasm_along(folder, g, visit, tmp_path):
    shutil.copytree(folder, tmp_path / "model")
    (tmp_path / "index.html").write_text(
        """<script type="module">import { load } from "./model/charlstm.mjs";
        load().then((model) => document.body.append(model.generate("", { seed: 1 })))</script>"""
    )
    subprocess.run(
        [PROJECT / ".tools/javascript/node_modules/.bin/vite", "build"], cwd=tmp_path, check=True
    )
    assert visit(tmp_path / "dist").text_content("body:not(:empty)") == g.generate(seed=1)


def test_it_runs_on_a_host_that_knows_no_mime_types(folder, g, visit):
    assert suggestions(visit(folder, UnknownTypes)) == expected(g, "", "")


def test_suggestions_follow_typing_deleting_and_the_caret(page, g):
    page.keyboard.type("To be or nxy")
    for key, before, typed in [
        ("Backspace", "To be or nx", "nx"),
        ("Backspace", "To be or n", "n"),
        ("ArrowLeft", "To be or ", ""),
        ("ArrowLeft", "To be or", "or"),
        ("Home", "", ""),
        ("W", "W", "W"),
        ("End", "WTo be or n", "n"),
    ]:
        page.keyboard.press(key)
        assert suggestions(page) == expected(g, before, typed), key
    page.keyboard.press("Control+a")
    assert suggestions(page) == []


def test_any_edits_give_the_suggestions_of_the_text_before_the_caret(page, g):
    random, text = np.random.default_rng(0), g.generate(length=400, seed=0)
    for _ in range(25):
        at, removed, caret = (random.integers(most) for most in (len(text), 9, len(text)))
        text = (
            text[:at]
            + random.choice(["😀" * 40, "😁", "e\u0301" * 40, "the "])
            + text[at + removed :]
        )
        enter(page, text[:caret], text[caret:])
        found = page.locator("#suggestions b").all_text_contents()
        assert found == expected(g, text[:caret], "")


@pytest.mark.parametrize(
    ("before", "typed", "after", "result"),
    [
        ("To be or n", "n", "", "To be or {} |"),
        ("To be or n", "n", " to be", "To be or {} |to be"),
        ("To be or n", "n", "xx to be", "To be or {} |to be"),
        ("To be or n", "n", ", sir", "To be or {}|, sir"),
        ("To be or ", "", "be", "To be or {} |be"),
        ("😀 می\u200cخو\u200d", "می\u200cخو\u200d", "", "😀 {} |"),
        ("中文ab", "ab", "文", "中文{} |文"),
    ],
)
def test_a_word_is_accepted_at_the_caret_and_can_be_undone(page, g, before, typed, after, result):
    words = enter(page, before, after)
    assert words == expected(g, before, typed)
    assert accept(page) == result.format(words[0])
    page.keyboard.press("Control+z")
    assert page.input_value("#prompt") == before + after


def test_the_keyboard_alone_accepts_a_word_as_one_undo_step(page, g):
    page.keyboard.type("my l")
    for key in ("Tab", "Tab", "Enter"):
        page.keyboard.press(key)
    accepted = f"my {expected(g, 'my l', 'l')[1]} "
    for key, text in [("Control+z", "my l"), ("Control+Shift+z", accepted)]:
        page.keyboard.press(key)
        assert page.input_value("#prompt") == text


@pytest.mark.parametrize(
    ("name", "before", "typed"), [("lines", "ab\nc", "c"), ("5387", "一丁", "")]
)
def test_no_space_follows_an_item_or_an_ideograph(case_of, library, visit, name, before, typed):
    case = case_of(name)
    page = visit(library(case.model, "wasm"))
    words = enter(page, before)
    assert words == expected(case.generator, before, typed)
    assert accept(page) == f"{before.removesuffix(typed)}{words[0]}|"
    start_writing(page, 50)
    assert written(page) == (
        case.generator.generate(page.input_value("#prompt"), 50, temperature=0) or " ⏎"
    )


def test_composition_is_left_alone_until_a_word_is_accepted(page, g):
    ime = page.context.new_cdp_session(page)

    def compose(text):
        end = len(text)
        ime.send(
            "Input.imeSetComposition", {"text": text, "selectionStart": end, "selectionEnd": end}
        )

    page.keyboard.type("my ")
    for text in ("n", "ni", "に"):
        compose(text)
        assert page.input_value("#prompt") == f"my {text}"
    ime.send("Input.insertText", {"text": "荷"})
    assert suggestions(page) == expected(g, "my 荷", "")
    compose("lo")  # as a phone's keyboard composes every word
    words = suggestions(page)
    assert words == expected(g, "my 荷lo", "lo")
    assert accept(page) == f"my 荷{words[0]} |"
    compose("a")
    assert page.input_value("#prompt") == f"my 荷{words[0]} a"


def test_a_long_paste_is_read_in_slices_and_then_a_keystroke_reads_little(page, g):
    text = g.generate(length=20_000, seed=0) + " "
    paste = """async (text) => {
        const field = document.getElementById("prompt");
        window.fed = 0;
        field.value = text;
        field.dispatchEvent(new Event("input"));
        await new Promise((resume) => setTimeout(resume));
        return fed;
    }"""
    assert 0 < page.evaluate(paste, text) < len(text) / 4  # other tasks run in between
    page.keyboard.type("k")
    assert suggestions(page) == expected(g, text + "k", "k")
    for key, most in [("i", 1), ("Backspace", 128), ("PageUp", 128), ("x", 1)]:
        page.evaluate("fed = 0")
        page.keyboard.press(key)
        suggestions(page)
        assert page.evaluate("fed") <= most, key


def test_it_writes_pythons_text_or_samples(page, g):
    enter(page, "ROMEO:")
    start_writing(page, 300)
    assert written(page) == g.generate("ROMEO:", 300, temperature=0)
    assert len({start_writing(page, 60, 1) or written(page) for _ in range(2)}) == 2


@pytest.mark.parametrize("way", ["button", "Escape", "typing"])
def test_writing_can_be_stopped(page, way):
    start_writing(page, 100_000, 1)
    page.wait_for_selector("#written:not(:empty)", state="attached")
    if way == "button":
        page.get_by_role("button", name="Stop").click()
    else:
        page.press("#prompt", "a" if way == "typing" else way)
    text = written(page)
    page.wait_for_timeout(100)
    assert written(page) == text and 0 < len(text) < 100_000
    assert page.text_content("#write") == "Write"


@pytest.mark.parametrize("device", [{}, PHONE], ids=["desktop", "phone"])
def test_new_text_and_the_stop_button_are_on_screen(visit, folder, g, device):
    page = visit(folder, **device)
    enter(page, g.generate(length=3000, seed=0) + "x" * 200)
    start_writing(page, 5000, 1)
    written(page)
    in_view = """() => {
        const last = [...written.getClientRects()].at(-1), box = result.getBoundingClientRect();
        const button = document.getElementById("write").getBoundingClientRect();
        const { scrollWidth } = document.documentElement;
        return [box.top <= last.top && last.bottom <= Math.min(box.bottom, innerHeight),
                button.top >= 0 && button.bottom <= innerHeight, scrollWidth];
    }"""
    assert page.evaluate(in_view) == [True, True, page.viewport_size["width"]]


def test_markup_stays_text_and_an_unknown_character_is_named(exported, library, visit, tmp_path):
    """The model is made to write the markup, and has no unknown character."""
    markup = "<img/src=x>"
    alphabet = Alphabet(tuple("\n" + markup), start=0)
    size = len(alphabet)
    same, none = np.eye(size, dtype=np.float32), np.zeros((size, size), np.float32)
    gates_open = np.repeat(np.float32([9, -9, 9, 0]), size)  # h is the last character alone
    layer = Layer(np.vstack([none, none, none, same]), np.vstack([none] * 4), gates_open)
    follows = 20 * np.roll(same, 1, 0)
    Checkpoint(Weights(None, (layer,), follows, none[0]), alphabet).save(tmp_path / "markup.pt")
    model = exported(tmp_path / "markup.pt", ".npz")
    page = visit(library(model, "wasm", "tags"))

    assert enter(page, "<ж") == []
    assert 'does not know: "ж"' in page.get_by_role("alert").text_content()
    assert enter(page, markup + "\n") == expected(Generator(model), markup + "\n", "")
    assert page.get_by_role("alert").text_content() == ""
    start_writing(page, len(markup))
    assert written(page) == markup and page.text_content("#echo") == markup + "\n"
    assert page.locator("img").count() == 0


@pytest.mark.parametrize(
    ("file", "damage", "message"),
    [
        ("charlstm.wasm", None, "Cannot load charlstm.wasm: the server answers 404"),
        ("charlstm.mjs", None, "Cannot load charlstm.mjs. Check that it is beside this page"),
        ("charlstm.wasm", lambda content: content[:5000], "the file is damaged"),
        ("charlstm.wasm", lambda c: c[:400_000] + bytes(9000) + c[409_000:], "wrong answers"),
    ],
    ids=["no wasm", "no module", "cut short", "other weights"],
)
def test_a_failure_is_explained(folder, visit, tmp_path, file, damage, message):
    shutil.copytree(folder, tmp_path, dirs_exist_ok=True, ignore=shutil.ignore_patterns(file))
    if damage:
        (tmp_path / file).write_bytes(damage((folder / file).read_bytes()))
    page = visit(tmp_path)
    assert message in page.text_content("#error:has-text('.')")
    assert page.is_disabled("#prompt")


def test_opened_from_disk_it_says_how_to_serve_it(browser, folder):
    with browser.new_page() as page:
        page.goto((folder / "index.html").as_uri())
        assert "python -m http.server" in page.text_content("#error:has-text('.')")
