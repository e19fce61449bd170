"""Ways to make fitting cheap, for tests that fit many models and do not judge their skill."""

import functools
import hashlib
import math
import pickle
from contextlib import contextmanager

import lightgbm
import pytest

from jobrisk.models import memory, running, runtime, schedule, wait
from jobrisk.models.estimators import ALGORITHMS, Boosted, Network, Trees

_train = lightgbm.train


def _three_rounds(settings, examples, rounds):
    return _train(settings, examples, 3)


@contextmanager
def roughly():
    """Real models of every target, calibrated as they are in a release, but hardly trained."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(lightgbm, "train", _three_rounds)
        patch.setattr(Network, "_STAGES", 1)
        patch.setattr(Network, "_BATCH_ROWS", 128)
        patch.setattr(running, "LOOKS", 1_500)
        for forest in ("extra_trees", "random_forest"):
            patch.setattr(ALGORITHMS[forest].args[0], "n_estimators", 2)
        yield


@contextmanager
def failure_alone():
    """It is calibrated on one earlier window. The other targets get the simple models that serve on a thin history."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(schedule, "MOST_ON_RECORD", 1)
        patch.setattr(runtime, "FEWEST_RUNS", math.inf)
        patch.setattr(memory, "FEWEST_PEAKS", math.inf)
        patch.setattr(wait, "FEWEST_WAITS", math.inf)
        patch.setattr(running, "LOOKS", 1)
        yield


@contextmanager
def barely():
    with roughly(), failure_alone():
        yield


LEARNERS = {learner: learner.__init__ for learner in (Boosted, Network, Trees)}


@contextmanager
def each_fit_once():
    """A learner that is given exactly what an earlier one was takes over its result. They are all seeded."""

    def remembering(fit):
        known = {}

        @functools.wraps(fit)
        def init(self, *given, **settings):
            # An objective that is a function depends on nothing but the data that is given with it.
            plain = {name: getattr(value, "__qualname__", value) for name, value in settings.items()}
            key = lightgbm.train, Network._STAGES, hashlib.sha1(pickle.dumps((given, plain))).digest()
            if key not in known:
                fit(self, *given, **settings)
                known[key] = vars(self)
            vars(self).update(known[key])

        return init

    with pytest.MonkeyPatch.context() as patch:
        for learner, fit in LEARNERS.items():
            patch.setattr(learner, "__init__", remembering(fit))
        yield
