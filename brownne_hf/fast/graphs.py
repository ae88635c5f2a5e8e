"""CUDA graphs: a small batch spends its time launching kernels, and a graph launches them all at once."""

import contextlib
import functools
import gc
import warnings
import weakref
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from brownne_hf.core.speedup import SpeedUp

GRAPHS = SpeedUp("CUDA graphs")

# With a larger first tensor the device is the slower party, and a graph would only hold memory.
_MOST_ELEMENTS = 2**23
_MOST_PROGRAMS = 128


class Graphs:
    """Calls `function(program, *tensors)`, and replays its kernels for a program that it has met before.

    Equal programs must mean the same kernels on the same shapes. A replay draws the random numbers that the
    call would, so results do not depend on what was met. All graphs share their working memory; so while one
    waits for its backward pass, other calls run plainly.

    The first recording with a backward pass, and the first without, are checked against a plain call. Nothing
    else waits for the device.
    """

    def __init__(self, function: Callable[..., Tensor]) -> None:
        self.function = function
        self._met: dict[Hashable, _Recording | None] = {}
        self._waiting: weakref.WeakSet[_Turn] = weakref.WeakSet()
        self._pool: Any = None
        self._checked: set[bool] = set()

    def __call__(self, program: Hashable, *tensors: Tensor) -> Tensor:
        wanted = tuple(torch.is_grad_enabled() and tensor.requires_grad for tensor in tensors)
        key, plain = (program, wanted), functools.partial(self.function, program)
        if self._waiting or tensors[0].numel() > _MOST_ELEMENTS:
            return plain(*tensors)
        recording = self._met.get(key)
        if recording is None:
            # The first call loads the kernels, which a recording cannot, and many shapes never come again.
            if key in self._met:
                recording = GRAPHS.attempt(lambda: self._record(plain, tensors, wanted), lambda: None)
            if key in self._met or len(self._met) < _MOST_PROGRAMS:
                self._met[key] = recording
        return plain(*tensors) if recording is None else self._replay(recording, *tensors)

    def _replay(self, recording: "_Recording", *tensors: Tensor) -> Tensor:
        if not any(recording.wanted):
            return recording.forward(tensors)
        return _Replay.apply(recording, self._waiting, *tensors)

    def _record(
        self, function: Callable[..., Tensor], tensors: Sequence[Tensor], wanted: Sequence[bool]
    ) -> "_Recording | None":
        # The graphs' memory is lost to plain calls, and the largest batch may be yet to come.
        free, total = torch.cuda.mem_get_info(tensors[0].device)
        if free < total / 2:
            return None
        pool = self._pool or torch.cuda.graph_pool_handle()
        with (
            contextlib.suppress(torch.OutOfMemoryError),
            torch.inference_mode(False),  # Later calls write to what this makes, whatever their mode.
            torch.set_grad_enabled(any(wanted)),
        ):
            recording = _Recording(function, tensors, wanted, pool)
            if any(wanted) not in self._checked:
                _check(functools.partial(self._replay, recording), function, tensors, wanted)
                self._checked.add(any(wanted))
            self._pool = pool
            return recording
        return None


def _check(
    replay: Callable[..., Tensor],
    plain: Callable[..., Tensor],
    tensors: Sequence[Tensor],
    wanted: Sequence[bool],
) -> None:
    """A kernel that cannot be replayed fails silently, and which kernels run depends on the card."""

    def results(function: Callable[..., Tensor]) -> list[Tensor]:
        leaves = _leaves([tensor.clone() for tensor in tensors], wanted)
        with torch.random.fork_rng([leaves[0].device] if leaves[0].is_cuda else []):
            output = function(*leaves)
            grads = _gradients(output, leaves, output.detach().cos() / len(output)) if any(wanted) else ()
        return [result.detach().nan_to_num(0, 0, 0) for result in (output, *grads)]

    # Sums in another order differ by far less than this, and other dropout masks by far more.
    for got, expected in zip(results(replay), results(plain), strict=True):
        if (got - expected).norm() > 0.05 * expected.norm():
            raise ArithmeticError("a replay differed from the call that it recorded")


