"""`brownne_hf.compare`: a study around the user's own training loop."""

import json
import logging
import os
import time
import zlib
from collections.abc import Callable, Iterable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal, TypeVar

import numpy as np
import torch
from torch import nn

from ..errors import UserError, setting
from ..plugin import status
from .arms import BASELINE, SHORTER, Candidate, control_arm, parse_layer_sets
from .controls import APPLIED, patch_keywords, put_on, usual_controls
from .design import Design, Measure, Trial, Workload
from .folder import read_study
from .report import StudyResult
from .run import run_study
from .search import grid_of, screening_trial
from .splits import StudyRows, draw, make_splits

logger = logging.getLogger(__name__)

Model = TypeVar("Model", bound=nn.Module)

_NO_SHARE = "The loop does not read trial.share, so every run was full, and shorter training was not tried."


@dataclass
class LoopTrial:
    """One training, as the user's loop sees it."""

    seed: int
    """For the initial weights and the batch order."""
    train_rows: list[int] = field(repr=False)
    eval_rows: list[int] = field(repr=False)
    _trial: Trial = field(repr=False)
    _put_on: Callable[[nn.Module], None] = field(repr=False)
    _used: set[str] = field(default_factory=set, repr=False)

    def apply(self, model: Model) -> Model:
        """Give the model this arm's patch or control, in place, until the loop returns."""
        self._used.add("apply")
        self._put_on(model)
        return model

    @property
    def share(self) -> float:
        """Multiply the number of steps or epochs by this."""
        self._used.add(SHORTER)
        return self._trial.share

    def value(self, control: str, default: Any) -> Any:
        """This trial's value of a control that the loop applies itself; `default` in every other arm."""
        self._used.add(control)
        return self._trial.candidate.get(control, default)


def compare(
    run: Callable[[LoopTrial], Any],
    train_rows: Iterable[int],
    validation_rows: Iterable[int] = (),
    *,
    output_dir: str | os.PathLike[str] | None = None,
    train_size: int | None = None,
    same_train_rows: bool = False,
    search_layers: Iterable[int | str | Iterable[int]] = ("all",),
    search_alphas: Iterable[float] = (0.025, 0.05, 0.1, 0.2),
    search_n: Iterable[int] = (0,),
    base: Literal["relu", "keep"] = "keep",
    stack: str | None = None,
    modules: str | list[str] | None = None,
    controls: Mapping[str, Iterable[float]] | None = None,
    screening_share: float = 1.0,
    seeds: int = 5,
    seed: int = 42,
    metric_name: str = "score",
    lower_is_better: bool = False,
    identity: Mapping[str, Any] | None = None,
    disable_tqdm: bool = False,
) -> StudyResult:
    """Find out whether Brownian noise helps your model, at which setting, and whether a control does as well.

    `run(trial)` makes a model from `trial.seed`, passes it through `trial.apply`, trains it on
    `trial.train_rows` for `trial.share` of its usual steps, and returns one score for each of
    `trial.eval_rows`. Rows are your own integer ids. Without validation rows, the study cross-validates.

    With `train_size`, each trial trains on at most that many of `train_rows`, and each seed of the
    confirmation draws its own. `controls` maps names to the values to try: "dropout", "activation_dropout",
    "neftune", "shorter", or one that the loop reads with `trial.value`. The default suits the model.

    With `output_dir` the study writes a report, and resumes. It cannot see a change to your loop, so put
    what you may change (the model's name, the learning rate) in `identity`, and it will refuse to mix them.
    """
    folder = None if output_dir is None else Path(output_dir).expanduser()
    where = {name: value for name, value in {"stack": stack, "modules": modules}.items() if value is not None}
    sets = [search_layers] if isinstance(search_layers, str) else search_layers
    words = [
        str(s) if isinstance(s, str) or not isinstance(s, Iterable) else ",".join(map(str, s)) for s in sets
    ]
    if modules is not None and words != ["all"]:
        raise UserError("`modules` stands in for `search_layers`. Remove one of them.")
    arms = tuple(control_arm(name, map(float, own), "controls") for name, own in (controls or {}).items())
    alphas, ns = tuple(map(float, search_alphas)), tuple(np.array([*search_n]).tolist())
    design = Design(
        parse_layer_sets(words),
        alphas,
        ns,
        (base,),
        arms,
        float(screening_share),
        seeds,
        seed,
        same_train_rows,
    )
    ids, rows = _rows(train_rows, validation_rows, train_size, seed)
    loop = _Loop(run, ids, where)

    if (stored := read_study(folder)) is None:
        seen = loop.try_out(design, screening_trial(design, make_splits(rows, seeds, seed).search, BASELINE))
    elif (seen := stored.get("loop", {})) == {}:
        raise UserError(f"{setting('output_dir', str(folder))} holds a command's study. Name another.")
    else:
        logger.warning("Carrying on the study in %s. If the loop has changed, name another folder.", folder)
    if controls is None:
        usual = seen["controls"].items()
        arms = tuple(control_arm(name, own, "controls") for name, own in usual if name in seen["uses"])
    elif unused := [arm.name for arm in design.controls if arm.name not in seen["uses"]]:
        reading = "trial.share" if unused[0] == SHORTER else f'trial.value("{unused[0]}", default)'
        raise UserError(f'`controls` names "{unused[0]}", but the loop never reads {reading}. Mend either.')
    shortens = SHORTER in seen["uses"]
    design = replace(design, controls=arms, screening_share=design.screening_share if shortens else 1.0)

    measure = Measure(metric_name, lambda _, scores: scores.mean(), lower_is_better)
    workload = Workload(
        seen["model"],
        rows,
        (measure,),
        loop.predict,
        lambda trial: seen["seconds"] * trial.share * len(trial.split.train),
        lambda candidate: _advice(candidate, where),
        {
            "loop": seen,
            "identity": json.dumps({**(identity or {})}, default=str, sort_keys=True),
            "where": where,
            "lower_is_better": lower_is_better,
        }
        | {"row checksum": zlib.crc32(ids.tobytes()), "training rows": len(rows.training)},
        ruined=lambda scores: np.full_like(scores, scores.max() if lower_is_better else scores.min()),
        notes=() if shortens else (_NO_SHARE,),
    )
    for note in workload.notes:
        logger.warning("%s", note)
    return run_study(workload, design, folder, bar=not disable_tqdm)


