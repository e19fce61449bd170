"""A job's cause of failure, and the evidence for it. Of other users' jobs, only counts are told."""

import signal
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd

from jobrisk.features.labels import KINDS, LabelPolicy
from jobrisk.features.merging import row_keys
from jobrisk.features.schema import iso, job_ids
from jobrisk.predictor.auditing.host_lists import expanded, folded
from jobrisk.predictor.auditing.incidents import incidents
from jobrisk.predictor.auditing.nodes import Nodes
from jobrisk.predictor.auditing.runs import Log, UnsupportedError
from jobrisk.predictor.diagnosis.answer import Diagnosis
from jobrisk.predictor.output.directives import Directives
from jobrisk.predictor.output.wording import amount, clock, counted, memory, percent

UNEXPLAINED = "the log does not show why"
_READ_THE_OUTPUT = "read the end of its output file"
_NO_OUTPUT_FILE = 128 + 53
_BY_STATE = {
    "COMPLETED": ("none", "it completed", []),
    "DEADLINE": (
        "time_limit",
        "it could not be finished by its --deadline, so it was removed",
        ["give it a later deadline or a shorter limit"],
    ),
    "NODE_FAIL": ("node", "a node failed under it, which is no fault of the job's", ["submit it again as it is"]),
    "BOOT_FAIL": ("node", "a node failed to boot for it, which is no fault of the job's", ["submit it again as it is"]),
    "PREEMPTED": (
        "preempted",
        "it had to give way to a job of higher priority",
        ["submit it again, or use a QOS that is not preempted"],
    ),
    "CANCELLED": ("cancelled", f"it was cancelled, by its owner, an administrator or the scheduler; {UNEXPLAINED}", []),
}
_BY_CODE = {
    2: ("which often means wrong usage, a missing file or a syntax error", "run jobrisk check on its script"),
    9: ("which sacct before Slurm 25.11 also shows for a program that was killed by signal 9", _READ_THE_OUTPUT),
    126: ("which usually means that a command could not be run", "check its permissions; jobrisk check finds that"),
    127: (
        "which usually means that a command was not found (sacct before Slurm 25.11 also shows 255 as 127)",
        "check the modules and the PATH; jobrisk check finds a missing command",
    ),
}
_BY_SIGNAL = {
    4: ("an illegal instruction", "build the program for the nodes' processors"),
    6: ("the program aborted", _READ_THE_OUTPUT),
    7: ("a bus error", _READ_THE_OUTPUT),
    8: ("an arithmetic error", _READ_THE_OUTPUT),
    9: (f"a kill, often for memory; {UNEXPLAINED}", "if it may have run out of memory, ask for more"),
    11: ("a segmentation fault", "look for a bug or a bad input, or try ulimit -s unlimited"),
}
_SIZE_WORDS: dict[str, Any] = {
    "nodes": lambda count: counted(count, "node"),
    "cpus": lambda count: counted(count, "CPU"),
    "gpus": lambda count: counted(count, "GPU"),
    "mem_mb": lambda size: f"{memory(size)} of memory",
    "time_limit_s": lambda limit: f"a limit of {clock(limit)}",
    "partition": "the partition {}".format,
    "workdir": "the directory {}".format,
}
_MOST_NODES_NAMED = 8


def chosen(attempts: pd.DataFrame, policy: LabelPolicy) -> int:
    """The place of the row to explain: a job's last attempt, or of an array's tasks the first that failed."""
    began = attempts["start"].fillna(attempts["end"]).fillna(pd.Timestamp.max.floor("s").tz_localize("UTC"))
    last = (
        attempts.assign(began=began, id=job_ids(attempts))
        .sort_values("began", kind="stable")
        .drop_duplicates("id", keep="last")
    )
    failed = last[last["state"].isin(policy.failure)]
    return int((failed if len(failed) else last).index[0])


