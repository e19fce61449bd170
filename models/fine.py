"""The fine grain: a model of its own for each user or application that it predicts better."""

import numpy as np
import pandas as pd

from jobrisk.features.arrays import Bools, Floats
from jobrisk.features.timeline import Timeline
from jobrisk.models.candidates import ALGORITHMS
from jobrisk.models.contest import Judge
from jobrisk.models.examples import Examples
from jobrisk.models.failure import Calibrated, Specialist
from jobrisk.models.runner import Runner
from jobrisk.models.sampling import Sample
from jobrisk.models.schedule import enough_to_fit

MOST_OF_A_KIND = 40
FEWEST_HELD_OUT = 30


def fit_specialists(
    examples: Examples, earlier: Sample, held_out: Sample, everything: Sample, coarse_risk: Floats, runner: Runner
) -> list[Specialist]:
    """`coarse_risk` is what a site-wide model fitted on `earlier` makes of `held_out`."""
    timeline, best_risk, specialists = examples.timeline, coarse_risk.copy(), []

    def theirs(sample: Sample, owner: tuple[str, int]) -> Bools:
        return np.asarray(timeline.groups[owner[0]][sample.rows] == owner[1])

    def trial(owner: tuple[str, int]) -> list[Floats]:
        train, test = (examples.batch(sample[theirs(sample, owner)]) for sample in (earlier, held_out))
        return [fit(train).predict(test.matrix) for fit in ALGORITHMS.values()]

    owners = _eligible(timeline, earlier, held_out)
    for owner, risks in zip(owners, runner.map(trial, owners, "Trying users' own models"), strict=True):
        judged = theirs(held_out, owner)
        judge = Judge(timeline, held_out[judged])
        if winner := judge.winner([best_risk[judged], *risks]):
            best_risk[judged] = risk = risks[winner - 1]
            classifier = list(ALGORITHMS.values())[winner - 1](examples.batch(everything[theirs(everything, owner)]))
            specialists.append(Specialist(*owner, Calibrated(classifier, judge.calibration(risk))))
    return specialists


def _eligible(timeline: Timeline, earlier: Sample, held_out: Sample) -> list[tuple[str, int]]:
    """The busiest groups with enough history. Applications come last, to compete with their user's model."""
    eligible = []
    for kind in ("user", "application"):
        groups = timeline.groups[kind]
        history = pd.Series(timeline.failed[earlier.rows]).groupby(groups[earlier.rows]).agg(["size", "sum"])
        enough = [enough_to_fit(*counts) for counts in zip(history["size"], history["sum"], strict=True)]
        judged = pd.Series(groups[held_out.rows]).value_counts()
        busiest = judged[(judged >= FEWEST_HELD_OUT) & judged.index.isin(history.index[enough])]
        eligible += [(kind, int(group)) for group in busiest.index[:MOST_OF_A_KIND]]
    return eligible
