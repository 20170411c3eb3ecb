"""examples/browser in Chromium, served on this machine."""

import pytest

from benchmarks.chromium import PROJECT, chromium, served
from train.checkpoint import Checkpoint

pytestmark = pytest.mark.devices

# (suffix, precision, activations, target)
WEB = [(".onnx", None, None, "web"), (".tflite", None, None, "web")]
OTHERS = [(".onnx",), (".onnx", "int4"), (".tflite", "float32", None, "web")]

GREEDY = """async ([bytes, prompts, length]) => {
    const model = await (await import("./model.js")).Model.load(Uint8Array.fromHex(bytes));
    const texts = [];
    for (const prompt of prompts) {
        let [state, text] = [model.start, ""];
        for (const token of model.encode(prompt)) state = await model.advance(state, token);
        for await (const character of model.stream(state, length, 0)) text += character;
        texts.push(text);
    }
    return texts;
}"""


@pytest.fixture(scope="module")
def page():
    """It must fetch from its own site alone. Kept open, since engines load slowly."""
    with served(PROJECT / "examples/browser") as address, chromium() as browser:
        page, urls = browser.new_page(), []
        page.on("request", lambda request: urls.append(request.url))
        page.goto(address)
        yield page
        assert [url for url in urls if not url.startswith((address, f"blob:{address}"))] == []


def choose(page, content, name):
    page.evaluate("output.textContent = ''")
    page.set_input_files("#file", {"name": name, "mimeType": "", "buffer": content})
    return page.text_content("#output:not(:empty)")


def check_vectors(page, path, vectors):
    prompts, length = [vector.prompt for vector in vectors(path)], vectors(path)[0].length
    found = page.evaluate(GREEDY, [path.read_bytes().hex(), prompts, length])
    assert found == [vector.greedy for vector in vectors(path)]


@pytest.mark.parametrize("recipe", WEB, ids=lambda recipe: recipe[0])
def test_greedy_text_is_pythons(page, checkpoint, exported, vectors, recipe):
    check_vectors(page, exported(checkpoint, *recipe), vectors)


@pytest.mark.parametrize("recipe", OTHERS, ids=str)
def test_the_other_precisions_run_too(page, trained, exported, vectors, recipe):
    check_vectors(page, exported(trained, *recipe), vectors)


def test_the_page_samples_after_a_prompt_that_stays_text(page, trained, exported):
    page.fill("#prompt", prompt := "<img src=x>")
    page.locator("#prompt").blur()
    content = exported(trained, *WEB[0]).read_bytes()
    first, second = (choose(page, content, name) for name in ("a.onnx", "b.onnx"))
    assert first != second and len(first) == len(prompt) + 400
    assert first.startswith(prompt) and page.locator("img").count() == 0


def test_a_bad_file_is_named(page, untrained, exported):
    good = exported(untrained(), ".onnx").read_bytes()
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
