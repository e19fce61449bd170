"""Scores as CSV, JSON, a card for one job, or a table for more. It needs no data frame, so a client stays light."""

import json
from collections.abc import Iterator, Mapping
from datetime import datetime, timedelta
from typing import Any

from jobrisk.predictor.output.terminal import say, say_csv, tabulated
from jobrisk.predictor.output.wording import (
    amount,
    clock,
    counted,
    model_age,
    percent,
)

COLUMNS: dict[str, Any] = {
    "job_id": "str",
    "cluster": "str",
    "submit": None,
    "p_fail": "float64",
    "tasks": "int64",
    **dict.fromkeys(["p_timeout", "p_out_of_memory", "p_node_fail", "p_error"], "float64"),
    **dict.fromkeys(["runtime_s", "runtime_bound_s", "wait_bound_s"], "Int64"),
    "wait_note": "str",
    "core_hours_at_risk": "float64",
    "reasons": "object",
    "advice": "object",
    "as_of": None,
    "user": "str",
    **dict.fromkeys(["remaining_s", "advised_time_limit_s", "advised_mem_mb", "mem_bound_mb", "elapsed_s"], "Int64"),
    "checkpointing": "bool",
    "warning": "bool",
    "edited": "bool",
}
"""The columns of a score, in order, with their types in a data frame. Those without one are times."""
TIMES = {name for name, dtype in COLUMNS.items() if dtype is None}
WHOLE_NUMBERS = {name for name, dtype in COLUMNS.items() if dtype == "Int64"}
type _Job = dict[str, Any]


def show(answer: dict[str, Any], output_format: str, *, compared: bool) -> None:
    scores = answer["scores"]
    if output_format == "json":
        say("[", *(f"{json.dumps(score)}," for score in scores[:-1]), *map(json.dumps, scores[-1:]), "]")
    elif output_format == "csv":
        say_csv(scores[0] if scores else COLUMNS, (score.values() for score in scores), separator="; ")
    else:
        if compared:
            _show_partitions(scores)
        elif len(scores) == 1:
            say(*card(answer["jobs"][0] | scores[0], answer["wait_level"], submitted=answer["submitted"]))
        else:
            # In place, since a copy of a long queue would be the command's peak of memory.
            for job, score in zip(answer["jobs"], scores, strict=True):
                score.update(job)
            _show_table(scores, running=answer["running"])
        if compared or len(scores) > 1:
            for note in dict.fromkeys(each["wait_note"] for each in scores if each["wait_note"]):
                say(f"Wait: {note}.")
        say(model_age(answer["model_age_s"], answer["history_age_s"]))


def _show_table(jobs: list[_Job], *, running: bool) -> None:
    lines = sorted(_arrays_on_one_line(jobs), key=lambda job: (-(job["core_hours_at_risk"] or 0), -job["p_fail"]))
    columns = _columns(lines, "job_id", "p_fail")
    columns["core-h at risk"] = [job["core_hours_at_risk"] for job in lines]
    if any(job["tasks"] > 1 for job in lines):
        columns |= _columns(lines, "tasks")
    columns |= _columns(lines, "user", "name", "partition")
    columns |= _running_times(lines) if running else _times(lines)
    columns |= {"why": [next(iter(job["reasons"]), "") for job in lines]}
    say(*tabulated(columns, {"core-h at risk": "{:,.1f}"}))


def _show_partitions(scores: list[_Job]) -> None:
    finish = [
        each["finish_s"] and f"{datetime.fromisoformat(each['submit']) + timedelta(seconds=each['finish_s']):%FT%TZ}"
        for each in scores
    ]
    columns = _columns(scores, "cluster", "partition", "p_fail") | _times(scores) | {"expected to finish by": finish}
    say(*tabulated(columns))
    for line in scores[0]["advice"]:
        say(f"Advice: {line}")


def _columns(jobs: list[_Job], *names: str) -> dict[str, list[Any]]:
    columns = {name: [job.get(name) for job in jobs] for name in names}
    return {name: values for name, values in columns.items() if not jobs or values.count(None) < len(values)}


