"""Ideas for removing the cost of the swap to ReLU, and for getting a gain from the noise, on little data.

    python scripts/experiments/try_leads.py --data_dir data/glue --output_dir runs/leads [LEAD ...]

RoBERTa-base trains on 1,000 rows of CoLA, and is scored on 2,000 other training rows. The validation rows
are never scored, so they stay fit to confirm whatever wins here. Finished trials are kept.
"""

import argparse
import functools
from collections.abc import Callable
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from sklearn.metrics import roc_auc_score
from torch import Tensor
from torch.nn import functional as F

from brownne_hf.plugin.patched import PatchedActivation
from brownne_hf.study import Metric, Setting, Trial
from brownne_hf.study.folder import load_trial, save_trial
from brownne_hf.study.splits import Split
from brownne_hf.study.statistics import compare, score_arm
from brownne_hf.text.data.examples import Data
from brownne_hf.text.data.load import load_data
from brownne_hf.text.hardware import start_alone
from brownne_hf.text.model.build import Built, build_model
from brownne_hf.text.model.encoding import Encoded, encode
from brownne_hf.text.objectives.metrics import FORMULAS, predictions_of
from brownne_hf.text.options import TrainSettings
from brownne_hf.text.training.recipe import choose_recipe
from brownne_hf.writing import write_record
from glue_tasks.compare.trials import Trials

TRAINED, SCORED, EPOCHS, SEEDS = 1_000, 2_000, 8, (0, 1)
METRICS = (
    Metric("matthews_correlation", lambda true, z: FORMULAS["matthews_correlation"](true, predictions_of(z))),
    Metric("auc", lambda true, z: roc_auc_score(true, z[:, 1] - z[:, 0])),
)
SWAP = Setting(("7", "10"), base="relu")
NOISE = Setting(("all",), alpha=0.03, n=0)


@dataclass(frozen=True)
class Lead:
    description: str
    setting: Setting = field(default_factory=Setting)
    control: str = "baseline"
    flags: dict[str, Any] = field(default_factory=dict)
    before_training: Callable[[Built, Encoded], None] | None = None
    before_step: Callable[[PatchedActivation, float], None] | None = None
    """Gets each patched activation, and the share of the steps that is done."""


def ease(activation: PatchedActivation, progress: float) -> None:
    """gelu(kx) / k, with 1 / k falling from one to zero. The last quarter of the steps sees ReLU itself."""
    width = 1 - progress / 0.75
    activation.base = (lambda x: F.gelu(x / width) * width) if width > 0 else None


def raise_alpha(activation: PatchedActivation, progress: float) -> None:
    """Noise slows the early steps, and overfitting comes late. On average this is the constant noise."""
    activation.alpha = 2 * NOISE.alpha * progress


def lower_alpha(activation: PatchedActivation, progress: float) -> None:
    """The last steps see the model as evaluation does, without noise."""
    raise_alpha(activation, 1 - progress)


@torch.no_grad()
def correct_biases(built: Built, rows: Encoded) -> None:
    """Add to the next bias what each unit loses, on average, when ReLU takes GELU's place."""
    model = built.model.get_base_model().eval()
    batch = rows.batch(np.arange(128), model.device)
    layers = [model.base_model.encoder.layer[int(number)] for number in SWAP.layers]
    shifts: list[Tensor] = []

    def measure(_: Any, __: Any, output: Tensor) -> None:
        x = output[batch["attention_mask"].bool()]
        shifts.append((F.gelu(x) - F.relu(x)).mean(0))

    hooks = [layer.intermediate.dense.register_forward_hook(measure) for layer in layers]
    model(**batch)
    for layer, hook, shift in zip(layers, hooks, shifts, strict=True):
        hook.remove()
        layer.output.dense.bias += layer.output.dense.weight @ shift