def _leaves(tensors: Sequence[Tensor], wanted: Sequence[bool]) -> list[Tensor]:
    return [tensor.detach().requires_grad_(want) for tensor, want in zip(tensors, wanted, strict=True)]


def _gradients(output: Tensor, leaves: Sequence[Tensor], grad: Tensor) -> tuple[Tensor, ...]:
    return torch.autograd.grad(output, [leaf for leaf in leaves if leaf.requires_grad], grad)


class _Recording:
    """One program's graphs, and the tensors that they read and write."""

    def __init__(
        self, function: Callable[..., Tensor], tensors: Sequence[Tensor], wanted: Sequence[bool], pool: Any
    ) -> None:
        self.inputs, self.wanted = [tensor.detach().clone() for tensor in tensors], wanted
        leaves = _leaves(self.inputs, wanted)
        with _capture(pool, tensors[0].device) as self._forward:
            output = function(*leaves)
        self.output = output.detach()
        if any(wanted):
            self.grad = torch.empty_like(output)
            with _capture(pool, output.device) as self._backward:
                self.grads = _gradients(output, leaves, self.grad)

    def forward(self, tensors: Sequence[Tensor]) -> Tensor:
        for slot, tensor in zip(self.inputs, tensors, strict=True):
            slot.copy_(tensor.detach())
        self._forward.replay()
        return self.output.clone()

    def backward(self, grad: Tensor) -> list[Tensor | None]:
        self.grad.copy_(grad)
        self._backward.replay()
        grads = iter(self.grads)
        return [next(grads).clone() if want else None for want in self.wanted]


class _Turn:
    """Held by a replay's node in the autograd graph, until its backward pass has run or been dropped."""


class _Replay(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, recording: _Recording, waiting: weakref.WeakSet[_Turn], *tensors: Tensor) -> Tensor:
        ctx.recording, ctx.turn = recording, _Turn()
        waiting.add(ctx.turn)
        return recording.forward(tensors)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        if ctx.turn is None:
            raise RuntimeError("On CUDA the fast path takes one backward pass for each forward pass.")
        ctx.turn = None
        return None, None, *ctx.recording.backward(grad)


@contextlib.contextmanager
def _capture(pool: Any, device: torch.device) -> Iterator[Any]:
    """`torch.cuda.graph`, less the wait for the device and the emptying of its cache, which cost more."""
    graph, own, callers = torch.cuda.CUDAGraph(), _stream(device), torch.cuda.current_stream(device)
    # Beginning a capture writes to the generator's state on the device, which replays read.
    own.wait_stream(callers)
    with torch.cuda.stream(own), _undisturbed():
        graph.capture_begin(pool, capture_error_mode="thread_local")
        try:
            yield graph
        finally:
            graph.capture_end()
            callers.wait_stream(own)


@contextlib.contextmanager
def _undisturbed() -> Iterator[None]:
    """Waiting for the device, or freeing an old graph, would spoil a capture past recovery."""
    collecting, mode = gc.isenabled(), torch.cuda.get_sync_debug_mode()
    gc.disable()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Synchronization debug mode|The CUDA Graph is empty")
        torch.cuda.set_sync_debug_mode("error")
        try:
            yield
        finally:
            torch.cuda.set_sync_debug_mode(mode)
            if collecting:
                gc.enable()


@functools.cache
def _stream(device: torch.device) -> Any:
    """A stream to capture on. cuBLAS takes a workspace for good, which must not lie in a graph's memory."""
    stream = torch.cuda.Stream(device)
    with torch.cuda.stream(stream), torch.enable_grad():
        x = torch.ones(16, 16, device=device, requires_grad=True)
        torch.autograd.grad(torch.nn.functional.linear(x, x, x[0]).sum(), x)
    return stream
