"""Runs that are interrupted, resumed, spread over processes, or that go wrong."""

import json
import re
import resource
import shutil
import signal
import subprocess
import sys
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path

import numpy as np
import pytest

from runtime.errors import CharLSTMError, InputError
from train import train
from train.checkpoint import Checkpoint
from train.options import TrainingOptions
from train.recipe import Recipe
from train.run import loop, resuming
from train.run.trainer import Trainer

RELEASED = Path(__file__).parents[2] / "fixtures/0.1.0"


@contextmanager
def after_step(number, action):
    step = Trainer.step

    def watched(trainer, progress):
        loss = step(trainer, progress)
        if trainer.steps == number:
            action(trainer)
        return loss

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Trainer, "step", watched)
        yield


def curve(checkpoint):
    return [{**record, "seconds": 0} for record in checkpoint.training["history"]]


@pytest.mark.parametrize(
    ("number", "lines"), [(signal.SIGINT, False), (signal.SIGTERM, True)], ids=["ctrl-c", "term"]
)
def test_resumed_equals_uninterrupted(train_small, prose_file, tmp_path, number, lines):
    options = {"steps": 90, "layers": 2, "seed": 5, "lines": lines}
    whole = train_small(prose_file, **options)
    assert whole.training["epochs"] > 4  # past the start of dropout, and of a new shuffle
    handler = signal.getsignal(number)
    with after_step(47, lambda _: signal.raise_signal(number)), pytest.raises(KeyboardInterrupt):
        train_small(prose_file, tmp_path / "m.pt", **options)
    assert signal.getsignal(number) is handler
    assert Checkpoint.load(tmp_path / "m.pt").training["steps"] == 47

    resumed = train(prose_file, tmp_path / "m.pt", resume=True, bf16=False, device="cpu")
    assert resumed.model_id == whole.model_id
    assert curve(resumed) == curve(whole)


def test_every_field_of_the_recipe_is_stored():
    recipe = Recipe(**{name: value + 1 for name, value in asdict(Recipe()).items()})
    settings = resuming.new_settings(TrainingOptions(recipe=recipe), None)
    assert resuming.load_recipe(settings["recipe"]) == recipe


def test_a_finished_run_stays_finished_until_its_budget_grows(train_small, prose_file, tmp_path):
    first = train_small(prose_file, tmp_path / "m.pt", steps=10)
    assert train_small(prose_file, tmp_path / "m.pt", resume=True).model_id == first.model_id
    longer = train_small(prose_file, tmp_path / "m.pt", resume=True, steps=40)
    assert longer.training["steps"] == 40
    assert longer.training["loss"] < first.training["loss"]


def test_resuming_refuses_what_would_be_another_run(train_small, prose_file, tmp_path):
    path = tmp_path / "m.pt"
    with pytest.raises(InputError, match="to resume"):
        train_small(prose_file, path, resume=True)
    result = train_small(prose_file, path, steps=2)
    saved = path.read_bytes()
    with pytest.raises(InputError, match=r"--hidden is \(32,\)"):
        train_small(prose_file, path, resume=True, hidden=32)
    prose_file.write_bytes(prose_file.read_bytes().replace(b"the", b"teh", 1))
    with pytest.raises(InputError, match="corpus has changed"):
        train_small(prose_file, path, resume=True, steps=4)
    assert path.read_bytes() == saved
    Checkpoint(result.weights, result.alphabet).save(path)
    with pytest.raises(CharLSTMError, match="--init"):
        train_small(prose_file, path, resume=True)


@pytest.mark.parametrize(
    ("name", "began"),
    [
        ("interrupted.pt", {"hidden": 6, "seed": 3}),
        ("interrupted-fine-tuning.pt", {"init": RELEASED / "checkpoint.pt", "recipe": Recipe()}),
    ],
)
def test_an_interrupted_run_of_the_first_release_ends_as_it_would_have(tmp_path, name, began):
    """That release wrote both runs: 40 steps on one thread in float32, and the first 20 of them."""
    whole = json.loads((RELEASED / "uninterrupted.json").read_text())[name]
    path, corpus = shutil.copy(RELEASED / name, tmp_path), RELEASED / "corpus.txt"
    (plot := tmp_path / "m.png").write_bytes(b"a plot without our mark")
    options = {"resume": True, "bf16": False, "device": "cpu", "plot": plot}
    with (
        after_step(30, lambda _: signal.raise_signal(signal.SIGINT)),
        pytest.raises(KeyboardInterrupt),
    ):
        train(corpus, path, **options)
    resumed = train(corpus, path, **options, **began)
    losses = [[record["step"], record["val_loss"]] for record in resumed.training["history"]]
    np.testing.assert_allclose(losses, whole["val_losses"], atol=1e-3)  # CPUs round differently
    np.testing.assert_allclose(resumed.weights.output_bias, whole["output_bias"], atol=1e-3)
    assert resumed.training["loss"] == pytest.approx(whole["loss"], abs=1e-3)
    assert resumed.training["kept_step"] == min(whole["val_losses"], key=lambda row: row[1])[0]
    assert (tmp_path / "m.1.png").read_bytes() == b"a plot without our mark"


