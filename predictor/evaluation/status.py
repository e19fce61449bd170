"""Whether a store is still kept up, and whether its model still works."""

import math
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
import pandas as pd

from jobrisk.features.arrays import hashed
from jobrisk.features.errors import ArgumentError, JobriskError
from jobrisk.features.schema import iso
from jobrisk.features.vocabulary import DAY, HOUR
from jobrisk.models.records import FEWEST_FAILURES_TO_TELL
from jobrisk.models.rules import RULES
from jobrisk.models.selection import is_clear_gain, user_days
from jobrisk.predictor.alerts import ledger
from jobrisk.predictor.evaluation.metrics import brier_skill, calibration_error, submissions
from jobrisk.predictor.output.wording import span
from jobrisk.predictor.store import cache, track_record
from jobrisk.predictor.store.files import DamagedStoreError
from jobrisk.predictor.store.folder import LOST_CARRIED, Store
from jobrisk.predictor.store.manifest import Manifest

RECENT_WEEKS = 4
LATE_BY = 1.5
"""An update is overdue after so many times the usual pause between two."""
PATIENCE_WITH_SLURM_S, PATIENCE_WITH_FILES_S, PATIENCE_AT_FIRST_S = 6 * HOUR, 2 * DAY, 10 * DAY
FEWEST_PAUSES = 3
LAST_WARNINGS, FEWEST_WARNINGS, MOST_OF_ONE_USER = 50, 15, 10
"""What decides whether the hook goes quiet. One user alone cannot silence it for all."""
SKILL_THAT_MATTERS = 0.05
"""How far the model must be behind a rule for that to be worth an alarm."""
_WEEK = 7 * DAY


@dataclass(frozen=True)
class Accuracy:
    """Of the predictions for the jobs that were submitted in a period and have ended. None is for what is undefined."""

    since: str
    until: str
    jobs: int = 0
    failures: int = 0
    skill: float | None = None
    best_rule: str | None = None
    best_rule_skill: float | None = None
    warnings: int = 0
    precision: float | None = None
    calibration_error: float | None = None


@dataclass(frozen=True)
class Status:
    healthy: bool
    problems: list[str]
    history_age_s: int
    model_age_s: int
    update_age_s: int
    """The seconds since the history was last known to be complete."""
    jobs: int
    model: str
    threshold: float | None
    warns: str
    hook_is_quiet: bool
    recent: Accuracy
    weeks: list[Accuracy]

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)


def status(store: Store, now: int) -> Status:
    while True:
        manifest, found = store.read(lambda state: (state, _status(store, state, now)), even_if_damaged=True)
        # An update that overtook us has removed files, which is no problem of the store's.
        if found.healthy or store.manifest() == manifest:
            return found


def _status(store: Store, manifest: Manifest, now: int) -> Status:
    if manifest.jobs and now < manifest.span[0]:
        raise ArgumentError(
            f"the store has no record from before {iso(now)}: its first is from {iso(manifest.span[0])}"
        )
    problems, window = _damaged_parts(store, manifest), manifest.windows[-1]
    is_readable = not problems
    history_age = store.ages(manifest, now)[1] if is_readable else max(now - manifest.span[1], 0)
    updates = [moment for moment in manifest.updates if moment <= now]
    update_age = min(history_age, now - max(updates, default=0))
    if update_age > (patience := _patience(updates, manifest)):
        problems.append(
            f"Updates have stopped: the history ends {span(update_age)} ago, and news was due within {span(patience)}. "
            "Check the timer or cron job that runs `jobrisk update`."
        )
    problems += _unusable_files(store, manifest)
    (since, until), judged = _recent_weeks(now, history_age), pd.DataFrame({"submit": []})
    try:
        judged = track_record.with_outcomes(store, manifest, since, until) if is_readable else judged
    except DamagedStoreError as error:
        problems.append(f"{error.path} is damaged, so accuracy cannot be told. The next update begins it afresh.")
    recent = _accuracy(judged, since, until)
    if _is_behind_the_rules(judged, recent):
        problems.append(
            f"The model has fallen behind a simple rule: over {RECENT_WEEKS} weeks its skill is {recent.skill:.2f}, "
            f'against {recent.best_rule_skill:.2f} for "{recent.best_rule}". See what `jobrisk evaluate` shows.'
        )
    return Status(
        healthy=not problems,
        problems=problems,
        history_age_s=history_age,
        model_age_s=manifest.model_age(now),
        update_age_s=update_age,
        jobs=manifest.jobs,
        model=window.described,
        threshold=window.threshold,
        warns=window.when_it_warns(manifest.settings.precision),
        hook_is_quiet=_mostly_wrong(judged),
        recent=recent,
        weeks=[_accuracy(judged, first, first + _WEEK) for first in range(since, until, _WEEK)],
    )


