"""Real models that have hardly been trained, for tests that fit many and do not judge their skill."""

from contextlib import contextmanager

import lightgbm
import pytest

from jobrisk.models import schedule
from jobrisk.models.estimators import Network


@contextmanager
def roughly():
    with pytest.MonkeyPatch.context() as patch:
        train = lightgbm.train
        patch.setattr(lightgbm, "train", lambda settings, examples, rounds: train(settings, examples, 3))
        patch.setattr(Network, "_STAGES", 2)
        patch.setattr(schedule, "MOST_ON_RECORD", 2)
        yield