def _times(jobs: list[_Job]) -> dict[str, list[Any]]:
    return {
        "starts within": [
            _no_bound(job) if job["wait_bound_s"] is None else clock(job["wait_bound_s"]) for job in jobs
        ],
        "runs for": [job["runtime_s"] and clock(job["runtime_s"]) for job in jobs],
    }


def _no_bound(job: _Job) -> str:
    return "held" if job["wait_note"].startswith("held") else "no bound"


def _running_times(jobs: list[_Job]) -> dict[str, list[Any]]:
    titles = {"elapsed_s": "has run", "remaining_s": "ends in about"}
    return {title: [clock(job[name]) for job in jobs] for name, title in titles.items()}


def _arrays_on_one_line(jobs: list[_Job]) -> Iterator[_Job]:
    """Each array's riskiest row, with the mean risk, the longest wait and the totals of them all."""
    arrays: dict[object, list[_Job]] = {}
    for at, job in enumerate(jobs):
        arrays.setdefault((job["cluster"], job["user"], job["array_id"]) if job.get("array_id") else at, []).append(job)
    for rows in arrays.values():
        if len(rows) == 1:
            yield rows[0]
            continue
        tasks = sum(job["tasks"] for job in rows)
        yield max(rows, key=lambda job: job["p_fail"]) | {
            "job_id": f"{rows[0]['array_id']}_*",
            "tasks": tasks,
            "p_fail": sum(job["p_fail"] * job["tasks"] for job in rows) / tasks,
            "core_hours_at_risk": sum(job["core_hours_at_risk"] or 0.0 for job in rows),
            "wait_bound_s": max((job["wait_bound_s"] for job in rows if job["wait_bound_s"] is not None), default=None),
        }


_KINDS = {"p_error": "error", "p_timeout": "timeout", "p_out_of_memory": "out of memory", "p_node_fail": "node failure"}


def card(score: Mapping[str, Any], wait_level: float, *, submitted: bool) -> list[str]:
    """`score` is a row of scores, and may also have `name`. A job that is not `submitted` has no id to show."""
    kinds = sorted((kind for kind in _KINDS if score[kind] >= 0.01), key=lambda kind: -score[kind])
    split = f" ({', '.join(f'{_KINDS[kind]} {percent(score[kind])}' for kind in kinds)})" if kinds else ""
    about: list[Any] = [
        submitted and score["job_id"],
        score.get("name"),
        score["user"],
        score["tasks"] > 1 and counted(score["tasks"], "task"),
    ]
    lines = {
        "Job": [", ".join(filter(None, about))],
        "Risk": [_risk(score, percent(score["p_fail"]) + split)],
        "Why": score["reasons"],
        "Advice": score["advice"],
        **_time_lines(score, wait_level),
    }
    return [f"{'' if at else f'{label}:':9}{text}" for label in lines for at, text in enumerate(lines[label])]


def _risk(score: Mapping[str, Any], by_history: str) -> str:
    if score.get("script_errors"):
        errors = "errors" if score["script_errors"] > 1 else "error"
        return f"high, because of the {errors} above, which history cannot see"
    return f"unknown since the edit; before it, {by_history}" if score["edited"] else by_history


def _time_lines(score: Mapping[str, Any], wait_level: float) -> dict[str, list[str]]:
    if score["elapsed_s"] is not None:
        return {"Runtime": [f"{clock(score['elapsed_s'])} so far, and about {clock(score['remaining_s'])} more"]}
    runtime, wait = "the log records no start times", [score["wait_note"]]
    if score["runtime_s"] is not None:
        runtime = f"about {clock(score['runtime_s'])}; {clock(score['runtime_bound_s'])} is enough 95 times in 100"
    if score["wait_bound_s"] or not wait[0]:
        wait.insert(0, f"at most {clock(score['wait_bound_s'])} more, {round(100 * wait_level)} times in 100")
    peak = [f"a peak of {amount(score['mem_bound_mb'])} at most, 95 times in 100"] if score["mem_bound_mb"] else []
    return {"Runtime": [runtime], "Memory": peak, "Wait": ["; ".join(filter(None, wait))]}
