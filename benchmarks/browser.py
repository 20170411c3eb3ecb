"""Time the WebAssembly library in Chromium, beside LiteRT.js and onnxruntime-web, all in int8.

Run from the project's root, after `make test-devices` has installed the tools:

    python -m benchmarks.browser

Each figure is the median of rounds in which the engines take turns.
- generate: the library samples and returns text; the stock engines only step.
- first character: from the engine's first request to its first result, with an empty cache.
- keystroke: from the input event until three completions are in the page, averaged over a
  sentence. The stock engines run in the page of release 0.1.0, which git supplies.
"""

import subprocess
import tempfile
from argparse import ArgumentParser
from collections import defaultdict
from pathlib import Path
from statistics import fmean, median
from typing import Any

from benchmarks.chromium import PROJECT, chromium, served
from benchmarks.report import Table, markdown
from export.library import export_library
from export.onnx import export_onnx
from export.tflite import export_tflite
from runtime import Generator

_RELEASE = "6b3accc"
_RELEASED_FILES = ("index.html", "style.css", "page.js", "model.js", "engines.js")
_SENTENCE = "My lord, the messenger who came this morning says that your brother will not return."
_PAGES = {
    "library": "library/",
    "LiteRT.js": "?model=model.tflite",
    "onnxruntime-web": "?model=model.onnx",
}

_LOAD = """async ([engine, shape]) => {
  const { loaders } = await import("./browser_loops.js");
  const begin = performance.now();
  window.run = await loaders[engine](shape);
  await run(1);
  return performance.now() - begin;
}"""
_GENERATE = """async (length) => {
  const begin = performance.now();
  await run(length);
  return (1000 * (performance.now() - begin)) / length;
}"""
_WATCH_KEYS = """() => {
  const list = document.getElementById("suggestions");
  let begin;
  window.times = [];
  addEventListener("input", () => (begin = performance.now()), { capture: true });
  new MutationObserver(() => {
    if (begin && list.children.length === 3) times.push(performance.now() - begin), (begin = 0);
  }).observe(list, { childList: true, characterData: true, subtree: true });
}"""


def build_site(checkpoint: Path, site: Path) -> None:
    export_library(checkpoint, site / "library", target="wasm", precision="int8")
    export_onnx(checkpoint, site / "model.onnx", target="web", precision="int8")
    export_tflite(checkpoint, site / "model.tflite", target="web", precision="int8")
    for name in _RELEASED_FILES:
        command = ["git", "show", f"{_RELEASE}:examples/browser/{name}"]
        (site / name).write_bytes(subprocess.check_output(command, cwd=PROJECT))
    (site / "node_modules").symlink_to(PROJECT / "examples/browser/node_modules")
    (site / "browser_loops.js").symlink_to(Path(__file__).with_name("browser_loops.js").resolve())


def time_keystrokes(page: Any, address: str, sentence: str) -> float:
    page.goto(address)
    page.wait_for_selector("#suggestions button >> nth=2")
    page.evaluate(_WATCH_KEYS)
    for count, key in enumerate(sentence, 1):
        page.keyboard.type(key)
        page.wait_for_function(f"times.length === {count}", polling=20)
    return fmean(page.evaluate("times"))


def measure(site: Path, rounds: int, length: int, sentence: str) -> Table:
    manifest = Generator(site / "model.onnx").manifest
    shape = {"stateSize": manifest.state_size, "tokens": min(len(manifest.alphabet), 32)}
    samples: dict[str, dict[str, list[float]]] = {engine: defaultdict(list) for engine in _PAGES}
    with served(site) as address, chromium() as browser:
        for _ in range(rounds):
            for engine, own in samples.items():
                with browser.new_context() as context:  # which has its own cache and process
                    page = context.new_page()
                    page.goto(address, wait_until="networkidle")  # for its import map
                    own["first character, ms"].append(page.evaluate(_LOAD, [engine, shape]))
                    page.evaluate(_GENERATE, length)  # until the engine is optimized
                    own["generate, µs a character"].append(page.evaluate(_GENERATE, length))
                    keystroke = time_keystrokes(page, address + _PAGES[engine], sentence)
                    own["keystroke, ms"].append(keystroke)
    table = {engine: {k: median(v) for k, v in own.items()} for engine, own in samples.items()}
    ours, *peers = table.values()
    ratios = {column: min(peer[column] for peer in peers) / ours[column] for column in ours}
    return table | {"the faster stock engine ÷ the library": ratios}


def main() -> None:
    parser = ArgumentParser(description=__doc__.partition("\n")[0])
    add = parser.add_argument
    add("checkpoint", type=Path, nargs="?", default=PROJECT / "artifacts/shakespeare.pt")
    add("--rounds", type=int, default=5, help="(default: %(default)s)")
    add("--length", type=int, default=3000, help="characters generated (default: %(default)s)")
    add("--sentence", default=_SENTENCE, help="what is typed")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        build_site(given.checkpoint, Path(folder))
        print(markdown(measure(Path(folder), given.rounds, given.length, given.sentence)))


if __name__ == "__main__":
    main()
