"""The Brownian op, forward plus backward, beside stock activations and a plain torch version.

    python scripts/benchmarks/op.py

The contenders take turns, and each figure is a median.
"""

import statistics
import time
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from brownne_hf import BrownianReLU, brownian_relu

SHAPES = [(128, 128), (512, 1024), (8, 128, 1536), (16, 128, 3072), (32, 128, 4096)]
DEFAULTS = BrownianReLU()


class Plain(torch.autograd.Function):
    """The formula as anyone would first write it."""

    @staticmethod
    def forward(ctx: Any, x: Tensor) -> Tensor:
        ctx.save_for_backward(x)
        return x.relu() + DEFAULTS.forward_std * x.abs().sqrt() * torch.randn_like(x)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Tensor:
        (x,) = ctx.saved_tensors
        return grad * ((x > 0) + DEFAULTS.backward_std * torch.randn_like(x))


CONTENDERS: dict[str, Callable[[Tensor], Tensor]] = {
    "ReLU": F.relu,
    "GELU": F.gelu,
    "F.rrelu": lambda x: F.rrelu(x, training=True),
    "plain": Plain.apply,
    "ours": brownian_relu,
}


def milliseconds(activation: Callable[[Tensor], Tensor], x: Tensor, grad: Tensor) -> float:
    start = time.perf_counter()
    torch.autograd.grad(activation(x), x, grad)
    if x.is_cuda:
        torch.cuda.synchronize()
    return 1000 * (time.perf_counter() - start)


def measure(x: Tensor) -> dict[str, float]:
    grad = torch.randn_like(x)
    times: dict[str, list[float]] = {name: [] for name in CONTENDERS}
    for _ in range(7):
        for name, activation in CONTENDERS.items():
            # The first call of a turn meets the caches and free memory that another contender left.
            turn = [milliseconds(activation, x, grad)]
            while sum(turn) < 40:
                turn.append(milliseconds(activation, x, grad))
            times[name] += turn[1:] or turn
    return {name: statistics.median(values) for name, values in times.items()}


def main() -> None:
    device = "cuda" if torch.cuda.is_available() else "cpu"
    print(f"Milliseconds on the {device}, {torch.get_num_threads()} threads\n")
    print("| dtype | shape |", " | ".join(CONTENDERS), "| ours / GELU | plain / ours |")
    print("|---" * (len(CONTENDERS) + 4) + "|")
    for label, dtype in (("fp32", torch.float32), ("bf16", torch.bfloat16)):
        for shape in SHAPES:
            times = measure(torch.randn(shape, dtype=dtype, device=device, requires_grad=True))
            ratios = (times["ours"] / times["GELU"], times["plain"] / times["ours"])
            cells = [label, " x ".join(map(str, shape)), *(f"{value:.3g}" for value in times.values())]
            print("|", " | ".join(cells), "| {:.2f} | {:.1f} |".format(*ratios), flush=True)


if __name__ == "__main__":
    main()