class Inquiry:
    """`jobs` are the site's around the one in question, which is the row `job`."""

    def __init__(self, job: pd.DataFrame, jobs: pd.DataFrame, policy: LabelPolicy, says: Directives) -> None:
        self._log, self._says = Log.of(jobs, policy, anonymize=False), says
        self._at = int(np.argmax(row_keys(jobs) == row_keys(job)[0]))
        self._job: dict[Any, Any] = {
            name: None if pd.isna(value) else value for name, value in jobs.iloc[self._at].items()
        }
        self._id, self._facts = job_ids(jobs)[self._at], self._log.every.iloc[self._at]
        self._own = jobs[(jobs["user"] == self._job["user"]) & (self._log.every["cluster"] == self._facts["cluster"])]

    def diagnosis(self, risk: float | None) -> Diagnosis:
        job, (cause, summary, advice) = self._job, self._cause()
        evidence = [*self._its_run(), *self._earlier_attempts(), *self._other_tasks()]
        if self._facts["failed"]:
            evidence += self._against_the_last_success()
            # A limit explains itself, whatever else was amiss then.
            for found, words, said, todo in self._site_faults():
                evidence.append(said)
                if cause in ("exit_code", "signal") or (cause, found) == ("node", "incident"):
                    evidence.insert(0, summary)
                    cause, summary, advice = found, words, [todo]
        if risk is not None:
            evidence.append(f"when it was submitted, jobrisk put its risk of failure at {percent(risk)}")
        return Diagnosis(
            self._id,
            job["state"] or "PENDING",
            cause,
            summary,
            evidence,
            advice,
            job["user"],
            job["name"],
            job["workdir"],
        )

    def _cause(self) -> tuple[str, str, list[str]]:
        job, state, code = self._job, self._job["state"], self._job["exit_code"]
        if job["end"] is None:
            return "unfinished", f"it has not ended: it is {'running' if job['start'] else 'waiting'}", []
        if state == "CANCELLED" and str(job["reason"]).startswith("Dependency"):
            return (
                "dependency",
                "it was cancelled while it waited for another job, which may have failed",
                ["find out why that job did not complete"],
            )
        if state in _BY_STATE:
            return _BY_STATE[state]
        if state == "TIMEOUT":
            return "time_limit", *self._timeout()
        if KINDS[self._facts["kind"]] == "out_of_memory" or (
            state == "FAILED" and (job["peak_mem_mb"] or 0) > (job["mem_mb"] or np.inf)
        ):
            return "memory", *self._out_of_memory()
        if state != "FAILED":
            return "preempted" if state == "REQUEUED" else "cancelled", f"it ended as {state}; {UNEXPLAINED}", []
        if code == _NO_OUTPUT_FILE:
            return (
                "output_path",
                "Slurm could not open its output file, so the script never ran",
                ["create the output file's directory before you submit, and check that you may write there"],
            )
        if code is not None and code - 128 in signal.valid_signals() and code < 160:
            words, todo = _BY_SIGNAL.get(code - 128, (UNEXPLAINED, _READ_THE_OUTPUT))
            return "signal", f"it was ended by signal {code - 128}: {words}", [todo]
        words, todo = _BY_CODE.get(code, (f"and {UNEXPLAINED}", _READ_THE_OUTPUT))
        return "exit_code", f"it exited with code {code}, {words}" if code else f"it failed, {words}", [todo]

    def _timeout(self) -> tuple[str, list[str]]:
        if self._facts["deliberate"]:
            return "it ran to its time limit, as jobs like it do again and again, so it is probably checkpointing", []
        return "it reached its time limit, and was stopped", [
            f"raise {self._says.time_option}, or have it save checkpoints and restart from them"
        ]

    def _out_of_memory(self) -> tuple[str, list[str]]:
        job = self._job
        if not job["mem_mb"]:
            return "it ran out of memory", [f"ask for more with {self._says.memory_option}"]
        nodes, need = job["nodes"] or 1, max(2 * job["mem_mb"], 1.5 * (job["peak_mem_mb"] or 0))
        need = -(-int(need / nodes) // 1_024) * 1_024 * nodes
        raised = self._says.memory(need, nodes, job["cpus"] or 1)
        return "it ran out of memory", [f"raise {raised}, or more: a killed job does not show how much it needed"]

    def _its_run(self) -> Iterator[str]:
        job = self._job
        if job["start"] and job["end"]:
            limit = f" of its limit of {clock(job['time_limit_s'])}" if job["time_limit_s"] else ""
            where = f", on {job['node_list'][:80]}" if job["node_list"] else ""
            ran = clock((job["end"] - job["start"]).total_seconds())
            yield f"it ran for {ran}{limit}{where}, until {iso(self._facts['end'])}"
        elif job["end"] and not job["start_unknown"]:
            yield f"it never started, and left the queue at {iso(self._facts['end'])}"
        if job["peak_mem_mb"]:
            asked = f", of the {amount(job['mem_mb'])} that it asked for" if job["mem_mb"] else ""
            yield f"its memory was seen to peak at {amount(job['peak_mem_mb'])}{asked}"

    def _earlier_attempts(self) -> Iterator[str]:
        earlier = self._own[(job_ids(self._own) == self._id) & self._own["end"].notna()].drop(
            index=self._at, errors="ignore"
        )
        if len(earlier):
            states = ", ".join(dict.fromkeys(earlier["state"]))
            yield f"it had {counted(len(earlier), 'earlier attempt')}, which ended as {states}"

    def _other_tasks(self) -> Iterator[str]:
        tasks = self._own[(self._own["array_id"] == self._job["array_id"]) & (job_ids(self._own) != self._id)]
        failed, completed = (tasks[self._log.every["failed"][tasks.index]], tasks[tasks["state"] == "COMPLETED"])
        if len(failed) + len(completed):
            yield f"of the array's other tasks, {len(completed):,} completed and {len(failed):,} failed"
        if (
            len(completed)
            and self._facts["failed"]
            and len(bad := set(_hosts([self._job["node_list"], *failed["node_list"]]))) in range(1, _MOST_NODES_NAMED)
        ):
            apart = not bad & set(_hosts(completed["node_list"].tolist()))
            yield f"the tasks that failed ran on {folded(bad)}" + (", where none completed" if apart else "")

    def _against_the_last_success(self) -> Iterator[str]:
        every, job = self._log.every.loc[self._own.index], self._job
        like = self._own[(every["application"] == self._facts["application"]) & (every["end"] < self._facts["end"])]
        like = like[(like["state"] == "COMPLETED") & (like["array_id"] != job["array_id"])].sort_values("end")
        for _, then in like.tail(1).iterrows():
            changes = [
                f"{words(then[name])} where this one had {words(job[name])}"
                for name, words in _SIZE_WORDS.items()
                if job[name] is not None and pd.notna(then[name]) and then[name] != job[name]
            ]
            took = f" in {clock((then['end'] - then['start']).total_seconds())}" if pd.notna(then["start"]) else ""
            request = "; ".join(changes) or "the same request"
            yield f"job {then['job_id']}, the last like it to complete, did so{took} with {request}"

    def _site_faults(self) -> Iterator[tuple[str, str, str, str]]:
        """For each fault that the audit finds: a cause, its words, the evidence and the advice."""
        found, during = incidents(self._log)
        end, own = iso(self._facts["end"]), set(_hosts([self._job["node_list"]]))
        if self._at in self._log.runs.index[during]:
            for incident in found[(found["from"] <= end) & (end <= found["to"])].head(1).to_dict("records"):
                said = "{failed:,} jobs of {users} users failed from {from} to {to}".format_map(incident)
                words = "many users' jobs failed at that time, so the fault was probably the site's"
                yield "incident", words, said, "submit it again as it is"
        with suppress(UnsupportedError):
            for node in Nodes(self._log, during).suspects().to_dict("records") if own else ():
                same_cluster = node.get("cluster", self._job["cluster"]) == self._job["cluster"]
                if node["node"] in own and same_cluster and node["from"] <= end[:10] <= node["to"]:
                    said = "{node} failed {failed:,} of {jobs:,} jobs of {users} users, {from} to {to}".format_map(node)
                    words = f"it ran on {node['node']}, which was failing far more jobs than other nodes"
                    todo = f"submit it again with --exclude={node['node']}, and tell your administrators"
                    yield "node", words, said, todo


def _hosts(lists: list[Any]) -> list[str]:
    return [host for hosts in expanded([each for each in lists if isinstance(each, str)]) for host in hosts]
