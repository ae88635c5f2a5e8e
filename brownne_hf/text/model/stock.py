"""The stock path: transformers' own forward pass, on batches with little padding."""

from typing import Any

import numpy as np
import torch
from peft.helpers import disable_input_dtype_casting
from torch import Tensor, nn
from transformers.pytorch_utils import Conv1D

from brownne_hf.errors import UserError
from brownne_hf.fast import checkpoint_contexts
from brownne_hf.text.model.head import output_layer


class StockClassifier(nn.Module):
    """A transformers model under autocast, with its frozen matrices narrowed before they reach the device."""

    def __init__(self, model: Any, dtype: torch.dtype, device: torch.device, *, checkpointing: bool) -> None:
        super().__init__()
        self.model, self.dtype, self.device, self.checkpointing = model, dtype, device, checkpointing
        if checkpointing:
            enable_checkpointing(model)
        if dtype != torch.float32:
            output_layer(model).register_forward_hook(_recompute_in_fp32, prepend=True)
            for module in model.base_model.modules():
                if isinstance(module, nn.Linear | Conv1D) and not module.weight.requires_grad:
                    module.to(dtype)
        model.to(device)

    def forward(self, **batch: Tensor) -> Tensor:
        batch = {name: tensor.to(self.device) for name, tensor in batch.items()}
        narrow = self.dtype != torch.float32
        autocast = torch.autocast(self.device.type, self.dtype, enabled=narrow)
        # PEFT would widen LoRA's input to fp32 for autocast to narrow again. A recomputation, which runs
        # outside this block, must meet the same operations as the first pass.
        with autocast, disable_input_dtype_casting(self.model, active=narrow and not self.checkpointing):
            return self.model(**batch).logits.float()


def split_by_length(lengths: np.ndarray, overhead: int) -> list[slice]:
    """The cheapest way to cut rows, longest first, into batches that cost their tokens plus `overhead`."""
    costs, starts = np.zeros(len(lengths) + 1), [0]
    for end in range(1, len(costs)):
        choices = costs[:end] + lengths[:end] * (end - np.arange(end)) + overhead
        starts.append(int(choices.argmin()))
        costs[end] = choices[starts[-1]]
    parts, end = [], len(lengths)
    while end:
        parts.append(slice(starts[end], end))
        end = starts[end]
    return parts[::-1]


def enable_checkpointing(model: Any) -> None:
    if not model.supports_gradient_checkpointing:
        raise UserError(
            f"{type(model).__name__} cannot recompute activations; drop `gradient_checkpointing`."
        )
    # transformers renamed this within the versions that we support.
    enable = getattr(model, "activation_checkpointing_enable", None) or model.gradient_checkpointing_enable
    enable({"use_reentrant": False, "context_fn": checkpoint_contexts})


def _recompute_in_fp32(linear: Any, inputs: tuple[Tensor], _: Tensor) -> Tensor:
    # bf16 has three digits, too few for a predicted score such as 2019.
    with torch.autocast(inputs[0].device.type, enabled=False):
        return linear.forward(inputs[0].float())
