"""The job table as numbers, which every part of the audit works on."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import betainc

from jobrisk.features.arrays import Floats, Ints, combined
from jobrisk.features.job_arrays import JobArrays
from jobrisk.features.labels import LabelPolicy
from jobrisk.features.table import HOUR, NEVER
from jobrisk.predictor.pseudonyms import anonymized
from jobrisk.predictor.wording import clock, counted, glob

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
        arrays = JobArrays.of(jobs, policy, "fuzzy", None)
        groups, columns = arrays.groups, arrays.columns
        hours = (
            np.where(np.maximum(columns["start"], columns["end"]) < NEVER, columns["end"] - columns["start"], 0) / HOUR
        )
        hashes = {name: groups[name] for name in ("user", "application", "request")}
        hashes |= {
            "cluster": columns["cluster"],
            "same_text": combined(groups["application"], groups["name"], groups["dir"]),
        }
        cpus = np.fmax(columns["cpus"], 1)
        every = pd.DataFrame(
            {name: pd.factorize(values)[0] for name, values in hashes.items()}
            | {name: columns[name] for name in ("submit", "start", "end", "kind", "exit_code", *CAPACITIES)}
            | {"failed": columns["label"] == 1, "cpus": cpus, "core_hours": cpus * hours}
            | {"gpu_hours": np.fmax(columns["gpus"], 0) * hours}
        )
        shown = anonymized(jobs, groups) if anonymize else jobs
        return cls(shown, every, every[~np.isnan(columns["label"])])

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
