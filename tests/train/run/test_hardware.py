"""Devices, threads and memory."""

import itertools
import os
import subprocess
import sys

import pytest
import torch

from runtime.errors import EngineError, InputError
from train.network import products
from train.options import TrainingOptions
from train.run import hardware, memory, threads
from train.run.trainer import Trainer


def run_command(setup, *arguments):
    code = f"{setup}\nimport runpy; runpy.run_module('train', {{}}, '__main__')"
    command = [sys.executable, "-c", code, *arguments]
    return subprocess.run(command, capture_output=True, text=True, timeout=200)


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a GPU that fails")
def test_a_gpu_that_runs_no_op_is_not_the_default(monkeypatch, capsys):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    with hardware.using_hardware(TrainingOptions()) as chosen:
        assert chosen.device.type == "cpu"
    assert "cuda:0 fails" in capsys.readouterr().err
    for name in ("cuda", "cuda:1"):
        with pytest.raises(EngineError, match=r"fails.*--device cpu"):
            hardware._device(name)


def test_the_default_is_the_first_gpu_that_works_and_mps_only_on_request(monkeypatch):
    monkeypatch.setattr(hardware, "_failure", {"cuda:0": "no kernel image"}.get)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    assert [str(hardware._device(name)) for name in (None, "mps")] == ["cuda:1", "mps"]
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 0)
    assert hardware._device(None).type == "cpu"


@pytest.mark.parametrize(("has_nccl", "backend"), [(True, "nccl"), (False, "gloo")])
def test_gpus_talk_through_gloo_where_there_is_no_nccl(monkeypatch, has_nccl, backend):
    monkeypatch.setattr(torch.distributed, "is_nccl_available", lambda: has_nccl)
    assert hardware._backend(torch.device("cuda")) == backend


def test_training_runs_without_torchs_private_ops(train_small, prose_file, tmp_path):
    setup = "import torch, torch._dynamo; torch.ops.mkldnn = object()\n"
    setup += "del torch.cpu._is_avx512_bf16_supported"
    options = ["--steps=5", "--hidden=24", "--layers=1", "--device=cpu"]
    done = run_command(setup, prose_file, "-o", tmp_path / "m.pt", *options)
    assert done.returncode == 0, done.stderr
    loss = float(done.stdout.rpartition("Held-out loss ")[2].split()[0])
    assert loss == pytest.approx(train_small(prose_file, steps=5).training["loss"], abs=0.01)


@pytest.mark.skipif(not threads.FreeCores.are_known(), reason="needs Linux's counters")
def test_threads_follow_the_cores_that_others_leave(tmp_path, monkeypatch):
    clock = {"wall": 0, "own": 0, "user": 0, "niced": 0}

    def spend(**seconds):
        for name, spent in seconds.items():
            clock[name] += spent
        tick = os.sysconf("SC_CLK_TCK")
        counts = f"{round((clock['user'] + clock['own']) * tick)} {clock['niced'] * tick} 0 9 9"
        # Core 7 is not ours, and the first line is the sum of all.
        (tmp_path / "stat").write_text(f"cpu  {counts}\ncpu0 {counts}\ncpu7 {counts}\nctxt 5\n")

    monkeypatch.setattr(threads, "_CPU_TIMES", tmp_path / "stat")
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: {0, 1, 2, 3})
    monkeypatch.setattr(os, "nice", lambda _: 0)
    monkeypatch.setattr(threads.time, "monotonic", lambda: clock["wall"])
    monkeypatch.setattr(threads.time, "process_time", lambda: clock["own"])
    spend()
    torch.set_num_threads(4)
    cores, chosen = threads.FreeCores(), []
    for load in ({"user": 0.1}, {"user": 0.7}, {"user": 4}, {"niced": 2}):
        spend(wall=1, own=2, **load)
        cores.set_threads()
        chosen.append(torch.get_num_threads())
    assert chosen == [4, 3, 1, 4]


@pytest.mark.skipif(
    not (threads.FreeCores.are_known() and products.SAME_ON_ANY_THREADS), reason="threads are fixed"
)
@pytest.mark.parametrize("bf16", [False, None])
def test_the_seed_fixes_the_model_however_the_threads_vary(
    train_small, prose_file, monkeypatch, bf16
):
    options = {"steps": 3, "hidden": 128, "bf16": bf16}
    alone, taken = train_small(prose_file, **options), []
    counts = itertools.cycle([2, 1, 3])

    def vary(_):
        taken.append(next(counts))
        torch.set_num_threads(taken[-1])

    monkeypatch.setattr(threads.FreeCores, "set_threads", vary)
    assert train_small(prose_file, **options).model_id == alone.model_id
    assert (len(taken), torch.get_num_threads()) == (3, 1)


@pytest.mark.skipif(sys.platform != "linux", reason="others do not enforce the limit")
def test_a_model_past_the_memory_limit_is_refused_before_it_is_made(prose_file, tmp_path):
    setup = "import resource; resource.setrlimit(resource.RLIMIT_AS, (6 << 30, 6 << 30))"
    done = run_command(setup, prose_file, "-o", tmp_path / "m.pt", "--hidden=4096", "--device=cpu")
    assert done.returncode == 1
    assert done.stderr.startswith("error: training this model needs at least")


@pytest.mark.skipif(sys.platform == "win32", reason="it has no such files")
@pytest.mark.parametrize(
    "files",
    [
        {"proc/meminfo": "MemAvailable:  3000 kB\nSwapFree:  1000 kB\n"},
        {
            "proc/self/cgroup": "0::/a/b\n",
            "cgroup/a/b/memory.max": "max\n",
            "cgroup/a/memory.max": "5096000\n",
            "cgroup/a/memory.stat": "anon 1000000\nfile 3000000\n",
        },
        {
            "proc/self/cgroup": "5:cpu:/\n4:memory:/docker/1f\n",
            "cgroup/memory/memory.limit_in_bytes": "4096100\n",
            "cgroup/memory/memory.stat": "total_cache 7\ntotal_rss 100\n",
        },
    ],
    ids=["machine", "cgroup 2", "cgroup 1"],
)
def test_free_memory_is_the_tightest_limit(tmp_path, monkeypatch, files):
    for name, content in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(content)
    monkeypatch.setattr(memory, "_PROC", tmp_path / "proc")
    monkeypatch.setattr(memory, "_CGROUPS", tmp_path / "cgroup")
    assert memory.free_bytes() == 4_096_000


def test_a_failed_allocation_is_our_error(train_small, prose_file, monkeypatch):
    monkeypatch.setattr(Trainer, "step", lambda *_: torch.empty(1 << 58))
    with pytest.raises(InputError, match="out of memory"):
        train_small(prose_file, steps=1)
    monkeypatch.setattr(Trainer, "step", lambda *_: torch.ones(2) @ torch.ones(3))
    with pytest.raises(RuntimeError):
        train_small(prose_file, steps=1)
