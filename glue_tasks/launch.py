"""Takes this process's place among those that `accelerate launch` or `torchrun` started."""

import atexit
import os
from dataclasses import replace

import psutil
import torch
from accelerate import PartialState

from brownne_hf.errors import UserError
from brownne_hf.fast.memory import keep_freed_memory
from brownne_hf.text.hardware import Hardware, choose_hardware, usable_cores
from brownne_hf.text.options import HardwareOptions


def start_alone(options: HardwareOptions) -> Hardware:
    """Take a share of the machine, but join no other process."""
    keep_freed_memory()
    # `accelerate launch` exports "no" when nobody asked, so that value says nothing.
    precision = os.environ.get("ACCELERATE_MIXED_PRECISION")
    if options.mixed_precision == "auto" and precision in ("bf16", "fp16"):
        options = replace(options, mixed_precision=precision)  # type: ignore[arg-type]
    options = replace(
        options, use_cpu=options.use_cpu or _is_set("ACCELERATE_USE_CPU"), threads=_threads(options)
    )
    hardware = choose_hardware(options)
    if hardware.device.type != "cpu" and (count := torch.accelerator.device_count()) > 1:
        torch.accelerator.set_device_index(int(os.environ.get("LOCAL_RANK", "0")) % count)
    return hardware


def start_together(options: HardwareOptions) -> Hardware:
    """Join the other processes, if a launcher started any."""
    for kind in ("DEEPSPEED", "FSDP", "MEGATRON_LM"):
        if _is_set(f"ACCELERATE_USE_{kind}"):
            raise UserError(
                f"Accelerate is set up for {kind}. brownne is data-parallel: run accelerate config."
            )
    hardware = start_alone(options)
    if hardware.device.type == "mps" and int(os.environ.get("WORLD_SIZE", "1")) > 1:
        raise UserError("Processes cannot share a Mac's GPU. Start just one, or add `use_cpu`.")
    state = PartialState(cpu=hardware.device.type == "cpu")
    if state.num_processes == 1:
        return hardware
    # The group's threads can abort a finished run if they are still alive while Python shuts down.
    atexit.register(state.destroy_process_group)
    return replace(hardware, rank=state.process_index, world_size=state.num_processes)


def _is_set(name: str) -> bool:
    return os.environ.get(name, "").lower() in ("1", "true")


def _threads(options: HardwareOptions) -> int | None:
    # Launchers export OMP_NUM_THREADS=1 when nobody asked, so under them that value says nothing.
    launched = "LOCAL_RANK" in os.environ or "ACCELERATE_MIXED_PRECISION" in os.environ
    if options.threads or not launched or os.environ.get("OMP_NUM_THREADS", "1") != "1":
        return options.threads
    cores = usable_cores(psutil.cpu_count(logical=False) or 1)
    return max(1, cores // int(os.environ.get("LOCAL_WORLD_SIZE", "1")))
