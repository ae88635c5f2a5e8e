"""CUDA graphs, on a GPU where there is one, and on a CPU that records and replays torch's operations."""

import contextlib
import copy

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

import brownne_hf
from brownne_hf.core.speedup import SpeedUp
from brownne_hf.fast import FastClassifier, graphs, portable
from tests.fast.models import FAMILIES, batch, build, distance, logits_and_gradients, set_dropout

needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")


class Tape(TorchDispatchMode):
    """Like a graph, it repeats operations on the memory that they first used, and runs no other Python."""

    def __init__(self):
        super().__init__()
        self.steps = []

    def __torch_dispatch__(self, operation, types, arguments=(), keywords=None):
        if operation is torch.ops.aten._local_scalar_dense.default:
            raise RuntimeError("called a synchronizing operation")
        result = operation(*arguments, **keywords or {})
        self.steps.append((operation, arguments, keywords or {}, result))
        return result

    @torch.no_grad()
    def replay(self):
        for operation, arguments, keywords, result in self.steps:
            if not operation.is_view:
                for old, new in zip(
                    tree_leaves(result), tree_leaves(operation(*arguments, **keywords)), strict=True
                ):
                    if old is not None:
                        old.data.copy_(new)


@contextlib.contextmanager
def record_on_tape(pool, device):
    with torch.random.fork_rng(devices=[]), Tape() as tape:
        yield tape


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=needs_cuda)])
def pair(request, monkeypatch):
    """Makes two classifiers of one model: with graphs, and without."""
    monkeypatch.setattr(graphs, "GRAPHS", SpeedUp("CUDA graphs"))
    if request.param == "cpu":
        monkeypatch.setattr(graphs, "_capture", record_on_tape)
        monkeypatch.setattr(torch.cuda, "mem_get_info", lambda device: (1, 1))
        monkeypatch.setattr(torch.cuda, "graph_pool_handle", object)

    def pair(model, dtype=torch.float32, **options):
        graphed, plain = (
            FastClassifier(model, dtype, request.param, operations=portable, **options) for _ in "ab"
        )
        graphed.graphs, plain.graphs = graphs.Graphs(graphed.encoder), None
        return graphed, plain

    return pair


def recordings(fast):
    return sum(recording is not None for recording in fast.graphs._met.values())


def assert_alike(classifiers, inputs, seed=0):
    results = []
    for fast in classifiers:
        torch.manual_seed(seed)
        results.append(logits_and_gradients(fast, fast.model, inputs))
    torch.testing.assert_close(*results, atol=1e-6, rtol=1e-5)


@pytest.mark.parametrize("family", ["roberta", "electra", "mpnet", "modernbert"])
@pytest.mark.parametrize("pooling", ["first", "mean"])
def test_a_replay_follows_the_seed_the_batch_the_weights_and_alpha(pair, family, pooling):
    model = build(family, dropout=0.1, lora_dropout=0.1 * (pooling == "mean"))
    classifiers = pair(model, pooling=pooling)
    for step, lengths in enumerate([[19, 4], [70, 60], [18, 3], [69, 62], [20, 1], [66, 64]]):
        brownne_hf.patch(model, layers=[0], alpha=0.1 + step / 10, base="keep" if step % 2 else "relu")
        for weight in model.parameters():
            weight.data *= 1 + 0.1 * weight.requires_grad
        assert_alike(classifiers, batch(lengths, family, step), step)
    assert recordings(classifiers[0]) == 2


def test_a_replay_follows_dropout_rates_patches_and_modes(pair):
    model, inputs = build(dropout=0.1), batch([19, 4])
    classifiers = pair(model)
    for change in (
        model.train,
        lambda: set_dropout(model, 0.3),
        lambda: brownne_hf.patch(model, layers=[1], alpha=0.1),
        lambda: brownne_hf.patch(model, layers=[1], alpha=0.1, n=2),
        model.eval,
        lambda: setattr(model.roberta.encoder.layer[1].intermediate.intermediate_act_fn, "sampling", True),
        lambda: brownne_hf.unpatch(model),
    ):
        change()
        for seed in range(3):
            assert_alike(classifiers, inputs, seed)
    assert recordings(classifiers[0]) == 7


def test_gradients_add_up_whether_or_not_forward_passes_overlap(pair):
    model, results = build(dropout=0.1), []
    for fast in pair(model):
        torch.manual_seed(0)
        model.zero_grad()
        for overlapping in (1, 1, 1, 3, 1):
            losses = [fast(**batch([19, 4], seed=seed)).square().sum() for seed in range(overlapping)]
            sum(losses).backward()
        results.append([weight.grad for weight in model.parameters() if weight.requires_grad])
    assert distance(*results) < 1e-5


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_predictions_outlive_later_replays(pair, mode):
    classifiers = pair(build().eval())
    with mode():
        results = [[fast(**batch([19, 4], seed=seed)) for seed in range(4)] for fast in classifiers]
    torch.testing.assert_close(*results)
    assert recordings(classifiers[0]) == 1


@pytest.mark.parametrize("fault", ["waits", "replays wrongly"])
def test_a_model_that_cannot_be_replayed_runs_plainly_after_one_notice(pair, monkeypatch, caplog, fault):
    model = build(dropout=0.1)
    if fault == "waits":
        vars(model.roberta.encoder.layer[1].intermediate)["intermediate_act_fn"] = lambda x: (
            x / x.max().item()
        )
    else:
        backward = graphs._Recording.backward
        monkeypatch.setattr(graphs._Recording, "backward", lambda self, grad: backward(self, grad.flip(1)))
    classifiers = pair(model)
    for seed in range(4):
        assert_alike(classifiers, batch([19, 4]), seed)
    assert caplog.text.count("in place of CUDA graphs") == 1


@needs_cuda
@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("pooling", ["first", "mean"])
@pytest.mark.parametrize(("dtype", "error"), [("float32", 1e-4), ("float16", 0.03), ("bfloat16", 0.15)])
def test_a_gpu_agrees_with_the_cpu_and_is_never_waited_for(family, pooling, dtype, error):
    model = brownne_hf.patch(build(family), layers=[1], alpha=1e-9, base="keep")
    inputs, twin = batch([1, 70, 2, 17, 16], family), copy.deepcopy(model)
    exact = logits_and_gradients(
        FastClassifier(twin, torch.float32, pooling=pooling, operations=portable), twin, inputs
    )
    fast = FastClassifier(model, getattr(torch, dtype), "cuda", pooling=pooling)
    results = []
    for mode in ("error", "default", "error"):  # The second call records, and checks its recording.
        torch.cuda.set_sync_debug_mode(mode)
        try:
            results.append(logits_and_gradients(fast, model, inputs))
        finally:
            torch.cuda.set_sync_debug_mode("default")
    assert max(distance(result, exact) for result in results) < error
    assert recordings(fast) == 1


@needs_cuda
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
def test_checkpointing_on_a_gpu_changes_no_gradient(dtype):
    model = brownne_hf.patch(build(dropout=0.1), layers=[1], alpha=0.1)
    classifiers = [FastClassifier(model, dtype, "cuda", checkpointing=on) for on in (False, True)]
    for seed in range(3):
        assert_alike(classifiers, batch([19, 4]), seed)
