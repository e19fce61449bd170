"""Reasons and advice for a job that is running, which can still be checkpointed, extended or cancelled."""

import numpy as np

from jobrisk.features.arrays import Floats
from jobrisk.features.running import survivors
from jobrisk.features.timeline import SURVIVOR_GROUPS
from jobrisk.models.target import Predictions
from jobrisk.predictor.explain.evidence import LOW_RISK, Evidence
from jobrisk.predictor.output.wording import clock, progress_of, span

MOST_CITED = 10
FEWEST_COMPLETED = 3
_TELLING_SHARE = 0.4
_LATE_SHARE = 0.7
_OVERDUE = 1.25
_WHOSE = {"application": " like it", "request": " with this request", "user": ""}
_ENDINGS = {"timeout": "reached {} limit", "out_of_memory": "ran out of memory", "failed": "failed"}
_CHECKPOINTING = "jobs like it run to their limit again and again, so it is taken to be checkpointing"
_ADVICE = {
    "p_out_of_memory": "check its memory use: if that is near its request, cancel it and ask for more",
    "p_error": "look at its output now, and cancel it if it has gone wrong",
}


def running_reasons(evidence: Evidence, predicted: Predictions) -> list[list[str]]:
    """For each job at risk, what its run so far shows. The first sentence begins with how far it has come."""
    elapsed, limit = evidence.query.elapsed, evidence.jobs.size("time_limit_s")
    completed = evidence.marked("succeeded") & evidence.marked("timed")
    longest = np.where(completed, evidence.own.runtime[evidence.like], 0).max(axis=1)
    overdue = (completed.sum(axis=1) >= FEWEST_COMPLETED) & (elapsed > _OVERDUE * longest + 60)
    late = (elapsed >= _LATE_SHARE * limit) & (predicted["p_timeout"] >= LOW_RISK)
    fates, found = _fates_of_survivors(evidence), [list[str]() for _ in elapsed]
    for job in np.flatnonzero(predicted["p_fail"] >= LOW_RISK).tolist():
        facts = [_CHECKPOINTING] if predicted["checkpointing"][job] else [fates[job]] if fates[job] else []
        if overdue[job]:
            facts.append(
                f"your last {completed[job].sum()} jobs like it to complete took {clock(longest[job])} at most"
            )
        if facts or late[job]:
            found[job] = ["; ".join([progress_of(int(elapsed[job]), limit[job]), *facts[:1]]), *facts[1:]]
    return found


def _fates_of_survivors(evidence: Evidence) -> list[str]:
    """Of the closest group that has survivors, if enough of them failed. A wider group would only contradict it."""
    places = [SURVIVOR_GROUPS.index(group) for group in _WHOSE]
    rows, lasted = (each[places] for each in evidence.query.once(survivors))
    closest = (lasted & evidence.own.marks["labelled"][rows]).any(axis=-1).argmax(axis=0)
    rows, lasted = (each[closest, np.arange(len(closest))] for each in (rows, lasted))
    cited = lasted & (lasted.cumsum(axis=1) <= MOST_CITED)
    counts = [(evidence.own.marks[mark][rows] & cited).sum(axis=1).tolist() for mark in _ENDINGS]
    whose, found = list(_WHOSE.values()), []
    for group, jobs, *ended in zip(closest.tolist(), cited.sum(axis=1).tolist(), *counts, strict=True):
        failed = ended[-1]
        ending = next(words for words, count in zip(_ENDINGS.values(), ended, strict=True) if count == failed)
        these = f"{whose[group]} that ran this long"
        if not failed or failed < _TELLING_SHARE * jobs:
            found.append("")
        elif jobs == 1:
            found.append(f"your last job{these} {ending.format('its')}")
        elif failed == jobs:
            found.append(f"your last {jobs} jobs{these} {'both' if jobs == 2 else 'all'} {ending.format('their')}")
        else:
            found.append(f"{failed} of your last {jobs} jobs{these} {ending.format('its' if failed == 1 else 'their')}")
    return found


def running_advice(evidence: Evidence, predicted: Predictions) -> list[list[str]]:
    """One sentence, for the likeliest kind of failure that the owner can do something about."""
    left = evidence.jobs.size("time_limit_s") - evidence.query.elapsed
    risks: Floats = np.array(
        [predicted["p_timeout"] * (left > 0) * ~predicted["checkpointing"], *(predicted[kind] for kind in _ADVICE)]
    )
    found, others = [list[str]() for _ in left], list(_ADVICE.values())
    for job in np.flatnonzero(risks.max(axis=0) >= LOW_RISK).tolist():
        if kind := int(risks[:, job].argmax()):
            found[job].append(others[kind - 1])
        else:
            found[job].append(
                f"its limit comes in {span(left[job])}: have it save its work before then, "
                "or ask your administrators for more time"
            )
    return found
