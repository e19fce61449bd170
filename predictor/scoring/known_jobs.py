"""The jobs that a score is made from: read from the store for one call, or held in memory by a server."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import pandas as pd
import pyarrow as pa

from jobrisk.features.arrays import Distinct, Ints
from jobrisk.features.attempts import MINUTE
from jobrisk.features.encoding import Encoder, JobArrays, as_requests
from jobrisk.features.merging import merge_records, row_keys
from jobrisk.features.registry import pieces_by_user
from jobrisk.features.schema import NEVER, complete, in_order, seconds, timestamps
from jobrisk.features.timeline import SiteHistory, Timeline, UserHistory
from jobrisk.models.schedule import CORRECTION_EVERY_S
from jobrisk.predictor.scoring.partitions import Partitions
from jobrisk.predictor.scoring.requests import IMPUTED, EarlierRequests, SiteDefaults
from jobrisk.predictor.store import lookback
from jobrisk.predictor.store.history import History
from jobrisk.predictor.store.manifest import Manifest

type Batch = tuple[tuple[str, ...], Ints]
"""Some users, and the places of their requests."""
JOBS_IN_A_BATCH = (150_000, 800_000)
"""About how much history is read at once: the least, and the most, which only a very long history calls for."""
REQUESTS_IN_A_BATCH = 10_000
WARM_USERS, WARM_JOBS = 128, 150_000
"""How many users' indexes a server keeps, and for how many of the newest jobs it builds them before it is asked."""


@dataclass(frozen=True)
class OwnJobs:
    history: UserHistory
    requests: pa.Table
    """The same jobs with their texts."""


