"""The accounting logs of PBS Pro, OpenPBS and Torque: one event a line, `time;type;id;key=value ...`."""

import re
from collections.abc import Iterator

from jobrisk.predictor.readers import pbs
from jobrisk.predictor.readers.raw import RawLog, Row, as_earlier_run, in_batches
from jobrisk.predictor.readers.text import Text

OPENING = r"\d\d/\d\d/\d{4} \d\d:\d\d:\d\d(?:\.\d+)?;[A-Za-z];"
_ASKED = {f"Resource_List.{name}": name for name in pbs.RESOURCES}
_USED = {f"resources_used.{name}": name for name in ("walltime", "mem", "vmem")}
_PLAIN = (
    "user",
    "account",
    "project",
    "jobname",
    "queue",
    "ctime",
    "qtime",
    "start",
    "end",
    "exec_host",
    "Exit_status",
)
_ONLY_IN_PRO = ("project", "run_count", "exec_vnode", "Resource_List.select")
_KEYS = frozenset([*_PLAIN, *_ONLY_IN_PRO, *_ASKED, *_USED])
# PBS quotes the account, but not the quotes inside it. What follows the account shows where it ends.
_ACCOUNT = re.compile(r""" account=(["'])(.*)\1(?= (?:project|accounting_id|jobname)=)""")
_QUOTED = re.compile(r""" ([\w.-]+)=(["'])(.*?)\2(?= |$)""")
# Only a name goes on past a space, up to the next key.
_PAIR = re.compile(rf" ({'|'.join(map(re.escape, sorted(_KEYS)))})=((?<=jobname=)\S*(?: [^\s=]++(?!=))*|\S*)")


def read(text: Text) -> Iterator[RawLog]:
    log = text.carried.setdefault("pbs", _Log())
    known = set(log.queued)
    yield from in_batches(_whole_lines(text), log.row, "PBS accounting")
    # Each of these was counted as skipped when its line was read.
    waiting = ((0, row) for job, row in log.queued.items() if job not in known)
    for raw in in_batches(waiting, lambda row: row, "PBS accounting"):
        raw.skipped = -len(raw.columns)
        yield raw


def _whole_lines(text: Text) -> Iterator[tuple[int, str]]:
    """The outcome comes last in a record, so what is left of a half-written one could give a wrong state."""
    for number, line in text.lines():
        cut = number == text.unfinished_line and ";E;" in line and not re.search(r"used.walltime=\d+:\d\d:\d\d", line)
        yield number, "" if cut else line


class _Log:
    """A deletion names only the job, so it is matched with the job's earlier events."""

    def __init__(self) -> None:
        self.queued: dict[str, Row] = {}
        self._requeued: dict[str, Row] = {}
        self._deleted: set[str] = set()

    def row(self, line: str) -> Row | None:
        stamp, event, job, message = line.split(";", 3)
        if event not in ("Q", "S", "R", "E", "D", "A") or (identity := pbs.identity(job)) is None:
            return None
        if event in "DA":
            if event == "D":
                self._deleted.add(job)
            month, day, rest = stamp.split("/")
            waiting = self.queued.pop(job, None) or self._requeued.pop(job, None)
            return waiting and waiting | {"state": "CANCELLED", "end": f"{rest[:4]}-{month}-{day}{rest[4:]}"}
        fields = _fields(message)
        if "user" not in fields and event != "E":
            return None
        asked = {name: fields[key] for key, name in _ASKED.items() if key in fields}
        row = identity | pbs.request(asked) | _submission(fields)
        self.queued.pop(job, None)
        self._requeued.pop(job, None)
        if event == "Q":
            self.queued[job] = row | {"state": "PENDING"}
            return None
        if event == "R":
            self._requeued[job] = dict(row)
        row |= {"start": fields.get("start"), "node_list": pbs.hosts(fields.get("exec_host")), "state": "RUNNING"}
        if event == "S":
            return row
        used = {name: fields[key] for key, name in _USED.items() if key in fields}
        pro, deleted = not fields.keys().isdisjoint(_ONLY_IN_PRO), job in self._deleted
        self._deleted.discard(job)
        status = int(fields["Exit_status"] if event == "E" else fields.get("Exit_status", -3))
        row |= pbs.outcome(status, asked, used, pro=pro, deleted=deleted) | {"end": fields["end"]}
        if event == "E":
            return row
        return as_earlier_run(row | {"state": "NODE_FAIL" if row["state"] == "NODE_FAIL" else "REQUEUED"})


def _submission(fields: dict[str, str]) -> Row:
    """ctime is when the job was made. qtime moves on with each queue that it is routed to."""
    return {
        "user": fields["user"],
        "account": pbs.account(fields.get("account"), fields.get("project")),
        "partition": fields.get("queue"),
        "name": fields.get("jobname"),
        "submit": fields.get("ctime") or fields.get("qtime"),
    }


def _fields(message: str) -> dict[str, str]:
    """Quoted values are set aside whole. If a key still comes twice, users' text has forged one."""
    message, pairs = f" {message}", []
    if (account := _ACCOUNT.search(message)) and " ctime=" in message[account.end() :]:
        pairs.append(("account", account[2]))
        message = message[: account.start()] + message[account.end() :]
    if '"' in message or "'" in message:
        pairs += [(key, value) for key, _, value in _QUOTED.findall(message) if key in _KEYS]
        message = _QUOTED.sub("", message)
    pairs += _PAIR.findall(message)
    fields = dict(pairs)
    if len(fields) < len(pairs) and len(fields) < len(set(pairs)):
        raise ValueError("a key is repeated")
    return fields
