"""Where a run computes: the device, the threads, and the other processes under torchrun."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace

import torch
from torch import Tensor, distributed

from runtime.cli.console import notice
from runtime.errors import EngineError
from train.network.products import ONEDNN_TYPES, SAME_ON_ANY_THREADS
from train.options import Budget, TrainingOptions
from train.run.threads import FreeCores, using_threads


@dataclass(frozen=True)
class Hardware:
    device: torch.device
    bf16: bool = False
    free_cores: FreeCores | None = None  # where the number of threads follows them
    rank: int = 0
    processes: int = 1

    def gather(self, rows: Tensor) -> Tensor:
        """The rows of all processes, in order of rank."""
        if self.processes == 1:
            return rows
        rows = rows.to(self.device).contiguous()
        parts = [torch.empty_like(rows) for _ in range(self.processes)]
        distributed.all_gather(parts, rows)
        return torch.cat(parts)

    def own_rows(self, rows: Tensor) -> Tensor:
        """This process's share of what `gather` returns."""
        return rows.chunk(self.processes)[self.rank]

    def largest(self, *values: float) -> list[float]:
        """Each value's maximum over the processes, so that all take the same decision."""
        if self.processes == 1:
            return list(values)
        return self.gather(torch.tensor([values], dtype=torch.float64)).amax(0).tolist()

    def __str__(self) -> str:
        threads = torch.get_num_threads()
        bound = "up to " * (threads > 1 and self.free_cores is not None)
        notes = [f"{bound}{threads} thread{'s' * (threads > 1)}"] * (self.device.type == "cpu")
        notes += ["bf16"] * self.bf16 + [f"{self.processes} processes"] * (self.processes > 1)
        return ", ".join([str(self.device), *notes])


@contextmanager
def using_hardware(options: TrainingOptions, fixed_threads: bool = False) -> Iterator[Hardware]:
    """Set torch up for a run, and leave it as it was: the caller may be a notebook."""
    device = _device(options.device)
    bf16 = device.type == "cpu" and (cpu_has_bf16() if options.bf16 is None else options.bf16)
    # A budget in minutes fixes no result, so there the rounding may depend on the threads.
    may_vary = SAME_ON_ANY_THREADS or Budget.of(options).minutes is not None
    flexible = may_vary and not (options.threads or fixed_threads) and device.type == "cpu"
    hardware = Hardware(device, bf16, FreeCores() if flexible and FreeCores.are_known() else None)
    with ExitStack() as stack:
        stack.enter_context(torch.random.fork_rng([device] if device.type == "cuda" else []))
        stack.enter_context(torch.enable_grad())
        stack.enter_context(using_threads(options.threads))
        if not _under_torchrun():
            yield hardware
            return
        if device.type == "cuda":
            torch.cuda.set_device(device)
        if not distributed.is_initialized():
            distributed.init_process_group(_backend(device))
            stack.callback(distributed.destroy_process_group)
        yield replace(hardware, rank=distributed.get_rank(), processes=distributed.get_world_size())


def _under_torchrun() -> bool:
    return "RANK" in os.environ and int(os.environ.get("WORLD_SIZE", 1)) > 1


def _backend(device: torch.device) -> str:
    # PyTorch for Windows has no NCCL.
    return "nccl" if device.type == "cuda" and distributed.is_nccl_available() else "gloo"


def _device(name: str | None) -> torch.device:
    if name == "cpu":
        return torch.device(name)
    # PyTorch also counts the GPUs that it has no kernels for.
    gpus = [f"cuda:{index}" for index in range(torch.cuda.device_count())]
    wanted = name
    if name in (None, "cuda"):
        own = f"cuda:{os.environ.get('LOCAL_RANK', 0)}"
        working = next((gpu for gpu in sorted(gpus, key=own.__ne__) if not _failure(gpu)), None)
        if name is None and working is None:
            if gpus:
                notice(f"Training on the CPU, since {gpus[0]} fails: {_failure(gpus[0])}")
            return torch.device("cpu")
        wanted = own if _under_torchrun() else working or own
    mps = ["mps"] if torch.backends.mps.is_available() and "RANK" not in os.environ else []
    if wanted is None or wanted not in gpus + mps:
        choices = ", ".join([*gpus, *mps, "cpu"])
        raise EngineError(f"the device {name or wanted} is not available. Choose from {choices}")
    if failure := _failure(wanted):
        raise EngineError(f"the device {wanted} fails: {failure}. Use --device cpu")
    return torch.device(wanted)


def _failure(device: str) -> str | None:
    """Why a device cannot run an op, if it cannot."""
    try:
        torch.ones(1, device=device).add(1).item()
    except (AssertionError, RuntimeError) as error:  # the first, from a build without CUDA
        return str(error).partition("\n")[0] or type(error).__name__
    return None


def cpu_has_bf16() -> bool:
    # oneDNN also accepts bf16 on CPUs that only emulate it, so ask for the instructions.
    has_instructions = getattr(torch.cpu, "_is_avx512_bf16_supported", lambda: False)
    return torch.bfloat16 in ONEDNN_TYPES and has_instructions()
