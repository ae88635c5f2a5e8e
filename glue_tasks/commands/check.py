"""`brownne check`: is the package right, and how fast is it, on this machine?"""

import contextlib
import importlib.metadata
import logging
import platform
import tempfile
import traceback
from pathlib import Path

import torch

import brownne_hf
from brownne_hf.errors import UserError, first_line
from brownne_hf.text.checking.checks import CHECKS
from brownne_hf.text.checking.timing import time_training
from brownne_hf.text.checking.workbench import Workbench
from brownne_hf.text.hardware import PRECISIONS, Hardware
from glue_tasks.launch import start_alone
from glue_tasks.settings import CheckSettings

_LIBRARIES = ("torch", "transformers", "peft", "accelerate", "numba", "triton")


def check(settings: CheckSettings) -> None:
    """The output names no path, so that it can be pasted into a report."""
    hardware = start_alone(settings)
    print(*_describe(hardware), "", sep="\n", flush=True)
    logging.getLogger("brownne_hf").setLevel(logging.WARNING)
    failed = 0
    with tempfile.TemporaryDirectory() as scratch, hardware.in_use():
        bench = Workbench(Path(scratch), hardware)
        for name, measure in CHECKS.items():
            try:
                finding = measure(bench)
                passed, detail = finding.passed, f"off by {finding.distance:.1e}, limit {finding.limit:.1e}"
            except Exception as error:  # The other checks still tell something.
                frame = traceback.extract_tb(error.__traceback__)[-1]
                place = f"{Path(frame.filename).name}:{frame.lineno}"
                passed, detail = False, f"{type(error).__name__} at {place}: {first_line(error)}"
            failed += not passed
            print(f"{'ok' if passed else 'FAILED':7}{name:36}{detail}", flush=True)
        if failed:
            raise UserError(
                f"{failed} of {len(CHECKS)} checks failed. Please report this output, and try `use_cpu`."
            )
        subject, ours, stock = time_training(bench)
    print(f"\nTraining {subject}, in tokens a second:")
    print(f"ours {ours:,.0f}, tuned transformers + peft {stock:,.0f} ({ours / stock:.2f} times)")


def _describe(hardware: Hardware) -> list[str]:
    versions = [f"brownne-hf {brownne_hf.__version__}", f"Python {platform.python_version()}"]
    for name in _LIBRARIES:
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            versions.append(f"{name} {importlib.metadata.version(name)}")
    kind = hardware.device.type
    device = torch.cuda.get_device_name() if kind == "cuda" else kind
    return [
        ", ".join(versions),
        f"{platform.system()} {platform.machine()} ({torch.backends.cpu.get_cpu_capability()}), "
        f"device {device}, precision {PRECISIONS[hardware.dtype(fast=True)]}, threads {hardware.threads}",
    ]
