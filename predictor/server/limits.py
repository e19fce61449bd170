"""How much and how often one user may ask, and how often they are warned."""

from dataclasses import dataclass, field

from jobrisk.features.errors import JobriskError

REQUESTS_PER_S = 25
BURST = 250
MOST_LISTING_BYTES = 1_024**2
MOST_LISTING_LINES = 50_000
MOST_ROWS = 5_000
MOST_ENDED_TASKS = 1_000_000
STALLED_AFTER_S = 5
LONGEST_WORK_S = 20
MOST_SUBJECTS = 5


def require_few_rows(rows: int) -> None:
    if rows > MOST_ROWS:
        raise JobriskError(f"the server scores at most {MOST_ROWS:,} jobs at once, not {rows:,}: use --model for more")


@dataclass
class RateLimit:
    """A token bucket for each user."""

    _full_at: dict[int, float] = field(default_factory=dict)

    def allows(self, uid: int, cost: int, now: float) -> bool:
        full_at = max(self._full_at.get(uid, now), now) + cost / REQUESTS_PER_S
        if allowed := full_at - now <= BURST / REQUESTS_PER_S:
            self._full_at[uid] = full_at
        return allowed


@dataclass
class CoolDown:
    """A user hears of each subject once in a while, and of only a few subjects in that time."""

    _warned_at: dict[int, dict[object, float]] = field(default_factory=dict)

    def is_over(self, uid: int, subject: object, length_s: float, now: float) -> bool:
        recent = {each: time for each, time in self._warned_at.get(uid, {}).items() if now - time < length_s}
        self._warned_at[uid] = recent
        return subject not in recent and len(recent) < MOST_SUBJECTS

    def begin(self, uid: int, subject: object, now: float) -> None:
        self._warned_at.setdefault(uid, {})[subject] = now
