"""Everything that `score` says about jobs that have been placed among their history."""

from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from jobrisk.features.arrays import Ints
from jobrisk.features.queue_features import Queue
from jobrisk.features.table import HOUR
from jobrisk.models.examples import Cases
from jobrisk.models.fitted import Models, Predicted
from jobrisk.models.runner import Runner
from jobrisk.predictor.advice import advice
from jobrisk.predictor.evidence import gather
from jobrisk.predictor.reasons import LOW_RISK, reasons
from jobrisk.predictor.score_columns import COLUMNS

_FEWEST_FOR_A_THREAD = 10_000
_WAIT_NOTES = {"no waits": "the log records no waits", "BMBP": "few waits are on record, so the bound is rough"}


class Scorer:
    def __init__(self, models: Models, queue: Queue, texts: pa.Table) -> None:
        """`texts` has the `name` and `workdir` of the jobs in `queue.asked`."""
        self._models, self._queue, self._texts = models, queue, texts

    def score_many(self, rows: Ints, now: int, jobs: pd.DataFrame, holds: list[str]) -> dict[str, list[Any]]:
        """`jobs` has the same rows as a job table."""
        jobs = jobs.assign(tasks=self._queue.asked.tasks[rows])
        siblings = jobs.groupby([jobs["cluster"].fillna(""), "user", "array_id"])["tasks"].transform("sum")
        array_tasks, runner = siblings.fillna(jobs["tasks"]).to_numpy(dtype=np.int64), Runner()

        def score_part(part: slice) -> dict[str, list[Any]]:
            return self.score(rows[part], now, array_tasks[part], holds[part])

        size = max(len(rows) // runner.threads + 1, _FEWEST_FOR_A_THREAD)
        parts = runner.map(score_part, [slice(first, first + size) for first in range(0, len(rows), size)], "Scoring")
        return {name: [value for part in parts for value in part[name]] for name in COLUMNS}

    def score(self, rows: Ints, now: int, array_tasks: Ints, holds: list[str]) -> dict[str, list[Any]]:
        """`array_tasks` counts each job's waiting siblings too. `holds` says what keeps each from the queue."""
        found: dict[str, list[Any]] = {name: [] for name in COLUMNS}
        for cases, predicted in self._models.in_parts(self._queue, rows, np.full(len(rows), now)):
            done = len(found["p_fail"])
            said = self._explained(cases, predicted, array_tasks[done : done + len(cases.rows)])
            numbers = predicted | self._at_risk(cases, predicted)
            for name, values in ({name: values.tolist() for name, values in numbers.items()} | said).items():
                found[name] += values
        usual = _WAIT_NOTES.get(self._models.wait.method if self._models.wait else "")
        found["wait_note"] = [f"held ({hold}), so its wait is not the queue's" if hold else usual for hold in holds]
        found["wait_bound_s"] = [
            np.nan if hold else bound for hold, bound in zip(holds, found["wait_bound_s"], strict=True)
        ]
        return found

    def _at_risk(self, cases: Cases, predicted: Predicted) -> dict[str, Any]:
        """A timeout burns the whole limit; another failure, about as long as the job is expected to run."""
        tasks, cpus = cases.timeline.tasks[cases.rows], np.nan_to_num(cases.timeline.size["cpus"][cases.rows], nan=1)
        limit = cases.timeline.size["time_limit_s"][cases.rows]
        runtime = np.where(np.isnan(predicted["runtime_s"]), limit, predicted["runtime_s"])
        seconds = predicted["p_fail"] * runtime + predicted["p_timeout"] * np.fmax(limit - runtime, 0)
        return {"tasks": tasks, "core_hours_at_risk": tasks * cpus * seconds / HOUR}

    def _explained(self, cases: Cases, predicted: Predicted, array_tasks: Ints) -> dict[str, list[Any]]:
        assert self._models.failure
        evidence = gather(cases.questions(), self._texts)
        why: list[list[str]] = [[] for _ in evidence]
        if len(risky := np.flatnonzero(predicted["p_fail"] >= LOW_RISK)):
            influences = self._models.failure.influences(cases[risky])
            for place, at in enumerate(risky):
                why[at] = reasons(evidence[at], {topic: values[place] for topic, values in influences.items()})
        longest = self._queue.longest_limits(cases.rows, int(cases.moments[0]))
        each_job = zip(*(values.tolist() for values in (array_tasks, longest, *predicted.values())), strict=True)
        what = [
            advice(facts, dict(zip(predicted, figures, strict=True)), tasks, limit)
            for facts, (tasks, limit, *figures) in zip(evidence, each_job, strict=True)
        ]
        return {"reasons": why, "advice": what}
