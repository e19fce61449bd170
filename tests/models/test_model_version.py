"""A stored model serves for as long as MODEL_VERSION stays the same, so it must change when they would not fit."""

import io
import pickle
import zlib

import numpy as np
import pytest

from jobrisk.features.registry import MEMORY, QUEUE, RUNNING
from jobrisk.models.records import MODEL_VERSION
from jobrisk.predictor import Predictor
from jobrisk.predictor.store import cache
from sites import features_of, messy_site, timeline_of

# When the test fails, raise MODEL_VERSION, and then record the new values here.
RECORDED = {"version": 3, "names": 799_783_124, "values": -1720.652, "classes": 758_386_181}


def classes_in(models):
    """Our own classes in a pickle, with their attributes."""
    found = set()

    class Noting(pickle.Pickler):
        def reducer_override(self, each):
            if type(each).__module__.startswith("jobrisk.") and not isinstance(each, type(QUEUE)):
                found.add((type(each).__module__, type(each).__name__, *sorted(vars(each))))
            return NotImplemented

    Noting(io.BytesIO()).dump(models)
    return sorted(found)


def test_features_and_stored_classes_are_those_of_the_declared_version(trained_once):
    timeline = timeline_of(messy_site(0))
    rows = np.arange(len(timeline.jobs))
    features = [
        pair
        for each in (RUNNING, QUEUE, MEMORY)
        for pair in features_of(timeline, rows, timeline.jobs.submit + 60, each).items()
    ]
    models = cache.load_fit(trained_once, Predictor(trained_once).manifest).models
    found = {
        "version": MODEL_VERSION,
        "names": zlib.crc32(repr([name for name, _ in features]).encode()),
        "values": pytest.approx(sum(np.nan_to_num(values, nan=-1) @ np.cos(rows) for _, values in features), abs=0.01),
        "classes": zlib.crc32(repr(classes_in(models)).encode()),
    }
    assert found == RECORDED
