"""What the serving model predicted for each new job, before it had learnt of that job. `status` judges it."""

import logging
from contextlib import suppress

import numpy as np
import pandas as pd

from jobrisk.features.arrays import uniform
from jobrisk.features.encoding import Encoder
from jobrisk.features.registry import HISTORY, frames_of_rows
from jobrisk.features.schema import KEY, identities, seconds
from jobrisk.features.vocabulary import DAY
from jobrisk.models.rules import FOR_RULES, RULES, rule_risks
from jobrisk.models.runner import Runner
from jobrisk.models.target import Fit
from jobrisk.predictor.store import cache, files, lookback
from jobrisk.predictor.store.folder import Store
from jobrisk.predictor.store.history import History
from jobrisk.predictor.store.manifest import Manifest

KEPT_DAYS = 35
MOST_OF_A_DAY = 5_000
"""Of a busier day, a random sample is scored."""
_COLUMNS = {"identity": "uint64", "user": "str", "submit": "int64", "warning": "bool"} | dict.fromkeys(
    ("p_fail", *RULES), "float64"
)
_log = logging.getLogger(__name__)


def with_outcomes(store: Store, manifest: Manifest, since: int, until: int) -> pd.DataFrame:
    """The predictions of the jobs that were submitted from `since` on and had a label before `until`, in order.

    They gain `failed` from the history, so a corrected record or a changed label policy counts.
    """
    predictions = _read(store, manifest)
    predictions = predictions[predictions["submit"].between(since, until)]
    found = [pd.DataFrame({"identity": np.uint64(0), "failed": False}, index=[])]
    columns = [*KEY, "start", "end", "state", "start_unknown"]
    for jobs in store.history(manifest).each_part(since, until, columns) if len(predictions) else ():
        jobs = jobs[np.isin(seconds(jobs["submit"]), predictions["submit"]) & (seconds(jobs["end"]) < until)]
        label = manifest.settings.policy.labels(jobs)
        outcomes = pd.DataFrame({"identity": identities(jobs), "failed": label == 1})
        found.append(outcomes[~np.isnan(label)])
    return predictions.merge(pd.concat(found), on="identity").sort_values(["submit", "identity"], ignore_index=True)


def extended(store: Store, serving: Manifest, history: History, jobs: pd.DataFrame, clock: int, runner: Runner) -> str:
    """The file that also has the serving model's predictions for these jobs, which `history` has just gained."""
    name = serving.predictions_file
    try:
        before = _read(store, serving)
    except files.DamagedStoreError as error:
        _log.warning(f"{error.path} is damaged, so the record of the model's accuracy begins afresh.")
        before, name = _none(), ""
    submit = seconds(jobs["submit"])
    # A model that was fitted after a job's submission may have learnt from that job's own siblings.
    jobs = jobs[(submit >= serving.windows[-1].start) & (submit <= clock) & ~jobs["job_id"].str.endswith("]")]
    new = pd.DataFrame({"identity": identities(jobs), "user": jobs["user"].array, "submit": seconds(jobs["submit"])})
    kept = _sampled(pd.concat([before[list(new)], new], ignore_index=True).drop_duplicates("identity"))
    if len(new := kept[kept.index >= len(before)]):
        with suppress(cache.StaleCacheError):
            encoder = cache.load_encoder(store.folder, serving).knowing(jobs)
            scored = _scored(new, cache.load_fit(store.folder, serving), history, encoder, runner)
            name = files.fresh_name("predictions", ".parquet")
            files.write_by_user(store.folder / name, pd.concat([before[before.index.isin(kept.index)], scored]))
    return name


def _read(store: Store, manifest: Manifest) -> pd.DataFrame:
    name = manifest.predictions_file
    return files.read_table_of(store.folder / name, _COLUMNS) if name else _none()


def _none() -> pd.DataFrame:
    return pd.DataFrame(columns=list(_COLUMNS)).astype(_COLUMNS)


def _sampled(jobs: pd.DataFrame) -> pd.DataFrame:
    """Each job has its own draw, so the sample does not depend on how the records were batched."""
    day, draw = jobs["submit"] // DAY, pd.Series(uniform(jobs["identity"].to_numpy(), salt=4), jobs.index)
    return jobs[np.asarray((day > day.max() - KEPT_DAYS) & (draw.groupby(day).rank() <= MOST_OF_A_DAY))]


def _scored(new: pd.DataFrame, fit: Fit, history: History, encoder: Encoder, runner: Runner) -> pd.DataFrame:
    """Each as of its own submission."""
    span = int(new["submit"].min()), int(new["submit"].max())
    timeline = lookback.timeline_in_sight(history, encoder, new["user"].unique(), *span)
    identity = pd.Index(timeline.jobs.identity)
    rows = np.flatnonzero(identity.isin(new["identity"]) & ~identity.duplicated())
    wanted = dict.fromkeys((HISTORY, FOR_RULES), (rows, timeline.jobs.submit[rows]))
    frames = frames_of_rows(timeline, wanted, runner.each)
    predicted = fit.models["failure"].predict(frames[HISTORY])
    risky = fit.record.alarms(predicted["p_fail"], frames[HISTORY].amount("application.failures_in_a_row"))
    scores = {"warning": risky & ~predicted["checkpointing"], "p_fail": predicted["p_fail"]}
    return new.merge(pd.DataFrame({"identity": identity[rows]} | scores | rule_risks(frames[FOR_RULES])), on="identity")