class KnownJobs:
    """A stored history as of `now`, together with the `others`: jobs that the caller listed and that are not scored."""

    def __init__(
        self, history: History, encoder: Encoder, now: int, manifest: Manifest, others: pd.DataFrame | None = None
    ) -> None:
        self._history, self._now, self._since = history, now, now // CORRECTION_EVERY_S * CORRECTION_EVERY_S
        self._scored = complete(pd.DataFrame())
        self._others = self._scored if others is None else others
        self._site = in_order(lookback.table_in_sight(history, [], self._since, now, site=True))
        self.encoder = encoder.knowing(self._others)
        self.defaults = SiteDefaults.of(self._site[seconds(self._site["submit"]) < now])
        ran = np.minimum(seconds(self._site["start"]), seconds(self._site["end"].where(self._site["start_unknown"])))
        self.partitions = Partitions(
            manifest.partitions, frozenset(self._site["partition"][ran < now].dropna().unique())
        )
        self.scheduler, self.precision = manifest.scheduler, manifest.settings.precision
        self._read = lru_cache(1)(self._of_users)

    def batches(self, users: pa.ChunkedArray) -> list[Batch]:
        """The users in a few groups whose histories fit in memory, with the places of each group's requests."""
        distinct = Distinct(users)
        names = np.array(distinct.texts.to_pylist(), dtype=object)
        size = np.clip(self._history.jobs // 12, *JOBS_IN_A_BATCH)
        count = max(
            min(self._history.jobs // size, len(names) // 8), min(len(users) // REQUESTS_IN_A_BATCH, len(names)), 1
        )
        # The store's files are sorted by user, so neighbours in the alphabet are read together.
        groups = np.array_split(np.argsort(names), count)
        return [(tuple(names[group]), np.flatnonzero(np.isin(distinct.places, group))) for group in groups]

    def imputed(self, table: pa.Table, batches: list[Batch], *, with_account: bool = False) -> pa.Table:
        """Requests with every column. One that was not given is as in each job's own record, or in a like job."""
        usual, columns = self.defaults.usual, dict(zip(table.column_names, table.columns, strict=True))
        given = table.drop_columns([name for name in self.defaults.unrecorded if name in columns])
        columns |= {name: pa.nulls(len(table), usual[name].type) for name in self.defaults.unrecorded}
        # No model looks at the account, so it is not worth a reading of the history.
        if missing := [name for name in IMPUTED if name not in columns and (with_account or name != "account")]:
            submitted = bool((table["submit"].to_numpy() < self._now).any())
            if len(batches) == 1:
                like = self._earlier(batches[0][0]).like(given, submitted=submitted)
            else:
                found = (self._earlier(users).like(given.take(rows), submitted=submitted) for users, rows in batches)
                like = pa.concat_tables(found).take(np.argsort(np.concatenate([rows for _, rows in batches])))
            columns |= {name: like[name] for name in missing}
            if "cluster" in missing and like["cluster"].null_count:
                columns["cluster"] = like["cluster"].fill_null(usual["cluster"][0])
        return pa.table(columns)

    def _earlier(self, users: tuple[str, ...]) -> EarlierRequests:
        jobs = self._read(users)
        return EarlierRequests(as_requests(jobs[seconds(jobs["submit"]) < self._now]), self.defaults)

    def add_scored(self, requests: pa.Table, starts: Ints, encoder: Encoder) -> None:
        """The jobs that are scored are history for one another. `encoder` knows their names and paths."""
        submit, state = requests["submit"].to_numpy(), np.where(starts < NEVER, "RUNNING", "PENDING")
        jobs = requests.to_pandas().assign(submit=timestamps(submit), start=timestamps(starts), state=state)
        self._scored, self.encoder = complete(jobs[submit < self._now]), encoder

    def site(self) -> SiteHistory:
        # The site's features need no names or paths.
        jobs = _with_given(self._site, self._others, self._scored).drop(columns=["name", "workdir"])
        return SiteHistory(Timeline(self.encoder.jobs(complete(jobs))))

    def own(self, batch: Batch, queried: JobArrays) -> Iterator[tuple[OwnJobs, Ints]]:
        """The history of a batch's users, a few users at a time, with the places of their jobs among the `queried`."""
        users, places = batch
        others, scored = (jobs[jobs["user"].isin(users)] for jobs in (self._others, self._scored))
        table = _with_given(self._read(users), others, scored)
        jobs, texts = self.encoder.jobs(table), as_requests(table).select(["job_id", "name", "workdir"])
        del table
        piece_of_job, piece = pieces_by_user(jobs, jobs), pieces_by_user(queried[places], jobs)
        for number in np.unique(piece):
            rows = piece_of_job == number
            yield OwnJobs(UserHistory(jobs[rows]), texts.filter(rows)), places[piece == number]

    def _of_users(self, users: tuple[str, ...]) -> pd.DataFrame:
        return lookback.table_in_sight(self._history, users, self._now, self._now, site=False)


def _with_given(stored: pd.DataFrame, others: pd.DataFrame, scored: pd.DataFrame) -> pd.DataFrame:
    """The caller's word that a job is pending or running stands, whatever the history says."""
    if others.empty and scored.empty:
        return stored
    older = seconds(stored["submit"]) < seconds(pd.concat([others["submit"], scored["submit"]])).min() - MINUTE
    newer = merge_records(stored[~older], others)
    # A key includes the user, or naming another user's job would show in the score how that job ended.
    newer = newer[~np.isin(row_keys(newer), row_keys(scored))] if len(newer) else newer
    return pd.concat([stored[older], in_order(pd.concat([scored, newer], ignore_index=True))], ignore_index=True)


class WarmJobs(KnownJobs):
    """Everybody's jobs in memory, so that one user's new request is scored in milliseconds."""

    def __init__(self, history: History, encoder: Encoder, now: int, manifest: Manifest) -> None:
        super().__init__(history, encoder, now, manifest)
        self._indexed_site = super().site()
        users = lookback.users_in_sight(history, now)
        parts = lookback.jobs_in_sight(history, users, now, now + CORRECTION_EVERY_S, site=False)
        encoded = {part.first_submit: (encoder.jobs(jobs), as_requests(jobs)) for part, jobs in parts}
        encoded[-1] = encoder.jobs(self._scored), as_requests(self._scored)
        self._requests = pa.concat_tables(encoded[first][1] for first in sorted(encoded))
        self._jobs = JobArrays.joined(encoded.pop(first)[0] for first in sorted(encoded))
        self._rows = self._requests["user"].to_pandas().groupby(self._requests["user"].to_pandas()).indices
        self._indexed = lru_cache(WARM_USERS)(self._index)
        newest_first = sorted(self._rows, key=lambda user: -self._jobs.submit[self._rows[user][-1]])[:WARM_USERS]
        for user, jobs in zip(newest_first, np.cumsum([len(self._rows[user]) for user in newest_first]), strict=True):
            if jobs <= WARM_JOBS:
                self._indexed(user)

    def batches(self, users: pa.ChunkedArray) -> list[Batch]:
        (user,) = set(users.to_pylist())
        return [((user,), np.arange(len(users)))]

    def _earlier(self, users: tuple[str, ...]) -> EarlierRequests:
        return self._indexed(*users)[1]

    def add_scored(self, requests: pa.Table, starts: Ints, encoder: Encoder) -> None:
        """A job that is submitted only now is nobody's history yet."""

    def site(self) -> SiteHistory:
        return self._indexed_site

    def own(self, batch: Batch, queried: JobArrays) -> Iterator[tuple[OwnJobs, Ints]]:
        yield self._indexed(*batch[0])[0], batch[1]

    def _index(self, user: str) -> tuple[OwnJobs, EarlierRequests]:
        rows = self._rows.get(user, np.zeros(0, dtype=np.int64))
        requests = _taken(self._requests, rows)
        return OwnJobs(UserHistory(self._jobs[rows]), requests), EarlierRequests(requests, self.defaults)


def _taken(table: pa.Table, rows: Ints) -> pa.Table:
    """A user's rows lie together in each part. `take` would first join all the parts."""
    runs = np.split(rows, np.flatnonzero(np.diff(rows) != 1) + 1) if len(rows) else []
    return pa.concat_tables([table.slice(0, 0), *(table.slice(run[0], len(run)) for run in runs)]).combine_chunks()