FEED_FORWARD = tuple(f"{layer}.{part}.dense" for layer in SWAP.layers for part in ("intermediate", "output"))
LONG = {"num_train_epochs": 2 * EPOCHS}
LEADS = {
    "baseline": Lead("Unpatched"),
    "swap": Lead("ReLU in layers 7 and 10, no noise", SWAP),
    "eased": Lead("The swap, eased in", SWAP, before_step=ease),
    "lora": Lead(
        "The swap, with LoRA on its feed-forward weights",
        SWAP,
        flags={"lora_target_modules": ("query", "value", *FEED_FORWARD)},
    ),
    "bias": Lead("The swap, with the next bias corrected", SWAP, before_training=correct_biases),
    "noise": Lead("No swap: all layers, alpha 0.03, n 0", NOISE),
    "rising": Lead("That noise, rising from zero", NOISE, before_step=raise_alpha),
    "falling": Lead("That noise, falling to zero", NOISE, before_step=lower_alpha),
    "no-dropout": Lead("Unpatched, dropout off", Setting(dropout=0.0)),
    "no-dropout-noise": Lead("That noise, dropout off", replace(NOISE, dropout=0.0), "no-dropout"),
    "long": Lead("Unpatched, twice as long", flags=LONG),
    "long-noise": Lead("That noise, twice as long", NOISE, "long", LONG),
}


def predict(lead: Lead, settings: TrainSettings, data: Data, split: Split, seed: int) -> np.ndarray:
    assert data.train.labels is not None
    built = build_model(replace(settings, **lead.flags), data.schema, data.train.labels)
    if lead.before_training:
        lead.before_training(built, encode(data.train.take(split.train), built.tokenizer))
    recipe, _ = choose_recipe(built.settings, len(split.train), 1)
    trials = Trials(built, data.train, recipe, start_alone(settings))
    learner = trials.begin(Trial(lead.setting, seed, split))
    patched = [module for module in built.model.modules() if isinstance(module, PatchedActivation)]
    for index in range(recipe.steps):
        if lead.before_step:
            for activation in patched:
                lead.before_step(activation, index / recipe.steps)
        if learner.step(index).diverged:
            raise SystemExit(f"{lead.description}: the loss is not finite at step {index}.")
    return trials.logits(split.scored)


def compare_leads(metric: Metric, labels: np.ndarray, logits: dict[str, list[Any]]) -> dict[str, Any]:
    scores = {name: score_arm(metric, [labels] * len(SEEDS), own) for name, own in logits.items()}
    return {
        name: {
            "description": lead.description,
            "control": lead.control,
            "score": scores[name].whole.mean(),
            "by_seed": scores[name].whole.tolist(),
            **asdict(compare(metric, scores[name], scores[lead.control])),
        }
        for name, lead in LEADS.items()
    }


def trial_file(folder: Path, name: str, seed: int) -> Path:
    return folder / f"{name}-seed{seed}.npz"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("leads", nargs="*", metavar="LEAD", help=f"default: all of {' '.join(LEADS)}")
    parser.add_argument("--data_dir", required=True, help="GLUE on disk")
    parser.add_argument("--output_dir", type=Path, required=True)
    parser.add_argument("--threads", type=int)
    options = parser.parse_args()
    if unknown := set(options.leads) - set(LEADS):
        parser.error(f"there is no lead {min(unknown)}; choose among {' '.join(LEADS)}")

    transformers.logging.set_verbosity_error()
    settings = TrainSettings(
        task_name="cola",
        data_dir=options.data_dir,
        layers=("none",),
        num_train_epochs=EPOCHS,
        threads=options.threads,
    )
    data = load_data(settings, settings.seed)
    assert data.train.labels is not None
    order = np.random.default_rng(0).permutation(len(data.train))
    split = Split("search", order[:TRAINED], order[TRAINED : TRAINED + SCORED])
    options.output_dir.mkdir(parents=True, exist_ok=True)
    file = functools.partial(trial_file, options.output_dir)
    for name in options.leads or LEADS:
        for seed in SEEDS:
            if not file(name, seed).exists():
                save_trial(file(name, seed), predict(LEADS[name], settings, data, split, seed))
                print(f"Finished {name}, seed {seed}.", flush=True)

    if all(file(name, seed).exists() for name in LEADS for seed in SEEDS):
        logits = {name: [load_trial(file(name, seed)) for seed in SEEDS] for name in LEADS}
        tables = {m.name: compare_leads(m, data.train.labels[split.scored], logits) for m in METRICS}
        record = {"seeds": SEEDS, "rows": {"train": TRAINED, "scored": SCORED}, "metrics": tables}
        write_record(options.output_dir / "results.json", 1, record)


if __name__ == "__main__":
    main()
