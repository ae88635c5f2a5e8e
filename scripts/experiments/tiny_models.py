"""Tiny random models of transformers' architectures, with inputs for them. Used by sweep_architectures.py."""

import inspect
import math
import re
from collections.abc import Iterator
from typing import Any

import torch
import transformers
from transformers.models.auto import modeling_auto

DEPTH = re.compile(r"^(?!.*(kv|dense|shared|mtp|nextn|predict))(\w+_)?(layers|n_layer|depth|num_blocks)$")
_LAYERS = 4
_VOCABULARY = 300
_MOST_PARAMETERS = 200e6
_FEED_FORWARD_WIDTH = re.compile(r"intermediate_size|ffn_dim|ffn_hidden_size|^d_ff$|^dff$|d_inner|mlp_dim")
_EXPERTS = re.compile(r"^(\w+_)?(n|num)_(local_|routed_)?experts$")
_ACTIVE_EXPERTS = re.compile(r"experts_per_tok|top_k_experts|^moe_(top_?)?k$")
_WIDTH = re.compile(r"^(\w+_)?(hidden_size|d_model|n_embd|embed_dim|emb_dim)$|^dim$")
_HEADS = re.compile(r"^(\w+_)?(attention_heads|num_heads|n_heads?)$")
_KEY_HEADS = re.compile(r"num_key_value_heads|kv_heads|kv_n_heads")
# Fields that some default configs leave as None, though their models need a number.
_UNSET = {"vocab_size": _VOCABULARY, "n_routed_experts": 4, "n_shared_experts": 1, "num_experts_per_tok": 2}


def class_names() -> dict[str, str]:
    """Each model type's bare model, or else its first model with a head."""
    tables = [table for name, table in vars(modeling_auto).items() if name.endswith("MAPPING_NAMES")]
    names: dict[str, str] = {}
    for table in (modeling_auto.MODEL_MAPPING_NAMES, *tables):
        for model_type, name in table.items():
            name = name if isinstance(name, str) else name[0]
            if not name.endswith("Config"):
                names.setdefault(model_type, name)
    return dict(sorted(names.items()))


def candidates(model_type: str, class_name: str) -> Iterator[Any]:
    """Models in eval mode, narrow first; or the exception that building one raised."""
    for narrow in (True, False):
        try:
            config_class = transformers.CONFIG_MAPPING[model_type]
            config = config_class.from_dict(_shrink(config_class().to_dict(), narrow))
            model_class = getattr(transformers, class_name)
            with torch.device("meta"):
                size = sum(weight.numel() for weight in model_class(config).parameters())
            if size > _MOST_PARAMETERS:
                raise MemoryError(f"{size:,} parameters")
            torch.manual_seed(0)
            yield _enliven(model_class(config).float().eval())
        except Exception as error:
            yield error


def inputs(model: Any) -> Iterator[dict[str, Any]]:
    """Guesses at keyword arguments that `model` accepts, the fullest first."""
    config = model.config
    vision = getattr(config, "vision_config", None) or config
    patch = _first(vision, "patch_size", default=16)
    side = _first(vision, "image_size", default=64)
    height, width = getattr(vision, "image_size", None) if _is_pair(vision) else (side, side)  # type: ignore[misc]
    channels = _first(vision, "num_channels", "in_channels", default=3)
    frames = _first(vision, "num_frames", "frames_per_clip", default=2)
    ids = torch.arange(5, 21).view(2, 8)
    mels = _first(config, "num_mel_bins", "feature_size", "feature_projection_input_dim", default=80)
    steps = 2 * _first(config, "max_source_positions", default=32)
    text = {"input_ids": ids, "decoder_input_ids": ids, "attention_mask": torch.ones_like(ids)}
    image = {"pixel_values": torch.randn(2, channels, height, width)}
    flat = torch.randn(16, channels * patch * patch * _first(vision, "temporal_patch_size", default=1))
    grid = dict.fromkeys(("grid_thw", "image_grid_thw"), torch.tensor([[1, 4, 4]]))
    video = torch.randn(1, frames, channels, height, width)
    guesses = (
        text | image,
        text,
        image,
        {"pixel_values": video, "pixel_values_videos": video},
        {"hidden_states": flat, "pixel_values": flat} | grid,
        {"pixel_values": flat.view(16, -1, patch, patch)} | grid,
        {
            "pixel_values": flat[None],
            "spatial_shapes": torch.tensor([[4, 4]]),
            "pixel_attention_mask": torch.ones(1, 16),
        },
        {"input_values": torch.randn(2, 4000), "decoder_input_ids": ids},
        {"input_values": torch.randn(2, 1, 4000)},
        {"input_features": torch.randn(2, 64, mels), "attention_mask": torch.ones(2, 64, dtype=torch.long)},
        text | {"bbox": torch.zeros(2, 8, 4, dtype=torch.long)},
        {"input_features": torch.randn(2, mels, min(steps, 3000)), "decoder_input_ids": ids},
        {"input_features": torch.randn(2, 64, mels), "decoder_input_ids": ids},
        {"inputs_embeds": torch.randn(2, 8, _first(config, "hidden_size", default=1))},
    )
    accepted = inspect.signature(model.forward).parameters
    seen: list[Any] = [[]]
    for guess in guesses:
        guess = {name: value for name, value in guess.items() if name in accepted}
        if (shapes := [(name, value.shape) for name, value in guess.items()]) not in seen:
            seen.append(shapes)
            yield guess | ({"use_cache": False} if "use_cache" in accepted else {})


