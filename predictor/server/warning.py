"""What the submission hook sends, and the lines that it prints."""

import json
import re
import select
import time
from asyncio import BaseTransport
from collections.abc import Callable, Mapping
from pathlib import PurePath
from typing import Any

from jobrisk.predictor.explain.reasons import is_grounded
from jobrisk.predictor.output.hook import framed
from jobrisk.predictor.output.wording import percent
from jobrisk.predictor.scripts import sbatch
from jobrisk.predictor.scripts.submission import Submission
from jobrisk.predictor.server.limits import CoolDown

_FAILS_AT_START = "Slurm before 23.02 fails such a job, unless you create the directory before it starts."


class Warner:
    """Answers the hook, and remembers whom it has warned."""

    def __init__(self) -> None:
        self._risk_warnings, self._folder_warnings = CoolDown(), CoolDown()

    def answer(
        self,
        form: Mapping[str, str],
        uid: int,
        user: str,
        score_of: Callable[[Submission], Mapping[str, Any]],
        connection: BaseTransport | None,
    ) -> str:
        clock, cool_down_s = time.monotonic(), float(form["cool_down_s"])
        warnings: list[tuple[CoolDown, object, list[str]]] = []
        if (stream := form["missing"]) and self._folder_warnings.is_over(uid, form[stream], cool_down_s, clock):
            line = f"the {stream} directory {form[stream]} does not exist. {_FAILS_AT_START}"
            warnings.append((self._folder_warnings, form[stream], [line]))
        job = submission(form, user)
        if self._risk_warnings.is_over(uid, subject := _series_of(job), cool_down_s, clock):
            score = score_of(job)
            if not score.get("mostly_wrong") and _warns(score, form.get("threshold")):
                warnings.append((self._risk_warnings, subject, risk_lines(score)))
        # Only a warning that the user will see begins a cool-down.
        if _is_waiting(connection):
            for cool_down, about, _ in warnings:
                cool_down.begin(uid, about, clock)
        return framed([line for _, _, lines in warnings for line in lines])


def _series_of(job: Submission) -> str:
    """A loop that submits run_1, run_2 and so on is warned once."""
    return re.sub(r"\d+", "", f"{job.options.get('job-name', job.script_name)}\0{job.cwd}")


def _warns(score: Mapping[str, Any], threshold: str | None) -> bool:
    """A site may set a threshold of its own in the hook."""
    if threshold is None:
        return bool(score["warning"])
    return bool(
        score["p_fail"] >= float(threshold)
        and is_grounded(score["reasons"])
        and not (score["checkpointing"] or score["edited"])
    )


def _is_waiting(connection: BaseTransport | None) -> bool:
    """The hook hangs up at its deadline, and the event loop may not have noticed yet."""
    if connection is None or connection.is_closing():
        return False
    poll = select.poll()
    poll.register(connection.get_extra_info("socket"), select.POLLHUP)
    return not poll.poll(0)


def submission(form: Mapping[str, str], user: str) -> Submission:
    """sbatch has already merged the script's directives into the options."""
    given = json.loads(form["options"], strict=False)
    options = {name: str(given[name]) for name in sbatch.OPTIONS if given.get(name)} | {"user": user}
    script = "wrap" if "wrap" in given else next(iter(given.get("argv", ())), "sbatch")
    return Submission(options, PurePath(script).name, [], {}, form["cwd"])


def risk_lines(score: Mapping[str, Any]) -> list[str]:
    rough = " That is a rough figure, since little history is on record yet." if score.get("thin_history") else ""
    lines = [f"this job's risk of failure is {percent(score['p_fail'])}.{rough}"]
    return lines + [
        f"{label}: {score[name][0]}" for label, name in (("why", "reasons"), ("advice", "advice")) if score[name]
    ]
