"""One state of a store, held in memory so that a new request is scored in milliseconds."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from jobrisk.features.clusters import ClusterIndex
from jobrisk.features.job_arrays import JobArrays
from jobrisk.features.queue_features import Queue
from jobrisk.features.table import NEVER, complete, iso
from jobrisk.features.timeline import Timeline
from jobrisk.models.conformal import checkpoints
from jobrisk.predictor.pending import REQUEST, Gaps, hold_in, likenesses, name_keys
from jobrisk.predictor.scoring import Scorer
from jobrisk.predictor.store import cache
from jobrisk.predictor.store.folder import Store
from jobrisk.predictor.store.manifest import Manifest


class WarmStore:
    """Gives what `Predictor.score` does for a job submitted at or after `now`."""

    def __init__(self, store: Store, manifest: Manifest, now: int) -> None:
        self.manifest, settings, history = manifest, manifest.settings, store.history(manifest)
        self._models = cache.load_fit(store.folder, manifest).models
        clusters, since = cache.load_clusters(store.folder, manifest), int(checkpoints(np.array(now)))
        self._clusters, self._newest_event = ClusterIndex(clusters), now - store.ages(manifest, now)[1]

        def arrays(jobs: pd.DataFrame) -> JobArrays:
            return JobArrays.of(jobs, settings.policy, settings.clustering, clusters)

        shared = history.context([], since, NEVER)
        self._gaps = Gaps.of(shared)
        # A timeline needs a row. In a store without jobs, it is one that is never submitted.
        shared = shared if len(shared) else complete(pd.DataFrame({"job_id": [""], "user": [""]}))
        self._queue = Queue(Timeline(arrays(shared), keep_streams=True), keep_streams=True)
        jobs = history.context(history.users(since), since, NEVER).sort_values("user", kind="stable", ignore_index=True)
        self._jobs, self._requests = arrays(jobs), pa.table(jobs[list(REQUEST)]).combine_chunks()
        self._requests = self._requests.append_column("name_key", name_keys(self._requests["name"]))
        firsts = jobs["user"].drop_duplicates()
        self._rows_of = dict(zip(firsts, map(slice, firsts.index, [*firsts.index[1:], len(jobs)]), strict=True))
        # So that the first request finds the shared streams laid out.
        self.score({"user": "", "job_id": "1"}, now)

    def ages(self, now: int) -> tuple[int, int]:
        return self.manifest.model_age(now), max(now - self._newest_event, 0)

    def score(self, request: Mapping[str, Any], now: int) -> dict[str, Any]:
        """`request` has a key for each thing that is said about the job."""
        rows = self._rows_of.get(request["user"], slice(0, 0))
        own = self._jobs[rows]
        rows = slice(rows.start, rows.start + int(own.columns["submit"].searchsorted(now)))
        job = self._filled_in(request, self._requests[rows])
        asked = JobArrays.of_request(job, now, self.manifest.settings.clustering, self._clusters)
        timeline = Timeline(JobArrays.joined([self._jobs[rows], asked]), self._queue.timeline)
        texts = self._requests[rows].select(["name", "workdir"])
        texts = pa.concat_tables([texts, pa.Table.from_pylist([job], texts.schema)])
        scorer = Scorer(self._models, self._queue.about(timeline), texts)
        scores = scorer.score(
            np.array([rows.stop - rows.start]), now, asked.columns["tasks"], [hold_in(job.get("reason"))]
        )
        known = {name: None if values[0] != values[0] else values[0] for name, values in scores.items()}
        seconds = {name: round(value) for name, value in known.items() if name.endswith("_s") and value is not None}
        return {"job_id": job["job_id"], "cluster": job["cluster"], "submit": iso(now)} | known | seconds

    def _filled_in(self, request: Mapping[str, Any], own: pa.Table) -> dict[str, Any]:
        said = {name: value for name, value in request.items() if name not in self._gaps.unrecorded}
        job = dict.fromkeys(REQUEST) | self._gaps.usual | said
        for alike in likenesses(list(said)):
            if alike == ["name_key"]:
                said["name_key"] = name_keys(pa.array([said["name"]], pa.large_string()))[0].as_py()
            same = np.ones(len(own), dtype=bool)
            for name in alike:
                equal = own[name].is_null() if said[name] is None else pc.equal(own[name], said[name]).fill_null(False)
                same &= equal.to_numpy()
            if same.any():
                job = own.slice(np.flatnonzero(same)[-1], 1).to_pylist()[0] | said
                break
        return job | {"cluster": job["cluster"] or ("cluster" not in said and self._gaps.usual.get("cluster")) or None}
