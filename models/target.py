"""What a thing to predict has to provide. To add one, write its module and list it in `retraining.TARGETS`."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Protocol

from numpy.typing import NDArray

from jobrisk.features.arrays import Ints
from jobrisk.features.registry import RUNNING, FeatureFrame, FeatureSet
from jobrisk.models.records import FitRecord
from jobrisk.models.runner import Runner
from jobrisk.models.sampling import TrainingWindow

type Predictions = dict[str, NDArray[Any]]


class Model(Protocol):
    @property
    def features(self) -> FeatureSet: ...

    def predict(self, frame: FeatureFrame) -> Predictions:
        """Columns of the score, by name, from a frame of `features`."""


class Target(Protocol):
    @property
    def features(self) -> FeatureSet: ...

    @property
    def builds_on(self) -> str:
        """The name of a target that must be fitted first, or an empty text."""

    def examples(self, window: TrainingWindow) -> tuple[Ints, Ints]:
        """The rows of the jobs to learn from, and the time as of which each is to be seen."""

    def fit(
        self, window: TrainingWindow, examples: FeatureFrame, runner: Runner, earlier: Mapping[str, Model]
    ) -> tuple[Model, Mapping[str, Any]]:
        """The model, from the features of those examples, and the fields of `FitRecord` that tell how it was chosen.

        `earlier` has the window's model of the target that this one builds on.
        """


@dataclass(frozen=True)
class Fit:
    """One window's models, by the name of their target."""

    models: dict[str, Model]
    record: FitRecord

    def serving(self, *, running: bool) -> Fit:
        """With only the models for running jobs, or only those for pending ones."""
        return Fit(
            {name: each for name, each in self.models.items() if (each.features is RUNNING) == running}, self.record
        )

    @property
    def feature_sets(self) -> list[FeatureSet]:
        return list(dict.fromkeys(model.features for model in self.models.values()))

    def predict(self, frames: Mapping[FeatureSet, FeatureFrame]) -> Predictions:
        """Every model's columns, from a frame of the same jobs for each of `feature_sets`."""
        found = (model.predict(frames[model.features]) for model in self.models.values())
        return {name: values for columns in found for name, values in columns.items()}
