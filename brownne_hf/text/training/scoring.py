"""Scores a model on the rows that it does not train on."""

from dataclasses import dataclass, field

import numpy as np

from brownne_hf.text.data.examples import Data
from brownne_hf.text.model.encoding import Encoded
from brownne_hf.text.model.network import Network

# Scoring a row costs less than half of training on one, so this keeps scoring under a fifth of the time.
_TRAINED_FOR_EACH_SCORED = 2


@dataclass(frozen=True)
class Scorer:
    network: Network
    data: Data
    encoded: dict[str, Encoded]
    names: tuple[str, ...]
    """Of the metrics; the first decides."""
    every_epoch: bool
    _final: dict[str, np.ndarray] = field(default_factory=dict)

    def is_worth(self, rows_trained: int) -> bool:
        """Whether to score again, after training on so many rows."""
        rows = len(self.encoded[self.data.deciding]) if self.data.deciding else 0
        return self.every_epoch or rows_trained >= _TRAINED_FOR_EACH_SCORED * rows

    def validate(self, *, keep: bool) -> dict[str, float]:
        """On the deciding split. `keep` says that training is over, and spares `final_outputs` the work."""
        if (split := self.data.deciding) is None:
            return {}
        outputs = self.network.outputs(self.encoded[split])
        self._final.update({split: outputs} if keep else {})
        return self.score(split, outputs)

    def scores(self) -> dict[str, dict[str, float]]:
        """On every split that has labels."""
        return {split: self.score(split, self.network.outputs(self.encoded[split])) for split in self.labels}

    def final_outputs(self) -> dict[str, np.ndarray]:
        return {
            split: self._final[split] if split in self._final else self.network.outputs(self.encoded[split])
            for split in self.data.validation | self.data.test
        }

    def score(self, split: str, outputs: np.ndarray) -> dict[str, float]:
        objective = self.data.schema.objective
        return objective.score(self.labels[split], objective.decode(outputs), self.names)

    @property
    def labels(self) -> dict[str, np.ndarray]:
        splits = (self.data.validation | self.data.test).items()
        return {split: rows.labels for split, rows in splits if rows.labels is not None}


def describe(scores: dict[str, float]) -> str:
    return ", ".join(f"{name} {value:.4f}" for name, value in scores.items())
