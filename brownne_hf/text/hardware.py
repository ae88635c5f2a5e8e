"""The device, precision, threads and processes that a command runs on."""

import atexit
import os
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import psutil
import torch
from accelerate import PartialState
from accelerate.utils import broadcast_object_list

from brownne_hf.errors import UserError
from brownne_hf.text.options import HardwareSettings

Result = TypeVar("Result")

_DTYPES = {"no": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}


@dataclass(frozen=True)
class Hardware:
    state: Any
    """Accelerate's view of the processes."""
    dtype: torch.dtype
    threads: int

    @property
    def device(self) -> torch.device:
        return self.state.device

    @property
    def world_size(self) -> int:
        return self.state.num_processes

    @property
    def rank(self) -> int:
        return self.state.process_index

    @property
    def precision(self) -> str:
        return {torch.float32: "fp32", torch.bfloat16: "bf16", torch.float16: "fp16"}[self.dtype]

    def __str__(self) -> str:
        return (
            f"device {self.device.type}, precision {self.precision}, "
            f"threads {self.threads}, processes {self.world_size}"
        )

    def on_main(self, action: Callable[[], Result]) -> Result:
        """Do `action` on the first process alone; every process gets its result, or its UserError."""
        outcome: list[Any] = [None]
        if self.rank == 0:
            try:
                outcome = [action()]
            except UserError as error:
                outcome = [error]
        (result,) = broadcast_object_list(outcome)
        if isinstance(result, UserError):
            raise result
        return result


def start_hardware(settings: HardwareSettings) -> Hardware:
    """Join the other processes, if a launcher started any, and set this one's threads."""
    threads = settings.threads or _default_threads()
    state = PartialState(cpu=settings.use_cpu or not torch.accelerator.is_available() or _told_to_use_cpu())
    if state.backend == "gloo":
        # Its threads can abort a finished run if they are still alive while Python shuts down.
        atexit.register(state.destroy_process_group)
    torch.set_num_threads(threads)
    return Hardware(state, _dtype(settings.mixed_precision, state.device), threads)


def start_alone(settings: HardwareSettings) -> Hardware:
    """Take this process's share of the machine, but join no others: each does whole runs by itself."""
    settings = replace(settings, threads=settings.threads or _default_threads())
    place = int(os.environ.pop("LOCAL_RANK", "0"))
    os.environ.pop("WORLD_SIZE", None)  # Accelerate joins the others if it sees either of these.
    hardware = start_hardware(settings)
    if hardware.device.type != "cpu" and place:
        torch.accelerator.set_device_index(place % torch.accelerator.device_count())
    return hardware


def _told_to_use_cpu() -> bool:
    return os.environ.get("ACCELERATE_USE_CPU", "").lower() in ("1", "true")


def _default_threads() -> int:
    # Launchers export OMP_NUM_THREADS=1 when nobody asked, so under them that value says nothing.
    launched = "LOCAL_RANK" in os.environ or "ACCELERATE_MIXED_PRECISION" in os.environ
    if not launched or os.environ.get("OMP_NUM_THREADS", "1") != "1":
        return torch.get_num_threads()
    cores = psutil.cpu_count(logical=False) or 1
    if hasattr(os, "sched_getaffinity"):
        cores = min(cores, len(os.sched_getaffinity(0)))
    return max(1, cores // int(os.environ.get("LOCAL_WORLD_SIZE", "1")))


def _dtype(asked: str, device: torch.device) -> torch.dtype:
    # `accelerate launch` likewise exports "no" by default.
    if asked == "auto" and os.environ.get("ACCELERATE_MIXED_PRECISION") in ("bf16", "fp16"):
        asked = os.environ["ACCELERATE_MIXED_PRECISION"]
    if asked == "auto":
        asked = "bf16" if has_fast_bf16(device) else "no"
    if asked == "fp16" and device.type == "cpu":
        raise UserError("--mixed_precision fp16 needs a GPU. On a CPU, use auto, bf16 or no.")
    return _DTYPES[asked]


def has_fast_bf16(device: torch.device) -> bool:
    """Whether there are instructions for it. Without them bf16 still runs, slower than fp32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()
