"""What had just happened to its user when each job was submitted."""

from dataclasses import dataclass

import numpy as np

from jobrisk.features.arrays import Floats, Ints
from jobrisk.features.streams import Events, GroupIndex, Past
from jobrisk.features.table import DAY

LEAD_UP_S = 3 * DAY
"""How far before a submission this looks."""


@dataclass(frozen=True)
class Circumstances:
    """Counts and seconds are on a log scale."""

    since_submit: Floats
    since_end: Floats
    unfinished: Floats
    last_outcome: Floats
    """Of the application: 0 for a success, 1 for a failure, 0.5 for neither, and -0.5 for none."""


def circumstances(
    submits: Events, ends: Events, submit: Ints, end: Ints, outcome: Floats, index: GroupIndex
) -> Circumstances:
    ranks: dict[Events, Ints] = {}

    def before(events: Events, group: str) -> Past:
        if events not in ranks:
            ranks[events] = events.before(submit)
        return Past(index.stream(events, group), index.codes(group), 0, ranks[events])

    def since_last(past: Past, times: Ints) -> Floats:
        return np.log1p(np.fmin(submit - past.last().of(times), LEAD_UP_S))

    submitted, last = before(submits, "user"), before(ends, "application").last()
    unfinished = submitted.count - before(Events(np.minimum(end, submit + LEAD_UP_S)), "user").count
    last_outcome = np.where(submit - last.of(end) <= LEAD_UP_S, outcome[last.rows], -0.5)
    values = since_last(submitted, submit), since_last(before(ends, "user"), end), np.log1p(unfinished), last_outcome
    return Circumstances(*(each.astype(np.float32) for each in values))
