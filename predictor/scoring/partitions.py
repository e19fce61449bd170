"""Where else a job could run."""

import pandas as pd

from jobrisk.features.schema import DAY, SIZES, seconds
from jobrisk.predictor.store.history import History

LOOKBACK_DAYS = 365


def on_each_partition(job: pd.DataFrame, history: History, now: int) -> pd.DataFrame:
    """A new submission of the job for each partition that has run one of its account's, as large in every way.

    A job without an account goes by its user's jobs.
    """
    request = job.iloc[0]
    owner = "user" if pd.isna(request["account"]) else "account"
    columns = list({"user", owner, "cluster", "partition", "start", "end", "start_unknown", *SIZES})
    places = [job[["cluster", "partition"]].iloc[:0]]
    for jobs in history.each_part(now - LOOKBACK_DAYS * DAY, now, columns):
        fits = (jobs[owner] == request[owner]) & (
            seconds(jobs["end"].where(jobs["start_unknown"], jobs["start"])) < now
        )
        for size in SIZES:
            if not pd.isna(request[size]):
                # No GPUs on record means none; no limit or memory on record may mean any amount.
                fits &= (jobs[size] >= request[size]).fillna(size != "gpus" or request[size] == 0)
        places.append(jobs.loc[fits, ["cluster", "partition"]].drop_duplicates())
    found = pd.concat(places).dropna(subset="partition").drop_duplicates().sort_values(["cluster", "partition"])
    return found.merge(job.drop(columns=["cluster", "partition", "submit"]), how="cross")
