"""The checks of `brownne check`, on whichever device this machine has."""

from dataclasses import replace

import pytest
import torch

from brownne_hf.core import activation
from brownne_hf.fast import FastClassifier, portable, weights
from brownne_hf.text.checking import checks
from brownne_hf.text.checking.workbench import Workbench
from brownne_hf.text.hardware import Hardware, choose_hardware
from brownne_hf.text.options import HardwareOptions
from brownne_hf.text.training.learner import Learner
from glue_tasks.cli import main
from tests.core.dispatch import Operations


@pytest.fixture(scope="module")
def bench(tmp_path_factory):
    return Workbench(tmp_path_factory.mktemp("bench"), choose_hardware(HardwareOptions()))


@pytest.mark.parametrize("name", checks.CHECKS)
def test_check(bench, name):
    finding = checks.CHECKS[name](bench)
    assert finding.passed, finding


def test_a_resume_that_draws_other_noise_is_caught(tmp_path, bench, monkeypatch):
    monkeypatch.setattr(Hardware, "seed", lambda *_: None)
    assert checks.CHECKS["Weights after a resume"](Workbench(tmp_path, bench.hardware)).distance > 0.05


def test_the_command_reports_a_wrong_fast_path_and_fails(monkeypatch, capsys):
    forward = FastClassifier.forward
    monkeypatch.setattr(FastClassifier, "forward", lambda *given, **named: 1.01 * forward(*given, **named))
    monkeypatch.setattr("glue_tasks.commands.check.CHECKS", dict(list(checks.CHECKS.items())[1:3]))
    assert main(["check"]) == 1
    lines = capsys.readouterr().out.splitlines()
    assert f"torch {torch.__version__.partition('+')[0]}" in lines[0]
    assert [line.split()[0] for line in lines[3:]] == ["ok", "FAILED"]


@pytest.mark.parametrize("backend", ["MPS", "CUDA"])
def test_a_whole_step_uses_only_operations_that_gpus_have_and_waits_once(bench, backend, monkeypatch):
    monkeypatch.setattr(weights, "_best_on_cpu", lambda _: weights.Dense)
    job = Workbench(bench.folder, choose_hardware(HardwareOptions(use_cpu=True, mixed_precision="no"))).job()
    learner = Learner(job.trainee, job.plan, job.encoded["train"], job.data.train.labels)
    learner.network.path.operations = portable
    monkeypatch.setattr(activation, "_suits_kernel", lambda _: False)
    reads, tolist = [], torch.Tensor.tolist
    monkeypatch.setattr(torch.Tensor, "tolist", lambda tensor: reads.append(1) or tolist(tensor))
    with Operations() as operations:
        learner.step(0)
    assert {name for name in operations.missing_on(backend) if "for_cpu" not in name} == set()
    assert len(reads) == 1
    assert not {"_local_scalar_dense", "nonzero"} & operations.names


@pytest.mark.parametrize("name", ["Fast path's gradients, as trained", "Weights after a resume"])
def test_fp16_with_its_loss_scaler_passes_too(tmp_path, bench, name):
    hardware = replace(bench.hardware, options=HardwareOptions(mixed_precision="fp16"))
    finding = checks.CHECKS[name](Workbench(tmp_path, hardware))
    assert finding.passed, finding
