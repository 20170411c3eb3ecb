"""examples/browser in Chromium, served on this machine."""

import shutil
import sys
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import numpy as np
import pytest

from runtime.model.alphabet import Alphabet
from runtime.model.weights import Layer, Weights
from train.checkpoint import Checkpoint

pytestmark = pytest.mark.devices

ROOT = Path(__file__).parents[2]

# (suffix, precision, activations, target)
WEB = [(".onnx", None, None, "web"), (".tflite", None, None, "web")]
OTHERS = [(".onnx",), (".onnx", "int4"), (".tflite", "float32", None, "web")]


class Handler(SimpleHTTPRequestHandler):
    def log_message(self, *_):
        pass


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """A folder with the example in it, and its address."""
    folder = tmp_path_factory.mktemp("site")
    for source in (ROOT / "examples" / "browser").iterdir():
        (folder / source.name).symlink_to(source)
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=folder)) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield folder, f"http://127.0.0.1:{server.server_port}/"
        server.shutdown()


@pytest.fixture(scope="module")
def tab():
    sys.path.append(str(ROOT / ".tools" / "playwright"))
    from playwright.sync_api import sync_playwright

    chromium = shutil.which("chromium")
    assert chromium, "run tests/examples/install.sh"
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium).new_page()


@pytest.fixture(scope="module")
def requests(tab):
    addresses = []
    tab.on("request", lambda request: addresses.append(request.url))
    return addresses


@pytest.fixture
def page(tab, site, requests):
    """The page, which must fetch from its own site alone. Kept open, since engines load slowly."""
    _, address = site
    if tab.url != address:
        tab.goto(address)
    yield tab
    assert [url for url in requests if not url.startswith((address, f"blob:{address}"))] == []


def settle(page):
    page.wait_for_function("document.body.ariaBusy === 'false'", polling=5)
    return page.text_content("#status")


def choose(page, content, name):
    page.set_input_files("#file", {"name": name, "mimeType": "", "buffer": content})
    return settle(page)


def write(page, prompt, length, temperature=0):
    for field, value in {"prompt": prompt, "length": length, "temperature": temperature}.items():
        page.fill(f"#{field}", str(value))
    page.press("#length", "Enter")
    settle(page)
    return page.text_content("#written")


def suggestions(page):
    return page.locator("#suggestions b").all_text_contents()


def check_vectors(page, path, vectors):
    assert "characters" in choose(page, path.read_bytes(), path.name)
    for vector in vectors(path):
        page.fill("#prompt", vector.prompt)
        settle(page)
        assert suggestions(page) == [suffix for suffix, _ in vector.completions], vector.name
        assert write(page, vector.prompt, vector.length) == vector.greedy, vector.name


@pytest.mark.parametrize("recipe", WEB, ids=lambda recipe: recipe[0])
def test_text_and_suggestions_are_pythons(page, checkpoint, exported, vectors, recipe):
    check_vectors(page, exported(checkpoint, *recipe), vectors)


@pytest.mark.parametrize("recipe", OTHERS, ids=str)
def test_the_other_precisions_run_too(page, trained, exported, vectors, recipe):
    check_vectors(page, exported(trained, *recipe), vectors)


def test_typing_deleting_and_taking_a_suggestion(page, trained, exported, vectors):
    path = exported(trained, *WEB[0])
    vector = next(vector for vector in vectors(path) if vector.name == "plain")
    choose(page, path.read_bytes(), path.name)
    page.fill("#prompt", "")
    page.keyboard.type(vector.prompt[:-1] + "xy")
    for key in ("Backspace", "Backspace", vector.prompt[-1]):
        page.keyboard.press(key)
    settle(page)
    assert suggestions(page) == [suffix for suffix, _ in vector.completions]
    page.click("#suggestions button >> nth=1")
    assert page.input_value("#prompt") == f"{vector.prompt}{vector.completions[1][0]} "


def test_a_temperature_gives_different_texts(page, trained, exported):
    choose(page, exported(trained, *WEB[0]).read_bytes(), "model.onnx")
    first, second = (write(page, "The ", 60, temperature=1) for _ in range(2))
    assert first != second and len(first) == len(second) == 60


def test_markup_stays_text(page, exported, tmp_path):
    """In the file's name, in the prompt, and in what a model made for the purpose writes."""
    markup = "<img/src=x>"
    alphabet = Alphabet.of(markup)
    size = len(alphabet)
    same, none = np.eye(size, dtype=np.float32), np.zeros((size, size), np.float32)
    gates_open = np.repeat(np.float32([9, -9, 9, 0]), size)  # h is the last character alone
    layer = Layer(np.vstack([none, none, none, same]), np.vstack([none] * 4), gates_open)
    follows = none.copy()
    follows[alphabet.encode(markup + "\n"), alphabet.encode("\n" + markup)] = 20
    Checkpoint(Weights(None, (layer,), follows, none[0]), alphabet).save(tmp_path / "markup.pt")

    content = exported(tmp_path / "markup.pt", ".onnx").read_bytes()
    assert "<img src=x>.onnx" in choose(page, content, "<img src=x>.onnx")
    prompt = "</textarea><img src=x onerror=\"document.title='run'\">&lt;\n"
    assert write(page, prompt, len(markup)) == markup
    assert page.text_content("#echo") == prompt
    assert page.locator("img").count() == 0 and page.title() == "charlstm"


def test_a_dropped_file_loads(page, untrained, exported):
    drop = """(bytes) => {
        const dataTransfer = new DataTransfer();
        dataTransfer.items.add(new File([Uint8Array.from(bytes)], "dropped.tflite"));
        document.body.dispatchEvent(new DragEvent("drop", {dataTransfer, bubbles: true}));
    }"""
    page.evaluate(drop, list(exported(untrained(), *WEB[1]).read_bytes()))
    assert settle(page) == "dropped.tflite · 30 characters · LSTM 16 + 16 · int8 · LiteRT"


def test_a_bad_file_is_named_and_the_last_model_stays(page, untrained, exported):
    good = exported(untrained(), ".onnx").read_bytes()
    choose(page, good, "good.onnx")
    expected = write(page, "abc", 10)
    row = Checkpoint.load(untrained()).weights.output.tobytes()
    for content, message in [
        (b"hello", "no charlstm manifest"),
        (good[:-20], "no charlstm manifest"),
        (good[100:], "Cannot run bad.onnx"),
        (good.replace(row, bytes(len(row))), "known answers"),
        (good.replace(b'"version":1', b'"version":2'), "format version 2"),
        (exported(untrained(), ".tflite").read_bytes(), "--target web"),
        (exported(untrained(), ".tflite", "int8", "int8", "gpu").read_bytes(), "--target web"),
    ]:
        assert message in choose(page, content, "bad.onnx")
    assert write(page, "abc", 10) == expected


def test_the_address_names_a_model_on_the_same_site_only(page, site, untrained, exported):
    folder, address = site
    shutil.copy(exported(untrained(), *WEB[1]), folder / "model.tflite")
    elsewhere = address.replace("127.0.0.1", "localhost")  # this same server, as another origin
    for model, message in [
        ("model.tflite", "30 characters"),
        ("absent.onnx", "404"),
        (f"{elsewhere}model.tflite", "another site"),
    ]:
        page.goto(f"{address}?model={model}")
        assert message in settle(page)
