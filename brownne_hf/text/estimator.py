"""`TextClassifier` and `TextRegressor`: the trainer as scikit-learn estimators."""

import os
import re
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils.validation import check_is_fitted

from brownne_hf.errors import UserError
from brownne_hf.text.data.examples import Data
from brownne_hf.text.data.memory import data_from_memory, examples_from_memory
from brownne_hf.text.data.options import LabelOptions, SplitOptions
from brownne_hf.text.hardware import choose_hardware
from brownne_hf.text.model.encoding import encode
from brownne_hf.text.objectives.classes import Classes
from brownne_hf.text.options import (
    FitOptions,
    FolderOptions,
    HardwareOptions,
    LearningOptions,
    ModelOptions,
    load_options,
    names_of,
)
from brownne_hf.text.recipe import Recipe
from brownne_hf.text.runs.export import export
from brownne_hf.text.runs.folder import chosen_output, open_run, run_output
from brownne_hf.text.runs.trained import Trained, load_run, save_run
from brownne_hf.text.train import prepare, train, train_into
from brownne_hf.text.training.fit import Reporting

if TYPE_CHECKING:
    from brownne_hf.study.report import StudyResult

Place = str | os.PathLike[str]


@dataclass(kw_only=True, eq=False)
class _Options(FolderOptions, FitOptions, LabelOptions, SplitOptions):
    pass


@dataclass(kw_only=True, eq=False, repr=False)
class _TextEstimator(BaseEstimator, _Options):
    disable_tqdm: bool = False
    """Show no progress bar."""

    _regression: ClassVar[bool]

    def fit(self, X: Any, y: Any, *, validation: tuple[Any, Any] | None = None) -> Self:
        """Train on texts, or on two columns of them, and their labels.

        Every row is trained on, unless `validation_fraction` is set. Rows held out so, or given as
        `validation=(texts, labels)`, are scored into `results_`. Only `output_dir` makes it write files.
        """
        options = self._options(_Options)
        output = chosen_output(options)
        data, classes = self._data(X, y, options, validation)
        hardware, reporting = choose_hardware(options), Reporting(bar=not self.disable_tqdm)
        with hardware.in_use():
            job = replace(prepare(options, data, Recipe(), hardware), label_values=classes)
            return self._keep(
                train_into(job, output, options, reporting) if output else train(job, reporting)
            )

    def compare(
        self, X: Any, y: Any, *, validation: tuple[Any, Any] | None = None, **flags: Any
    ) -> "StudyResult":
        """Find out whether the noise helps, as `brownne compare` does. `flags` takes that command's flags.

        The estimator's own patch is left to the search. Files are kept only if `flags` has an `output_dir`.
        """
        from brownne_hf.text.comparison.study import compare_estimator

        def load(options: Any) -> tuple[Data, Recipe]:
            return self._data(X, y, options, validation)[0], Recipe()

        return compare_estimator(type(self).__name__, self.get_params(), flags, load)

    def save(self, output_dir: Place, *, overwrite_output_dir: bool = False) -> Path:
        """Write the run folder that the commands read."""
        check_is_fitted(self)
        output = run_output(os.fspath(output_dir), self.results_["settings"], overwrite=overwrite_output_dir)
        output.check()
        return save_run(self.trained_, output).folder

    @classmethod
    def load(cls, run_dir: Place, **keywords: Any) -> Self:
        """Open a run folder, whose settings become the keywords. `model_name_or_path` finds a moved base."""
        run = open_run(os.fspath(run_dir))
        if (run.schema.objective.classes is None) != cls._regression:
            other = "TextClassifier" if cls._regression else "TextRegressor"
            raise UserError(f"{run_dir} holds a {run.schema.objective.title}. Open it with {other}.load.")
        kept = {*names_of(ModelOptions), *names_of(LearningOptions)}
        stored = {name: value for name, value in run.settings.items() if name in kept}
        estimator = cls(**stored | keywords)
        # Only the model's place is checked: the adapter that the run started from may be long gone.
        hardware = choose_hardware(estimator._options(HardwareOptions))
        base = keywords.get("model_name_or_path")
        with hardware.in_use():
            return estimator._keep(load_run(run, hardware, base and os.fspath(base)))

    def export(
        self, output_dir: Place, *, overwrite_output_dir: bool = False, scale: int | None = None
    ) -> Path:
        """Write one merged checkpoint that stock transformers loads, as `brownne export` does."""
        check_is_fitted(self)
        with tempfile.TemporaryDirectory() as scratch:
            run = save_run(self.trained_, run_output(scratch, {}, overwrite=False), pictures=False)
            output = run.export_output(os.fspath(output_dir), None, overwrite=overwrite_output_dir)
            export(run, output, scale=scale, threads=self.threads)
        return output.path

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.string = tags.input_tags.one_d_array = True
        return tags

    def _options(self, kind: Any) -> Any:
        own = {name: getattr(self, name) for name in names_of(kind) if hasattr(self, name)}
        options = load_options(kind, own, type(self).__name__)
        options.check()
        return options

    def _data(self, X: Any, y: Any, options: Any, validation: Any) -> tuple[Data, list[Any] | None]:
        data, classes = data_from_memory(
            X, y, options, options.seed, regression=self._regression, validation=validation
        )
        return data, None if classes is None else classes.tolist()

    def _keep(self, trained: Trained) -> Self:
        trained.network.finish()
        self.trained_, self.results_ = trained, trained.results
        return self

    def _outputs(self, X: Any) -> np.ndarray:
        check_is_fitted(self)
        network, schema = self.trained_.network, self.trained_.schema
        with network.hardware.in_use():
            return network.outputs(encode(examples_from_memory(X, schema), network.tokenizer))


class TextClassifier(ClassifierMixin, _TextEstimator):
    """Fine-tunes a model to label texts, or pairs of texts. Its keywords are `brownne train`'s flags.

    Labels are names or numbers. Lists of them, or a matrix of zeros and ones, make it multi-label. After
    `fit`, `classes_` holds the labels in the order of `predict_proba`'s columns, and `results_` the scores.
    """

    _regression = False

    def predict(self, X: Any) -> Any:
        """Labels in the form that `fit` was given."""
        outputs, schema = self._outputs(X), self.trained_.schema
        predicted = schema.objective.decode(outputs)
        return schema.objective.as_given(predicted, self.classes_, in_columns=bool(schema.label_columns))

    def predict_proba(self, X: Any) -> np.ndarray:
        outputs = self._outputs(X)
        return self.trained_.schema.objective.answers(outputs)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Accuracy; or micro-F1, where a row can have several labels."""
        predicted, objective = self.predict(X), self.trained_.schema.objective
        assert isinstance(objective, Classes)
        return float(objective.agreement(y, predicted, sample_weight))

    def _keep(self, trained: Trained) -> Self:
        names = trained.schema.objective.names
        whole = all(re.fullmatch(r"0|-?[1-9][0-9]{0,17}", name) for name in names)
        self.classes_ = np.array(
            trained.results.get("label_values") or [int(n) if whole else n for n in names]
        )
        return super()._keep(trained)


class TextRegressor(RegressorMixin, _TextEstimator):
    """Fine-tunes a model to score texts, or pairs of texts. Its keywords are `brownne train`'s flags."""

    _regression = True

    def predict(self, X: Any) -> np.ndarray:
        outputs = self._outputs(X)
        return self.trained_.schema.objective.decode(outputs)
