"""From batches to logits, by the fast path where it applies and by transformers' own forward elsewhere."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from accelerate.utils import reduce
from peft.helpers import disable_input_dtype_casting
from torch import Tensor, nn
from transformers.pytorch_utils import Conv1D

from brownne_hf.errors import UserError
from brownne_hf.fast import FastClassifier, obstacle
from brownne_hf.text.hardware import Hardware
from brownne_hf.text.model.encoding import Encoded
from brownne_hf.text.model.head import output_layer
from brownne_hf.text.options import HardwareSettings

# Enough to keep a processor busy, and few enough that a layer's activations stay in its cache.
_TOKENS_AT_ONCE = {"cpu": 2048}
_TOKENS_AT_ONCE_ELSEWHERE = 16384


@dataclass(frozen=True)
class Classifier:
    """A PEFT model, ready to run. `forward` takes a batch's tensors as keywords and returns fp32 logits."""

    model: Any
    forward: nn.Module
    path: str
    """Which path `forward` takes, and why, for the user."""
    hardware: Hardware
    batch_size: int

    @property
    def is_fast(self) -> bool:
        return isinstance(self.forward, FastClassifier)

    def logits(self, encoded: Encoded) -> np.ndarray:
        """Every row's logits, once and in order, in eval mode. The processes share the work."""
        hardware = self.hardware
        logits = torch.zeros(len(encoded), self.model.config.num_labels, device=hardware.device)
        was_training = self.model.training
        self.model.eval()
        try:
            with torch.no_grad():
                for rows in list(self._batches(encoded))[hardware.rank :: hardware.world_size]:
                    logits[rows] = self.forward(**encoded.batch(rows, hardware.device))
        finally:
            self.model.train(was_training)
        return reduce(logits, "sum").cpu().numpy()

    def _batches(self, encoded: Encoded) -> Iterator[np.ndarray]:
        """Rows of like length together, the longest first, so that running out of memory happens at once."""
        budget = _TOKENS_AT_ONCE.get(self.hardware.device.type, _TOKENS_AT_ONCE_ELSEWHERE)
        lengths = encoded.lengths()
        order = np.argsort(-lengths, kind="stable")
        while len(order):
            size = max(1, min(self.batch_size, budget // lengths[order[0]]))
            yield order[:size]
            order = order[size:]


def prepare_classifier(
    model: Any, hardware: Hardware, settings: HardwareSettings, *, gradient_checkpointing: bool = False
) -> Classifier:
    """Move an fp32 PEFT model to the hardware, and choose its path."""
    base = model.to(hardware.device).get_base_model()
    reason = "--stock_path" if settings.stock_path else obstacle(base, hardware.dtype)
    path = FastClassifier if reason is None else StockClassifier
    forward = path(base, hardware.dtype, checkpointing=gradient_checkpointing)
    described = "fast path" if reason is None else f"stock path ({reason})"
    return Classifier(model, forward, described, hardware, settings.per_device_eval_batch_size)


class StockClassifier(nn.Module):
    """A transformers model under autocast, with its frozen matrices converted once and for all."""

    def __init__(self, model: Any, dtype: torch.dtype, *, checkpointing: bool = False) -> None:
        super().__init__()
        self.model = model
        self.dtype = dtype
        self.checkpointing = checkpointing
        if checkpointing and not model.supports_gradient_checkpointing:
            raise UserError(
                f"{type(model).__name__} cannot recompute activations; drop --gradient_checkpointing."
            )
        if checkpointing:
            # transformers renamed this within the versions that we support.
            enable = getattr(model, "activation_checkpointing_enable", model.gradient_checkpointing_enable)
            enable({"use_reentrant": False})
        if dtype != torch.float32:
            output_layer(model).register_forward_hook(_recompute_in_fp32)
            for module in model.base_model.modules():
                if isinstance(module, nn.Linear | Conv1D) and not module.weight.requires_grad:
                    module.to(dtype)

    def forward(self, **batch: Tensor) -> Tensor:
        autocast = torch.autocast(self.model.device.type, self.dtype, enabled=self.dtype != torch.float32)
        # PEFT would widen LoRA's input to fp32 for autocast to narrow again. A recomputation, which runs
        # outside this block, must meet the same operations as the first pass.
        with autocast, disable_input_dtype_casting(self.model, active=not self.checkpointing):
            return self.model(**batch).logits.float()


def _recompute_in_fp32(linear: Any, inputs: tuple[Tensor], _: Tensor) -> Tensor:
    # bf16 has three digits, too few for a predicted score such as 2019.
    with torch.autocast(inputs[0].device.type, enabled=False):
        return linear.forward(inputs[0].float())
