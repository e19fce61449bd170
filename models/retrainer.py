"""Fits the model for one prediction window. `train`, `update` and the replay all come through here."""

import math

from jobrisk.features.arrays import Floats
from jobrisk.features.timeline import Timeline
from jobrisk.models import sampling
from jobrisk.models.calibration import alarm_threshold
from jobrisk.models.candidates import ALGORITHMS
from jobrisk.models.contest import Judge, split_point
from jobrisk.models.examples import Examples
from jobrisk.models.fine import fit_specialists
from jobrisk.models.fitted import Calibrated, Candidate, FailureModel, Fit, FitRecord
from jobrisk.models.rates import SmoothedRates
from jobrisk.models.runner import Runner
from jobrisk.models.sampling import Sample
from jobrisk.models.schedule import enough_to_fit
from jobrisk.models.settings import Settings

MOST_IN_CONTEST = 8_000
MOST_IN_FIT = 50_000


def fit_window(timeline: Timeline, start: int, settings: Settings, runner: Runner) -> Fit:
    """Choose, refit and calibrate a model from the outcomes known before `start`."""
    rows, longest = timeline.outcomes(before=start), settings.training_days[0]
    pool = sampling.burst_weighted(
        timeline, rows[sampling.window_begins(timeline.end[rows], start, longest, longest) :]
    )
    counts = len(pool), int(timeline.failed[pool.rows].sum())
    if not enough_to_fit(*counts):
        return Fit(SmoothedRates(), FitRecord(start, *counts))

    split = split_point(timeline, pool)
    held_out = sampling.capped(timeline, pool[split:], MOST_IN_CONTEST)
    trials, finals = _training_samples(timeline, pool, split, start, settings)
    earlier = sampling.capped(timeline, pool[: split if settings.method == "fine" else 0], MOST_IN_FIT)
    examples = Examples(timeline, [held_out, earlier, *trials.values(), *finals.values()])
    test, judge = examples.batch(held_out), Judge(timeline, held_out)

    entries = [(algorithm, days) for days in trials for algorithm in ALGORITHMS]

    def trial(entry: tuple[str, float]) -> Floats:
        return ALGORITHMS[entry[0]](examples.batch(trials[entry[1]])).risk(test.matrix)

    risks = runner.map(trial, entries, "Comparing candidates")
    winner = judge.winner(risks)
    fit, final = ALGORITHMS[entries[winner][0]], finals[entries[winner][1]]
    calibration = judge.calibration(risks[winner])
    specialists = []
    if settings.method == "fine":
        coarse_risk = fit(examples.batch(earlier)).risk(test.matrix)
        specialists = fit_specialists(examples, earlier, held_out, final, coarse_risk, runner)

    candidates = tuple(
        Candidate(algorithm, days if days < math.inf else None, len(trials[days]), judge.brier(risks[at]), at == winner)
        for at, (algorithm, days) in enumerate(entries)
    )
    threshold = alarm_threshold(calibration(risks[winner]), test.labels, test.weights)
    return Fit(
        FailureModel(examples.columns, Calibrated(fit(examples.batch(final)), calibration), specialists),
        FitRecord(start, *counts, threshold, len(held_out), candidates, len(specialists)),
    )


def _training_samples(
    timeline: Timeline, pool: Sample, split: int, start: int, settings: Settings
) -> tuple[dict[float, Sample], dict[float, Sample]]:
    """For each training window's length: its sample for the contest, and for the refit should it win."""
    longest, ends = settings.training_days[0], timeline.end[pool.rows]
    trials, finals, tried = {}, {}, set()
    for days in settings.training_days:
        begins = sampling.window_begins(ends[:split], int(ends[split]), days, longest)
        trial, final = pool[begins:split], pool[sampling.window_begins(ends, start, days, longest) :]
        usable = all(enough_to_fit(len(part), int(timeline.failed[part.rows].sum())) for part in (trial, final))
        if days == longest or (usable and begins not in tried):
            tried.add(begins)
            trials[days], finals[days] = (
                sampling.capped(timeline, sampling.recency_weighted(timeline, part, days), most)
                for part, most in ((trial, MOST_IN_CONTEST), (final, MOST_IN_FIT))
            )
    return trials, finals
