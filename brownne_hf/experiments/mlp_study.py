"""`brownne-lab mlp --compare`: one row of the paper's Table 1 or 2, as a study."""

import functools
import shlex
import zlib
from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np
import torch

from .. import study
from .images import ImageData, Images
from .report import CommonSettings
from .trial import HIDDEN_WIDTHS, Diverged, Trial, build_mlp, run_trial

_SEARCHED = ("layers", "alpha", "brownian_n")
_ROW_SPREAD = 0.4
_TIMED_ROWS = 4096


@dataclass(frozen=True, kw_only=True)
class StudySettings(Trial, CommonSettings):
    compare: bool = False
    """Search for the best noise and the best dropout, and confirm both on the test images. It resumes."""
    seeds: int = 5
    """With --compare: fresh seeds for each arm of the confirmation."""
    search_layers: tuple[str, ...] = ()
    """With --compare: sets of layers to try, such as `0 1,2 all`. Default: the first, the middle, and all."""
    search_alphas: tuple[float, ...] = (0.03, 0.1, 0.25, 0.5, 1.0)
    """With --compare: strengths to try on each set of layers."""
    search_n: tuple[int, ...] = (0, 4, 10)
    """With --compare: the first is tried on every set and strength, and the others on the best of those."""
    search_dropouts: tuple[float, ...] = (0.01, 0.025, 0.05, 0.1, 0.15, 0.25)
    """With --compare: rates for the dropout control to try."""
    screening_share: float = 1.0
    """With --compare: poor settings are dropped after runs of this share of the epochs."""

    def __post_init__(self) -> None:
        Trial.__post_init__(self)
        CommonSettings.__post_init__(self)
        own = [name for name in StudySettings.__annotations__ if name != "compare"]
        idle = (*_SEARCHED, "overwrite_output_dir") if self.compare else own
        if given := [name for name in idle if getattr(self, name) != getattr(StudySettings, name)]:
            raise ValueError(
                f"--{given[0]} does not go with --compare, which takes --search_layers, --search_alphas and "
                "--search_n, and carries on in its folder."
                if self.compare
                else f"--{given[0]} needs --compare."
            )


def run_comparison(settings: StudySettings, load: Callable[[], ImageData], source: dict[str, Any]) -> None:
    """The search sees only `--train_fraction` of the training images, one draw for every trial.

    `source` holds the flags that chose the images.
    """
    recipe = Trial(**{field.name: getattr(settings, field.name) for field in fields(Trial)})
    plan = _plan(settings, recipe)
    data = load()
    count = max(1, round(recipe.train_fraction * len(data.train)))
    generator = torch.Generator().manual_seed(settings.seed)
    train = data.train[torch.randperm(len(data.train), generator=generator)[:count]]
    images = Images(torch.cat([train.pixels, data.test.pixels]), torch.cat([train.labels, data.test.labels]))

    def prepare(trial: study.Trial) -> tuple[Trial, ImageData]:
        epochs = max(1, round(trial.share * recipe.num_train_epochs))
        own = replace(_with_setting(recipe, trial.setting), train_fraction=1.0, num_train_epochs=epochs)
        trained, scored = (images[torch.from_numpy(rows)] for rows in (trial.split.train, trial.split.scored))
        return own, replace(data, train=trained, test=scored)

    def predict(trial: study.Trial) -> np.ndarray | None:
        """The reciprocal of each label's rank among the guesses, so that zero is the worst answer."""
        try:
            return 1 / (1 + run_trial(*prepare(trial), trial.seed).ranks.numpy())
        except Diverged:
            return None

    def seconds(trial: study.Trial) -> float:
        own, split = prepare(trial)
        few = replace(split, train=split.train[:_TIMED_ROWS], test=split.test[:1])
        pace = min(run_trial(replace(own, num_train_epochs=1), few, 0).train_seconds for _ in range(3))
        return pace * own.num_train_epochs * len(split.train) / len(few.train)

    def command(setting: study.Setting) -> str:
        words = ["brownne-lab", "mlp"]
        for name, value in (source | vars(_with_setting(recipe, setting))).items():
            if value != getattr(Trial, name, None) or (name in _SEARCHED and setting.layers):
                words += [f"--{name}", *map(str, value if isinstance(value, tuple) else [value])]
        return shlex.join(words)

    workload = study.Workload(
        f"the {recipe.architecture} MLP on {count:,} images of {data.name}",
        study.Rows(images.labels.numpy(), groups=np.arange(count)),
        tuple(study.Metric(f"top{k}", functools.partial(_top, k), _ROW_SPREAD) for k in (1, 3)),
        predict,
        seconds,
        command,
        {name: value for name, value in vars(recipe).items() if name not in _SEARCHED}
        | {"image checksum": zlib.crc32(images.pixels.numpy().data)},
    )
    say = functools.partial(print, flush=True)
    study.run_study(workload, plan, settings.output_dir, study.Team.from_environment(), say)


def _top(k: int, _: np.ndarray, reciprocal_ranks: np.ndarray) -> float:
    return float(np.mean(reciprocal_ranks >= 1 / k))


def _with_setting(recipe: Trial, setting: study.Setting) -> Trial:
    if not setting.layers:
        return replace(
            recipe, layers=(), dropout=recipe.dropout if setting.dropout is None else setting.dropout
        )
    layers = range(len(HIDDEN_WIDTHS[recipe.architecture])) if setting.layers == ("all",) else setting.layers
    return replace(recipe, layers=tuple(map(int, layers)), alpha=setting.alpha, brownian_n=setting.n)


def _plan(settings: StudySettings, recipe: Trial) -> study.Plan:
    middle = str(len(HIDDEN_WIDTHS[settings.architecture]) // 2)
    plan = study.Plan(
        study.parse_layer_sets(settings.search_layers or ("0", middle, "all")),
        settings.search_alphas,
        settings.search_n,
        ("keep",),
        tuple(rate for rate in settings.search_dropouts if rate != recipe.dropout),
        settings.screening_share,
        settings.seeds,
        settings.seed,
    )
    for layers in plan.layers:
        build_mlp(_with_setting(recipe, study.Setting(layers)), 1, 1)
    return plan
