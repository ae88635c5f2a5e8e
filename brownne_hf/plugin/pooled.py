"""The hook through which a classifier's head reads the mean of the tokens, and where a model keeps it."""

from typing import Any, Literal

import torch
from torch import Tensor, nn

# In ModernBERT's words: the mean of the tokens, or the first token.
Pooling = Literal["mean", "cls"]

_HANDLE = "_brownne_hf_pooling"


def is_classifier(model: nn.Module) -> bool:
    return any(base.__name__.endswith("ForSequenceClassification") for base in type(model).__mro__)


def pools_natively(model: Any) -> bool:
    """Whether this is a classifier whose config chooses the pooling."""
    return is_classifier(model) and getattr(vars(model).get("config"), "model_type", None) == "modernbert"


def is_hooked(model: Any) -> bool:
    return is_classifier(model) and _HANDLE in vars(getattr(model, "base_model", model))


def pooling_of(model: Any) -> Pooling | None:
    """None where the model pools as its class does, and has no say in it."""
    if pools_natively(model):
        return model.config.classifier_pooling
    return "mean" if is_hooked(model) else None


def set_pooling(model: Any, pooling: Pooling | None) -> None:
    if pools_natively(model):
        model.config.classifier_pooling = pooling or model.config.classifier_pooling
    elif pooling == "mean" and not is_hooked(model):
        backbone = model.base_model
        vars(backbone)[_HANDLE] = backbone.register_forward_hook(_put_mean_first, with_kwargs=True)
    elif pooling != "mean" and is_hooked(model):
        vars(model.base_model).pop(_HANDLE).remove()


def _put_mean_first(backbone: Any, args: tuple[Any, ...], kwargs: dict[str, Any], output: Any) -> Any:
    """Put the normalised mean in the first token's place. It keeps no state, so copies are safe."""
    states = output[0]
    mask = kwargs.get("attention_mask", args[1] if len(args) > 1 else None)
    # DistilBERT's config has no such field, and its norms have this value written in.
    first = _normalised_mean(states, mask, getattr(backbone.config, "layer_norm_eps", 1e-12))[:, None]
    changed = {"last_hidden_state": torch.cat([first, states[:, 1:]], dim=1)}
    if getattr(backbone, "pooler", None) is not None:  # BERT's has already run, on the first token.
        changed["pooler_output"] = backbone.pooler(first)
    if isinstance(output, tuple):
        return (*changed.values(), *output[len(changed) :])
    for name, value in changed.items():
        output[name] = value
    return output


def _normalised_mean(states: Tensor, mask: Tensor | None, eps: float) -> Tensor:
    wide = states.to(torch.promote_types(states.dtype, torch.float32))
    if mask is None:
        mean = wide.mean(1)
    elif mask.shape == states.shape[:2]:
        real = mask.to(states.device).bool()[..., None]
        mean = wide.where(real, 0).sum(1) / real.sum(1).clamp(min=1)
    else:
        raise ValueError(
            f"attention_mask has shape {tuple(mask.shape)}: to pool by the mean it must be (rows, tokens)."
        )
    return nn.functional.layer_norm(mean, mean.shape[-1:], eps=eps).to(states.dtype)
