"""How often one user may ask, and be warned."""

from dataclasses import dataclass, field

REQUESTS_PER_S = 25
BURST = 250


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
    _warned_at: dict[int, float] = field(default_factory=dict)

    def is_over(self, uid: int, length_s: float, now: float) -> bool:
        return uid not in self._warned_at or now - self._warned_at[uid] >= length_s

    def begin(self, uid: int, now: float) -> None:
        self._warned_at[uid] = now
