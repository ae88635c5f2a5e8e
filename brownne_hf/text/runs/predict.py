"""A trained model and a table of any length give predictions, a chunk at a time."""

import logging
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np
from tqdm.auto import tqdm

from brownne_hf.errors import UserError
from brownne_hf.plugin import sampling
from brownne_hf.text.data.prediction_files import Chunk
from brownne_hf.text.data.streaming import Survey, added_columns
from brownne_hf.text.model.encoding import encode
from brownne_hf.text.model.network import Network
from brownne_hf.text.training.scoring import describe

logger = logging.getLogger(__name__)


@dataclass
class Predictions:
    """Predicts as it is iterated. Only labelled rows' labels and answers outlive a chunk, to be scored."""

    network: Network
    source: Survey
    samples: int | None = None
    """Passes with the Brownian noise on."""
    _scored: list[tuple[np.ndarray, np.ndarray]] = field(default_factory=list)

    def __iter__(self) -> Iterator[Chunk]:
        network, source, objective = self.network, self.source, self.source.schema.objective
        cut_short, unknown = 0, 0.0
        with tqdm(
            total=source.rows, unit="row", leave=False, disable=network.hardware.rank > 0 or None
        ) as bar:
            for chunk in source.chunks():
                encoded = encode(chunk.examples, network.tokenizer)
                outputs = network.outputs(encoded)
                added = added_columns(chunk, outputs, source.schema, source.labelled)
                if len(broken := np.flatnonzero(~np.isfinite(outputs).all(1))):
                    raise UserError(
                        f"{source.table.at(added['line'][broken[0]])}: the model's output is not finite. "
                        "Try `mixed_precision='no'`; if it stays so, the run's weights are damaged."
                    )
                if self.samples:
                    with sampling(network.model):
                        added |= objective.spread(
                            outputs, (network.outputs(encoded) for _ in range(self.samples))
                        )
                self._scored.append((chunk.labels[chunk.known], objective.decode(outputs)[chunk.known]))
                cut_short += encoded.cut_short
                unknown += encoded.unknown_share * len(encoded) / source.rows
                yield Chunk(chunk.cells, added)
                bar.update(len(encoded))
        if cut_short:
            logger.info("Cut short at %d tokens: %s.", network.tokenizer.model_max_length, f"{cut_short:,}")
        if unknown >= 0.01:
            logger.warning("%s of the texts' tokens are unknown to the model's vocabulary.", f"{unknown:.0%}")

    def score(self, names: tuple[str, ...]) -> dict[str, float]:
        """Over the rows that have a label which the model knows; empty if there are none."""
        true, predicted = map(np.concatenate, zip(*self._scored, strict=True))
        if not len(true):
            return {}
        scores = self.source.schema.objective.score(true, predicted, names)
        logger.info("On the %s rows with a label: %s", f"{len(true):,}", describe(scores))
        return scores