def test_resuming_refuses_every_change_even_to_a_default(train_small, prose_file, tmp_path):
    path, other = tmp_path / "m.pt", train_small(prose_file, steps=1)
    began = {"seed": 1, "lines": True, "val_fraction": 0.2, "recipe": Recipe(momentum=0.9)}
    first = train_small(prose_file, path, steps=2, **began)
    changes = {"seed": 0, "lines": False, "val_fraction": 0.1, "recipe": Recipe(), "init": other}
    for name, value in (changes | {"val_text": prose_file, "column": "text"}).items():
        with pytest.raises(InputError, match=f"this run began .*{name.replace('_', '-')} out"):
            train(prose_file, path, resume=True, **{name: value})
    assert train_small(prose_file, path, resume=True, **began).model_id == first.model_id


def test_a_fine_tuning_resumes_with_its_own_model_and_held_out_text(
    train_small, trained, prose_file, manual, tmp_path
):
    path, val = tmp_path / "m.pt", tmp_path / "val.txt"
    val.write_text(manual[30_000:31_000], "utf-8")
    options = {"init": trained, "val_text": val, "steps": 24, "recipe": Recipe()}
    whole = train(prose_file, **options)
    with (
        after_step(15, lambda _: signal.raise_signal(signal.SIGINT)),
        pytest.raises(KeyboardInterrupt),
    ):
        train(prose_file, path, **options)
    with pytest.raises(InputError, match="--init"):
        train(prose_file, path, resume=True, init=whole)
    assert train(prose_file, path, resume=True).model_id == whole.model_id
    assert train(prose_file, path, resume=True, **options).model_id == whole.model_id
    val.write_text("another text")
    with pytest.raises(InputError, match="held-out text"):
        train(prose_file, path, resume=True)


def test_a_run_saved_inside_its_corpus_folder_resumes(train_small, prose_file, tmp_path, capsys):
    for name in ("other.pt", "m.pt", "m.pt"):
        first = train_small(tmp_path, tmp_path / name, steps=2, plot=tmp_path / "m.svg")
        assert first.model_id == train_small(prose_file, steps=2).model_id
    assert train_small(tmp_path, tmp_path / "m.pt", resume=True, steps=4).training["steps"] == 4
    assert "not text" not in capsys.readouterr().err


def test_the_progress_bar_goes_on_from_where_a_run_stopped(
    train_small, prose_file, tmp_path, capsys, monkeypatch
):
    train_small(prose_file, tmp_path / "m.pt", steps=15)
    seconds = iter(range(0, 10**6, 2))
    monkeypatch.setattr("tqdm.std.time", lambda: next(seconds))
    train_small(prose_file, tmp_path / "m.pt", resume=True, steps=20, quiet=False)
    shown = set(map(int, re.findall(r"(\d+)%\|", capsys.readouterr().err)))
    assert shown == {75, 80, 85, 90, 95, 100}


def test_an_earlier_checkpoint_is_kept_unless_told_otherwise(
    train_small, prose_file, tmp_path, capsys, monkeypatch
):
    monkeypatch.setattr(loop, "_SECONDS_BETWEEN_SAVES", -1)
    ids = [
        train_small(prose_file, tmp_path / "m.pt", steps=2, seed=seed, overwrite=seed == 3).model_id
        for seed in range(4)
    ]
    kept = {path.name: Checkpoint.load(path).model_id for path in tmp_path.glob("*.pt")}
    assert kept == {"m.1.pt": ids[0], "m.2.pt": ids[1], "m.pt": ids[3]}
    assert "m.2.pt" in capsys.readouterr().err


@pytest.mark.parametrize("name", ["output", "embedding", "layers.0.weight_hh_l0"])
@pytest.mark.parametrize("before_a_save", [False, True])
def test_nan_stops_the_run_and_leaves_the_last_good_checkpoint(
    train_small, prose_file, tmp_path, monkeypatch, name, before_a_save
):
    monkeypatch.setattr(loop, "_SECONDS_BETWEEN_SAVES", -1)

    def poison(trainer):
        trainer.model.get_parameter(name).data.fill_(np.nan)
        if not before_a_save:
            monkeypatch.setattr(loop, "_SECONDS_BETWEEN_SAVES", 1000)

    with after_step(5, poison), pytest.raises(CharLSTMError, match="NaN"):
        train_small(prose_file, tmp_path / "m.pt", steps=20)
    resumed = train_small(prose_file, tmp_path / "m.pt", resume=True)
    assert resumed.model_id == train_small(prose_file, steps=20).model_id


def test_a_write_that_fails_halfway_leaves_the_checkpoint(train_small, prose_file, tmp_path):
    train_small(prose_file, tmp_path / "m.pt", steps=2)
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    with pytest.raises(CharLSTMError, match="cannot write"):
        try:
            resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, limits[1]))
            train_small(prose_file, tmp_path / "m.pt", resume=True, steps=4)
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_two_processes_learn_what_one_learns_from_both_their_rows(train_small, prose, tmp_path):
    (tmp_path / "a").write_text(prose * 4, "utf-8")
    launch = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--nproc-per-node=2"]
    launch += ["--local-addr=127.0.0.1", "-m", "train", tmp_path / "a", "-o", tmp_path / "m.pt"]
    options = ["--steps=6", "--hidden=24", "--layers=1", "--no-bf16", "--device=cpu"]
    done = subprocess.run(launch + options, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr
    assert done.stdout.count("Wrote") == 1

    shared = Checkpoint.load(tmp_path / "m.pt")
    recipe = Recipe(rows=2 * Recipe().rows)
    alone = train_small(tmp_path / "a", steps=6, recipe=recipe)
    for name, array in alone.weights.arrays().items():
        np.testing.assert_allclose(shared.weights.arrays()[name], array, atol=2e-3)
    with pytest.raises(InputError, match="2 processes"):
        train_small(tmp_path / "a", tmp_path / "m.pt", resume=True)
