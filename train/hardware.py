"""Where a run computes: the device, the threads, and the other processes under torchrun."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

import torch
from torch import Tensor, distributed

from runtime.errors import EngineError
from train.options import Options


@dataclass(frozen=True)
class Hardware:
    device: torch.device
    bf16: bool = False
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

    def largest(self, *values: float) -> list[float]:
        """Each value's maximum over the processes, so that all take the same decision."""
        if self.processes == 1:
            return list(values)
        return self.gather(torch.tensor([values], dtype=torch.float64)).amax(0).tolist()

    def __str__(self) -> str:
        threads = torch.get_num_threads()
        notes = [f"{threads} thread{'s' * (threads > 1)}"] * (self.device.type == "cpu")
        notes += ["bf16"] * self.bf16 + [f"{self.processes} processes"] * (self.processes > 1)
        return ", ".join([str(self.device), *notes])


@contextmanager
def using_hardware(options: Options) -> Iterator[Hardware]:
    """Set torch up for a run, and leave it as it was: the caller may be a notebook."""
    device = _device(options.device)
    bf16 = device.type == "cpu" and (cpu_has_bf16() if options.bf16 is None else options.bf16)
    with ExitStack() as stack:
        stack.enter_context(torch.random.fork_rng([device] if device.type == "cuda" else []))
        stack.enter_context(torch.enable_grad())
        if options.threads:
            stack.callback(torch.set_num_threads, torch.get_num_threads())
            torch.set_num_threads(options.threads)
        if int(os.environ.get("WORLD_SIZE", 1)) == 1 or "RANK" not in os.environ:
            yield Hardware(device, bf16)
            return
        if device.type == "cuda":
            torch.cuda.set_device(device)
        if not distributed.is_initialized():
            distributed.init_process_group("nccl" if device.type == "cuda" else "gloo")
            stack.callback(distributed.destroy_process_group)
        yield Hardware(device, bf16, distributed.get_rank(), distributed.get_world_size())


def _device(name: str | None) -> torch.device:
    gpus = [f"cuda:{index}" for index in range(torch.cuda.device_count())]
    if torch.backends.mps.is_available() and "RANK" not in os.environ:
        gpus.append("mps")
    available = [*gpus, "cpu"]
    name = name or available[0].partition(":")[0]
    wanted = f"cuda:{os.environ.get('LOCAL_RANK', 0)}" if name == "cuda" else name
    if wanted not in available:
        raise EngineError(f"the device {name} is not available. Choose from {', '.join(available)}")
    return torch.device(wanted)


def cpu_has_bf16() -> bool:
    # oneDNN also accepts bf16 on CPUs that only emulate it, so ask for the instructions.
    return torch.backends.mkldnn.is_available() and torch.cpu._is_avx512_bf16_supported()
