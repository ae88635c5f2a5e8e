"""Launchers, and two real processes on loopback."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file

from brownne_hf.text import hardware
from brownne_hf.text.options import HardwareSettings

SCRIPT = str(Path(__file__).parents[2] / "scripts" / "train_glue.py")


@pytest.fixture
def launched(monkeypatch):
    """What `accelerate launch` exports when it is given no flags, on a machine of eight cores."""
    threads = torch.get_num_threads()
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    monkeypatch.setenv("ACCELERATE_MIXED_PRECISION", "no")
    monkeypatch.setattr(hardware.psutil, "cpu_count", lambda logical: 8)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(16), raising=False)
    monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda: True)
    torch.set_num_threads(1)
    yield lambda **flags: hardware.start_hardware(HardwareSettings(use_cpu=True, **flags))
    torch.set_num_threads(threads)


def test_a_launchers_defaults_do_not_slow_the_run(launched):
    assert str(launched()) == "device cpu, precision bf16, threads 8, processes 1"
    assert torch.get_num_threads() == 8


def test_flags_override_threads_and_precision(launched):
    assert "precision fp32, threads 3" in str(launched(threads=3, mixed_precision="no"))


def test_processes_share_the_cores(launched, monkeypatch):
    monkeypatch.setenv("LOCAL_WORLD_SIZE", "2")
    assert launched().threads == 4


def test_one_thread_is_respected_outside_a_launcher(launched, monkeypatch):
    monkeypatch.delenv("ACCELERATE_MIXED_PRECISION")
    assert launched().threads == 1


def test_bf16_is_chosen_only_where_there_are_instructions_for_it(launched, monkeypatch):
    monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda: False)
    assert launched().precision == "fp32"


def test_two_processes_train_and_score_as_one_does(trained, flags):
    # 81 rows in steps of 16 leave one process without a row at each epoch's end.
    quiet = dict(dropout=0, alpha=0, learning_rate=1e-3, per_device_eval_batch_size=3, num_warmup_steps=4)
    one = trained(**quiet, per_device_train_batch_size=16)
    launcher = [sys.executable, "-m", "torch.distributed.run", "--nproc_per_node=2", "--local_addr=127.0.0.1"]
    launcher += ["--rdzv_backend=c10d", "--rdzv_endpoint=127.0.0.1:0"]
    own = flags(**quiet, per_device_train_batch_size=8, output_dir="two", use_cpu=True)
    output = subprocess.run([*launcher, SCRIPT, *own], capture_output=True, text=True, timeout=600)
    assert output.returncode == 0, output.stderr
    assert output.stdout.count("processes 2") == 1

    results = json.loads(Path("two/results.json").read_text())
    assert results["world_size"] == 2
    assert results["recipe"] == one.results["recipe"]
    assert results["metrics"] == one.results["metrics"]
    folders = (Path("two"), one.folder)
    torch.testing.assert_close(
        *(load_file(f / "adapter_model.safetensors") for f in folders), atol=1e-5, rtol=0
    )
    rows = [
        [line.split(",") for line in (f / "validation_predictions.csv").read_text().splitlines()[1:]]
        for f in folders
    ]
    for two_row, one_row in zip(*rows, strict=True):
        assert two_row[:3] == one_row[:3]
        assert float(two_row[3]) == pytest.approx(float(one_row[3]), abs=1e-4)
