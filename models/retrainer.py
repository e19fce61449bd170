"""Fits the models for one prediction window. `train`, `update` and the replay all come through here."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from jobrisk.features.queue_features import Queue
from jobrisk.models import sampling
from jobrisk.models.candidates import CANDIDATES
from jobrisk.models.examples import Examples
from jobrisk.models.failure_contest import fit_failure
from jobrisk.models.fitted import Fit, Models
from jobrisk.models.rates import SmoothedRates
from jobrisk.models.records import FitRecord
from jobrisk.models.runner import Runner
from jobrisk.models.runtime import RuntimeModel, fit_runtime
from jobrisk.models.schedule import FEWEST_OUTCOMES, enough_to_fit
from jobrisk.models.settings import TARGETS, Settings
from jobrisk.models.wait import Bmbp, fit_wait
from jobrisk.models.window_samples import window_samples


@dataclass(frozen=True)
class Scope:
    """How much is fitted. Only an evaluation or an ablation fits less than everything."""

    targets: tuple[str, ...] = TARGETS
    candidates: tuple[str, ...] = tuple(CANDIDATES)
    ignored: Callable[[str], bool] = lambda feature: False


EVERYTHING = Scope()


def without_history(start: int, settings: Settings) -> Fit:
    wait = Bmbp(settings.wait_level)
    return Fit(Models(SmoothedRates(), RuntimeModel(), wait), FitRecord(start, 0, 0, wait_method=wait.method))


def fit_window(queue: Queue, start: int, settings: Settings, runner: Runner, scope: Scope = EVERYTHING) -> Fit:
    """Choose and fit each target's model from what was known before `start`."""
    timeline, longest = queue.timeline, settings.training_days[0]
    rows = timeline.outcomes(before=start)
    pool = sampling.burst_weighted(
        timeline, rows[sampling.window_begins(timeline.end[rows], start, longest, longest) :]
    )
    record = FitRecord(start, len(pool), int(timeline.failed[pool.rows].sum()))
    models = Models(
        SmoothedRates() if "failure" in scope.targets else None,
        RuntimeModel() if "runtime" in scope.targets else None,
        None,
    )
    if "wait" in scope.targets:
        wait = fit_wait(queue, int(timeline.submit[pool.rows].min(initial=start)), start, settings)
        models, record = replace(models, wait=wait), replace(record, wait_method=wait.method)
    if len(pool) < FEWEST_OUTCOMES or not (models.failure or models.runtime):
        return Fit(models, record)

    samples = window_samples(timeline, pool, start, settings)
    examples = Examples(timeline, samples.every, scope.ignored)
    if models.failure and enough_to_fit(record.outcomes, record.failures):
        failure, candidates, threshold = fit_failure(examples, samples, scope.candidates, runner)
        models = replace(models, failure=failure)
        record = replace(record, threshold=threshold, candidates=candidates)
        record = replace(record, held_out=len(samples.held_out), specialists=len(failure.specialists))
    if models.runtime:
        runtime, runtime_candidates = fit_runtime(examples, samples, runner)
        models, record = replace(models, runtime=runtime), replace(record, runtime_candidates=runtime_candidates)
    return Fit(models, record)
