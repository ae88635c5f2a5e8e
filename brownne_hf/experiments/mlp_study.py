"""`brownne-lab mlp --compare`: one row of the paper's Table 1 or 2, as a study."""

import functools
import zlib
from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np
import torch

from ..shell import as_flags, command_line
from ..study.arms import SHORTER, Candidate, control_arm, parse_layer_sets
from ..study.design import Design, Measure, Trial, Workload
from ..study.folder import Team
from ..study.run import run_study, usual_folder
from ..study.splits import StudyRows
from .images import ImageData, Images
from .report import CommonSettings
from .trial import HIDDEN_WIDTHS, LossNotFinite, Mlp, build_mlp, run_trial

_SEARCHED = ("layers", "alpha", "brownian_n")
_TIMED_ROWS = 4096


@dataclass(frozen=True, kw_only=True)
class StudySettings(Mlp, CommonSettings):
    compare: bool = False
    """Search for the best noise and controls, and confirm them on the test images. It resumes."""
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
    search_shares: tuple[float, ...] = (0.25, 0.5, 0.75)
    """With --compare: shares of the epochs for the control of shorter training to try."""
    same_train_rows: bool = False
    """With --compare: confirm on the search's training images, not on a new draw for each seed."""
    screening_share: float = 1.0
    """With --compare: poor settings are dropped after runs of this share of the epochs."""

    def __post_init__(self) -> None:
        Mlp.__post_init__(self)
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
    """The search sees one draw of `--train_fraction` of the training images.

    `source` holds the flags that chose the images.
    """
    mlp = Mlp(**{field.name: getattr(settings, field.name) for field in fields(Mlp)})
    design = _design(settings, mlp)
    data = load()
    count = max(1, round(mlp.train_fraction * len(data.train)))
    generator = torch.Generator().manual_seed(settings.seed)
    train = data.train[torch.randperm(len(data.train), generator=generator)[:count]]
    parts = [train, data.test, *([data.train] if count < len(data.train) else [])]
    images = Images(torch.cat([part.pixels for part in parts]), torch.cat([part.labels for part in parts]))
    labels, own = images.labels.numpy(), count + len(data.test)

    def predict(trial: Trial) -> np.ndarray | None:
        """The reciprocal of each label's rank among the guesses, so that zero is the worst answer."""
        trained, scored = (images[torch.from_numpy(rows)] for rows in (trial.split.train, trial.split.scored))
        changed = replace(_as_candidate(mlp, trial.candidate, trial.share), train_fraction=1.0)
        try:
            ranks = run_trial(changed, replace(data, train=trained, test=scored), trial.seed).ranks
        except LossNotFinite:
            return None
        return 1 / (1 + ranks.numpy())

    @functools.cache
    def seconds_an_image() -> float:
        few = replace(data, train=train[:_TIMED_ROWS], test=data.test[:1])
        once = replace(mlp, layers=(), train_fraction=1.0, num_train_epochs=1)
        return min(run_trial(once, few, 0).train_seconds for _ in range(3)) / len(few.train)

    def command(candidate: Candidate) -> str:
        values = source | vars(_as_candidate(mlp, candidate, candidate.get(SHORTER, 1.0)))
        changed = {name: value for name, value in values.items() if value != getattr(Mlp, name, None)}
        return command_line(["brownne-lab", "mlp", *as_flags(changed)])

    workload = Workload(
        f"the {mlp.architecture} MLP on {count:,} images of {data.name}",
        StudyRows(labels, labels, np.arange(count), len(labels) - own, data.classes),
        tuple(Measure(f"top{k}", functools.partial(_top, k)) for k in (1, 3)),
        predict,
        lambda trial: seconds_an_image() * trial.share * mlp.num_train_epochs * len(trial.split.train),
        command,
        {name: value for name, value in vars(mlp).items() if name not in _SEARCHED}
        | {"image checksum": zlib.crc32(images.pixels[:own].numpy().data)},
        constant_score=lambda split: np.bincount(labels[split.scored]).max() / len(split.scored),
    )
    run_study(
        workload, design, settings.output_dir or usual_folder(workload, design), Team.from_environment()
    )


def _top(k: int, _: np.ndarray, reciprocal_ranks: np.ndarray) -> float:
    return float(np.mean(reciprocal_ranks >= 1 / k))


def _as_candidate(mlp: Mlp, candidate: Candidate, share: float = 1.0) -> Mlp:
    epochs, dropout = max(1, round(share * mlp.num_train_epochs)), candidate.get("dropout", mlp.dropout)
    mlp = replace(mlp, layers=(), num_train_epochs=epochs, dropout=dropout)
    if not candidate.layers:
        return mlp
    layers = range(len(HIDDEN_WIDTHS[mlp.architecture])) if candidate.layers == ("all",) else candidate.layers
    return replace(mlp, layers=tuple(map(int, layers)), alpha=candidate.alpha, brownian_n=candidate.n)


def _design(settings: StudySettings, mlp: Mlp) -> Design:
    middle = str(len(HIDDEN_WIDTHS[mlp.architecture]) // 2)
    rates = [rate for rate in settings.search_dropouts if rate != mlp.dropout]
    shorter = control_arm(SHORTER, settings.search_shares, "search_shares")
    design = Design(
        parse_layer_sets(settings.search_layers or ("0", middle, "all")),
        settings.search_alphas,
        settings.search_n,
        ("keep",),
        (control_arm("dropout", rates, "search_dropouts"), shorter),
        settings.screening_share,
        settings.seeds,
        settings.seed,
        settings.same_train_rows,
    )
    for layers in design.layers:
        build_mlp(_as_candidate(mlp, Candidate(layers)), 1, 1)
    return design
