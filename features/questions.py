"""Jobs, each asked about at a moment, and the past that each may see.

That past ends strictly before the moment, and reaches back a bounded way. So the rows that
`History.context` loads give the same answers as the whole history.
"""

import numpy as np

from jobrisk.features.arrays import Ints
from jobrisk.features.groups import SHARED
from jobrisk.features.streams import Events, Past, Stream
from jobrisk.features.table import DAY
from jobrisk.features.timeline import Timeline

USER_LOOKBACK_JOBS = 5_000
# Counted from the site's last ended job, so that a pause in the records forgets nothing.
USER_LOOKBACK_S = 365 * DAY
SITE_LOOKBACK_JOBS = 20_000


class Questions:
    def __init__(self, timeline: Timeline, rows: Ints, moments: Ints) -> None:
        self.timeline, self.rows, self.moments = timeline, rows, moments
        self.submit = timeline.submit[rows]
        self._stream: tuple[tuple[Events, str], Stream] | None = None
        self._ranks: dict[tuple[Events, bool], tuple[Ints, Ints]] = {}
        ended = timeline.ends.before(moments)
        own = Past(self._stream_of(timeline.ends, "user"), timeline.codes("user")[rows], 0, ended)
        oldest = own.last(back=USER_LOOKBACK_JOBS - 1)
        by_age = timeline.site_floor(moments, 1) - USER_LOOKBACK_S
        self.user_floor = np.maximum(timeline.end[oldest.rows] * oldest.found, by_age)
        self._site_floor = timeline.site_floor(moments, SITE_LOOKBACK_JOBS)

    def past(self, events: Events, group: str, *, since: Ints | None = None, until: Ints | None = None) -> Past:
        """The visible events of each job's group. `since` and `until` can only narrow them."""
        timeline, shared = self.holding(group), group in SHARED
        if timeline is self.timeline:
            codes = timeline.codes(group)[self.rows]
        else:
            # Only the ends of shared groups are ever asked for.
            events, codes = timeline.ends, timeline.index.codes_of(group, self.timeline.groups[group][self.rows])
        if (events, shared) not in self._ranks:
            floor = self._site_floor if shared else self.user_floor
            self._ranks[events, shared] = events.before(floor), events.before(self.moments)
        low, high = self._ranks[events, shared]
        low = low if since is None else np.maximum(low, events.before(since))
        high = high if until is None else np.minimum(high, events.before(until))
        return Past(self._stream_of(events, group), codes, low, high)

    def holding(self, group: str) -> Timeline:
        """The timeline that a group's earlier jobs are rows of."""
        return self.timeline.site if group in SHARED else self.timeline

    def _stream_of(self, events: Events, group: str) -> Stream:
        """A stream is as long as the history, so only the one in use is kept."""
        if self._stream is None or self._stream[0] != (events, group):
            self._stream = (events, group), self.holding(group).index.stream(events, group)
        return self._stream[1]
