"""`score`'s question, put to a store or to a server. Either way the answer has the server's form."""

import json
import logging
import os
import re
import time
from dataclasses import dataclass
from itertools import compress
from pathlib import Path
from typing import Any

import click

from jobrisk.features.task_ranges import ranges_in
from jobrisk.predictor.readers.options import Reading
from jobrisk.predictor.readers.script import read_script
from jobrisk.predictor.server.client import ask
from jobrisk.predictor.server.limits import require_few_rows

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Question:
    file: str | None
    slurm: bool
    ids: list[str]
    script: Path | None
    options: dict[str, str]
    now: str | None
    compare_partitions: bool
    reading: Reading

    def wants(self, job_id: str, user: str, partition: object) -> bool:
        """Whether a job of Slurm's queue passes the filters."""
        asked = {"user": [user], "partition": str(partition).split(",")}
        if any(
            not set(self.options[name].split(",")) & set(has) for name, has in asked.items() if name in self.options
        ):
            return False
        return not self.ids or any(_names(wanted, job_id) for wanted in self.ids)


def _names(wanted: str, job_id: str) -> bool:
    whole, (array, _, task) = re.split("[_+]", job_id)[0], wanted.partition("_")
    in_range = array == whole and task.isdecimal() and any(int(task) in tasks for tasks in ranges_in(job_id))
    return wanted in (job_id, whole) or in_range


def ask_store(folder: Path, question: Question) -> dict[str, Any]:
    from jobrisk.predictor.api import Predictor
    from jobrisk.predictor.live.commands import squeue
    from jobrisk.predictor.live.records import listed
    from jobrisk.predictor.readers.logs import read_jobs
    from jobrisk.predictor.readers.request import read_request
    from jobrisk.predictor.readers.times import read_moment
    from jobrisk.predictor.writers import records

    predictor, only = Predictor(folder), None
    manifest = predictor.manifest
    timezone = question.reading["timezone"] or manifest.timezone
    if question.slurm:
        given = listed(squeue())
        only = list(map(question.wants, given["job_id"], given["user"], given["partition"]))
    elif question.file is not None:
        given = read_jobs(question.file, history=False, **question.reading | {"timezone": timezone})
    else:
        given = read_request(question.script, question.options)
    now = int(time.time()) if question.now is None else read_moment(question.now, timezone, "now")
    if question.compare_partitions:
        scores = predictor.compare_partitions(given, now=str(now), only=only, timezone=timezone)
    else:
        scores = predictor.score(given, now=str(now), only=only, timezone=timezone)
        given = given.loc[scores.index]
    about = given.filter(
        ["array_id", "user", "name", "partition", *["workdir", "output", "error", "for_pbs"] * bool(question.script)]
    )
    ages = dict(zip(("model_age_s", "history_age_s"), predictor.ages(now), strict=True))
    return {"jobs": records(about), "scores": records(scores), "wait_level": manifest.settings.wait_level, **ages}


def ask_server(socket: Path, question: Question) -> dict[str, Any]:
    if question.now or ((question.slurm or question.file is not None) and question.compare_partitions):
        raise click.UsageError("--now, and comparing a listed job, need --model, not --socket")
    if question.slurm:
        from jobrisk.predictor.live.commands import squeue

        whose = question.options.get("user", os.geteuid())
        answer = _ask_about_rows(socket, squeue("--states=PENDING", *[f"--user={whose}"] * (whose != 0)))
        pairs = zip(answer["jobs"], answer["scores"], strict=True)
        wanted = [question.wants(score["job_id"], job["user"], job["partition"]) for job, score in pairs]
        return answer | {name: list(compress(answer[name], wanted)) for name in ("jobs", "scores")}
    if question.file is not None:
        # The file is read here, as for a store, so that it may have any form and gets the same messages.
        from jobrisk.predictor.readers.logs import read_jobs
        from jobrisk.predictor.writers import records

        timezone = question.reading["timezone"] or ask(socket, "/health")["timezone"]
        given = read_jobs(question.file, history=False, **question.reading | {"timezone": timezone})
        require_few_rows(len(given))
        return _ask_about_rows(socket, [list(given.columns), *(list(job.values()) for job in records(given))])
    body: dict[str, Any] = {"options": question.options, "cwd": str(Path.cwd())}
    if question.script:
        # Only directives leave this process. Of a command, it matters only that it is there.
        lines = [
            line if line.startswith(("#SBATCH", "#SLURM", "#PBS", "#BSUB")) else line.lstrip()[:1]
            for _, line in read_script(question.script)
        ]
        environment = {name: value for name, value in os.environ.items() if name.startswith("SBATCH_")}
        body |= {"script_name": question.script.name, "script": "\n".join(lines), "environment": environment}
    return ask(socket, "/score", json.dumps(body | {"compare_partitions": question.compare_partitions}).encode())


def _ask_about_rows(socket: Path, rows: list[list[Any]]) -> dict[str, Any]:
    """The first row is the header."""
    answer = ask(socket, "/queue", json.dumps(rows, separators=(",", ":")).encode())
    for note in answer["notes"]:
        _log.warning(note)
    return answer
