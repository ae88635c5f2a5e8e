"""`brownne compare`: hands the data and the model to a study."""

import functools
import json
import logging
import shlex
import zlib
from dataclasses import asdict, fields, replace
from pathlib import Path
from typing import Any

import numpy as np
from scipy.special import log_softmax

from brownne_hf.errors import Stopped, UserError
from brownne_hf.plugin import count_layers
from brownne_hf.plugin.patched import PatchedActivation
from brownne_hf.study import Metric, Plan, Rows, Setting, Team, Workload, parse_layer_sets, run_study
from brownne_hf.text.data.examples import Data, Examples
from brownne_hf.text.data.load import load_data
from brownne_hf.text.data.splitting import text_groups
from brownne_hf.text.hardware import start_alone
from brownne_hf.text.model.build import build_model, paper_layers, patch_model
from brownne_hf.text.objectives.metrics import FORMULAS, LOWER_IS_BETTER, metric_names, predictions_of
from brownne_hf.text.options import ModelSettings, RecipeSettings, TrainSettings
from brownne_hf.text.training.command import describe_data
from brownne_hf.text.training.recipe import choose_recipe
from glue_tasks.compare.settings import CompareSettings
from glue_tasks.compare.trials import Trials, with_setting
from glue_tasks.settings_file import as_flag

logger = logging.getLogger("brownne_hf.commands")

# Two seeds of one classifier disagree on about a tenth of the rows. rmse's is in deviations of the labels.
_ROW_SPREADS = {"matthews_correlation": 0.8, "macro_f1": 0.45, "pearson": 0.2, "spearmanr": 0.2, "rmse": 0.2}


def compare(settings: CompareSettings) -> dict[str, Any]:
    """Run the study, or what is left of it, and return what its results.json holds."""
    settings.check()
    team = Team.from_environment()
    folder = Path(settings.output_dir).expanduser() if settings.output_dir else None
    try:
        workload, plan = prepare_study(settings)
        return run_study(workload, plan, folder, team, functools.partial(print, flush=True))
    except KeyboardInterrupt:
        raise Stopped("Stopped. Every finished trial is kept: run the same command to carry on.") from None
    except ValueError as error:
        raise UserError(error) from error


def prepare_study(settings: CompareSettings) -> tuple[Workload, Plan]:
    plan = _plan(settings)
    hardware = start_alone(settings)
    patch = {flag: getattr(TrainSettings, flag) for flag in ("alpha", "base", "brownian_n")}
    asked = replace(settings.training(), layers=("none",), **patch)

    data = load_data(replace(asked, test_file=None), asked.seed)
    names = metric_names(data.schema, asked.task_name, asked.metric_name)
    assert data.train.labels is not None
    describe_data(data, data.train.labels)
    examples, rows = _rows(data, asked)

    built = build_model(asked.resolved(), data.schema, data.train.labels)
    recipe, resolved = choose_recipe(built.settings, len(data.train), 1)
    trials = Trials(built, examples, recipe, hardware)
    logger.info("Model: %s on the %s; %s.", resolved.model_name_or_path, trials.classifier.path, hardware)

    flags = (field.name for group in (ModelSettings, RecipeSettings) for field in fields(group))
    identity = {flag: getattr(resolved, flag) for flag in flags if flag not in patch} | {
        "recipe": asdict(recipe),
        "precision": hardware.precision,
        "training rows": len(rows.training),
        "text checksum": zlib.crc32(json.dumps(examples.texts).encode()),
    }
    source = asked.task_name or asked.dataset_name or Path(str(asked.train_file)).name
    workload = Workload(
        f"{Path(str(resolved.model_name_or_path)).name} on {source}",
        rows,
        tuple(_metric(name, data.train.labels) for name in names),
        trials.predict,
        trials.seconds,
        functools.partial(_command, asked),
        identity,
        Metric("log_loss", _log_loss, lower_is_better=True) if data.schema.label_names else None,
    )
    return workload, _fit_to_model(plan, settings, trials)


def _rows(data: Data, settings: TrainSettings) -> tuple[Examples, Rows]:
    """Where `train` would hold out rows of its own accord, they go back, and the study cross-validates."""
    assert data.deciding is not None
    examples = Examples.joined([data.train, data.validation[data.deciding]])
    assert examples.labels is not None
    sized = settings.validation_fraction or settings.max_train_samples or settings.max_eval_samples
    pooled = data.held_out and not sized and settings.train_fraction == 1
    if pooled:
        logger.info("With no validation file, the study pools those rows again and cross-validates.")
    return examples, Rows(examples.labels, text_groups(examples if pooled else data.train))


def _metric(name: str, labels: np.ndarray) -> Metric:
    spread = _ROW_SPREADS.get(name, Metric.row_spread) * (float(labels.std()) if name == "rmse" else 1)
    return Metric(
        name,
        lambda true, logits: FORMULAS[name](true, predictions_of(logits)),
        spread,
        name in LOWER_IS_BETTER,
    )


def _log_loss(labels: np.ndarray, logits: np.ndarray) -> float:
    return -log_softmax(logits, axis=1)[np.arange(len(labels)), labels].mean()


def _plan(settings: CompareSettings) -> Plan:
    """As far as the flags alone say, so that bad ones are refused before anything is loaded."""
    return Plan(
        (settings.layers,) if settings.layers else parse_layer_sets(settings.search_layers or ("all",)),
        settings.search_alphas if settings.alpha is None else (settings.alpha,),
        settings.search_n if settings.brownian_n is None else (settings.brownian_n,),
        (settings.base or "keep",),
        settings.search_dropouts,
        settings.screening_share,
        settings.seeds,
        settings.seed,
    )


def _fit_to_model(plan: Plan, settings: CompareSettings, trials: Trials) -> Plan:
    layers = plan.layers if settings.layers or settings.search_layers else _usual_layers(trials)
    for chosen in layers:  # Refuses layers that the model lacks, before any trial.
        trials.apply(Setting(chosen, base=plan.bases[0]))
    if settings.base is None and _swaps(trials, layers[0]):
        plan = replace(plan, bases=("keep", "relu"))
    return replace(plan, layers=layers, dropouts=tuple(filter(trials.dropout.changes, plan.dropouts)))


def _usual_layers(trials: Trials) -> tuple[tuple[str, ...], ...]:
    """An early layer, the paper's, and all; but layers that share their weights go only all together."""
    model = trials.built.model.get_base_model()
    stack = patch_model(model, with_setting(trials.built.settings, Setting(("all",)))).stack
    depth = count_layers(model, stack)
    usual = dict.fromkeys([(str(depth // 6),), paper_layers(depth), ("all",)])
    return tuple(chosen for chosen in usual if _fits(trials, Setting(chosen)))


def _fits(trials: Trials, setting: Setting) -> bool:
    try:
        trials.apply(setting)
    except UserError:
        return False
    return True


def _swaps(trials: Trials, layers: tuple[str, ...]) -> bool:
    """Whether the model can take ReLU, and does not have it already."""
    modules = trials.built.model.modules()
    fits = _fits(trials, Setting(layers, base="relu"))
    return fits and any(isinstance(module, PatchedActivation) and module.swapped for module in modules)


def _command(asked: TrainSettings, setting: Setting) -> str:
    """The patch is spelled out in full, and the rest where it is not the default."""
    settings = asdict(with_setting(asked, setting))
    always = ("alpha", "brownian_n") if setting.alpha else ()
    flags = [
        as_flag(name, value)
        for name, value in settings.items()
        if name in always or value != getattr(TrainSettings, name)
    ]
    return shlex.join(["brownne", "train", *(word for flag in flags for word in flag)])
