"""Why a job's risk is high: facts from the log, on the topics that raised the model's score most."""

from collections.abc import Callable
from typing import Any

import numpy as np

from jobrisk.features.arrays import Bools, Floats, Ints
from jobrisk.features.labels import KINDS
from jobrisk.features.registry import FeatureFrame
from jobrisk.features.vocabulary import HOUR
from jobrisk.predictor.explain.evidence import FEW_JOBS, LOW_RISK, NOT_GIVEN, RECENT_JOBS, Evidence
from jobrisk.predictor.output.wording import clock, counted, glob, memory, span

LEAST_INFLUENCE = 0.02
MOST_REASONS = 3
FEWEST_FAILING_USERS, MOST_BURSTS_SEEN = 4, 64
_NO_EVIDENCE = "you have no recently finished job to go by", "none of your recently finished jobs is like this one"
_NEAR_LIMIT_SHARE = 0.8
_ENDINGS = {"timeout": ", at its time limit", "out_of_memory": ", out of memory", "node_fail": ", with its node"}
_ASKED_FOR = {"timeout": "time_limit_s", "out_of_memory": "mem_mb"}
_SIZE_WORDS: dict[str, Callable[[int], str]] = {
    "time_limit_s": lambda limit: f"a limit of {clock(limit)}",
    "mem_mb": lambda size: f"{memory(size)} of memory",
    "cpus": lambda cpus: counted(cpus, "CPU"),
}


def reasons(evidence: Evidence, risk: Floats, model: Any, frame: FeatureFrame) -> list[list[str]]:
    """For each job, up to three sentences, the most influential first.

    Parameters
    ----------
    evidence : the facts about the jobs.
    risk : each job's chance of failure. A job with a low one gets no reasons.
    model : the failure model, which is asked only about the topics on which there is a fact to tell.
    frame : the features that it scored.
    """
    found: list[list[tuple[float, str]]] = [[] for _ in risk]
    if (risky := risk >= LOW_RISK).any():
        told: list[set[int]] = [set() for _ in risk]
        topics: dict[str, _Topic] = {
            "like": _Failures(evidence, "application", told),
            "request": _Failures(evidence, "request", told),
            "user": _Failures(evidence, "user", told),
            "limit": _Limit(evidence),
            "change": _Change(evidence),
            "site": _Site(evidence),
        }
        influences = model.influences(frame, {name: risky & topic.has_fact for name, topic in topics.items()})
        for name, topic in topics.items():
            if len(jobs := np.flatnonzero(influences[name] >= LEAST_INFLUENCE)):
                for job, influence, sentence in zip(jobs, influences[name][jobs], topic.sentences(jobs), strict=True):
                    found[job] += [(-influence, sentence)] if sentence else []
    return [_most_telling(each) if each else [] for each in found]


def _most_telling(found: list[tuple[float, str]]) -> list[str]:
    ordered = sorted(found, key=lambda each: (each[1] in _NO_EVIDENCE, each))
    return list(dict.fromkeys(sentence for _, sentence in ordered))[:MOST_REASONS]


def is_grounded(said: list[str]) -> bool:
    """Whether a job's reasons cite something that happened. A want of history is no ground for a warning."""
    return bool(said) and said[0] not in _NO_EVIDENCE


class _Topic:
    has_fact: Bools

    def sentences(self, jobs: Ints) -> list[str]:
        raise NotImplementedError


