import numpy as np
import pytest

from jobrisk.predictor import JobriskError, LabelPolicy
from sites import table

STATES = ["COMPLETED", "FAILED", "TIMEOUT", "OUT_OF_MEMORY", "NODE_FAIL", "BOOT_FAIL", "CANCELLED", "PREEMPTED", "NEW"]


def ended(*states, **columns):
    return table(*({"start": 1, "end": 2, "state": state} | columns for state in states))


def test_labels_come_from_the_state_not_the_exit_code():
    for exit_code in (0, 1):
        np.testing.assert_equal(LabelPolicy().labels(ended(*STATES, exit_code=exit_code)), [0, *[1] * 5, *[np.nan] * 3])


def test_a_job_that_never_started_has_no_label_unless_the_log_has_no_starts():
    np.testing.assert_equal(LabelPolicy().labels(ended("FAILED", start=None)), [np.nan])
    np.testing.assert_equal(LabelPolicy().labels(ended("FAILED", start=None, start_unknown=True)), [1])


def test_any_state_can_move():
    policy = LabelPolicy().moved({"failure": ["cancelled"], "success": ["TIMEOUT"], "ignore": ["NODE_FAIL"]})
    np.testing.assert_equal(policy.labels(ended("CANCELLED", "TIMEOUT", "NODE_FAIL", "FAILED")), [1, 0, np.nan, 1])


@pytest.mark.parametrize(
    ("moves", "message"),
    [
        ({"failure": ["CANCELED"]}, "unknown state 'CANCELED'"),
        ({"failures": ["CANCELLED"]}, "unknown label 'failures'"),
        ({"failure": "CANCELLED"}, "should be a list"),
        ({"failure": ["TIMEOUT"], "ignore": ["TIMEOUT"]}, "more than one label"),
        ({"ignore": ["COMPLETED"]}, "one success state"),
    ],
)
def test_a_bad_policy_is_refused(moves, message):
    with pytest.raises(JobriskError, match=message):
        LabelPolicy().moved(moves)
