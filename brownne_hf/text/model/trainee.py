"""The model to train. It is loaded once, and can be put back to its start under any patch and seed."""

import math
import zlib
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from brownne_hf.errors import UserError
from brownne_hf.plugin import patch, pool_by_mean, unpatch
from brownne_hf.text.hardware import Hardware
from brownne_hf.text.model.adapter import add_adapter
from brownne_hf.text.model.head import head_modules, output_layer, output_layer_name, pass_through
from brownne_hf.text.model.network import Network
from brownne_hf.text.model.origin import Origin
from brownne_hf.text.model.tokenizer import fit_tokenizer
from brownne_hf.text.objectives.base import Objective
from brownne_hf.text.plan import Plan


@dataclass(frozen=True)
class Trainee:
    network: Network
    objective: Objective
    knows_labels: bool
    """Whether its output layer starts out trained."""
    start: dict[str, Tensor | None]
    """Each weight of the adapter and the head, as loaded. None stands for a matrix drawn at random."""

    @property
    def weights(self) -> dict[str, Tensor]:
        """Those weights now. Only the ones that require a gradient are trained."""
        return {name: weight for name, weight in self.network.model.named_parameters() if name in self.start}

    def reset(self, plan: Plan) -> None:
        """The same seed gives the same new weights, whatever the patch."""
        apply_patch(self.network.bare, plan)
        deviation = getattr(self.network.model.config, "initializer_range", 0.02)
        for name, weight in self.weights.items():
            if (start := self.start[name]) is None:
                generator = torch.Generator().manual_seed(zlib.crc32(name.encode(), plan.schedule.seed))
                start = torch.empty(weight.shape)
                if "lora_A" in name:  # As PEFT draws it.
                    nn.init.kaiming_uniform_(start, a=math.sqrt(5), generator=generator)
                else:
                    start.normal_(std=deviation, generator=generator)
            weight.data.copy_(start)
        # Even where the layers keep their dropout, the probe's own input has none.
        for module in head_modules(self.network.bare).values() if plan.head_start == "probe" else ():
            if isinstance(module, nn.Dropout):
                module.p = 0.0


def build_trainee(
    origin: Origin, plan: Plan, objective: Objective, hardware: Hardware, *, checkpointing: bool
) -> Trainee:
    backbone, stored = origin.backbone, origin.adapter
    fit_tokenizer(
        backbone.tokenizer,
        backbone.model,
        max_length=plan.max_length,
        split_special_tokens=plan.split_special_tokens,
    )
    if plan.pooling == "mean":
        pool_by_mean(backbone.model)
    head, new = set(backbone.own_modules), backbone.new_weights
    # A hidden layer is of no use to a probe if it is new, or if it was trained on the first token.
    useless = plan.pooling == "mean" or any(
        not key.startswith(output_layer_name(backbone.model)) for key in new
    )
    if plan.head_start == "probe" and useless and not (stored or origin.knows_labels):
        head |= {name for name in pass_through(backbone.model) if name.partition(".")[0] not in head}
        new = frozenset()
    model = add_adapter(origin, plan, head)
    apply_patch(model.get_base_model(), plan)
    output = output_layer(model).weight

    def is_new(name: str, weight: Tensor) -> bool:
        if weight is output:
            return not origin.knows_labels
        if "lora_" in name:
            return stored is None and "lora_A" in name
        key = name.replace(".modules_to_save.default", "")
        lacking = key.removeprefix("base_model.model.") in new
        return weight.ndim > 1 and lacking and (stored is None or key not in stored.weights)

    weights = {name: weight for name, weight in model.named_parameters() if weight.requires_grad}
    start = {name: None if is_new(name, w) else w.detach().clone() for name, w in weights.items()}
    for name, weight in weights.items():
        weight.requires_grad_(plan.head_start != "probe" or "modules_to_save" not in name)
    network = Network(model, backbone.tokenizer, hardware, checkpointing)
    return Trainee(network, objective, origin.knows_labels, start)


def apply_patch(model: Any, plan: Plan) -> None:
    unpatch(model)
    if plan.layers == ("none",):
        return
    layers: Any = "all" if plan.layers == ("all",) else [int(word) for word in plan.layers]
    try:
        patch(
            model,
            layers,
            alpha=plan.alpha,
            n=plan.brownian_n,
            v=plan.brownian_v,
            base=plan.base,
            stack=plan.stack,
        )
    except ValueError as error:
        raise UserError(
            f"{error} (See `layers`, `stack` and `base`; `layers='none'` skips the patch.)"
        ) from error
