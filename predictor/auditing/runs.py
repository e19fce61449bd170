"""The job table as numbers, which every part of the audit works on."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import betainc

from jobrisk.features.arrays import Floats, Ints, combined
from jobrisk.features.checkpoints import Chains
from jobrisk.features.clustering import Clusters
from jobrisk.features.encoding import Encoder
from jobrisk.features.labels import LabelPolicy
from jobrisk.features.schema import numbers
from jobrisk.features.vocabulary import HOUR
from jobrisk.predictor.output.pseudonyms import anonymized
from jobrisk.predictor.output.wording import clock, counted, glob

CAPACITIES = ("nodes", "gpus", "mem_mb")
"""What a machine can run out of, besides CPUs."""
_NAMES_FOR_A_PATTERN = 200


class UnsupportedError(Exception):
    """The log cannot support a part of the audit."""


@dataclass(frozen=True)
class Log:
    jobs: pd.DataFrame
    """For its texts. They may be pseudonyms."""
    every: pd.DataFrame
    runs: pd.DataFrame
    """Those with a label. All three share one index."""

    @classmethod
    def of(cls, jobs: pd.DataFrame, policy: LabelPolicy, *, anonymize: bool) -> "Log":
        arrays = Encoder(policy, "fuzzy", Clusters()).jobs(jobs)
        hours, cpus = np.nan_to_num(arrays.runtime) / HOUR, np.fmax(arrays.size("cpus"), 1)
        hashes = {name: arrays.group(name) for name in ("user", "application", "request", "cluster")}
        hashes["same_text"] = combined(*map(arrays.group, ("application", "name", "dir")))
        every = pd.DataFrame(
            {name: pd.factorize(values)[0] for name, values in hashes.items()}
            | {"submit": arrays.submit, "start": arrays.start, "end": arrays.end, "kind": arrays.kind}
            | {name: numbers(jobs[name]) for name in ("exit_code", *CAPACITIES)}
            | {"failed": arrays.label == 1, "cpus": cpus, "core_hours": cpus * hours}
            | {"gpu_hours": arrays.size("gpus") * hours}
            | {"deliberate": np.isin(np.arange(len(arrays)), Chains(arrays).deliberate()) & (arrays.label == 1)}
        )
        return cls(anonymized(jobs, arrays) if anonymize else jobs, every, every[~np.isnan(arrays.label)])

    def require(self, *fields: str) -> None:
        if missing := [name for name in fields if self.jobs[name].isna().all()]:
            raise UnsupportedError(f"The log has no {' or '.join(missing)} field.")

    def described(self, rows: "Ints | pd.Index[int]") -> str:
        """The application that some jobs belong to."""
        some = self.jobs.loc[rows[:: len(rows) // _NAMES_FOR_A_PATTERN + 1]]
        texts = [glob(some[name].tolist()) for name in ("name", "workdir") if some[name].notna().all()]
        texts = [f"{some['name'].iloc[0]} and the like" if text == "*" else text for text in texts]
        sizes = (("cpus", lambda cpus: counted(cpus, "CPU")), ("time_limit_s", clock))
        request = [words(size) for name, words in sizes if not pd.isna(size := some[name].iloc[0])]
        return " in ".join(texts) or ", ".join(["unnamed", *request])


def chance_of_so_many(count: Floats, trials: Floats, expected: Floats) -> Floats:
    """The binomial chance of at least `count`, which may be fractional. Trials of unequal odds would give less."""
    tail = betainc(np.maximum(count, 1e-9), np.maximum(trials - count, 0) + 1, np.clip(expected / trials, 1e-9, 1))
    return np.where(count > expected, tail, 1.0)
