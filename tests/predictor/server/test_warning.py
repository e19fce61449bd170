import socket
from types import SimpleNamespace

import pytest

from jobrisk.features.errors import JobriskError
from jobrisk.predictor.output.hook import HEADER
from jobrisk.predictor.server.warning import Warner

FORM = {
    "options": '{"argv": ["job.sh"]}',
    "cwd": "/home/ann",
    "output": "/home/ann/logs",
    "error": "",
    "missing": "output",
    "cool_down_s": "600",
}


SCORE = {
    "p_fail": 0.87,
    "reasons": ["it failed"],
    "advice": [],
    "warning": True,
    "checkpointing": False,
    "edited": False,
}


def said(warner, score_of=lambda _: SCORE, hung_up=False, **form):
    ours, hooks = socket.socketpair()
    with ours, hooks:
        if hung_up:
            hooks.close()
        connection = SimpleNamespace(is_closing=lambda: False, get_extra_info={"socket": ours}.get)
        return warner.answer(FORM | form, 1000, "ann", score_of, connection).replace(f"{HEADER}\n", "").splitlines()


def test_the_lines_are_true_on_any_slurm_and_before_the_job_is_taken():
    warner = Warner()
    assert said(warner) == [
        "the output directory /home/ann/logs does not exist. "
        "Slurm before 23.02 fails such a job, unless you create the directory before it starts.",
        "this job's risk of failure is 87%.",
        "why: it failed",
    ]
    assert said(warner) == []


def test_a_request_that_cannot_be_scored_or_is_given_up_begins_no_cool_down():
    def refuse(_):
        raise JobriskError("too long")

    warner = Warner()
    with pytest.raises(JobriskError):
        said(warner, refuse)
    said(warner, hung_up=True)
    assert len(said(warner)) == 3


def test_the_cool_down_silences_a_series_but_not_another_job_and_has_a_cap():
    warner, names = Warner(), ["run_1", "run_2", "mesh", *"abcd"]
    warned = [bool(said(warner, missing="", options=f'{{"job-name": "{name}"}}')) for name in names]
    assert warned == [True, False, True, True, True, True, False]


@pytest.mark.parametrize(
    ("score", "form", "warned"),
    [
        ({"warning": False}, {}, False),
        ({"warning": False}, {"threshold": "0.8"}, True),
        ({}, {"threshold": "0.9"}, False),
        ({"mostly_wrong": True}, {}, False),
        ({"mostly_wrong": True}, {"threshold": "0.8"}, False),
        ({"reasons": ["you have no recently finished job to go by"]}, {"threshold": "0.1"}, False),
    ],
)
def test_the_stores_threshold_decides_unless_the_hook_has_its_own(score, form, warned):
    assert bool(said(Warner(), lambda _: SCORE | score, missing="", **form)) == warned


def test_a_thin_history_is_told():
    assert "little history" in said(Warner(), lambda _: SCORE | {"thin_history": True}, missing="")[0]
