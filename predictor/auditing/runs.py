"""The job table as numbers, which every part of the audit works on."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd
from scipy.special import betainc

from jobrisk.features.arrays import Bools, Floats, Ints, combined
from jobrisk.features.checkpoints import Chains
from jobrisk.features.clustering import Clusters
from jobrisk.features.encoding import Encoder
from jobrisk.features.labels import LabelPolicy
from jobrisk.features.schema import numbers
from jobrisk.features.vocabulary import HOUR
from jobrisk.predictor.output.pseudonyms import anonymized
from jobrisk.predictor.output.tables import plain_values
from jobrisk.predictor.output.wording import clock, counted, glob

CAPACITIES = ("nodes", "gpus", "mem_mb")
"""What a machine can run out of, besides CPUs."""
COSTS = ["failed", "failed_core_hours", "failed_gpu_hours", "lost_core_hours"]
"""What is lost is what failed, without the deliberate timeouts."""
_NAMES_FOR_A_PATTERN = 100


class UnsupportedError(Exception):
    """The log cannot support a part of the audit."""


@dataclass(frozen=True)
class Log:
    jobs: pd.DataFrame
    """For its texts. They may be pseudonyms."""
    every: pd.DataFrame
    runs: pd.DataFrame
    """Those with a label, with a column for each of COSTS. All three share one index, which counts from 0."""

    @classmethod
    def of(cls, jobs: pd.DataFrame, policy: LabelPolicy, *, anonymize: bool) -> Log:
        arrays = Encoder(policy, "fuzzy", Clusters()).jobs(jobs)
        hours, cpus, failed = np.nan_to_num(arrays.runtime) / HOUR, np.fmax(arrays.size("cpus"), 1), arrays.label == 1
        deliberate, core_hours, gpu_hours = np.zeros_like(failed), cpus * hours, arrays.size("gpus") * hours
        deliberate[Chains(arrays).deliberate()] = True
        deliberate &= failed
        hashes = {name: arrays.group(name) for name in ("user", "application", "request", "cluster")}
        hashes["same_text"] = combined(*map(arrays.group, ("application", "name", "dir")))
        every = pd.DataFrame(
            {name: pd.factorize(values)[0] for name, values in hashes.items()}
            | {"submit": arrays.submit, "start": arrays.start, "end": arrays.end, "kind": arrays.kind}
            | {name: numbers(jobs[name]) for name in ("exit_code", "time_limit_s", "peak_mem_mb", *CAPACITIES)}
            | {"failed": failed, "deliberate": deliberate, "cpus": cpus, "core_hours": core_hours}
            | {"gpu_hours": gpu_hours, "failed_gpu_hours": gpu_hours * failed}
            | {"failed_core_hours": core_hours * failed, "lost_core_hours": core_hours * (failed & ~deliberate)}
            | {"deliberate_core_hours": core_hours * deliberate},
            copy=False,
        )
        return cls(anonymized(jobs, arrays) if anonymize else jobs, every, every[~np.isnan(arrays.label)])

    def only(self, chosen: Bools) -> Log:
        return (
            self if chosen.all() else replace(self, every=self.every[chosen], runs=self.runs[chosen[self.runs.index]])
        )

    @cached_property
    def losses(self) -> pd.DataFrame:
        """The failures that nobody meant."""
        return self.runs[self.runs["failed"] & ~self.runs["deliberate"]]

    def require(self, *fields: str) -> None:
        if missing := [name for name in fields if self.jobs[name].isna().all()]:
            raise UnsupportedError(f"The log has no {' or '.join(missing)} field.")

    def described(self, runs: pd.DataFrame, group: str, codes: Ints | pd.Index[int]) -> pd.DataFrame:
        """The `user` and the `application` of some groups of these runs, in the order of their codes."""
        texts = runs.loc[runs[group].isin(codes), [group, "same_text"]].drop_duplicates()[group]
        alike = texts.groupby(texts)
        texts = texts[alike.cumcount() % (alike.transform("size") // _NAMES_FOR_A_PATTERN + 1) == 0]
        some = self.jobs[["user", "name", "workdir", "cpus", "time_limit_s"]].loc[texts.index]
        columns, places = [plain_values(values) for _, values in some.items()], texts.groupby(texts).indices
        groups = (([values[at] for at in places[code]] for values in columns) for code in codes)
        return pd.DataFrame([_described(*each) for each in groups], columns=["user", "application"], dtype="str")


def _described(
    users: list[str], names: list[str], workdirs: list[str], cpus: list[int | None], limits: list[int | None]
) -> tuple[str, str]:
    texts = [glob(each) for each in (names, workdirs) if all(each)]
    texts = [f"{names[0]} and the like" if text == "*" else text for text in texts]
    request = [*([counted(cpus[0], "CPU")] if cpus[0] else []), *([f"limit {clock(limits[0])}"] if limits[0] else [])]
    return users[0], " in ".join(texts) or "unnamed" + (f" ({', '.join(request)})" if request else "")


def chance_of_so_many(count: Floats, trials: Floats, expected: Floats) -> Floats:
    """The binomial chance of at least `count`, which may be fractional. Trials of unequal odds would give less."""
    tail: Floats = betainc(
        np.maximum(count, 1e-9), np.maximum(trials - count, 0) + 1, np.clip(expected / trials, 1e-9, 1)
    )
    return np.where(count > expected, tail, 1.0)


def costliest(table: pd.DataFrame) -> pd.DataFrame:
    return table.iloc[np.lexsort((-table["failed"], -table["lost_core_hours"]))]
