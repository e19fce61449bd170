"""Faults that are planted in a synthetic site, for the audit and `watch` to find."""

import numpy as np
import pandas as pd

from jobrisk.features.schema import complete, in_order

BAD_NODE = "node17"
_HOUR = pd.Timedelta(hours=1)


def with_site_faults(site: pd.DataFrame, *, seed: int = 0) -> pd.DataFrame:
    return with_stall(with_incident(with_bad_node(site, seed=seed)))


def with_bad_node(site: pd.DataFrame, *, seed: int = 0) -> pd.DataFrame:
    """For the middle half of the log, four in five of BAD_NODE's jobs fail part way."""
    random, submit = np.random.default_rng(seed), site["submit"]
    struck = (
        (site["node_list"] == BAD_NODE)
        & submit.between(*submit.quantile([0.25, 0.75]))
        & (random.random(len(site)) < 0.8)
    )
    return _failed(
        site, struck, site["start"] + ((site["end"] - site["start"]) * random.random(len(site))).dt.floor("s")
    )


def with_incident(site: pd.DataFrame) -> pd.DataFrame:
    """Every running job fails, at a moment in the first half when many users have one."""
    moment = _busiest(site, site["start"][: len(site) // 2], "start", "end")
    return _failed(site, (site["start"] <= moment) & (site["end"] > moment), moment)


def with_stall(site: pd.DataFrame) -> pd.DataFrame:
    """Nothing starts for a day, from a moment in the third quarter when many users are waiting."""
    moment = _busiest(site, site["submit"][len(site) // 2 : 3 * len(site) // 4], "submit", "start")
    delay = (moment + 24 * _HOUR - site["start"]).where(site["start"].between(moment, moment + 24 * _HOUR), 0 * _HOUR)
    return site.assign(start=site["start"] + delay, end=site["end"] + delay)


def with_doomed_run(site: pd.DataFrame, now: int) -> pd.DataFrame:
    """A job has run 31 of its 48 hours at `now`. Like jobs that did not finish early all reached their limit."""
    # In each earlier batch, two jobs timed out and one completed. The next batch got an hour more.
    batch = np.append(np.arange(10, 0, -1).repeat(3), 0)
    hours_ago, limit = 31 + 100 * batch, 48 - batch
    hours = np.where(np.arange(len(batch)) % 3 == 2, 9, limit)
    start = pd.Timestamp(now, unit="s", tz="UTC") - pd.Series(hours_ago) * _HOUR
    runs = pd.DataFrame({"submit": start, "start": start, "end": start + hours * _HOUR}).assign(
        job_id=[str(900 + n) for n in range(len(hours))],
        name=[f"anneal_{n}" for n in range(len(hours))],
        state=np.where(hours == limit, "TIMEOUT", "COMPLETED"),
        workdir="/scratch/anneal",
        partition="long",
        time_limit_s=limit * 3_600,
        **{name: site[name].iloc[0] for name in ("cluster", "user", "account")},
        **{"nodes": 1, "cpus": 16, "gpus": 0, "mem_mb": 32_768, "exit_code": 0},
    )
    return in_order(pd.concat([site, complete(runs)[site.columns]], ignore_index=True)).reset_index(drop=True)


def _busiest(site: pd.DataFrame, moments: pd.Series[pd.Timestamp], opens: str, closes: str) -> pd.Timestamp:
    def users(moment: pd.Timestamp) -> int:
        return site["user"][(site[opens] <= moment) & (site[closes] > moment)].nunique()

    return max(moments[:: len(moments) // 100 + 1], key=users)


def _failed(site: pd.DataFrame, struck: pd.Series[bool], end: pd.Series[pd.Timestamp] | pd.Timestamp) -> pd.DataFrame:
    changes = {"state": "FAILED", "exit_code": 1, "end": end}
    return site.assign(
        **{name: site[name].mask(struck, value).astype(site[name].dtype) for name, value in changes.items()}
    )