def _damaged_parts(store: Store, manifest: Manifest) -> list[str]:
    """Every part is read, since an update or a score may not touch an old one for months."""
    history, damaged = store.history(manifest), []
    for part in manifest.parts:
        try:
            history.require_whole(part)
        except DamagedStoreError as error:
            damaged.append(error)
    if not damaged:
        return []
    others = f", as are {len(damaged) - 1:,} more" if len(damaged) > 1 else ""
    return [
        f"A part of the history is damaged{others}: {damaged[0].path} ({damaged[0].problem}). "
        "Restore it from a backup, or run `jobrisk train` on your logs."
    ]


def _unusable_files(store: Store, manifest: Manifest) -> Iterator[str]:
    try:
        cache.model_bytes(store.folder, manifest)
        cache.load_encoder(store.folder, manifest)
    except cache.StaleCacheError as error:
        yield f"The cache is stale: {error}"
    try:
        store.carried_in(manifest.carried_file)
    except DamagedStoreError as error:
        yield f"{error.path} is damaged. {LOST_CARRIED}"
    try:
        ledger.require_usable(store.folder)
    except JobriskError as error:
        yield str(error)


def hook_is_quiet(store: Store, manifest: Manifest, now: int) -> bool:
    """Whether the last warnings were mostly wrong. Those that it holds back still count, so it can speak again."""
    period = _recent_weeks(now, store.ages(manifest, now)[1])
    try:
        return _mostly_wrong(track_record.with_outcomes(store, manifest, *period))
    except DamagedStoreError:
        return False


def _recent_weeks(now: int, history_age: int) -> tuple[int, int]:
    """They end with the newest record, so a store that is no longer updated still tells how it last did."""
    until = now - history_age + 1
    return until - RECENT_WEEKS * _WEEK, until


def _patience(updates: list[int], manifest: Manifest) -> float:
    """A log's last record may be older than its export, whereas Slurm is known to have been asked."""
    if len(pauses := np.diff(updates)) < FEWEST_PAUSES:
        return max(PATIENCE_AT_FIRST_S, LATE_BY * float(pauses.max(initial=0)))
    least = PATIENCE_WITH_SLURM_S if manifest.slurm_read_until else PATIENCE_WITH_FILES_S
    return max(LATE_BY * float(np.quantile(pauses, 0.75)), least)


def _accuracy(judged: pd.DataFrame, since: int, until: int) -> Accuracy:
    if (judged := judged[judged["submit"].between(since, until - 1)]).empty:
        return Accuracy(iso(since), iso(until))
    failed, warnings = judged["failed"].to_numpy(), _warnings(judged)
    skills = {name: brier_skill(failed, judged[name].to_numpy()) for name in ("p_fail", *RULES)}
    rule = None if math.isnan(skills["p_fail"]) else max(RULES, key=skills.__getitem__)
    return Accuracy(
        iso(since),
        iso(until),
        jobs=len(judged),
        failures=int(failed.sum()),
        skill=skills["p_fail"] if rule else None,
        best_rule=rule,
        best_rule_skill=skills[rule] if rule else None,
        warnings=len(warnings),
        precision=float(warnings["right"].mean()) if len(warnings) else None,
        calibration_error=calibration_error(failed, judged["p_fail"].to_numpy()),
    )


def _warnings(judged: pd.DataFrame) -> pd.DataFrame:
    """One for each array or burst, oldest first. It is right if any of its risky jobs failed."""
    burst = submissions(hashed(judged["user"]), judged["submit"].to_numpy())
    warned = judged.assign(burst=burst)[judged["warning"]]
    return warned.groupby("burst").agg(user=("user", "first"), right=("failed", "max"))


def _mostly_wrong(judged: pd.DataFrame) -> bool:
    if judged.empty:
        return False
    last = _warnings(judged).groupby("user").tail(MOST_OF_ONE_USER).tail(LAST_WARNINGS)
    return len(last) >= FEWEST_WARNINGS and bool(last["right"].mean() < 0.5)


def _is_behind_the_rules(judged: pd.DataFrame, recent: Accuracy) -> bool:
    """By enough to matter, and clearly so. A user's jobs of one day tend to share one fate, so they count as one."""
    if (recent.best_rule_skill or 0) < (recent.skill or 0) + SKILL_THAT_MATTERS:
        return False
    user, submit, failed = hashed(judged["user"]), judged["submit"].to_numpy(), judged["failed"].to_numpy()
    if len(np.unique(submissions(user, submit)[failed])) < FEWEST_FAILURES_TO_TELL:
        return False
    blocks = user_days(user, submit)
    shares = 1 / np.bincount(blocks)[blocks] / (blocks.max() + 1)
    ours, rules = ((judged[name].to_numpy() - failed) ** 2 for name in ("p_fail", str(recent.best_rule)))
    rate = np.sum(shares * failed)
    return is_clear_gain(ours - rules - SKILL_THAT_MATTERS * rate * (1 - rate), shares, blocks)
