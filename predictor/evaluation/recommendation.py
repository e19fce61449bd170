"""Whether a site should switch warnings on, and what they would have gained and cost it."""

import math
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

import numpy as np

from jobrisk.features.arrays import Bools, Floats, Ints, combined
from jobrisk.features.encoding import JobArrays
from jobrisk.features.vocabulary import DAY, HOUR
from jobrisk.models.records import FEWEST_FAILURES_TO_TELL
from jobrisk.models.selection import user_days
from jobrisk.predictor.evaluation.metrics import share_with_interval, submissions
from jobrisk.predictor.output.wording import counted, portion

LEAST_REACH = 0.02
"""Warnings that reach less of both the failures and their core-hours are not worth installing."""
TOLERANCE = 0.15
"""How far the share of right warnings may fall short of the precision that was asked for."""
FEWEST_TO_SHOW = 10
"""A share of fewer cases says nothing, and is not shown."""


class Share(NamedTuple):
    """With its 95% interval."""

    share: float
    low: float
    high: float

    def __str__(self) -> str:
        return f"{portion(self.share)} (likely {portion(self.low)} to {portion(self.high)})"


@dataclass(frozen=True)
class Outcomes:
    """What became of some jobs that were scored."""

    submission: Ints
    block: Ints
    failed: Bools
    core_hours: Floats
    days: float

    @classmethod
    def of(cls, history: JobArrays, rows: Ints, as_of: Ints) -> Outcomes:
        user, jobs = combined(history.group("user"), history.group("cluster")), history[rows]
        core_hours = np.nan_to_num(np.fmax(jobs.size("cpus"), 1) * jobs.runtime / HOUR)
        days = max(np.ptp(as_of) / DAY, 1) if len(rows) else 1
        submission = submissions(user, history.submit)[rows]
        return cls(submission, user_days(user[rows], jobs.submit), jobs.label == 1, core_hours, days)

    def __getitem__(self, some: Bools) -> Outcomes:
        return Outcomes(self.submission[some], self.block[some], self.failed[some], self.core_hours[some], self.days)

    def warnings(self, risky: Bools) -> tuple[int, Share]:
        """How many, and the share that were right. An array or burst gets one, which is right if a risky job failed."""
        warned, first = np.unique(self.submission[risky], return_index=True)
        right = np.isin(warned, self.submission[risky & self.failed])
        return len(warned), Share(*share_with_interval(right, np.ones(len(warned)), self.block[risky][first]))

    def share(self, hits: Bools, weights: Floats) -> Share:
        return Share(*share_with_interval(hits, weights, self.block))


@dataclass(frozen=True)
class Recommendation:
    warn: Literal["yes", "no", "too_early"]
    threshold: float | None
    """The least risk to warn about, if the answer is yes."""
    why: str
    warnings: int
    warnings_a_day: float
    figures: dict[str, dict[str, float | None]]
    """For `right`, `failures_caught`, `core_hours_caught` and `healthy_core_hours_flagged`: `amount`, and a Share."""


def recommend(
    outcomes: Outcomes,
    risky: Bools,
    deliberate: Bools,
    threshold: float | None,
    precision: float,
    *,
    fitted: bool,
    noun: str,
) -> Recommendation:
    """`fitted` says whether there was enough history for a model by the end, and `noun` what a warning is called."""
    risky, lost = risky & ~deliberate, outcomes.failed & ~deliberate
    warnings, right = outcomes.warnings(risky)
    weights = {
        "failures_caught": lost * 1.0,
        "core_hours_caught": lost * outcomes.core_hours,
        "healthy_core_hours_flagged": ~outcomes.failed * outcomes.core_hours,
    }
    shares = {"right": right} | {name: outcomes.share(risky, each) for name, each in weights.items()}
    amounts = {"right": warnings * right.share} | {name: float(each[risky].sum()) for name, each in weights.items()}
    figures = {
        name: {
            key: None if math.isnan(value) else value
            for key, value in (share._asdict() | {"amount": amounts[name]}).items()
        }
        for name, share in shares.items()
    }
    answer = Recommendation("too_early", None, "", warnings, warnings / outcomes.days, figures)
    failures, successes = (len(np.unique(outcomes.submission[some])) for some in (lost, ~outcomes.failed))
    caught, enough = shares["failures_caught"], max(precision - TOLERANCE, 0.5)
    if min(failures, successes) < FEWEST_FAILURES_TO_TELL:
        fewer, verb = min((failures, "failed"), (successes, "succeeded"))
        seen = f"Only {counted(fewer, 'submission')} {verb}" if fewer else f"No job {verb}"
        why = f"{seen} in the test period, and it takes {FEWEST_FAILURES_TO_TELL}. Evaluate again with more jobs."
        return replace(answer, why=why)
    if not fitted:
        return replace(answer, why="The log is too short to fit a model on. Evaluate again when it has more jobs.")
    if not np.fmax(caught.share, shares["core_hours_caught"].share) >= LEAST_REACH or warnings < FEWEST_TO_SHOW:
        given = f"only {counted(warnings, noun)}" if warnings else f"no {noun}"
        why = f"Failures here can seldom be foreseen with {precision:.0%} certainty: there would have been {given}"
        return replace(answer, warn="no", why=f"{why}, while {counted(int(lost.sum()), 'job')} failed.")
    said = f"Of {counted(warnings, noun)}, {right} would have been right."
    if right.share >= enough and right.low > 0.5:
        why = f"{said} They would have reached {portion(caught.share)} of the failures."
        return replace(answer, warn="yes", threshold=threshold, why=why)
    if right.high < precision:
        return replace(answer, warn="no", why=f"{said} That is well short of the {precision:.0%} that was asked for.")
    return replace(answer, why=f"{said} That leaves too much doubt. Evaluate again with more jobs.")
