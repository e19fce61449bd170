"""`jobrisk score`'s jobs, put to a store or to a server. Either way the answer has the server's form."""

import json
import logging
import os
import re
from dataclasses import dataclass
from itertools import compress
from pathlib import Path
from typing import Any

import click

from jobrisk.features.task_ranges import ranges_in
from jobrisk.predictor.readers.options import Reading
from jobrisk.predictor.server.limits import require_few_rows
lazy from jobrisk.predictor.api import Predictor
lazy from jobrisk.predictor.output.tables import records
lazy from jobrisk.predictor.readers.logs import read_jobs
lazy from jobrisk.predictor.scripts.directives import read_script
lazy from jobrisk.predictor.scripts.request import read_request
lazy from jobrisk.predictor.server.client import ask
lazy from jobrisk.predictor.slurm.commands import squeue
lazy from jobrisk.predictor.slurm.records import listed

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class ScoreOptions:
    file: str | None
    slurm: bool
    ids: list[str]
    script: Path | None
    request: dict[str, str]
    now: str | None
    compare_partitions: bool
    reading: Reading
    running: bool = False

    def wants(self, job_id: str, user: str, partition: object) -> bool:
        """Whether a job of Slurm's queue, or a running one of the store, passes the filters."""
        asked = {"user": [user], "partition": str(partition).split(",")}
        if any(
            not set(self.request[name].split(",")) & set(has) for name, has in asked.items() if name in self.request
        ):
            return False
        return not self.ids or any(_names(wanted, job_id) for wanted in self.ids)


def _names(wanted: str, job_id: str) -> bool:
    whole, (array, _, task) = re.split("[_+]", job_id)[0], wanted.partition("_")
    in_range = array == whole and task.isdecimal() and any(int(task) in tasks for tasks in ranges_in(job_id))
    return wanted in (job_id, whole) or in_range


def ask_store(folder: Path, chosen: ScoreOptions) -> dict[str, Any]:
    predictor, only = Predictor(folder), None
    manifest = predictor.manifest
    timezone = chosen.reading["timezone"] or manifest.timezone
    if chosen.file is not None:
        given = read_jobs(chosen.file, history=False, **chosen.reading | {"timezone": timezone})
    elif chosen.slurm or chosen.running:
        given = (
            listed(squeue()) if chosen.slurm else predictor.running_jobs(str(predictor.moment(chosen.now, timezone)))
        )
        only = list(map(chosen.wants, given["job_id"], given["user"], given["partition"], strict=True))
    else:
        given = read_request(chosen.script, chosen.request)
    edited_at = int(chosen.script.stat().st_mtime) if chosen.script else None
    now = predictor.moment(chosen.now, timezone)
    if chosen.compare_partitions:
        scores = predictor.compare_partitions(given, now=str(now), only=only, timezone=timezone)
    else:
        scores = predictor.score(
            given, now=str(now), only=only, running=chosen.running, edited_at=edited_at, timezone=timezone
        )
        given = given.loc[scores.index]
    of_script = ["workdir", "output", "error", "directives"] if chosen.script else []
    about = given.filter(["array_id", "user", "name", "partition", *of_script])
    ages = dict(zip(("model_age_s", "history_age_s"), predictor.ages(now), strict=True))
    return {"jobs": records(about), "scores": records(scores), "wait_level": manifest.settings.wait_level, **ages}


def ask_server(socket: Path, chosen: ScoreOptions) -> dict[str, Any]:
    if chosen.now or ((chosen.slurm or chosen.file is not None) and chosen.compare_partitions):
        raise click.UsageError("--now, and comparing a listed job, need --model, not --socket")
    route = "/running" if chosen.running else "/queue"
    if chosen.slurm or (chosen.running and chosen.file is None):
        whose, state = chosen.request.get("user", os.geteuid()), "RUNNING" if chosen.running else "PENDING"
        rows = squeue(f"--states={state}", *([f"--user={whose}"] if whose != 0 else [])) if chosen.slurm else None
        answer = put(socket, route, rows)
        pairs = zip(answer["jobs"], answer["scores"], strict=True)
        wanted = [chosen.wants(score["job_id"], job["user"], job["partition"]) for job, score in pairs]
        return answer | {name: list(compress(answer[name], wanted)) for name in ("jobs", "scores")}
    if chosen.file is not None:
        # The file is read here, as for a store, so that it may have any form and gets the same messages.
        timezone = chosen.reading["timezone"] or ask(socket, "/health")["timezone"]
        given = read_jobs(chosen.file, history=False, **chosen.reading | {"timezone": timezone})
        require_few_rows(len(given))
        return put(socket, route, [list(given.columns), *(list(job.values()) for job in records(given))])
    body: dict[str, Any] = {"options": chosen.request, "cwd": str(Path.cwd())}
    if chosen.script:
        # Only directives leave this process. Of a command, it matters only that it is there.
        lines = [
            line if line.startswith(("#SBATCH", "#SLURM", "#PBS", "#BSUB", "#$")) else line.lstrip()[:1]
            for line in read_script(chosen.script)
        ]
        environment = {name: value for name, value in os.environ.items() if name.startswith("SBATCH_")}
        body |= {"script_name": chosen.script.name, "script": "\n".join(lines), "environment": environment}
        body["edited_at"] = int(chosen.script.stat().st_mtime)
    return put(socket, "/score", body | {"compare_partitions": chosen.compare_partitions})


def put(socket: Path, route: str, body: object) -> dict[str, Any]:
    answer = ask(socket, route, json.dumps(body, separators=(",", ":")).encode())
    for note in answer["notes"]:
        _log.warning(note)
    return answer
