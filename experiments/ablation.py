"""What each part of the failure model is worth, in Brier skill, as Markdown tables.

python experiments/ablation.py LOG[@TEST_FROM]...

Skill is the mean of that at submission and at start. Each variant is compared with another, with a 95% interval
from resampling whole days of submissions. Features and clusters are compared on a coarse LightGBM.
"""

import sys
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from jobrisk.features.encoding import encode
from jobrisk.features.schema import NEVER
from jobrisk.features.timeline import Timeline
from jobrisk.features.vocabulary import DAY
from jobrisk.models.estimators import CANDIDATES
from jobrisk.models.failure import Failure
from jobrisk.models.runner import Runner
from jobrisk.predictor import Settings
from jobrisk.predictor.evaluation.replay import replay
from logs import markdown, named_logs

RESAMPLES = 1_000
_RATES = r"\.(ended|fail_rate_(4|16|all)|last_outcome|since_end)$"
FEATURE_STEPS = {
    "request fields": r"^[^.]*$",
    "+ name clusters": rf"^name\w*{_RATES}",
    "+ path clusters": rf"^(dir|path_cluster|parent){_RATES}",
    "+ resubmission": r"^application\.(failures_in_a_row|retr|last_|submitted_after_end|\w+_vs_success$)",
    "+ the groups' other history": r"^(?!similar\.|\w+_by_)",
    "+ similar jobs": r"^similar\.",
    "+ context (all features)": "",
}


@dataclass(frozen=True)
class Variant:
    against: str | None
    settings: Settings = field(default_factory=Settings)
    candidates: tuple[str, ...] = tuple(CANDIDATES)
    features: str = ""


def variants() -> dict[str, Variant]:
    found, steps, coarse = {}, list(FEATURE_STEPS), Settings(method="coarse")
    for at, step in enumerate(steps):
        kept = "|".join(list(FEATURE_STEPS.values())[: at + 1])
        found[step] = Variant(steps[at - 1] if at else None, coarse, ("lightgbm",), kept)
    for name, clustering in (("exact keys, not fuzzy", "keys"), ("no clusters", "off")):
        found[name] = Variant(steps[-1], Settings(method="coarse", clustering=clustering), ("lightgbm",))
    found["coarse"] = Variant(steps[-1], coarse)
    found["fine"] = Variant("coarse", Settings(method="fine"))
    found["dynamic"] = Variant("coarse")
    return found | {f"always {name}": Variant("dynamic", Settings(train_days=(365,)), (name,)) for name in CANDIDATES}


def daily_sums(jobs: pd.DataFrame, since: int, variant: Variant) -> pd.DataFrame:
    """For each day: its judged jobs, their failures, and the squared error."""
    arrays = encode(jobs, clustering=variant.settings.clustering)
    rows = np.flatnonzero((arrays.submit >= since) & ~np.isnan(arrays.label) & (arrays.start < NEVER))
    as_of, rows = np.append(arrays.submit[rows], arrays.start[rows]), np.tile(rows, 2)
    target = Failure({name: CANDIDATES[name] for name in variant.candidates}, f"^(?!.*?(?:{variant.features}))")
    risk = replay(Timeline(arrays), rows, as_of, variant.settings, since, Runner(), {"failure": target}).predicted[
        "p_fail"
    ]
    sums = pd.DataFrame({"jobs": 1, "failures": arrays.label[rows], "error": (risk - arrays.label[rows]) ** 2})
    return sums.groupby(arrays.submit[rows] // DAY).sum()


def skills(days: pd.DataFrame, seed: int) -> np.ndarray:
    """The skill on all days, then on each resample. One seed gives every variant the same resamples."""
    counts = np.random.default_rng(seed).multinomial(len(days), np.full(len(days), 1 / len(days)), RESAMPLES)
    jobs, failures, error = (np.vstack([np.ones(len(days)), counts]) @ days.to_numpy()).T
    return 1 - error / (failures * (1 - failures / jobs))


if __name__ == "__main__":
    results: dict[str, dict[str, np.ndarray]] = {name: {} for name in variants()}
    for seed, (log, jobs, since) in enumerate(named_logs(__doc__)):
        for name, variant in variants().items():
            results[name][log] = skills(daily_sums(jobs, int(since.timestamp()), variant), seed)
            print(log, name, f"{results[name][log][0]:.3f}", file=sys.stderr, flush=True)
    means = {name: np.mean(list(by_log.values()), axis=0) for name, by_log in results.items()}
    table = []
    for name, variant in variants().items():
        row = {"variant": name} | {log: each[0] for log, each in results[name].items()} | {"mean": means[name][0]}
        if variant.against:
            gain = means[name] - means[variant.against]
            low, high = np.quantile(gain[1:], [0.025, 0.975])
            against = "the row above" if table[-1]["variant"] == variant.against else variant.against
            row |= {"change": f"{gain[0]:+.3f} ({low:+.3f} to {high:+.3f})", "against": against}
        table.append(row)
    print(markdown(pd.DataFrame(table)))