@dataclass
class _Loop:
    run: Callable[[LoopTrial], Any]
    ids: np.ndarray
    where: dict[str, Any]
    ready: dict[Trial, np.ndarray] = field(default_factory=dict)

    def try_out(self, design: Design, trial: Trial) -> dict[str, Any]:
        """Run the first trial, a baseline, and note what it shows of the model and of the loop."""
        seen: dict[str, Any] = {}

        def look(model: nn.Module) -> None:
            for candidate in (*grid_of(design), *(arm.candidates[0] for arm in design.controls)):
                with ExitStack() as undo:  # What the model cannot take is refused before any training.
                    put_on(model, candidate, self.where, undo)
            name = Path(getattr(model, "name_or_path", "")).name or type(model).__name__
            seen.update(model=name, controls=usual_controls(model))

        began = time.perf_counter()
        scores, used = self._call(trial, look)
        trial = trial if SHORTER in used else replace(trial, screening=1.0)
        if not np.isfinite(scores).all():
            raise UserError("The baseline's scores are not all finite. Check the loop's scores and its rate.")
        self.ready[trial] = scores
        seconds = (time.perf_counter() - began) / trial.share / len(trial.split.train)
        return seen | {"uses": sorted({*used, *APPLIED} - {"apply"}), "seconds": seconds}

    def predict(self, trial: Trial) -> np.ndarray:
        return self.ready.pop(trial) if trial in self.ready else self._call(trial)[0]

    def _call(
        self, trial: Trial, look: Callable[[nn.Module], None] = lambda model: None
    ) -> tuple[np.ndarray, set[str]]:
        def apply(model: nn.Module) -> None:
            if status(model):
                raise UserError("trial.apply was given a model that is patched already. Leave that to it.")
            look(model)
            put_on(model, trial.candidate, self.where, undo)

        rows = (self.ids[own].tolist() for own in (trial.split.train, trial.split.scored))
        own = LoopTrial(trial.seed, next(rows), next(rows), trial, apply)
        with torch.random.fork_rng(devices=[]), ExitStack() as undo:
            torch.default_generator.manual_seed(trial.seed)
            returned = self.run(own)
        if "apply" not in own._used:
            raise UserError("The loop never called trial.apply(model), so every arm would be the baseline.")
        scores = np.asarray(returned.tolist() if isinstance(returned, torch.Tensor) else returned, float)
        if scores.shape != trial.split.scored.shape:
            raise UserError(
                f"The loop returned {'nothing' if returned is None else f'shape {scores.shape}'}. It must "
                f"return one score for each of trial.eval_rows, which are {len(trial.split.scored):,}."
            )
        return scores, own._used


def _rows(
    train_rows: Iterable[int], validation_rows: Iterable[int], size: int | None, seed: int
) -> tuple[np.ndarray, StudyRows]:
    """The user's id for each of the study's rows, and those rows."""
    train, validation = (np.array([*rows], ndmin=1) for rows in (train_rows, validation_rows))
    if any(len(rows) and (rows.ndim > 1 or rows.dtype.kind not in "iu") for rows in (train, validation)):
        raise UserError("`train_rows` and `validation_rows` must hold integer ids, as range(320) does.")
    ids, counts = np.unique(np.concatenate([train, validation]).astype(np.int64), return_counts=True)
    if (counts > 1).any():
        raise UserError(
            f"Row {ids[counts > 1][0]} is twice in `train_rows` and `validation_rows`. Give it once."
        )
    if size is not None and size not in range(1, len(train) + 1):
        raise UserError(
            f"{setting('train_size', size)}: it must be from 1 to the {len(train):,} `train_rows`."
        )
    pool = train if size else train[:0]
    first = train[draw(np.zeros(len(train)), size, np.random.default_rng([seed, 1]))] if size else train
    ids = np.concatenate([first, validation, pool]).astype(np.int64)
    return ids, StudyRows(np.zeros(len(ids)), np.zeros(len(ids)), np.arange(len(first)), len(pool))


def _advice(candidate: Candidate, where: dict[str, Any]) -> str:
    if not candidate.layers:
        return f"# No patch{f'; {candidate}' if candidate.control else ''}."
    keywords = ", ".join(f"{name}={value!r}" for name, value in patch_keywords(candidate, where).items())
    return f"brownne_hf.patch(model, {keywords})"
