"""The flags of `brownne compare`. Standard library only, so that --help and flag errors are quick."""

from dataclasses import dataclass, fields

from brownne_hf.errors import UserError
from brownne_hf.text.data.options import DataSettings
from brownne_hf.text.options import HardwareSettings, ModelSettings, RecipeSettings, TrainSettings


@dataclass(frozen=True)
class SearchSettings:
    """What a study tries."""

    seeds: int = 5
    """Fresh seeds for each arm of the confirmation; with no validation rows, also the number of folds."""
    search_layers: tuple[str, ...] = ()
    """Sets of layers to try, such as `2 7,10 all`, which is the default for 12 layers."""
    search_alphas: tuple[float, ...] = (0.01, 0.03, 0.1, 0.3)
    """Strengths to try on each set of layers."""
    search_n: tuple[int, ...] = (4, 0, 10)
    """Backward noises to try: the first on every set and strength, and the others on the best of those."""
    search_dropouts: tuple[float, ...] = (0.0, 0.05, 0.1, 0.15, 0.2, 0.3)
    """Rates for the dropout control to try. The baseline's own is left out."""
    screening_share: float = 0.33
    """Poor settings are dropped after runs of this share of the steps."""


@dataclass(frozen=True)
class CompareSettings(HardwareSettings, RecipeSettings, ModelSettings, DataSettings, SearchSettings):
    """Find out whether Brownian noise helps on your data, and at which setting."""

    layers: tuple[str, ...] = ()
    """Patch these layers together, in place of --search_layers."""
    alpha: float | None = None  # type: ignore[assignment]
    """Use this strength, in place of --search_alphas."""
    brownian_n: int | None = None  # type: ignore[assignment]
    """Use this backward noise, in place of --search_n."""
    metric_name: str | None = None
    """The metric that decides. Default: the task's, or macro_f1 or pearson on your data."""
    gradient_checkpointing: bool = False
    """Recompute activations in the backward pass, to save memory."""
    output_dir: str | None = None
    """The study's folder; a stopped study carries on in it. Default: one under runs/ for these flags."""
    config: str | None = None
    """Read settings from this JSON file. Flags override it."""

    def training(self) -> TrainSettings:
        """The flags that `brownne train` shares."""
        shared = {field.name for field in fields(TrainSettings)} - {"output_dir", "config"}
        given = {name: value for name, value in vars(self).items() if name in shared and value is not None}
        return TrainSettings(**given)

    def check(self) -> None:
        """Raise UserError for whatever is wrong that can be seen without loading anything."""
        self.training().check()
        if self.train_on_all:
            raise UserError(
                "--train_on_all leaves no rows to score. Add it to the command that the study ends with."
            )
        if self.layers == ("none",) or self.alpha == 0:
            raise UserError(
                "--layers none and --alpha 0 leave no noise to compare. The baseline is always run."
            )
        for flag, search in {
            "layers": "search_layers",
            "alpha": "search_alphas",
            "brownian_n": "search_n",
        }.items():
            if self._given_here(flag) and self._given_here(search):
                raise UserError(f"--{flag} fixes what --{search} would search. Remove one of them.")

    def _given_here(self, flag: str) -> bool:
        return getattr(self, flag) != getattr(CompareSettings, flag)
