"""Why a job's risk is high: facts from the log, on the topics that raised the model's score most."""

from collections.abc import Callable, Mapping
from functools import partial

from jobrisk.features.arrays import Ints
from jobrisk.features.labels import KINDS
from jobrisk.predictor.evidence import RECENT_JOBS, SITE_JOBS, Evidence
from jobrisk.predictor.pending import UNSAID
from jobrisk.predictor.wording import clock, counted, glob, memory, span

LOW_RISK = 0.2
LEAST_INFLUENCE = 0.02
MOST_REASONS = 3
FEW_JOBS = 5
_NEAR_LIMIT_SHARE = 0.8
_ENDINGS = {"timeout": ", at its time limit", "out_of_memory": ", out of memory", "node_fail": ", with its node"}
_SIZE_WORDS: dict[str, Callable[[int], str]] = {
    "time_limit_s": lambda limit: f"a limit of {clock(limit)}",
    "mem_mb": lambda size: f"{memory(size)} of memory",
    "cpus": lambda cpus: counted(cpus, "CPU"),
}


def reasons(evidence: Evidence, influences: Mapping[str, float]) -> list[str]:
    """`influences` says how much each topic raised this job's risk."""
    topics = sorted((topic for topic in influences if influences[topic] >= LEAST_INFLUENCE), key=influences.__getitem__)
    # A wider group's failures are no news if they are the narrower one's.
    told: set[int] = set()
    sentences = {topic: tell(evidence, told) for topic, tell in _TELLERS.items() if topic in topics}
    return list(dict.fromkeys(filter(None, map(sentences.get, reversed(topics)))))[:MOST_REASONS]


def _failures(evidence: Evidence, told: set[int], group: str) -> str | None:
    timeline, recent = evidence.timeline, evidence.recent[group]
    if not len(recent):
        if not len(evidence.recent["user"]):
            return "you have no recently finished job to go by"
        return "none of your recently finished jobs is like this one" if group == "application" else None
    rows = recent[: FEW_JOBS if timeline.failed[recent[:FEW_JOBS]].any() else RECENT_JOBS]
    failed = rows[timeline.failed[rows]].tolist()
    if told.issuperset(failed):
        return None
    told.update(failed)
    which = {"application": f" like this one{_family(evidence, rows)}", "request": " with this request", "user": ""}
    latest = f"{span(evidence.moment - timeline.end[failed[0]])} ago{_ending(evidence, failed[0])}"
    if len(rows) == 1:
        return f"your last job{which[group]} failed {latest}"
    when = latest if len(failed) == 1 else f"the latest {latest}"
    return f"{len(failed)} of your last {len(rows)} jobs{which[group]} failed, {when}"


def _family(evidence: Evidence, rows: Ints) -> str:
    """What this job and those have in common."""
    names, folders = ([texts[row].as_py() for row in (evidence.row, *rows)] for texts in evidence.texts.columns)
    parts = [
        f"{word} {glob(texts)}"
        for word, texts in (("named", names), ("in", folders))
        if all(texts) and UNSAID not in texts
    ]
    parts = [part for part in parts if not part.endswith((" *", " /*"))]
    return f" ({' '.join(parts)})" if parts else ""


def _ending(evidence: Evidence, row: int) -> str:
    code = evidence.timeline.exit_code[row]
    return _ENDINGS.get(KINDS[evidence.timeline.kind[row]], f", with exit code {code:.0f}" if code > 0 else "")


def _limit(evidence: Evidence, told: set[int]) -> str | None:
    limit, longest = (
        evidence.size("time_limit_s"),
        evidence.runtimes(evidence.like("labelled", FEW_JOBS)).max(initial=0),
    )
    if not limit or longest < _NEAR_LIMIT_SHARE * limit:
        return None
    return f"a recent job like this one ran for {clock(longest)}, and this one's limit is {clock(limit)}"


def _change(evidence: Evidence, told: set[int]) -> str | None:
    for success in evidence.like("succeeded")[:1]:
        for size, words in _SIZE_WORDS.items():
            now, then = evidence.size(size), evidence.size(size, success)
            # More time or memory than was enough is no cause for failure.
            if now and then and (now < then or (size == "cpus" and now != then)):
                return f"it asks for {words(now)}, and your last job like it to succeed had {words(then)}"
    return None


def _site(evidence: Evidence, told: set[int]) -> str | None:
    if evidence.site_failures < max(2 * evidence.site_rate, LOW_RISK) * SITE_JOBS:
        return None
    return f"{evidence.site_failures} of the last {SITE_JOBS} jobs to end on this site failed"


_TELLERS: dict[str, Callable[[Evidence, set[int]], str | None]] = {
    "like": partial(_failures, group="application"),
    "request": partial(_failures, group="request"),
    "user": partial(_failures, group="user"),
    "limit": _limit,
    "change": _change,
    "site": _site,
}
