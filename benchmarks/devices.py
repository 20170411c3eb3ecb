"""Print the table of docs/devices.md: export for each target, then try the file with its tool.

Run from the project's root, after `make test-devices` has installed the tools:

    python -m benchmarks.devices ckpt.pt held-out.txt
"""

import json
import subprocess
import sys
import tempfile
from argparse import ArgumentParser
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from benchmarks.chromium import chromium, served
from benchmarks.micro_engine import MicroEngine
from benchmarks.provider_rules import refused
from export.parity import LENGTH
from export.samples import read_sample
from export.targets.micro.vela import Npu, compile_for
from export.verify.verdict import judge
from runtime import Generator
from runtime.cli.timing import time_generation
from train.checkpoint import Checkpoint

PROJECT = Path(__file__).resolve().parents[1]

_SCORE_IN_BROWSER = """async ([address, tokens]) => {
  const { Model } = await import("./model.js");
  const model = await Model.load(new Uint8Array(await (await fetch(address)).arrayBuffer()));
  let [state, loss, written] = [await model.advance(model.start, tokens[0]), 0, 0];
  for (const token of tokens.slice(1)) {
    loss -= state.logProbs[token];
    state = await model.advance(state, token);
  }
  const begin = performance.now();
  while (written < 2000) for await (const _ of model.stream(model.start, 500, 1)) written++;
  return [loss / (tokens.length - 1), (1000 * (performance.now() - begin)) / written];
}"""


@dataclass(frozen=True)
class Result:
    size: int
    loss_change: float
    time: str
    evidence: str


@dataclass(frozen=True)
class Trial:
    """An exported file. Each way of trying it raises if the file fails."""

    checkpoint: Path
    text: Path
    length: int
    model: Path

    @property
    def size(self) -> int:
        return self.model.stat().st_size

    def losses(self, generator: Generator) -> tuple[float, float]:
        """The loss, and its change from the float model's."""
        files, text = [(self.model.name, generator)], read_sample(self.text, None)
        (verdict,) = judge(Checkpoint.load(self.checkpoint), files, text, self.length)
        if verdict.failures or verdict.long_run is None:
            raise SystemExit(f"{self.model.name}: {verdict.failures}")
        return verdict.long_run.loss, verdict.long_run.loss_change

    def on_host(self, evidence: str) -> Result:
        generator = Generator(self.model)
        time = f"{time_generation(generator):.0f} µs on the host"
        return Result(self.size, self.losses(generator)[1], time, evidence)


def _output(*command: str | Path) -> str:
    return subprocess.check_output(command, text=True)


def on_arm(trial: Trial) -> Result:
    _output(PROJECT / "tests/devices/aarch64.sh", "-m", "runtime", "check", trial.model)
    return trial.on_host("**emulated**: known answers on a Cortex-A76; loss on the host")


def on_gpu(trial: Trial) -> Result:
    python = PROJECT / "tests/devices/software_gpu.sh"
    options = f"--text={trial.text}", f"--length={trial.length}", "--device=gpu", "--json"
    report = _output(python, "-m", "export.parity", trial.checkpoint, trial.model, *options)
    (verdict,) = json.loads(report)["files"]
    evidence = f"**emulated**: software GPU, {verdict['engine']}"
    return Result(trial.size, verdict["long_run"]["loss_change"], "not measured", evidence)


def by_rules(target: str, trial: Trial) -> Result:
    if ops := refused(trial.model, target):
        raise SystemExit(f"{target} would leave {', '.join(ops)} on the CPU")
    return trial.on_host(
        "**not tried** on a phone: every node meets the rules in the provider's source; "
        "loss on the host"
    )


def in_browser(trial: Trial) -> Result:
    site, generator = trial.model.parent, Generator(trial.model)
    for source in (PROJECT / "examples/browser").iterdir():
        (site / source.name).symlink_to(source)
    text = generator.normalize(read_sample(trial.text, None))[: trial.length + 1]
    tokens = generator.manifest.alphabet.encode(text).tolist()
    with served(site) as address, chromium() as browser:
        page = browser.new_page()
        page.goto(address)
        loss, time = page.evaluate(_SCORE_IN_BROWSER, [trial.model.name, tokens])
    host_loss, host_change = trial.losses(generator)
    change = loss - (host_loss - host_change)
    return Result(trial.size, change, f"{time:.0f} µs", "**run**: Chromium, WebAssembly")


def on_micro(trial: Trial) -> Result:
    _, change = trial.losses(Generator.from_engine(MicroEngine(trial.model)))
    return Result(trial.size, change, "not measured", "**emulated**: TFLite Micro's host build")


def by_vela(npu: str, trial: Trial) -> Result:
    compiled = compile_for(Npu(npu), trial.model.read_bytes())
    return Result(
        len(compiled.content),
        trial.losses(Generator(trial.model))[1],
        f"{compiled.seconds * 1e6:,.0f} µs, Vela's estimate",
        "**compiled only**: all ops on the NPU; loss of Vela's input, on the host",
    )


# target, format and further options, how it is tried
ROWS: list[tuple[str, str, Callable[[Trial], Result]]] = [
    *(("mobile-cpu", form, on_arm) for form in ("tflite", "onnx", "native")),
    *(("gpu", form, on_gpu) for form in ("tflite", "onnx")),
    *((target, "onnx", partial(by_rules, target)) for target in ("nnapi", "coreml")),
    *(("web", form, in_browser) for form in ("tflite", "onnx")),
    *(("micro", form, on_micro) for form in ("tflite", "tflite --activations int16")),
    *(
        ("ethos-u", f"tflite --accelerator {npu}", partial(by_vela, npu))
        for npu in ("ethos-u55-128", "ethos-u65-256", "ethos-u85-256")
    ),
]


def main() -> None:
    parser = ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("checkpoint", type=Path)
    parser.add_argument("text", type=Path, help="held-out text")
    parser.add_argument("--length", type=int, default=LENGTH, help="(default: %(default)s)")
    parser.add_argument("--targets", nargs="+", choices=sorted({row[0] for row in ROWS}))
    given = parser.parse_args()

    print("| target | command | size | loss | time a character | status |\n" + "|---" * 6 + "|")
    for target, command, try_file in ROWS:
        if given.targets and target not in given.targets:
            continue
        form, *options = *command.split(), "--target", target
        with tempfile.TemporaryDirectory() as folder:
            model = Path(folder, "step." + form.replace("native", "npz"))
            _output(sys.executable, "-m", f"export.{form}", given.checkpoint, "-o", model, *options)
            result = try_file(Trial(given.checkpoint, given.text, given.length, model))
        cells = [
            f"`{target}`",
            f"`charlstm export {form} ckpt.pt {' '.join(options)}`",
            f"{result.size / 1000:,.0f} kB",
            f"{round(result.loss_change, 4) + 0:+.4f}",
            result.time,
            result.evidence,
        ]
        print("| " + " | ".join(cells) + " |", flush=True)


if __name__ == "__main__":
    main()