def _shrink(config: dict[str, Any], narrow: bool) -> dict[str, Any]:
    numbers = {name: value for name, value in config.items() if type(value) is int}
    depths = {value for name, value in numbers.items() if DEPTH.match(name) and value > _LAYERS}
    small = dict(config)
    for name, value in config.items():
        if name == "per_layer_config" and isinstance(value, dict):
            small[name] = {index: entry for index, entry in value.items() if int(index) < _LAYERS}
        elif isinstance(value, dict) and ("model_type" in value or name.endswith("_config")):
            small[name] = _shrink(value, narrow)
        elif isinstance(value, list | tuple) and name == "depths":
            small[name] = [min(depth, 2) for depth in value]
        elif isinstance(value, list | tuple) and len(value) in depths:
            # End with another kind of layer, if there is one, so that hybrid models stay hybrid.
            first = value[: _LAYERS - 1]
            small[name] = [*first, next((entry for entry in value if entry not in first), value[-1])]
        elif value is None and name in _UNSET and "hidden_size" in numbers:
            small[name] = _UNSET[name]
        elif name in ("out_features", "out_indices", "stage_names") and depths:
            del small[name]
        elif name in numbers:
            small[name] = _shrink_number(name, value, numbers)
    heads = max((value for name, value in numbers.items() if _HEADS.match(name)), default=0)
    if heads and config.get("head_dim", 0) is None:
        small["head_dim"] = numbers.get("hidden_size", heads) // heads
    if heads and config.get("num_key_value_heads", 0) is None:
        small["num_key_value_heads"] = 2 if narrow else heads
    if narrow and heads not in (1, 2):
        small |= _narrowed(numbers, heads or 16)
    return small


def _shrink_number(name: str, value: int, numbers: dict[str, int]) -> int:
    limits = (
        (DEPTH.match(name), _LAYERS),
        (_FEED_FORWARD_WIDTH.search(name), 64),
        (_EXPERTS.match(name), 4),
        (_ACTIVE_EXPERTS.search(name), 2),
        (name in ("n_group", "topk_group", "first_k_dense_replace"), 1),
        (name == "num_kv_shared_layers", 0),
        ("vocab_size" in name, _VOCABULARY),
        (name.endswith(("token_id", "token_index")), 21 + value % 200),
        (
            name == "image_size" and "window_size" not in numbers,
            math.lcm(32, numbers.get("patch_size", 1)) * 2,
        ),
    )
    return min([value, *(limit for applies, limit in limits if applies)])


def _narrowed(numbers: dict[str, int], heads: int) -> dict[str, int]:
    """Two heads of their usual size, on which rotary embeddings depend."""
    widths = {name: max(value // heads, 8) * 2 for name, value in numbers.items() if _WIDTH.match(name)}
    widths = {name: value for name, value in widths.items() if not _FEED_FORWARD_WIDTH.search(name)}
    return widths | {
        name: min(value, 2)
        for name, value in numbers.items()
        if _HEADS.match(name) or _KEY_HEADS.search(name)
    }


def _enliven(model: Any) -> Any:
    """Fill weights that start at zero (layer scales, gates), since they would hide any change before them."""
    with torch.no_grad():
        for weight in model.parameters():
            if weight.is_floating_point() and weight.numel() and not 1e-4 < weight.abs().max() < 1e4:
                weight.normal_(std=0.1)
    return model


def _first(config: Any, *names: str, default: int) -> int:
    values = (getattr(config, name, None) for name in names)
    value = next((value for value in values if value), default)
    return value[-1] if isinstance(value, list | tuple) else value if isinstance(value, int) else default


def _is_pair(config: Any) -> bool:
    size = getattr(config, "image_size", None)
    return isinstance(size, list | tuple) and len(size) == 2
