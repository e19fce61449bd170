"""What had just happened to its user when each job was submitted."""

from dataclasses import dataclass

import numpy as np

from jobrisk.features.arrays import Floats, Ints
from jobrisk.features.streams import Events, Past, Stream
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


def circumstances(submit: Ints, end: Ints, outcome: Floats, users: Ints, applications: Ints) -> Circumstances:
    def lead_up(times: Ints, codes: Ints, since: Ints | int = submit - LEAD_UP_S) -> Past:
        events = Events(times)
        return Past(Stream(events, codes, {}), codes, events.before(np.asarray(since)), events.before(submit))

    def since_last(times: Ints) -> Floats:
        return np.log1p(np.fmin(submit - lead_up(times, users).last().of(times), LEAD_UP_S))

    unfinished = lead_up(submit, users, 0).count - lead_up(np.minimum(end, submit + LEAD_UP_S), users, 0).count
    last_outcome = np.nan_to_num(lead_up(end, applications).last().of(outcome), nan=-0.5)
    values = since_last(submit), since_last(end), np.log1p(unfinished), last_outcome
    return Circumstances(*(each.astype(np.float32) for each in values))
