"""What became of the rows that a run read."""

import logging
from collections.abc import Iterable
from dataclasses import dataclass, field

from jobrisk.features.errors import JobriskError
from jobrisk.predictor.readers.raw import Rejection

MOST_REJECTED = 0.05
_EXAMPLES = 3
_REASONS_SHOWN = 20
_log = logging.getLogger(__name__)


@dataclass
class _Reason:
    source: str
    unit: str
    text: str
    found: str
    examples: list[object] = field(default_factory=list)
    count: int = 0

    def __str__(self) -> str:
        found = f", found {self.found[:60]!r}" if self.found else ""
        others = ", ".join(f"{self.unit} {line}" for line in self.examples[1:])
        more = f" (and {self.count - 1:,} more, such as {others})" if others else ""
        return f"{self.source}, {self.unit} {self.examples[0]}: {self.text}{found}{more}"


@dataclass
class Tally:
    valid: int = 0
    skipped: int = 0
    half_written: int = 0
    zones: set[str] = field(default_factory=set)
    notes: dict[str, None] = field(default_factory=dict)
    _reasons: dict[tuple[str, str], _Reason] = field(default_factory=dict)

    @property
    def rejected(self) -> int:
        return sum(reason.count for reason in self._reasons.values())

    def reject(self, source: str, unit: str, rejections: Iterable[Rejection]) -> None:
        for each in rejections:
            reason = self._reasons.setdefault((source, each.reason), _Reason(source, unit, each.reason, each.found))
            reason.count += len(each.lines)
            reason.examples += each.lines[: _EXAMPLES - len(reason.examples)]

    def refuse_if_mostly_bad(self) -> None:
        """One bad row stops nothing, nor does a half-written last line, as long as some job is good."""
        rejected, read = self.rejected, self.rejected + self.valid
        if rejected - self.half_written > max(1, MOST_REJECTED * read) or (rejected and not self.valid):
            worst = max(self._reasons.values(), key=lambda reason: reason.count)
            raise JobriskError(f"{worst}. {rejected:,} of {read:,} rows are bad, over the {MOST_REJECTED:.0%} allowed.")

    def report(self, kept: int) -> None:
        others = ((self.skipped, "steps or other records skipped"), (self.valid - kept, "repeats merged"))
        rest = "".join(f"{count:,} {what}, " for count, what in others if count)
        read = self.valid + self.skipped + self.rejected
        _log.info(f"Read {read:,} rows: {kept:,} jobs kept, {rest}{self.rejected:,} rejected.")
        reasons = sorted(self._reasons.values(), key=lambda reason: -reason.count)
        for reason in reasons[:_REASONS_SHOWN]:
            _log.warning(f"Rejected {reason}")
        if unshown := sum(reason.count for reason in reasons[_REASONS_SHOWN:]):
            _log.warning(f"Rejected {unshown:,} more rows, in other files or for other reasons.")
        for note in self.notes:
            _log.warning(note)
        for zone in self.zones:
            _log.info(f"Times without a zone were read as {zone}.")
