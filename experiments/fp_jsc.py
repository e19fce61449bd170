"""FP-JSC (Xian et al., 2024) as the benchmark's rival. This is our simplified reconstruction, not the authors' code.

python experiments/fp_jsc.py LOG.csv TEST_FROM      prints the Brier skill at submission

Each day, extra trees are fitted on the jobs that ended in the 30 days before. They see the request, the application,
and that application's last outcome and retry count.
"""

import sys

import pandas as pd
from sklearn.ensemble import ExtraTreesClassifier

LABELS = {"COMPLETED": 0} | dict.fromkeys(["FAILED", "TIMEOUT", "OUT_OF_MEMORY", "NODE_FAIL"], 1)
TRAINING_WINDOW, FEWEST_JOBS = pd.Timedelta(days=30), 200


def features(jobs: pd.DataFrame) -> pd.DataFrame:
    keys = jobs[["user", "name", "workdir"]].fillna("").astype(str)
    keys[["name", "workdir"]] = keys[["name", "workdir"]].replace(r"[\W\d_]", "", regex=True)
    jobs = jobs.assign(application=keys.groupby(list(keys)).ngroup())
    ended = jobs.dropna(subset="failed").sort_values("end")
    successes = (1 - ended["failed"]).groupby(ended["application"]).cumsum()
    retries = ended["failed"].groupby([ended["application"], successes]).cumsum()
    known = pd.merge_asof(
        jobs[["submit", "application"]],
        ended[["end", "application", "failed"]].assign(retries=retries),
        left_on="submit",
        right_on="end",
        by="application",
        allow_exact_matches=False,
    )
    numbered = keys.apply(lambda column: column.factorize()[0]).assign(hour=jobs["submit"].dt.hour)
    return jobs[["nodes", "cpus", "mem_mb", "time_limit_s"]].join([numbered, known[["failed", "retries"]]]).fillna(-1)


def brier_skill(path: str, test_from: str) -> float:
    jobs = pd.read_csv(path, parse_dates=["submit", "start", "end"]).sort_values("submit", ignore_index=True)
    jobs["failed"] = jobs["state"].map(LABELS).where(jobs["start"].notna() & jobs["end"].notna())
    inputs, outcomes, errors = features(jobs), jobs.dropna(subset="failed").sort_values("end"), []
    tested = outcomes[outcomes["submit"] >= pd.Timestamp(test_from, tz="UTC")]
    for day, submitted in tested.groupby(tested["submit"].dt.floor("D")):
        first, last = outcomes["end"].searchsorted([day - TRAINING_WINDOW, day])
        window = outcomes[max(min(first, last - FEWEST_JOBS), 0) : last]
        forest = ExtraTreesClassifier(class_weight="balanced", n_jobs=-1, random_state=0)
        forest.fit(inputs.loc[window.index], window["failed"])
        errors.append(forest.predict_proba(inputs.loc[submitted.index]) @ forest.classes_ - submitted["failed"])
    return 1 - (pd.concat(errors) ** 2).mean() / tested["failed"].var(ddof=0)


if __name__ == "__main__":
    print(f"{brier_skill(*sys.argv[1:]):.3f}")
