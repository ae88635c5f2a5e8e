"""Folds the swap to ReLU into the weights, so that a stock model computes it.

For GELU, SiLU and their kin, act(k x) / k tends to ReLU(x) as k grows. So the projection before the
activation is multiplied by k, and the one after it is divided by k. A power of two rounds nothing.
"""

import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from .find import kind
from .patched import PatchedActivation, plain_forward
from .patching import unpatch
from .tree import grow, has_adapter_layers, lineage

# The axis of a projection's weight that runs over its outputs. GPT-2's Conv1D is a transposed Linear.
_OUTPUT_AXIS = {"Linear": 0, "Conv1d": 0, "Conv2d": 0, "Conv1D": 1}


@dataclass(frozen=True)
class _Fold:
    before: Any
    outputs: Tensor  # those of `before` that reach the activation: half, where gate and up share a matrix
    after: Any


def fold_patch(model: nn.Module, example_inputs: Mapping[str, Any] | Tensor, scale: int = 256) -> None:
    """Unpatch a model in place, and rescale its weights so that in eval mode it computes what it did.

    `example_inputs` (keyword arguments, or one tensor) must reach every swapped activation. Each output of
    one is then off by at most 0.28 / scale. The model must be merged. On a `ValueError` it is unchanged.
    """
    if scale < 2 or not math.log2(scale).is_integer():
        raise ValueError(
            f"scale={scale!r}: it must be a power of two, such as 256, so that no weight is rounded."
        )
    check_merged(model, "patch")
    swapped = {name: m for name, m in model.named_modules() if isinstance(m, PatchedActivation) and m.swapped}

    def run() -> Any:
        return model(**example_inputs) if isinstance(example_inputs, Mapping) else model(example_inputs)

    if swapped:
        with torch.no_grad(), _quiet(model):
            for node in grow(model).walk():
                if isinstance(node.value, PatchedActivation) and node.value.swapped:
                    _check_limit(node.name, node.value, scale, node.device)
            folds = [_trace(model, name, activation, run) for name, activation in swapped.items()]
            _rescale_and_verify(folds, scale, run)
    unpatch(model)


def check_merged(model: nn.Module, what: str) -> None:
    if has_adapter_layers(model):
        raise ValueError(
            f"The model still holds PEFT layers; call merge_and_unload() before folding the {what}."
        )


@contextmanager
def _quiet(model: nn.Module) -> Iterator[None]:
    modes = {module: module.training for module in model.modules()}
    # Not `eval()`, at which transformers changes kernels.
    for module in modes:
        module.training = False
    try:
        yield
    finally:
        for module, training in modes.items():
            module.training = training


def _check_limit(name: str, activation: PatchedActivation, scale: int, device: torch.device) -> None:
    x = torch.linspace(-64, 64, 1025, device=device)
    if not torch.allclose(
        plain_forward(activation.original)(x * scale) / scale, x.relu(), rtol=0, atol=1 / scale
    ):
        raise ValueError(
            f"{name} cannot be folded: no rescaling turns {kind(activation.original)} into ReLU."
        )


def _trace(model: nn.Module, name: str, activation: nn.Module, run: Callable[[], Any]) -> _Fold:
    """Before is the projection whose output the activation reads. After is the first that its NaNs reach."""
    recent: list[tuple[nn.Module, Tensor]] = []
    sources: list[tuple[nn.Module, Tensor]] = []
    sinks: list[nn.Module] = []

    def projected(projection: nn.Module, inputs: tuple[Tensor, ...], output: Tensor) -> None:
        recent[:] = [*recent[-3:], (projection, output)]
        if sources and not sinks and inputs[0].isnan().any():
            sinks.append(projection)
            raise _Traced

    def activated(module: nn.Module, inputs: tuple[Tensor, ...], output: Tensor) -> Tensor:
        storage = inputs[0].untyped_storage().data_ptr()
        for projection, result in recent:
            if result.untyped_storage().data_ptr() == storage:
                sources.append((projection, _outputs_read(projection, result, inputs[0])))
                return torch.full_like(output, math.nan)
        raise _Traced

    with ExitStack() as hooks:
        hooks.enter_context(activation.register_forward_hook(activated))
        for module in model.modules():
            if _output_axis(module) is not None:
                hooks.enter_context(module.register_forward_hook(projected))
        with suppress(_Traced):
            run()
    if not sinks:
        raise ValueError(
            f"{name} cannot be folded: on the example inputs it does not run between two linear layers. "
            'Ship this model with brownne_hf.from_pretrained, or train it with base="keep".'
        )
    return _Fold(*sources[0], sinks[0])


class _Traced(Exception):
    """Ends a forward pass that has shown all that it can."""


def _output_axis(module: nn.Module) -> int | None:
    axis = next((_OUTPUT_AXIS[name] for name in lineage(module) if name in _OUTPUT_AXIS), None)
    return axis if axis is not None and module.weight.is_floating_point() else None  # type: ignore[operator]


def _outputs_read(projection: nn.Module, result: Tensor, view: Tensor) -> Tensor:
    """Which of a projection's outputs a view of its result covers."""
    channels = 1 if isinstance(projection, nn.Conv1d | nn.Conv2d) else -1
    result.zero_()
    view.fill_(1)
    return result.movedim(channels, -1).flatten(end_dim=-2).any(0).nonzero().ravel()


def _rescale_and_verify(folds: list[_Fold], scale: int, run: Callable[[], Any]) -> None:
    """ReLU commutes with scaling, so the patched model's outputs must not move. A norm in between, a tied
    weight or an overflow shows up here."""
    projections = {projection for fold in folds for projection in (fold.before, fold.after)}
    originals = {weight: weight.clone() for projection in projections for weight in projection.parameters()}
    expected = _floats(run())
    try:
        for fold in folds:
            fold.before.weight.movedim(_output_axis(fold.before), 0)[fold.outputs] *= scale
            if fold.before.bias is not None:
                fold.before.bias[fold.outputs] *= scale
            fold.after.weight /= scale
        pairs = zip(_floats(run()), expected, strict=True)
        if not all(torch.allclose(got, wanted, rtol=1e-4, atol=1e-5) for got, wanted in pairs):
            raise ValueError(
                f"The patch cannot be folded: rescaling by {scale} changes this model's outputs. Either its "
                "feed-forward blocks do more than project, or its dtype is too narrow; try model.float()."
            )
    except BaseException:
        for weight, original in originals.items():
            weight.copy_(original)
        raise


def _floats(output: Any) -> list[Tensor]:
    if isinstance(output, Tensor):
        return [output] if output.is_floating_point() else []
    parts = (
        output.values() if isinstance(output, Mapping) else output if isinstance(output, tuple | list) else ()
    )
    return [tensor for part in parts for tensor in _floats(part)]
