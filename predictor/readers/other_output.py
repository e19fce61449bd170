"""Output that is no log we can read: whose it is, and what to give instead."""

import re

from jobrisk.features.errors import JobriskError

_LSF = "Give LSF's log, lsb.acct."
_PBS = "Export with qstat -f -t -F json, or give the files in server_priv/accounting."
_GRID_ENGINE = "Give its accounting file, or the output of qacct -j."
_AS_TABLE = "Write the jobs as a table with job_id, user, submit, end and state."
_KINDS = {
    r'^\s*JOBID\W.*\bSTAT\b|"COMMAND"\s*:\s*"bjobs"|^No (?:unfinished )?job found': f"LSF's bjobs. {_LSF}",
    r"^Accounting information about jobs": f"LSF's bacct. {_LSF}",
    r"^Summary of time in seconds|^\s*JOBID\s.*\bPSUSP\b": f"LSF's bhist. {_LSF}",
    r"^Job <\d+(?:\[\d+\])?>, ": f"LSF's bjobs, bhist or bacct. {_LSF}",
    r"^\s*job-ID\s+prior\b|^job_number:|<job_info\b": f"Grid Engine's qstat. {_GRID_ENGINE}",
    r"^OWNER\s+WALLCLOCK\b|^Total System Usage": f"Grid Engine's qacct without -j. {_GRID_ENGINE}",
    r"^Job Id:|^Job (?:id|ID)\s\s+(?:Name|Username)\s.*\bQueue\b|<Data><Job>": f"PBS's qstat, in text or XML. {_PBS}",
    r'^-- (?:Schedd|Submitter):|^\s*(?:ID\s+OWNER\s+SUBMITTED|OWNER\s+BATCH_NAME)\b|^ClusterId = |"ClusterId"\s*:': (
        f"HTCondor's condor_q or condor_history, which jobrisk does not read. {_AS_TABLE}"
    ),
}
_OTHER_JSON = f'this JSON has no "jobs" as sacct, squeue or qstat list them. {_AS_TABLE}'


def not_a_log(head: str) -> str:
    """What is wrong with a text that begins so, or nothing if we cannot tell."""
    for mark, kind in _KINDS.items():
        if re.search(mark, head, re.MULTILINE):
            return f"this is the output of {kind}"
    return _OTHER_JSON if re.match(r'\s*(?:\{|\[\s*[{\]"])', head) else ""


def refuse(source: str, head: str) -> None:
    if problem := not_a_log(head):
        raise JobriskError(f"{source}: {problem}")
