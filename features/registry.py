"""Every feature, and the one path by which training, replay and live scoring compute them.

A feature is declared once, in `history`, `neighbours`, `queue` or `running`. Its column names, its topic in the
reasons and its line in the manual all come from that declaration.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from jobrisk.features import history, memory, neighbours, queue, running
from jobrisk.features.arrays import MISSING, Bools, Floats, Ints
from jobrisk.features.encoding import GROUPS, JobArrays
from jobrisk.features.query import AsOfQuery, Feature
from jobrisk.features.timeline import CONTEXTS, SiteHistory, Timeline, UserHistory

type Mapper = Callable[[Callable[[Any], None], Sequence[Any]], Iterable[None]]
TOPICS = {
    "like": "how the user's jobs with like names and paths ended",
    "request": "how the user's jobs with this request ended",
    "user": "the user's other jobs, and their pace",
    "limit": "past runtimes against the limit",
    "change": "what changed in the request",
    "site": "failures on the whole site and partition",
    "job": "the request itself, the hour and the wait",
}
_SAME_CONTEXT = (
    "after the same outcome of their application",
    "about as soon after the user's previous submission",
    "about as soon after one of the user's jobs ended",
    "with about as many of the user's jobs unfinished",
)
GROUP_TOPICS = {
    "user": ("user", "The user's jobs"),
    "application": ("like", "Those of the same application"),
    "name": ("like", "Those with the same name"),
    "request": ("request", "Those with the same nodes, CPUs, GPUs, memory and limit"),
    "dir": ("like", "Those in the same directory"),
    "cpus": ("request", "Those with as many CPUs"),
    "limit": ("request", "Those with the same limit"),
    "name_pattern": ("like", "Those whose name has the same pattern"),
    "name_cluster": ("like", "Those in the same name cluster"),
    "path_cluster": ("like", "Those in the same path cluster"),
    "parent": ("like", "Those under the same parent directory"),
    **{
        f"{group}_by_{context}": (topic, f"The {group}'s jobs that were submitted {words}")
        for group, topic in (("user", "user"), ("application", "like"))
        for context, words in zip(CONTEXTS, _SAME_CONTEXT, strict=True)
    },
    "similar": (
        "like",
        "The user's last 40 jobs, the application's last 12 and the name's last 4, weighted by likeness",
    ),
    "site": ("site", "Everybody's jobs. In a rate, one user's jobs that ended alike in one hour are one burst."),
    "partition": ("site", "Everybody's jobs in the partition"),
    "queue_cluster": ("site", "The cluster's queue"),
    "queue_partition": ("site", "The partition's queue"),
    "queue_size": ("site", "The partition's jobs of about as many CPUs"),
    "queue_limit": ("site", "The partition's jobs with about as long a limit"),
    "queue_user": ("user", "The user's jobs on the cluster"),
    "queue_request": ("request", "The user's jobs in the partition with the same request"),
}
"""For each group: the topic of its features, and which jobs it holds."""
JOBS_IN_A_PIECE = 60_000
"""A long history is indexed a piece at a time. That bounds the memory, and keeps each index in the cache."""
QUERIES_AT_ONCE = 8_192
_QUERIES_FOR_A_THREAD = 2_500


def in_turns(places: Ints) -> list[Ints]:
    return np.split(places, range(QUERIES_AT_ONCE, len(places), QUERIES_AT_ONCE))


def pieces_by_user(jobs: JobArrays, history: JobArrays, fewest: int = 1) -> Ints:
    """For each job, the number of the piece of the history that has its user's jobs."""
    return (jobs.group("user") % np.uint64(max(len(history) // JOBS_IN_A_PIECE + 1, fewest))).astype(np.int64)


class FeatureSet:
    """The features that a target learns from. A column is named `group.feature`, or `feature` for the job itself."""

    def __init__(self, features: list[Feature], *, by_user: bool) -> None:
        self.features, self.by_user = features, by_user
        each = [(feature, group) for feature in features for group in feature.groups or ("",)]
        self.columns = {f"{group}.{feature.name}".lstrip("."): at for at, (feature, group) in enumerate(each)}
        self.topics = np.array(
            [feature.topic or (GROUP_TOPICS[group][0] if group else "job") for feature, group in each]
        )
        self.learnt = np.array([feature.learnt for feature, _ in each])
        self._groups = np.array([GROUPS.index(group if group in GROUPS else "site") for _, group in each])

    def compute(self, query: AsOfQuery) -> Floats:
        """A row for each job. A column is NaN for a job that lacks its group, as one without a name does."""
        matrix, at = np.empty((len(self.columns), len(query.jobs)), dtype=np.float32), 0
        for feature in self.features:
            matrix[at : (at := at + max(len(feature.groups), 1))] = feature.compute(query, feature.groups)
        matrix[(query.jobs.groups == MISSING)[self._groups]] = np.nan
        return matrix.T

    def of_query(self, query: AsOfQuery) -> FeatureFrame:
        matrix = np.ascontiguousarray(self.compute(query))
        return FeatureFrame(self, query.jobs, query.as_of, matrix, query.site.timeline)

    def of_rows(self, timeline: Timeline, rows: Ints, as_of: Ints, mapper: Mapper = map) -> FeatureFrame:
        return frames_of_rows(timeline, {self: (rows, as_of)}, mapper)[self]

    def __reduce__(self) -> str:
        """It is sent to another process by name, since its functions cannot be."""
        return next(name for name, value in globals().items() if value is self)


def frames_of_rows(
    timeline: Timeline, wanted: Mapping[FeatureSet, tuple[Ints, Ints]], mapper: Mapper = map
) -> dict[FeatureSet, FeatureFrame]:
    """For each set, the features of some rows of a history of any length, each as of its own time.

    The sets share each piece's index of its users' jobs. `mapper` may work on the pieces side by side.
    """
    frames = {
        each: FeatureFrame(each, timeline.jobs[rows], as_of, np.empty((len(rows), len(each.columns)), "f4"), timeline)
        for each, (rows, as_of) in wanted.items()
    }
    by_user = {each: rows for each, (rows, _) in wanted.items() if each.by_user and len(rows)}
    fewest = min(sum(map(len, by_user.values())) // _QUERIES_FOR_A_THREAD, 4)
    piece_of_job = pieces_by_user(timeline.jobs, timeline.jobs, fewest) if by_user else np.zeros(0, np.int64)
    sites = {each: SiteHistory(timeline.during(frames[each].as_of)) for each in by_user}

    def fill(frame: FeatureFrame, places: Ints, site: SiteHistory, own: UserHistory | None) -> None:
        for some in in_turns(places) if len(places) else ():
            frame.matrix[some] = frame.features.compute(AsOfQuery(frame.jobs[some], frame.as_of[some], site, own))

    def fill_users(number: int) -> None:
        places = {each: np.flatnonzero(piece_of_job[rows] == number) for each, rows in by_user.items()}
        if last := max(frames[each].as_of[some].max(initial=0) for each, some in places.items()):
            own = UserHistory(timeline.jobs[(piece_of_job == number) & (timeline.jobs.submit < last)])
            for each, some in places.items():
                fill(frames[each], some, sites[each], own)

    def fill_period(frame: FeatureFrame, places: Ints) -> None:
        fill(frame, places, SiteHistory(timeline.during(frame.as_of[places])), None)

    tasks = [partial(fill_users, number) for number in np.flatnonzero(np.bincount(piece_of_job)).tolist()]
    for frame in (frame for each, frame in frames.items() if not each.by_user):
        period = timeline.jobs.submit.searchsorted(frame.as_of) // (2 * JOBS_IN_A_PIECE)
        tasks += [partial(fill_period, frame, np.flatnonzero(period == number)) for number in np.unique(period)]
    list(mapper(lambda task: task(), tasks))
    return frames


HISTORY = FeatureSet([*history.FEATURES, *neighbours.FEATURES], by_user=True)
RUNNING = FeatureSet([*HISTORY.features, *running.FEATURES], by_user=True)
"""It begins with HISTORY's columns, so a model of those can read it too."""
MEMORY = FeatureSet(memory.FEATURES, by_user=True)
QUEUE = FeatureSet(queue.FEATURES, by_user=False)


@dataclass(frozen=True)
class FeatureFrame:
    """Jobs, each at a time, with what was known about them then."""

    features: FeatureSet
    jobs: JobArrays
    as_of: Ints
    matrix: Floats
    """A row for each job, and a column for each of `features.columns`."""
    site: Timeline

    def __len__(self) -> int:
        return len(self.as_of)

    def __getitem__(self, which: slice | Ints | Bools) -> FeatureFrame:
        return FeatureFrame(self.features, self.jobs[which], self.as_of[which], self.matrix[which], self.site)

    def amount(self, name: str) -> Floats:
        """A count, size or time as it was before its logarithm was taken. Large ones are good to seven digits."""
        return np.expm1(self.column(name).astype(np.float64)).round()

    def column(self, name: str) -> Floats:
        return self.matrix[:, self.features.columns[name]]
