"""The as-of query: jobs, each at a time, and the past that each may see. This is where the rule of time is kept."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import numpy as np

from jobrisk.features import timeline as lookback
from jobrisk.features.arrays import Floats, Ints
from jobrisk.features.encoding import SITE_GROUPS, USER_GROUPS, JobArrays
from jobrisk.features.events import HistoryWindow
from jobrisk.features.schema import SIZES
from jobrisk.features.timeline import (
    CONTEXT_GROUPS,
    LENGTHS_S,
    QUEUE_GROUPS,
    SUBMIT_GROUPS,
    SURVIVOR_GROUPS,
    Context,
    SiteHistory,
    UserHistory,
    queue_groups,
)
from jobrisk.features.vocabulary import HOUR

type Groups = tuple[str, ...]


@dataclass(frozen=True)
class Feature:
    """One thing that is measured about a job, or about each of some groups that it belongs to."""

    name: str
    groups: Groups
    description: str
    compute: Callable[[AsOfQuery, Groups], Floats | Ints]
    """Gives a row for each group and a column for each job."""
    topic: str = ""
    """Which kind of reason it supports, if not that of its group."""
    learnt: bool = True
    """False for one that only advice rests on."""

    @classmethod
    def family(
        cls, work: Callable[[AsOfQuery], dict[str, Floats]], groups: Groups, **descriptions: str
    ) -> list[Feature]:
        """Features that one piece of work gives together, by name."""

        def compute(name: str, query: AsOfQuery, groups: Groups) -> Floats:
            return query.once(work)[name]

        return [cls(name, groups, words, partial(compute, name)) for name, words in descriptions.items()]


class AsOfQuery:
    """What was known about some jobs, each at its own time.

    A job sees only what happened strictly before that time, and no further back than the limits in `timeline`.
    So a history that is cut to those limits gives the same answers as the whole.

    Parameters
    ----------
    jobs : the jobs to ask about. They need not be in the histories, and their own outcomes are never read.
    as_of : each job's time in seconds since 1970, from its submission to its end.
    site : everybody's jobs.
    own : the jobs of the queried jobs' users. The queue's features do without it.

    Examples
    --------
    Job A is submitted at 09:00:00, starts at 09:05:00 and fails at 09:06:00. For the same user's job B,
    ``query.ended(("user",)).count`` is 0 as of 09:06:00, and 1 as of 09:06:01. As of 09:06:00, A is in
    ``query.started(("user",))``, where it counts as running.
    """

    def __init__(self, jobs: JobArrays, as_of: Ints, site: SiteHistory, own: UserHistory | None = None) -> None:
        self.jobs, self.as_of, self.site = jobs, as_of, site
        self.log_size: dict[str, Floats] = dict(zip(SIZES, np.log1p(jobs.sizes), strict=True))
        self._known: dict[object, Any] = {}
        if own:
            self.own, self._codes = own, own.groups.of(jobs.groups[: len(USER_GROUPS)])
            oldest = own.ends.window(self._codes[:1], None, as_of).last(back=lookback.USER_LOOKBACK_JOBS - 1)[0]
            by_age = site.timeline.floor(as_of, 1) - lookback.USER_LOOKBACK_S
            self.user_floor: Ints = np.fmax(own.end[oldest], by_age).astype(np.int64)

    def once[Result](self, work: Callable[..., Result], *arguments: object) -> Result:
        """`work(self, *arguments)`, which is remembered for the other features that need it."""
        if (key := (work, *arguments)) not in self._known:
            self._known[key] = work(self, *arguments)
        return self._known[key]  # type: ignore[no-any-return]

    @property
    def context(self) -> Context:
        return self.once(_context)

    @property
    def elapsed(self) -> Ints:
        """How long each job has run, which is all that is known of its run."""
        return np.asarray(np.maximum(self.as_of - self.jobs.start, 0))

    def ended(self, groups: Groups) -> HistoryWindow:
        """The jobs of each group that had ended."""
        return self.once(_window, "ends", groups)

    def ended_since(self, groups: Groups, since: Ints) -> HistoryWindow:
        """Those of the site's groups that ended from then on."""
        # Whether a job is the first of its burst is known only in an hour that is wholly in sight.
        floor = np.maximum(-(-self.once(_site_floor, lookback.SITE_LOOKBACK_JOBS) // HOUR) * HOUR, since)
        return self.site.ends.window(self.once(_site_codes)[_places(groups, SITE_GROUPS)], floor, self.as_of)

    def site_runs(self) -> HistoryWindow:
        """For each of SITE_GROUPS, every job that had run to an end. In `ended`, a burst stands only once."""
        return self.site.runs.window(
            self.once(_site_codes), self.once(_site_floor, lookback.SITE_LOOKBACK_JOBS), self.as_of
        )

    def started(self, groups: Groups) -> HistoryWindow:
        return self.once(_window, "starts", groups)

    def started_earlier(self, groups: Groups) -> HistoryWindow:
        """The jobs of each group that started before the queried job."""
        codes = self._codes[_places(groups, USER_GROUPS)]
        return self.own.starts.window(codes, self.user_floor, np.minimum(self.jobs.start, self.as_of))

    def lasted(self) -> HistoryWindow:
        """For each of SURVIVOR_GROUPS, the ended jobs that had reached each of LENGTHS_S that the queried job has."""
        return self.once(_lasted)

    def submitted_earlier(self, groups: Groups) -> HistoryWindow:
        """The jobs of each group that were submitted before the queried job."""
        return self.once(_window, "submits", groups)

    def queued(self, event: str, groups: Groups, *, recent: bool = False) -> HistoryWindow:
        """The jobs that had come, left, begun or stopped. Without `recent`, only differences mean anything."""
        return self.once(_window, (event, recent), groups)

    def began_since(self, since: Ints) -> HistoryWindow:
        """For each of QUEUE_GROUPS, the jobs that began to run from then on."""
        floor = np.maximum(self.once(_site_floor, lookback.QUEUE_LOOKBACK_JOBS), since)
        return self.site.queue.streams["began"].window(self.once(_queue_codes), floor, self.as_of)


def _window(query: AsOfQuery, events: str | tuple[str, bool], groups: Groups) -> HistoryWindow:
    """A stream is searched once for all its groups, and each feature takes the rows of its own."""
    whole = next(each for each in _WHOLES.get(events, (QUEUE_GROUPS,)) if groups[0] in each)
    if groups != whole:
        return query.once(_window, events, whole)[_places(groups, whole)]
    if isinstance(events, tuple):
        floor = query.once(_site_floor, lookback.QUEUE_LOOKBACK_JOBS) if events[1] else None
        return query.site.queue.streams[events[0]].window(query.once(_queue_codes), floor, query.as_of)
    if whole == SITE_GROUPS:
        return query.ended_since(whole, 0 * query.as_of)
    own, codes, floor = query.own, query._codes, query.user_floor
    if whole == CONTEXT_GROUPS:
        # What led up to a submission before the look-back is out of sight.
        codes = np.where(query.jobs.submit >= floor, query.context.codes(codes), -1)
        return own.ends_by_context.window(codes, floor, query.as_of)
    stream = {"ends": own.ends, "starts": own.starts, "submits": own.submits}[events]
    return stream.window(codes[: len(whole)], floor, query.jobs.submit if events == "submits" else query.as_of)


def _lasted(query: AsOfQuery) -> HistoryWindow:
    length = LENGTHS_S.searchsorted(query.elapsed, "right") - 1
    codes = query._codes[_places(SURVIVOR_GROUPS, USER_GROUPS)] * len(LENGTHS_S) + length
    return query.own.ends_by_length.window(codes, query.user_floor, query.as_of)


_WHOLES: dict[object, tuple[Groups, ...]] = {
    "ends": (USER_GROUPS, SITE_GROUPS, CONTEXT_GROUPS),
    "starts": (SUBMIT_GROUPS,),
    "submits": (SUBMIT_GROUPS,),
}


@cache
def _places(groups: Groups, among: Groups) -> slice | Ints:
    places = [among.index(group) for group in groups]
    return slice(places[0], places[-1] + 1) if groups == among[places[0] : places[-1] + 1] else np.array(places)


def _context(query: AsOfQuery) -> Context:
    return query.own.context_of(query._codes, query.jobs.submit)


def _site_floor(query: AsOfQuery, jobs: int) -> Ints:
    return query.site.timeline.floor(query.as_of, jobs)


def _site_codes(query: AsOfQuery) -> Ints:
    return query.site.groups.of(query.jobs.groups[len(USER_GROUPS) :][: len(SITE_GROUPS)])


def _queue_codes(query: AsOfQuery) -> Ints:
    return query.site.queue.groups.of(queue_groups(query.jobs))
