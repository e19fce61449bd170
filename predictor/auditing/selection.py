"""Which jobs an audit is about."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from typing import TypedDict

import numpy as np
import pandas as pd

from jobrisk.features.arrays import Bools
from jobrisk.features.errors import ArgumentError, JobriskError
from jobrisk.features.schema import NEVER, iso, seconds
from jobrisk.features.vocabulary import DAY
from jobrisk.predictor.output.periods import Span
from jobrisk.predictor.readers.times import read_moment

CONTEXT_S = 14 * DAY
"""So much on either side is read too, for what shows only among other jobs: chains, resubmissions and bad nodes."""
type Names = str | Sequence[str] | None


class Choices(TypedDict, total=False):
    since: str | datetime | None
    until: str | datetime | None
    user: Names
    account: Names
    partition: Names


@dataclass(frozen=True)
class Selection:
    """The jobs that ended from `since` on and before `until`, and have one of the `names` in each of those columns."""

    since: int
    until: int
    names: dict[str, list[str]]

    @classmethod
    def of(cls, choices: Choices, timezone: str | None) -> Selection:
        since, until = (
            default if (given := choices.get(name)) is None else read_moment(given, timezone, name)
            for name, default in (("since", 0), ("until", NEVER))
        )
        if since >= until:
            raise ArgumentError(f"since should be before until, found {iso(since)} and {iso(until)}")
        lists = {"user": choices.get("user"), "account": choices.get("account"), "partition": choices.get("partition")}
        names = {
            column: [each] if isinstance(each, str) else list(each)
            for column, each in lists.items()
            if each is not None
        }
        # Passed over, either mistake would put everybody's jobs in a report that is meant for one user.
        if unknown := choices.keys() - Choices.__annotations__.keys():
            raise ArgumentError(f"an audit takes no {min(unknown)}")
        if empty := [column for column, each in names.items() if not any(each)]:
            raise ArgumentError(f"{empty[0]} is given, but names none")
        return cls(since, until, names)

    def ending_by(self, last_event: int) -> Selection:
        """A period with a beginning needs an end, so that the one before it can be as long."""
        if self.since > last_event:
            raise JobriskError(
                f"there is no finished job to audit ({self}): the newest record is from {iso(last_event)}"
            )
        return replace(self, until=min(self.until, last_event + 1)) if self.since else self

    @property
    def previous(self) -> Selection:
        return replace(self, since=2 * self.since - self.until, until=self.since)

    @property
    def context(self) -> tuple[int, int]:
        """The span that must be read."""
        return max(self.previous.since - CONTEXT_S, 0), min(self.until + CONTEXT_S, NEVER)

    def seconds_in(self, spans: list[Span]) -> int:
        return sum(max(min(last, self.until) - max(first, self.since), 0) for first, last in spans)

    def has(self, jobs: pd.DataFrame) -> Bools:
        """A job without an end belongs where it was submitted."""
        end = seconds(jobs["end"])
        moment = np.where(end < NEVER, end, seconds(jobs["submit"]))
        chosen = (moment >= self.since) & (moment < self.until)
        for column, names in self.names.items():
            chosen &= jobs[column].isin(names).to_numpy()
        return chosen

    def __str__(self) -> str:
        period = [f"from {iso(self.since)}"] if self.since else []
        period += [f"until {iso(self.until)}"] if self.until < NEVER else []
        return ", ".join([*(f"{column} {' or '.join(names)}" for column, names in self.names.items()), *period])
