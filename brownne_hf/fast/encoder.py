"""The forward pass of a BERT-like classifier, on real tokens only."""

import functools
from operator import attrgetter
from types import ModuleType
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from . import portable
from .layout import LAYOUTS, Layout
from .memory import keep_freed_memory, unmap_pages_around
from .packing import Packing
from .projection import PackedProjection, Projection


class FastClassifier(nn.Module):
    """Computes `model`'s logits, and through them the gradients of its LoRA matrices and head.

    It takes batches padded on the right. The embeddings, the head and any patched activation are the
    model's own modules; the first two run in fp32. `operations` is `cpu` or `portable`, by default
    whichever suits the model's device.
    """

    def __init__(
        self,
        model: Any,
        dtype: torch.dtype,
        *,
        checkpointing: bool = False,
        operations: ModuleType | None = None,
    ) -> None:
        super().__init__()
        if operations is None and model.device.type == "cpu":
            from . import cpu as operations  # Imports numba.
        self.model = model
        self.dtype = dtype
        self.checkpointing = checkpointing
        self.operations = operations or portable
        self.layout = LAYOUTS[type(model).__name__]
        packed = self.operations is not portable and PackedProjection.is_available(dtype)
        projection = PackedProjection if packed else Projection
        modules = model.base_model.get_submodule(self.layout.layers)
        self.layers = [
            _Layer(module, self.layout, model, self.operations, projection, dtype) for module in modules
        ]
        unmap_pages_around(modules[0].get_submodule(self.layout.up).weight)
        keep_freed_memory()

    def forward(
        self, input_ids: Tensor, attention_mask: Tensor, token_type_ids: Tensor | None = None
    ) -> Tensor:
        packing = self.operations.pack(attention_mask)
        x = self._embed(input_ids, token_type_ids, packing).to(self.dtype)
        for layer in self.layers:
            # The head reads each row's first token, so the last layer computes no other.
            arguments = (x, packing, layer is self.layers[-1])
            recompute = self.checkpointing and self.training
            x = checkpoint(layer, *arguments, use_reentrant=False) if recompute else layer(*arguments)
        return self.layout.head(self.model, x.float()[:, None])

    def _embed(self, input_ids: Tensor, token_type_ids: Tensor | None, packing: Packing) -> Tensor:
        backbone = self.model.base_model
        embeddings = backbone.embeddings
        if hasattr(embeddings, "create_position_ids_from_input_ids"):
            positions = embeddings.create_position_ids_from_input_ids(input_ids, embeddings.padding_idx)
        else:
            positions = torch.arange(input_ids.shape[1], device=input_ids.device).expand_as(input_ids)
        padded = {"input_ids": input_ids, "position_ids": positions}
        if token_type_ids is not None and hasattr(embeddings, "token_type_embeddings"):
            padded["token_type_ids"] = token_type_ids
        # The module ends with torch's dropout, which on a CPU takes longer than all the rest of it.
        rate, training = _rate(embeddings.dropout), embeddings.dropout.training
        embeddings.dropout.training = False
        try:
            x = embeddings(**{name: packing.pack(ids)[None] for name, ids in padded.items()})[0]
        finally:
            embeddings.dropout.training = training
        x = self.operations.dropout(x, rate)
        return backbone.embeddings_project(x) if hasattr(backbone, "embeddings_project") else x


class _Layer:
    def __init__(
        self,
        module: nn.Module,
        layout: Layout,
        model: Any,
        operations: ModuleType,
        projection: type[Projection],
        dtype: torch.dtype,
    ) -> None:
        def project(*paths: str) -> Projection:
            return projection([module.get_submodule(path) for path in paths], dtype, model.device)

        def part(path: str | None) -> Any:
            return path and module.get_submodule(path)

        self.operations = operations
        self.heads = model.config.num_attention_heads
        self.qkv = project(*layout.qkv)
        self.attention_dropout = part(layout.attention_dropout)
        self.attention_out = project(layout.attention_out)
        self.attention_out_dropout = part(layout.attention_out_dropout)
        self.attention_norm = part(layout.attention_norm)
        self.up = project(layout.up)
        # Looked up at each call, so that patching or unpatching the model later takes effect.
        self.find_activation = functools.partial(attrgetter(layout.activation), module)
        self.down = project(layout.down)
        self.down_dropout = part(layout.down_dropout)
        self.norm = part(layout.norm)

    def __call__(self, x: Tensor, packing: Packing, first_only: bool) -> Tensor:
        attend, add_and_normalise = self.operations.attend, self.operations.add_and_normalise
        mixed = attend(self.qkv(x), packing, self.heads, _rate(self.attention_dropout), first_only)
        if first_only:
            x = x.index_select(0, packing.starts[:-1])
        x = add_and_normalise(
            self.attention_out(mixed), x, self.attention_norm, _rate(self.attention_out_dropout)
        )
        return add_and_normalise(
            self.down(self._activate(self.up(x))), x, self.norm, _rate(self.down_dropout)
        )

    def _activate(self, x: Tensor) -> Tensor:
        activation = self.find_activation()
        return self.operations.gelu(x) if type(activation).__name__ == "GELUActivation" else activation(x)


def _rate(dropout: nn.Dropout | None) -> float:
    return dropout.p if dropout is not None and dropout.training else 0.0
