"""Chooses, refits and calibrates one window's failure model."""

import math
from collections.abc import Sequence

import numpy as np

from jobrisk.features.arrays import Floats
from jobrisk.models import sampling
from jobrisk.models.calibration import alarm_threshold
from jobrisk.models.candidates import ALGORITHMS, CANDIDATES, Blend
from jobrisk.models.contest import Judge
from jobrisk.models.examples import Batch, Examples
from jobrisk.models.failure import Calibrated, FailureModel
from jobrisk.models.fine import fit_specialists
from jobrisk.models.kinds import KindModel
from jobrisk.models.records import Candidate
from jobrisk.models.runner import Runner
from jobrisk.models.sampling import Sample
from jobrisk.models.window_samples import WindowSamples

MOST_FAILURES_FOR_KINDS = 4_000
_JOBS_FOR_USUAL = 2_000


def fit_failure(
    examples: Examples, samples: WindowSamples, names: Sequence[str], runner: Runner
) -> tuple[FailureModel, tuple[Candidate, ...], float]:
    """The model, the scores of the candidates in `names`, and the alarm threshold."""
    test, judge = examples.batch(samples.held_out), Judge(examples.timeline, samples.held_out)
    entries = [(name, days) for days in samples.trials for name in names]
    fits = list(dict.fromkeys((algorithm, days) for name, days in entries for algorithm in CANDIDATES[name]))

    def trial(fit: tuple[str, float]) -> Floats:
        return ALGORITHMS[fit[0]](examples.batch(samples.trials[fit[1]])).predict(test.matrix)

    def blend(name: str, sample: Sample) -> Blend:
        batch = examples.batch(sample)
        return Blend(runner.map(lambda algorithm: ALGORITHMS[algorithm](batch), CANDIDATES[name], "Fitting the winner"))

    tried = dict(zip(fits, runner.map(trial, fits, "Comparing candidates"), strict=True))
    risks = [np.mean([tried[algorithm, days] for algorithm in CANDIDATES[name]], axis=0) for name, days in entries]
    winner = judge.winner(risks)
    name, final = entries[winner][0], samples.finals[entries[winner][1]]
    calibration, specialists = judge.calibration(risks[winner]), []
    if len(samples.earlier):
        coarse_risk = blend(name, samples.earlier).predict(test.matrix)
        specialists = fit_specialists(examples, samples.earlier, samples.held_out, final, coarse_risk, runner)

    general = Calibrated(blend(name, final), calibration)
    model = FailureModel(
        examples.columns, general, _kinds(examples, samples.longest), _usual(examples, final), specialists
    )
    candidates = tuple(
        Candidate(name, days if days < math.inf else None, len(samples.trials[days]), judge.loss(risk), at == winner)
        for at, ((name, days), risk) in enumerate(zip(entries, risks, strict=True))
    )
    return model, candidates, alarm_threshold(calibration(risks[winner]), test.labels, test.weights)


def _kinds(examples: Examples, sample: Sample) -> KindModel:
    timeline = examples.timeline
    failures = sampling.thinned(timeline, sample[timeline.failed[sample.rows]], MOST_FAILURES_FOR_KINDS)
    return KindModel(Batch(examples.batch(failures).matrix, timeline.kind[failures.rows] * 1.0, failures.weights))


def _usual(examples: Examples, sample: Sample) -> Floats:
    successes = sample[~examples.timeline.failed[sample.rows]]
    matrix = examples.batch(successes[:: len(successes) // _JOBS_FOR_USUAL + 1]).matrix
    # Gaps sort last, so a feature that most successes lack stays a gap.
    return np.asarray(np.sort(matrix, axis=0)[len(matrix) // 2])