class _Failures(_Topic):
    """`told` has the failures that each job's reasons have cited, so that a wider group does not repeat them."""

    def __init__(self, evidence: Evidence, group: str, told: list[set[int]]) -> None:
        self._evidence, self._group, self._told, recent = evidence, group, told, evidence.recent[group]
        failed = evidence.own.marks["failed"][recent]
        shown = np.arange(RECENT_JOBS) < np.where(failed[:, :FEW_JOBS].any(axis=1), FEW_JOBS, RECENT_JOBS)[:, None]
        self._rows, self._failed = np.where(shown, recent, -1), failed & shown
        self._succeeded_since = evidence.own.marks["succeeded"][recent].cumprod(axis=1).sum(axis=1)
        self._new_user = evidence.recent["user"][:, 0] < 0
        self.has_fact = self._failed.any(axis=1) | self._new_user | ((recent[:, 0] < 0) & (group == "application"))

    def sentences(self, jobs: Ints) -> list[str]:
        rows, found = self._rows[jobs], []
        counts = (rows >= 0).sum(axis=1).tolist()
        which = [{"request": " with this request"}.get(self._group, "")] * len(jobs)
        if self._group == "application":
            texts = (self._evidence.texts(column, jobs, rows) for column in ("name", "workdir"))
            which = [_family(names[: n + 1], paths[: n + 1]) for n, names, paths in zip(counts, *texts, strict=True)]
        for job, own, failures, count, words in zip(
            jobs.tolist(), rows, self._failed[jobs], counts, which, strict=True
        ):
            if self._new_user[job]:
                found.append(_NO_EVIDENCE[0])
            elif not count:
                found.append(_NO_EVIDENCE[1])
            elif self._told[job].issuperset(failed := own[failures].tolist()):
                found.append("")
            else:
                self._told[job].update(failed)
                latest, since = self._ending(job, failed[0]), int(self._succeeded_since[job])
                when = latest if len(failed) == 1 else f"{'most recently' if since else 'the latest'} {latest}"
                many = f"{len(failed)} of your last {count} jobs{words} failed, {when}"
                mended = ""
                if since:
                    mended = f"; but the latest {since} succeeded" if since > 1 else "; but the latest succeeded"
                elif len(failed) < count and not self._evidence.own.marks["succeeded"][own].any():
                    mended = "; none succeeded"
                found.append(many + mended if count > 1 else f"your last job{words} failed {latest}")
        return found

    def _ending(self, job: int, row: int) -> str:
        own, code = self._evidence.own, self._evidence.own.exit_code[row]
        how = _ENDINGS.get(KINDS[own.jobs.kind[row]], f", with exit code {code:.0f}" if code > 0 else "")
        size = _ASKED_FOR.get(KINDS[own.jobs.kind[row]])
        if size and own.size[size][row] < self._evidence.jobs.size(size)[job]:
            how += ", though it had less than this one"
        return f"{span(int(self._evidence.query.as_of[job] - own.jobs.end[row]))} ago{how}"


def _family(names: list[Any], paths: list[Any]) -> str:
    """What a job and its like jobs have in common."""
    both = ("named", names), ("in", paths)
    parts = [f"{word} {glob(texts)}" for word, texts in both if all(texts) and NOT_GIVEN not in texts]
    parts = [part for part in parts if not part.endswith((" *", " /*"))]
    return " like this one" + (f" ({' '.join(parts)})" if parts else "")


class _Limit(_Topic):
    def __init__(self, evidence: Evidence) -> None:
        self._longest, self._limit = evidence.longest_runtime(FEW_JOBS), evidence.jobs.size("time_limit_s")
        self.has_fact = self._longest >= _NEAR_LIMIT_SHARE * self._limit

    def sentences(self, jobs: Ints) -> list[str]:
        return [
            f"a recent job like this one ran for {clock(longest)}, and this one's limit is {clock(limit)}"
            for longest, limit in zip(self._longest[jobs].tolist(), self._limit[jobs].tolist(), strict=True)
        ]


class _Change(_Topic):
    def __init__(self, evidence: Evidence) -> None:
        success = evidence.newest(evidence.marked("succeeded"))
        self._now = np.array([evidence.jobs.size(size) for size in _SIZE_WORDS]).T
        self._then = np.array([evidence.own.size[size][success] for size in _SIZE_WORDS]).T
        # More time or memory than was enough is no cause for failure.
        self._changed = (self._now < self._then) | ((self._now > self._then) & [size == "cpus" for size in _SIZE_WORDS])
        self.has_fact = np.asarray(self._changed.any(axis=1))

    def sentences(self, jobs: Ints) -> list[str]:
        words = list(_SIZE_WORDS.values())
        return [
            f"it asks for {words[at](int(self._now[job, at]))}, "
            f"and your last job like it to succeed had {words[at](int(self._then[job, at]))}"
            for job, at in zip(jobs, self._changed[jobs].argmax(axis=1), strict=True)
        ]


class _Site(_Topic):
    def __init__(self, evidence: Evidence) -> None:
        query, site = evidence.query, evidence.query.site.timeline
        usual, lately = query.ended(("site",))[0], query.ended_since(("site",), query.as_of - HOUR)[0]
        failed, self._users = lately.total("failed"), np.zeros(len(query.jobs), dtype=np.int64)
        unusual = (failed >= FEWEST_FAILING_USERS) & (failed * usual.count >= 2 * usual.total("failed") * lately.count)
        if unusual.any():
            rows = lately[unusual].newest(MOST_BURSTS_SEEN)
            users = np.sort(site.jobs.group("user")[rows] * (site.failed[rows] & (rows >= 0)), axis=1)
            self._users[unusual] = (np.diff(users, prepend=np.uint64(0)) != 0).sum(axis=1)
        self.has_fact = self._users >= FEWEST_FAILING_USERS

    def sentences(self, jobs: Ints) -> list[str]:
        return [
            f"jobs of at least {users} users have failed on this site in the last hour" for users in self._users[jobs]
        ]
