import socket
from types import SimpleNamespace

import pytest

from jobrisk.features.errors import JobriskError
from jobrisk.predictor.server.warning import HEADER, Warner

FORM = {
    "options": '{"argv": ["job.sh"]}',
    "cwd": "/home/ann",
    "output": "/home/ann/logs",
    "error": "",
    "missing": "output",
    "threshold": "0.5",
    "cool_down_s": "600",
}


def said(warner, score_of=lambda _: {"p_fail": 0.87, "reasons": [], "advice": []}, hung_up=False):
    ours, hooks = socket.socketpair()
    with ours, hooks:
        if hung_up:
            hooks.close()
        connection = SimpleNamespace(is_closing=lambda: False, get_extra_info={"socket": ours}.get)
        return warner.answer(FORM, 1000, "ann", score_of, connection).replace(f"{HEADER}\n", "").splitlines()


def test_the_lines_are_true_on_any_slurm_and_before_the_job_is_taken():
    warner = Warner()
    assert said(warner) == [
        "the output directory /home/ann/logs does not exist. "
        "Slurm before 23.02 fails such a job, unless you create the directory before it starts.",
        "this job's risk of failure is 87%.",
    ]
    assert said(warner) == []


def test_a_request_that_cannot_be_scored_or_is_given_up_begins_no_cool_down():
    def refuse(_):
        raise JobriskError("too long")

    warner = Warner()
    with pytest.raises(JobriskError):
        said(warner, refuse)
    said(warner, hung_up=True)
    assert len(said(warner)) == 2
