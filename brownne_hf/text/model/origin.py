"""Where training starts: a pretrained model, and perhaps an adapter on it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from peft import LoraConfig
from safetensors.torch import load_file
from torch import Tensor
from transformers.utils import cached_file

from brownne_hf.errors import UserError, setting
from brownne_hf.plugin import Record, base_of, read_adapter
from brownne_hf.text.data.examples import Schema
from brownne_hf.text.model.backbone import Backbone, load_backbone, loading
from brownne_hf.text.model.head import label_order
from brownne_hf.text.options import ModelOptions
from brownne_hf.text.recipe import Recipe
from brownne_hf.text.runs.folder import RESULTS, WEIGHTS, open_run


@dataclass(frozen=True)
class StoredAdapter:
    """The one that `init_adapter` names."""

    name: str
    config: Any
    record: Record | None
    weights: dict[str, Tensor]

    @property
    def labels(self) -> Sequence[str] | None:
        return self.record.labels if self.record else None

    @property
    def pooling(self) -> str:
        return "mean" if self.record and self.record.pooling == "mean" else "model"


@dataclass(frozen=True)
class Origin:
    backbone: Backbone
    adapter: StoredAdapter | None
    knows_labels: bool
    """Whether either has an output layer that was trained on these very labels."""


def load_origin(options: ModelOptions, recipe: Recipe, schema: Schema) -> Origin:
    name, revision, run, adapter = options.model_name_or_path, options.model_revision, None, None
    if options.init_adapter is not None:
        source = str(Path(options.init_adapter).expanduser())
        if Path(source, RESULTS).exists() and Path(source, "settings.json").exists():
            run = open_run(source)
            run.require_whole()
        # A run's settings may say all-linear, where its adapter lists the layers.
        same = run is not None and tuple(run.settings["lora_target_modules"]) == options.lora_target_modules
        adapter = _read_adapter(source, replace(options, lora_target_modules=()) if same else options)
        if name is None:
            name = run.base() if run else base_of(source, adapter.config, adapter.record)
            revision = revision or (adapter.record.base_revision if adapter.record else None)
    name = name or (recipe.model if len(schema.text_columns) == 1 else recipe.pair_model)
    backbone = load_backbone(name, revision, schema.objective, dropout=recipe.dropout(options))
    if run is not None:
        backbone.require_same(run.results.get("base_fingerprint"), run.folder)
    carried = adapter is not None and label_order(adapter.labels, schema.objective.names) is not None
    return Origin(backbone, adapter, carried or backbone.kept_output)


def _read_adapter(name: str, options: ModelOptions) -> StoredAdapter:
    asked = setting("init_adapter", name)
    with loading(asked):
        config, record = read_adapter(name)
        weights = load_file(cached_file(name, WEIGHTS))
    if type(config) is not LoraConfig:
        raise UserError(f"{asked} is a {config.peft_type.value} adapter; it must be LoRA.")
    fixed = {
        "lora_r": (options.lora_r, config.r),
        "lora_alpha": (options.lora_alpha, config.lora_alpha),
        "lora_target_modules": (sorted(options.lora_target_modules), sorted(config.target_modules)),
    }
    for option, (wanted, stored) in fixed.items():
        if wanted and wanted != stored:
            raise UserError(f"{setting(option, wanted)} differs from {stored} in {asked}. Leave it out.")
    return StoredAdapter(name, config, record, weights)
